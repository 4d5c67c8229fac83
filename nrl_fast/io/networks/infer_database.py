"""Infers a manifest from a database's catalogue: the same plain data that parsing a network.toml gives."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa

from nrl_fast.data import names
from nrl_fast.data.network import format_count
from nrl_fast.io.databases.catalog import CatalogTable, ForeignKey
from nrl_fast.io.databases.connect import convert_driver_errors
from nrl_fast.io.databases.connection import Connection
from nrl_fast.io.databases.queries import EdgeQuery, QueryBuilder, format_key_name
from nrl_fast.io.networks.edge_columns import read_times
from nrl_fast.io.networks.weights import get_weight_type
from nrl_fast.io.options import READ_OPTIONS, WEIGHT_OPTIONS, Column, ReadOptions, to_value_list
from nrl_fast.io.tables.table import Table, from_arrow
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

type Keys = dict[str, Any]  # of one section

_SECRET_NAME = re.compile(r"passw(or)?d|passphrase|\b(pwd|pass|secret|token|salt|(api|private|access) key)\b")
_TEXT_NAMES = names.TEXT | {"name"}
_KEY_OPTIONS = ("id_column", "source_column", "target_column")


def infer_database_manifest(connection: Connection, options: ReadOptions) -> tuple[dict[str, Keys], list[str]]:
    """Return the sections of the database's network, by group and name, and log messages on what was left out."""
    for name in options.to_keywords().keys() & _KEY_OPTIONS:
        raise InputError(f"a database's keys determine {get_flag(name)}. Leave it out, or write a network.toml.")
    tables, notes = connection.read_catalog()
    if not any(table.foreign_keys for table in tables):
        raise _make_no_edges_error("no table declares a foreign key", tables, notes)
    inference = _Inference(connection, tables, options, notes)
    return inference.infer_sections(), inference.notes


def _make_no_edges_error(reason: str, tables: list[CatalogTable], notes: list[str]) -> InputError:
    table_names = ", ".join(table.name for table in tables[:20]) + ", ..." * (len(tables) > 20)
    return InputError(
        " ".join([f"{reason}, so the edges are unknown. The tables are: {table_names or 'none'}.", *notes])
        + " Select the edges in a network.toml, and pass that file:\n"
        '    database = "PATH_OR_URL"\n    [network]\n    query = "SELECT source, target FROM edges"'
    )


