"""The recommender's size is bounded in the number of relations, and no side relation reveals a held-out edge."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tastes import GROUP_COUNT, get_preference_group, make_user_item_network

from nrl_fast import InputError, Network, Recommender, load_model
from nrl_fast.models.recommender import memory
from nrl_fast.models.recommender.sources import Sources

STORED_DIRECTORY = Path(__file__).parent / "stored"


def fit_model(network, relation, **options):
    return Recommender(relation=relation, n_components=16, random_state=0, n_jobs=1).fit(network, **options)


def draw_triples(relation_count, edge_count=150, node_count=200):
    sources, targets = np.random.default_rng(0).integers(node_count, size=(2, relation_count * edge_count))
    relations = [f"r{index % relation_count}" for index in range(len(sources))]
    return Network.read(pd.DataFrame({"source": sources, "relation": relations, "target": targets}), directed=True)


def list_plays(degree):
    network = make_user_item_network(degree=degree)
    ids = np.array([node.partition(":")[2] for node in network.ids])
    return pd.DataFrame(ids[np.transpose(network.adjacency[:300].nonzero())], columns=["source", "target"])


def compute_recall(model, test_pairs):
    lists = model.recommend_all(20).read_pandas()
    listed = set(zip(lists.id.str.partition(":")[2], lists.neighbour.str.partition(":")[2], strict=True))
    return np.mean([pair in listed for pair in test_pairs.itertuples(index=False)])


def test_features_vectors_and_candidates_do_not_grow_from_8_to_40_relations():
    sizes = []
    for relation_count in (8, 40):
        model = fit_model(draw_triples(relation_count), "r0")
        batch = model._engine.create_batch(Sources.from_graph(model._graph, np.arange(1)))
        proposal_count = sum(product.proposal_count for product in batch.products)
        proposal_count += len(model._engine.features.content.indexes) * model._engine.proposal_count
        sizes.append((len(model._engine.ranker.linear_weights), model.embedding_.shape[1], len(model._graph.relations)))
        assert proposal_count <= 600
    assert sizes[0] == sizes[1] and sizes[1][0] <= 47


def test_the_informative_relation_is_selected_and_new_edges_may_use_any_relation(tmp_path):
    rng, users = np.random.default_rng(0), np.repeat(np.arange(300), 6)

    def build_user_edges(others):
        return pd.DataFrame({"source": [f"u{user}" for user in users], "target": [f"u{user}" for user in others]})

    edges = {
        ("user", f"noise{index}", "user"): build_user_edges(rng.integers(300, size=len(users))) for index in range(12)
    }
    edges["user", "friends", "user"] = build_user_edges(
        rng.integers(30, size=len(users)) * GROUP_COUNT + users % GROUP_COUNT
    )
    edges["user", "plays", "item"] = list_plays(3)
    fit_model(Network.from_tables(edges=edges), "plays").save(tmp_path / "model")
    friends = pd.DataFrame({"source": "eve", "target": [f"u{3 + GROUP_COUNT * step}" for step in range(8)]})
    new = {("user", "friends", "user"): friends, **{("user", f"noise{index}", "user"): friends[:1] for index in (0, 9)}}
    model = load_model(tmp_path / "model").extended(Network.from_tables(edges=new))
    assert model._graph.relation_groups[0] == ["friends"]
    assert np.mean([get_preference_group(item) == 3 for item, _ in model.recommend("eve")]) >= 0.8


@pytest.mark.parametrize("copy_name", ["reverse", "reviews"])
def test_a_copy_of_the_predicted_relation_costs_no_recall_on_unseen_pairs(copy_name):
    plays = list_plays(12).sample(frac=1, random_state=0)
    test, train = plays[:600], plays[600:]
    copies = {
        "reverse": {("item", "played_by", "user"): train.set_axis(["target", "source"], axis=1)},
        "reviews": {("user", "reviews", "item"): train},
    }
    networks = [
        Network.from_tables(edges={("user", "plays", "item"): train} | extra_edges)
        for extra_edges in ({}, copies[copy_name])
    ]
    baseline_recall, recall_with_copy = (compute_recall(fit_model(network, "plays"), test) for network in networks)
    assert recall_with_copy > baseline_recall - 0.04


def test_a_relation_that_also_has_other_pairs_is_still_used():
    """Each user buys 3 of 9 viewed items, so a view without a purchase is a good recommendation."""
    rng = np.random.default_rng(0)
    views = pd.DataFrame({"source": np.repeat(np.arange(300), 9), "target": rng.integers(400, size=2700)}).astype(str)
    views = views.drop_duplicates().sample(frac=1, random_state=0)
    edges = {("user", "buys", "item"): views[200:1000], ("user", "views", "item"): views}
    assert compute_recall(fit_model(Network.from_tables(edges=edges), "buys"), views[:200]) > 0.9


def test_a_stored_model_without_relation_groups_reproduces_its_recommendations():
    model, expected = (
        load_model(STORED_DIRECTORY / "six-relations.model"),
        json.loads((STORED_DIRECTORY / "six-relations.json").read_text()),
    )
    model = {
        "n0": model,
        "x": model.extended(
            pd.DataFrame({"source": "x", "relation": ["r0", "r1", "r5"], "target": ["n1", "n2", "n3"]})
        ),
    }
    for node, scores in expected.items():
        assert dict(model[node].recommend(node, 5)) == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    ("network", "relation"), [(make_user_item_network(), None), (draw_triples(12, 600, 500), "r0")]
)
def test_the_memory_estimate_is_above_the_peak_and_near_it(network, relation):
    model = fit_model(network, relation)  # compiles the kernels, which _FIXED_BYTES accounts for
    tracemalloc.start()
    try:
        model.fit(network)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < model._estimate_peak_bytes(network) - memory._FIXED_BYTES < 4 * peak


def test_a_network_whose_examples_cannot_fit_is_refused(monkeypatch):
    network = draw_triples(12, 3000, 500)  # its tables take under 20 MB, and its examples over 200 MB
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 200_000_000}))
    with pytest.raises(InputError, match="needs about"):
        fit_model(network, "r0")
