"""The methods on a Dask client in this process, against the same in memory."""

import gc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from distributed import Client, Future
from planted import compute_ridge_accuracy, make_planted_network

from nrl_fast import DANRL, MRNR, DeepWalk, InputError, Network, Recommender, load_model
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.sampling import build_alias_tables
from nrl_fast.kernels.walks import draw_walks
from nrl_fast.linalg.diffusion import normalize_adjacency
from nrl_fast.models.walks.partition_sampling import sample_partition_graph
from nrl_fast.runtime.cluster.jobs import Cluster

pytestmark = pytest.mark.slow

SMALL = {"n_components": 24, "random_state": 0, "n_jobs": 1}
NETWORK, LABELS = make_planted_network(node_count=1200)


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        yield client


@pytest.fixture(autouse=True)
def few_tasks(monkeypatch):
    """Three blocks, and one held-out split: each task takes milliseconds, however small it is."""
    monkeypatch.setattr("nrl_fast.runtime.cluster.jobs._MIN_BLOCK_ROWS", 400)
    monkeypatch.setattr("nrl_fast.models.tuning.held_out._MAX_SPLITS", 1)


@pytest.fixture
def force_partitioning(monkeypatch):
    """Make the tables appear too large for one worker."""
    monkeypatch.setattr("nrl_fast.models.walks.partitions._choose_partition_count", lambda *_: 8)


@pytest.fixture
def leaked_futures(monkeypatch):
    """Disable the garbage collector, and list the futures that only reference cycles keep alive at the end of a fit."""
    futures, release_results = [], Cluster.release_results

    def collect_and_release(cluster):
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        futures.extend(each.key for each in gc.garbage if type(each) is Future)
        gc.garbage.clear()
        release_results(cluster)

    monkeypatch.setattr(Cluster, "release_results", collect_and_release)
    monkeypatch.setattr("nrl_fast.runtime.cluster.monitor._POLL_SECONDS", 0.05)  # so that some steps outlast a poll
    gc.collect()
    gc.disable()
    yield futures
    gc.enable()


def build_with_missing_text():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1200, 3)) + np.eye(4)[LABELS, :3]
    text = [text if rng.random() < 0.6 else None for text in NETWORK.text.to_pylist()]
    return replace(NETWORK, text=text, features=features)


def build_with_weights_and_embedding():
    rng = np.random.default_rng(0)
    edges = sp.triu(NETWORK.adjacency).tocoo()
    edges.data = np.ceil(rng.pareto(1, edges.nnz) + 1e-9)
    return Network(NETWORK.ids, edges, features=rng.normal(size=(4, 40))[LABELS] + 4 * rng.normal(size=(1200, 40)))


def with_kinds():
    sources, targets = sp.triu(NETWORK.adjacency).nonzero()
    papers = np.arange(1200)
    authors = LABELS + 4 * np.random.default_rng(0).integers(50, size=1200)
    nodes = {"paper": pa.table({"id": papers, "text": NETWORK.text})}
    edges = {
        ("paper", "cites", "paper"): pa.table({"source": sources, "target": targets}),
        ("paper", "by", "author"): pa.table({"source": papers, "target": authors}),
    }
    return Network.from_tables(nodes, edges)


@pytest.mark.parametrize(
    ("method", "build_network"),
    [
        (MRNR, build_with_missing_text),
        (MRNR, with_kinds),
        (MRNR, NETWORK.drop_attributes),
        (DANRL, build_with_weights_and_embedding),
        (DeepWalk, NETWORK.drop_attributes),
    ],
)
def test_scores_are_those_in_memory(client, tmp_path, force_partitioning, leaked_futures, method, build_network):
    network = build_network()
    in_memory, model = method(**SMALL).fit(network), method(**SMALL).fit(network, client=client, work_folder=tmp_path)
    assert not list(tmp_path.iterdir()) and not leaked_futures
    assert model.choices_.keys() == in_memory.choices_.keys()
    assert (
        compute_ridge_accuracy(model.embedding_[:1200], LABELS)
        > compute_ridge_accuracy(in_memory.embedding_[:1200], LABELS) - 0.025
        > 0.8
    )
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model").embedding_, model.embedding_)


