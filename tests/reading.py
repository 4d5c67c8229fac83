"""Helpers for the tests of network reading."""

from nrl_fast import Network

EXPECTED_EDGES = {("a", "b"): 1.5, ("b", "c"): 2.0, ("c", "d"): 0.5}


def get_edge_weights(network):
    """Return {(source id, target id): weight}. An undirected edge appears once, with its ids sorted."""
    entries = network.adjacency.tocoo()
    arcs = {(network.ids[a], network.ids[b]): float(w) for a, b, w in zip(*entries.coords, entries.data, strict=True)}
    if network.directed:
        return arcs
    assert all(arcs[b, a] == weight for (a, b), weight in arcs.items())
    return {endpoints: weight for endpoints, weight in arcs.items() if endpoints[0] < endpoints[1]}


def get_node_texts(network):
    return dict(zip(network.ids, network.text.to_pylist(), strict=True))


def write_input_file(directory, name, content):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_from_contents(directory, edges=None, **read_options):
    """Write `edges` and any str or bytes inputs to files in `directory`, and return `Network.read` of them."""
    for input_role in {"text", "features", "nodes"} & read_options.keys():
        if isinstance(read_options[input_role], str | bytes):
            read_options[input_role] = write_input_file(directory, f"{input_role}.txt", read_options[input_role])
    return Network.read(None if edges is None else write_input_file(directory, "edges.txt", edges), **read_options)


def parse_suggested_options(error):
    """Return the keyword arguments that the message of `error` suggests for each interpretation of the input."""
    lines = [line for line in str(error).split("\n") if line.startswith("  If ")]
    return [eval("dict" + line[line.rindex(" (") + 1 :]) for line in lines]
