"""Top-k selection. It imports only NumPy, so that a single search starts without numba."""

import numpy as np


def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` highest `scores`, best first. Ties go to the lower index.

    `scores` is a 1-D float array without NaN. The result has min(`k`, len(`scores`)) elements.
    """
    threshold = np.partition(scores, -k)[-k] if 0 < k < len(scores) else -np.inf
    indices = np.flatnonzero(scores >= threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
