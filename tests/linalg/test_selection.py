import numpy as np
import pytest

from nrl_fast.linalg.selection import select_top_k


@pytest.mark.parametrize("size", [0, 1, 200])
@pytest.mark.parametrize("k", [0, 1, 7, 199, 200, 500])
def test_select_top_k_matches_a_stable_sort(size, k):
    scores = np.random.default_rng(0).choice(np.float32([-np.inf, -1, 0, 0.5, 2]), size)  # many ties
    expected = sorted(range(size), key=lambda index: (-scores[index], index))[:k]
    assert select_top_k(scores, k).tolist() == expected
