"""The main reasons for each prediction, in the terms of the user's columns, words, relations and labels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.linalg.products import multiply, with_values
from nrl_fast.tasks.predictor.base_models import Context
from nrl_fast.tasks.predictor.learners import find_similar_labels
from nrl_fast.tasks.predictor.state import PredictorState

_MAX_REASONS, _MAX_TERMS = 3, 3
_MIN_RELATIVE_CONTRIBUTION = 0.1  # of a further reason, to that of the first
_MIN_UNUSUAL_RANK = 0.2  # the standardised rank from which a neighbours' mean is called high or low
_SVM_SHARES = {"adjacent": 0.3, "similar": 0.05, "table": 0.15, "terms": 1.0}  # in the units of each model's scores
_MIN_RELATIVE_TERM_WEIGHT = 0.3
_NOUNS = {"incoming": "senders", "outgoing": "receivers", "both": "neighbours"}

type Describe = Callable[[int], str | None]  # a reason for one of the rows, or None if it does not apply


class Explainer:
    """Ranks candidate reasons by their contribution to the score of each row's entry of `classes`.

    A contribution is the term of the linear blend, relative to the other classes, plus the SHAP value in the trees. The
    neural network is not decomposed.
    """

    def __init__(
        self, state: PredictorState, encoder: AttributeEncoder, context: Context, rows: np.ndarray, classes: np.ndarray
    ) -> None:
        self.state, self.encoder, self.context, self.rows, self.classes = state, encoder, context, rows, classes
        self.ensemble, self.base_models = state.ensemble, state.ensemble.base_models
        self.table, self.data = self.ensemble.build_tree_input(context, rows)
        self.model_names = np.array(self.base_models.list_names(len(state.edge_sets)))
        # The vectors summarise the words, the columns and the edges, so the models of those share the SVM's weight.
        weights, is_svm = self.ensemble.base_blend.weights, self.model_names == "svm"
        shares = np.array([_SVM_SHARES.get(name, 0.0) for name in self.model_names])
        shares[np.argmax(self.model_names == "table")] = 0  # the weakly penalised one overfits few labels
        self.blend_weights = np.where(is_svm, 0, weights) + shares * weights[is_svm].sum()
        # A regression is explained in the direction in which it deviates from the mean.
        self.signs = np.where(self.data.blend[:, 0] < 0, -1, 1) if state.value_scale else np.ones(len(rows))

    def explain(self) -> list[str]:
        reasons = self._list_reasons()
        contributions, texts = np.column_stack([values for values, _ in reasons]), []
        for row, order in enumerate(np.argsort(-contributions, axis=1, kind="stable")):
            selected, minimum = list[str](), 0.0
            for index in order:
                if len(selected) == _MAX_REASONS or contributions[row, index] <= minimum:
                    break
                if (text := reasons[index][1](row)) and text not in selected:
                    selected.append(text)
                    minimum = minimum or _MIN_RELATIVE_CONTRIBUTION * contributions[row, index]
            texts.append("; ".join(selected) or "no single input stands out")
        return texts

    def _select_class(self, values: np.ndarray) -> np.ndarray:
        """Return the entry of `values` (rows, classes) for each row's class, relative to the other classes."""
        is_exclusive = self.ensemble.task == "classification"
        selected = values[np.arange(len(values)), self.classes]
        return self.signs * (selected - values.mean(axis=1) if is_exclusive else selected)

    def _select_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return the row of `weights` (classes, columns) for each row's class, relative to the other classes."""
        centred = weights - weights.mean(axis=0) if self.ensemble.task == "classification" else weights
        return self.signs[:, None] * centred[self.classes]

    def _list_reasons(self) -> list[tuple[np.ndarray, Describe]]:
        blend_weights, table, operators = self.blend_weights, self.table, self.context.graph.operators
        table_encoder, name_count = self.ensemble.table_encoder, table.values.shape[1]
        by_model = np.column_stack([self._select_class(scores) for scores in self.data.outputs.scores]) * blend_weights
        ridge_weights = np.tensordot(blend_weights[self.model_names == "table"], self.base_models.table_weights, 1)
        terms = table_encoder.build_linear_columns(table) * self._select_weights(ridge_weights[:, :-1])
        by_column, ranks = np.hsplit(terms, [name_count + table.aggregates.shape[1]])
        by_column[:, :name_count] += ranks[:, :name_count]
        if trees := self.ensemble.trees:
            shap_values = self.signs[:, None] * trees.compute_contributions(self.data, self.classes)
            by_column += shap_values[:, : by_column.shape[1]]
            by_model += shap_values[:, -by_model.shape[1] :]

        reasons: list[tuple[np.ndarray, Describe]] = [
            (by_column[:, column], partial(self._describe_value, column)) for column in range(name_count)
        ]
        # The mean, the minimum and the maximum of a column over an operator are one reason, as are two hops.
        aggregates = table_encoder.list_aggregates(self.context.graph)
        for index, key in enumerate(aggregates[: (len(operators) + 1) * table_encoder.aggregated_count]):
            if key[1] < name_count:
                total = by_column[:, name_count:][:, [each == key for each in aggregates]].sum(axis=1)
                reasons.append((total, partial(self._describe_aggregate, index, *key)))

        sums = self.base_models.propagation.sum_labels(self.context.graph, self.context.messages, self.rows)
        is_propagated = self.model_names == "propagated"
        for index, operator in enumerate(operators):
            edges, noun = operator.matrix[self.rows], self._format_neighbours(index)
            counts = multiply(with_values(edges, np.ones_like(edges.data)), self.context.messages["labels"])
            share = by_model[:, is_propagated].sum(axis=1).clip(0) / len(operators)  # of which one hop is the main part
            reasons.append((by_model[:, index] + share, partial(self._describe_counts, counts, noun)))
            phrase = f"labelled nodes that share its {noun}"
            reasons.append(
                (
                    by_model[:, len(operators) + index],
                    partial(self._describe_mean, sums[len(operators) + index], phrase),
                )
            )
        reasons.append(
            (
                by_model[:, is_propagated].sum(axis=1) / 2,
                partial(self._describe_mean, sums[-1], "labelled nodes within a few hops"),
            )
        )
        for label_index in self.base_models.label_indices[:1]:
            similar = find_similar_labels(label_index, table.vectors, len(self.state.labels.rows))[0]
            counts = self.base_models.sum_labels(similar.sign())
            total = by_model[:, self.model_names == "similar"].sum(axis=1)
            reasons.append((total, partial(self._describe_counts, counts, "nodes most like it")))
        return reasons + self._list_term_reasons()

    def _list_term_reasons(self) -> list[tuple[np.ndarray, Describe]]:
        if (ridge := self.base_models.term_ridge) is None:
            return []
        merged, sparse = self.context.graph.merged, self.context.inputs.sparse
        blend_weight = self.blend_weights[self.model_names == "terms"][0]
        neighbours = sp.diags_array(merged.degrees[self.rows] ** -0.5) @ (merged.matrix[self.rows] @ sparse)
        reasons: list[tuple[np.ndarray, Describe]] = []
        for matrix, weights, owner in (
            (sparse[self.rows], ridge.own_weights, ""),
            (neighbours, ridge.neighbour_weights, "its neighbours have "),
        ):
            matrix, weights = matrix.tocsr()[:, ridge.columns], weights[:, : self.data.blend.shape[1]]
            entry_rows = np.arange(len(self.rows)).repeat(np.diff(matrix.indptr))
            entry_weights = weights[matrix.indices, self.classes[entry_rows]] * self.signs[entry_rows]
            terms = with_values(matrix, blend_weight * matrix.data * entry_weights)
            reasons.append((terms.sum(axis=1), partial(self._describe_terms, terms, ridge.columns, owner)))
        return reasons

    def _format_neighbours(self, operator_index: int) -> str:
        name, direction = self.state.edge_sets[operator_index]
        is_directed = next(relation.directed for relation in self.state.relations if relation.name == name)
        return _NOUNS[direction if is_directed else "both"] + f" ({name})" * bool(name)

    def _describe_value(self, column: int, row: int) -> str:
        name, value = self.ensemble.table_encoder.names[column], self.table.values[row, column]
        category_index = column - len(self.ensemble.table_encoder.role_names) - len(self.state.input_encoder.raw_names)
        if -len(self.state.input_encoder.category_columns) <= category_index < 0:
            return name if value else f"not {name}"
        if f"{name} (deviation)" in self.ensemble.table_encoder.names:
            name += " (mean)"  # of an edge column
        return f"{name} is missing" if np.isnan(value) else f"{name} = {value:.6g}"

    def _describe_aggregate(self, index: int, operator_index: int | None, column: int, row: int) -> str | None:
        noun = "neighbours' neighbours" if operator_index is None else self._format_neighbours(operator_index)
        rank, name = self.table.aggregates[row, index], self.ensemble.table_encoder.names[column]
        return f"{name} is {'high' if rank > 0 else 'low'} among its {noun}" if abs(rank) >= _MIN_UNUSUAL_RANK else None

    def _describe_counts(self, counts: np.ndarray, noun: str, row: int) -> str | None:
        total = round(counts[row, self.data.blend.shape[1]])
        if self.state.value_scale or not total:
            return self._describe_mean(counts[:, : self.data.blend.shape[1] + 1], f"{total:,} labelled {noun}", row)
        count = round(counts[row, self.classes[row]])
        return f"{count:,} of {total:,} labelled {noun} are {self.state.class_names[self.classes[row]]}"

    def _describe_mean(self, sums: np.ndarray, subject: str, row: int) -> str | None:
        if sums[row, -1] <= 0:
            return None
        mean = sums[row, self.classes[row]] / sums[row, -1]
        if scale := self.state.value_scale:
            verb = "average" if scale.transform.shift is None else "have a geometric mean of"
            return f"the {subject} {verb} {scale.transform.to_values(mean):.4g}"
        return f"{mean:.0%} of the {subject} are {self.state.class_names[self.classes[row]]}"

    def _describe_terms(self, terms: sp.csr_array, columns: np.ndarray, owner: str, row: int) -> str:
        entries = slice(*terms.indptr[row : row + 2])
        values, words, features = terms.data[entries], [], []
        for index in np.argsort(-values, kind="stable")[:_MAX_TERMS]:
            if values[index] >= _MIN_RELATIVE_TERM_WEIGHT * values.max():
                column = columns[terms.indices[entries][index]]
                if column < len(self.encoder.words):
                    words.append(f"'{' '.join(map(self._get_word_form, self.encoder.words[column].split()))}'")
                else:
                    features.append(self.encoder.names[column])
        phrases = [
            f"the {noun}{'s' * (len(names) > 1)} {', '.join(names)}"
            for noun, names in (("word", words), ("feature", features))
            if names
        ]
        return owner + " and ".join(phrases)

    def _get_word_form(self, stem: str) -> str:
        """Return the shortest word of the training text that has `stem`."""
        column = self.encoder._column_by_word.get(stem)
        return stem if column is None else min(self.encoder.forms[column].split(), key=len, default=stem)
