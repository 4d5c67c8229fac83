"""Reads GraphML and GEXF with NetworkX, after rewriting the constructs that it would drop."""

import io
import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

_GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"
_GEXF = "{http://www.gexf.net/1.2draft}"
_ROOT_FORMATS = {"graphml": "GraphML", "gexf": "GEXF", "RDF": "RDF/XML", "html": "HTML"}


def is_xml(data: bytes) -> bool:
    prefix = data[:200].lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"")  # UTF-8 or UTF-16, with or without a BOM
    return bool(re.match(rb"\s*<(\?xml|!--|!DOCTYPE (?!html)|(graphml|gexf)\b|[\w:]+\s+xmlns)", prefix))


def detect_xml_format(data: bytes) -> str:
    """Return the name of the format that the root element identifies, or "XML"."""
    _, root = next(ElementTree.iterparse(io.BytesIO(data), ["start"]))
    return _ROOT_FORMATS.get(root.tag.rpartition("}")[2], "XML")


def _parse_graph(data: bytes, namespace: str) -> tuple[Element, Element]:
    """Return the root and its only <graph>. The elements in the root's namespace are moved to `namespace`."""
    root = ElementTree.fromstring(data)
    for element in root.findall(f".//{root.tag[: root.tag.find('}') + 1] or '{}'}*") + [root]:
        element.tag = namespace + element.tag.rpartition("}")[2]
    graphs = root.findall(f"{namespace}graph")
    if len(graphs) != 1:
        raise ValueError(f"it has {len(graphs)} graphs, and a file must have exactly one")
    return root, graphs[0]


def read_graphml(data: bytes) -> Any:
    """Parse GraphML. Nested graphs are flattened, and the default of a key for "all" applies to nodes and edges."""
    import networkx as nx

    root, graph = _parse_graph(data, _GRAPHML)
    elements = [element for tag in ("node", "edge", "hyperedge") for element in graph.iter(_GRAPHML + tag)]
    for element in elements:
        element.attrib.pop("yfiles.foldertype", None)
        element[:] = [child for child in element if child.tag != f"{_GRAPHML}graph"]
    graph[:] = elements
    for key in root.findall(f"{_GRAPHML}key"):
        for domain in ("node", "edge") if key.get("for", "all") == "all" else ():
            attributes = key.attrib | {"id": f"{key.get('id')} {domain}", "for": domain}
            ElementTree.SubElement(root, key.tag, attributes).extend(key)
    return nx.parse_graphml(ElementTree.tostring(root))


def read_gexf(data: bytes) -> Any:
    """Parse any version of GEXF. The `kind` of an edge becomes its attribute "relation"."""
    import networkx as nx

    root, graph = _parse_graph(data, _GEXF)
    if edges := graph.findall(f"{_GEXF}edges/{_GEXF}edge[@kind]"):
        declarations = ElementTree.SubElement(graph, f"{_GEXF}attributes", {"class": "edge"})
        ElementTree.SubElement(declarations, f"{_GEXF}attribute", id=" kind", title="relation", type="string")
    for edge in edges:
        edge.append(Element(f"{_GEXF}attvalues"))  # NetworkX reads only the first, which may be an existing one
        edge.findall(f"{_GEXF}attvalues")[0].append(
            Element(f"{_GEXF}attvalue", {"for": " kind", "value": edge.attrib["kind"]})
        )
    return nx.read_gexf(io.BytesIO(ElementTree.tostring(root)))
