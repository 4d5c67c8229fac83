"""Reads all chunks of a table on the workers, with the `TableSchema` that was inferred from the first chunk."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.node_values import NodeValues
from nrl_fast.data.validation import validate_features
from nrl_fast.io.networks.cluster.arrays import IdWriter, TableWriter, iter_slices, stream_results, write_columns
from nrl_fast.io.networks.cluster.blocks import ChunkedValues, compute_chunk_bounds
from nrl_fast.io.networks.cluster.ids import find_distinct_ids
from nrl_fast.io.networks.edge_chunks import EdgeChunk, make_chunk_reader, merge_edge_chunks
from nrl_fast.io.networks.edges import Edges
from nrl_fast.io.networks.nodes import NodeData, build_nodes
from nrl_fast.io.networks.schema import EdgeSchema, NodeSchema
from nrl_fast.io.networks.weights import compute_median_distance, convert_distances_to_weights
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError, RowError
from nrl_fast.runtime.flags import get_flag

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster


def read_edge_chunks(
    cluster: Cluster, first_chunk: Edges, table: Table, schema: EdgeSchema, separate_sides: bool
) -> Edges:
    """Return the edges of the whole table, as `merge_edge_chunks` does."""
    read = cluster.make_task(partial(_call_or_return_error, make_chunk_reader(table, schema)))
    chunks = _check_results(table, stream_results(cluster, map(read, range(len(table.chunks)))))
    types = pa.schema({name: each.type for name, each in (first_chunk.columns or {}).items() if name != "weight"})
    writer, id_writers = TableWriter(cluster, types), [IdWriter(cluster) for _ in range(3)]

    def write_arrow_columns(chunk: EdgeChunk) -> EdgeChunk:
        for field in types:
            if field.name not in chunk.columns or chunk.columns[field.name].type != field.type:
                raise InputError(
                    f"{table.name}: the edge column {field.name!r} has a different type in later rows than in the "
                    f"first rows. Correct the values, or convert the file to Parquet."
                )
        writer.write(pa.table([chunk.columns[name] for name in types.names], schema=types))
        for id_writer, ids in zip(id_writers, [*chunk.endpoints, chunk.isolated_sources], strict=True):
            id_writer.write_ids(ids)
        return chunk._replace(endpoints=[None, None])

    edges = merge_edge_chunks(
        first_chunk, table, lambda _: map(write_arrow_columns, chunks), partial(write_columns, cluster), separate_sides
    )
    edges = _index_endpoints(cluster, edges, *(each.finish()[0] for each in id_writers))
    columns = dict(zip(types.names, writer.finish().columns, strict=True))
    if first_chunk.columns is not None:
        weights = {} if edges.weights is None else {"weight": arrow.from_numpy(edges.weights)}
        edges = replace(edges, columns=weights | columns)
    if (distances := edges.weights) is None or schema.distance_column is None:
        return edges
    median = compute_median_distance(distances)
    converted = cluster.scratch_directory.write(
        convert_distances_to_weights(distances[rows], median) for rows in iter_slices(len(distances))
    )
    return replace(edges, weights=converted)


def _index_endpoints(
    cluster: Cluster, edges: Edges, sources: arrow.Values, targets: arrow.Values, isolated_sources: arrow.Values
) -> Edges:
    """Return `edges` with the distinct ids of these columns, and with their endpoints as indices into those."""
    if edges.target_ids is None:
        ids, (source_indices, target_indices, _) = find_distinct_ids(cluster, [sources, targets, isolated_sources])
        return replace(edges, ids=ids, sources=source_indices, targets=target_indices)
    ids, (source_indices, _) = find_distinct_ids(cluster, [sources, isolated_sources])
    target_ids, [target_indices] = find_distinct_ids(cluster, [targets])
    return replace(edges, ids=ids, target_ids=target_ids, sources=source_indices, targets=target_indices)


def read_node_chunks(cluster: Cluster, first_chunk: NodeData) -> NodeData:
    """Return the node data of the whole table. The ids are stored; text and features stay on the workers."""
    table, schema = first_chunk.table, first_chunk.schema
    assert table is not None and schema is not None
    head_row_count, chunk_count = len(table.chunks.read_head()), len(table.chunks)
    features = None if first_chunk.features is None else NodeValues(first_chunk.features[:0])
    read = cluster.make_task(
        partial(_call_or_return_error, _read_node_chunk, table.chunks, schema, head_row_count, features)
    )
    results = cluster.persist(list(map(read, range(chunk_count))))
    get_ids = cluster.make_task(lambda result: result if isinstance(result, InputError) else result[0])
    id_writer, row_counts = IdWriter(cluster), []
    for row_count, ids in _check_results(table, cluster.iter_results(list(map(get_ids, results)))):
        id_writer.write_ids(ids)
        row_counts.append(row_count)
    bounds, all_ids = np.cumsum([0, *row_counts]), id_writer.finish()[0]

    def get_line_number(row: int) -> int:
        chunk_index = int(np.searchsorted(bounds, row, "right")) - 1
        line = table.chunks.read(chunk_index).get_line_number(
            row - bounds[chunk_index] + head_row_count * bool(chunk_index)
        )
        return line + table.chunks.compute_location_offset(chunk_index)

    return replace(
        first_chunk,
        ids=None if first_chunk.ids is None else all_ids,
        text=None
        if first_chunk.text is None
        else ChunkedValues([result[1] for result in results], bounds, NodeValues(first_chunk.text[:0])),
        features=None if features is None else ChunkedValues([result[2] for result in results], bounds, features),
        description=table.describe(schema.find_roles(table), int(bounds[-1])),
        table=replace(table, get_line_number=table.get_line_number and get_line_number),
    )


def _read_node_chunk(
    chunks: Any, schema: NodeSchema, head_row_count: int, template: NodeValues | None, chunk_index: int
) -> tuple[Any, ...]:
    """Return ((row count, ids), text, features) of a chunk. Its feature types must match those of `template`."""
    table, first_row = chunks.read(chunk_index), head_row_count if chunk_index else 0
    data = build_nodes(table, schema)
    if template is not None:
        _check_feature_types(table.name, template.values, data.features)
    ids, text, features = (
        None if column is None else NodeValues(column[first_row:]) for column in (data.ids, data.text, data.features)
    )
    return (len(table) - first_row, ids), text, features


def _check_feature_types(name: str, first: pa.Table, chunk: pa.Table) -> None:
    """Raise `InputError` if a feature's type differs between chunks: any cell can change the inferred type."""
    for expected, actual in zip(first.schema, chunk.schema, strict=False):
        are_numbers = pa.types.is_floating(expected.type) and pa.types.is_floating(actual.type)
        if expected.name != actual.name or (expected.type != actual.type and not are_numbers):
            raise InputError(
                f"{name}: the feature {expected.name!r} has a different type in later rows than in the first rows. "
                f"Correct the values, or pass {get_flag('category_columns')} if it holds codes, or "
                f"{get_flag('drop_columns')}."
            )


