"""Per-node columns derived from the edges: measures of the structural role, and the statistics of `edge_statistics`."""

import re

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.edge_statistics import Columns, compute_edge_statistics, divide_counts
from nrl_fast.data.network import Network
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.triangles import estimate_clustering
from nrl_fast.linalg.graphs import compute_degrees, compute_in_degrees, symmetrize_graph
from nrl_fast.linalg.row_ranges import Output, fill_row_blocks
from nrl_fast.runtime.partitioned import map_vectors

# 10 neighbours with 5 partners each. The legacy generator's stream never changes, as saved models require.
_NEIGHBOUR_SAMPLES = np.random.RandomState(0).random_sample((256, 10, 6))


def compute_graph_features(network: Network) -> Columns:
    """Return the columns of `compute_edge_statistics` and of `compute_role_features`."""
    return compute_edge_statistics(network) | compute_role_features(network)


def format_statistic_name(name: str, weight_name: str) -> str:
    """Return the column `name` for display, with the name that the weight column has in the user's table."""
    return re.sub(r"(^|: |(?:incoming|outgoing) )weight(?=$| \()", lambda match: match[1] + weight_name, name)


def compute_role_features(network: Network, undirected_adjacency: sp.csr_array | None = None) -> Columns:
    """Return the degree, the neighbours' degrees, the clustering coefficient and, if directed, the reciprocity.

    `undirected_adjacency` is the symmetrised adjacency matrix, if the caller has it.
    """
    arcs, edges = network.adjacency, undirected_adjacency
    if edges is None:
        edges = symmetrize_graph(arcs) if network.directed else arcs
    degrees, csr = compute_degrees(edges, np.float32), as_csr(edges)
    log_degrees = map_vectors(np.log1p, degrees)

    def measure_rows(
        means: np.ndarray, minima: np.ndarray, maxima: np.ndarray, clustering: np.ndarray, start: int, stop: int
    ) -> None:
        rows, first_entry = start + np.flatnonzero(degrees[start:stop]), edges.indptr[start]
        values = log_degrees[edges.indices[first_entry : edges.indptr[stop]]]
        for out, reduce, divisors in ((means, np.add, degrees[rows]), (minima, np.minimum, 1), (maxima, np.maximum, 1)):
            out[start:stop] = np.nan
            out[rows] = np.expm1(reduce.reduceat(values, edges.indptr[rows] - first_entry) / divisors)
        estimate_clustering(csr, _NEIGHBOUR_SAMPLES, clustering, start, stop)

    names = "neighbours' degree", "neighbours' degree (min)", "neighbours' degree (max)", "clustering"
    vectors = fill_row_blocks(measure_rows, edges, *[Output(np.float32)] * len(names))
    columns = {"degree": degrees} | dict(zip(names, vectors, strict=True))
    if network.directed:
        columns["reciprocity"] = map_vectors(
            lambda outgoing, incoming, total: divide_counts(outgoing + incoming.astype(np.int64) - total, total),
            compute_degrees(arcs),
            compute_in_degrees(arcs),
            degrees,
        )
    return columns
