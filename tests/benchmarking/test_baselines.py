import numpy as np
import pytest
from sklearn.preprocessing import normalize

from nrl_fast import Embedding, Network
from nrl_fast.benchmarking.baselines import compute_tf_idf, embed_smoothed_tf_idf
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.synthetic import planted_topics, write_plain_files
from nrl_fast.io.networks.labels import read_labels


@pytest.mark.parametrize("hops", [0, 4])
def test_the_baseline_equals_the_dense_computation(hops):
    base_network = planted_topics(18, topics=2)[0]
    network = Network(
        base_network.ids, base_network.adjacency, features=np.random.default_rng(0).poisson(0.2, (18, 300))
    )
    with_self_loops = network.adjacency.toarray() + np.eye(18)
    low_pass = np.eye(18) / 3 + 2 / 3 * with_self_loops / np.sqrt(
        np.outer(with_self_loops.sum(axis=0), with_self_loops.sum(axis=0))
    )
    dense = normalize(np.linalg.matrix_power(low_pass, hops) @ compute_tf_idf(network).toarray())
    vectors = embed_smoothed_tf_idf(network, hops, n_components=20)
    assert vectors @ vectors.T == pytest.approx(dense @ dense.T, abs=0.01)


def test_the_baseline_on_cora(shared_data):
    network, labels = load_dataset("cora")
    scores = classify(Embedding(network.ids, embed_smoothed_tf_idf(network)), labels, shares=[10, 50])
    assert [np.mean(runs) for runs in scores.accuracy.values()] == pytest.approx([84.3, 87.9], abs=0.5)


def test_generated_edges_follow_the_topics_and_round_trip_through_files(tmp_path):
    network, labels = planted_topics(2003, topics=10)
    sources, targets = network.adjacency.nonzero()
    topics = np.array(labels.labels)
    assert np.mean(topics[sources] == topics[targets]) == pytest.approx(0.73, abs=0.03)
    assert np.mean(topics[1:] == topics[:-1]) < 0.15

    write_plain_files(network, labels, tmp_path)
    reloaded = Network.read(tmp_path / "edges.tsv", text=tmp_path / "text.tsv")
    assert reloaded.ids == network.ids and reloaded.text.to_pylist() == network.text.to_pylist()
    assert (reloaded.adjacency != network.adjacency).nnz == 0
    assert read_labels(tmp_path / "labels.tsv") == labels
