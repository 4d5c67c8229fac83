"""Parses feature columns of a text file as numbers, times, vectors or categories."""

from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.validation import validate_features
from nrl_fast.io.networks.schema import NodeSchema
from nrl_fast.io.options import format_flags
from nrl_fast.io.tables.numbers import compute_numeric_fraction, has_decimal_points, parse_dates, parse_numbers
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError, RowError
from nrl_fast.runtime.flags import get_flag

_NUMBER = r"(?i:[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)"
_NUMBERS = rf"\s*({_NUMBER}([\s,;]+({_NUMBER}|\.\.\.))*)?\s*"  # NumPy prints a long vector with ... in its middle
_VECTOR = rf"^(\[{_NUMBERS}\]|\({_NUMBERS}\)|\{{{_NUMBERS}\}}|{_NUMBER}([\s,;|]+{_NUMBER}){{2,}})$"
_LIST_PUNCTUATION = r"[\s,;|\[\](){}]+"
_INTEGER_LIST = r"^\[?\d+(([,;|] ?| )\d+)*\]?$|^\[\]$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?$"
_MAX_BATCHED_ROWS = 5000
_MAX_LISTED_COLUMNS = 50
_BATCH_CELLS = 1 << 20
_QUOTED_LIST = r"""^\[\s*(['"].*['"])?\s*\]$"""


def read_features(table: Table, schema: NodeSchema) -> pa.Table:
    """Return `schema.feature_columns` as a typed table. With 64 or more columns, floats are float32."""
    indices = [table.resolve_column(column, "feature_columns") for column in schema.feature_columns]
    categorical = {table.resolve_column(column, "category_columns") for column in schema.category_columns}
    uses_points = schema.decimal == "point" if schema.decimal else has_decimal_points(table)
    numeric = _parse_plain_columns(table, indices, uses_points)
    columns, errors = [], {}
    for index in indices:
        try:
            if index in categorical:
                columns.append(_parse_codes(arrow.set_null_if_empty(table.get_strings(index))))
            else:
                columns.append(numeric.pop(index) if index in numeric else _parse_column(table, index, schema.decimal))
        except RowError as error:
            errors[index] = error
    if errors:
        raise _merge_column_errors(table, errors)
    if len(indices) >= 64:  # an embedding, for which single precision is enough
        columns = [column.cast(pa.float32()) if column.type == pa.float64() else column for column in columns]
    is_named = table.header and any(table.header[index] for index in indices)
    column_names = (
        [table.header[index] for index in indices] if table.header and is_named else map(str, range(len(indices)))
    )
    return validate_features(pa.table(columns, list(column_names)))


def _merge_column_errors(table: Table, errors: dict[int, RowError]) -> InputError:
    """Return one error, at the line of the first, that names all ambiguous columns and the options for them."""
    keys, (first, *others) = list(map(table.get_column_key, errors)), errors.values()
    message = " Also, ".join(error.detail for error in (first, *others[: _MAX_LISTED_COLUMNS - 1]))
    message += (
        f" Correct the cells, or pass {format_flags({'category_columns': keys[:_MAX_LISTED_COLUMNS]})} for codes, "
        f"or {format_flags({'drop_columns': keys[:_MAX_LISTED_COLUMNS]})}."
    )
    if len(keys) > _MAX_LISTED_COLUMNS:
        message += f" {len(keys):,} columns have such cells."
    column_list = ", ".join(map(table.format_column, table.column_indices[:_MAX_LISTED_COLUMNS]))
    message += f" The columns are {column_list}{', ...' if len(table.columns) > _MAX_LISTED_COLUMNS else '.'}"
    return RowError(first.name, first.unit, first.number, message)


