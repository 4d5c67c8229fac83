"""Layers that process the whole graph with sparse matrix products."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.products import compute_dots_at_entries, expand_row_indices, with_values
from nrl_fast.models.nn.layers import ForwardResult, Layer, Parameter, init_weights


class AttentionDiffusion(Layer):
    """Compute the sum over t of thetas[t] Gamma^t @ inputs (eq. 6-8), for `inputs` of nodes x `dimension`.

    Gamma[i, j] is the softmax over i's neighbours of ReLU(mu . [inputs[i], inputs[j]]), with `mu` learned. Only the
    sparsity pattern of `graph` is used, and every node must have a self-loop.
    """

    def __init__(
        self, graph: sp.csr_array, dimension: int, thetas: tuple[float, ...], rng: np.random.Generator
    ) -> None:
        self.graph, self.rows, self.thetas = graph, expand_row_indices(graph), thetas
        self.mu = Parameter(init_weights(2, dimension, rng))

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        source_scores, target_scores = self.mu.value @ inputs.T
        logits = np.maximum(source_scores[self.rows] + target_scores[self.graph.indices], 0)
        weights = np.exp(logits - self._reduce_rows(np.maximum, logits))
        gamma = with_values(self.graph, weights / self._reduce_rows(np.add, weights))
        partial_sums = [self.thetas[-1] * inputs]  # Horner's rule, from the farthest hop inwards
        for theta in self.thetas[-2::-1]:
            partial_sums.append(gamma @ partial_sums[-1] + theta * inputs)

        def backward(gradient: np.ndarray) -> np.ndarray:
            input_gradient, edge_gradient = self.thetas[0] * gradient, np.zeros_like(gamma.data)
            for theta, partial_sum in zip(self.thetas[1:], partial_sums[-2::-1], strict=True):
                edge_gradient += compute_dots_at_entries(gamma, gradient, partial_sum)
                gradient = gamma.T @ gradient
                input_gradient += theta * gradient
            logit_gradient = (
                gamma.data * (edge_gradient - self._reduce_rows(np.add, edge_gradient * gamma.data)) * (logits > 0)
            )
            logit_gradient_matrix = with_values(gamma, logit_gradient)
            endpoint_gradient = np.stack([logit_gradient_matrix.sum(axis=1), logit_gradient_matrix.sum(axis=0)])
            self.mu.gradient += endpoint_gradient @ inputs
            return input_gradient + endpoint_gradient.T @ self.mu.value

        return partial_sums[-1], backward

    def _reduce_rows(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce `values`, one per stored entry, within each row, and return each entry's row result."""
        return reduce.reduceat(values, self.graph.indptr[:-1])[self.rows]


class GraphEncoder(Layer):
    """Map node indices to vectors: mixing_matrix[nodes] @ body(adjacency @ weights).

    `mixing_matrix` adds the mean of each node's geometric neighbours (eq. 10). It starts as the identity, and training
    replaces it periodically.
    """

    def __init__(self, adjacency: sp.csr_array, weights: np.ndarray, body: Layer) -> None:
        self.adjacency, self.weights, self.body = adjacency, Parameter(weights), body
        self.mixing_matrix = sp.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")

    def encode_unmixed(self) -> ForwardResult:
        return self.body(self.adjacency @ self.weights.value)

    def __call__(self, nodes: np.ndarray) -> ForwardResult:
        hidden, body_backward = self.encode_unmixed()
        mixing = self.mixing_matrix[nodes]

        def backward(gradient: np.ndarray) -> None:
            self.weights.gradient += self.adjacency.T @ body_backward(mixing.T @ gradient)

        return mixing @ hidden, backward
