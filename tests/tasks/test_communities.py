import numpy as np
import pandas as pd
import pytest
from blobs import make_blob_embedding, make_two_type_embedding
from sklearn.metrics import adjusted_rand_score

from nrl_fast import Embedding, InputError
from nrl_fast.tasks import k_means


@pytest.mark.parametrize(("node_count", "class_count"), [(9, 3), (100, 2), (200, 5), (600, 30)])
def test_the_number_of_clusters_is_recovered(node_count, class_count):
    assert (
        adjusted_rand_score(
            make_blob_embedding(node_count, class_count, dimension=32).communities().assignments,
            np.arange(node_count) % class_count,
        )
        == 1
    )


def test_unsampled_nodes_are_assigned_and_clusters_are_sorted_by_size(monkeypatch):
    monkeypatch.setattr(k_means, "INITIAL_SAMPLE_SIZE", 40)
    embedding = make_blob_embedding(300)
    ids = [node for node in range(300) if node % 3 == 2 or node < 100 + 100 * (node % 3)]
    result = Embedding(ids, embedding[ids]).communities(3).to_pandas()
    assert result.cluster.tolist() == [2 - node % 3 for node in ids]


def test_terms_keep_their_original_spelling():
    topics = ["The NASA galaxies study", "The running shoes study", "The 北京 study"]
    result = make_blob_embedding(30).communities(3, text={node: topics[node % 3] for node in range(30)})
    first, second = (result.groups[result.assignments[node]] for node in (0, 1))
    assert (set(first.terms), set(second.terms)) == ({"NASA", "galaxies"}, {"running", "shoes"})
    assert all(int(node) % 3 == 0 for node in first.typical) and first.texts == [topics[0]] * 3
    assert "(10 nodes, 33%): " in result.table() and "北京" in result.table()


def test_terms_include_categorical_and_numeric_features():
    classes, rng = np.arange(60) % 3, np.random.default_rng(0)
    features = pd.DataFrame({"id": range(60), "colour": np.array(["red", "tan", "sky"])[classes]})
    result = make_blob_embedding(60).communities(3, features=features.assign(age=20 * classes + rng.normal(size=60)))
    assert [set(result.groups[result.assignments[node]].terms) for node in (0, 2)] == [
        {"colour=red", "low age"},
        {"colour=sky", "high age"},
    ]


@pytest.mark.parametrize("vectors", [[[1, 2]], np.zeros((8, 4)), np.ones((8, 4)), np.eye(3)])
def test_vectors_without_cluster_structure_form_one_community(vectors):
    assert [group.size for group in Embedding(range(len(vectors)), vectors).communities().groups] == [len(vectors)]


def test_only_restricts_communities_to_one_node_type():
    assert make_two_type_embedding().communities(3, only="person").ids == [f"person:{node}" for node in range(30)]


@pytest.mark.parametrize(
    ("params", "message"),
    [({"k": 7}, "from 1 to the 6"), ({"text": {"x": "y"}}, "share no id"), ({"only": "paper"}, "have no kinds")],
)
def test_invalid_arguments_are_rejected(params, message):
    with pytest.raises(InputError, match=message):
        make_blob_embedding(6).communities(**params)
