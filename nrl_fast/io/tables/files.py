"""The entry point for reading any table: edges, text, features, nodes and labels."""

from dataclasses import replace
from pathlib import Path

from nrl_fast.data import arrow
from nrl_fast.data.network import File
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.columnar import detect_columnar_format, read_columnar_file, read_dataset
from nrl_fast.io.tables.delimited import TextFile
from nrl_fast.io.tables.directories import list_shards
from nrl_fast.io.tables.edge_lists import read_edge_list
from nrl_fast.io.tables.graphs import read_graph_file
from nrl_fast.io.tables.json_files import read_json
from nrl_fast.io.tables.matrix import is_matrix_file
from nrl_fast.io.tables.ntriples import read_ntriples
from nrl_fast.io.tables.source import get_source_name, read_bytes, require_table_memory, to_utf8
from nrl_fast.io.tables.table import Table, from_arrow
from nrl_fast.io.tables.total_row import drop_total_row
from nrl_fast.io.tables.unsupported import reject_unsupported_format
from nrl_fast.io.tables.workbooks import is_workbook, read_workbook
from nrl_fast.io.tables.xml_graphs import is_xml
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.paths import expand_user_path

CONCATENATED_SUFFIX = " (concatenated files)"  # follows a directory's name: line numbers run across its files


def read_table(path: File, input_role: str, options: ReadOptions, known_ids: arrow.Values | None = None) -> Table:
    """Read a file, a directory of shards or standard input ("-") in any supported table format.

    `input_role` is "edges", "text", "features", "nodes" or "labels". `known_ids` are the ids in the edges, which
    disambiguate the layout of delimited text.
    """
    name = get_source_name(path)
    if is_matrix_file(path):
        raise InputError(f"{name} is a matrix, but {input_role} must be a table. A matrix can hold edges or features.")
    options = resolve_header_option(input_role, options)
    if expand_user_path(path).is_dir():
        return _read_directory(expand_user_path(path), name, input_role, options, known_ids)
    data = read_bytes(path)
    if file_format := detect_columnar_format(data):
        return from_arrow(read_columnar_file(data, name, file_format), name, file_format)
    if is_workbook(data):
        table = read_workbook(data, name, input_role, options, known_ids)
    else:
        data = decode_text(data, name, options)
        table = read_text(data, name, input_role, options, known_ids)
    return drop_total_row(table, input_role, known_ids)


def resolve_header_option(input_role: str, options: ReadOptions) -> ReadOptions:
    """Return `options` with `header` replaced by `edge_header`, if that is set and `input_role` is "edges"."""
    is_overridden = input_role == "edges" and options.edge_header is not None
    return replace(options, header=options.edge_header) if is_overridden else options


def decode_text(data: bytes, name: str, options: ReadOptions) -> bytes:
    """Return `data` as UTF-8, except XML, which declares its own encoding. Reject a known unsupported format."""
    reject_unsupported_format(data, name)
    if is_xml(data):
        return data
    text = to_utf8(data, name, options.encoding)
    reject_unsupported_format(text, name)  # the signature of a text format may have been in UTF-16
    return text


def read_text(text: bytes, name: str, input_role: str, options: ReadOptions, known_ids: arrow.Values | None) -> Table:
    if (table := read_ntriples(text, name, input_role)) is not None:
        return table
    for parse in (read_graph_file, read_json, read_edge_list):
        if (table := parse(text, name, input_role, options)) is not None:
            return table
    return TextFile(text, name, input_role, options, known_ids).read()


def _read_directory(
    directory: Path, name: str, input_role: str, options: ReadOptions, known_ids: arrow.Values | None
) -> Table:
    """Read the shards of one table, as Spark and Dask write them."""
    shards, file_format = list_shards(directory, name)
    if file_format:
        return from_arrow(read_dataset(directory, shards, name, file_format), name, f"{file_format} parts")
    require_table_memory(name, sum(shard.stat().st_size for shard in shards))
    texts = [decode_text(read_bytes(shard), str(shard), options) for shard in shards]
    text = b"".join(text.removesuffix(b"\n") + b"\n" for text in texts if text)
    table = read_text(text, name + CONCATENATED_SUFFIX, input_role, options, known_ids)
    if table.separator and table.header and len({text.partition(b"\n")[0] for text in texts if text}) > 1:
        raise make_header_mismatch_error(name)
    return table


def make_header_mismatch_error(name: str) -> InputError:
    return InputError(f"The files in {name.removesuffix(CONCATENATED_SUFFIX)} do not all start with the same header.")