def _call_or_return_error(read: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `read(*arguments)`, or its `InputError`: raising it would log a traceback on the worker."""
    try:
        return read(*arguments)
    except InputError as error:
        return copy(error)  # without the traceback and context, which reference the chunk


def _check_results(table: Table, results: Iterable[Any]) -> Iterator[Any]:
    """Yield the chunks' `results`. Raise the first error, with its line or row number relative to the whole table."""
    for chunk_index, result in enumerate(results):
        if isinstance(result, RowError) and result.name == table.name:
            raise result.add_offset(table.chunks.compute_location_offset(chunk_index))
        if isinstance(result, InputError):
            raise result
        yield result


def map_feature_file(cluster: Cluster, file: Path, name: str, matrix: np.ndarray) -> ChunkedValues:
    """Return the rows of a .npy file as chunks, each of which a worker memory-maps and validates."""
    read, bounds = partial(_read_rows, file.resolve(), name), compute_chunk_bounds(len(matrix), matrix.nbytes)
    return ChunkedValues(list(map(cluster.make_task(read), pairwise(bounds.tolist()))), bounds, read((0, 0)))


def _read_rows(file: Path, name: str, rows: tuple[int, int]) -> NodeValues:
    return NodeValues(validate_features(np.array(np.load(file, mmap_mode="r")[slice(*rows)]), name))
