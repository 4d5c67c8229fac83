"""Matrix products, with one row block per job. A sparse-dense product has the dtype of its dense factor.

Sparse-dense products are fastest, and copy nothing, if the dense column count is a multiple of 16.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from nrl_fast.kernels.matrices import as_csr, compute_entry_dots, multiply_add, multiply_vector, sum_row_values
from nrl_fast.kernels.rows import (
    BFLOAT16,
    BLOCK_SIZE,
    allocate_aligned_zeros,
    as_block_table,
    get_padded_dimension,
    pad_columns,
)
from nrl_fast.linalg.graphs import take_columns
from nrl_fast.linalg.row_ranges import Output, fill_row_blocks, run_on_row_blocks, run_on_row_range
from nrl_fast.linalg.rows import compute_row_dots
from nrl_fast.linalg.rowwise import gather_rows, get_dtype, map_rows, sum_rows
from nrl_fast.linalg.tiled_products import accumulate_tiled_product, compute_tiled_dots
from nrl_fast.runtime.partitioned import (
    DistributedMatrix,
    RowPartitionedMatrix,
    find_storing_backend,
    gather,
    map_row_blocks,
    scatter,
    to_memmap,
)
from nrl_fast.runtime.threads import parallel_map_slices


def pad_operand[Matrix: RowPartitionedMatrix](matrix: Matrix) -> Matrix:
    """Return `matrix` as `accumulate_product` takes it: with padded columns and, if it is distributed, stored."""
    if not isinstance(matrix, DistributedMatrix):
        return cast(Matrix, pad_columns(gather(matrix)))
    is_padded = matrix.shape[1] % BLOCK_SIZE == 0 and get_dtype(matrix) in (BFLOAT16, np.float32)
    return cast(Matrix, scatter(to_memmap(matrix if is_padded else map_row_blocks(pad_columns, matrix))))


def accumulate_product[Matrix: RowPartitionedMatrix](
    matrix: sp.csr_array, right: Matrix, base: Matrix, previous: Matrix | None, coefficients: ArrayLike
) -> Matrix:
    """Return a `matrix` @ `right` + b `base` + c `previous`. The dense operands come from `pad_operand` or from here.

    `coefficients` is (a, b, c), or has shape (rows, 3) with one triple for each row. A `previous` of None is zero. In
    memory, the result overwrites `previous`.
    """
    triples = np.ascontiguousarray(coefficients, np.float32).reshape(-1, 3)
    if isinstance(right, DistributedMatrix):
        addend = None if previous is None or len(triples) == 1 and not triples[0, 2] else to_memmap(previous)
        product = accumulate_tiled_product(right.cluster, matrix, to_memmap(right), to_memmap(base), addend, triples)
        return cast(Matrix, scatter(product))
    out = (
        allocate_aligned_zeros(matrix.shape[0], right.shape[1], get_dtype(right))
        if previous is None
        else gather(previous)
    )
    operands = as_csr(matrix), *(as_block_table(gather(each)) for each in (right, base, out))

    def multiply_block(start: int, stop: int) -> None:
        multiply_add(*operands, triples, as_block_table(allocate_aligned_zeros(1, out.shape[1])), start, stop)

    run_on_row_range(multiply_block, matrix, (0, matrix.shape[0]))
    return cast(Matrix, out)


def strip_padding[Matrix: RowPartitionedMatrix](table: Matrix, column_count: int) -> Matrix:
    """Return a copy of the first `column_count` columns, or `table` itself if it has no others."""
    if table.shape[1] == column_count:
        return table
    return map_rows(lambda rows: rows[:, :column_count], table, dtype=get_dtype(table))


def multiply[Matrix: RowPartitionedMatrix](left: sp.csr_array | Matrix, right: Matrix) -> Matrix:
    """Return `left` @ `right`. If `left` is dense, `right` must be small enough to gather in this process."""
    if not sp.issparse(left):
        factor = gather(right).astype(np.float32, copy=False)
        return map_rows(lambda rows: rows @ factor, left, dtype=BFLOAT16 if get_dtype(left) == BFLOAT16 else np.float32)
    table = pad_operand(right)
    return strip_padding(accumulate_product(left, table, table, None, (1, 0, 0)), right.shape[1])


def multiply_and_gather(left: sp.csr_array, right: RowPartitionedMatrix) -> np.ndarray:
    """Return `left` @ `right` as a float32 array in this process, for a `left` with few entries."""
    if isinstance(right, DistributedMatrix):
        columns = np.unique(left.indices)
        left, right = take_columns(left, columns), right[columns]
    return gather_rows(multiply(left, right), slice(None))


def multiply_transposed(left: sp.csr_array, right: np.ndarray) -> np.ndarray:
    """Return `left`.T @ `right` in float32. Row blocks of `left` are transposed in parallel, and fit the CPU cache."""
    total = allocate_aligned_zeros(left.shape[1], get_padded_dimension(right.shape[1]))
    for rows, transposed in parallel_map_slices(
        lambda rows: (rows, left[rows].T.tocsr()), len(right), max(1 << 16, len(total))
    ):
        accumulate_product(transposed, pad_columns(right[rows]), total, total, (1, 0, 1))
    return total[:, : right.shape[1]]


def multiply_by_vector(matrix: sp.csr_array, vector: np.ndarray) -> np.ndarray:
    multiply_rows = partial(multiply_vector, as_csr(matrix), np.ascontiguousarray(vector, np.float32))
    return fill_row_blocks(multiply_rows, matrix, Output(np.float32))[0]


def compute_row_sums(matrix: sp.csr_array) -> np.ndarray:
    return fill_row_blocks(partial(sum_row_values, as_csr(matrix)), matrix, Output(np.float32))[0]


def scale_sparse(
    matrix: sp.csr_array, row_factors: np.ndarray | None = None, column_factors: np.ndarray | None = None
) -> sp.csr_array:
    """Return diag(`row_factors`) @ `matrix` @ diag(`column_factors`), which shares the index arrays of `matrix`."""

    def scale_block(values: np.ndarray, start: int, stop: int) -> None:
        indptr = matrix.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        factors = 1 if row_factors is None else np.repeat(row_factors[start:stop], np.diff(indptr))
        values[entries] = matrix.data[entries] * factors
        if column_factors is not None:
            values[entries] *= column_factors.take(matrix.indices[entries])

    return with_values(matrix, *fill_row_blocks(scale_block, matrix, Output(np.float32, matrix.indptr)))


def map_entries(
    function: Callable[..., np.ndarray | float], matrix: sp.csr_array, *others: np.ndarray, overwrite: bool = False
) -> sp.csr_array:
    """Return `matrix` with the values `function(matrix.data, *others)`, which must be elementwise.

    With `overwrite`, they may replace those of `matrix`.
    """

    def map_block(values: np.ndarray, start: int, stop: int) -> None:
        entries = slice(matrix.indptr[start], matrix.indptr[stop])
        values[entries] = function(*(vector[entries] for vector in (matrix.data, *others)))

    output = Output(matrix.dtype, matrix.indptr, matrix.data if overwrite else None)
    return with_values(matrix, *fill_row_blocks(map_block, matrix, output))


def reduce_entries[Result](function: Callable[[np.ndarray], Result], matrix: sp.csr_array) -> list[Result]:
    """Return `function(values)` for consecutive ranges of `matrix.data`, some of which may be empty."""
    return run_on_row_blocks(
        lambda start, stop: function(matrix.data[matrix.indptr[start] : matrix.indptr[stop]]), matrix
    )


def compute_gram(left: RowPartitionedMatrix, right: RowPartitionedMatrix) -> np.ndarray:
    """Return `left`.T @ `right`, summed over row blocks in float64."""
    if left is right:
        return sum_rows(lambda rows: rows.T @ rows, left)
    return sum_rows(lambda left_rows, right_rows: left_rows.T @ right_rows, left, right)


def expand_row_indices(matrix: sp.csr_array) -> np.ndarray:
    """Return the row index of each stored entry. The result is stored if `matrix` is."""

    def fill_block(rows: np.ndarray, start: int, stop: int) -> None:
        indptr = matrix.indptr[start : stop + 1]
        rows[indptr[0] : indptr[-1]] = np.repeat(np.arange(start, stop, dtype=np.int32), np.diff(indptr))

    if find_storing_backend(matrix.indptr):
        return fill_row_blocks(fill_block, matrix, Output(np.int32, matrix.indptr))[0]
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def with_values(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """Return a matrix with the data array `values`, which shares the index arrays of `matrix`."""
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def compute_dots_at_entries(matrix: sp.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left[i] . right[j] for each stored entry (i, j) of `matrix`, in float32 unless `left` is float64."""
    if left.dtype == np.float64:
        return compute_row_dots(left[expand_row_indices(matrix)], right[matrix.indices])
    tables, block_count = map(as_block_table, (left, right)), get_padded_dimension(left.shape[1]) // BLOCK_SIZE
    compute_dots = partial(compute_entry_dots, as_csr(matrix), *tables, block_count)
    return fill_row_blocks(compute_dots, matrix, Output(np.float32, matrix.indptr))[0]


def compute_edge_dots(graph: sp.csr_array, matrix: RowPartitionedMatrix) -> np.ndarray:
    """Return matrix[i] . matrix[j] for each stored entry (i, j) of `graph`."""
    if isinstance(matrix, DistributedMatrix):
        return compute_tiled_dots(matrix.cluster, graph, to_memmap(pad_operand(matrix)))
    return compute_dots_at_entries(graph, gather(matrix), gather(matrix))
