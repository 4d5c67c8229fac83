"""Row samples that bound the cost of tasks on large embeddings."""

import numpy as np


def sample_rows(row_count: int, max_count: int, seed: int = 0) -> np.ndarray:
    """Return all `row_count` indices in order, or if there are more than `max_count`, that many at random."""
    return (
        np.arange(row_count)
        if row_count <= max_count
        else np.random.default_rng(seed).choice(row_count, max_count, replace=False)
    )
