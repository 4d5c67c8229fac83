"""Reads JSON as a table: JSON Lines, a list of rows, columns by name, values by id, or node-link format."""

import json
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.data.ids import canonicalize_ids, format_value
from nrl_fast.data.validation import to_arrow_column
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.graphs import MEMORY_PER_INPUT_BYTE, convert_graph_to_table
from nrl_fast.io.tables.header import has_conventional_names
from nrl_fast.io.tables.source import count_bytes, require_table_memory
from nrl_fast.io.tables.table import Table, from_arrow, from_mapping, from_rows
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.limits import require_memory
from nrl_fast.runtime.paths import remove_compression_suffix


def is_json(text: bytes) -> bool:
    return bool(re.match(rb'\s*(\{\s*"|\[\s*(\{|\[\s*["\d]))', text))


def read_json(text: bytes, name: str, input_role: str, options: ReadOptions) -> Table | None:
    """Parse `text` as a table. Return None if it is not JSON."""
    if not is_json(text):
        return None
    has_lines_suffix = remove_compression_suffix(name.lower()).endswith((".jsonl", ".ndjson"))
    if re.match(rb"\s*\{" if has_lines_suffix else rb"\s*\{.*\}\s*\n\s*\{", text):
        return _read_lines(text, name)
    document = _parse_document(text, name)
    if isinstance(document, dict) and "nodes" in document and document.keys() & {"links", "edges"}:
        return convert_graph_to_table(_build_node_link_graph(document, name), name, "JSON", input_role, options)
    table = _read_rows(document, name) if isinstance(document, list) else _read_object(document, name, input_role)
    return replace(table, layout="JSON")


def _parse_document(text: bytes, name: str) -> Any:
    require_memory(MEMORY_PER_INPUT_BYTE * len(text), f"Reading {name}")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from None


def _read_lines(text: bytes, name: str) -> Table:
    """Read JSON Lines with Arrow, and undo its inferences that change ids: timestamps, and floats for long integers."""
    from pyarrow import json as arrow_json

    def parse_lines(schema: pa.Schema | None) -> pa.Table:
        read_options, parse_options = arrow_json.ReadOptions(block_size=1 << 26), arrow_json.ParseOptions(schema)
        return arrow_json.read_json(arrow.open_buffer(text), read_options, parse_options)

    require_table_memory(name, len(text), 3 * count_bytes(text))
    try:
        table = parse_lines(None)
        schema = pa.schema(field.with_type(_replace_timestamp_type(field.type)) for field in table.schema)
        table = table if schema == table.schema else parse_lines(schema)
    except pa.ArrowInvalid as error:
        if "BIGINT" not in str(error):
            raise InputError(f"{name} cannot be read as a JSON record on each line: {error}.") from None
    else:
        if not any(map(_has_inexact_integers, table.columns)):
            return from_arrow(table, name, "JSON lines")
    records = _parse_document(b"[%s]" % b",".join(line for line in text.split(b"\n") if line.strip()), name)
    return replace(_read_rows(records, name), layout="JSON lines")


def _read_rows(rows: list[Any], name: str) -> Table:
    """Apply `from_rows`. If a key's lists have an integer beyond int64, their items become strings."""
    lists = [(key, value) for row in rows if type(row) is dict for key, value in row.items() if type(value) is list]
    overflowing_keys = {key for key, items in lists if any(type(item) is int and abs(item) >= 2**63 for item in items)}
    for key, items in lists:
        if key in overflowing_keys:
            items[:] = map(format_value, items)
    return from_rows(name, rows)


def _replace_timestamp_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_list(dtype):
        return pa.list_(_replace_timestamp_type(dtype.value_type))
    return pa.string() if pa.types.is_timestamp(dtype) else dtype


def _has_inexact_integers(column: arrow.Values) -> bool:
    """Return whether `column` has a float of at least 2**53, which may be a rounded integer."""
    if arrow.is_list(column):
        return _has_inexact_integers(pc.list_flatten(column))
    return pa.types.is_floating(column.type) and bool((np.abs(arrow.to_numpy(column)) >= 2**53).any())


def _build_node_link_graph(document: dict[str, Any], name: str) -> Any:
    """Build a multigraph, whose links keep their direction unless `document` states that they have none.

    A node's id is its "id", else its "name" if all names are distinct, else its index.
    """
    import networkx as nx

    try:
        nodes, links = document["nodes"], document["links" if "links" in document else "edges"]
        has_names = len({format_value(node.get("name")) for node in nodes} - {None, ""}) == len(nodes)
        ids = [node.get("id", node["name"] if has_names else index) for index, node in enumerate(nodes)]
        endpoints = [(link["source"], link["target"]) for link in links]
        if _are_node_indices(endpoints, ids, document):
            endpoints = [(ids[source], ids[target]) for source, target in endpoints]
        graph = nx.node_link_graph(
            {
                "directed": document.get("directed", True),
                "multigraph": True,
                "nodes": [node | {"id": node_id} for node, node_id in zip(nodes, ids, strict=True)],
                "edges": [link | {"source": u, "target": v} for link, (u, v) in zip(links, endpoints, strict=True)],
            }
        )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{name} has no list of nodes and of links with a source and a target: {error!r}.") from None
    if len(graph) != len(document["nodes"]):
        raise InputError(
            f"{name} lists {len(document['nodes']):,} nodes, but its nodes and links have {len(graph):,} ids."
        )
    return graph


def _are_node_indices(endpoints: list[tuple[Any, Any]], ids: list[Any], document: dict[str, Any]) -> bool:
    """Return whether `endpoints` are indices into `ids`, as D3 version 3 and NetworkX 1 write them, instead of ids.

    If they are valid as both, only NetworkX's order of links decides for indices: by the index of the source, which
    in an undirected graph is at most that of the target.
    """
    values = [value for pair in endpoints for value in pair]
    if not all(type(value) is int and 0 <= value < len(ids) for value in values):
        return False
    index_of = {format_value(node_id): index for index, node_id in enumerate(ids)}
    if any(str(value) not in index_of for value in values) or not any("id" in node for node in document["nodes"]):
        return True

    def is_networkx_order(pairs: list[tuple[int, int]]) -> bool:
        is_sorted = all(first[0] <= second[0] for first, second in pairwise(pairs))
        return is_sorted and bool(document.get("directed") or all(source <= target for source, target in pairs))

    id_indices = [(index_of[str(source)], index_of[str(target)]) for source, target in endpoints]
    return (
        {"multigraph", "links"} <= set(document) and is_networkx_order(endpoints) and not is_networkx_order(id_indices)
    )


def _read_object(document: dict[str, Any], name: str, input_role: str) -> Table:
    keys, values = list(document), list(document.values())
    if len(keys) <= 50 and has_conventional_names(keys, [], False):  # columns, as lists or as pandas' {row: value}
        columns = [[*value.values()] if isinstance(value, dict) else value for value in values]
        columns = [column if isinstance(column, list) else [column] for column in columns]
        if len(set(map(len, columns))) == 1:
            return Table(name, list(map(to_arrow_column, columns)), keys)
    if input_role != "edges":
        return from_mapping(name, document)
    if not all(
        isinstance(value, list) and all(isinstance(node, str | int | float) for node in value) for value in values
    ):
        raise InputError(f"{name} must hold a list of neighbours for each id, or records with a source and a target.")
    neighbours = to_arrow_column(list(map(canonicalize_ids, values)))
    return Table(name, [arrow.from_strings(keys), neighbours], ["source", "target"])
