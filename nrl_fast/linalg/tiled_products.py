"""Products of a graph and a stored dense matrix on a cluster.

A task computes one partition of the rows. It reads the dense matrix in several row ranges, one after the other, and
multiplies each by the tile of the graph that has those columns. So a task holds a fraction of each matrix that falls
with the number of partitions, and no row is copied before it is used. With few workers, the partition's sums would be
larger than the dense matrix, so a task maps that as one tile if it fits.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr, multiply_add
from nrl_fast.kernels.rows import BLOCK_SIZE, allocate_aligned_zeros, as_block_table
from nrl_fast.kernels.sparse_tiles import accumulate_tile, compute_tile_dots, list_tile_entries
from nrl_fast.linalg.graphs import release_rows
from nrl_fast.linalg.row_ranges import RowRange, list_jobs, list_partitions
from nrl_fast.runtime.array_file import ArrayFile
from nrl_fast.runtime.mapped import release_pages
from nrl_fast.runtime.partitioned import Backend
from nrl_fast.runtime.threads import run_all_jobs

_WRITE_ROWS = 1 << 16  # aligns the writes to huge pages, with which the next product has fewer TLB misses
_MIN_TILE_BYTES = 1 << 26  # each tile costs a pass over the sums, and reading the input takes more memory than this
_MAX_UNTILED_WORKERS = 4  # with more, a partition's sums and a tile are smaller than the dense matrix
_UNTILED_FRACTION = 0.75  # of a worker's available memory, which also holds persisted row blocks


def accumulate_tiled_product(
    cluster: Backend,
    graph: sp.csr_array,
    right: np.ndarray,
    base: np.ndarray,
    previous: np.ndarray | None,
    coefficients: np.ndarray,
) -> np.ndarray:
    """Return a `graph` @ `right` + b `base` + c `previous`, stored. The arguments are those of `accumulate_product`."""
    file = cluster.create_file((graph.shape[0], right.shape[1]), right.dtype, is_zeroed=False)
    is_tiled = _requires_tiles(cluster, right)
    partitions = list_partitions(cluster, graph, is_tiled * right.shape[1] * (4 + 2 * right.itemsize))
    tile_count = _count_tiles(partitions, right) if is_tiled else 1
    operands = graph, right, base, previous, coefficients
    cluster.run_tasks(partial(_multiply_partition, *operands, file, tile_count), partitions)
    return cluster.open_file(file)


def compute_tiled_dots(cluster: Backend, graph: sp.csr_array, table: np.ndarray) -> np.ndarray:
    """Return table[i] . table[j] for each entry (i, j) of `graph`, stored. `table` is padded for the kernels."""
    file = cluster.create_file((graph.nnz,), np.float32)
    partitions = list_partitions(cluster, graph, 3 * table.shape[1] * table.itemsize)
    cluster.run_tasks(partial(_compute_partition_dots, graph, table, file, _count_tiles(partitions, table)), partitions)
    return cluster.open_file(file)


def _requires_tiles(cluster: Backend, right: np.ndarray) -> bool:
    exceeds_worker = right.nbytes > _UNTILED_FRACTION * cluster.get_available_bytes()
    return exceeds_worker or cluster.count_workers() > _MAX_UNTILED_WORKERS


def _count_tiles(partitions: list[RowRange], table: np.ndarray) -> int:
    """Return the number of row ranges of `table`. A bfloat16 range is about as large as a partition's float32 sums."""
    return max(min(2, len(partitions)), min(len(partitions) // 2, table.nbytes // _MIN_TILE_BYTES))


def _multiply_partition(
    graph: sp.csr_array,
    right: np.ndarray,
    base: np.ndarray,
    previous: np.ndarray | None,
    coefficients: np.ndarray,
    file: ArrayFile,
    tile_count: int,
    partition: RowRange,
) -> None:
    (first_row, last_row), column_count, csr = partition, right.shape[1], as_csr(graph)
    sums = None if tile_count == 1 else _sum_tiles(graph, right, tile_count, partition)

    def write_rows(start: int, stop: int) -> None:
        out = allocate_aligned_zeros(stop - start, column_count, file.dtype)
        if previous is not None:
            out.view(np.uint8)[:] = previous[start:stop].view(np.uint8)
        if sums is None:
            left, factor = csr._replace(indptr=csr.indptr[start : stop + 1]), right
        else:
            indices = np.arange(len(out) + 1, dtype=np.int32)
            left, factor = Csr(indices, indices[:-1], np.ones(len(out), np.float32)), sums[start - first_row :]
        tables = map(as_block_table, (factor, base[start:stop], out))
        triples = coefficients[start:stop] if len(coefficients) > 1 else coefficients
        multiply_add(left, *tables, triples, as_block_table(allocate_aligned_zeros(1, column_count)), 0, len(out))
        file.write_rows(start, out)
        release_rows(graph, start, stop)
        for array in (base, previous):
            if array is not None and not (sums is None and np.may_share_memory(array, right)):
                release_pages(array[start:stop])

    bounds = [first_row, *range((first_row // _WRITE_ROWS + 1) * _WRITE_ROWS, last_row, _WRITE_ROWS), last_row]
    run_all_jobs(lambda rows: write_rows(*rows), list(pairwise(bounds)))


def _sum_tiles(graph: sp.csr_array, right: np.ndarray, tile_count: int, partition: RowRange) -> np.ndarray:
    """Return the rows `partition` of `graph` @ `right`, in float32."""
    first_row, column_count, csr = partition[0], right.shape[1], as_csr(graph)
    sums = allocate_aligned_zeros(partition[1] - first_row, column_count)

    def accumulate(start: int, rows: np.ndarray, entries: np.ndarray) -> None:
        tables = as_block_table(right), as_block_table(sums[start - first_row :])
        accumulate_tile(csr, rows, entries, *tables, column_count // BLOCK_SIZE)

    _run_on_tiles(accumulate, graph, right, tile_count, partition)
    return sums


def _compute_partition_dots(
    graph: sp.csr_array, table: np.ndarray, file: ArrayFile, tile_count: int, partition: RowRange
) -> None:
    (first_entry, last_entry), csr = graph.indptr[list(partition)], as_csr(graph)
    dots = np.empty(last_entry - first_entry, np.float32)

    def compute_dots(start: int, rows: np.ndarray, entries: np.ndarray) -> None:
        values, tables = np.empty(len(entries), np.float32), map(as_block_table, (table[start:], table))
        compute_tile_dots(csr, rows, entries, *tables, table.shape[1] // BLOCK_SIZE, values)
        dots[entries - first_entry] = values

    _run_on_tiles(compute_dots, graph, table, tile_count, partition)
    file.write_rows(first_entry, dots)


def _run_on_tiles(
    function: Callable[[int, np.ndarray, np.ndarray], None],
    graph: sp.csr_array,
    table: np.ndarray,
    tile_count: int,
    partition: RowRange,
) -> None:
    """Call `function(start, rows - start, entries)` on the entries of `partition`, by column range and row range.

    The pages of `table`, which has a row for each column of `graph`, are released after each column range.
    """
    first_row, csr, jobs = partition[0], as_csr(graph), list_jobs(graph, partition)
    cursors = csr.indptr[slice(*partition)].copy()

    def run_job(column_stop: int, job: RowRange) -> None:
        start, stop = job
        rows, entries = np.empty((2, csr.indptr[stop] - csr.indptr[start]), cursors.dtype)
        count = list_tile_entries(csr, start, column_stop, cursors[start - first_row : stop - first_row], rows, entries)
        function(start, rows[:count], entries[:count])

    for tile in range(1, tile_count + 1):
        run_all_jobs(partial(run_job, len(table) * tile // tile_count), jobs)
        release_pages(table)