class _Inference:
    def __init__(
        self, connection: Connection, tables: list[CatalogTable], options: ReadOptions, notes: list[str]
    ) -> None:
        self.connection, self.options, self.notes = connection, options, notes
        self.type_names = _assign_type_names(tables)
        self.tables = sorted(tables, key=lambda table: self.type_names[table].casefold())
        self.queries = QueryBuilder(connection, tables)
        self.parents = {key.parent for table in tables for key in table.foreign_keys}
        self.excluded_columns: dict[CatalogTable, list[str]] = {}
        self.dropped_names = {str(column).casefold() for column in options.drop_columns}
        self.unmatched_columns = {  # (option, column) pairs that no section has yet
            (name, column): None
            for name, value in self._get_column_options().items()
            for column in to_value_list(value)
        }

    def infer_sections(self) -> dict[str, Keys]:
        edges: Keys = {}
        used_tables: set[CatalogTable] = set()
        node_tables: set[CatalogTable] = set()
        for table in self.tables:
            for name, query, columns in self._list_relations(table):
                rows = self._read_rows(name, query.sql, query.count_sql, "a key that matches no row")
                if len(rows):
                    edges[_make_unique(name, edges)] = self._make_edge_section(table, query, rows, columns)
                    node_tables |= {query.source, query.target}
                    used_tables |= {table, query.source, query.target}
        if not edges:
            raise _make_no_edges_error("no foreign key refers to a row", self.tables, self.notes)
        nodes = {self.type_names[each]: self._make_node_section(each) for each in self.tables if each in node_tables}
        for name, column in self.unmatched_columns:
            raise InputError(f"no table has a column {column!r} that {get_flag(name)} could apply to.")
        excluded_names = [
            f"{self.type_names[table]}.{column}"
            for table in self.tables
            if table in used_tables
            for column in self.excluded_columns[table]
        ]
        if excluded_names:
            self.notes.append(f"Left out columns of binary data, JSON or credentials: {', '.join(excluded_names)}.")
        if unused_names := [self.type_names[table] for table in self.tables if table not in used_tables]:
            self.notes.append(f"Left out tables without edges: {', '.join(unused_names)}.")
        return {"nodes": nodes, "edges": edges}

    def _list_relations(self, table: CatalogTable) -> list[tuple[str, EdgeQuery, list[str]]]:
        """Return the name, query and attribute columns of a link table's relation, or of each foreign key's."""
        order = {column: index for index, column in enumerate(table.columns)}
        keys = sorted(
            dict.fromkeys(table.foreign_keys),
            key=lambda key: ([order[column] for column in key.columns], self.type_names[key.parent]),
        )
        name = self.type_names[table]
        retained = [key for key in keys if not self._is_dropped(*key.columns)]
        if not self._is_link_table(table, keys):
            return [
                (f"{name}.{_clean_name(format_key_name(key.columns))}", self.queries.select_references(table, key), [])
                for key in retained
            ]
        columns = self._list_attributes(table)
        source, target = sorted(keys, key=lambda key: not _has_users(key.parent))  # sources get the recommendations
        return [(name, self.queries.select_links(table, source, target, columns), columns)] if retained == keys else []

    def _is_link_table(self, table: CatalogTable, keys: list[ForeignKey]) -> bool:
        """Return whether `table` has two foreign keys and no identity: it is unreferenced and has no named rows."""
        words = {
            word
            for column in self._list_attributes(table)
            if table.columns[column] == "text"
            for word in names.split_words(column)[-1:]
        }
        has_named_rows = len(table.primary_key) == 1 and bool(words & (_TEXT_NAMES | {"email"}))
        return len(keys) == 2 and table not in self.parents and not has_named_rows

    def _is_dropped(self, *columns: str) -> bool:
        matched = self.dropped_names.intersection(map(str.casefold, columns))
        for name, column in list(self.unmatched_columns):
            if name == "drop_columns" and str(column).casefold() in matched:
                del self.unmatched_columns[name, column]
        return bool(matched)

    def _list_attributes(self, table: CatalogTable) -> list[str]:
        """Return the columns of `table` except keys, dropped ones, binary and JSON data, and credentials."""
        key_columns = {column for key in table.foreign_keys for column in key.columns}
        if table in self.parents or len(table.primary_key) == 1:
            key_columns.update(self.queries.get_id_columns(table))
        columns = [column for column in table.columns if not self._is_dropped(column) and column not in key_columns]
        self.excluded_columns[table] = excluded = [
            column
            for column in columns
            if table.columns[column] in ("binary", "json") or _SECRET_NAME.search(" ".join(names.split_words(column)))
        ]
        return [column for column in columns if column not in excluded]

    def _read_rows(self, name: str, sql: str, count_sql: str, reason: str) -> Table:
        """Return the result of `sql`. If `count_sql` counts more rows, note that those with `reason` were left out."""
        with convert_driver_errors(name):
            rows, [(row_count,)] = self.connection.read_query(sql), self.connection.fetch_rows(count_sql)
        if row_count > len(rows):
            self.notes.append(f"{name}: left out {format_count(row_count - len(rows), 'row')} with {reason}.")
        return from_arrow(rows, name)

    def _make_edge_section(self, table: CatalogTable, query: EdgeQuery, rows: Table, columns: list[str]) -> Keys:
        """Return the keys of a relation. Unless options name them, `columns` give its weight, time and features."""
        keys: Keys = {"source_column": query.column_names[0], "target_column": query.column_names[1]}
        keys |= {"list_separator": "none", "adjacency_matrix": False}
        explicit = self._select_column_options("edges", columns)
        if not any(map(explicit.get, WEIGHT_OPTIONS)):
            weight_column = None if self.options.weighted is False else _find_weight_column(rows)
            explicit |= {"weight_column": weight_column} if weight_column else {"weighted": False, "signed": False}
        if self.options.time_column in (None, "auto"):
            time_column = _find_time_column(rows, [c for c in columns if table.columns[c] == "time"])
            explicit["time_column"] = time_column or self.options.time_column
        used_names = {str(column).casefold() for column in explicit.values()}
        explicit.setdefault("edge_feature_columns", [c for c in columns if c.casefold() not in used_names])
        endpoint_types = {"source": self.type_names[query.source], "target": self.type_names[query.target]}
        return {"query": query.sql} | endpoint_types | keys | explicit

    def _make_node_section(self, table: CatalogTable) -> Keys:
        columns = self._list_attributes(table)
        sql, id_column = self.queries.select_nodes(table, columns)
        self._read_rows(self.type_names[table], sql, f"SELECT count(*) FROM {table.sql_name}", "an empty key")
        keys = self._select_column_options("table", [id_column, *columns])
        features = {column.casefold() for name in keys for column in to_value_list(keys[name] or [])}
        text_columns = [
            column
            for column in [id_column, *columns]
            if table.columns.get(column) == "text"
            and names.normalize_name(column) in _TEXT_NAMES
            and column.casefold() not in features
        ]
        return (
            {"query": sql, "id_column": id_column} | keys | {"text_columns": keys.get("text_columns") or text_columns}
        )

    def _get_column_options(self) -> dict[str, Column | list[Column]]:
        keywords = self.options.to_keywords()
        special_values = [("relation_column", "none"), ("time_column", "none"), ("time_column", "auto")]
        return {
            name: value
            for name, value in keywords.items()
            if READ_OPTIONS[name].metavar == "COLUMN" and (name, value) not in special_values
        }

    def _select_column_options(self, role: str, columns: list[str]) -> Keys:
        """Restrict the options that name columns to `columns`, the input `role` of a section. None unsets an option."""
        folded_names, keys = set(map(str.casefold, columns)), {}
        for name, value in self._get_column_options().items():
            spec = READ_OPTIONS[name]
            if role in spec.files and name != "drop_columns":
                present = [column for column in to_value_list(value) if str(column).casefold() in folded_names]
                keys[name] = (present if spec.multiple else value) if present else None
                for column in present:
                    self.unmatched_columns.pop((name, column), None)
        return keys


