"""An inverted-file (IVF) index: unit vectors grouped into k-means clusters, of which a query probes the nearest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.nearest import NeighbourResult, find_nearest
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.top_k_heap import TopKHeap
from nrl_fast.runtime.threads import parallel_map_slices

TILE_SHAPE = (
    256,
    1024,
)  # (queries, candidates) per product, so that the scores are scanned while they are in the CPU cache
_K_MEANS_SAMPLES_PER_CLUSTER, _K_MEANS_ITERATIONS = 48, 8


@dataclass(frozen=True)
class IVFIndex:
    """An index for cosine search. It is exact if `probe_count` equals the number of clusters."""

    centroids: np.ndarray  # (clusters, dimension)
    offsets: np.ndarray  # cluster i is the rows offsets[i]:offsets[i + 1] of `row_indices` and `unit_vectors`
    row_indices: np.ndarray  # each vector's row in the source matrix
    unit_vectors: np.ndarray
    probe_count: int  # clusters that a query searches

    @classmethod
    def build(cls, vectors: np.ndarray, row_indices: np.ndarray, cluster_count: int, rng: np.random.Generator) -> Self:
        """Index `vectors[row_indices]` in `cluster_count` clusters, all of which are probed."""
        centroids, sizes = np.zeros((1, vectors.shape[1]), np.float32), np.array([len(row_indices)])
        if cluster_count > 1:
            sample_size = min(len(row_indices), _K_MEANS_SAMPLES_PER_CLUSTER * cluster_count)
            sample = rng.choice(row_indices, sample_size, replace=False)
            centroids = fit_k_means(normalize_rows_inplace(vectors[sample]), cluster_count, rng)
            labels = _find_nearest_centroids(vectors, row_indices, centroids, 1).ravel()
            row_indices = row_indices[np.argsort(labels, kind="stable")]
            sizes = np.bincount(labels, minlength=cluster_count)
        unit_vectors = np.empty((len(row_indices), vectors.shape[1]), np.float32)
        parallel_map_slices(
            lambda rows: np.copyto(unit_vectors[rows], normalize_rows_inplace(vectors[row_indices[rows]])),
            len(row_indices),
        )
        return cls(centroids, np.append(0, np.cumsum(sizes)), row_indices, unit_vectors, cluster_count)

    @property
    def probed_fraction(self) -> float:
        return self.probe_count / len(self.centroids)

    def search(self, queries: np.ndarray, k: int, excluded: sp.csr_array) -> NeighbourResult:
        """Return the top `k` rows for each of `queries` as `find_nearest` does, skipping the entries of `excluded`.

        A query whose probed clusters yield fewer than `k` rows searches all clusters.
        """
        k, query_rows = min(k, len(self.row_indices)), np.arange(len(queries))
        heap = TopKHeap(len(queries), k, excluded)
        if self.probed_fraction == 1:
            self._scan_range(heap, queries, query_rows, 0, len(self.row_indices))
            return heap.finalize()
        probed_clusters = _find_nearest_centroids(queries, query_rows, self.centroids, self.probe_count)
        # Scan the nearest cluster first, so that the heap rejects most later scores with one comparison.
        for clusters in (probed_clusters[:, :1], probed_clusters[:, 1:]):
            indicator = _build_indicator_matrix(clusters, len(self.centroids))
            for cluster in np.flatnonzero(np.diff(indicator.indptr)):
                rows = indicator.indices[indicator.indptr[cluster] : indicator.indptr[cluster + 1]].astype(np.intp)
                self._scan_range(heap, queries, rows, *self.offsets[cluster : cluster + 2])
        incomplete_rows = heap.find_incomplete_rows()
        heap.clear_rows(incomplete_rows)
        self._scan_range(heap, queries, incomplete_rows, 0, len(self.row_indices))
        return heap.finalize()

    def calibrate_probe_count(
        self, queries: np.ndarray, k: int, excluded: sp.csr_array, target_recall: float
    ) -> tuple[Self, float]:
        """Return a copy with the smallest `probe_count` that reaches `target_recall` on `queries`, and its recall.

        This index must be exact, because its results serve as the true `k` nearest neighbours.
        """
        sorter = np.argsort(self.row_indices)

        def count_required_probes(block: slice) -> np.ndarray:
            query_rows, neighbours, _ = self.search(queries[block], k, excluded[block])
            positions = sorter[np.searchsorted(self.row_indices, neighbours, sorter=sorter)]
            cluster_ranks = np.argsort(np.argsort(-(queries[block] @ self.centroids.T), kind="stable"))
            return 1 + cluster_ranks[query_rows, np.searchsorted(self.offsets, positions, "right") - 1]

        required_counts = np.concatenate(
            [np.empty(0, np.intp), *parallel_map_slices(count_required_probes, len(queries), 64)]
        )
        if not len(required_counts):
            return self, 1.0
        probe_count = int(np.quantile(required_counts, target_recall, method="higher"))
        return replace(self, probe_count=probe_count), float(np.mean(required_counts <= probe_count))

    def _scan_range(self, heap: TopKHeap, queries: np.ndarray, rows: np.ndarray, start: int, stop: int) -> None:
        """Push the scores of `queries[rows]` against `unit_vectors[start:stop]` onto `heap`."""
        for row_start in range(0, len(rows), TILE_SHAPE[0]):
            tile_rows = rows[row_start : row_start + TILE_SHAPE[0]]
            tile_queries = queries[tile_rows]
            for column_start in range(start, stop, TILE_SHAPE[1]):
                columns = slice(column_start, min(column_start + TILE_SHAPE[1], stop))
                heap.push(tile_queries @ self.unit_vectors[columns].T, tile_rows, self.row_indices[columns])


def fit_k_means(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the unit centroids of spherical k-means. An empty cluster is reinitialised to a random point."""
    centroids, rows = points[:cluster_count], np.arange(len(points))
    for _ in range(_K_MEANS_ITERATIONS):
        labels = _find_nearest_centroids(points, rows, centroids, 1)
        centroids = normalize_rows_inplace(_build_indicator_matrix(labels, cluster_count).T @ points)
        is_empty = ~centroids.any(axis=1)
        centroids[is_empty] = points[rng.choice(len(points), is_empty.sum())]
    return centroids


def _find_nearest_centroids(vectors: np.ndarray, rows: np.ndarray, centroids: np.ndarray, k: int) -> np.ndarray:
    """Return the centroid indices for `vectors[rows]`, nearest first, of shape (len(`rows`), `k`)."""
    results = parallel_map_slices(
        lambda block: find_nearest(normalize_rows_inplace(vectors[rows[block]]), centroids, k)[1], len(rows), 1024
    )
    return np.concatenate(results).reshape(len(rows), k)


def _build_indicator_matrix(columns: np.ndarray, column_count: int) -> sp.csc_array:
    """Return the CSC matrix of shape (len(`columns`), `column_count`) with a 1 at each (i, `columns[i, j]`)."""
    indptr = np.arange(len(columns) + 1) * columns.shape[1]
    shape = len(columns), column_count
    return sp.csr_array((np.ones(columns.size, np.float32), columns.ravel(), indptr), shape).tocsc()
