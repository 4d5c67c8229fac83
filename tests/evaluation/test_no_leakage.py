"""No evaluation leaks its test data: with random test edges or labels, each scores at chance."""

import json
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from planted import make_planted_network

from nrl_fast import MRNR, DeepWalk, Network, Recommender
from nrl_fast.cli import main
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.cluster import cluster
from nrl_fast.evaluation.links import predict_links, split_edges
from nrl_fast.evaluation.ranking import rank_links
from nrl_fast.evaluation.tables import format_mean_std

USER_COUNT, ITEM_COUNT, K = 200, 400, 20
MAX_RECALL = 2 * 100 * K / ITEM_COUNT  # twice the recall of random lists; 3 or more standard errors above it
TRAINING_FLAGS = "--dim 16 --threads 1 --json"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("working_directory")]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[0, 1])
def seed(request):
    return request.param


def run_evaluation(arguments, seed=0):
    result = CliRunner().invoke(main, shlex.split(f"evaluate {arguments} {TRAINING_FLAGS} --seed {seed}"))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def draw_pairs(seed, count=2500, item_count=ITEM_COUNT):
    rng = np.random.default_rng(seed)
    users, items = np.divmod(rng.choice(USER_COUNT * item_count, count, replace=False), item_count)
    return pd.DataFrame({"user": [f"u{user}" for user in users], "item": [f"i{item}" for item in items]})


def write_manifest(**relations):
    """Each relation is a frame whose two columns are named after its node types."""
    for name, frame in relations.items():
        frame.set_axis(["source", "target"], axis=1).to_csv(f"{name}.csv", index=False)
    sections = [
        f'[edges.{name}]\nfile="{name}.csv"\nsource="{frame.columns[0]}"\ntarget="{frame.columns[1]}"\n'
        for name, frame in relations.items()
    ]
    Path("network.toml").write_text("".join(sections))
    return "network.toml"


def write_reverse_relation(seed):
    plays = draw_pairs(seed)
    return write_manifest(plays=plays, played_by=plays[["item", "user"]])


def write_reviews(seed):
    plays = draw_pairs(seed)
    return write_manifest(plays=plays, reviews=plays.sample(frac=0.7, random_state=seed))


def write_reciprocal_arcs(seed):
    first, second = np.random.default_rng(seed).integers(ITEM_COUNT, size=(2, 2500))
    pd.DataFrame({"source": [*first, *second], "target": [*second, *first]}).to_csv("arcs.csv", index=False)
    return "arcs.csv --directed"


def write_link_table(seed):
    items = draw_pairs(seed).groupby("user").item.agg("|".join)
    items.rename("items").rename_axis("user_id").to_csv("users.csv")
    return "--table users.csv --link items=item --node-kind user --list-separator '|'"


def write_link_feature(seed):
    return f"{write_link_table(seed)} --feature-column items"


def write_link_text(seed):
    return f"{write_link_table(seed)} --text-column items"


def write_later_repeats(seed):
    """The test rows are random. Later rows repeat the earlier pairs that lie on a path of 3 edges to a test item."""
    pairs = draw_pairs(seed)
    earlier, later = pairs[:2000], pairs[2000:]
    second_steps = earlier.set_axis(["peer", "item"], axis=1).merge(earlier.set_axis(["peer", "shared"], axis=1))
    paths = later.merge(second_steps).merge(earlier.set_axis(["user", "shared"], axis=1))
    repeats = [paths[columns].set_axis(["user", "item"], axis=1) for columns in (["user", "shared"], ["peer", "item"])]
    rows = [earlier.assign(day=1), later.assign(day=2), *[frame.assign(day=3) for frame in repeats] * 20]
    pd.concat(rows).to_csv("rows.csv", index=False)
    return "rows.csv --bipartite --time-column day"


def write_later_reverse_arcs(seed):
    first, second = np.random.default_rng(seed).integers(ITEM_COUNT, size=(2, 3000))
    days = [*range(3000), *range(400, 3400)]
    pd.DataFrame({"source": [*first, *second], "target": [*second, *first], "day": days}).to_csv(
        "arcs.csv", index=False
    )
    return "arcs.csv --directed --time-column day"


def assert_chance_recall(result, maximum=MAX_RECALL):
    recalls = {name: result[name]["recall"]["mean"] for name in ("recommender", "popularity", "paths")}
    assert max(recalls.values()) < maximum, recalls


@pytest.mark.parametrize("write_input", [write_reverse_relation, write_reviews])
def test_ranking_is_at_chance_beside_a_relation_with_the_same_pairs(write_input, seed):
    assert_chance_recall(run_evaluation(f"ranking {write_input(seed)} --relation plays", seed))


@pytest.mark.parametrize(
    "write_input",
    [write_reciprocal_arcs, write_link_feature, write_link_text, write_later_repeats, write_later_reverse_arcs],
)
def test_ranking_is_at_chance(write_input, seed):
    assert_chance_recall(run_evaluation(f"ranking {write_input(seed)}", seed))


def test_ranking_is_at_chance_where_only_a_test_edge_names_an_item(seed):
    pairs = draw_pairs(seed, count=1000, item_count=4000)
    pairs.to_csv("sparse.csv", index=False)
    assert_chance_recall(run_evaluation("ranking sparse.csv --bipartite", seed), 2 * 100 * K / pairs.item.nunique())


def test_zero_ratings_do_not_leak_the_test_edges(seed):
    """With every pair rated, a list that left out all zeros would hold only test edges."""
    ratings = draw_pairs(seed, count=USER_COUNT * 100, item_count=100)
    ratings.assign(rating=5 * (ratings.index < 2000)).to_csv("ratings.csv", index=False)
    assert_chance_recall(run_evaluation("ranking ratings.csv --bipartite -k 4", seed), 30)  # 4 of 20 hidden pairs


