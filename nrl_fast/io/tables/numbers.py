"""Parses numbers and dates in locale-specific and spreadsheet formats."""

from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.flags import get_flag

_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%b %d, %Y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def _build_number_pattern(decimal_mark: str, group_mark: str) -> str:
    integer = rf"(\d+|[1-9]\d{{0,2}}([{group_mark}]\d{{2,3}})*[{group_mark}]\d{{3}})"
    return rf"(?i)^[-+]?(({integer}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"


def _strip_formatting(cells: arrow.Values) -> arrow.Values:
    """Strip currency and percent signs, and spaces or apostrophes that group digits. (5) and 5- become -5."""
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKD"), r"^\p{Sc} ?|[\s\p{Zs}]?[\p{Sc}%]$", "")
    cells = pc.replace_substring_regex(cells, r"^[-−]\p{Sc}?|^\(\p{Sc}?([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")
    return pc.replace_substring_regex(cells, r"[\p{Zs}'’](\d{3})", r"\1")


def compute_numeric_fraction(cells: arrow.Values) -> float:
    """Return the fraction of numbers among the first 1,000 non-empty `cells`, ignoring missing values; 1 if none."""
    cells = pc.filter(cells, arrow.from_numpy(arrow.get_byte_lengths(cells) > 0))[:1000]
    cells = _strip_formatting(pc.filter(cells, arrow.from_numpy(~arrow.match_regex(cells, names.MISSING_NUMBER))))
    is_number = arrow.match_regex(cells, _build_number_pattern(".", ",")) | arrow.match_regex(
        cells, _build_number_pattern(",", ".")
    )
    return float(is_number.mean()) if len(is_number) else 1.0


