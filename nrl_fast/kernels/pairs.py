"""Parts of a matrix product that is too large to materialise: each row's top k entries, or those at given columns.

`rows` holds row indices into the left matrix. `columns` has shape (len(rows), k) and is padded with NONE. `sums`,
`touched_columns`, `touched_values` and `seen` are workspaces. A kernel that requires a zeroed workspace leaves it
zeroed.
"""

import numpy as np

from nrl_fast.kernels.jit import inline, kernel, subroutine
from nrl_fast.kernels.matrices import Csr
from nrl_fast.kernels.rows import Table, dot, load_row, make_zero_row, prefetch_row
from nrl_fast.kernels.sampling import NONE

_PREFETCH_DISTANCE = 6  # columns between prefetching a row and using it
ANCHOR_COUNT, WINDOW_RADIUS, MATCH_DECAY = 3, 8, np.float32(0.85)  # see `find_top_k_continuations`


@inline
def _get_entry_range(matrix: Csr, row: int) -> range:
    """Return the entry indices of `row` as unsigned integers, so that numba omits its negative-index check."""
    return range(np.uint32(matrix.indptr[row]), np.uint32(matrix.indptr[row + 1]))


@inline
def _accumulate_product_row(left: Csr, right: Csr, row: int, sums: np.ndarray, touched_columns: np.ndarray) -> np.int64:
    """Add row `row` of left @ right to `sums` (Gustavson, 1978).

    Write the columns whose sum rises from 0 to `touched_columns`, and return their count.
    """
    count = np.uint32(0)
    for i in _get_entry_range(left, row):
        weight = left.values[i]
        for j in _get_entry_range(right, left.columns[i]):
            column = np.uint32(right.columns[j])
            old_sum = sums[column]
            sums[column] = new_sum = old_sum + weight * right.values[j]
            touched_columns[count] = column
            count += np.uint32((old_sum == 0) & (new_sum > 0))
    return np.int64(count)


