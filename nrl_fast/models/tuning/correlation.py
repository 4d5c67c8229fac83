"""Canonical correlation, and permutation tests of its significance."""

import numpy as np

from nrl_fast.linalg.products import compute_gram, multiply
from nrl_fast.linalg.rows import compute_column_means, compute_row_dots
from nrl_fast.linalg.rowwise import centre_and_normalize
from nrl_fast.linalg.subspaces import compute_whitening_matrix

_PERMUTATION_COUNT = 6
_Z_SCORE_RANGE = (2, 4)  # over which confidence rises from 0 to 1
_SMALL_SAMPLE_RANGE = (100, 400)  # from a sample size that can detect nothing to a sufficient one


class CorrelationTest:
    """Measures how well other matrices predict `target`, of shape (samples, columns). They have a row per sample."""

    def __init__(self, target: np.ndarray) -> None:
        self._centred_target = target - compute_column_means(target)
        self._whitened_target, self._component_count = whiten_columns(target), max(2, target.shape[1] // 4)

    def score(self, vectors: np.ndarray) -> float:
        """Return the mean of the top max(2, target columns // 4) squared canonical correlations with `vectors`."""
        return self._score_whitened(whiten_columns(vectors))

    def compute_z_score(self, vectors: np.ndarray, rng: np.random.Generator) -> float:
        """Return the z-score of `score(vectors)` against the scores of random row permutations of `vectors`."""
        whitened = whiten_columns(vectors)
        null_scores = [
            self._score_whitened(whitened[rng.permutation(len(whitened))]) for _ in range(_PERMUTATION_COUNT)
        ]
        return float(
            (self._score_whitened(whitened) - np.mean(null_scores)) / (np.std(null_scores) + 1 / len(whitened))
        )

    def compute_neighbour_z_score(self, neighbours: np.ndarray, rng: np.random.Generator) -> float:
        """Return the larger of two z-scores for `neighbours`, which has the same shape and space as the target.

        That of the dot products detects weak homophily, and that of canonical correlation systematic heterophily.
        """
        neighbours = centre_and_normalize(neighbours.copy())
        dots = compute_row_dots(neighbours, self._centred_target)
        return max(float(dots.sum() / np.sqrt(dots @ dots + 1e-30)), self.compute_z_score(neighbours, rng))

    def _score_whitened(self, whitened: np.ndarray) -> float:
        correlations = np.linalg.svdvals(compute_gram(whitened, self._whitened_target))
        return float(np.mean(correlations[: self._component_count] ** 2))


def whiten_columns(matrix: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the centred columns of `matrix`, with the same shape."""
    centred = matrix - compute_column_means(matrix)
    return multiply(centred, compute_whitening_matrix(centred))


def compute_confidence(z_score: float) -> float:
    """Return 0 for `z_score` <= 2, rising linearly to 1 at 4."""
    return float(np.interp(z_score, _Z_SCORE_RANGE, [0, 1]))


def compute_small_sample_prior(tested_count: int) -> float:
    """Return 1 for `tested_count` <= 100, falling linearly to 0 at 400.

    It is used as a minimum weight, so that an underpowered test rejects nothing.
    """
    return float(np.interp(tested_count, _SMALL_SAMPLE_RANGE, [1, 0]))
