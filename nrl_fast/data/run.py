"""Provenance metadata and checksums of trained vectors."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nrl_fast.data.packed_ids import iter_batches
from nrl_fast.runtime import mapped


class Fingerprint(NamedTuple):
    """What `fingerprints.check_label_leakage` needs to recognise a training column in labels."""

    column: str  # its name, or its 1-based index if it has none
    source_type: str  # see `class_columns.SampledColumn`
    payload: bytes  # encrypted in files
    step: int = 0  # if positive, `payload` holds the row hashes of a version 1 record, for one row in `step`


@dataclass(frozen=True)
class RunMetadata:
    """Metadata of the training run. All fields are empty for vectors from another tool."""

    embedding_space_id: str | None = (
        None  # identifies the embedding space: equal for a model, its vectors and inferred vectors
    )
    read_options: dict[str, Any] = field(default_factory=dict)
    text_side: str | None = None  # in a bipartite network, the node type that had text, if only one had
    fingerprints: tuple[Fingerprint, ...] = ()  # of the training inputs that could be labels
    kinds: tuple[str, ...] = ()  # the node types, which prefix the ids as "TYPE:"


def compute_checksums(ids: Sequence[str], vectors: np.ndarray) -> dict[str, str]:
    """Return the hexadecimal CRC-32 of `vectors` and of the newline-joined `ids`, independent of the file format.

    CRC-32 detects accidental changes only, and is faster than reading the files.
    """
    ids_crc = 0
    for batch_index, batch in enumerate(iter_batches(ids)):
        ids_crc = zlib.crc32(("\n" * bool(batch_index) + "\n".join(batch)).encode(errors="replace"), ids_crc)
    return {"vectors": f"{compute_crc32(vectors):08x}", "ids": f"{ids_crc:08x}"}


def compute_crc32(array: np.ndarray) -> int:
    crc = 0
    for _, block in mapped.iter_blocks(array):
        crc = zlib.crc32(np.ascontiguousarray(block).data, crc)
    return crc


def compute_embedding_space_id(ids: Sequence[str], vectors: np.ndarray, max_rows: int | None = None) -> str:
    """Return the concatenated checksums of `vectors` and `ids`, or of `max_rows` evenly spaced rows of both.

    An identical run has the same id.
    """
    if max_rows is not None and len(ids) > max_rows:
        rows = np.linspace(0, len(ids) - 1, max_rows, dtype=np.intp)
        ids = [ids[row : row + 2][0] for row in rows.tolist()]  # a slice of `PackedIds` releases its mapped pages
        vectors = mapped.gather_rows(vectors, rows)
    return "".join(compute_checksums(ids, vectors).values())
