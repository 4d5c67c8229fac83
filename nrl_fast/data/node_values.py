"""Wraps node text or features in the row-block interface of a row-partitioned matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.runtime.partitioned import DistributedMatrix, stack_row_blocks


@dataclass(frozen=True, eq=False)
class NodeValues:
    """The text or the features of one row block."""

    values: Any  # a chunked array of strings, or `Features`

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.values),) if isinstance(self.values, arrow.Values) else self.values.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> NodeValues:
        if isinstance(self.values, arrow.Values | pa.Table) and not isinstance(rows, slice):
            return NodeValues(arrow.take(self.values, rows))
        return NodeValues(self.values[rows])

    def __sizeof__(self) -> int:
        """Return the approximate size in bytes, which Dask uses to decide what to spill."""
        return 2 * self.values.data.nbytes if sp.issparse(self.values) else self.values.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle Arrow values as an IPC stream in a NumPy array.

        Arrow's own pickling includes the whole parent buffer of a slice, and produces `bytes`, which the scratch
        directory does not store.
        """
        if not isinstance(self.values, arrow.Values | pa.Table):
            return NodeValues, (self.values,)
        is_text, sink = isinstance(self.values, arrow.Values), pa.BufferOutputStream()
        table = pa.table([self.values], ["text"]) if is_text else self.values
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return _deserialize_values, (np.frombuffer(sink.getvalue(), np.uint8), is_text)

    @classmethod
    def stack_row_blocks(cls, blocks: Sequence[Self]) -> Self:
        values = [block.values for block in blocks]
        if isinstance(values[0], pa.Table):
            return cls(pa.concat_tables(values, promote_options="permissive"))
        return cls(
            arrow.concatenate_strings(values) if isinstance(values[0], arrow.Values) else stack_row_blocks(values)
        )


def _deserialize_values(stream: np.ndarray, is_text: bool) -> NodeValues:
    table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
    return NodeValues(table[0] if is_text else table)


def select_rows(values: Any, rows: np.ndarray) -> Any:
    """Return the `rows` of a network's local or distributed text or features, as local values."""
    return (values if isinstance(values, DistributedMatrix) else NodeValues(values))[rows].values


def get_values(block: Any) -> Any:
    """Return the values of a `NodeValues` row block, or `block` itself if it is local text or features."""
    return block.values if isinstance(block, NodeValues) else block
