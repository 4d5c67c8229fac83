"""Infers whether an edge table is bipartite, so that user 1 and film 1 are different nodes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.network import ImpliedBipartition
from nrl_fast.io.networks.endpoints import Endpoints
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError

_KEY_WORDS = {"idx", "index", "key", "name", "no", "number"}
_INTEGER_PATTERN = r"^\d{1,18}$"


def is_bipartite(table: Table, endpoints: Endpoints) -> bool:
    """Return whether the file format or the column names imply two node sets.

    Raises `InputError` if the names differ but are inconclusive, and the columns have integer ids in common.
    """
    if table.bipartite is not None or table.nodes is not None or not len(table):
        return bool(table.bipartite)
    column_names = [table.get_column_name(index) for index in endpoints]
    id_spaces = [re.search(r"ID\((.+)\)$", column_name) for column_name in column_names]  # Neo4j's id spaces
    if id_spaces[0] and id_spaces[1]:
        return id_spaces[0][1] != id_spaces[1][1]
    if (node_types := _find_node_types(column_names)) is None:
        return False
    is_numbered = all(arrow.match_regex(table.get_strings(index)[:1000], _INTEGER_PATTERN).all() for index in endpoints)
    if any(users <= names.USER and items <= names.ITEM for users, items in (node_types, node_types[::-1])):
        return is_numbered or _has_shared_ids(table, endpoints)
    if is_numbered and _has_shared_ids(table, endpoints):
        raise _make_bipartite_error(
            table, f"{' and '.join(map(table.format_column, endpoints))} have numbers in common."
        )
    return False


def find_implied_sides(
    column_names: Sequence[str], endpoints: list[np.ndarray], node_count: int, may_reverse: bool
) -> ImpliedBipartition | None:
    """Return the sides of the nodes in `endpoints`, if `column_names` are two node types and no node is in both.

    With `may_reverse`, users become the sources even if the item column comes first. A node that is in neither column
    is a source.
    """
    if (node_types := _find_node_types(column_names)) is None:
        return None
    is_reversed = may_reverse and node_types[1] <= names.USER and not node_types[0] <= names.USER
    is_target = np.zeros(node_count, bool)
    is_target[endpoints[not is_reversed]] = True
    return None if is_target[endpoints[is_reversed]].any() else ImpliedBipartition(is_target, is_reversed)


def _find_node_types(column_names: Sequence[str]) -> tuple[set[str], set[str]] | None:
    """Return the words that are specific to each of two `column_names`; None if both may name one node type."""
    first, second = map(_extract_type_words, column_names)
    node_types = first - second, second - first
    return node_types if all(node_types) and not first & second & names.ENTITY else None


def _extract_type_words(column_name: str) -> set[str]:
    """Return the words of `column_name` that denote a node type: `from_user_id` gives {"user"}."""
    words = {
        re.sub(r"(?<=...)(id|s)$", "", word) if word not in names.CONVENTIONAL else word
        for word in names.split_words(column_name)
    }
    return {word for word in words if len(word) > 1} - names.ENDPOINT - names.ID - _KEY_WORDS


def _has_shared_ids(table: Table, endpoints: Endpoints) -> bool:
    return bool(pc.any(pc.is_in(table.get_strings(endpoints[1]), table.get_strings(endpoints[0]).unique())).as_py())


def _make_bipartite_error(table: Table, evidence: str) -> InputError:
    interpretations = {
        "sources and targets are numbered separately, as users and films are": {"bipartite": True},
        "the same number is the same node in both columns": {"bipartite": False},
    }
    return table.make_ambiguity_error(evidence, interpretations)


def check_shared_id_space(
    table: Table, ids: pa.Array, endpoints: list[np.ndarray], edge_count: int, loop_count: int
) -> None:
    """Raise `InputError` if two unnamed integer columns appear to be numbered separately.

    The smaller maximum id must be at least 10 and below 80% of the larger. In addition, either both columns use 80% of
    their range and there are at least as many edges as nodes (which excludes trees), or there are self-loops (user 7
    rated film 7). `endpoints` are the node rows of the sources and the targets, with or without duplicates.
    """
    if edge_count < 20 or not arrow.match_regex(ids[:100], _INTEGER_PATTERN).all():
        return
    try:
        numbers = arrow.to_numpy(ids.cast(pa.int64()))
    except pa.ArrowInvalid:
        return
    masks = [np.zeros(len(ids), bool) for _ in endpoints]
    for mask, rows in zip(masks, endpoints, strict=True):
        mask[rows] = True
    max_ids = [int(numbers[mask].max()) for mask in masks]
    if not 10 <= min(max_ids) < 0.8 * max(max_ids):
        return
    are_dense = all(mask.sum() >= 0.8 * max_id for mask, max_id in zip(masks, max_ids, strict=True))
    if (are_dense and edge_count >= (masks[0] | masks[1]).sum()) or loop_count:
        raise _make_bipartite_error(
            table, f"the sources count up to {max_ids[0]:,} and the targets up to {max_ids[1]:,}."
        )
