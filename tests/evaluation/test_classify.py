import json

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from nrl_fast import Embedding, InputError
from nrl_fast.data.labels import Labels
from nrl_fast.evaluation.classify import classify, compute_f1_scores


@pytest.fixture(params=["builtin", "liblinear"])
def solver(request):
    return request.param


def make_blobs(node_count=600, class_count=4, noise=0.7, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(class_count, size=node_count)
    vectors = np.eye(class_count, 16)[truth] + noise * rng.standard_normal((node_count, 16))
    ids = [f"n{row}" for row in range(node_count)]
    return Embedding(ids, vectors), Labels(ids, [f"class {label}" for label in truth])


@pytest.mark.parametrize("class_count", [2, 5])
def test_agrees_with_scikit_learn_on_the_same_splits(class_count, solver):
    embedding, labels = make_blobs(class_count=class_count)
    result = classify(embedding, labels, repeats=3, seed=4, solver=solver)
    vectors, truth = normalize(embedding.vectors), np.array(labels.labels)
    assert list(result.accuracy) == list(range(10, 100, 10))
    for train_percent in (10, 50, 80):
        accuracy, macro_f1 = [], []
        for seed in (4, 5, 6):
            train, test = np.split(np.random.default_rng(seed).permutation(600), [6 * train_percent])
            predicted = LinearSVC().fit(vectors[train], truth[train]).predict(vectors[test])
            accuracy.append(100 * np.mean(predicted == truth[test]))
            macro_f1.append(100 * f1_score(truth[test], predicted, average="macro"))
        assert np.mean(result.accuracy[train_percent]) == pytest.approx(np.mean(accuracy), abs=0.5)
        assert np.mean(result.macro_f1[train_percent]) == pytest.approx(np.mean(macro_f1), abs=0.5)


def test_noise_scores_at_chance_so_no_test_row_leaks_into_training():
    embedding, labels = make_blobs(node_count=200, class_count=2)
    noise = Embedding(embedding.ids, np.random.default_rng(1).standard_normal((200, 300)))
    assert all(np.mean(runs) < 62 for runs in classify(noise, labels).accuracy.values())


def test_scores_are_invariant_to_threads_row_order_and_norms(solver):
    embedding, labels = make_blobs()
    transformed = Embedding(embedding.ids[::-1], (embedding.vectors * 2.0 ** (np.arange(600)[:, None] % 9))[::-1])
    expected = classify(embedding, labels, repeats=2, solver=solver, n_jobs=1)
    assert classify(transformed, labels, repeats=2, solver=solver, n_jobs=3) == expected


def test_partial_labels_and_ids_without_a_vector():
    embedding, labels = make_blobs()
    subset = Labels(labels.ids[:300], labels.labels[:300])
    with_unknown_ids = Labels(
        ["unknown-id", *subset.ids, "unknown-id", "n0"], ["a class of its own", *subset.labels, "x", labels.labels[0]]
    )
    result = classify(embedding, with_unknown_ids, shares=[50])
    assert (result.nodes, result.classes, result.missing, result.multi_label) == (300, 4, 1, False)
    assert result.accuracy == classify(embedding, subset, shares=[50]).accuracy
    assert "unknown-id" in result.table()


def test_a_node_with_several_labels_gets_as_many_predictions(solver):
    rng = np.random.default_rng(0)
    membership = rng.random((400, 5)) < 0.3
    rows, columns = membership.nonzero()
    embedding = Embedding(range(400), membership + 0.02 * rng.standard_normal((400, 5)))
    result = classify(
        embedding, Labels(list(map(str, rows)), list(map(str, columns))), shares=[50], repeats=2, solver=solver
    )
    assert result.multi_label and "Micro-F1" in result.table()
    assert min(result.accuracy[50] + result.macro_f1[50]) > 99


def test_f1_scores_match_scikit_learn():
    truth, predicted = np.random.default_rng(0).random((2, 50, 6)) < 0.3
    expected = [100 * f1_score(truth, predicted, average=average) for average in ("micro", "macro")]
    assert compute_f1_scores(sp.csr_array(truth), sp.csr_array(predicted)) == pytest.approx(expected)


def test_a_class_absent_from_training_is_never_predicted_and_is_reported(solver):
    embedding, labels = make_blobs(noise=0.05)
    result = classify(
        embedding, Labels(labels.ids, ["rare", *labels.labels[1:]]), shares=[10], repeats=3, solver=solver
    )
    assert min(result.accuracy[10]) == pytest.approx(100 * 539 / 540)
    assert min(result.macro_f1[10]) == pytest.approx(80, abs=0.2)
    assert "under 10 nodes" in result.table()


def test_tiny_inputs_and_zero_vectors_give_finite_json(solver):
    result = classify(Embedding("abc", np.zeros((3, 2))), Labels(list("abc"), list("xxy")), solver=solver)
    assert len(json.loads(json.dumps(result.as_dict(), allow_nan=False))["shares"]) == 9


def test_sampling_is_reported():
    result = classify(*make_blobs(), shares=[50], sample=200)
    assert result.nodes == 200 and "sample of the 600" in result.table()


@pytest.mark.parametrize(
    ("ids", "names", "options", "message"),
    [
        (["x", "y"], ["a", "b"], {}, r"No labelled id has a vector.*'x'.*'n0'"),
        (["n0", "n1", "x"], ["a", "a", "b"], {}, "two classes"),
        (["n0", "n0"], ["a", "b"], {}, "at least two labelled nodes"),
        ([f"n{row}" for row in range(600)], [str(row / 7) for row in range(600)], {}, "600 different labels"),
        (["n0", "n1"], ["a", "b"], {"shares": [100]}, "at most 99"),
        (["n0", "n1"], ["a", "b"], {"shares": [0.5]}, "whole number"),
        (["n0", "n1"], ["a", "b"], {"repeats": 0}, "repeats"),
        (["n0", "n1"], ["a", "b"], {"solver": "svm"}, "one of builtin, liblinear, but is 'svm'"),
    ],
)
def test_bad_input_names_the_cause(ids, names, options, message):
    with pytest.raises(InputError, match=message):
        classify(make_blobs()[0], Labels(ids, names), **options)
