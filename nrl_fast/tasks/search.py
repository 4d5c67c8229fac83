"""Nearest neighbours by cosine similarity. A search for one node imports no library heavier than NumPy."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nrl_fast.data.embedding import Embedding, Neighbour, NodeTypeFilter
from nrl_fast.data.ids import canonicalize_id, is_single_id
from nrl_fast.data.packed_ids import iter_batches
from nrl_fast.linalg.nearest import find_nearest
from nrl_fast.linalg.rows import compute_inverse_norms, compute_row_dots, normalize_rows_inplace
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.progress import log

if TYPE_CHECKING:
    import scipy.sparse as sp

    from nrl_fast.data.network import Network
    from nrl_fast.models.base import Model


@dataclass(frozen=True)
class Candidates:
    """The nodes that may be listed as neighbours of the nodes of `queries`."""

    queries: Embedding
    nodes: Embedding
    requested_mask: np.ndarray | None  # (nodes,), True for the node types in `only`
    type_codes: tuple[np.ndarray, np.ndarray] | None  # without `only`: of the queries and the nodes, which must match
    excluded_edges: sp.csr_array | None  # (queries, nodes), the pairs that are already linked

    @classmethod
    def build(cls, queries: Embedding, edges: Network | None, only: NodeTypeFilter, among: Embedding | None) -> Self:
        """Return the candidates in `among`, or in `queries` if that is None, without the pairs in `edges`."""
        nodes, type_codes = queries if among is None else among, None
        if among is not None:
            _require_same_space(queries, among)
        if edges is not None and edges.bipartite and not only:  # a bipartite edge joins a source and a target
            type_codes = ~_are_sources(queries), _are_sources(nodes)
        elif not only and (type_names := nodes.kinds):
            codes = [type_names.index(name) if name in type_names else len(type_names) for name in queries.kinds]
            type_codes = (np.array([*codes, -1])[queries.node_type_codes], nodes.node_type_codes) if codes else None
        excluded_edges = None if edges is None else _align_edges(edges, queries, nodes)
        return cls(queries, nodes, nodes.of_kind(only) if only else None, type_codes, excluded_edges)

    def get_query_groups(self, rows: np.ndarray) -> np.ndarray:
        """Return a group code for each query in `rows`. Queries with the same code have the same candidates."""
        return np.zeros(len(rows), np.intp) if self.type_codes is None else self.type_codes[0][rows].astype(np.intp)

    def build_mask(self, group: int | None) -> np.ndarray:
        """Return a new mask of the candidate nodes of `group`, which is None if the query is a vector."""
        if self.requested_mask is not None:
            return self.requested_mask.copy()
        if self.type_codes is None or group is None:
            return np.ones(len(self.nodes), bool)
        return self.type_codes[1] == group

    def find_excluded_pairs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (indices into `rows`, node rows), which pair each query with itself and with its linked nodes."""
        self_rows = rows
        if self.nodes is not self.queries:
            self_rows = self.nodes.find_rows(self.queries.ids[row] for row in rows.tolist())
        indices = np.flatnonzero(self_rows >= 0)
        if self.excluded_edges is None:
            sources, targets = indices[:0], indices[:0]
        else:
            sources, targets = self.excluded_edges[rows].nonzero()
        return np.append(indices, sources), np.append(self_rows[indices], targets)


def find_similar(
    embedding: Embedding, query: Any, k: int, edges: Network | None, only: NodeTypeFilter, among: Embedding | None
) -> list[Neighbour]:
    """Implement `Embedding.similar`."""
    k, rows = check_integer("k", k, 1), np.empty(0, np.intp)
    if is_single_id(query):
        query = canonicalize_id(query)
        if query not in embedding.ids:  # one linear scan is cheaper than building the id index
            raise embedding._build_unknown_id_error(query)
        rows = np.array([embedding.ids.index(query)])
        if not embedding.vectors[rows].any():
            raise InputError(f"Nothing is known of {query!r}: it had no edge or usable attribute, so its vector is 0.")
    elif edges is not None:
        raise InputError("exclude_edges requires the query to be a node id, not a vector.")
    queries = embedding.vectors[rows] if len(rows) else _validate_query_vector(query, embedding.vectors.shape[1])
    candidates = Candidates.build(embedding, edges, only, among)
    ids, vectors = candidates.nodes.ids, candidates.nodes.vectors
    is_allowed = candidates.build_mask(candidates.get_query_groups(rows)[0] if len(rows) else None)
    is_allowed[candidates.find_excluded_pairs(rows)[1]] = False

    def adjust_scores(tile: np.ndarray, row_slice: slice) -> None:
        inverse_norms = compute_inverse_norms(compute_row_dots(vectors[row_slice], vectors[row_slice]))
        tile *= inverse_norms  # avoids a normalised copy of all vectors
        tile[:, ~is_allowed[row_slice] | (inverse_norms == 0)] = -np.inf
        mapped.release_pages(vectors[row_slice])

    _, neighbour_rows, scores = find_nearest(normalize_rows_inplace(queries), vectors, k, adjust_scores)
    return list(map(Neighbour, [ids[row] for row in neighbour_rows], scores.clip(-1, 1).tolist(), strict=True))


