"""The model file: a NumPy .npz whose `header` is JSON that refers to the other arrays. Nothing is pickled."""

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from nrl_fast.data.run import compute_crc32
from nrl_fast.io.results.npy import map_npy, write_npy
from nrl_fast.io.results.output import AnyPath
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError

FORMAT = "nrl-fast model"
_ARRAY_KEY = "$array"
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    SyntaxError,
    EOFError,
    OSError,
    RuntimeError,
    struct.error,
)
_CONTENT_ERRORS = (LookupError, TypeError, ValueError, AttributeError)
_ALIGNMENT = 64  # bytes; member data is aligned so that it can be memory-mapped
_LOCAL_HEADER = struct.Struct("<26xHH")  # ZIP local file header; ends with the name and extra field lengths
_PADDING, _PADDING_ID = struct.Struct("<HH"), 0x4C41  # a ZIP extra field, which other readers skip
_ZIP64_FIELD_BYTES = 20


def write_archive(file: BinaryIO, version: int, content: dict[str, Any]) -> None:
    """Write `content`, an arbitrarily nested structure of JSON values and NumPy arrays, to `file`."""
    arrays: dict[str, Any] = {}

    def encode_numpy_value(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {_ARRAY_KEY: name}

    header = json.dumps({"format": FORMAT, "version": version, "content": content}, default=encode_numpy_value)
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.frombuffer(header.encode(), np.uint8), **arrays}.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            header_size = _LOCAL_HEADER.size + len(member.filename) + _PADDING.size + _ZIP64_FIELD_BYTES
            padding_size = -(archive.start_dir + header_size) % _ALIGNMENT
            member.extra = _PADDING.pack(_PADDING_ID, padding_size) + bytes(padding_size)
            with archive.open(member, "w", force_zip64=True) as stream:
                write_npy(stream, array)


@contextmanager
def read_archive(
    path: AnyPath, max_version: int, mapped_keys: Collection[str] = ()
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the stored version and content. Raise InputError if the version exceeds `max_version`.

    A lookup, type or value error in the `with` body is reported as a corrupt file. In a large file, the arrays under
    `mapped_keys` of the content are memory-mapped.
    """
    with Path(path).open("rb") as file:
        try:
            header = _read_header(file, mapped_keys if mapped.is_large(os.fstat(file.fileno()).st_size) else ())
            if header["format"] != FORMAT:
                raise ValueError(header["format"])
            if header["version"] <= max_version:
                yield header["version"], header["content"]
                return
        except (*_CORRUPTION_ERRORS, *_CONTENT_ERRORS) as error:
            raise InputError(f"{path} is not an nrl-fast model, or it is damaged.") from error
    raise InputError(
        f"{path} has format version {header['version']}, newer than this release's {max_version}. Upgrade nrl-fast."
    )


def _read_header(file: BinaryIO, keys_to_map: Collection[str]) -> dict[str, Any]:
    """Return the JSON header with each array reference replaced by its array."""
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:

        def resolve_references(value: Any, should_map: bool) -> Any:
            if isinstance(value, list):
                return [
                    resolve_references(item, should_map) if isinstance(item, list | dict) else item for item in value
                ]
            if not isinstance(value, dict):
                return value
            if _ARRAY_KEY not in value:
                return {key: resolve_references(item, should_map) for key, item in value.items()}
            assert arrays.zip is not None
            array = _map_member(file, arrays.zip.getinfo(f"{value[_ARRAY_KEY]}.npy")) if should_map else None
            return arrays[value[_ARRAY_KEY]] if array is None else array

        header = json.loads(arrays["header"].tobytes())
        return header | {
            "content": {
                key: resolve_references(item, key in keys_to_map) for key, item in header.get("content", {}).items()
            }
        }


def _map_member(file: BinaryIO, member: zipfile.ZipInfo) -> np.ndarray | None:
    """Verify the CRC of `member` and memory-map its array. Return None if it cannot be mapped."""
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    file.seek(member.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    if compute_crc32(mapped.map_array(file, np.uint8, (member.file_size,), start)) != member.CRC:
        raise zipfile.BadZipFile(member.filename)
    return map_npy(file)
