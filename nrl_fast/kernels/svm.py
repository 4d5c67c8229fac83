"""A linear SVM on dense rows, solved by Newton's method with conjugate gradients, as in LIBLINEAR's primal solver.

It minimises |w|^2 / 2 + cost * sum(max(0, 1 - sign * (w . x))^2). Only the active rows, those with positive slack,
contribute to the gradient and the Hessian.
"""

from typing import NamedTuple

import numpy as np

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.rows import Row, Table, dot, load_row, make_zero_row, prefetch_row, store_row

_MAX_ITERATIONS = 100  # per loop; reached only if rounding error prevents convergence
_CG_TOLERANCE = 0.2  # conjugate gradients stop at |residual| <= this * |gradient|
_PREFETCH_DISTANCE = 6  # rows between prefetching one and using it


class Problem(NamedTuple):
    table: Table
    rows: np.ndarray
    signs: np.ndarray  # 1 or -1 for each of `rows`
    cost: np.float32


class Workspace(NamedTuple):
    """Scratch arrays, each of length `len(problem.rows)`."""

    slacks: np.ndarray  # 1 - sign * (w . x)
    margin_changes: np.ndarray  # sign * (step . x): the decrease in slack from a full Newton step
    active: np.ndarray


@inline
def _load_and_prefetch(table: Table, rows: np.ndarray, index: int) -> Row:
    prefetch_row(table, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
    return load_row(table, rows[index])


@inline
def _solve_newton_step(problem: Problem, active: np.ndarray, descent: Row) -> Row:
    """Return an approximate solution of Hessian @ step = descent, by conjugate gradients over the `active` rows."""
    step, residual, direction = make_zero_row(problem.table), descent, descent
    squared_residual = initial_squared_residual = dot(descent, descent)
    for _ in range(_MAX_ITERATIONS):
        total = make_zero_row(problem.table)
        for index in range(len(active)):
            row = _load_and_prefetch(problem.table, active, index)
            total += dot(row, direction) * row
        product = direction + (2 * problem.cost) * total
        step_size = squared_residual / dot(direction, product)
        step, residual = step + step_size * direction, residual - step_size * product
        previous_squared_residual, squared_residual = squared_residual, dot(residual, residual)
        if squared_residual <= _CG_TOLERANCE**2 * initial_squared_residual:
            break
        direction = residual + (squared_residual / previous_squared_residual) * direction
    return step


@inline
def _search_step_size(problem: Problem, workspace: Workspace, w_dot_step: float, squared_step_norm: float) -> float:
    """Return the step size that minimises the loss along the Newton step.

    Uses 1-D Newton iterations, with bisection whenever one leaves the bracket (low, high).
    """
    step_size, low, high = 1.0, 0.0, np.inf
    for _ in range(_MAX_ITERATIONS):
        slope_sum = curvature_sum = np.float32(0)
        for index in range(len(workspace.slacks)):
            margin_change = workspace.margin_changes[index]
            slack = max(workspace.slacks[index] - np.float32(step_size) * margin_change, np.float32(0))
            slope_sum, curvature_sum = (
                slope_sum + slack * margin_change,
                curvature_sum + np.float32(slack > 0) * margin_change * margin_change,
            )
        slope = w_dot_step + step_size * squared_step_norm - 2 * problem.cost * slope_sum
        correction = float(slope / (squared_step_norm + 2 * problem.cost * curvature_sum))
        if abs(correction) <= 0.01 * step_size:
            break
        low, high = (low, step_size) if slope > 0 else (step_size, high)
        step_size = step_size - correction if low < step_size - correction < high else (low + high) / 2
    return step_size


@kernel
def fit_svm(problem: Problem, weights: Table, tolerance: float, workspace: Workspace) -> None:
    """Optimise row 0 of `weights` in place until |gradient| <= `tolerance` * |gradient at w = 0|."""
    table, rows, signs, cost = problem
    w, total = load_row(weights, 0), make_zero_row(table)
    for index in range(len(rows)):
        row = _load_and_prefetch(table, rows, index)
        workspace.slacks[index] = 1 - signs[index] * dot(row, w)
        total += signs[index] * row
    squared_tolerance = (2 * cost * tolerance) ** 2 * dot(total, total)
    for _ in range(_MAX_ITERATIONS):
        active_count = 0
        for index in range(len(rows)):
            # Until the Newton step is known, `margin_changes` holds each active row's gradient coefficient.
            workspace.active[active_count], workspace.margin_changes[active_count] = (
                rows[index],
                signs[index] * workspace.slacks[index],
            )
            active_count += workspace.slacks[index] > 0
        active, total = workspace.active[:active_count], make_zero_row(table)
        for index in range(active_count):
            total += workspace.margin_changes[index] * _load_and_prefetch(table, active, index)
        descent = (2 * cost) * total - w
        if dot(descent, descent) <= max(squared_tolerance, 1e-12):
            break
        step = _solve_newton_step(problem, active, descent)
        for index in range(len(rows)):
            workspace.margin_changes[index] = signs[index] * dot(_load_and_prefetch(table, rows, index), step)
        step_size = np.float32(_search_step_size(problem, workspace, dot(w, step), dot(step, step)))
        w += step_size * step
        for index in range(len(rows)):
            workspace.slacks[index] -= step_size * workspace.margin_changes[index]
    store_row(weights, 0, w)
