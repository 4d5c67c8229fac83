"""Conversions between Arrow, NumPy and Python that do not import pandas.

If pandas is installed, `pa.array`, `pa.scalar` and `to_numpy` import it, which takes longer than a small fit.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.runtime.limits import release_free_memory

Values: TypeAlias = pa.Array | pa.ChunkedArray  # noqa: UP040, as `isinstance` rejects an alias made by `type`
STRING = pa.large_string()
TEXT_TYPES = (pa.string(), STRING, pa.string_view())


def combine_chunks(values: Values) -> pa.Array:
    """Return `values` as one contiguous array."""
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else pa.concat_arrays(values.chunks or [pa.nulls(0, values.type)])


def to_numpy(values: Values) -> np.ndarray:
    """Convert numbers or booleans to NumPy, possibly as a read-only view. A null becomes NaN, -1 or False."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.int8())) > 0
    values = combine_chunks(values)
    type_code = "f" if pa.types.is_floating(values.type) else "u" if pa.types.is_unsigned_integer(values.type) else "i"
    dtype = np.dtype(f"{type_code}{values.type.byte_width}")
    if not len(values):
        return np.empty(0, dtype)
    array = np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)
    if values.null_count:
        return np.where(to_numpy(values.is_valid()), array, np.nan if type_code == "f" else -1)
    return array


