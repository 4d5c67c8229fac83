"""Redistributes text and features from file order into blocks of the network's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nrl_fast.data.node_values import NodeValues
from nrl_fast.io.networks.nodes import NodeData, find_conflicting_rows, reorder_rows
from nrl_fast.io.tables import chunking
from nrl_fast.runtime.mapped import release_pages
from nrl_fast.runtime.partitioned import DistributedMatrix

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster


@dataclass(frozen=True)
class ChunkedValues:
    """An input's text or features on the workers, in file order. Chunk i has rows `bounds[i]:bounds[i + 1]`."""

    tasks: list[Any]  # one per chunk, each returning `NodeValues`
    bounds: np.ndarray
    empty: NodeValues

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.empty.shape[1:]

    def __len__(self) -> int:
        return int(self.bounds[-1])


class IndexedValues(NamedTuple):
    """The text or features of an input, and the node row of each of its rows."""

    values: Any  # `ChunkedValues`, or the values in memory
    rows: np.ndarray
    duplicates_source: NodeData | None = None  # the input, if it has duplicate ids whose rows must be equal


def compute_chunk_bounds(row_count: int, byte_count: int) -> np.ndarray:
    """Return the row offsets that split `row_count` rows of `byte_count` bytes evenly into chunks."""
    chunk_count = 1 + byte_count // chunking.CHUNK_BYTES
    return np.arange(chunk_count + 1) * row_count // chunk_count


def build_row_blocks(
    cluster: Cluster, inputs: Sequence[tuple[IndexedValues, int]], node_count: int
) -> DistributedMatrix:
    """Return `node_count` distributed rows from (values, row offset) pairs. Rows without values are missing."""
    bounds, sources = (
        cluster.get_block_bounds(node_count),
        [_to_chunked_values(cluster, indexed.values) for indexed, _ in inputs],
    )
    fragments: list[list[Any]] = [[] for _ in bounds[1:]]
    for (indexed, start), source in zip(inputs, sources, strict=True):
        split = cluster.make_task(partial(_split_by_block, indexed.rows, bounds - start))
        for task, (first_index, end) in zip(source.tasks, pairwise(source.bounds.tolist()), strict=True):
            blocks = np.unique(np.searchsorted(bounds, indexed.rows[first_index:end] + start, "right") - 1)
            for block, fragment in zip(blocks, split(task, first_index, end, nout=len(blocks)), strict=True):
                fragments[block].append(fragment)
            release_pages(indexed.rows[first_index:end])
    duplicates_source = next(
        (indexed.duplicates_source for indexed, _ in inputs if indexed.duplicates_source is not None), None
    )
    join = cluster.make_task(partial(_join_fragments, sources[0].empty, duplicates_source is not None))
    joined = [
        join(row_count, *block_fragments, nout=2)
        for row_count, block_fragments in zip(np.diff(bounds).tolist(), fragments, strict=True)
    ]
    persisted = cluster.persist([task for pair in joined for task in pair])
    if duplicates_source is not None:
        for pair in sorted(filter(None, cluster.iter_results(persisted[1::2])), key=min)[:1]:
            raise duplicates_source.make_conflict_error(*pair)
    [first_row] = cluster.iter_results([cluster.make_task(NodeValues.__getitem__)(persisted[0], np.zeros(1, np.int64))])
    return cluster.from_blocks(persisted[::2], node_count, first_row)


def _to_chunked_values(cluster: Cluster, values: Any) -> ChunkedValues:
    if isinstance(values, ChunkedValues):
        return values
    node_values = NodeValues(values)
    take_rows, bounds = (
        cluster.make_task(node_values.__getitem__),
        compute_chunk_bounds(node_values.shape[0], node_values.__sizeof__()),
    )
    return ChunkedValues([take_rows(slice(*span)) for span in pairwise(bounds.tolist())], bounds, node_values[:0])


def _split_by_block(
    rows: np.ndarray, bounds: np.ndarray, chunk: NodeValues, start: int, end: int
) -> list[tuple[Any, ...]]:
    """Return (values, rows in the block, rows in the input) for each block that `chunk` overlaps.

    `chunk` holds the input rows `start:end`, and `rows` maps input rows to nodes, which are numbered as in `bounds`.
    """
    rows = rows[start:end]
    blocks = np.searchsorted(bounds, rows, "right") - 1
    order = np.argsort(blocks, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)
    return [(chunk[group], rows[group] - bounds[blocks[group[0]]], start + group) for group in groups]


def _join_fragments(
    empty: NodeValues, has_duplicates: bool, row_count: int, *fragments: tuple[Any, ...]
) -> tuple[NodeValues, Any]:
    """Return a block of `row_count` rows, and two input rows with the same node but different features, or None."""
    chunks, *index_arrays = zip((empty, np.empty(0, np.int64), np.empty(0, np.int64)), *fragments, strict=True)
    values, (rows, origins) = NodeValues.stack_row_blocks(chunks).values, map(np.concatenate, index_arrays)
    conflict = find_conflicting_rows(values, rows, row_count) if has_duplicates else None
    return NodeValues(reorder_rows(values, rows, row_count)), conflict and origins[list(conflict)].tolist()
