"""Reads the bytes of a path, and converts them to UTF-8."""

import codecs
import importlib
import io
import os
import re
import sys
from pathlib import Path

import numpy as np

from nrl_fast.data.network import File
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError, RowError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import CLUSTER_ADVICE, require_memory
from nrl_fast.runtime.paths import expand_user_path

_MEMORY_PER_INPUT_BYTE = 4  # a file's text, Arrow's copy, its cells and their trimmed copies are held at once
_BYTES_PER_CELL = 40  # a cell's offset, its id's hash key and index, and its adjacency matrix entry
_BLOCK_BYTES = 1 << 20
# The key is a module of the standard library's `compression` package.
_COMPRESSION_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


def get_source_name(path: File) -> str:
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def get_line_number(data: bytes, position: int) -> int:
    return 1 + data.count(b"\n", 0, position)


def count_bytes(data: bytes, character: str = "\n") -> int:
    """Count the occurrences of `character` in `data`, several times as fast as `bytes.count`."""
    codes = np.frombuffer(data, np.uint8)
    return sum(
        int(np.count_nonzero(codes[start : start + _BLOCK_BYTES] == ord(character)))
        for start in range(0, len(codes), _BLOCK_BYTES)
    )


def require_table_memory(name: str, byte_count: int, cell_count: int = 0) -> None:
    """Raise if the table `name` would exceed available memory. For short rows, `cell_count` dominates the estimate."""
    require_memory(
        _MEMORY_PER_INPUT_BYTE * byte_count + _BYTES_PER_CELL * cell_count,
        f"Reading {name}",
        advice=CLUSTER_ADVICE * (get_current_cluster() is None),
    )


def read_bytes(path: File) -> bytes:
    """Return the content of a file or of standard input ("-"), decompressed if it is compressed."""
    name = get_source_name(path)
    try:
        if os.fspath(path) == "-":
            data = sys.stdin.buffer.read()
        else:
            file = expand_user_path(path)
            require_table_memory(name, file.stat().st_size)
            data = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    compression = detect_compression(data)
    return _decompress(data, name, compression) if compression else data


def read_byte_range(file: Path, size: int = 4000, start: int = 0) -> bytes:
    try:
        with file.open("rb") as stream:
            stream.seek(start)
            return stream.read(size)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def detect_compression(data: bytes) -> str | None:
    return next((module for module, magic in _COMPRESSION_MAGIC.items() if re.match(magic, data)), None)


def _decompress(data: bytes, name: str, compression: str) -> bytes:
    chunks, size, compressed = [], 0, io.BytesIO(data)
    with importlib.import_module(f"compression.{compression}").open(compressed) as file:
        while True:
            try:
                chunks.append(chunk := file.read1(_BLOCK_BYTES))
            except Exception:  # each decompressor raises different exception types
                line = 1 + sum(chunk.count(b"\n") for chunk in chunks)
                raise RowError(name, "line", line, f"the {compression} file is cut short or damaged here.") from None
            if not chunk:
                return b"".join(chunks)
            size += len(chunk)
            # The decompressed size is not stored reliably, so estimate it from the compression ratio every 32 MiB.
            if size >> 25 > (size - len(chunk)) >> 25:
                require_table_memory(f"{name}, decompressed,", size * len(data) // compressed.tell())


def to_utf8(data: bytes, name: str, encoding: str | None) -> bytes:
    """Convert `data` from `encoding` to UTF-8 with LF line endings. A byte-order mark overrides it and is removed."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not data.startswith(codecs.BOM_UTF32_LE):
        encoding = "utf-16"
    elif data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    advice = f"Name its encoding with {get_flag('encoding')}, such as {get_flag('encoding')} cp1252."
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r} ({get_flag('encoding')}).") from None
    except UnicodeError as error:
        line = get_line_number(data, getattr(error, "start", 0))
        if not encoding and b"\0" * 7 in data[:4000]:  # which no text has, even in UTF-32
            raise InputError(f"{name} is a binary file in an unknown format. Export it as CSV or Parquet.") from None
        raise RowError(name, "line", line, f"this is not {encoding or 'UTF-8'} text. {advice}") from None
    if (position := data.find(b"\0")) >= 0:
        advice = "Remove it, as `tr -d '\\000'` does."
        if not encoding and b"\n" not in data.replace(b"\n\0", b"").replace(b"\0\n", b""):  # UTF-16 line feeds
            advice = (
                f"If the file is UTF-16, pass {get_flag('encoding')} utf-16-le or utf-16-be. "
                "If it is binary, it cannot be read."
            )
        raise RowError(name, "line", get_line_number(data, position), f"text cannot hold a NUL byte. {advice}")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