def from_numpy(array: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Convert numbers or booleans to Arrow, with null where the mask `valid` is False."""
    data = np.packbits(array, bitorder="little") if array.dtype == bool else np.ascontiguousarray(array)
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [mask, pa.py_buffer(data)])


def from_strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    return pa.Array.from_buffers(STRING, len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))])


def from_lines(lines: Sequence[str]) -> pa.Array:
    """Return `from_strings(lines)` without a Python loop. No element of `lines` may contain a line feed."""
    joined = from_utf8("\n".join(lines).encode(errors="replace"))
    return pc.split_pattern(joined, "\n").values[: len(lines)]


def to_lines(lines: pa.Array) -> list[str]:
    """Invert `from_lines`, several times as fast as `to_pylist`."""
    data, _ = to_raw_bytes(pc.binary_join_element_wise(lines, make_scalar(""), make_scalar("\n")))
    return data.tobytes().decode().split("\n")[:-1]


def from_utf8(utf8: bytes | pa.Buffer) -> pa.Array:
    """Wrap the bytes `utf8` as an array of one string, without a copy."""
    offsets = np.array([0, len(utf8)], np.int64)
    return pa.Array.from_buffers(STRING, 1, [None, pa.py_buffer(offsets), pa.py_buffer(utf8)])


def make_scalar(text: str) -> pa.Scalar:
    return from_strings([text])[0]


def take(values: Values | pa.Table, rows: np.ndarray) -> Values | pa.Table:
    """Return `values[rows]`, with null where `rows` is -1."""
    return values.take(from_numpy(rows, rows >= 0))


def take_sorted(values: Values, rows: np.ndarray) -> pa.ChunkedArray:
    """Return `values[rows]` for sorted `rows`, chunk by chunk. Arrow's own `take` would concatenate all chunks."""
    chunks = get_chunks(values)
    starts = np.cumsum([0, *map(len, chunks)])
    rows_by_chunk = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    pieces = [take(chunk, each - start) for chunk, each, start in zip(chunks, rows_by_chunk, starts, strict=False)]
    return pa.chunked_array(pieces, values.type)


def get_byte_lengths(texts: Values) -> np.ndarray:
    """Return the size in bytes of each string, or -1 for a null."""
    return to_numpy(pc.binary_length(texts))


def to_raw_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated bytes of n strings and their n + 1 offsets, the first of which is 0."""
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def from_raw_bytes(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Invert `to_raw_bytes`, without a copy."""
    return pa.Array.from_buffers(STRING, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def get_chunks(values: Values) -> list[pa.Array]:
    return [values] if isinstance(values, pa.Array) else values.chunks


def concatenate_strings(columns: Sequence[Values]) -> pa.ChunkedArray:
    """Concatenate columns of strings, without a copy."""
    return pa.chunked_array([chunk for column in columns for chunk in get_chunks(column)], STRING)


def make_integer_strings(count: int, first: int = 0) -> pa.Array:
    """Return the integers `first`, ..., `first + count - 1` as strings."""
    return from_numpy(np.arange(first, first + count)).cast(STRING)


def find_members(values: Values | None, texts: Sequence[str]) -> set[str]:
    """Return the `texts` that occur in `values`. Only `texts` is hashed, so it should be the smaller of the two."""
    if values is None or not texts:
        return set()
    return set(pc.filter(values, pc.is_in(values, from_strings(texts))).unique().to_pylist())


def is_list(values: Values) -> bool:
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def add_prefix(prefix: str, texts: Values) -> Values:
    return pc.binary_replace_slice(texts, 0, 0, prefix)


def match_regex(texts: Values, pattern: str) -> np.ndarray:
    """Return a mask of the `texts` that contain a match of the regular expression `pattern`."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def set_null_where(mask: np.ndarray, values: Values) -> Values:
    return pc.if_else(from_numpy(mask), pa.nulls(1, values.type)[0], values) if mask.any() else values


def set_null_if_empty(texts: Values) -> Values:
    return set_null_where(get_byte_lengths(texts) == 0, texts)


def build_lists(items: Values, sizes: np.ndarray) -> pa.Array:
    """Group `items` into consecutive lists of the given `sizes`, and drop null items. An empty list becomes null."""
    offsets = np.append(0, np.cumsum(sizes.clip(0), dtype=np.int64))
    if items.null_count:
        offsets -= np.append(0, np.cumsum(to_numpy(items.is_null())))[offsets]
    return set_null_where(
        np.diff(offsets) == 0, pa.LargeListArray.from_arrays(from_numpy(offsets), combine_chunks(items.drop_null()))
    )


def get_list_sizes(values: Values) -> np.ndarray:
    """Return the item count of each list, or -1 for a null."""
    return to_numpy(pc.list_value_length(values))


def split_regex(texts: Values, pattern: str) -> pa.Array:
    """Split each string at the regular expression `pattern`, and drop empty tokens."""
    tokens = pc.split_pattern(pc.replace_substring_regex(texts, pattern, "\x1f"), "\x1f")
    return build_lists(set_null_if_empty(pc.list_flatten(tokens)), get_list_sizes(tokens))


def join_texts(columns: Sequence[Values]) -> Values:
    """Join the non-null strings of each row with spaces. A row of only nulls gives null."""
    if len(columns) == 1:
        return columns[0]
    left, right = join_texts(columns[: len(columns) // 2]), join_texts(columns[len(columns) // 2 :])
    return pc.coalesce(pc.binary_join_element_wise(left, right, make_scalar(" ")), left, right)


def open_buffer(data: bytes | memoryview) -> pa.BufferReader:
    """Return a stream over an Arrow-owned copy of `data`.

    Arrow's threads may release their input after a read has returned. Freeing a Python object takes the GIL, and
    a thread that requests the GIL during interpreter shutdown aborts the process.
    """
    buffer = pa.allocate_buffer(len(data))
    np.frombuffer(buffer, np.uint8)[:] = np.frombuffer(data, np.uint8)
    return pa.BufferReader(buffer)


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Limit Arrow's own thread pool, which by default has one thread per core, to `max_threads`."""
    previous_count = pa.cpu_count()
    pa.set_cpu_count(min(max_threads, previous_count))
    try:
        yield
    finally:
        pa.set_cpu_count(max(previous_count, pa.cpu_count()))


def release_memory() -> None:
    """Return the freed memory that Arrow's allocator retains to the operating system, so that training can use it."""
    pa.default_memory_pool().release_unused()
    release_free_memory()
