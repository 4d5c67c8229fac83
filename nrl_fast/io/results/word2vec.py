"""Reader of the word2vec text format: a header with the row count and dimension, then an id and a vector per line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nrl_fast.io.results.output import AnyPath
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.limits import require_memory


def read_word2vec(path: AnyPath) -> tuple[list[str], np.ndarray]:
    ids: list[str] = []
    with Path(path).open(encoding="utf-8-sig") as file:

        def iter_vector_lines() -> Iterator[str]:
            for line in filter(str.strip, file):
                node, _, values = line.partition(" ")  # ASCII space only: ids may contain other whitespace
                ids.append(node)
                yield values

        try:
            row_count, dimension = map(int, file.readline(100).split())
        except ValueError:
            raise InputError(
                f"{path} is neither a .npy file nor word2vec text, whose first line counts the rows and dimensions."
            ) from None
        require_memory(4 * row_count * dimension, f"Reading {path}")
        try:
            vectors = np.loadtxt(iter_vector_lines(), np.float32, comments=None, ndmin=2)
        except ValueError as error:
            raise InputError(f"{path}: vector {len(ids):,} is not an id and {dimension:,} numbers in UTF-8.") from error
    if vectors.shape != (row_count, dimension):
        actual_shape = "{:,} of {:,}".format(*vectors.shape)
        raise InputError(
            f"{path} declares {row_count:,} vectors of {dimension:,} dimensions, but contains {actual_shape}."
        )
    return ids, vectors
