"""Relations: the typed edge sets of a network."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.row_blocks import EdgeList
from nrl_fast.data.validation import build_adjacency, validate_edges
from nrl_fast.runtime.errors import InputError


class Relation(NamedTuple):
    """The edges of one edge type."""

    name: str
    source: str  # the node types of the endpoints; empty in a network without node types
    target: str
    edges: sp.coo_array  # shape (nodes, nodes), from sources to targets, without duplicates
    directed: bool = False
    weight: float | None = None  # None if it is to be selected from the data

    def map_nodes(self, new_rows: np.ndarray, node_count: int) -> Self:
        """Return the relation with node i moved to row `new_rows[i]`, dropping its edges if that is -1."""
        sources, targets = (new_rows[endpoints].astype(np.int32) for endpoints in self.edges.coords)
        is_retained = (sources >= 0) & (targets >= 0)
        return self._replace(
            edges=sp.coo_array(
                (self.edges.data[is_retained], (sources[is_retained], targets[is_retained])), (node_count, node_count)
            )
        )


def filter_edges(edges: sp.coo_array, mask: np.ndarray) -> sp.coo_array:
    """Return the entries of `edges` where `mask` is True."""
    return sp.coo_array((edges.data[mask], (edges.row[mask], edges.col[mask])), edges.shape)


def encode_pairs(first: np.ndarray, second: np.ndarray, node_count: int) -> np.ndarray:
    """Return an int64 key for each pair of rows that is the same in both directions."""
    return np.minimum(first, second).astype(np.int64) * node_count + np.maximum(first, second)


def search_keys(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return `np.isin(keys, sorted_keys)`, in time logarithmic in `len(sorted_keys)`."""
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    return sorted_keys[np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)] == keys


def drop_pairs(edges: sp.coo_array, sorted_keys: np.ndarray) -> sp.coo_array:
    """Return `edges` without the pairs that `encode_pairs` maps to `sorted_keys`, in both directions."""
    return filter_edges(edges, ~search_keys(encode_pairs(edges.row, edges.col, edges.shape[0]), sorted_keys))


def deduplicate_edges(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, node_count: int, is_oriented: bool
) -> sp.coo_array:
    """Merge duplicate edges as `build_adjacency` does. Unless `is_oriented`, return only the upper triangle.

    Edges between two node types are oriented, from the source type to the target type, even if undirected.
    """
    adjacency = build_adjacency(sources, targets, weights, node_count, is_oriented)
    return adjacency.tocoo(copy=False) if is_oriented else sp.triu(adjacency, format="coo")


def merge_relations(relations: Sequence[Relation], node_count: int) -> sp.csr_array:
    """Return the adjacency matrix of all `relations`. If any is directed, undirected ones get both directions."""
    sources, targets, weights = map(np.concatenate, zip(*to_edge_lists(relations), strict=True))
    return build_adjacency(sources, targets, weights, node_count, any(relation.directed for relation in relations))


def to_edge_lists(relations: Sequence[Relation]) -> list[EdgeList]:
    """Return the edge lists from which `merge_relations` builds the adjacency matrix."""
    directed = any(relation.directed for relation in relations)
    lists = [EdgeList(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
    lists += [EdgeList(each.edges.row, each.edges.col, each.edges.data) for each in relations]
    undirected_edges = [each.edges for each in relations if directed and not each.directed]
    return lists + [EdgeList(edges.col, edges.row, edges.data) for edges in undirected_edges]


def validate_relation_weight(weight: Any) -> float | None:
    if weight is not None and (
        isinstance(weight, bool) or not isinstance(weight, int | float | np.number) or not 0 <= weight < math.inf
    ):
        raise InputError(f"A relation's weight must be a finite number >= 0, not {weight!r}.")
    return None if weight is None else float(weight)


def require_distinct_names(relations: Sequence[Relation]) -> None:
    for name, count in Counter(relation.name for relation in relations).most_common(1):
        if count > 1:
            raise InputError(f"{count} relations are called {name!r}. Relation names must be unique.")


def validate_relations(
    relations: Sequence[Relation],
    adjacency: sp.csr_array,
    directed: bool,
    node_type_names: tuple[str, ...],
    node_types: np.ndarray | None,
) -> tuple[Relation, ...]:
    """Validate `relations`, and drop their edges that are not in `adjacency`, so that held-out edges cannot leak.

    Raise InputError if `adjacency` has an edge that is in no relation.
    """
    require_distinct_names(relations)
    node_count, arcs = adjacency.shape[0], adjacency.tocoo()
    # The keys are sorted, with a sentinel at the end.
    keys = np.append(arcs.row.astype(np.int64) * node_count + arcs.col, node_count**2)
    is_covered, validated = np.zeros(len(keys), bool), []

    def find_and_mark(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        query_keys = sources.astype(np.int64) * node_count + targets
        indices = np.searchsorted(keys, query_keys)
        is_present = keys[indices] == query_keys
        is_covered[indices[is_present]] = True
        return is_present

    for relation in relations:
        edges = _validate_relation_edges(relation, node_count, node_type_names, node_types)
        is_directed = bool(relation.directed and directed)
        forward, backward = find_and_mark(edges.row, edges.col), find_and_mark(edges.col, edges.row)
        is_retained = forward if is_directed else forward & backward
        is_oriented = is_directed or relation.source != relation.target
        edges = deduplicate_edges(
            edges.row[is_retained], edges.col[is_retained], edges.data[is_retained], node_count, is_oriented
        )
        validated.append(
            relation._replace(edges=edges, directed=is_directed, weight=validate_relation_weight(relation.weight))
        )
    if not is_covered[:-1].all():
        raise InputError("The adjacency matrix has edges that are in no relation. Add them, or pass relations=().")
    return tuple(validated)


def _validate_relation_edges(
    relation: Relation, node_count: int, node_type_names: tuple[str, ...], node_types: np.ndarray | None
) -> sp.coo_array:
    """Return the edges of `relation`. Raise InputError if their shape or their endpoints' node types are wrong."""
    subject = f"The relation {relation.name!r}"
    edges = validate_edges(relation.edges, subject)
    if edges.shape != (node_count, node_count):
        raise InputError(f"{subject} has the shape {edges.shape}, but there are {node_count:,} ids.")
    for node_type, rows in zip((relation.source, relation.target), edges.coords, strict=True):
        if node_type not in (node_type_names or ("",)):
            raise InputError(
                f"{subject} joins the kind {node_type!r}, but the kinds are: {', '.join(node_type_names) or 'none'}."
            )
        if node_types is not None and (node_types[rows] != node_type_names.index(node_type)).any():
            raise InputError(f"{subject} runs from {relation.source} to {relation.target}, but has other edges too.")
    return edges
