"""The graph operators that precede the encoders: the low-pass filter and fixed edge attention."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh

from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.diffusion import diffuse
from nrl_fast.linalg.products import (
    accumulate_product,
    compute_edge_dots,
    compute_row_sums,
    map_entries,
    multiply_by_vector,
    pad_operand,
    scale_sparse,
    strip_padding,
    with_values,
)
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import map_rows, normalize_row_blocks
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_vectors, persist

COLUMN_BLOCK_SIZE = 64  # dimension of the structure channel, and of the leading attribute components


def extract_leading_columns(matrix: RowPartitionedMatrix) -> RowPartitionedMatrix:
    """Return a bfloat16 copy of the first COLUMN_BLOCK_SIZE columns, with L2-normalized rows."""
    return persist(map_rows(lambda rows: normalize_rows_inplace(rows[:, :COLUMN_BLOCK_SIZE]), matrix, dtype=BFLOAT16))


def estimate_largest_eigenvalue(graph: sp.csr_array, rng: np.random.Generator) -> float:
    """Return the largest eigenvalue of the Laplacian I - `graph` to about 1%, by one Lanczos pass of 16 steps."""
    initial_vector = rng.standard_normal(graph.shape[0], np.float32)
    if graph.nnz == len(initial_vector):  # only self-loops: ARPACK rejects the zero Laplacian
        return 0.0
    laplacian = LinearOperator(graph.shape, lambda vector: vector - multiply_by_vector(graph, vector), dtype=np.float32)
    return float(eigsh(laplacian, 1, which="LA", v0=initial_vector, ncv=min(16, len(initial_vector)), tol=1)[0][0])


def apply_laplacian_filter[Matrix: RowPartitionedMatrix](
    graph: sp.csr_array, signal: Matrix, k: float, layers: int
) -> Matrix:
    """Return H^layers @ signal, where H = I - k (I - graph) (eq. 17) and `signal` is nodes x columns."""
    current, spare = pad_operand(signal), None
    for layer in range(layers):  # `signal` is not overwritten
        spare, current = current if layer else None, accumulate_product(graph, current, current, spare, (k, 1 - k, 0))
    return strip_padding(current, signal.shape[1])


def compute_edge_attention(
    graph: sp.csr_array, edges: sp.csr_array, signal: RowPartitionedMatrix, k: float
) -> sp.csr_array:
    """Return edges + I with entry (i, j) multiplied by exp(cosine(i, j) - 1), and each column scaled to sum to 1.

    The cosine is that of the rows of H^2 @ `signal`. `graph` is the symmetric normalization of edges + I.
    """
    cosines = compute_edge_dots(graph, normalize_row_blocks(LowPassFilter(graph, 0, k, layers=2)(signal)))
    weighted = map_entries(
        lambda values, weights: weights * np.exp(values - 1), with_values(graph, cosines), graph.data, overwrite=True
    )
    # graph = D^-1/2 (edges + I) D^-1/2. `weighted` is symmetric, so its row sums are its column sums.
    sqrt_degrees = map_vectors(lambda sums: np.sqrt(sums + 1), compute_row_sums(edges))
    return scale_sparse(weighted, sqrt_degrees, map_vectors(np.reciprocal, multiply_by_vector(weighted, sqrt_degrees)))


@dataclass(frozen=True)
class LowPassFilter:
    """H^layers or, if `layers` is None, personalised PageRank diffusion with `damping_factor`."""

    graph: sp.csr_array
    damping_factor: float
    k: float
    layers: int | None = None
    prefilter_k: float = 0.0  # if positive, the k of one filter layer applied before the diffusion

    def __call__(self, signal: RowPartitionedMatrix) -> RowPartitionedMatrix:
        if self.layers is not None:
            return apply_laplacian_filter(self.graph, signal, self.k, self.layers)
        signal = apply_laplacian_filter(self.graph, signal, self.prefilter_k, int(self.prefilter_k > 0))
        return diffuse(self.graph, signal, self.damping_factor)

    def compute_gain(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Return the frequency response at these `eigenvalues` of `graph`, ignoring `prefilter_k`."""
        if self.layers is not None:
            return np.abs(1 - self.k * (1 - eigenvalues)) ** self.layers
        return (1 - self.damping_factor) / (1 - self.damping_factor * eigenvalues)
