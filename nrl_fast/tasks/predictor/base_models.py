"""The first level of the stack: all models that read the known labels, and their out-of-fold outputs."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.ivf import IVFIndex
from nrl_fast.runtime.threads import run_all_jobs
from nrl_fast.tasks.predictor import learners
from nrl_fast.tasks.predictor.columns import Table, TableEncoder
from nrl_fast.tasks.predictor.graph import Graph, Messages
from nrl_fast.tasks.predictor.inputs import NodeInputs
from nrl_fast.tasks.predictor.propagation import KnownLabels, Propagation
from nrl_fast.tasks.svm import compute_decision_scores


class Context(NamedTuple):
    """The training network or a subgraph of it, with all that the models need to score its nodes."""

    graph: Graph
    inputs: NodeInputs
    vectors: np.ndarray
    messages: Messages

    def build_table(self, encoder: TableEncoder, rows: np.ndarray) -> Table:
        return encoder.build_table(self.graph, self.inputs, self.vectors, self.messages, rows)


class BaseOutputs(NamedTuple):
    scores: np.ndarray  # (models, nodes, classes), in the order of `BaseModels.list_names`
    support: np.ndarray  # (nodes, columns): how many labels are near each node

    def take(self, indices: np.ndarray) -> BaseOutputs:
        return BaseOutputs(self.scores.take(indices, axis=1), self.support[indices])


class BaseModels(NamedTuple):
    propagation: Propagation
    table_weights: np.ndarray
    term_ridge: learners.TermRidge | None
    svm_weights: np.ndarray | None
    label_indices: list[IVFIndex]  # for each of `Table.list_search_spaces`; empty in a large network
    label_values: np.ndarray

    def list_names(self, operator_count: int) -> list[str]:
        names = ["adjacent"] * operator_count + ["shared"] * operator_count
        names += ["propagated"] * len(self.propagation.hop_counts) + ["similar"] * (2 * len(self.label_indices))
        names += ["table"] * len(self.table_weights) + ["terms"] * (self.term_ridge is not None)
        return names + ["svm"] * (self.svm_weights is not None)

    def send_messages(self, context: Context, labels: KnownLabels) -> None:
        self.propagation.send_messages(context.graph, labels, context.messages)
        if ridge := self.term_ridge:
            scores = ridge.project(context.messages.select_senders(context.inputs.sparse), ridge.neighbour_weights)
            context.messages.send_selected("terms", scores, len(context.vectors))

    def compute_outputs(self, context: Context, rows: np.ndarray, table: Table, columns: np.ndarray) -> BaseOutputs:
        """Score `rows`, given their `table` and its linear `columns`."""
        graph, class_count = context.graph, self.label_values.shape[1]
        sums = self.propagation.sum_labels(graph, context.messages, rows)
        scores = [self.propagation.compute_scores(each, i >= 2 * len(graph.operators)) for i, each in enumerate(sums)]
        support = [each[:, -1] for each in sums]
        for index, queries in zip(self.label_indices, table.list_search_spaces(), strict=False):
            weights, cosines = learners.find_similar_labels(index, queries, len(self.label_values))
            for kernel in (weights, 4 * weights.power(3)):  # a wide and a narrow one
                scores.append(self.propagation.compute_scores(self.sum_labels(kernel)))
            support += [cosines, weights.sum(axis=1)]
        scores += [compute_decision_scores(columns, weights) for weights in self.table_weights]
        if ridge := self.term_ridge:
            neighbours = graph.merged.sum_neighbours(context.messages["terms"], rows)
            own = ridge.project(context.inputs.sparse[rows], ridge.own_weights)
            scores.append((own + neighbours / np.sqrt(graph.merged.degrees[rows, None]))[:, :class_count])
        if self.svm_weights is not None:
            scores.append(compute_decision_scores(table.vectors, self.svm_weights))
        return BaseOutputs(np.array(scores, np.float32), np.column_stack(support))

    def sum_labels(self, weights: sp.csr_array) -> np.ndarray:
        """Return `weights` (nodes, labels) times the labels, and a last column with the sum of the weights."""
        used, columns = np.unique(weights.indices, return_inverse=True)
        compact = sp.csr_array((weights.data, columns, weights.indptr), (weights.shape[0], len(used)))
        return np.column_stack([compact @ self.label_values[used].astype(np.float32), weights.sum(axis=1)])

    @classmethod
    def cross_fit(
        cls,
        context: Context,
        labels: KnownLabels,
        folds: np.ndarray,
        table: Table,
        columns: np.ndarray,
        unlabelled_rows: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[BaseModels, BaseOutputs]:
        """Return the models fitted on all `labels`, whose messages are added to `context`, and out-of-fold outputs.

        A node's outputs come from models, and from a propagation, that had no label of its fold. Those of fold -1,
        which is never held out, are zero. `table` and its linear `columns` have a row for each label.
        """
        propagation = Propagation.from_graph(context.graph, labels)
        table_trainer = learners.TableRidgeTrainer(columns, table.values.shape[1], labels.values, folds)
        sparse = context.inputs.sparse
        term_trainer = learners.TermRidgeTrainer(context.graph, sparse, labels) if sparse.nnz else None
        svm = learners.prepare_svm(context.vectors, labels, unlabelled_rows)
        query_count = len(labels.rows) + len(unlabelled_rows)
        indices = [learners.build_label_index(space, query_count, rng) for space in table.list_search_spaces()]

        def fit_models(visible: np.ndarray, messages: Messages) -> BaseModels:
            models = cls(
                propagation,
                table_trainer.fit(visible),
                term_trainer.fit(visible) if term_trainer and len(term_trainer.columns) else None,
                svm.fit(np.flatnonzero(visible)) if svm else None,
                [learners.restrict_index(index, visible) for index in indices if index],
                labels.values,
            )
            models.send_messages(context._replace(messages=messages), labels.take(visible))
            return models

        def run_fold(fold: int) -> tuple[np.ndarray, BaseOutputs]:
            held_out = np.flatnonzero(folds == fold)
            neighbours = np.flatnonzero(np.bincount(context.graph.merged.matrix[labels.rows[held_out]].indices))
            is_local = 2 * len(neighbours) < len(context.vectors)
            fold_context = context._replace(messages=Messages(senders=neighbours if is_local else None))
            models = fit_models(folds != fold, fold_context.messages)
            inputs = labels.rows[held_out], table.take(held_out), columns[held_out]
            return held_out, models.compute_outputs(fold_context, *inputs)

        models, first = fit_models(np.ones(len(folds), bool), context.messages), np.zeros(1, np.intp)
        template = models.compute_outputs(context, labels.rows[first], table.take(first), columns[first])
        outputs = BaseOutputs(*(0 * each for each in template.take(np.zeros(len(folds), np.intp))))
        for held_out, fold_outputs in run_all_jobs(run_fold, np.unique(folds[folds >= 0]).tolist()):
            outputs.scores[:, held_out], outputs.support[held_out] = fold_outputs
        return models, outputs
