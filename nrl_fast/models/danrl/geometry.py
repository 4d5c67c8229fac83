"""Nearest neighbours in the embedding, and the distortion of graph distances."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.coarsening import MAX_UNCOARSENED_NODES
from nrl_fast.linalg.diffusion import build_transition_matrix, normalize_adjacency
from nrl_fast.linalg.graphs import take_subgraph
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.linalg.ivf import fit_k_means
from nrl_fast.linalg.nearest import find_nearest
from nrl_fast.linalg.rows import compute_row_dots, normalize_rows_inplace
from nrl_fast.linalg.rowwise import as_bfloat16, gather_rows, map_rows_inplace
from nrl_fast.linalg.sampling import sample_indices, sample_subgraph_nodes
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, persist
from nrl_fast.runtime.threads import parallel_map_slices

MAX_CANDIDATES = 4096  # above this node count, neighbours are searched in a sample, for linear time
_GEOMETRIC_NEIGHBOURS = 6
_CENTROID_COUNT = 192
_SUBGRAPH_NODE_COUNT = 16_384


def find_top_k(queries: np.ndarray, candidates: np.ndarray, count: int) -> np.ndarray:
    """Return the indices (queries x `count`) of the `candidates` with the largest dot product with each query."""
    blocks = parallel_map_slices(
        lambda row_slice: find_nearest(queries[row_slice], candidates, count)[1].astype(np.int32),
        len(queries),
        max(128, (1 << 19) // len(candidates)),
    )
    return np.concatenate(blocks).reshape(len(queries), -1)


def add_geometric_neighbours(
    rows: RowPartitionedMatrix, components: np.ndarray, rng: np.random.Generator
) -> RowPartitionedMatrix:
    """Add to each row the mean of its nearest rows (eq. 10), by cosine on `components`, and L2-normalize it.

    In a large graph, the nearest of `_CENTROID_COUNT` k-means centroids stands for that mean.
    """
    candidates = gather_rows(rows, sample_indices(len(rows), MAX_CANDIDATES, rng))
    keys, count = normalize_rows_inplace(candidates @ components), _count_neighbours(len(rows))
    if len(rows) > MAX_UNCOARSENED_NODES:
        centroids = fit_k_means(rng.permutation(keys), _CENTROID_COUNT, rng)
        membership = encode_one_hot((keys @ centroids.T).argmax(axis=1), len(centroids))
        candidates, keys, count = build_transition_matrix(membership.T.tocsr()) @ candidates, centroids, 1

    def add_neighbour_means(vectors: np.ndarray) -> np.ndarray:
        queries = vectors @ components
        neighbours = (queries @ keys.T).argmax(axis=1)[:, None] if count == 1 else find_top_k(queries, keys, count)
        vectors += sum(candidates[column] for column in neighbours.T) / np.float32(count)
        return normalize_rows_inplace(vectors)

    return persist(map_rows_inplace(add_neighbour_means, as_bfloat16(rows)))


def build_mixing_matrix(vectors: np.ndarray, rng: np.random.Generator) -> sp.csr_array:
    """Return I + M, where row i of M averages the other nodes nearest to i in Euclidean distance (eq. 10)."""
    node_count = len(vectors)
    candidates, count = sample_indices(node_count, MAX_CANDIDATES, rng).astype(np.int32), _count_neighbours(node_count)
    if node_count == 1:
        return sp.eye_array(1, dtype=np.float32, format="csr")
    # The nearest y to x has the largest x . y - |y|^2 / 2.
    keys = np.column_stack([vectors[candidates], -0.5 * compute_row_dots(vectors, vectors)[candidates]])
    neighbours = candidates[find_top_k(np.pad(vectors, [(0, 0), (0, 1)], constant_values=1), keys, count + 1)]
    self_last_order = np.argsort(neighbours == np.arange(node_count)[:, None], axis=1, kind="stable")
    neighbours = np.take_along_axis(neighbours, self_last_order[:, :count], axis=1)
    columns = np.column_stack([np.arange(node_count, dtype=np.int32), neighbours])
    weights = np.tile(np.array([1] + [1 / count] * count, np.float32), node_count)
    indptr = np.arange(0, columns.size + 1, count + 1, dtype=np.int32)
    return sp.csr_array((weights, columns.ravel(), indptr), (node_count, node_count))


def _count_neighbours(node_count: int) -> int:
    return min(_GEOMETRIC_NEIGHBOURS, 1 + node_count // 50)  # fewer than 6 below 250 nodes


def sample_subgraph(
    edges: sp.csr_array, graph: sp.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, sp.csr_array]:
    """Return the nodes and the normalised adjacency matrix of a subgraph, or all nodes and `graph` if they are few."""
    if edges.shape[0] <= MAX_UNCOARSENED_NODES:
        return np.arange(edges.shape[0]), graph
    nodes = sample_subgraph_nodes(edges, _SUBGRAPH_NODE_COUNT, rng)
    return nodes, normalize_adjacency(take_subgraph(edges, nodes))


def estimate_distortion(
    nodes: np.ndarray, graph: sp.csr_array, vectors: RowPartitionedMatrix, rng: np.random.Generator
) -> float:
    """Return the mean of hop distance / Euclidean distance (eq. 9) over sampled connected pairs, or 0 if none.

    `graph` is the subgraph of `nodes`, which are rows of `vectors`.
    """
    sources, targets = sample_indices(len(nodes), 32, rng), sample_indices(len(nodes), 256, rng)
    hops = compute_hop_distances(graph, sources, targets)
    distances = np.linalg.norm(vectors[nodes[targets]][:, None] - vectors[nodes[sources]], axis=2)
    is_valid = (hops > 0) & (distances > 1e-4)
    return float(np.mean(hops[is_valid] / distances[is_valid])) if is_valid.any() else 0.0


def compute_hop_distances(
    graph: sp.csr_array, sources: np.ndarray, targets: np.ndarray, max_hops: int = 32
) -> np.ndarray:
    """Return hop distances (targets x sources), with 0 for pairs more than `max_hops` apart.

    Breadth-first search with one bit per source, so at most 32 `sources`. Every node of `graph` needs a self-loop.
    """
    bits = np.uint32(1) << np.arange(len(sources), dtype=np.uint32)
    reached = np.zeros(graph.shape[0], np.uint32)
    reached[sources] = bits
    hops = np.zeros((len(targets), len(sources)), np.int32)

    def expand_frontier(row_slice: slice) -> np.ndarray:
        indptr = graph.indptr[row_slice.start : row_slice.stop + 1]
        return np.bitwise_or.reduceat(reached[graph.indices[indptr[0] : indptr[-1]]], indptr[:-1] - indptr[0])

    for hop in range(1, max_hops + 1):
        next_reached = np.concatenate(parallel_map_slices(expand_frontier, len(reached), 32_768))
        if np.array_equal(next_reached, reached):
            break
        hops[(next_reached ^ reached)[targets, None] & bits > 0] = hop
        reached = next_reached
    return hops
