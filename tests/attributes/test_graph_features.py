"""Edge statistics and role features, against pandas and NetworkX."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from nrl_fast.attributes.edge_statistics import compute_edge_statistics, select_degree_columns
from nrl_fast.attributes.graph_features import compute_role_features, format_statistic_name
from nrl_fast.io.networks.read import read_network


def draw_transfers(seed, row_count=400):
    rng = np.random.default_rng(seed)
    sources = rng.integers(40, size=row_count)
    return pd.DataFrame(
        {
            "source": sources.astype(str),
            "target": ((sources + rng.integers(1, 20, size=row_count)) % 50).astype(str),
            "amount": rng.normal(5, 10, row_count),
            "day": 1.7e9 + rng.integers(100, size=row_count),
            "channel": rng.choice(["web", "shop"], row_count),
        }
    )


def read_transfers(frame, directed=True):
    options = {"weight_column": "amount", "time_column": "day", "edge_feature_columns": ["channel"], "signed": True}
    return read_network(frame, directed=directed, **options)


@pytest.mark.parametrize("prefix", ["outgoing ", "incoming ", ""])
def test_edge_statistics_equal_those_of_pandas(prefix):
    frame = draw_transfers(0)
    network = read_transfers(frame, directed=bool(prefix))
    endpoints = {"outgoing ": ["source"], "incoming ": ["target"], "": ["source", "target"]}[prefix]
    groups = pd.concat(frame.assign(node=frame[endpoint]) for endpoint in endpoints).groupby("node")
    expected = {
        "weight": groups.amount.mean(),
        "weight (deviation)": groups.amount.std(ddof=0),
        "weight (negative fraction)": groups.amount.agg(lambda values: (values < 0).mean()),
        "time (min)": groups.day.min(),
        "time (max)": groups.day.max(),
        "channel=web": groups.channel.agg(lambda values: (values == "web").mean()),
    }
    columns = compute_edge_statistics(network)
    for name, values in expected.items():
        np.testing.assert_allclose(columns[prefix + name], values.reindex(network.ids), rtol=0, atol=1e-4)
    np.testing.assert_array_equal(columns[prefix + "edges"], groups.size().reindex(network.ids, fill_value=0))


def test_another_network_gets_the_requested_columns():
    names = list(compute_edge_statistics(read_transfers(draw_transfers(0))))
    columns = compute_edge_statistics(read_network([("a", "b")], directed=True), names)
    assert list(columns) == names
    assert columns["outgoing degree"].tolist() == [1, 0]
    assert np.isnan(columns["incoming time"]).all()


def test_a_subgraph_without_a_category_or_a_negative_value_has_fractions_of_zero():
    frame = draw_transfers(0)
    names = list(compute_edge_statistics(read_transfers(frame, directed=False)))
    subset = read_transfers(frame[(frame.amount > 0) & (frame.channel != "web")], directed=False)
    columns = compute_edge_statistics(subset, names)
    assert not columns["channel=web"].any() and not columns["weight (negative fraction)"].any()


def test_columns_of_the_user_are_not_taken_for_counts():
    frame = draw_transfers(0).rename(columns={"day": "degree"}).replace({"channel": {"web": "sharp edges"}})
    network = read_network(frame.drop(columns="amount"), edge_feature_columns=["degree", "channel"])
    columns = compute_edge_statistics(network)
    assert list(select_degree_columns(columns)) == ["degree"]
    assert [name for name in columns if name.endswith("edges")] == ["edges"]
    assert {"degree (mean)", "channel=sharp edges (fraction)"} <= columns.keys()
    np.testing.assert_array_equal(columns["degree"], np.diff(network.adjacency.indptr))


def test_role_features_equal_those_of_networkx():
    graph = nx.gnm_random_graph(60, 150, seed=0, directed=True)
    columns, undirected = compute_role_features(read_network(graph)), graph.to_undirected()
    exact_nodes = [node for node, degree in undirected.degree if 2 <= degree <= 10]
    clustering = nx.clustering(undirected)
    np.testing.assert_allclose(columns["clustering"][exact_nodes], [clustering[node] for node in exact_nodes], 1e-6)
    assert columns["clustering"][exact_nodes].max() > 0
    for node in exact_nodes:
        mutual_count = len(set(graph.successors(node)) & set(graph.predecessors(node)))
        assert columns["reciprocity"][node] == pytest.approx(mutual_count / undirected.degree[node])
        largest_degree = max(undirected.degree[other] for other in undirected[node])
        assert columns["neighbours' degree (max)"][node] == pytest.approx(largest_degree, 1e-5)


def test_sampled_clustering_is_close_to_the_exact_one():
    graph = nx.watts_strogatz_graph(200, 30, 0.2, seed=0)
    errors = compute_role_features(read_network(graph))["clustering"] - list(nx.clustering(graph).values())
    assert abs(errors.mean()) < 0.03
    assert errors.std() < 0.1


def test_the_weight_is_shown_under_its_own_name():
    weight_name = read_transfers(draw_transfers(0)).weight_name
    assert format_statistic_name("pays: incoming weight (max)", weight_name) == "pays: incoming amount (max)"
    assert format_statistic_name("incoming weight_feature", weight_name) == "incoming weight_feature"
