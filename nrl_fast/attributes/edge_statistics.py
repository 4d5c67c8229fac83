"""Per-node statistics of the edges and of their columns.

They are vectors of shape (nodes,) by name. A value is NaN where it is undefined, such as the mean amount of a node that
receives nothing. Only the names of counts end in "degree" or "edges": `_name_statistic` extends any other that would.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.attributes.features import flatten_categories
from nrl_fast.attributes.numeric import sample_evenly
from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import ENDPOINT_COLUMNS
from nrl_fast.data.network import Network
from nrl_fast.data.relations import Relation
from nrl_fast.linalg.graphs import find_in_range
from nrl_fast.linalg.products import expand_row_indices
from nrl_fast.linalg.row_ranges import RowRange, list_partitions
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import Backend, find_storing_backend, map_vectors
from nrl_fast.runtime.threads import run_all_jobs

type Columns = dict[str, np.ndarray]

_DEGREE, _ROW_COUNT = "degree", "edges"
_MAX_RELATIONS = 8  # the largest ones get columns
_MAX_CATEGORIES = 8  # the most frequent values of a categorical edge column get columns
_SAMPLE_ROWS = 1 << 17  # of an edge table on a cluster, from which those values are selected
_BYTES_PER_VALUE = 48  # of a partition's edge tables, with the temporary copies


class _Incidence(NamedTuple):
    """The edges of one relation at one kind of endpoint: sources, targets or, if undirected, both."""

    prefix: str  # of the column names, such as "pays: incoming "
    nodes: Sequence[np.ndarray]  # for each side, the endpoint of each edge of the adjacency matrix
    table_nodes: Sequence[np.ndarray]  # for each side, the endpoint of each row of `columns`
    columns: dict[str, arrow.Values]  # of the edge table, with duplicate and negative edges

    def merge_sides(self) -> _Incidence:
        if len(self.nodes) == len(self.table_nodes) == 1:
            return self
        count = len(self.table_nodes)
        columns = {name: pa.chunked_array(count * arrow.get_chunks(values)) for name, values in self.columns.items()}
        return _Incidence(self.prefix, [np.concatenate(self.nodes)], [np.concatenate(self.table_nodes)], columns)

    def select_nodes(self, rows: RowRange) -> _Incidence:
        """Return the edges at the nodes `rows` as one side, with those nodes numbered from 0."""
        indices = [[find_in_range(side, rows) for side in sides] for sides in (self.nodes, self.table_nodes)]
        nodes, table_nodes = (
            np.concatenate(list(map(mapped.gather_rows, sides, side_indices, strict=True))) - rows[0]
            for sides, side_indices in zip((self.nodes, self.table_nodes), indices, strict=True)
        )
        columns = {
            name: pa.chunked_array(
                [chunk for rows in indices[1] for chunk in arrow.take_sorted(values, rows).chunks], values.type
            )
            for name, values in self.columns.items()
        }
        return _Incidence(self.prefix, [nodes], [table_nodes], columns)


def has_edge_statistics(network: Network) -> bool:
    """Return whether the edges have a direction or columns, so that `compute_edge_statistics` has more than degrees."""
    return network.directed or bool(network.edge_tables)


def compute_edge_statistics(network: Network, names: Collection[str] | None = None) -> Columns:
    """Summarise each node's own edges, by relation and direction.

    The columns are the degree and the number of table rows; the mean, deviation and extremes of each numeric column;
    the fraction of negative edges; and the fraction of each frequent category. Without `names`, they cover the largest
    relations. With `names`, they are those columns, so that another network gets the columns of training.
    """
    incidences = list(_list_incidences(network, names))
    if cluster := find_storing_backend(network.adjacency.indptr):
        return _summarize_on_workers(cluster, network.adjacency, incidences, names)
    return _summarize_incidences([each.merge_sides() for each in incidences], len(network.ids), names)


def select_degree_columns(statistics: Columns) -> Columns:
    return {name: values for name, values in statistics.items() if name.endswith(_DEGREE)}


def add_nodes_with_rows(mask: np.ndarray, statistics: Columns) -> np.ndarray:
    """Return the union of `mask` and the nodes that have a row in an edge table, be it a negative edge."""
    counts = [values for name, values in statistics.items() if name.endswith(_ROW_COUNT)]
    return map_vectors(lambda *vectors: np.logical_or.reduce(vectors), mask, *counts)


def list_largest_relations(network: Network, max_count: int) -> list[Relation]:
    return sorted(network.relations, key=lambda relation: -relation.edges.nnz)[:max_count]


def _list_incidences(network: Network, names: Collection[str] | None) -> Iterator[_Incidence]:
    relations = list_largest_relations(network, _MAX_RELATIONS if names is None else len(network.relations))
    for relation in relations or [Relation("", "", "", network.adjacency, network.directed)]:
        prefix = f"{relation.name}: " if relation.name else ""
        if names is not None and not any(name.startswith(prefix) for name in names):
            continue
        endpoints, weights = _list_endpoints(relation)
        table, table_endpoints, columns = network.edge_tables.get(relation.name), endpoints, {}
        if table is not None:
            table_endpoints = [arrow.to_numpy(table[name]) for name in ENDPOINT_COLUMNS]
            columns = {name: table[name] for name in table.column_names if name not in ENDPOINT_COLUMNS}
        elif any((block != 1).any() for _, block in mapped.iter_blocks(weights)):
            columns = {"weight": arrow.from_numpy(weights)}
        if relation.directed:
            for side, direction in enumerate(("outgoing ", "incoming ")):
                yield _Incidence(prefix + direction, [endpoints[side]], [table_endpoints[side]], columns)
        else:
            yield _Incidence(prefix, endpoints, table_endpoints, columns)


def _list_endpoints(relation: Relation) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """Return the sides and the weights of the edges of `relation`, which may be a whole CSR adjacency matrix.

    A stored undirected one has each edge in both directions, and so gets one side.
    """
    edges = relation.edges
    if edges.format == "csr" and find_storing_backend(edges.indptr):
        return [expand_row_indices(edges), edges.indices][: 1 + relation.directed], edges.data
    if edges.format == "csr":
        edges = edges.tocoo() if relation.directed else sp.triu(edges, format="coo")
    return edges.coords, edges.data


def _summarize_on_workers(
    cluster: Backend, graph: sp.csr_array, incidences: list[_Incidence], names: Collection[str] | None
) -> Columns:
    """Return stored statistics. Each task reads all endpoints, and the columns of its own nodes' edges."""
    template = _summarize_incidences([_sample_incidence(cluster, each) for each in incidences], 1, names)
    files = {name: cluster.create_file((graph.shape[0],), values.dtype) for name, values in template.items()}

    def summarize_partition(rows: RowRange) -> None:
        selected = [each.select_nodes(rows) for each in incidences]
        for name, values in _summarize_incidences(selected, rows[1] - rows[0], list(files)).items():
            files[name].write_rows(rows[0], values)

    value_count = sum(len(side) * (1 + len(each.columns)) for each in incidences for side in each.table_nodes)
    bytes_per_row = 8 * len(files) + _BYTES_PER_VALUE * value_count // graph.shape[0]
    cluster.run_tasks(summarize_partition, list_partitions(cluster, graph, bytes_per_row))
    return {name: cluster.open_file(file) for name, file in files.items()}