@pytest.mark.parametrize("model", [MRNR(preset="paper", **SMALL), DeepWalk(**SMALL)], ids=["MRNR", "DeepWalk"])
def test_tables_that_fit_one_worker_train_as_in_memory(client, tmp_path, monkeypatch, leaked_futures, model):
    monkeypatch.delattr("nrl_fast.models.walks.partitions.sample_partition_graph")  # only for partitioned training
    network = replace(build_with_weights_and_embedding(), features=None, text=NETWORK.text)
    in_memory = model.fit(network).embedding_
    on_cluster = model.fit(network, client=client, work_folder=tmp_path).embedding_
    assert (
        compute_ridge_accuracy(on_cluster, LABELS) > compute_ridge_accuracy(in_memory, LABELS) - 0.02
        and not leaked_futures
    )


def test_deepwalk_in_many_partitions_scores_as_in_memory(client, tmp_path, monkeypatch):
    monkeypatch.setattr("nrl_fast.models.walks.partitions._choose_partition_count", lambda *_: 32)
    monkeypatch.setattr("nrl_fast.runtime.cluster.jobs._MIN_BLOCK_ROWS", 3000)
    network, labels = make_planted_network(node_count=6000)
    expected, actual = (
        compute_ridge_accuracy(DeepWalk(**SMALL).fit_transform(network.drop_attributes(), **options), labels)
        for options in ({}, {"client": client, "work_folder": tmp_path})
    )
    assert actual > expected - 0.02 > 0.9


def test_in_memory_methods_refuse_a_cluster(client, tmp_path):
    on_cluster = {"client": client, "work_folder": tmp_path}
    for model in (DANRL(preset="paper"), Recommender()):
        with pytest.raises(InputError, match="only in memory"):
            model.fit(NETWORK, **on_cluster)
    with pytest.raises(InputError, match="--resume"):
        DeepWalk().fit(NETWORK, resume=DeepWalk(epochs=0).fit(NETWORK), **on_cluster)
    with pytest.raises(InputError, match="does not exist"):
        DeepWalk().fit(NETWORK, client=client, work_folder=tmp_path / "absent")


def test_a_partition_edge_ends_at_the_first_node_in_the_partition():
    path = sp.diags_array([np.ones(11, np.float32)] * 2, offsets=[-1, 1], format="csr")
    nodes = np.array([0, 2, 3, 11])
    has_edge = sample_partition_graph(build_alias_tables(path), nodes, np.random.default_rng(0)).toarray() > 0
    assert has_edge[1, 2] and has_edge[2, 1] and has_edge[0, 1]
    assert not has_edge[0, 2] and not has_edge[3].any() and not has_edge[:, 3].any() and not has_edge.diagonal().any()


@pytest.mark.parametrize("partition_count", [2, 30])
def test_the_walks_that_sample_the_partitions_do_not_grow_with_their_number(monkeypatch, partition_count):
    step_counts, neighbours = [], build_alias_tables(NETWORK.adjacency)

    def draw_and_count(*arguments):
        step_counts.append((walks := draw_walks(*arguments))[1:].size)
        return walks

    monkeypatch.setattr("nrl_fast.models.walks.partition_sampling.draw_walks", draw_and_count)
    for index in range(partition_count):
        sample_partition_graph(neighbours, np.arange(index, 1200, partition_count), np.random.default_rng(0))
    assert sum(step_counts) == 144 * 1200


def test_64_bit_offsets_give_the_same_vectors(client, tmp_path, monkeypatch, force_partitioning):
    def train():
        return MRNR(**SMALL, n_walks=1).fit(NETWORK, client=client, work_folder=tmp_path).embedding_

    narrow = train()
    monkeypatch.setattr("nrl_fast.runtime.limits.MAX_ENTRIES", 1000)
    assert (
        as_csr(normalize_adjacency(NETWORK.adjacency)).indptr.dtype
        == build_alias_tables(NETWORK.adjacency).indptr.dtype
        == np.int64
    )
    np.testing.assert_allclose(train(), narrow, atol=1e-3)


@pytest.mark.parametrize(("method", "network"), [(MRNR, NETWORK), (MRNR, NETWORK.drop_attributes()), (DANRL, NETWORK)])
def test_a_coarsened_network_scores_as_in_memory(client, tmp_path, coarsen_small_networks, method, network):
    expected, actual = (
        compute_ridge_accuracy(method(**SMALL).fit_transform(network, **options), LABELS)
        for options in ({}, {"client": client, "work_folder": tmp_path})
    )
    assert actual > expected - 0.025 > 0.8
