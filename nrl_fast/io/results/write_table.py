"""The table writer. TSV and Parquet preserve every cell, and CSV is escaped against spreadsheet formula injection."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.io.results.output import AnyPath, write_atomically
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.threads import count_usable_cores, open_thread_pool, run_jobs

SUFFIXES = {".tsv": "tsv", ".csv": "csv", ".parquet": "parquet", ".txt": "tsv", ".out": "tsv", "": "tsv"}
CELLS_PER_BATCH = 2**20  # bounds memory use and Ctrl-C latency
_FORMULA_PREFIX = r"[=+\-@＝＋－＠﹦﹢﹣﹫]"  # East Asian spreadsheets also accept the fullwidth and small forms
# A formula that already starts with apostrophes is escaped too, so that distinct ids stay distinct.
_FORMULA_PATTERN = rf"""^[\s\p{{Z}}'"]*{_FORMULA_PREFIX}"""
_INNER_FORMULA_PATTERN = rf"""([;\t\r\n])([\p{{Z}}'"]*{_FORMULA_PREFIX})"""
_NUMBER_PATTERN = r"^[+\-]?\d+(\.\d+)?$"


def get_table_format(path: AnyPath) -> str:
    """Return the table format that the suffix of `path` implies."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot write a table as {suffix}: end {path} in .tsv, .csv or .parquet.")
    return SUFFIXES[suffix]


def write_table(path: AnyPath, table: Mapping[str, Any] | pa.RecordBatchReader, format: str | None = None) -> None:
    """Write a header and `table`: either named columns (lists of strings, or arrays) or a stream of record batches."""
    format = format or get_table_format(path)
    if isinstance(table, Mapping):
        table = _to_table(table).to_reader(CELLS_PER_BATCH // len(table))
    with write_atomically(path) as file:
        if format == "parquet":
            _write_parquet(file, table)
            return
        separator, escape_cells = (",", _escape_csv_cells) if format == "csv" else ("\t", _escape_tsv_cells)
        if format == "csv":
            file.write(codecs.BOM_UTF8)  # without it, Excel misdecodes non-ASCII text
        file.write(f"{separator.join(escape_cells(arrow.from_strings(table.schema.names)).to_pylist())}\n".encode())
        write_lines(file, table, separator, escape_cells)


def stream_column_blocks(blocks: Iterator[Mapping[str, Any]]) -> pa.RecordBatchReader:
    """Return a stream for `write_table` of at least one block of named columns. Only the first is computed now."""
    first = _to_table(next(blocks))
    tables = chain([first], map(_to_table, blocks))
    batches = (batch for table in tables for batch in table.to_batches(max(1, CELLS_PER_BATCH // table.num_columns)))
    return pa.RecordBatchReader.from_batches(first.schema, batches)


def _to_table(columns: Mapping[str, Any]) -> pa.Table:
    converters: dict[type, Callable] = {np.ndarray: arrow.from_numpy, list: arrow.from_strings}
    arrays = [converters.get(type(column), arrow.combine_chunks)(column) for column in columns.values()]
    return pa.Table.from_arrays(arrays, list(columns))


def write_lines(
    file: BinaryIO,
    batches: Iterable[pa.RecordBatch],
    separator: str,
    escape_cells: Callable[[pa.Array], pa.Array] = lambda text: text,
) -> None:
    """Write one line per row. Numbers use their shortest round-trip form, and strings go through `escape_cells`.

    Arrow's CSV writer is not used because it quotes either every string or none, and ids must stay unchanged where
    possible.
    """
    delimiter, newline, empty = arrow.from_strings([separator, "\n", ""])

    def encode_lines(batch: pa.RecordBatch) -> pa.Buffer:
        cells = [
            escape_cells(column) if column.type == arrow.STRING else column.cast(arrow.STRING)
            for column in batch.columns
        ]
        cells[-1] = pc.binary_join_element_wise(cells[-1], newline, empty)
        joined = pc.binary_join_element_wise(*cells, delimiter)
        return joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()]

    nonempty_batches: Iterator[pa.RecordBatch] = (batch for batch in batches if batch.num_rows)
    with open_thread_pool(None):
        while batch_group := list(islice(nonempty_batches, count_usable_cores())):
            for block in run_jobs(encode_lines, batch_group):
                file.write(block)


def _write_parquet(file: BinaryIO, batches: pa.RecordBatchReader) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, batches.schema, use_dictionary=False) as writer:
        buffered: list[pa.RecordBatch] = []  # small row groups would make the file slow to read
        buffered_bytes = 0
        for batch in batches:
            buffered.append(batch)
            buffered_bytes += batch.nbytes
            if buffered_bytes > 2**24:
                writer.write_table(pa.Table.from_batches(buffered))
                buffered, buffered_bytes = [], 0
        writer.write_table(pa.Table.from_batches(buffered, batches.schema))


def _escape_tsv_cells(text: pa.Array) -> pa.Array:
    return _quote_cells(text, r'[\t\r\n"]')


def _escape_csv_cells(text: pa.Array) -> pa.Array:
    """Prefix each formula with an apostrophe, so that a spreadsheet treats it as text, and quote where needed.

    A spreadsheet that splits at semicolons or tabs ignores the quotes, so a formula after one is also prefixed.
    """
    text = pc.replace_substring_regex(text, _INNER_FORMULA_PATTERN, r"\1'\2")
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA_PATTERN), pc.match_substring_regex(text, _NUMBER_PATTERN)
    )
    return _quote_cells(pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text), r'[,;\t\r\n"]')


def _quote_cells(text: pa.Array, special_pattern: str) -> pa.Array:
    """Quote the cells that match `special_pattern`, doubling any quotes inside them."""
    quote, empty = arrow.from_strings(['"', ""])
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(text, '"', '""'), quote, empty)
    return pc.if_else(pc.match_substring_regex(text, special_pattern), quoted, text)
