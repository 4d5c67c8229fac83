"""Cross-validated estimates of the quality of predictions, each beside the score of a trivial predictor."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from nrl_fast.tasks.calibration import Task, is_imbalanced, select_classes
from nrl_fast.tasks.folds import Folds

_MIN_Z_SCORE = 3.5  # above chance: 2.5 times sqrt(2), as cross-validation uses each pair of labels in both directions
_MAX_LISTED_CLASSES = 20
_METRIC_NAMES = {"auc": "ROC AUC", "average_precision": "average precision", "r2": "R²", "micro_f1": "micro-F1"}
_CHANCE_MESSAGE = "The predictions are no better than chance, as far as these labels can show."


@dataclass(frozen=True)
class Report:
    """Estimates from held-out nodes. Scores are in percent, except the mean absolute error.

    Attributes
    ----------
    scores : dict of str to float
        By metric, the main one first. Empty if no node could be held out.
    baselines : dict of str to float
        The scores of always predicting the commonest label, or the mean.
    margin : float or None
        The half-width of the 95% confidence interval of the accuracy, micro-F1 or R².
    recall : dict of str to float
        By class, from the largest to the smallest.
    beats_chance : bool
        Whether the held-out predictions are significantly related to the labels.
    notes : list of str
        Messages about the labels and the estimate.
    """

    scores: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    margin: float | None = None
    recall: dict[str, float] = field(default_factory=dict)
    beats_chance: bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_classes(
        cls,
        probabilities: np.ndarray,
        targets: np.ndarray,
        task: Task,
        thresholds: np.ndarray,
        class_names: list[str],
        groups: np.ndarray,
        unlabelled_probabilities: np.ndarray,
    ) -> Self:
        """Score the held-out `probabilities` against the boolean `targets`. Nodes with equal `groups` are dependent."""
        if not len(targets):
            return cls()
        multi_label, counts = task == "multi_label", targets.sum(axis=0)
        predicted = select_classes(probabilities, thresholds, multi_label)
        weights = _compute_stratum_weights(probabilities.max(axis=1), unlabelled_probabilities.max(axis=1))
        hits, sizes = (targets & predicted).sum(axis=1), (targets.sum(axis=1) + predicted.sum(axis=1)) / 2
        score, margin = _estimate_ratio(weights * hits, weights * sizes, groups)
        name = "micro_f1" if multi_label else "accuracy"
        scores, baselines = {name: score}, {name: 2 * counts.max() / (counts.sum() + len(targets))}
        classes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        recall = {class_names[c]: float(100 * predicted[targets[:, c], c].mean()) for c in classes}
        notes, z_score, classes = list[str](), 0.0, classes[counts[classes] < len(targets)]
        if len(classes):
            aucs, precisions = np.array([_score_ranking(probabilities[:, c], targets[:, c]) for c in classes]).T
            variances = (len(targets) + 1) / (12 * counts[classes] * (len(targets) - counts[classes]))  # if random
            # One class of a single-label task is determined by the others.
            z_scores = (aucs - 0.5) / np.sqrt(variances)
            z_score = z_scores.mean() * np.sqrt(max(1, len(classes) - (not multi_label)))
            imbalanced = is_imbalanced(targets, task)
            if len(classes) > 1 and (imbalanced or (targets.shape[1] == 2 and not multi_label)):
                aucs, precisions, classes = aucs[1:], precisions[1:], classes[1:]  # score the smaller classes
            ranking = {"average_precision": precisions.mean(), "auc": aucs.mean()}
            scores = ranking | scores if imbalanced else scores | ranking
            baselines |= {"average_precision": counts[classes].mean() / len(targets), "auc": 0.5}
        if np.ptp(weights):
            notes.append(
                "The model is less sure of the unlabelled nodes than of the held-out ones, so the estimate is weighted "
                f"towards unsure nodes. Unweighted, it is {hits.sum() / sizes.sum():.1%}."
            )
        for c in np.flatnonzero(np.isfinite(thresholds) & (not multi_label))[:_MAX_LISTED_CLASSES]:
            note = f"The rare class {class_names[c]!r} is predicted above a probability of {thresholds[c]:.2g}"
            is_correct = targets[predicted[:, c], c]
            notes.append(f"{note}, with a precision of {is_correct.mean():.1%}." if len(is_correct) else f"{note}.")
        beats_chance = bool(z_score > _MIN_Z_SCORE or score - margin * _MIN_Z_SCORE / 1.96 > baselines[name])
        notes += [] if beats_chance else [_CHANCE_MESSAGE]
        return cls(_to_percent(scores), _to_percent(baselines), 100 * margin, recall, beats_chance, notes)

    @classmethod
    def from_values(cls, predicted: np.ndarray, values: np.ndarray, is_covered: np.ndarray, groups: np.ndarray) -> Self:
        """Score the held-out `predicted` against `values`. `is_covered` marks those inside their 90% interval."""
        errors, deviations = predicted - values, values - values.mean()
        error_ratio, margin = _estimate_ratio(errors**2, deviations**2 + 1e-300, groups, is_proportion=False)
        scores = {"r2": 100 * (1 - error_ratio), "mean_absolute_error": float(abs(errors).mean())}
        baselines = {"r2": 0.0, "mean_absolute_error": float(abs(deviations).mean())}
        beats_chance = error_ratio + margin * _MIN_Z_SCORE / 1.96 < 1
        notes = [f"The 90% intervals contain {is_covered.mean():.1%} of the held-out values."]
        return cls(scores, baselines, 100 * margin, {}, beats_chance, notes + [_CHANCE_MESSAGE] * (not beats_chance))

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return asdict(self)

    def table(self) -> str:
        """Return the scores, the recall of each class and the notes, one per line."""
        lines = [] if self.scores else ["No estimate of accuracy: no class has two labelled nodes."]
        trivial = "the mean" if "r2" in self.scores else "the commonest label"
        for name, score in self.scores.items():
            format_score = "{:.4g}".format if name == "mean_absolute_error" else "{:.1f}%".format
            margin = f" ± {self.margin:.1f}" if name in ("accuracy", "micro_f1", "r2") else ""
            lines.append(
                f"Cross-validated {_METRIC_NAMES.get(name, name.replace('_', ' '))}: {format_score(score)}{margin} "
                f"(always giving {trivial}: {format_score(self.baselines[name])})"
            )
        if self.recall:
            listed = [f"{name}: {recall:.1f}%" for name, recall in self.recall.items()][:_MAX_LISTED_CLASSES]
            omitted = f", and {len(self.recall) - len(listed):,} more" * (len(self.recall) > len(listed))
            lines.append(f"Recall by class: {', '.join(listed)}{omitted}")
        return "\n".join(lines + self.notes)


def describe_folds(folds: Folds) -> list[str]:
    """Return messages on the nodes that cross-validation holds out together, or never."""
    messages = []
    if folds.description:
        messages.append(
            "The unlabelled nodes are unlike the labelled ones, so cross-validation held out whole groups: "
            f"{folds.description}."
        )
    if count := np.count_nonzero(folds.indices < 0):
        messages.append(
            f"Classes with one labelled node, for which accuracy and confidence are not checked: {count:,}."
        )
    return messages


def _to_percent(scores: dict[str, Any]) -> dict[str, float]:
    return {name: float(100 * score) for name, score in scores.items()}


def _score_ranking(scores: np.ndarray, is_positive: np.ndarray) -> tuple[float, float]:
    """Return the ROC AUC and the average precision. Importing scikit-learn's would take longer than `predict`."""
    levels = np.unique(-scores, return_inverse=True)[1]
    positives, negatives = np.bincount(levels, is_positive), np.bincount(levels, ~is_positive)
    hit_counts = positives.cumsum()
    auc = negatives @ (hit_counts - positives / 2) / (positives.sum() * negatives.sum())
    return float(auc), float(positives @ (hit_counts / (hit_counts + negatives.cumsum())) / positives.sum())


