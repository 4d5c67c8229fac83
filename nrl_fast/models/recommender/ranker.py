"""A multilayer perceptron that maps a pair's ranking features to the log odds that it is a missing edge.

    z = (f(features / scales) - mean) / std,    f(x) = sign(x) log(1 + |x|)
    score = linear_weights @ z + output_weights @ relu(hidden_weights @ z + hidden_biases) + bias

Features span orders of magnitude, and f is a logarithm that is also defined for x <= 0. The hidden layer models
interactions: for example, text matters more for a node with few edges.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from nrl_fast.kernels.dense import decode_bfloat16, encode_bfloat16
from nrl_fast.kernels.ranking import standardize_features
from nrl_fast.models.optimization import Adam, sigmoid

_HIDDEN_UNITS, _WIDE_HIDDEN_UNITS, _MIN_WIDE_LISTS = 32, 64, 10_000  # the wide layer overfits fewer lists
_MAX_STEPS, _MAX_TIMED_STEPS, _MAX_EPOCHS = 1000, 1500, 30  # training stops at the lower limit
_BATCH_SIZE = 64  # lists
MAX_SAMPLE_LISTS = 1500  # on which the features are standardized
_LEARNING_RATE, _TIMED_LEARNING_RATE = 0.02, 0.006  # lists by time have more features and fewer labels
_CALIBRATION_WEIGHT = 0.2  # of a candidate that no generator proposed, which few lists ever hold
_PRIOR_PRECISION = 1.0  # of a Gaussian prior centred on the initial linear weights and bias, and on 0 elsewhere


class Examples(NamedTuple):
    """Candidate lists of the sources that have held-out edges."""

    features: np.ndarray  # features x lists x candidates, from `pack_features`
    labels: np.ndarray  # lists x candidates: True for held-out edges
    log_counts: np.ndarray  # lists x candidates: log of the inverse sampling rate; -inf for padding
    weights: np.ndarray  # one per list
    is_generated: np.ndarray  # lists x candidates: False for padding, and for the sample of the other candidates

    def select_lists(self, mask: np.ndarray) -> Examples:
        return Examples(self.features[:, mask], *(values[mask] for values in self[1:]))


class Ranker(NamedTuple):
    scales: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    linear_weights: np.ndarray
    hidden_weights: np.ndarray
    hidden_biases: np.ndarray
    output_weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.forward(self.standardize(features))[0].reshape(features.shape[1:])

    def standardize(self, features: np.ndarray) -> np.ndarray:
        """Return z (features x pairs) for `features`, whose axes after the first are flattened."""
        return _standardize(features.reshape(len(features), -1), self.scales, self.mean, self.std)

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (pairs) and the hidden activations (hidden units x pairs)."""
        activations = self.hidden_weights @ z
        activations += self.hidden_biases
        np.maximum(activations, 0, out=activations)
        return self.linear_weights @ z + self.output_weights @ activations + self.bias, activations

    def compute_gradients(self, z: np.ndarray, activations: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
        """Return the gradient of `errors @ scores` with respect to each of `parameters`."""
        masked_errors, output_weights = (activations > 0) * errors, self.output_weights[:, None]
        return [
            z @ errors,
            output_weights * (masked_errors @ z.T),
            output_weights * masked_errors.sum(1)[:, None],
            activations @ errors,
            errors.sum(),
        ]

    @property
    def parameters(self) -> tuple[np.ndarray, ...]:
        return self.linear_weights, self.hidden_weights, self.hidden_biases, self.output_weights, self.bias


def fit_ranker(examples: Examples, rng: np.random.Generator, has_times: bool) -> Ranker:
    """Minimise the logistic loss with Adam, with a learning rate that decays linearly to 0.

    Overwrites `examples.features`, the largest array of training, with its standardized values.
    """
    features, labels, log_counts, weights, is_generated = examples
    is_candidate, sample = np.isfinite(log_counts), slice(None, None, 1 + len(labels) // MAX_SAMPLE_LISTS)
    unit_count = _WIDE_HIDDEN_UNITS if len(labels) >= _MIN_WIDE_LISTS else _HIDDEN_UNITS
    ranker = _init_ranker(unpack_features(features[:, sample][:, is_candidate[sample]]), unit_count, rng)
    z = features
    for block in np.array_split(z, 1 + len(labels) // 256, axis=1):
        block[:] = pack_features(ranker.standardize(unpack_features(block))).reshape(block.shape)
    prior_means = [ranker.linear_weights.copy(), 0, 0, 0, ranker.bias.copy()]
    optimizers = [Adam(parameter) for parameter in ranker.parameters]
    step_count = min(_MAX_TIMED_STEPS if has_times else _MAX_STEPS, _MAX_EPOCHS * len(labels) // _BATCH_SIZE)
    error_scale = weights.sum() / max(len(labels), 1) / _BATCH_SIZE
    for step, list_indices in enumerate(islice(iter_weighted_batches(weights, rng), step_count), 1):
        batch = unpack_features(z.take(list_indices, axis=1)).reshape(len(z), -1)
        scores, activations = ranker.forward(batch)
        probabilities = sigmoid(scores.reshape(_BATCH_SIZE, -1) + log_counts[list_indices])
        errors = (probabilities - labels[list_indices]) * error_scale
        errors *= np.where(is_generated[list_indices], np.float32(1), np.float32(_CALIBRATION_WEIGHT))
        learning_rate = (_TIMED_LEARNING_RATE if has_times else _LEARNING_RATE) * (1 - step / step_count)
        gradients = ranker.compute_gradients(batch, activations, errors.ravel())
        for optimizer, prior_mean, gradient in zip(optimizers, prior_means, gradients, strict=True):
            optimizer.step(gradient + _PRIOR_PRECISION / len(labels) * (optimizer.values - prior_mean), learning_rate)
    return ranker


def iter_weighted_batches(weights: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield batches of indices without end, each index in proportion to its weight.

    An epoch is a shuffled systematic sample, whose counts vary much less than those of independent draws.
    """
    bounds, batch_count = weights.cumsum(dtype=np.float64), -(-len(weights) // _BATCH_SIZE)
    while True:
        fractions = (rng.permutation(batch_count * _BATCH_SIZE) + rng.random()) / (batch_count * _BATCH_SIZE)
        yield from np.searchsorted(bounds, fractions * bounds[-1]).reshape(batch_count, _BATCH_SIZE)


def pack_features(features: np.ndarray) -> np.ndarray:
    """Return the bits of the float32 `features` in bfloat16, which halves the largest array of training."""
    packed = np.empty(features.shape, np.uint16)
    encode_bfloat16(features.ravel().view(np.uint32), packed.ravel())
    return packed


def unpack_features(packed: np.ndarray) -> np.ndarray:
    features = np.empty(packed.shape, np.float32)
    decode_bfloat16(packed.ravel(), features.ravel().view(np.uint32))
    return features


def _standardize(features: np.ndarray, scales: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    z = np.empty(features.shape, np.float32)
    standardize_features(np.ascontiguousarray(features), scales, mean, std, z)
    return z


def _init_ranker(sample: np.ndarray, unit_count: int, rng: np.random.Generator) -> Ranker:
    """Return a ranker that weights all features equally, standardized on `sample` (features x pairs).

    This is the final ranker if the graph has too few edges for one training step.
    """
    feature_count, magnitudes = len(sample), np.abs(sample)
    scales = np.array([[np.median(row[row > 0]) if row.any() else 1] for row in magnitudes], np.float32)
    zeros = np.zeros_like(scales)
    z = _standardize(sample, scales, zeros, zeros + 1) if sample.size else zeros
    std = z.std(axis=1, keepdims=True).clip(0.1)
    hidden_weights = rng.standard_normal((unit_count, feature_count), np.float32) / feature_count**0.5
    hidden_biases, output_weights = np.zeros((unit_count, 1), np.float32), np.zeros(unit_count, np.float32)
    linear_weights, bias = np.full(feature_count, 1 / feature_count, np.float32), np.full(1, -5, np.float32)
    mean = z.mean(axis=1, keepdims=True)
    return Ranker(scales, mean, std, linear_weights, hidden_weights, hidden_biases, output_weights, bias)
