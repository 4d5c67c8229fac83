"""The roles of a table's columns, as plain data: the output of inference and the input of the builders."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from nrl_fast.io.options import TIME_KEYWORDS, Column, ReadOptions
from nrl_fast.io.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """How to interpret a parsed table. Each field has the name and meaning of a `ReadOptions` field.

    A column is its name if that identifies it, else its 1-based position.
    """

    list_separator: str = "none"  # of target or link cells that contain several ids
    decimal: str | None = None

    def to_keywords(self) -> dict[str, Any]:
        """Return the reading options that reproduce this schema, without the fields that are None or empty."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) not in (None, ())}


@dataclass(frozen=True, kw_only=True)
class EdgeSchema(TableSchema):
    """The schema of an edge table or, with `adjacency_matrix`, of a matrix, which has no endpoint columns."""

    adjacency_matrix: bool = False
    source_column: Column | None = None
    target_column: Column | None = None
    weighted: bool = False
    weight_column: Column | None = None
    distance_column: Column | None = None
    relation_column: Column = "none"
    time_column: Column | None = None
    edge_feature_columns: tuple[Column, ...] = ()
    category_columns: tuple[Column, ...] = ()  # a name may be that of a node feature instead
    signed: bool | None = None
    skip_empty_ids: bool | None = None
    bipartite: bool | None = None  # None if neither an option nor the table determines it
    first_id: int | None = None  # of a matrix without row ids

    @classmethod
    def from_options(cls, options: ReadOptions) -> Self:
        """Return the schema with only the columns and settings that `options` specify."""
        keywords = options.to_keywords() | {"edge_feature_columns": tuple(options.edge_feature_columns)}
        values: dict[str, Any] = {field.name: keywords[field.name] for field in fields(cls) if field.name in keywords}
        values["time_column"] = None if options.time_column in TIME_KEYWORDS else options.time_column
        values["weighted"] = options.weighted is not False
        values["category_columns"] = tuple(
            column
            for column in options.category_columns
            if options.edge_feature_columns and (not str(column).isdecimal() or options.is_edge_feature(column))
        )
        return cls(**values)

    def to_matrix_schema(self) -> Self:
        return replace(self, adjacency_matrix=True, source_column=None, target_column=None, weight_column=None)

    def assign_roles(self, table: Table, roles: Mapping[str, list[int]]) -> Self:
        """Return a copy with the columns of `roles`, which is in the form that `find_roles` returns."""
        keys = {role: list(map(table.get_column_key, dict.fromkeys(indices))) for role, indices in roles.items()}
        features = tuple(keys.pop("features", ()))
        columns: dict[str, Any] = {f"{role}_column": column for role in keys for column in keys[role]}
        if columns.get("relation_column") == "none":  # that name would mean that there is no such column
            columns["relation_column"] = roles["relation"][0] + 1
        if columns.get("time_column") in TIME_KEYWORDS:
            columns["time_column"] = roles["time"][0] + 1
        weighted = bool(columns.keys() & {"weight_column", "distance_column"})
        return replace(self, **columns, edge_feature_columns=features, weighted=weighted, first_id=None)

    def find_roles(self, table: Table) -> dict[str, list[int]]:
        """Return the column indices in `table` of each role that has any."""
        columns = {
            "source": self.source_column,
            "target": self.target_column,
            "weight": self.weight_column,
            "distance": self.distance_column,
            "relation": None if self.relation_column == "none" else self.relation_column,
            "time": self.time_column,
        }
        features = [table.resolve_column(column, "edge_feature_columns") for column in self.edge_feature_columns]
        return {
            role: [table.resolve_column(column, f"{role}_column")]
            for role, column in columns.items()
            if column is not None
        } | ({"features": features} if features else {})


@dataclass(frozen=True, kw_only=True)
class NodeSchema(TableSchema):
    """The schema of a node table. Without `id_column`, row i is node i."""

    id_column: Column | None = None
    text_columns: tuple[Column, ...] = ()
    feature_columns: tuple[Column, ...] = ()
    category_columns: tuple[Column, ...] = ()  # features that are categorical even if they are numeric
    links: tuple[tuple[Column, str], ...] = ()  # (column, target node type)

    def to_keywords(self) -> dict[str, Any]:
        links = {"links": dict(self.links)} if self.links else {}
        return {"ids": self.id_column is not None} | super().to_keywords() | links

    def find_roles(self, table: Table) -> dict[str, list[int]]:
        """Return the column indices in `table` of the ids, text, links and features."""
        return {
            "ids": [] if self.id_column is None else [table.resolve_column(self.id_column, "id_column")],
            "text": [table.resolve_column(column, "text_columns") for column in self.text_columns],
            "links": [table.resolve_column(column, "links") for column, _ in self.links],
            "features": [table.resolve_column(column, "feature_columns") for column in self.feature_columns],
        }
