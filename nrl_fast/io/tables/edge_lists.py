"""Reads KONECT, JODIE and NetworkX edge lists, whose formats define the meaning of each column."""

import re
from dataclasses import replace

from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.delimited import TextFile
from nrl_fast.io.tables.table import Table

_KONECT = re.compile(rb"% *(sym|asym|bip)\b")
_JODIE = re.compile(rb".*,state_label,comma_separated_list_of_features\n")
_NETWORKX = re.compile(rb"""(?:#.*\n)*(?=[^{\n]*([\t ,;|])\{(['"].*:.*)?\}(\n|\Z))[^{\n]+\1[^{\n]+\1\{""")


def read_edge_list(text: bytes, name: str, input_role: str, options: ReadOptions) -> Table | None:
    """Parse `text` as a KONECT, JODIE or NetworkX edge list. Return None if it is none of them."""
    if input_role != "edges" or options.adjacency_list:
        return None
    if _JODIE.match(text):  # `state_label` describes the user, so a row with 0 is still an edge
        table = TextFile(text, name, input_role, options).read()
        return replace(table, dropped_columns=set(table.find_named_columns({"statelabel"})))
    if konect := _KONECT.match(text):
        layout, separator, bipartite = "KONECT's layout", " ", konect[1] == b"bip"
    elif networkx := _NETWORKX.match(text):
        layout, separator, bipartite = "NetworkX's layout", networkx[1].decode(), None
        text = _replace_attributes_with_weights(text)
    else:
        return None
    table = TextFile(text, name, input_role, replace(options, header=False, separator=separator)).read()
    header = ["source", "target", "weight", "time", *[""] * len(table.columns)][: len(table.columns)]
    return replace(table, header=header, layout=layout, bipartite=bipartite)


def _replace_attributes_with_weights(text: bytes) -> bytes:
    """Convert `a b {'weight': 2}` to `a b 2`. An edge with no weight attribute gets 1."""
    text = re.sub(rb"""(?m)\{.*['"]weight['"]: ?(?:np\.\w+\()?([^,})]+).*\}$""", rb"\1", text)
    return re.sub(rb"(?m)\{.*\}$", b"1", text)
