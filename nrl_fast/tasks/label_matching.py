"""Alignment of labels with the rows of an embedding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.fingerprints import check_label_leakage
from nrl_fast.data.labels import Labels
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.tasks.labels import as_labels
from nrl_fast.tasks.measurements import are_measurements, parse_values

MIN_VALUE_COUNT = 10  # labelled nodes of a regression; a 90% interval needs that many residuals


@dataclass(frozen=True)
class MatchedLabels:
    """The nodes that have both a label and a vector, in the order of the labels."""

    rows: np.ndarray  # (nodes,), each node's row in the embedding
    membership: sp.csr_array  # (nodes, classes), boolean
    class_names: list[str]
    missing_count: int  # number of labelled ids without a vector
    messages: list[str]  # messages for the user


def match_labels(embedding: Embedding, labels: Any) -> MatchedLabels:
    """Return the labelled nodes that have a vector. `labels` is any input of `as_labels`.

    Raises InputError if the labels have fewer than two classes, look like measurements or ids, or were an input of
    training (label leakage).
    """
    labels = as_labels(labels)
    encoded_ids, rows, messages = _match_ids(embedding, labels)
    has_vector = rows >= 0
    encoded_labels = arrow.from_strings(labels.labels).dictionary_encode()
    coordinates = (arrow.to_numpy(encoded_ids.indices), arrow.to_numpy(encoded_labels.indices))
    membership = sp.csr_array((np.ones(len(encoded_ids), bool), coordinates))[has_vector]
    nonempty_classes = np.flatnonzero(membership.sum(axis=0))
    membership = membership[:, nonempty_classes]
    node_count, class_count = membership.shape
    if class_count < 2:
        raise InputError(
            f"At least two classes are required, but the {node_count:,} labelled nodes with a vector have only one."
        )
    class_names = arrow.take(encoded_labels.dictionary, nonempty_classes).to_pylist()
    if not labels.categorical and are_measurements(class_names, membership.sum(axis=0), labels.column_name):
        raise InputError(
            f"{node_count:,} nodes have {class_count:,} different labels, such as {class_names[:3]}, which look like "
            "measurements, not classes.\n"
            f"  If they are classes: {get_flag('categorical')} (read_labels(..., categorical=True), or a Series "
            "of dtype category)\n"
            "  If they are measurements: bin them, or fit a regressor: `nrl-fast predictor train` (NodeRegressor)"
        )
    if class_count > max(100, membership.nnz // 2):
        raise InputError(
            f"{node_count:,} nodes have {class_count:,} different labels, such as {class_names[:3]}. "
            "Labels must be classes that nodes share, not ids, text or measurements."
        )
    check_label_leakage(embedding, labels)
    return MatchedLabels(rows[has_vector], membership, class_names, int((~has_vector).sum()), messages)


def match_values(embedding: Embedding, labels: Labels) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the rows of the labelled nodes that have a vector, their labels as float64, and messages for the user."""
    encoded_ids, rows, messages = _match_ids(embedding, labels)
    values, codes = parse_values(labels.labels), arrow.to_numpy(encoded_ids.indices)
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        raise InputError(f"Regression needs numbers, but {labels.ids[index]!r} has the label {labels.labels[index]!r}.")
    node_values = np.empty(len(rows))
    node_values[codes] = values
    for index in np.flatnonzero(node_values[codes] != values)[:1]:
        raise InputError(f"Regression needs one number for each node, but {labels.ids[index]!r} has several.")
    node_values = node_values[rows >= 0]
    if len(node_values) < MIN_VALUE_COUNT or not np.ptp(node_values):
        raise InputError(
            f"Regression needs at least {MIN_VALUE_COUNT} labelled nodes and two different values, but there are "
            f"{len(node_values):,} nodes and {len(np.unique(node_values)):,} values."
        )
    check_label_leakage(embedding, labels)
    return rows[rows >= 0], node_values, messages


def find_unlabelled_rows(embedding: Embedding, labelled_rows: np.ndarray) -> np.ndarray:
    """Return the other rows of the node types that have labels."""
    is_candidate = np.isin(embedding.node_type_codes, embedding.node_type_codes[labelled_rows])
    is_candidate[labelled_rows] = False
    return np.flatnonzero(is_candidate)


def _match_ids(embedding: Embedding, labels: Labels) -> tuple[pa.DictionaryArray, np.ndarray, list[str]]:
    """Return the dictionary-encoded ids, the row of each distinct id or -1, and a message if any has no row."""
    encoded_ids = arrow.from_strings(labels.ids).dictionary_encode()
    unique_ids = encoded_ids.dictionary.to_pylist()
    rows = embedding.find_rows(unique_ids)
    if (rows < 0).all():
        raise InputError(
            f"No labelled id has a vector. Labelled ids look like {list(labels.ids[:3])}, "
            f"the vectors' ids like {list(embedding.ids[:3])}."
        )
    missing_ids = [unique_ids[row] for row in np.flatnonzero(rows < 0)]
    message = f"Left out for lack of a vector: {len(missing_ids):,} of the labelled ids, such as {missing_ids[:3]}."
    return encoded_ids, rows, [message] if missing_ids else []
