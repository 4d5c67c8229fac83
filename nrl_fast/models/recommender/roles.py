"""The assignment of a network's relations to the predicted edges and to side information."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.network import (
    BIPARTITE_NODE_TYPES,
    BIPARTITE_PREFIXES,
    Features,
    Network,
    find_present_cells,
    select_feature_rows,
)
from nrl_fast.data.relations import Relation, merge_relations
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


class RelationRole(NamedTuple):
    name: str
    source: str  # the node types of its endpoints
    target: str
    directed: bool


class Roles(NamedTuple):
    relation: str | None  # the predicted relation; None for all edges
    source: str  # the node types of its endpoints; empty without node types, or if the relations differ in them
    target: str
    side_relations: list[str]  # the relations that are side information
    relations: Sequence[RelationRole] = ()  # of a model of several relations, each of which can be queried

    @classmethod
    def from_network(cls, network: Network, relation: str | None = None) -> Self:
        """Return the roles for predicting `relation`, or all relations if it is None."""
        endpoint_types = {each.name: (each.source, each.target) for each in network.relations}
        if relation is None:
            distinct = set(endpoint_types.values()) or {BIPARTITE_NODE_TYPES if network.bipartite else ("", "")}
            source, target = distinct.pop() if len(distinct) == 1 else ("", "")
            relations = [RelationRole(each.name, each.source, each.target, each.directed) for each in network.relations]
            return cls(None, source, target, [], relations if len(relations) > 1 else [])
        if relation not in endpoint_types:
            hint = _list_choices(endpoint_types) if endpoint_types else "The network has none."
            raise InputError(f"There is no relation {relation!r}. {hint}")
        return cls(relation, *endpoint_types[relation], [name for name in endpoint_types if name != relation])

    @property
    def prefixes(self) -> tuple[str, str]:
        """The id prefixes of sources and of candidates."""
        return self.source and f"{self.source}:", self.target and f"{self.target}:"

    @property
    def is_unipartite(self) -> bool:
        return self.source == self.target

    @property
    def node_types(self) -> list[str]:
        """The node types of `relations` if these differ in them, so that a query must name its relation. Else empty."""
        names = (name for each in self.relations for name in (each.source, each.target))
        return [] if self.source else list(dict.fromkeys(filter(None, names)))

    @property
    def relation_names(self) -> list[str]:
        """The relations that a query may name."""
        return [each.name for each in self.relations] if self.relation is None else [self.relation]

    def find_relation(self, name: str | None) -> int | None:
        """Return the index of the queried relation `name` in `relations`, or None for all predicted edges."""
        names = self.relation_names
        if name in names:
            return names.index(name) if self.relations else None
        if name is None and self.node_types:
            raise InputError(f"Name the relation to predict. {_list_choices(names)}")
        if name is not None:
            hint = _list_choices(names) if names else "It was trained without relations."
            raise InputError(f"The model has no lists for the relation {name!r}. {hint}")
        return None

    def select_relation(self, index: int | None) -> Roles:
        """Return the roles whose endpoints are those of `relations[index]`, or `self` for None."""
        return self if index is None else Roles(*self.relations[index][:3], [])

    def get_endpoint_masks(self, network: Network) -> list[np.ndarray]:
        """Return the mask of the sources and the mask of the candidates."""
        return [
            network.of_kind(node_type) if node_type else np.ones(len(network.ids), bool)
            for node_type in (self.source, self.target)
        ]

    def get_predicted_edges(self, network: Network) -> tuple[sp.csr_array, bool]:
        """Return the predicted edges, and whether they are directed: all edges, if `network` has no relations."""
        if self.relation is None or not network.relations:
            return network.adjacency, network.directed
        relation = _get_relation(network, self.relation)
        return _to_matrix(relation), relation.directed

    def merge_side_relations(self, network: Network, groups: Sequence[list[str]]) -> tuple[sp.csr_array, ...]:
        """Return a matrix for each group of relation names. The edges of a merged group count 1 each, in any unit."""
        by_name = {each.name: each for each in network.relations}
        known = dict.fromkeys([*self.relation_names, *self.side_relations])
        for name in by_name if self.relation is not None or self.node_types else ():
            if name not in known:
                raise InputError(f"The model has no relation {name!r}, only: {', '.join(known)}.")
        return tuple(
            _to_matrix(_get_relation(network, group[0]))
            if len(group) == 1
            else _count_arcs([by_name[name] for name in group if name in by_name], len(network.ids))
            for group in groups
        )

    def find_zero_weight_pairs(self, network: Network) -> sp.csr_array:
        """Return the pairs that the predicted relation lists with weight 0."""
        is_merged = self.relation is None or not network.relations
        relations = [each for each in network.zero_weight_relations if is_merged or each.name == self.relation]
        return _count_arcs(relations, len(network.ids))

    def find_attribute_sides(self, network: Network) -> list[str]:
        """Return which side has text and which has features: "source", "target", "both", or "" for neither."""
        text_masks = [] if network.text is None else [arrow.get_byte_lengths(network.text) > 0]
        feature_masks = [find_present_cells(each).any(axis=1) for each in network.features_by_node_type.values()]
        side_masks, results = dict(zip(BIPARTITE_NODE_TYPES, self.get_endpoint_masks(network), strict=True)), []
        for masks in (text_masks, feature_masks):
            sides = [side for side, is_member in side_masks.items() if any(mask[is_member].any() for mask in masks)]
            results.append("both" if len(sides) > 1 else "".join(sides))
        return results

    def replace_predicted_edges(self, network: Network, edges: sp.csr_array) -> Network:
        """Return `network` with its predicted edges replaced by `edges`, and its side relations unchanged."""
        predicted = Relation(
            self.relation or "", self.source, self.target, edges.tocoo(), self.get_predicted_edges(network)[1]
        )
        predicted = predicted._replace(edges=sp.triu(edges, format="coo")) if _is_symmetric(predicted) else predicted
        relations = (
            predicted,
            *(each for each in network.relations if self.side_relations and each.name != self.relation),
        )
        return replace(network, adjacency=merge_relations(relations, len(network.ids)), relations=relations)

    def assign_node_types(self, network: Network, node_types: Sequence[str]) -> Network:
        """Return `network` with untyped nodes assigned the predicted relation's node types.

        An id that starts with one of the model's `node_types` keeps that prefix. The nodes of a network that has no
        edges and is not bipartite become candidates.
        """
        if network.kind_names and not network.bipartite:
            if self.prefixes in (BIPARTITE_PREFIXES, ("", "")) and not self.node_types:
                raise InputError("The new nodes have node types, but the model was trained without node types.")
            return network
        if self.node_types:
            raise InputError(
                "The model's relations join different kinds, so give new nodes and edges in a network.toml."
            )
        has_edges = bool(network.adjacency.nnz or network.zero_weight_relations)
        if network.bipartite == self.is_unipartite and (network.bipartite or has_edges):
            raise InputError(
                f"Either the model or the new nodes have two sides, but not both. See {get_flag('bipartite')}."
            )
        if self.prefixes == (BIPARTITE_PREFIXES if network.bipartite else ("", "")):
            return network
        prefix_by_side, prefixes = (
            dict(zip(BIPARTITE_NODE_TYPES, self.prefixes, strict=True)),
            tuple(f"{name}:" for name in node_types),
        )
        split_ids = (node.split(":", 1) if network.bipartite else ("target", node) for node in network.ids)
        ids = [node if node.startswith(prefixes) else prefix_by_side[side] + node for side, node in split_ids]
        all_node_types, features = tuple(dict.fromkeys([self.source, self.target, *node_types])), network.features
        if isinstance(features, dict):
            features = {prefix_by_side[side][:-1]: each for side, each in features.items()}
        elif features is not None and self.prefixes != BIPARTITE_PREFIXES:
            features = _split_by_node_type(features, ids)
        return replace(network, ids=ids, kind_names=all_node_types, relations=(), features=features)


def _split_by_node_type(features: Features, ids: list[str]) -> dict[str, Features]:
    """Return the features of each node type that has any, with missing values in the rows of other node types."""
    node_types, rows = np.array([node.partition(":")[0] for node in ids]), np.arange(len(ids))
    present_types = np.unique(node_types[find_present_cells(features).any(axis=1)]).tolist()
    return {
        node_type: select_feature_rows(features, np.where(node_types == node_type, rows, -1))
        for node_type in present_types
    }


def _list_choices(names: Iterable[str]) -> str:
    return f"Give {get_flag('relation')} one of: {', '.join(names)}."


def ensure_prefix(node: str, prefix: str) -> str:
    return prefix + node.removeprefix(prefix)


def _get_relation(network: Network, name: str) -> Relation:
    """Return the relation `name`, or an empty one if `network` lacks it, as new input may."""
    empty = Relation(name, "", "", sp.coo_array(network.adjacency.shape, dtype=np.float32))
    return next((each for each in network.relations if each.name == name), empty)


def _is_symmetric(relation: Relation) -> bool:
    return relation.source == relation.target and not relation.directed


def _count_arcs(relations: Sequence[Relation], node_count: int) -> sp.csr_array:
    """Return how many of `relations` have each arc. A symmetric relation has both directions."""
    arcs = [each.edges.coords for each in relations]
    arcs += [each.edges.coords[::-1] for each in relations if _is_symmetric(each)]
    rows, columns = np.hstack([np.empty((2, 0), np.int32), *arcs], dtype=np.int32)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (node_count, node_count))


def _to_matrix(relation: Relation) -> sp.csr_array:
    edges = relation.edges.tocsr()
    return edges + edges.T if _is_symmetric(relation) else edges
