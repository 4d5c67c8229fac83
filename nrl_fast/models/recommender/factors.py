"""Alternating least squares on implicit feedback (Hu, Koren and Volinsky, 2008), with a data-dependent penalty.

    minimise  sum over all pairs of c[u, v] (t[u, v] - x[u] . y[v])^2  +  penalty (|X|^2 + |Y|^2)

For an edge, c is 1 + ALPHA and t decreases with the degrees of its endpoints, so that hubs do not dominate the factors.
For any other pair, c is 1 and t is 0.

The penalty shrinks every singular value by about penalty / (1 + ALPHA). A random graph has singular values up to
sqrt(mean out-degree) + sqrt(mean in-degree), so the penalty is proportional to that. Factors that fit only noise then
shrink towards zero, and the number of factors needs no tuning.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.least_squares import solve_rows
from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.kernels.rows import allocate_aligned_zeros, as_table
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.products import scale_sparse
from nrl_fast.linalg.subspaces import compute_principal_components
from nrl_fast.models.recommender.graph import Graph, to_binary
from nrl_fast.runtime.threads import parallel_map_slices

ALPHA = np.float32(4)
# The shrinkage as a fraction of a random graph's largest singular value, by the smaller side's nodes per factor.
# Where the factors are few for the nodes, their number already limits how much noise they fit.
_NODES_PER_FACTOR, _NOISE_FRACTIONS = (25, 100), (0.6, 0.4)
_ALS_ITERATIONS, _WARM_ALS_ITERATIONS = 3, 2
_CONJUGATE_GRADIENT_STEPS = 2


@dataclass(frozen=True)
class Factors:
    """The candidates' factors. A source's factors are computed from its edges."""

    rows: np.ndarray  # sorted indices of the nodes with positive in-degree in training
    values: np.ndarray  # Y, len(rows) x factors, on its principal components in order of decreasing variance
    scales: np.ndarray  # the factor of each of `rows` in the target t
    penalty: float

    @cached_property
    def _whitening_scales(self) -> np.ndarray:
        return _compute_whitening_scales(self.values, self.penalty)

    def find_rows(self, nodes: np.ndarray) -> np.ndarray:
        """Return the index in `values` of each of `nodes`, or NONE."""
        starts = np.searchsorted(self.rows, nodes)
        return np.where(np.searchsorted(self.rows, nodes, "right") > starts, starts, NONE).astype(np.int32)

    def compute_queries(self, edges: sp.csr_array) -> np.ndarray:
        """Return X (sources x factors) for `edges` (sources x nodes), with Y fixed. It reads only their rows of Y."""
        scales = self._whitening_scales
        queries = allocate_aligned_zeros(edges.shape[0], len(scales))

        def solve_block(row_slice: slice) -> None:
            indptr = edges.indptr[row_slice.start : row_slice.stop + 1]
            rows = self.find_rows(edges.indices[indptr[0] : indptr[-1]])
            distinct_rows, columns = np.unique(rows[rows != NONE], return_inverse=True)
            if len(columns):  # otherwise the pages of `queries` stay unallocated
                indptr = np.append(0, np.cumsum(rows != NONE))[indptr - indptr[0]].astype(np.int32)
                targets = Csr(indptr, columns.astype(np.int32), self.scales[distinct_rows][columns])
                Y, X = as_table(self.values[distinct_rows]), as_table(queries[row_slice])
                np.multiply(Y.array, scales, out=Y.array)
                solve_rows(targets, Y, X, ALPHA, _CONJUGATE_GRADIENT_STEPS, 0, len(X.array))
                queries[row_slice] *= scales

        parallel_map_slices(solve_block, edges.shape[0], 256)
        return queries

    def compute_keys(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` of Y / scales, so that query . key estimates the unscaled edge indicator."""
        return self.values[rows] / self.scales[rows, None]


def factorize(graph: Graph, factor_count: int, rng: np.random.Generator, start: Factors | None = None) -> Factors:
    """Fit the factors of `graph`. With the factors `start` of a part of its edges, it takes fewer iterations."""
    sources, rows = np.flatnonzero(graph.out_degrees), np.flatnonzero(graph.in_degrees)
    if not len(rows):
        return Factors(rows, np.zeros((0, factor_count), np.float32), np.ones(0, np.float32), 1.0)
    out_degrees, in_degrees = graph.out_degrees[sources], graph.in_degrees[rows]
    scales = (in_degrees + in_degrees.mean()) ** -0.25
    targets = scale_sparse(to_binary(graph.edges[sources][:, rows]), out_degrees**-0.5, scales)
    targets.data /= np.sqrt(np.mean(targets.data**2))
    transposed = targets.T.tocsr()
    noise_fraction = np.interp(min(len(sources), len(rows)) / factor_count, _NODES_PER_FACTOR, _NOISE_FRACTIONS)
    penalty = float(noise_fraction * (1 + ALPHA) * (out_degrees.mean() ** 0.5 + in_degrees.mean() ** 0.5))
    X, Y = allocate_aligned_zeros(len(sources), factor_count), allocate_aligned_zeros(len(rows), factor_count)
    if start is not None and (start_rows := start.find_rows(rows)).max() != NONE:
        iteration_count = _WARM_ALS_ITERATIONS
        np.take(start.values, start_rows, axis=0, out=Y, mode="wrap")
        Y[start_rows == NONE] = 0
    else:
        iteration_count = _ALS_ITERATIONS
        rng.standard_normal(dtype=np.float32, out=Y)
        Y *= 0.1
        _rotate_to_principal_components(Y)
    for _ in range(iteration_count):
        _rotate_to_principal_components(_solve_least_squares(targets, Y, penalty, X))
        _rotate_to_principal_components(_solve_least_squares(transposed, X, penalty, Y))
    return Factors(rows, Y, scales / scales.mean(), penalty)


def _rotate_to_principal_components(matrix: np.ndarray) -> np.ndarray:
    """Rotate `matrix` in place so that its columns are orthogonal, and return it."""
    components = compute_principal_components(matrix)[1]
    parallel_map_slices(lambda row_slice: np.copyto(matrix[row_slice], matrix[row_slice] @ components), len(matrix))
    return matrix


def _compute_whitening_scales(Y: np.ndarray, penalty: float) -> np.ndarray:
    """Return the column scales with which Y'Y + penalty I becomes I, for a `Y` with orthogonal columns.

    A conjugate gradient step then costs only the row's stored entries, and two steps are sufficient.
    """
    return ((np.einsum("ij,ij->j", Y, Y) + penalty) ** -0.5).astype(np.float32)


def _solve_least_squares(targets: sp.csr_array, Y: np.ndarray, penalty: float, X: np.ndarray) -> np.ndarray:
    """Write to `X` the minimum of the objective for a fixed `Y`, and return it. `Y` is whitened in place."""
    scales = _compute_whitening_scales(Y, penalty)
    Y *= scales
    operands = as_csr(targets), as_table(Y), as_table(X)

    def solve_block(row_slice: slice) -> None:
        solve_rows(*operands, ALPHA, _CONJUGATE_GRADIENT_STEPS, row_slice.start, row_slice.stop)
        X[row_slice] *= scales

    parallel_map_slices(solve_block, targets.shape[0], 512)
    return X
