"""Numbers ids on the workers. The calling process maps the ids and their indices, and reads neither.

Cells are grouped by a hash, and a task finds the distinct ids of each group. For the row order, those are grouped
again into ranges, as in a sample sort, and a task sorts each range.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.data.id_index import IdIndex, hash_ids
from nrl_fast.data.node_values import NodeValues
from nrl_fast.io.networks.cluster.groups import Groups
from nrl_fast.runtime.mapped import release_scratch_pages
from nrl_fast.runtime.partitioned import map_vectors

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster

# From ordered and unordered columns to the distinct ids and each cell's index, as `factorize_ids` in one process.
type Factorizer = Callable[[list[arrow.Values], list[arrow.Values]], tuple[pa.Array, list[np.ndarray]]]

_BYTES_PER_CELL = 100  # in a task, beyond four copies of its text
_SAMPLES_PER_GROUP = 64  # from which the bounds of the ranges are selected


def find_distinct_ids(cluster: Cluster, columns: Sequence[arrow.Values]) -> tuple[pa.Array, list[np.ndarray]]:
    """Return the distinct ids of `columns` in no particular order, and the index of each cell of each column."""

    def index_cells(_: list[arrow.Values], cells: list[arrow.Values]) -> tuple[pa.Array, list[np.ndarray]]:
        codes = (index := IdIndex()).add(cells[0])
        return index.ids, [codes]

    results, codes = _factorize_groups(cluster, arrow.concatenate_strings(columns), 0, index_cells)
    return _store_strings(cluster, results), _split_like(codes, columns)


def factorize_on_workers(
    cluster: Cluster, ordered: list[arrow.Values], unordered: list[arrow.Values], factorize: Factorizer, pattern: str
) -> tuple[pa.Array, list[np.ndarray]]:
    """Return `factorize(ordered, unordered)`, stored. It sorts as numbers if all unordered ids match `pattern`."""
    ordered_count, columns = sum(map(len, ordered)), [*ordered, *unordered]
    results, codes = _factorize_groups(cluster, arrow.concatenate_strings(columns), ordered_count, factorize)
    ids, range_count = _store_strings(cluster, results), len(results)
    positions = _store_positions(cluster, results)
    samples = cluster.map_results(partial(_sample_unordered, pattern), results)
    # Sorted with any subset, an id that is not a number makes `factorize` sort that subset as text too.
    non_numbers = arrow.from_strings([node for _, examples in samples for node in examples][:1])
    sample = factorize([], [arrow.from_strings([node for nodes, _ in samples for node in nodes]), non_numbers])[0]
    bounds = arrow.take(sample, np.arange(1, range_count if len(sample) else 0) * len(sample) // range_count)

    def find_ranges(span: slice) -> np.ndarray:
        labels, indices = positions[span] * range_count // max(ordered_count, 1), np.flatnonzero(positions[span] < 0)
        ranks, bound_ranks, _ = factorize([], [arrow.take(ids[span], indices), bounds, non_numbers])[1]
        labels[indices] = range_count + np.searchsorted(bound_ranks, ranks)
        return labels

    ranges, rank_file = (
        Groups.build(cluster, find_ranges, len(ids), 2 * range_count),
        cluster.create_file((len(ids),), np.int32),
    )

    def sort_range(group: int) -> tuple[NodeValues]:
        members = arrow.take(ids, indices := ranges.find_positions(group))
        order = np.argsort(positions[indices] if group < range_count else factorize([], [members, non_numbers])[1][0])
        ranges.write_group(rank_file, group, np.argsort(order))
        return (NodeValues(arrow.take(members, order)),)

    # Either half of the ranges may be empty, so each is spread over the workers by itself.
    halves = range(range_count), range(range_count, 2 * range_count)
    sorted_ids = _store_strings(cluster, [task for half in halves for task in cluster.start_tasks(sort_range, half)])
    rows = ranges.restore_order(cluster, cluster.open_file(rank_file), ranges.offsets[:, 0])
    return sorted_ids, _split_like(map_vectors(lambda block: rows[block], codes), columns)


def _factorize_groups(
    cluster: Cluster, cells: pa.ChunkedArray, ordered_count: int, factorize: Factorizer
) -> tuple[list[Any], np.ndarray]:
    """Return a result on the workers for each group, and each cell's index among the ids of all those results.

    A result has the group's ids, and the first position of each among the first `ordered_count` cells, or -1.
    """
    group_count = cluster.count_partitions(_BYTES_PER_CELL * len(cells) + 4 * cells.get_total_buffer_size())
    groups = Groups.build(cluster, lambda span: _hash_cells(cells[span], group_count), len(cells), group_count)
    code_file = cluster.create_file((len(cells),), np.int32)

    def factorize_group(group: int) -> tuple[NodeValues, np.ndarray]:
        positions = groups.find_positions(group)
        members, count = _take_cells(cells, positions, groups.spans), np.searchsorted(positions, ordered_count)
        ids, codes = factorize([members[:count]] if count else [], [members[count:]])
        groups.write_group(code_file, group, np.concatenate(codes))
        first_positions = np.full(len(ids), -1)
        first_positions[codes[0][:count][::-1]] = positions[:count][::-1]  # the last assignment wins
        return NodeValues(ids), first_positions

    results = cluster.start_tasks(factorize_group, range(group_count))
    id_counts = cluster.map_results(lambda _, result: len(result[0]), results)
    codes = cluster.open_file(code_file)
    cluster.retain_files(results, [codes])  # a task that is run again writes to it
    return results, groups.restore_order(cluster, codes, np.cumsum([0, *id_counts]))


def _take_cells(cells: pa.ChunkedArray, positions: np.ndarray, spans: list[slice]) -> pa.ChunkedArray:
    """Return the stored `cells` at the sorted `positions`, with the pages of one of `spans` resident at a time."""
    chunks = []
    for span in spans:
        first, last = np.searchsorted(positions, [span.start, span.stop])
        chunks.append(arrow.take_sorted(cells[span], positions[first:last] - span.start))
        release_scratch_pages()
    return arrow.concatenate_strings(chunks)


def _hash_cells(cells: pa.ChunkedArray, group_count: int) -> np.ndarray:
    """Return each cell's group, which is the same for all Unicode forms of an id."""
    is_ascii = pc.all(pc.string_is_ascii(cells)).as_py()
    hashes = hash_ids(arrow.combine_chunks(cells if is_ascii else pc.utf8_normalize(cells, "NFD")))
    return (hashes % np.uint64(group_count)).astype(np.int32)