def _parse_plain_columns(table: Table, indices: list[int], uses_points: bool) -> dict[int, pa.Array]:
    """Parse in batches the text columns of only plain numbers and markers, with the result of `_parse_column`.

    That compiles several regular expressions for each column, which dominates in a table with few rows.
    """
    parsed: dict[int, pa.Array] = {}
    if table.separator is None or not 0 < len(table) <= _MAX_BATCHED_ROWS:
        return parsed
    for batch in batched(indices, _BATCH_CELLS // len(table), strict=False):
        cells = arrow.combine_chunks(arrow.concatenate_strings([table.columns[index] for index in batch]))
        is_number = arrow.match_regex(cells, _PLAIN_NUMBER if uses_points else r"^-?(0|[1-9]\d*)$")
        values = arrow.set_null_where(~is_number, cells).cast(pa.float64())
        is_valid = (abs(arrow.to_numpy(values)) <= np.finfo(np.float32).max) | arrow.match_regex(cells, names.MISSING)
        for offset in np.flatnonzero(is_valid.reshape(len(batch), -1).all(axis=1)).tolist():
            parsed[batch[offset]] = values.slice(offset * len(table), len(table))
    return parsed


def _parse_column(table: Table, index: int, decimal: str | None) -> arrow.Values:
    """Return a column as numbers, dates, lists or strings. Codes with leading zeros, such as 02134, stay strings."""
    cells = table.columns[index]
    is_typed = table.separator is None
    if is_typed and cells.type not in arrow.TEXT_TYPES:
        return cells
    strings = (
        cells.cast(arrow.STRING) if is_typed else arrow.set_null_where(arrow.match_regex(cells, names.MISSING), cells)
    )
    if _has_code_lists(table, index, strings, decimal):
        return _parse_codes(strings)
    if (
        not is_typed
        and compute_numeric_fraction(cells) > 0.5
        and not arrow.match_regex(cells[:1000], r"^0\d+[A-Za-z]?$").any()
    ):
        values, is_non_numeric = parse_numbers(table, index, decimal)
        too_large = abs(values) > np.finfo(np.float32).max
        # Non-numeric cells are errors among many distinct numbers, but categories among few (1, 2, 3, 4+).
        if not is_non_numeric.any() or len(np.unique(values)) > min(10, len(values) // 2):
            for row in np.flatnonzero(is_non_numeric | too_large)[:1]:
                raise table.make_error(
                    row, f"{table.format_cell(row, index)} in {table.format_column(index)} is not a finite number."
                )
            return arrow.from_numpy(values, ~np.isnan(values))
    return parse_dates(strings) or _parse_lists(table, index, strings)


def _sample_integer_lists(cells: arrow.Values) -> pa.Array | None:
    """Return the distinct cells among the first 1,000, split, if they are integer lists that cannot be fractions."""
    sample = arrow.set_null_if_empty(cells[:1000]).drop_null().unique()
    if not arrow.match_regex(sample, r"\d\D+\d+\D+\d|\d[;| ]|, |\[").any():
        return None
    return arrow.split_regex(sample, _LIST_PUNCTUATION) if arrow.match_regex(sample, _INTEGER_LIST).all() else None


def _parse_codes(cells: arrow.Values) -> arrow.Values:
    """Split a categorical column whose cells are lists of integers, such as `7,130,92`; else return `cells`."""
    return cells if _sample_integer_lists(cells) is None else arrow.split_regex(cells, _LIST_PUNCTUATION)


def _has_code_lists(table: Table, index: int, cells: arrow.Values, decimal: str | None) -> bool:
    """Return whether `cells` are integer lists of different lengths, and not numbers with grouped digits.

    A group with a leading zero, as in 1,050,300, occurs only in numbers. Without one, cells that are valid as both
    raise `InputError` if on average each group occurs twice, unless `decimal` is set.
    """
    lists = _sample_integer_lists(cells)
    if lists is None or arrow.match_regex(items := lists.flatten(), r"^0\d").any():
        return False
    numeric_fraction = compute_numeric_fraction(cells)
    if table.separator is None or numeric_fraction < 0.8:  # a few invalid numbers are typing errors
        return len(np.unique(arrow.get_list_sizes(lists.drop_null()))) > 1
    if decimal is None and numeric_fraction == 1 and 2 * len(items.unique()) <= len(items):
        row = arrow.match_regex(cells, r"\d\D+\d").argmax()
        raise table.make_error(
            row,
            f"{table.format_cell(row, index)} in {table.format_column(index)} may be a list of codes or one number. "
            f"For numbers, pass {get_flag('decimal')} point or {get_flag('decimal')} comma.",
        )
    return False


def _parse_lists(table: Table, index: int, cells: arrow.Values) -> arrow.Values:
    """Parse `[0.1, 0.2]` as a vector, and `['a', 'b']` or `a|b` as a list of categories; else return `cells`."""
    sample = arrow.set_null_if_empty(cells).drop_null()[:1000]
    if not len(sample):
        return cells
    if arrow.match_regex(sample, _VECTOR).all():
        return _parse_vectors(table, index, cells)
    if arrow.is_list(lists := split_quoted_lists(cells)):
        return lists
    distinct = sample.unique()
    for separator in (separator for separator in "|;," if arrow.match_regex(distinct, f"[{separator}]").mean() >= 0.25):
        items = pc.list_flatten(arrow.split_regex(distinct, rf"\s*[{separator}]\s*"))
        # Commas also occur in names (`Paris, France`), but splitting those increases the number of distinct values.
        has_recurring_items = len(items.unique()) < len(distinct if separator == "," else items)
        if (has_recurring_items or separator == "|") and arrow.match_regex(
            items, r"(\S+\s+){4}"
        ).mean() < 0.1:  # and it is not prose
            return arrow.split_regex(cells, rf"\s*[{separator}]\s*")
    return cells


def split_quoted_lists(cells: arrow.Values) -> arrow.Values:
    """Return lists of strings if the first 1000 non-empty cells are like `['a', 'b']`, and otherwise `cells`."""
    sample = arrow.set_null_if_empty(cells).drop_null()[:1000]
    if not len(sample) or not arrow.match_regex(sample, _QUOTED_LIST).all():
        return cells
    return arrow.split_regex(cells, r"""^\[\s*['"]?|['"]?\s*\]$|['"][\s,]+['"]""")


def _parse_vectors(table: Table, index: int, cells: arrow.Values) -> arrow.Values:
    is_invalid = (arrow.get_byte_lengths(cells) > 0) & ~arrow.match_regex(cells, _VECTOR) | arrow.match_regex(
        cells, r"\.\.\."
    )
    for row in np.flatnonzero(is_invalid)[:1]:
        raise table.make_error(
            row, f"{table.format_cell(row, index)} in {table.format_column(index)} is not a whole vector of numbers."
        )
    items = arrow.split_regex(cells, _LIST_PUNCTUATION)
    sizes = arrow.get_list_sizes(items)
    are_codes = len(np.unique(sizes[sizes > 0])) > 1 and not arrow.match_regex(cells, "[.eEnN]").any()
    return items if are_codes else items.cast(pa.large_list(pa.float64()))
