"""Features from the known labels of a node's neighbours, at one hop, two hops and over the whole graph."""

from typing import NamedTuple

import numpy as np

from nrl_fast.kernels.rows import allocate_aligned_zeros, get_padded_dimension
from nrl_fast.linalg.products import accumulate_product, multiply
from nrl_fast.tasks.predictor.graph import Graph, Messages

_DAMPING_FACTOR = 0.9
_NEAR_HOPS, _MAX_HOPS = 2, 16
_WORK_BUDGET = 8e8  # multiplications in one propagation
_PSEUDO_COUNT = 0.5  # of the mean label, which is added to each neighbourhood's labels
_MIN_PROBABILITY = 0.03  # added before the logarithm


class KnownLabels(NamedTuple):
    rows: np.ndarray
    values: np.ndarray  # (rows, classes): booleans, or standardised numbers

    def take(self, indices: np.ndarray) -> KnownLabels:
        return KnownLabels(self.rows[indices], self.values[indices])


class Propagation(NamedTuple):
    """Each message has a column for each class, and a last one for the total weight of the labels."""

    priors: np.ndarray  # the mean of each column of the labels
    is_numeric: bool
    hop_counts: list[int]

    @classmethod
    def from_graph(cls, graph: Graph, labels: KnownLabels) -> Propagation:
        matrix = graph.merged.matrix
        hop_cost = (matrix.nnz + 2 * matrix.shape[0]) * get_padded_dimension(labels.values.shape[1] + 1)
        hop_count = int(min(_WORK_BUDGET // hop_cost, _MAX_HOPS))
        hop_counts = [_NEAR_HOPS, hop_count] if hop_count > 3 * _NEAR_HOPS else [hop_count] * (hop_count >= _NEAR_HOPS)
        return cls(labels.values.mean(axis=0).astype(np.float32), labels.values.dtype != bool, hop_counts)

    def expand_labels(self, labels: KnownLabels, node_count: int) -> np.ndarray:
        """Return the message "labels", which is zero for a node without a label."""
        class_count = len(self.priors)
        expanded = allocate_aligned_zeros(node_count, get_padded_dimension(class_count + 1))
        expanded[labels.rows, :class_count], expanded[labels.rows, class_count] = labels.values, 1
        return expanded

    def send_messages(self, graph: Graph, labels: KnownLabels, messages: Messages) -> None:
        matrix = graph.merged.matrix
        messages.arrays["labels"] = seeds = self.expand_labels(labels, matrix.shape[0])
        for index, operator in enumerate(graph.operators):
            sums = multiply(messages.select_senders(operator.transposed), seeds)
            sums /= sums[:, len(self.priors), None] + 1
            messages.send_selected(f"shared {index}", sums, len(seeds))
        # Label propagation (Zhu and Ghahramani, 2002): labelled and boundary nodes are clamped.
        coefficients = np.zeros((len(seeds), 3), np.float32)
        coefficients[:, 0] = _DAMPING_FACTOR / graph.merged.degrees
        coefficients[labels.rows] = coefficients[messages.boundary_rows] = 0, 1, 0
        for hop_count in self.hop_counts:
            name = f"propagated {hop_count}"
            current = clamped = messages.send(name, seeds.copy() if len(messages.boundary_rows) else seeds)
            buffers = [allocate_aligned_zeros(*seeds.shape) for _ in range(2)]
            for hop in range(hop_count):
                accumulate_product(matrix, current, clamped, buffers[hop % 2], coefficients)
                current = buffers[hop % 2]
            messages.send(name, current)

    def sum_labels(self, graph: Graph, messages: Messages, rows: np.ndarray) -> list[np.ndarray]:
        """Return label sums for `rows`: at one hop by operator, at two hops by operator, and for each hop count."""
        sums = [operator.sum_neighbours(messages["labels"], rows) for operator in graph.operators]
        sums += [each.sum_neighbours(messages[f"shared {index}"], rows) for index, each in enumerate(graph.operators)]
        sums += [graph.merged.sum_neighbours(messages[f"propagated {count}"], rows) for count in self.hop_counts]
        return [each[:, : len(self.priors) + 1] for each in sums]

    def compute_scores(self, sums: np.ndarray, is_distant: bool = False) -> np.ndarray:
        """Return the smoothed mean label of `sums`: for classes, as the logarithm of its ratio to the prior."""
        pseudo_count = _PSEUDO_COUNT * (0.02 if is_distant else 1)
        means = (sums[:, :-1] + pseudo_count * self.priors) / (sums[:, -1:] + pseudo_count)
        return means if self.is_numeric else np.log((means + _MIN_PROBABILITY) / (self.priors + _MIN_PROBABILITY))
