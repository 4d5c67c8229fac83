"""Builds edges from a table or a matrix, as an `EdgeSchema` specifies."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import WeightType
from nrl_fast.data.network import BIPARTITE_PREFIXES, format_count
from nrl_fast.data.validation import check_node_count, to_string_lists, validate_edges, validate_ids
from nrl_fast.io.networks.edge_columns import find_rating_times, read_edge_columns
from nrl_fast.io.networks.matrices import convert_table_to_matrix
from nrl_fast.io.networks.schema import EdgeSchema
from nrl_fast.io.networks.weights import convert_distances_to_weights, get_weight_type, read_weights
from nrl_fast.io.options import SEPARATORS
from nrl_fast.io.tables.matrix import Matrix
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.threads import parallel_map_slices

UNNAMED_RELATION = "unnamed"  # of the edges whose relation cell is empty


@dataclass(frozen=True)
class Edges:
    """An edge list. `sources` and `targets` are ids or, if `ids` is set, indices into it."""

    name: str
    sources: Any
    targets: Any
    weights: np.ndarray | None = None
    ids: arrow.Values | None = None
    description: str | None = None
    endpoint_names: tuple[str, ...] = ()  # of the source and target columns
    bipartite: bool = False
    has_implicit_ids: bool = False  # `ids` are the row numbers of a matrix
    unnamed_table: Table | None = None  # set if no option or header says whether the table is bipartite
    target_ids: arrow.Values | None = None  # set if `targets` index this list instead of `ids`
    isolated_sources: arrow.Values | None = None  # ids of sources with an empty target list
    relations: pa.DictionaryArray | None = None  # the relation of each edge, if a column has it
    roles: dict[str, list[int]] = field(default_factory=dict)  # column indices by role
    skipped_row_count: int = 0  # rows with an empty id
    weight_type: WeightType = "strength"
    weight_name: str = ""  # of the weight column, if it has a name
    get_rating_times: Callable[[], np.ndarray] | None = None  # see `find_rating_times`
    columns: dict[str, arrow.Values] | None = None  # of the edge table, except its endpoints; None for no table
    keeps_relation_name: bool = False  # whether a single relation has its name, to match those of a model

    @property
    def has_relations(self) -> bool:
        return self.relations is not None and len(self.relations.dictionary) > 1 - self.keeps_relation_name

    @property
    def id_columns(self) -> list[arrow.Values]:
        columns = (
            [self.sources, self.targets, self.isolated_sources] if self.ids is None else [self.ids, self.target_ids]
        )
        return [column for column in columns if column is not None]

    def get_endpoint_rows(self, rows: list[np.ndarray]) -> list[np.ndarray]:
        """Return the node rows of the sources and targets, from the `rows` of each of `id_columns`."""
        return rows[:2] if self.ids is None else [_take_rows(rows[0], self.sources), _take_rows(rows[-1], self.targets)]

    @property
    def known_ids(self) -> pa.ChunkedArray:
        return arrow.concatenate_strings(self.id_columns)

    def add_side_prefixes(self) -> Self:
        """Return a copy whose ids have the prefix "source:" or "target:"."""
        sides = {"sources": 0, "targets": 1, "isolated_sources": 0} if self.ids is None else {"ids": 0, "target_ids": 1}
        columns = {name: column for name in sides if (column := getattr(self, name)) is not None}
        prefixed: dict[str, Any] = {
            name: arrow.add_prefix(BIPARTITE_PREFIXES[sides[name]], ids) for name, ids in columns.items()
        }
        return replace(self, **prefixed)


def _take_rows(rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `rows[indices]`, computed in parallel."""
    result = np.empty(len(indices), rows.dtype)
    parallel_map_slices(lambda block: rows.take(indices[block], out=result[block]), len(indices), 1 << 17)
    return result


def build_table_edges(table: Table, schema: EdgeSchema, keep_rows: bool = False) -> Edges:
    """Return the edges of `table`. With `keep_rows`, they get an edge table even if `schema` requests none."""
    if schema.adjacency_matrix:
        return build_matrix_edges(convert_table_to_matrix(table, schema), schema)
    roles, row_count = schema.find_roles(table), len(table)
    [source], [target] = roles["source"], roles["target"]
    has_lists = arrow.is_list(table.columns[target]) or schema.list_separator != "none"
    id_indices = [source] if has_lists else [source, target]  # an empty list is a node without edges
    if schema.skip_empty_ids:
        table = table.filter_rows(
            np.all([arrow.get_byte_lengths(table.get_strings(index)) > 0 for index in id_indices], 0)
        )
    advice = f" To leave out such rows, pass {get_flag('skip_empty_ids')} (skip_empty_ids=True)."
    ids = [table.get_ids(index, advice) for index in id_indices]
    lists = _read_target_lists(table, target, schema.list_separator) if has_lists else None
    endpoint_names = (table.get_column_name(source), table.get_column_name(target))
    edges = Edges(
        table.name,
        ids[0],
        ids[1] if lists is None else pc.list_flatten(lists),
        description=describe_edges(table, roles, row_count, row_count - len(table)),
        endpoint_names=endpoint_names,
        bipartite=bool(schema.bipartite),
        unnamed_table=table if schema.bipartite is None and not any(endpoint_names) else None,
        relations=_read_relations(table, roles["relation"][0]) if "relation" in roles else None,
        roles=roles,
        skipped_row_count=row_count - len(table),
    )
    edges = add_edge_values(edges, table, schema)
    if keep_rows and edges.columns is None and (edges.weights is None or edges.weight_type == "count"):
        counts = {} if edges.weights is None else {"weight": arrow.from_numpy(edges.weights.astype(np.float64))}
        edges = replace(edges, columns=counts)
    return edges if lists is None else _expand_target_lists(edges, arrow.get_list_sizes(lists).clip(0))


