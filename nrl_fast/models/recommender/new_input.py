"""Reads the input of `extended`, `transform` and `infer` so that its ids get the same node types as in training."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network
from nrl_fast.io.networks.manifest import is_manifest
from nrl_fast.io.networks.node_types import find_relation_columns
from nrl_fast.io.options import format_flags_and_keywords
from nrl_fast.models.recommender.roles import Roles
from nrl_fast.runtime.errors import InputError

if TYPE_CHECKING:
    from nrl_fast.models.recommender.extensible import ExtensibleModel

_ATTRIBUTES = ("text", "features")


def record_predicted_columns(network: Network, roles: Roles) -> Network:
    """Return `network` with the reading options under which a plain table holds edges of the predicted relation."""
    if not network.kind_names or network.bipartite:
        return network
    node_types, options = (roles.source, roles.target), dict(network.read_options)
    names = find_relation_columns(network, roles.relation, node_types)
    if not roles.is_unipartite:
        options["bipartite"], names = True, names or list(node_types)
    if names:
        options["edge_columns"] = options.get("edge_columns", {}) | {"": names}
    return network._replace_unchecked(read_options=options)


def drop_default_options(network: Network) -> Network:
    """Return `network` without `time_column="auto"` among its reading options, which a model would save as explicit."""
    options = {name: value for name, value in network.read_options.items() if (name, value) != ("time_column", "auto")}
    return network._replace_unchecked(read_options=options)


def get_read_defaults(model: ExtensibleModel, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default reading options for `inputs`, whose keys include "edges", "text" and "features"."""
    saved_column = str(model.to_embedding().run.read_options.get("time_column", 0))  # a position is not reused
    infers_times = model._graph.has_times and inputs.get("edges") is not None and saved_column.isdecimal()
    return _get_side_defaults(model, inputs) | ({"time_column": "auto"} if infers_times else {})


def _get_side_defaults(model: ExtensibleModel, inputs: Mapping[str, Any]) -> dict[str, Any]:
    edges, graph, run = inputs.get("edges"), model._graph, model.to_embedding().run
    if graph.is_unipartite or isinstance(edges, Network) or hasattr(edges, "is_directed") or is_manifest(edges):
        return {}
    trained_sides = zip(_ATTRIBUTES, graph.attribute_sides, strict=True)
    are_sources = {(side or run.text_side) == "source" for name, side in trained_sides if inputs.get(name) is not None}
    if len(are_sources) != 1:  # the reader infers each file's side from the edges, or requires `side`
        return {"bipartite": True}
    return {"bipartite": True, "side": "source" if any(are_sources) else "target"}


def align_network(model: ExtensibleModel, network: Network, is_side_explicit: bool = True) -> Network:
    """Return `network` with the ids that its nodes have in `model`."""
    graph, trained = model._graph, model.to_embedding()
    network = network if graph.is_unipartite else network.apply_implied_bipartition()
    if network.bipartite or graph.is_unipartite and not graph.symmetric:
        _require_column_order(network.read_options, trained.run.read_options)
    adopted = graph.roles.assign_node_types(network, trained.kinds)
    if not is_side_explicit and network.read_options.get("side") and "both" in graph.attribute_sides:
        _require_unambiguous_side(graph.roles, trained, adopted)
    return adopted


def _require_column_order(options: Mapping[str, Any], trained_options: Mapping[str, Any]) -> None:
    """Reject a network that was read without the saved options and has training's two columns in reverse order."""
    names, trained_names = (each.get("edge_columns", {}).get("") for each in (options, trained_options))
    if names and names[::-1] == trained_names and not options.keys() & {"source_column", "target_column"}:
        raise InputError(
            f"The new edges run from {names[0]!r} to {names[1]!r}, but those of training ran the other way. "
            f"Read them with {format_flags_and_keywords({'source_column': names[1]})}."
        )


def _require_unambiguous_side(roles: Roles, trained: Embedding, network: Network) -> None:
    """Reject a new target without edges that has the id of a known source: its attributes may be that source's."""
    source_prefix, target_prefix = roles.prefixes
    is_isolated = np.diff((network.adjacency + network.adjacency.T).indptr) == 0
    for row in np.flatnonzero(is_isolated & network.of_kind(roles.target) & (trained.find_rows(network.ids) < 0)):
        if source_prefix + (node := network.ids[row].removeprefix(target_prefix)) in trained:
            raise InputError(
                f"The id {node!r} may be the known {roles.source} or a new {roles.target}. "
                f"For the first, pass {format_flags_and_keywords({'side': 'source'})}; for the second, "
                f"{format_flags_and_keywords({'side': 'target'})}."
            )
