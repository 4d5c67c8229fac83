"""Two-dimensional t-SNE layout that preserves cosine neighbourhoods."""

import numpy as np

from nrl_fast.linalg.nearest import find_nearest
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.runtime.threads import count_threads, open_thread_pool, parallel_map_slices

LANDMARK_COUNT = 3000  # t-SNE takes seconds on this many points, and minutes on 50,000
ANCHOR_COUNT = 10  # nearest landmarks from which each remaining point is interpolated


def compute_tsne(vectors: np.ndarray, random_state: int, n_jobs: int | None = None) -> np.ndarray:
    """Return the (nodes, 2) t-SNE coordinates of all L2-normalised `vectors`, or zeros if these are all equal."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    normalized = normalize_rows_inplace(vectors.copy())
    if np.ptp(normalized, axis=0).max() < 1e-6:  # t-SNE would divide by a standard deviation of 0
        return np.zeros((len(normalized), 2))
    tsne = TSNE(
        perplexity=float(np.clip((len(normalized) - 1) / 3, 1, 30)),
        init="pca" if min(normalized.shape) > 2 else "random",
        max_iter=500,
        random_state=random_state,
    )
    # On small inputs OpenMP synchronisation dominates, and under CPU contention costs many times the computation.
    thread_count = count_threads(n_jobs)
    with threadpool_limits({"openmp": 1 if len(normalized) <= LANDMARK_COUNT else thread_count, "blas": thread_count}):
        return tsne.fit_transform(normalized)


def compute_layout(vectors: np.ndarray, random_state: int, n_jobs: int | None = None) -> np.ndarray:
    """Return (nodes, 2) coordinates, from t-SNE on at most LANDMARK_COUNT random rows (Kobak and Berens, 2019).

    Every other point is a weighted mean of the coordinates of its ANCHOR_COUNT nearest landmarks, plus jitter.
    """
    if len(vectors) <= LANDMARK_COUNT:
        return compute_tsne(vectors, random_state, n_jobs)
    rng = np.random.default_rng(random_state)
    landmark_rows = rng.choice(len(vectors), LANDMARK_COUNT, replace=False)
    landmarks, landmark_points = (
        normalize_rows_inplace(vectors[landmark_rows]),
        compute_tsne(vectors[landmark_rows], random_state, n_jobs),
    )
    spacing = np.ptp(landmark_points, axis=0).max() / LANDMARK_COUNT**0.5 or 1

    def compute_out_of_sample_points(row_slice: slice) -> np.ndarray:
        _, anchors, cosines = find_nearest(normalize_rows_inplace(vectors[row_slice].copy()), landmarks, ANCHOR_COUNT)
        anchor_points = landmark_points[anchors].reshape(-1, ANCHOR_COUNT, 2)
        cosine_distances = np.maximum(1 - cosines.reshape(-1, ANCHOR_COUNT), 1e-6)
        affinities = (cosine_distances[:, :1] / cosine_distances) ** 4
        # Anchors may lie in different clusters, with their mean in the empty space between them. So the mean is taken
        # around the anchor with the highest kernel-weighted sum of affinities.
        distances = np.linalg.norm(anchor_points[:, :, None] - anchor_points[:, None], axis=3)
        support = affinities[:, None] / (1 + (distances / (2 * spacing)) ** 4)
        weights = support[np.arange(len(support)), support.sum(axis=2).argmax(axis=1)]
        return np.einsum("pa,pad->pd", weights / weights.sum(axis=1, keepdims=True), anchor_points)

    with open_thread_pool(n_jobs):
        points = np.concatenate(parallel_map_slices(compute_out_of_sample_points, len(vectors), 256))
    points += rng.normal(0, spacing / 5, points.shape)  # jitter separates points with the same anchors
    points[landmark_rows] = landmark_points
    return points
