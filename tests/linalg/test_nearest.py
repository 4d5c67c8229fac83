import numpy as np
import pytest

from nrl_fast.linalg import nearest


@pytest.mark.parametrize("query_count", [1, 9])
@pytest.mark.parametrize("k", [1, 6, 500])
def test_search_matches_a_stable_sort_without_masked_scores(query_count, k, monkeypatch):
    monkeypatch.setattr(nearest, "MAX_TILE_SCORES", 9 * 70)
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-2, 3, (count, 4)).astype(np.float32) for count in (query_count, 333))  # many ties
    penalty = np.where(rng.random((query_count, 333)) < 0.3, -np.inf, 0)
    result = nearest.find_nearest(left, right, k, lambda tile, columns: np.add(tile, penalty[:, columns], out=tile))
    expected = [
        (row, column, scores[column])
        for row, scores in enumerate(left @ right.T + penalty)
        for column in np.argsort(-scores, kind="stable")[:k]
        if scores[column] > -np.inf
    ]
    assert list(zip(*result, strict=True)) == expected
