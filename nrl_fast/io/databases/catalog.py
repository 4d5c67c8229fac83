"""The tables, columns and keys that a database declares, as plain data."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

type TypeCategory = Literal["integer", "text", "time", "binary", "json", "other"]


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    parent: CatalogTable
    parent_columns: tuple[str, ...]


@dataclass(eq=False)
class CatalogTable:
    name: str
    schema: str
    sql_name: str  # the table in a FROM clause
    columns: dict[str, TypeCategory] = field(default_factory=dict)  # in declaration order
    primary_key: tuple[str, ...] = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list, repr=False)


class Catalog(NamedTuple):
    tables: list[CatalogTable]
    notes: list[str]  # log messages on what could not be read


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
