"""Infers the source and target columns of an edge table."""

import re
from collections.abc import Sequence
from itertools import combinations, filterfalse, pairwise

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow, names
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.numbers import is_numeric_column, is_time_column, sample_numbers
from nrl_fast.io.tables.table import Interpretations, Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

type Endpoints = tuple[int, int]
_MAX_SCANNED_COLUMNS = 100  # in wider tables, only the column names identify the endpoints
_MAX_OFFERED_COLUMNS = 4  # with more candidates, an error lists the columns instead of their pairs
_NON_ENDPOINT_NAMES = names.WEIGHT | names.DISTANCE | names.RELATION | names.TIME | names.LABEL
_NODE_TABLE_HINT = f"Pass a table of nodes as {get_flag('text')} or {get_flag('features')} (in Python, also nodes=)."


def find_endpoint_columns(table: Table, options: ReadOptions) -> Endpoints:
    """Return the indices of the source and target columns: from `options`, else from the header, else the values."""
    requested = {"source_column": options.source_column, "target_column": options.target_column}
    known = [None if column is None else table.resolve_column(column, option) for option, column in requested.items()]
    saved = [None, None] if known != [None, None] else _match_saved_columns(table, options.get_edge_columns())
    source, target = known if None in saved else saved
    if source is None or target is None:
        candidates = find_candidates(table)
        pair = find_named_pair(table, candidates) or _find_pair_by_content(table, candidates)
        others = [index for index in (pair if pair and {*known} <= {None, *pair} else candidates) if index not in known]
        if len(others) != known.count(None) or (pair is None and len(others) == 2):
            question = f"nothing says which two columns are the endpoints of the edges. {_NODE_TABLE_HINT}"
            if len(candidates) == 2:  # a table of nodes, whose first column is their key
                candidates = sorted({0, *candidates} - {*table.find_named_columns(names.TEXT), *table.dropped_columns})
            raise make_layout_error(table, question, {}, candidates, known)
        source, target = (others.pop(0) if index is None else index for index in known)
        source, target = (target, source) if source == saved[1] or target == saved[0] else (source, target)
        if options.target_column is None and _is_text_table(table, source, target):
            raise table.make_ambiguity_error(
                f"{table.format_column(target)} holds text, so the rows may be nodes. {_NODE_TABLE_HINT}",
                {"each text is a node id": {"target_column": table.get_column_key(target)}},
            )
    if source == target:
        raise InputError(f"{table.name}: the source and the target are both {table.format_column(source)}.")
    return source, target


def _match_saved_columns(table: Table, column_names: Sequence[str]) -> list[int | None]:
    """Return the index of each of two `column_names`, or None. `user_id` also matches `userId` and `user`."""
    stems, indices = list(map(names.normalize_name, column_names)), []
    for column_name, stem in zip(column_names, stems, strict=True):
        index, similar = table.find_column(column_name), table.find_named_columns({stem})
        index = similar[0] if index is None and len(similar) == 1 and stems[0] != stems[1] else index
        indices.append(None if index in table.dropped_columns else index)
    return indices if indices and indices[0] != indices[1] else [None, None]


def find_candidates(table: Table) -> list[int]:
    """Return the columns that may be endpoints. Each exclusion rule applies only if it leaves at least two."""
    weights = table.find_named_columns({"weight"})
    indices = [index for index in table.column_indices if index not in table.dropped_columns and index not in weights]
    if len(indices) < 2:
        problem = "a column of weights, but not both" if weights else "one column, but edges need"
        raise InputError(f"{table.name} has {problem} a source and a target.")
    other_roles = table.find_named_columns(_NON_ENDPOINT_NAMES)
    for is_excluded in (
        lambda index: pa.types.is_struct(table.columns[index].type) or not any(table.sample_cells(index)),
        lambda index: index in other_roles,
        lambda index: not _has_id_name_or_position(table, index) and has_measurements(table, index),
        lambda index: is_row_key(table, index),
    ):
        remaining = list(filterfalse(is_excluded, indices)) if 2 < len(indices) <= _MAX_SCANNED_COLUMNS else indices
        indices = remaining if len(remaining) >= 2 else indices
    return indices


