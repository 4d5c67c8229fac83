import numpy as np
import pytest
from blobs import make_blob_embedding
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

from nrl_fast import Embedding
from nrl_fast.tasks.calibration import select_thresholds
from nrl_fast.tasks.report import Report


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    positive = rng.beta(0.5, 5, 2000).round(2)  # with ties
    is_positive = rng.random(2000) < positive
    probabilities, targets = np.column_stack([1 - positive, positive]), np.column_stack([~is_positive, is_positive])
    thresholds = select_thresholds(probabilities, targets, "classification")
    arguments = "classification", thresholds, ["no", "yes"], np.arange(2000), probabilities
    report = Report.from_classes(probabilities, targets, *arguments)
    assert report.scores["auc"] == pytest.approx(100 * roc_auc_score(is_positive, positive))
    assert report.scores["average_precision"] == pytest.approx(100 * average_precision_score(is_positive, positive))
    assert report.recall["yes"] == pytest.approx(100 * recall_score(is_positive, positive > thresholds[1]))
    assert report.baselines["average_precision"] == pytest.approx(100 * is_positive.mean())


def test_a_rare_class_is_predicted_from_vectors():
    rng = np.random.default_rng(0)
    is_rare = rng.random(6000) < 0.03
    vectors = rng.normal(size=(6000, 20)) + 1.5 * is_rare[:, None] * np.eye(20)[0]
    result = Embedding(range(6000), vectors).predict(dict(enumerate(is_rare[:3000].astype(int))))
    is_predicted = np.array(result.labels) == "1"
    assert is_predicted[is_rare[3000:]].mean() > 0.2 and is_rare[3000:][is_predicted].mean() > 0.12
    assert result.table().startswith("Cross-validated average precision") and result.as_dict()["scores"]["auc"] > 75


def test_shuffled_labels_on_vectors_are_reported():
    labels = dict(enumerate(np.random.default_rng(0).integers(0, 3, 300)))
    assert "no better than chance" in make_blob_embedding(600).predict(labels).table()


def test_the_estimate_on_vectors_holds_if_whole_clusters_are_unlabelled():
    rng, clusters = np.random.default_rng(0), np.arange(1200) // 12
    vectors = rng.normal(size=(100, 64))[clusters] + 0.2 * rng.normal(size=(1200, 64))
    labels = rng.integers(0, 3, 100)[clusters]
    result = Embedding(range(1200), vectors).predict(dict(enumerate(labels[:600])))
    assert result.accuracy < 55 and "whole groups" in result.table()