def require_matching_model(embedding: Embedding, model: Model, name: str = "given") -> None:
    """Raise InputError if `model` and `embedding` have different embedding spaces. The message calls it `name`."""
    mismatch = InputError(f"The model {name} and these vectors come from different runs of `train`.")
    if embedding.run.embedding_space_id is not None:
        model_space = model.to_embedding().run.embedding_space_id, model.embedding_.shape[1]
        if (embedding.run.embedding_space_id, embedding.vectors.shape[1]) != model_space:
            raise mismatch
        return
    # Without run metadata, compare the vectors of the first 100 nodes that both have.
    row_batches = (model.to_embedding().find_rows(batch) for batch in iter_batches(embedding.ids))
    row_pairs = enumerate(chain.from_iterable(row_batches))
    common_rows = list(islice(((row, model_row) for row, model_row in row_pairs if model_row >= 0), 100))
    rows, model_rows = np.array(common_rows, np.intp).reshape(-1, 2).T
    vectors, model_vectors = (
        mapped.gather_rows(embedding.vectors, rows),
        mapped.gather_rows(model.embedding_, model_rows),
    )
    if vectors.shape != model_vectors.shape or not np.allclose(vectors, model_vectors, atol=1e-4):
        raise mismatch
    if not len(common_rows):
        log.warning("Nothing records whether the model produced these vectors. If not, the results are invalid.")


def _require_same_space(first: Embedding, second: Embedding) -> None:
    spaces = {first.run.embedding_space_id, second.run.embedding_space_id}
    if len(spaces - {None}) > 1 or first.vectors.shape[1] != second.vectors.shape[1]:
        raise InputError("The two sets of vectors come from different runs of `train`, and cannot be compared.")
    if None in spaces:
        log.warning("Nothing records whether one model produced both embeddings. If not, the results are invalid.")


def _are_sources(embedding: Embedding) -> np.ndarray:
    from nrl_fast.data.network import BIPARTITE_PREFIXES

    return np.fromiter((node.startswith(BIPARTITE_PREFIXES[0]) for node in embedding), bool, len(embedding))


def _align_edges(network: Network, queries: Embedding, nodes: Embedding) -> sp.csr_array:
    """Return the edges of `network` as a boolean (queries, nodes) matrix, without those whose ids have no vector."""
    import scipy.sparse as sp

    rows = queries.find_rows(network.ids)
    if (rows < 0).all():
        raise InputError(f"The edges ({network.ids[:3]}...) and the vectors ({queries.ids[:3]}...) share no id.")
    sources, targets = network.adjacency.nonzero()
    sources, targets = rows[sources], (rows if nodes is queries else nodes.find_rows(network.ids))[targets]
    has_vectors = (sources >= 0) & (targets >= 0)
    return sp.csr_array(
        (has_vectors[has_vectors], (sources[has_vectors], targets[has_vectors])), shape=(len(queries), len(nodes))
    )


def _validate_query_vector(vector: Any, dimension: int) -> np.ndarray:
    """Return `vector` as float32 of shape (1, `dimension`). It must be finite and nonzero."""
    query = np.asarray(vector)
    if (
        query.shape not in ((dimension,), (1, dimension))
        or query.dtype.kind not in "biuf"
        or not np.isfinite(query).all()
    ):
        raise InputError(f"Search by one id or one vector of {dimension} finite numbers, not by shape {query.shape}.")
    if not query.any():
        raise InputError(
            "The query is a vector of zeros (no edge and no known word), for which the cosine is undefined."
        )
    return query.astype(np.float32).reshape(1, dimension)
