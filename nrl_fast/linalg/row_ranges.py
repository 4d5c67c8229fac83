"""Runs a function on row ranges of a sparse matrix: on threads, or on the workers if the matrix is stored.

A worker gets a partition, which is a contiguous range of rows, and divides it into jobs for its threads.
"""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.runtime.array_file import ArrayFile
from nrl_fast.runtime.mapped import allocate_lazily, release_pages
from nrl_fast.runtime.partitioned import Backend, find_storing_backend
from nrl_fast.runtime.threads import run_all_jobs

type RowRange = tuple[int, int]

_ENTRIES_PER_JOB, _MIN_ENTRIES_PER_JOB = 1 << 18, 1 << 15
_MIN_JOBS = 16
_ENTRIES_PER_ROW = 2  # writing a row takes as long as reading that many
_BYTES_PER_ENTRY = 32  # in a partition: the entry, and results or temporary copies


class Output(NamedTuple):
    """A vector that `fill_row_blocks` creates, with an element for each row or for each entry."""

    dtype: Any
    indptr: np.ndarray | None = None  # the offset of each row's elements; None for one element per row
    reused: np.ndarray | None = None  # a vector of this size and dtype that may be overwritten
    padding: int = 0  # elements after those of the last row, which each range sets too, as for row offsets

    def get_offset(self, row: int) -> int:
        return row if self.indptr is None else int(self.indptr[row])


def run_on_row_blocks[Result](function: Callable[[int, int], Result], matrix: sp.csr_array) -> list[Result]:
    """Return `function(start, stop)` for consecutive row ranges of `matrix`, computed in parallel.

    If `matrix` is stored, `function` runs on the workers, so only its results reach this process.
    """
    if cluster := find_storing_backend(matrix.indptr):
        run_partition = partial(run_on_row_range, function, matrix)
        return list(chain.from_iterable(cluster.run_tasks(run_partition, list_partitions(cluster, matrix))))
    return run_on_row_range(function, matrix, (0, matrix.shape[0]))


def run_on_row_range[Result](
    function: Callable[[int, int], Result], matrix: sp.csr_array, rows: RowRange
) -> list[Result]:
    """Return `function(start, stop)` for each of `list_jobs`, computed on this process's threads."""
    return run_all_jobs(lambda job: function(*job), list_jobs(matrix, rows))


def list_jobs(matrix: sp.csr_array, rows: RowRange) -> list[RowRange]:
    """Divide `rows` into ranges balanced by entries as well as rows, because a few rows may hold most entries."""
    cost = int(matrix.indptr[rows[1]] - matrix.indptr[rows[0]]) + _ENTRIES_PER_ROW * (rows[1] - rows[0])
    job_count = max(1, cost // _ENTRIES_PER_JOB, min(_MIN_JOBS, cost // _MIN_ENTRIES_PER_JOB))
    return _split_rows(matrix.indptr, rows, job_count, _ENTRIES_PER_ROW)


def fill_row_blocks(function: Callable[..., Any], matrix: sp.csr_array, *outputs: Output) -> list[np.ndarray]:
    """Return a vector for each of `outputs`, of which `function(*vectors, start, stop)` sets a row range's elements.

    The vectors are stored if `matrix` is. `function` must not read them.
    """
    sizes = [output.get_offset(matrix.shape[0]) + output.padding for output in outputs]
    if cluster := find_storing_backend(matrix.indptr):
        files = [cluster.create_file((size,), output.dtype) for output, size in zip(outputs, sizes, strict=True)]
        fill = partial(_fill_partition, function, matrix, [each._replace(reused=None) for each in outputs], files)
        cluster.run_tasks(fill, list_partitions(cluster, matrix))
        return list(map(cluster.open_file, files))
    vectors = [
        np.empty(size, output.dtype) if output.reused is None else output.reused
        for output, size in zip(outputs, sizes, strict=True)
    ]
    run_on_row_blocks(partial(function, *vectors), matrix)
    return vectors


def list_partitions(cluster: Backend, matrix: sp.csr_array, bytes_per_row: int = 16) -> list[RowRange]:
    """Return row ranges of `matrix`: one or more for each worker, so that each fits with `bytes_per_row` for a row.

    A row costs as much as the mean row's entries. No range then has over twice the mean of the rows or of the entries,
    beyond its last row.
    """
    row_count = matrix.shape[0]
    count = cluster.count_partitions(bytes_per_row * row_count + _BYTES_PER_ENTRY * matrix.nnz)
    ranges = _split_rows(matrix.indptr, (0, row_count), count, max(matrix.nnz, 1) / row_count)
    release_pages(matrix.indptr)
    return [(start, stop) for start, stop in ranges if start < stop]


def _split_rows(indptr: np.ndarray, rows: RowRange, count: int, row_cost: float) -> list[RowRange]:
    """Divide `rows` into `count` ranges of similar cost, where an entry costs 1."""
    first, last = rows

    def compute_cost(row: int) -> float:
        return int(indptr[row]) + row_cost * row

    base_cost, total_cost = compute_cost(first), math.floor(compute_cost(last) - compute_cost(first))
    costs = (base_cost + total_cost * index // count for index in range(1, count))
    return list(pairwise([first, *(bisect(range(last), cost, first, key=compute_cost) for cost in costs), last]))


def _fill_partition(
    function: Callable[..., Any],
    matrix: sp.csr_array,
    outputs: Sequence[Output],
    files: Sequence[ArrayFile],
    rows: RowRange,
) -> None:
    vectors = [allocate_lazily(file.shape[0], file.dtype) for file in files]
    run_on_row_range(partial(function, *vectors), matrix, rows)
    for output, file, vector in zip(outputs, files, vectors, strict=True):
        start, stop = map(output.get_offset, rows)
        file.write_rows(start, vector[start : stop + output.padding])
