"""Generates the SQL that selects a table's rows as nodes, and its foreign keys as edges."""

from typing import NamedTuple

from nrl_fast.io.databases.catalog import CatalogTable, ForeignKey, quote_identifier
from nrl_fast.io.databases.connection import Connection

_ROW_NUMBER = "row number"  # the id column of a table without a key


class EdgeQuery(NamedTuple):
    source: CatalogTable
    target: CatalogTable
    column_names: tuple[str, str]  # of the source and target ids in the result
    sql: str
    count_sql: str  # counts the rows whose foreign keys are not null


def format_key_name(columns: tuple[str, ...]) -> str:
    return "/".join(columns)


class QueryBuilder:
    """Builds queries in the dialect of `connection`.

    An edge's ids come from a join with the referenced table. So a foreign key may reference any unique columns, values
    are compared by the database's rules, and a key that matches no row gives no edge.
    """

    def __init__(self, connection: Connection, tables: list[CatalogTable]) -> None:
        self.connection = connection
        self.referenced_columns = {key.parent: key.parent_columns for table in tables for key in table.foreign_keys}

    def get_id_columns(self, table: CatalogTable) -> tuple[str, ...]:
        """Return the primary key, else columns that a foreign key references, else the generated row number."""
        return table.primary_key or self.referenced_columns.get(table) or (_ROW_NUMBER,)

    def select_nodes(self, table: CatalogTable, columns: list[str]) -> tuple[str, str]:
        """Return the query for the id and `columns` of each row, in key order, and the name of its id column."""
        id_columns = self.get_id_columns(table)
        id_name = format_key_name(id_columns)
        selected = [self._format_id(table, "t", id_name)]
        selected += [_format_column("t", column) for column in columns if column != id_name]
        lines = [
            f"SELECT {', '.join(selected)}",
            f"FROM {self._format_numbered_table(table)} AS t",
            *_format_where(self._list_id_conditions(table, "t")),
            self._format_order(table, id_columns),
        ]
        return "\n".join(lines), id_name

    def select_references(self, table: CatalogTable, key: ForeignKey) -> EdgeQuery:
        """Return the query for the edges from the rows of `table` to those that `key` references."""
        column_names = _name_endpoints(self.get_id_columns(table), key.columns)
        selected = [self._format_id(table, "t", column_names[0]), self._format_id(key.parent, "b", column_names[1])]
        sql, count_sql = self._format_joins(
            self._format_numbered_table(table), {"b": key}, selected, self._list_id_conditions(table, "t")
        )
        return EdgeQuery(table, key.parent, column_names, sql, count_sql)

    def select_links(
        self, table: CatalogTable, source_key: ForeignKey, target_key: ForeignKey, columns: list[str]
    ) -> EdgeQuery:
        """Return the query for the edges between the two rows that each row of `table` references, with `columns`."""
        column_names = _name_endpoints(source_key.columns, target_key.columns)
        selected = [
            self._format_id(source_key.parent, "a", column_names[0]),
            self._format_id(target_key.parent, "b", column_names[1]),
            *(_format_column("t", column) for column in columns),
        ]
        sql, count_sql = self._format_joins(table.sql_name, {"a": source_key, "b": target_key}, selected, [])
        if columns and table.primary_key:
            sql += f"\n{self._format_order(table, table.primary_key)}"
        return EdgeQuery(source_key.parent, target_key.parent, column_names, sql, count_sql)

    def _format_joins(
        self, sql_table: str, keys: dict[str, ForeignKey], selected: list[str], conditions: list[str]
    ) -> tuple[str, str]:
        """Return `EdgeQuery.sql` and `count_sql` for `sql_table`, joined to the parents of `keys` by their aliases."""
        joins, are_set = [], []
        for alias, key in keys.items():
            columns = [_format_column("t", column) for column in key.columns]
            parent_columns = [_format_column(alias, column) for column in key.parent_columns]
            child_keys = map(self.connection.CHILD_KEY_FORMAT.format, columns)
            join_conditions = list(map("{} = {}".format, parent_columns, child_keys, strict=True))
            join_conditions += self._list_id_conditions(key.parent, alias)
            joins.append(f"JOIN {key.parent.sql_name} AS {alias} ON {' AND '.join(join_conditions)}")
            are_set += [f"{column} IS NOT NULL" for column in columns]
        lines = [f"SELECT {', '.join(selected)}", f"FROM {sql_table} AS t", *joins, *_format_where(conditions)]
        return "\n".join(lines), f"SELECT count(*) FROM {sql_table} AS t WHERE {' AND '.join(conditions + are_set)}"

    def _format_numbered_table(self, table: CatalogTable) -> str:
        """Return `table` for a FROM clause, with a column of row numbers if it has no key."""
        if table.primary_key or table in self.referenced_columns:
            return table.sql_name
        row_number = f"row_number() OVER (ORDER BY {self.connection.STORAGE_ORDER}) AS {quote_identifier(_ROW_NUMBER)}"
        return f"(SELECT {row_number}, * FROM {table.sql_name})"

    def _format_id(self, table: CatalogTable, alias: str, name: str) -> str:
        """Return the id of the row `alias` as the result column `name`.

        The parts of a composite key are joined by "/". Within a part, "/" and "%" are percent-encoded.
        """
        columns = self.get_id_columns(table)
        parts = []
        for column in columns:
            part, category = _format_column(alias, column), table.columns.get(column, "integer")
            if category == "binary":
                part = self.connection.HEX_FORMAT.format(part)
            elif category not in ("integer", "text"):
                part = f"CAST({part} AS TEXT)"
            needs_escape = len(columns) > 1 and category != "integer"
            parts.append(f"replace(replace({part}, '%', '%25'), '/', '%2F')" if needs_escape else part)
        expression = " || '/' || ".join(parts)
        return expression + f" AS {quote_identifier(name)}" * (expression != _format_column(alias, name))

    def _list_id_conditions(self, table: CatalogTable, alias: str) -> list[str]:
        """Return the conditions that exclude rows with a null or empty id. SQLite allows nulls in a primary key."""
        columns = self.get_id_columns(table)
        categories = [table.columns.get(column) for column in columns]
        if categories == [None] or (categories == ["integer"] and table.primary_key):
            return []
        condition = "<> ''" if categories == ["text"] else "IS NOT NULL"
        return [f"{_format_column(alias, column)} {condition}" for column in columns]

    def _format_order(self, table: CatalogTable, columns: tuple[str, ...]) -> str:
        """Return an ORDER BY clause that does not depend on the database's locale."""
        collation = f" COLLATE {self.connection.BYTE_COLLATION}"
        terms = (_format_column("t", column) + collation * (table.columns.get(column) == "text") for column in columns)
        return f"ORDER BY {', '.join(terms)}"


def _format_column(alias: str, column: str) -> str:
    return f"{alias}.{quote_identifier(column)}"


def _format_where(conditions: list[str]) -> list[str]:
    return [f"WHERE {' AND '.join(conditions)}"] if conditions else []


def _name_endpoints(source_columns: tuple[str, ...], target_columns: tuple[str, ...]) -> tuple[str, str]:
    source, target = format_key_name(source_columns), format_key_name(target_columns)
    return source, f"referenced {target}" if source.casefold() == target.casefold() else target
