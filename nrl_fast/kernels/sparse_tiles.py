"""Sparse-dense products by tiles. A tile is the entries of a sparse matrix in a row range and a column range.

The dense tables come from `as_block_table`, with `block_count` blocks for each matrix row.
"""

import numpy as np

from nrl_fast.kernels.jit import kernel
from nrl_fast.kernels.matrices import PREFETCH_DISTANCE, Csr
from nrl_fast.kernels.rows import Table, dot, load_row, make_zero_row, prefetch_row, store_row


@kernel
def list_tile_entries(
    matrix: Csr, first_row: int, column_stop: int, cursors: np.ndarray, rows: np.ndarray, entries: np.ndarray
) -> int:
    """Advance `cursors[i]`, an entry of the row `first_row` + i, to the first one at or after `column_stop`.

    Write i to `rows` and the entry to `entries` for each entry that is passed, and return their number.
    """
    count = 0
    for index in range(len(cursors)):
        entry, end = cursors[index], matrix.indptr[first_row + index + 1]
        while entry < end and matrix.columns[entry] < column_stop:
            rows[count], entries[count] = index, entry
            count, entry = count + 1, entry + 1
        cursors[index] = entry
    return count


@kernel
def accumulate_tile(
    matrix: Csr, rows: np.ndarray, entries: np.ndarray, right: Table, totals: Table, block_count: int
) -> None:
    """For each k, add the value of `entries[k]` times its column's row of `right` to the row `rows[k]` of `totals`."""
    for index in range(len(entries)):
        future_index = min(index + PREFETCH_DISTANCE, len(entries) - 1)
        weight, offset = matrix.values[entries[index]], matrix.columns[entries[index]] * block_count
        future_offset, first_block = matrix.columns[entries[future_index]] * block_count, rows[index] * block_count
        for block in range(block_count):
            prefetch_row(right, future_offset + block)
            prefetch_row(totals, rows[future_index] * block_count + block)
            product = weight * load_row(right, offset + block)
            store_row(totals, first_block + block, load_row(totals, first_block + block) + product)


@kernel
def compute_tile_dots(
    matrix: Csr, rows: np.ndarray, entries: np.ndarray, left: Table, right: Table, block_count: int, dots: np.ndarray
) -> None:
    """Set `dots[k]` to the dot product of the row `rows[k]` of `left` and the row of `right` for `entries[k]`."""
    for index in range(len(entries)):
        products, offset = make_zero_row(left), matrix.columns[entries[index]] * block_count
        future_offset = matrix.columns[entries[min(index + PREFETCH_DISTANCE, len(entries) - 1)]] * block_count
        for block in range(block_count):
            prefetch_row(right, future_offset + block)
            products += load_row(left, rows[index] * block_count + block) * load_row(right, offset + block)
        dots[index] = dot(products, 1 + make_zero_row(left))