def _estimate_ratio(
    numerators: np.ndarray, denominators: np.ndarray, groups: np.ndarray, is_proportion: bool = True
) -> tuple[float, float]:
    """Return the ratio of the sums, and the half-width of its cluster-robust 95% interval.

    For a proportion, the interval is at least that of Agresti and Coull, which is not empty at 0 or 1.
    """
    ratio = numerators.sum() / denominators.sum()
    variance = np.square(np.bincount(groups, numerators - ratio * denominators) / denominators.sum()).sum()
    if is_proportion:
        adjusted = (ratio * len(groups) + 2) / (len(groups) + 4)
        variance = max(variance, adjusted * (1 - adjusted) / (len(groups) + 4))
    return float(ratio), float(1.96 * np.sqrt(variance))


def _compute_stratum_weights(confidence: np.ndarray, unlabelled_confidence: np.ndarray) -> np.ndarray:
    """Return weights that give the held-out nodes the distribution of confidence that the unlabelled nodes have.

    They are all 1 unless the unlabelled nodes' mean is lower by over 3 points and 3 standard errors.
    """
    counts = np.array([len(confidence), len(unlabelled_confidence)])
    if counts.min() < 50 or confidence.mean() - unlabelled_confidence.mean() < max(
        0.03, 3 * np.sqrt([confidence.var(), unlabelled_confidence.var()] @ (1 / counts))
    ):
        return np.ones(len(confidence))
    bounds = np.quantile(confidence, [0.05, 0.15, 0.3, 0.5, 0.75])
    strata, unlabelled_strata = np.searchsorted(bounds, confidence), np.searchsorted(bounds, unlabelled_confidence)
    return (np.bincount(unlabelled_strata, minlength=6)[strata] + 1) / np.bincount(strata)[strata]
