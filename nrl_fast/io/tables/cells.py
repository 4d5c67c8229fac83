"""Splits delimited text into cells: with Arrow, or with Python's `csv` if the rows differ in cell count."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from nrl_fast.data import arrow
from nrl_fast.io.tables.source import get_line_number
from nrl_fast.runtime.errors import RowError

QUOTED_PATTERN = r'"(?:[^"]|"")*"'
_MAX_BLOCK_BYTES = 1 << 29  # Arrow's block_size is a 32-bit integer


class Record(NamedTuple):
    line: int
    start: int  # byte offset in the text
    cells: list[str]


def iter_records(data: bytes, start: int, separator: str) -> Iterator[Record]:
    """Yield the non-blank records from byte offset `start` on, with their cells unquoted and trimmed."""
    csv.field_size_limit(2**31 - 1)
    lines, first_line = io.BytesIO(data), get_line_number(data, start)
    lines.seek(start)
    reader = csv.reader(map(bytes.decode, lines), delimiter=separator)
    lines_read = 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield Record(first_line + lines_read, start, cells)
        lines_read, start = reader.line_num, lines.tell()


def repair_quotes(data: bytes, start: int, separator: str, name: str, known_ids: arrow.Values | None) -> bytes:
    """Return `data` quoted according to RFC 4180. A quote that does not enclose a whole cell becomes literal text."""
    escaped_separator = rf"\x{ord(separator):02x}"
    data = _convert_backslash_escapes(data, start, escaped_separator)
    quoted = r'"(?:[^"\n]|"")*(?:\n(?:[^"\t]|"")*)?"' if separator == "\t" else QUOTED_PATTERN
    cell = rf'(?:{quoted}| *(?:[^" {escaped_separator}\n][^{escaped_separator}\n]*)?)'
    end = data.find(b"\n", data.rfind(b'"')) + 1 or len(data)  # often only the header has quotes
    pattern = rf"\A{cell}(?:[{escaped_separator}\n]{cell})*\z"
    if b'"' not in data or arrow.match_regex(arrow.from_utf8(data[:end]), pattern)[0]:
        return data
    opening = re.compile(rf'(?<![^{escaped_separator}\n]) *("[^{escaped_separator}\n]*)'.encode())
    quoted_cell = re.compile(rf'("[^"]*+(?:""[^"]*+)*+") *(?![^{escaped_separator}\n])'.encode())
    unclosed = re.compile(rb'"[^"\n]*(\n|\Z)')
    segments, offset = [data[:start]], start
    while match := opening.search(data, offset):
        segments.append(data[offset : match.start()])
        closed = quoted_cell.match(data, match.start(1))
        if closed and not (separator == "\t" and _is_spanning_rows(closed, known_ids)):
            segments.append(closed[1])
            offset = closed.end()
        elif separator != "\t" and unclosed.match(data, match.start(1)):
            raise RowError(name, "line", get_line_number(data, match.start()), "a quoted cell has no closing quote.")
        else:
            segments.append(b'"' + match[1].replace(b'"', b'""') + b'"')
            offset = match.end()
    return b"".join([*segments, data[offset:]])


def _convert_backslash_escapes(data: bytes, start: int, separator: str) -> bytes:
    """Convert `\\"` in quoted cells, as Spark and R write it, to `""`, if only that dialect parses all of `data`."""
    if b'"' not in data or b'\\"' not in data:
        return data
    rows, escaped = arrow.from_utf8(data[start:]), r'"(?:[^"\\]|\\[\s\S])*"'
    is_rfc_4180, is_escaped = (
        arrow.match_regex(rows, rf"\A{cell}(?:[{separator}\n]{cell})*\z")[0]
        for cell in (rf'(?:{quoted}|[^"{separator}\n]*)' for quoted in (QUOTED_PATTERN, escaped))
    )
    if is_rfc_4180 or not is_escaped:
        return data

    def convert_cell(cell: re.Match[bytes]) -> bytes:
        return b"\\".join(segment.replace(b'\\"', b'""') for segment in cell[0].split(b"\\\\"))

    return data[:start] + re.sub(rb'(?s)"(?:[^"\\]++|\\.)*+"', convert_cell, data[start:])


def _is_spanning_rows(quoted: re.Match[bytes], known_ids: arrow.Values | None) -> bool:
    """Return whether the match `quoted` is two unrelated quotes around whole rows, as in TSV written without quoting.

    Every line after the first must have an id and then a tab. Either one of these ids is in `known_ids`, or all equal
    the first row's id except for digits. With no `known_ids` and no digit in that id, they need only have no space.
    """
    later_lines = [line.partition("\t") for line in quoted[1].decode().split("\n")[1:] if line.strip(' "')]
    if not later_lines or not all(tab for _, tab, _ in later_lines):
        return False
    later_ids, text = [first_cell.strip() for first_cell, _, _ in later_lines], quoted.string
    row_id = text[text.rfind(b"\n", 0, quoted.start()) + 1 : quoted.start()].decode().partition("\t")[0]
    if known_ids is None and not re.search(r"\d", row_id):
        return not any(" " in first_cell for first_cell in later_ids)
    return len({re.sub(r"\d+", "0", node) for node in [row_id, *later_ids]}) == 1 or bool(
        arrow.find_members(known_ids, later_ids)
    )


def read_rectangular(data: bytes, start: int, separator: str, column_count: int) -> list[pa.ChunkedArray] | None:
    """Parse `data[start:]` into string columns. Return None if a row does not have `column_count` cells."""
    has_quotes, names = data.find(b'"', start) >= 0, list(map(str, range(column_count)))
    block_size = min(max(4 << 20, column_count << 14), _MAX_BLOCK_BYTES)
    try:
        columns = arrow_csv.read_csv(
            arrow.open_buffer(memoryview(data)[start:]),
            arrow_csv.ReadOptions(column_names=names, block_size=block_size),
            arrow_csv.ParseOptions(delimiter=separator, quote_char=has_quotes and '"', newlines_in_values=has_quotes),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, arrow.STRING), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None
    if has_quotes or data.find(b" ", start) >= 0 or not data.isascii() or (separator != "\t" and b"\t" in data):
        columns = [pc.utf8_trim_whitespace(column) if _may_have_spaces(column) else column for column in columns]
    return columns


def _may_have_spaces(column: pa.ChunkedArray) -> bool:
    """Return whether a cell starts or ends with a byte up to 0x20, or a non-ASCII byte, which is negative as int8."""
    for data, offsets in map(arrow.to_raw_bytes, column.chunks):
        codes = data.view("i1")
        if codes.min(initial=127) <= 0x20 and any(
            codes.take(offsets - shift, mode="clip").min() <= 0x20 for shift in (0, 1)
        ):
            return True
    return False


def join_as_vector(columns: list[arrow.Values]) -> arrow.Values:
    """Return one column of cells such as `[0.1, 0.2]`, with a component from each of `columns`."""
    opening, comma, closing, empty = map(arrow.make_scalar, ("[", ", ", "]", ""))
    return pc.binary_join_element_wise(opening, pc.binary_join_element_wise(*columns, comma), closing, empty)


def unquote_cells(cells: arrow.Values) -> arrow.Values:
    quoted = pc.match_substring_regex(cells, rf"^{QUOTED_PATTERN}$")
    if not pc.any(quoted).as_py():
        return cells
    return pc.if_else(quoted, pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"'), cells)


def to_columns(rows: Iterator[list[str]], column_count: int) -> list[pa.ChunkedArray]:
    batches = []
    while batch := list(islice(rows, max(200_000 // column_count, 64))):
        batches.append([arrow.from_strings(column) for column in zip(*batch, strict=True)])
    return [pa.chunked_array([batch[index] for batch in batches], arrow.STRING) for index in range(column_count)]


def convert_spaces_to_tabs(data: bytes) -> bytes:
    """Replace each run of spaces between cells with one tab. Line numbers are preserved."""
    if b'"' in data:
        cell = r'[ \t]*("(?:[^"\n]|"")*"|[^ \t\n]+)[ \t]*'
        data = pc.replace_substring_regex(arrow.from_utf8(data), cell, "\\1\t")[0].as_buffer().to_pybytes()
    else:
        data = data.replace(b" ", b"\t")
        while b"\t\t" in data:
            data = data.replace(b"\t\t", b"\t")
    return data.replace(b"\t\n", b"\n").replace(b"\n\t", b"\n").strip(b"\t")
