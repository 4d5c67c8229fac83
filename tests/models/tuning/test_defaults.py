"""Hyperparameter selection on dense attributes, boilerplate, noise and extreme edge weights."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from planted import compute_ridge_accuracy, make_planted_network
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from nrl_fast import DANRL, MRNR, DeepWalk, Network

NODE_COUNT = 2000
NETWORK, LABELS = make_planted_network(NODE_COUNT, degree=4, edges_in_class=0.85)
for_attribute_methods = pytest.mark.parametrize("method", [MRNR, DANRL])
for_all_methods = pytest.mark.parametrize("method", [MRNR, DANRL, DeepWalk])


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def fit_model(method, network, dimension=24):
    return method(n_components=dimension, random_state=0, n_jobs=1).fit(network)


def compute_accuracy(method, network):
    return compute_ridge_accuracy(fit_model(method, network).embedding_, LABELS)


@cache
def compute_text_accuracy(method):
    return compute_accuracy(method, NETWORK)


def make_embedding(rng, dimension=96):
    """Return a rank-24 matrix like a sentence embedding, in which either half of the columns predicts the other."""
    factors = rng.normal(size=(NODE_COUNT, 24))
    factors[:, :4] += 1.2 * np.eye(4)[LABELS]
    return factors @ rng.normal(size=(24, dimension))


def replace_edge_weights(network, make_weights):
    upper = sp.triu(network.adjacency, format="coo")
    return replace(network, adjacency=sp.coo_array((make_weights(upper.nnz), upper.coords), upper.shape))


@for_attribute_methods
def test_an_embedding_diffuses_over_homophilous_edges_but_not_random_ones(method, rng):
    features = make_embedding(rng)
    model = fit_model(method, replace(NETWORK, text=None, features=features))
    assert model.choices_["decay"] > 0.6
    assert compute_ridge_accuracy(model.embedding_, LABELS) > compute_ridge_accuracy(features, LABELS) + 0.2
    random_network = make_planted_network(NODE_COUNT, edges_in_class=0.25)[0]
    assert fit_model(method, replace(random_network, text=None, features=features)).choices_["decay"] < 0.3


@for_attribute_methods
def test_words_and_an_embedding_together_are_as_good_as_either(method, rng):
    combined = replace(NETWORK, features=make_embedding(rng))
    assert (
        compute_accuracy(method, combined)
        > max(compute_text_accuracy(method), compute_accuracy(method, replace(combined, text=None))) - 0.01
    )


def compute_auc(vectors, labels):
    classifier = LogisticRegression(alpha=0.1, max_iter=500).fit(vectors[:1000], labels[:1000])
    return roc_auc_score(labels[1000:], classifier.decision_function(vectors[1000:]))


@for_attribute_methods
def test_a_column_is_linearly_separable_from_its_neighbour_mean(method, rng):
    values, edges = rng.normal(size=(NODE_COUNT, 2)) + LABELS[:, None], NETWORK.adjacency
    exceeds_neighbour_mean = values[:, 0] > edges @ values[:, 0] / np.maximum(edges.sum(axis=1), 1)
    model = fit_model(method, replace(NETWORK, text=None, features=values), 100)
    assert compute_auc(model.embedding_, exceeds_neighbour_mean) > 0.96


@for_attribute_methods
def test_a_column_that_nothing_predicts_is_still_in_the_vectors(method, rng):
    values = rng.normal(size=(NODE_COUNT, 2))
    assert compute_auc(fit_model(method, replace(NETWORK, features=values), 100).embedding_, values[:, 0] > 0) > 0.98


@for_attribute_methods
@pytest.mark.parametrize("signal_source", ["text", "embedding", "edges"])
def test_noise_columns_do_not_reduce_accuracy(method, signal_source, rng):
    features = make_embedding(rng) if signal_source == "embedding" else np.empty((NODE_COUNT, 0))
    clean = replace(
        NETWORK, text=NETWORK.text if signal_source == "text" else None, features=features if features.size else None
    )
    clean_accuracy = compute_text_accuracy(method) if signal_source == "text" else compute_accuracy(method, clean)
    for column_count in (3, 100):
        noise = 10 * deepcopy(rng).normal(size=(NODE_COUNT, column_count))
        noisy = replace(clean, features=np.hstack([features, noise]))
        assert compute_accuracy(method, noisy) > clean_accuracy - 0.02, column_count


@for_attribute_methods
@pytest.mark.parametrize("modality", ["text", "features"])
def test_boilerplate_is_treated_as_missing(method, modality, rng):
    is_missing, features = rng.random(NODE_COUNT) < 0.5, make_embedding(rng)

    def insert_boilerplate(text, row):
        if modality == "text":
            return replace(NETWORK, text=list(np.where(is_missing, text, NETWORK.text.to_pylist())))
        return replace(NETWORK, text=None, features=np.where(is_missing[:, None], row, features))

    near_duplicates = features[0] + 0.3 * rng.normal(size=features.shape)
    assert (
        compute_accuracy(method, insert_boilerplate("Kein Text vorhanden", near_duplicates))
        > compute_accuracy(method, insert_boilerplate(None, 0)) - 0.02
    )


@for_attribute_methods
def test_equally_frequent_texts_are_not_boilerplate(method):
    random_network = make_planted_network(NODE_COUNT, edges_in_class=0.25)[0]
    text = [["red wine", "green tea", "dark beer", "still water"][label] for label in LABELS]
    assert compute_accuracy(method, replace(random_network, text=text)) > 0.99


def test_a_new_node_with_boilerplate_is_inferred_from_its_neighbour(rng):
    network = make_planted_network(NODE_COUNT, words_in_class=0.5)[0]
    text = np.where(rng.random(NODE_COUNT) < 0.5, "Kein Text vorhanden", network.text.to_pylist()).tolist()
    model = fit_model(MRNR, replace(network, text=text))
    old, new = model.transform(Network(["n0", "new"], [[0, 1], [1, 0]], [None, "Kein Text vorhanden"]))
    assert old @ new > 0.98


@for_all_methods
def test_an_outlier_edge_weight_does_not_reduce_accuracy(method):
    with_outlier = replace_edge_weights(NETWORK, lambda count: np.where(np.arange(count) == 7, 1e9, 1.0))
    assert compute_accuracy(method, with_outlier) > compute_text_accuracy(method) - 0.015


@for_attribute_methods
def test_heavy_tailed_edge_weights_are_compressed(method, rng):
    model = fit_model(method, replace_edge_weights(NETWORK, lambda count: np.ceil(rng.lognormal(2, 2.5, count))))
    assert model.choices_["weight_power"] < 1
    assert compute_ridge_accuracy(model.embedding_, LABELS) > compute_text_accuracy(method) - 0.02


@for_all_methods
def test_classes_of_a_complete_graph_are_recovered_from_its_weights(method, rng):
    labels = LABELS[:240]
    weights = np.triu(rng.random((240, 240)) + 0.5 * (labels[:, None] == labels), 1)
    assert compute_ridge_accuracy(fit_model(method, Network(range(240), weights)).embedding_, labels) > 0.95


@for_all_methods
def test_an_inferred_vector_ignores_the_other_rows_of_its_file(method):
    model = fit_model(method, NETWORK.subset(np.arange(400)))

    def infer_new_vector(unrelated_weight):
        edges = sp.coo_array(([1, 3, unrelated_weight], ([0, 0, 3], [1, 2, 4])), (5, 5))
        return model.transform(Network(["new", "n0", "n1", "other", "n2"], edges, ["w1 w2", None, None, "w9", None]))[0]

    np.testing.assert_allclose(infer_new_vector(1e6), infer_new_vector(1), atol=1e-6)


@for_all_methods
def test_one_dimension_orders_the_nodes(method):
    two_classes = NETWORK.subset(np.flatnonzero(LABELS < 2))
    values = fit_model(method, two_classes, 1).embedding_[:, 0]
    assert len(np.unique(values)) > 900
    assert abs(roc_auc_score(LABELS[LABELS < 2], values) - 0.5) > 0.4


@for_attribute_methods
@pytest.mark.parametrize("dimension", [24, 100])
def test_inferred_and_resumed_vectors_have_unit_norm(method, dimension):
    small, grown = NETWORK.subset(np.arange(500)), NETWORK.subset(np.arange(600))
    model = fit_model(method, small, dimension)
    resumed = method(n_components=dimension, n_jobs=1).fit_transform(grown, resume=model)
    for vectors in (model.transform(grown), resumed):
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)


def test_deepwalk_takes_more_walks_where_a_dense_graph_needs_them():
    network, labels = make_planted_network(1200, degree=500, edges_in_class=0.36)
    ten_walks = DeepWalk(n_components=24, n_walks=10, random_state=0, n_jobs=1).fit_transform(network)
    assert compute_ridge_accuracy(fit_model(DeepWalk, network).embedding_, labels) > max(
        0.85, compute_ridge_accuracy(ten_walks, labels) + 0.2
    )
