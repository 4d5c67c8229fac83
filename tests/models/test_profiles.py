"""Node profiles: direction, edge columns, signs, roles and own values reach the vectors and the new nodes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from planted import compute_ridge_accuracy, make_planted_network
from sklearn.preprocessing import normalize

from nrl_fast import DANRL, MRNR, Network, load_model
from nrl_fast.io.networks.read import read_network
from nrl_fast.linalg.rowwise import as_bfloat16
from nrl_fast.models.profiles.blocks import Block
from nrl_fast.models.profiles.fusion import fuse_blocks

NODE_COUNT = 900
SENDER, RECEIVER, TRADER = range(3)
ROLES = np.arange(NODE_COUNT) % 3
IS_RICH = np.arange(NODE_COUNT) // 3 % 2 == 1
for_methods = pytest.mark.parametrize("method", [MRNR, DANRL])


def draw_transfers(edge_count=8000):
    """Return random transfers. Senders receive none, receivers send none, and the rich receive larger amounts."""
    rng = np.random.default_rng(0)
    sources, targets = (rng.choice(np.flatnonzero(role != ROLES), edge_count) for role in (RECEIVER, SENDER))
    amounts = rng.lognormal(3 + IS_RICH[targets], 0.5)
    return pd.DataFrame({"source": sources, "target": targets, "amount": amounts})[sources != targets]


def fit_model(method, data, **read_options):
    return method(random_state=0, n_jobs=1, epochs=1).fit(data, **read_options)


def get_vectors(model, nodes=range(NODE_COUNT)):
    return model.to_embedding()[list(map(str, nodes))]


def compute_neighbour_agreement(vectors, labels):
    """Return the fraction of each node's ten nearest neighbours that have its label."""
    return (labels[np.argsort(-vectors @ vectors.T, axis=1)[:, 1:11]] == labels[:, None]).mean()


@pytest.fixture(scope="module", params=[MRNR, DANRL])
def transfer_model(request):
    return fit_model(request.param, draw_transfers(), directed=True)


def test_direction_and_amounts_reach_the_vectors(transfer_model):
    vectors = get_vectors(transfer_model)
    assert compute_neighbour_agreement(vectors, ROLES) > 0.9
    assert compute_ridge_accuracy(vectors[ROLES != SENDER], IS_RICH[ROLES != SENDER]) > 0.9


def test_a_saved_model_infers_the_role_from_the_direction(transfer_model, tmp_path):
    transfer_model.save(tmp_path / "model")
    model, traders = load_model(tmp_path / "model"), list(map(str, np.flatnonzero(ROLES == TRADER)[:6]))
    edges = pd.DataFrame({"source": "new", "target": traders, "amount": np.arange(20, 50, 5)})
    reversed_edges = edges.assign(source=edges.target, target=edges.source)
    for frame, role in (edges, SENDER), (reversed_edges, RECEIVER):
        vector = model.infer(read_network(frame, directed=True))["new"]
        assert (ROLES[np.argsort(-get_vectors(model) @ vector)[:10]] == role).mean() > 0.7


def test_resuming_keeps_the_profiles_in_the_same_space(transfer_model):
    resumed = fit_model(type(transfer_model), draw_transfers(8800), resume=transfer_model)
    assert compute_ridge_accuracy(get_vectors(transfer_model), ROLES, get_vectors(resumed), ROLES) > 0.95


def test_communities_are_described_by_their_edges(transfer_model):
    communities = transfer_model.to_embedding().communities(6, edges=draw_transfers())
    is_rich = IS_RICH[np.array(communities.ids, int)]
    described = [group.cluster for group in communities.groups if "high incoming amount" in group.terms]
    assert described and is_rich[np.isin(communities.assignments, described)].mean() > 0.8


