"""Label prediction from vectors alone: one-vs-rest linear SVMs, with self-training and calibrated confidence."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import format_count
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.models.estimator_mixin import to_seed
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.threads import open_thread_pool, parallel_map_slices
from nrl_fast.tasks.calibration import Calibration, Task, apply_link, list_predicted_classes, select_thresholds
from nrl_fast.tasks.folds import Folds, assign_folds, select_grouping
from nrl_fast.tasks.label_matching import find_unlabelled_rows, match_labels
from nrl_fast.tasks.report import Report, describe_folds
from nrl_fast.tasks.svm import MAX_PSEUDO_LABELS, SCALE_PRIOR, SelfTrainingSvm, compute_decision_scores

if TYPE_CHECKING:
    import pandas as pd

MIN_FOLD_COUNT = 5
MAX_HELD_OUT_NODES = 4000  # an accuracy on this many has a standard error below one percentage point
MAX_LABELLED_NODES = 200_000  # more would not change a linear model, and each takes 16 bytes per dimension


@dataclass(frozen=True)
class Predictions:
    """The result of `Embedding.predict`.

    Attributes
    ----------
    ids, labels : list of str
        Node `ids[i]` is predicted to have `labels[i]`.
    confidence : ndarray of shape (len(ids),)
        The calibrated probability that each prediction is correct.
    accuracy : float or None
        The cross-validated accuracy in percent, or micro-F1 if `multi_label`. None if no class has two labelled nodes.
    margin : float or None
        The half-width of the 95% confidence interval of `accuracy`.
    multi_label : bool
        Whether any labelled node has multiple labels. If so, a node has a row for its most probable label and for
        every other label with a probability above 0.5.
    notes : list of str
        Messages about the labels and the estimate.
    report : Report
        All estimates: also ROC AUC, average precision and the recall of each class, with the trivial baselines.
    """

    ids: list[str]
    labels: list[str]
    confidence: np.ndarray
    multi_label: bool
    report: Report

    @property
    def accuracy(self) -> float | None:
        return self.report.scores.get("micro_f1" if self.multi_label else "accuracy")

    @property
    def margin(self) -> float | None:
        return self.report.margin

    @property
    def notes(self) -> list[str]:
        return self.report.notes

    def to_columns(self) -> dict[str, Any]:
        return {"id": self.ids, "label": self.labels, "confidence": self.confidence}

    def to_pandas(self) -> pd.DataFrame:
        """Return a frame with the columns id, label and confidence."""
        import pandas as pd

        return pd.DataFrame(self.to_columns())

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {"accuracy": self.accuracy, "multi_label": self.multi_label} | self.report.as_dict()

    def table(self) -> str:
        """Return the estimates and the `notes`, one per line."""
        return self.report.table()

    def __repr__(self) -> str:
        return f"<{format_count(len(self.ids), 'prediction')}. {self.table().splitlines()[0]}>"


def predict_labels(embedding: Embedding, labels: Any, *, random_state: Any = 0, n_jobs: int | None = -1) -> Predictions:
    """Implement `Embedding.predict`."""
    rng = np.random.default_rng(check_integer("random_state", to_seed(random_state), 0))
    labelled = match_labels(embedding, labels)
    unlabelled_rows = find_unlabelled_rows(embedding, labelled.rows)
    train_indices = rng.permutation(len(labelled.rows))[:MAX_LABELLED_NODES]
    membership, multi_label = labelled.membership[train_indices], labelled.membership.nnz > len(labelled.rows)
    task: Task = "multi_label" if multi_label else "classification"
    with open_thread_pool(n_jobs):
        pool_rows, train_rows = rng.permutation(unlabelled_rows)[:MAX_PSEUDO_LABELS], labelled.rows[train_indices]
        vectors = normalize_rows_inplace(embedding.vectors[np.append(train_rows, pool_rows)])
        classifier, targets = SelfTrainingSvm(vectors, membership, multi_label), membership.toarray()
        grouping = select_grouping(embedding.vectors, embedding.node_type_codes, train_rows, unlabelled_rows, rng)
        folds = assign_folds(targets, grouping, max(MIN_FOLD_COUNT, len(targets) // MAX_HELD_OUT_NODES), rng)
        held_out, held_out_scores, weights = _cross_validate(classifier, folds)
        weights = classifier.fit(np.arange(len(train_indices)), weights)
        calibration = Calibration.fit(held_out_scores[None], targets[held_out], task, np.array([SCALE_PRIOR]))
        held_out_probabilities = apply_link(calibration.combine(held_out_scores[None]), task)
        thresholds = select_thresholds(held_out_probabilities, targets[held_out], task)
        priors, zero_counts = labelled.membership.sum(axis=0) / len(labelled.rows), []

        def compute_probabilities(vectors: np.ndarray) -> np.ndarray:
            probabilities = apply_link(calibration.combine(compute_decision_scores(vectors, weights)[None]), task)
            return np.where(vectors.any(axis=1, keepdims=True), probabilities, priors)

        def predict_block(row_slice: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Return (embedding rows, classes, probabilities), by row and then by descending probability."""
            vectors = normalize_rows_inplace(embedding.vectors[unlabelled_rows[row_slice]])
            zero_counts.append(np.count_nonzero(~vectors.any(axis=1)))
            probabilities = compute_probabilities(vectors)
            rows, classes = list_predicted_classes(probabilities, thresholds, multi_label)
            return unlabelled_rows[row_slice][rows], classes, probabilities[rows, classes]

        blocks = parallel_map_slices(predict_block, len(unlabelled_rows), 8192) or [predict_block(slice(0))]
    rows, classes, confidence = map(np.concatenate, zip(*blocks, strict=True))

    report = Report.from_classes(
        held_out_probabilities,
        targets[held_out],
        task,
        thresholds,
        labelled.class_names,
        folds.groups[held_out],
        compute_probabilities(vectors[len(targets) :]),
    )
    messages = [f"Learnt {targets.shape[1]:,} classes from {len(train_indices):,} labelled nodes.", *labelled.messages]
    messages += report.notes + describe_folds(folds)
    if zero_count := sum(zero_counts):
        messages.append(f"Nodes with no edge or usable attribute get the class priors: {zero_count:,}.")
    if not len(rows):
        messages.append("Every node has a label already, so there is nothing to predict.")
    ids, class_names = (np.array(strings, object) for strings in (embedding.ids, labelled.class_names))
    columns = ids[rows].tolist(), class_names[classes].tolist(), confidence
    return Predictions(*columns, multi_label, replace(report, notes=messages))


def _cross_validate(classifier: SelfTrainingSvm, folds: Folds) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the held-out rows, their decision scores, and the weights of the last fold.

    No further fold is fitted once MAX_HELD_OUT_NODES rows have been held out.
    """
    held_out_rows, scores, weights = np.empty(0, np.intp), np.empty((0, classifier.targets.shape[1]), np.float32), None
    for fold in np.unique(folds.indices[folds.indices >= 0]):
        if len(held_out_rows) < MAX_HELD_OUT_NODES:
            fold_rows = np.flatnonzero(folds.indices == fold)
            weights = classifier.fit(np.flatnonzero(folds.indices != fold))
            held_out_rows = np.append(held_out_rows, fold_rows)
            scores = np.vstack([scores, compute_decision_scores(classifier.vectors[fold_rows], weights)])
    return held_out_rows, scores, weights
