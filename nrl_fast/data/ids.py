"""The single rule that converts a Python value to a node id. Like a vector search, it imports only NumPy."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from nrl_fast.runtime.errors import InputError

_NULL_STRINGS = frozenset({"None", "nan", "NaN", "<NA>", "NaT"})  # of None and the nulls of NumPy, pandas and Decimal


def canonicalize_id(value: Any) -> str:
    """Return `value` as a string. A number has the same string in every numeric type; a string is unchanged.

    Raise `InputError` for None, NaN and the nulls of pandas.

    >>> canonicalize_id(1.0), canonicalize_id("1.0")
    ('1', '1.0')
    """
    if type(value) is str:
        return value
    if (string := format_value(value)) is None:
        raise InputError(f"An id is {value!r}, which is a missing value. Drop that entry, or give it an id.")
    return string


def canonicalize_ids(values: Iterable[Any]) -> list[str]:
    """Apply `canonicalize_id` to each value, without a Python call per value if all are strings or integers."""
    ids = values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind in "iuU" else list(values)
    types = set(map(type, ids))
    return ids if types == {str} else list(map(str if types == {int} else canonicalize_id, ids))


def format_value(value: Any) -> str | None:
    """Return the string that `canonicalize_id` gives, or None if `value` is a missing value."""
    if isinstance(value, str):
        return str.__str__(value)  # the content of a subclass, such as the value of an enum member
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating):
        if value.is_integer():
            return str(int(value))
    elif isinstance(value, Decimal) and value.is_finite():
        if value == value.to_integral_value():
            return str(int(value))
        shortest = str(float(value))
        return shortest if Decimal(shortest) == value else f"{value:f}".rstrip("0")
    elif hasattr(value, "as_py"):  # an Arrow scalar
        return format_value(value.as_py())
    elif getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):  # a 0-dimensional array or tensor
        return None if value is np.ma.masked else format_value(value.item())
    string = str(value)
    return None if string in _NULL_STRINGS else string


def is_single_id(value: Any) -> bool:
    """Return whether `value` is one id, as opposed to a collection of ids or a vector."""
    return isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", None) == 0
