"""The inner step of alternating least squares on implicit feedback."""

import numpy as np

from nrl_fast.kernels.jit import kernel
from nrl_fast.kernels.matrices import Csr
from nrl_fast.kernels.rows import Table, dot, load_row, make_zero_row, prefetch_row, store_row

_PREFETCH_DISTANCE = 8  # entries between prefetching a row and using it
_EPSILON = np.float32(1e-30)


@kernel
def solve_rows(targets: Csr, Y: Table, X: Table, alpha: np.float32, iteration_count: int, start: int, end: int) -> None:
    """Solve (I + alpha * sum of y y') x = (1 + alpha) * sum of t y for each row x of `X[start:end]`.

    The sums run over the entries of the same row of `targets`: t is the entry's value, and y is the row of `Y` at the
    entry's column. Runs `iteration_count` conjugate gradient iterations from x = 0.
    """
    last_entry = len(targets.columns) - 1
    for row in range(start, end):
        x, residual = make_zero_row(X), make_zero_row(X)
        for entry in range(targets.indptr[row], targets.indptr[row + 1]):
            prefetch_row(Y, targets.columns[min(entry + _PREFETCH_DISTANCE, last_entry)])
            residual += ((1 + alpha) * targets.values[entry]) * load_row(Y, targets.columns[entry])
        direction, squared_residual = residual, dot(residual, residual)
        for _ in range(iteration_count):
            product = direction
            for entry in range(targets.indptr[row], targets.indptr[row + 1]):
                y = load_row(Y, targets.columns[entry])
                product += (alpha * dot(y, direction)) * y
            step_size = squared_residual / (dot(direction, product) + _EPSILON)
            x, residual = x + step_size * direction, residual - step_size * product
            previous_squared_residual, squared_residual = squared_residual, dot(residual, residual)
            direction = residual + squared_residual / (previous_squared_residual + _EPSILON) * direction
        store_row(X, row, x)
