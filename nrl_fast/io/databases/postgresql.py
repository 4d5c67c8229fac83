"""Reads a PostgreSQL database."""

from contextlib import suppress

import pyarrow as pa

from nrl_fast.io.databases.address import Address
from nrl_fast.io.databases.catalog import Catalog, CatalogTable, ForeignKey, quote_identifier
from nrl_fast.io.databases.connection import Connection

# Partitions are read through their parent. A parent by inheritance is read with ONLY, as its keys apply to it alone.
_TABLES_QUERY = r"""
SELECT c.oid::bigint, n.nspname, c.relname, c.relkind = 'r' AND c.relhassubclass,
    has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
    AND n.nspname NOT LIKE 'pg\_%' AND n.nspname <> 'information_schema'
    AND (n.nspname = ANY (current_schemas(false))
        OR (SELECT source FROM pg_settings WHERE name = 'search_path') <> 'client')
ORDER BY 2, 3
"""
_COLUMNS_QUERY = """
SELECT a.attrelid::bigint, a.attnum, a.attname, CASE
    WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
    WHEN t.typname IN ('text', 'varchar') THEN 'text'
    WHEN t.typname IN ('date', 'timestamp', 'timestamptz') THEN 'time'
    WHEN t.typname IN ('bytea', '_bytea', 'tsvector', 'geometry', 'geography') THEN 'binary'
    WHEN t.typname IN ('json', 'jsonb', '_json', '_jsonb', 'xml') THEN 'json'
    ELSE 'other' END
FROM pg_attribute AS a JOIN pg_type AS declared ON declared.oid = a.atttypid
JOIN pg_type AS t ON t.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = ANY ('{%s}')
ORDER BY 1, 2
"""
_KEYS_QUERY = """
SELECT conrelid::bigint, conkey, confrelid::bigint, confkey FROM pg_constraint WHERE contype IN ('p', 'f') ORDER BY oid
"""


class PostgresqlConnection(Connection):
    DRIVER_MODULE = "adbc_driver_postgresql.dbapi"
    BEGIN_STATEMENTS = ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", "SET LOCAL client_encoding = 'UTF8'")
    HEX_FORMAT = "encode({}, 'hex')"
    CHILD_KEY_FORMAT = "{}"
    BYTE_COLLATION = '"C"'
    STORAGE_ORDER = "tableoid, ctid"

    @staticmethod
    def get_uri(address: Address) -> str:
        return address.url

    def read_catalog(self) -> Catalog:
        """Return the tables of all schemas or, if the client sets `search_path`, of those in it."""
        tables, unreadable_names = {}, []
        for oid, schema, name, has_children, is_readable in self.fetch_rows(_TABLES_QUERY):
            sql_name = f"{'ONLY ' * has_children}{quote_identifier(schema)}.{quote_identifier(name)}"
            if is_readable:
                tables[oid] = CatalogTable(name, schema, sql_name)
            else:
                unreadable_names.append(f"{schema}.{name}")
        column_names = {}
        for oid, number, name, category in self.fetch_rows(_COLUMNS_QUERY % ",".join(map(str, tables))):
            tables[oid].columns[name], column_names[oid, number] = category, name
        for oid, numbers, parent_oid, parent_numbers in self.fetch_rows(_KEYS_QUERY):
            if oid not in tables:
                continue
            columns = tuple(column_names[oid, number] for number in numbers)
            if not parent_oid:
                tables[oid].primary_key = columns
            elif parent_oid in tables:
                parent_columns = tuple(column_names[parent_oid, number] for number in parent_numbers)
                tables[oid].foreign_keys.append(ForeignKey(columns, tables[parent_oid], parent_columns))
        notes = [f"Left out tables without the SELECT privilege: {', '.join(unreadable_names)}."]
        return Catalog(list(tables.values()), notes if unreadable_names else [])

    def _read_converted(self, with_clause: str, schema: pa.Schema) -> list[pa.ChunkedArray]:
        casts = ", ".join(self._format_cast(f"c{index}", dtype) for index, dtype in enumerate(schema.types))
        table = self.fetch_table(f"{with_clause} SELECT {casts} FROM query_result")
        return [
            _parse_numeric(column) if _is_numeric(dtype) else column
            for column, dtype in zip(table.columns, schema.types, strict=True)
        ]

    def _format_cast(self, alias: str, dtype: pa.DataType) -> str:
        """Return the column `alias` converted to a type that Arrow computes with. Infinite times become null."""
        if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
            return f"CASE WHEN isfinite({alias}) THEN {alias} END"
        if pa.types.is_interval(dtype):
            return f"extract(epoch FROM {alias})::float8"
        if pa.types.is_binary(dtype):
            return self.HEX_FORMAT.format(alias)
        if pa.types.is_list(dtype) and _needs_text_cast(dtype.value_type):
            return f"{alias}::{'float8' if _is_numeric(dtype.value_type) else 'text'}[]"
        return f"{alias}::text" if _needs_text_cast(dtype) else alias


def _needs_text_cast(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.BaseExtensionType) or pa.types.is_struct(dtype) or pa.types.is_binary(dtype)


def _is_numeric(dtype: pa.DataType) -> bool:
    return getattr(dtype, "type_name", None) == "numeric"


def _parse_numeric(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse the text of a NUMERIC column: exactly if all values are integers, which may be ids, and else as floats."""
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.decimal128(38))
    return cells.cast(pa.float64())