def describe_edges(table: Table, roles: dict[str, list[int]], row_count: int, skipped_row_count: int) -> str:
    skipped = f" Left out {format_count(skipped_row_count, 'row')} with an empty id."
    return table.describe(roles, row_count) + skipped * bool(skipped_row_count)


def add_edge_values(edges: Edges, table: Table, schema: EdgeSchema) -> Edges:
    """Return `edges` with the weights, times and features in the rows of `table`."""
    roles, values = schema.find_roles(table), None
    if "distance" in roles:
        values = read_weights(table, roles["distance"][0], schema.decimal, signed=None)
        edges = replace(edges, weights=convert_distances_to_weights(values), weight_type="distance")
    elif "weight" in roles:
        values = read_weights(table, roles["weight"][0], schema.decimal, bool(schema.signed))
        name = table.get_column_name(roles["weight"][0])
        edges = replace(edges, weights=values, weight_type=get_weight_type(name), weight_name=name)
    if edges.weight_type == "rating":
        edges = replace(edges, get_rating_times=find_rating_times(table, schema))
    return replace(edges, columns=_collect_columns(values, read_edge_columns(table, schema, values), schema))


def _read_relations(table: Table, index: int) -> pa.DictionaryArray:
    cells = pc.coalesce(arrow.set_null_if_empty(table.get_strings(index)), arrow.make_scalar(UNNAMED_RELATION))
    return arrow.combine_chunks(cells).dictionary_encode()


def _collect_columns(
    weights: np.ndarray | None, columns: dict[str, arrow.Values], schema: EdgeSchema
) -> dict[str, arrow.Values] | None:
    """Return `weights` and `columns` as the columns of an edge table, or None if `schema` requests no table."""
    if not columns and not schema.signed:
        return None
    return (
        columns if weights is None else {"weight": arrow.from_numpy(weights.astype(np.float64, copy=False))} | columns
    )


def _read_target_lists(table: Table, index: int, list_separator: str) -> pa.Array:
    if arrow.is_list(table.columns[index]):
        return to_string_lists(table.columns[index], table.format_column(index))
    return split_cells(table.get_strings(index), list_separator)


def split_cells(cells: arrow.Values, separator: str) -> pa.Array:
    """Split each cell at `separator`, stripping the brackets and quotes of a printed list."""
    pattern = rf"\Q{SEPARATORS.get(separator, separator)}\E"
    return arrow.split_regex(cells, rf"""^[\[{{]['"]?|['"]?[\]}}]$|['"]?\s*{pattern}\s*['"]?""")


def _expand_target_lists(edges: Edges, sizes: np.ndarray) -> Edges:
    """Repeat row i of `edges` `sizes[i]` times, to match the already flattened targets."""
    if len(edges.targets):
        validate_ids(edges.targets.unique().to_pylist())
    rows, get_times = np.repeat(np.arange(len(sizes)), sizes), edges.get_rating_times
    return replace(
        edges,
        sources=arrow.take(edges.sources, rows),
        weights=None if edges.weights is None else edges.weights[rows],
        isolated_sources=arrow.take(edges.sources, np.flatnonzero(sizes == 0)),
        relations=None if edges.relations is None else arrow.take(edges.relations, rows),
        get_rating_times=get_times and (lambda: get_times()[rows]),
        columns=edges.columns and {name: arrow.take(column, rows) for name, column in edges.columns.items()},
    )


def build_matrix_edges(matrix: Matrix, schema: EdgeSchema) -> Edges:
    """Return the entries of a square matrix or, with `bipartite`, of any matrix as edges from rows to columns."""
    for option in ("distance_column", "time_column", "edge_feature_columns"):
        if option in schema.to_keywords():
            raise InputError(f"{matrix.name} is a matrix, which has no column for {get_flag(option)}.")
    values = matrix.values if schema.weighted else matrix.values != 0
    entries = validate_edges(values, matrix.name, bool(schema.signed))
    (row_count, column_count), bipartite, first_id = entries.shape, bool(schema.bipartite), schema.first_id or 0
    if row_count != column_count and not bipartite:
        raise InputError(
            f"{matrix.name} has {row_count:,} rows and {column_count:,} columns, but an adjacency matrix is square. "
            f"If its rows and columns are different nodes, pass {get_flag('bipartite')}. Rows of ids belong in a "
            "table or frame."
        )
    check_node_count(row_count + column_count * bipartite)
    ids = matrix.ids or arrow.make_integer_strings(row_count, first_id)
    edges = Edges(matrix.name, entries.row, entries.col, entries.data, ids, matrix.describe(), weight_type="count")
    edges = replace(edges, columns=_collect_columns(entries.data, {}, schema))
    if bipartite:
        return replace(
            edges, bipartite=True, target_ids=matrix.column_ids or arrow.make_integer_strings(column_count, first_id)
        )
    return replace(edges, has_implicit_ids=matrix.ids is None)
