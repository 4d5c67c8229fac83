"""The table of each node's own columns, its graph statistics, and their aggregates over its neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nrl_fast.attributes.edge_statistics import compute_edge_statistics
from nrl_fast.attributes.graph_features import compute_role_features
from nrl_fast.attributes.numeric import compute_rank_scale, sample_evenly
from nrl_fast.data.network import Network
from nrl_fast.kernels.extremes import update_neighbour_extremes
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.models.edges import symmetrize_adjacency
from nrl_fast.tasks.predictor.graph import Graph, Messages
from nrl_fast.tasks.predictor.inputs import MAX_MAGNITUDE, NodeInputs

_MAX_EDGE_COLUMNS = 96
_TREE_COMPONENTS, _TREE_DIMENSIONS = 24, 24  # of those components, and of the vectors, that the trees see
_AGGREGATE_COLUMNS, _MIN_AGGREGATED, _MAX_AGGREGATED = 144, 16, 48  # means over all operators, and over each
_ROLE_NAMES = ("degree", "clustering", "reciprocity")  # those that need no edge beyond a node's neighbours
_MAX_ROLE_NODES = 300_000  # a larger network gets only the degree
_RANK_LEVELS = np.linspace(0, 1, 33)
_COMPONENT_WEIGHT = 0.7  # relative to the vectors, in the search for similar nodes
_SAMPLE_SIZE = 10_000


class Table(NamedTuple):
    """The label-free columns of some nodes."""

    values: np.ndarray  # named by `TableEncoder.names`, in the user's units
    own: np.ndarray  # the standardised ranks of `values`, then the components
    aggregates: np.ndarray  # named by `TableEncoder.list_aggregates`
    vectors: np.ndarray  # of unit length

    def take(self, indices: np.ndarray) -> Table:
        return Table(*(matrix[indices] for matrix in self))

    def list_search_spaces(self) -> list[np.ndarray]:
        """Return the unit rows by which similar nodes are found: the vectors, and those beside any components."""
        components = normalize_rows_inplace(self.own[:, self.values.shape[1] :].copy())
        if not components.shape[1]:
            return [self.vectors]
        return [self.vectors, normalize_rows_inplace(np.hstack([self.vectors, _COMPONENT_WEIGHT * components]))]


@dataclass(frozen=True)
class TableEncoder:
    """Adds the graph's statistics to `NodeInputs`, replaces values by ranks, and aggregates them over neighbours."""

    role_names: list[str]
    edge_names: list[str]
    names: list[str]  # the roles, the raw columns and the edge statistics
    quantiles: np.ndarray  # (names, `_RANK_LEVELS`)
    means: np.ndarray
    stds: np.ndarray
    component_count: int
    aggregated_count: int  # the first columns of `Table.own`

    @classmethod
    def fit(cls, network: Network, inputs: NodeInputs, raw_names: list[str], graph: Graph) -> tuple[Self, np.ndarray]:
        """Return the encoder, and the `values` of all nodes."""
        role_count = 1 if len(network.ids) > _MAX_ROLE_NODES else len(_ROLE_NAMES)
        roles, statistics = _compute_roles(network, role_count), compute_edge_statistics(network)
        role_names = [name for name in _ROLE_NAMES if name in roles]
        # A column may be both the weight and a feature. The later name is the user's.
        distinct = {hash(column.tobytes()): name for name, column in statistics.items() if name != "degree"}
        edge_names = list(distinct.values())[:_MAX_EDGE_COLUMNS]
        values = _stack_values([roles[name] for name in role_names], inputs, [statistics[name] for name in edge_names])
        quantiles, (means, stds) = np.zeros((values.shape[1], len(_RANK_LEVELS))), np.zeros((2, values.shape[1]))
        for index, column in enumerate(values.T):
            if len(column := column[~np.isnan(column)].astype(np.float64)):
                quantiles[index] = np.quantile(column[sample_evenly(len(column), _SAMPLE_SIZE)], _RANK_LEVELS)
                quantiles[index, [0, -1]] = column.min(), column.max()
                means[index], stds[index] = column.mean(), column.std()
        component_count = inputs.components.shape[1]
        limit = np.clip(_AGGREGATE_COLUMNS // (len(graph.operators) + 1), _MIN_AGGREGATED, _MAX_AGGREGATED)
        aggregated_count = int(min(limit, values.shape[1] + min(component_count, _TREE_COMPONENTS)))
        raw_names = [f"feature {name}" if name.isdecimal() else name for name in raw_names]
        names, stds = role_names + raw_names + edge_names, np.where(stds > 0, stds, 1)
        return cls(role_names, edge_names, names, quantiles, means, stds, component_count, aggregated_count), values

    def compute_values(self, network: Network, inputs: NodeInputs) -> np.ndarray:
        roles = _compute_roles(network, len(self.role_names))
        statistics = compute_edge_statistics(network, self.edge_names)
        return _stack_values([roles[name] for name in self.role_names], inputs, list(statistics.values()))

    def send_messages(self, graph: Graph, values: np.ndarray, inputs: NodeInputs, messages: Messages) -> None:
        count = self.aggregated_count
        values = messages.send("values", values)
        ranks = self._compute_ranks(values[:, : min(count, len(self.names))])
        own = messages.send("own", np.hstack([ranks, inputs.components[:, : count - ranks.shape[1]]]))
        messages.send("neighbours", graph.merged.average_neighbours(own))

    def build_table(
        self, graph: Graph, inputs: NodeInputs, vectors: np.ndarray, messages: Messages, rows: np.ndarray
    ) -> Table:
        count, values = self.aggregated_count, messages["values"][rows, : len(self.names)]
        aggregates = [operator.average_neighbours(messages["own"], rows) for operator in graph.operators]
        aggregates.append(graph.merged.average_neighbours(messages["neighbours"], rows))
        aggregates = [means[:, :count] for means in aggregates]
        for operator in graph.operators:
            matrix = operator.matrix[rows]
            minima, maxima = (np.full((len(rows), self._count_extremes(graph)), bound, np.float32) for bound in (9, -9))
            update_neighbour_extremes(matrix.indptr, matrix.indices, messages["own"], minima, maxima)
            aggregates += [np.where(minima <= maxima, extremes, 0) for extremes in (minima, maxima)]
        own = np.hstack([self._compute_ranks(values), inputs.components[rows]])
        norms = np.linalg.norm(vectors[rows], axis=1, keepdims=True)
        return Table(values, own, np.hstack(aggregates), vectors[rows] / np.maximum(norms, 1e-15))

    def list_aggregates(self, graph: Graph) -> list[tuple[int | None, int]]:
        """Return for each aggregate the index of its operator, or None for two hops, and its column in `Table.own`."""
        indices = range(len(graph.operators))
        means = [(index, column) for index in [*indices, None] for column in range(self.aggregated_count)]
        return means + [(index, column) for index in indices for column in 2 * [*range(self._count_extremes(graph))]]

    def build_tree_columns(self, table: Table) -> np.ndarray:
        components = table.own[:, len(self.names) :][:, :_TREE_COMPONENTS]
        return np.hstack([table.values, table.aggregates, components, table.vectors[:, :_TREE_DIMENSIONS]])

    def build_linear_columns(self, table: Table) -> np.ndarray:
        """Return standardised values, the aggregates, `own` and the vectors, all on a scale of about 1."""
        standardized = np.nan_to_num((table.values - self.means) / self.stds).clip(-6, 6)
        vectors = table.vectors * np.sqrt(table.vectors.shape[1])
        return np.hstack([standardized, table.aggregates, table.own, vectors], dtype=np.float32)

    def build_neural_columns(self, values: np.ndarray, inputs: NodeInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the neural network's inputs for all nodes, and each column's scale if it is a component, else 0."""
        values, count = values[:, : len(self.names)], self.component_count
        standardized = np.nan_to_num((values - self.means) / self.stds).clip(-3, 3)
        narrow = (standardized + self._compute_ranks(values)) / 2 * min(1, 4 / len(self.names) ** 0.5)
        scale = min(1, 4 / max(count, 1) ** 0.5)
        scales = np.append(np.zeros(len(self.names)), np.full(count, scale)).astype(np.float32)
        return np.hstack([narrow, scale * inputs.components], dtype=np.float32), scales

    def _count_extremes(self, graph: Graph) -> int:
        return min(self.aggregated_count, len(self.names), _AGGREGATE_COLUMNS // 4 // max(len(graph.operators), 1))

    def _compute_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return the ranks of the first columns, with a variance of 1 if there are no ties, and 0 for NaN."""
        ranks = np.empty(values.shape, np.float32)
        for column, (knots, levels) in enumerate(self._rank_knots[: values.shape[1]]):
            ranks[:, column] = np.interp(values[:, column], knots, levels)
        return np.nan_to_num(ranks, copy=False)

    @cached_property
    def _rank_knots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(knots, 12**0.5 * (ranks - 0.5)) for knots, ranks in map(compute_rank_scale, self.quantiles)]


def _compute_roles(network: Network, role_count: int) -> dict[str, np.ndarray]:
    if role_count == 1:
        return {"degree": np.diff(symmetrize_adjacency(network).indptr).astype(np.float32)}
    return compute_role_features(network)


def _stack_values(roles: list[np.ndarray], inputs: NodeInputs, statistics: list[np.ndarray]) -> np.ndarray:
    statistics = [column.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) for column in statistics]
    return np.column_stack([*roles, inputs.raw, *statistics]).astype(np.float32)
