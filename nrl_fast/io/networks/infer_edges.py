"""Infers the `EdgeSchema` of a table from the reading options, its header and its values."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from nrl_fast.data import arrow, names
from nrl_fast.io.networks.bipartite import is_bipartite
from nrl_fast.io.networks.endpoints import (
    Endpoints,
    can_have_role,
    find_candidates,
    find_endpoint_columns,
    find_named_pair,
    has_measurements,
    is_counter,
    is_row_key,
    make_layout_error,
)
from nrl_fast.io.networks.infer_time import find_time_column
from nrl_fast.io.networks.matrices import is_labelled_matrix
from nrl_fast.io.networks.schema import EdgeSchema
from nrl_fast.io.networks.weights import get_weight_type, is_flag_column, read_weights
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.numbers import are_date_like, is_numeric_column, is_time_column, sample_numbers
from nrl_fast.io.tables.table import Interpretations, Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

_NON_WEIGHT_NAMES = names.TIME | names.RELATION | names.LABEL | names.GROUP
_LIST_PUNCTUATION = " []{}'\""  # stripped from the items of a printed list


def infer_edge_schema(table: Table, options: ReadOptions) -> EdgeSchema:
    """Return the schema of `table`. If it is ambiguous, raise `InputError` with the options for each interpretation."""
    schema = EdgeSchema.from_options(options)
    if is_labelled_matrix(table) if options.adjacency_matrix is None else options.adjacency_matrix:
        return schema.to_matrix_schema()
    roles = schema.find_roles(table)
    # An explicit role excludes an inferred one, but keeping a column as a feature does not change the graph.
    features = set(roles.get("features", ())) - set(table.find_named_columns(names.WEIGHT | names.RELATION))
    claimed = features.union(*(roles.get(role, ()) for role in ("weight", "distance", "relation", "time")))
    table.dropped_columns |= claimed if len(table.columns) > 2 else set()
    endpoints = source, target = find_endpoint_columns(table, options)
    if options.list_separator is None and not arrow.is_list(table.columns[target]):
        _check_single_targets(table, source, target)
    if table.separator and not table.header and options.header is options.edge_header is None:
        _check_first_row_is_edge(table, endpoints)
    others = [index for index in table.available_columns if index not in endpoints and not table.is_missing(index)]
    roles |= {"source": [source], "target": [target]}
    if options.weighted is not False and not roles.keys() & {"weight", "distance"} and len(table):
        roles["weight"] = _find_weight_column(table, options, endpoints, others)
    if options.time_column == "auto" and len(table):
        unused = [index for index in others if index not in roles.get("weight", ())]
        roles["time"] = find_time_column(table, endpoints, unused, options.decimal)
        others = [index for index in others if index not in roles["time"]]
    if options.relation_column is None:
        roles["relation"] = find_relation_column(table, endpoints, others)
    bipartite = (is_bipartite(table, endpoints) or None) if options.bipartite is None else options.bipartite
    return replace(schema.assign_roles(table, roles), bipartite=bipartite)


def _find_weight_column(table: Table, options: ReadOptions, endpoints: Endpoints, others: list[int]) -> list[int]:
    """Return the column among `others` that is named as a weight, or the only unnamed one with values like weights.

    The list is empty if there is none. If the choice is ambiguous, `InputError` names all columns that may be it.
    """
    ranks = {index: names.rank_weight_name(table.get_column_name(index)) for index in others}
    best_rank = max([1, *ranks.values()])
    if len(named := [index for index in others if ranks[index] == best_rank]) == 1:
        return named
    is_explicit = options.source_column is not None or options.target_column is not None
    columns = named or [index for index in others if _can_be_weight(table, index, options.weighted, is_explicit)]
    if options.weighted and not columns:
        raise InputError(f"{table.name} has no column of weights, which {get_flag('weighted')} requires.")
    if not columns or (options.weighted and len(columns) == 1):
        return columns
    column_list = ", ".join(map(table.format_column, columns[:20]))
    if len(columns) > 1:
        question = f"any of {column_list} may be the weight, or none."
    elif table.get_column_name(columns[0]) or columns[0] < max(endpoints):
        question = f"nothing says that larger numbers in {column_list} mean stronger edges."
    elif alternative := _describe_alternative(table, endpoints, columns[0], options):
        question = f"{column_list} may hold weights, or {alternative}."
    else:
        return columns
    if not table.header and all(is_numeric_column(table, index) for index in endpoints):
        question += f" Add {get_flag('bipartite')} if sources and targets are numbered separately."
    candidates = [i for i in find_candidates(table) if not is_flag_column(table, i) and not _has_negatives(table, i)]
    candidates = list(dict.fromkeys([*endpoints, *candidates]))
    candidates = [] if is_explicit or find_named_pair(table, candidates) else candidates
    offered = _list_weight_options(table, endpoints, columns[:8])
    raise make_layout_error(table, question, offered, candidates, [None, None])


def _has_negatives(table: Table, index: int) -> bool:
    return bool((sample_numbers(table, index) < 0).any())


def _can_be_weight(table: Table, index: int, weighted: bool | None, has_explicit_endpoints: bool) -> bool:
    """Return whether a column has numbers or flags, and no name that indicates another role."""
    name, is_flag = table.get_column_name(index), is_flag_column(table, index)
    if names.mentions_id(name) or is_row_key(table, index) or not (is_flag or is_numeric_column(table, index)):
        return False
    if weighted or (is_flag and get_weight_type(name) == "count"):  # a 0 in `clicked` or `label` is no edge
        return True
    has_other_role = _NON_WEIGHT_NAMES & {names.normalize_name(name), *names.split_words(name)[-1:]}
    return not has_explicit_endpoints and not (name and (has_other_role or is_time_column(table, index)))


def _describe_alternative(table: Table, endpoints: Endpoints, index: int, options: ReadOptions) -> str | None:
    """Describe what else an unnamed column may contain; None if its values are fractions or unordered counts."""
    values = read_weights(table, index, options.decimal, signed=True)
    steps, are_integers = np.diff(values[:: 1 + len(values) // 100_000]), (values == np.rint(values)).all()
    is_increasing = (steps >= 0).all() and np.count_nonzero(steps) >= (2 if values[-1] > 1000 else 9)
    if are_date_like(values) or is_increasing or (are_integers and np.median(values[:10_000]) > 10_000):
        return "dates, times or ids"
    if not are_integers:
        return None
    if not values.all():
        return "codes or times, as it has zeros"
    # The two columns of ids have similar maxima, unlike a column of row numbers, times or relations.
    tail = replace(table, columns=[column[-1000:] for column in table.columns])
    maxima = [max(sample_numbers(rows, i).max(initial=1) for rows in (table, tail)) for i in (*endpoints, index)]
    first, second, third = np.log(maxima)
    is_like_ids = min(abs(first - third), abs(second - third)) < min(1, abs(first - second) / 2 - 0.1)
    has_one_time = has_measurements(table, endpoints[0]) != has_measurements(table, endpoints[1])
    return "ids" if is_like_ids or has_one_time or (len(table) >= 20 and is_counter(table, endpoints[0])) else None


def _list_weight_options(table: Table, endpoints: Endpoints, columns: list[int]) -> Interpretations:
    offered: Interpretations = {}
    for index in columns:
        name, label, key = table.get_column_name(index), table.format_column(index), table.get_column_key(index)
        is_distance = names.DISTANCE & {names.normalize_name(name), *names.split_words(name)}
        sign = {"signed": True} if _has_negatives(table, index) else {}
        is_flag = is_flag_column(table, index)
        if is_time_column(table, index):
            offered[f"{label} is the time"] = {"time_column": key}
            continue
        if not is_distance:
            offered[f"{label} is a strength, and 0 is no edge"] = {"weight_column": key} | sign
        if (is_distance or len(columns) == 1) and not sign and not is_flag:
            offered[f"{label} is a distance or a p-value"] = {"distance_column": key}
        if not (is_distance or sign or (name and is_flag)) and can_have_role(table, index, "relation", endpoints):
            offered[f"{label} is the relation"] = {"relation_column": key}
    joined = " and ".join(map(table.format_column, endpoints))
    return offered | {f"every row is an edge between {joined}, without a weight": {"weighted": False}}


def find_relation_column(table: Table, endpoints: Endpoints, others: list[int]) -> list[int]:
    """Return the column among `others` that is named as a relation, else the middle one of triples, else none."""
    # KGX has `relation` beside `predicate`, for the term in the original source.
    for relation_names in ({"predicate"}, names.RELATION - {"type", "kind"}, names.RELATION):
        if len(named := [index for index in table.find_named_columns(relation_names) if index in others]) > 1:
            offered = {f"it is {table.format_column(i)}": {"relation_column": table.get_column_key(i)} for i in named}
            offered["all edges mean the same"] = {"relation_column": "none"}
            raise table.make_ambiguity_error("several columns may name each edge's relation.", offered)
        if named:
            return named
    middle = min(endpoints) + 1
    if max(endpoints) != middle + 1 or middle not in others or arrow.is_list(table.columns[middle]):
        return []
    if is_numeric_column(table, middle) or is_time_column(table, middle) or is_flag_column(table, middle):
        return []
    cells = table.sample_cells(middle)
    for ids in map(table.sample_cells, endpoints):
        pair_count = len(set(zip(ids, cells, strict=True)))
        if 5 <= pair_count < len(cells) and min(len(set(ids)), len(set(cells))) >= 0.9 * pair_count:
            return []  # another name for that endpoint
    is_triple = not table.get_column_name(middle) or (others == [middle] and 2 * len(set(cells)) <= len(cells))
    return [middle] if is_triple else []


def _check_first_row_is_edge(table: Table, endpoints: Endpoints) -> None:
    """Raise `InputError` if the first row may be an unrecognised header, or the node and edge counts."""
    if len(table) < 3 or any(arrow.is_list(table.columns[index]) for index in endpoints):
        return
    columns = list(map(table.get_strings, endpoints))
    first_row = [table.sample_cells(index, 1)[0] for index in table.column_indices[:3]]
    pair, later_ids = [ids[0].as_py() for ids in columns], arrow.concatenate_strings([ids[1:] for ids in columns])
    *nodes, count = first_row
    # An id such as n1 matches the digit pattern of later ids, whereas a column name does not.
    patterns = {re.sub(r"\d+", "0", cell) for ids in columns for cell in ids[1:200].to_pylist()}
    if all(map(str.isdecimal, first_row)) and len(set(nodes)) == 1 and len(table) - 1 in (int(count), 2 * int(count)):
        is_ambiguous, alternative = int(nodes[0]) >= len(later_ids.unique()), "the numbers of nodes and edges"
    else:
        alternative = "a header, as its names occur nowhere else"
        is_ambiguous = (
            patterns.isdisjoint(re.sub(r"\d+", "0", cell) for cell in pair)
            and not arrow.find_members(later_ids, pair)
            and (4 * len(patterns) <= min(len(table), 200) or len(later_ids.unique()) < 0.75 * len(later_ids))
        )
    if is_ambiguous:
        offered = {f"it is {alternative}": {"edge_header": True}, "it is an edge": {"edge_header": False}}
        raise table.make_ambiguity_error("the first row may not be an edge.", offered)


def _check_single_targets(table: Table, source: int, target: int) -> None:
    """Raise `InputError` if target cells may be lists: after splitting, half of the items recur or all are numeric."""
    sources, cells = table.sample_cells(source), set(table.sample_cells(target))
    for separator in "|;, " if len(set(sources)) == len(sources) else "|;":  # ids may contain spaces and commas
        lists = [
            {item.strip(_LIST_PUNCTUATION) for item in cell.split(separator)} for cell in cells if separator in cell
        ]
        if not lists or any(separator in cell for cell in sources):
            continue
        item_counts = Counter(item for items in lists for item in items)
        whole_ids = {cell.strip(_LIST_PUNCTUATION) for cell in cells} | set(sources)
        recurring_count = sum(count > 1 or item in whole_ids for item, count in item_counts.items())
        if 2 * recurring_count >= len(item_counts) or all(re.fullmatch(r"[\d.]+", item) for item in item_counts):
            offered = {"a cell lists several targets": {"list_separator": separator.replace(" ", "space")}}
            offered["a cell is one id"] = {"list_separator": "none"}
            raise table.make_ambiguity_error(f"the cells of {table.format_column(target)} may be lists.", offered)
