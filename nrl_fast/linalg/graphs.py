"""Selections from a CSR graph, and its transpose. Each also accepts a stored graph, of which it holds only a part."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.row_ranges import RowRange, list_partitions, run_on_row_blocks
from nrl_fast.runtime import mapped
from nrl_fast.runtime.array_file import ArrayFile
from nrl_fast.runtime.partitioned import (
    Backend,
    DistributedMatrix,
    RowPartitionedMatrix,
    find_storing_backend,
    gather,
    get_backend,
    map_vectors,
    stack_row_blocks,
)

_ENTRIES_PER_READ = 1 << 20  # of a stored graph, after which their pages are released
_ROWS_PER_BATCH = 8192  # of a subgraph, whose rows are far longer before their columns are selected


def compute_degrees(graph: sp.csr_array, transform: Callable[[np.ndarray], Any] = np.asarray) -> np.ndarray:
    """Return the elementwise `transform` of each row's entry count. It is stored if `graph` is."""
    return map_vectors(lambda starts, stops: transform(stops - starts), graph.indptr[:-1], graph.indptr[1:])


def compute_in_degrees(graph: sp.csr_array) -> np.ndarray:
    """Return each column's entry count. It is stored if `graph` is."""
    if (cluster := find_storing_backend(graph.indptr)) is None:
        return np.bincount(graph.indices, minlength=graph.shape[1])
    file = cluster.create_file((graph.shape[1],), np.int32)

    def count_partition(rows: RowRange) -> None:
        columns = mapped.gather_rows(graph.indices, find_in_range(graph.indices, rows))
        file.write_rows(rows[0], np.bincount(columns - rows[0], minlength=rows[1] - rows[0]))

    cluster.run_tasks(count_partition, list_partitions(cluster, graph))
    return cluster.open_file(file)


def find_in_range(nodes: np.ndarray, rows: RowRange) -> np.ndarray:
    """Return the indices of the elements of `nodes` that lie in `rows`, reading one block at a time."""
    indices = (
        span.start + np.flatnonzero((block >= rows[0]) & (block < rows[1])) for span, block in mapped.iter_blocks(nodes)
    )
    return np.concatenate([np.empty(0, np.intp), *indices])


def store_graph(graph: sp.csr_array) -> sp.csr_array:
    """Return `graph`, stored with sorted columns if a cluster is active."""
    if (cluster := get_backend()) is None or cluster.is_stored(graph.indptr):
        return graph
    graph = graph if graph.has_sorted_indices else graph.sorted_indices()
    return sp.csr_array(tuple(map(cluster.store_array, (graph.data, graph.indices, graph.indptr))), graph.shape)


def store_sparse_matrix(matrix: RowPartitionedMatrix[sp.csr_array]) -> sp.csr_array:
    """Return `matrix` as one CSR matrix. The workers store a distributed one."""
    if not isinstance(matrix, DistributedMatrix):
        return gather(matrix)
    return store_csr_blocks(matrix.cluster, matrix.cluster.persist_blocks(matrix), matrix.shape[1])


def store_csr_blocks(cluster: Backend, blocks: list[Any], column_count: int) -> sp.csr_array:
    """Return the stored concatenation of float32 CSR row `blocks`, which are results on the workers of `cluster`."""
    from nrl_fast.kernels.matrices import get_index_dtype  # deferred: the readers import this module, but not numba

    sizes = cluster.map_results(lambda _, block: (block.shape[0], block.nnz), blocks)
    row_offsets, entry_offsets = np.cumsum([(0, 0), *sizes], axis=0).T.tolist()
    entry_count, index_dtype = entry_offsets[-1], get_index_dtype(entry_offsets[-1])
    files = [cluster.create_file((entry_count,), dtype) for dtype in (np.float32, index_dtype)]
    files.append(cluster.create_file((row_offsets[-1] + 1,), index_dtype))
    cluster.map_results(partial(_write_csr_block, files, row_offsets, entry_offsets), blocks)
    return sp.csr_array(tuple(map(cluster.open_file, files)), (row_offsets[-1], column_count))


def _write_csr_block(
    files: list[ArrayFile], row_offsets: list[int], entry_offsets: list[int], index: int, block: sp.csr_array
) -> None:
    files[0].write_rows(entry_offsets[index], block.data)
    files[1].write_rows(entry_offsets[index], block.indices)
    files[2].write_rows(row_offsets[index] + 1, block.indptr[1:].astype(np.int64) + entry_offsets[index])