def _has_id_name_or_position(table: Table, index: int) -> bool:
    """Return whether a column is named as ids or, if unnamed, is numeric and among the first two."""
    name = table.get_column_name(index)
    return names.is_node_id_name(name) if name else index < 2 and is_numeric_column(table, index)


def has_measurements(table: Table, index: int) -> bool:
    """Return whether a column contains fractions or times."""
    return bool((sample_numbers(table, index) % 1).any()) or is_time_column(table, index)


def is_counter(table: Table, index: int) -> bool:
    return len(values := sample_numbers(table, index)) >= 3 and bool((np.diff(values) == 1).all())


def is_row_key(table: Table, index: int) -> bool:
    """Return whether a column identifies the edges: by name, or as a leading counter that no other column shares."""
    if index == 0 and table.has_index():
        return is_numeric_column(table, 0)
    if (name := table.get_column_name(index)) and set(names.split_words(name)) <= names.ROW_KEY:
        return len(table.find_named_columns({"id", "parent"})) < 2  # id_1 and id_2 are endpoints, as are id and parent
    is_leading_counter = bool(name) and index == 0 and is_counter(table, 0)
    return is_leading_counter and not any(_count_shared_ids(table, 0, other) for other in table.available_columns[1:])


def find_named_pair(table: Table, indices: list[int]) -> Endpoints | None:
    """Return two columns named as a pair (source and target, gene1 and gene2, user and item) or as ids; else None."""
    for rank, roles in enumerate(names.ENDPOINT_PAIRS):
        # `source` and `target` are endpoints whatever they contain, but `from` and `to` may be years.
        sources, targets = (
            [index for index in table.find_named_columns(role) if not rank or index in indices] for role in roles
        )
        if sources and targets:
            return sources[0], targets[0]
    stems = {index: _strip_endpoint_marker(table.get_column_name(index)) for index in indices[:20]}
    for stem in filter(None, (stems[index] for index in indices[:2])):
        if len(pair := [index for index in stems if stems[index] == stem]) == 2:
            first_word = "".join(names.split_words(table.get_column_name(pair[1]))[:1])
            is_reversed = any(first_word in sources for sources, _ in names.ENDPOINT_PAIRS)
            return pair[is_reversed], pair[not is_reversed]
    id_named = [index for index in indices if _has_id_name(table, index)]
    users, items = table.find_named_columns(names.USER), table.find_named_columns(names.ITEM)
    if len(users) == len(items) == 1 and {*users, *items} in map(set, pairwise(id_named)):
        return min(users + items), max(users + items)
    if id_named[:2] == indices[:2] and not _is_unique(table, indices[0]):
        id_named[2:] = [index for index in id_named[2:] if names.has_id_suffix(table.get_column_name(index))]
    return (id_named[0], id_named[1]) if len(id_named) == 2 else None


def _strip_endpoint_marker(name: str) -> str:
    """Return `name` without its endpoint marker: `gene1`, `user_b` and `start_station` give gene, user and station."""
    if len(words := names.split_words(name)) > 1 and words[0] in names.ENDPOINT:
        return " ".join(words[1:])
    return re.sub(r"(?<=.)([\W_]?\d+|[\W_][aAbB]|(?<=[a-z])[AB])$", "", name.lstrip("#"))


def _find_pair_by_content(table: Table, indices: list[int]) -> Endpoints | None:
    """Return the only two candidates, the only two that share ids, or the first two before numbers; else None."""
    if len(indices) > 8 or sum(_has_id_name(table, index) for index in indices) > 2:
        return None
    strings = [index for index in indices if not is_numeric_column(table, index)]
    if (set(indices) - set(strings)) & set(table.find_named_columns(names.WEIGHT - {"w"})):
        return None  # an endpoint is missing, as only then is a weight a candidate
    pairs = combinations(strings, 2) if len(indices) > 2 else ()
    if overlapping := [pair for pair in pairs if _count_shared_ids(table, *pair)]:
        return overlapping[0] if len(overlapping) == 1 else None
    first, second = indices[:2]
    if len(indices) == 3 and strings == [second] and _count_shared_ids(table, first, indices[2]) >= 20:
        return first, indices[2]
    texts = table.find_named_columns(names.TEXT | {"name"})
    has_attributes = any(index in texts or arrow.is_list(table.columns[index]) for index in indices)
    has_attributes = (has_attributes and first and not table.has_index()) or len(indices) - len(strings) > 2
    if has_attributes and table.header and _is_unique(table, 0) and not _count_shared_ids(table, first, second):
        return None  # each row may be a node
    # A string column after the first two may be the tail of a triple, unless those two are numbers.
    return (first, second) if set(strings) <= {first, second} or len(strings) == 1 else None


