"""Converts Python objects to tables and edges. pandas, NetworkX and PyG are duck-typed, never imported."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.attributes.text import is_free_text
from nrl_fast.data import arrow, names
from nrl_fast.data.validation import MAX_WEIGHT, check_column_count, find_invalid_weights, to_string_column
from nrl_fast.io.networks.edges import Edges
from nrl_fast.io.networks.weights import convert_distances_to_weights
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.table import Table, convert_columns, from_arrow, from_mapping
from nrl_fast.runtime.errors import InputError

GRAPH = "the graph"


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def is_frame(data: Any) -> bool:
    """Return whether `data` is a `Table`, a pandas frame or an Arrow stream of rows, as Polars and DuckDB export."""
    if hasattr(type(data), "__arrow_c_stream__"):  # a single column, such as a series, has a length and no columns
        return hasattr(data, "columns") or not hasattr(data, "__len__")
    return isinstance(data, Table) or (hasattr(data, "columns") and is_pandas(data))


def is_graph(data: Any) -> bool:
    return hasattr(data, "is_multigraph")


def is_matrix(data: Any) -> bool:
    return sp.issparse(data) or (hasattr(data, "__array__") and not is_frame(data) and not is_graph(data))


def parse_column_names(value: Any, table: Table) -> list[str] | None:
    """Return the columns of `table` that a `text=` or `features=` argument names; None if it is data or a path."""
    header = table.header or []
    if isinstance(value, str):
        return [value] if value in header or not Path(value).suffix else None
    if isinstance(value, list | tuple) and len(value) <= len(header) and all(isinstance(name, str) for name in value):
        return list(value) if len(value) != len(table) or set(value) <= set(header) else None
    return None


def convert_frame_to_table(frame: Any, name: str) -> Table:
    """Convert `frame` to a table, with its named index levels as the first columns."""
    if not is_pandas(frame):
        return from_arrow(_read_arrow_stream(frame, name), name)
    frame = frame if frame.ndim == 2 else frame.to_frame("text" if frame.name is None else frame.name)
    check_column_count(frame.shape[1], name)
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    series = [frame.index.get_level_values(level) for level in levels] + [column for _, column in frame.items()]
    if not series:
        return Table(name, convert_columns([frame.index]), ["id"])
    columns = convert_columns(list(map(_convert_extension_column, series)))
    return Table(name, columns, [str(column_name) for column_name in [*levels, *frame.columns]])


def _read_arrow_stream(stream: Any, name: str) -> pa.Table:
    try:
        table = pa.RecordBatchReader.from_stream(stream).read_all()
    except (pa.ArrowInvalid, pa.ArrowTypeError, OSError) as error:
        raise InputError(f"Cannot read the Arrow stream of {name}: {error}") from None
    if not len(table) and not hasattr(stream, "columns"):
        raise InputError(f"The Arrow stream of {name} has no rows. A stream can be read only once: pass a new one.")
    return table


def _convert_extension_column(column: Any) -> Any:
    """Convert pandas' interval and period columns to strings, and sparse columns to dense ones."""
    values = getattr(column.dtype, "categories", column)
    if values.dtype.name.startswith(("interval", "period")):
        return column.astype("string")
    return column.sparse.to_dense() if hasattr(column.dtype, "fill_value") else column


def build_node_table(data: Any, name: str, options: ReadOptions, known_ids: arrow.Values | None) -> tuple[Table, bool]:
    """Return a frame, series or mapping as a table with ids, and whether those come from an unnamed integer index."""
    if isinstance(data, Table):
        return data, False
    if isinstance(data, Mapping):
        return from_mapping(name, data), False
    table = convert_frame_to_table(data, name)
    assert table.header is not None
    index = data.index if is_pandas(data) else None
    if index is not None and index.name is not None and options.id_column is None:
        return replace(table, id_column_index=table.header.index(str(index.name))), False
    has_integer_index = index is None or index.dtype.kind in "iu"
    if (
        options.id_column is not None
        or table.find_named_columns(names.ID)
        or (has_integer_index and _has_leading_ids(table, known_ids))
    ):
        return table, False
    ids = arrow.make_integer_strings(len(table)) if index is None else convert_columns([index])[0]
    return Table(name, [ids, *table.columns], ["id", *table.header], id_column_index=0), has_integer_index


