"""A numba type for a whole table row held in SIMD registers, so that kernels can be written as vector equations.

In a kernel, `load_row(table, i)` returns a row. Arithmetic is element-wise, with a row or a scalar as the left operand
and a row as the right operand. A table may hold bfloat16, which `load_row` converts to float32 and `store_row` rounds
to.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

BLOCK_SIZE = 16  # floats in a cache line, and in an AVX-512 register
# bfloat16 is the upper 16 bits of a float32: the same range, with about 3 significant digits. NumPy has no such dtype,
# so it only copies the values, as opaque 2-byte items.
BFLOAT16 = np.dtype("V2")
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR, _INT_VECTOR, _BFLOAT16_VECTOR = (ir.VectorType(item, BLOCK_SIZE) for item in (_FLOAT, _INT, ir.IntType(16)))
_PAIR_VECTOR, _UPPER_HALF = ir.VectorType(_INT, BLOCK_SIZE // 2), -(1 << 16)  # two bfloat16 in each element
_SPLIT_ORDER = [*range(0, BLOCK_SIZE, 2), *range(1, BLOCK_SIZE, 2)]
_FMA_FLAGS = ("contract",)

type Row = Any  # exists only in compiled code
intrinsic: Any = extending.intrinsic  # its own annotation counts the typing context among a call's arguments


class Table(NamedTuple):
    """A C-contiguous matrix whose column count is a multiple of `BLOCK_SIZE`: float32, or `BFLOAT16` as uint16."""

    array: np.ndarray
    # Only the length matters: it makes the dimension part of the type, so numba specialises kernels on it.
    block_count_tag: tuple[int, ...]


def get_padded_dimension(dimension: int) -> int:
    """Return `dimension` rounded up to a multiple of `BLOCK_SIZE`."""
    return -(-dimension // BLOCK_SIZE) * BLOCK_SIZE


def allocate_aligned_zeros(row_count: int, dimension: int, dtype: Any = np.float32) -> np.ndarray:
    """Return a (row_count, dimension) matrix of zeros that is aligned to a 64-byte cache line."""
    byte_count = row_count * dimension * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + 4 * BLOCK_SIZE, np.uint8)
    start = -memory.ctypes.data % (4 * BLOCK_SIZE)
    return memory[start : start + byte_count].view(dtype).reshape(row_count, dimension)


def allocate_table(row_count: int, dimension: int) -> Table:
    return as_table(allocate_aligned_zeros(row_count, get_padded_dimension(dimension)))


def pad_columns(array: np.ndarray) -> np.ndarray:
    """Return `array` if it has the memory layout of a `Table`, else a copy with zero-padded columns."""
    (row_count, dimension), dtype = array.shape, BFLOAT16 if array.dtype == BFLOAT16 else np.float32
    if dimension % BLOCK_SIZE == 0 and array.dtype == dtype and array.flags.c_contiguous and array.flags.writeable:
        return array
    result = allocate_aligned_zeros(row_count, get_padded_dimension(dimension), dtype)
    result[:, :dimension] = array
    return result


def as_table(array: np.ndarray) -> Table:
    array = pad_columns(array)
    return Table(array.view(np.uint16) if array.dtype == BFLOAT16 else array, (0,) * (array.shape[1] // BLOCK_SIZE))


def as_block_table(array: np.ndarray) -> Table:
    """Return `array` as a table with a row for each block of `BLOCK_SIZE` columns. Its type has no dimension."""
    return as_table(pad_columns(array).reshape(-1, BLOCK_SIZE))


class RowType(types.Type):
    def __init__(self, block_count: int) -> None:
        self.block_count = block_count
        super().__init__(f"Row({block_count})")


@register_model(RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: RowType) -> None:
        # An array of short vectors, because LLVM would scalarise one long vector at the phi nodes of loops.
        super().__init__(manager, row, ir.ArrayType(_VECTOR, row.block_count))


def _get_row_type(table: Any) -> RowType:
    return RowType(len(table[1]))


def _is_bfloat16(table: Any) -> bool:
    return table[0].dtype == types.uint16


def _get_block_addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the address of each block of row `args[1]` of table `args[0]`."""
    table, index = signature.args[:2]
    block_count = _get_row_type(table).block_count
    data = context.make_array(table[0])(context, builder, builder.extract_value(args[0], 0)).data
    row = context.cast(builder, args[1], index, types.int64)
    vector_type = _BFLOAT16_VECTOR if _is_bfloat16(table) else _VECTOR
    first = builder.gep(builder.bitcast(data, vector_type.as_pointer()), [builder.mul(row, row.type(block_count))])
    return [builder.gep(first, [_INT(block)]) for block in range(block_count)]


