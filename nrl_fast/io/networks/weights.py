"""Reads the weight column of an edge table."""

import re

import numpy as np
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.edge_tables import WeightType
from nrl_fast.data.row_blocks import MAX_WEIGHT
from nrl_fast.data.validation import find_invalid_weights
from nrl_fast.io.tables.numbers import parse_numbers
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.flags import get_flag

_TRUE, _FALSE = "true|yes", "false|no"


def get_weight_type(column_name: str) -> WeightType:
    last_word = "".join(names.split_words(column_name)[-1:])
    return "count" if re.fullmatch(names.EVENT, last_word) else "rating" if last_word in names.RATING else "strength"


def is_flag_column(table: Table, index: int) -> bool:
    """Return whether the sampled cells of a column are only 0, 1 and -1, true and false, or yes and no."""
    cells = set(table.sample_cells(index)) - {""}
    return bool(cells) and all(re.fullmatch(rf"(?i)(0|[-+]?1)([.,]0+)?|{_TRUE}|{_FALSE}", cell) for cell in cells)


def read_weights(table: Table, index: int, decimal: str | None, signed: bool | None) -> np.ndarray:
    """Parse the column `index`. Raise `InputError` for a cell that is neither a boolean nor in [0, `MAX_WEIGHT`].

    If `signed` is True, weights may be negative. If it is False, the error for a negative weight offers that option.
    """
    values, is_non_numeric = parse_numbers(table, index, decimal)
    if is_non_numeric.any():
        cells = pc.ascii_lower(table.get_strings(index))
        values = np.select([arrow.match_regex(cells, f"^({words})$") for words in (_TRUE, _FALSE)], [1.0, 0.0], values)
    for row in np.flatnonzero(find_invalid_weights(abs(values) if signed else values))[:1]:
        advice = f"Correct it, or pass {get_flag('weighted', False)} (weighted=False) to ignore the column."
        if signed is False and (values < 0).any():
            row = (values < 0).argmax()
            advice = f"To accept negative edges, which link nothing, pass {get_flag('signed')} (signed=True)."
        raise table.make_error(
            row,
            f"{table.format_cell(row, index)} in {table.format_column(index)} is not a valid weight: weights are "
            f"numbers from 0 to {MAX_WEIGHT:g}. {advice}",
        )
    return values


def compute_median_distance(distances: np.ndarray) -> float:
    """Return the median of the positive `distances`, or 1 if there are none."""
    return float(np.median(distances[distances > 0], overwrite_input=True)) if distances.any() else 1.0


def convert_distances_to_weights(distances: np.ndarray, median: float | None = None) -> np.ndarray:
    """Convert distances d to weights m / (m + d), where m is `median` (by default that of the positive distances).

    The result is 1 at d = 0, never 0, and independent of the unit.
    """
    median = median or compute_median_distance(distances)
    return median / (median + distances)
