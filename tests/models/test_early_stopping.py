import numpy as np
import scipy.sparse as sp
from planted import make_planted_network

from nrl_fast.kernels.rows import allocate_table
from nrl_fast.models.mrnr.early_stopping import EarlyStopping
from nrl_fast.models.walks.partitions import Partition


def make_partition(node_count):
    network, labels = make_planted_network(node_count, edges_in_class=1)
    words = sp.csr_array(np.repeat(np.eye(4, dtype=np.float32)[labels], 4, axis=1))
    node_tables, word_tables = ([allocate_table(count, 16) for _ in range(2)] for count in words.shape)
    return Partition(network, node_tables, words, word_tables, 1, np.random.default_rng(0)), labels


def test_held_out_entries_are_not_trained_on():
    partition, _ = make_partition(2000)
    remainder = EarlyStopping(partition).partition
    edges = remainder.network.adjacency
    assert (edges != edges.T).nnz == 0 and (edges > partition.network.adjacency).nnz == 0
    assert 0.95 < edges.nnz / partition.network.adjacency.nnz < 0.97
    assert remainder.word_weights.nnz == 0.98 * partition.word_weights.nnz


def test_training_continues_only_while_held_out_entries_improve():
    partition, labels = make_partition(2000)
    early_stopping = EarlyStopping(partition)
    assert not early_stopping.should_stop()
    for table in partition.node_tables:
        table.array[np.arange(len(labels)), labels] = 1
    assert not early_stopping.should_stop()
    partition.word_tables[0].array[np.arange(16), np.arange(16) // 4] = 1
    assert not early_stopping.should_stop()
    assert early_stopping.should_stop()


def test_a_tiny_network_holds_nothing_out_and_never_stops():
    partition, _ = make_partition(100)
    early_stopping = EarlyStopping(partition)
    assert early_stopping.partition.network.adjacency is partition.network.adjacency
    assert not any(early_stopping.should_stop() for _ in range(3))
