"""The recommender's components against NumPy references."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from gradients import assert_gradient
from tastes import GROUP_COUNT, make_user_item_network

from nrl_fast.evaluation.ranking import compute_ranking_metrics, sample_test_nodes
from nrl_fast.kernels.least_squares import solve_rows
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.ranking import NODE_FEATURE_COUNT, compute_node_features, weight_edges
from nrl_fast.kernels.rows import allocate_table, as_table
from nrl_fast.kernels.top_k import rank_columns
from nrl_fast.models.recommender import training
from nrl_fast.models.recommender.examples import sample_by_priority
from nrl_fast.models.recommender.factors import factorize
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.ranker import Ranker, iter_weighted_batches
from nrl_fast.models.recommender.retrieval import RetrievalModel
from nrl_fast.models.recommender.sources import Sources


def test_conjugate_gradients_reach_the_least_squares_solution():
    rng, alpha = np.random.default_rng(0), np.float32(4)
    targets = sp.random_array((20, 40), density=0.08, rng=rng, dtype=np.float32, format="csr")
    Y, X = 0.2 * rng.standard_normal((40, 32), np.float32), allocate_table(20, 32)
    solve_rows(as_csr(targets), as_table(Y), X, alpha, 12, 0, 20)
    for t, x in zip(targets.toarray(), X.array, strict=True):
        expected = np.linalg.solve(np.eye(32) + alpha * Y[t > 0].T @ Y[t > 0], (1 + alpha) * t @ Y)
        np.testing.assert_allclose(x, expected, atol=1e-4)


def test_ranker_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    ranker = Ranker(*(rng.standard_normal(shape) for shape in [(3, 1)] * 3 + [3, (4, 3), (4, 1), 4, 1]))
    z, errors = rng.standard_normal((3, 9)), rng.standard_normal(9)
    for parameter, gradient in zip(
        ranker.parameters, ranker.compute_gradients(z, ranker.forward(z)[1], errors), strict=True
    ):
        assert_gradient(lambda: errors @ ranker.forward(z)[0], parameter, gradient)


def test_standardization_matches_numpy():
    rng = np.random.default_rng(0)
    features = (rng.standard_normal((3, 500)) * 10.0 ** rng.integers(-8, 30, (3, 500))).astype(np.float32)
    features[:, 0] = 0
    scales, mean, std = rng.uniform(0.5, 2, (3, 3, 1)).astype(np.float32)
    expected = (np.sign(features) * np.log1p(np.abs(features / scales)) - mean) / std
    z = Ranker(scales, mean, std, *[None] * 5).standardize(features)
    np.testing.assert_allclose(z, expected, rtol=1e-5, atol=1e-6)


def test_edge_weights_and_node_features_match_numpy():
    rng = np.random.default_rng(0)
    edges, peers = rng.random((2, 4, 9), np.float32) * (rng.random((2, 4, 9)) < 0.6)
    edges[2] = 0
    matrix, degrees, compressed = as_csr(sp.csr_array(edges)), (edges > 0).sum(axis=1), np.arcsinh(edges / 0.5)
    weights, uniform = np.empty((3, degrees.sum()), np.float32), (edges > 0) / degrees.clip(1)[:, None]
    weight_edges(matrix, 0.5, weights)
    expected = np.array([uniform, compressed / compressed.sum(axis=1, keepdims=True).clip(1e-9), compressed])
    np.testing.assert_allclose(weights, expected[:, edges > 0], rtol=1e-5)

    queries, values, dots = (rng.random(shape, np.float32) for shape in [(4, 16), (9, 4), (2, 4, 5)])
    columns, out = rng.integers(9, size=(4, 5), dtype=np.int32), np.empty((NODE_FEATURE_COUNT, 4, 5), np.float32)
    scaled_dots = dots * values[columns, 3]
    compute_node_features(matrix, as_csr(sp.csr_array(peers)), queries, values, columns, dots, out)
    by_source = np.array([np.log1p(degrees), uniform @ values[:, 0], np.linalg.norm(queries, axis=1), peers.sum(1)])
    np.testing.assert_allclose(out[[0, 1, 6, 7]], by_source[:, :, None].repeat(5, axis=2), rtol=1e-5)
    np.testing.assert_allclose(out[2:6], [*values.T[:3, columns], scaled_dots.sum(axis=0)], rtol=1e-5)
    np.testing.assert_allclose(dots, scaled_dots, rtol=1e-5)


def test_ranked_columns_match_a_sort_by_score_and_column():
    rng = np.random.default_rng(0)
    columns = rng.permuted(np.tile(np.arange(-1, 29, dtype=np.int32), (6, 1)), axis=1)
    scores = rng.integers(8, size=columns.shape).astype(np.float32)
    top_columns, top_scores = np.empty((6, 7), np.int32), np.empty((6, 7), np.float32)
    rank_columns(columns, scores, top_columns, top_scores)
    order = np.lexsort((columns, -scores, columns == -1))[:, :7]
    assert (top_columns == np.take_along_axis(columns, order, 1)).all()
    assert (top_scores == np.take_along_axis(scores, order, 1)).all()


def test_priority_sampling_reports_the_rates_at_which_it_selects():
    weights, indices = np.tile([1.0, 4, 9, 1], (2000, 60)), np.arange(240)
    selected, rates = sample_by_priority(weights, indices >= 10, indices >= 230, np.random.default_rng(0))
    assert (np.sort(selected)[:, :10] == indices[:10]).all() and selected.max() < 230
    estimated_counts = np.bincount(selected.ravel(), 1 / rates.ravel()) / len(weights)
    np.testing.assert_allclose(estimated_counts[10:].reshape(-1, 4).mean(axis=0), 1, atol=0.03)


def test_an_epoch_has_each_list_in_proportion_to_its_weight():
    weights = np.tile(np.array([0, 0.1, 0.1, 0.2], np.float32), 32)
    batches = iter_weighted_batches(weights, np.random.default_rng(0))
    assert np.bincount(np.append(next(batches), next(batches))).tolist() == [0, 1, 1, 2] * 32


def test_a_new_user_gets_the_vector_of_a_known_one_with_the_same_edges():
    network = make_user_item_network()
    graph, rng = Graph.from_network(network), np.random.default_rng(0)
    retrieval = RetrievalModel.fit(graph, factorize(graph, 32, rng), [], rng)
    duplicate_user = Graph.from_network(network.subset([5, *range(300, 700)]))
    attributes = retrieval.graph.attributes[np.array([*range(700), 5])]
    queries = retrieval.fold_in(
        retrieval.graph.merge(duplicate_user, np.array([700, *range(300, 700)]), attributes)
    ).queries
    np.testing.assert_allclose(queries[700], retrieval.queries[5], atol=1e-6)


def test_a_side_relation_helps_where_edges_are_few_and_noise_does_no_harm():
    rng, graph = np.random.default_rng(0), Graph.from_network(make_user_item_network(degree=3))
    sources, targets = graph.get_endpoints()
    graph, test_edges = graph.split_edges(sources[::4], targets[::4])
    rows, users = sample_test_nodes(test_edges, rng), np.repeat(np.arange(300), 8)

    def compute_recall(seed, *friends):
        relations = [
            sp.csr_array((np.ones(len(users), np.float32), (users, columns)), (700, 700)) for columns in friends
        ]
        engine = training.train(replace(graph, relations=tuple(relations)), 32, np.random.default_rng(seed))
        batch = engine.create_batch(Sources.from_graph(engine.retrieval.graph, rows))
        return compute_ranking_metrics(engine.compute_top_k(batch, 20)[0], test_edges, rows)["recall"]

    baseline_recall = np.mean([compute_recall(seed) for seed in range(3)])  # one seed's difference varies by 2 points
    same_group = rng.integers(30, size=len(users)) * GROUP_COUNT + users % GROUP_COUNT
    assert compute_recall(0, same_group) > baseline_recall + 10
    noise_recall = np.mean([compute_recall(seed, rng.integers(300, size=len(users))) for seed in range(3)])
    assert noise_recall > baseline_recall - 4


def test_a_large_graph_is_fitted_once_and_its_held_out_edges_are_folded_in(monkeypatch):
    monkeypatch.setattr(training, "_MAX_LISTS", 40)
    graph, fit, edge_counts = Graph.from_network(make_user_item_network()), RetrievalModel.fit, []
    monkeypatch.setattr(
        RetrievalModel, "fit", lambda graph, *args: edge_counts.append(graph.edges.nnz) or fit(graph, *args)
    )
    retrieval = training.train(graph, 32, np.random.default_rng(0)).retrieval
    assert len(edge_counts) == 1 and edge_counts[0] < graph.edges.nnz == retrieval.graph.edges.nnz
    np.testing.assert_allclose(retrieval.queries, retrieval.factors.compute_queries(graph.edges), atol=1e-6)
