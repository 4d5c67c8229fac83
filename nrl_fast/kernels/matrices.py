"""Sparse matrix products and scaling by row range, so that they can run in parallel. SciPy uses one thread."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.jit import kernel
from nrl_fast.kernels.rows import (
    Table,
    dot,
    load_permuted_row,
    load_row,
    make_zero_row,
    prefetch_row,
    store_permuted_row,
    store_row,
)
from nrl_fast.runtime import limits

PREFETCH_DISTANCE = 16  # entries between prefetching a row and using it


class Csr(NamedTuple):
    """The `indptr`, `indices` and float32 `data` arrays of a SciPy CSR matrix."""

    indptr: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def get_index_dtype(entry_count: int) -> type[np.signedinteger]:
    """Return int64 if `entry_count` exceeds `limits.MAX_ENTRIES`, else int32.

    SciPy requires one dtype for row offsets and column indices, so both are 64-bit if the offsets must be.
    """
    return np.int64 if entry_count > limits.MAX_ENTRIES else np.int32


def as_csr(matrix: sp.csr_array) -> Csr:
    starts, columns = (
        array.astype(get_index_dtype(matrix.nnz), copy=False) for array in (matrix.indptr, matrix.indices)
    )
    return Csr(starts, columns, matrix.data.astype(np.float32, copy=False))


@kernel
def multiply_add(
    matrix: Csr, right: Table, base: Table, out: Table, coefficients: np.ndarray, total: Table, start: int, end: int
) -> None:
    """Set out = c[0] * matrix @ right + c[1] * base + c[2] * out in rows `start:end`.

    c is a row of `coefficients`, which has shape (1, 3) for all rows together or (row_count, 3). The tables come from
    `as_block_table`, and `total` is a float32 workspace of one matrix row.
    """
    last_entry, block_count = len(matrix.columns) - 1, len(total.array)
    for row in range(start, end):
        c, first_block = coefficients[min(row, len(coefficients) - 1)], row * block_count
        matrix_factor, base_factor, out_factor = c[0], c[1], c[2]
        for block in range(block_count):
            values = make_zero_row(total)
            if base_factor:  # reading a new table would fault each of its pages twice
                values = base_factor * load_permuted_row(base, first_block + block, right)
            if out_factor:
                values += out_factor * load_permuted_row(out, first_block + block, right)
            store_row(total, block, values)
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            weight, offset = matrix_factor * matrix.values[entry], matrix.columns[entry] * block_count
            future_offset = matrix.columns[min(entry + PREFETCH_DISTANCE, last_entry)] * block_count
            for block in range(block_count):
                prefetch_row(right, future_offset + block)
                term = weight * load_permuted_row(right, offset + block, right)
                store_row(total, block, load_row(total, block) + term)
        for block in range(block_count):
            store_permuted_row(out, first_block + block, load_row(total, block), right)


@kernel
def compute_entry_dots(
    matrix: Csr, left: Table, right: Table, block_count: int, dots: np.ndarray, start: int, end: int
) -> None:
    """Set `dots[entry]` to left[i] . right[j] for each stored entry (i, j) in rows `start:end` of `matrix`.

    The tables come from `as_block_table`, with `block_count` blocks for each matrix row.
    """
    last_entry = len(matrix.columns) - 1
    for row in range(start, end):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            products, offset = make_zero_row(left), matrix.columns[entry] * block_count
            future_offset = matrix.columns[min(entry + PREFETCH_DISTANCE, last_entry)] * block_count
            for block in range(block_count):
                prefetch_row(right, future_offset + block)
                products += load_row(left, row * block_count + block) * load_row(right, offset + block)
            dots[entry] = dot(products, 1 + make_zero_row(left))


@kernel
def multiply_vector(matrix: Csr, vector: np.ndarray, out: np.ndarray, start: int, end: int) -> None:
    """Set out = matrix @ vector in rows `start:end`."""
    for row in range(start, end):
        total = 0.0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            total += matrix.values[entry] * vector[matrix.columns[entry]]
        out[row] = total


@kernel
def sum_row_values(matrix: Csr, out: np.ndarray, start: int, end: int) -> None:
    """Set `out[start:end]` to the sums of those rows of `matrix`."""
    for row in range(start, end):
        total = 0.0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            total += matrix.values[entry]
        out[row] = total


@kernel
def add_self_loops_and_scale(edges: Csr, scale: np.ndarray, out: Csr, start: int, end: int) -> None:
    """Set out = diag(scale) @ (edges + I) @ diag(scale) in rows `start:end`. Sorted columns stay sorted."""
    for row in range(start, end):
        diagonal_index = out.indptr[row]
        for entry in range(edges.indptr[row], edges.indptr[row + 1]):
            column = edges.columns[entry]
            out_index = entry + row + (column > row)
            out.columns[out_index], out.values[out_index] = column, scale[row] * edges.values[entry] * scale[column]
            diagonal_index += column <= row
        out.columns[diagonal_index], out.values[diagonal_index] = row, scale[row] * scale[row]


@kernel
def extend_labels(graph: Csr, labels: np.ndarray, out: np.ndarray, start: int, end: int) -> None:
    """Copy `labels[start:end]` to `out`, replacing a negative one by that of the heaviest labelled neighbour."""
    for row in range(start, end):
        out[row] = labels[row]
        if labels[row] < 0:
            max_weight = np.float32(0)
            for entry in range(graph.indptr[row], graph.indptr[row + 1]):
                if labels[graph.columns[entry]] >= 0 and graph.values[entry] > max_weight:
                    max_weight, out[row] = graph.values[entry], labels[graph.columns[entry]]
