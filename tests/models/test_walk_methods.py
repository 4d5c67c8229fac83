"""Behaviour of MRNR and DeepWalk beyond the shared estimator contract."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from planted import compute_ridge_accuracy, make_planted_network

from nrl_fast import MRNR, DeepWalk, InputError, Network

NETWORK, LABELS = make_planted_network()
SMALL_PARAMS = {"n_components": 24, "random_state": 0, "n_jobs": 1}


def embed_without_edges(network):
    return MRNR(epochs=0, **SMALL_PARAMS).fit_transform(replace(network, adjacency=network.adjacency * 0))


def test_text_and_edges_together_outperform_either():
    network, labels = make_planted_network(node_count=2000, degree=3, words_in_class=0.4)
    baselines = [DeepWalk(**SMALL_PARAMS).fit_transform(network), embed_without_edges(network)]
    assert (
        compute_ridge_accuracy(MRNR(**SMALL_PARAMS).fit_transform(network), labels)
        > max(compute_ridge_accuracy(vectors, labels) for vectors in baselines) + 0.04
    )


@pytest.mark.parametrize(("term", "other"), [("rho", "beta"), ("beta", "rho")])
def test_text_and_triplet_objectives_each_train_isolated_nodes(term, other):
    network, labels = make_planted_network(words_in_class=0.8)
    network = replace(network, adjacency=network.adjacency * 0)
    with_term, without_term = (
        MRNR(preset="paper", **{term: weight, other: 0}, **SMALL_PARAMS).fit_transform(network) for weight in (1, 0)
    )
    assert compute_ridge_accuracy(with_term, labels) > 0.7
    assert compute_ridge_accuracy(without_term, labels) < 0.4


@pytest.mark.parametrize("nodes", [200, 2000])
@pytest.mark.parametrize("edges_in_class", [0.25, 0.0])
def test_uninformative_edges_do_not_reduce_accuracy(nodes, edges_in_class):
    network, labels = make_planted_network(node_count=nodes, edges_in_class=edges_in_class, words_in_class=0.6)
    models = [MRNR(**SMALL_PARAMS | {"random_state": seed}).fit(network) for seed in range(3 if nodes < 1000 else 1)]
    assert all(model.choices_["decay"] < 0.4 for model in models)
    mean_accuracy = np.mean([compute_ridge_accuracy(model.embedding_, labels) for model in models])
    assert mean_accuracy > compute_ridge_accuracy(embed_without_edges(network), labels) - 0.03


def test_a_dense_graph_is_not_oversmoothed():
    network, labels = make_planted_network(degree=200, edges_in_class=0.4)
    assert compute_ridge_accuracy(MRNR(**SMALL_PARAMS).fit_transform(network), labels) > 0.9


def test_systematic_heterophily_improves_accuracy():
    network, labels = make_planted_network(
        node_count=2000, degree=30, edges_in_class=0, words_in_class=0.4
    )  # text alone: 0.75
    assert compute_ridge_accuracy(MRNR(**SMALL_PARAMS).fit_transform(network), labels) > 0.9


@pytest.mark.parametrize("method", [MRNR, DeepWalk])
def test_directed_edges_with_dead_ends(method):
    network = Network(NETWORK.ids, sp.triu(NETWORK.adjacency), NETWORK.text, directed=True)
    assert compute_ridge_accuracy(method(**SMALL_PARAMS).fit_transform(network), LABELS) > 0.7


def test_explicit_parameters_override_the_preset():
    def fit_vectors(**parameters):
        return MRNR(preset="paper", **SMALL_PARAMS, **parameters).fit_transform(NETWORK)

    published = fit_vectors()
    np.testing.assert_array_equal(published, fit_vectors(learning_rate=0.05, rho=0.5, beta=0.5, n_walks=10))
    for overrides in ({"learning_rate": 0.02}, {"attention": False}, {"n_walks": 3}):
        assert not np.array_equal(published, fit_vectors(**overrides))


def test_attention_prefers_the_class_specific_word():
    text = [f"topic{label}x stray{i // 4 % 4}x" for i, label in enumerate(LABELS)]  # equally rare, so equal by IDF
    model = MRNR(**SMALL_PARAMS).fit(replace(NETWORK, text=text))
    top_words = [model.top_words(node, k=1)[0][0] for node in NETWORK.ids]
    assert np.mean([word.startswith("topic") for word in top_words]) > 0.8
    assert sum(weight for _, weight in model.top_words("n0")) == pytest.approx(1)


def test_dense_columns_become_high_and_low_words():
    features = np.random.default_rng(0).normal(size=(600, 20)).astype(np.float32)
    features[0, 3], features[1, 7] = 9, -9
    model = MRNR(epochs=0, **SMALL_PARAMS).fit(replace(NETWORK, text=None, features=features))
    (high, _), (low, _) = model.top_words("n0", k=1) + model.top_words("n1", k=1)
    assert (high, low) == (f"high {model._state.encoder.names[3]}", f"low {model._state.encoder.names[7]}")


def test_resuming_without_the_text_is_rejected():
    with pytest.raises(InputError, match="without the text"):
        MRNR(**SMALL_PARAMS).fit(NETWORK.drop_attributes(), resume=MRNR(**SMALL_PARAMS).fit(NETWORK))
