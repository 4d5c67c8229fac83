"""Parses the time and feature columns of an edge table."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow, names
from nrl_fast.data.edge_tables import RESERVED_COLUMNS
from nrl_fast.io.networks.features import read_features
from nrl_fast.io.networks.schema import EdgeSchema, NodeSchema
from nrl_fast.io.tables.numbers import is_numeric_column, parse_dates, parse_numbers
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


def read_edge_columns(table: Table, schema: EdgeSchema, weights: np.ndarray | None) -> dict[str, arrow.Values]:
    """Return the time and the features of each row. A feature whose name is taken gets the suffix `_feature`.

    `weights` is the parsed weight or distance column, which may be a feature too.
    """
    roles = schema.find_roles(table)
    columns = {"time": read_times(table, roles["time"][0], schema.decimal)} if "time" in roles else {}
    categorical = set(map(table.find_column, schema.category_columns))
    for index in roles.get("features", ()):
        category_columns = (index + 1,) * (index in categorical)
        if weights is not None and not category_columns and [index] in (roles.get("weight"), roles.get("distance")):
            components = [arrow.from_numpy(weights)]
        else:  # a vector has several
            feature = NodeSchema(
                feature_columns=(index + 1,), category_columns=category_columns, decimal=schema.decimal
            )
            components = read_features(table, feature).columns
        for component, column in enumerate(components):
            name = str(table.get_column_key(index)) + f"[{component}]" * (len(components) > 1)
            while name in (*RESERVED_COLUMNS, *columns):
                name += "_feature"
            columns[name] = column
    return columns


def find_rating_times(table: Table, schema: EdgeSchema) -> Callable[[], np.ndarray] | None:
    """Return a function that parses the only column named as a time, or None. It gives NaN if the column is invalid.

    It orders the ratings of one pair, so it is called only for a table with duplicates.
    """
    if schema.time_column is not None or len(indices := table.find_named_columns(names.TIME)) != 1:
        return None
    column = replace(table, columns=[table.columns[indices[0]]], header=None, get_line_number=None)

    def parse_column() -> np.ndarray:
        with suppress(InputError):
            return arrow.to_numpy(read_times(column, 0, schema.decimal)).astype(np.float64)
        return np.full(len(column), np.nan)

    return parse_column


def read_times(table: Table, index: int, decimal: str | None) -> arrow.Values:
    """Return a column as timestamps in microseconds or as float64. Raise `InputError` if a row has no time."""
    times = table.columns[index]
    if not pa.types.is_timestamp(times.type) and not pa.types.is_date(times.type):
        times = _parse_times(table, index, decimal)
    for row in np.flatnonzero(arrow.to_numpy(times.is_null()))[:1]:
        cell = f"{table.format_cell(row, index)} in {table.format_column(index)}"
        raise table.make_error(row, f"{cell} is no time. Every edge needs one: times are numbers, or dates.")
    if pa.types.is_floating(times.type):
        return times
    return times.cast(pa.timestamp("us", "UTC" if getattr(times.type, "tz", None) else None), safe=False)


def _parse_times(table: Table, index: int, decimal: str | None) -> arrow.Values:
    if is_numeric_column(table, index) or not len(table):
        numbers, _ = parse_numbers(table, index, decimal)
        return arrow.from_numpy(numbers, np.isfinite(numbers))
    cells = table.get_strings(index)
    for zone in (None, "UTC"):  # several times as fast as `parse_dates`, which first normalises the cells
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("us", zone))
            return cells.cast(pa.timestamp("us", zone))
    if (dates := parse_dates(cells)) is None:
        raise InputError(
            f"{table.name}: {table.format_column(index)} ({get_flag('time_column')}) must hold numbers, or dates in "
            "one format in which the day and the month cannot be confused, such as 2024-05-31 17:00. It starts with "
            f"{table.format_cell(0, index)}."
        )
    return dates
