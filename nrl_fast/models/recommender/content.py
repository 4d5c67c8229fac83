"""The candidate generators and ranking features of the profiles: text, features and side relations."""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg import pairs
from nrl_fast.linalg.nearest import find_nearest
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.models.recommender.graph import mask_matrix
from nrl_fast.models.recommender.profiles import TOPIC_DIMENSION, Matrix, aggregate_neighbourhoods
from nrl_fast.models.recommender.retrieval import RetrievalModel
from nrl_fast.models.recommender.similarities import MAX_ROW_ENTRIES
from nrl_fast.models.recommender.sources import Sources

type Rows = Csr | np.ndarray


class _Index(NamedTuple):
    """Some candidates of one profile, for search by cosine."""

    profile: int
    members: np.ndarray
    keys: Rows  # dense: members x columns; sparse: the postings, columns x nodes


class ContentFeatures:
    def __init__(self, retrieval: RetrievalModel) -> None:
        self.graph, self.profiles = retrieval.graph, retrieval.profiles
        graph = self.graph
        self.topics = np.ascontiguousarray(retrieval.queries[:, retrieval.factor_count :])
        self.keys = [(_to_rows(each.node_rows), _to_rows(each.neighbourhood_rows)) for each in self.profiles]
        self.node_scales = (np.maximum(graph.in_degrees, graph.out_degrees) + 1) ** -0.5
        # No path reaches a candidate without edges, so cold-start candidates have a separate index.
        is_new = graph.in_degrees == 0
        groups = list(filter(np.any, (graph.candidates & ~is_new, graph.candidates & is_new)))
        self.indexes = [
            _Index(index, np.flatnonzero(group).astype(np.int32), _build_keys(profile.node_rows, group))
            for (index, profile), group in product(enumerate(self.profiles), groups)
        ]

    def describe_sources(self, sources: Sources) -> SourceContent:
        """Return the sources' rows of each profile. With modified edges, topics are the mean of the targets'."""
        node_rows = [_take_rows(keys[0], sources.rows) for keys in self.keys]
        if not sources.is_modified:
            neighbourhood_rows = [_take_rows(keys[1], sources.rows) for keys in self.keys]
            return SourceContent(self, node_rows, neighbourhood_rows, self.topics[sources.rows])
        edges, row_count = sources.edges, len(sources.rows)
        self_weights = (sources.rows != NONE) * (np.diff(edges.indptr) + 1) ** -0.5
        selves = np.arange(row_count + 1, dtype=np.int32), sources.rows.clip(0).astype(np.int32)
        weights = pairs.concatenate_rows(
            edges._replace(values=self.node_scales[edges.columns]), Csr(*selves, self_weights.astype(np.float32))
        )
        propagation = pairs.from_csr(weights, self.graph.node_count)
        neighbourhood_rows = [_to_rows(aggregate_neighbourhoods(propagation, each.node_rows)) for each in self.profiles]
        topics = propagation @ self.topics
        normalize_rows_inplace(topics.reshape(-1, TOPIC_DIMENSION))
        return SourceContent(self, node_rows, neighbourhood_rows, topics)


class SourceContent(NamedTuple):
    """The profiles of a batch of sources."""

    features: ContentFeatures
    node_rows: list[Rows]
    neighbourhood_rows: list[Rows]
    topics: np.ndarray

    def generate_candidates(self, known: Csr, count: int) -> list[np.ndarray]:
        """Return for each index the `count` candidates that are nearest to each source's neighbourhood."""
        rows, node_count, candidates = np.arange(len(self.topics)), self.features.graph.node_count, []
        for profile, members, keys in self.features.indexes:
            queries = self.neighbourhood_rows[profile]
            if isinstance(queries, Csr) and isinstance(keys, Csr):
                candidates.append(pairs.find_top_k_products(queries, keys, known, rows, count, node_count)[0])
            else:
                nearest = find_nearest(np.asarray(queries), np.asarray(keys), count)[1]
                candidates.append(members[nearest].reshape(len(rows), -1))
        return candidates

    def compute_topic_dots(self, columns: np.ndarray) -> np.ndarray:
        """Return the dot products of the topics, with shape (profiles, *columns.shape)."""
        bounds = np.arange(0, self.topics.shape[1] + 1, TOPIC_DIMENSION)
        return pairs.compute_dense_dots(self.topics, self.features.topics, bounds, np.arange(len(columns)), columns)

    def compute_cosines(self, columns: np.ndarray) -> list[np.ndarray]:
        """Return for each profile the cosines of the source's and its neighbourhood's rows with the candidate's."""
        return [
            _compute_dots(left, right, columns, profile.node_rows.shape[1])
            for profile, keys, *queries in zip(
                self.features.profiles, self.features.keys, self.node_rows, self.neighbourhood_rows, strict=True
            )
            for left, right in product(queries, keys)
        ]


def _build_keys(node_rows: Matrix, is_member: np.ndarray) -> Rows:
    if not isinstance(node_rows, sp.csr_array):
        return node_rows[is_member]
    postings = mask_matrix(node_rows.T.tocsr(), np.ones(node_rows.shape[1], bool), is_member)
    return as_csr(pairs.prune_rows(postings, MAX_ROW_ENTRIES))


def _to_rows(matrix: Matrix) -> Rows:
    return matrix if isinstance(matrix, np.ndarray) else as_csr(matrix)


def _take_rows(matrix: Rows, rows: np.ndarray) -> Rows:
    return matrix[rows] * (rows != NONE)[:, None] if isinstance(matrix, np.ndarray) else pairs.take_rows(matrix, rows)


def _compute_dots(left: Rows, right: Rows, columns: np.ndarray, column_count: int) -> np.ndarray:
    rows = np.arange(len(columns))
    if isinstance(left, Csr) and isinstance(right, Csr):
        return pairs.compute_sparse_dots(left, right, rows, columns, column_count)
    return pairs.compute_dense_dots(np.asarray(left), np.asarray(right), np.array([0, column_count]), rows, columns)[0]
