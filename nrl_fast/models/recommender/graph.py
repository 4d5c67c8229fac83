"""The recommender's training data: the edges to predict, the source and candidate masks, and side information."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.data.network import Network
from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.linalg.products import expand_row_indices, with_values
from nrl_fast.models.recommender.events import Events, History, find_dislikes, list_table_names
from nrl_fast.models.recommender.roles import Roles


@dataclass(frozen=True)
class Graph:
    """Every matrix and mask has a row for each node."""

    edges: sp.csr_array  # nodes x nodes, from sources to candidates
    sources: np.ndarray  # mask of the nodes that get recommendations
    candidates: np.ndarray  # mask of the nodes that may be recommended
    symmetric: bool  # whether each edge is stored in both directions
    relations: tuple[sp.csr_array, ...]  # side information: one matrix for each of `relation_groups`
    attributes: Attributes
    roles: Roles
    relation_groups: Sequence[list[str]]  # the names of the side relations that each matrix merges
    excluded: sp.csr_array  # pairs that are never recommended, such as ratings of 0
    attribute_sides: list[str]  # for the text and the features: "source", "target" or "both"; empty if unknown
    dislikes: sp.csr_array  # the `excluded` pairs that have a negative weight
    allows_repeats: bool  # whether an edge may be recommended again
    events: Events | None  # if the edges have times, or `roles.relations` is not empty
    node_types: np.ndarray | None  # the index of each node's type in `roles.node_types`, if that is not empty

    @classmethod
    def from_network(
        cls,
        network: Network,
        attributes: Attributes | None = None,
        roles: Roles | None = None,
        relation_groups: Sequence[list[str]] = (),
        allows_repeats: bool = False,
        keeps_events: bool = False,
    ) -> Self:
        """Return the graph of `network`. With `keeps_events`, it has `events` even without times or relations."""
        if attributes is None:
            attributes = Attributes.from_matrix(sp.csr_array((len(network.ids), 0), dtype=np.float32))
        roles = roles or Roles.from_network(network)
        (edges, directed), (sources, candidates) = roles.get_predicted_edges(network), roles.get_endpoint_masks(network)
        edges = edges if roles.is_unipartite else mask_matrix(edges, sources, candidates)
        symmetric, relations = (
            roles.is_unipartite and not directed,
            roles.merge_side_relations(network, relation_groups),
        )
        names = list_table_names(network, roles.relation)
        excluded, dislikes = (
            mask_matrix(to_binary(pairs + pairs.T) if symmetric else pairs, sources, candidates)
            for pairs in (roles.find_zero_weight_pairs(network), find_dislikes(network, names))
        )
        if excluded.nnz or dislikes.nnz:
            excluded = to_binary(drop_entries(excluded, edges) + dislikes)
        events, node_types = None, None
        has_times = any("time" in network.edge_tables[name].column_names for name in network.edge_tables.keys() & names)
        if keeps_events or roles.relations or has_times:
            events = _read_events(network, roles, names, edges)
            events = events if keeps_events or roles.relations or events.time_type else None
        if roles.node_types:
            masks = [network.of_kind(name) for name in roles.node_types]
            node_types = np.select(masks, np.arange(len(masks), dtype=np.int16), np.int16(-1))
        sides = roles.find_attribute_sides(network)
        return cls(
            *(edges, sources, candidates, symmetric, relations, attributes, roles, relation_groups, excluded, sides),
            *(dislikes, allows_repeats, events, node_types),
        )

    @property
    def node_count(self) -> int:
        return len(self.sources)

    @property
    def is_unipartite(self) -> bool:
        return self.roles.is_unipartite

    @property
    def has_times(self) -> bool:
        return self.events is not None and bool(self.events.time_type)

    @cached_property
    def feedback(self) -> tuple[Csr, Csr, Csr]:
        return as_csr(self.edges), as_csr(self.excluded), as_csr(self.dislikes)

    @cached_property
    def is_undirected(self) -> np.ndarray:
        """For each relation of `events`, whether an event is an edge in both directions."""
        return np.array([self.is_unipartite and not each.directed for each in self.roles.relations] + [self.symmetric])

    @cached_property
    def history(self) -> History:
        """The `events` of each node: as their source and, if sources can be targets, as their target."""
        assert self.events is not None
        sources, targets, relations, times, _ = self.events
        owners, columns = sources, [targets, 2 * relations, np.ones(len(times), bool), times]
        if self.is_unipartite:
            has_one_type = np.array([each.source == each.target for each in self.roles.relations] + [True])
            types = 2 * relations + ~(self.is_undirected & has_one_type)[relations]
            reverse = [sources, types, self.is_undirected[relations], times]
            owners = np.column_stack([sources, targets]).ravel()
            columns = [np.column_stack(pair).ravel() for pair in zip(columns, reverse, strict=True)]
        order = np.argsort(owners, kind="stable")
        indptr = np.append(0, np.bincount(owners, minlength=self.node_count).cumsum()).astype(np.int32)
        return History(indptr, *(column[order] for column in columns))

    @cached_property
    def out_degrees(self) -> np.ndarray:
        return np.diff(self.edges.indptr).astype(np.float32)

    @cached_property
    def in_degrees(self) -> np.ndarray:
        return np.bincount(self.edges.indices, minlength=self.node_count).astype(np.float32)

    @cached_property
    def candidates_by_popularity(self) -> np.ndarray:
        """The indices of the candidates, in descending order of in-degree."""
        candidates = np.flatnonzero(self.candidates).astype(np.int32)
        return candidates[np.argsort(-self.in_degrees[candidates], kind="stable")]

    @cached_property
    def candidates_by_node_type(self) -> list[np.ndarray]:
        """`candidates_by_popularity`, for each of `roles.node_types`."""
        assert self.node_types is not None
        candidates = self.candidates_by_popularity
        return [candidates[self.node_types[candidates] == index] for index in range(len(self.roles.node_types))]

    def get_endpoint_types(self, relations: np.ndarray) -> np.ndarray:
        """Return the indices in `roles.node_types` of the source type and the target type of `relations`, as 2 rows."""
        indices = {name: index for index, name in enumerate(self.roles.node_types)}
        return np.array([[indices[each.source], indices[each.target]] for each in self.roles.relations])[relations].T

    @cached_property
    def known_pairs(self) -> sp.csr_array:
        """The pairs that are never recommended: `excluded` ones, self-pairs and, unless `allows_repeats`, edges."""
        known = self.edges + self.excluded if self.excluded.nnz else self.edges
        known = self.excluded if self.allows_repeats else known
        return known + sp.eye_array(self.node_count, dtype=np.float32, format="csr") if self.is_unipartite else known

    def get_endpoints(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and the target of each edge. A symmetric edge appears once, with source < target."""
        sources, targets = expand_row_indices(self.edges), self.edges.indices
        return (sources[sources < targets], targets[sources < targets]) if self.symmetric else (sources, targets)

    def split_edges(self, sources: np.ndarray, targets: np.ndarray) -> tuple[Self, sp.csr_array]:
        """Return the graph without these edges, and their binary matrix. A symmetric edge loses both directions."""
        held_out = count_pairs(sources, targets, self.edges.shape)
        held_out = to_binary(held_out + held_out.T if self.symmetric else held_out)
        graph = replace(self, edges=drop_entries(self.edges, held_out))
        if self.events is not None:
            graph = replace(graph, events=self.events.select(contains_pairs(graph.edges, *self.events[:2])))
        return graph, held_out

    def select_events(self, mask: np.ndarray) -> Self:
        """Return the graph with only these `events`. Each edge keeps the fraction of its weight that it has of them."""
        assert self.events is not None
        events = self.events.select(mask)
        return replace(self, edges=self._weights_per_event.multiply(self._count_events(events)), events=events)

    @cached_property
    def _weights_per_event(self) -> sp.csr_array:
        assert self.events is not None
        return self.edges.multiply(self._count_events(self.events).power(np.float32(-1)))

    def _count_events(self, events: Events) -> sp.csr_array:
        mirrored = events.select(self.is_undirected[events.relations])
        sources, targets = np.append(events.sources, mirrored.targets), np.append(events.targets, mirrored.sources)
        return count_pairs(sources, targets, self.edges.shape)

    def merge(self, other: Graph, rows: np.ndarray, attributes: Attributes) -> Self:
        """Return the union with `other`, whose node i has index `rows[i]` here.

        Indices from `node_count` on are new nodes, and must be consecutive and ascending. `attributes` replaces the
        graph's, and includes the new nodes.
        """
        new_rows = np.flatnonzero(rows >= self.node_count)
        node_count = self.node_count + len(new_rows)

        def reindex(added: sp.csr_array) -> sp.csr_array:
            indices = rows[expand_row_indices(added)].astype(np.int32), rows[added.indices].astype(np.int32)
            return sp.csr_array((added.data, indices), (node_count, node_count))

        def append_nodes(name: str) -> Any:
            values = getattr(self, name)
            return None if values is None else np.append(values, getattr(other, name)[new_rows])

        edges, excluded, dislikes = merge_feedback(
            [pad_square(matrix, node_count) for matrix in (self.edges, self.excluded, self.dislikes)],
            [reindex(matrix) for matrix in (other.edges, other.excluded, other.dislikes)],
            self.allows_repeats,
        )
        relations = zip(self.relations, other.relations, strict=True)
        return replace(
            self,
            edges=edges,
            relations=tuple(pad_square(old, node_count).maximum(reindex(added)) for old, added in relations),
            attributes=attributes,
            excluded=excluded,
            dislikes=dislikes,
            events=self.events and other.events and self.events.merge(other.events.map_nodes(rows)),
            **{name: append_nodes(name) for name in ("sources", "candidates", "node_types")},
        )


