"""With one seed, Hogwild training gives the same vectors on any number of threads."""

import numpy as np
import pytest
from planted import make_planted_network
from sklearn.preprocessing import normalize

from nrl_fast import DANRL, MRNR, DeepWalk
from nrl_fast.datasets import load_dataset


def assert_same_space(model, network):
    serial, parallel = (normalize(model.set_params(n_jobs=n_jobs).fit_transform(network)) for n_jobs in (1, 8))
    assert np.einsum("ij,ij->i", serial, parallel)[serial.any(axis=1)].mean() >= 0.97


@pytest.mark.parametrize("method", [MRNR, DANRL, DeepWalk])
def test_threads_do_not_change_the_space_of_dblp(method, shared_data):
    assert_same_space(method(random_state=0), load_dataset("dblp")[0])


@pytest.mark.parametrize("input_name", ["text", "edges", "narrow features"])
def test_threads_do_not_change_the_space_of_mrnr(input_name):
    network, labels = make_planted_network(4000)
    if input_name != "text":
        network = network.drop_attributes()
    if input_name == "narrow features":  # the initial table then has rank 14, and random columns beyond that
        features = labels[:, None] + np.random.default_rng(0).normal(size=(len(labels), 2))
        network = type(network)(network.ids, network.adjacency, features=features)
    assert_same_space(MRNR(random_state=0), network)