def _has_users(table: CatalogTable) -> bool:
    return any(word.removesuffix("s") in names.USER for word in names.split_words(table.name)[-1:])


def _find_weight_column(rows: Table) -> Column | None:
    """Return the only best weight among the numeric columns without nulls: by name, else an event flag with zeros."""
    type_checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    ranks: dict[int, float] = {}
    for index, column in enumerate(rows.columns[2:], 2):
        if not column.null_count and any(has_type(column.type) for has_type in type_checks):
            name = rows.get_column_name(index)
            is_flag = get_weight_type(name) == "count" and {*column.unique().to_pylist()} == {0, 1}
            ranks[index] = names.rank_weight_name(name) or 0.5 * is_flag
    best = [index for index, rank in ranks.items() if 0 < rank == max(ranks.values())]
    return rows.get_column_key(best[0]) if len(best) == 1 else None


def _find_time_column(rows: Table, candidates: list[str]) -> str | None:
    """Return the first of the columns `candidates` that has a valid time in each of `rows`."""
    for column in candidates:
        with suppress(InputError):
            read_times(rows, rows.resolve_column(column, "time_column"), None)
            return column
    return None


def _assign_type_names(tables: list[CatalogTable]) -> dict[CatalogTable, str]:
    """Return a unique node type for each table: its name, with the schema as a prefix if several schemas have it."""
    name_counts = Counter(table.name for table in tables)
    table_by_name: dict[str, CatalogTable] = {}
    for table in tables:
        name = _clean_name(table.name if name_counts[table.name] == 1 else f"{table.schema}.{table.name}")
        table_by_name[_make_unique(name, table_by_name)] = table
    return {table: name for name, table in table_by_name.items()}


def _clean_name(name: str) -> str:
    """Replace the characters that the name of a node type or relation cannot contain."""
    return re.sub("[:=]", "_", " ".join(name.split())) or "_"


def _make_unique(name: str, existing: dict[str, Any]) -> str:
    while name in existing:
        name += "_"
    return name
