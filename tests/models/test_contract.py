"""The contract of every estimator."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from estimators import DIMENSION_COUNT, LABELS, METHOD_PARAMS, NETWORK, NEW, OLD, create_factory
from planted import compute_ridge_accuracy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from nrl_fast import DANRL, MRNR, DeepWalk, InputError, Network, Recommender, load_model


@pytest.fixture(params=METHOD_PARAMS, scope="module")
def create_model(request):
    return create_factory(request.param)


def get_vector_width(model):
    """The recommender rounds its factors up to a multiple of 16, and appends 64 topics for each profile."""
    return 32 + 64 * len(model._engine.retrieval.profiles) if isinstance(model, Recommender) else DIMENSION_COUNT


@pytest.fixture(scope="module")
def fitted(create_model):
    return create_model().fit(NETWORK.subset(OLD))


def build_network(edges, nodes, text=None, weights=None, **fields):
    source, target = np.array(edges, int).reshape(-1, 2).T
    adjacency = sp.coo_array((np.ones(len(source)) if weights is None else weights, (source, target)), (nodes, nodes))
    return Network([str(i) for i in range(nodes)], adjacency, text, **fields)


def test_vectors_follow_the_ids_and_recover_the_classes(fitted):
    assert fitted.ids_ == NETWORK.ids[:500]
    assert (fitted.embedding_.shape, fitted.embedding_.dtype) == ((500, get_vector_width(fitted)), np.float32)
    assert compute_ridge_accuracy(fitted.embedding_, LABELS[OLD]) > 0.8


def test_two_threads_learn_as_well_and_do_not_mutate_the_input(create_model):
    before = copy.deepcopy(NETWORK)
    assert compute_ridge_accuracy(create_model(n_jobs=2).fit_transform(NETWORK), LABELS) > 0.8
    assert (before.adjacency != NETWORK.adjacency).nnz == 0


def test_a_seed_repeats_bit_for_bit_during_a_concurrent_fit(create_model, fitted):
    with ThreadPoolExecutor(2) as pool:
        same, other = pool.map(lambda seed: create_model(random_state=seed).fit_transform(NETWORK.subset(OLD)), [0, 1])
    np.testing.assert_array_equal(same, fitted.embedding_)
    assert not np.array_equal(other, same)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_after_fork(create_model, fitted, tmp_path):
    child = multiprocessing.get_context("fork").Process(
        target=lambda: create_model(n_jobs=2).fit(NETWORK).save(tmp_path / "m")
    )
    child.start()
    child.join(120)
    child.kill()
    assert compute_ridge_accuracy(load_model(tmp_path / "m").embedding_, LABELS) > 0.8


def test_the_unit_of_the_weights_does_not_matter(create_model):
    for unit in (1e-12, 1e12):
        assert (
            compute_ridge_accuracy(
                create_model().fit_transform(replace(NETWORK, adjacency=NETWORK.adjacency * unit)), LABELS
            )
            > 0.8
        )


def test_edges_alone_are_enough(create_model):
    assert compute_ridge_accuracy(create_model().fit_transform(NETWORK.drop_attributes()), LABELS) > 0.75


EDGE_CASES = {
    "one node": build_network([], 1, ["alone"]),
    "two nodes": build_network([(0, 1)], 2, ["red fox", "blue fox"]),
    "two nodes without text": build_network([(0, 1)], 2),
    "star": build_network([(0, i) for i in range(1, 1000)], 1000, [f"leaf w{i % 3}" for i in range(1000)]),
    "clique": build_network([(i, j) for i in range(12) for j in range(i)], 12, ["all the same"] * 12),
    "no edges": build_network([], 5, ["red fox", "red hen", "blue hen", "", None]),
    "one word": build_network([(0, 1), (1, 2)], 4, ["word", "", "word", "word"]),
    "a component without text": build_network([(0, 1), (2, 3), (3, 4)], 6, ["red fox", "red hen", "", "", "", ""]),
    "one column": build_network([(0, 1), (1, 2)], 3, features=np.array([[-1.5], [0.25], [7.0]])),
    "extreme weights": build_network([(0, 1), (1, 2), (3, 4)], 5, ["red fox"] * 5, weights=[1e-30, 1e30, 1e-30]),
}


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_cases_give_finite_rows(create_model, name):
    if isinstance(create_model(), Recommender) and not EDGE_CASES[name].n_edges:
        with pytest.raises(InputError, match="no edges"):
            create_model().fit(EDGE_CASES[name])
        return
    model = create_model().fit(EDGE_CASES[name])
    assert model.embedding_.shape == (len(EDGE_CASES[name].ids), get_vector_width(model))
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.transform(build_network([(0, 60)], 61, ["red fox"] * 61))).all()


@pytest.mark.parametrize(
    "invalid", [{"n_components": 0}, {"n_components": 10**6}, {"epochs": 1.5}, {"learning_rate": np.nan}]
)
def test_an_invalid_parameter_is_named(create_model, invalid):
    with pytest.raises(InputError, match=next(iter(invalid))):
        create_model().set_params(**invalid).fit(NETWORK)


def test_tables_that_cannot_fit_are_refused_with_their_size(create_model, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1000}))
    with pytest.raises(InputError, match=r"needs about .* GB"):
        create_model().fit(NETWORK)


def test_scikit_learn_conventions(create_model, fitted, tmp_path):
    cloned = clone(fitted)
    assert cloned.get_params() == fitted.get_params()
    assert cloned.set_params(n_components=3).n_components == 3
    with pytest.raises(NotFittedError):
        cloned.transform(NETWORK)
    joblib.dump(fitted, tmp_path / "model")
    for copied in (pickle.loads(pickle.dumps(fitted)), joblib.load(tmp_path / "model")):
        np.testing.assert_array_equal(copied.transform(NETWORK), fitted.transform(NETWORK))
    assert make_pipeline(create_model(), RidgeClassifier()).fit(NETWORK, LABELS).score(NETWORK, LABELS) > 0.8


def test_new_nodes_are_inferred_in_the_old_space(fitted):
    for network, min_accuracy in ((NETWORK, 0.8), (NETWORK.drop_attributes(), 0.7)):
        vectors = fitted.transform(network)
        if not isinstance(fitted, Recommender):
            np.testing.assert_array_equal(vectors[OLD], fitted.embedding_)
        assert compute_ridge_accuracy(fitted.embedding_, LABELS[OLD], vectors[NEW], LABELS[NEW]) >= min_accuracy


def test_the_training_input_gives_the_trained_vectors(fitted):
    np.testing.assert_allclose(fitted.transform(NETWORK.subset(OLD)), fitted.embedding_, atol=1e-5)


def test_infer_gives_the_new_rows_of_transform_which_honours_set_output(fitted):
    frame, inferred = copy.copy(fitted).set_output(transform="pandas").transform(NETWORK), fitted.infer(NETWORK)
    assert frame.index.tolist() == NETWORK.ids and inferred.ids == NETWORK.ids[500:]
    np.testing.assert_array_equal(inferred.vectors, frame.loc[inferred.ids])
    assert inferred.run.embedding_space_id == fitted.to_embedding().run.embedding_space_id


def test_new_nodes_with_only_text(fitted):
    texts = [" ".join(f"w{15 * label + word}" for word in range(5)) for label in range(4)]
    if fitted.reads_attributes:
        assert compute_ridge_accuracy(fitted.embedding_, LABELS[OLD], fitted.transform(texts), np.arange(4)) == 1
    with pytest.raises(InputError, match="no word of 'zebra'"):
        fitted.embed_texts(["zebra"])


def test_a_saved_model_gives_the_same_vectors(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = type(fitted).load(tmp_path / "model")
    assert (loaded.ids_, loaded.get_params(), loaded.choices_) == (fitted.ids_, fitted.get_params(), fitted.choices_)
    np.testing.assert_array_equal(loaded.transform(NETWORK), fitted.transform(NETWORK))


@pytest.mark.parametrize("method", [MRNR, DANRL, DeepWalk, Recommender])
def test_the_docstring_lists_every_parameter(method):
    section = method.__doc__.partition("Parameters\n----------\n")[2].partition("\nExamples\n")[0]
    assert {line.split(" : ")[0] for line in section.splitlines() if " : " in line} == set(method().get_params())
