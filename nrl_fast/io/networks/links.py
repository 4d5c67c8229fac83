"""Reads edges from link columns: the columns of a node table whose cells refer to other nodes."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.network import format_count
from nrl_fast.data.validation import INVALID_ID_PATTERN, to_string_lists
from nrl_fast.io.networks.edges import Edges, split_cells
from nrl_fast.io.networks.schema import NodeSchema
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.flags import get_flag

# A matching cell may be a list. Names also contain spaces, so a space counts only between ids that end in a digit.
_LIST_PATTERNS = {"|": r"\|", ";": ";", "comma": ",", "space": r"^\S*\d( \S*\d)+$"}


class Link(NamedTuple):
    column: str
    node_type: str  # of the nodes that its cells refer to
    edges: Edges


def find_links(table: Table, options: ReadOptions, allow_missing: bool) -> dict[int, str]:
    """Return the target node type of each link column, by index.

    With `allow_missing` (for new nodes), absent columns are skipped if at least one is present.
    """
    links = options.get_link_types()
    present = [column for column in links if table.find_column(column) is not None] if allow_missing else []
    return {table.resolve_column(column, "links"): links[column] for column in present or links}


def infer_link_schema(table: Table, id_index: int, links: dict[int, str], options: ReadOptions) -> NodeSchema:
    """Return the schema of the id column and `links`. Raise `InputError` if cells may be lists and no option says."""
    if id_index in links:
        raise table.make_ambiguity_error(
            f"{table.format_column(id_index)} cannot both name the rows and be a link. Name the ids with "
            f"{get_flag('id_column')}.",
            {"the rows have no ids": {"ids": False}},
        )
    for index in links:
        if options.list_separator is None and not arrow.is_list(table.columns[index]):
            _check_single_links(table, index)
    return NodeSchema(
        id_column=table.get_column_key(id_index),
        links=tuple((table.get_column_key(index), node_type) for index, node_type in links.items()),
        list_separator="none" if options.list_separator is None else options.list_separator,
    )


def _check_single_links(table: Table, index: int) -> None:
    cells = _read_link_cells(table, index)
    for separator, pattern in _LIST_PATTERNS.items():
        for row in np.flatnonzero(arrow.match_regex(cells, pattern))[:1]:
            interpretations = {
                "it lists several names": {"list_separator": separator},
                "it is one name": {"list_separator": "none"},
            }
            location = f"{table.format_column(index)}, on {table.format_location(row)}"
            raise table.make_ambiguity_error(
                f"{table.format_cell(row, index)} in {location}, may be a list.", interpretations
            )


def build_links(table: Table, schema: NodeSchema) -> list[Link]:
    roles = schema.find_roles(table)
    ids = table.get_ids(roles["ids"][0])
    return [
        Link(str(column), node_type, _read_link_edges(table, ids, index, node_type, schema.list_separator))
        for index, (column, node_type) in zip(roles["links"], schema.links, strict=True)
    ]


def _read_link_edges(table: Table, ids: arrow.Values, index: int, node_type: str, list_separator: str) -> Edges:
    lists = _read_id_lists(table, index, list_separator)
    sizes, targets = arrow.get_list_sizes(lists).clip(0), pc.list_flatten(lists)
    rows = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    for row in rows[arrow.match_regex(targets, INVALID_ID_PATTERN)][:1]:
        raise table.make_error(row, f"a name in {table.format_column(index)} is empty or has a line break in it.")
    name = f"{table.format_column(index)} of {table.name}"
    empty_count = np.count_nonzero(sizes == 0)
    description = (
        f"{name}: {format_count(len(targets), 'link')} to {node_type}; {format_count(empty_count, 'row')} with none."
    )
    return Edges(name, rows, np.arange(len(targets)), ids=ids, target_ids=targets, description=description)


def _read_id_lists(table: Table, index: int, list_separator: str) -> pa.Array:
    """Return the list of target ids in each cell of the column `index`."""
    if arrow.is_list(table.columns[index]):
        return to_string_lists(table.columns[index], table.format_column(index))
    cells = _read_link_cells(table, index)
    if list_separator == "none":
        return arrow.build_lists(cells, np.ones(len(cells), np.int64))
    return split_cells(cells, list_separator)


def _read_link_cells(table: Table, index: int) -> arrow.Values:
    cells = table.get_strings(index)
    return arrow.set_null_where(arrow.match_regex(cells, names.MISSING), cells)


def infer_node_type(table: Table, id_index: int, links: list[Link], file: str | None) -> str:
    """Return the default node type of the rows: from the id column (`book_id` gives book), else the file name."""
    column_name = table.get_column_name(id_index)
    if names.has_id_suffix(column_name) and (prefix := re.sub(r"[\W_]*(?i:id)$|:.*", "", column_name)):
        return prefix.casefold()
    name = re.sub(r"\W+", "_", Path(file or "").name.partition(".")[0]).strip("_") or "row"
    for link in links:
        if name in (link.node_type, f"{link.node_type}s"):
            return link.node_type
    for column, node_type, edges in links:
        assert edges.target_ids is not None
        if pc.any(pc.is_in(edges.target_ids, edges.ids)).as_py():
            interpretations = {
                "it names rows of this table": {"node_kind": node_type},
                "it names other nodes": {"node_kind": name},
            }
            raise table.make_ambiguity_error(
                f"{column!r} holds some of the ids in {table.format_column(id_index)}.", interpretations
            )
    return name