def merge_feedback(old: list[sp.csr_array], new: list[sp.csr_array], allows_repeats: bool) -> list[sp.csr_array]:
    """Merge two lists of [edges, excluded, dislikes]. A new edge lifts an old exclusion or dislike.

    The weights of a common edge add up if `allows_repeats`, and otherwise the larger one stays.
    """
    edges = old[0] + new[0] if allows_repeats else old[0].maximum(new[0])
    return [
        edges,
        *(drop_entries(before, new[0]).maximum(added) for before, added in zip(old[1:], new[1:], strict=True)),
    ]


def _read_events(network: Network, roles: Roles, names: list[str], edges: sp.csr_array) -> Events:
    """Return the events of the relations `names` that are in `edges`, with the relation indices of `roles`."""
    events = Events.from_network(network, names)
    indices = {each.name: index for index, each in enumerate(roles.relations)}
    relations = np.array([indices.get(name, len(indices)) for name in names], np.int32)
    events = events._replace(relations=relations[events.relations])
    return events.select(contains_pairs(edges, events.sources, events.targets))


def count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Return the matrix of the number of times that each pair (rows[i], columns[i]) occurs."""
    return sp.csr_array((np.ones(len(rows), np.float32), (rows.astype(np.int32), columns.astype(np.int32))), shape)


def contains_pairs(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return whether each pair (rows[i], columns[i]) is a non-zero entry of `matrix`."""
    return matrix[rows, columns] != 0 if len(rows) else np.zeros(0, bool)


