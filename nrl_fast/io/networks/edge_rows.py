"""Derives the edge tables and the rows of the adjacency matrix from edges whose endpoints are node rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import build_edge_table, find_superseded_rows
from nrl_fast.data.network import format_count
from nrl_fast.io.networks.cluster.arrays import iter_slices, write_columns
from nrl_fast.io.networks.edges import Edges
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.partitioned import broadcast

_PARTITION_ROWS = 1 << 23  # on a cluster, the number of ratings that are sorted at a time


class EdgeRows(NamedTuple):
    edges: Edges  # without superseded ratings, and with negative weights set to 0
    endpoints: list[np.ndarray]  # the node rows of their sources and targets
    tables: dict[str, pa.Table]  # all rows as given, keyed as in `group_by_relation`; empty without edge columns
    has_zero_weights: bool
    notes: list[str]


def resolve_edge_rows(edges: Edges, endpoints: list[np.ndarray]) -> EdgeRows:
    tables = {}
    if edges.columns is not None:
        table = build_edge_table(endpoints, edges.columns, edges.weight_type)
        groups = group_by_relation(edges).items()
        tables = {name: broadcast(arrow.take(table, rows)) if edges.has_relations else table for name, rows in groups}
    notes, zero_count, negative_count = [], 0, 0
    if edges.weight_type == "rating" and len(superseded := _find_superseded_ratings(edges, endpoints)):
        edges, endpoints = _delete_rows(edges, endpoints, superseded)
        notes.append(f"Left out {format_count(len(superseded), 'earlier rating')}: the last rating of a pair counts.")
    if (weights := edges.weights) is not None:
        zero_count = count_edges(np.logical_not, weights)
        if negative_count := count_edges(lambda values: values < 0, weights):
            [clipped] = _map_slices(lambda rows: [weights[rows].clip(0)], len(weights))
            edges = replace(edges, weights=clipped)
    for count, message in (
        (count_edges(np.equal, *endpoints), "Left out {loops}."),
        (zero_count, "Left out {edges} of weight 0."),
        (negative_count, "Left {edges} of negative weight out of the adjacency matrix."),
    ):
        if count:
            notes.append(message.format(loops=format_count(count, "self-loop"), edges=format_count(count, "edge")))
    return EdgeRows(
        replace(edges, columns=None, get_rating_times=None),
        endpoints,
        tables,
        bool(zero_count or negative_count),
        notes,
    )


def group_by_relation(edges: Edges) -> dict[str, Any]:
    """Return the indices or the slice of each relation's edges. Without several relations, the only name is empty."""
    if edges.relations is None or not edges.has_relations:
        return {"": slice(None)}
    codes, names = arrow.to_numpy(edges.relations.indices), edges.relations.dictionary.to_pylist()
    bounds = np.cumsum(np.bincount(codes, minlength=len(names)))[:-1]
    return dict(zip(names, np.split(np.argsort(codes, kind="stable"), bounds), strict=True))


def count_edges(predicate: Callable[..., np.ndarray], *columns: np.ndarray) -> int:
    """Count the entries for which `predicate(*columns)` is true, chunk by chunk on a cluster."""
    cluster = get_current_cluster()
    row_slices = iter_slices(len(columns[0])) if cluster else [slice(None)]
    return sum(int(np.count_nonzero(predicate(*(column[row_slice] for column in columns)))) for row_slice in row_slices)


def _map_slices(transform: Callable[[slice], list[Any]], row_count: int) -> list[Any]:
    """Return the columns that `transform` gives for all rows. On a cluster, they are written chunk by chunk."""
    cluster = get_current_cluster()
    if cluster is None:
        return transform(slice(0, row_count))
    return write_columns(cluster, map(transform, iter_slices(row_count)))


def _find_superseded_ratings(edges: Edges, endpoints: list[np.ndarray]) -> np.ndarray:
    """Return the sorted indices of the rows that have a later row with the same source, target and relation."""
    (sources, targets), cluster = endpoints, get_current_cluster()
    partition_count = 1 + len(sources) // _PARTITION_ROWS if cluster else 1

    def find_in_partition(partition: int) -> np.ndarray:
        rows: Any = slice(None)
        if cluster:
            rows = np.concatenate(
                [
                    chunk.start + np.flatnonzero(sources[chunk] % partition_count == partition)
                    for chunk in iter_slices(len(sources))
                ]
            )
        keys = sources[rows].astype(np.int64) << 32 | targets[rows]
        if edges.relations is not None and edges.has_relations:
            keys = np.unique(keys, return_inverse=True)[1] << 32 | arrow.to_numpy(edges.relations.indices)[rows]
        superseded = find_superseded_rows(keys, lambda: _get_times(edges, rows))
        return rows[superseded] if cluster else superseded

    return np.sort(np.concatenate(list(map(find_in_partition, range(partition_count)))))


def _get_times(edges: Edges, rows: Any) -> np.ndarray | None:
    """Return the times that order the ratings in `rows`, or None if any rating has no time."""
    if edges.columns and "time" in edges.columns:
        return arrow.to_numpy(edges.columns["time"])[rows]
    times = None if edges.get_rating_times is None else edges.get_rating_times()
    return None if times is None or count_edges(np.isnan, times) else times[rows]


def _delete_rows(edges: Edges, endpoints: list[np.ndarray], rows: np.ndarray) -> tuple[Edges, list[np.ndarray]]:
    """Return `edges` and `endpoints` without the sorted `rows`."""
    relations = edges.relations
    columns = [*endpoints, edges.weights, None if relations is None else arrow.to_numpy(relations.indices)]

    def delete_from_slice(chunk: slice) -> list[Any]:
        offsets = rows[slice(*np.searchsorted(rows, [chunk.start, chunk.stop]))] - chunk.start
        return [None if column is None else np.delete(column[chunk], offsets) for column in columns]

    *endpoints, weights, codes = _map_slices(delete_from_slice, len(endpoints[0]))
    if relations is not None:
        relations = pa.DictionaryArray.from_arrays(arrow.from_numpy(codes), relations.dictionary, safe=False)
    return replace(edges, weights=weights, relations=relations), endpoints
