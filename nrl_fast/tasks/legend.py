"""The sampling, styles and legend entries of the nodes in a scatter plot."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.runtime.errors import InputError
from nrl_fast.tasks.labels import as_labels

COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#1a1a1a", "#bcbd22", "#17becf")
MARKERS = ("o", "^", "D", "v", "X", "P", "s")  # more than ten colours are not distinguishable
MAX_LEGEND_LABELS = 20
MAX_LABEL_LENGTH = 44  # characters
MIN_SAMPLES_PER_LABEL = 10  # so that a rare label in the legend is visible in the plot
MAX_ANNOTATED_NODES = 40  # up to this many points, each is annotated with its id


@dataclass(frozen=True)
class LegendGroup:
    """Nodes that share a colour, a marker and a legend entry."""

    name: str
    rows: np.ndarray  # of the embedding
    colour: str
    marker: str = "o"
    is_label: bool = True
    total_count: int = 0  # nodes with this label, including those drawn under another label; 0 means len(rows)


def build_legend_group(index: int, name: str, rows: np.ndarray) -> LegendGroup:
    """Return the group with style `index`: the colours cycle first, then the markers."""
    return LegendGroup(name, rows, COLOURS[index % len(COLOURS)], MARKERS[index // len(COLOURS) % len(MARKERS)])


def format_legend_entry(group: LegendGroup, drawn_count: int, missing_glyphs: set[str] | None = None) -> str:
    """Return "NAME (N)", or "NAME (N of TOTAL)" if `drawn_count` is below the number of nodes with the label."""
    total_count = group.total_count or len(group.rows)
    count = f"{drawn_count:,}" if drawn_count == total_count else f"{drawn_count:,} of {total_count:,}"
    return f"{format_for_display(group.name, missing_glyphs or set())} ({count})"


def group_nodes(embedding: Embedding, labels: Any) -> list[LegendGroup]:
    """Return a group for each of the MAX_LEGEND_LABELS most frequent labels, one for the rest, and one for no label.

    A node with multiple labels is assigned to its rarest label in the legend, since frequent labels would hide the
    others. Empty groups are omitted.
    """
    if labels is None:
        return [LegendGroup("", np.arange(len(embedding)), COLOURS[0], is_label=False)]
    labels = as_labels(labels)
    ids, values = labels.ids, labels.labels
    rows = embedding.find_rows(ids)
    if not (rows >= 0).any():
        raise InputError(f"The labels ({ids[:3]}...) and the vectors ({embedding.ids[:3]}...) share no id.")
    names = sorted(set(values), key=_get_natural_sort_key)
    code_of = {name: code for code, name in enumerate(names)}
    codes = np.fromiter(map(code_of.__getitem__, values), np.intp)[rows >= 0]
    codes, rows = np.divmod(np.unique(codes * len(embedding) + rows[rows >= 0]), len(embedding))  # deduplicate
    counts = np.bincount(codes)
    legend_codes = np.argsort(-counts, kind="stable")[: min(MAX_LEGEND_LABELS, np.count_nonzero(counts))]
    unlabelled_code, other_code = -1, len(names)
    node_codes = np.full(len(embedding), unlabelled_code)
    node_codes[rows] = other_code
    for code in legend_codes:
        node_codes[rows[codes == code]] = code
    groups = [
        replace(build_legend_group(i, names[code], np.flatnonzero(node_codes == code)), total_count=int(counts[code]))
        for i, code in enumerate(np.sort(legend_codes))
    ]
    other_count = len(np.unique(codes[node_codes[rows] == other_code]))
    other_name = f"{other_count:,} other label{'s' * (other_count > 1)}"
    groups.append(LegendGroup(other_name, np.flatnonzero(node_codes == other_code), "#a0a0a0", "s"))
    groups.append(LegendGroup("no label", np.flatnonzero(node_codes == unlabelled_code), "#d4d4d4", is_label=False))
    return [group for group in groups if len(group.rows)]


def sample_plot_rows(groups: list[LegendGroup], size: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `size` random rows, sorted.

    The order of priority is MIN_SAMPLES_PER_LABEL rows of each label, other labelled rows, then unlabelled rows.
    """
    sort_keys = rng.random(sum(len(group.rows) for group in groups))
    for group in groups:
        if group.is_label:
            sort_keys[group.rows] -= 1
            sort_keys[rng.choice(group.rows, min(MIN_SAMPLES_PER_LABEL, len(group.rows)), replace=False)] -= 1
    return np.sort(np.argpartition(sort_keys, min(size, len(sort_keys)) - 1)[:size])


def format_for_display(text: str, missing_glyphs: set[str], max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `text` on one line, with escape sequences for control characters and for `missing_glyphs`.

    A text longer than `max_length` is truncated in the middle, because labels often differ in a prefix or suffix.
    """
    escaped = missing_glyphs | set(re.findall("[\0-\x1f\ud800-\udfff\ufffe\uffff]", text))
    line = "".join(
        ascii(character)[1:-1] if character in escaped else character for character in " ".join(text.split())
    )
    return line if len(line) <= max_length else f"{line[: max_length // 2]}…{line[1 - max_length // 2 :]}"


def _get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts "class 2" before "class 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name
