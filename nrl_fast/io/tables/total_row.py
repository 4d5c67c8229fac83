"""Removes the row of totals that a spreadsheet has below its table."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from nrl_fast.data import arrow
from nrl_fast.io.tables.numbers import compute_numeric_fraction, parse_numbers
from nrl_fast.io.tables.source import read_byte_range
from nrl_fast.io.tables.table import Table

_TAIL_BYTES = 1 << 16
_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|итого|合计|合計):?")


def may_end_with_total_row(file: Path) -> bool:
    """Return whether the last line of the text file `file` starts with a word such as "Total"."""
    lines = read_byte_range(file, _TAIL_BYTES, max(file.stat().st_size - _TAIL_BYTES, 0)).rstrip(b"\r\n\t ,;")
    first_cell = re.split(rb"[\t,;|]| +[-\d]", lines.rpartition(b"\n")[2], maxsplit=1)[0]
    return bool(_TOTAL.fullmatch(first_cell.decode(errors="replace").strip(' "')))


def drop_total_row(table: Table, input_role: str, known_ids: arrow.Values | None) -> Table:
    """Return `table` without its last row if that is a row of totals, and name the row in the layout.

    Its first cell is a word such as "Total" that is not in `known_ids`, and its other cells are empty or numbers, of
    which one is the sum of its column. In a table of edges one cell must be empty, or else the row may be an edge.
    """
    if table.separator is None or len(table) < 3 or any(map(arrow.is_list, table.columns[:2])):
        return table
    caption = table.columns[0][-1].as_py()
    if not _TOTAL.fullmatch(caption) or arrow.find_members(known_ids, [caption]):
        return table
    cells = [column[-1].as_py() for column in table.columns[1:]]
    if compute_numeric_fraction(arrow.from_strings(cells)) < 1 or (input_role == "edges" and all(cells)):
        return table
    columns = (
        parse_numbers(table, index, decimal)[0]
        for index, cell in enumerate(cells, 1)
        if cell
        for decimal in ("point", "comma")
    )
    if not any(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3) for values in columns):
        return table
    layout = f"{table.layout}; skipped the row of totals {caption!r} on {table.format_location(len(table) - 1)}"
    return replace(table, columns=[column[:-1] for column in table.columns], layout=layout)
