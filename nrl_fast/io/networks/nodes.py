"""Builds the ids, text and features of a node table, as a `NodeSchema` specifies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.data.network import select_feature_rows
from nrl_fast.data.validation import to_string_column, validate_text
from nrl_fast.io.networks.features import read_features
from nrl_fast.io.networks.schema import NodeSchema
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


@dataclass(frozen=True)
class NodeData:
    """The nodes of one input, with their text or features."""

    name: str
    ids: arrow.Values | None  # None if rows are identified only by position
    text: Any = None
    features: Any = None
    description: str | None = None
    table: Table | None = None
    id_column_name: str = ""
    optional: bool = False  # the features were included with the nodes, not requested
    schema: NodeSchema | None = None  # of `table`

    def __len__(self) -> int:
        values = self.ids if self.ids is not None else self.text
        return self.features.shape[0] if values is None else len(values)

    def make_conflict_error(self, row: int, other_row: int) -> InputError:
        """Return the error for rows `row` and `other_row`, which have the same id but different features."""
        assert self.table is not None and self.ids is not None
        first, second = sorted((row, other_row))
        return self.table.make_error(
            second,
            f"the id {self.ids[row].as_py()!r} has other features on {self.table.format_location(first)}. "
            "Keep one row for each node or, if the table has no ids and row i is node i, pass "
            f"{get_flag('ids', False)}.",
        )


def build_nodes(table: Table, schema: NodeSchema) -> NodeData:
    roles = schema.find_roles(table)
    id_index = next(iter(roles["ids"]), None)
    texts = [arrow.set_null_if_empty(table.get_strings(index)) for index in roles["text"]]
    return NodeData(
        table.name,
        None if id_index is None else table.get_ids(id_index),
        text=validate_text(arrow.join_texts(texts)) if texts else None,
        features=read_features(table, schema) if schema.feature_columns else None,
        description=table.describe(roles),
        table=table,
        schema=schema,
        id_column_name="" if id_index is None else table.get_column_name(id_index),
    )


def join_duplicate_text(text: arrow.Values, rows: np.ndarray) -> tuple[arrow.Values, np.ndarray]:
    """Join the distinct texts of each node in file order. Return the joined texts and their node rows."""
    selected = np.flatnonzero(arrow.get_byte_lengths(text) > 0)
    text_codes = arrow.to_numpy(arrow.combine_chunks(arrow.take(text, selected)).dictionary_encode().indices)
    selected = np.sort(selected[np.unique(rows[selected].astype(np.int64) << 32 | text_codes, return_index=True)[1]])
    selected = selected[np.argsort(rows[selected], kind="stable")]
    nodes, starts = np.unique(rows[selected], return_index=True)
    lists = arrow.build_lists(arrow.take(text, selected), np.diff(starts, append=len(selected)))
    return pa.chunked_array([pc.binary_join(lists, arrow.make_scalar(" "))]), nodes


def find_conflicting_rows(features: pa.Table, rows: np.ndarray, node_count: int) -> tuple[int, int] | None:
    """Return two input rows with the same node in `rows` but different `features`, or None."""
    reference_rows = invert_row_mapping(rows, node_count)[rows]
    duplicates = np.flatnonzero(reference_rows != np.arange(len(reference_rows)))
    for column in features.columns:
        column = to_string_column(column, "") if arrow.is_list(column) else column
        values, reference_values = arrow.take(column, duplicates), arrow.take(column, reference_rows[duplicates])
        both_empty = arrow.to_numpy(values.is_null()) & arrow.to_numpy(reference_values.is_null())
        for row in duplicates[~arrow.to_numpy(pc.equal(values, reference_values)) & ~both_empty][:1]:
            return int(row), int(reference_rows[row])
    return None


def reorder_rows(values: Any, rows: np.ndarray, node_count: int) -> Any:
    """Return text or features with `node_count` rows, where row i of `values` belongs to node `rows[i]`."""
    if len(rows) == node_count and (rows[1:] > rows[:-1]).all():
        return values
    input_rows = invert_row_mapping(rows, node_count)
    if not isinstance(values, arrow.Values):
        return select_feature_rows(values, input_rows)
    if np.count_nonzero(input_rows >= 0) < len(rows):
        values, rows = join_duplicate_text(values, rows)
        input_rows = invert_row_mapping(rows, node_count)
    return arrow.take(values, input_rows)


def invert_row_mapping(rows: np.ndarray, node_count: int) -> np.ndarray:
    """Return for each node an index i with `rows[i]` equal to that node, or -1."""
    input_rows = np.full(node_count, -1)
    input_rows[rows] = np.arange(len(rows))
    return input_rows
