"""The further contract of the embedding methods, which have a learning rate, edge weights and continued training."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from estimators import LABELS, METHOD_PARAMS, NETWORK, OLD, create_factory
from planted import compute_ridge_accuracy, make_planted_network

from nrl_fast import InputError, Network


@pytest.fixture(params=[param for param in METHOD_PARAMS if param.values != ("recommender",)], scope="module")
def create_model(request):
    return create_factory(request.param)


@pytest.fixture(scope="module")
def fitted(create_model):
    return create_model().fit(NETWORK.subset(OLD))


def test_heavy_edges_outweigh_light_noise(create_model):
    noise = make_planted_network(degree=30, edges_in_class=0.25, seed=1)[0].adjacency
    assert (
        compute_ridge_accuracy(
            create_model().fit_transform(replace(NETWORK, adjacency=NETWORK.adjacency + 0.01 * noise)), LABELS
        )
        > 0.8
    )


@pytest.mark.parametrize("rate", [30.0, 1e30])
@pytest.mark.filterwarnings("error")
def test_a_huge_learning_rate_raises_or_gives_finite_vectors(create_model, rate):
    try:
        assert np.isfinite(create_model(learning_rate=rate).fit_transform(NETWORK)).all()
    except InputError as error:
        assert "learning_rate" in str(error)


def test_a_chain_of_new_nodes_follows_the_known_node_at_its_end(fitted):
    chain = Network(["n0", *map(str, range(30))], sp.eye_array(31, k=1))
    vectors = fitted.transform(chain)
    assert np.corrcoef(vectors[0], vectors[-1])[0, 1] > 0.99


def test_a_classifier_survives_continued_training(create_model, fitted):
    resumed = create_model(random_state=1).fit_transform(NETWORK, resume=fitted)
    assert not np.allclose(resumed[OLD], fitted.embedding_)
    assert compute_ridge_accuracy(fitted.embedding_, LABELS[OLD], resumed, LABELS) > 0.8
    with pytest.raises(InputError, match="24 dimensions"):
        create_model(n_components=8).fit(NETWORK, resume=fitted)


def test_training_for_the_vectors_alone_gives_the_embedding_of_the_model(create_model):
    expected = create_model(n_jobs=1).fit(NETWORK).to_embedding()
    embedding = create_model(n_jobs=1)._fit_embedding(NETWORK, None, False)
    np.testing.assert_array_equal(embedding.vectors, expected.vectors)
    assert (embedding.ids, embedding.run) == (expected.ids, expected.run)