def drop_entries(matrix: sp.csr_array, dropped: sp.csr_array) -> sp.csr_array:
    """Return `matrix` without the entries that `dropped` stores."""
    return matrix - matrix.multiply(to_binary(dropped)) if matrix.nnz else matrix


def mask_matrix(matrix: sp.csr_array, row_mask: np.ndarray, column_mask: np.ndarray) -> sp.csr_array:
    """Return `matrix` with only the entries (i, j) where `row_mask[i]` and `column_mask[j]` are True."""
    is_selected = np.repeat(row_mask, np.diff(matrix.indptr)) & column_mask[matrix.indices]
    indptr = np.append(np.int32(0), is_selected.cumsum(dtype=np.int32))[matrix.indptr]
    return sp.csr_array((matrix.data[is_selected], matrix.indices[is_selected], indptr), matrix.shape)


def to_binary(matrix: sp.csr_array) -> sp.csr_array:
    return with_values(matrix, np.ones(matrix.nnz, np.float32))


def pad_square(matrix: sp.csr_array, node_count: int) -> sp.csr_array:
    """Return the square `matrix` padded with empty rows and columns to `node_count` x `node_count`."""
    indptr = np.pad(matrix.indptr, (0, node_count - matrix.shape[0]), mode="edge")
    return sp.csr_array((matrix.data, matrix.indices, indptr), (node_count, node_count))
