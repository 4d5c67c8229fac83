"""The base learners: ridge regressions on the table and on the words, an SVM and nearest neighbours on the vectors.

Each trainer prepares its design once, and `fit(visible)` uses only the labels that the mask `visible` selects.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from nrl_fast.attributes.counts import count_document_frequencies
from nrl_fast.kernels.rows import get_padded_dimension, pad_columns
from nrl_fast.linalg.ivf import IVFIndex
from nrl_fast.linalg.products import multiply, scale_sparse
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.tasks.predictor.graph import Graph
from nrl_fast.tasks.predictor.propagation import KnownLabels
from nrl_fast.tasks.svm import MAX_PSEUDO_LABELS, SelfTrainingSvm

_TABLE_PENALTIES = ((30.0, 30.0), (1000.0, 1000.0), (1.0, 1e5))  # on a node's own values, and on the other columns
_TERM_PENALTY, _TERM_ITERATIONS = 1.0, 10
_TERM_BUDGET = 4e7  # multiplications in one product with the design
_MIN_TERM_ROWS, _MAX_TERM_WEIGHTS = 500, 10_000_000
_MAX_SVM_TARGETS = 40_000  # labelled nodes times classes; with more labels, the other learners are as good
_NEIGHBOUR_COUNT, _PROBE_COUNT = 16, 8
_SEARCH_BUDGET, _MIN_CANDIDATES, _MAX_CANDIDATES = 3e7, 1000, 3000  # pairs of vectors: in all, and for one query


class TableRidgeTrainer:
    """Ridge regressions with several penalties, from the Gram matrices of the folds."""

    def __init__(self, columns: np.ndarray, value_count: int, targets: np.ndarray, folds: np.ndarray) -> None:
        self.folds, self.value_count, self.moments = folds, value_count, {}
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            design = np.hstack([columns[rows], np.ones((len(rows), 1), np.float32)])
            self.moments[fold] = np.hstack(
                [design.T @ design, design.T @ targets[rows].astype(np.float32)], dtype=float
            )

    def fit(self, visible: np.ndarray) -> np.ndarray:
        """Return weights of shape (penalties, classes, columns + 1), with the intercept last."""
        moments = np.sum([self.moments[fold] for fold in np.unique(self.folds[visible])], axis=0)
        gram, products = np.hsplit(moments, [len(moments)])
        counts = self.value_count, len(gram) - 1 - self.value_count, 1
        scale = 1 + 1e-7 * gram.trace()  # keeps the penalties above the rounding errors
        penalties = (scale * np.repeat([*pair, 0], counts) for pair in _TABLE_PENALTIES)
        factors = (scipy.linalg.cho_factor(gram + np.diag(each)) for each in penalties)
        return np.array([scipy.linalg.cho_solve(factor, products).T for factor in factors], np.float32)


class TermRidge(NamedTuple):
    """A linear model of a node's sparse `columns`, and of their sum over its neighbours divided by sqrt(degree)."""

    columns: np.ndarray
    own_weights: np.ndarray  # (columns, padded classes)
    neighbour_weights: np.ndarray

    def project(self, sparse: sp.csr_array, weights: np.ndarray) -> np.ndarray:
        return multiply(sparse[:, self.columns], weights)


