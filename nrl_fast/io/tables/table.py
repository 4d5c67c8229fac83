"""A table from any source, with the source location of each row for error messages."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.ids import format_value
from nrl_fast.data.network import format_count
from nrl_fast.data.validation import (
    INVALID_ID_PATTERN,
    check_column_count,
    format_distinct_values,
    to_arrow_column,
    to_string_column,
    validate_ids,
)
from nrl_fast.io.options import Column, format_flags_and_keywords
from nrl_fast.io.tables.source import require_table_memory
from nrl_fast.runtime.errors import InputError, RowError
from nrl_fast.runtime.flags import get_flag

type Interpretations = dict[str, dict[str, Any]]  # description of an interpretation -> options that select it
Row = int | np.integer
TITLE_HINT = " If the line is a title, start it with '# ' or put a header under it."


@dataclass
class Table:
    name: str
    columns: list[arrow.Values]
    header: list[str] | None
    layout: str = ""  # the detected format, for messages
    separator: str | None = None  # None if the source has typed columns
    get_line_number: Callable[[int], int] | None = None  # maps a row index to its line number in the file
    id_column_index: int | None = None  # set if the source declares its id column
    bipartite: bool | None = None  # set if the source declares whether the graph is bipartite
    nodes: arrow.Values | None = None  # set if an edge source also lists its nodes
    has_blank_rows: bool = False  # whether blank rows between data rows were skipped
    dropped_columns: set[int] = field(default_factory=set)  # indices of the columns in `drop_columns`
    chunks: Any = None  # the `TextChunks` or `ParquetChunks`, if these rows are only the first chunk
    quoted_na: list[np.ndarray] | None = None  # for labels: in each column, the mask of the cells written as "NA"

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def column_indices(self) -> range:
        return range(len(self.columns))

    @property
    def available_columns(self) -> list[int]:
        """The indices of the columns that can take a role: all except dropped columns and pandas' index."""
        return [index for index in self.column_indices[self.has_index() :] if index not in self.dropped_columns]

    def get_column_name(self, column_index: int) -> str:
        """Return a column's name, or "" if it has none or a generated one such as `2`, `V2` or `_c2`."""
        name = self.header[column_index] if self.header else ""
        return "" if re.fullmatch(r"(V|_c|column_?)?\d+", name) else name

    def get_column_key(self, column_index: int) -> Column:
        """Return the option value that selects a column: its name if that resolves to it, or its 1-based position."""
        name = self.header[column_index] if self.header else ""
        return name if name and name.isprintable() and self.find_column(name) == column_index else column_index + 1

    def format_column(self, column_index: int) -> str:
        name = self.header[column_index] if self.header else ""
        return repr(name) if name else f"column {column_index + 1}"

    def format_location(self, row: Row) -> str:
        return f"line {self.get_line_number(int(row))}" if self.get_line_number else f"row {row + 1}"

    def make_error(self, row: Row, message: str) -> InputError:
        if self.get_line_number:
            return RowError(self.name, "line", self.get_line_number(int(row)), message)
        return RowError(self.name, "row", int(row) + 1, message)

    def make_ambiguity_error(self, question: str, interpretations: Interpretations) -> InputError:
        """Return the error for an ambiguous table: `question`, the first rows and each interpretation's options."""
        shown_columns = (
            self.column_indices[:8] if len(self.columns) <= 8 else [*self.column_indices[:5], self.column_indices[-1]]
        )
        rows = [[self.header[index] for index in shown_columns]] if self.header and any(self.header) else []
        rows += [[self.sample_cells(index, 3)[row] for index in shown_columns] for row in range(min(3, len(self)))]
        for row in rows if len(shown_columns) < len(self.columns) else ():
            row.insert(-1, "...")
        lines = ["    " + " | ".join(repr(cell[:40])[1:-1] for cell in row) for row in rows]
        hints = [
            f"  If {description}: {format_flags_and_keywords(options)}"
            for description, options in interpretations.items()
        ]
        return InputError("\n".join([f"{self.name}: {question} It starts:", *lines, *hints]))

    def sample_cells(self, column_index: int, row_count: int = 1000) -> list[str]:
        """Return the first `row_count` cells of a column as strings, with "" for a missing value."""
        try:
            return [cell or "" for cell in to_string_column(self.columns[column_index][:row_count], "").to_pylist()]
        except InputError:  # a struct or binary column is an error only if it is used
            return list(map(str, self.columns[column_index][:row_count].to_pylist()))

    def format_cell(self, row: Row, column_index: int) -> str:
        """Return the `repr` of a cell's first 60 characters, for a message."""
        value = self.columns[column_index].slice(int(row), 1)
        return repr((to_string_column(value, self.format_column(column_index))[0].as_py() or "")[:60])

    def find_named_columns(self, column_names: Collection[str]) -> list[int]:
        """Return the indices of the columns, except dropped ones, whose normalised name is in `column_names`."""
        return [
            index
            for index, name in enumerate(self.header or ())
            if names.normalize_name(name) in column_names and index not in self.dropped_columns
        ]

    def find_column(self, column: Column) -> int | None:
        """Return the index of `column`, a case-insensitive name or a 1-based position, or None if it is absent."""
        for fold, index_of in self._header_indices.items() if isinstance(column, str) else ():
            if fold(column) in index_of:
                return index_of[fold(column)]
        return int(column) - 1 if str(column).isdecimal() and int(column) - 1 in self.column_indices else None

    @cached_property
    def _header_indices(self) -> dict[Callable[[Any], str], dict[str, int]]:
        """The index of the first column with each name, as written and case-folded."""
        reversed_header = list(enumerate(self.header or ()))[::-1]
        return {fold: {fold(name): index for index, name in reversed_header} for fold in (str, str.casefold)}

    def resolve_column(self, column: Column, option: str) -> int:
        """Return the index of `column`. If it is absent, raise `InputError` with the flag of `option`."""
        column_index = self.find_column(column)
        if column_index is None:
            header_summary = f"Its columns are {', '.join(self.header[:20])}" if self.header else "It has no header"
            raise InputError(
                f"{self.name} has no column {column!r} ({get_flag(option)}). "
                f"{header_summary}; positions run from 1 to {len(self.columns)}."
            )
        return column_index

    def get_strings(self, column_index: int) -> arrow.Values:
        cells = to_string_column(self.columns[column_index], str(self.get_column_key(column_index)))
        return cells if self.separator is None else _normalize_integral_floats(cells)

    def get_ids(self, column_index: int, empty_id_advice: str = "") -> arrow.Values:
        """Return a column as ids. Raise `InputError` for one that is empty or has a line break."""
        column = self.columns[column_index]
        ids = format_distinct_values(column) if pa.types.is_timestamp(column.type) else self.get_strings(column_index)
        is_invalid = arrow.get_byte_lengths(ids) <= 0
        if any(arrow.to_raw_bytes(chunk)[0].min(initial=255) <= ord("\r") for chunk in arrow.get_chunks(ids)):
            is_invalid |= arrow.match_regex(ids, INVALID_ID_PATTERN)
        if is_invalid.any():
            row = is_invalid.argmax()
            reason = "is empty" if self.format_cell(row, column_index) == "''" else "has a line break in it"
            hint = TITLE_HINT * bool(row == 0 and not self.header) or empty_id_advice * (reason == "is empty")
            raise self.make_error(row, f"the id in {self.format_column(column_index)} {reason}.{hint}")
        return ids

    def with_row_numbers(self, first_id: int) -> Self:
        """Return a copy with the ids `first_id`, `first_id + 1`, ... as the last column, so that no position shifts."""
        columns = [*self.columns, arrow.make_integer_strings(len(self), first_id)]
        header = [*self.header, "row number"] if self.header else None
        return replace(self, columns=columns, header=header, id_column_index=len(self.columns))

    def is_blank(self, column_index: int) -> bool:
        column = self.columns[column_index]
        return column.type == arrow.STRING and not (arrow.get_byte_lengths(column) > 0).any()

    def is_missing(self, column_index: int) -> bool:
        """Return whether every cell of a column is null, empty or a marker of a missing number, such as `-`."""
        if not all(re.match(names.MISSING_NUMBER, cell) for cell in self.sample_cells(column_index, 100)):
            return False
        column = self.columns[column_index]
        if column.type not in arrow.TEXT_TYPES:
            return bool(column.null_count == len(column))
        return bool(arrow.match_regex(column.cast(arrow.STRING).drop_null(), names.MISSING_NUMBER).all())

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Return a copy with the rows where `mask` is True. Errors keep their line numbers in a text file."""
        get_line = self.get_line_number
        return replace(
            self,
            columns=[column.filter(arrow.from_numpy(mask)) for column in self.columns],
            get_line_number=get_line and (lambda row: get_line(int(np.flatnonzero(mask)[row]))),
        )

    def has_index(self) -> bool:
        """Return whether the first column is the unnamed index that pandas writes."""
        return bool(self.header and len(self.columns) > 1 and names.is_unnamed(self.header[0]))

    def describe(self, roles: dict[str, list[int]], row_count: int | None = None) -> str:
        """Describe the layout and the columns of each role. `row_count` is the total over all chunks, if any."""
        used = {index for indices in roles.values() for index in indices}
        roles = roles | {"not used": [index for index in self.column_indices if index not in used]}
        role_summaries = [
            f"{role}: {', '.join(map(self.format_column, indices[:6]))}"
            + f" and {len(indices) - 6:,} more" * (len(indices) > 6)
            for role, indices in roles.items()
            if indices
        ]
        clauses = filter(None, [self.layout, format_count(row_count or len(self), "row"), *role_summaries])
        return f"{self.name}: {'; '.join(clauses)}."


def _normalize_integral_floats(cells: arrow.Values) -> arrow.Values:
    """Convert `2.0` (pandas) or `2.000000000000000000e+00` (NumPy) to `2`, if all `cells` have that format."""

    def match_all(pattern: str) -> bool:
        return bool(arrow.match_regex(cells[:100], pattern).all() and arrow.match_regex(cells, pattern).all())

    if match_all(r"^(-?\d+\.0+)?$"):
        return pc.replace_substring_regex(cells, r"\.0+$", "")
    return to_string_column(cells.cast(pa.float64()), "") if match_all(r"^-?\d\.\d{18}e\+\d\d$") else cells


def drop_blank_and_header_rows(columns: list[arrow.Values], header: list[str] | None) -> list[arrow.Values]:
    """Drop the rows whose cells are all empty, and copies of `header`, which concatenated files contain."""
    is_dropped = np.zeros(len(columns[0]), bool)
    for cells in filter(None, ([""] * len(columns), header)):
        is_equal = np.ones(len(is_dropped), bool)
        for column, cell in zip(columns, cells, strict=False):
            is_equal &= arrow.to_numpy(pc.equal(column, arrow.make_scalar(cell)))
            if not is_equal.any():
                break
        is_dropped |= is_equal
    return [pc.filter(column, arrow.from_numpy(~is_dropped)) for column in columns] if is_dropped.any() else columns


def from_arrow(table: pa.Table, name: str, layout: str = "") -> Table:
    """Convert an Arrow table. A stored pandas index becomes the first column, as in a CSV file."""
    if not table.num_columns:
        raise InputError(f"{name} has no columns.")
    check_column_count(table.num_columns, name, are_allocated=True)
    index = []
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            index.append(level)
        elif level["name"] is not None:  # a RangeIndex is stored only as metadata
            values = np.arange(level["start"], level["stop"], level["step"])
            if len(values) != len(table):
                raise InputError(
                    f"{name}: the stored index {level['name']!r} does not match the row count. Save it as a column."
                )
            if str(level["name"]) not in table.column_names:
                table = table.add_column(0, str(level["name"]), arrow.from_numpy(values))
                index.append(str(level["name"]))
    order = sorted(range(table.num_columns), key=lambda position: table.field(position).name not in index)
    header = [table.field(position).name for position in order]
    has_ids = index == header[:1] and not names.is_unnamed(header[0])
    return Table(name, [table[position] for position in order], header, layout, id_column_index=0 if has_ids else None)


def convert_columns(columns: list[Any]) -> list[arrow.Values]:
    """Apply `to_arrow_column`. Tuples in the first column are treated as ids, as in NetworkX, and not as lists.

    So are tuples in the second column if it has a value in common with the first, as edge targets do.
    """
    if isinstance(next(iter(columns[0]), None), tuple):
        ids = [list(map(format_value, column)) for column in columns[:2]]
        id_count = 2 if isinstance(next(iter(columns[len(ids) - 1])), tuple) and set(ids[0]) & set(ids[-1]) else 1
        columns = [*ids[:id_count], *columns[id_count:]]
    return list(map(to_arrow_column, columns))


def from_records(name: str, records: Sequence[Mapping[Any, Any]]) -> Table:
    keys = list(dict.fromkeys(key for record in records for key in record))
    check_column_count(len(keys), name)
    require_table_memory(name, 0, len(keys) * len(records))  # records with different keys give a dense table
    return Table(name, [to_arrow_column([record.get(key) for record in records]) for key in keys], list(map(str, keys)))


def from_mapping(name: str, by_id: Mapping[Any, Any]) -> Table:
    """Convert a mapping from node id to a text, a value or a dictionary of attributes."""
    records = [
        value if isinstance(value, Mapping) else {"text" if value is None or isinstance(value, str) else "value": value}
        for value in by_id.values()
    ]
    table = from_records(name, records)
    return Table(
        name,
        [arrow.from_strings(validate_ids(by_id)), *table.columns],
        ["id", *(table.header or ())],
        id_column_index=0,
    )


def from_rows(name: str, rows: Sequence[Any]) -> Table:
    """Convert dictionaries, or tuples such as id pairs. A triple may end in a dictionary, like a NetworkX edge."""
    if rows and all(isinstance(row, Mapping) and row for row in rows):
        return from_records(name, rows)
    cell_counts = {len(row) if isinstance(row, tuple | list | np.ndarray) else 0 for row in rows}
    if len(cell_counts) != 1 or 0 in cell_counts:
        raise InputError(f"{name} must hold rows of equal length, such as pairs of ids.")
    check_column_count(max(cell_counts), name)
    if cell_counts == {3} and all(isinstance(row[2], Mapping) for row in rows):
        return from_records(name, [{"source": u, "target": v, "weight": data.get("weight", 1)} for u, v, data in rows])
    return Table(name, convert_columns(list(map(list, zip(*rows, strict=True)))), None)
