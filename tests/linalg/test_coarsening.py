import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg import coarsening as module
from nrl_fast.linalg.coarsening import Coarsening, assign_to_landmarks, contract_edges
from nrl_fast.linalg.diffusion import apply_chebyshev_filter, normalize_adjacency
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rowwise import gather_rows
from nrl_fast.linalg.sampling import sample_subgraph_nodes
from nrl_fast.runtime.threads import open_thread_pool


def make_random_graph(node_count, edge_count, seed=0):
    rng = np.random.default_rng(seed)
    entries = rng.random(edge_count, np.float32) + 0.5, rng.integers(node_count, size=(2, edge_count), dtype=np.int32)
    upper = sp.triu(sp.coo_array((entries[0], tuple(entries[1])), (node_count, node_count)), 1)
    return (upper + upper.T).tocsr()


@pytest.fixture
def coarsening(monkeypatch):
    monkeypatch.setattr(module, "MAX_UNCOARSENED_NODES", 100)
    monkeypatch.setattr(module, "_AGGREGATE_COUNT", 30)
    edges = make_random_graph(400, 400)
    return Coarsening.build(edges, normalize_adjacency(edges), np.random.default_rng(0))


def test_each_node_joins_a_nearest_landmark():
    edges, landmarks = make_random_graph(3000, 5000), np.arange(0, 3000, 100)
    with open_thread_pool(2):
        labels = assign_to_landmarks(normalize_adjacency(edges), landmarks)
    hops = dijkstra(edges, indices=landmarks, unweighted=True)
    is_reachable = np.isfinite(hops.min(axis=0))
    assert 0.2 < is_reachable.mean() < 0.9
    np.testing.assert_array_equal(labels != NONE, is_reachable)
    np.testing.assert_array_equal(hops[labels, np.arange(3000)], hops.min(axis=0))


@pytest.mark.parametrize(("edge_count", "tolerance"), [(50, 1e-5), (20_000, 0.1)])
def test_contraction_estimates_the_weight_between_aggregates(edge_count, tolerance):
    edges, aggregates, rng = make_random_graph(500, edge_count), np.arange(500) % 4, np.random.default_rng(0)
    expected = np.eye(4)[aggregates].T @ edges @ np.eye(4)[aggregates] * (1 - np.eye(4))
    mean = np.mean([contract_edges(edges, aggregates, rng).toarray() for _ in range(200)], axis=0)
    np.testing.assert_allclose(mean, expected, rtol=tolerance)


def test_restriction_inverts_expansion(coarsening):
    rows = np.arange(30 * 5, dtype=np.float32).reshape(30, 5)  # exact in bfloat16
    expanded = gather_rows(coarsening.expand(rows), slice(None))
    is_assigned = coarsening.aggregate_of_node != NONE
    assert not is_assigned.all() and not expanded[~is_assigned].any()
    np.testing.assert_allclose(coarsening.restrict(expanded), rows, rtol=1e-5)
    np.testing.assert_allclose(coarsening.restrict(sp.csr_array(expanded)).toarray(), rows, rtol=1e-5)


def test_prolongation_keeps_a_constant_direction_and_noise_reaches_unassigned_nodes(coarsening):
    rows, rng = np.tile(np.eye(16, dtype=np.float32)[3], (30, 1)), np.random.default_rng(0)
    is_assigned = coarsening.aggregate_of_node != NONE
    result = gather_rows(coarsening.prolong(rows, rng), slice(None))
    np.testing.assert_allclose(result, np.outer(is_assigned * coarsening.sqrt_degrees, rows[0]), rtol=0.05)
    assert gather_rows(coarsening.prolong(rows, rng, 0.5), slice(None)).any(axis=1).all()


@pytest.mark.parametrize("signal_weight", [0, 0.3])
def test_chebyshev_filter_matches_its_frequency_response(signal_weight):
    graph = normalize_adjacency(make_random_graph(60, 150))
    signal = np.random.default_rng(0).standard_normal((60, 16), np.float32)
    eigenvalues, vectors = np.linalg.eigh(graph.toarray())
    polynomial = np.polynomial.Chebyshev.basis(4, domain=(-0.7, 0.5))
    gains = (1 - signal_weight) * polynomial(eigenvalues) / polynomial(1) + signal_weight
    expected = vectors * gains @ vectors.T @ signal
    np.testing.assert_allclose(apply_chebyshev_filter(graph, signal, signal_weight), expected, atol=1e-4)


def test_products_of_any_dimension_share_one_compiled_kernel():
    from nrl_fast.kernels.matrices import multiply_add

    graph, signature_counts = make_random_graph(50, 200), set()
    for dimension in (7, 100, 5000):
        signal = np.random.default_rng(0).standard_normal((50, dimension), np.float32)
        np.testing.assert_allclose(multiply(graph, signal), graph @ signal, atol=1e-4)
        signature_counts.add(len(multiply_add.signatures))
    assert len(signature_counts) == 1


@pytest.mark.parametrize("edge_count", [0, 10_000, 500_000])
def test_sampled_subgraph_has_the_requested_size_and_more_edges_than_a_uniform_sample(edge_count):
    edges = make_random_graph(100_000, edge_count)
    nodes = sample_subgraph_nodes(edges, 16_000, np.random.default_rng(0))
    assert 16_000 <= len(nodes) <= 18_000 and (np.diff(nodes) > 0).all()
    assert edges[nodes][:, nodes].nnz >= 2 * edges.nnz * (len(nodes) / 100_000) ** 2
