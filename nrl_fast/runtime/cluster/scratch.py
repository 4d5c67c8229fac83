"""The scratch directory (`--work-folder`), through which large arrays are shared between the processes.

A path is written once. A task refers to an array by its file path, maps it, and reads the part that it needs. The
scheduler therefore holds no array, and losing a worker loses none. A path is removed with the client's mapping of it.
"""

import io
import math
import mmap
import pickle
import pkgutil
import shutil
import weakref
from collections import deque
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pyarrow as pa
from numba.core.dispatcher import Dispatcher

from nrl_fast.runtime.array_file import ArrayFile
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.mapped import find_mmap, map_scratch_file

_MIN_MAPPED_BYTES = 1 << 16  # a smaller array is serialized inside its task
_MIN_FREE_BYTES = 1 << 24
_MAX_FREE_FILES = 2


class Payload(NamedTuple):
    """A pickled value, and the mappings of the files that it refers to, which must outlive the tasks that read it."""

    data: bytes
    mappings: tuple[mmap.mmap, ...]


class ScratchDirectory:
    def __init__(self, path: Path, parent_directory: Path, recycles_files: bool = False) -> None:
        """`path` is this run's subdirectory of the user's `parent_directory`, which error messages name.

        With `recycles_files`, a new matrix overwrites the file of a released one, which is several times faster than
        allocating its pages. That requires all processes to share one page cache.
        """
        self.path, self.parent_directory, self._file_numbers = path, parent_directory, count()
        self._files: weakref.WeakKeyDictionary[mmap.mmap, Path] = weakref.WeakKeyDictionary()
        self._recycles_files, self._recyclable_files = recycles_files, set[Path]()
        self._free_files: deque[Path] = deque()  # finalizers append to it from any thread

    def allocate_path(self) -> Path:
        return self.path / f"array-{next(self._file_numbers)}"

    def create(self, shape: tuple[int, ...], dtype: Any, is_zeroed: bool = True) -> ArrayFile:
        """Return a new file for the workers to write. Unless `is_zeroed`, they must write all of its rows."""
        file = ArrayFile(self.allocate_path(), shape, np.dtype(dtype))
        if self._recycles_files and not is_zeroed:
            self._recyclable_files.add(file.path)
            if self._free_files:
                self._free_files.pop().rename(file.path)
        with file.path.open("ab") as stream:
            stream.truncate(math.prod(shape) * file.dtype.itemsize)
        return file

    def write(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """Concatenate the row `blocks` into a file and return it as a mapped array. Holds one block at a time."""
        file, row_count = self.allocate_path(), 0
        with file.open("wb") as stream:
            for block in blocks:
                stream.write(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
                row_count += len(block)
        return self.open(file, block.dtype, (row_count, *block.shape[1:]))

    def open(self, file: Path, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Map `file`, which is in this directory, as an array, at most once. The caller must not write to it."""
        if not math.prod(shape):
            return np.empty(shape, dtype)
        mapping = map_scratch_file(file)
        self._files[mapping] = file
        weakref.finalize(mapping, self._release_file, file)
        return np.ndarray(shape, dtype, mapping)

    def contains(self, array: np.ndarray) -> bool:
        """Return whether `array` is a view of a file in this directory."""
        return (mapping := find_mmap(array)) is not None and mapping in self._files

    def serialize(self, value: Any) -> Payload:
        """Pickle `value`, replacing each large array with a reference to a file in this directory."""
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        pickler.scratch_directory, pickler.mappings = self, {}
        pickler.dump(value)
        if stream.tell() >= _MIN_MAPPED_BYTES:  # every task carries the result
            indirect = self.serialize(_NestedPickle(np.frombuffer(stream.getbuffer(), np.uint8)))
            return Payload(indirect.data, (*indirect.mappings, *pickler.mappings.values()))
        return Payload(stream.getvalue(), tuple(pickler.mappings.values()))

    def broadcast[Value](self, value: Value) -> Value:
        """Return a copy of `value` whose large arrays are mapped files, so `serialize` need not write them again."""
        payload = self.serialize(value)
        return deserialize(payload.data, {self._files[mapping]: mapping for mapping in payload.mappings})

    def require_free_space(self) -> None:
        """Raise InputError if fewer than `_MIN_FREE_BYTES` are free on the disk.

        Dask keeps in memory what it cannot spill, so a full disk would otherwise appear as an out-of-memory failure.
        """
        if shutil.disk_usage(self.path).free < _MIN_FREE_BYTES:
            raise self.build_disk_full_error()

    def build_disk_full_error(self) -> InputError:
        return InputError(
            f"The disk of the scratch directory, {self.parent_directory}, is full. Pass another "
            f"{get_flag('work_folder')}."
        )

    def _release_file(self, file: Path) -> None:
        if file in self._recyclable_files and len(self._free_files) < _MAX_FREE_FILES:
            self._free_files.append(file)
        else:
            file.unlink(missing_ok=True)

    def _locate_array(self, array: np.ndarray) -> tuple[mmap.mmap, int, tuple[int, ...]]:
        """Return the mapping, offset and strides of `array`, first writing it to a file if it is not in one."""
        address = array.ctypes.data
        # A view through an Arrow buffer has no chain of `base` arrays, so its mapping is found by address.
        for mapping in [owner] if (owner := find_mmap(array)) is not None else list(self._files):
            offset = address - np.frombuffer(mapping, np.uint8).ctypes.data
            if mapping in self._files and 0 <= offset < len(mapping):
                return mapping, offset, array.strides
        return self._locate_array(self.write([array]))


def deserialize(data: bytes, mappings: dict[Path, mmap.mmap] | None = None) -> Any:
    """Unpickle `Payload.data`. A file is mapped unless it is in `mappings`."""
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.mappings = {} if mappings is None else mappings
    value = unpickler.load()
    return deserialize(value.data.tobytes(), mappings) if isinstance(value, _NestedPickle) else value


class _NestedPickle(NamedTuple):
    data: np.ndarray


class _Pickler(cloudpickle.Pickler):
    scratch_directory: ScratchDirectory
    mappings: dict[Path, mmap.mmap]

    def reducer_override(self, value: Any) -> Any:
        """Pickle a kernel by its name. numba pickles its code, which a worker would compile again without a cache."""
        if isinstance(value, Dispatcher):
            return pkgutil.resolve_name, (f"{value.py_func.__module__}:{value.py_func.__name__}",)
        return super().reducer_override(value)

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        """Return the file reference of a large array or Arrow buffer, and None for any other `value`."""
        is_buffer = isinstance(value, pa.Buffer)
        array = np.frombuffer(value, np.uint8) if is_buffer else value
        if not isinstance(array, np.ndarray) or array.nbytes < _MIN_MAPPED_BYTES or array.dtype.hasobject:
            return None
        mapping, offset, strides = self.scratch_directory._locate_array(array)
        file = self.scratch_directory._files[mapping]
        self.mappings[file] = mapping
        return file, array.shape, array.dtype, offset, strides, is_buffer


class _Unpickler(pickle.Unpickler):
    mappings: dict[Path, mmap.mmap]

    def persistent_load(self, file_reference: tuple[Any, ...]) -> np.ndarray | pa.Buffer:
        file, shape, dtype, offset, strides, is_buffer = file_reference
        if file not in self.mappings:
            self.mappings[file] = map_scratch_file(file)
        array = np.ndarray(shape, dtype, self.mappings[file], offset, strides)
        return pa.py_buffer(array) if is_buffer else array
