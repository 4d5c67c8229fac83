"""The scale on which a regression is fitted, and its prediction intervals."""

from typing import NamedTuple, Self

import numpy as np

_TAIL_PROBABILITY = 0.05  # on each side of the interval
_MIN_BIN_SIZE, _MAX_BIN_COUNT = 400, 6
_MIN_SKEWNESS = 2.0  # of non-negative values, from which their logarithm may be fitted


class ValueTransform(NamedTuple):
    """Maps a value v to the standardised score of v or, if `shift` is not None, of log(v + `shift`)."""

    shift: float | None
    mean: float
    std: float
    max_score: float  # of the labels; the exponential is not extrapolated beyond it

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Select the logarithm if it halves a large skewness, as for prices and counts."""
        shift = None
        if values.min() >= 0 and (skewness := _compute_skewness(values)) > _MIN_SKEWNESS:
            candidate = 0.0 if values.min() else float(np.quantile(values[values > 0], 0.1))
            if abs(_compute_skewness(logarithms := np.log(values + candidate))) < skewness / 2:
                shift, values = candidate, logarithms
        return cls(
            shift, float(values.mean()), float(values.std()), float((values.max() - values.mean()) / values.std())
        )

    def to_scores(self, values: np.ndarray) -> np.ndarray:
        return ((values if self.shift is None else np.log(values + self.shift)) - self.mean) / self.std

    def to_values(self, scores: np.ndarray, factor: float = 1.0) -> np.ndarray:
        """Invert `to_scores`. `factor` multiplies the exponential."""
        values = self.mean + self.std * np.asarray(scores, np.float64)
        return values if self.shift is None else np.maximum(factor * np.exp(values) - self.shift, 0)

    def limit_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.shift is None else np.minimum(scores, self.max_score)


class ValueScale(NamedTuple):
    """Maps scores to values with split-conformal 90% intervals (Lei et al., 2018).

    The offsets are quantiles of the held-out residuals, within bins of the score whose medians are `knots`.
    """

    transform: ValueTransform
    factor: float  # from the geometric to the arithmetic mean, for a logarithm (Duan, 1983)
    knots: np.ndarray
    lower_offsets: np.ndarray
    upper_offsets: np.ndarray

    @classmethod
    def fit(cls, transform: ValueTransform, scores: np.ndarray, targets: np.ndarray) -> Self:
        """Fit on the held-out `scores` of the transformed `targets`."""
        scores, factor = transform.limit_scores(scores), 1.0
        if transform.shift is not None:
            expected, predicted = np.exp(transform.std * np.array([targets, scores], np.float64)).sum(axis=1)
            factor = float(expected / predicted)
        bins, bin_count = [], np.clip(len(scores) // _MIN_BIN_SIZE, 1, _MAX_BIN_COUNT)
        for indices in np.array_split(np.argsort(scores, kind="stable"), bin_count):
            levels = [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]
            lower, upper = np.quantile(targets[indices] - scores[indices], levels, method="weibull")
            bins.append((np.median(scores[indices]), lower, upper))
        return cls(transform, factor, *np.array(bins, np.float64).T)

    def to_values(self, scores: np.ndarray) -> np.ndarray:
        """Return the value, the lower bound and the upper bound for each score, of shape (3, len(`scores`))."""
        scores = self.transform.limit_scores(scores)
        values = self.transform.to_values(scores, self.factor)
        lower, upper = (
            self.transform.to_values(scores + np.interp(scores, self.knots, offsets))
            for offsets in (self.lower_offsets, self.upper_offsets)
        )
        return np.array([values, np.minimum(lower, values), np.maximum(upper, values)])


def _compute_skewness(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))
