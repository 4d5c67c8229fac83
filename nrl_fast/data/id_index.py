"""A hash table from id to index, in insertion order. Arrow's own is not incremental and has no threaded lookup."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.runtime.threads import parallel_map_slices

_PREFIX_MASKS = np.array([2**64 - 256 ** (8 - size) for size in range(9)], np.uint64)
_HASH_TAG = np.uint64(0xFF << 56)  # the first byte of a hashed key; no UTF-8 string starts with it
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_SIZE, _BATCH_SIZE = 1 << 16, 1 << 20


class IdIndex:
    """Open addressing with linear probing, vectorised over arrays of ids.

    An id of up to 8 bytes is its own 64-bit key. A longer id has a hash as its key, and its bytes are compared too.

    Threads may call `add` concurrently. Only insertion takes the lock: a lookup that overlaps it can miss an id, and
    is then repeated under the lock, but cannot match a wrong one, as an id is stored before a slot refers to it.
    """

    def __init__(self) -> None:
        self.ids = arrow.from_strings([])  # the distinct ids, in insertion order
        self._slots, self._lock = np.full(2, -1, np.int32), threading.Lock()
        self._version = 0  # the number of completed insertions
        self._keys, self._bytes, self._offsets = np.zeros(1, np.uint64), np.zeros(1, np.uint8), np.zeros(1, np.int64)

    def compute_sort_order(self, start: int) -> np.ndarray:
        """Return the permutation that sorts `ids[start:]` lexicographically."""
        keys = self._keys[start : len(self.ids)]
        if (keys < _HASH_TAG).all():
            return np.argsort(keys)
        return arrow.to_numpy(pc.sort_indices(self.ids[start:])).astype(np.int64)

    def add(self, values: arrow.Values) -> np.ndarray:
        """Insert the ids in `values` that are new, and return the index of every value."""
        indices = np.empty(len(values), np.int32)
        for start in range(0, len(values), _BATCH_SIZE):
            self._add_batch(values[start : start + _BATCH_SIZE], indices[start : start + _BATCH_SIZE])
        return indices

    def add_unordered(self, values: arrow.Values) -> np.ndarray:
        """Like `add`, but insertion overlaps with lookups, so the order of the new ids is unspecified."""
        indices = np.empty(len(values), np.int32)
        parallel_map_slices(lambda rows: self._add_batch(values[rows], indices[rows]), len(values), _BLOCK_SIZE)
        return indices

    def _add_batch(self, values: arrow.Values, indices: np.ndarray) -> None:
        keys, version = np.empty(len(values), np.uint64), self._version

        def find_block(row_slice: slice) -> None:
            block = arrow.combine_chunks(values[row_slice])
            keys[row_slice] = _compute_keys(block)
            indices[row_slice] = self._find_indices(block, keys[row_slice])

        parallel_map_slices(find_block, len(values), _BLOCK_SIZE)
        if not len(rows := np.flatnonzero(indices < 0)):
            return
        codes, ids, keys = _deduplicate(_select_ids(values, rows), keys[rows])
        with self._lock:
            is_stale = self._version != version
            found = self._find_indices(ids, keys) if is_stale else np.full(len(ids), -1, np.int32)
            new_rows = np.flatnonzero(found < 0)
            found[new_rows] = np.arange(len(self.ids), len(self.ids) + len(new_rows))
            self._append_ids(_select_ids(ids, new_rows), keys[new_rows])
        indices[rows] = found[codes]

    def _find_indices(self, values: pa.Array, keys: np.ndarray) -> np.ndarray:
        """Return the index of each of `values`, whose keys are `keys`, or -1 if it is absent."""
        table, indices, pending = self._slots, np.empty(len(keys), np.int32), np.arange(len(keys))
        slots = _compute_initial_slots(keys, len(table))
        while len(pending):
            indices[pending] = occupants = table.take(slots, mode="wrap")
            collisions = _find_mismatches(self.ids, self._keys, occupants, values, keys, pending)
            pending, keys, slots = pending[collisions], keys[collisions], slots[collisions] + 1
        return indices

    def _append_ids(self, ids: pa.Array, keys: np.ndarray) -> None:
        """Store new, distinct `ids`. Rehash all ids into a larger table if the load factor exceeds 0.5."""
        (data, offsets), first, count = arrow.to_raw_bytes(ids), len(self.ids), len(self.ids) + len(ids)
        self._bytes = _write_with_growth(self._bytes, self._offsets[first], data)
        self._offsets = _write_with_growth(self._offsets, first + 1, self._offsets[first] + offsets[1:])
        self._keys = _write_with_growth(self._keys, first, keys)
        self.ids, table = arrow.from_raw_bytes(self._bytes, self._offsets[: count + 1]), self._slots
        if 2 * count > len(table):  # a small table grows faster, which saves rehashing
            table, first = np.full(1 << max(3 * count, min(8 * count, 1 << 21)).bit_length(), -1, np.int32), 0
        for start in range(first, count, _BLOCK_SIZE):
            indices = np.arange(start, min(start + _BLOCK_SIZE, count), dtype=np.int32)
            slots = _compute_initial_slots(self._keys[start : start + len(indices)], len(table))
            while len(indices):
                occupants = table.take(slots)
                table[slots] = np.where(occupants < 0, indices, occupants)
                unresolved = np.flatnonzero(table.take(slots) != indices)
                indices, slots = indices[unresolved], (slots[unresolved] + 1) & (len(table) - 1)
        self._slots = table
        self._version += 1


def hash_ids(ids: pa.Array) -> np.ndarray:
    """Return a uint64 hash of each id, which is the same in every process and unrelated to its slot in an `IdIndex`."""
    return _mix_bits(_mix_bits(~_compute_keys(ids))) >> np.uint64(32)


def _deduplicate(ids: pa.Array, keys: np.ndarray) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """Return the index of each of `ids` among the distinct ones, and those and their keys by first occurrence.

    In each round, the first pending row of a slot resolves the rows that equal it. `dictionary_encode` is slower.
    """
    table, first_rows = np.empty(2 << len(keys).bit_length(), np.int32), np.empty(len(keys), np.int32)
    pending, slots = np.arange(len(keys))[::-1], _compute_initial_slots(keys[::-1], len(table))
    while len(pending):
        table[slots] = pending  # the last assignment to a slot wins, and `pending` is in descending order
        first_rows[pending] = candidates = table.take(slots)
        others = np.flatnonzero(candidates != pending)
        collisions = others[
            _find_mismatches(ids, keys, candidates[others], ids, keys[pending[others]], pending[others])
        ]
        pending, slots = pending[collisions], slots[collisions]
    is_first = first_rows == np.arange(len(keys))
    distinct = np.flatnonzero(is_first)
    return (np.cumsum(is_first) - 1)[first_rows], _select_ids(ids, distinct), keys[distinct]


def _select_ids(ids: arrow.Values, sorted_rows: np.ndarray) -> pa.Array:
    return arrow.combine_chunks(ids if len(sorted_rows) == len(ids) else arrow.take(ids, sorted_rows))


def _find_mismatches(
    ids: pa.Array,
    keys: np.ndarray,
    rows: np.ndarray,
    other_ids: pa.Array,
    other_keys: np.ndarray,
    other_rows: np.ndarray,
) -> np.ndarray:
    """Return each i for which `rows[i]` is not -1 and `ids[rows[i]] != other_ids[other_rows[i]]`.

    `keys` has the key of each of `ids`, and `other_keys` has one for each of `other_rows`.
    """
    is_equal = keys.take(rows, mode="wrap") == other_keys
    if other_keys.max(initial=0) >= _HASH_TAG:
        same_hash = np.flatnonzero(is_equal & (other_keys >= _HASH_TAG) & (rows >= 0))
        pairs = arrow.take(ids, rows[same_hash]), arrow.take(other_ids, other_rows[same_hash])
        is_equal[same_hash] = arrow.to_numpy(pc.equal(*pairs))
    return np.flatnonzero(~is_equal & (rows >= 0))


def _compute_initial_slots(keys: np.ndarray, slot_count: int) -> np.ndarray:
    return (_mix_bits(_mix_bits(keys)) >> np.uint64(65 - slot_count.bit_length())).view(np.int64)


def _mix_bits(keys: np.ndarray) -> np.ndarray:
    return (keys ^ keys >> np.uint64(32)) * _HASH_MULTIPLIER


def _compute_keys(ids: pa.Array) -> np.ndarray:
    """Return a uint64 key per id: its zero-padded big-endian bytes, or a tagged hash if it is longer or has a NUL."""
    data, offsets = arrow.to_raw_bytes(ids)
    starts, sizes = offsets[:-1], np.diff(offsets)
    words = np.ndarray(len(data) + 1, ">u8", np.append(data, np.zeros(8, np.uint8)), strides=(1,))
    keys = words[starts] & _PREFIX_MASKS.take(sizes, mode="clip")
    is_hashed = sizes > 8 if data.all() else (sizes > 8) | arrow.match_regex(ids, r"\x00")  # NUL equals padding
    long_rows, byte_offset = np.flatnonzero(is_hashed), 8
    while len(long_rows := long_rows[sizes[long_rows] > byte_offset]):
        word = words[starts[long_rows] + byte_offset] & _PREFIX_MASKS[np.minimum(sizes[long_rows] - byte_offset, 8)]
        keys[long_rows], byte_offset = _mix_bits(_mix_bits(keys[long_rows])) ^ word, byte_offset + 8
    keys[is_hashed] = _mix_bits(keys[is_hashed]) >> np.uint64(8) | _HASH_TAG
    return keys


def _write_with_growth(array: np.ndarray, start: int, values: np.ndarray) -> np.ndarray:
    """Write `values` into `array` at `start`, and return it or a larger copy. Unwritten capacity is not resident."""
    if start + len(values) > len(array):
        array, previous = np.empty(2 * (start + len(values)), array.dtype), array
        array[:start] = previous[:start]
    array[start : start + len(values)] = values
    return array
