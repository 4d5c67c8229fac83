"""Graph normalisation, and diffusion of a signal over a graph."""

import math

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, add_self_loops_and_scale, as_csr, get_index_dtype
from nrl_fast.linalg.products import (
    accumulate_product,
    compute_row_sums,
    multiply,
    pad_operand,
    scale_sparse,
    strip_padding,
    with_values,
)
from nrl_fast.linalg.row_ranges import Output, fill_row_blocks
from nrl_fast.linalg.rowwise import gather_rows, get_dtype, map_rows, map_rows_inplace
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, find_storing_backend, is_distributed, map_vectors

_STOPBAND, _FILTER_DEGREE = (-0.7, 0.5), 4  # of `apply_chebyshev_filter`


def normalize_adjacency(edges: sp.csr_array) -> sp.csr_array:
    """Return D^-1/2 (`edges` + I) D^-1/2, where the diagonal matrix D holds the row sums of `edges` + I."""
    index_dtype = get_index_dtype(edges.nnz + edges.shape[0])
    edges = edges if find_storing_backend(edges.indptr) or edges.has_sorted_indices else edges.sorted_indices()
    scales = map_vectors(lambda sums: (sums + 1) ** -0.5, compute_row_sums(edges))

    def shift_offsets(offsets: np.ndarray, start: int, stop: int) -> None:
        offsets[start : stop + 1] = edges.indptr[start : stop + 1] + np.arange(start, stop + 1, dtype=index_dtype)

    def fill_entries(values: np.ndarray, columns: np.ndarray, start: int, stop: int) -> None:
        add_self_loops_and_scale(csr, scales, Csr(indptr, columns, values), start, stop)

    [indptr], csr = fill_row_blocks(shift_offsets, edges, Output(index_dtype, padding=1)), as_csr(edges)
    entries = fill_row_blocks(fill_entries, edges, Output(np.float32, indptr), Output(index_dtype, indptr))
    return sp.csr_array((*entries, indptr), edges.shape)


def propagate[Matrix: RowPartitionedMatrix](graph: sp.csr_array, signal: Matrix, hop_count: int) -> Matrix:
    """Return `graph`^`hop_count` @ `signal`."""
    for _ in range(hop_count):
        signal = multiply(graph, signal)
    return signal


def diffuse[Matrix: RowPartitionedMatrix](
    graph: sp.csr_array, signal: Matrix, damping_factor: float, tolerance: float = 0.05
) -> Matrix:
    """Return personalised PageRank: the x that solves x = d graph @ x + (1 - d) signal, for d = `damping_factor`.

    That is (1 - d) times the sum over k of d^k graph^k @ signal. `graph` is (nodes, nodes) with real eigenvalues in
    [-1, 1], `signal` is (nodes, columns), and `tolerance` bounds the error relative to `signal`.
    Chebyshev semi-iteration (Golub and Varga, 1961) takes 11 products at d = 0.95, where power iteration takes 60:

        x[0] = signal,    x[k + 1] = w[k] (d graph @ x[k] + (1 - d) signal) + (1 - w[k]) x[k - 1]
        w[0] = 1,    w[1] = 1 / (1 - d^2 / 2),    w[k + 1] = 1 / (1 - d^2 w[k] / 4)
    """
    d = damping_factor
    step_count = math.ceil(math.log(tolerance / 2, compute_chebyshev_rate(d))) if d else 1
    current = source = pad_operand(signal)
    previous, w = None, 1.0
    for k in range(step_count):
        # x[k + 1] overwrites x[k - 1], except for x[0], which is `signal` and is read in every step.
        signal_weight, previous_weight = (w * (1 - d) + 1 - w, 0.0) if k == 1 else (w * (1 - d), 1 - w)
        result = accumulate_product(graph, current, source, previous, (w * d, signal_weight, previous_weight))
        previous, current, w = current if k else None, result, 1 / (1 - d**2 * (w if k else 2) / 4)
    return strip_padding(current, signal.shape[1])


def compute_chebyshev_rate(damping_factor: float) -> float:
    """Return the r for which diffusion is proportional to I + 2 * (the sum over k > 0 of r^k T_k(graph))."""
    return damping_factor / (1 + math.sqrt(1 - damping_factor**2))


def compute_chebyshev_terms(
    graph: sp.csr_array, signal: np.ndarray, rows: np.ndarray, term_count: int = 16
) -> np.ndarray:
    """Return (T_k(`graph`) @ `signal`)[`rows`] for the Chebyshev polynomials T_k with k < `term_count`.

    The shape is (`term_count`, len(`rows`), columns). Weighted sums of the terms give diffusion at any damping factor.
    """
    current = pad_operand(signal.copy())
    previous, terms = None, [gather_rows(current, rows)]
    for k in range(1, term_count):
        previous, current = current, accumulate_product(graph, current, current, previous, (2 if k > 1 else 1, 0, -1))
        terms.append(gather_rows(current, rows))
    return np.ascontiguousarray(np.array(terms)[:, :, : signal.shape[1]])


def build_transition_matrix(edges: sp.csr_array) -> sp.csr_array:
    """Return D^-1 `edges`, where D holds the row sums. Its product with a signal is the weighted neighbour mean."""
    if find_storing_backend(edges.indptr):
        return scale_sparse(edges, map_vectors(lambda sums: 1 / np.where(sums, sums, 1), compute_row_sums(edges)))
    return with_values(edges, edges.data / np.repeat(edges.sum(axis=1), np.diff(edges.indptr)))


def apply_chebyshev_filter[Matrix: RowPartitionedMatrix](
    graph: sp.csr_array, signal: Matrix, signal_weight: float = 0.0
) -> Matrix:
    """Return (1 - w) p(`graph`) @ `signal` + w `signal`, for w = `signal_weight`. It may overwrite `signal`.

    p is the polynomial of degree 4 with p(1) = 1 that is smallest on the eigenvalues from -0.7 to 0.5: a shifted and
    scaled Chebyshev polynomial. It is under 0.02 there, which diffusion needs more products to reach.
    """
    centre, radius = (_STOPBAND[1] + _STOPBAND[0]) / 2, (_STOPBAND[1] - _STOPBAND[0]) / 2
    gains = np.cosh(np.arange(_FILTER_DEGREE + 1) * np.arccosh((1 - centre) / radius))  # T_k at the eigenvalue 1
    must_copy = signal_weight > 0 and not is_distributed(signal)  # the loop overwrites `current`
    current = pad_operand(map_rows(lambda rows: rows, signal, dtype=get_dtype(signal)) if must_copy else signal)
    previous = None
    if is_distributed(signal):  # read the stored copy later, instead of computing it again
        signal = strip_padding(current, signal.shape[1])
    for k in range(_FILTER_DEGREE):
        scale = (2 if k else 1) * gains[k] / gains[k + 1] / radius
        coefficients = scale, -scale * centre, -gains[k - 1] / gains[k + 1] if k else 0
        previous, current = current, accumulate_product(graph, current, current, previous, coefficients)
    result = strip_padding(current, signal.shape[1])
    if signal_weight:
        return map_rows_inplace(lambda rows, inputs: rows + signal_weight * (inputs - rows), result, signal)
    return result
