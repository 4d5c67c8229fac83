"""`category_columns` applies to edge features, as the error for an ambiguous column advises."""

from pathlib import Path

import pytest

from nrl_fast import InputError, Network
from nrl_fast.io.networks.manifest_writer import ManifestWriter
from nrl_fast.io.networks.read import read_network
from nrl_fast.io.tables import chunking

CODES = [*map(str, range(100, 160)), "7b"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("source,target,code\n" + "".join(f"a,b,{code}\n" for code in CODES))
    Path("nodes.csv").write_text("id,zip,age\na,75001,30\nb,75002,40\n")


@pytest.mark.parametrize("chunk_bytes", [200, 1 << 20])
@pytest.mark.parametrize("feature", ["code", 3])
def test_the_advised_option_reads_an_edge_feature_as_codes(feature, chunk_bytes, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", chunk_bytes)
    with pytest.raises(InputError, match="--category-column code"):
        Network.read("edges.csv", edge_feature_columns=[feature])
    network = Network.read("edges.csv", edge_feature_columns=[feature], category_columns=["code"])
    assert network.edge_tables[""]["code"].to_pylist() == CODES


@pytest.mark.parametrize("column", ["code", 3])
def test_edge_and_node_categories_are_separate_and_repeat_from_a_manifest(column):
    writer = ManifestWriter("network.toml")
    options = {"edge_feature_columns": [column], "category_columns": [column, "zip"]}
    network = read_network("edges.csv", features="nodes.csv", manifest_writer=writer, **options)
    writer.write()
    for actual in (network, Network.read("network.toml")):
        assert actual.edge_tables[""]["code"].to_pylist() == CODES
        assert actual.features.to_pydict() == {"zip": ["75001", "75002"], "age": [30, 40]}


def test_a_relation_of_a_manifest_has_category_columns():
    Path("network.toml").write_text(
        '[edges.pays]\nfile = "edges.csv"\nsource = "user"\ntarget = "user"\n'
        'edge_feature_columns = ["code"]\ncategory_columns = ["code"]\n'
    )
    assert Network.read("network.toml").edge_tables["pays"]["code"].to_pylist() == CODES
