"""Inference returns a `TableSchema`; the builders follow it, and its network.toml section reads the same data."""

import tomllib

import pytest
from reading import get_edge_weights, write_input_file

from nrl_fast import Network
from nrl_fast.io.networks.edges import build_table_edges
from nrl_fast.io.networks.infer_edges import infer_edge_schema
from nrl_fast.io.networks.infer_nodes import infer_node_schema
from nrl_fast.io.networks.links import infer_link_schema
from nrl_fast.io.networks.manifest_format import format_section
from nrl_fast.io.networks.schema import EdgeSchema, NodeSchema
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.files import read_table


def infer_from_file(path, **keywords):
    options = ReadOptions.from_keywords(keywords)
    return infer_edge_schema(read_table(path, "edges", options), options)


def test_edge_schema_is_formatted_as_a_section(tmp_path):
    schema = infer_from_file(write_input_file(tmp_path, "e.csv", "rating,userId,filmId\n4,1,2\n5,2,1\n"))
    expected = {"source_column": "userId", "target_column": "filmId", "weighted": True, "weight_column": "rating"}
    assert schema == EdgeSchema(**expected, bipartite=True)
    inputs = {"file": str(tmp_path / "e.csv"), "source": "user", "target": "film"}
    section = format_section(("edges", "has rated"), inputs | schema.to_keywords())
    defaults = {"bipartite": True, "list_separator": "none", "adjacency_matrix": False, "relation_column": "none"}
    assert tomllib.loads(section) == {"edges": {"has rated": inputs | defaults | expected}}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("7 8 3\n8 9 1\n9 5 2\n", {}),
        ("elk\tsees\tfox\nfox\thears\tgnu\ngnu\tsees\telk\n", {}),
        ('from,to,"é ""km""\\"\na,b,0\nb,c,2\nc,d,6\n', {"distance_column": 3}),
        ("from,to,lanes\na,b,3\nb,c,1\n", {"weighted": False}),
        ("from,to,none\na,b,x\nb,c,y\n", {"relation_column": 3}),
        ("source,target\nx,m|n\ny,n\n", {"list_separator": "|"}),
        (",elk,gnu,fox\nelk,0,0,1\nfox,,2,0\ngnu,1,0,0\n", {}),
    ],
)
def test_edge_section_reads_the_same_edges(tmp_path, content, options):
    path = write_input_file(tmp_path, "e.txt", content)
    schema, expected = infer_from_file(path, **options), Network.read(path, **options)
    assert infer_from_file(path, **schema.to_keywords()) == schema
    section = format_section(("edges", "edges"), {"file": "e.txt", "source": "n", "target": "n"} | schema.to_keywords())
    network = Network.read(write_input_file(tmp_path, "network.toml", section))
    assert get_edge_weights(network) == {
        (f"n:{a}", f"n:{b}"): weight for (a, b), weight in get_edge_weights(expected).items()
    }
    assert len(network.relations) == max(1, len(expected.relations))


def test_node_section_reads_the_same_nodes(tmp_path):
    path = write_input_file(
        tmp_path, "t.csv", "id,title,zip,size,written by,label\n1,Elk,10,2.5,a|b,x\n2,Fox,20,3.5,b,y\n"
    )
    keywords = {"links": {"written by": "person"}, "list_separator": "|", "category_columns": [3]}
    options = ReadOptions.from_keywords(keywords)
    table = read_table(path, "features", options)
    link_schema = infer_link_schema(table, 0, {4: "person"}, options)
    schema = infer_node_schema(table, options, text=True, features=True, link_schema=link_schema)
    assert schema == NodeSchema(
        id_column="id",
        text_columns=("title",),
        feature_columns=("zip", "size"),
        category_columns=("zip",),
        links=(("written by", "person"),),
        list_separator="|",
    )
    section = format_section(("nodes", "book"), {"table": "t.csv"} | schema.to_keywords())
    network = Network.read(write_input_file(tmp_path, "network.toml", section))
    expected = Network.read(table=path, node_kind="book", **keywords)
    assert (network.ids, network.text, network.features) == (expected.ids, expected.text, expected.features)
    assert get_edge_weights(network) == get_edge_weights(expected)


def test_builder_follows_the_schema_instead_of_the_header(tmp_path):
    table = read_table(write_input_file(tmp_path, "e.csv", "source,target,weight\na,b|c,2\n"), "edges", ReadOptions())
    edges = build_table_edges(table, EdgeSchema(source_column="weight", target_column=2))
    assert (edges.sources.to_pylist(), edges.targets.to_pylist(), edges.weights) == (["2"], ["b|c"], None)
