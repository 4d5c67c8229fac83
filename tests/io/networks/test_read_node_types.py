"""Node types and relations: from network.toml, one table, a relation column, and frames."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from reading import get_edge_weights, get_node_texts, parse_suggested_options, read_from_contents, write_input_file

from nrl_fast import Embedding, InputError, Network
from nrl_fast.data.fingerprints import check_label_leakage, compute_fingerprints
from nrl_fast.data.labels import Labels
from nrl_fast.data.run import RunMetadata
from nrl_fast.evaluation.synthetic import write_planted_typed_network

PAPERS = "id,title,year,authors\n1,On elk,2001,1|2\n2,On foxes,2002,2\n3,On gnus,2004,\n"
TOML = """
[nodes.paper]
table = "papers.csv"
links = { authors = "person" }
list_separator = "|"

[edges.cites]
file = "cites.csv"
source = "paper"
target = "paper"
"""
AUTHORS = {("paper:1", "person:1"): 1, ("paper:1", "person:2"): 1, ("paper:2", "person:2"): 1}
CITES = {("paper:1", "paper:2"): 3, ("paper:2", "paper:3"): 1}


def get_relation_edges(network):
    def to_weight_dict(edges):
        return {(network.ids[a], network.ids[b]): w for a, b, w in zip(*edges.coords, edges.data, strict=True)}

    assert all(relation.edges.dtype == np.float32 for relation in network.relations)
    return {relation.name: to_weight_dict(relation.edges) for relation in network.relations}


@pytest.fixture
def read_toml(tmp_path):
    write_input_file(tmp_path, "papers.csv", PAPERS)
    write_input_file(tmp_path, "cites.csv", "source,target,weight\n2,1,3\n1,2,2\n2,3,1\n")
    return lambda toml=TOML, **options: Network.read(write_input_file(tmp_path, "network.toml", toml), **options)


def test_node_types_have_separate_ids_text_and_features(read_toml):
    network = read_toml()
    assert network.ids == ["paper:1", "paper:2", "paper:3", "person:1", "person:2"]
    assert (network.kind_names, network.kinds.tolist()) == (("paper", "person"), [0, 0, 0, 1, 1])
    assert (
        get_relation_edges(network) == {"cites": CITES, "authors": AUTHORS}
        and get_edge_weights(network) == CITES | AUTHORS
    )
    assert network.text.to_pylist() == ["On elk", "On foxes", "On gnus", None, None]
    assert network.features["paper"].to_pydict() == {"year": [2001, 2002, 2004, None, None]}
    assert network.features_are_optional and not network.bipartite
    assert network.summary() == "5 nodes of 2 kinds, 5 edges in 2 relations, 3 texts, 1 feature"


def test_each_relation_has_its_own_direction_weight_and_options(read_toml):
    network = read_toml(TOML + "directed = true\nweight = 0.5\nweighted = false\n")
    assert [(relation.directed, relation.weight) for relation in network.relations] == [(True, 0.5), (False, None)]
    cites = {("paper:2", "paper:1"): 1, ("paper:1", "paper:2"): 1, ("paper:2", "paper:3"): 1}
    assert network.directed and get_edge_weights(network) == cites | AUTHORS | {
        endpoints[::-1]: 1 for endpoints in AUTHORS
    }
    assert get_relation_edges(replace(network)) == get_relation_edges(network) == {"cites": cites, "authors": AUTHORS}
    assert get_relation_edges(replace(network, directed=False))["cites"] == dict.fromkeys(CITES, 1)


def test_keyword_options_are_section_defaults(read_toml):
    assert read_toml(drop_columns=["year"]).features is None
    assert get_relation_edges(read_toml(TOML + 'weight_column = "weight"', weighted=False))["cites"] == CITES
    with pytest.raises(InputError, match="no column 'age'"):
        read_toml(drop_columns=["age"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("list_separator", "list_seperator", r"\[nodes.paper\]: there is no key 'list_seperator'. Is it 'list_sep"),
        ('source = "paper"', 'source = "papers"', r"\[edges.cites\]: is the kind 'papers' meant to be 'paper'"),
        ('source = "paper"', "", "'source' is missing"),
        ('source = "paper"', 'source = "a:b"', "'a:b' cannot be a kind"),
        ("[edges.cites]", "[nodes.venue]\n[edges.cites]", "no relation has the kind 'venue'"),
        ("[edges.cites]", "[edge.cites]", "'edge' is neither"),
        ("[edges.cites]", "[edges]", r"needs a name: \[edges.NAME\]"),
        ("[edges.cites]", "[edges.cites", "not valid TOML.*line 7"),
        ("[edges.cites]", "[edges.cites]\nweight = -1", "weight must be a finite number >= 0"),
        ("[edges.cites]", "[edges.cites]\nbipartite = true", "leave out 'bipartite'"),
        ("[edges.cites]", "[edges.cites]\ndirected = 'yes'", "directed.*must be True or False"),
        ('"cites.csv"', '"gone.csv"', r"\[edges.cites\]: Cannot read .*gone.csv"),
        ('"cites.csv"', "3", "file must be the name of a file"),
        ("authors =", "writers =", "no column 'writers'"),
        ('"cites.csv"', '"strangers.csv"', "papers.csv and .*strangers.csv share no id"),
        ('"cites.csv"\nsource = "paper"', '"read.csv"\nsource = "person"', "columns paper_id and person_id in that"),
    ],
)
def test_manifest_errors_name_the_cause(read_toml, tmp_path, old, new, message):
    write_input_file(tmp_path, "strangers.csv", "source,target\nx,y\n")
    write_input_file(tmp_path, "read.csv", "paper_id,person_id\n1,2\n")
    with pytest.raises(InputError, match=message):
        read_toml(TOML.replace(old, new))


def test_matrices_and_adjacency_lists_between_two_node_types(read_toml, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1.0, 2], [3, 4]]))
    sp.save_npz(tmp_path / "m.npz", sp.csr_array([[0, 0, 2], [1, 0, 0]]))
    write_input_file(tmp_path, "lists.txt", "0 1 2\n1\n")
    endpoints = 'source = "user"\ntarget = "item"\n'
    network = read_toml(
        f'[nodes.user]\nfeatures = "x.npy"\n[edges.bought]\nfile = "m.npz"\n{endpoints}'
        f'[edges.saw]\nfile = "lists.txt"\nadjacency_list = true\n{endpoints}'
    )
    assert get_relation_edges(network) == {
        "bought": {("user:0", "item:2"): 2, ("user:1", "item:0"): 1},
        "saw": {("user:0", "item:1"): 1, ("user:0", "item:2"): 1},
    }
    assert np.array_equal(network.features["user"][:, 0], [1, 3, np.nan, np.nan, np.nan], equal_nan=True)
    assert not network.features_are_optional


def test_subset_and_replace_update_relations(read_toml):
    network = read_toml()
    subset = network.subset([4, 1, 2])
    assert get_relation_edges(subset) == {"cites": {("paper:2", "paper:3"): 1}, "authors": {("paper:2", "person:2"): 1}}
    assert subset.kinds.tolist() == [1, 0, 0] and subset.features["paper"]["year"].to_pylist() == [None, 2002, 2004]
    assert get_relation_edges(network.drop_attributes()) == get_relation_edges(network)

    reduced_adjacency = network.adjacency.tolil()
    reduced_adjacency[0, 1] = reduced_adjacency[1, 0] = reduced_adjacency[0, 3] = reduced_adjacency[3, 0] = 0
    remaining = get_relation_edges(replace(network, adjacency=reduced_adjacency))
    assert remaining == {"cites": {("paper:2", "paper:3"): 1}, "authors": dict(list(AUTHORS.items())[1:])}


def test_replacing_text_preserves_node_types(read_toml):
    from nrl_fast.io.networks.read import read_network

    network = read_network(read_toml(), text={"person:2": "a zoologist"})
    assert get_relation_edges(network) == {"cites": CITES, "authors": AUTHORS}
    assert get_node_texts(network)["person:2"] == "a zoologist" and network.features["paper"]["year"][0].as_py() == 2001


def test_inconsistent_network_fields_are_rejected(read_toml):
    network = read_toml()
    cites, authors = network.relations
    for change, message in [
        ({"kind_names": ("paper",)}, "'person:1' does not start with a kind"),
        ({"features": {"venue": np.ones((5, 1))}}, "features for the kind 'venue'"),
        ({"features": {"paper": np.ones((3, 1))}}, "3 rows for 5 nodes"),
        ({"relations": (cites, authors._replace(target="paper"))}, "has other edges too"),
        ({"relations": (cites, authors._replace(name="cites"))}, "called 'cites'"),
        ({"relations": (cites,)}, "edges that are in no relation"),
    ]:
        with pytest.raises(InputError, match=message):
            replace(network, **change)


def test_ambiguous_list_cell_error_suggests_each_interpretation(tmp_path):
    table = write_input_file(
        tmp_path, "t.csv", 'book_id,title,by,cover_url,work_id\n1,Elk,"Ann, Bo",x,7\n2,Fox,NA,x,8\n'
    )
    with pytest.raises(InputError, match="'Ann, Bo' in 'by', on line 2, may be a list") as error:
        Network.read(table=table, links={"by": "author"})
    split, unsplit = (
        Network.read(table=table, links={"by": "author"}, **options) for options in parse_suggested_options(error.value)
    )
    assert split.ids == ["book:1", "book:2", "author:Ann", "author:Bo"] and unsplit.ids[2:] == ["author:Ann, Bo"]
    assert split.features is None and "2 links to author; 1 row with none" in split.notes[1]


def test_node_type_of_rows_is_inferred(tmp_path):
    table = write_input_file(tmp_path, "papers.csv", "id,title,cites\na,Elk,b\nb,Fox,\n")
    assert get_edge_weights(Network.read(table=table, links={"cites": "paper"})) == {("paper:a", "paper:b"): 1}
    with pytest.raises(InputError, match="'cites' holds some of the ids") as error:
        Network.read(table=table, links={"cites": "work"})
    same_type, other_type = (
        Network.read(table=table, links={"cites": "work"}, **options)
        for options in parse_suggested_options(error.value)
    )
    assert same_type.ids == ["work:a", "work:b"] and other_type.ids == ["papers:a", "papers:b", "work:b"]


def test_a_table_without_ids_or_links(tmp_path):
    table = write_input_file(tmp_path, "films.csv", "title,year,studio\nElk,2001,Zenith\nFox,2002,Zenith\n")
    unlinked = Network.read(table=table)
    assert get_node_texts(unlinked) == {"Elk": "Elk", "Fox": "Fox"} and not unlinked.n_edges and not unlinked.kind_names
    assert unlinked.features.column_names == ["year", "studio"] and unlinked.features_are_optional
    assert Network.read(table=table, links={"studio": "studio"}, ids=False).ids[:2] == ["films:0", "films:1"]
    with pytest.raises(InputError, match="both name the rows and be a link"):
        Network.read(table=table, links={"title": "name"})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("elk\tsees\tfox\nfox\thears\tgnu\nelk\tsees\tgnu\n", {}),
        (":START_ID,:END_ID,:TYPE\nelk,fox,sees\nfox,gnu,hears\nelk,gnu,sees\n", {}),
        ("subject,predicate,object,relation\nelk,sees,fox,a\nfox,hears,gnu,b\nelk,sees,gnu,c\n", {}),
        ("sees elk fox\nhears fox gnu\nsees elk gnu\n", {"relation_column": 1}),
    ],
)
def test_a_column_of_relations(tmp_path, content, options):
    network = read_from_contents(tmp_path, content, directed=True, **options)
    assert get_relation_edges(network) == {"sees": {("elk", "fox"): 1, ("elk", "gnu"): 1}, "hears": {("fox", "gnu"): 1}}
    assert not network.kind_names and (
        options or not read_from_contents(tmp_path, content, relation_column="none").relations
    )


def test_bipartite_network_has_two_node_types(tmp_path):
    network = read_from_contents(tmp_path, "1 2\n2\n", adjacency_list=True, bipartite=True)
    assert network.kind_names == ("source", "target") and network.kinds.tolist() == [0, 0, 1] and network.bipartite
    assert get_relation_edges(network) == {"edges": {("source:1", "target:2"): 1}}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames(read_toml, frame):
    titles, authors = ["On elk", "On foxes", "On gnus"], [[1, 2], [2], []]
    papers = frame({"id": [1, 2, 3], "title": titles, "year": [2001, 2002, 2004], "authors": authors})
    cites = frame({"source": [2, 2], "target": [1, 3], "weight": [3, 1]})
    network = Network.from_tables(
        {"paper": {"table": papers, "links": {"authors": "person"}}}, {("paper", "cites", "paper"): cites}
    )
    expected = read_toml()
    assert (get_node_texts(network), get_relation_edges(network)) == (
        get_node_texts(expected),
        get_relation_edges(expected),
    )
    assert network.features == expected.features
    twice = Network.from_tables(edges={("a", "to", "b"): cites, ("b", "to", "c"): cites})
    assert list(get_relation_edges(twice)) == ["a_to_b", "b_to_c"]


@pytest.mark.parametrize(("links", "message"), [({"genre": "genre"}, "the relation genre"), ({}, "the feature genre")])
def test_labels_leaked_through_link_or_feature_are_rejected(links, message):
    genres = [f"g{row % 3}" for row in range(60)]
    table = pa.table({"book_id": range(60), "genre": genres, "by": [f"a{row % 7}" for row in range(60)]})
    network = Network.read(table=table, links=links | {"by": "author"})
    embedding = Embedding(
        network.ids, np.ones((len(network.ids), 2)), RunMetadata(fingerprints=compute_fingerprints(network))
    )
    check_label_leakage(embedding, Labels(network.ids[:60], sorted(genres)))
    with pytest.raises(InputError, match=message):
        check_label_leakage(embedding, Labels(network.ids[:60], genres))


def test_vectors_as_features_are_checked_against_their_record(tmp_path):
    Embedding(["a", "b"], np.eye(2)).save(tmp_path / "v.npy")
    assert read_from_contents(tmp_path, "a,b\n", features=tmp_path / "v.npy").features.tolist() == [[1, 0], [0, 1]]
    write_input_file(tmp_path, "v.ids.txt", "b\na\n")
    with pytest.raises(InputError, match="The ids of .* are not those that"):
        read_from_contents(tmp_path, "a,b\n", features=tmp_path / "v.npy")


def test_synthetic_typed_and_merged_files_give_the_same_network(tmp_path):
    write_planted_typed_network(tmp_path / "kinds", tmp_path / "merged", 500, topics=4)
    typed = Network.read(tmp_path / "kinds/network.toml")
    merged = Network.read(tmp_path / "merged/edges.tsv", text=tmp_path / "merged/text.tsv")
    assert (len(typed.kind_names), len(typed.relations)) == (3, 4)
    assert get_edge_weights(typed) == get_edge_weights(merged) and get_node_texts(typed) == get_node_texts(merged)
