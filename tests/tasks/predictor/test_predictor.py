"""The contract of both estimators, and quality floors on generated networks."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from planted import make_planted_network
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score, r2_score

from nrl_fast import InputError, Network, NodeClassifier, NodeRegressor, load_model
from nrl_fast.tasks.predictor import queries, trees

STORED_DIRECTORY = Path(__file__).parent / "stored"
NODE_COUNT, KNOWN_COUNT = 600, 300
PLANTED, CLASSES = make_planted_network(NODE_COUNT)
AGES = np.random.default_rng(1).uniform(20, 60, NODE_COUNT).round()
NETWORK = replace(PLANTED, features=pa.table({"age": AGES}))
VALUES = AGES + 10 * CLASSES + np.random.default_rng(2).normal(0, 3, NODE_COUNT)


@pytest.fixture(scope="module", autouse=True)
def few_boosting_rounds():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trees, "_MIN_ROUNDS", 15)
        monkeypatch.setattr(trees, "_MAX_ROUNDS", 15)
        yield


def fit(estimator, labels, network=NETWORK):
    return estimator(random_state=0, n_jobs=1).fit(network, dict(zip(network.ids, labels, strict=False)))


@pytest.fixture(scope="module")
def classifier():
    return fit(NodeClassifier, CLASSES[:KNOWN_COUNT])


@pytest.fixture(scope="module")
def regressor():
    return fit(NodeRegressor, VALUES[:KNOWN_COUNT])


@pytest.fixture(params=["classifier", "regressor"])
def model(request):
    return request.getfixturevalue(request.param)


def get_scores(model, *args, **options):
    return (model.predict_proba if isinstance(model, NodeClassifier) else model.predict)(*args, **options)


def make_star(centre, leaves):
    return [(centre, f"n{leaf}") for leaf in leaves]


def test_accuracy_matches_its_estimate_and_the_confidence(classifier):
    table = pd.DataFrame(classifier.predict_table(probabilities=True))
    accuracy = (table.label.astype(int) == CLASSES[KNOWN_COUNT:]).mean()
    assert table.id.tolist() == NETWORK.ids[KNOWN_COUNT:] and accuracy > 0.88
    assert abs(100 * accuracy - classifier.report_.scores["accuracy"]) < 6
    assert abs(table.confidence.mean() - accuracy) < 0.05
    np.testing.assert_allclose(table.filter(like="probability:").sum(axis=1), 1)
    assert classifier.predict()[KNOWN_COUNT:].tolist() == table.label.tolist()
    assert classifier.report_.baselines["accuracy"] == 25 and classifier.report_.beats_chance


def test_values_are_accurate_and_their_intervals_cover_nine_tenths(regressor):
    expected, (lower, upper) = VALUES[KNOWN_COUNT:], regressor.predict_interval()[KNOWN_COUNT:].T
    assert r2_score(expected, regressor.predict()[KNOWN_COUNT:]) > 0.75
    assert 0.85 < ((lower <= expected) & (expected <= upper)).mean() < 0.95
    assert list(regressor.predict_table()) == ["id", "value", "lower", "upper"] and "R²" in regressor.report_.table()


def test_a_loaded_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert type(loaded) is type(model) and loaded.report_ == model.report_
    np.testing.assert_array_equal(get_scores(loaded), get_scores(model))
    star = make_star("new", [4, 8])
    np.testing.assert_array_equal(get_scores(loaded, star), get_scores(model, star))


def test_the_training_network_as_input_gives_the_stored_predictions(model):
    np.testing.assert_allclose(get_scores(model, NETWORK), get_scores(model), atol=1e-4)


def test_a_subgraph_gives_the_predictions_of_the_whole_network(model):
    rows = [400, 401, 500]
    np.testing.assert_allclose(get_scores(model, NETWORK.subset(rows)), get_scores(model)[rows], rtol=1e-3, atol=0.01)


def test_threads_predict_the_same_as_one(model):
    stars = [make_star("new", [leaf, leaf + 4]) for leaf in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda star: get_scores(model, star), stars))
    np.testing.assert_array_equal(results, [get_scores(model, star) for star in stars])


def test_a_clone_is_unfitted(model):
    with pytest.raises(NotFittedError):
        clone(model).predict()


def test_a_new_node_is_predicted_from_its_edges_or_its_text(classifier):
    table = classifier.predict_table(make_star("new", [2, 6, 10, 14, 18]), ids=["new"], explain=True)
    assert table["label"] == ["2"] and "5 of 5 labelled neighbours are 2" in table["reasons"][0]
    table = classifier.predict_table(text={"new": "w46 w47 w50 w55 w58"}, explain=True)
    assert table["label"] == ["3"] and "the words 'w" in table["reasons"][0]


def test_a_new_node_reads_only_its_neighbourhood(classifier, monkeypatch):
    node_counts, build_subgraph = [], queries._build_subgraph
    monkeypatch.setattr(
        queries, "_build_subgraph", lambda *args: node_counts.append(len(args[3])) or build_subgraph(*args)
    )
    classifier.predict(make_star("new", [2]))
    assert node_counts == [2 + NETWORK.adjacency[[2]].nnz]


def test_a_hub_that_gains_one_edge_is_not_recomputed(classifier, monkeypatch):
    monkeypatch.setattr(queries, "_MIN_HUB_DEGREE", 1)
    monkeypatch.setattr(queries, "_MAX_HUB_GROWTH", 1)
    probabilities = classifier.predict_proba(make_star("new", [402, 406]), ids=["new", "n402"])
    np.testing.assert_allclose(probabilities[1], classifier.predict_proba(ids=["n402"])[0], atol=1e-6)
    assert probabilities[0].argmax() == 2


def test_a_known_node_is_predicted_from_its_current_columns(regressor):
    node = NETWORK.subset([500])
    young, old = (regressor.predict(replace(node, features=pa.table({"age": [age]})))[0] for age in (22.0, 58.0))
    assert old - young > 25
    reasons = regressor.predict_table(replace(node, features=pa.table({"age": [22.0]})), explain=True)["reasons"]
    assert "age = 22" in reasons[0]
    with pytest.raises(InputError, match="lacks the text"):
        regressor.predict(replace(node, text=None, features=pa.table({"age": [99.0]})))


def test_a_known_node_is_predicted_from_its_current_edges(classifier):
    adjacency = NETWORK.adjacency.tolil()
    adjacency[500, :] = adjacency[:, 500] = 0
    adjacency[500, 1:40:4] = 1
    assert classifier.predict(ids=["n500"]).tolist() == ["0"]
    assert classifier.predict(replace(NETWORK, adjacency=adjacency.tocsr()), ids=["n500"]).tolist() == ["1"]


def test_shuffled_labels_score_at_chance_even_on_their_own_nodes():
    labels = np.random.default_rng(0).permutation(CLASSES)[:500]
    model = fit(NodeClassifier, labels)
    assert (model.predict()[:500].astype(int) == labels).mean() < 0.31
    assert not model.report_.beats_chance and "no better than chance" in model.report_.table()


def test_a_rare_class_is_found_from_the_columns_of_incoming_edges():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(0, 2000, 10_000), np.arange(10_000) % 2000
    is_fraud = rng.random(2000) < 0.04
    amounts = rng.normal(100, 30, 10_000) + 50 * is_fraud[targets]
    edges = pd.DataFrame({"source": sources, "target": targets, "fee": amounts, "day": np.arange(10_000.0)})
    options = {"directed": True, "weighted": False, "edge_feature_columns": ["fee"], "time_column": "day"}
    labels = dict(enumerate(np.where(is_fraud, "fraud", "ok")[:1000]))
    model = NodeClassifier(random_state=0, n_jobs=1).fit(edges, labels, **options)
    assert average_precision_score(is_fraud[1000:], model.predict_proba(ids=range(1000, 2000))[:, 0]) > 0.8
    assert (model.predict(ids=range(1000, 2000)) == "fraud")[is_fraud[1000:]].mean() > 0.6
    assert model.report_.table().startswith("Cross-validated average precision")
    new_edges = pd.DataFrame({"source": range(5), "target": "new", "fee": 170.0, "day": 2500.0})
    table = model.predict_table(new_edges, ids=["new"], explain=True)
    assert table["label"] == ["fraud"] and "incoming fee" in table["reasons"][0]


def test_several_labels_and_a_class_with_one_member():
    labels = [[f"c{each}", "odd"] if each % 2 else [f"c{each}"] for each in CLASSES[:90]]
    model = fit(NodeClassifier, [*labels, ["single"]])
    predicted = model.predict()[100:]
    assert np.mean([("odd" in each) == bool(c % 2) for each, c in zip(predicted, CLASSES[100:], strict=True)]) > 0.8
    assert "micro-F1" in model.report_.table() and model.report_.notes[-1].endswith("not checked: 1.")


def test_the_estimate_holds_if_whole_groups_are_unlabelled():
    rng, albums = np.random.default_rng(0), np.arange(480) // 8
    genres = rng.integers(0, 3, 60)[albums]  # nothing predicts the genre of an album without labels
    edges = {("track", "on", "album"): pd.DataFrame({"source": range(480), "target": albums})}
    network = Network.from_tables(edges=edges)
    model = NodeClassifier(random_state=0, n_jobs=1).fit(network, {f"track:{i}": genres[i] for i in range(240)})
    assert model.report_.scores["accuracy"] < 55 and "whole groups" in model.report_.table()
    assert model.predict(ids=["album:0"]).tolist() == [None] and len(model.predict_table()["id"]) == 240


def test_one_informative_relation_among_many_and_many_classes():
    rng, classes = np.random.default_rng(0), np.arange(400) % 10
    edges = {
        ("a", f"noise{i}", "a"): pd.DataFrame(rng.integers(0, 400, (600, 2)), columns=["source", "target"])
        for i in range(8)
    }
    edges["a", "member", "club"] = pd.DataFrame({"source": range(400), "target": np.arange(400) % 50})
    labels = {f"a:{i}": classes[i] for i in range(250)}
    model = NodeClassifier(random_state=0, n_jobs=1).fit(Network.from_tables(edges=edges), labels)
    assert (model.predict(ids=[f"a:{i}" for i in range(250, 400)]).astype(int) == classes[250:]).mean() > 0.95
    with pytest.raises(InputError, match="name no relation"):
        model.predict([("a:1", "a:new")])


def test_skewed_values_in_a_network_without_edges():
    network = replace(NETWORK.subset(np.arange(120)), adjacency=sp.csr_array((120, 120)))
    prices = np.exp(AGES[:120] / 4)
    table = fit(NodeRegressor, prices[:90], network).predict_table()
    assert table["lower"].min() > 0 and np.median(abs(table["value"] / prices[90:] - 1)) < 0.3


@pytest.mark.parametrize(
    ("estimator", "labels", "message"),
    [
        (NodeClassifier, None, "Give either"),
        (NodeClassifier, [0, 1], "2 labels for 600 nodes"),
        (NodeClassifier, {"n0": "a", "n1": "a"}, "two classes"),
        (NodeClassifier, VALUES, "measurements"),
        (NodeRegressor, {"n0": "a"}, "needs numbers"),
        (NodeRegressor, {"n0": [1, 2]}, "has several"),
        (NodeRegressor, {"n0": 1, "n1": 2}, "at least 10"),
        (NodeRegressor, AGES, "equal the feature age"),
    ],
)
def test_invalid_labels_are_refused(estimator, labels, message):
    with pytest.raises(InputError, match=message):
        estimator(n_jobs=1).fit(NETWORK, labels)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_stored_model_predicts_what_it_did(name):
    model = load_model(STORED_DIRECTORY / f"{name}.model")
    expected = json.loads((STORED_DIRECTORY / "expected.json").read_text())[name]
    np.testing.assert_allclose(get_scores(model, ids=["n110", "n111"]), expected["stored"], atol=1e-3)
    actual = get_scores(model, make_star("new", [2, 6]), text={"new": "w31 w33"}, ids=["new"])
    np.testing.assert_allclose(actual, expected["new"], atol=1e-3)
