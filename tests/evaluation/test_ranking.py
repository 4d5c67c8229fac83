"""Splits, baselines and metrics for top-k ranking."""

import numpy as np
import pytest
import scipy.sparse as sp
from planted import make_planted_network
from tastes import make_user_item_network

from nrl_fast import InputError, Network
from nrl_fast.evaluation.links import predict_links
from nrl_fast.evaluation.ranking import compute_ranking_metrics, rank_by_vectors, rank_links
from nrl_fast.evaluation.ranking_baselines import rank_by_paths, rank_by_popularity
from nrl_fast.evaluation.ranking_splits import collect_timed_edges, split_by_time
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.models.recommender.graph import Graph


def test_recall_and_ndcg_match_their_formulas():
    test_edges = sp.csr_array(np.array([[0, 1, 1, 1], [0, 0, 0, 0], [1, 0, 0, 0]], np.float32))
    scores = compute_ranking_metrics(np.array([[0, 3], [0, -1]], np.int32), test_edges, np.array([0, 2]))
    discount_at_2 = 1 / np.log2(3)
    assert scores == pytest.approx({"recall": 50 * (1 / 3 + 1), "ndcg": 50 * (discount_at_2 / (1 + discount_at_2) + 1)})


def test_the_baselines_rank_as_their_formulas_do():
    graph, rows = Graph.from_network(make_planted_network(node_count=60, degree=16)[0]), np.arange(60)
    edges = graph.edges.toarray()
    transition, is_candidate = edges / edges.sum(axis=1, keepdims=True), graph.known_pairs.toarray() == 0
    formulas = {
        rank_by_paths: edges @ transition @ transition + 0.5 * edges @ transition,
        rank_by_popularity: edges.sum(axis=0),
    }
    for baseline, scores in formulas.items():
        top_scores = np.take_along_axis(scores * is_candidate, baseline(graph, rows, 5), axis=1)
        np.testing.assert_allclose(top_scores, -np.sort(-scores * is_candidate)[:, :5], rtol=1e-4)


def test_vectors_rank_unlinked_candidates_by_dot_product():
    network, rows = make_user_item_network(), np.arange(300)
    model, graph = Recommender(random_state=0).fit(network), Graph.from_network(network)
    scores = model.query_vectors().vectors @ model.key_vectors().vectors.T
    scores[graph.edges[rows][:, 300:].toarray() > 0] = -np.inf
    top_scores = np.take_along_axis(scores, rank_by_vectors(model, graph, rows, 5) - 300, axis=1)
    np.testing.assert_allclose(top_scores, -np.sort(-scores)[:, :5], atol=1e-4)


@pytest.mark.parametrize(
    "times",
    [
        ["10", "9", "200", "8.5"],
        ["2024-03-01", "2024-02-01 10:00", "2025-01-01", "2023-12-31T23:59:59"],
        ["2024-01-01T09:00-05:00", "2024-01-01T13:00Z", "2024-01-02T00:00Z", "2024-01-01T13:00+01:00"],
    ],
)
def test_an_edge_has_the_time_of_its_first_row(tmp_path, times):
    lines = [f"{pair},{time}" for pair, time in zip(["a,b", "a,c", "b,c", "b,a"], times, strict=True)]
    (path := tmp_path / "edges.csv").write_text("\n".join(["source,target,when", *lines]))
    network = Network.read(path, time_column="when")
    graph = Graph.from_network(network)
    assert np.argsort(network.edge_tables[""]["time"].to_numpy()).tolist() == [3, 1, 0, 2]
    assert split_by_time(network, graph, collect_timed_edges(network, graph)).is_test.tolist() == [False, False, True]


def test_only_earlier_edges_reach_training(monkeypatch):
    network, fit, trained_networks = make_user_item_network(user_count=40).drop_attributes(), Recommender.fit, []
    sources, targets = Graph.from_network(network).get_endpoints()
    monkeypatch.setattr(Recommender, "fit", lambda self, train: trained_networks.append(train) or fit(self, train))
    result = rank_links(network, Recommender(n_components=16), times=targets)
    train_targets = [
        network.ids.index(trained_networks[0].ids[row])
        for row in Graph.from_network(trained_networks[0]).get_endpoints()[1]
    ]
    assert sorted(train_targets) == sorted(targets)[: -result.test_edges]
    assert result.test_edges == pytest.approx(0.2 * len(sources), rel=0.1)
    with pytest.raises(InputError, match="same time"):
        rank_links(network, Recommender(), times=0 * targets)


def test_link_prediction_uses_the_recommenders_own_scores():
    result = predict_links(make_user_item_network(user_count=150), Recommender(n_components=16, random_state=0))
    assert result.auc[0] > 85 and result.recall[0] > 40 and "Recall@20" in result.table()
