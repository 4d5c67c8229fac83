"""Detects the layout of a text file (comments, separator, title, header) and reads it as a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.validation import MAX_TABLE_COLUMNS, check_column_count
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables import cells
from nrl_fast.io.tables.cells import Record, iter_records
from nrl_fast.io.tables.header import has_conventional_names, is_canonical_header, is_header
from nrl_fast.io.tables.source import count_bytes, get_line_number, require_table_memory
from nrl_fast.io.tables.table import TITLE_HINT, Table, drop_blank_and_header_rows
from nrl_fast.runtime.errors import InputError, RowError
from nrl_fast.runtime.flags import get_flag

MAX_CELL_BYTES = 2**26  # bytes
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 1 << 20
_MAX_TITLE_ROWS = 10
_COMMENTS = re.compile(rb'(?:(?:[ \t]*"?[#%].*|sep=.|[ \t,;]*)(?:\n|\Z))*+')
_PLAIN_COMMENTS = re.compile(rb"(?:(?:[ \t]*[#%](?:[#%\t ].*)?|[ \t,;]*)(?:\n|\Z))*+")
_FRACTION = re.compile(r"(?m)^[^#%\n]*[\t ,;|]-?\d{1,3}\.\d+(?![\w.])")
_SEPARATOR_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", " ": "spaces", "\n": "line ends"}
_VECTOR_NAMES = {"features", "embedding", "vector"}  # a last column with such a name may span several cells


@dataclass
class TextFile:
    """A delimited UTF-8 file, whose `input_role` is "edges", "text", "features", "nodes" or "labels".

    `known_ids` are the ids in the edges. They disambiguate the separator, the header and quotes.
    """

    data: bytes
    name: str
    input_role: str
    options: ReadOptions
    known_ids: arrow.Values | None = None
    _has_short_rows: bool = field(default=False, init=False)

    def read(self) -> Table:
        # If every line looks like a comment, the rows may start with hashtags.
        comment_ends = (match.end() for pattern in (_COMMENTS, _PLAIN_COMMENTS) if (match := pattern.match(self.data)))
        start = next((end for end in comment_ends if end < len(self.data)), len(self.data))
        if self.input_role != "text" and not self.options.adjacency_list:
            self._require_column_limit(start)
        separator = self.options.separator or self._detect_separator(self._get_head(start))
        if self.input_role == "edges" and self.options.adjacency_list:
            return self._read_adjacency_list(start, separator)
        if self.input_role == "text" and (self.options.text_lines or separator == " "):
            return self._read_text_lines(start)
        table = self._read_cells(start, separator)
        for column in table.columns if len(self.data) > MAX_CELL_BYTES else ():
            sizes = arrow.get_byte_lengths(column)
            for row in np.flatnonzero(sizes > MAX_CELL_BYTES)[:1]:
                raise table.make_error(row, f"a cell has {sizes[row]:,} bytes; the limit is {MAX_CELL_BYTES:,}.")
        return table

    def _require_column_limit(self, start: int) -> None:
        """Check the column count of the first row at its first separator, before detection tries several separators."""
        line = self.data[start : self.data.find(b"\n", start) + 1 or None]
        if len(line) > MAX_TABLE_COLUMNS:
            line = re.sub(rb'"[^"]*"', b"", line)
            separator = self.options.separator or next(iter(re.findall("[\t;,| ]", line[:200].decode("latin-1"))), ",")
            if separator != " ":  # a run of spaces is one separator
                check_column_count(line.count(separator.encode()) + 1, self.name)

    def _get_head(self, start: int) -> str:
        """Return up to 1,000 whole lines from byte offset `start`, as the sample for layout detection."""
        end = start
        for count in range(5 * _SAMPLE_ROWS):
            end = self.data.find(b"\n", end) + 1 or len(self.data)
            if end == len(self.data) or (count > 2 * _MAX_TITLE_ROWS and end - start > 1 << 18):
                break
        if start == end:
            raise InputError(f"{self.name}, line 1: the file is empty, or has only comments.")
        return self.data[start:end].decode()

    def _detect_separator(self, head: str) -> str:
        """Return the separator of the sample `head`.

        By priority: one that gives a header, a tab, one that follows `known_ids`, and one that most lines contain.
        """
        unquoted = re.sub(r'(?<![^\t,; \n])"[^"]*+(?:""[^"]*+)*+"(?= *(?:[\t,;\n]|\Z))', "q", head)
        lines = [line.strip(" ") for line in unquoted.split("\n") if line.strip(" \t,;")][:_SAMPLE_ROWS] or [head]
        line_fraction = {candidate: sum(candidate in line for line in lines) / len(lines) for candidate in "\t;,| "}
        for candidate in filter(line_fraction.get, "\t;,|"):
            rows = [record.cells for record in islice(iter_records(head.encode(), 0, candidate), _MAX_TITLE_ROWS)]
            if any(
                len(row) > 1 and has_conventional_names(row, rows[index + 1 :], False) for index, row in enumerate(rows)
            ):
                return candidate
        if all(re.match(r"\d+::", line) for line in lines):
            return "::"
        # Two space-separated ids, then a tab or a weight with a decimal comma.
        if self.input_role == "edges" and all(
            re.match(r"\d+ +\d+\t|[^\s,;]+ +[^\s,;]+ +\d+(,\d+)?$", row) for row in lines
        ):
            return " "
        if line_fraction["\t"] >= 0.5:
            return "\t"
        min_fraction = 0.9 if self.input_role == "nodes" else 0.5
        candidates = [candidate for candidate in ";," if line_fraction[candidate] >= min_fraction]
        if self.input_role == "edges":
            return candidates[0] if candidates else "|" if line_fraction["|"] > max(line_fraction[" "], 0.9) else " "
        # The text after an id may contain any candidate, so prefer the one that occurs earliest in the lines.
        candidates = sorted(
            candidates + ["|"] * (line_fraction["|"] > 0.9),
            key=lambda candidate: sum((row + candidate).index(candidate) for row in lines),
        )
        candidates += ["\n"] * (self.input_role == "nodes")
        candidates += [" "] * (self.input_role != "nodes" or line_fraction[" "] > 0)
        first_cells = {candidate: {line.partition(candidate)[0].strip() for line in lines} for candidate in candidates}
        matched_ids = (
            arrow.find_members(self.known_ids, [*set().union(*first_cells.values())]) if len(candidates) > 1 else set()
        )
        if matched_ids:
            return max(candidates, key=lambda candidate: len(matched_ids & first_cells[candidate]))
        ids_have_spaces = sum(" " in cell for cell in first_cells[candidates[0]]) > len(lines) / 2
        is_uneven = self.known_ids is not None or len({line.count(candidates[0]) for line in lines}) > 1
        is_free_text = ids_have_spaces and is_uneven and "q" not in first_cells[candidates[0]]
        return " " if self.input_role == "text" and is_free_text else candidates[0]

    def _read_cells(self, start: int, file_separator: str) -> Table:
        # \x1f, the ASCII unit separator, does not occur in text.
        separator = {" ": "\t", "\n": "\x1f", "::": "\x1f"}.get(file_separator, file_separator)
        start = self._find_start_in_comments(start, file_separator)
        if file_separator == " ":
            self.data = self.data[:start] + cells.convert_spaces_to_tabs(self.data[start:])
        elif file_separator == "::":
            self.data = self.data[:start] + self.data[start:].replace(b"::", b"\x1f")
        self.data = cells.repair_quotes(self.data, start, separator, self.name, self.known_ids)
        sample = self._sample_records(start, separator)
        if not sample:
            raise InputError(f"{self.name}, line 1: the file is empty, or has only comments.")
        line_count = count_bytes(self.data) + (not self.data.endswith(b"\n"))
        header, rows = self._split_header(sample, line_count)
        first_record = sample[-len(rows) - 1] if header is not None else (rows or sample)[0]
        layout = _describe_layout(file_separator, header, first_record.line)
        column_count = len(header) if header else mode(len(row.cells) for row in rows or sample)
        column_count = max(column_count, 2 if self.input_role in ("edges", "text") else 1)
        check_column_count(column_count, self.name)
        if header and len(header) < column_count:
            raise self._make_cell_count_error(first_record, column_count, True)
        while header and rows and re.match(r"[#%]+(\s|$)", rows[0].cells[0]) and len(rows[0].cells) != column_count:
            rows = rows[1:]
        start, cell_count = (rows[0].start, max(column_count, len(rows[0].cells))) if rows else (len(self.data), 0)
        has_vector = header and rows and _VECTOR_NAMES.intersection(names.split_words(header[-1])[-1:])
        require_table_memory(self.name, len(self.data), min(line_count * column_count, len(self.data)))

        def iter_data_records(data: bytes = self.data) -> Iterator[Record]:
            return (
                row for row in iter_records(data, start, separator) if not header or row.cells[:column_count] != header
            )

        def parse_columns(data: bytes) -> list[arrow.Values]:
            columns = cells.read_rectangular(data, start, separator, cell_count) if rows else None
            if has_vector and columns and len(columns) > column_count and arrow.get_byte_lengths(columns[-1]).all():
                columns[column_count - 1 :] = [cells.join_as_vector(columns[column_count - 1 :])]
            if columns is None or any(arrow.get_byte_lengths(extra).any() for extra in columns[column_count:]):
                coerced_rows = (
                    self._coerce_row(row, column_count, separator, bool(header)) for row in iter_data_records(data)
                )
                columns = cells.to_columns(coerced_rows, column_count)
            return drop_blank_and_header_rows(columns[:column_count], header)

        columns = parse_columns(self.data)
        table = Table(self.name, columns, header, layout, file_separator)
        table.get_line_number = lambda row: next(islice(iter_data_records(), row, None)).line
        if self.input_role == "labels" and self.data.find(b'"NA"', start) >= 0 and "NA" not in (header or ()):
            # The parsers drop quotes, so parse again with a sentinel of equal length. Valid text has no NUL.
            sentinel_columns = parse_columns(self.data.replace(b'"NA"', b'"N\0"'))
            table.quoted_na = [
                arrow.to_numpy(pc.equal(column, arrow.make_scalar("N\0"))) for column in sentinel_columns
            ]
        last_line = line_count - max(0, self.data[-1000:].count(b"\n", len(self.data[-1000:].rstrip())) - 1)
        table.has_blank_rows = bool(rows) and len(table) <= last_line - rows[0].line
        while not header and len(columns) > 2 and table.is_blank(-1):
            columns.pop()
        return table

    def _sample_records(self, start: int, separator: str) -> list[Record]:
        """Return the first `_SAMPLE_ROWS` records, or fewer of a wide table."""
        sample, cell_count = [], 0
        for record in islice(iter_records(self.data, start, separator), _SAMPLE_ROWS):
            if self.input_role != "text":  # an unquoted text may hold any number of separators
                check_column_count(len(record.cells), self.name)
            sample.append(record)
            cell_count += len(record.cells)
            if cell_count > _SAMPLE_CELLS and len(sample) > 2 * _MAX_TITLE_ROWS:
                break
        return sample

    def _split_header(self, sample: list[Record], line_count: int) -> tuple[list[str] | None, list[Record]]:
        """Return the column names, or None, and the data records of `sample`."""
        first_row, cell_counts = sample[0].cells, {len(row.cells) for row in sample[1:]}
        is_count_row = all(map(str.isdecimal, first_row)) and len(first_row) < min(cell_counts, default=0)
        if is_count_row and (
            self.options.header or (self.input_role == "features" and first_row[0] == str(line_count - 1))
        ):
            return None, sample[1:]  # word2vec text starts with the vector count and the dimension
        is_quoted = self.data[sample[0].start] == ord('"') and self.options.header is not False
        lacks_one_cell = len(first_row) > 1 and cell_counts == {len(first_row) + 1} and sample[1].cells[-1]
        if is_quoted and lacks_one_cell and self.input_role != "text":
            return ["", *first_row], sample[1:]  # R writes no header cell for its row names
        if (index := self._find_header(sample)) is None:
            return None, sample
        return _strip_trailing_blanks(sample[index].cells), sample[index + 1 :]

    def _find_start_in_comments(self, start: int, separator: str) -> int:
        """Move `start` back over comment-like table lines: `#python,java` is a row, `# source target` a header."""
        head = self._get_head(start)
        split = str.split if separator == " " else lambda line: [cell.strip(' "') for cell in line.split(separator)]
        rows_below = [split(line) for line in head.split("\n", _MAX_TITLE_ROWS)[:_MAX_TITLE_ROWS] if line.strip()]
        if not rows_below or any(has_conventional_names(row, [], self.input_role != "edges") for row in rows_below):
            return start
        while start:
            previous_start = self.data.rfind(b"\n", 0, start - 1) + 1
            line = self.data[previous_start : start - 1].decode()
            uncommented = re.sub(r"^[#%]+ +", "", line)
            if len(row := split(uncommented)) != len(rows_below[0]):
                break
            if len(row) > 1 and has_conventional_names(row, rows_below, False) and self.options.header is not False:
                return previous_start + len(line) - len(uncommented)
            if not re.fullmatch(r"[#%]\w\S*", row[0]) or (separator == " " and not re.search(r"(^|\s)#\w", head)):
                break
            start = previous_start
        return start

    def _find_header(self, sample: list[Record]) -> int | None:
        """Return the index of the header in `sample`, or None. Any records above it are a title."""
        if self.options.header is False:
            return None
        rows, is_node_table = [record.cells for record in sample], self.input_role != "edges"
        non_empty_counts = [sum(map(bool, row)) for row in rows]
        requested_names = self.options.get_column_names()
        has_one_column = mode(len(_strip_trailing_blanks(row)) for row in rows[1:] or rows) == 1
        for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
            spans_columns = has_one_column or non_empty_counts[index] > 1 or not row[0]
            is_unambiguous = set(map(names.normalize_name, row[:2])) <= {"source", "target", "id", "text", "label"}
            # A title has fewer non-empty cells than the header, unless the header is unambiguous.
            if not is_unambiguous and max(non_empty_counts[:index], default=-1) >= non_empty_counts[index]:
                continue
            if index == 0 and any(is_canonical_header(other) for other in rows[1:4]) and row not in rows[1:4]:
                continue
            if (spans_columns or is_unambiguous) and (
                self.options.header
                or requested_names & set(map(str.casefold, row))
                or is_header(row, rows[index + 1 :], is_node_table)
            ):
                is_certain = self.options.header or is_canonical_header(row)
                return index if is_certain or not arrow.find_members(self.known_ids, row[:1]) else None
        return 0 if self.options.header else None

    def _coerce_row(self, record: Record, column_count: int, separator: str, has_header: bool) -> list[str]:
        """Return exactly `column_count` cells of `record` by joining, padding or trimming, or raise `InputError`."""
        row = record.cells
        if len(row) > column_count == 2 and self.input_role == "text":  # the text contains separators
            return [row[0], f"{separator} ".join(_strip_trailing_blanks(row[1:]))]
        # Some programs omit trailing empty cells. A last line with no line feed may instead be truncated, if it is the
        # only short one.
        if has_header and 2 <= len(row) < column_count:
            self._has_short_rows |= self.data.find(b"\n", record.start) >= 0
            if self._has_short_rows:
                return row + [""] * (column_count - len(row))
        if len(row) < column_count or any(row[column_count:]):
            raise self._make_cell_count_error(record, column_count, has_header)
        return row[:column_count]

    def _make_cell_count_error(self, record: Record, column_count: int, has_header: bool) -> InputError:
        advice = f"Fix the line, or pass {get_flag('separator')}."
        if has_header and 2 <= len(record.cells) < column_count:
            advice = "The last line has no line break, so the file may be truncated. If it is complete, add one."
        if record.line == 1:
            advice += TITLE_HINT
        if self.input_role == "text":
            advice += f" If each line is 'id free text', pass {get_flag('text_lines')}."
        if self.input_role == "edges" and record.line == 1:
            advice += f" If it only counts the nodes and edges, pass {get_flag('edge_header')}."
        # An adjacency list would turn a header's names and fractional weights into nodes.
        if self.input_role == "edges" and not has_header and not _FRACTION.search(self._get_head(0)):
            advice += f" If each line is 'id neighbour neighbour ...', pass {get_flag('adjacency_list')}."
        found = f"{len(record.cells)}: {str(record.cells)[1:-1][:120]}"
        return RowError(self.name, "line", record.line, f"expected {column_count} cells, but found {found}. {advice}")

    def _split_lines(self, start: int, has_header: bool, separator: str = "\n") -> tuple[pa.Array, np.ndarray]:
        """Return the trimmed non-blank lines from byte offset `start` on, without the header, and their numbers."""
        require_table_memory(
            self.name, len(self.data), 2 * sum(count_bytes(self.data, character) for character in {"\n", separator})
        )
        lines = pc.utf8_trim_whitespace(pc.split_pattern(arrow.from_utf8(self.data[start:]), "\n").values)
        non_blank = np.flatnonzero(arrow.get_byte_lengths(lines) > 0)[has_header:]
        return arrow.take(lines, non_blank), non_blank + get_line_number(self.data, start)

    def _read_text_lines(self, start: int) -> Table:
        has_header, tokens = self.options.header, self._get_head(start).lstrip().partition("\n")[0].split()
        if has_header is None and len(tokens) == 2:
            has_header = names.is_node_id_name(tokens[0]) and has_conventional_names(tokens, [], False)
        lines, line_numbers = self._split_lines(start, bool(has_header))
        fields = pc.extract_regex(lines, r'^(?P<id>"(?:[^"]|"")*"|\S+)\s*(?P<text>.*)$')
        columns = [cells.unquote_cells(column) for column in fields.flatten()]
        if not self.options.text_lines and not arrow.get_byte_lengths(columns[1]).any():
            raise InputError(f"{self.name} has one column, but it needs ids and text. Pass {get_flag('separator')}.")
        layout = "lines of 'id free text', " + ("header on the first" if has_header else "no header")
        return Table(self.name, columns, ["id", "text"], layout, " ", line_numbers.item)

    def _read_adjacency_list(self, start: int, separator: str) -> Table:
        """Return a table of two columns: the first id of each line, and the list of its neighbours."""
        lines, line_numbers = self._split_lines(start, bool(self.options.header), separator[0])
        if separator == " " and not self.options.separator:  # most lines may have only an id
            separator = next((candidate for candidate in "\t;," if candidate.encode() in self.data[start:]), " ")
        if separator == "\t" and not self.options.separator and not re.search(rb"\t.*\t", self.data[start:]):
            separator = " " if not re.search(rb"(?m)^[^\t\n]* [^\t\n]*\t", self.data[start:]) else separator
        rows = pc.ascii_split_whitespace(lines) if separator == " " else pc.split_pattern(lines, separator)
        tokens = cells.unquote_cells(pc.utf8_trim_whitespace(rows.values))
        row_starts, is_neighbour = arrow.to_numpy(rows.offsets)[:-1], arrow.get_byte_lengths(tokens) > 0
        is_neighbour[row_starts] = False
        ids = arrow.take(tokens, row_starts)
        neighbours = arrow.build_lists(arrow.set_null_where(~is_neighbour, tokens), arrow.get_list_sizes(rows))
        table = Table(self.name, [ids, neighbours], None, "adjacency list", " ", line_numbers.item)
        return table.filter_rows((arrow.get_byte_lengths(ids) > 0) | (arrow.get_list_sizes(neighbours) > 0))


def _strip_trailing_blanks(row: list[str]) -> list[str]:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]


def _describe_layout(separator: str, header: list[str] | None, line: int) -> str:
    header_description = f"header on line {line}" if header else f"no header (data from line {line})"
    return f"split at {_SEPARATOR_NAMES.get(separator, repr(separator))}, {header_description}"
