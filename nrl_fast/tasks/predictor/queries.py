"""Combines later input with the stored network, into the subgraph from which the input's nodes are predicted."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.edge_tables import filter_rows, replace_endpoints
from nrl_fast.data.network import Network, select_feature_rows
from nrl_fast.data.relations import merge_relations
from nrl_fast.models.embedding_model import EmbeddingModel
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import log
from nrl_fast.tasks.predictor.base_models import Context
from nrl_fast.tasks.predictor.edge_store import EdgeRows, get_endpoints
from nrl_fast.tasks.predictor.graph import Graph, Messages, list_relations
from nrl_fast.tasks.predictor.inputs import NodeInputs
from nrl_fast.tasks.predictor.propagation import KnownLabels
from nrl_fast.tasks.predictor.state import PredictorState

_MIN_HUB_DEGREE, _MAX_HUB_GROWTH = 500, 0.02  # a hub that gains a smaller fraction of edges is not recomputed


class Query(NamedTuple):
    """Some nodes to predict."""

    context: Context
    positions: np.ndarray  # of the nodes among the requested ones
    rows: np.ndarray  # in `context`
    label_indices: np.ndarray  # in `PredictorState.labels` for a labelled node that is unchanged, and otherwise -1

    def select_positions(self, start: int, stop: int) -> Query:
        """Return the query of the sorted `positions` from `start` to `stop`, which it numbers from 0."""
        span = slice(*np.searchsorted(self.positions, [start, stop]))
        return Query(self.context, self.positions[span] - start, self.rows[span], self.label_indices[span])


def query_stored_nodes(state: PredictorState, vectors: np.ndarray, positions: np.ndarray, rows: np.ndarray) -> Query:
    return Query(
        Context(state.graph, state.inputs, vectors, state.messages), positions, rows, state.label_indices[rows]
    )


def query_input_nodes(
    state: PredictorState,
    embedder: EmbeddingModel,
    network: Network,
    requested_rows: np.ndarray,
    replace_edges: bool | None,
) -> tuple[list[Query], bool]:
    """Return the queries for the `requested_rows` of `network`, in time proportional to its nodes' neighbourhoods.

    Nodes are numbered as in training, and new ones follow. The edges of `network` are added to the stored ones, or
    with `replace_edges` take their place. None means True if there are half as many between known nodes as in training.
    The second result is whether they were replaced.
    """
    stored_count, nodes = len(embedder.ids_), embedder.to_embedding().find_rows(network.ids)
    is_new = nodes < 0
    nodes[is_new] = stored_count + np.arange(is_new.sum())
    needs_encoding = np.zeros(len(nodes), bool)
    needs_encoding[embedder._find_nodes_to_infer(network)] = True
    _check_complete_columns(embedder, network, np.flatnonzero(needs_encoding & ~is_new))
    input_edges = _match_relations(state, network, nodes)
    if replace_edges is None:
        old_count = sum(
            np.count_nonzero(get_endpoints(each.pairs).max(axis=0) < stored_count) for each in input_edges.values()
        )
        replace_edges = bool(0 < 2 * old_count >= sum(len(relation.pairs) for relation in state.relations))
    if input_edges:
        verb = "replace" if replace_edges else "are added to"
        log.info(
            "These edges %s those of training. %s changes that.",
            verb,
            "--add-edges" if replace_edges else get_flag("replace_edges"),
        )

    stored_degrees = np.sum([relation.count_edges(nodes) for relation in state.relations], axis=0)
    input_degrees = np.diff(network.adjacency.indptr)
    if network.directed:
        input_degrees = input_degrees + np.bincount(network.adjacency.indices, minlength=len(nodes))
    is_hub = (stored_degrees >= _MIN_HUB_DEGREE) & (input_degrees <= _MAX_HUB_GROWTH * stored_degrees)
    is_hub &= ~needs_encoding & (not replace_edges)
    subgraph_nodes, edges, changed_endpoints = _collect_edges(state, input_edges, nodes, nodes[~is_hub], replace_edges)
    rows = np.searchsorted(subgraph_nodes, nodes)
    subgraph = _build_subgraph(state, embedder, network, subgraph_nodes, rows, edges)
    change_counts = np.bincount(np.searchsorted(subgraph_nodes, changed_endpoints), minlength=len(subgraph_nodes))[rows]

    # Without its attributes, a node's vector would be inferred from less than it was trained on.
    encoder = embedder.get_attribute_encoder()
    can_infer = not encoder.columns or network.text is not None or network.features is not None
    needs_vector = needs_encoding | (can_infer & (change_counts > stored_degrees))
    vectors = embedder._infer_rows(subgraph, np.sort(rows[needs_vector]))
    stored_rows = np.where(subgraph_nodes < stored_count, subgraph_nodes, -1)
    inputs = state.inputs.take(stored_rows)
    if needs_encoding.any():
        encoded = state.input_encoder.encode(encoder, network, encoder.transform(network)).take(
            needs_encoding.nonzero()[0]
        )
        order = np.arange(len(subgraph_nodes))
        order[rows[needs_encoding]] = len(order) + np.arange(needs_encoding.sum())
        dense = (np.vstack(pair) for pair in zip(inputs[1:], encoded[1:], strict=True))
        inputs = NodeInputs(sp.vstack([inputs.sparse, encoded.sparse], "csr"), *dense).take(order)

    boundary_rows = np.setdiff1d(np.arange(len(subgraph_nodes)), rows[~is_hub])
    messages = Messages({}, state.stored_messages, boundary_rows, stored_rows[boundary_rows])
    relations = [each.to_relation(edges[each.name].pairs, len(subgraph_nodes)) for each in state.relations]
    context = Context(Graph.build(relations, state.edge_sets, state.weight_scale), inputs, vectors, messages)
    label_indices = state.label_indices[stored_rows]
    labels = KnownLabels(np.flatnonzero(label_indices >= 0), state.labels.values[label_indices[label_indices >= 0]])
    state.ensemble.send_messages(context, state.ensemble.table_encoder.compute_values(subgraph, inputs), labels)

    unchanged_indices = np.where(needs_encoding | (change_counts > 0), -1, label_indices[rows])
    positions, hub_positions = np.flatnonzero(~is_hub[requested_rows]), np.flatnonzero(is_hub[requested_rows])
    queries = [Query(context, positions, rows[requested_rows[positions]], unchanged_indices[requested_rows[positions]])]
    if len(hub_positions):
        queries.append(
            query_stored_nodes(state, embedder.embedding_, hub_positions, nodes[requested_rows[hub_positions]])
        )
    return queries, replace_edges


def _check_complete_columns(embedder: EmbeddingModel, network: Network, changed_rows: np.ndarray) -> None:
    """Raise InputError if the known nodes `changed_rows` come without inputs that they had, which they would lose."""
    if not len(changed_rows):
        return
    stored_rows = embedder.to_embedding().find_rows([network.ids[row] for row in changed_rows])
    had_text, had_features = np.asarray(embedder._state.input_checksums)[stored_rows].T != 0
    missing = ["the text"] if had_text.any() and network.text is None else []
    for encoder in embedder.get_attribute_encoder().features:
        features = network.features_by_node_type.get(encoder.node_type)
        if (had_features & (network.of_kind(encoder.node_type)[changed_rows] | (not encoder.node_type))).any():
            if features is None:
                missing.append("the features")
            elif encoder.header and isinstance(features, pa.Table):
                names = set(map(str.casefold, features.column_names))
                used = [*encoder.numeric_columns, *encoder.text_columns, *encoder.categorical_columns]
                missing += [encoder.header[index] for index in used if encoder.header[index].casefold() not in names]
    if missing:
        raise InputError(
            f"The known node {network.ids[changed_rows[0]]!r} has other text or features than in training, but the "
            f"input lacks {', '.join(missing[:8])}. Give all of its text and features."
        )


def _match_relations(state: PredictorState, network: Network, nodes: np.ndarray) -> dict[str, EdgeRows]:
    """Return the edges of `network`, with row i as `nodes[i]`, by the name of the stored relation."""
    if not network.adjacency.nnz and not network.edge_tables:
        return {}
    stored, input_edges = {relation.name: relation for relation in state.relations}, {}
    relations = list_relations(network)
    for relation in relations:
        is_only_match = len(stored) == len(relations) == 1 and (not relation.name or "" in stored)
        name = next(iter(stored)) if is_only_match else relation.name
        if name not in stored:
            known = f"has the relations {', '.join(list(stored)[:20])}" if "" not in stored else "has no relations"
            problem = f"have the relation {name!r}" if name else "name no relation"
            raise InputError(f"These edges {problem}, but the training network {known}.")
        if relation.directed != stored[name].directed:
            raise InputError(
                f"The model was trained on {'' if stored[name].directed else 'un'}directed edges, unlike these."
            )
        edges = EdgeRows.from_relation(relation, network.edge_tables.get(relation.name), nodes)
        if edges.events is None and stored[name].events is not None:
            raise InputError("The model was trained on edges with times, signs or features, but these edges have none.")
        if stored[name].source != stored[name].target and not relation.source:  # the ids' prefixes state the types
            is_reversed = ~network.of_kind(stored[name].source)[relation.edges.row]
            endpoints = get_endpoints(edges.pairs)
            edges = edges._replace(
                pairs=replace_endpoints(edges.pairs, *np.where(is_reversed, endpoints[::-1], endpoints))
            )
        input_edges[name] = edges
    return input_edges


def _collect_edges(
    state: PredictorState,
    input_edges: dict[str, EdgeRows],
    nodes: np.ndarray,
    inner_nodes: np.ndarray,
    replace_edges: bool,
) -> tuple[np.ndarray, dict[str, EdgeRows], np.ndarray]:
    """Return the subgraph on `nodes` and the neighbours of `inner_nodes`: its sorted nodes, and its renumbered edges.

    The third result has the endpoints of each edge that was added or removed.
    """
    incident = {relation.name: relation.select_incident(inner_nodes) for relation in state.relations}
    tables = [table for edges in incident.values() for table in edges if table is not None and not replace_edges]
    neighbours = [get_endpoints(table).ravel() for table in tables]  # a negative edge is only among the events
    subgraph_nodes, merged, changed = np.unique(np.concatenate([nodes, *neighbours])), {}, [nodes[:0]]
    # An edge between two neighbours counts only in the clustering coefficient, so that of two hubs may be left out.
    degrees = np.sum([relation.count_edges(subgraph_nodes) for relation in state.relations], axis=0)
    scanned_nodes = np.union1d(inner_nodes, subgraph_nodes[degrees < _MIN_HUB_DEGREE])

    def select_inside(table: pa.Table) -> pa.Table:
        return filter_rows(table, np.isin(get_endpoints(table), subgraph_nodes).all(axis=0) & (not replace_edges))

    def renumber(table: pa.Table) -> pa.Table:
        return replace_endpoints(table, *np.searchsorted(subgraph_nodes, get_endpoints(table)))

    for relation in state.relations:
        stored = incident[relation.name] if replace_edges else relation.select_incident(scanned_nodes)
        edges = stored.map_tables(select_inside)
        if relation.name in input_edges:
            edges = relation.merge(edges, input_edges[relation.name])
        old, new = (each.pairs if each.events is None else each.events for each in (incident[relation.name], edges))
        old_keys, new_keys = relation.compute_keys(old), relation.compute_keys(new)
        changed += [
            get_endpoints(old)[:, ~np.isin(old_keys, new_keys)],
            get_endpoints(new)[:, ~np.isin(new_keys, old_keys)],
        ]
        merged[relation.name] = edges.map_tables(renumber)
    endpoints = np.concatenate([each.ravel() for each in changed])
    return subgraph_nodes, merged, endpoints[np.isin(endpoints, inner_nodes)]


def _build_subgraph(
    state: PredictorState,
    embedder: EmbeddingModel,
    network: Network,
    nodes: np.ndarray,
    rows: np.ndarray,
    edges: dict[str, EdgeRows],
) -> Network:
    """Return the network of `nodes` and `edges`, in which the `rows` have the ids, text and features of `network`."""
    input_rows = np.full(len(nodes), -1)
    input_rows[rows] = np.arange(len(rows))
    relations = tuple(each.to_relation(edges[each.name].pairs, len(nodes)) for each in state.relations)
    features = {name: select_feature_rows(each, input_rows) for name, each in network.features_by_node_type.items()}
    pairs = zip(nodes.tolist(), input_rows.tolist(), strict=True)
    return Network._build_unchecked(
        ids=[embedder.ids_[node] if row < 0 else network.ids[row] for node, row in pairs],
        adjacency=merge_relations(relations, len(nodes)),
        text=None if network.text is None else arrow.take(network.text, input_rows),
        features=features if isinstance(network.features, dict) else features.get(""),
        directed=any(relation.directed for relation in relations),
        kind_names=embedder.to_embedding().run.kinds,
        relations=relations if relations[0].name else (),
        read_options=network.read_options,
        edge_tables={name: each.events for name, each in edges.items() if each.events is not None},
    )
