"""Row norms, row scaling and column means. It imports only NumPy, so that a search starts without numba."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nrl_fast.runtime.threads import parallel_map_slices

if TYPE_CHECKING:
    import scipy.sparse as sp

type Operator = Callable[[np.ndarray], np.ndarray]

_MIN_SQUARED_NORM = 1e-30  # a row at or below this counts as zero


def compute_row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot products of `left` and `right` along the last axis."""
    return np.einsum("...j,...j->...", left, right)


def compute_inverse_norms(squared_norms: np.ndarray) -> np.ndarray:
    """Return 1 / sqrt(`squared_norms`), or 0 for a zero row."""
    return (squared_norms > _MIN_SQUARED_NORM) / np.sqrt(np.maximum(squared_norms, _MIN_SQUARED_NORM))


def normalize_rows_inplace(matrix: np.ndarray) -> np.ndarray:
    """Scale each row of `matrix` to unit L2 norm in place, and return `matrix`. Zero rows stay zero."""

    def normalize_block(rows: slice) -> None:
        block = matrix[rows]
        block *= compute_inverse_norms(compute_row_dots(block, block))[:, None]

    parallel_map_slices(normalize_block, len(matrix))
    return matrix


def compute_column_means(matrix: np.ndarray) -> np.ndarray:
    sums = parallel_map_slices(
        lambda rows: np.ones(rows.stop - rows.start, np.float32) @ matrix[rows], len(matrix), 8192
    )
    return (sum(sums, np.zeros(matrix.shape[1])) / max(len(matrix), 1)).astype(np.float32)


def choose_rows_per_block(matrix: sp.csr_array) -> int:
    """Return the number of rows of `matrix` that hold 2^19 stored entries on average."""
    return max(1, (matrix.shape[0] << 19) // max(matrix.nnz, 1))


def sum_row_squares(matrix: sp.csr_array) -> np.ndarray:
    """Return the squared L2 norm of each row, in float64."""
    squared_norms = np.zeros(matrix.shape[0])

    def sum_block(rows: slice) -> None:
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        is_nonempty = np.diff(indptr) > 0
        squares = np.square(matrix.data[indptr[0] : indptr[-1]], dtype=np.float64)
        squared_norms[rows][is_nonempty] = np.add.reduceat(squares, indptr[:-1][is_nonempty] - indptr[0])

    parallel_map_slices(sum_block, matrix.shape[0], choose_rows_per_block(matrix))
    return squared_norms


def scale_rows_inplace(matrix: sp.csr_array, factors: np.ndarray) -> sp.csr_array:
    """Multiply row i of `matrix` by `factors[i]` in place, and return `matrix`."""

    def scale_block(rows: slice) -> None:
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        matrix.data[indptr[0] : indptr[-1]] *= np.repeat(factors[rows].astype(np.float32), np.diff(indptr))

    parallel_map_slices(scale_block, matrix.shape[0], choose_rows_per_block(matrix))
    return matrix
