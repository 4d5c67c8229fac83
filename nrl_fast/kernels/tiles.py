"""The small matrix products of negative sampling, tiled so that each loaded value is used in several multiply-adds.

They iterate over the columns one SIMD register at a time, so register pressure does not depend on the dimension.
`batch` is a `negative_sampling.Batch`, whose fields are looked up by name. The query of a lane is
`queries[batch.query_rows[lane]]`, and its j-th scored row is `table[batch.rows[j, lane]]`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nrl_fast.kernels.rows import BLOCK_SIZE, RowType, emit_shuffle, intrinsic

LANES = 8
_QUAD = 4  # floats in 128 bits, within which shuffles are cheap
_FLOAT, _INT, _INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FMA_FLAGS = ("contract",)


def _get_floats_per_register(context: Any) -> int:
    return 16 if "+avx512f" in context.codegen().magic_tuple()[2].split(",") else 8


class _Emitter:
    """Emits the LLVM IR of one intrinsic. A row is a pointer to its first float, and a vector is one SIMD register."""

    def __init__(self, context: Any, builder: Any, table: Any) -> None:
        self.context, self.builder, self.dimension = context, builder, BLOCK_SIZE * len(table[1])
        self.vector_type = ir.VectorType(_FLOAT, _get_floats_per_register(context))

    def get_data_pointer(self, value_type: Any, value: Any) -> Any:
        """Return the address of the first element of an array or a `Table`."""
        if not isinstance(value_type, types.Array):
            value_type, value = value_type[0], self.builder.extract_value(value, 0)
        return self.context.make_array(value_type)(self.context, self.builder, value).data

    def get_address(self, data: Any, index: Any, pointee_type: Any = None) -> Any:
        address = self.builder.gep(data, [_INDEX(index) if isinstance(index, int) else index])
        return self.builder.bitcast(address, pointee_type.as_pointer()) if pointee_type else address

    def get_row_address(self, table: Any, index: Any) -> Any:
        return self.get_address(table, self.builder.mul(self.builder.sext(index, _INDEX), _INDEX(self.dimension)))

    def load(self, row: Any, column: Any) -> Any:
        return self.builder.load(self.get_address(row, column, self.vector_type), align=4)

    def store(self, row: Any, column: Any, vector: Any) -> None:
        self.builder.store(vector, self.get_address(row, column, vector.type), align=4)

    def broadcast(self, values: Any, index: int) -> Any:
        first = self.builder.insert_element(
            self.vector_type(ir.Undefined), self.builder.load(self.get_address(values, index)), _INT(0)
        )
        return emit_shuffle(self.builder, first, first, [0] * self.vector_type.count)

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(left, right, flags=_FMA_FLAGS)

    def multiply(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(left, right, flags=_FMA_FLAGS)

    def reduce_four(self, vectors: list[Any]) -> Any:
        """Return the horizontal sums of four `vectors` as one 4-element vector.

        Two rounds of pairwise additions cost far less than four separate reductions.
        """
        size = self.vector_type.count
        even = [offset + quad + i for quad in range(0, size, _QUAD) for offset in (0, size) for i in (0, 2)]
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [
                self.add(
                    emit_shuffle(self.builder, *pair, even), emit_shuffle(self.builder, *pair, [i + 1 for i in even])
                )
                for pair in pairs
            ]
        return reduce(
            self.add,
            (
                emit_shuffle(self.builder, vectors[0], vectors[0], range(quad, quad + _QUAD))
                for quad in range(0, size, _QUAD)
            ),
        )

    @contextmanager
    def iter_columns(self) -> Iterator[Any]:
        bounds = _INDEX(0), _INDEX(self.dimension), _INDEX(self.vector_type.count)
        with cgutils.for_range_slice(self.builder, *bounds) as (column, _):
            yield column

    def emit_prefetch(self, row: Any, column: Any) -> None:
        for_write, max_locality, data_cache = _INT(1), _INT(3), _INT(1)
        args = [self.get_address(row, column, ir.IntType(8)), for_write, max_locality, data_cache]
        signature = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0"), args)


class _BatchEmitter(_Emitter):
    """Holds the addresses of each lane's query and scored rows. Index NONE maps to `batch.dummy_row`."""

    def __init__(self, context: Any, builder: Any, arg_types: Any, args: Any) -> None:
        super().__init__(context, builder, arg_types[2])
        self.field_types, self.batch = dict(zip(arg_types[0].fields, arg_types[0], strict=True)), args[0]
        self.shares_negatives = len(self.field_types["type_count_tag"]) == 1
        self.errors = self.get_field_pointer("errors")
        queries = self.get_data_pointer(arg_types[1], args[1])
        self.table = self.get_data_pointer(arg_types[2], args[2])
        dummy_row = self.get_field_pointer("dummy_row")
        query_rows, rows = self.get_field_pointer("query_rows"), self.get_field_pointer("rows")

        def get_row_or_dummy(table: Any, indices: Any, position: int) -> Any:
            index = builder.load(self.get_address(indices, position))
            return builder.select(
                builder.icmp_signed("<", index, _INT(0)), dummy_row, self.get_row_address(table, index)
            )

        self.queries = [get_row_or_dummy(queries, query_rows, lane) for lane in range(LANES)]
        self.scored = [
            [get_row_or_dummy(self.table, rows, j * LANES)] * LANES
            if j and self.shares_negatives
            else [get_row_or_dummy(self.table, rows, j * LANES + lane) for lane in range(LANES)]
            for j in range(len(self.field_types["row_count_tag"]))
        ]

    def get_field_pointer(self, name: str) -> Any:
        return self.get_data_pointer(
            self.field_types[name], self.builder.extract_value(self.batch, list(self.field_types).index(name))
        )


