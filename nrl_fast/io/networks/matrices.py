"""Converts tables that are adjacency matrices, and arrays that are edge lists."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.validation import to_arrow_column, validate_ids
from nrl_fast.io.networks.schema import EdgeSchema
from nrl_fast.io.options import ReadOptions, format_flags_and_keywords
from nrl_fast.io.tables.matrix import Matrix
from nrl_fast.io.tables.numbers import is_numeric_column, parse_numbers
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


def is_labelled_matrix(table: Table) -> bool:
    """Return whether the first column contains the names of the other columns, and the second is numeric or blank."""
    column_names = (table.header or [])[1:]
    if not 2 <= len(table) == len(column_names) or set(table.sample_cells(0, len(table))) != set(column_names):
        return False
    return is_numeric_column(table, 1) or table.is_blank(1)


def convert_table_to_matrix(table: Table, schema: EdgeSchema) -> Matrix:
    """Convert a table with a row and a column per node, each optionally labelled with ids. An empty cell is no edge."""
    has_extra_column = bool(table.get_column_name(0)) if schema.bipartite else len(table.columns) == len(table) + 1
    has_row_ids = has_extra_column or table.has_index() or not is_numeric_column(table, 0)
    indices = table.column_indices[1:] if has_row_ids else table.column_indices
    columns = [_parse_matrix_column(table, index, schema) for index in indices]
    column_ids = validate_ids(table.header[index] for index in indices) if table.header else []
    ids = validate_ids(table.get_ids(0).to_pylist()) if has_row_ids else [] if schema.bipartite else column_ids
    if column_ids and len(ids) == len(column_ids) and not schema.bipartite:
        if set(ids) != set(column_ids):
            raise InputError(
                f"{table.name}: the rows and the columns name different nodes. Pass {get_flag('bipartite')}."
            )
        column_by_id = dict(zip(column_ids, columns, strict=True))
        columns = [column_by_id[node] for node in ids]
    return Matrix(
        table.name, sp.hstack(columns), *(arrow.from_strings(axis) if axis else None for axis in (ids, column_ids))
    )


def _parse_matrix_column(table: Table, index: int, schema: EdgeSchema) -> sp.csc_array:
    values, is_non_numeric = parse_numbers(table, index, schema.decimal)
    for row in np.flatnonzero(is_non_numeric)[:1]:
        raise table.make_error(row, f"{table.format_cell(row, index)} in {table.format_column(index)} is not a number.")
    return sp.csc_array(np.where(np.isnan(values), 0, values)[:, None])


def is_pair_array(values: Any, name: str, options: ReadOptions, in_file: bool = False) -> bool:
    """Return whether `values` is an edge list of shape (2, m) or (m, 2); raise `InputError` if that is ambiguous."""
    if sp.issparse(values) or values.ndim != 2 or 2 not in values.shape or options.adjacency_matrix:
        return False
    if options.adjacency_matrix is False:
        return True
    if values.dtype.kind not in "iuUO" or values.shape == (2, 2) or (options.bipartite and max(values.shape) <= 3):
        return False
    if options.bipartite or in_file:
        raise InputError(
            f"{name} has {values.shape[0]:,} rows and {values.shape[1]:,} columns.\n"
            f"  If it lists pairs of ids: {format_flags_and_keywords({'adjacency_matrix': False})}\n"
            "  If its rows and columns are different nodes: "
            f"{format_flags_and_keywords({'adjacency_matrix': True, 'bipartite': True})}"
        )
    return True


def convert_pairs_to_table(array: np.ndarray, name: str) -> Table:
    return Table(name, [to_arrow_column(column.copy()) for column in (array if len(array) == 2 else array.T)], None)
