"""Preprocessing of the edge weights, shared by all methods."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.data.validation import MIN_WEIGHT
from nrl_fast.linalg.graphs import compute_degrees, compute_in_degrees, symmetrize_graph
from nrl_fast.linalg.products import map_entries, reduce_entries, scale_sparse
from nrl_fast.linalg.row_ranges import run_on_row_blocks
from nrl_fast.runtime.partitioned import find_storing_backend, map_vectors

_LEAF_WEIGHT = 0.1  # positive, so that the leaf still receives the values of its neighbour
_MAX_MEDIAN_NODES = 1 << 21
_LINEAR_RANGE = 2  # times the median over the nodes of their largest weight


def is_weighted(edges: sp.csr_array) -> bool:
    return bool(edges.nnz) and any(reduce_entries(partial(_differs_from, edges.data[0]), edges))


def _differs_from(value: np.float32, values: np.ndarray) -> bool:
    return bool((values != value).any())


def find_connected_nodes(network: Network) -> np.ndarray:
    """Return a mask of the nodes that have an edge in either direction."""
    has_successor = compute_degrees(network.adjacency, lambda degrees: degrees > 0)
    if not network.directed:
        return has_successor
    return map_vectors(np.logical_or, has_successor, compute_in_degrees(network.adjacency))


def compute_weight_scale(edges: sp.csr_array) -> float:
    """Return twice the median of the nodes' largest weights. `edges` has at least one entry.

    In a large stored graph, the median is that of a regular sample of the nodes.
    """
    stride = 1 + edges.shape[0] // _MAX_MEDIAN_NODES if find_storing_backend(edges.indptr) else 1

    def find_row_maxima(start: int, stop: int) -> np.ndarray:
        indptr = edges.indptr[start : stop + 1]
        offsets = indptr[:-1][np.diff(indptr) > 0] - indptr[0]
        return np.maximum.reduceat(edges.data[indptr[0] : indptr[-1]], offsets)[::stride]

    return _LINEAR_RANGE * float(np.median(np.concatenate(run_on_row_blocks(find_row_maxima, edges))))


def compress_edge_weights(edges: sp.csr_array, power: float = 1.0) -> sp.csr_array:
    """Return `edges` with each weight w replaced by asinh(w / c)^`power`, rescaled to a mean of 1.

    c is the result of `compute_weight_scale`. The map is nearly linear below c and logarithmic above it: one
    weight of 1e9 among ones becomes about 45.
    """
    if not is_weighted(edges):
        return edges if (edges.data[:1] == 1).all() else map_entries(np.ones_like, edges)
    scale = np.float64(compute_weight_scale(edges))
    edges = map_entries(lambda weights: np.arcsinh(weights / scale) ** power, edges)
    mean = np.float32(sum(reduce_entries(partial(np.sum, dtype=np.float64), edges)) / edges.nnz)
    return map_entries(lambda weights: np.maximum(weights / mean, MIN_WEIGHT), edges, overwrite=True)


def symmetrize_adjacency(network: Network) -> sp.csr_array:
    """Return max(A, A.T) for the adjacency matrix A."""
    return symmetrize_graph(network.adjacency) if network.directed else network.adjacency


def downweight_featureless_leaves(edges: sp.csr_array, has_attributes: np.ndarray) -> sp.csr_array:
    """Multiply by 0.1 the edge of each degree-1 node where `has_attributes` is False. It connects no other nodes."""
    factors = map_vectors(
        lambda degrees, mask: np.where((degrees == 1) & ~mask, np.float32(_LEAF_WEIGHT), np.float32(1)),
        compute_degrees(edges),
        has_attributes,
    )
    return scale_sparse(edges, factors, factors)