@intrinsic
def compute_scores(_: Any, batch: Any, queries: Any, table: Any) -> Any:
    """Set errors[j, lane] to the dot product of the lane's query and its j-th row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _BatchEmitter(context, builder, signature.args, args)
        query, scored = emitter.queries, emitter.scored
        # A tile is 4 lanes by 2 rows: 8 accumulators hide the multiply-add latency and fit in AVX2's registers.
        for lanes in (range(_QUAD), range(_QUAD, LANES)):
            for tile in (range(len(scored))[j : j + 2] for j in range(0, len(scored), 2)):
                totals = {
                    (j, i): cgutils.alloca_once(builder, emitter.vector_type, zfill=True) for j in tile for i in lanes
                }
                with emitter.iter_columns() as column:
                    for (j, lane), total in totals.items():
                        product = emitter.multiply(
                            emitter.load(query[lane], column), emitter.load(scored[j][lane], column)
                        )
                        builder.store(emitter.add(builder.load(total), product), total)
                for j in tile:
                    emitter.store(
                        emitter.errors,
                        j * LANES + lanes[0],
                        emitter.reduce_four([builder.load(totals[j, lane]) for lane in lanes]),
                    )

    return types.void(batch, queries, table), generate


@intrinsic
def apply_gradients(_: Any, batch: Any, queries: Any, table: Any, inplace: Any) -> Any:
    """Add errors[j, lane] * query to the j-th scored row of each lane, and compute each query's update.

    That update is the sum over j of errors[j, lane] * row. It is added to the query if `inplace`, and otherwise
    overwrites it. The error must be 0 wherever the row or query index is NONE.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _BatchEmitter(context, builder, signature.args, args)
        queries, scored, errors = emitter.queries, emitter.scored, emitter.errors
        prefetch_rows = [
            emitter.get_row_address(
                emitter.table, builder.load(emitter.get_address(emitter.get_field_pointer("prefetch_rows"), i))
            )
            for i in range(LANES)
        ]
        for lanes in [range(LANES)] if emitter.shares_negatives else [range(lane, lane + 1) for lane in range(LANES)]:
            with emitter.iter_columns() as column:
                negatives = [row[lanes[0]] for row in scored[1:]]
                negative_vectors, updates = [emitter.load(row, column) for row in negatives], [None] * len(negatives)
                for lane in lanes:
                    query, target = emitter.load(queries[lane], column), emitter.load(scored[0][lane], column)
                    error = emitter.broadcast(errors, lane)
                    emitter.emit_prefetch(prefetch_rows[lane], column)
                    gradient = emitter.multiply(error, target)
                    gradient = builder.select(args[3], emitter.add(query, gradient), gradient)
                    emitter.store(scored[0][lane], column, emitter.add(target, emitter.multiply(error, query)))
                    for j, negative in enumerate(negative_vectors):
                        error = emitter.broadcast(errors, (1 + j) * LANES + lane)
                        gradient = emitter.add(gradient, emitter.multiply(error, negative))
                        update = emitter.multiply(error, query)
                        updates[j] = emitter.add(updates[j], update) if updates[j] else update
                    emitter.store(queries[lane], column, gradient)
                for row, update in zip(negatives, updates, strict=True):  # reload: a row may occur twice
                    emitter.store(row, column, emitter.add(emitter.load(row, column), update))

    return types.void(batch, queries, table, types.boolean), generate


@intrinsic
def add_to_row(_: Any, table: Any, index: Any, row: Any) -> Any:
    """Add `row` to table[index], block by block. Loading all of table[index] first would spill `row` under AVX2."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _Emitter(context, builder, table)
        start = emitter.get_row_address(emitter.get_data_pointer(table, args[0]), args[1])
        for i, block in enumerate(cgutils.unpack_tuple(builder, args[2], row.block_count)):
            emitter.store(
                start,
                i * BLOCK_SIZE,
                emitter.add(builder.load(emitter.get_address(start, i * BLOCK_SIZE, block.type), align=4), block),
            )

    return types.void(table, types.int64, RowType(len(table[1]))), generate
