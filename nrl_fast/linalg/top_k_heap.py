"""Streaming top-k selection for many queries at once."""

from typing import TYPE_CHECKING

import numpy as np

from nrl_fast.kernels.top_k import ExcludedColumns, Heaps, push_scores, sort_heaps

if TYPE_CHECKING:
    import scipy.sparse as sp


class TopKHeap:
    """A heap of the `k` highest scores for each query. Ties go to the lower column.

    Scores of -inf are skipped, and so are the stored entries of `excluded`, of shape (queries, candidates).
    """

    def __init__(self, query_count: int, k: int, excluded: sp.csr_array | None = None) -> None:
        self.heaps = Heaps(np.full((query_count, k), -np.inf, np.float32), np.full((query_count, k), -1, np.intp))
        self.excluded = ExcludedColumns(np.zeros(query_count + 1, np.intp), np.empty(0, np.intp))
        if excluded is not None:
            self.excluded = ExcludedColumns(
                excluded.indptr.astype(np.intp), excluded.sorted_indices().indices.astype(np.intp)
            )

    def push(self, scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        """Add `scores[i, j]` for query `rows[i]` and candidate `columns[j]`. No pair may be pushed twice."""
        push_scores(np.ascontiguousarray(scores, np.float32), rows, columns, self.excluded, self.heaps)

    def find_incomplete_rows(self) -> np.ndarray:
        """Return the indices of the queries that have fewer than `k` candidates."""
        return np.flatnonzero(self.heaps.columns[:, 0] < 0)

    def clear_rows(self, rows: np.ndarray) -> None:
        self.heaps.scores[rows], self.heaps.columns[rows] = -np.inf, -1

    def finalize(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort the heaps in place, and return (queries, columns, scores) by query and then by descending score."""
        sort_heaps(self.heaps)
        is_filled = self.heaps.columns >= 0
        return is_filled.nonzero()[0], self.heaps.columns[is_filled], self.heaps.scores[is_filled]
