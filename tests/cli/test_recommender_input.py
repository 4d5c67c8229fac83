"""How the recommender reads columns, bipartite graphs, zero ratings and changed attributes, by CLI and in Python."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from test_cli import assert_rejected, parse_tsv, run_cli

from nrl_fast import DeepWalk, Embedding, InputError, Network, Recommender, load_model

TOPICS = ["apple pear plum", "iron zinc gold", "rain snow hail"]
TRAIN = "recommender train --model m --dim 16 --seed 0"

# User i and item i have topic i % 3.
rng = np.random.default_rng(0)
INTEGER_ID_EDGES = pd.DataFrame(
    [(user, 3 * item + user % 3) for user in range(30) for item in rng.permutation(12)[:6]], columns=["user", "item"]
)
STRING_ID_EDGES = INTEGER_ID_EDGES.astype(str).radd(["u", "i"])
ITEMS = pd.DataFrame({"id": [f"i{item}" for item in range(36)], "text": TOPICS * 12, "colour": list("rgb") * 12})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(**contents):
    for name, content in contents.items():
        Path(f"{name}.csv").write_text(content if isinstance(content, str) else content.to_csv(index=False))


def fit_model(edges, relation=None, **options):
    return Recommender(n_components=16, relation=relation, random_state=0, n_jobs=1).fit(edges, **options)


def list_recommended_ids(model, node):
    return {other.partition(":")[2] or other for other, _ in model.recommend(node, 1000)}


@pytest.mark.parametrize("header", ["movieId,userId", "movie_id,USER", "movieId,viewer"])
def test_pairs_and_new_edges_are_matched_by_column_name(header):
    write_files(
        edges=INTEGER_ID_EDGES.set_axis(["userId", "movieId"], axis=1), swapped=f"{header}\n1,3\n4,999\n7,999\n"
    )
    write_files(plain="source,target\n3,1\n999,4\n999,7\n")
    run_cli(f"{TRAIN} edges.csv")
    for arguments in ("--pairs {}.csv", "--new {}.csv"):
        assert (
            run_cli(f"recommend m {arguments.format('swapped')}").stdout
            == run_cli(f"recommend m {arguments.format('plain')}").stdout
        )
    run_cli("infer m swapped.csv -o new.npy")
    model, new = load_model("m"), Embedding.load("new.npy")
    assert new.ids == ["source:999"] and new.vectors.any()
    np.testing.assert_array_equal(model.extended(pd.read_csv("swapped.csv")).to_embedding()[new.ids], new.vectors)


def test_a_network_that_was_read_in_reverse_order_is_refused():
    edges = INTEGER_ID_EDGES.set_axis(["shop", "brand"], axis=1)
    with pytest.raises(InputError, match="--source-column shop"):
        fit_model(edges, bipartite=True).extended(Network.read(edges[["brand", "shop"]], bipartite=True))


def test_other_methods_match_columns_by_name_too():
    write_files(edges=INTEGER_ID_EDGES, new="item,user\n1,999\n4,999\n")
    run_cli("deepwalk train edges.csv -o v.npy --model m --dim 16")
    run_cli("infer m new.csv -o new.npy")
    assert Embedding.load("new.npy").ids == ["source:999"]
    assert "source:999" in load_model("m").set_output(transform="pandas").transform(pd.read_csv("new.csv")).index


def test_the_columns_of_a_relation_are_matched_in_a_plain_table_and_in_a_manifest():
    edges = {("person", "buys", "thing"): INTEGER_ID_EDGES, ("person", "views", "thing"): INTEGER_ID_EDGES[::5]}
    fit_model(Network.from_tables(edges=edges), "buys").save("m")
    write_files(new="item,user\n1,999\n4,999\n")
    Path("new.toml").write_text('[edges.buys]\nfile="new.csv"\nsource="person"\ntarget="thing"\n')
    for file in ("new.csv", "new.toml"):
        assert {row[0] for row in parse_tsv(run_cli(f"recommend m --new {file}").stdout)[1:]} == {"person:999"}
        run_cli(f"infer m {file} -o new.npy")
        assert Embedding.load("new.npy").ids == ["person:999"]
    Path("views.toml").write_text(Path("new.toml").read_text().replace("buys", "views"))
    assert {row[0] for row in parse_tsv(run_cli("recommend m --new views.toml").stdout)[1:]} == {"person:999"}


ZERO_RATINGS = pd.DataFrame({"user": "u0", "item": ["i1", "i2"], "rating": 0})
RATINGS = pd.concat([STRING_ID_EDGES.assign(rating=5), ZERO_RATINGS])


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fit_model(RATINGS, bipartite=True),
        lambda: fit_model(RATINGS, bipartite=False),
        lambda: fit_model(Network.read(RATINGS), text=ITEMS[["id", "text"]]),
        lambda: fit_model(nx.from_pandas_edgelist(RATINGS.rename(columns={"rating": "weight"}), "user", "item", True)),
        lambda: fit_model(STRING_ID_EDGES.assign(rating=5)).extended(ZERO_RATINGS),
        lambda: fit_model(
            pd.concat([RATINGS.assign(relation="rates"), STRING_ID_EDGES[:9].assign(relation="views", rating=1)]),
            "rates",
        ),
        lambda: fit_model(
            Network.from_tables(edges={("user", "rates", "item"): RATINGS, ("user", "views", "item"): STRING_ID_EDGES}),
            "rates",
        ),
    ],
    ids=["bipartite", "unipartite", "network", "graph", "extended", "relation column", "node types"],
)
def test_an_item_rated_0_is_never_listed(fit):
    fit().save("m")
    recommended = list_recommended_ids(load_model("m"), "u0")
    assert "i4" in recommended and not recommended & {"i1", "i2"}


def test_a_new_user_with_only_ratings_of_0_gets_a_list_without_them():
    write_files(edges=RATINGS, new=ZERO_RATINGS.assign(user="eve"))
    run_cli(f"{TRAIN} edges.csv")
    recommended = {row[2] for row in parse_tsv(run_cli("recommend m --new new.csv -k 100").stdout)[1:]}
    assert len(recommended) == 34 and not recommended & {"target:i1", "target:i2"}


@pytest.mark.parametrize("column", ["clicked", "play_count"])
def test_an_event_that_did_not_occur_may_be_listed(column):
    model = fit_model(RATINGS.rename(columns={"rating": column}), weight_column=column)
    assert {"i1", "i2"} <= list_recommended_ids(model, "u0")


@pytest.mark.parametrize("header", [["user", "item"], ["item", "user"], ["playlist_id", "song_id"]])
def test_a_header_of_two_node_types_gives_a_bipartite_graph(header):
    edges = STRING_ID_EDGES[header] if "user" in header else STRING_ID_EDGES.set_axis(header, axis=1)
    write_files(edges=edges, text=pd.concat([ITEMS, ITEMS[:1].assign(id="unsold")])[["id", "text"]])
    write_files(new=edges[:3].replace({"u0": "eve"}))
    run_cli(f"{TRAIN} edges.csv --text text.csv")
    expected = {*ITEMS.id, "unsold"} - set(STRING_ID_EDGES[STRING_ID_EDGES.user == "u0"].item)
    assert list_recommended_ids(load_model("m"), "u0") == expected
    assert list_recommended_ids(fit_model(Network.read(edges)), "u0") == expected - {"unsold"}
    assert {row[0] for row in parse_tsv(run_cli("recommend m --new new.csv").stdout)[1:]} == {"source:eve"}
    # A fifth, as for a bipartite graph.
    assert '"test_edges": 36' in run_cli("evaluate ranking edges.csv --dim 16 --json").stdout


def test_other_methods_and_no_bipartite_keep_the_ids():
    assert "u0" in DeepWalk(n_components=16).fit(STRING_ID_EDGES).ids_
    assert "u1" in list_recommended_ids(fit_model(STRING_ID_EDGES, bipartite=False), "u0")


def test_equal_ids_of_different_numeric_types_match():
    model = fit_model(INTEGER_ID_EDGES)
    np.testing.assert_array_equal(model.score_pairs(np.array([3.0]), [1.0]), model.score_pairs(["3"], ["1"]))
    assert model.recommend(3.0, among=np.arange(5.0)) == model.recommend("3", among=list("01234"))


def test_transform_and_infer_give_the_vector_of_extended():
    model, new = fit_model(STRING_ID_EDGES).set_output(transform="pandas"), STRING_ID_EDGES[:3].assign(user="eve")
    expected = model.extended(new).query_vectors()["source:eve"]
    assert expected.any()
    np.testing.assert_array_equal(model.transform(new).loc["source:eve"], expected)
    np.testing.assert_array_equal(model.infer(Network.read(new)).vectors, [expected])


def test_new_attributes_replace_only_the_matching_stored_ones():
    write_files(edges=STRING_ID_EDGES, text=ITEMS[["id", "text"]], features=ITEMS[["id", "colour"]])
    write_files(changed=f"id,text\ni0,{TOPICS[1]}\ni1,{TOPICS[1]}\n", recoloured="id,colour\ni0,g\n")
    run_cli(f"{TRAIN} edges.csv --text text.csv --features features.csv")
    model = load_model("m")

    def get_attributes(model, node):
        return model._graph.attributes[model.to_embedding().find_rows([f"target:{node}"])].to_array()

    changed = model.extended(text="changed.csv")
    assert changed.ids_ == model.ids_ and not np.allclose(get_attributes(changed, "i0"), get_attributes(model, "i1"))
    both = changed.extended(features="recoloured.csv")
    np.testing.assert_allclose(get_attributes(both, "i0"), get_attributes(model, "i1"), atol=1e-6)
    run_cli("infer m --text changed.csv --side target -o new.npy")
    new = Embedding.load("new.npy")
    assert new.ids == ["target:i0"] and not np.allclose(new.vectors[0], model.to_embedding()["target:i0"], atol=0.01)
    np.testing.assert_array_equal(model.transform(text="changed.csv")[0], new.vectors[0])
    assert run_cli("recommend m u1 -k 40 --text changed.csv").stdout != run_cli("recommend m u1 -k 40").stdout
    assert "no new node" in assert_rejected("infer m --text text.csv --side target -o same.npy")


@pytest.mark.parametrize("has_node_types", [False, True])
def test_features_are_assigned_to_the_node_type_that_had_them_in_training(has_node_types):
    users = pd.DataFrame({"id": [f"u{user}" for user in range(30)], "city": list("abc") * 10})
    if has_node_types:
        model = fit_model(Network.from_tables({"user": users}, {("user", "buys", "item"): STRING_ID_EDGES}))
    else:
        model = fit_model(STRING_ID_EDGES, features=users)
    changed = model.extended(features=users[:1].assign(city="b"))
    assert changed.ids_ == model.ids_
    assert not np.allclose(changed.query_vectors().vectors[0], model.query_vectors().vectors[0], atol=0.01)


def test_an_id_of_ambiguous_node_type_is_rejected():
    text = pd.concat([ITEMS, ITEMS[:30].assign(id=STRING_ID_EDGES.user.unique())])[["id", "text"]]
    model = fit_model(STRING_ID_EDGES, text=text)
    with pytest.raises(InputError, match="--side source"):
        model.extended(text={"u0": "iron"})
    assert model.extended(text={"u0": "iron"}, side="source").ids_ == model.ids_
    assert model.extended(text={"nail": "iron"}).ids_[-1] == "target:nail"


def test_new_edges_between_only_unknown_nodes_are_rejected():
    write_files(
        edges=STRING_ID_EDGES, text=ITEMS[["id", "text"]], new="user,item\neve,nail\n", nail="id,text\nnail,iron\n"
    )
    run_cli(f"{TRAIN} edges.csv --text text.csv")
    assert "knows none" in assert_rejected("recommend m --new new.csv")
    with pytest.raises(InputError, match="knows none"):
        load_model("m").extended("new.csv")
    assert len(parse_tsv(run_cli("recommend m --new new.csv --text nail.csv -k 3").stdout)) == 4


@pytest.mark.parametrize("edges", [INTEGER_ID_EDGES, STRING_ID_EDGES], ids=["integers", "strings"])
def test_users_get_the_lists_if_the_item_column_comes_first(edges):
    model, user = fit_model(edges[["item", "user"]], bipartite=True), edges.user[0]
    assert list_recommended_ids(model, user) == set(
        edges.item[~edges.item.isin(edges.item[edges.user == user])].astype(str)
    )
    assert model.extended(edges[["item", "user"]][:3].assign(user="eve")).ids_[-1] == "source:eve"