def _has_id_name(table: Table, index: int) -> bool:
    return names.is_node_id_name(table.get_column_name(index))


def _is_unique(table: Table, index: int) -> bool:
    return len(set(cells := table.sample_cells(index))) == len(cells)


def _count_shared_ids(table: Table, first: int, second: int) -> int:
    """Count the distinct sampled cells of the column `first` that occur in the column `second`."""
    return len(arrow.find_members(table.get_strings(second), list(filter(None, table.sample_cells(first)))))


def _is_text_table(table: Table, source: int, target: int) -> bool:
    """Return whether `source` is unique and `target` is text, by its name or its number of spaces per cell."""
    if not len(table) or table.find_named_columns(names.ENDPOINT) or arrow.is_list(table.columns[target]):
        return False
    spaces = [np.mean([cell.count(" ") for cell in table.sample_cells(index)]) for index in (source, target)]
    is_text = target in table.find_named_columns(names.TEXT) or spaces[1] >= 5 + 2 * spaces[0]
    return bool(is_text) and _is_unique(table, source)


def make_layout_error(
    table: Table, question: str, offered: Interpretations, candidates: list[int], known: list[int | None]
) -> InputError:
    """Return the error with the `offered` options, those for each pair of `candidates`, and the list of columns.

    `known` are the source and target columns that options specify, or None. `offered` is for the first pair.
    """
    get_key, get_label = table.get_column_key, table.format_column
    pairs = list(combinations(candidates, 2))[bool(offered) :] if len(candidates) <= _MAX_OFFERED_COLUMNS else []
    for pair in (pair for pair in pairs if {*known} <= {None, *pair}):
        source, target = pair[::-1] if pair[0] == known[1] or pair[1] == known[0] else pair
        joined = f"edges join {get_label(source)} and {get_label(target)}"
        offered[joined] = columns = {"source_column": get_key(source), "target_column": get_key(target)}
        for index, role in ((pair[0] + 1, "relation"), (pair[1] + 1, "weight")):
            if index in table.available_columns and index not in pair and can_have_role(table, index, role, pair):
                offered[f"{joined}, with {get_label(index)} as {role}"] = columns | {f"{role}_column": get_key(index)}
    is_matrix = all(is_numeric_column(table, i) and not _has_id_name(table, i) for i in table.column_indices[1:8])
    if candidates and known == [None, None]:
        if is_matrix and len(table) == len(table.columns) - bool(table.header):
            offered["it is an adjacency matrix"] = {"adjacency_matrix": True}
        elif is_matrix and (table.header or len(table.columns) > 4):
            offered["it is a matrix from one set of nodes to another"] = {"adjacency_matrix": True, "bipartite": True}
        if table.separator and not table.header and len(candidates) == len(table.columns) and _is_unique(table, 0):
            offered["each line is 'id neighbour neighbour ...'"] = {"adjacency_list": True}
    header = ", ".join(f"{index + 1} {name!r}" for index, name in enumerate((table.header or [])[:50]))
    flags = ", ".join(get_flag(f"{role}_column") for role in ("source", "target", "weight", "relation", "time"))
    advice = f"  Columns can be named with {flags}. They are {header or f'1 to {len(table.columns)}'}."
    return InputError(f"{table.make_ambiguity_error(question, offered)}\n{advice}")


def can_have_role(table: Table, index: int, role: str, endpoints: Endpoints) -> bool:
    """Return whether a numeric column may be the "weight", or the "relation": fewer integers than either endpoint."""
    count, *id_counts = (len(set(table.sample_cells(column))) for column in (index, *endpoints))
    fits_role = role == "weight" or (count < min(id_counts) and not has_measurements(table, index))
    has_other_role = names.mentions_id(table.get_column_name(index)) or is_time_column(table, index)
    return fits_role and is_numeric_column(table, index) and not has_other_role