def _sample_incidence(cluster: Backend, incidence: _Incidence) -> _Incidence:
    """Return a sample of the table's rows, all at node 0, which includes a negative value of each column with one."""
    row_count, columns = len(incidence.table_nodes[0]), incidence.columns
    if not columns or not row_count:
        return incidence.select_nodes((0, 0))
    task_count = min(cluster.count_partitions(_BYTES_PER_VALUE * row_count), row_count)

    def sample_range(span: RowRange) -> dict[str, arrow.Values]:
        rows = sample_evenly(span[1] - span[0], max(1, _SAMPLE_ROWS * (span[1] - span[0]) // row_count))
        for values in filter(_is_numeric, columns.values()):
            rows = np.union1d(rows, np.flatnonzero(arrow.to_numpy(values[slice(*span)]) < 0)[:1])
        return {name: arrow.combine_chunks(arrow.take(values[slice(*span)], rows)) for name, values in columns.items()}

    spans = list(pairwise(row_count * index // task_count for index in range(task_count + 1)))
    samples = list(cluster.run_tasks(sample_range, spans))
    sampled_columns = {name: pa.chunked_array([sample[name] for sample in samples]) for name in columns}
    nodes = [np.zeros(len(next(iter(sampled_columns.values()))), np.int32)]
    return _Incidence(incidence.prefix, nodes, nodes, sampled_columns)


def _summarize_incidences(incidences: list[_Incidence], node_count: int, names: Collection[str] | None) -> Columns:
    """Return `compute_edge_statistics` for `incidences` of one side each."""
    jobs = []
    for incidence in incidences:
        jobs.append(partial(_count_edges, incidence, node_count))
        for name, column in incidence.columns.items():
            summarize = _summarize_numbers if _is_numeric(column) else _summarize_categories
            arguments = incidence.prefix + name, column, incidence.table_nodes[0], node_count, names
            jobs.append(partial(summarize, *arguments))
    columns = {name: values for result in run_all_jobs(lambda job: job(), jobs) for name, values in result.items()}
    if names is None:
        return columns
    missing_values = {name: 0 if name.endswith((_DEGREE, _ROW_COUNT)) else np.nan for name in names}
    return {name: columns.get(name, np.full(node_count, value, np.float32)) for name, value in missing_values.items()}


def _is_numeric(column: arrow.Values) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type)


def _name_statistic(name: str, statistic: str) -> str:
    """Return `name`, followed by the `statistic` in brackets if it would otherwise be taken for a count."""
    return f"{name} ({statistic})" if name.endswith((_DEGREE, _ROW_COUNT)) else name


def _count_edges(incidence: _Incidence, node_count: int) -> Columns:
    counts = {_DEGREE: incidence.nodes[0]} | ({_ROW_COUNT: incidence.table_nodes[0]} if incidence.columns else {})
    return {
        incidence.prefix + name: np.bincount(nodes, minlength=node_count).astype(np.float32)
        for name, nodes in counts.items()
    }


def _summarize_numbers(
    name: str, column: arrow.Values, nodes: np.ndarray, node_count: int, names: Collection[str] | None
) -> Columns:
    values = arrow.to_numpy(column).astype(np.float64, copy=False)
    if not (is_finite := np.isfinite(values)).all():
        values, nodes = values[is_finite], nodes[is_finite]
    counts = np.bincount(nodes, minlength=node_count)
    means = divide_counts(np.bincount(nodes, values, node_count), counts, np.float64)
    deviations = np.sqrt(
        divide_counts(np.bincount(nodes, np.square(values - means[nodes]), node_count), counts, np.float64)
    )
    columns = {_name_statistic(name, "mean"): means, f"{name} (deviation)": deviations}
    for suffix, reduce, initial in (("min", np.minimum, math.inf), ("max", np.maximum, -math.inf)):
        extremes = np.full(node_count, initial)
        reduce.at(extremes, nodes, values)
        columns[f"{name} ({suffix})"] = np.where(counts, extremes, np.nan)
    is_negative, negative_name = values < 0, f"{name} (negative fraction)"
    if is_negative.any() if names is None else negative_name in names:
        columns[negative_name] = divide_counts(np.bincount(nodes, is_negative, node_count), counts)
    return columns


def _summarize_categories(
    name: str, column: arrow.Values, nodes: np.ndarray, node_count: int, names: Collection[str] | None
) -> Columns:
    categories, rows = flatten_categories(column)
    encoded = arrow.combine_chunks(pc.dictionary_encode(categories))
    codes, counts = arrow.to_numpy(encoded.indices), np.bincount(nodes, minlength=node_count)
    labels = [_name_statistic(f"{name}={category}", "fraction") for category in encoded.dictionary.to_pylist()]
    if names is None:
        selected = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_CATEGORIES].tolist()
    else:
        selected = [code for code, label in enumerate(labels) if label in names]
    absent = {label: np.zeros(node_count) for label in names or () if label.startswith(f"{name}=")}
    found = {labels[code]: np.bincount(nodes[rows[codes == code]], minlength=node_count) for code in selected}
    return {label: divide_counts(totals, counts) for label, totals in (absent | found).items()}


def divide_counts(numerators: np.ndarray, denominators: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """Return the quotients, and NaN where the denominator is 0."""
    return (numerators / np.where(denominators, denominators, np.nan)).astype(dtype, copy=False)
