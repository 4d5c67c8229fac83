"""A small residual message-passing network, trained on subgraphs with some of the known labels as input."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from nrl_fast.linalg.products import multiply, scale_sparse
from nrl_fast.models.nn.layers import Bias, ForwardResult, L2Normalize, Linear, Module, Relu, Sequential, init_weights
from nrl_fast.models.nn.optimizer import FlatOptimizer
from nrl_fast.tasks.calibration import Task, apply_link
from nrl_fast.tasks.predictor.graph import Graph, Messages
from nrl_fast.tasks.predictor.propagation import KnownLabels

WIDTH, DEPTH = 32, 4
_MAX_OPERATORS = 2  # with more, the network uses the merged graph
_LEARNING_RATE, _WEIGHT_DECAY = 0.02, 0.3
_LABEL_SCALE, _VISIBLE_FRACTION = 3.0, 0.3  # of the training labels that are input in a step; the others are targets
_NOISE_STD = 0.4  # added to the components, relative to their scale
_MIN_BATCH_SIZE, _MIN_RETAINED_FRACTION = 400, 0.9  # of the edges, inside the batches
_WORK_BUDGET = 1.7e10  # multiplications in forward passes
_MIN_EPOCHS, _MAX_EPOCHS, _MIN_STEPS = 15, 60, 400


class _Block(Module):
    """hidden + ReLU(a) * b, where [a, b] is an affine map of the normalised input and of its neighbour sums."""

    def __init__(self, operator_count: int, rng: np.random.Generator) -> None:
        weights = init_weights((operator_count + 1) * WIDTH, 2 * WIDTH, rng) / (operator_count + 1) ** 0.5
        self.affine = Sequential(Linear(weights), Bias(2 * WIDTH))

    def __call__(
        self, hidden: np.ndarray, matrices: list[sp.csr_array], transposes: list[sp.csr_array]
    ) -> ForwardResult:
        normalized, normalize_backward = L2Normalize()(hidden)
        inputs = np.hstack([normalized, *(multiply(matrix, normalized) for matrix in matrices)]) * WIDTH**0.5
        outputs, affine_backward = self.affine(inputs)
        gates, values = np.maximum(outputs[:, :WIDTH], 0), outputs[:, WIDTH:] * 0.5

        def backward(gradient: np.ndarray) -> np.ndarray:
            output_gradient = np.hstack([gradient * values * (gates > 0), gradient * gates * 0.5])
            own, *parts = np.hsplit(affine_backward(output_gradient) * WIDTH**0.5, len(matrices) + 1)
            return gradient + normalize_backward(sum(map(multiply, transposes, parts, strict=True), own))

        return hidden + gates * values, backward


class MessagePassingModule(Module):
    def __init__(self, input_count: int, class_count: int, operator_count: int, rng: np.random.Generator) -> None:
        self.input = Linear(rng.standard_normal((input_count, WIDTH)) / 12)
        self.activation = Sequential(Bias(WIDTH), Relu())
        self.blocks = [_Block(operator_count, rng) for _ in range(DEPTH)]
        self.output = Sequential(L2Normalize(), Linear(np.zeros((WIDTH, class_count)), WIDTH**0.5), Bias(class_count))

    def __call__(
        self,
        inputs: np.ndarray,
        matrices: list[sp.csr_array],
        transposes: list[sp.csr_array],
        messages: Messages | None = None,
    ) -> ForwardResult:
        hidden, activation_backward = self.activation(inputs @ self.input.weights.value)
        backward_functions = []
        for index, block in enumerate(self.blocks):
            hidden = hidden if messages is None else messages.send(f"layer {index}", hidden)
            hidden, block_backward = block(hidden, matrices, transposes)
            backward_functions.append(block_backward)
        scores, output_backward = self.output(hidden)

        def backward(gradient: np.ndarray) -> None:
            gradient = output_backward(gradient)
            for block_backward in reversed(backward_functions):
                gradient = block_backward(gradient)
            self.input.weights.gradient += inputs.T @ activation_backward(gradient)

        return scores, backward


class TrainingPlan(NamedTuple):
    order: np.ndarray  # of the nodes, in which most edges join nearby ones
    batch_count: int
    epoch_count: int

    @classmethod
    def select(cls, graph: Graph, input_count: int, class_count: int) -> Self | None:
        """Return a plan within the work budget, or None if that allows too few steps."""
        edges, operator_count = graph.merged.matrix, len(_select_matrices(graph))
        node_count = edges.shape[0]
        node_cost = WIDTH * (input_count + 2 * class_count + DEPTH * 2 * WIDTH * (operator_count + 2))
        epoch_count = int(min(_WORK_BUDGET / (node_count * node_cost + 2 * DEPTH * WIDTH * edges.nnz), _MAX_EPOCHS))
        if epoch_count < _MIN_EPOCHS:
            return None
        order, batch_count = reverse_cuthill_mckee(edges, symmetric_mode=True), node_count // _MIN_BATCH_SIZE
        positions = np.argsort(order)
        while batch_count * epoch_count >= _MIN_STEPS:
            batches = positions * batch_count // node_count
            if (
                batches.repeat(np.diff(edges.indptr)) == batches[edges.indices]
            ).sum() >= _MIN_RETAINED_FRACTION * edges.nnz:
                return cls(order, batch_count, epoch_count)
            batch_count = batch_count * 4 // 5
        return None


@dataclass(frozen=True)
class NeuralModel:
    parameters: list[np.ndarray]
    operator_count: int

    @cached_property
    def _module(self) -> MessagePassingModule:
        sizes = len(self.parameters[0]), len(self.parameters[-1]), self.operator_count
        module = MessagePassingModule(*sizes, np.random.default_rng(0))
        for parameter, value in zip(module.parameters(), self.parameters, strict=True):
            parameter.value = value
        return module

    def send_messages(self, graph: Graph, columns: np.ndarray, labels: KnownLabels, messages: Messages) -> np.ndarray:
        """Return the scores of all nodes, which are also the message "neural"."""
        degrees = messages.send("degrees", graph.merged.degrees[:, None])[:, 0]
        matrices, class_count = _normalize_matrices(graph, degrees), len(self.parameters[-1])
        scores = self._module(_append_labels(columns, labels, class_count), matrices, [], messages)[0]
        return messages.send("neural", scores)[:, :class_count]

    @classmethod
    def fit(
        cls,
        graph: Graph,
        columns: np.ndarray,
        noise_scales: np.ndarray,
        labels: KnownLabels,
        groups: np.ndarray,
        task: Task,
        plan: TrainingPlan,
        rng: np.random.Generator,
    ) -> Self:
        """Train with AdamW. Labels with equal `groups` are hidden together, and no label is both input and target."""
        matrices, class_count = _normalize_matrices(graph, graph.merged.degrees), labels.values.shape[1]
        module = MessagePassingModule(columns.shape[1] + class_count + 1, class_count, len(matrices), rng)
        optimizer, label_indices = FlatOptimizer(module.parameters()), np.full(len(columns), -1)
        label_indices[labels.rows] = np.arange(len(labels.rows))
        partitions = []  # two, so that each edge is inside a batch in some epochs
        for shift in (0, len(columns) // plan.batch_count // 2):
            batches = np.array_split(np.roll(plan.order, shift), plan.batch_count)
            partitions.append([(rows, [matrix[rows][:, rows] for matrix in matrices]) for rows in batches])
        transposes = [[[matrix.T.tocsr() for matrix in each] for _, each in batches] for batches in partitions]
        noise = rng.standard_normal((len(columns), columns.shape[1]), np.float32) * (_NOISE_STD * noise_scales)
        for epoch in range(plan.epoch_count):
            is_visible = (rng.random(groups.max() + 1) < _VISIBLE_FRACTION)[groups]
            for step, batch in enumerate(rng.permutation(plan.batch_count)):
                rows, batch_matrices = partitions[epoch % 2][batch]
                batch_rows = np.flatnonzero(label_indices[rows] >= 0)
                batch_labels = KnownLabels(batch_rows, labels.values[indices := label_indices[rows[batch_rows]]])
                hidden, start = batch_labels.take(~is_visible[indices]), rng.integers(len(noise) - len(rows) + 1)
                if not len(hidden.rows):
                    continue
                inputs = columns[rows] + noise[start : start + len(rows)]
                inputs = _append_labels(inputs, batch_labels.take(is_visible[indices]), class_count)
                scores, backward = module(inputs, batch_matrices, transposes[epoch % 2][batch])
                gradient = np.zeros_like(scores)
                gradient[hidden.rows] = apply_link(scores[hidden.rows], task) - hidden.values
                backward(gradient * (plan.batch_count / len(labels.rows)))
                progress = (epoch + (step + 0.5) / plan.batch_count) / plan.epoch_count
                learning_rate = _LEARNING_RATE * min(progress / 0.1, 1, (1 - progress) / 0.6)
                optimizer.step(learning_rate)
                optimizer.values *= 1 - learning_rate * _WEIGHT_DECAY
        return cls([parameter.value.copy() for parameter in module.parameters()], len(matrices))


def _select_matrices(graph: Graph) -> list[sp.csr_array]:
    """Return the operators' matrices if they are few and hold all edges, and otherwise the merged one."""
    matrices = [operator.matrix for operator in graph.operators]
    return matrices if 0 < len(matrices) <= _MAX_OPERATORS and graph.is_covered else [graph.merged.matrix]


def _normalize_matrices(graph: Graph, degrees: np.ndarray) -> list[sp.csr_array]:
    return [scale_sparse(matrix, degrees**-0.5, degrees**-0.5) for matrix in _select_matrices(graph)]


def _append_labels(columns: np.ndarray, labels: KnownLabels, class_count: int) -> np.ndarray:
    """Append the known labels, and a column that marks their rows."""
    appended = np.zeros((len(columns), class_count + 1), np.float32)
    appended[labels.rows, :-1], appended[labels.rows, -1] = _LABEL_SCALE * labels.values, 1
    return np.hstack([columns, appended])
