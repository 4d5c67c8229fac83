"""Infers vectors for unseen nodes in the space of a fitted model."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes, Column, find_present_rows
from nrl_fast.attributes.products import project
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.products import compute_gram, expand_row_indices, multiply, with_values
from nrl_fast.linalg.rows import (
    compute_inverse_norms,
    compute_row_dots,
    normalize_rows_inplace,
    scale_rows_inplace,
    sum_row_squares,
)
from nrl_fast.linalg.sampling import sample_indices
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather

_SAMPLE_SIZE = 20_000  # nodes on which the regression is fitted
_RIDGE = 0.01  # times the mean variance
_RESIDUAL_WEIGHT, _RESIDUAL_RIDGE = 0.3, 0.25  # a word of one node absorbs about a sixth of that node's residual
_EXTRA_ITERATIONS = 8  # of propagation, after the last new node has become non-zero
_MAX_HOPS = 200  # from a known vector or attribute


class RegressionSample(NamedTuple):
    """The nodes on which the regression is fitted, with a copy of their attributes before training rescales them."""

    rows: np.ndarray
    attributes: Attributes
    group_of_column: np.ndarray  # the index of each column's feature group

    @classmethod
    def from_attributes(
        cls, attributes: RowPartitionedMatrix[Attributes], columns: list[Column], rng: np.random.Generator
    ) -> Self:
        """Sample up to `_SAMPLE_SIZE` of the nodes that have attributes."""
        rows = mapped.find_nonzero(
            find_present_rows(attributes), lambda count: sample_indices(count, _SAMPLE_SIZE, rng)
        )
        return cls(rows, attributes[rows], np.unique([column.group for column in columns], return_inverse=True)[1])


@dataclass(frozen=True)
class InductiveEncoder:
    """Embeds a node with attributes x as `length` * normalize(p + `neighbour_weight` * sum of its unit neighbours).

    p = x @ `attribute_map`, divided by max(its norm, `prediction_norm`).
    """

    attribute_map: np.ndarray  # attribute columns x dimensions
    neighbour_weight: float
    median_norm: float  # the median norm of the trained vectors
    group_of_column: (
        np.ndarray
    )  # the index of each column's feature group; each group of a row is normalised separately
    prediction_norm: float  # the mean norm of p in training; boilerplate predicts a far smaller one, and so weighs less
    weight_exponent: float  # the exponent of the edge weights

    @classmethod
    def fit(
        cls,
        vectors: RowPartitionedMatrix,
        sample: RegressionSample,
        basis: np.ndarray | None,
        decay: float,
        power: float,
    ) -> Self:
        """Fit a ridge regression from the attributes, projected on `basis` (columns x rank), to the unit vectors."""
        norms = np.linalg.norm(vectors[:: 1 + len(vectors) // _SAMPLE_SIZE], axis=1)
        median_norm, groups = float(np.median(norms[norms > 0])) if norms.any() else 1.0, sample.group_of_column
        if basis is None:
            return cls(np.zeros((len(groups), vectors.shape[1]), np.float32), 1.0, median_norm, groups, 0.0, power)
        inputs, targets = _normalize_groups(sample.attributes, groups), normalize_rows_inplace(vectors[sample.rows])
        reduced = gather(project(inputs, basis))
        coefficients = fit_ridge(reduced, targets, _RIDGE)
        attribute_map, predicted = multiply(basis, coefficients), multiply(reduced, coefficients)
        # The basis barely spans rare words, so each word also absorbs a fraction of the residuals of its nodes.
        by_word = inputs.sparse.T.tocsr()
        step_sizes = _RESIDUAL_WEIGHT / (sum_row_squares(by_word).astype(np.float32) + _RESIDUAL_RIDGE)
        attribute_map[: len(step_sizes)] += step_sizes[:, None] * multiply(by_word, targets - predicted)
        prediction_norm = float(np.linalg.norm(predicted, axis=1).mean())
        return cls(attribute_map, max(decay, 0.01) / (1.25 - decay), median_norm, groups, prediction_norm, power)

    def infer(self, attributes: Attributes, edges: sp.csr_array, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return vectors for the nodes `rows`, iterating over the edges among them.

        `attributes` and `edges` (len(rows) x nodes) have one row for each. `vectors` holds those of all other nodes.
        """
        predicted, edges = self.predict_from_attributes(attributes), self.weight_edges(edges)
        known_rows, inner_edges = np.setdiff1d(edges.indices, rows), edges[:, rows]
        constant = predicted + edges[:, known_rows] @ normalize_rows_inplace(vectors[known_rows])
        directions, nonzero_count, extra_iterations = normalize_rows_inplace(constant.copy()), 0, 0
        for _ in range(_MAX_HOPS if inner_edges.nnz else 0):
            directions = normalize_rows_inplace(constant + inner_edges @ directions)
            previous_count, nonzero_count = nonzero_count, int(directions.any(axis=1).sum())
            extra_iterations += nonzero_count == previous_count
            if extra_iterations == _EXTRA_ITERATIONS:
                break
        return np.float32(self.median_norm) * directions

    def predict_from_attributes(self, attributes: Attributes) -> np.ndarray:
        """Return p for each row of `attributes`."""
        inputs, sparse_count = _normalize_groups(attributes, self.group_of_column), attributes.sparse.shape[1]
        # SciPy's products: for a few rows they take less time than loading a kernel.
        predicted = inputs.sparse @ self.attribute_map[:sparse_count] + inputs.dense @ self.attribute_map[sparse_count:]
        squared_norms = np.maximum(compute_row_dots(predicted, predicted), self.prediction_norm**2)
        return predicted * compute_inverse_norms(squared_norms)[:, None]

    def weight_edges(self, edges: sp.csr_array) -> sp.csr_array:
        """Scale each row of `edges` to a mean of `neighbour_weight`, so that other rows do not affect it."""
        edges = build_transition_matrix(with_values(edges, edges.data**self.weight_exponent))
        return scale_rows_inplace(edges, self.neighbour_weight * np.diff(edges.indptr))


def fit_ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the coefficients (inputs, targets), with a ridge of `penalty` times the inputs' mean sum of squares."""
    covariance = compute_gram(inputs, inputs)
    ridge = (penalty * covariance.trace() / len(covariance) + 1e-12) * np.eye(len(covariance))
    return np.linalg.solve(covariance + ridge, compute_gram(inputs, targets))


def _normalize_groups(attributes: Attributes, group_of_column: np.ndarray) -> Attributes:
    """Return a copy in which each feature group of each row has an L2 norm of 1."""
    sparse, dense, sparse_count = attributes.sparse, attributes.dense, attributes.sparse.shape[1]
    membership = np.eye(group_of_column.max(initial=0) + 1, dtype=np.float32)[group_of_column]
    factors = compute_inverse_norms(sparse.power(2) @ membership[:sparse_count] + dense**2 @ membership[sparse_count:])
    values = sparse.data * factors[expand_row_indices(sparse), group_of_column[sparse.indices]]
    return Attributes(with_values(sparse, values), dense * factors[:, group_of_column[sparse_count:]])
