"""Maps the values of a label column to class names, by the same rules for files and for Python objects."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from nrl_fast.data import names
from nrl_fast.data.ids import canonicalize_ids, is_single_id
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import log

MIN_TYPO_RATIO = 10  # occurrences of a class for each occurrence of a case variant that is merged into it
MIN_COUNT_FOR_SINGLE_TYPO = 4  # occurrences of a class, from which a case variant that occurs once is merged
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,40})(\.[0-9]*)?|\.[0-9]+)([eE][-+][0-9]{1,2})?")  # not 007 or 1E5
_BOOLEANS = frozenset({"true", "false", "yes", "no"})
_REGIONS = "africa|anz|apac|apj|asia|emea|eune|eur|europe|euw|latam|mea|mena|oce|oceania|row"
# Markers that are also class names, each with a pattern for the other classes of such a column.
_AMBIGUOUS_MARKERS = {
    "NA": rf"[A-Z]{{2}}|(?i:{_REGIONS})",  # North America, or Namibia
    "na": rf"[a-z]{{2}}|{_REGIONS}",
    "None": r"[A-Z][a-z]+( [A-Za-z]+)*",  # beside Mild and Severe
}


@dataclass(frozen=True)
class LabelColumn:
    """What a source states about its labels."""

    source: str  # for messages
    counts: Mapping[str, int]  # of each value; "" for null or empty
    string_values: Collection[str]  # values that are typed or quoted as strings
    distinguishes_nulls: bool  # whether the source writes a missing value differently from `string_values`


def map_to_classes(column: LabelColumn, keep_labels: Any = (), missing_labels: Any = ()) -> dict[str, str]:
    """Return the class name of each value in `column.counts`, without the values that mean no label.

    `keep_labels` are classes exactly as written, and `missing_labels` mean no label.
    """
    literal_classes, missing = _to_set(keep_labels), _to_set(missing_labels)
    for value in literal_classes & missing:
        raise InputError(
            f"{value!r} is in both {get_flag('keep_labels')} (keep_labels) and {get_flag('missing_labels')} "
            "(missing_labels)."
        )
    counts = Counter[str]()
    for value, count in column.counts.items():
        counts[value.strip()] += count
    missing = {value for value in counts if not value or value in missing or _normalize_number(value) in missing}
    missing |= _find_markers(column, counts.keys() - missing - literal_classes, literal_classes)
    if skipped := {value: count for value, count in counts.most_common() if value in missing}:
        summary = ", ".join(f"{repr(value) if value else 'empty'}: {count:,}" for value, count in skipped.items())
        advice = f" {get_flag('keep_labels')} VALUE (keep_labels=) reads a value as a class." * any(skipped)
        log.info(f"{column.source}: rows skipped for a missing label: {sum(skipped.values()):,} ({summary}).{advice}")
    excluded = missing | literal_classes
    class_of = _merge_variants({value: counts[value] for value in counts if value not in excluded}, column.source)
    class_of |= {value: value for value in literal_classes}
    return {value: class_of[value.strip()] for value in column.counts if value.strip() in class_of}


def _to_set(values: Any) -> set[str]:
    return set(canonicalize_ids([values] if is_single_id(values) else values))


def _find_markers(column: LabelColumn, values: set[str], literal_classes: set[str]) -> set[str]:
    """Return the `values` that mean no label. Raise `InputError` for one that may equally be a class."""
    markers = set(filter(re.compile(names.MISSING_LABEL).match, values))
    candidates = markers | set(filter(re.compile(names.MISSING_NUMBER).match, values))
    others = (values - candidates) | literal_classes
    if others and all(map(_NUMBER.fullmatch, others)):
        return candidates
    if all(any(map(str.isalnum, value)) for value in others):  # otherwise "-" is a class, as beside "+"
        markers |= {value for value in candidates if not any(map(str.isalnum, value))}
    is_only_marker = len(markers) == 1
    for marker in sorted(markers & _AMBIGUOUS_MARKERS.keys()):
        if marker == "None" and not is_only_marker:  # capitalised classes are too common to outweigh other markers
            continue
        similar = sorted(value for value in others if re.fullmatch(_AMBIGUOUS_MARKERS[marker], value))
        resembles_classes, is_string = 2 * len(similar) >= max(len(others), 1), marker in column.string_values
        if resembles_classes and is_string:
            markers.remove(marker)
            log.info(
                f"{column.source}: {marker!r} is a class. {get_flag('missing_labels')} {marker} (missing_labels=) "
                "skips it."
            )
        elif resembles_classes or (is_only_marker and is_string and column.distinguishes_nulls):
            reason = f"resembles the classes {similar[:3]}" if resembles_classes else "is written as a string"
            raise InputError(
                f"{column.source}: the label {marker!r} usually marks a missing value, but here it {reason}.\n"
                f"  If it is a class: {get_flag('keep_labels')} {marker} (keep_labels=[{marker!r}])\n"
                f"  If it means no label: {get_flag('missing_labels')} {marker} (missing_labels=[{marker!r}])\n"
                "In Python, these are keywords of read_labels and of nrl_fast.tasks.labels.as_labels."
            )
    return markers


def _normalize_number(value: str) -> str:
    """Return "1" for "1.0" and "1.0e+00". Any other value is unchanged, so that "3.10" keeps its zero."""
    if "." in value and _NUMBER.fullmatch(value) and (number := Decimal(value)) == number.to_integral_value():
        return str(int(number))
    return value


def _merge_variants(counts: Mapping[str, int], source: str) -> dict[str, str]:
    """Map each value to the most frequent one that is equal as a number or in NFKC, or of which it is a case typo."""
    equal_values: dict[str | Decimal, list[str]] = defaultdict(list)
    for value in sorted(counts, key=counts.__getitem__, reverse=True):
        equal_values[Decimal(value) if _NUMBER.fullmatch(value) else _normalize_text(value)].append(value)
    totals = Counter({values[0]: sum(map(counts.__getitem__, values)) for values in equal_values.values()})
    dominant_variants: dict[str, str] = {}
    class_of: dict[str, str] = {}
    merged: list[tuple[str, str]] = []
    unmerged: list[tuple[str, str]] = []
    for value, count in totals.most_common():
        folded = _normalize_text(value).casefold()
        dominant = dominant_variants.setdefault(folded, value)
        # In a symbol of one or two letters, such as mW or Co, the case is part of the meaning.
        is_rare = count * MIN_TYPO_RATIO <= totals[dominant] or (
            count == 1 and totals[dominant] >= MIN_COUNT_FOR_SINGLE_TYPO
        )
        is_typo = folded in _BOOLEANS or (is_rare and len(folded) > 2)
        class_of[value] = _normalize_number(dominant if is_typo else value)
        if value != dominant:
            (merged if is_typo else unmerged).append((value, dominant))
    if merged:
        log.info(
            f"{source}: merged case variants: {_format_pairs(merged, 'into')}. {get_flag('keep_labels')} VALUE "
            "keeps one."
        )
    if unmerged:
        log.info(f"{source}: separate classes that differ only in letter case: {_format_pairs(unmerged, 'and')}.")
    return {value: class_of[values[0]] for values in equal_values.values() for value in values}


def _normalize_text(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", value).split())


def _format_pairs(pairs: Iterable[tuple[str, str]], conjunction: str) -> str:
    formatted = [f"{first!r} {conjunction} {second!r}" for first, second in pairs]
    return ", ".join(formatted[:3]) + f" and {len(formatted) - 3:,} more" * (len(formatted) > 3)
