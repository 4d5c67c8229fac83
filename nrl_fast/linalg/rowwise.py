"""Row-wise operations on dense row-partitioned matrices, in memory or on a cluster.

Intermediate matrices are stored as bfloat16. That halves their memory and the time of the sparse products, which are
memory-bound. Arithmetic is in float32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from nrl_fast.kernels.dense import accumulate_normalized_rows, centre_rows, decode_bfloat16, encode_bfloat16
from nrl_fast.kernels.rows import BFLOAT16, allocate_aligned_zeros
from nrl_fast.linalg.rows import compute_row_dots, normalize_rows_inplace
from nrl_fast.runtime.partitioned import (
    DistributedMatrix,
    RowPartitionedMatrix,
    generate_rows,
    get_first_row,
    map_row_blocks,
    sum_row_blocks,
    to_memmap,
)
from nrl_fast.runtime.threads import parallel_map_slices

_MAX_JOBS = 128
_VALUES_PER_SLICE = 1 << 18  # so that a slice stays in the CPU cache from one NumPy call to the next


def map_rows[Matrix: RowPartitionedMatrix](
    function: Callable[..., np.ndarray],
    matrix: Matrix,
    *others: RowPartitionedMatrix,
    dtype: Any = None,
    overwrite: bool = False,
) -> Matrix:
    """Return `function(matrix, *others)`, computed on row slices.

    `function` receives copies, which it may modify, with bfloat16 converted to float32. The result has `dtype`, or
    else the dtype that `function` returns. With `overwrite`, the result may reuse the memory of `matrix`.
    """
    overwrite = overwrite and not any(isinstance(operand, DistributedMatrix) for operand in (matrix, *others))
    return cast(Matrix, map_row_blocks(partial(_map_local_rows, function, dtype, overwrite), matrix, *others))


def sum_rows(function: Callable[..., np.ndarray], *matrices: RowPartitionedMatrix) -> np.ndarray:
    """Return the float64 sum of `function` over row slices of `matrices`. It receives copies, as in `map_rows`."""
    return sum_row_blocks(partial(_sum_local_rows, function), *matrices)


def gather_rows(matrix: RowPartitionedMatrix, rows: np.ndarray | slice) -> np.ndarray:
    """Return a copy of `matrix[rows]` in this process, with bfloat16 converted to float32."""
    if isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous:  # indexing copies bfloat16 one value at a time
        indices = np.arange(*rows.indices(len(matrix))) if isinstance(rows, slice) else rows
        return _copy_and_upcast(matrix.take(indices, axis=0), must_copy=False)
    return _copy_and_upcast(matrix[rows])


def sample_rows_evenly(matrix: RowPartitionedMatrix, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` evenly spaced rows, as `gather_rows` does."""
    return gather_rows(matrix, slice(None, None, 1 + len(matrix) // max_rows))


def compute_squared_norms(matrix: RowPartitionedMatrix) -> np.ndarray:
    """Return the squared L2 norm of each row. It is stored if `matrix` is distributed."""
    return to_memmap(map_rows(lambda rows: compute_row_dots(rows, rows), matrix))


def get_dtype(matrix: RowPartitionedMatrix) -> np.dtype:
    return get_first_row(matrix).dtype


def as_bfloat16[Matrix: RowPartitionedMatrix](matrix: Matrix) -> Matrix:
    return matrix if get_dtype(matrix) == BFLOAT16 else map_rows(lambda rows: rows, matrix, dtype=BFLOAT16)


def map_rows_inplace[Matrix: RowPartitionedMatrix](
    function: Callable[..., np.ndarray], matrix: Matrix, *others: RowPartitionedMatrix
) -> Matrix:
    """Return `map_rows` with the dtype of `matrix`, which it may overwrite. Use only the result afterwards."""
    return map_rows(function, matrix, *others, dtype=get_dtype(matrix), overwrite=True)


def scale_inplace[Matrix: RowPartitionedMatrix](matrix: Matrix, factor: float) -> Matrix:
    """Return `factor` * `matrix`. It may overwrite `matrix`."""
    return matrix if factor == 1 else map_rows_inplace(lambda rows: np.multiply(rows, factor, out=rows), matrix)


def concatenate_columns(matrices: list[RowPartitionedMatrix]) -> RowPartitionedMatrix:
    """Return the horizontal concatenation of `matrices`, with the dtype of the first."""
    if len(matrices) == 1:
        return matrices[0]
    return map_rows(lambda *rows: np.hstack(rows), *matrices, dtype=get_dtype(matrices[0]))


def draw_uniform_matrix(
    row_count: int, column_count: int, rng: np.random.Generator, bound: float = 1.0, dtype: Any = BFLOAT16
) -> RowPartitionedMatrix:
    """Return a (`row_count`, `column_count`) matrix of uniform values between -`bound` and `bound`."""
    seed = int(rng.integers(2**63))

    def draw_block(row_indices: np.ndarray) -> np.ndarray:
        values = np.random.default_rng([seed, *row_indices[:1]]).random((len(row_indices), column_count), np.float32)
        return (values - 0.5) * np.float32(2 * bound)

    return generate_rows(
        lambda rows: map_rows(draw_block, np.arange(rows.start, rows.stop, dtype=np.int32), dtype=dtype), row_count
    )


def centre_and_normalize[Matrix: RowPartitionedMatrix](matrix: Matrix, norms: np.ndarray | None = None) -> Matrix:
    """Normalise the rows, subtract their mean, and normalise them again. It may overwrite `matrix`.

    Zero rows stay zero. With `norms`, row i has the weight `norms[i]` in the mean, and that norm in the result.
    """
    norm_args = () if norms is None else (norms,)
    return map_rows_inplace(
        partial(centre_block_inplace, mean=compute_mean_direction(matrix, *norm_args)), matrix, *norm_args
    )


def compute_mean_direction(matrix: RowPartitionedMatrix, *weights: np.ndarray) -> np.ndarray:
    """Return the mean of the normalised nonzero rows of `matrix`, weighted by an optional vector `weights`.

    Return zeros if all rows have the same direction, because centring would then leave only rounding error.
    """

    def sum_directions(rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        sums = np.zeros(rows.shape[1] + 1, np.float32)  # the last element is the total weight
        accumulate_normalized_rows(rows, _as_row_weights(weights, rows), sums)
        return sums

    sums = sum_rows(sum_directions, matrix, *weights)
    mean = (sums[:-1] / (sums[-1] or 1)).astype(np.float32)
    return mean * (mean @ mean < 1 - (1e-4 if get_dtype(matrix) == BFLOAT16 else 1e-6))


def centre_block_inplace(rows: np.ndarray, norms: np.ndarray | None = None, *, mean: np.ndarray) -> np.ndarray:
    """Replace each row x in place by x / |x| - `mean`, rescaled to its element of `norms` (1 by default)."""
    centre_rows(rows, mean, _as_row_weights(norms, rows))
    return rows


def _as_row_weights(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Return `values` as float32, or a weight of 1 for each of `rows` if it is None."""
    return np.ones(len(rows), np.float32) if values is None else values.astype(np.float32, copy=False)


def normalize_row_blocks[Matrix: RowPartitionedMatrix](matrix: Matrix) -> Matrix:
    """Return `matrix` with rows of unit L2 norm. It may overwrite `matrix`."""
    return map_rows_inplace(normalize_rows_inplace, matrix)


def _map_local_rows(
    function: Callable[..., np.ndarray], dtype: Any, overwrite: bool, *matrices: np.ndarray
) -> np.ndarray:
    row_count, first_result = len(matrices[0]), function(*(_copy_and_upcast(matrix[:1]) for matrix in matrices))
    dtype, row_shape = np.dtype(dtype or first_result.dtype), first_result.shape[1:]
    if (
        overwrite
        and matrices[0].dtype == dtype
        and matrices[0].shape[1:] == row_shape
        and matrices[0].flags.c_contiguous
    ):
        out = matrices[0]
    else:
        out = allocate_aligned_zeros(row_count, int(np.prod(row_shape)), dtype).reshape(row_count, *row_shape)

    def fill_slice(rows: slice) -> None:
        result = function(*(_copy_and_upcast(matrix[rows]) for matrix in matrices))
        if dtype == BFLOAT16:
            encode_bfloat16(
                np.ascontiguousarray(result, np.float32).ravel().view(np.uint32), out[rows].ravel().view(np.uint16)
            )
        else:
            out[rows] = result

    _map_slice_batches(lambda slices: list(map(fill_slice, slices)), out, *matrices)
    return out


def _sum_local_rows(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    def sum_slices(slices: list[slice]) -> np.ndarray:
        return sum((function(*(_copy_and_upcast(matrix[rows]) for matrix in matrices)) for rows in slices), np.zeros(1))

    return sum(_map_slice_batches(sum_slices, *matrices) or [sum_slices([slice(0)])], np.zeros(1))


def _map_slice_batches(function: Callable[[list[slice]], Any], *matrices: np.ndarray) -> list[Any]:
    """Return `function(slices)` for each batch of consecutive row slices, computed in parallel.

    A slice fits the CPU cache. There are at most `_MAX_JOBS` batches, which limits the scheduling overhead.
    """
    slice_size = max(256, _VALUES_PER_SLICE // max(64, *(matrix[:1].size for matrix in matrices)))
    slices = [slice(start, start + slice_size) for start in range(0, len(matrices[0]), slice_size)]
    return parallel_map_slices(lambda batch: function(slices[batch]), len(slices), 1 + len(slices) // _MAX_JOBS)


def _copy_and_upcast(rows: np.ndarray, must_copy: bool = True) -> np.ndarray:
    """Return a copy of `rows`, with bfloat16 converted to float32."""
    if rows.dtype != BFLOAT16:
        return rows.copy() if must_copy else rows
    result = np.empty(rows.shape, np.float32)
    decode_bfloat16(np.require(rows, requirements=["C", "W"]).ravel().view(np.uint16), result.ravel().view(np.uint32))
    return result
