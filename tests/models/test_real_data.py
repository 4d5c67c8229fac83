"""Accuracy on the papers' networks. Most floors lie above what the same run scores without training."""

import numpy as np
import pytest

from nrl_fast import DANRL, MRNR
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.cluster import cluster


def score_with_and_without_training(method, name, score, random_state=0, **parameters):
    network, labels = load_dataset(name)
    parameters |= {"random_state": random_state, "n_jobs": 1}
    models = (method(**parameters, **overrides).fit(network) for overrides in ({}, {"epochs": 0}))
    return [score(model.to_embedding(), labels) for model in models]


@pytest.mark.parametrize(
    ("name", "preset", "min_score"),
    [
        ("citeseer-m10", "default", 88.6),
        ("citeseer-m10", "paper", 80),
        ("citeseer", "default", 72.1),
        ("cora", "default", 85.3),
    ],
)
def test_mrnr_classifies(shared_data, name, preset, min_score):
    def compute_accuracy(embedding, labels):
        return np.mean(classify(embedding, labels, shares=[10]).accuracy[10])

    trained, untrained = score_with_and_without_training(MRNR, name, compute_accuracy, preset=preset)
    assert trained > min_score > untrained


@pytest.mark.parametrize(("name", "min_score", "gain"), [("citeseer", 44.8, 0), ("pubmed", 35, 3)])
def test_danrl_clusters(shared_data, name, min_score, gain):
    seeds = range(
        1 if name == "pubmed" else 8
    )  # on the small networks, the variance over seeds is as large as the gain
    trained, untrained = np.mean(
        [score_with_and_without_training(DANRL, name, compute_nmi, random_state=seed) for seed in seeds], axis=0
    )
    assert trained > max(min_score, untrained + gain)


@pytest.mark.parametrize(("name", "min_score"), [("wiki", 57), ("dblp", 45)])
def test_danrl_clusters_wiki_and_dblp_by_its_filter(shared_data, name, min_score):
    """Training adds nothing to the NMI of these networks, so the control is the same model without the filter."""
    network, labels = load_dataset(name)

    def compute_mean_nmi(seed_count, **params):
        models = (DANRL(random_state=seed, n_jobs=1, **params).fit(network) for seed in range(seed_count))
        return np.mean([compute_nmi(model.to_embedding(), labels) for model in models])

    # On dblp, k-means ends near an NMI of 40, 45 or 50 by chance, so the mean needs many runs.
    assert compute_mean_nmi(5) > min_score > compute_mean_nmi(1, decay=0)


def test_training_keeps_the_broad_groups_that_a_deep_filter_finds(shared_data):
    trained, untrained = score_with_and_without_training(DANRL, "pubmed", compute_nmi, filter_layers=35)
    assert trained > untrained - 1 > 25


def test_danrl_clusters_as_published(shared_data):
    trained, untrained = score_with_and_without_training(DANRL, "cora", compute_nmi, preset="paper", filter_layers=8)
    assert trained > 56 > untrained


def compute_nmi(embedding, labels):
    return np.mean(cluster(embedding, labels, repeats=3).scores["nmi"])