@inline
def _partition_top_k(values: np.ndarray, columns: np.ndarray, count: int, k: int) -> None:
    """Move the `k` largest of `values[:count]`, with their `columns`, to the front by quickselect (Hoare, 1961).

    The partition loop swaps unconditionally, because a branch would often be mispredicted.
    """
    low, high = 0, count
    while low < k < high:
        pivot, greater_end, tie_count = values[(low + high) // 2], np.uint32(low), 0
        for i in range(np.uint32(low), np.uint32(high)):
            value, column = values[i], columns[i]
            values[i], columns[i] = values[greater_end], columns[greater_end]
            values[greater_end], columns[greater_end] = value, column
            greater_end += np.uint32(value > pivot)
        if greater_end == low:  # the pivot is the maximum, so move the values equal to it to the front
            for i in range(low, high):
                if values[i] == pivot:
                    j, tie_count = low + tie_count, tie_count + 1
                    values[i], columns[i], values[j], columns[j] = values[j], columns[j], values[i], columns[i]
        split = int(np.int64(greater_end)) + tie_count
        low, high = (split, high) if split <= k else (low, low if tie_count else split)


@subroutine
def _extract_top_k(
    sums: np.ndarray,
    touched_columns: np.ndarray,
    touched_values: np.ndarray,
    count: int,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Move the largest `sums` of `touched_columns[:count]` to the 1-D `columns` and `values`, and zero the rest."""
    for i in range(count):
        column = np.uint32(touched_columns[i])
        touched_values[i], sums[column] = sums[column], 0
    _partition_top_k(touched_values, touched_columns, count, len(columns))
    for i in range(len(columns)):
        columns[i], values[i] = (touched_columns[i], touched_values[i]) if i < count else (NONE, np.float32(0))


@kernel
def find_top_k_products(
    left: Csr,
    right: Csr,
    excluded: Csr,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    touched_columns: np.ndarray,
    touched_values: np.ndarray,
) -> None:
    """Write the k largest entries of each row of left @ right to `columns` and `values`, unsorted.

    Entries stored in `excluded` are skipped. The values of `left` and `right` must be positive.
    """
    for out_row, row in enumerate(rows):
        for entry in _get_entry_range(excluded, row):
            sums[excluded.columns[entry]] = -np.inf
        count = _accumulate_product_row(left, right, row, sums, touched_columns)
        for entry in _get_entry_range(excluded, row):
            sums[excluded.columns[entry]] = 0
        _extract_top_k(sums, touched_columns, touched_values, count, columns[out_row], values[out_row])


@kernel
def find_top_k_continuations(
    sequence: np.ndarray,
    occurrences: Csr,
    queries: Csr,
    excluded: Csr,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    touched_columns: np.ndarray,
    touched_values: np.ndarray,
) -> None:
    """Write for each row of `queries` the k elements of `sequence` that best follow its elements, unsorted.

    Row c of `occurrences` has positions of the element c in `sequence`. The window of WINDOW_RADIUS positions either
    way around each occurrence of the row's last ANCHOR_COUNT elements is scanned with

        sums[sequence[p]] += match^3,    then    match = MATCH_DECAY match + (the row's value for sequence[p])

    Entries stored in `excluded` are skipped. `weights` is a zeroed workspace.
    """
    for row in range(len(columns)):
        for entry in _get_entry_range(excluded, row):
            sums[excluded.columns[entry]] = -np.inf
        for entry in _get_entry_range(queries, row):
            weights[queries.columns[entry]] = queries.values[entry]
        count, stop = np.uint32(0), queries.indptr[row + 1]
        for anchor in queries.columns[max(queries.indptr[row], stop - ANCHOR_COUNT) : stop]:
            for entry in _get_entry_range(occurrences, anchor):
                centre, match = occurrences.columns[entry], np.float32(0)
                first, last = max(centre - WINDOW_RADIUS, 0), min(centre + WINDOW_RADIUS, len(sequence))
                for position in range(np.uint32(first), np.uint32(last)):
                    column = np.uint32(sequence[position])
                    old_sum = sums[column]
                    sums[column] = new_sum = old_sum + match * match * match
                    touched_columns[count] = column
                    count += np.uint32((old_sum == 0) & (new_sum > 0))
                    match = MATCH_DECAY * match + weights[column]
        for entry in _get_entry_range(queries, row):
            weights[queries.columns[entry]] = 0
        for entry in _get_entry_range(excluded, row):
            sums[excluded.columns[entry]] = 0
        _extract_top_k(sums, touched_columns, touched_values, np.int64(count), columns[row], values[row])


@kernel
def compute_product_entries(
    left: Csr, right: Csr, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, sums: np.ndarray
) -> None:
    """Set `out[i, j]` to (left @ right)[rows[i], columns[i, j]]. Only the `sums` that are read are zeroed first."""
    for out_row, row in enumerate(rows):
        for i in range(columns.shape[1]):
            sums[columns[out_row, i]] = 0
        for i in _get_entry_range(left, row):
            weight = left.values[i]
            for j in _get_entry_range(right, left.columns[i]):
                sums[np.uint32(right.columns[j])] += weight * right.values[j]
        for i in range(columns.shape[1]):
            out[out_row, i] = 0 if columns[out_row, i] == NONE else sums[columns[out_row, i]]


@kernel
def compute_sparse_dots(
    left: Csr, right: Csr, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, sums: np.ndarray
) -> None:
    """Set `out[i, j]` to left[rows[i]] . right[columns[i, j]]."""
    for out_row, row in enumerate(rows):
        for entry in _get_entry_range(left, row):
            sums[left.columns[entry]] = left.values[entry]
        for i in range(columns.shape[1]):
            total = np.float32(0)
            if columns[out_row, i] != NONE:
                for entry in _get_entry_range(right, columns[out_row, i]):
                    total += right.values[entry] * sums[np.uint32(right.columns[entry])]
            out[out_row, i] = total
        for entry in _get_entry_range(left, row):
            sums[left.columns[entry]] = 0


@kernel
def compute_grouped_dots(
    left: Table, right: Table, bounds: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[g, i, j]` to left[rows[i]] . right[columns[i, j]] over the dimensions of group g.

    Group g is blocks `bounds[g]:bounds[g + 1]`. Both tables are reshaped to one block per row, so that one compiled
    kernel serves every dimension.
    """
    block_count, last_index, zeros = bounds[-1], columns.shape[1] - 1, make_zero_row(left)
    for out_row, row in enumerate(rows):
        for i in range(last_index + 1):
            column, prefetch_column = columns[out_row, i], columns[out_row, min(i + _PREFETCH_DISTANCE, last_index)]
            for group in range(len(bounds) - 1):
                total = zeros
                for block in range(bounds[group], bounds[group + 1] if column != NONE else 0):
                    prefetch_row(right, prefetch_column * block_count + block)
                    total += load_row(left, row * block_count + block) * load_row(right, column * block_count + block)
                out[group, out_row, i] = dot(total, 1 + zeros)


@kernel
def merge_columns(
    candidates: np.ndarray,
    fallback: np.ndarray,
    excluded: Csr,
    rows: np.ndarray,
    min_count: int,
    out: np.ndarray,
    seen: np.ndarray,
) -> int:
    """Write the distinct columns of each row of `candidates` to `out`, skipping those in `excluded`.

    A row with fewer than `min_count` columns is filled up to that count from `fallback`, and then padded with NONE.
    Return the length of the longest row.
    """
    max_count = 0
    for out_row, row in enumerate(rows):
        count = 0
        for entry in _get_entry_range(excluded, row):
            seen[excluded.columns[entry]] = True
        for column in candidates[out_row]:
            if column != NONE and not seen[column]:
                out[out_row, count], seen[column], count = column, True, count + 1
        for column in fallback:
            if count >= min_count:
                break
            if not seen[column]:
                out[out_row, count], count = column, count + 1
        for entry in _get_entry_range(excluded, row):
            seen[excluded.columns[entry]] = False
        for i in range(count):
            seen[out[out_row, i]] = False
        out[out_row, count:], max_count = NONE, max(max_count, count)
    return max_count


@kernel
def fit_ridge_weights(
    responses: Csr,
    rows: np.ndarray,
    predictors: Csr,
    neighbours: Csr,
    penalty: np.float32,
    dropout: np.float32,
    sweep_count: int,
    out: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Regress the binary row `rows[i]` of `responses` on the binary rows of `predictors` in row i of `neighbours`.

    Runs `sweep_count` sweeps of coordinate descent on

        sum over columns c of v[c] (y[c] - sum over j of w[j] x[j, c])^2 + sum over j of (penalty + dropout n[j]) w[j]^2

    for w >= 0. The values of `predictors` are the column weights v, and n[j] is their sum over row j. `out` is zeroed
    and has a weight for each entry of `neighbours`; an entry with the value 0 is skipped.
    """
    for out_row, row in enumerate(rows):
        for entry in _get_entry_range(responses, row):
            residuals[responses.columns[entry]] = 1
        for _ in range(sweep_count):
            for i in _get_entry_range(neighbours, out_row):
                if neighbours.values[i] == 0:
                    continue
                correlation, norm = np.float32(0), np.float32(0)
                for j in _get_entry_range(predictors, neighbours.columns[i]):
                    correlation += predictors.values[j] * residuals[np.uint32(predictors.columns[j])]
                    norm += predictors.values[j]
                weight = max((correlation + norm * out[i]) / (norm + dropout * norm + penalty), np.float32(0))
                change, out[i] = weight - out[i], weight
                for j in _get_entry_range(predictors, neighbours.columns[i]):
                    residuals[np.uint32(predictors.columns[j])] -= change
        for i in _get_entry_range(neighbours, out_row):
            for j in _get_entry_range(predictors, neighbours.columns[i]):
                residuals[np.uint32(predictors.columns[j])] = 0
        for entry in _get_entry_range(responses, row):
            residuals[responses.columns[entry]] = 0