def take_rows(graph: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """Return `graph[rows]` in this process."""
    if not mapped.is_mapped(graph.indptr) or not len(rows):
        return graph[rows]
    order = np.argsort(rows, kind="stable")
    read_indices = mapped.gather_rows(graph.indptr, rows[order]) // _ENTRIES_PER_READ
    blocks = []
    for block_rows in np.split(rows[order], np.flatnonzero(np.diff(read_indices)) + 1):
        blocks.append(graph[block_rows])
        release_rows(graph, block_rows[0], block_rows[-1] + 1)
    return stack_row_blocks(blocks)[np.argsort(order)]


def take_subgraph(graph: sp.csr_array, nodes: np.ndarray) -> sp.csr_array:
    """Return the subgraph that the sorted `nodes` induce, in this process."""
    if not mapped.is_mapped(graph.indptr):
        return graph[nodes][:, nodes]
    batches = np.array_split(nodes, 1 + len(nodes) // _ROWS_PER_BATCH)
    return stack_row_blocks([take_columns(take_rows(graph, batch), nodes) for batch in batches])


def take_columns(matrix: sp.csr_array, columns: np.ndarray) -> sp.csr_array:
    """Return `matrix[:, columns]` for sorted `columns`. Unlike SciPy, it allocates nothing for each column."""
    positions = np.searchsorted(columns, matrix.indices).astype(matrix.indices.dtype)
    is_selected = np.append(columns, -1)[positions] == matrix.indices
    indptr = np.cumulative_sum(is_selected, dtype=positions.dtype, include_initial=True)[matrix.indptr]
    return sp.csr_array((matrix.data[is_selected], positions[is_selected], indptr), (matrix.shape[0], len(columns)))


def take_entries(graph: sp.csr_array, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, the columns and the values of the entries of `graph` at the indices `entries`."""
    entries, rows = entries.astype(graph.indptr.dtype), np.full(len(entries), -1)
    for _, offsets in mapped.iter_blocks(graph.indptr):
        rows += np.searchsorted(offsets, entries, side="right")
    return rows, mapped.gather_rows(graph.indices, entries), mapped.gather_rows(graph.data, entries)


def take_transposed_rows(graph: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """Return `graph`.T[`rows`] for sorted `rows`, in this process."""
    if not find_storing_backend(graph.indptr):
        return graph[:, rows].T.tocsr()

    def find_entries(start: int, stop: int) -> np.ndarray:
        first, last = graph.indptr[start], graph.indptr[stop]
        return first + np.flatnonzero(np.isin(graph.indices[first:last], rows))

    sources, targets, values = take_entries(graph, np.concatenate(run_on_row_blocks(find_entries, graph)))
    return sp.csr_array((values, (np.searchsorted(rows, targets), sources)), (len(rows), graph.shape[0]))


def transpose_graph(graph: sp.csr_array) -> sp.csr_array:
    """Return the transpose of the square `graph`, in CSR form."""
    if cluster := find_storing_backend(graph.indptr):
        return _build_partitions(cluster, partial(_transpose_partition, graph), graph)
    return graph.T.tocsr()


def symmetrize_graph(graph: sp.csr_array) -> sp.csr_array:
    """Return max(`graph`, `graph`.T)."""
    if cluster := find_storing_backend(graph.indptr):
        return _build_partitions(
            cluster, lambda rows: graph[slice(*rows)].maximum(_transpose_partition(graph, rows)), graph
        )
    return graph.maximum(graph.T)


def _build_partitions(cluster: Backend, build: Callable[[RowRange], sp.csr_array], graph: sp.csr_array) -> sp.csr_array:
    return store_csr_blocks(cluster, cluster.start_tasks(build, list_partitions(cluster, graph)), graph.shape[1])


def _transpose_partition(graph: sp.csr_array, rows: RowRange) -> sp.csr_array:
    """Return the `rows` of `graph`.T, from one pass over the column indices of `graph`."""
    sources, targets, values = take_entries(graph, find_in_range(graph.indices, rows))
    return sp.csr_array(
        (values, (targets - rows[0], sources.astype(targets.dtype))), (rows[1] - rows[0], graph.shape[0])
    )


def release_rows(graph: sp.csr_array, start: int, stop: int) -> None:
    entries = slice(graph.indptr[start], graph.indptr[stop])
    for view in (graph.indices[entries], graph.data[entries], graph.indptr[start : stop + 1]):
        mapped.release_pages(view)
