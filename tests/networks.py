"""Helpers that create SQLite files, and compare networks."""

import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import scipy.sparse as sp


def create_sqlite_file(path, statements):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statements)
    return path


def get_relation_edges(network):
    """Return {relation name: {(source id, target id): weight}}."""
    return {
        relation.name: {
            (network.ids[source], network.ids[target]): float(weight)
            for source, target, weight in zip(*relation.edges.coords, relation.edges.data, strict=True)
        }
        for relation in network.relations
    }


def get_node_features(network, node_type):
    """Return {column: values} for the nodes of `node_type`."""
    return network.features[node_type].take(np.flatnonzero(network.of_kind(node_type))).to_pydict()


def to_plain_data(network):
    """Return all that training uses of `network`, as values that can be compared."""

    def convert_features(features):
        if isinstance(features, pa.Table):
            return list(features.to_pydict().items())
        return (features.toarray() if sp.issparse(features) else features).tobytes()

    sides = network.implied_bipartition
    return {
        "ids": list(network.ids),
        "arcs": [array.tolist() for array in sp.find(network.adjacency)],
        "flags": (network.directed, network.kind_names, network.features_are_optional),
        "relations": [(each.name, each.source, each.target, each.directed, each.weight) for each in network.relations],
        "relation edges": get_relation_edges(network),
        "text": network.text and network.text.to_pylist(),
        "features": {name: convert_features(values) for name, values in network.features_by_node_type.items()},
        "edge tables": {name: table.to_pydict() for name, table in network.edge_tables.items()},
        "sides": sides and (sides.is_target.tolist(), sides.is_reversed),
    }
