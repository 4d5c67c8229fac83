"""Splits a large table into chunks that can be read independently.

Each chunk after the first is parsed with a copy of the table's head (its first `HEAD_ROWS` rows) prepended. Detection
uses only the first rows, so it gives the same separator, header and types for every chunk.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.network import File
from nrl_fast.data.node_values import NodeValues
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables import columnar, files
from nrl_fast.io.tables.delimited import MAX_CELL_BYTES
from nrl_fast.io.tables.directories import list_shards
from nrl_fast.io.tables.graphs import detect_graph_format
from nrl_fast.io.tables.json_files import is_json
from nrl_fast.io.tables.matrix import is_matrix_file
from nrl_fast.io.tables.source import (
    count_bytes,
    detect_compression,
    get_source_name,
    read_byte_range,
    read_bytes,
    to_utf8,
)
from nrl_fast.io.tables.table import Table, from_arrow
from nrl_fast.io.tables.total_row import may_end_with_total_row
from nrl_fast.io.tables.xml_graphs import is_xml
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.paths import expand_user_path

CHUNK_BYTES = 8 << 20
HEAD_ROWS = 2000  # twice the sample size of detection, to allow for comments
_COMPRESSION_RATIO = 4


def read_first_chunk(path: File, input_role: str, options: ReadOptions, known_ids: arrow.Values | None = None) -> Table:
    """Read the first chunk of a table and set its `chunks`, or the whole table if it is small or cannot be split."""
    file, name = expand_user_path(path), get_source_name(path)
    first_chunk = None
    if file.is_dir():
        shards, file_format = list_shards(file.resolve(), name)
        if file_format == "Parquet":
            first_chunk = _read_first_parquet_chunk(file.resolve(), shards, name, "Parquet parts")
        elif file_format is None:
            first_chunk = _read_first_text_chunk(
                shards, name + files.CONCATENATED_SUFFIX, input_role, options, known_ids
            )
    elif path != "-" and file.is_file() and not is_matrix_file(path):
        if (file_format := columnar.detect_file_format(file)) == "Parquet":
            first_chunk = _read_first_parquet_chunk(file.resolve().parent, [file.resolve()], name, "Parquet")
        elif file_format is None and not detect_compression(read_byte_range(file)) and not may_end_with_total_row(file):
            first_chunk = _read_first_text_chunk([file], name, input_role, options, known_ids)
    return files.read_table(path, input_role, options, known_ids) if first_chunk is None else first_chunk


def group_by_size[Item](items: Sequence[Item], sizes: Sequence[int], target_size: int) -> list[list[Item]]:
    """Group consecutive `items` so that the `sizes` in each batch but the last sum to at least `target_size` / 2."""
    batches: list[list[Item]] = []
    total = target_size
    for item, size in zip(items, sizes, strict=True):
        if 2 * total >= target_size:
            batches, total = [*batches, []], 0
        batches[-1].append(item)
        total += size
    return batches


class _ByteRange(NamedTuple):
    """A byte range of a text file that contains whole records. A compressed file is a single range."""

    file: Path
    start: int
    size: int
    is_compressed: bool = False

    def read(self) -> bytes:
        data = read_bytes(self.file) if self.is_compressed else read_byte_range(self.file, self.size, self.start)
        return data if self.start else data.removeprefix(codecs.BOM_UTF8)


@dataclass(frozen=True)
class TextChunks:
    name: str
    input_role: str
    options: ReadOptions
    batches: list[list[_ByteRange]]
    head: bytes
    layout: str
    header_line: bytes | None  # every shard must start with it

    def __len__(self) -> int:
        return len(self.batches)

    def read_head(self) -> Table:
        return self._parse(self.head)

    def read(self, chunk_index: int) -> Table:
        table = self._parse(
            self.head * bool(chunk_index) + _read_batch(self.batches[chunk_index], self.name, self.header_line)
        )
        if table.layout != self.layout:
            raise InputError(
                f"{self.name} starts as a table that is {self.layout}, "
                f"but a later chunk appears to be {table.layout}. "
                f"Specify {get_flag('separator')}, and {get_flag('header')} or {get_flag('header', False)}."
            )
        return table

    def compute_location_offset(self, chunk_index: int) -> int:
        """Return the offset from a line number in the chunk `chunk_index` to the line number in the file."""
        preceding_lines = sum(count_bytes(_read_batch(batch, self.name, None)) for batch in self.batches[:chunk_index])
        return preceding_lines - count_bytes(self.head) * bool(chunk_index)

    def _parse(self, data: bytes) -> Table:
        return files.read_text(
            to_utf8(data, self.name, self.options.encoding), self.name, self.input_role, self.options, None
        )


def _read_batch(batch: list[_ByteRange], name: str, header_line: bytes | None) -> bytes:
    texts = [(byte_range, text) for byte_range in batch if (text := byte_range.read())]
    if header_line is not None and any(
        not byte_range.start and _get_first_line(text) != header_line for byte_range, text in texts
    ):
        raise files.make_header_mismatch_error(name)
    # Only shards get a final line feed: in a single file, its absence is evidence of truncation.
    is_sharded = name.endswith(files.CONCATENATED_SUFFIX)
    return b"".join(text + b"\n" if is_sharded and not text.endswith(b"\n") else text for _, text in texts)


def _get_first_line(text: bytes) -> bytes:
    return text[: text.find(b"\n") + 1 or None].rstrip(b"\r\n")


def _read_first_text_chunk(
    shards: list[Path], name: str, input_role: str, options: ReadOptions, known_ids: arrow.Values | None
) -> Table | None:
    if options.adjacency_matrix or not _is_line_delimited(read_byte_range(shards[0]), input_role):
        return None
    options = files.resolve_header_option(input_role, options)
    ranges = [byte_range for shard in shards for byte_range in _split_text(shard.resolve(), options.separator)]
    batches = group_by_size(
        ranges,
        [byte_range.size * (_COMPRESSION_RATIO if byte_range.is_compressed else 1) for byte_range in ranges],
        CHUNK_BYTES,
    )
    if len(batches) < 2 or not _is_line_delimited((data := _read_batch(batches[0], name, None))[:4000], input_role):
        return None
    if read_byte_range(shards[0]).startswith(codecs.BOM_UTF8):  # a byte-order mark overrides `encoding`
        options = replace(options, encoding=None)
    first_chunk = files.read_text(files.decode_text(data, name, options), name, input_role, options, known_ids)
    if (
        input_role == "edges"
        and first_chunk.header
        and set(first_chunk.sample_cells(0, 1)) & set(first_chunk.header[1:])
    ):
        return None  # an adjacency matrix
    if known_ids is not None:  # workers have no `known_ids`, so pass them the detected separator and header
        options = replace(
            options, separator=first_chunk.separator, header=options.header if first_chunk.header else False
        )
    first_lines = re.match(rb"(?:[^\n]*+\n){0,%d}" % HEAD_ROWS, data)
    assert first_lines is not None
    head = data[: _find_last_record_end(first_lines[0], options.separator)] or data
    header_line = _get_first_line(data) if first_chunk.header and first_chunk.separator else None
    return replace(
        first_chunk, chunks=TextChunks(name, input_role, options, batches, head, first_chunk.layout, header_line)
    )


def _is_line_delimited(prefix: bytes, input_role: str) -> bool:
    """Return whether a file that starts with `prefix` can be split at line feeds.

    Workbooks, UTF-16, JSON and graph files cannot, nor word2vec text, which is detected by its total line count.
    """
    if detect_compression(prefix):
        return True
    text = prefix.removeprefix(codecs.BOM_UTF8)
    is_word2vec = input_role == "features" and re.match(rb"\d+ \d+\s*\n", text)
    is_document = is_json(text) or is_xml(text) or detect_graph_format(text)
    return not (b"\0" in text or is_document or is_word2vec or re.search(rb"\r[^\n]", text))


def _split_text(file: Path, separator: str | None) -> Iterator[_ByteRange]:
    start, size = 0, file.stat().st_size
    if detect_compression(read_byte_range(file)):
        yield _ByteRange(file, 0, size, is_compressed=True)
        return
    read_size = CHUNK_BYTES
    while size - start > read_size:
        data = read_byte_range(file, read_size, start)
        # A quote that is still open after `MAX_CELL_BYTES` is literal text.
        end = _find_last_record_end(data, separator) or (data.rfind(b"\n") + 1 if read_size > MAX_CELL_BYTES else 0)
        if end:
            yield _ByteRange(file, start, end)
        start, read_size = start + end, CHUNK_BYTES if end else 2 * read_size
    yield _ByteRange(file, start, size - start)


def _find_last_record_end(data: bytes, separator: str | None) -> int:
    """Return the offset after the last line feed that cannot be in a quoted cell, or 0. `data` starts with a record."""
    if b'"' not in data:
        return data.rfind(b"\n") + 1
    separators = rb"\t,;|: \r\n" + re.escape((separator or "").encode())
    # An opening quote and the cell's content, with quotes escaped by doubling or else with a backslash.
    open_quote = rb'(?<![^%s])"(?:[^"]*+(?:""[^"]*+)*+|(?:[^"\\]++|\\[\s\S]?)*+)' % separators
    records = re.match(rb'(?:(?:[^"\n]++|%s"(?=[%s])|(?!%s"?\Z)")*+\n)*+' % (open_quote, separators, open_quote), data)
    return records.end() if records else 0


class _RowGroup(NamedTuple):
    path: str
    partition: Any  # the `pyarrow.dataset.Expression` that gives the values of the partition columns
    group_index: int
    row_count: int
    byte_count: int


@dataclass(frozen=True)
class ParquetChunks:
    name: str
    layout: str
    schema: pa.Schema
    batches: list[list[_RowGroup]]
    head: NodeValues | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def read_head(self) -> Table:
        assert self.head is not None
        return from_arrow(self.head.values, self.name, self.layout)

    def read(self, chunk_index: int) -> Table:
        return from_arrow(self.read_columns(chunk_index), self.name, self.layout)

    def read_columns(self, chunk_index: int) -> pa.Table:
        from pyarrow import dataset, fs

        tables = [self.head.values] if chunk_index and self.head else []
        for path, partition, group_index, row_count, byte_count in self.batches[chunk_index]:
            columnar.require_columnar_memory(path, byte_count, row_count, len(self.schema))
            with columnar.convert_arrow_errors(path, "Parquet"):
                fragment = dataset.ParquetFileFormat().make_fragment(
                    path, fs.LocalFileSystem(), partition, [group_index]
                )
                tables.append(fragment.to_table(self.schema))
                tables[-1].validate(full=True)
        return pa.concat_tables(tables)

    def compute_location_offset(self, chunk_index: int) -> int:
        """Return the offset from a row number in the chunk `chunk_index` to the row number in the table."""
        preceding_rows = sum(group.row_count for batch in self.batches[:chunk_index] for group in batch)
        return preceding_rows - len(self.read_head()) * bool(chunk_index)


def _read_first_parquet_chunk(directory: Path, shards: list[Path], name: str, layout: str) -> Table | None:
    dataset = columnar.open_dataset(directory, shards, name, "Parquet")
    index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    if any(isinstance(level, dict) and level["name"] is not None for level in index):  # a RangeIndex over all rows
        return None
    groups = [
        _RowGroup(shard.path, shard.partition_expression, group.id, group.num_rows, group.total_byte_size)
        for shard in dataset.get_fragments()
        for group in shard.row_groups
    ]
    sizes = [max(group.byte_count, 4 * group.row_count * len(dataset.schema)) for group in groups]
    chunks = ParquetChunks(name, layout, dataset.schema, group_by_size(groups, sizes, CHUNK_BYTES))
    if len(chunks) < 2:
        return None
    columns = chunks.read_columns(0)
    return replace(from_arrow(columns, name, layout), chunks=replace(chunks, head=NodeValues(columns[:HEAD_ROWS])))
