import numpy as np
import pytest
from blobs import make_blob_embedding, make_two_type_embedding
from planted import make_planted_network
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from nrl_fast import Embedding, InputError
from nrl_fast.data.fingerprints import compute_fingerprints
from nrl_fast.data.network import Network
from nrl_fast.data.run import RunMetadata


def are_correct(result, class_count=3):
    return np.array(
        [int(node) % class_count == int(label) for node, label in zip(result.ids, result.labels, strict=True)]
    )


@pytest.mark.parametrize("labelled_count", [600, 4500])
def test_confidence_and_the_estimate_match_the_accuracy(labelled_count):
    result = make_blob_embedding(8000, noise=3).predict({node: node % 3 for node in range(labelled_count)})
    assert result.ids == [str(node) for node in range(labelled_count, 8000)]
    assert (
        0.7 < are_correct(result).mean() < 0.9
        and abs(100 * are_correct(result).mean() - result.accuracy) < 1.5 * result.margin
    )
    for mask in (result.confidence < 0.8, result.confidence >= 0.8):
        assert abs(result.confidence[mask].mean() - are_correct(result)[mask].mean()) < 0.06


def test_self_training_beats_a_plain_svm_with_few_labels():
    embedding, classes = make_blob_embedding(2000, noise=2.5, dimension=50), np.arange(2000) % 3
    vectors = normalize(embedding.vectors)
    baseline_accuracy = LinearSVC().fit(vectors[:15], classes[:15]).score(vectors[15:], classes[15:])
    assert are_correct(embedding.predict(dict(enumerate(classes[:15])))).mean() > baseline_accuracy + 0.02


def test_one_label_for_each_class_is_enough_but_gives_no_estimate():
    result = make_blob_embedding(60).predict({0: 0, 1: 1, 2: 2})
    assert are_correct(result).all() and result.accuracy is None and "No estimate" in result.table()


def test_a_singleton_class_is_predicted_and_reported_as_unchecked():
    result = make_blob_embedding(90).predict({node: node % 3 for node in range(30) if node % 3 < 2 or node == 2})
    assert are_correct(result).all() and result.accuracy == 100 and result.notes[-1].endswith("not checked: 1.")


def test_multi_label_prediction_returns_every_label():
    expected = [["a"], ["a", "b"], ["c"]]
    result = make_blob_embedding(120).predict({node: expected[node % 3] for node in range(60)})
    labels = result.to_pandas().groupby("id").label.apply(sorted).to_dict()
    assert labels == {str(node): expected[node % 3] for node in range(60, 120)} and "micro-F1" in result.table()


def test_a_label_of_all_labelled_nodes_is_predicted_for_all():
    result = make_blob_embedding(30).predict({node: ["all", f"c{node % 3}"] for node in range(12)})
    assert result.labels.count("all") == 18 and np.isfinite(result.confidence).all()


def test_only_the_labelled_node_type_is_predicted():
    result = make_two_type_embedding().predict({f"paper:{node}": node % 3 for node in range(9)})
    assert result.ids == [f"paper:{node}" for node in range(9, 30)]


def test_with_every_node_labelled_there_is_only_the_estimate():
    result = make_blob_embedding(30).predict({node: node % 3 for node in range(30)})
    assert (result.ids, result.accuracy) == ([], 100)


def test_labels_that_were_a_training_input_are_refused():
    network, classes = make_planted_network(200)
    fingerprints = compute_fingerprints(Network(network.ids, network.adjacency, features=classes[:, None]))
    embedding = Embedding(network.ids, make_blob_embedding(200).vectors, RunMetadata(fingerprints=fingerprints))
    with pytest.raises(InputError, match="trained on"):
        embedding.predict(dict(zip(network.ids[:100], classes, strict=False)))
