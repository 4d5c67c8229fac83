"""Reads GraphML, GEXF, GML and Pajek files with NetworkX, as edge tables or node tables."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import batched
from typing import Any

from nrl_fast.data import arrow
from nrl_fast.data.validation import validate_ids
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.table import Table, from_mapping, from_records
from nrl_fast.io.tables.xml_graphs import detect_xml_format, is_xml, read_gexf, read_graphml
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import require_memory

MEMORY_PER_INPUT_BYTE = 30  # for parsers that create a Python object per element
_FORMAT_PATTERNS = {
    "GML": rb"(\s*(#|Creator\b|Version\b).*\n)*\s*graph\s*\[",
    "Pajek": rb"(?i)(\s*%.*\n)*\s*\*(network|vertices)\b",
}


def detect_graph_format(text: bytes) -> str | None:
    return next((layout for layout, pattern in _FORMAT_PATTERNS.items() if re.match(pattern, text[:4000])), None)


def read_graph_file(text: bytes, name: str, input_role: str, options: ReadOptions) -> Table | None:
    """Parse `text` as a graph file. Return None if it is in none of these formats."""
    layout = "XML" if is_xml(text) else detect_graph_format(text)
    if layout is None:
        return None
    parsers = {"GEXF": read_gexf, "GraphML": read_graphml, "GML": _read_gml, "Pajek": _read_pajek}
    try:
        layout = detect_xml_format(text) if layout == "XML" else layout
        if layout not in parsers:
            raise InputError(f"{name} is {layout}. The only XML formats that are read are GraphML and GEXF.")
        require_memory(MEMORY_PER_INPUT_BYTE * len(text), f"Reading {name}")
        graph = parsers[layout](text)
    except InputError:
        raise
    except Exception as error:  # each parser raises different exception types
        raise InputError(f"{name} cannot be read as {layout}: {str(error).rstrip('.')}.") from None
    _normalize_attributes(graph)
    return convert_graph_to_table(graph, name, layout, input_role, options)


def _normalize_attributes(graph: Any) -> None:
    """Apply the defaults that the file declares, and remove nested attributes, which describe the drawing."""
    for domain, elements in (("node", graph.nodes(data=True)), ("edge", graph.edges(data=True))):
        for *_, attributes in elements:
            for key, value in graph.graph.get(f"{domain}_default", {}).items():
                attributes.setdefault(key, value)
            for key in [key for key, value in attributes.items() if isinstance(value, Mapping)]:
                del attributes[key]


def convert_graph_to_table(graph: Any, name: str, layout: str, input_role: str, options: ReadOptions) -> Table:
    """Return the edges of `graph` if `input_role` is "edges", and otherwise its node attributes."""
    if input_role != "edges":
        return replace(from_mapping(name, dict(graph.nodes(data=True))), layout=layout)
    if options.bipartite:
        raise InputError(
            f"{name} already has distinct ids for all nodes, so {get_flag('bipartite')} does not apply to it."
        )
    ids = dict(zip(graph, validate_ids(graph), strict=True))
    edges = list((graph.to_directed(as_view=True) if options.directed else graph).edges(data=True))
    defaults = {"weight": 1} if any("weight" in edge_data for _, _, edge_data in edges) else {}
    attributes = from_records(name, [defaults | edge_data for _, _, edge_data in edges])
    endpoints = [arrow.from_strings([ids[edge[endpoint]] for edge in edges]) for endpoint in (0, 1)]
    header = ["source", "target", *(attributes.header or ())]
    return Table(name, endpoints + attributes.columns, header, layout, nodes=arrow.from_strings(list(ids.values())))


def _read_gml(data: bytes) -> Any:
    """Parse GML. The ids are the node labels if all are present and unique, and otherwise the node numbers."""
    import networkx as nx

    # Published files repeat edges without declaring a multigraph, which NetworkX would reject.
    text = re.sub(r"(?m)^\s*multigraph 0$", "", data.decode())
    text = text if "multigraph 1" in text else re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1", text, count=1)
    # NetworkX requires a point in a real number, and would read 1e-05 as 1 and the attribute e.
    text = re.sub(r'("[^"]*")|(?<=\s)([-+]?\d+)(?=[eE][-+]?\d)', lambda match: match[1] or f"{match[2]}.0", text)
    graph = nx.parse_gml(text, label=None)
    labels = dict(graph.nodes(data="label"))
    return nx.relabel_nodes(graph, labels) if len(set(labels.values()) - {None, ""}) == len(graph) else graph


def _read_pajek(data: bytes) -> Any:
    """Parse Pajek. Add the omitted vertex lines that NetworkX requires, and reject lists that it reads as weights.

    A section such as `*Arcs :2 "likes"` gives its edges that relation.
    """
    import networkx as nx

    text = re.sub(r"(?m)^\s*(%.*)?\n", "", data.decode() + "\n")
    vertices = re.search(r"(?im)^\*vertices\s+(\d+).*\n((?:[^*].*\n)*)", text)
    if not vertices or re.search(r"(?im)^\*(?!(arcs|edges)\b)", text[vertices.end() :]):
        raise ValueError("only the sections *Vertices, *Edges and *Arcs of one network are read")
    node_count, vertex_lines = (
        int(vertices[1]),
        {line.split()[0]: line for line in vertices[2].splitlines() if line.split()[1:]},
    )
    require_memory(1000 * node_count, f"A graph of {node_count:,} nodes")
    lines = [vertex_lines.get(str(number), f"{number} {number}") for number in range(1, node_count + 1)]
    _, *sections = re.split(r"(?m)^\*(\w+)[ \t]*(?::[ \t]*(\d+))?.*\n", text[vertices.end() :])
    relation_names = dict(re.findall(r'(?m)^\*\w+[ \t]*:[ \t]*(\d+)[ \t]*"(.+)"', text))
    graph = nx.MultiDiGraph()
    for title, number, body in [("arcs", None, ""), *batched(sections, 3, strict=True)]:
        relation = {"relation": relation_names.get(number, number)} if number else {}
        section_graph = nx.parse_pajek([f"*vertices {node_count}", *lines, f"*{title}", *body.splitlines()])
        graph.add_nodes_from(section_graph.nodes(data=True))
        graph.add_edges_from(section_graph.to_directed().edges(data=True), **relation)
    if len(graph) != node_count:
        raise ValueError(f"it states {node_count:,} vertices but names {len(graph):,}")
    return graph
