"""Relation weights and node types in MRNR and DANRL."""

import numpy as np
import pyarrow as pa
import pytest
from planted import compute_ridge_accuracy

from nrl_fast import DANRL, MRNR, InputError, Network, load_model
from nrl_fast.kernels.rows import allocate_table
from nrl_fast.models.walks.driver import RandomWalker
from nrl_fast.models.walks.structure import StructureObjective

FILM_COUNT = 2000
GENRES = np.arange(FILM_COUNT) % 4
for_attribute_methods = pytest.mark.parametrize("method", [MRNR, DANRL])


def make_edges(edges_per_film, target_count, homophily, seed):
    """Return edges from films to `target_count` nodes. A fraction `homophily` is moved to the film's own genre."""
    rng = np.random.default_rng(seed)
    films, targets = (
        np.repeat(np.arange(FILM_COUNT), edges_per_film),
        rng.integers(target_count, size=FILM_COUNT * edges_per_film),
    )
    targets = np.where(rng.random(len(targets)) < homophily, targets - targets % 4 + GENRES[films], targets)
    return pa.table({"source": films, "target": targets})


INFORMATIVE_RELATIONS = {
    ("film", "cast", "person"): make_edges(4, 1200, 0.75, 1),
    ("film", "by", "studio"): make_edges(1, 100, 0.6, 2),
}
RANDOM_RELATIONS = {
    ("film", "random", "film"): make_edges(8, FILM_COUNT, 0, 3),
    ("film", "shot_in", "country"): make_edges(2, 4, 0, 4),
}


def fit_model(method, edges, nodes=None, **parameters):
    network = Network.from_tables(nodes={"film": pa.table({"id": np.arange(FILM_COUNT)})} | (nodes or {}), edges=edges)
    return method(n_components=24, random_state=0, n_jobs=1, **parameters).fit(network)


def compute_accuracy(model):
    return compute_ridge_accuracy(model.to_embedding()[[f"film:{film}" for film in range(FILM_COUNT)]], GENRES)


@for_attribute_methods
def test_random_relations_get_no_weight_and_do_not_reduce_accuracy(method):
    model = fit_model(method, INFORMATIVE_RELATIONS | RANDOM_RELATIONS)
    weights = {name: model.choices_[f"relation {name}"] for _, name, _ in INFORMATIVE_RELATIONS | RANDOM_RELATIONS}
    assert min(weights["cast"], weights["by"]) > 0.5 > 0.02 > max(weights["random"], weights["shot_in"])
    assert compute_accuracy(model) > max(0.9, compute_accuracy(fit_model(method, INFORMATIVE_RELATIONS)) - 0.02)


@for_attribute_methods
@pytest.mark.parametrize("relation_weights", [{"cast": 0, "by": 0, "random": 1}, ["cast=0", "by=0", "random=1"]])
def test_explicit_weights_override_selected_weights(method, relation_weights):
    model = fit_model(method, INFORMATIVE_RELATIONS | RANDOM_RELATIONS, relation_weights=relation_weights)
    assert model.choices_["relation random"] == 1
    assert compute_accuracy(model) < 0.4


@pytest.mark.parametrize(
    ("relation_weights", "message"), [({"crew": 1}, "relations are cast, by"), (["cast=-1"], "at least 0")]
)
def test_invalid_relation_weights_are_rejected(relation_weights, message):
    with pytest.raises(InputError, match=message):
        fit_model(MRNR, INFORMATIVE_RELATIONS, relation_weights=relation_weights)


def test_a_loaded_model_applies_its_relation_weights_to_new_nodes(tmp_path):
    fit_model(MRNR, INFORMATIVE_RELATIONS | RANDOM_RELATIONS, relation_weights={"by": 1}).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    edges = {
        ("film", "cast", "person"): pa.table({"source": ["new"], "target": ["0"]}),
        ("film", "random", "film"): pa.table({"source": ["new"] * 3, "target": ["1", "5", "9"]}),
    }
    assert model.infer(Network.from_tables(edges=edges))["film:new"] @ model.to_embedding()["person:0"] > 0.99


@for_attribute_methods
def test_each_node_type_has_separate_feature_groups(method, tmp_path):
    rng = np.random.default_rng(0)
    nodes = {
        "film": pa.table(
            {"id": np.arange(FILM_COUNT), "size": rng.normal(GENRES), "shelf": rng.choice(["x", "y"], FILM_COUNT)}
        ),
        "studio": pa.table({"id": np.arange(100), "size": np.array(["tiny", "small", "big", "vast"] * 25)}),
    }
    fit_model(method, INFORMATIVE_RELATIONS, nodes).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert {"film.numbers_weight", "studio.categories_weight"} <= set(model.choices_)
    new = model.infer(Network.from_tables(nodes={"studio": pa.table({"id": ["new"], "size": ["big"]})}))
    studios = model.to_embedding()[[f"studio:{studio}" for studio in range(100)]]
    assert (studios @ new["studio:new"]).argmax() % 4 == 2


def test_walks_subsample_hubs():
    network, rng = Network.from_tables(edges=INFORMATIVE_RELATIONS | RANDOM_RELATIONS), np.random.default_rng(0)
    is_country = np.array([node.startswith("country:") for node in network.ids])
    table = allocate_table(len(network.ids), 16)
    walks = RandomWalker(StructureObjective.build(network, table, table, 5, 5).neighbours, 40)(
        np.arange(2000, dtype=np.int32), rng
    )
    degrees = network.adjacency.sum(axis=1)
    assert is_country[walks].mean() < 0.5 * degrees[is_country].sum() / degrees.sum()
