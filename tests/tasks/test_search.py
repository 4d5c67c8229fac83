from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from blobs import make_blob_embedding, make_two_type_embedding
from planted import make_planted_network

from nrl_fast import DANRL, MRNR, Embedding, InputError, load_model
from nrl_fast.data.run import RunMetadata


def get_ids(neighbours):
    return [neighbour.id for neighbour in neighbours]


@pytest.mark.parametrize("method", [MRNR, DANRL])
def test_a_saved_model_alone_finds_rare_words_and_categories(method, tmp_path):
    network, _ = make_planted_network(120)
    text = [words + " Zebra" * (node in (5, 6, 7)) for node, words in enumerate(network.text.to_pylist())]
    directors = ["Ang Lee" if node in (20, 21, 22) else f"Maker{node % 4}" for node in range(120)]
    network = replace(network, text=text, features=pa.table({"director": directors}))
    method(n_components=16, random_state=0, n_jobs=1).fit(network).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert set(get_ids(model.to_embedding().search("zebras", 3, model=model))) == {"n5", "n6", "n7"}
    assert set(get_ids(model.to_embedding().search("ang lee", 3, model=model))) == {"n20", "n21", "n22"}


def test_text_alone_finds_a_word_of_one_node_and_then_its_topic():
    text = dict.fromkeys(range(30), "some paper") | {4: "a paper by Williams", 5: "William"}
    assert get_ids(make_blob_embedding(30).search("williams", 2, text=text)) == ["4", "5"]
    assert [int(node) % 3 for node in get_ids(make_blob_embedding(30).search("by", 10, text=text))] == [1] * 10
    with pytest.raises(InputError, match="No node has a word of 'okapi'"):
        make_blob_embedding(30).search("okapi", text=text)


def test_ids_that_are_names_are_searched():
    embedding = Embedding(
        ["film:Heat", "person:Michael Mann", "film:7"], np.eye(3), RunMetadata(kinds=("film", "person"))
    )
    assert get_ids(embedding.search("mann", 1)) == ["person:Michael Mann"]
    assert get_ids(embedding.search("heat mann", only="film")) == ["film:Heat", "film:7"]


def test_neighbours_have_the_node_type_of_the_query_unless_only_is_set():
    embedding = make_two_type_embedding()
    for only, expected_types in [(None, {"paper"}), ("person", {"person"}), (embedding.kinds, {"paper", "person"})]:
        neighbour_ids = get_ids(embedding.similar("paper:0", 15, only=only))
        assert {node.split(":")[0] for node in neighbour_ids} == expected_types
        assert embedding.similar_to_all(15, only=only).read_all()["neighbour"].to_pylist()[:15] == neighbour_ids
    with pytest.raises(InputError, match="The kinds are paper, person"):
        embedding.similar("paper:0", only="venue")


def test_node_types_come_from_run_metadata_or_bipartite_prefixes(tmp_path):
    make_two_type_embedding().save(tmp_path / "v.npy")
    assert Embedding.load(tmp_path / "v.npy").kinds == ("paper", "person")
    (tmp_path / "v.run.json").unlink()
    assert Embedding.load(tmp_path / "v.npy").kinds == ()
    assert Embedding(["source:1", "target:1"], np.eye(2)).kinds == ("source", "target")


def test_an_inferred_node_is_searched_among_the_trained_nodes():
    trained = make_two_type_embedding()
    inferred = Embedding(["person:new"], trained[["paper:1"]], RunMetadata("space", kinds=("person",)))
    neighbour_ids = get_ids(inferred.similar("person:new", 5, among=trained))
    assert neighbour_ids == get_ids(trained.similar(trained["paper:1"], 5, only="person"))
    assert inferred.similar_to_all(5, among=trained).read_all()["neighbour"].to_pylist() == neighbour_ids
    with pytest.raises(InputError, match="different runs"):
        Embedding(inferred.ids, inferred.vectors, RunMetadata("another")).similar("person:new", among=trained)
