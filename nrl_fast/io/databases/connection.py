"""The interface of a read-only connection, which `sqlite.py` and `postgresql.py` implement."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import pyarrow as pa

from nrl_fast.io.databases.address import Address
from nrl_fast.io.databases.catalog import Catalog
from nrl_fast.io.tables.source import require_table_memory


class Connection(ABC):
    """A connection whose queries all run in one read-only transaction, so they see the same snapshot."""

    DRIVER_MODULE: ClassVar[str]
    BEGIN_STATEMENTS: ClassVar[tuple[str, ...]]
    HEX_FORMAT: ClassVar[str]  # SQL that converts the binary expression {} to lower-case hexadecimal
    CHILD_KEY_FORMAT: ClassVar[str]  # SQL for the column {} that compares with a parent key as a constraint does
    BYTE_COLLATION: ClassVar[str]  # the collation that sorts text by its bytes
    STORAGE_ORDER: ClassVar[str]  # the ORDER BY expressions of a table without a primary key

    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor
        self._results: dict[str, pa.Table] = {}  # by query
        for statement in self.BEGIN_STATEMENTS:
            cursor.execute(statement).fetchall()

    @staticmethod
    @abstractmethod
    def get_uri(address: Address) -> str:
        """Return the URI that the driver connects to."""

    @abstractmethod
    def read_catalog(self) -> Catalog:
        """Return the base tables that the user may read, with the foreign keys between them."""

    @abstractmethod
    def _read_converted(self, with_clause: str, schema: pa.Schema) -> list[pa.ChunkedArray]:
        """Return the columns c0, c1, ... of `query_result`, which `with_clause` defines, in types that readers support.

        `schema` has the types that the driver reports for an empty result.
        """

    def read_query(self, sql: str) -> pa.Table:
        """Return the cached result of `sql`. It runs as a subquery, so any statement but a query is a syntax error."""
        if sql not in self._results:
            subquery = f"(\n{re.sub(r';\s*(--[^\n]*+\s*+)*$', '', sql)}\n)"
            schema = self.fetch_table(f"SELECT * FROM {subquery} AS query_result LIMIT 0").schema
            aliases = ", ".join(f"c{index}" for index in range(len(schema)))
            columns = self._read_converted(f"WITH query_result({aliases}) AS {subquery}", schema)
            self._results[sql] = pa.table(columns, schema.names)
        return self._results[sql]

    def fetch_table(self, sql: str) -> pa.Table:
        """Return the result of `sql` in the driver's types. Raise as soon as it exceeds the available memory."""
        batches, byte_count = [], 0
        with self.cursor.execute(sql).fetch_record_batch() as reader:
            for batch in reader:
                batches.append(batch)
                require_table_memory("the query's result", byte_count := byte_count + batch.nbytes)
                batch.validate(full=True)  # SQLite stores invalid UTF-8 too
            return pa.Table.from_batches(batches, reader.schema)

    def fetch_rows(self, sql: str) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.fetch_table(sql).columns), strict=True))
