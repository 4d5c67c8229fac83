"""An embedding as a directory of Parquet shards (part-NNNNN.parquet, with columns id and vector) and run metadata."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nrl_fast.data import arrow
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.data.run import compute_checksums
from nrl_fast.io.results.export import to_record_batches
from nrl_fast.io.results.metadata import METADATA_FILE_NAME, encode_run_metadata, is_metadata_file
from nrl_fast.io.results.output import AnyPath, check_directory_output
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError

BATCHES_PER_SHARD = 32  # of 4 MB each
_SHARD_NAME_PATTERN = re.compile(r"part-(\d+)\.parquet")
_READ_ERRORS = (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration)


def check_sharded_output(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Raise InputError if `path` is not writable, or contains a file that its run metadata does not account for."""
    check_directory_output(path, inputs)
    entries = sorted(Path(path).iterdir()) if Path(path).exists() else []
    metadata_path, recorded_files = Path(path) / METADATA_FILE_NAME, set()
    if is_metadata_file(metadata_path):
        shard_count = _count_recorded_shards(Path(path).resolve(), tuple(map(_get_file_version, entries)))
        if shard_count is None:
            raise InputError(
                f"Cannot replace the directory {path}: its parts do not match the checksums in {metadata_path}, "
                "so they were changed after they were written. Choose another name, or delete the directory."
            )
        recorded_files = {metadata_path, *(_get_shard_path(path, index) for index in range(shard_count))}
    if unknown_names := [file.name for file in entries if file not in recorded_files]:
        raise InputError(
            f"Cannot replace the directory {path}: it contains {unknown_names[0]}, which does not belong to saved "
            "vectors. Choose another name."
        )


@lru_cache(maxsize=4)
def _count_recorded_shards(directory: Path, _file_versions: tuple[tuple[int, ...], ...]) -> int | None:
    """Return the number of leading shards that together match the recorded checksums, or None if there is none.

    `_file_versions` is only a cache key, so that the repeated checks of one write read the shards once.
    """
    shards: list[Path] = []
    vectors_crc = 0
    with suppress(*_READ_ERRORS):
        expected = json.loads((directory / METADATA_FILE_NAME).read_bytes())["checksums"]
        while pq.read_schema(shard := _get_shard_path(directory, len(shards))).names == ["id", "vector"]:
            shards.append(shard)
            for block in _read_vector_blocks([shard]):
                vectors_crc = zlib.crc32(block.data, vectors_crc)
            if vectors_crc == int(expected["vectors"], 16):
                ids_crc = compute_checksums(cast(Sequence[str], _read_ids(shards)), np.empty(0))[
                    "ids"
                ]  # it only iterates
                return len(shards) if ids_crc == expected["ids"] else None
    return None


def _get_file_version(file: Path) -> tuple[int, ...]:
    status = file.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_shard_path(directory: AnyPath, index: int) -> Path:
    return Path(directory) / f"part-{index:05}.parquet"


def write_shards(directory: Path, embedding: Embedding) -> None:
    batches = to_record_batches(embedding, {"id": embedding.ids}, as_list=True)
    for shard_index, first in enumerate(batches):  # each shard takes its remaining batches from the same iterator
        with pq.ParquetWriter(_get_shard_path(directory, shard_index), batches.schema, use_dictionary=False) as writer:
            for batch in chain([first], islice(batches, BATCHES_PER_SHARD - 1)):
                writer.write_batch(batch)
    (directory / METADATA_FILE_NAME).write_bytes(encode_run_metadata(embedding.ids, embedding.vectors, embedding.run))


def read_shards(path: AnyPath) -> tuple[Sequence[str], np.ndarray]:
    """Return the ids and vectors. Parquet cannot be memory-mapped, so large vectors are copied to a file that can."""
    shards = _list_shards(path)
    if not shards:
        raise InputError(f"{path} is not a directory of vectors: it has no part-00000.parquet.")
    try:
        row_count = sum(pq.read_metadata(shard).num_rows for shard in shards)
        ids, blocks = _read_ids(shards), _read_vector_blocks(shards)
        first = next(blocks)
        if mapped.is_large(row_count * first[0].nbytes):
            return PackedIds.from_ids(ids), mapped.write_temporary_memmap(chain([first], blocks))
        return list(ids), np.concatenate([first, *blocks])
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"{path} is damaged: its parts must be Parquet with the columns id and vector.") from error


def _list_shards(directory: AnyPath) -> list[Path]:
    """Return the shard paths in numeric order, which differs from lexicographic order beyond 99,999 shards."""
    matches = ((_SHARD_NAME_PATTERN.fullmatch(file.name), file) for file in Path(directory).iterdir() if file.is_file())
    return [file for _, file in sorted((int(match[1]), file) for match, file in matches if match)]


def _read_ids(shards: list[Path]) -> Iterator[str]:
    return chain.from_iterable(column.to_pylist() for column in _iter_column_chunks(shards, "id"))


def _read_vector_blocks(shards: list[Path]) -> Iterator[np.ndarray]:
    return (
        arrow.to_numpy(column.flatten()).reshape(len(column), -1) for column in _iter_column_chunks(shards, "vector")
    )


def _iter_column_chunks(shards: list[Path], name: str) -> Iterator[pa.Array]:
    for shard in shards:
        with pq.ParquetFile(shard) as file:
            for group in range(file.num_row_groups):
                yield arrow.combine_chunks(file.read_row_group(group, [name], use_threads=False)[name])
