"""Exact maximum inner product search in bounded memory."""

from collections.abc import Callable, Iterator

import numpy as np

from nrl_fast.linalg.selection import select_top_k

MAX_TILE_SCORES = 2**20  # 4 MB of float32, so that a tile is scanned while it is in the CPU cache

type NeighbourResult = tuple[np.ndarray, np.ndarray, np.ndarray]  # query indices, candidate indices, scores
type ScoreAdjuster = Callable[[np.ndarray, slice], None]  # modifies in place the scores for a slice of the candidates


def find_nearest(
    queries: np.ndarray, candidates: np.ndarray, k: int, adjust: ScoreAdjuster | None = None
) -> NeighbourResult:
    """Return the `k` highest entries in each row of `queries` @ `candidates`.T, by query and then descending score.

    Ties go to the lower candidate index. A score that `adjust` sets to -inf is omitted.
    """
    if len(queries) == 1:
        return _search_single_query(queries, candidates, k, adjust)
    from nrl_fast.linalg.top_k_heap import TopKHeap

    heap, rows = TopKHeap(len(queries), min(k, len(candidates))), np.arange(len(queries))
    for tile, columns in _iter_score_tiles(queries, candidates, adjust):
        heap.push(tile, rows, columns)
    return heap.finalize()


def _search_single_query(
    query: np.ndarray, candidates: np.ndarray, k: int, adjust: ScoreAdjuster | None
) -> NeighbourResult:
    """Search with NumPy only, because importing numba takes longer than one search."""
    columns, scores = np.empty(0, np.intp), np.empty(0, np.float32)
    for (tile_scores,), tile_columns in _iter_score_tiles(query, candidates, adjust):
        threshold = scores[-1] if len(scores) == k else -np.inf
        is_better = tile_scores > threshold
        columns, scores = np.append(columns, tile_columns[is_better]), np.append(scores, tile_scores[is_better])
        top_indices = select_top_k(scores, k)
        columns, scores = columns[top_indices], scores[top_indices]
    return np.zeros_like(columns), columns, scores


def _iter_score_tiles(
    queries: np.ndarray, candidates: np.ndarray, adjust: ScoreAdjuster | None
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield (scores, candidate indices) for each consecutive slice of `candidates`."""
    tile_size = max(1, MAX_TILE_SCORES // max(queries.shape))
    for start in range(0, len(candidates), tile_size):
        columns = slice(start, min(start + tile_size, len(candidates)))
        tile = queries @ candidates[columns].T
        if adjust:
            adjust(tile, columns)
        yield tile, np.arange(columns.start, columns.stop)


def rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return the 1-based position of each element among its equals in the sorted array `groups`."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups) + 1
