"""Path types of one or two steps from a source to a candidate.

A step follows the predicted edges or a side relation, forwards or backwards ("back"); "stay" is the identity. A path
type is named "FIRST, SECOND" after its steps. The model file stores these names.
"""

from functools import cache, partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.pairs import prune_rows
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.models.recommender.graph import Graph, mask_matrix
from nrl_fast.models.recommender.similarities import MAX_ROW_ENTRIES


class PathFactors:
    """Builds the transition matrix of each step on first use, and shares it among the path types."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._first_steps = cache(partial(_build_first_step, graph))
        self._second_steps = cache(partial(_build_second_step, graph))

    def get_factors(self, path: str) -> tuple[Csr, Csr]:
        """Return the two matrices whose product holds the weight of `path` from each source to each candidate."""
        first, second = path.split(", ")
        return self._first_steps(first), self._second_steps(second)

    def list_paths(self) -> list[str]:
        """Return the path types that occur in the graph. Users and items without a side relation have none."""
        graph, steps = self.graph, ["edges"]
        if not graph.is_unipartite and not graph.relations:
            return []
        if graph.is_unipartite and not graph.symmetric:
            steps.append("edges back")
        for index, relation in enumerate(graph.relations):
            steps += [f"relation {index}", f"relation {index} back"][: 2 if (relation != relation.T).nnz else 1]
        paths = [f"{first}, {second}" for first in ["stay", *steps] for second in steps]
        return [path for path in paths if path != "stay, edges" and _is_connected(*self.get_factors(path))]


def _is_connected(first: Csr, second: Csr) -> bool:
    return bool(np.diff(second.indptr)[first.columns].any())


def _build_first_step(graph: Graph, step: str) -> Csr:
    return as_csr(mask_matrix(_build_transitions(graph, step), graph.sources, np.ones(graph.node_count, bool)))


def _build_second_step(graph: Graph, step: str) -> Csr:
    transitions = mask_matrix(_build_transitions(graph, step), np.ones(graph.node_count, bool), graph.candidates)
    return as_csr(prune_rows(transitions, MAX_ROW_ENTRIES))


def _build_transitions(graph: Graph, step: str) -> sp.csr_array:
    if step == "stay":
        return sp.eye_array(graph.node_count, dtype=np.float32, format="csr")
    edges = compress_edge_weights(graph.edges if step.startswith("edges") else graph.relations[int(step.split()[1])])
    return build_transition_matrix(edges.T.tocsr() if step.endswith("back") else edges)
