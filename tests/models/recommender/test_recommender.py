"""The Recommender through its public API."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from planted import make_planted_network
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from tastes import GROUP_COUNT, get_preference_group, make_user_item_network

from nrl_fast import InputError, Network, load_model
from nrl_fast.evaluation.ranking import compute_ranking_metrics, rank_links, sample_test_nodes
from nrl_fast.evaluation.ranking_baselines import rank_by_paths
from nrl_fast.evaluation.training import rank_by_model
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.models.recommender.graph import Graph

NETWORK = make_user_item_network()
NEW_USERS, NEW_ITEMS = np.arange(30), np.arange(660, 700)
KNOWN_NODES = np.setdiff1d(np.arange(700), [*NEW_USERS, *NEW_ITEMS])


def make_model(**parameters):
    return Recommender(**{"n_components": 32, "random_state": 0, "n_jobs": 1} | parameters)


@pytest.fixture(scope="module")
def model():
    return make_model().fit(NETWORK.subset(KNOWN_NODES))


def compute_taste_precision(table):
    pairs = zip(table["id"].to_pylist(), table["neighbour"].to_pylist(), strict=True)
    return np.mean([get_preference_group(user) == get_preference_group(item) for user, item in pairs])


def compute_recalls(network):
    return {name: scores["recall"][0] for name, scores in rank_links(network, make_model(), k=10).scores.items()}


@pytest.mark.parametrize(
    "network", [NETWORK.drop_attributes(), make_planted_network(words_in_class=0.9)[0]], ids=["two sides", "text"]
)
def test_lists_beat_the_baselines(network):
    recall = compute_recalls(network)
    assert recall["recommender"] > max(recall["paths"], 2 * recall["popularity"])


def test_reciprocal_arcs_are_predicted():
    """Half of the arcs are reciprocated, which the path baseline ignores. A held-out arc's reverse stays."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(300, size=(2, 1500))
    endpoints = np.append(sources, targets[:750]), np.append(targets, sources[:750])
    network = Network(list(map(str, range(300))), sp.coo_array((np.ones(2250), endpoints), (300, 300)), directed=True)
    graph = Graph.from_network(network)
    train_graph, held_out = graph.split_edges(*(rows[::10] for rows in graph.get_endpoints()))
    rows, model = sample_test_nodes(held_out, rng), make_model().fit(replace(network, adjacency=train_graph.edges))
    lists = rank_by_model(model, train_graph, rows, 10), rank_by_paths(train_graph, rows, 10)
    recall, path_recall = (compute_ranking_metrics(each, held_out, rows)["recall"] for each in lists)
    assert recall > 50 > 20 > path_recall


def test_all_lists_are_for_sources_and_hold_only_new_targets(model):
    table = model.recommend_all(5).read_all()
    index_by_id = {node: row for row, node in enumerate(NETWORK.ids)}
    users, items = (np.array([index_by_id[node] for node in table[name].to_pylist()]) for name in ("id", "neighbour"))
    assert users.tolist() == np.repeat(np.arange(30, 300), 5).tolist() and items.min() >= 300
    assert not NETWORK.adjacency[users, items].any()
    assert (np.diff(np.reshape(table["score"], (-1, 5))) <= 0).all() and compute_taste_precision(table) > 0.9


def test_one_list_and_pairs_agree_with_the_table(model):
    table, result = model.recommend_all(5, nodes=["u40"]).read_all(), model.recommend("source:u40", 5)
    assert [node for node, _ in result] == table["neighbour"].to_pylist()
    scores = model.score_pairs(["u40"] * 6, [*table["neighbour"].to_pylist(), "nothing"])
    np.testing.assert_allclose(scores, [*table["score"].to_pylist(), np.nan], atol=1e-4)


def test_a_long_list_holds_every_candidate_once(model):
    result = [node for node, _ in model.recommend("u40", 10**6)]
    assert len(set(result)) == len(result) == 360 - NETWORK.subset(KNOWN_NODES).adjacency[[10]].nnz


def test_new_users_get_lists_from_their_edges(model):
    extended = model.extended(NETWORK.subset([*NEW_USERS, *range(300, 660)]))
    assert compute_taste_precision(extended.recommend_all(5, nodes=NETWORK.ids[:30]).read_all()) > 0.9
    assert len(model.ids_) == len(KNOWN_NODES)


def test_new_items_are_recommended_from_their_text(model):
    new = NETWORK.subset(NEW_ITEMS)
    extended = model.extended(new)
    assert compute_taste_precision(extended.recommend_all(2, among=new.ids).read_all()) > 8 / GROUP_COUNT
    assert {node for node, _ in extended.recommend("u40", 40)} & set(new.ids)


def test_query_key_dot_products_rank_candidates(model):
    queries, keys = model.query_vectors(), model.key_vectors()
    top_indices = np.argsort(-queries.vectors @ keys.vectors.T)[:, :10]
    assert (len(queries), len(keys)) == (270, 360)
    assert (
        np.mean(
            [
                get_preference_group(user) == get_preference_group(keys.ids[item])
                for user, items in zip(queries.ids, top_indices, strict=True)
                for item in items
            ]
        )
        > 0.9
    )


def test_a_saved_or_pickled_model_gives_the_same_lists(model, tmp_path):
    model.save(tmp_path / "model")
    for other in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert other.recommend_all().read_all() == model.recommend_all().read_all()


def test_the_thread_count_does_not_change_the_result(model):
    other = clone(model).set_params(n_jobs=2).fit(NETWORK.subset(KNOWN_NODES))
    assert other.recommend_all().read_all() == model.recommend_all().read_all()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("edges", [[(0, 1)], [(0, 1), (1, 2), (2, 0)], [(0, 1), (0, 2), (0, 3), (4, 1)]])
def test_tiny_weighted_networks_with_numbers(edges, directed):
    adjacency = sp.coo_array((10.0 ** np.arange(len(edges)), np.transpose(edges)), (5, 5))
    network = Network(list("abcde"), adjacency, features=np.arange(10.0).reshape(5, 2) ** 0.5, directed=directed)
    table = make_model().fit(network).recommend_all().read_all()
    assert len(table) == 20 - network.adjacency.nnz and np.isfinite(table["score"]).all()


def test_input_errors(model):
    with pytest.raises(InputError, match="no edges"):
        make_model().fit(replace(NETWORK, adjacency=NETWORK.adjacency * 0))
    with pytest.raises(InputError, match="only sources get lists"):
        model.recommend("i3")
    with pytest.raises(InputError, match="Did you mean"):
        model.recommend("u400")
    with pytest.raises(InputError, match="knows none"):
        model.recommend_all(nodes=["nobody"])
    with pytest.raises(InputError, match="two sides"):
        model.extended(make_planted_network()[0])
    with pytest.raises(InputError, match="cannot be resumed"):
        make_model().fit(NETWORK, resume=model)
    with pytest.raises(NotFittedError):
        make_model().recommend("u40")
