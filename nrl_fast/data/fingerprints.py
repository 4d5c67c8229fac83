"""Detects label leakage (labels that were an input column of training) without storing any node's value.

A fingerprint holds two things with no mapping between them: the set of hashes of a column's values, and which sampled
nodes share a value. Labels leak if their names are in that set and they partition the nodes in nearly the same way.
"""

import shlex
import unicodedata
import zlib
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.class_columns import (
    FEATURE,
    LINK,
    ONE_HOT,
    SampledColumn,
    extract_boundary_word,
    hash_integers,
    sample_class_columns,
    sample_rows_by_hash,
)
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network
from nrl_fast.data.run import Fingerprint
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

_MAX_VALUES = 4096  # the most frequent of a column; the others share one code
_MAX_VALUES_PER_ROW, _MIN_ENTRY_LIMIT = 2, 2**14  # a multi-valued column with more entries is subsampled
_MIN_EVIDENCE_BITS = 16  # log2 likelihood ratio against chance agreement
# The chance-corrected agreement that is refused. Unrelated columns also use numbers, and most of all 0 and 1.
_MIN_KAPPA_NAMED, _MIN_KAPPA_NUMERIC, _MIN_KAPPA_BINARY = 0.4, 0.6, 0.85
_BOOLEAN_WORDS = {"true": "1", "false": "0"}


class _Partition(NamedTuple):
    """Node `rows[i]` has the value with the code `codes[i]`. `value_hashes` is sorted, so no code indexes it."""

    value_hashes: np.ndarray
    rows: np.ndarray
    codes: np.ndarray

    def serialize(self) -> bytes:
        """Return zlib-compressed uint32: the number of hashes, the hashes, the deltas of sorted rows, the codes."""
        order = np.argsort(self.rows, kind="stable")
        fields = [len(self.value_hashes)], self.value_hashes, np.diff(self.rows[order], prepend=0), self.codes[order]
        return zlib.compress(np.concatenate(fields, dtype="<u4", casting="unsafe").tobytes(), 1)

    @classmethod
    def deserialize(cls, payload: bytes) -> Self:
        fields = np.frombuffer(zlib.decompress(payload), "<u4").astype(np.int64)
        deltas, codes = np.split(fields[1 + fields[0] :], 2)
        return cls(fields[1 : 1 + fields[0]], np.cumsum(deltas), codes)


def compute_fingerprints(network: Network) -> tuple[Fingerprint, ...]:
    """Return a fingerprint of each feature, link and first or last word of the text that is categorical."""
    partitions = ((column, _build_partition(column)) for column in sample_class_columns(network))
    return tuple(
        Fingerprint(column.name, column.source_type, partition.serialize())
        for column, partition in partitions
        if partition
    )


def reindex_fingerprints(fingerprints: Iterable[Fingerprint], new_rows: np.ndarray) -> tuple[Fingerprint, ...]:
    """Return the fingerprints with row i moved to `new_rows[i]`, or dropped if that is -1.

    Row hashes of a version 1 record depend on the row, so they are retained only if no row moves.
    """
    reindexed = []
    for fingerprint in fingerprints:
        if not fingerprint.step:
            value_hashes, rows, codes = _Partition.deserialize(fingerprint.payload)
            rows = new_rows[rows]
            payload = _Partition(value_hashes, rows[rows >= 0], codes[rows >= 0]).serialize()
            reindexed.append(fingerprint._replace(payload=payload))
        elif np.array_equal(new_rows, np.arange(len(new_rows))):
            reindexed.append(fingerprint)
    return tuple(reindexed)


def check_label_leakage(embedding: Embedding, labels: Labels) -> None:
    """Raise InputError if training read `labels`. A score on them would measure memorisation."""
    if not embedding.run.fingerprints:
        return
    rows, names = embedding.find_rows(labels.ids), arrow.from_strings(labels.labels).dictionary_encode()
    name_codes, rows = arrow.to_numpy(names.indices)[rows >= 0], rows[rows >= 0]
    min_kappa = _get_min_kappa(names.dictionary.to_pylist())
    source_types = {fingerprint.source_type for fingerprint in embedding.run.fingerprints}
    hashes_by_source_type = {
        source_type: _hash_values(extract_boundary_word(names.dictionary, source_type).to_pylist())
        for source_type in source_types
    }
    for fingerprint in embedding.run.fingerprints:
        label_hashes = hashes_by_source_type[fingerprint.source_type][name_codes]
        if fingerprint.step:
            partition = _decode_row_hashes(fingerprint, len(embedding), np.unique(label_hashes))
        else:
            partition = _Partition.deserialize(fingerprint.payload)
        if _is_label_match(partition, rows, label_hashes, min_kappa):
            raise InputError(_describe_leak(fingerprint))


