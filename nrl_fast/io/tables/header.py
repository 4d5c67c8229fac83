"""Detects whether a row of a table is its header."""

import re
from collections.abc import Sequence
from itertools import filterfalse, zip_longest

from nrl_fast.data.names import CONVENTIONAL, ID, MISSING_NUMBER, has_id_suffix, is_unnamed, normalize_name

_NUMBER = re.compile(r"[-+]?[$€£]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?")
_MISSING = re.compile(MISSING_NUMBER)


def has_conventional_names(row: Sequence[str], rows_below: Sequence[Sequence[str]], is_node_table: bool) -> bool:
    """Return whether `row` has `id`, two conventional names or, if `is_node_table`, an id name in its first cell.

    A numbered value, such as `user1` above `user2` in `rows_below`, does not count as a name.
    """
    if "id" in map(str.casefold, row[:50]) and not any(map(_NUMBER.fullmatch, row[:50])):
        return True
    name_indices = [
        index
        for index, cell in enumerate(row[:50])
        if ({normalize_name(cell), normalize_name(cell).removesuffix("s")} & CONVENTIONAL or has_id_suffix(cell))
        and not _is_numbered_value(cell, index, rows_below)
    ]
    starts_with_id_name = 0 in name_indices and (normalize_name(row[0]) in ID or has_id_suffix(row[0]) or len(row) == 1)
    return (
        len(name_indices) >= 2
        and len(row[name_indices[0]]) + len(row[name_indices[1]]) > 2
        or (is_node_table and starts_with_id_name)
    )


def _is_numbered_value(cell: str, index: int, rows_below: Sequence[Sequence[str]]) -> bool:
    """Return whether `cell` has a digit, and its prefix recurs in column `index` or its suffix is not 0, 1 or 2."""
    if not re.search(r"\d", cell):
        return False
    return any(
        normalize_name(row[index]) == normalize_name(cell) for row in rows_below if index < len(row)
    ) or not re.search(r"\D[012]$", cell)


def is_canonical_header(row: Sequence[str]) -> bool:
    return [normalize_name(cell) for cell in row[:2]] in (["source", "target"], ["id", "text"], ["id", "label"])


def is_header(row: Sequence[str], rows_below: Sequence[Sequence[str]], is_node_table: bool) -> bool:
    """Return whether `row` has conventional names, starts with pandas' unnamed index, or has a word above numbers."""
    id_count = 1 if is_node_table else 2
    ids_recur = any(cell in row[:id_count] for other in rows_below if other != row for cell in other[:id_count])
    if has_conventional_names(row, rows_below, is_node_table):  # in a network of words, `book,film` is an edge
        return is_node_table or not ids_recur or is_canonical_header(row)
    if len(row) > 1 and is_unnamed(row[0]) and all(row[1:]) and all(other_row[0] for other_row in rows_below):
        return len(row) > 2 or is_node_table
    if ids_recur or any(_NUMBER.fullmatch(cell) for cell in row):
        return False
    for name, *cells in zip_longest(row[:50], *(other[:50] for other in rows_below), fillvalue=""):
        cells = list(filterfalse(_MISSING.match, cells))
        if cells and not _MISSING.match(name) and all(map(_NUMBER.fullmatch, cells)):
            return True
    return False
