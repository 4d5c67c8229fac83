import json

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

from nrl_fast import DeepWalk, InputError, Network
from nrl_fast.evaluation.links import EdgeSplit, predict_links, score_links, split_edges
from nrl_fast.evaluation.synthetic import planted_topics


def from_networkx(graph):
    matrix = nx.to_scipy_sparse_array(graph)
    return Network([str(row) for row in range(len(graph))], matrix, directed=graph.is_directed())


def make_nearly_complete_graph():
    graph = nx.complete_graph(40)
    graph.remove_edges_from([(0, 1), (5, 30)])
    return graph


GRAPHS = {
    "sparse": nx.gnm_random_graph(300, 400, seed=0),
    "directed": nx.gnp_random_graph(40, 0.4, seed=0, directed=True),
    "dense": nx.gnp_random_graph(40, 0.85, seed=0),
    "nearly complete": make_nearly_complete_graph(),
    "two edges": nx.path_graph(3),
    "star": nx.star_graph(30),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_split_hides_its_test_edges_and_draws_true_non_edges(name):
    graph, network = GRAPHS[name].to_undirected(), from_networkx(GRAPHS[name])
    original_adjacency, split = network.adjacency.copy(), split_edges(network, seed=1)
    train = nx.from_scipy_sparse_array(split.train.adjacency)
    test_count = max(1, graph.number_of_edges() // 10)

    assert split.edges.shape == split.non_edges.shape == (test_count, 2)
    assert all(graph.has_edge(*pair) and not train.has_edge(*pair) for pair in split.edges)
    assert all(first != second and not graph.has_edge(first, second) for first, second in split.non_edges)
    assert train.number_of_edges() == graph.number_of_edges() - test_count * 3 // 2
    assert split.train.directed == network.directed and (split.train.adjacency > original_adjacency).nnz == 0
    assert (network.adjacency != original_adjacency).nnz == 0 and not split.bipartite
    is_cold_start = [min(train.degree(first), train.degree(second)) == 0 for first, second in split.edges]
    assert split.cold_start_percent == pytest.approx(100 * np.mean(is_cold_start))


def test_training_keeps_weights_and_text_and_seeds_differ():
    unweighted = planted_topics(200, topics=4)[0]
    network = Network(unweighted.ids, 2.5 * unweighted.adjacency, unweighted.text)
    split = split_edges(network)
    assert set(split.train.adjacency.data) == {2.5} and split.train.text.equals(network.text)
    assert (split.edges == split_edges(network).edges).all() and (split.edges != split_edges(network, 1).edges).any()


@pytest.mark.parametrize("density", [0.1, 0.97])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("declared", [False, True])
def test_non_edges_of_a_bipartite_network_join_its_partitions(declared, directed, density):
    block = np.random.default_rng(0).random((60, 20)) < density
    arcs = sp.block_array([[None, sp.csr_array(block)], [sp.csr_array((20, 60)), None]])
    ids = [f"{'source:' if row < 60 else 'target:'}{row}" if declared else str(row) for row in range(80)]
    split = split_edges(Network(ids, arcs, directed=directed, kind_names=("source", "target") if declared else ()))
    users, products = np.sort(split.non_edges).T
    assert split.bipartite and users.max() < 60 <= products.min()
    assert not block[users, products - 60].any()


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.complete_graph(9), "no non-edge"),
        (nx.complete_bipartite_graph(4, 5), "no non-edge"),
        (nx.path_graph(2), "has 1"),
    ],
)
def test_an_unsplittable_network_raises(graph, message):
    with pytest.raises(InputError, match=message):
        split_edges(from_networkx(graph))


def test_pairs_are_ranked_by_cosine():
    vectors = np.array([[1, 0], [1, 0.1], [50, 50], [0, 1], [0, 0]])
    split = EdgeSplit(None, np.array([[0, 1], [1, 3]]), np.array([[0, 2], [0, 4]]), 0, False)
    assert score_links(vectors, split) == pytest.approx({"auc": 75, "ap": 100 * (1 + 2 / 3) / 2})


def test_communities_are_predictable_and_random_edges_are_not():
    model = DeepWalk(n_components=16, random_state=0, n_jobs=1)
    clustered = predict_links(from_networkx(nx.planted_partition_graph(10, 30, 0.4, 0.002, seed=0)), model, repeats=2)
    random = predict_links(from_networkx(nx.gnm_random_graph(300, 1800, seed=0)), model)
    assert len(clustered.auc) == 2 and min(clustered.auc) > 90
    assert random.auc[0] < 60  # it would be far higher if training saw the test edges
    assert not hasattr(model, "embedding_")
    assert json.loads(json.dumps(random.as_dict()))["test_edges"] == 180 and "180" in random.table()