def parse_numbers(table: Table, column_index: int, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's float64 values, with NaN for missing or invalid cells, and the mask of the invalid cells.

    `decimal` is "comma", "point", or None to infer the decimal separator from the column.
    """
    column = table.columns[column_index]
    if any(is_type(column.type) for is_type in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        return arrow.to_numpy(column.cast(pa.float64(), safe=False)), np.zeros(len(column), bool)
    cells = table.get_strings(column_index)
    may_group_with_points = decimal is None and not has_decimal_points(table) and arrow.match_regex(cells, r"\.").any()
    if decimal != "comma" and not may_group_with_points:
        try:
            values = arrow.to_numpy(arrow.set_null_if_empty(cells).cast(pa.float64()))
            return values, np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    is_missing, stripped = (
        arrow.match_regex(cells, names.MISSING_NUMBER) | (arrow.get_byte_lengths(cells) < 0),
        _strip_formatting(cells),
    )
    with_point, with_comma = (
        arrow.match_regex(stripped, _build_number_pattern(*separators)) for separators in (".,", ",.")
    )
    if decimal is None and with_point.sum() == with_comma.sum():
        ambiguous_rows = np.flatnonzero(arrow.match_regex(stripped, "[.,]") & (with_point | with_comma))
        decimal = _resolve_decimal_mark(table, column_index, stripped, ambiguous_rows)
    has_decimal_comma = decimal == "comma" if decimal else with_comma.sum() > with_point.sum()
    valid = with_comma if has_decimal_comma else with_point
    stripped = pc.replace_substring(pc.replace_substring(stripped, "." if has_decimal_comma else ",", ""), ",", ".")
    values = arrow.to_numpy(arrow.set_null_where(~valid, stripped).cast(pa.float64()))
    return np.where(arrow.to_numpy(pc.ends_with(cells, "%")), values / 100, values), ~valid & ~is_missing


def _find_decimal_marks(table: Table) -> set[str]:
    """Return the marks, "." and ",", that the first cells of a text table use in a way that cannot group thousands."""
    columns = [column[:200] for column in table.columns[:32] if column.type == arrow.STRING]
    cells = arrow.combine_chunks(arrow.concatenate_strings(columns))
    patterns = {mark: rf"^-?(\d+[{mark}](\d\d?|\d{{4,}})|0[{mark}]\d+)( ?[\p{{Sc}}%])?$" for mark in ".,"}
    return {mark for mark, pattern in patterns.items() if arrow.match_regex(cells, pattern).any()}


def has_decimal_points(table: Table) -> bool:
    """Return whether 1.234 in `table` is a fraction: no cell has a decimal comma, and no semicolon suggests one."""
    if table.separator is None:
        return True
    marks = _find_decimal_marks(table)
    return "," not in marks and (table.separator != ";" or "." in marks)


def _resolve_decimal_mark(table: Table, column_index: int, cells: arrow.Values, ambiguous_rows: np.ndarray) -> str:
    """Return "point" or "comma" for a column that parses with either, from the other columns and the separator."""
    comma_rows = ambiguous_rows[arrow.match_regex(cells, ",")[ambiguous_rows]]
    if not len(ambiguous_rows) or (not len(comma_rows) and has_decimal_points(table)):
        return "point"
    marks = _find_decimal_marks(table)
    if table.separator == ";" and "." not in marks and (marks or len(comma_rows)):
        return "comma"
    row, mark = (comma_rows[0], "comma") if len(comma_rows) else (ambiguous_rows[0], "point")
    raise table.make_error(
        row,
        f"the {mark} in {table.format_cell(row, column_index)} may mark decimals or thousands in "
        f"{table.format_column(column_index)}. "
        f"Specify the decimal separator with {get_flag('decimal')} comma or {get_flag('decimal')} point.",
    )


def parse_dates(cells: arrow.Values) -> arrow.Values | None:
    """Return `cells` as timestamps if all are ISO 8601 or match exactly one other known format, and otherwise None."""
    if not arrow.match_regex(cells[:1000], r"\d{4}").any():
        return None
    cells = arrow.set_null_where(arrow.match_regex(cells, names.MISSING_NUMBER), cells)
    cells = pc.replace_substring_regex(cells, r" ?(UTC|GMT)$", "Z")
    for dtype in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        try:
            return cells.cast(dtype)
        except pa.ArrowInvalid:
            pass
    interpretations = []
    for date_format in map("".join, product(_DATE_FORMATS, _TIME_FORMATS)):
        with suppress(pa.ArrowInvalid):
            interpretations.append(pc.strptime(cells, date_format, "s"))
    return interpretations[0] if len(interpretations) == 1 else None


def are_date_like(values: np.ndarray) -> bool:
    """Return whether all `values` are years, dates such as 20240131, or Unix times in seconds or milliseconds."""
    if not len(values):
        return False
    low, high = values.min(), values.max()
    ranges = ((1900, 2100), (19000101, 21001231), (6e8, 2.5e9), (6e11, 2.5e12))
    return any(first <= low and high <= last for first, last in ranges) and (low > 6e8 or not (values % 1).any())


def is_numeric_column(table: Table, column_index: int) -> bool:
    """Return whether a column's sample has a digit, and at least half of its non-missing cells are numbers."""
    cells = arrow.from_strings(table.sample_cells(column_index))
    return bool(arrow.match_regex(cells, r"\d").any()) and compute_numeric_fraction(cells) >= 0.5


def sample_numbers(table: Table, column_index: int) -> np.ndarray:
    """Return the finite values in a column's sample, or an empty array if a non-empty cell is not a plain number."""
    try:
        values = np.array([cell.replace(",", ".") for cell in table.sample_cells(column_index) if cell], np.float64)
        return values[np.isfinite(values)]
    except ValueError:
        return np.empty(0)


def is_time_column(table: Table, column_index: int) -> bool:
    cells = arrow.from_strings(table.sample_cells(column_index))
    return are_date_like(sample_numbers(table, column_index)) or (
        not is_numeric_column(table, column_index) and parse_dates(cells) is not None
    )
