import json

import numpy as np
import pytest

from nrl_fast import Embedding, InputError
from nrl_fast.data.labels import Labels
from nrl_fast.evaluation.cluster import cluster, score_clustering

TRUTH = np.repeat([0, 1, 2], [60, 40, 20])
IDS = [f"n{row}" for row in range(120)]
LABELS = Labels(IDS, list(map(str, TRUTH)))


@pytest.fixture
def embedding():
    rng = np.random.default_rng(0)
    norms = rng.uniform(0.1, 50, (120, 1))  # without normalization, k-means would cluster by norm
    return Embedding(IDS, norms * (np.eye(3)[TRUTH] + 0.05 * rng.standard_normal((120, 3))))


def test_finds_the_classes_and_numbers_clusters_by_size(embedding):
    result = cluster(embedding, LABELS, repeats=2)
    assert result.assignments.tolist() == TRUTH.tolist()
    scores = json.loads(json.dumps(result.as_dict()))
    assert [scores[name]["mean"] for name in ("acc", "nmi", "ari")] == pytest.approx([100] * 3)


def test_accuracy_matches_each_cluster_to_one_class_only():
    scores = score_clustering(np.array([0, 0, 0, 0, 0, 1]), np.array([0, 0, 1, 1, 1, 1]))
    assert scores["acc"] == pytest.approx(50)  # by majority vote it would be 5 of 6


def test_cluster_sizes_are_reported_without_labels(embedding):
    result = cluster(embedding, k=3)
    assert result.scores == {} and result.as_dict()["sizes"] == [60, 40, 20]
    assert "60" in result.table()


def test_every_node_is_assigned_when_few_are_labelled_or_sampled(embedding):
    labels = Labels(["unknown-id", "n1", *IDS[::10], "n1"], ["9", "0", *LABELS.labels[::10], "2"])
    result = cluster(embedding, labels, repeats=1, sample=50)
    assert result.assignments.tolist() == TRUTH.tolist() and result.scores["acc"] == [100]
    assert all(
        phrase in result.table() for phrase in ("unknown-id", "several labels: 1", "sample of 50", "on 12 labelled")
    )


def test_identical_vectors_are_reported(recwarn):
    assert "only 1 of the clusters" in cluster(Embedding(IDS, np.ones((120, 2))), k=3).table()
    assert not recwarn


@pytest.mark.parametrize(("k", "message"), [(None, "Give the number"), (0, "from 1 to"), (121, "120 nodes")])
def test_invalid_k_raises(embedding, k, message):
    with pytest.raises(InputError, match=message):
        cluster(embedding, k=k)
