"""Splits the node pairs of the predicted relation into training and test pairs, at random or by time.

The unit is the pair: its rows in both directions and in every relation go to the same set.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import (
    build_edge_table,
    filter_rows,
    find_superseded_rows,
    get_edge_list,
    get_weight_type,
)
from nrl_fast.data.network import Network
from nrl_fast.data.relations import Relation, deduplicate_edges, encode_pairs, merge_relations, search_keys
from nrl_fast.data.row_blocks import EdgeList
from nrl_fast.data.validation import build_adjacency
from nrl_fast.io.networks.weights import convert_distances_to_weights
from nrl_fast.models.recommender.graph import Graph, contains_pairs
from nrl_fast.runtime.errors import InputError


class RankingSplit(NamedTuple):
    train: Network  # with every node
    is_test: np.ndarray  # for each of `Graph.pairs()`


def split_randomly(network: Network, graph: Graph, rng: np.random.Generator) -> RankingSplit:
    """Hold out random pairs. Pairs rated 0 are held out at the same rate, because top-k lists exclude them."""
    sources, targets = (
        np.append(*endpoints) for endpoints in zip(graph.get_endpoints(), graph.excluded.tocoo().coords, strict=True)
    )
    keys, pair_indices = np.unique(_encode_split_keys(graph, sources, targets), return_inverse=True)
    order = rng.permutation(len(keys))
    is_hidden = (order > _find_cutoff(order, graph))[pair_indices]
    train = network.drop_pairs(encode_pairs(sources[is_hidden], targets[is_hidden], graph.node_count))
    return _validate_split(train, is_hidden[: len(sources) - graph.excluded.nnz], graph)


def collect_timed_edges(network: Network, graph: Graph, times: np.ndarray | None = None) -> list[pa.Table]:
    """Return the edge tables of the predicted edges if they have times, or one table with the given `times`."""
    if times is not None:
        sources, targets = graph.get_endpoints()
        if np.shape(times) != sources.shape:
            raise InputError(f"times has the shape {np.shape(times)}, but the network has {len(sources):,} edges.")
        weights = arrow.from_numpy(graph.edges[sources, targets] if len(sources) else np.empty(0))
        ranks = arrow.from_numpy(np.unique(times, return_inverse=True)[1])
        return [build_edge_table([sources, targets], {"weight": weights, "time": ranks}, "strength")]
    timed = {name: table for name, table in network.edge_tables.items() if "time" in table.column_names}
    predicted = [table for name, table in timed.items() if name not in graph.roles.side_relations]
    if graph.roles.node_types and not graph.has_times:  # as in a database of which only some tables have times
        return []
    if predicted and len({pa.types.is_timestamp(table["time"].type) for table in timed.values()}) > 1:
        raise InputError(f"The times of the relations {', '.join(timed)} must be all numbers or all dates.")
    return predicted


def split_by_time(network: Network, graph: Graph, tables: list[pa.Table], tests_repeats: bool = False) -> RankingSplit:
    """Train on the rows of `tables` up to a cutoff time, and test on the pairs whose first row is after it.

    With `tests_repeats`, test on the edges that have any row after it.
    The cutoff also applies to the side relations that have times.
    """
    edge_keys = _encode_split_keys(graph, *graph.get_endpoints())
    known_keys = np.sort(np.append(edge_keys, _encode_split_keys(graph, *graph.excluded.tocoo().coords)))
    tables = [_select_known_rows(table, graph, known_keys) for table in tables]
    row_keys = np.concatenate([_encode_split_keys(graph, *get_edge_list(table)[:2]) for table in tables])
    times = np.concatenate([arrow.to_numpy(table["time"]) for table in tables])
    order = np.argsort(times, kind="stable")
    keys, first_indices = np.unique(row_keys[order], return_index=True)
    if not search_keys(edge_keys, keys).all():
        raise InputError("Some edges have no time. Give every predicted relation a time_column.")
    first_times = times[order[first_indices]]
    cutoff = _find_cutoff(times if tests_repeats else first_times, graph)
    is_test = is_new = first_times[np.searchsorted(keys, edge_keys)] > cutoff
    if tests_repeats:
        later = graph.events and graph.select_events(graph.events.times > cutoff).edges
        is_test = is_new if later is None else contains_pairs(later, *graph.get_endpoints())

    edge_lists = [_get_earlier_edges(table, cutoff) for table in tables]
    sources, targets, weights = map(np.concatenate, zip(*edge_lists, strict=True))
    roles, is_zero = graph.roles, weights == 0
    zeros = deduplicate_edges(sources[is_zero], targets[is_zero], None, graph.node_count, not graph.symmetric)
    zero_weight = Relation(roles.relation or "", roles.source, roles.target, zeros, not graph.symmetric)
    train = _drop_later_edges(network, cutoff)
    earlier_tables = {
        name: filter_rows(table, arrow.to_numpy(table["time"]) <= cutoff) if _has_times(table) else table
        for name, table in network.edge_tables.items()
    }
    if not network.relations or not network.edge_tables:  # `_drop_later_edges` has not cut the predicted edges
        edges = build_adjacency(sources, targets, weights, graph.node_count, not graph.symmetric)
        train = roles.replace_predicted_edges(train, edges)
        name = train.relations[0].name
        earlier_tables = {name: filter_rows(tables[0], arrow.to_numpy(tables[0]["time"]) <= cutoff)}
    train = replace(train, zero_weight_relations=(zero_weight,), edge_tables=earlier_tables)
    return _validate_split(
        train.drop_pairs(encode_pairs(*graph.get_endpoints(), graph.node_count)[is_new]), is_test, graph
    )


def _has_times(table: pa.Table | None) -> bool:
    return table is not None and "time" in table.column_names


def _drop_later_edges(network: Network, cutoff: Any) -> Network:
    """Return `network` with each relation that has times rebuilt from its rows up to the time `cutoff`."""

    def rebuild_relation(relation: Relation) -> Relation:
        if not _has_times(table := network.edge_tables.get(relation.name)):
            return relation
        is_oriented = relation.directed or relation.source != relation.target
        return relation._replace(
            edges=deduplicate_edges(*_get_earlier_edges(table, cutoff), len(network.ids), is_oriented)
        )

    earlier = tuple(map(rebuild_relation, network.relations))
    return (
        replace(network, adjacency=merge_relations(earlier, len(network.ids)), relations=earlier)
        if earlier
        else network
    )


def _select_known_rows(table: pa.Table, graph: Graph, known_keys: np.ndarray) -> pa.Table:
    """Return the rows of `table` whose pair is in the sorted `known_keys`, except counts that are not positive."""
    sources, targets, weights = get_edge_list(table)
    is_known = search_keys(_encode_split_keys(graph, sources, targets), known_keys)
    return filter_rows(table, is_known & (weights is None or get_weight_type(table) != "count" or weights > 0))


def _get_earlier_edges(table: pa.Table, cutoff: Any) -> EdgeList:
    """Return the rows up to the time `cutoff`, with the non-negative weights that reading only those rows gives."""
    table = filter_rows(table, arrow.to_numpy(table["time"]) <= cutoff)
    (sources, targets, weights), weight_type = get_edge_list(table), get_weight_type(table)
    weights = np.ones(len(table)) if weights is None else weights.clip(0)
    edges = EdgeList(sources, targets, convert_distances_to_weights(weights) if weight_type == "distance" else weights)
    if weight_type != "rating":
        return edges
    superseded = find_superseded_rows(sources.astype(np.int64) << 32 | targets, lambda: arrow.to_numpy(table["time"]))
    return edges.select_edges(np.delete(np.arange(len(table)), superseded))


def _encode_split_keys(graph: Graph, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return an integer key for each pair. If `graph.is_unipartite`, both directions have the same key."""
    if graph.is_unipartite:
        return encode_pairs(sources, targets, graph.node_count)
    return sources.astype(np.int64) * graph.node_count + targets


def _find_cutoff(times: np.ndarray, graph: Graph) -> Any:
    """Return the value that closest to 20% of `times` exceed, or 10% if `graph.is_unipartite`."""
    values, counts = np.unique(times, return_counts=True)
    if len(values) < 2:
        problem = "all have the same time" if len(times) > 1 else f"the network has {len(times)}"
        raise InputError(f"Ranking needs edges to train and to test on, but {problem}.")
    later_counts = len(times) - counts.cumsum()[:-1]
    return values[np.abs(later_counts - (0.1 if graph.is_unipartite else 0.2) * len(times)).argmin()]


def _validate_split(train: Network, is_test: np.ndarray, graph: Graph) -> RankingSplit:
    if not is_test.any() or not graph.roles.get_predicted_edges(train)[0].nnz:
        subset_name = "training" if is_test.any() else "test"
        raise InputError(f"Ranking needs edges to train and to test on, but all {subset_name} pairs have the weight 0.")
    return RankingSplit(train, is_test)
