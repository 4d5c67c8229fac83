"""Export of vectors to formats that other programs read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nrl_fast.data.packed_ids import iter_batches
from nrl_fast.io.results.output import STANDARD_OUTPUT, AnyPath, write_atomically, write_files_atomically
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

if TYPE_CHECKING:
    import pyarrow as pa

    from nrl_fast.data.embedding import Embedding

type Columns = Mapping[str, Sequence[str]]

FORMATS = ("tsv", "csv", "parquet", "parquet-list", "word2vec", "projector")
SUFFIXES = {".tsv": "tsv", ".csv": "csv", ".parquet": "parquet"}
SUFFIXES |= dict.fromkeys((".txt", ".vec", ".w2v", ".emb"), "word2vec")
# Neither format supports quoting. word2vec readers split at whitespace, and the projector skips blank lines.
_INVALID_ID_PATTERNS = {"word2vec": re.compile(r"\s|^$"), "projector": re.compile(r"[\t\r\n]|^\s*$")}


def resolve_export_format(path: AnyPath, format: str | None = None) -> str:
    """Return `format`, or if it is None the format that the suffix of `path` implies."""
    format = format or SUFFIXES.get(Path(path).suffix.lower())
    if format not in FORMATS:
        raise InputError(
            f"No known format for {path}: end the name in .tsv, .csv, .parquet or .txt (word2vec), "
            f"or give {get_flag('format')}, one of {', '.join(FORMATS)}."
        )
    return format


def get_export_paths(path: AnyPath, format: str | None = None) -> list[Path]:
    """Return the paths that `export_embedding` writes. The projector format has a second file, for the ids."""
    vectors_path = Path(path)
    if resolve_export_format(path, format) != "projector":
        return [vectors_path]
    if str(path) in STANDARD_OUTPUT:
        raise InputError("The projector format has two files, so it cannot be written to standard output.")
    return [vectors_path, vectors_path.parent / f"{vectors_path.stem}.metadata.tsv"]


def export_embedding(
    embedding: Embedding, path: AnyPath, format: str | None = None, extra_columns: Columns | None = None
) -> list[Path]:
    """Write the vectors without loss of float32 precision, and the text `extra_columns`. Return the paths written."""
    from nrl_fast.io.results.write_table import write_lines, write_table

    format, columns = resolve_export_format(path, format), {"id": embedding.ids, **(extra_columns or {})}
    files = get_export_paths(path, format)
    _check_ids(embedding.ids, format)
    if format == "word2vec":
        if extra_columns:
            raise InputError(
                f"The word2vec format cannot store text or labels. Use a table or {get_flag('format')} projector."
            )
        with write_atomically(path) as file:
            file.write(b"%d %d\n" % embedding.vectors.shape)
            write_lines(file, to_record_batches(embedding, columns), " ")
    elif format == "projector":
        with write_files_atomically(*files) as (vectors_file, metadata_file):
            write_lines(vectors_file, to_record_batches(embedding, {}), "\t")
            metadata_file.writelines(_iter_projector_metadata(columns))
    else:
        write_table(path, to_record_batches(embedding, columns, format == "parquet-list"), format.removesuffix("-list"))
    return files


def _iter_projector_metadata(columns: Columns) -> Iterator[bytes]:
    """Yield the projector's metadata file. It has a header only if there are several columns.

    The format has no quoting, so whitespace in each cell other than the id is collapsed to single spaces.
    """
    ids, *others = columns.values()
    rows = zip(ids, *((" ".join(cell.split()) for cell in column) for column in others), strict=True)
    if others:
        yield ("\t".join(columns) + "\n").encode()
    for batch in iter_batches(rows):
        yield "\n".join([*map("\t".join, batch), ""]).encode(errors="replace")


def _check_ids(ids: Sequence[str], format: str) -> None:
    invalid_ids = filter(_INVALID_ID_PATTERNS[format].search, ids) if format in _INVALID_ID_PATTERNS else iter(())
    if (first := next(invalid_ids, None)) is not None:
        other_count = sum(1 for _ in invalid_ids)
        count_suffix = f" (and {other_count:,} more)" if other_count else ""
        raise InputError(
            f"The {format} format cannot store the white space in the id {first!r}{count_suffix}. "
            "TSV and Parquet accept any id."
        )


def to_record_batches(embedding: Embedding, columns: Columns, as_list: bool = False) -> pa.RecordBatchReader:
    """Return a reader of `columns` followed by dim_0, dim_1..., or by one list column `vector` if `as_list`.

    Batches are built lazily, so the vectors are never copied as a whole.
    """
    import pyarrow as pa

    from nrl_fast.data import arrow
    from nrl_fast.io.results.write_table import CELLS_PER_BATCH

    dimension = embedding.vectors.shape[1]
    dimension_fields = {f"dim_{column}": pa.float32() for column in range(dimension)}
    vector_fields = {"vector": pa.list_(pa.float32(), dimension)} if as_list else dimension_fields
    schema = pa.schema(dict.fromkeys(columns, arrow.STRING) | vector_fields)
    rows_per_batch = max(1, CELLS_PER_BATCH // dimension)

    def build_batch(start: int) -> pa.RecordBatch:
        block = mapped.gather_rows(embedding.vectors, np.arange(start, min(start + rows_per_batch, len(embedding))))
        cells = [arrow.from_strings(column[start : start + rows_per_batch]) for column in columns.values()]
        if as_list:
            cells.append(pa.FixedSizeListArray.from_arrays(arrow.from_numpy(block.ravel()), dimension))
        else:
            cells += map(arrow.from_numpy, block.T.copy())
        return pa.RecordBatch.from_arrays(cells, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, map(build_batch, range(0, len(embedding), rows_per_batch)))
