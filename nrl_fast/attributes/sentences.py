"""Attribute columns from a pretrained sentence encoder."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nrl_fast.attributes.matrix import Column
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.data import arrow
from nrl_fast.linalg.rows import compute_column_means, normalize_rows_inplace
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


@dataclass(frozen=True)
class SentenceVectors:
    """L2-normalised sentence embeddings minus `centre`, their mean over the distinct training texts."""

    pretrained: Pretrained
    centre: np.ndarray

    @classmethod
    def fit(cls, pretrained: Pretrained, text: arrow.Values | None, verbose: bool) -> tuple[Self, np.ndarray]:
        if text is None or text.null_count == len(text):
            raise InputError(f"The encoder ({get_flag('encoder')}) has no text to encode: give {get_flag('text')}.")
        distinct_vectors, codes = _encode_distinct(pretrained, text, verbose)
        fitted = cls(pretrained, compute_column_means(distinct_vectors))
        return fitted, fitted._centre_and_expand(distinct_vectors, codes)

    def list_columns(self) -> list[Column]:
        return [Column(name := f"encoder[{index}]", "encoder", name) for index in range(len(self.centre))]

    def encode(self, text: arrow.Values | None, node_count: int, verbose: bool) -> np.ndarray:
        if text is None or text.null_count == node_count:
            return np.zeros((node_count, len(self.centre)), np.float32)
        return self._centre_and_expand(*_encode_distinct(self.pretrained, text, verbose))

    def _centre_and_expand(self, distinct_vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Centre `distinct_vectors` in place, and return its rows at `codes`, with zeros for a code of -1."""
        distinct_vectors -= self.centre
        rows = distinct_vectors[codes]
        rows[codes < 0] = 0
        return rows


def _encode_distinct(pretrained: Pretrained, text: arrow.Values, verbose: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a unit vector for each distinct text, and each node's index among them, or -1 if it has no text."""
    encoded = arrow.combine_chunks(text).dictionary_encode()
    return normalize_rows_inplace(pretrained.encode(encoded.dictionary.to_pylist(), verbose)), arrow.to_numpy(
        encoded.indices
    )
