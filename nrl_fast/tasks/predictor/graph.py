"""The network as sparse operators, and the messages that nodes send through them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.data.relations import Relation
from nrl_fast.kernels.rows import allocate_aligned_zeros, pad_columns
from nrl_fast.linalg.products import compute_row_sums, multiply, scale_sparse

MAX_EDGE_SETS = 6  # with operators of their own. All relations are also in `Graph.merged`.
_MAX_SELECTION_COLUMNS = 15
_MIN_WEIGHT = 1e-6


class EdgeSet(NamedTuple):
    """The edges of one relation in one direction."""

    relation: str
    direction: str  # "outgoing", "incoming" or "both"


@dataclass(frozen=True, eq=False)
class Operator:
    """Row i of `matrix` has the weights of node i's neighbours, and `transposed` is its transpose."""

    matrix: sp.csr_array
    transposed: sp.csr_array

    @cached_property
    def degrees(self) -> np.ndarray:
        """The row sums, with 1 in place of 0."""
        sums = compute_row_sums(self.matrix)
        return np.where(sums > 0, sums, 1)

    def sum_neighbours(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return multiply(self.matrix[rows], values)

    def average_neighbours(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted mean of the neighbours' `values` for `rows` or all nodes, and 0 without neighbours."""
        if rows is None:
            return multiply(scale_sparse(self.matrix, 1 / self.degrees), values)
        return self.sum_neighbours(values, rows) / self.degrees[rows, None]


@dataclass(frozen=True, eq=False)
class Graph:
    operators: list[Operator]  # one for each selected `EdgeSet`
    merged: Operator  # all relations, in both directions
    is_covered: bool  # whether `operators` has every relation in each of its directions

    @classmethod
    def build(cls, relations: Sequence[Relation], edge_sets: Sequence[EdgeSet], weight_scale: float) -> Self:
        """Return the operators of `relations`, in which a weight w becomes asinh(w / `weight_scale`) / asinh(1)."""

        def build_matrices(selected: Sequence[Relation]) -> tuple[sp.csr_array, sp.csr_array]:
            arrays = ((each.edges.data, *each.edges.coords) for each in selected)
            weights, *coordinates = map(np.concatenate, zip(*arrays, strict=True))
            weights = np.arcsinh(weights / np.float64(weight_scale)) / np.arcsinh(1)
            matrix = sp.csr_array((weights.clip(_MIN_WEIGHT).astype(np.float32), coordinates), selected[0].edges.shape)
            return matrix, matrix.T.tocsr()

        all_matrices = build_matrices(relations)
        merged, operators = Operator(*2 * [all_matrices[0] + all_matrices[1]]), []
        for name, direction in edge_sets:
            selected = [relation for relation in relations if relation.name == name]
            forward, backward = all_matrices if len(relations) == 1 else build_matrices(selected)
            if direction == "both":
                forward = backward = merged.matrix if len(relations) == 1 else forward + backward
            operators.append(Operator(backward, forward) if direction == "incoming" else Operator(forward, backward))
        direction_count = sum(1 + (each.directed or each.source != each.target) for each in relations)
        return cls(operators, merged, len(operators) == direction_count)


def list_relations(network: Network) -> tuple[Relation, ...]:
    """Return the relations of `network`, or its edges as one relation without a name."""
    if network.relations:
        return network.relations
    edges = network.adjacency.tocoo() if network.directed else sp.triu(network.adjacency, format="coo")
    return (Relation("", "", "", edges, network.directed),)


def select_edge_sets(
    relations: Sequence[Relation], rows: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> list[EdgeSet]:
    """Return the edge sets in which the labelled `rows` have neighbours: at most `MAX_EDGE_SETS`.

    If there are more, those are selected in which the labels of nodes that are adjacent, or that share a neighbour,
    are most strongly correlated.
    """
    labelled_index = np.full(relations[0].edges.shape[0], -1, np.int32)
    labelled_index[rows] = np.arange(len(rows))
    matrices: dict[EdgeSet, tuple[np.ndarray, ...]] = {}
    for name, source, target, edges, directed, _ in relations:
        outgoing, incoming = (
            (labelled_index[near][is_labelled], far[is_labelled])
            for near, far in (edges.coords, edges.coords[::-1])
            for is_labelled in [labelled_index[near] >= 0]
        )
        directions = {"outgoing": outgoing, "incoming": incoming}
        if not directed and source == target:
            directions = {"both": tuple(map(np.append, outgoing, incoming, strict=True))}
        matrices |= {EdgeSet(name, direction): pairs for direction, pairs in directions.items() if len(pairs[0])}
    if len(matrices) <= MAX_EDGE_SETS:
        return list(matrices)
    signal = (targets - targets.mean(axis=0)).astype(np.float32)
    if signal.shape[1] > _MAX_SELECTION_COLUMNS:
        signal = signal @ rng.standard_normal((signal.shape[1], _MAX_SELECTION_COLUMNS), np.float32)

    def measure_correlation(edge_set: EdgeSet) -> float:
        indices, neighbours = matrices[edge_set]
        distinct, columns = np.unique(neighbours, return_inverse=True)
        matrix = sp.csr_array((np.ones(len(indices), np.float32), (indices, columns)), (len(rows), len(distinct)))
        adjacent = matrix @ (signal[labelled_index[distinct]] * (labelled_index[distinct, None] >= 0))
        sharing = matrix @ (matrix.T @ signal) - matrix.sum(axis=1)[:, None] * signal
        units = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-3) for each in (adjacent, sharing))
        return max(np.linalg.norm(signal.T @ unit) / (np.linalg.norm(unit) + 1) for unit in units)

    return sorted(matrices, key=measure_correlation, reverse=True)[:MAX_EDGE_SETS]


@dataclass(frozen=True)
class Messages:
    """Named matrices with a row for each node, which its neighbours aggregate. A fitted model stores them.

    In a subgraph, the `boundary_rows` lack some of their edges. Their messages are therefore not computed, but copied
    from the rows `stored_rows` of `stored`. So a prediction needs no node that is more than one hop away.
    """

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    stored: dict[str, np.ndarray] = field(default_factory=dict)
    boundary_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    stored_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    senders: np.ndarray | None = None  # if not None, `send_selected` leaves the other rows zero

    def send(self, name: str, values: np.ndarray) -> np.ndarray:
        """Record and return `values`, padded for the sparse products, with the boundary rows replaced in place."""
        self.arrays[name] = values = pad_columns(values)
        if len(self.boundary_rows):
            values[self.boundary_rows] = self.stored[name][self.stored_rows]
        return values

    def select_senders(self, matrix: sp.csr_array) -> sp.csr_array:
        return matrix if self.senders is None else matrix[self.senders]

    def send_selected(self, name: str, values: np.ndarray, node_count: int) -> None:
        """Send `values`, which has the rows of `select_senders`."""
        if self.senders is not None:
            selected, values = values, allocate_aligned_zeros(node_count, values.shape[1])
            values[self.senders] = selected
        self.send(name, values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]
