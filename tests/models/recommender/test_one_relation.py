"""A recommender of one relation among several."""

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from tastes import GROUP_COUNT, get_preference_group, make_user_item_network

from nrl_fast import InputError, Network, Recommender, load_model
from nrl_fast.cli import main
from nrl_fast.evaluation.links import predict_links
from nrl_fast.evaluation.ranking import rank_links


def build_edge_table(pairs):
    return pa.table(dict(zip(("source", "target"), map(list, zip(*pairs, strict=True)), strict=True)))


def build_relations():
    plays, rng = make_user_item_network(degree=3), np.random.default_rng(0)
    ids = [node.partition(":")[2] for node in plays.ids]
    friends = [
        (f"u{user}", f"u{rng.integers(30) * GROUP_COUNT + user % GROUP_COUNT}") for user in np.repeat(range(300), 6)
    ]
    return {
        ("user", "plays", "item"): build_edge_table(
            (ids[u], ids[i]) for u, i in zip(*plays.adjacency[:300].nonzero(), strict=True)
        ),
        ("user", "friends", "user"): build_edge_table(friends),
        ("item", "tagged", "tag"): build_edge_table((f"i{item}", f"t{item % GROUP_COUNT}") for item in range(400)),
    }


EDGES = build_relations()
NETWORK = Network.from_tables(edges=EDGES)


def make_model(relation=None):
    return Recommender(relation=relation, n_components=32, random_state=0, n_jobs=1)


@pytest.fixture(scope="module")
def model():
    return make_model("plays").fit(NETWORK)


def test_side_relations_improve_recall():
    single_relation = Network.from_tables(edges=dict(list(EDGES.items())[:1]))
    scores = [
        rank_links(*each).scores["recommender"]["recall"][0]
        for each in ((single_relation, make_model()), (NETWORK, make_model("plays")))
    ]
    assert scores[1] > scores[0] + 10


@pytest.mark.parametrize(("relation", "node_types"), [("plays", ("user", "item")), ("friends", ("user", "user"))])
def test_recommendations_have_the_relations_node_types_and_exclude_its_edges(relation, node_types):
    lists = make_model(relation).fit(NETWORK).recommend_all(5).read_all().to_pydict()
    pairs = [(a.split(":"), b.split(":")) for a, b in zip(lists["id"], lists["neighbour"], strict=True)]
    known = set(zip(*EDGES[node_types[0], relation, node_types[1]].to_pydict().values(), strict=True))
    assert {(a[0], b[0]) for a, b in pairs} == {node_types}
    assert not {(a[1], b[1]) for a, b in pairs} & (known | {pair[::-1] for pair in known})


def test_ids_need_no_prefix_and_a_loaded_model_gives_the_same_result(model, tmp_path):
    model.save(tmp_path / "model")
    assert load_model(tmp_path / "model").recommend("u3") == model.recommend("user:u3")


def test_a_new_user_gets_recommendations_from_a_side_relation_alone(model):
    friends = build_edge_table(("eve", f"u{3 + GROUP_COUNT * step}") for step in range(8))
    result = model.extended(Network.from_tables(edges={("user", "friends", "user"): friends})).recommend("eve")
    assert np.mean([get_preference_group(item) == 3 for item, _ in result]) >= 0.8


def test_a_plain_file_of_new_edges_is_of_the_predicted_relation(model, tmp_path):
    model.save(tmp_path / "model")
    (tmp_path / "new.tsv").write_text("".join(f"eve\ti{3 + GROUP_COUNT * step}\n" for step in range(4)))
    result = CliRunner().invoke(main, ["recommend", str(tmp_path / "model"), "--new", str(tmp_path / "new.tsv")])
    rows = [line.split("\t") for line in result.stdout.splitlines()[1:]]
    assert {row[0] for row in rows} == {"user:eve"}
    assert [row[2] for row in rows] == [item for item, _ in model.extended(tmp_path / "new.tsv").recommend("eve")]
    assert np.mean([get_preference_group(row[2]) == 3 for row in rows]) >= 0.8


def test_input_errors(model):
    with pytest.raises(InputError, match="one of: plays, friends, tagged"):
        make_model("play").fit(NETWORK)
    with pytest.raises(InputError, match="no lists for the relation 'friends'"):
        model.recommend("u3", relation="friends")
    with pytest.raises(InputError, match="only users get lists"):
        model.recommend("tag:t1")
    with pytest.raises(InputError, match="no relation 'likes'"):
        model.extended(Network.from_tables(edges={("user", "likes", "item"): build_edge_table([("eve", "i1")])}))
    with pytest.raises(InputError, match="evaluate ranking"):
        predict_links(NETWORK, make_model("plays"))
