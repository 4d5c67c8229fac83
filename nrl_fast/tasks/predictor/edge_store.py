"""The edges of the training network, indexed by node, and their combination with the edges of later input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import ENDPOINT_COLUMNS, filter_rows, replace_endpoints
from nrl_fast.data.relations import Relation
from nrl_fast.runtime.errors import InputError


class EdgeRows(NamedTuple):
    """The edges of one relation."""

    pairs: pa.Table  # source, target and weight, without duplicates
    events: pa.Table | None  # its edge table

    @classmethod
    def from_relation(cls, relation: Relation, table: pa.Table | None, new_rows: np.ndarray | None = None) -> Self:
        """Convert `relation` and its edge table, with node i moved to `new_rows[i]`."""
        arrays = [*(rows.astype(np.int32) for rows in relation.edges.coords), relation.edges.data.astype(np.float32)]
        edges = cls(pa.table(list(map(arrow.from_numpy, arrays)), [*ENDPOINT_COLUMNS, "weight"]), table)
        return (
            edges
            if new_rows is None
            else edges.map_tables(lambda each: replace_endpoints(each, *new_rows[get_endpoints(each)]))
        )

    def map_tables(self, transform: Callable[[pa.Table], pa.Table]) -> Self:
        return type(self)(transform(self.pairs), None if self.events is None else transform(self.events))


def get_endpoints(table: pa.Table) -> np.ndarray:
    """Return the sources and the targets, of shape (2, rows)."""
    return np.array([arrow.to_numpy(table[name]) for name in ENDPOINT_COLUMNS])


class _EndpointIndex:
    """Finds the rows of a table by endpoint, in time proportional to their number."""

    def __init__(self, table: pa.Table) -> None:
        self.table, endpoints = table.combine_chunks(), get_endpoints(table).ravel()
        self.order = np.argsort(endpoints, kind="stable")
        self.sorted_endpoints = endpoints[self.order]

    def find_ranges(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = nodes.astype(self.sorted_endpoints.dtype)  # or NumPy would convert the other array
        starts = np.searchsorted(self.sorted_endpoints, nodes)
        return starts, np.searchsorted(self.sorted_endpoints, nodes, "right") - starts

    def select_incident(self, nodes: np.ndarray) -> pa.Table:
        starts, counts = self.find_ranges(nodes)
        positions = np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
        return arrow.take(self.table, np.unique(self.order[positions] % max(len(self.table), 1)))


@dataclass(frozen=True)
class StoredRelation:
    name: str
    source: str
    target: str
    directed: bool
    pairs: pa.Table
    events: pa.Table | None

    @cached_property
    def _indices(self) -> list[_EndpointIndex]:
        return [_EndpointIndex(table) for table in (self.pairs, self.events) if table is not None]

    @property
    def is_oriented(self) -> bool:
        return self.directed or self.source != self.target

    def count_edges(self, nodes: np.ndarray) -> np.ndarray:
        return self._indices[0].find_ranges(nodes)[1]

    def select_incident(self, nodes: np.ndarray) -> EdgeRows:
        """Return the edges that have an endpoint among `nodes`."""
        pairs, *events = (index.select_incident(nodes) for index in self._indices)
        return EdgeRows(pairs, events[0] if events else None)

    def to_relation(self, pairs: pa.Table, node_count: int) -> Relation:
        endpoints = get_endpoints(pairs)
        coordinates = tuple(endpoints if self.is_oriented else np.sort(endpoints, axis=0))
        edges = sp.coo_array((arrow.to_numpy(pairs["weight"]), coordinates), (node_count, node_count))
        return Relation(self.name, self.source, self.target, edges, self.directed)

    def compute_keys(self, table: pa.Table) -> np.ndarray:
        """Return a hash of each row's pair of nodes and, if the table has one, its time."""
        endpoints = get_endpoints(table).astype(np.uint64)
        first, second = endpoints if self.is_oriented else np.sort(endpoints, axis=0)
        keys = first << np.uint64(32) | second
        if "time" in table.column_names:
            keys = keys * np.uint64(0x9E3779B97F4A7C15) + arrow.to_numpy(table["time"]).view(np.uint64)
        return keys

    def merge(self, stored: EdgeRows, input_edges: EdgeRows) -> EdgeRows:
        """Return `input_edges`, and the rows of `stored` that it does not repeat."""

        def merge_tables(old: pa.Table, new: pa.Table | None) -> pa.Table:
            if new is None:
                return old
            if "time" in old.column_names and "time" not in new.column_names:
                raise InputError("The model was trained on edges with times, but these edges have none.")
            old = filter_rows(old, ~np.isin(self.compute_keys(old), self.compute_keys(new)))
            try:
                return pa.concat_tables([old, new], promote_options="permissive").select(old.column_names)
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(f"An edge column has another type than in training. {error}") from None

        events = None if stored.events is None else merge_tables(stored.events, input_edges.events)
        return EdgeRows(merge_tables(stored.pairs, input_edges.pairs), events)
