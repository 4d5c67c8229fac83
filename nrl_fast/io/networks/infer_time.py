"""Finds the column of an edge table that holds the time of each edge, for `time_column="auto"`."""

import pyarrow as pa

from nrl_fast.data import names
from nrl_fast.io.networks.edge_columns import read_times
from nrl_fast.io.networks.endpoints import Endpoints
from nrl_fast.io.tables.numbers import is_numeric_column, is_time_column
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log

# After another word, as in `watch_time` and `birth_year`, most time words name a duration or an attribute.
_TIME_SUFFIXES = {"timestamp", "ts", "datetime", "date"}


def find_time_column(table: Table, endpoints: Endpoints, columns: list[int], decimal: str | None) -> list[int]:
    """Return the first of `columns` that has a valid time in each row, as a list of at most one index.

    A column that depends only on the target, such as a release date, is an attribute and not the time of an edge.
    """
    for index in filter(lambda index: _is_time_like(table, index), columns):
        try:
            times = read_times(table, index, decimal)
        except InputError as error:
            log.warning("The column %s is not used as the time. %s", table.format_column(index), error)
            continue
        targets = table.columns[endpoints[1]]
        if pa.types.is_nested(targets.type) or not _is_function_of(times, table.get_strings(endpoints[1])):
            return [index]
    return []


def _is_time_like(table: Table, index: int) -> bool:
    name = table.get_column_name(index)
    if names.normalize_name(name) in names.TIME or _TIME_SUFFIXES & set(names.split_words(name)[-1:]):
        return True
    if not is_time_column(table, index) or names.mentions_id(name):
        return False
    # Large numbers are times only if nothing says otherwise, as `bytes` or `price` would.
    time_words = names.TIME | {"at", "when"}
    return not name or not is_numeric_column(table, index) or bool(time_words & set(names.split_words(name)))


def _is_function_of(values: pa.Array, keys: pa.Array) -> bool:
    """Return whether most rows repeat a key, and the rows of each key have one value."""
    key_count = len(keys.unique())
    if 2 * key_count > len(keys) or len(values.unique()) > key_count:
        return False
    return len(pa.table([keys, values], ["key", "value"]).group_by(["key", "value"]).aggregate([])) == key_count
