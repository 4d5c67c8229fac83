"""Conversion of the labels and texts that the Python API accepts, such as dictionaries and pandas Series."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from nrl_fast.data.classes import LabelColumn, map_to_classes
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.ids import canonicalize_id, canonicalize_ids, format_value
from nrl_fast.data.labels import Labels
from nrl_fast.runtime.errors import InputError

_LABEL_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def as_labels(labels: Any, *, keep_labels: Any = (), missing_labels: Any = (), categorical: bool = False) -> Labels:
    """Convert a mapping from ids to labels into `Labels`.

    Parameters
    ----------
    labels : mapping, pandas Series or Labels
        A label or a list of labels for each id. None, NaN and "" are missing labels, and other strings are
        interpreted as in `read_labels`. The classes of a `Labels` are not changed.
    keep_labels, missing_labels : collection
        Values to treat as classes, and values to treat as missing, as in `read_labels`.
    categorical : bool
        Treat numeric labels as classes even if they look like measurements. A Series of dtype "category" implies it.

    Returns
    -------
    Labels
        One entry for each pair of an id and a label.
    """
    if isinstance(labels, Labels):
        return replace(labels, categorical=True) if categorical else labels
    if not hasattr(labels, "items") or hasattr(labels, "columns"):
        raise InputError("labels must be indexed by id: a dictionary, a pandas Series or the result of read_labels.")
    items = zip(labels.index, labels.array, strict=True) if hasattr(labels, "array") else labels.items()
    nodes, values = flatten_labels(items)
    counts = Counter(values)
    column = LabelColumn("labels", counts, set(map(str.strip, counts)), counts[""] > 0)
    class_of = map_to_classes(column, keep_labels, missing_labels)
    return Labels(
        canonicalize_ids(compress(nodes, map(class_of.__contains__, values))),
        [class_of[value] for value in values if value in class_of],
        categorical=categorical or hasattr(getattr(labels, "dtype", None), "categories"),
        column_name=str(getattr(labels, "name", None) or ""),
    )


def flatten_labels(items: Iterable[tuple[Any, Any]]) -> tuple[list[Any], list[str]]:
    """Flatten (node, label or labels) pairs into parallel lists of nodes and strings. A missing label is empty."""
    nodes, values = [], []
    for node, labels in items:
        for label in labels if isinstance(labels, _LABEL_COLLECTIONS) else [labels]:
            nodes.append(node)
            values.append(format_value(label) or "")
    return nodes, values


def as_text(text: Any, embedding: Embedding, require_shared_ids: bool = True) -> dict[str, str] | None:
    """Return the texts by id from a dictionary, a pandas Series or a `Network`.

    With `require_shared_ids`, raise InputError if no id of `embedding` has a text.
    """
    if text is None:
        return None
    if hasattr(text, "adjacency"):
        text = {} if text.text is None else dict(zip(text.ids, text.text.to_pylist(), strict=True))
    if not hasattr(text, "items") or hasattr(text, "columns"):
        raise InputError("text must be indexed by id: a dictionary, a pandas Series or a Network.")
    if not isinstance(text, dict) or {*map(type, text), *map(type, text.values())} != {str}:
        text = {canonicalize_id(node): string for node, value in text.items() if (string := format_value(value))}
    if require_shared_ids and not any(node in text for node in embedding.ids):
        raise InputError(f"The text ({list(text)[:3]}...) and the vectors ({embedding.ids[:3]}...) share no id.")
    return text


def build_node_columns(
    embedding: Embedding, text: Any, labels: Any, require_shared_ids: bool = True
) -> dict[str, list[str]]:
    """Return a "text" and a "label" column in the row order of `embedding`, each unless its argument is None.

    Multiple labels of a node are joined by commas.
    """
    columns = {}
    if (text := as_text(text, embedding, require_shared_ids)) is not None:
        columns["text"] = [text.get(node, "") for node in embedding.ids]
    if labels is not None:
        labels, columns["label"] = as_labels(labels), [""] * len(embedding)
        rows, label_column = embedding.find_rows(labels.ids), columns["label"]
        if require_shared_ids and (rows < 0).all():
            raise InputError(f"The labels ({labels.ids[:3]}...) and the vectors ({embedding.ids[:3]}...) share no id.")
        for row, label in dict.fromkeys((rows[index], labels.labels[index]) for index in np.flatnonzero(rows >= 0)):
            label_column[row] += f", {label}" if label_column[row] else label
    return columns
