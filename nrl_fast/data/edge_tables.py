"""Edge tables: the rows of a relation as they were read, with their times, signs and features.

An edge table is an Arrow table with these columns:

- `source` and `target` (int32): the row indices of the nodes in the network.
- `weight` (float64), if the edges have one. The schema metadata has its `WeightType`.
- `time`, if the edges have one: a timestamp in microseconds for dates, and float64 for numbers.
- One column for each feature: floats, strings or lists of strings.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.row_blocks import EdgeList
from nrl_fast.runtime.errors import InputError

# Duplicate ratings replace each other, and other weights are summed. A count of 0 means that no event occurred.
type WeightType = Literal["strength", "count", "rating", "distance"]
ENDPOINT_COLUMNS = ("source", "target")
RESERVED_COLUMNS = (*ENDPOINT_COLUMNS, "weight", "time")


def build_edge_table(
    endpoints: list[np.ndarray], columns: Mapping[str, arrow.Values], weight_type: WeightType
) -> pa.Table:
    indices = [arrow.from_numpy(rows.astype(np.int32, copy=False)) for rows in endpoints]
    return pa.table([*indices, *columns.values()], [*ENDPOINT_COLUMNS, *columns], metadata={"weight_type": weight_type})


def get_weight_type(table: pa.Table) -> WeightType:
    return (table.schema.metadata or {}).get(b"weight_type", b"strength").decode()


def get_edge_list(table: pa.Table) -> EdgeList:
    """Return the endpoints and the weights of `table`. The weights may be negative, or distances."""
    weights = arrow.to_numpy(table["weight"]) if "weight" in table.column_names else None
    return EdgeList(arrow.to_numpy(table["source"]), arrow.to_numpy(table["target"]), weights)


def filter_rows(table: pa.Table, mask: np.ndarray) -> pa.Table:
    return table if mask.all() else table.filter(arrow.from_numpy(mask))


def replace_endpoints(table: pa.Table, sources: np.ndarray, targets: np.ndarray) -> pa.Table:
    for name, rows in zip(ENDPOINT_COLUMNS, (sources, targets), strict=True):
        table = table.set_column(table.column_names.index(name), name, arrow.from_numpy(rows.astype(np.int32)))
    return table


def map_table_nodes(tables: Mapping[str, pa.Table], new_rows: np.ndarray) -> dict[str, pa.Table]:
    """Return `tables` with node i moved to row `new_rows[i]`, dropping its edges if that is -1."""
    mapped = {}
    for name, table in tables.items():
        sources, targets = (new_rows[arrow.to_numpy(table[column])] for column in ENDPOINT_COLUMNS)
        mapped[name] = filter_rows(replace_endpoints(table, sources, targets), (sources >= 0) & (targets >= 0))
    return mapped


def find_superseded_rows(keys: np.ndarray, get_times: Callable[[], np.ndarray | None]) -> np.ndarray:
    """Return the indices of the rows whose key occurs again later: by time, and then by row order.

    `get_times` is called only if there are duplicates.
    """
    sorted_keys = np.sort(keys)
    if (sorted_keys[1:] != sorted_keys[:-1]).all():
        return np.empty(0, np.intp)
    times = get_times()
    order = np.argsort(keys, kind="stable") if times is None else np.lexsort([times, keys])
    return order[:-1][sorted_keys[1:] == sorted_keys[:-1]]


def validate_edge_tables(tables: Any, node_count: int) -> None:
    """Raise `InputError` unless `tables` maps names to tables whose endpoints are in [0, `node_count`)."""
    if not isinstance(tables, Mapping) or not all(isinstance(table, pa.Table) for table in tables.values()):
        raise InputError("edge_tables must map relation names to Arrow tables.")
    for name, table in tables.items():
        for column in ENDPOINT_COLUMNS:
            is_integer = column in table.column_names and pa.types.is_integer(table[column].type)
            if not is_integer or not ((rows := arrow.to_numpy(table[column])) >= 0).all() or (rows >= node_count).any():
                raise InputError(f"edge_tables[{name!r}] needs a column {column!r} of rows from 0 to {node_count - 1}.")
