"""Selected entries and per-row top-k entries of a matrix product, without forming the product.

`columns` is a padded index array: int32, with one row for each element of `rows`, padded with NONE. NONE scores zero.
"""

import threading
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels import pairs
from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.kernels.rows import BLOCK_SIZE, as_table
from nrl_fast.kernels.sampling import NONE
from nrl_fast.kernels.top_k import rank_columns
from nrl_fast.runtime.threads import parallel_map_slices


class _Workspaces(NamedTuple):
    """Buffers with an element for each column, and one for NONE."""

    zeros: np.ndarray  # kernels leave it zeroed, as they do `weights` and `seen`
    weights: np.ndarray
    seen: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    sums: np.ndarray


_thread_state = threading.local()


def _get_workspaces(column_count: int) -> _Workspaces:
    """Return this thread's buffers. They are reused because an allocation costs more than computing a single row."""
    workspaces = getattr(_thread_state, "workspaces", None)
    if workspaces is None or len(workspaces.zeros) <= column_count:
        dtypes = np.float32, np.float32, bool, np.int32, np.float32, np.float32
        workspaces = _thread_state.workspaces = _Workspaces(*(np.zeros(column_count + 1, dtype) for dtype in dtypes))
    return workspaces


def find_top_k_products(
    left: Csr, right: Csr, excluded: Csr, rows: np.ndarray, k: int, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of the `k` largest entries in each row of (`left` @ `right`)[`rows`].

    Both are unsorted, of shape (len(`rows`), `k`). Entries of `excluded` are skipped.
    `right` has `column_count` columns.
    """
    columns, values = np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32)
    pairs.find_top_k_products(left, right, excluded, rows, columns, values, *_get_top_k_workspaces(column_count))
    return columns, values


def find_top_k_continuations(
    sequence: np.ndarray, occurrences: Csr, queries: Csr, excluded: Csr, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values that the kernel of this name defines, of shape (rows of `queries`, `k`)."""
    shape, column_count = (len(queries.indptr) - 1, k), len(occurrences.indptr) - 1
    columns, values = np.empty(shape, np.int32), np.empty(shape, np.float32)
    workspaces = _get_workspaces(column_count).weights, *_get_top_k_workspaces(column_count)
    pairs.find_top_k_continuations(sequence, occurrences, queries, excluded, columns, values, *workspaces)
    return columns, values


def _get_top_k_workspaces(column_count: int) -> tuple[np.ndarray, ...]:
    workspaces = _get_workspaces(column_count)
    return workspaces.zeros, workspaces.columns, workspaces.values


def from_padded(columns: np.ndarray, values: np.ndarray) -> Csr:
    """Return the matrix with `values` at the padded index array `columns`. The value of NONE must be 0."""
    indptr = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    return Csr(indptr, np.maximum(columns, 0).ravel(), values.ravel())


def multiply_and_prune(
    left: sp.csr_array, right: sp.csr_array, k: int, excluded: sp.csr_array | None = None
) -> sp.csr_array:
    """Return `left` @ `right` with only the `k` largest entries of each row that are not entries of `excluded`.

    The stored values of both factors must be positive.
    """
    shape = left.shape[0], right.shape[1]
    operands = as_csr(left), as_csr(right), as_csr(sp.csr_array(shape) if excluded is None else excluded)

    def multiply_block(rows: slice) -> sp.csr_array:
        columns, values = find_top_k_products(*operands, np.arange(rows.start, rows.stop), k, shape[1])
        is_valid = columns != NONE
        indptr = np.append(0, is_valid.sum(axis=1).cumsum()).astype(np.int32)
        return sp.csr_array((values[is_valid], columns[is_valid], indptr), (len(columns), shape[1]))

    return sp.vstack(
        parallel_map_slices(multiply_block, shape[0], 1024) or [sp.csr_array(shape, dtype=np.float32)], format="csr"
    )


def prune_rows(matrix: sp.csr_array, k: int) -> sp.csr_array:
    """Return `matrix` with only the `k` largest entries of each row."""
    if np.diff(matrix.indptr).max(initial=0) <= k:
        return matrix
    return multiply_and_prune(sp.eye_array(matrix.shape[0], dtype=np.float32, format="csr"), matrix, k)


def compute_product_entries(
    left: Csr, right: Csr, rows: np.ndarray, columns: np.ndarray, column_count: int
) -> np.ndarray:
    """Return out[i, j] = (`left` @ `right`)[rows[i], columns[i, j]], where `right` has `column_count` columns."""
    out = np.empty(columns.shape, np.float32)
    pairs.compute_product_entries(left, right, rows, columns, out, _get_workspaces(column_count).sums)
    return out


def compute_sparse_dots(left: Csr, right: Csr, rows: np.ndarray, columns: np.ndarray, column_count: int) -> np.ndarray:
    """Return out[i, j] = left[rows[i]] . right[columns[i, j]], where both matrices have `column_count` columns."""
    out = np.empty(columns.shape, np.float32)
    pairs.compute_sparse_dots(left, right, rows, columns, out, _get_workspaces(column_count).zeros)
    return out


def compute_dense_dots(
    left: np.ndarray, right: np.ndarray, offsets: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return out[g, i, j] = left[rows[i]] . right[columns[i, j]] over the dimensions offsets[g]:offsets[g + 1].

    `offsets` are multiples of 16, from 0 to the number of dimensions.
    """
    out = np.empty((len(offsets) - 1, *columns.shape), np.float32)
    tables = as_table(left.reshape(-1, BLOCK_SIZE)), as_table(right.reshape(-1, BLOCK_SIZE))
    pairs.compute_grouped_dots(*tables, offsets // BLOCK_SIZE, rows, columns, out)
    return out


def merge_candidates(
    candidates: np.ndarray, fallback: np.ndarray, excluded: Csr, rows: np.ndarray, min_count: int, column_count: int
) -> np.ndarray:
    """Return the padded index array `candidates` without duplicates and without the entries of `excluded[rows]`.

    A row with fewer than `min_count` indices is extended from the 1-D `fallback`. Indices are below `column_count`.
    """
    out = np.empty((len(rows), max(candidates.shape[1], min_count)), np.int32)
    count = pairs.merge_columns(
        candidates, fallback, excluded, rows, min_count, out, _get_workspaces(column_count).seen
    )
    return np.ascontiguousarray(out[:, : max(1, count)])


def rank_candidates(columns: np.ndarray, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `k` `columns` of each row and their `scores`, by descending score and then column; NONE last."""
    shape = len(columns), min(k, columns.shape[1])
    top_columns, top_scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    rank_columns(columns, scores, top_columns, top_scores)
    return top_columns, top_scores


def to_padded_indices(matrix: sp.csr_array) -> np.ndarray:
    """Return the column indices of each row's stored entries, as a padded index array."""
    counts = np.diff(matrix.indptr)
    columns = np.full((len(counts), counts.max(initial=1)), NONE, np.int32)
    columns[np.arange(columns.shape[1]) < counts[:, None]] = matrix.indices
    return columns


def gather_entries(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return out[i, j] = matrix[rows[i], columns[i, j]]."""
    identity = as_csr(sp.eye_array(matrix.shape[0], format="csr"))
    return compute_product_entries(identity, as_csr(matrix), rows, columns, matrix.shape[1])


def fit_ridge_weights(
    responses: Csr,
    rows: np.ndarray,
    predictors: Csr,
    neighbours: Csr,
    penalty: float,
    dropout: float,
    column_count: int,
    sweep_count: int = 2,
) -> np.ndarray:
    """Return a weight for each entry of `neighbours`, as the kernel of this name defines it."""
    out, penalties = np.zeros(len(neighbours.columns), np.float32), (np.float32(penalty), np.float32(dropout))
    workspace = _get_workspaces(column_count).zeros
    pairs.fit_ridge_weights(responses, rows, predictors, neighbours, *penalties, sweep_count, out, workspace)
    return out


def expand_entries(indptr: np.ndarray) -> np.ndarray:
    """Return the row index of each entry of a CSR layout."""
    return np.arange(len(indptr) - 1, dtype=np.int32).repeat(indptr[1:] - indptr[:-1])


def find_entry_indices(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return the `indptr` of `rows` of a CSR layout, and the indices of their entries. The row NONE is empty."""
    if len(rows) == 1:  # a slice is several times as fast, which matters for the latency of one list
        start, stop = indptr[rows[0] : rows[0] + 2].tolist() if rows[0] != NONE else (0, 0)
        return np.array([0, stop - start], np.int32), slice(start, stop)
    counts = np.where(rows == NONE, 0, indptr[rows + 1] - indptr[rows])
    new_indptr = np.append(0, counts.cumsum()).astype(np.int32)
    return new_indptr, np.arange(new_indptr[-1]) + np.repeat(indptr[rows] - new_indptr[:-1], counts)


def take_rows(matrix: Csr, rows: np.ndarray) -> Csr:
    """Return `rows` of `matrix`, in time proportional to their entries. The row NONE is empty."""
    indptr, entries = find_entry_indices(matrix.indptr, rows)
    return Csr(indptr, matrix.columns[entries], matrix.values[entries])


def concatenate_rows(first: Csr, second: Csr) -> Csr:
    """Return the matrix whose rows have the entries of both. Duplicates are not merged."""
    if not len(second.columns):
        return first
    order = np.argsort(np.append(expand_entries(first.indptr), expand_entries(second.indptr)), kind="stable")
    columns, values = np.append(first.columns, second.columns), np.append(first.values, second.values)
    return Csr(first.indptr + second.indptr, columns[order], values[order])


def from_csr(matrix: Csr, column_count: int) -> sp.csr_array:
    return sp.csr_array((matrix.values, matrix.columns, matrix.indptr), (len(matrix.indptr) - 1, column_count))
