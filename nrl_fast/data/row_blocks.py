"""Builds a CSR adjacency matrix in row blocks, one per thread or worker task."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.runtime.limits import release_free_memory
from nrl_fast.runtime.threads import run_all_jobs

MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30  # sums of such weights stay within float32
_SAMPLE_STRIDE = 61  # every 61st endpoint is sampled to balance the row blocks

type Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # COO rows (relative to the block), columns and values


class EdgeList(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None

    def select_edges(self, selection: Any) -> EdgeList:
        """Return the edges at `selection`, which is a slice, a mask or an array of indices."""
        return EdgeList(
            self.sources[selection], self.targets[selection], None if self.weights is None else self.weights[selection]
        )


def compute_row_block_bounds(
    edge_lists: Iterable[EdgeList], node_count: int, directed: bool, max_blocks: int
) -> np.ndarray:
    """Return the row bounds, from 0 to `node_count`, of at most `max_blocks` blocks with similar entry counts."""
    endpoints = (nodes for edges in edge_lists for nodes in (edges.sources, edges.targets)[: 1 if directed else 2])
    sample = np.sort(np.concatenate([nodes[::_SAMPLE_STRIDE].copy() for nodes in endpoints]))
    return np.unique([0, node_count, *sample[np.arange(1, max_blocks) * len(sample) // max_blocks]])


def split_by_row_block(edge_lists: Sequence[EdgeList], bounds: np.ndarray, directed: bool) -> list[tuple[Entries, ...]]:
    """Return, for each row block, the entries whose source is in it and, unless `directed`, those whose target is."""
    sources = np.concatenate([edges.sources for edges in edge_lists], dtype=np.int32)
    targets = np.concatenate([edges.targets for edges in edge_lists], dtype=np.int32)
    values = np.concatenate([_compute_entry_values(edges) for edges in edge_lists])
    directions = [(sources, targets)] if directed else [(sources, targets), (targets, sources)]
    return list(zip(*(_split_entries(rows, columns, values, bounds) for rows, columns in directions), strict=True))


def _compute_entry_values(edges: EdgeList) -> np.ndarray:
    """Return each edge's matrix value: 0 for a self-loop, and otherwise its weight, raised to `MIN_WEIGHT` if positive.

    Unweighted edges give booleans, which take a quarter of the memory of float32.
    """
    is_edge = edges.sources != edges.targets
    if edges.weights is None:
        return is_edge
    return (is_edge * np.where(edges.weights > 0, np.maximum(edges.weights, MIN_WEIGHT), 0)).astype(np.float32)


def _split_entries(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> list[Entries]:
    if len(bounds) == 2:
        return [(rows, columns, values)]
    block_of_row = np.repeat(np.arange(len(bounds) - 1, dtype=np.min_scalar_type(len(bounds))), np.diff(bounds))
    blocks = block_of_row.take(rows)
    order = np.argsort(blocks, kind="stable")
    spans = pairwise([0, *np.cumsum(np.bincount(blocks, minlength=len(bounds) - 1)).tolist()])
    groups = zip(bounds.tolist(), (order[start:end] for start, end in spans), strict=False)
    return [
        (rows.take(indices) - first_row, columns.take(indices), values.take(indices)) for first_row, indices in groups
    ]


def build_row_block(row_count: int, node_count: int, *chunk_entries: tuple[Entries, ...]) -> sp.csr_array:
    """Build one row block, of shape (`row_count`, `node_count`), from each chunk's result of `split_by_row_block`.

    Duplicate edges are summed per direction, and an undirected edge takes the maximum of its two directions.
    """
    directions = [_sum_entries(entries, (row_count, node_count)) for entries in zip(*chunk_entries, strict=True)]
    return directions[0] if len(directions) == 1 else directions[0].maximum(directions[1])


def stack_row_blocks(blocks: Sequence[sp.csr_array]) -> sp.csr_array:
    """Return `sp.vstack(blocks)` for fewer than 2**31 entries, copying the indices and the values in parallel."""
    release_free_memory()  # of the entries from which `blocks` were built
    indices, data = run_all_jobs(
        np.concatenate, [[block.indices for block in blocks], [block.data for block in blocks]]
    )
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]), dtype=np.int32)
    return sp.csr_array((data, indices, indptr), shape=(len(indptr) - 1, blocks[0].shape[1]))


def _sum_entries(chunk_entries: Sequence[Entries], shape: tuple[int, int]) -> sp.csr_array:
    rows, columns, values = map(np.concatenate, zip(*chunk_entries, strict=True))
    # (i, j) and (j, i) sum their duplicates in different orders, so float32 sums would not be symmetric.
    values = values.astype(np.float32 if ((values == 0) | (values == 1)).all() else np.float64, copy=False)
    matrix = sp.csr_array((values, (rows, columns)), shape=shape)
    matrix.eliminate_zeros()
    matrix.data = np.minimum(matrix.data, MAX_WEIGHT, out=matrix.data).astype(np.float32, copy=False)
    return matrix
