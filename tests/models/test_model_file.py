import json
import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nrl_fast import DeepWalk, Embedding, InputError, Network, load_model
from nrl_fast.models import schema

STORED = Path(__file__).parent / "stored"
MRNR_FILE = STORED / "mrnr-version-1.model"
VERSION_3_RESULTS = json.loads((STORED / "expected-version-3.json").read_text())  # computed at 7ad61cb


@pytest.fixture(params=["original", "saved again"])
def load_version_3(request, tmp_path):
    """Return a loader of the version 3 file of a method, or of its copy in the current format."""

    def load_method(method):
        model = load_model(STORED / f"{method}-version-3.model")
        if request.param == "original":
            return model
        model.save(tmp_path / "model")
        return load_model(tmp_path / "model")

    return load_method


def assert_same_ranking(actual, expected):
    assert [node for node, _ in actual] == list(expected)
    assert dict(actual) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", ["mrnr", "danrl", "deepwalk"])
def test_version_3_transform_is_unchanged(method, load_version_3):
    network = Network.read(STORED / "new-edges.csv", text=STORED / "new-nodes.csv", features=STORED / "new-nodes.csv")
    expected = [VERSION_3_RESULTS[method][node] for node in network.ids]
    np.testing.assert_allclose(load_version_3(method).transform(network), expected, atol=1e-4)


def test_version_3_recommendations_with_side_relations_are_unchanged(load_version_3):
    model = load_version_3("recommender")
    assert list(model.roles_.side_relations) == ["follows", "pairs"]
    for user, expected in VERSION_3_RESULTS["recommend"].items():
        assert_same_ranking(model.recommend(user, 4), expected)
    extended = model.extended(pd.DataFrame({"source": ["new", "new"], "target": ["n0", "n2"]}))
    assert_same_ranking(extended.recommend("new", 4), VERSION_3_RESULTS["recommend_new_user"])
    keys, query = model.key_vectors(), extended.query_vectors()["user:new"]
    assert_same_ranking(list(zip(keys.ids, keys.vectors @ query, strict=True)), VERSION_3_RESULTS["query_dot_key"])


@pytest.mark.parametrize("name", ["vectors-version-1.npy", "vectors-version-1.parquet"])
def test_vectors_with_a_version_1_run_record_match_their_model(name):
    embedding, expected = Embedding.load(STORED / name), load_model(STORED / "mrnr-version-3.model").to_embedding()
    assert embedding.ids == expected.ids
    assert embedding.run.embedding_space_id == expected.run.embedding_space_id == "fe69ae9b1cb8ff12"
    np.testing.assert_array_equal(embedding.vectors, expected.vectors)
    assert_same_ranking(embedding.similar("n0", 4), VERSION_3_RESULTS["similar"])


@pytest.mark.parametrize("method", ["mrnr", "danrl", "deepwalk"])
def test_version_1_opens_and_infers_what_it_did(method):
    model = load_model(STORED / f"{method}-version-1.model")
    grown = Network.read(STORED / "new-edges.csv", text=STORED / "new-nodes.csv", features=STORED / "new-nodes.csv")
    expected = json.loads((STORED / "expected.json").read_text())[method]
    assert (type(model).__name__.lower(), model.n_components, len(model.ids_)) == (method, 4, 24)
    np.testing.assert_allclose(model.transform(grown), [expected[node] for node in grown.ids], atol=1e-4)


@pytest.mark.parametrize("method", ["mrnr", "danrl", "deepwalk"])
def test_version_1_gains_a_space_that_it_keeps_when_saved_again(method, tmp_path):
    old = load_model(STORED / f"{method}-version-1.model")
    old.save(tmp_path / "model")
    new, grown = load_model(tmp_path / "model"), Network.read(STORED / "new-edges.csv")
    assert json.loads(np.load(tmp_path / "model")["header"].tobytes())["version"] == 4
    assert new.to_embedding().run == old.to_embedding().run
    assert new.infer(grown).run.embedding_space_id == old.to_embedding().run.embedding_space_id is not None
    np.testing.assert_array_equal(new.transform(grown), old.transform(grown))


def test_a_directed_model_resumes_as_directed(tmp_path):
    arcs = np.eye(3, k=1)
    DeepWalk(n_components=16).fit(Network(["0", "1", "2"], arcs, directed=True)).save(tmp_path / "model")
    for read_options, saved in (({}, {"directed": True}), ({"directed": False}, {})):
        resumed = DeepWalk(n_components=16).fit(arcs, resume=load_model(tmp_path / "model"), **read_options)
        assert resumed.to_embedding().run.read_options == saved


def test_a_later_step_of_a_pipeline_cannot_change_the_model():
    model = DeepWalk(n_components=16)
    model.fit_transform(1 - np.eye(4))[:] = 0
    assert model.embedding_.any()


def test_a_newer_version_asks_for_an_upgrade(tmp_path, monkeypatch):
    model = load_model(MRNR_FILE)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "VERSION", 99)
        model.save(tmp_path / "model")
    with pytest.raises(InputError, match="version 99.*Upgrade"):
        load_model(tmp_path / "model")


def test_damage_is_reported_or_harmless(tmp_path):
    content, intact = MRNR_FILE.read_bytes(), load_model(MRNR_FILE)
    for offset in range(0, len(content), 23):
        (tmp_path / "cut").write_bytes(content[:offset])
        with pytest.raises(InputError, match="damaged"):
            load_model(tmp_path / "cut")
        (tmp_path / "flipped").write_bytes(content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :])
        try:
            model = load_model(tmp_path / "flipped")
        except InputError as error:
            assert "damaged" in str(error)
        else:  # the byte was one that no reader uses, such as a date
            assert model.ids_ == intact.ids_
            np.testing.assert_array_equal(model.embedding_, intact.embedding_)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    (tmp_path / "plain").write_bytes(pickle.dumps(trap))
    np.savez(tmp_path / "inside.npz", header=np.array([trap], object))
    for name in ("plain", "inside.npz"):
        with pytest.raises(InputError, match="not an nrl-fast model"):
            load_model(tmp_path / name)
    assert not trap.path.exists()


def test_a_class_loads_only_its_own_method():
    with pytest.raises(InputError, match="MRNR"):
        DeepWalk.load(MRNR_FILE)


def test_renaming_and_reordering_fields_does_not_change_the_file(tmp_path, monkeypatch):
    expected = load_model(MRNR_FILE)
    expected.save(tmp_path / "expected")
    renamed = namedtuple("Renamed", "data dense_columns indptr indices")
    entries = "starts:indptr words:indices weights:data dense_columns"
    monkeypatch.setattr(
        schema, "_records", schema.RecordSerializer(schema._RECORDS | {"Attention": (renamed, entries)})
    )
    model = load_model(MRNR_FILE)
    model.save(tmp_path / "actual")
    np.testing.assert_array_equal(model._state.term_weights.data, expected._state.term_weights.weights)
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()


def test_keys_are_matched_to_fields_by_name():
    point = namedtuple("Point", "y x")
    records = schema.RecordSerializer({"Point": (point, "x y")})
    assert records.serialize(point(x=1, y=2)) == {"kind": "Point", "x": 1, "y": 2}
    assert records.deserialize({"kind": "Point", "x": 1, "y": 2}) == point(x=1, y=2)


@pytest.mark.parametrize("entries", ["x", "x z", "x y z", "x y:x", "x x:y"])
def test_a_schema_must_name_each_field_once(entries):
    with pytest.raises(TypeError, match="fields of Point"):
        schema.RecordSerializer({"Point": (namedtuple("Point", "x y"), entries)})
