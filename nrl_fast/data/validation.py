"""Validates all input before it reaches the kernels, which check no bounds. Inputs are never modified."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.ids import canonicalize_ids, format_value
from nrl_fast.data.row_blocks import (
    MAX_WEIGHT,
    EdgeList,
    build_row_block,
    compute_row_block_bounds,
    split_by_row_block,
    stack_row_blocks,
)
from nrl_fast.data.row_blocks import MIN_WEIGHT as MIN_WEIGHT
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import MAX_ENTRIES, MAX_NODES, require_memory
from nrl_fast.runtime.threads import parallel_map_slices, run_all_jobs

_EDGES_PER_CHUNK = 1 << 18
MAX_FEATURES = 2**24  # columns of a matrix
MAX_TABLE_COLUMNS = 500_000  # each is a separate Arrow array
_BYTES_PER_COLUMN = 10_000  # peak overhead of those arrays while a table is read
INVALID_ID_PATTERN = r"^$|[\n\r]"  # NAME.ids.txt has one id per line


def check_node_count(node_count: int) -> None:
    if not 0 < node_count <= MAX_NODES:
        raise InputError(f"The network has {node_count:,} nodes; it needs between 1 and {MAX_NODES:,}.")
    require_memory(100 * node_count, f"A network of {node_count:,} nodes")


def check_column_count(column_count: int, name: str, *, are_allocated: bool = False) -> None:
    """Raise if `column_count` exceeds `MAX_TABLE_COLUMNS` or, unless the columns `are_allocated`, available memory."""
    if column_count > MAX_TABLE_COLUMNS:
        raise InputError(
            f"{name} has {column_count:,} columns; the limit for a table is {MAX_TABLE_COLUMNS:,}. "
            f"A matrix (.npy, .npz, .mtx, NumPy or SciPy) may have {MAX_FEATURES:,}."
        )
    if column_count > 10_000 and not are_allocated:
        require_memory(_BYTES_PER_COLUMN * column_count, f"Reading the {column_count:,} columns of {name}")


def validate_ids(ids: Iterable[Any]) -> list[str]:
    """Return `ids` as canonical strings. Raise `InputError` for a duplicate, an empty id or a line break."""
    canonical_ids = canonicalize_ids(ids)
    check_node_count(len(canonical_ids))
    distinct, joined = set(canonical_ids), "".join(canonical_ids)
    if len(distinct) < len(canonical_ids):
        raise InputError(f"The id {Counter(canonical_ids).most_common(1)[0][0]!r} names more than one node.")
    if "" in distinct or "\n" in joined or "\r" in joined:
        invalid_id = canonical_ids[arrow.match_regex(arrow.from_strings(canonical_ids), INVALID_ID_PATTERN).argmax()]
        raise InputError(f"The id {invalid_id!r} is empty or has a line break in it.")
    return canonical_ids


def validate_matrix(matrix: Any, name: str) -> sp.csr_array | np.ndarray:
    """Return `matrix` as a 2-D float array, or as a CSR copy with valid indices. `name` is for error messages."""
    try:
        if not sp.issparse(matrix):
            matrix = np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
            matrix = matrix.astype(np.float64) if matrix.dtype == object else matrix
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(f"it has the shape {matrix.shape} and holds {matrix.dtype}")
        if isinstance(matrix, np.ndarray):
            return matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float32)
        require_memory(8 * matrix.shape[0], f"A matrix of {matrix.shape[0]:,} rows")
        matrix = matrix.copy()  # the only call before the check, as SciPy does not check bounds either
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("its row pointers decrease")
        matrix = sp.csr_array(matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64, copy=False))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not a valid matrix of numbers: {error}.") from None
    matrix.sum_duplicates()
    return matrix


def find_invalid_weights(weights: np.ndarray) -> np.ndarray:
    """Return a mask of the `weights` that are NaN or outside [0, `MAX_WEIGHT`]."""
    return ~((weights >= 0) & (weights <= MAX_WEIGHT))


def validate_edges(matrix: Any, name: str, signed: bool | None = None) -> sp.coo_array:
    """Return the adjacency `matrix` in COO format. Raise `InputError` for a weight outside [0, `MAX_WEIGHT`].

    If `signed` is True, weights may be negative. If it is False, the error for a negative weight offers that option.
    """
    edges = sp.coo_array(validate_matrix(matrix, name))
    for entry in np.flatnonzero(find_invalid_weights(abs(edges.data) if signed else edges.data))[:1]:
        raise InputError(
            f"{name} has the weight {edges.data[entry]} in row {edges.row[entry]}, column {edges.col[entry]}. "
            f"Weights must be between 0 and {MAX_WEIGHT:g}."
            + f" To accept negative edges, pass {get_flag('signed')} (signed=True)."
            * bool(signed is False and edges.data[entry] < 0)
        )
    return edges


def build_adjacency(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, node_count: int, directed: bool
) -> sp.csr_array:
    """Build a float32 adjacency matrix of shape (`node_count`, `node_count`) from arrays with one item per edge.

    Duplicate edges are summed per direction, and an undirected edge takes the maximum of its two directions.
    Self-loops and edges of weight 0 are dropped.
    """
    if len(sources) * (1 if directed else 2) > MAX_ENTRIES:
        raise InputError(f"There are {len(sources):,} edges; the limit is {MAX_ENTRIES // (1 if directed else 2):,}.")
    require_memory(48 * len(sources), f"A network of {len(sources):,} edges")
    edges, edge_count = EdgeList(sources, targets, weights), len(sources)
    bounds = compute_row_block_bounds([edges], node_count, directed, min(1 + edge_count // _EDGES_PER_CHUNK, 64))
    chunk_entries = parallel_map_slices(
        lambda edge_slice: split_by_row_block([edges.select_edges(edge_slice)], bounds, directed),
        max(edge_count, 1),
        _EDGES_PER_CHUNK,
    )
    block_entries = dict(enumerate(zip(*chunk_entries, strict=True)))
    del chunk_entries  # so that the entries of a row block are freed once it is built
    blocks = run_all_jobs(
        lambda block: build_row_block(int(bounds[block + 1] - bounds[block]), node_count, *block_entries.pop(block)),
        list(block_entries),
    )
    return blocks[0] if len(blocks) == 1 else stack_row_blocks(blocks)


def validate_adjacency(matrix: Any, node_count: int, directed: bool) -> sp.csr_array:
    edges = validate_edges(matrix, "The adjacency matrix")
    if edges.shape != (node_count, node_count):
        raise InputError(f"The adjacency matrix has the shape {edges.shape}, but there are {node_count:,} ids.")
    return build_adjacency(edges.row, edges.col, edges.data, node_count, directed)


def validate_text(text: Any) -> pa.ChunkedArray:
    """Return `text` as an Arrow column of one string per node, with null for a missing or empty text."""
    if isinstance(text, str | bytes | dict) or not hasattr(text, "__len__"):
        raise InputError(f"text must be a list with one string for each node, not {type(text).__name__}.")
    column = to_string_column(text if isinstance(text, arrow.Values) else to_arrow_column(list(text)), "text")
    column = arrow.set_null_if_empty(column)
    return pa.chunked_array([column]) if isinstance(column, pa.Array) else column


def to_arrow_column(values: Any) -> arrow.Values:
    """Convert a list or a pandas column to Arrow. None and NaN become null, and mixed types become strings."""
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        return arrow.from_strings(values)
    if isinstance(values, list) or values.dtype == object:
        values = list(map(_unwrap_value, values))
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        return _format_values(values)


def _format_values(values: Iterable[Any]) -> arrow.Values:
    """Apply `format_value` to each value, with null for a missing value."""
    strings = list(map(format_value, values))
    is_missing = np.array([string is None for string in strings], bool)
    return arrow.set_null_where(is_missing, arrow.from_strings([string or "" for string in strings]))


def format_distinct_values(column: arrow.Values) -> arrow.Values:
    """Apply `format_value` once to each distinct value of `column`, for types whose Arrow cast differs from it."""
    if pa.types.is_floating(column.type):  # NumPy's scalars keep the precision, so a float32 0.1 gives "0.1"
        distinct, indices = np.unique(arrow.to_numpy(column), return_inverse=True)
        return arrow.take(_format_values(distinct), indices)
    encoded = arrow.combine_chunks(column).dictionary_encode()
    return _format_values(encoded.dictionary.to_pylist()).take(encoded.indices)


def _unwrap_value(value: Any) -> Any:
    """Convert a tensor to a scalar or a flat array, and a UUID to a string. Any other value is unchanged."""
    if hasattr(value, "tolist") and not isinstance(value, np.generic):
        array = value if isinstance(value, np.ndarray) else np.array(value.tolist())
        return array.ravel() if array.ndim else array.item()
    return str(value) if isinstance(value, UUID) else value


def _decode_column(column: arrow.Values) -> arrow.Values:
    """Decode a dictionary, an extension type, 16-byte UUIDs or Spark vectors. Any other column is unchanged."""
    dtype = column.type
    if pa.types.is_dictionary(dtype):  # Arrow cannot take from the string views that Polars uses
        value_type = arrow.STRING if dtype.value_type == pa.string_view() else dtype.value_type
        return column.cast(pa.dictionary(dtype.index_type, value_type)).cast(value_type)
    if isinstance(dtype, pa.BaseExtensionType):
        column = arrow.combine_chunks(column).storage
    if column.type == pa.binary(16):
        return to_arrow_column([cell and str(UUID(bytes=cell)) for cell in column.to_pylist()])
    if pa.types.is_struct(dtype) and [field.name for field in dtype] == ["type", "size", "indices", "values"]:
        return _decode_spark_vectors(arrow.combine_chunks(column))
    return column


def _decode_spark_vectors(column: pa.StructArray) -> pa.Array:
    """Convert Spark vectors to dense lists. Type 1 is dense; type 0 is sparse, with a size and indices."""
    vector_types, sizes, indices, values = column.flatten()
    is_dense = arrow.to_numpy(vector_types) == 1
    sizes = np.where(is_dense, arrow.get_list_sizes(values), arrow.to_numpy(sizes)).clip(0)
    offsets = np.append(0, np.cumsum(sizes, dtype=np.int64))
    require_memory(32 * int(offsets[-1]), "A column of Spark's vectors")
    rows = arrow.to_numpy(pc.list_parent_indices(values))
    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    positions[~is_dense[rows]] = arrow.to_numpy(pc.list_flatten(indices))
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + positions] = arrow.to_numpy(pc.list_flatten(values))
    return arrow.build_lists(arrow.from_numpy(dense), sizes)


def to_string_lists(column: arrow.Values, name: str) -> pa.Array:
    """Convert each item in a column of lists to a string."""
    return arrow.build_lists(to_string_column(pc.list_flatten(column), name), arrow.get_list_sizes(column))


def to_string_column(column: arrow.Values, name: str) -> arrow.Values:
    """Convert any column to strings. The items of a list are joined with spaces. Numbers follow `canonicalize_id`."""
    try:
        column = _decode_column(column)
        if arrow.is_list(column):
            return pc.binary_join(to_string_lists(column, name), arrow.make_scalar(" "))
        if pa.types.is_boolean(column.type) or (pa.types.is_decimal(column.type) and column.type.scale):
            return format_distinct_values(column)
        if pa.types.is_floating(column.type):  # pandas stores integers as floats if any value is missing
            values = arrow.to_numpy(column).astype(np.float64, copy=False)
            if not ((values == np.rint(values)) & (abs(values) < 2**63) | np.isnan(values)).all():
                return format_distinct_values(column)
            column = arrow.from_numpy(values, ~np.isnan(values)).cast(pa.int64())
        return column.cast(arrow.STRING)
    except pa.ArrowException:
        raise InputError(
            f"The column {name!r} holds {column.type}, which cannot be used. Leave it out with "
            f"{get_flag('drop_columns')}."
        ) from None


def validate_features(features: Any, name: str = "The feature matrix") -> sp.csr_array | np.ndarray | pa.Table:
    """Return `features` as a float matrix, or as a table of floats, strings and lists of strings.

    The shape is (nodes, features). A missing value is NaN in a matrix and null in a table.
    """
    if isinstance(features, pa.Table):
        check_column_count(features.num_columns, "The feature table", are_allocated=True)
        columns = list(
            chain.from_iterable(map(_convert_feature_column, features.column_names, features.columns, strict=True))
        )
        check_column_count(len(columns), "The feature table, with its vectors expanded,", are_allocated=True)
        features = pa.table([column for _, column in columns], [column_name for column_name, _ in columns])
    else:
        is_column = getattr(features, "ndim", 2) == 1
        features = validate_matrix(np.reshape(features, (-1, 1)) if is_column else features, name)
        values = features if isinstance(features, np.ndarray) else features.data
        if values.size:
            _require_finite(values, name)
    if features.shape[1] > MAX_FEATURES:
        raise InputError(f"The features have {features.shape[1]:,} columns; the limit is {MAX_FEATURES:,}.")
    return features


def _require_finite(values: np.ndarray, name: str) -> None:
    for extreme in (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)):
        if abs(extreme) > np.finfo(np.float32).max:
            raise InputError(f"{name} holds {extreme}, which is too large. Use NaN for a missing value.")


def _convert_feature_column(name: str, column: arrow.Values) -> list[tuple[str, arrow.Values]]:
    """Convert `column` to (name, column) pairs of floats, strings or lists of strings. Times are in seconds."""
    if pa.types.is_dictionary(column.type):  # categorical, even if the values are numbers
        return [(name, to_string_column(column, name))]
    column = _decode_column(column)
    dtype = column.type
    if arrow.is_list(column):
        return _convert_list_column(name, column)
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        column = column.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
    elif pa.types.is_duration(dtype) or pa.types.is_time(dtype):
        ticks = column.cast(pa.int64() if dtype.bit_width == 64 else pa.int32()).cast(pa.float64(), safe=False)
        column = arrow.from_numpy(arrow.to_numpy(ticks) / 1000 ** ["s", "ms", "us", "ns"].index(dtype.unit))
    numeric_checks = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
        pa.types.is_null,
    )
    if not any(is_type(column.type) for is_type in numeric_checks):
        return [(name, to_string_column(column, name))]
    column = column if dtype == pa.float32() else column.cast(pa.float64(), safe=False)
    values = arrow.to_numpy(column)
    if len(values):
        _require_finite(values, f"The feature {name!r}")
    return [(name, arrow.set_null_where(np.isnan(values), column))]


def _convert_list_column(name: str, column: arrow.Values) -> list[tuple[str, arrow.Values]]:
    """Expand numeric vectors to one column per component. Strings and variable-length integer lists are categories."""
    dtype, sizes = column.type.value_type, arrow.get_list_sizes(column)
    dimensions = np.unique(sizes[sizes > 0])
    if len(dimensions) == 1 and (
        pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_decimal(dtype)
    ):
        check_column_count(int(dimensions[0]), f"The vector feature {name!r}")
        items, starts = arrow.combine_chunks(pc.list_flatten(column)), np.cumsum(sizes.clip(0), dtype=np.int64) - sizes
        components = (arrow.take(items, np.where(sizes > 0, starts + index, -1)) for index in range(dimensions[0]))
        return [
            pair
            for index, values in enumerate(components)
            for pair in _convert_feature_column(f"{name}[{index}]", values)
        ]
    if len(dimensions) > 1 and pa.types.is_floating(dtype):
        raise InputError(
            f"The feature {name!r} holds vectors of {dimensions[0]} to {dimensions[-1]} numbers. "
            f"All must have the same dimension; or omit the column with {get_flag('drop_columns')}."
        )
    return [(name, to_string_lists(column, name))]
