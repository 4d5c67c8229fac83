"""Trains node tables on the whole network: in this process, or in one task of a cluster if they fit a worker.

Larger tables are trained in partitions, which each round draws anew. A partition is a uniform random subset of the
nodes, so its negative samples are unbiased. `partition_sampling` gives it a graph, which is sparser the more partitions
there are. So after each round, every row is averaged with its neighbours' rows in the whole graph.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import Table, as_table
from nrl_fast.kernels.sampling import AliasTables
from nrl_fast.linalg.diffusion import build_transition_matrix, normalize_adjacency
from nrl_fast.linalg.graphs import find_in_range, store_sparse_matrix, take_rows
from nrl_fast.linalg.products import accumulate_product
from nrl_fast.linalg.rowwise import as_bfloat16
from nrl_fast.linalg.sampling import draw_integers
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.models.walks.driver import Schedule
from nrl_fast.models.walks.partition_sampling import sample_partition_graph, store_alias_tables
from nrl_fast.models.walks.tables import copy_table
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import (
    Backend,
    DistributedMatrix,
    RowPartitionedMatrix,
    broadcast,
    gather,
    generate_rows,
    scatter,
    sum_vectors,
    to_memmap,
)

_BYTES_PER_COLUMN = 24  # per node: the tables and their copies
_BYTES_PER_NODE, _BYTES_PER_NONZERO = 100, 40  # a nonzero is an edge, or a word of a node
_WORD_TABLE_COPIES = 3
_MIN_PARTITION_NODES = 100
_MAX_ROUNDS = 10
_SMOOTHING_COEFFICIENTS = 0.5, 0.5, 0  # of the neighbours' mean and of the row itself, for `accumulate_product`
_SAMPLED_BYTES_PER_NODE = 1500  # in a partition: the sampled edges and the words


class TrainingTables(NamedTuple):
    node_tables: list[RowPartitionedMatrix]  # each (nodes, padded dimension)
    word_weights: RowPartitionedMatrix[sp.csr_array] | None = None  # (nodes, words)
    word_tables: list[np.ndarray] = []  # each (words, padded dimension)


class _StoredInputs(NamedTuple):
    """The network and the `TrainingTables` on a cluster. Each task reads the rows of its partition."""

    network: Network
    node_tables: list[np.ndarray]
    word_weights: sp.csr_array | None
    word_tables: list[np.ndarray]
    neighbours: AliasTables | None = None  # from which the partitions' graphs are sampled; None for one partition


class Partition(NamedTuple):
    """A subset of the nodes, or all of them, with its graph and the tables to train in place."""

    network: Network
    node_tables: list[Table]
    word_weights: sp.csr_array
    word_tables: list[Table]
    walks_per_node: int
    rng: np.random.Generator
    weight_power: float = 1.0  # exponent of the edge weights
    verbose: bool = False
    progress_range: tuple[float, float] = (0.0, 1.0)  # the overall progress before and after this round

    def slice_schedule(self, schedule: Schedule) -> Schedule:
        """Return the `progress_range` of the overall `schedule`, rescaled to [0, 1]."""
        start, stop = self.progress_range
        return lambda progress: schedule(start + progress * (stop - start))


def train_partitions(
    train: Callable[[Partition], None],
    network: Network,
    tables: TrainingTables,
    walks_per_node: int,
    rng: np.random.Generator,
    verbose: bool,
    weight_power: float = 1.0,
) -> TrainingTables:
    """Call `train` on each partition of each round, and return the trained tables. It may overwrite `tables`.

    `walks_per_node` is the total over all rounds. Walks follow the edge weights raised to `weight_power`.
    """
    if not isinstance(tables.node_tables[0], DistributedMatrix):
        node_tables = [as_table(gather(table)) for table in tables.node_tables]
        word_tables = list(map(as_table, tables.word_tables))
        train(
            Partition(
                network, node_tables, tables.word_weights, word_tables, walks_per_node, rng, weight_power, verbose
            )
        )
        return tables
    relations = tuple(relation._replace(edges=None) for relation in network.relations)  # walks need only their number
    inputs = _StoredInputs(
        Network._build_unchecked(
            adjacency=network.adjacency, directed=network.directed, kinds=broadcast(network.kinds), relations=relations
        ),
        [to_memmap(as_bfloat16(table)) for table in tables.node_tables],
        None if tables.word_weights is None else store_sparse_matrix(tables.word_weights),
        tables.word_tables,
    )
    cluster = tables.node_tables[0].cluster
    partition_count = _choose_partition_count(cluster, inputs)
    round_count = min(walks_per_node, 1 if partition_count == 1 else _MAX_ROUNDS)
    if partition_count > 1:
        edges = compress_edge_weights(network.adjacency, weight_power)
        inputs, weight_power = inputs._replace(neighbours=store_alias_tables(edges)), 1.0
        transition_matrix = build_transition_matrix(normalize_adjacency(edges))  # self-loops preserve isolated nodes
    for index in range(round_count):
        start, stop = walks_per_node * index // round_count, walks_per_node * (index + 1) // round_count
        task = partial(
            _train_partition, train, weight_power, stop - start, (start / walks_per_node, stop / walks_per_node)
        )
        inputs = _train_round(cluster, task, inputs, partition_count, rng)
        if partition_count > 1:
            inputs = inputs._replace(
                node_tables=[_smooth_table(transition_matrix, each) for each in inputs.node_tables]
            )
    return TrainingTables(list(map(scatter, inputs.node_tables)), tables.word_weights, inputs.word_tables)


def _choose_partition_count(cluster: Backend, inputs: _StoredInputs) -> int:
    """Return 1 if the tables, the words and the graph fit one worker, because partitioning is an approximation."""
    node_count, column_count = inputs.node_tables[0].shape
    nonzero_count = inputs.network.adjacency.nnz + (0 if inputs.word_weights is None else inputs.word_weights.nnz)
    byte_count = (_BYTES_PER_COLUMN * column_count + _BYTES_PER_NODE) * node_count + _BYTES_PER_NONZERO * nonzero_count
    word_bytes = _WORD_TABLE_COPIES * sum(table.nbytes for table in inputs.word_tables)
    if byte_count + word_bytes <= cluster.get_available_bytes():
        return 1
    count = cluster.count_partitions((_BYTES_PER_COLUMN * column_count + _SAMPLED_BYTES_PER_NODE) * node_count)
    return min(max(2, count), max(1, node_count // _MIN_PARTITION_NODES))


def _smooth_table(transition_matrix: sp.csr_array, table: np.ndarray) -> np.ndarray:
    rows = scatter(table)
    return to_memmap(accumulate_product(transition_matrix, rows, rows, None, _SMOOTHING_COEFFICIENTS))


def _train_round(
    cluster: Backend,
    task: Callable[..., tuple[list[np.ndarray], Any]],
    inputs: _StoredInputs,
    partition_count: int,
    rng: np.random.Generator,
) -> _StoredInputs:
    """Run `task` on each of `partition_count` random partitions, and return `inputs` with the merged tables.

    The tasks write their nodes and rows one partition after the other. A word's row becomes the mean of the partitions'
    rows, weighted by the word's total weight in each partition.
    """
    inputs, node_count = inputs._replace(word_tables=broadcast(inputs.word_tables)), len(inputs.node_tables[0])
    partition_of_node = to_memmap(draw_integers(0, partition_count, node_count, rng))
    sizes = sum_vectors(partial(np.bincount, minlength=partition_count), partition_of_node)
    offsets, partition_rngs = [0, *np.cumsum(sizes).tolist()], rng.spawn(partition_count)
    files = [cluster.create_file(table.shape, table.dtype) for table in inputs.node_tables]
    node_file = cluster.create_file((node_count,), np.int32)

    def run_partition(index: int) -> Any:
        nodes = find_in_range(partition_of_node, (index, index + 1))
        node_tables, word_result = task(inputs, nodes, partition_rngs[index])
        for file, rows in zip([node_file, *files], [nodes, *node_tables], strict=True):
            file.write_rows(offsets[index], rows)
        return word_result

    results = cluster.run_tasks(run_partition, np.flatnonzero(sizes).tolist())
    updates, total_weights = [np.zeros_like(table) for table in inputs.word_tables], np.float32(1e-30)
    for trained_tables, weights in results if inputs.word_tables else ():
        total_weights = total_weights + weights
        for update, trained, initial in zip(updates, trained_tables, inputs.word_tables, strict=True):
            update += weights * (trained - initial)
    word_tables = [table + update / total_weights for table, update in zip(inputs.word_tables, updates, strict=True)]
    restore = partial(_restore_node_order, cluster.open_file(node_file), offsets)
    node_tables = [to_memmap(generate_rows(partial(restore, cluster.open_file(file)), node_count)) for file in files]
    return inputs._replace(node_tables=node_tables, word_tables=word_tables)


def _restore_node_order(nodes: np.ndarray, offsets: list[int], table: np.ndarray, rows: slice) -> np.ndarray:
    """Return the rows of the nodes `rows`. Row i of `table` is that of `nodes[i]`, sorted between `offsets`."""
    block = np.empty((rows.stop - rows.start, table.shape[1]), table.dtype)
    for start, stop in pairwise(offsets):
        first, last = start + np.searchsorted(nodes[start:stop], np.array([rows.start, rows.stop], nodes.dtype))
        block[nodes[first:last] - rows.start] = table[first:last]
    return block


def _train_partition(
    train: Callable[[Partition], None],
    weight_power: float,
    walks_per_node: int,
    progress_range: tuple[float, float],
    inputs: _StoredInputs,
    nodes: np.ndarray,
    rng: np.random.Generator,
) -> tuple[list[np.ndarray], Any]:
    """Train the rows of `nodes`, and return (bfloat16 node tables, (word tables, total weight of each word))."""
    node_types = None if inputs.network.kinds is None else mapped.gather_rows(inputs.network.kinds, nodes)
    edges = inputs.network.adjacency
    if inputs.neighbours is not None:
        edges = sample_partition_graph(inputs.neighbours, nodes, rng)
        edges = edges if inputs.network.directed else edges + edges.T
        mapped.release_pages(inputs.neighbours.slots)
    word_weights = None if inputs.word_weights is None else take_rows(inputs.word_weights, nodes)
    node_arrays = [copy_table(mapped.gather_rows(table, nodes)) for table in inputs.node_tables]
    word_arrays = list(map(copy_table, inputs.word_tables))
    train(
        Partition(
            inputs.network._replace_unchecked(adjacency=edges, kinds=node_types),
            list(map(as_table, node_arrays)),
            word_weights,
            list(map(as_table, word_arrays)),
            walks_per_node,
            rng,
            weight_power,
            progress_range=progress_range,
        )
    )
    word_totals = None if word_weights is None else word_weights.sum(axis=0)[:, None]
    return list(map(as_bfloat16, node_arrays)), (word_arrays, word_totals)