def _sample_unordered(pattern: str, _: int, result: tuple[NodeValues, np.ndarray]) -> tuple[list[str], list[str]]:
    """Return some of a group's ids that have no position, and one of them that does not match `pattern`, if any."""
    ids = arrow.take(result[0].values, np.flatnonzero(result[1] < 0))
    sample, mismatches = np.arange(0, len(ids), 1 + len(ids) // _SAMPLES_PER_GROUP), ~arrow.match_regex(ids, pattern)
    return arrow.take(ids, sample).to_pylist(), arrow.take(ids, np.flatnonzero(mismatches)[:1]).to_pylist()


def _store_strings(cluster: Cluster, results: list[Any]) -> pa.Array:
    """Return the stored concatenation of the first element of each of `results`, which is a `NodeValues` of strings."""

    def get_raw_bytes(result: tuple[NodeValues, ...]) -> tuple[np.ndarray, np.ndarray]:
        return arrow.to_raw_bytes(arrow.combine_chunks(result[0].values))

    sizes = cluster.map_results(lambda _, result: (len(get_raw_bytes(result)[0]), len(result[0])), results)
    byte_offsets, row_offsets = np.cumsum([(0, 0), *sizes], axis=0).T.tolist()
    files = cluster.create_file((byte_offsets[-1],), np.uint8), cluster.create_file((row_offsets[-1] + 1,), np.int64)

    def write_strings(index: int, result: tuple[NodeValues, ...]) -> None:
        data, offsets = get_raw_bytes(result)
        files[0].write_rows(byte_offsets[index], data)
        files[1].write_rows(row_offsets[index] + 1, offsets[1:] + byte_offsets[index])

    cluster.map_results(write_strings, results)
    return arrow.from_raw_bytes(*map(cluster.open_file, files))


def _store_positions(cluster: Cluster, results: list[Any]) -> np.ndarray:
    """Return the stored concatenation of the first positions in the `results` of `_factorize_groups`."""
    offsets = np.cumsum([0, *cluster.map_results(lambda _, result: len(result[1]), results)]).tolist()
    file = cluster.create_file((offsets[-1],), np.int64)
    cluster.map_results(lambda index, result: file.write_rows(offsets[index], result[1]), results)
    return cluster.open_file(file)


def _split_like(values: np.ndarray, columns: Sequence[arrow.Values]) -> list[np.ndarray]:
    return np.split(values, np.cumsum(list(map(len, columns)))[:-1])