def _build_partition(column: SampledColumn) -> _Partition | None:
    """Return None for a column with fewer than 2 values, or with so many that few nodes share one."""
    encoded = arrow.combine_chunks(column.values).dictionary_encode()
    indices = arrow.to_numpy(encoded.indices)
    rows, indices = column.rows[indices >= 0], indices[indices >= 0]
    if not 2 <= len(encoded.dictionary) <= max(100, len(rows) // 2):
        return None
    frequent = np.argsort(-np.bincount(indices), kind="stable")[:_MAX_VALUES]
    hashes = np.zeros(len(encoded.dictionary), np.int64)
    hashes[frequent] = _hash_values(arrow.take(encoded.dictionary, frequent).to_pylist())
    step = -(-len(rows) // max(_MAX_VALUES_PER_ROW * len(np.unique(rows)), _MIN_ENTRY_LIMIT))
    is_retained = (hash_integers(rows.astype(np.uint64)) >> np.uint64(32)) % np.uint64(step) == 0
    # Codes follow first occurrence, which says nothing about the value.
    codes = arrow.to_numpy(arrow.from_numpy(hashes[indices[is_retained]]).dictionary_encode().indices)
    return _Partition(np.union1d(hashes[frequent], _hash_values(column.aliases)), rows[is_retained], codes)


def _decode_row_hashes(fingerprint: Fingerprint, node_count: int, class_hashes: np.ndarray) -> _Partition:
    """Convert a version 1 fingerprint, which has a byte per sampled row: 0 if null, else a hash of row and value."""
    stored = np.frombuffer(fingerprint.payload, np.uint8)
    rows = sample_rows_by_hash(node_count, fingerprint.step)[: len(stored)][stored != 0]
    stored, codes = stored[stored != 0], np.full(len(rows), len(class_hashes))
    for code, class_hash in enumerate(class_hashes.astype(np.uint64)):
        row_hashes = hash_integers(rows.astype(np.uint64) << np.uint64(32) | class_hash) % np.uint64(255) + np.uint64(1)
        codes[row_hashes == stored] = code
    return _Partition(class_hashes[np.isin(np.arange(len(class_hashes)), codes)], rows, codes)


def _is_label_match(partition: _Partition, rows: np.ndarray, label_hashes: np.ndarray, min_kappa: float) -> bool:
    """Return whether most labels match the column under the best one-to-one map from classes to its values.

    With `observed` and `expected` the fractions of labels that match in fact and by chance, Cohen's kappa
    (observed - expected) / (1 - expected) must reach `min_kappa`, on enough labels to rule out a coincidence.
    """
    is_shared = np.isin(rows, partition.rows)
    rows, label_hashes = rows[is_shared], label_hashes[is_shared]
    is_in_column = np.isin(label_hashes, partition.value_hashes)
    if 2 * len(np.unique(rows[is_in_column])) <= len(np.unique(rows)):
        return False
    rows, label_hashes = rows[is_in_column], label_hashes[is_in_column]  # other labels do not hide these
    from scipy.optimize import linear_sum_assignment  # slow to import, and most calls have returned by now
    from scipy.special import rel_entr

    nodes, is_labelled = np.unique(rows), np.isin(partition.rows, rows)
    classes = _build_indicator(nodes, rows, label_hashes)
    values = _build_indicator(nodes, partition.rows[is_labelled], partition.codes[is_labelled])
    overlaps = (classes.T @ values).toarray()
    chance_overlaps = np.outer(classes.sum(axis=0), values.sum(axis=0)) / len(nodes)
    pairs = linear_sum_assignment(overlaps - chance_overlaps, maximize=True)
    observed, expected = overlaps[pairs].sum() / classes.nnz, chance_overlaps[pairs].sum() / classes.nnz
    if observed <= max(0.5, expected) or observed - expected < min_kappa * (1 - expected):
        return False
    evidence_bits = classes.nnz * rel_entr([observed, 1 - observed], [expected, 1 - expected]).sum() / np.log(2)
    assignment_bits = np.log2(max(overlaps.shape) - np.arange(min(overlaps.shape))).sum()
    is_complete_copy = observed == 1 and is_labelled.all() and is_in_column.all()
    return bool(is_complete_copy or evidence_bits - assignment_bits >= _MIN_EVIDENCE_BITS)


def _build_indicator(nodes: np.ndarray, rows: np.ndarray, values: np.ndarray) -> sp.csr_array:
    """Return the 0/1 matrix of shape (len(nodes), distinct values). `nodes` is sorted and contains all `rows`."""
    columns = np.unique(values, return_inverse=True)[1]
    return sp.csr_array((np.ones(len(rows)), (np.searchsorted(nodes, rows), columns))).sign()


def _get_min_kappa(class_names: list[str]) -> float:
    if not all(_parse_number(name) is not None or name.casefold() in ("yes", "no", "y", "n") for name in class_names):
        return _MIN_KAPPA_NAMED
    return _MIN_KAPPA_NUMERIC if len(class_names) > 2 else _MIN_KAPPA_BINARY


def _parse_number(text: str) -> float | None:
    try:
        return float(_BOOLEAN_WORDS.get(text.casefold(), text))
    except ValueError:
        return None


def _hash_values(values: Iterable[object]) -> np.ndarray:
    """Return the CRC-32 of each canonical string. The features 2.0 and 1.0 equal the labels `2` and `True`."""
    texts = (unicodedata.normalize("NFKC", str(value).strip().casefold()) for value in values)
    canonical = (text if (number := _parse_number(text)) is None else f"{number:.7g}" for text in texts)
    return np.fromiter((zlib.crc32(text.encode()) for text in canonical), np.int64)


def _describe_leak(fingerprint: Fingerprint) -> str:
    column, source_type = fingerprint.column, fingerprint.source_type
    descriptions = {
        LINK: f"the relation {column}",
        FEATURE: f"the feature {column}",
        ONE_HOT: f"the 0/1 features {column}",
    }
    description = descriptions.get(source_type, "a part of the text")
    if source_type == LINK:
        advice = f"without it: remove its link or section, and drop its column with {get_flag('drop_columns')}"
    else:
        # A feature's index is not its position in the file.
        is_named = source_type == FEATURE and not column.isdecimal()
        advice = (
            f"with {get_flag('drop_columns')} {shlex.quote(column) if is_named else 'COLUMN'} (drop_columns= in Python)"
        )
    return (
        f"These labels were trained on: most of them equal {description}, so a score on "
        f"them would be invalid. Train again, without {get_flag('resume')}, {advice}."
    )
