"""Reads all chunks of an edge table with the schema of its first chunk, keeping only the distinct ids as strings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.id_index import IdIndex
from nrl_fast.data.node_values import NodeValues
from nrl_fast.io.networks.edges import Edges, build_table_edges, describe_edges
from nrl_fast.io.networks.schema import EdgeSchema
from nrl_fast.io.networks.weights import convert_distances_to_weights
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.threads import run_all_jobs, run_jobs


class EdgeChunk(NamedTuple):
    row_count: int
    skipped_row_count: int
    endpoints: list[Any]  # the source ids and the target ids as `NodeValues`, and later their indices
    relation_names: NodeValues | None
    relations: np.ndarray | None  # indices into `relation_names`
    isolated_sources: NodeValues | None
    weights: np.ndarray | None  # distances are not converted, because that needs the median of the whole table
    rating_times: np.ndarray | None
    columns: dict[str, arrow.Values]  # the time and the features


def make_chunk_reader(table: Table, schema: EdgeSchema) -> Callable[[int], EdgeChunk]:
    """Return a picklable function that reads a chunk of `table` by its index."""
    schema = replace(schema, weight_column=schema.weight_column or schema.distance_column, distance_column=None)
    return partial(
        _read_chunk,
        table.chunks,
        schema,
        _count_rows(head := table.chunks.read_head(), build_table_edges(head, schema)),
    )


def _count_rows(table: Table, edges: Edges) -> np.ndarray:
    return np.array([len(table), edges.skipped_row_count, len(edges.sources)])


def _read_chunk(chunks: Any, schema: EdgeSchema, head_counts: np.ndarray, chunk_index: int) -> EdgeChunk:
    """Every chunk but the first starts with a copy of the table's head, whose `head_counts` rows are removed."""
    edges = build_table_edges(table := chunks.read(chunk_index), schema)
    row_count, skipped_row_count, edge_count = (_count_rows(table, edges) - head_counts * bool(chunk_index)).tolist()
    rows = slice(len(edges.sources) - edge_count, None)
    return EdgeChunk(
        row_count,
        skipped_row_count,
        [NodeValues(column[rows]) for column in (edges.sources, edges.targets)],
        None if edges.relations is None else NodeValues(edges.relations.dictionary),
        None if edges.relations is None else arrow.to_numpy(edges.relations.indices)[rows],
        None if edges.isolated_sources is None else NodeValues(edges.isolated_sources),
        None if edges.weights is None else edges.weights[rows],
        None if edges.get_rating_times is None else edges.get_rating_times()[rows],
        {name: column[rows] for name, column in (edges.columns or {}).items() if name != "weight"},
    )


def merge_edge_chunks(
    first_chunk: Edges,
    table: Table,
    map_chunks: Callable[[Callable[[EdgeChunk], EdgeChunk]], Iterable[EdgeChunk]],
    concatenate: Callable[[Iterable[Sequence[np.ndarray | None]]], list[Any]],
    separate_sides: bool,
) -> Edges:
    """Return the edges of all chunks, as indices into their distinct ids, whose order is unspecified.

    The targets have their own ids if `separate_sides` is set or the table may be bipartite.
    `map_chunks` applies a thread-safe function to each chunk and returns the results in order. `concatenate` joins
    each column of its argument. The weights are as in `EdgeChunk`.
    """
    separate_sides = separate_sides or first_chunk.bipartite or first_chunk.unnamed_table is not None
    source_index, relation_index, counts = IdIndex(), IdIndex(), np.zeros(2, np.int64)
    target_index = IdIndex() if separate_sides else source_index

    def encode_endpoints(chunk: EdgeChunk) -> EdgeChunk:
        if chunk.isolated_sources is not None:
            source_index.add(chunk.isolated_sources.values)
        sources, targets = chunk.endpoints
        return chunk._replace(endpoints=[source_index.add(sources.values), target_index.add(targets.values)])

    def collect_columns(chunk: EdgeChunk) -> list[Any]:
        counts[:] += chunk[:2]
        names = chunk.relation_names
        relations = None if names is None else relation_index.add(names.values)[chunk.relations]
        return [*chunk.endpoints, relations, chunk.weights, chunk.rating_times]

    sources, targets, relations, weights, times = concatenate(map(collect_columns, map_chunks(encode_endpoints)))
    if relations is not None:
        relations = pa.DictionaryArray.from_arrays(arrow.from_numpy(relations), relation_index.ids, safe=False)
    arrow.release_memory()
    return replace(
        first_chunk,
        sources=sources,
        targets=targets,
        ids=source_index.ids,
        target_ids=target_index.ids if separate_sides else None,
        weights=weights,
        relations=relations,
        isolated_sources=None,
        get_rating_times=None if times is None else lambda: times,
        description=describe_edges(table, first_chunk.roles, *counts.tolist()),
    )


def read_chunks_on_threads(first_chunk: Edges, table: Table, schema: EdgeSchema, separate_sides: bool) -> Edges:
    """Return the edges of the whole table, with their columns. Raise `InputError` if a chunk does not fit `schema`."""
    read_chunk = make_chunk_reader(table, schema)
    types = {name: column.type for name, column in (first_chunk.columns or {}).items() if name != "weight"}
    column_chunks: dict[int, dict[str, arrow.Values]] = {}

    def read_checked_chunk(chunk_index: int) -> EdgeChunk:
        chunk = read_chunk(chunk_index)
        if {name: column.type for name, column in chunk.columns.items()} != types:
            raise InputError(f"{table.name}: the types of the columns differ between chunks.")
        column_chunks[chunk_index] = chunk.columns
        return chunk

    def concatenate(chunks: Iterable[Sequence[Any]]) -> list[Any]:
        columns = list(zip(*chunks, strict=True))
        return run_all_jobs(lambda column: None if column[0] is None else np.concatenate(column), columns)

    indices = range(len(table.chunks))
    edges = merge_edge_chunks(
        first_chunk,
        table,
        lambda encode: run_jobs(lambda index: encode(read_checked_chunk(index)), indices),
        concatenate,
        separate_sides,
    )
    columns = {
        name: pa.chunked_array(
            [array for index in indices for array in arrow.get_chunks(column_chunks[index][name])], dtype
        )
        for name, dtype in types.items()
    }
    if edges.weights is None:
        return replace(edges, columns=columns)
    weights = convert_distances_to_weights(edges.weights) if edges.weight_type == "distance" else edges.weights
    return replace(edges, weights=weights, columns={"weight": arrow.from_numpy(edges.weights)} | columns)
