"""Events: the predicted edges one by one, with their times and relations, and each node's history of them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import filter_rows, get_edge_list, get_weight_type
from nrl_fast.data.network import Network
from nrl_fast.linalg.pairs import expand_entries, find_entry_indices
from nrl_fast.runtime.errors import InputError


class Events(NamedTuple):
    """Arrays with an element per event, in order of time and then of input."""

    sources: np.ndarray
    targets: np.ndarray
    relations: np.ndarray  # indices into `Roles.relations`; its length for an event of none of them
    times: np.ndarray  # float64; NaN for an event without a time, which sorts last
    time_type: str  # "number" or "date"; empty if no event has a time

    @classmethod
    def from_network(cls, network: Network, names: Sequence[str]) -> Self:
        """Return the events of the relations `names`. They have times only if all relations have one type of time."""
        relations = {relation.name: relation.edges for relation in network.relations} or {
            "": network.adjacency.tocoo() if network.directed else sp.triu(network.adjacency, format="coo")
        }
        present = [name for name in names if name in relations]
        tables = {name: _select_edge_rows(network.edge_tables[name]) for name in network.edge_tables.keys() & present}
        time_types = {_get_time_type(tables.get(name)) for name in present}
        time_type = time_types.pop() if len(time_types) == 1 else ""
        columns, times = [np.empty((3, 0), np.int32)], [np.empty(0)]
        for index, name in enumerate(names):
            if name in relations:
                sources, targets = get_edge_list(tables[name])[:2] if name in tables else relations[name].coords
                columns.append(np.array([sources, targets, np.full(len(sources), index)], np.int32))
                times.append(_to_floats(tables[name]["time"]) if time_type else np.full(len(sources), np.nan))
        sources, targets, indices = np.hstack(columns)
        return cls(sources, targets, indices, np.concatenate(times), time_type).sort_by_time()

    def select(self, indices: np.ndarray) -> Self:
        sources, targets, relations, times = (column[indices] for column in self[:-1])
        return type(self)(sources, targets, relations, times, self.time_type)

    def sort_by_time(self) -> Self:
        return self.select(np.argsort(self.times, kind="stable"))

    def drop_times(self) -> Self:
        return self._replace(times=np.full(len(self.times), np.nan), time_type="")

    def map_nodes(self, rows: np.ndarray) -> Self:
        """Return the events with node i moved to `rows[i]`."""
        return self._replace(sources=rows[self.sources].astype(np.int32), targets=rows[self.targets].astype(np.int32))

    def merge(self, added: Self) -> Self:
        """Return these events and `added`, in order of time."""
        sources, targets, relations, times = map(np.concatenate, zip(self[:-1], added[:-1], strict=True))
        return type(self)(sources, targets, relations, times, self.time_type).sort_by_time()

    def align_times(self, added: Self, previous: Self | None) -> Self:
        """Return `added` with the type of time of these events. A missing time is the latest here or in `previous`."""
        if not self.time_type:
            return added.drop_times()
        if added.time_type not in ("", self.time_type):
            raise InputError(
                f"The times of the new edges are {added.time_type}s, but the model's are {self.time_type}s."
            )
        now = (previous or self).times[-1:].max(initial=self.times[-1])
        return added._replace(times=np.nan_to_num(added.times, nan=now), time_type=self.time_type)


class History(NamedTuple):
    """The events of each of some nodes in CSR layout, oldest first."""

    indptr: np.ndarray
    neighbours: np.ndarray  # the other endpoint
    types: np.ndarray  # 2 * relation, plus 1 if the node is the target and the relation is not symmetric
    is_outgoing: np.ndarray  # whether the node is the source, or the relation is undirected
    times: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The row of each entry."""
        return expand_entries(self.indptr)

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return the histories of `rows`. That of NONE is empty."""
        indptr, entries = find_entry_indices(self.indptr, rows)
        return type(self)(indptr, *(column[entries] for column in self[1:]))

    def select(self, mask: np.ndarray) -> Self:
        indptr = np.append(np.int32(0), mask.cumsum(dtype=np.int32))[self.indptr]
        return type(self)(indptr, *(column[mask] for column in self[1:]))

    def merge(self, added: Self) -> Self:
        """Return the union with `added`, which has the same rows."""
        order = np.lexsort((np.append(self.times, added.times), np.append(self.owners, added.owners)))
        columns = (np.append(*pair)[order] for pair in zip(self[1:], added[1:], strict=True))
        return type(self)(self.indptr + added.indptr, *columns)

    def count_later_entries(self) -> np.ndarray:
        """Return for each entry how many follow it in its row."""
        return self.indptr[1:][self.owners] - 1 - np.arange(len(self.neighbours), dtype=np.int32)


def list_table_names(network: Network, relation: str | None) -> list[str]:
    """Return the keys in `network.edge_tables` that the predicted `relation` can have. None stands for all."""
    names = [each.name for each in network.relations] or [""]
    return names if relation is None or not network.relations else [relation]


def find_dislikes(network: Network, names: Sequence[str]) -> sp.csr_array:
    """Return a binary matrix of the pairs whose last row is negative, or whose weights add up to less than 0.

    Ratings replace each other, so only the last one counts.
    """
    pairs = [np.empty((2, 0), np.int32)]
    for table in (network.edge_tables[name] for name in names if name in network.edge_tables):
        sources, targets, weights = get_edge_list(table)
        if weights is None or not (weights < 0).any():
            continue
        keys = sources.astype(np.int64) << 32 | targets
        order = np.lexsort([_to_floats(table["time"]), keys] if _get_time_type(table) else [keys])
        last_indices = np.flatnonzero(np.diff(keys[order], append=-1))
        is_disliked = weights[order[last_indices]] < 0
        if get_weight_type(table) != "rating":
            is_disliked |= np.add.reduceat(weights[order], np.append(0, last_indices[:-1] + 1)) < 0
        pairs.append(np.array([sources, targets], np.int32)[:, order[last_indices[is_disliked]]])
    rows, columns = np.hstack(pairs)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), network.adjacency.shape).sign()


def compute_repeat_fraction(network: Network, names: Sequence[str]) -> float:
    """Return the fraction of the events that repeat a pair. A count is that many events; ratings never repeat."""
    event_count = pair_count = 0
    for table in (_select_edge_rows(network.edge_tables[name]) for name in names if name in network.edge_tables):
        (sources, targets, weights), weight_type = get_edge_list(table), get_weight_type(table)
        distinct_count = len(np.unique(sources.astype(np.int64) << 32 | targets, sorted=True))
        row_count = np.ceil(weights).sum() if weight_type == "count" and weights is not None else len(table)
        event_count += distinct_count if weight_type == "rating" else row_count
        pair_count += distinct_count
    return float(1 - pair_count / event_count) if event_count else 0.0


def _select_edge_rows(table: pa.Table) -> pa.Table:
    """Return the rows that are neither self-loops nor have a weight of 0 or less."""
    sources, targets, weights = get_edge_list(table)
    is_positive = weights is None or get_weight_type(table) == "distance" or weights > 0
    return filter_rows(table, (sources != targets) & is_positive)


def _get_time_type(table: pa.Table | None) -> str:
    if table is None or "time" not in table.column_names:
        return ""
    return "date" if pa.types.is_timestamp(table["time"].type) else "number"


def _to_floats(times: pa.ChunkedArray) -> np.ndarray:
    return arrow.to_numpy(times).astype(np.float64)
