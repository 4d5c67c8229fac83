"""Reads sequences of ids, such as walks, sessions or playlists, from a file or from lists."""

import os
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.ids import canonicalize_ids
from nrl_fast.data.network import File, Network, format_count
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.source import get_source_name, read_bytes, to_utf8
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


@dataclass(frozen=True, eq=False, repr=False)
class Sequences(Network):
    """Sequence i is `steps[bounds[i] : bounds[i + 1]]`. As a network, it has an edge between consecutive ids."""

    node_rows: np.ndarray = field(kw_only=True)  # rows of `ids`
    offsets: np.ndarray = field(kw_only=True)

    def summary(self) -> str:
        return f"{format_count(len(self.offsets) - 1, 'sequence')} of {format_count(len(self.ids), 'node')}"


def read_sequences(source: Any, *, encoding: str | None = None, separator: str | None = None) -> Sequences:
    """Read sequences of ids. Nodes are ordered by first occurrence.

    Parameters
    ----------
    source : path-like or iterable of lists
        Lists of ids, or a file with one sequence per line and no header.
    encoding : str, optional
        The encoding of the file.
    separator : str, optional
        The delimiter between ids. By default a tab if the file contains one, a comma in a .csv file, else a space.
    """
    if isinstance(source, str | os.PathLike):
        name, (ids, sequence_indices) = (
            get_source_name(source),
            _read_file(source, ReadOptions.from_keywords({"separator": separator}), encoding),
        )
    else:
        name, (ids, sequence_indices) = "The input", _flatten_lists(source)
    non_empty = np.flatnonzero(arrow.get_byte_lengths(ids) > 0)
    encoded, sequence_indices = arrow.take(ids, non_empty).dictionary_encode(), sequence_indices[non_empty]
    steps, is_same_sequence = arrow.to_numpy(encoded.indices), sequence_indices[1:] == sequence_indices[:-1]
    transitions = np.flatnonzero(is_same_sequence & (steps[1:] != steps[:-1]))
    if not len(transitions):
        raise InputError(
            f"{name} has no sequence of two different ids. In a file, {get_flag('separator')} sets the delimiter "
            "between ids."
        )
    node_count = len(encoded.dictionary)
    arcs = sp.csr_array(
        (np.ones(len(transitions), np.float32), (steps[transitions], steps[transitions + 1])), (node_count, node_count)
    )
    bounds = np.concatenate([[0], np.flatnonzero(~is_same_sequence) + 1, [len(steps)]])
    return Sequences(encoded.dictionary.to_pylist(), arcs + arcs.T, node_rows=steps, offsets=bounds)


def _read_file(path: File, options: ReadOptions, encoding: str | None) -> tuple[pa.Array, np.ndarray]:
    """Return all ids in file order, and the 0-based line index of each."""
    data = to_utf8(read_bytes(path), get_source_name(path), encoding)
    default_separator = "\t" if b"\t" in data else "," if ".csv" in Path(os.fspath(path).lower()).suffixes else " "
    cells = pc.split_pattern(
        pc.split_pattern(arrow.from_utf8(data), "\n").values, options.separator or default_separator
    )
    return pc.ascii_trim_whitespace(cells.values), arrow.to_numpy(pc.list_parent_indices(cells))


def _flatten_lists(sequences: Any) -> tuple[pa.Array, np.ndarray]:
    sequences = list(sequences)
    if any(isinstance(sequence, str) or not hasattr(sequence, "__len__") for sequence in sequences):
        raise InputError("Give each sequence as a list of ids, as in [['a', 'b'], ['b', 'c', 'd']].")
    ids = arrow.from_strings(canonicalize_ids(chain.from_iterable(sequences)))
    return ids, np.repeat(np.arange(len(sequences)), np.fromiter(map(len, sequences), np.intp))
