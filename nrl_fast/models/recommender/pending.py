"""New edges that are kept beside a model until there are enough of them to justify a pass over all of its edges."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.data.network import Network
from nrl_fast.kernels.sampling import NONE
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.sources import Sources

# Of the model's edges. The cost of merging is then at most that of 100 edges for each new one.
_MAX_PENDING_FRACTION = 0.01


class PendingEdges(NamedTuple):
    index_by_id: dict[str, int]  # of the nodes of `graph`, in their order
    model_rows: np.ndarray  # their indices in the model; NONE for a new node
    graph: Graph

    @classmethod
    def from_graph(cls, ids: list[str], model_rows: np.ndarray, graph: Graph) -> Self:
        return cls(dict(zip(ids, range(len(ids)), strict=True)), model_rows, graph)

    def merge(self, added: Self) -> Self:
        index_by_id = self.index_by_id.copy()
        rows = np.array([index_by_id.setdefault(node, len(index_by_id)) for node in added.index_by_id])
        attributes = Attributes.from_matrix(sp.csr_array((len(index_by_id), 0), dtype=np.float32))
        model_rows = np.append(self.model_rows, added.model_rows[rows >= len(self.model_rows)])
        return type(self)(index_by_id, model_rows, self.graph.merge(added.graph, rows, attributes))

    def can_serve(self, model_graph: Graph) -> bool:
        """Return whether the lists of these nodes can be computed without merging the edges into `model_graph`."""
        graph = self.graph
        # A source's own new target is a candidate if it may repeat, and only merging makes it one.
        has_new_targets = graph.allows_repeats and (self.model_rows[graph.edges.indices] == NONE).any()
        is_small = graph.edges.nnz + graph.excluded.nnz <= _MAX_PENDING_FRACTION * model_graph.edges.nnz
        return is_small and not has_new_targets and not any(relation.nnz for relation in graph.relations)

    def get_sources(self, model_graph: Graph, rows: np.ndarray) -> Sources:
        """Return the nodes `rows` of `graph`, with their edges here and in `model_graph`."""
        return Sources.from_added_edges(model_graph, self.graph, self.model_rows, rows)

    def to_network(self, node_types: tuple[str, ...]) -> Network:
        """Return the nodes, without edges."""
        return Network(list(self.index_by_id), sp.csr_array(self.graph.edges.shape), kind_names=node_types)


def build_added_graph(model_graph: Graph, network: Network, previous: Graph | None = None) -> Graph:
    """Return the graph of the new input `network`, in the terms of `model_graph`.

    An edge without a time is as late as the latest one in `model_graph` or in `previous`.
    """
    graph = Graph.from_network(
        network,
        roles=model_graph.roles,
        relation_groups=model_graph.relation_groups,
        allows_repeats=model_graph.allows_repeats,
        keeps_events=model_graph.events is not None,
    )
    if model_graph.events is None or graph.events is None:
        return replace(graph, events=None)
    events = model_graph.events.align_times(graph.events, previous.events if previous else None)
    return replace(graph, events=events)
