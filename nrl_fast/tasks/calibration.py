"""Maps the scores of one or more models to probabilities or values, and probabilities to labels."""

from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax

type Task = Literal["classification", "multi_label", "regression"]

MIN_MAJORITY_FRACTION = 0.8  # if one class has this fraction of the labels, the others get thresholds
# Of the normal prior on each class's bias. Among exclusive classes of similar sizes, a free bias only adds noise.
_BIAS_STD, _BALANCED_BIAS_STD = 0.5, 0.02
_IMBALANCED_STD_FACTOR = 4  # least squares and SVMs give a rare class a narrow range of scores
_MIN_NOISE_VARIANCE = 1e-3


def apply_link(scores: np.ndarray, task: Task) -> np.ndarray:
    """Return the softmax of each row, the sigmoid of each score, or for a regression `scores` itself."""
    return softmax(scores, axis=1) if task == "classification" else expit(scores) if task == "multi_label" else scores


def compute_losses(scores: np.ndarray, targets: np.ndarray, task: Task) -> np.ndarray:
    """Return each row's negative log-likelihood. Its gradient is `apply_link(scores, task) - targets`."""
    if task == "classification":
        return -(log_softmax(scores, axis=1) * targets).sum(axis=1)
    if task == "multi_label":
        return -log_expit(np.where(targets, scores, -scores)).sum(axis=1)
    return np.square(scores - targets).sum(axis=1) / 2


class Calibration(NamedTuple):
    """The scores sum(`weights[k]` * scores[k]) + `biases`, for scores of shape (models, nodes, classes).

    All classes share the non-negative weights. For one model this is temperature scaling with a bias for each class
    (Guo et al., 2017), and for several it is stacking (Wolpert, 1992).
    """

    weights: np.ndarray
    biases: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, targets: np.ndarray, task: Task, priors: np.ndarray) -> Self:
        """Return the MAP estimate for held-out `scores`. `priors` has the mean and deviation of each normal prior."""
        prior_means, prior_stds = priors.T
        model_count, row_count, class_count = scores.shape
        means = np.append(prior_means, np.zeros(class_count))
        stds = np.append(prior_stds, np.full(class_count, _BIAS_STD))
        if is_imbalanced(targets, task):
            stds *= _IMBALANCED_STD_FACTOR
        elif task == "classification":
            stds[model_count:] = _BALANCED_BIAS_STD
        elif task == "regression":  # the loss assumes residuals of variance 1, and the best model's are smaller
            stds /= np.sqrt(np.square(scores - targets).mean(axis=(1, 2)).min().clip(_MIN_NOISE_VARIANCE, 1))
        flat_scores = scores.reshape(model_count, row_count * class_count)

        def compute_loss(standardized: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = means + stds * standardized
            combined = (parameters[:model_count].astype(np.float32) @ flat_scores).reshape(row_count, class_count)
            combined = combined + parameters[model_count:]
            residuals = apply_link(combined, task) - targets
            gradient = np.append(flat_scores @ residuals.astype(np.float32).ravel(), residuals.sum(axis=0))
            loss = compute_losses(combined, targets, task).sum() + standardized @ standardized / 2
            return loss, stds * gradient + standardized

        bounds = [(bound, None) for bound in -prior_means / stds[:model_count]] + [(None, None)] * class_count
        options = {"maxiter": 60, "ftol": 1e-6}
        result = minimize(compute_loss, 0 * means, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        parameters = (means + stds * result.x).astype(np.float32)
        return cls(parameters[:model_count].clip(0), parameters[model_count:])

    def combine(self, scores: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, scores, 1) + self.biases


def is_imbalanced(targets: np.ndarray, task: Task) -> bool:
    return task == "classification" and len(targets) > 0 and targets.mean(axis=0).max() >= MIN_MAJORITY_FRACTION


def select_thresholds(probabilities: np.ndarray, targets: np.ndarray, task: Task) -> np.ndarray:
    """Return for each class the probability above which `select_classes` predicts it, from held-out nodes.

    It is 0.5 for multiple labels, and otherwise infinite, except for the rare classes of an imbalanced task. Those get
    half of their best F1 score, which is the optimal threshold for calibrated probabilities (Lipton et al., 2014), but
    at least twice their frequency, so that uninformative probabilities predict no rare class.
    """
    thresholds = np.full(targets.shape[1], 0.5 if task == "multi_label" else np.inf)
    if is_imbalanced(targets, task):
        counts = targets.sum(axis=0)
        hit_counts = np.take_along_axis(targets, np.argsort(-probabilities, axis=0), axis=0).cumsum(axis=0)
        best_f1 = (2 * hit_counts / (np.arange(1, len(targets) + 1)[:, None] + counts)).max(axis=0)
        is_rare = (counts > 0) & (counts < counts.max())
        thresholds[is_rare] = np.maximum(best_f1 / 2, 2 * counts / len(targets))[is_rare]
    return thresholds


def select_classes(scores: np.ndarray, thresholds: np.ndarray | float, multi_label: bool) -> np.ndarray:
    """Return a (nodes, classes) mask of the predicted classes.

    With `multi_label`, they are those above `thresholds` and the best one. Otherwise it is the best class above its
    threshold, or the best of all if there is none.
    """
    is_above = scores > thresholds
    mask = is_above if multi_label else np.zeros_like(is_above)
    mask[np.arange(len(scores)), (scores if multi_label else scores + is_above).argmax(axis=1)] = True
    return mask


def list_predicted_classes(
    probabilities: np.ndarray, thresholds: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the class of each prediction, by row and then by descending probability."""
    rows, classes = select_classes(probabilities, thresholds, multi_label).nonzero()
    order = np.lexsort((-probabilities[rows, classes], rows))
    return rows[order], classes[order]