class TermRidgeTrainer:
    """Ridge regression on sparse columns, by conjugate gradients on the dual problem."""

    def __init__(self, graph: Graph, sparse: sp.csr_array, labels: KnownLabels) -> None:
        padded_count, entry_counts = get_padded_dimension(labels.values.shape[1]), np.diff(sparse.indptr)
        edges = graph.merged.matrix[labels.rows]
        costs = np.minimum(edges.sign() @ entry_counts, sparse.shape[1] / 3) + entry_counts[labels.rows] + 1
        row_count = max(int((costs.cumsum() <= _TERM_BUDGET / padded_count).sum()), min(len(costs), _MIN_TERM_ROWS))
        self.labels = labels = labels.take(np.arange(row_count))
        own = sparse[labels.rows]
        neighbours = scale_sparse(edges[:row_count], graph.merged.degrees[labels.rows] ** -0.5) @ sparse
        frequency = count_document_frequencies(own) + count_document_frequencies(neighbours)
        column_count = min(int(np.count_nonzero(frequency)), _MAX_TERM_WEIGHTS // padded_count)
        self.columns = np.sort(np.argsort(-frequency, kind="stable")[:column_count])
        # Neighbours with the same words add up to long rows, which would slow the convergence.
        self.neighbour_scale = np.float32(min(1, np.sqrt(row_count / (neighbours.data @ neighbours.data + 1e-9))))
        self.design = sp.hstack([own[:, self.columns], self.neighbour_scale * neighbours[:, self.columns]], "csr")

    def fit(self, visible: np.ndarray) -> TermRidge:
        rows = np.flatnonzero(visible[: len(self.labels.rows)])
        design, targets = self.design[rows], self.labels.values[rows].astype(np.float32)
        transposed, residual = design.T.tocsr(), pad_columns(targets - targets.sum(axis=0) / max(len(rows), 1))
        solution, direction, squares = np.zeros_like(residual), residual.copy(), np.square(residual).sum(axis=0)
        for _ in range(_TERM_ITERATIONS):
            product = multiply(design, multiply(transposed, direction)) + _TERM_PENALTY * direction
            step = squares / (np.einsum("ij,ij->j", direction, product) + 1e-20)
            solution += step * direction
            residual -= step * product
            previous, squares = squares, np.einsum("ij,ij->j", residual, residual)
            direction = residual + squares / (previous + 1e-20) * direction
        own_weights, neighbour_weights = np.vsplit(multiply(transposed, solution), 2)
        return TermRidge(self.columns, own_weights, self.neighbour_scale * neighbour_weights)


def prepare_svm(vectors: np.ndarray, labels: KnownLabels, unlabelled_rows: np.ndarray) -> SelfTrainingSvm | None:
    """Return the classifier of `predict` on vectors, or None for a regression or many labels."""
    if labels.values.dtype != bool or labels.values.size > _MAX_SVM_TARGETS:
        return None
    rows = np.append(labels.rows, unlabelled_rows[:MAX_PSEUDO_LABELS])
    multi_label = bool(labels.values.sum() > len(labels.rows))
    return SelfTrainingSvm(normalize_rows_inplace(vectors[rows]), sp.csr_array(labels.values), multi_label)


def build_label_index(vectors: np.ndarray, query_count: int, rng: np.random.Generator) -> IVFIndex | None:
    """Index the labelled nodes' `vectors`. Return None if `query_count` searches would exceed the budget."""
    candidate_count = min(_SEARCH_BUDGET / query_count, _MAX_CANDIDATES)
    if candidate_count < min(_MIN_CANDIDATES, len(vectors)):
        return None
    cluster_count = 1 if candidate_count >= len(vectors) else int(_PROBE_COUNT * len(vectors) / candidate_count)
    index = IVFIndex.build(vectors, np.arange(len(vectors)), cluster_count, rng)
    return replace(index, probe_count=min(_PROBE_COUNT, cluster_count))


def restrict_index(index: IVFIndex, visible: np.ndarray) -> IVFIndex:
    mask = visible[index.row_indices]
    offsets = np.cumulative_sum(mask, include_initial=True)[index.offsets]
    return replace(index, offsets=offsets, row_indices=index.row_indices[mask], unit_vectors=index.unit_vectors[mask])


def find_similar_labels(index: IVFIndex, unit_vectors: np.ndarray, label_count: int) -> tuple[sp.csr_array, np.ndarray]:
    """Return the (queries, labels) matrix with weights that fall with the rank, and each query's highest cosine."""
    count, shape = min(_NEIGHBOUR_COUNT, len(index.row_indices)), (len(unit_vectors), label_count)
    _, indices, cosines = index.search(unit_vectors, count, sp.csr_array(shape, dtype=np.float32))
    cosines = cosines.reshape(len(unit_vectors), count)
    # A linear kernel whose bandwidth is the distance of the last neighbour.
    distances = np.sqrt(np.maximum(1 - cosines, 1e-6))
    weights = (1.05 - distances / distances[:, -1:]).astype(np.float32) * unit_vectors.any(axis=1, keepdims=True)
    return sp.csr_array((weights.ravel(), indices, np.arange(shape[0] + 1) * count), shape), cosines[:, 0]
