"""GraphML, GEXF, GML, Pajek, JSON and N-Triples files keep all their nodes, edges and values."""

import json

import networkx as nx
import pytest
from reading import get_edge_weights, get_node_texts, read_from_contents

from nrl_fast import InputError


def make_graphml(body, encoding="utf-8"):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>'
    return f'{declaration}<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{body}</graphml>'.encode(encoding)


def list_relation_sizes(network):
    return {relation.name: relation.edges.nnz for relation in network.relations}


@pytest.mark.parametrize("domain", ['for="edge"', 'for="all"', ""])
def test_graphml_defaults(tmp_path, domain):
    key = f'<key id="k" {domain} attr.name="weight" attr.type="int"><default>7</default></key>'
    edges = '<edge source="p" target="q"/><edge source="q" target="r"><data key="k">3</data></edge>'
    network = read_from_contents(tmp_path, make_graphml(f"{key}<graph>{edges}</graph>"))
    assert get_edge_weights(network) == {("p", "q"): 7, ("q", "r"): 3}


@pytest.mark.parametrize("attribute", ["", 'yfiles.foldertype="group"'])
def test_nested_graphml_is_flattened(tmp_path, attribute):
    group = f'<node id="group" {attribute}><graph><node id="alone"/><edge source="p" target="q"/></graph></node>'
    network = read_from_contents(tmp_path, make_graphml(f'<graph>{group}<edge source="q" target="r"/></graph>'))
    assert (set(network.ids), get_edge_weights(network)) == ({"group", "alone", *"pqr"}, {("p", "q"): 1, ("q", "r"): 1})


def test_several_graphs_in_one_file_are_rejected(tmp_path):
    with pytest.raises(InputError, match="2 graphs"):
        read_from_contents(tmp_path, make_graphml('<graph><node id="p"/></graph>' * 2))
    with pytest.raises(InputError, match="one network"):
        read_from_contents(tmp_path, "*Vertices 2\n*Arcs\n1 2\n*Network b\n*Vertices 2\n*Arcs\n2 1\n")


@pytest.mark.parametrize("option", [None, "cp1252"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_xml_is_decoded_as_it_declares(tmp_path, encoding, option):
    content = make_graphml('<graph><edge source="Zoë" target="Åsa"/></graph>', encoding)
    assert read_from_contents(tmp_path, content, encoding=option).ids == ["Zoë", "Åsa"]


@pytest.mark.parametrize("namespace", ["http://gexf.net/1.2", "http://gexf.net/1.3", "http://www.gexf.net/1.2draft"])
def test_gexf_defaults_kinds_and_drawing_attributes(tmp_path, namespace):
    content = f"""<gexf xmlns="{namespace}" xmlns:viz="{namespace}/viz"><graph>
        <attributes class="node"><attribute id="0" title="floors" type="integer"><default>2</default></attribute>
        </attributes>
        <nodes><node id="p"><viz:size value="9"/></node>
        <node id="q"><attvalues><attvalue for="0" value="6"/></attvalues></node></nodes>
        <edges><edge source="p" target="q" kind="road"/><edge source="p" target="q" kind="rail"/></edges>
        </graph></gexf>"""
    network = read_from_contents(tmp_path, content, features=content)
    assert network.features.to_pydict() == {"floors": [2, 6]}
    assert list_relation_sizes(network).keys() == {"road", "rail"}


def test_gml_exponents_without_a_point(tmp_path):
    nodes = 'node [ id 0 label "lot 2e3" graphics [ x 1 ] ] node [ id 1 label "p" ]'
    network = read_from_contents(tmp_path, f"graph [ {nodes} edge [ source 0 target 1 weight 25E-2 ] ]")
    assert get_edge_weights(network) == {("lot 2e3", "p"): 0.25}


def test_pajek_relations(tmp_path):
    content = '*Vertices 3\n*Arcs :1 "pays"\n1 2\n*Arcs :2\n2 3\n*Arcs :1\n3 1\n'
    assert list_relation_sizes(read_from_contents(tmp_path, content, directed=True)) == {"pays": 2, "2": 1}


def test_json_links_keep_their_direction_and_repeats(tmp_path):
    links = [{"source": u, "target": v, "weight": w} for u, v, w in [("p", "q", 4), ("q", "p", 2), ("q", "p", 1)]]
    content = json.dumps({"nodes": [{"id": "p"}, {"id": "q"}], "links": links})
    assert get_edge_weights(read_from_contents(tmp_path, content, directed=True)) == {("p", "q"): 4, ("q", "p"): 3}


@pytest.mark.parametrize("key", ["id", "name"])
def test_json_links_by_index(tmp_path, key):
    content = json.dumps({"nodes": [{key: name} for name in "rqp"], "links": [{"source": 2, "target": 1}]})
    assert get_edge_weights(read_from_contents(tmp_path, content)) == {("p", "q"): 1}


@pytest.mark.parametrize("by_index", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_networkx_json_with_shuffled_integer_ids(tmp_path, seed, by_index):
    directed = seed % 2 == 0
    edges = nx.gnm_random_graph(12, 30, seed, directed).edges
    graph = (nx.DiGraph if directed else nx.Graph)()
    graph.add_nodes_from(nx.utils.create_py_random_state(seed).sample(range(12), 12))
    graph.add_edges_from(edges)
    document = nx.node_link_data(graph, edges="links")
    if by_index:
        document["links"] = [{key: list(graph).index(node) for key, node in link.items()} for link in document["links"]]
    network = read_from_contents(tmp_path, json.dumps(document), directed=True)
    assert set(get_edge_weights(network)) == {(str(u), str(v)) for u, v in graph.to_directed().edges}


@pytest.mark.parametrize("ids", [[2**64 + 1, 2**64 + 2], [2**63 + 1, 2**63 + 2], ["2025-03-01", "2025-03-01 00:00:00"]])
def test_json_lines_keep_ids_as_written(tmp_path, ids):
    for targets in (ids[::-1], [[node] for node in ids[::-1]]):
        content = "\n".join(json.dumps({"source": u, "target": v}) for u, v in zip(ids, targets, strict=True))
        assert read_from_contents(tmp_path, content).ids == list(map(str, ids))


def test_json_dates_are_numeric_features(tmp_path):
    content = '{"id": "p", "day": "1970-01-02"}\n{"id": "q", "day": null}\n'
    assert read_from_contents(tmp_path, features=content).features.to_pydict() == {"day": [86400, None]}


def test_ntriples_resources_are_edges_and_literals_are_text(tmp_path):
    content = (
        "# two shops\n"
        '<urn:p> <urn:name> "Caf\\u00e9 \\"<P>\\" . x"@fr .\n'
        "<urn:p> <urn:near> _:b1 .\n\n"
        "_:b1\t<urn:owns>\t<urn:\\u00e9> <urn:graph>. # a quad\n"
        '_:b1 <urn:floors> "2"^^<urn:int> .\n'
    )
    network = read_from_contents(tmp_path, content, text=content, directed=True)
    assert set(get_edge_weights(network)) == {("urn:p", "_:b1"), ("_:b1", "urn:é")}
    assert list_relation_sizes(network) == {"urn:near": 1, "urn:owns": 1}
    assert get_node_texts(network) == {"urn:p": 'Café "<P>" . x', "_:b1": "2", "urn:é": None}
    with pytest.raises(InputError, match="line 7: expected 'subject predicate object .'"):
        read_from_contents(tmp_path, content + "<urn:p> <urn:near>\n")
