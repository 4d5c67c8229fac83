"""The files of an embedding: NAME.npy, NAME.ids.txt (one id per line, in row order) and NAME.run.json.

The alternative is a directory of Parquet shards. That module is imported lazily, because a search in a .npy file needs
only NumPy.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.packed_ids import PackedIds, encode_lines, iter_batches
from nrl_fast.data.run import RunMetadata
from nrl_fast.io.results.metadata import encode_run_metadata, get_metadata_path, read_run_metadata
from nrl_fast.io.results.npy import map_npy, write_npy
from nrl_fast.io.results.output import (
    AnyPath,
    check_output,
    is_inside,
    is_same_file,
    write_directory_atomically,
    write_files_atomically,
)
from nrl_fast.io.results.word2vec import read_word2vec
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.limits import require_memory
from nrl_fast.runtime.paths import remove_compression_suffix


def get_ids_path(matrix_path: AnyPath) -> Path:
    """Return the path of the file that holds the row ids of `matrix_path`."""
    return Path(matrix_path).parent / f"{Path(remove_compression_suffix(Path(matrix_path).name)).stem}.ids.txt"


def get_embedding_paths(path: AnyPath) -> list[AnyPath]:
    """Return the paths of the vectors, the ids and the metadata, or only `path` for a directory of shards.

    The metadata is replaced before the ids and read after them, so a reader never sees new ids with old metadata.
    """
    return [path] if _is_directory_path(path) else [path, get_ids_path(path), get_metadata_path(path)]


def _is_directory_path(path: AnyPath) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).suffix.lower() == ".parquet"


def check_vectors_output(path: AnyPath, inputs: Iterable[AnyPath | None] = (), model: AnyPath | None = None) -> None:
    """Apply `check_output` to each file of the embedding, and check that the `model` path collides with none."""
    inputs = list(inputs)
    if _is_directory_path(path):
        from nrl_fast.io.results.shards import check_sharded_output

        check_sharded_output(path, inputs)
        if model is not None and is_inside(Path(model).resolve().parent, path):
            raise InputError(f"The model {model} cannot go into {path}, which is for the vectors alone.")
    else:
        check_output(path, inputs)
        if Path(path).suffix.lower() != ".npy":
            raise InputError(
                "The name for the vectors must end in .npy, or for a Parquet directory in .parquet or /, "
                f"not {path}. `export` writes other formats."
            )
    for file in get_embedding_paths(path)[1:]:
        check_output(file, inputs)
    if model is not None and any(is_same_file(model, file) for file in get_embedding_paths(path)):
        raise InputError(f"The model needs a file of its own: {model} is for the vectors, their ids or their record.")


def check_single_line_ids(ids: Sequence[str]) -> None:
    """Raise InputError for an id that would not round-trip through a file with one id per line, in any reader."""
    for batch in iter_batches(ids):
        if not all(batch):
            raise InputError("The empty id '' cannot be written to a file of one id a line. Give that node a name.")
        if _has_line_break("".join(batch)):
            invalid_id = next(node for node in batch if _has_line_break(node))
            raise InputError(f"The id {invalid_id!r} cannot be written to a file of one id a line. Rename that node.")


def write_vectors(
    path: AnyPath, embedding: Embedding, model: tuple[AnyPath, Callable[[BinaryIO], None]] | None = None
) -> None:
    """Write the vectors, ids and metadata as one atomic group. `model` is a (path, writer) pair to add to it."""
    check_vectors_output(path, model=model[0] if model else None)
    check_single_line_ids(embedding.ids)
    model_paths = [model[0]] if model else []
    with ExitStack() as stack:
        if _is_directory_path(path):
            from nrl_fast.io.results.shards import check_sharded_output, write_shards

            directory, files = stack.enter_context(write_directory_atomically(path, check_sharded_output, *model_paths))
            write_shards(directory, embedding)
        else:
            from concurrent.futures import ThreadPoolExecutor  # deferred: a search does not need it

            files = stack.enter_context(write_files_atomically(*get_embedding_paths(path), *model_paths))
            with ThreadPoolExecutor(1) as pool:  # the checksums take as long as writing
                metadata = pool.submit(encode_run_metadata, embedding.ids, embedding.vectors, embedding.run)
                write_npy(files[0], np.ascontiguousarray(embedding.vectors), start_writeback=True)
                files[1].writelines(encode_lines(embedding.ids))
                files[2].write(metadata.result())
        if model:
            model[1](files[-1])


def read_vectors[Loaded: Embedding](path: AnyPath, embedding_class: type[Loaded]) -> Loaded:
    """Read a .npy file with its ids, a directory of shards, or word2vec text. Verify any run metadata."""
    ids_file = get_ids_path(path)
    if not Path(path).exists():
        hint = f" {ids_file} is there, so a run may have been stopped while it wrote them." if ids_file.exists() else ""
        raise InputError(f"{path} does not exist.{hint}")
    is_directory, is_npy = Path(path).is_dir(), _is_npy(Path(path))
    if is_directory:
        from nrl_fast.io.results.shards import read_shards

        ids, vectors = read_shards(path)
    else:
        ids, vectors = _read_npy_with_ids(path) if is_npy else read_word2vec(path)
    try:
        embedding = embedding_class(ids, vectors)
    except InputError as error:
        raise InputError(f"{path} with {ids_file}: {error}" if is_npy else f"{path}: {error}") from None
    embedding.run = read_run_metadata(path, ids, vectors) if is_npy or is_directory else RunMetadata()
    return embedding


def _is_npy(path: Path) -> bool:
    if path.suffix.lower() == ".npy" or not path.is_file():  # peeking into a pipe would consume its first bytes
        return path.suffix.lower() == ".npy" and not path.is_dir()
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def _read_npy_with_ids(path: AnyPath) -> tuple[Sequence[str], np.ndarray]:
    ids_file = get_ids_path(path)
    vectors = _read_matrix(path)
    if not ids_file.exists():
        raise InputError(f"{ids_file} is missing. It names the rows of {path}, one id a line: keep the two together.")
    if mapped.is_mapped(vectors) and (ids := _try_map_ids(ids_file)):
        return ids, vectors
    try:
        return ids_file.read_text(encoding="utf-8-sig").rstrip("\n").splitlines(), vectors
    except UnicodeError as error:
        raise InputError(f"{ids_file} is not UTF-8 text.") from error


def _read_matrix(path: AnyPath) -> np.ndarray:
    size = Path(path).stat().st_size
    try:
        with Path(path).open("rb") as file:
            if mapped.is_large(size):
                vectors = map_npy(file)
                if vectors is not None and vectors.dtype == np.float32:
                    return vectors
                file.seek(0)
            require_memory(size, f"Reading {path}")
            return np.lib.format.read_array(file, allow_pickle=False)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:  # the header is parsed as Python
        raise InputError(f"{path} is not a complete .npy file of numbers, such as `train -o` writes.") from error


def _try_map_ids(ids_file: Path) -> PackedIds | None:
    """Memory-map the ids. Return None if the file is not in the format written, as after a change of line endings."""
    with suppress(ValueError), ids_file.open("rb") as file:
        ids = PackedIds.from_lines(mapped.map_array(file, np.uint8, (os.fstat(file.fileno()).st_size,)))
        check_single_line_ids(ids)
        if ids.lines[-1] == ord("\n"):
            return ids
    return None


def _has_line_break(text: str) -> bool:
    """Return whether `text` contains any Unicode line break, or a byte-order mark, which readers drop."""
    return len(f"{text}.".splitlines()) > 1 or "\ufeff" in text
