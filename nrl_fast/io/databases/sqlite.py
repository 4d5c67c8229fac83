"""Reads a SQLite file, whose columns may hold values of any type."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from nrl_fast.data import arrow, names
from nrl_fast.io.databases.address import Address
from nrl_fast.io.databases.catalog import Catalog, CatalogTable, ForeignKey, TypeCategory, quote_identifier
from nrl_fast.io.databases.connection import Connection

_CATEGORY_PATTERNS: dict[TypeCategory, str] = {
    "integer": r"INT(EGER|\d|\b)",
    "text": "CHAR|CLOB|TEXT|^$",
    "time": "DATE|TIMESTAMP",
    "binary": "BLOB|BINARY|BYTEA",
    "json": "JSON",
}
_TABLES = "pragma_table_list AS t"
_IS_USER_TABLE = r"t.schema = 'main' AND t.type = 'table' AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\'"


class SqliteConnection(Connection):
    DRIVER_MODULE = "adbc_driver_sqlite.dbapi"
    BEGIN_STATEMENTS = ("PRAGMA busy_timeout = 10000", "BEGIN")
    HEX_FORMAT = "lower(hex({}))"
    CHILD_KEY_FORMAT = "+{}"  # without its own affinity, so that the parent's affinity and index apply
    BYTE_COLLATION = "BINARY"
    STORAGE_ORDER = "_rowid_"

    @staticmethod
    def get_uri(address: Address) -> str:
        assert address.path is not None
        path = address.path.resolve()
        # A reader in WAL mode creates the -wal and -shm files. Where it cannot and none exists, no writer is connected.
        with path.open("rb") as file:
            is_wal_mode = file.read(20).endswith(b"\x02\x02")
        is_immutable = is_wal_mode and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        return f"{path.as_uri()}?mode=ro{'&immutable=1' * is_immutable}"

    def read_catalog(self) -> Catalog:
        tables: dict[str, CatalogTable] = {}  # by folded name
        key_columns: dict[CatalogTable, dict[int, str]] = defaultdict(dict)
        for name, column, declared_type, key_index in self.fetch_rows(
            f"SELECT t.name, c.name, upper(c.type), c.pk FROM {_TABLES}, pragma_table_xinfo(t.name) AS c "
            f"WHERE {_IS_USER_TABLE} ORDER BY t.name, c.cid"
        ):
            table = tables.setdefault(_fold_case(name), CatalogTable(name, "main", quote_identifier(name)))
            matches = (
                category for category, pattern in _CATEGORY_PATTERNS.items() if re.search(pattern, declared_type)
            )
            table.columns[column] = next(matches, "other")
            if key_index:
                key_columns[table][key_index] = column
        for table, column_by_index in key_columns.items():
            table.primary_key = tuple(column for _, column in sorted(column_by_index.items()))

        column_pairs = defaultdict(list)
        for name, key_id, parent_name, *pair in self.fetch_rows(
            f"""SELECT t.name, k.id, k."table", k."from", coalesce(k."to", '') """
            f"FROM {_TABLES}, pragma_foreign_key_list(t.name) AS k WHERE {_IS_USER_TABLE} ORDER BY t.name, k.id, k.seq"
        ):
            column_pairs[name, key_id, parent_name].append(pair)
        notes = []
        for (name, _, parent_name), pairs in column_pairs.items():
            columns, parent_columns = zip(*pairs, strict=True)
            parent = tables.get(_fold_case(parent_name))
            if parent and len(parent_columns := _resolve_columns(parent, parent_columns)) == len(columns):
                tables[_fold_case(name)].foreign_keys.append(ForeignKey(columns, parent, parent_columns))
            else:
                notes.append(f"Left out {name}.{'/'.join(columns)}: the table or column that it references is missing.")
        return Catalog(list(tables.values()), notes)

    def _read_converted(self, with_clause: str, schema: pa.Schema) -> list[pa.ChunkedArray]:
        """Cast each column to the widest storage class in it. Empty strings are missing values.

        The driver infers types from the first rows, and fails on or rounds later values of another class. So the
        classes are found in a first pass, and a first row of constants sets the types.
        """
        aliases = [f"c{index}" for index in range(len(schema))]
        scans = ", ".join(f"coalesce(group_concat(DISTINCT typeof(nullif({c}, ''))), '')" for c in aliases)
        [storage_classes] = self.fetch_rows(f"{with_clause} SELECT {scans} FROM query_result")
        constants, casts = zip(*map(self._format_cast, aliases, storage_classes, strict=True), strict=True)
        table = self.fetch_table(
            f"{with_clause} SELECT {', '.join(constants)} UNION ALL SELECT {', '.join(casts)} FROM query_result"
        )[1:]
        return [
            _parse_mixed_column(column) if "text" in classes and re.search("integer|real", classes) else column
            for column, classes in zip(table.columns, storage_classes, strict=True)
        ]

    def _format_cast(self, alias: str, storage_classes: str) -> tuple[str, str]:
        """Return a constant of the widest of `storage_classes`, and the column `alias` converted to that class."""
        value = f"nullif({alias}, '')"
        if "blob" in storage_classes:
            return "''", f"iif(typeof({alias}) = 'blob', {self.HEX_FORMAT.format(alias)}, CAST({value} AS TEXT))"
        if "text" in storage_classes:
            return "''", f"CAST({value} AS TEXT)"
        return ("0.5", f"CAST({value} AS REAL)") if "real" in storage_classes else ("0", value)


def _fold_case(identifier: str) -> str:
    """Fold only ASCII letters, as SQLite does when it compares identifiers."""
    return identifier.encode().lower().decode()


def _resolve_columns(parent: CatalogTable, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Return the declared names of those `columns` that `parent` has; its primary key if they are empty strings."""
    declared = {_fold_case(column): column for column in parent.columns}
    resolved = tuple(declared[key] for key in map(_fold_case, columns) if key in declared)
    return resolved if any(columns) else parent.primary_key


def _parse_mixed_column(cells: Any) -> pa.ChunkedArray:
    """Return a column of numbers and text as numbers if the text only marks missing values, as `N/A` does."""
    numerals = arrow.set_null_where(arrow.match_regex(cells, names.MISSING_NUMBER), cells)
    for dtype in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return numerals.cast(dtype)
    return cells
