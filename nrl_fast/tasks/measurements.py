"""Detects numeric labels that are measurements, such as prices or ages, as opposed to class codes or ratings."""

import numpy as np
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.io.tables.numbers import parse_numbers
from nrl_fast.io.tables.table import Table

MAX_LEVELS = 21  # of a rating scale: 0 to 20, or 0 to 10 in steps of 0.5
MAX_FRACTIONAL_LEVELS = 11  # in other steps: 0 to 1 in steps of 0.1
MIN_CODE_DENSITY = 0.25  # fraction of the codes from 0 to the largest that occur; a sample lacks the rare classes


def are_measurements(class_names: list[str], counts: np.ndarray, column_name: str = "") -> bool:
    """Return whether the labels are a numeric quantity. `counts[i]` nodes have the label `class_names[i]`."""
    values = parse_values(class_names)
    is_number = np.isfinite(values)
    if is_number.mean() < 0.8:
        return False
    values, counts = np.unique(values[is_number]), counts[is_number]
    is_mostly_unique = (counts == 1).mean() > 0.5
    if (values % 1).any():
        is_rating_scale = not (values % 0.5).any() and np.ptp(values) <= 10
        return not is_rating_scale and (len(values) > MAX_FRACTIONAL_LEVELS or (is_mostly_unique and len(values) > 2))
    if len(values) <= (MAX_LEVELS // 2 if is_mostly_unique else MAX_LEVELS):
        return False
    words = names.split_words(column_name)
    if not names.CLASS_CODE.isdisjoint(words):
        return False
    if not names.MEASUREMENT.isdisjoint(words):
        return True
    if -1 <= values[0] <= max(1, values[-1] / 50) and len(values) >= MIN_CODE_DENSITY * values[-1]:
        return False  # codes that count from 0 or 1
    # A quantity whose values repeat fills an evenly spaced grid. Codes such as postcodes repeat at uneven steps.
    steps = np.diff(values)
    return bool(is_mostly_unique or (steps == steps.min()).mean() >= 0.5 and not _are_grouped_codes(steps))


def _are_grouped_codes(steps: np.ndarray) -> bool:
    """Return whether the `steps` between values separate runs of codes, as in 101, 102, 103, 201, 202, 203."""
    is_between_runs = (steps[1:-1] > 5 * steps.min()) & (steps[:-2] == steps.min()) & (steps[2:] == steps.min())
    return bool(is_between_runs.sum() >= max(2, np.count_nonzero(steps > steps.min()) / 2))


def parse_values(class_names: list[str]) -> np.ndarray:
    """Return each label's value, without a unit that all share. It is NaN for a word, and for a code such as 007."""
    cells = arrow.from_strings(class_names)
    if arrow.match_regex(cells, r"^0\d+$").any():
        return np.full(len(cells), np.nan)
    numbers, units = pc.extract_regex(cells, r"^(?P<number>.*\d) ?(?P<unit>\pL{1,7})$").flatten()
    if not units.null_count and len(units.unique()) == 1:
        cells = numbers
    return parse_numbers(Table("labels", [cells], None, separator=";"), 0, None)[0]
