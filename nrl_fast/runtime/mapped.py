"""Memory-mapped arrays, and blockwise passes over them that keep few pages resident.

The functions that take an array also accept an in-memory one. Never write to a mapped array: releasing its pages
discards the changes.
"""

import errno
import mmap
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from nrl_fast.runtime.errors import InputError

MAX_IN_MEMORY_BYTES = 2**28  # a larger result is memory-mapped instead of read into memory
BLOCK_BYTES = 2**23  # small blocks also keep Ctrl-C responsive
_HUGE_PAGE_BYTES = 2**21  # bytes; one page fault may load a whole huge page

_scratch_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def is_large(byte_count: int) -> bool:
    return byte_count > MAX_IN_MEMORY_BYTES


def is_mapped(array: np.ndarray) -> bool:
    return find_mmap(array) is not None


def map_array(file: IO[bytes], dtype: Any, shape: tuple[int, ...], offset: int = 0) -> np.ndarray:
    """Map `file` at byte `offset` as a read-only array, which stays valid after the file is closed or deleted."""
    try:
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offset)
    except OSError as error:
        if error.errno == errno.ENOMEM:  # under `ulimit -v`
            raise MemoryError from error
        raise


def release_scratch_pages() -> None:
    """Evict the pages of every `map_scratch_file` from this process's memory, until the next access."""
    for mapping in _scratch_mappings if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def map_scratch_file(file: Path) -> mmap.mmap:
    """Map `file` copy-on-write, because numba would recompile every kernel for read-only arrays."""
    with file.open("rb") as stream:
        if sys.platform == "linux":  # without MAP_NORESERVE, Linux rejects a file larger than its memory
            mapping = mmap.mmap(stream.fileno(), 0, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE, trackfd=False)
        else:
            mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
    _scratch_mappings.add(mapping)
    return mapping


def write_temporary_memmap(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate the row `blocks` into an anonymous temporary file, and return it as a mapped array."""
    row_count = 0
    try:
        with tempfile.TemporaryFile() as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block).data)
                row_count += len(block)
            file.flush()
            return map_array(file, block.dtype, (row_count, *block.shape[1:]))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"{tempfile.gettempdir()} has no space left for the vectors. Set TMPDIR to another directory."
        ) from None


def allocate_lazily(size: int, dtype: Any) -> np.ndarray:
    """Return a vector of which only the written pages take memory. Unlike `np.empty`, it may exceed the memory."""
    byte_count = max(1, size * np.dtype(dtype).itemsize)
    if sys.platform != "linux":
        return np.empty(size, dtype)
    return np.frombuffer(mmap.mmap(-1, byte_count, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE), dtype, size)


def protect_mapped_array(array: np.ndarray) -> np.ndarray:
    """Return a read-only view of a mapped array. An in-memory array is returned unchanged."""
    if is_mapped(array):
        array = array.view()
        array.flags.writeable = False
    return array


def iter_blocks(array: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield (`row_slice`, `array[row_slice]`) for each row block, releasing its pages before yielding the next."""
    rows_per_block = _get_rows_per_block(array)
    for start in range(0, len(array), rows_per_block):
        row_slice = slice(start, min(start + rows_per_block, len(array)))
        yield row_slice, array[row_slice]
        release_pages(array[row_slice])


def gather_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]` for non-negative `rows`. A mapped array is read in row order, one block at a time."""
    if not is_mapped(array) or not len(rows):
        return array[rows]
    result, rows_per_block = np.empty((len(rows), *array.shape[1:]), array.dtype), _get_rows_per_block(array)
    order = np.argsort(rows)
    for positions in np.split(order, np.flatnonzero(np.diff(rows[order] // rows_per_block)) + 1):
        result[positions] = array[rows[positions]]
        release_pages(array[rows[positions[0]] : rows[positions[-1]] + 1])
    return result


def find_nonzero(array: np.ndarray, select_ranks: Callable[[int], np.ndarray]) -> np.ndarray:
    """Return `np.flatnonzero(array)[select_ranks(number of nonzeros)]` for sorted ranks, one block at a time."""
    offsets = np.cumsum([0, *(np.count_nonzero(block) for _, block in iter_blocks(array))])
    ranks = select_ranks(int(offsets[-1]))
    ranks_by_block = np.split(ranks, np.searchsorted(ranks, offsets[1:-1]))
    return np.concatenate(
        [
            rows.start + np.flatnonzero(block)[block_ranks - offset]
            for (rows, block), block_ranks, offset in zip(iter_blocks(array), ranks_by_block, offsets, strict=False)
        ]
    )


def release_pages(view: np.ndarray) -> None:
    """Evict the pages of a mapped `view` from this process's memory. They are reloaded on the next access."""
    mapping = find_mmap(view)
    if mapping is not None and view.size and hasattr(mmap, "MADV_DONTNEED"):
        base_address = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = (bound - base_address for bound in np.lib.array_utils.byte_bounds(view))
        start = max(0, low - _HUGE_PAGE_BYTES) // mmap.PAGESIZE * mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start, high + _HUGE_PAGE_BYTES - start)


def _get_rows_per_block(array: np.ndarray) -> int:
    return max(1, BLOCK_BYTES // max(4, array[:1].nbytes))


def find_mmap(array: np.ndarray) -> mmap.mmap | None:
    """Return the mmap that backs `array`, or None. A caller's `np.memmap` gives None: it may hold unsaved changes."""
    owner: Any = array
    while type(owner) is np.ndarray:
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None