def _to_vectors(context: Any, builder: Any, value_type: Any, value: Any, block_count: int) -> list[Any]:
    """Return the blocks of a row, or a scalar broadcast to `block_count` blocks."""
    if isinstance(value_type, RowType):
        return cgutils.unpack_tuple(builder, value, block_count)
    first = builder.insert_element(
        _VECTOR(ir.Undefined), context.cast(builder, value, value_type, types.float32), _INT(0)
    )
    return [builder.shuffle_vector(first, first, ir.VectorType(_INT, BLOCK_SIZE)(None))] * block_count


def _emit_call(builder: Any, name: str, return_type: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **options)


def _emit_prefetch(builder: Any, address: Any, write: bool = False) -> None:
    max_locality, data_cache = _INT(3), _INT(1)
    byte = builder.bitcast(address, cgutils.voidptr_t)
    _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, _INT(int(write)), max_locality, data_cache)


def _emit_load(context: Any, builder: Any, signature: Any, args: Any, is_split: bool) -> Any:
    """Emit `load_row`. If `is_split`, each block has its even columns first, and then its odd columns."""
    blocks = [builder.load(address, align=2) for address in _get_block_addresses(context, builder, signature, args)]

    def decode_block(block: Any) -> Any:
        if not _is_bfloat16(signature.args[0]):
            return emit_shuffle(builder, block, block, _SPLIT_ORDER) if is_split else block
        if not is_split:
            return builder.bitcast(builder.shl(builder.zext(block, _INT_VECTOR), _INT_VECTOR(16)), _VECTOR)
        pairs = builder.bitcast(block, _PAIR_VECTOR)
        even, odd = builder.shl(pairs, _PAIR_VECTOR(16)), builder.and_(pairs, _PAIR_VECTOR(_UPPER_HALF))
        return builder.bitcast(emit_shuffle(builder, even, odd, range(BLOCK_SIZE)), _VECTOR)

    return cgutils.pack_array(builder, list(map(decode_block, blocks)))


def _emit_store(context: Any, builder: Any, signature: Any, args: Any, is_split: bool) -> None:
    """Emit `store_row`, the inverse of `_emit_load`."""

    def encode_block(block: Any) -> Any:
        if not _is_bfloat16(signature.args[0]):
            return emit_shuffle(builder, block, block, np.argsort(_SPLIT_ORDER).tolist()) if is_split else block
        rounded = builder.add(builder.bitcast(block, _INT_VECTOR), _INT_VECTOR(0x8000))
        if not is_split:
            return builder.trunc(builder.lshr(rounded, _INT_VECTOR(16)), _BFLOAT16_VECTOR)
        even, odd = (emit_shuffle(builder, rounded, rounded, half) for half in np.split(np.arange(BLOCK_SIZE), 2))
        pairs = builder.or_(builder.lshr(even, _PAIR_VECTOR(16)), builder.and_(odd, _PAIR_VECTOR(_UPPER_HALF)))
        return builder.bitcast(pairs, _BFLOAT16_VECTOR)

    for block, address in enumerate(_get_block_addresses(context, builder, signature, args)):
        builder.store(encode_block(builder.extract_value(args[2], block)), address, align=2)


def emit_shuffle(builder: Any, left: Any, right: Any, indices: Iterable[int]) -> Any:
    """Return the elements at `indices` of the concatenation of `left` and `right`."""
    mask = list(map(int, indices))
    return builder.shuffle_vector(left, right, ir.VectorType(_INT, len(mask))(mask))


