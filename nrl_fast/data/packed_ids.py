"""The ids of a large network, stored in one byte array instead of one Python string each."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, chain
from typing import Any, Self

import numpy as np

from nrl_fast.runtime import mapped

_BATCH_SIZE = 1 << 16


def iter_batches[Item](items: Iterable[Item]) -> Iterator[list[Item]]:
    """Yield lists of up to `_BATCH_SIZE` consecutive `items`, which bounds the number of live Python strings."""
    if isinstance(items, list):
        return (items[start : start + _BATCH_SIZE] for start in range(0, len(items), _BATCH_SIZE))
    return map(list, batched(items, _BATCH_SIZE, strict=False))


def encode_lines(ids: Iterable[str]) -> Iterator[bytes]:
    """Yield the UTF-8 of a file with one id per line, in chunks."""
    return ("\n".join([*batch, ""]).encode() for batch in iter_batches(ids))


class PackedIds(Sequence[str]):
    """A read-only list of ids.

    `lines` is the UTF-8 of a file with one id per line, and `end_offsets[i]` is the offset after the line feed of id i.
    """

    def __init__(self, lines: np.ndarray, end_offsets: np.ndarray) -> None:
        self.lines, self.end_offsets = lines, end_offsets

    @classmethod
    def from_lines(cls, lines: np.ndarray) -> Self:
        end_offsets = np.empty(
            sum(np.count_nonzero(block == ord("\n")) for _, block in mapped.iter_blocks(lines)), np.int64
        )
        id_count = 0
        for byte_slice, block in mapped.iter_blocks(lines):
            line_feeds = np.flatnonzero(block == ord("\n"))
            end_offsets[id_count : id_count + len(line_feeds)] = line_feeds + byte_slice.start + 1
            id_count += len(line_feeds)
        return cls(lines, end_offsets)

    @classmethod
    def from_ids(cls, ids: Iterable[str]) -> Self:
        """Pack `ids`, which must not contain a line feed."""
        lines = bytearray()
        for chunk in encode_lines(ids):
            lines += chunk
        return cls.from_lines(np.frombuffer(lines, np.uint8))

    def __len__(self) -> int:
        return len(self.end_offsets)

    def __getitem__(self, rows: Any) -> Any:
        span = range(len(self))[rows]
        if isinstance(span, int):
            return self[span : span + 1][0]
        if span.step != 1 or not span:
            return self.take(np.array(span, np.intp))
        lines = self.lines[self.end_offsets[span.start - 1] if span.start else 0 : self.end_offsets[span.stop - 1] - 1]
        ids = lines.tobytes().decode().split("\n")
        if len(span) > 1:  # a sequential scan would otherwise keep all mapped pages resident
            mapped.release_pages(lines)
            mapped.release_pages(self.end_offsets[span.start : span.stop])
        return ids

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self[start : start + _BATCH_SIZE] for start in range(0, len(self), _BATCH_SIZE))

    def __contains__(self, node: object) -> bool:
        return isinstance(node, str) and self.find_row(node) >= 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PackedIds | list):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{len(self):,} ids, from {self[:3]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.lines, self.end_offsets)  # omits `_index`: string hashes differ per process

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        row = self.find_row(value) if isinstance(value, str) else -1
        if row not in range(len(self))[start:stop]:
            raise ValueError(f"{value!r} is not among the ids")
        return row

    def take(self, rows: np.ndarray) -> list[str]:
        """Return the ids at the indices `rows`."""
        stops = self.end_offsets[rows].astype(np.int64)
        sizes = stops - np.where(rows > 0, self.end_offsets[rows - 1], 0)
        byte_indices = np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        return self.lines[byte_indices].tobytes().decode().split("\n")[:-1]

    def find_row(self, node: str) -> int:
        """Return the row of the id `node`, or -1 if it is absent."""
        key = hash(node) & ~self._row_mask
        position = int(self._index.searchsorted(key))
        while position < len(self) and (row := int(self._index[position]) ^ key) in range(len(self)):
            if self[row] == node:
                return row
            position += 1
        return -1

    def find_rows(self, nodes: Iterable[str]) -> np.ndarray:
        """Return the row of each id in `nodes`, or -1 if it is absent."""
        batch_rows = [np.empty(0, np.intp)]
        for batch in iter_batches(nodes) if len(self) else ():
            keys = self._compute_keys(batch)
            rows = self._index[self._index.searchsorted(keys).clip(max=len(self) - 1)] ^ keys
            rows[(rows < 0) | (rows >= len(self))] = -1
            candidates = np.flatnonzero(rows >= 0)
            for position, node in zip(candidates.tolist(), self.take(rows[candidates]), strict=True):
                if node != batch[position]:  # a hash collision
                    rows[position] = self.find_row(batch[position])
            batch_rows.append(rows)
        mapped.release_pages(self.lines)
        mapped.release_pages(self.end_offsets)
        return np.concatenate(batch_rows)

    def find_duplicate(self) -> str | None:
        """Return an id that occurs in more than one row, or None."""
        for start in range(0, len(self), _BATCH_SIZE):
            entries = self._index[start : start + _BATCH_SIZE + 1]
            colliding_rows = entries[1:][((entries[1:] ^ entries[:-1]) & ~self._row_mask) == 0] & self._row_mask
            for row in colliding_rows.tolist():
                if self.find_row(self[row]) != row:
                    return self[row]
        return None

    @cached_property
    def _index(self) -> np.ndarray:
        """Each id's hash with its row in the low bits, sorted. It takes 8 bytes per id; a dictionary takes 150."""
        index = np.empty(len(self), np.int64)
        for start in range(0, len(self), _BATCH_SIZE):
            keys = self._compute_keys(self[start : start + _BATCH_SIZE])
            index[start : start + len(keys)] = keys | np.arange(start, start + len(keys))
        index.sort()
        return index

    @property
    def _row_mask(self) -> int:
        return (1 << len(self).bit_length()) - 1

    def _compute_keys(self, ids: list[str]) -> np.ndarray:
        return np.fromiter(map(hash, ids), np.int64, len(ids)) & ~self._row_mask