@pytest.mark.parametrize(
    ("write_input", "method"),
    [
        *product([write_reverse_relation, write_link_feature], ["mrnr", "danrl", "deepwalk"]),
        *product([write_reciprocal_arcs], ["mrnr", "deepwalk", "recommender"]),
    ],
)
def test_link_prediction_is_at_chance(write_input, method):
    # The recall of one split has a standard deviation of about 3.5.
    results = [run_evaluation(f"links {write_input(seed)} --method {method}") for seed in range(2)]
    auc, recall = (np.mean([result[name]["mean"] for result in results]) for name in ("auc", "recall"))
    assert auc < 58 and recall < 14  # chance is 50, and up to 8


@pytest.mark.parametrize("directed", [False, True])
def test_link_prediction_of_the_recommender_is_at_chance_on_a_sparse_network(directed, seed):
    first, second = np.random.default_rng(seed).integers(6000, size=(2, 3000))
    network = Network.read(pd.DataFrame({"source": [*first, *second], "target": [*second, *first]}), directed=directed)
    assert predict_links(network, Recommender(n_components=16, random_state=seed), seed=seed).auc[0] < 58


def test_a_non_edge_joins_the_node_types_of_its_test_edge():
    friends = draw_pairs(1, item_count=USER_COUNT).assign(item=lambda frame: "u" + frame.item.str[1:])
    edges = {("user", "plays", "item"): draw_pairs(0), ("user", "knows", "user"): friends}
    network = Network.from_tables(edges=edges)
    split = split_edges(network)
    np.testing.assert_array_equal(np.sort(network.kinds[split.edges]), np.sort(network.kinds[split.non_edges]))
    assert not network.adjacency[*split.non_edges.T].any()


def test_only_the_attributes_that_name_neighbours_are_left_out():
    directors = np.random.default_rng(0).integers(30, size=200)
    films = pd.DataFrame({"id": range(200), "director": directors, "copy": directors, "year": 1990 + directors % 7})
    films["title"] = [f"a film by {director} and others" for director in directors]
    train = split_edges(Network.read(table=films, links={"director": "person"}, node_kind="film")).train
    assert train.features["film"].column_names == ["year"]
    assert train.text[0].as_py().split() == ["a", "film", "by", "and", "others"]


def test_evaluations_of_random_labels_are_at_chance(seed):
    network = make_planted_network()[0]
    embedding = MRNR(random_state=seed, n_jobs=1).fit(network).to_embedding()
    labels = dict(zip(network.ids, np.random.default_rng(seed).choice(list("abcd"), 600).tolist(), strict=True))
    assert np.mean(classify(embedding, labels, shares=[50], repeats=3, seed=seed).accuracy[50]) < 31
    assert np.mean(cluster(embedding, labels, repeats=1, seed=seed).scores["ari"]) < 2
    assert embedding.predict(dict(list(labels.items())[:500]), random_state=seed).accuracy < 32


@pytest.fixture
def trained_networks(monkeypatch):
    networks, fit = [], Recommender.fit
    monkeypatch.setattr(Recommender, "fit", lambda self, network: networks.append(network) or fit(self, network))
    return networks


@pytest.mark.parametrize("options", [{"weighted": False}, {"weight_column": "x"}, {"distance_column": "x"}])
def test_training_uses_exactly_the_rows_up_to_the_cutoff(options, trained_networks):
    rng, pairs = np.random.default_rng(0), draw_pairs(0, count=500)
    earlier = pd.concat([pairs[:400], pairs[:50]]).assign(day=1, x=rng.integers(4, size=450))
    later = pd.concat([pairs[400:].replace({"u1": "new"}), pairs[:300], pairs[:300]]).assign(day=2, x=1000)
    pd.concat([later, earlier]).to_csv("rows.csv", index=False)
    network = Network.read("rows.csv", bipartite=True, time_column="day", **options)
    rank_links(network, Recommender(n_components=16))
    expected, (actual,) = Network.read(earlier, bipartite=True, **options), trained_networks
    assert actual.ids == expected.ids
    np.testing.assert_array_equal(actual.adjacency.toarray(), expected.adjacency.toarray())
    zero_counts = [sum(relation.edges.nnz for relation in train.zero_weight_relations) for train in (actual, expected)]
    assert zero_counts[0] == zero_counts[1]


def test_a_time_column_selected_by_index_preserves_the_weights(trained_networks):
    draw_pairs(0, count=300).assign(rating=[1, 5] * 150, day=range(300)).to_csv("rows.csv", index=False)
    run_evaluation("ranking rows.csv --time-column 4")
    assert set(trained_networks[0].adjacency.data) == {1, 5}


@pytest.mark.parametrize(("evaluate", "method"), [(rank_links, Recommender), (predict_links, DeepWalk)])
def test_each_repeat_trains_with_its_own_seed(evaluate, method, monkeypatch):
    seeds, fit, model = [], method.fit, method(n_components=16, random_state=5)
    monkeypatch.setattr(method, "fit", lambda self, network: seeds.append(self.random_state) or fit(self, network))
    evaluate(make_planted_network(node_count=60)[0], model, repeats=3)
    assert seeds == [5, 6, 7] and model.random_state == 5


def test_a_small_deviation_is_not_shown_as_zero():
    assert [format_mean_std(runs) for runs in ([4.90, 4.94], [0.1] * 3, [1, 2])] == [
        "4.9 ± 0.02",
        "0.1 ± 0.0",
        "1.5 ± 0.5",
    ]
