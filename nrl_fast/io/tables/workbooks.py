"""Reads one sheet of an Excel or OpenDocument workbook as a table."""

import csv
import io
import re
import zipfile
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any
from xml.etree import ElementTree

from nrl_fast.data import arrow
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.cells import Record
from nrl_fast.io.tables.delimited import TextFile
from nrl_fast.io.tables.source import require_table_memory, to_utf8
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

MAX_SPARSE_RANGE_CELLS = 10_000_000  # for a range of which under 1% has values
_MAX_EXACT_INTEGER = 2**53  # a workbook stores every number as a float64


@dataclass
class _SheetText(TextFile):
    """A sheet as CSV, so that title and header detection apply to it. It starts at row 1 and `first_column`."""

    first_column: int = 0

    def _make_cell_count_error(self, record: Record, column_count: int, has_header: bool) -> InputError:
        row_index = sum(1 for _ in csv.reader(io.StringIO(self.data[: record.start].decode())))
        for index, cell in enumerate(record.cells[column_count:], self.first_column + column_count):
            if cell:
                return InputError(
                    f"{self.name}, cell {_format_reference(row_index, index)}: {cell[:60]!r} is outside the "
                    f"{column_count} columns of the table. Clear the cell, or give its column a name in the header."
                )
        return InputError(f"{self.name}, row {row_index + 1}: expected {column_count} cells.")


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_workbook(
    data: bytes, name: str, input_role: str, options: ReadOptions, known_ids: arrow.Values | None
) -> Table:
    sheet = _load_sheet(data, name, "edge_sheet" if input_role == "edges" else "node_sheet", options)
    require_table_memory(name, 0, sheet.height * sheet.width)
    first_row, first_column = sheet.start

    def format_row(row_index: int, row: list[Any]) -> list[Any]:
        for index, value in enumerate(row):
            if isinstance(value, float) and value.is_integer():
                if abs(value) >= _MAX_EXACT_INTEGER:
                    raise InputError(
                        f"{name}, cell {_format_reference(row_index, first_column + index)}: {value:g} has more digits "
                        "than a workbook stores in a number, so distinct ids may merge. Store the column as text."
                    )
                row[index] = int(value)
        return row

    text = io.StringIO()
    text.write("\n" * first_row)
    rows = (format_row(index, row) for index, row in enumerate(sheet.to_python(), first_row))
    csv.writer(text, lineterminator="\n").writerows(rows)
    options = replace(options, separator=",", text_lines=False)
    utf8 = to_utf8(text.getvalue().encode(), name, None)
    return _SheetText(utf8, name, input_role, options, known_ids, first_column).read()


def _load_sheet(data: bytes, name: str, option: str, options: ReadOptions) -> Any:
    """Return the sheet that `option` names, or else the only visible sheet that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        require_table_memory(name, sum(member.file_size for member in archive.infolist()) if archive else 0)
        workbook, requested_title = CalamineWorkbook.from_filelike(io.BytesIO(data)), getattr(options, option)
        titles = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if (sheet.visible == SheetVisibleEnum.Visible if requested_title is None else sheet.name == requested_title)
        ]
        if archive and "xl/workbook.xml" in archive.namelist():
            _check_used_ranges(archive, titles, name)
        sheets = [workbook.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    except CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError:
        raise InputError(f"{name} is a damaged workbook, or a zip archive. Unpack it, or save it again.") from None
    non_empty_sheets = [sheet for sheet in sheets if sheet.height]
    if len(non_empty_sheets) != 1:
        flag = get_flag(option)
        raise InputError(f"{name} has the sheets {', '.join(map(repr, workbook.sheet_names))}. Name one with {flag}.")
    return non_empty_sheets[0]


def _check_used_ranges(archive: zipfile.ZipFile, titles: list[str], name: str) -> None:
    """Apply `MAX_SPARSE_RANGE_CELLS` to the .xlsx sheets `titles`, before Calamine allocates their whole ranges."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    members = {
        relationship.get("Id"): "xl/" + relationship.get("Target", "").removeprefix("/xl/")
        for relationship in relationships
    }
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
        member = next((members.get(value) for key, value in sheet.items() if key.endswith("}id")), None)
        if sheet.get("name") not in titles or member not in archive.namelist():
            continue
        last_row, letters, value_count = 0, {b"A"}, 0
        for match in re.finditer(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d+)"[^>/]*>', archive.read(member or "")):
            letters.add(match[1])
            last_row, value_count = max(last_row, int(match[2])), value_count + 1
        width = max(reduce(lambda number, letter: 26 * number + letter - 64, column, 0) for column in letters)
        if last_row * width > max(MAX_SPARSE_RANGE_CELLS, 100 * value_count):
            raise InputError(
                f"{name}: the sheet {sheet.get('name')!r} has {value_count:,} values in the range "
                f"A1:{_format_reference(last_row - 1, width - 1)}. The limit for a range that is over 99% empty is "
                f"{MAX_SPARSE_RANGE_CELLS:,} cells. Clear the cells outside the table."
            )
        require_table_memory(name, 0, last_row * width)


def _format_reference(row_index: int, column_index: int) -> str:
    """Return the A1 reference of a cell: (2, 3) gives D3."""
    letters = ""
    while column_index >= 0:
        column_index, letters = column_index // 26 - 1, chr(ord("A") + column_index % 26) + letters
    return f"{letters}{row_index + 1}"
