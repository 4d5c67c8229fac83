"""Reads Parquet, ORC and Arrow IPC (Feather) files, singly or as the shards of one table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.validation import check_column_count
from nrl_fast.io.tables.source import read_byte_range, require_table_memory
from nrl_fast.runtime.errors import InputError

_DATASET_FORMATS = {"Parquet": "parquet", "ORC": "orc", "Arrow": "ipc"}
_IPC_STREAM_MAGIC = b"\xff\xff\xff\xff"


def detect_columnar_format(data: bytes) -> str | None:
    """Return "Parquet", "ORC", "Arrow" or None. Text may start with PAR1 or ORC, so the last bytes count too."""
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"\0PAR1")):
        return "Parquet"
    if data.startswith(b"ORC") and data[-4:-1] == b"ORC" and data[-1] not in b"\r\n":
        return "ORC"
    return "Arrow" if data.startswith((b"ARROW1\0", _IPC_STREAM_MAGIC)) else None


def detect_file_format(file: Path) -> str | None:
    """Apply `detect_columnar_format` to the first and last 8 bytes of `file`."""
    return detect_columnar_format(read_byte_range(file, 8) + read_byte_range(file, 8, max(file.stat().st_size - 8, 0)))


@contextmanager
def convert_arrow_errors(name: str, file_format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name}: the {file_format} file is truncated or corrupt ({str(error).strip()})") from None


def read_columnar_file(data: bytes, name: str, file_format: str) -> pa.Table:
    """Read one file. `pyarrow.dataset` is not used, because it imports pandas if that is installed."""
    source = arrow.open_buffer(data)
    with convert_arrow_errors(name, file_format):
        if file_format == "Parquet":
            from pyarrow import parquet

            file = parquet.ParquetFile(source)
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            byte_count = sum(group.total_byte_size for group in groups)
            require_columnar_memory(name, byte_count, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
        elif file_format == "ORC":
            from pyarrow import orc

            file = orc.ORCFile(source)
            require_columnar_memory(name, len(data), file.nrows, len(file.schema))
            table = file.read()
        else:
            table = (pa.ipc.open_stream if data.startswith(_IPC_STREAM_MAGIC) else pa.ipc.open_file)(source).read_all()
        table.validate(full=True)
    return table


def require_columnar_memory(name: str, byte_count: int, row_count: int, column_count: int) -> None:
    check_column_count(column_count, name)
    require_table_memory(name, byte_count, row_count * min(column_count, 3))


def open_dataset(directory: Path, shards: list[Path], name: str, file_format: str) -> Any:
    """Return a `pyarrow.dataset.Dataset` of `shards`, in that order.

    Each `key=value` directory below `directory` gives a string column, unless the files have a column `key`.
    """
    from pyarrow import dataset

    paths, dataset_format = list(map(str, shards)), _DATASET_FORMATS[file_format]
    with convert_arrow_errors(name, file_format):
        fragments = dataset.dataset(paths, format=dataset_format).get_fragments()
        schema = _unify_schemas([fragment.physical_schema for fragment in fragments], name, file_format)
        components = (component for shard in shards for component in shard.relative_to(directory).parent.parts)
        keys = dict.fromkeys(component.partition("=")[0] for component in components if "=" in component)
        partition_schema = pa.schema((key, pa.string()) for key in keys if key not in schema.names)
        return dataset.dataset(
            paths,
            pa.schema([*schema, *partition_schema], schema.metadata),
            dataset_format,
            partitioning=dataset.HivePartitioning(partition_schema),
            partition_base_dir=str(directory),
        )


def _unify_schemas(schemas: list[pa.Schema], name: str, file_format: str) -> pa.Schema:
    """Return a schema that all `schemas` can be cast to. A column stays dictionary-encoded only if it is in all."""
    for schema in schemas:
        if sorted(schema.names) != sorted(schemas[0].names):
            raise InputError(
                f"The {file_format} files in {name} have different columns: {', '.join(schemas[0].names[:20])}; "
                f"and {', '.join(schema.names[:20])}. Name one of the files."
            )
    plain_names = {field.name for schema in schemas for field in schema if not pa.types.is_dictionary(field.type)}

    def decode_field(field: pa.Field) -> pa.Field:
        is_decoded = pa.types.is_dictionary(field.type) and field.name in plain_names
        dtype = field.type.value_type if is_decoded else field.type
        return field.with_type(arrow.STRING if dtype in arrow.TEXT_TYPES else dtype)

    try:
        decoded = [pa.schema(map(decode_field, schema), schema.metadata) for schema in schemas]
        return pa.unify_schemas(decoded, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The {file_format} files in {name} have incompatible column types: {error}.") from None


def read_dataset(directory: Path, shards: list[Path], name: str, file_format: str) -> pa.Table:
    dataset = open_dataset(directory, shards, name, file_format)
    with convert_arrow_errors(name, file_format):
        if file_format == "Parquet":
            byte_count = sum(group.total_byte_size for shard in dataset.get_fragments() for group in shard.row_groups)
        else:
            byte_count = sum(shard.stat().st_size for shard in shards)
        require_columnar_memory(name, byte_count, dataset.count_rows(), len(dataset.schema))
        table = dataset.to_table()
        table.validate(full=True)
    return table
