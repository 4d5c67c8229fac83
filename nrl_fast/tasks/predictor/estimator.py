"""The estimators `NodeClassifier` and `NodeRegressor`."""

from typing import Any, ClassVar

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.models.base import define_estimator
from nrl_fast.tasks.calibration import apply_link, list_predicted_classes, select_classes
from nrl_fast.tasks.label_matching import match_labels, match_values
from nrl_fast.tasks.labels import as_labels
from nrl_fast.tasks.predictor.base import Columns, NodePredictor
from nrl_fast.tasks.predictor.fitting import Targets


@define_estimator
class NodeClassifier(NodePredictor):
    """Predicts one or several classes for each node, from its columns, its words, its edges and the known labels.

    See docs/predictor.md. `classes_` has the class names, as strings, and `report_` the cross-validated scores.

    {parameters}

    Examples
    --------
    >>> rings = [(start + node, start + (node + 1) % 10) for start in (0, 10) for node in range(10)]
    >>> model = NodeClassifier(random_state=0).fit(rings, {0: "a", 5: "a", 10: "b", 15: "b"})
    >>> model.predict(ids=[1, 11]).tolist()
    ['a', 'b']
    """

    method: ClassVar[str] = "classifier"

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._require_fitted()._predictor.class_names, object)

    def predict_proba(self, X: Any = None, **options: Any) -> np.ndarray:
        """Return the probabilities of `classes_` for each node of `X`, or of `ids_` if there is no input.

        `options` are `ids`, `replace_edges` and reading options, as in `predict_table`. The row of a node whose type
        has no labels is NaN. A labelled node that is unchanged has its cross-validated probabilities.
        """
        return apply_link(self._predict_scores(X, options).astype(np.float64), self._predictor.ensemble.task)

    def predict(self, X: Any = None, **options: Any) -> np.ndarray:
        """Return the label of each node of `predict_proba`, or None. For several labels, return a list for each."""
        probabilities, multi_label = self.predict_proba(X, **options), self._predictor.ensemble.task == "multi_label"
        mask, classes = select_classes(probabilities, self._predictor.thresholds, multi_label), self.classes_
        labels = (
            np.fromiter((classes[row].tolist() for row in mask), object)
            if multi_label
            else classes[mask.argmax(axis=1)]
        )
        labels[np.isnan(probabilities[:, 0])] = None
        return labels

    def _match_targets(self, index: Embedding, labels: Any) -> Targets:
        matched = match_labels(index, labels)
        order, multi_label = np.argsort(matched.class_names), matched.membership.nnz > len(matched.rows)
        values, names = matched.membership[:, order].toarray(), sorted(matched.class_names)
        return Targets(
            "multi_label" if multi_label else "classification", matched.rows, values, names, matched.messages
        )

    def _format_scores(self, scores: np.ndarray, probabilities: bool) -> tuple[np.ndarray, np.ndarray, Columns]:
        state = self._predictor
        values = apply_link(scores.astype(np.float64), state.ensemble.task)
        rows, classes = list_predicted_classes(values, state.thresholds, state.ensemble.task == "multi_label")
        columns = {"label": self.classes_[classes].tolist(), "confidence": values[rows, classes]}
        if probabilities:
            columns |= {f"probability:{name}": values[rows, index] for index, name in enumerate(state.class_names)}
        return rows, classes, columns


@define_estimator
class NodeRegressor(NodePredictor):
    """Predicts a number with a 90% interval for each node, from the same inputs as `NodeClassifier`.

    {parameters}
    """

    method: ClassVar[str] = "regressor"

    def predict(self, X: Any = None, **options: Any) -> np.ndarray:
        """Return a value for each node of `X`, or of `ids_`. See `NodeClassifier.predict_proba` for `options`."""
        return self._format_scores(self._predict_scores(X, options), False)[2]["value"]

    def predict_interval(self, X: Any = None, **options: Any) -> np.ndarray:
        """Return the lower and the upper bound for each node of `predict`, of shape (n_nodes, 2)."""
        columns = self._format_scores(self._predict_scores(X, options), False)[2]
        return np.column_stack([columns["lower"], columns["upper"]])

    def _match_targets(self, index: Embedding, labels: Any) -> Targets:
        rows, values, messages = match_values(index, as_labels(labels))
        return Targets("regression", rows, values[:, None], [], messages)

    def _format_scores(self, scores: np.ndarray, probabilities: bool) -> tuple[np.ndarray, np.ndarray, Columns]:
        assert self._predictor.value_scale is not None
        columns = dict(
            zip(("value", "lower", "upper"), self._predictor.value_scale.to_values(scores[:, 0]), strict=True)
        )
        return np.arange(len(scores)), np.zeros(len(scores), np.intp), columns