def _has_leading_ids(table: Table, known_ids: arrow.Values | None) -> bool:
    column_name, column = table.header[0], table.columns[0]  # type: ignore[index]
    if names.normalize_name(column_name) in names.TEXT or not (pa.types.is_integer(column.type) or _is_text(column)):
        return names.has_id_suffix(column_name)
    cells = to_string_column(column, column_name)
    if names.is_node_id_name(column_name):
        return True
    if cells.null_count or len(cells.unique()) < len(cells):
        return False
    if known_ids is None or not len(known_ids):
        return _is_text(column) and len(table.columns) > 1 and not is_free_text(cells)
    matched = bool(arrow.find_members(known_ids, cells[:1000].to_pylist()))
    # Integers such as ages may match ids by chance, so they count only if the row numbers do not match.
    return matched and (_is_text(column) or not arrow.find_members(known_ids, ["0"]) or "0" in cells.to_pylist())


def _is_text(column: arrow.Values) -> bool:
    return column.type in arrow.TEXT_TYPES or pa.types.is_dictionary(column.type)


def is_pyg_data(data: Any) -> bool:
    return not is_frame(data) and getattr(data, "edge_index", None) is not None


def to_array(values: Any) -> Any:
    """Convert an array, or a tensor on any device, to NumPy. A sparse matrix is returned unchanged."""
    if hasattr(values, "detach"):
        return np.asarray(values.detach().cpu())
    return values if sp.issparse(values) else np.asanyarray(values)


def convert_edge_index(index: np.ndarray, weights: Any, node_count: int) -> sp.coo_array:
    """Return the adjacency matrix, with at least `node_count` rows, of an `index` of shape (2, edge count)."""
    weights = np.ones(index.shape[-1], np.float32) if weights is None else to_array(weights).ravel()
    try:
        if index.dtype.kind not in "iu":
            raise ValueError(f"it holds {index.dtype}")
        node_count = max(node_count, int(index.max(initial=-1)) + 1)
        return sp.coo_array((weights, tuple(index)), shape=(node_count, node_count))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"edge_index must be two rows of node numbers, with one weight for each edge: {error}."
        ) from None


def check_node_order(ids: arrow.Values, name: str) -> None:
    """Raise `InputError` if `ids` are a permutation of 0..n-1: row i of `name` could be node i or the i-th node."""
    id_list, numerals = ids.to_pylist(), arrow.make_integer_strings(len(ids)).to_pylist()
    if id_list != numerals and set(id_list) == set(numerals):
        raise InputError(
            f"The graph lists its nodes as {', '.join(id_list[:5])}..., so the row order of {name} is ambiguous. "
            "Pass nodes=sorted(graph) if row i is node i, or nodes=list(graph) for the graph's own order."
        )


def read_graph_edges(graph: Any, ids: arrow.Values, options: ReadOptions) -> Edges:
    if options.bipartite:
        raise InputError("A graph keeps its two sides apart already, so bipartite=True does not apply to it.")
    row_by_node = {node: index for index, node in enumerate(graph)}
    requested_key = options.weight_column or options.distance_column
    key = requested_key or "weight"
    edge_list = list((graph.to_directed(as_view=True) if options.directed else graph).edges(data=key, default=None))
    sources, targets = (
        np.fromiter((row_by_node[edge[endpoint]] for edge in edge_list), np.int32, len(edge_list))
        for endpoint in (0, 1)
    )
    if options.weighted is False:
        return Edges(GRAPH, sources, targets, None, ids)
    if requested_key is not None and edge_list and all(edge[2] is None for edge in edge_list):
        raise InputError(f"No edge of the graph has the attribute {key!r}.")
    weights = np.fromiter((_parse_weight(edge[2], options) for edge in edge_list), np.float64, len(edge_list))
    for source, target, weight in (
        edge_list[edge_index] for edge_index in np.flatnonzero(find_invalid_weights(weights))[:1]
    ):
        raise InputError(
            f"The edge from {source!r} to {target!r} has the weight {weight!r}, but weights are numbers from 0 to "
            f"{MAX_WEIGHT:g}. Pass weighted=False to ignore them."
        )
    return Edges(
        GRAPH,
        sources,
        targets,
        weights if options.distance_column is None else convert_distances_to_weights(weights),
        ids,
    )


def _parse_weight(value: Any, options: ReadOptions) -> float:
    try:
        return 1.0 if value is None and options.distance_column is None else float(value)
    except TypeError, ValueError:
        return np.nan
