"""Reads node labels from a table."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.classes import LabelColumn, map_to_classes
from nrl_fast.data.labels import Labels
from nrl_fast.data.network import File
from nrl_fast.data.validation import to_string_lists
from nrl_fast.io.networks.features import split_quoted_lists
from nrl_fast.io.networks.ids import add_side_prefix, add_type_prefix
from nrl_fast.io.networks.infer_nodes import find_id_column, has_implicit_ids, list_non_id_columns
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.files import read_table
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import log


def read_labels(
    path: File, *, keep_labels: Any = (), missing_labels: Any = (), categorical: bool = False, **keywords: Any
) -> Labels:
    """Read node labels from a table, skipping rows whose label is empty or a missing-value marker such as `NA`.

    Parameters
    ----------
    path : str or path-like
        A table with one row for each (node, label) pair.
    keep_labels : str or sequence of str
        Values that are classes exactly as written.
    missing_labels : str or sequence of str
        Additional values that mean no label.
    categorical : bool
        Whether numeric labels are classes instead of measurements.
    **keywords
        The options of `Network.read`.

    Returns
    -------
    Labels
        Parallel lists of ids and labels, in file order.
    """
    options = ReadOptions.from_keywords(keywords)
    return extract_labels(read_table(path, "labels", options), options, keep_labels, missing_labels, categorical)


def extract_labels(
    table: Table, options: ReadOptions, keep_labels: Any = (), missing_labels: Any = (), categorical: bool = False
) -> Labels:
    """Return the labels in `table`. The other arguments are those of `read_labels`."""
    id_index = None if has_implicit_ids(table, options) else find_id_column(table, options)
    label_index = _find_label_column(table, options, list_non_id_columns(table, id_index))
    ids = arrow.make_integer_strings(len(table), options.first_id or 0) if id_index is None else table.get_ids(id_index)
    if id_index is None and len(table):
        log.info(
            f"{table.name} has no ids: its rows are the nodes {ids[0]} to {ids[-1]}. {get_flag('first_id')} "
            "changes that."
        )
    if options.side:
        ids = add_side_prefix(ids, table.name, "", None, options.side)
    if options.node_kind:
        ids = add_type_prefix(ids, options.node_kind)
    log.info(table.describe({"ids": [] if id_index is None else [id_index], "labels": [label_index]}))

    cells, rows, column = _read_column(table, label_index)
    class_of = map_to_classes(column, keep_labels, missing_labels)
    if not class_of.keys() & column.counts:
        raise InputError(f"{table.name} has no labels in {table.format_column(label_index)}.")
    codes = arrow.to_numpy(pc.index_in(cells, arrow.from_strings(list(class_of))))
    return Labels(
        arrow.to_lines(arrow.combine_chunks(arrow.take(ids, rows[codes >= 0]))),
        np.array(list(class_of.values()), object)[codes[codes >= 0]].tolist(),
        categorical=categorical,
        column_name=table.get_column_name(label_index),
    )


def _read_column(table: Table, index: int) -> tuple[arrow.Values, np.ndarray, LabelColumn]:
    """Return every label as a string, its row, and a summary of the column. A cell with a list has several labels."""
    typed = table.columns[index]
    cells = (
        to_string_lists(typed, table.format_column(index))
        if arrow.is_list(typed)
        else split_quoted_lists(table.get_strings(index))
    )
    rows, null_count, string_values = np.arange(len(table)), 0, set[str]()
    if arrow.is_list(cells):
        null_count, rows, cells = cells.null_count, arrow.to_numpy(pc.list_parent_indices(cells)), cells.flatten()
    elif table.separator == ";":  # a semicolon-separated file has decimal commas
        cells = pc.replace_substring_regex(cells, r"^(-?\d+),0{1,2}$", r"\1")
    if table.quoted_na is not None and len(cells) == len(table) and (is_quoted := table.quoted_na[index]).any():
        # R quotes the string "NA", and not the missing value.
        cells, string_values = arrow.set_null_where(arrow.match_regex(cells, "^NA$") & ~is_quoted, cells), {"NA"}
    counts = _count_values(cells)
    counts += Counter({"": null_count})
    if table.separator is None:
        string_values = set(map(str.strip, counts))
    return cells, rows, LabelColumn(table.name, counts, string_values, counts[""] > 0)


def _count_values(cells: pa.Array) -> Counter[str]:
    values, counts = pc.value_counts(pc.coalesce(cells, arrow.make_scalar(""))).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def _find_label_column(table: Table, options: ReadOptions, candidates: list[int]) -> int:
    if options.label_column is not None:
        return table.resolve_column(options.label_column, "label_column")
    for indices in (
        candidates,
        table.find_named_columns(names.LABEL),
        table.find_named_columns(names.GROUP | {"target"}),
    ):
        if len(indices) == 1 and indices[0] in candidates:
            return indices[0]
    raise InputError(
        f"{table.name} has the columns {', '.join(map(table.format_column, table.column_indices[:10]))}. Name "
        "the one that holds the "
        f"labels with {get_flag('label_column')}. A node with several labels takes a row for each."
    )
