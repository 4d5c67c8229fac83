"""Linear SVMs from the optional package liblinear-official, with the interface of the built-in solver."""

from ctypes import POINTER, c_double
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from nrl_fast.runtime.errors import InputError

# Squared hinge loss, C = 1 and an intercept, like the built-in solver. The primal solver (-s 2) draws no random
# numbers, so the thread count cannot change its result.
LIBLINEAR_OPTIONS = "-s 2 -c 1 -B 1 -q"


def load_liblinear() -> ModuleType:
    try:
        return import_module("liblinear.liblinearutil")
    except ImportError:
        raise InputError(
            'The solver "liblinear" needs the extra nrl-fast[liblinear], which builds with a C++ compiler. '
            'In a clone: pip install ".[liblinear]".'
        ) from None


@cache  # LIBLINEAR keeps a global pointer to the print callback, which must therefore never be freed
def _build_parameter(options: str) -> Any:
    parameter = load_liblinear().parameter(options)
    # With -q, the callback is a Python function, and ctypes discards a KeyboardInterrupt that is raised in it.
    # `len` also prints nothing, but executes no bytecode, so Ctrl-C takes effect when the fit returns.
    parameter.print_func = type(parameter.print_func)(len)
    return parameter


class LiblinearSolver:
    """Fits binary SVMs on row subsets of `vectors`, of shape (node_count, dimension).

    All fits and threads share one copy of the rows in LIBLINEAR's layout, at 16 bytes per value.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        self._liblinear, self._parameter = load_liblinear(), _build_parameter(LIBLINEAR_OPTIONS)
        node_count, self._dimension = vectors.shape
        # Each row has its values at indices 1..dimension, then the intercept's constant, then the terminator -1.
        self._features = np.ones((node_count, self._dimension + 2), self._liblinear.feature_node)
        self._features["index"] = [*range(1, self._dimension + 2), -1]
        self._features["value"][:, : self._dimension] = vectors

    def fit(self, rows: np.ndarray, is_positive: np.ndarray, initial_weights: np.ndarray) -> np.ndarray:
        """Return the weights and then the intercept, of shape (dimension + 1,), that predict `is_positive` for `rows`.

        `initial_weights` is ignored: LIBLINEAR starts from zero. If `is_positive` is constant, the weights are zero
        and the intercept is +inf or -inf, so the class ranks first or last.
        """
        if is_positive.all() or not is_positive.any():
            return np.append(np.zeros(self._dimension), np.inf if is_positive.any() else -np.inf)
        signs = np.where(is_positive, 1.0, -1.0)
        row_pointers = self._features.ctypes.data + rows.astype(np.uintp) * self._features.strides[0]
        problem = self._liblinear.problem([], [])
        problem.l, problem.n, problem.bias = len(rows), self._dimension + 1, 1
        problem.y = signs.ctypes.data_as(POINTER(c_double))
        problem.x = row_pointers.ctypes.data_as(POINTER(POINTER(self._liblinear.feature_node)))
        model = self._liblinear.train(problem, self._parameter)
        return np.append(*model.get_decfun(model.get_labels().index(1)))
