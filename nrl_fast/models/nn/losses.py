"""Losses. Each returns its mean over the batch, then its gradient with respect to each input that it scores."""

import numpy as np

from nrl_fast.models.optimization import sigmoid


def compute_squared_error(predicted: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """|predicted - target|^2 per row. The gradient for `target` is the negative of the one returned."""
    residual = predicted - target
    return float(np.vdot(residual, residual)) / len(residual), residual * (2 / len(residual))


def compute_cross_entropy(logits: np.ndarray, label: int, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted logistic loss of `logits` that all have the same `label`, 0 or 1."""
    loss = weights @ (np.logaddexp(0, logits) - label * logits)
    return float(loss) / len(logits), weights * (sigmoid(logits) - label) / len(logits)


def compute_orthogonality_loss(first: np.ndarray, second: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """|first.T @ second / row_count|^2 (Frobenius): zero if the two channels' columns are mutually orthogonal."""
    moments = first.T @ second / len(first)
    moment_gradient = moments * (2 / len(first))
    return float(np.vdot(moments, moments)), second @ moment_gradient.T, first @ moment_gradient


def compute_attraction_loss(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """-weights[i] * (left[i] . right[i]), which increases the similarity of positive pairs."""
    scale = weights[:, None] / -len(left)
    left_gradient = scale * right
    return float(np.vdot(left, left_gradient)), left_gradient, scale * left


def compute_repulsion_loss(
    left: np.ndarray, right: np.ndarray, negative_mask: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """log(1 + the sum of exp(left[i] . right[j]) over the j where `negative_mask[i, j]`), for negative pairs.

    Row norms are at most 1, so exp cannot overflow. The 1 keeps the loss finite for a row without negatives.
    """
    weights = left @ right.T
    np.exp(weights, out=weights)
    weights *= negative_mask
    totals = 1 + weights.sum(axis=1, keepdims=True)
    scale = 1 / (totals * len(left))
    return float(np.log(totals).mean()), scale * (weights @ right), weights.T @ (scale * left)
