"""The model cache of NodeVectors, and its checks of y."""

import os
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from nrl_fast import MRNR, InputError, Network, NodeVectors
from nrl_fast.tasks import transformer

NODE_COUNT = 90
IDS = [f"n{node}" for node in range(NODE_COUNT)]
CLASSES = np.arange(NODE_COUNT) % 3
PAIRS = [(IDS[node], IDS[(node + step) % NODE_COUNT]) for node in range(NODE_COUNT) for step in (3, 6, 15)]
CSV = "source,target\n" + "".join(f"{source},{target}\n" for source, target in PAIRS)


def build_model(**parameters):
    return MRNR(**{"n_components": 8, "n_jobs": 1, "random_state": 0} | parameters)


@pytest.fixture
def fitted_dimensions(monkeypatch):
    """The `n_components` of each call of `MRNR.fit`."""
    dimensions, fit = [], MRNR.fit
    monkeypatch.setattr(MRNR, "fit", lambda model, X: dimensions.append(model.n_components) or fit(model, X))
    return dimensions


def assert_refits_after_change(network, change, fitted_dimensions):
    original = NodeVectors(build_model(), network)
    before = original.fit_transform(IDS[:2])
    clone(original).fit()
    assert len(fitted_dimensions) == 1
    change()
    after = clone(original).fit_transform(IDS[:2])
    assert (original.fit_transform(IDS[:2]) == after).all() and len(fitted_dimensions) == 2
    assert (after != before).any()


@pytest.mark.parametrize("name", ["edges/part-0.csv", "edges", "network.toml"])
def test_a_file_changed_at_equal_size_and_time_is_refitted(tmp_path, name, fitted_dimensions):
    file = tmp_path / "edges/part-0.csv"
    file.parent.mkdir()
    file.write_text(CSV)
    (tmp_path / "network.toml").write_text('[edges.e]\nfile = "edges/part-0.csv"\nsource = "k"\ntarget = "k"\n')
    original, status = NodeVectors(build_model(), tmp_path / name).fit(), file.stat()
    assert clone(original).fit().model_ is original.model_
    file.write_text(CSV.replace("n0,n3", "n0,x3"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    for refitted in (clone(original).fit(), original.fit()):
        assert len(refitted.model_.ids_) == NODE_COUNT + 1
    assert len(fitted_dimensions) == 2


def test_a_frame_changed_in_place_is_refitted(fitted_dimensions):
    frame = pd.DataFrame(PAIRS, columns=["source", "target"])
    assert_refits_after_change(frame, lambda: frame.replace("n3", "n4", inplace=True), fitted_dimensions)


def test_a_graph_with_a_changed_attribute_is_refitted(fitted_dimensions):
    graph = nx.Graph(PAIRS)
    for row, node in enumerate(IDS[:80]):
        graph.nodes[node].update(text=f"topic{row % 3}", size=row % 7, tags=[f"t{row % 4}", "x"])
    assert_refits_after_change(graph, lambda: graph.nodes["n0"].update(text="topic1"), fitted_dimensions)


def test_a_network_with_changed_features_is_refitted(fitted_dimensions):
    features = np.random.default_rng(0).random((NODE_COUNT, 3))
    network = Network(IDS, sp.eye_array(NODE_COUNT, k=3), features=features)
    assert_refits_after_change(network, lambda: network.features[:9].fill(0), fitted_dimensions)


def test_a_matrix_changed_in_place_is_refitted():
    matrix = np.eye(NODE_COUNT, k=3)
    original = NodeVectors(build_model(), matrix).fit()
    matrix[0, 1] = 1
    assert clone(original).fit().model_ is not original.model_


def test_parameters_with_equal_repr_are_distinguished():
    random_state = np.random.RandomState(0)
    vectors = NodeVectors(build_model(random_state=random_state), PAIRS)
    first = vectors.fit().model_
    assert clone(vectors).fit().model_ is first
    random_state.seed(1)
    assert (vectors.fit().model_.embedding_ != first.embedding_).any()
    subclass = type("MRNR", (MRNR,), {})
    assert type(vectors.set_params(model=subclass(**vectors.model.get_params())).fit().model_) is subclass


def test_a_grid_search_trains_once_per_setting_and_pickles_one_model(fitted_dimensions):
    grid = {"linearsvc__C": [1, 2], "nodevectors__model__n_components": [4, 8]}
    search = GridSearchCV(make_pipeline(NodeVectors(build_model(), PAIRS), LinearSVC()), grid, cv=2).fit(IDS, CLASSES)
    assert fitted_dimensions == [4, 8]
    assert len(pickle.loads(pickle.dumps(search.best_estimator_))[0]._cache.models) == 1


def test_the_cache_is_bounded(monkeypatch, fitted_dimensions):
    monkeypatch.setattr(transformer, "MAX_CACHED_BYTES", 1)
    vectors = NodeVectors(build_model(), iter(PAIRS))
    for dimension in (4, 4, 8, 4):
        vectors.set_params(model__n_components=dimension).fit()
    assert fitted_dimensions == [4, 8, 4]


def test_measurements_suit_a_regressor_and_not_a_classifier():
    prices = 10.0 * CLASSES + np.random.default_rng(0).random(NODE_COUNT)
    assert cross_val_score(make_pipeline(NodeVectors(build_model(), PAIRS), Ridge()), IDS, prices).mean() > 0.8
    with pytest.raises(ValueError, match="continuous"):
        make_pipeline(NodeVectors(build_model(), PAIRS), LinearSVC()).fit(IDS, prices)


@pytest.mark.parametrize(
    "build_y",
    [
        lambda classes: classes[:, None],
        lambda classes: np.column_stack([np.arange(NODE_COUNT) % 2, classes]),
        lambda classes: sp.csr_array(np.eye(3)[classes]),
        lambda classes: pd.get_dummies(classes),
        lambda classes: [[label, 7][: 1 + row % 2] for row, label in enumerate(classes)],
    ],
    ids=["column", "multi-output", "sparse indicators", "named indicators", "lists"],
)
def test_multi_label_targets_that_are_a_feature_are_refused(build_y):
    vectors = NodeVectors(build_model(), Network(IDS, sp.eye_array(NODE_COUNT, k=3), features=CLASSES[:, None]))
    with pytest.raises(InputError, match="trained on"):
        vectors.fit(IDS, build_y(CLASSES))
    assert vectors.fit(IDS, build_y(np.random.default_rng(0).permutation(CLASSES))).transform(IDS).shape == (90, 8)
