"""Reads the pairs of ids in an edge table, keeping their duplicates and order."""

from typing import Any, NamedTuple

from nrl_fast.data.network import File
from nrl_fast.io.networks.endpoints import find_endpoint_columns
from nrl_fast.io.networks.infer_edges import find_relation_column
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.files import read_table


class Pairs(NamedTuple):
    sources: list[str]
    targets: list[str]
    relations: list[str] | None


def read_pairs(path: File, with_relations: bool = False, **keywords: Any) -> Pairs:
    """Return the source and the target of every row, as in the file. `keywords` are the fields of `ReadOptions`.

    With `with_relations`, also return the relation of every row if a column has it.
    """
    options = ReadOptions.from_keywords(keywords)
    table, relation_columns = read_table(path, "edges", options), []
    if options.relation_column not in (None, "none"):
        relation_columns = [table.resolve_column(options.relation_column, "relation_column")]
        table.dropped_columns.update(relation_columns)
    endpoints = source, target = find_endpoint_columns(table, options)
    if with_relations and options.relation_column is None:
        others = [index for index in table.available_columns if index not in endpoints]
        relation_columns = find_relation_column(table, endpoints, others)
    relations = table.get_ids(relation_columns[0]).to_pylist() if with_relations and relation_columns else None
    return Pairs(table.get_ids(source).to_pylist(), table.get_ids(target).to_pylist(), relations)
