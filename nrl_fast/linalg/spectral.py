"""Regularised spectral embedding of a graph."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.coarsening import Coarsening
from nrl_fast.linalg.products import (
    accumulate_product,
    compute_row_sums,
    multiply,
    pad_operand,
    scale_sparse,
    strip_padding,
)
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import centre_and_normalize, draw_uniform_matrix, map_rows_inplace
from nrl_fast.linalg.subspaces import find_dominant_subspace
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather, map_vectors, use_backend

_NOISE_NORM = 0.3  # of a prolonged start


def compute_spectral_embedding(
    edges: sp.csr_array,
    dimension: int,
    iteration_count: int,
    rng: np.random.Generator,
    is_bipartite: bool = False,
    coarsening: Coarsening | None = None,
) -> RowPartitionedMatrix:
    """Return a (nodes, `dimension`) embedding with centred unit rows, from the leading eigenvectors of a graph G.

    G = S `edges` S with S = diag(degree + mean degree)^-1/2 (Qin and Rohe, 2013). Without the mean degree, small
    components and dangling chains have the largest eigenvalues and occupy all dimensions. Each iteration multiplies by
    G^2, so that nodes with common neighbours get similar vectors even in a heterophilous graph.

    In a bipartite graph each eigenvalue e is paired with -e, whose eigenvector differs only in the sign of one node
    set. G^2 amplifies both equally, and the most negative one maps the two node sets to opposite directions. With
    `is_bipartite`, each iteration therefore multiplies by G + G^2, which attenuates the negative eigenvalues.

    With a `coarsening` of `edges`, the iteration starts from the coarse graph's embedding, and is shorter.
    """
    normalized_count = iteration_count // 3
    if coarsening is None:
        rows = draw_uniform_matrix(edges.shape[0], dimension, rng)
    else:
        with use_backend(None):
            coarse_rows = gather(compute_spectral_embedding(coarsening.edges, dimension, iteration_count // 2, rng))
        rows = coarsening.prolong(coarse_rows, rng, _NOISE_NORM)
        iteration_count //= 4
    degrees = compute_row_sums(edges)
    mean_degree = degrees.mean()
    factors = map_vectors(lambda values: (values + mean_degree) ** -0.5, degrees)
    graph = scale_sparse(edges, factors, factors)

    def propagate_two_hops(signal: RowPartitionedMatrix) -> RowPartitionedMatrix:
        one_hop = multiply(graph, pad_operand(signal))
        return strip_padding(accumulate_product(graph, one_hop, one_hop, None, (1, is_bipartite, 0)), signal.shape[1])

    rows = centre_and_normalize(find_dominant_subspace(propagate_two_hops, rows, iteration_count))
    for _ in range(normalized_count):  # with renormalised rows, the eigenvectors extend to peripheral nodes
        rows = centre_and_normalize(propagate_two_hops(rows))
    # Without one odd hop, the two node sets of an undeclared bipartite graph would be orthogonal.
    return centre_and_normalize(
        map_rows_inplace(lambda even, odd: even + 0.5 * normalize_rows_inplace(odd), rows, multiply(graph, rows))
    )