def test_signs_reach_the_vectors_and_a_node_with_only_negative_edges_has_one():
    frame = draw_transfers()
    is_distrusted = (ROLES == TRADER) & IS_RICH
    is_negative = is_distrusted[frame.target] & (np.arange(len(frame)) % 3 > 0) | (frame.source == 0)
    frame = frame.assign(rating=np.where(is_negative, -1, 1)).drop(columns="amount")
    vectors = get_vectors(model := fit_model(MRNR, frame, signed=True, directed=True))
    assert compute_ridge_accuracy(vectors[ROLES == TRADER], is_distrusted[ROLES == TRADER]) > 0.9
    assert np.linalg.norm(vectors[0]) == pytest.approx(1)
    new_edges = pd.DataFrame({"source": "new", "target": [2, 5, 8], "rating": -1})
    assert model.infer(read_network(new_edges, signed=True, directed=True))["new"] @ vectors[0] > 0.3


@for_methods
def test_own_values_and_neighbour_means_survive_random_edges(method):
    rng = np.random.default_rng(0)
    values, edges = rng.normal(size=(1500, 6)), sp.random_array((1500, 1500), density=0.003, rng=rng) > 0
    network = Network(range(1500), edges, features=values)
    neighbours_spend_more = normalize(network.adjacency, "l1") @ values[:, 0] > values[:, 0]
    assert compute_ridge_accuracy(fit_model(method, network).embedding_, neighbours_spend_more) > 0.9


def test_a_dense_embedding_survives_edges_that_agree_with_it_only_in_part():
    rng = np.random.default_rng(0)
    network, communities = make_planted_network(1200, edges_in_class=0.9)
    values = rng.normal(size=(1200, 48))
    values[:, :4] += np.eye(4)[communities]
    vectors = fit_model(MRNR, Network(network.ids, network.adjacency, features=values)).embedding_
    assert compute_ridge_accuracy(vectors, values[:, 20] > 0) > 0.88
    assert compute_ridge_accuracy(vectors, communities) > 0.9


def test_the_role_is_weighted_only_without_communities():
    rng = np.random.default_rng(0)
    activity = rng.lognormal(0, 0.8, 400)
    model = fit_model(MRNR, Network(range(400), rng.random((400, 400)) < 0.02 * np.outer(activity, activity)))
    assert model.choices_["role_weight"] > 0
    assert compute_ridge_accuracy(model.embedding_, activity > 1) > 0.85
    assert "role_weight" not in fit_model(MRNR, make_planted_network(words_in_class=0.6)[0]).choices_


def test_edges_to_another_node_type_are_not_heterophily():
    network, labels = make_planted_network(degree=4, edges_in_class=0.95)
    sources, targets = sp.triu(network.adjacency).nonzero()
    papers = np.arange(600).repeat(10)
    rng = np.random.default_rng(0)
    topics = np.where(rng.random(len(papers)) < 0.4, labels[papers], rng.integers(4, size=len(papers)))
    words = 4 * rng.integers(15, size=len(papers)) + topics
    edges = {
        ("paper", "cites", "paper"): pd.DataFrame({"source": sources, "target": targets}),
        ("paper", "has", "word"): pd.DataFrame({"source": papers, "target": words}).drop_duplicates(),
    }
    assert "role_weight" not in fit_model(MRNR, Network.from_tables(edges=edges)).choices_


def test_fusion_preserves_dot_products_if_the_dimensions_suffice():
    rng = np.random.default_rng(0)
    vectors = normalize(rng.normal(size=(300, 5)) @ rng.normal(size=(5, 12))).astype(np.float32)
    profile = rng.integers(-8, 8, size=(300, 4)).astype(np.float32)
    block = Block(as_bfloat16(profile), np.full(4, 0.5, np.float32))
    expected = normalize(np.hstack([vectors, 0.5 * (profile - profile.mean(axis=0)) / profile.std(axis=0)]))
    fused = fuse_blocks(vectors.copy(), [block], 4, None)
    np.testing.assert_allclose(fused @ fused.T, expected @ expected.T, atol=1e-3)
