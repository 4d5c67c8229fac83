"""The report of `nrl-fast info`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.features import FeatureEncoder
from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.numeric import EmbeddingEncoder
from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import ENDPOINT_COLUMNS
from nrl_fast.data.network import Network, format_count
from nrl_fast.data.relations import Relation
from nrl_fast.runtime.partitioned import gather
from nrl_fast.runtime.threads import open_thread_pool


def describe_network(network: Network) -> str:
    """Return how the input was interpreted, followed by statistics of the structure, text and features of `network`."""
    with open_thread_pool(None):
        encoder, encoded = AttributeEncoder.fit(network)
    attributes = gather(encoded)
    statistics = _describe_structure(network) | _describe_text(network, encoder, attributes)
    for features in encoder.features:
        statistics |= {
            f"{name}{f' of {features.node_type}' * bool(features.node_type)}": value
            for name, value in _describe_features(features).items()
        }
    if attributes.shape[1]:
        statistics["Nodes without attributes"] = f"{np.count_nonzero(~attributes.present):,}"
    name_width = max(map(len, statistics)) + 2
    table = "\n".join(f"{name:{name_width}}{value}" for name, value in statistics.items())
    return "\n".join([*network.notes, "", table]).lstrip()


def _format_names(names: list[str], max_count: int = 8) -> str:
    return ", ".join(names[:max_count]) + ", ..." * (len(names) > max_count)


def _describe_structure(network: Network) -> dict[str, str]:
    edges, node_count = network.adjacency, len(network.ids)
    degrees = np.diff(edges.indptr) + (np.bincount(edges.indices, minlength=node_count) if network.directed else 0)
    component_sizes = _compute_component_sizes(edges, network.directed, int(degrees.argmax()))
    statistics = {"Nodes": f"{node_count:,} ({_format_names([repr(node) for node in network.ids[:4]], 3)})"}
    if network.kinds is not None:
        counts = np.bincount(network.kinds, minlength=len(network.kind_names))
        statistics |= {
            f"  {node_type}:ID": format_count(count, "node")
            for node_type, count in zip(network.kind_names, counts, strict=True)
        }
    statistics["Edges"] = f"{network.n_edges:,} {'directed' if network.directed else 'undirected'}"
    if network.directed and not all(relation.directed for relation in network.relations):
        statistics["Edges"] += ", counting those of undirected relations both ways"
    statistics |= {f"  {relation.name}": _describe_relation(relation) for relation in network.relations}
    if (edges.data != 1).any():
        statistics["Weights"] = (
            f"{edges.data.min():g} to {edges.data.max():g}, mean {edges.data.mean(dtype=np.float64):g}"
        )
    for name, table in network.edge_tables.items():
        statistics[f"Edge columns{f' of {name}' * (len(network.relations) > 1)}"] = _describe_edge_table(table)
    return statistics | {
        "Degree": f"mean {degrees.mean():.1f}, median {np.median(degrees):g}, largest {degrees.max():,}",
        "Components": f"{len(component_sizes):,}; the largest has {format_count(component_sizes.max(), 'node')}",
        "Nodes without edges": f"{np.count_nonzero(degrees == 0):,}",
    }


def _compute_component_sizes(adjacency: sp.csr_array, directed: bool, start_node: int) -> np.ndarray:
    """Return the node count of each weakly connected component.

    `connected_components` transposes its input, so an undirected graph first loses the component of `start_node`.
    """
    if directed:
        return np.bincount(connected_components(adjacency, directed=False)[1])
    # SciPy would otherwise copy the whole matrix, to convert the weights that it does not use to float64.
    pattern = sp.csr_array((np.broadcast_to(1.0, adjacency.nnz), adjacency.indices, adjacency.indptr), adjacency.shape)
    component = breadth_first_order(pattern, start_node, return_predecessors=False)
    remaining = np.delete(np.arange(adjacency.shape[0]), component)
    labels = connected_components(adjacency[remaining][:, remaining], directed=False)[1]
    return np.append(np.bincount(labels), len(component))


def _describe_edge_table(table: pa.Table) -> str:
    phrases = table.column_names[len(ENDPOINT_COLUMNS) :]
    for index, name in enumerate(phrases):
        if name == "time" and len(table):
            is_date = pa.types.is_timestamp(table[name].type)
            bounds = pc.min_max(table[name].cast(pa.timestamp("s"), safe=False) if is_date else table[name])
            first, last = (f"{bound.as_py()}".removesuffix(".0").removesuffix(" 00:00:00") for bound in bounds.values())
            phrases[index] += f" ({first} to {last})"
        elif name == "weight" and (negative_count := np.count_nonzero(arrow.to_numpy(table[name]) < 0)):
            phrases[index] += f" ({negative_count:,} negative)"
    return f"{_format_names(phrases) or 'none'}; {format_count(len(table), 'row')}"


def _describe_relation(relation: Relation) -> str:
    phrases = [format_count(relation.edges.nnz, "directed edge" if relation.directed else "edge")]
    phrases += [f"{relation.source} to {relation.target}"] if relation.source else []
    return ", ".join(phrases + ([] if relation.weight is None else [f"weight {relation.weight:g}"]))


def _describe_text(network: Network, encoder: AttributeEncoder, attributes: Attributes) -> dict[str, str]:
    statistics = {} if network.text is None else {"Nodes without text": f"{network.text.null_count:,}"}
    if network.text is not None or encoder.words:
        document_counts = np.bincount(attributes.sparse.indices, minlength=len(encoder.words))[: len(encoder.words)]
        frequent_words = [encoder.words[column] for column in np.argsort(-document_counts, kind="stable")[:9]]
        statistics["Vocabulary"] = format_count(
            len(encoder.words), "word"
        ) + f" ({_format_names(frequent_words)})" * bool(frequent_words)
    return statistics


def _describe_features(features: FeatureEncoder) -> dict[str, str]:
    header = features.header or list(map(str, range(features.column_count)))
    columns_by_type = {
        "Counts": features.numeric_columns[features.counts.columns] if features.counts else [],
        "Vector columns" if isinstance(features.dense, EmbeddingEncoder) else "Measurements": (
            features.numeric_columns[features.dense.columns] if features.dense else []
        ),
        "Categorical": features.categorical_columns,
        "Features read as text": features.text_columns,
    }
    return {"Features": format_count(features.column_count, "column")} | {
        feature_type: f"{len(columns):,} ({_format_names([header[index] for index in columns[:9]])})"
        for feature_type, columns in columns_by_type.items()
        if len(columns)
    }
