"""k-means on L2-normalised vectors, with k selected by modularity."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from nrl_fast.linalg.nearest import find_nearest
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.threads import count_threads, parallel_map_slices
from nrl_fast.tasks.sampling import sample_rows

K_MEANS_INIT_COUNT = 10  # k-means initialisations, of which the one with the lowest inertia is used
INITIAL_SAMPLE_SIZE = 3000  # nodes on which k and the initial centroids are selected
REFINEMENT_SAMPLE_SIZE = 40_000  # nodes on which the centroids are then refined
CANDIDATE_CLUSTER_COUNTS = (2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64)
NEIGHBOUR_FRACTION = 0.05  # neighbours per node, as a fraction of the sample so that k does not depend on its size
MAX_CLUSTER_FRACTION = 0.75  # limit on the neighbours per node, as a fraction of the mean cluster size
MIN_NEIGHBOURS = 15  # with fewer, even random vectors have a high modularity


def check_cluster_count(k: int, node_count: int) -> None:
    if not isinstance(k, int | np.integer) or not 1 <= k <= node_count:
        raise InputError(f"The number of clusters (-k) must be from 1 to the {node_count:,} nodes, not {k!r}.")


@contextmanager
def limit_k_means_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit native thread pools to `n_jobs`, and suppress the warning about empty clusters, which callers report."""
    with (
        threadpool_limits(count_threads(n_jobs)),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        yield


def assign_clusters(k_means: KMeans, vectors: np.ndarray) -> np.ndarray:
    """Return the cluster of each row of `vectors`, with clusters numbered in descending order of size."""

    def predict_block(row_slice: slice) -> np.ndarray:
        return k_means.predict(normalize_rows_inplace(vectors[row_slice].copy()))

    clusters = np.concatenate(parallel_map_slices(predict_block, len(vectors), 65_536))
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def cluster_vectors(vectors: np.ndarray, k: int | None, seed: int, n_jobs: int | None) -> np.ndarray:
    """Return the k-means cluster of each row of `vectors`, fitted on a sample. If `k` is None, select it."""
    if k is not None:
        check_cluster_count(k, len(vectors))
    sample_size = max(INITIAL_SAMPLE_SIZE, 10 * (k or 0))
    points = normalize_rows_inplace(vectors[sample_rows(len(vectors), sample_size, seed)])
    with limit_k_means_threads(1):  # on this small sample, thread synchronisation would dominate
        k_means = KMeans(k or select_cluster_count(points, seed), n_init=K_MEANS_INIT_COUNT, random_state=seed).fit(
            points
        )
    with limit_k_means_threads(n_jobs):
        if len(points) < len(vectors):
            points = normalize_rows_inplace(
                vectors[sample_rows(len(vectors), max(REFINEMENT_SAMPLE_SIZE, sample_size), seed)]
            )
            k_means = KMeans(k_means.n_clusters, init=k_means.cluster_centers_).fit(points)
        return assign_clusters(k_means, vectors)


def select_cluster_count(points: np.ndarray, seed: int) -> int:
    """Return the k whose clusters have the highest modularity (Newman, 2006) in the nearest-neighbour graph.

    Neighbourhoods that are larger than the clusters would merge them. So the search is repeated with a smaller
    fraction of neighbours until that is at most MAX_CLUSTER_FRACTION / k.
    """

    @cache
    def fit_clusters(k: int) -> np.ndarray:
        return KMeans(k, n_init=3, random_state=seed).fit_predict(points)

    def find_best_count(neighbour_fraction: float) -> int:
        """Search the coarse grid, then every k between the two grid values next to the best."""
        graph = _build_neighbour_graph(points, neighbour_fraction)
        grid = [k for k in CANDIDATE_CLUSTER_COUNTS if 2 * k <= len(points)]
        if not grid or not graph.nnz:
            return 1
        score_count = cache(lambda k: compute_modularity(graph, fit_clusters(k)))
        index = grid.index(max(grid, key=score_count))
        best_count = max(range(grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)] + 1), key=score_count)
        return best_count if score_count(best_count) > 0 else 1

    neighbour_fraction = NEIGHBOUR_FRACTION
    while MAX_CLUSTER_FRACTION / (k := find_best_count(neighbour_fraction)) < neighbour_fraction:
        neighbour_fraction = MAX_CLUSTER_FRACTION / k
    return k


def compute_modularity(graph: sp.coo_array, clusters: np.ndarray) -> float:
    """Return the fraction of the edge weight within clusters, minus its expectation in the configuration model."""
    sources, targets, weights = clusters[graph.row], clusters[graph.col], graph.data / graph.data.sum()
    cluster_count = max(clusters) + 1
    expected = np.bincount(sources, weights, cluster_count) @ np.bincount(targets, weights, cluster_count)
    return float(weights[sources == targets].sum() - expected)


def _build_neighbour_graph(points: np.ndarray, neighbour_fraction: float) -> sp.coo_array:
    """Return the directed nearest-neighbour graph, weighted by positive mean-centred cosines, with rows summing to 1.

    The edges that must leave a small, well-separated cluster thus get a low weight.
    """
    centred = normalize_rows_inplace(points - points.mean(axis=0, dtype=np.float64)).astype(np.float32)
    neighbour_count = max(min(MIN_NEIGHBOURS, len(points) // 3), int(neighbour_fraction * len(points)))
    rows, neighbours, cosines = find_nearest(centred, centred, neighbour_count + 1)
    is_edge = (rows != neighbours) & (cosines > 0)
    rows, neighbours, cosines = rows[is_edge], neighbours[is_edge], cosines[is_edge]
    return sp.coo_array((cosines / np.bincount(rows, cosines)[rows], (rows, neighbours)), shape=(len(points),) * 2)
