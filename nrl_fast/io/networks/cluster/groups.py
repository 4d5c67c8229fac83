"""Groups the elements of a stored sequence by a label, so that one task can process each group."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nrl_fast.io.networks.cluster import arrays
from nrl_fast.linalg.graphs import find_in_range
from nrl_fast.runtime.array_file import ArrayFile

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster


class Groups(NamedTuple):
    """A label for each element. In group order, the elements are sorted by their label and then by their position."""

    labels: np.ndarray
    spans: list[slice]  # of positions, each for one task
    offsets: np.ndarray  # (groups, spans + 1): where each span's elements of each group start, in group order

    @classmethod
    def build(cls, cluster: Cluster, get_labels: Callable[[slice], np.ndarray], size: int, group_count: int) -> Self:
        """Call `get_labels` on the workers, for spans of `size` positions."""
        span_count = max(cluster.count_workers(), -(-size // arrays.CHUNK_SIZE))
        bounds = sorted({size * index // span_count for index in range(span_count + 1)})
        spans, file = [slice(*each) for each in pairwise(bounds)], cluster.create_file((size,), np.int32)

        def label_span(span: slice) -> np.ndarray:
            file.write_rows(span.start, labels := get_labels(span))
            return np.bincount(labels, minlength=group_count)

        counts = np.column_stack([np.zeros(group_count, np.int64), *cluster.run_tasks(label_span, spans)])
        return cls(cluster.open_file(file), spans, np.cumsum(counts).reshape(counts.shape))

    def find_positions(self, group: int) -> np.ndarray:
        return find_in_range(self.labels, (group, group + 1))

    def write_group(self, file: ArrayFile, group: int, values: np.ndarray) -> None:
        """Write the `values` of the elements of `group` to `file`, which is in group order."""
        file.write_rows(self.offsets[group, 0], values)

    def restore_order(self, cluster: Cluster, values: np.ndarray, group_offsets: np.ndarray) -> np.ndarray:
        """Return the stored `values`, which are in group order, by position, plus their group's offset."""
        result = cluster.create_file(values.shape, values.dtype)

        def restore_span(index: int) -> None:
            labels, bounds = self.labels[self.spans[index]], self.offsets[:, index : index + 2].tolist()
            restored = np.empty(len(labels), values.dtype)
            order = np.argsort(labels.astype(np.min_scalar_type(len(bounds))), kind="stable")
            restored[order] = np.concatenate([values[start:stop] for start, stop in bounds])
            result.write_rows(self.spans[index].start, restored + group_offsets[labels])

        cluster.run_tasks(restore_span, range(len(self.spans)))
        return cluster.open_file(result)
