"""A batch of sources: all that their lists depend on, apart from the trained model.

Its size is that of the sources' own edges, so a batch with new edges costs nothing that grows with the network.
"""

from typing import NamedTuple, Self

import numpy as np

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.pairs import expand_entries, from_csr, take_rows
from nrl_fast.models.recommender.events import History
from nrl_fast.models.recommender.graph import Graph, merge_feedback


class Sources(NamedTuple):
    """Matrices with a row for each source, and a column for each node of the model's graph."""

    rows: np.ndarray  # the sources' indices in the graph; NONE for a new one
    edges: Csr
    excluded: Csr
    dislikes: Csr
    history: History | None  # if the graph has events
    is_modified: bool = False  # whether the edges differ from the graph's, so that stored vectors are out of date

    @classmethod
    def from_graph(cls, graph: Graph, rows: np.ndarray) -> Self:
        edges, excluded = take_rows(graph.feedback[0], rows), take_rows(graph.feedback[1], rows)
        dislikes = take_rows(graph.feedback[2], rows) if len(excluded.columns) else excluded
        return cls(rows, edges, excluded, dislikes, None if graph.events is None else graph.history.take_rows(rows))

    @classmethod
    def from_added_edges(cls, graph: Graph, added: Graph, graph_rows: np.ndarray, added_rows: np.ndarray) -> Self:
        """Return the nodes `added_rows` of `added`, with their edges in both graphs.

        Node i of `added` is node `graph_rows[i]` of `graph`. Edges to a node for which that is NONE are left out.
        """
        stored = cls.from_graph(graph, graph_rows[added_rows])

        def reindex_columns(matrix: Csr) -> Csr:
            is_known = graph_rows[matrix.columns] != NONE
            counts = np.bincount(expand_entries(matrix.indptr)[is_known], minlength=len(added_rows))
            indptr = np.append(0, counts.cumsum()).astype(np.int32)
            return Csr(indptr, graph_rows[matrix.columns[is_known]].astype(np.int32), matrix.values[is_known])

        new = [reindex_columns(take_rows(matrix, added_rows)) for matrix in added.feedback]
        old_matrices, new_matrices = (
            [from_csr(matrix, graph.node_count).sorted_indices() for matrix in matrices]
            for matrices in ((stored.edges, stored.excluded, stored.dislikes), new)
        )
        edges, excluded, dislikes = map(as_csr, merge_feedback(old_matrices, new_matrices, graph.allows_repeats))
        history = stored.history
        if history is not None:
            new_history = added.history.take_rows(added_rows)
            new_history = new_history._replace(neighbours=graph_rows[new_history.neighbours].astype(np.int32))
            history = history.merge(new_history.select(new_history.neighbours != NONE))
        return cls(stored.rows, edges, excluded, dislikes, history, True)