@intrinsic
def load_row(_: Any, table: Any, index: Any) -> Any:
    return _get_row_type(table)(table, index), partial(_emit_load, is_split=False)


@intrinsic
def store_row(_: Any, table: Any, index: Any, row: Any) -> Any:
    return types.void(table, index, _get_row_type(table)), partial(_emit_store, is_split=False)


@intrinsic
def load_permuted_row(_: Any, table: Any, index: Any, reference: Any) -> Any:
    """Return `load_row` with its columns in the order that is fastest to load from the table `reference`.

    bfloat16 converts to float32 without a shuffle if even and odd columns are separated.
    """
    return _get_row_type(table)(table, index, reference), partial(_emit_load, is_split=_is_bfloat16(reference))


@intrinsic
def store_permuted_row(_: Any, table: Any, index: Any, row: Any, reference: Any) -> Any:
    """Store a `row` whose columns are in the order of `load_permuted_row`."""
    signature = types.void(table, index, _get_row_type(table), reference)
    return signature, partial(_emit_store, is_split=_is_bfloat16(reference))


@intrinsic
def make_zero_row(_: Any, table: Any) -> Any:
    """Return a row of zeros with the dimension of `table`."""
    row = _get_row_type(table)
    return row(table), lambda context, builder, signature, args: context.get_constant_null(row)


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, row, left.block_count) for row in args), strict=True)
        total, *products = (builder.fmul(a, b, flags=_FMA_FLAGS) for a, b in pairs)
        for product in products:
            total = builder.fadd(total, product, flags=_FMA_FLAGS)
        return _emit_call(
            builder, f"llvm.vector.reduce.fadd.v{BLOCK_SIZE}f32", _FLOAT, _FLOAT(-0.0), total, fastmath=("reassoc",)
        )

    return types.float32(left, left), generate


@intrinsic
def clip_row(_: Any, row: Any, bound: Any) -> Any:
    """Return `row` with each value clipped to [-bound, bound]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (high,) = _to_vectors(context, builder, bound, args[1], 1)
        blocks = cgutils.unpack_tuple(builder, args[0], row.block_count)
        for comparison, limit in ((">", high), ("<", builder.fneg(high))):
            blocks = [builder.select(builder.fcmp_ordered(comparison, block, limit), limit, block) for block in blocks]
        return cgutils.pack_array(builder, blocks)

    return row(row, bound), generate


def _make_row_prefetcher(write: bool) -> Any:
    @intrinsic
    def prefetch_blocks(_: Any, table: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            addresses = _get_block_addresses(context, builder, signature, args)
            for address in addresses[:: 2 if _is_bfloat16(table) else 1]:  # one for each cache line
                _emit_prefetch(builder, address, write)

        return types.void(table, index), generate

    return prefetch_blocks


# Both prefetch a row; an out-of-bounds index is harmless. The second is for a row that will be written: it also
# requests exclusive ownership of the cache lines, which saves a second round trip to the other cores.
prefetch_row, prefetch_row_for_write = _make_row_prefetcher(write=False), _make_row_prefetcher(write=True)


@intrinsic
def prefetch_item(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` of a contiguous 1-D array. An out-of-bounds index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        _emit_prefetch(builder, builder.gep(data, [args[1]]))

    return types.void(array, types.int64), generate


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    @type_callable(python_operator)
    def make_typer(_: Any) -> Any:
        def typer(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the call's
            is_compatible = left == right or isinstance(left, types.Number)
            return right if isinstance(right, RowType) and is_compatible else None

        return typer

    @lower_builtin(python_operator, RowType, RowType)
    @lower_builtin(python_operator, types.Number, RowType)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block_count = signature.return_type.block_count
        operands = (
            _to_vectors(context, builder, *operand, block_count) for operand in zip(signature.args, args, strict=True)
        )
        apply = getattr(builder, instruction)
        return cgutils.pack_array(builder, [apply(a, b, flags=_FMA_FLAGS) for a, b in zip(*operands, strict=True)])


for _name, _instruction in {"add": "fadd", "iadd": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
