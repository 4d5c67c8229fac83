"""Initialisation and post-processing of embedding tables, whose columns are padded for the kernels."""

import numpy as np

from nrl_fast.kernels.rows import get_padded_dimension
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import draw_uniform_matrix, map_rows, map_rows_inplace, sample_rows_evenly
from nrl_fast.linalg.subspaces import solve_procrustes
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather, use_backend

REFERENCE_ROWS = 20_000  # sampled to estimate a rotation


def initialize_table(
    row_count: int, dimension: int, rng: np.random.Generator, mean: RowPartitionedMatrix | None = None
) -> RowPartitionedMatrix:
    """Return word2vec's initialisation: uniform within 1 / `dimension` of `mean` or of zero, with zero padding.

    `mean` has the shape (`row_count`, `dimension`).
    """

    def fill_block(noise: np.ndarray, mean_rows: np.ndarray | float = 0) -> np.ndarray:
        noise[:, :dimension] += mean_rows
        noise[:, dimension:] = 0
        return noise

    noise = draw_uniform_matrix(row_count, get_padded_dimension(dimension), rng, 1 / dimension, np.float32)
    return map_rows_inplace(fill_block, noise, *([] if mean is None else [mean]))


def create_local_table(row_count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Return `initialize_table` in this process, for a table whose rows are not nodes."""
    with use_backend(None):
        return gather(initialize_table(row_count, dimension, rng))


def add_offset(table: RowPartitionedMatrix, dimension: int, norm: float) -> RowPartitionedMatrix:
    """Add `norm` / sqrt(`dimension`) to the first `dimension` columns. It may overwrite `table`."""
    offset = np.float32(norm / dimension**0.5) * (np.arange(table.shape[1]) < dimension)
    return map_rows_inplace(lambda rows: rows + offset, table)


def create_zero_table[Matrix: RowPartitionedMatrix](template: Matrix) -> Matrix:
    return map_rows(np.zeros_like, template)


def copy_table[Matrix: RowPartitionedMatrix](table: Matrix) -> Matrix:
    """Return a copy of `table`, with bfloat16 converted to float32."""
    return map_rows(lambda rows: rows, table)


def truncate_columns(table: RowPartitionedMatrix, dimension: int) -> RowPartitionedMatrix:
    return map_rows(lambda rows: rows[:, :dimension], table)


def sample_reference(table: RowPartitionedMatrix, dimension: int) -> np.ndarray:
    """Return sampled rows of an initial table, of shape (at most `REFERENCE_ROWS`, `dimension`).

    They depend on the seed but not on the threads. Rotating a result onto them gives every run the same axes.
    """
    return np.ascontiguousarray(sample_rows_evenly(table, REFERENCE_ROWS)[:, :dimension])


def rotate_to_reference(table: RowPartitionedMatrix, reference: np.ndarray) -> RowPartitionedMatrix:
    """Return the unpadded columns of `table`, times the orthogonal matrix that maps them closest to `reference`."""
    dimension = reference.shape[1]
    rotation = solve_procrustes(normalize_rows_inplace(sample_reference(table, dimension)), reference)
    return map_rows(lambda rows: rows[:, :dimension] @ rotation, table)
