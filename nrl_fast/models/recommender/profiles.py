"""Profiles: each source of side information as a row per node, and as a row per neighbourhood."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.products import compute_svd_basis, project
from nrl_fast.kernels.rows import as_table
from nrl_fast.linalg.diffusion import diffuse, normalize_adjacency
from nrl_fast.linalg.pairs import multiply_and_prune
from nrl_fast.linalg.products import multiply, scale_sparse
from nrl_fast.linalg.rowwise import centre_and_normalize
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.models.recommender.graph import Graph, mask_matrix, to_binary
from nrl_fast.runtime.partitioned import gather

type Matrix = sp.csr_array | np.ndarray

TOPIC_DIMENSION = 64
_DAMPING_FACTOR = 0.9  # of the topics' diffusion
MAX_NEIGHBOURHOOD_WORDS = 128


class Profile(NamedTuple):
    """One source of side information. Rows have unit L2 norm or are zero."""

    node_rows: Matrix
    neighbourhood_rows: Matrix  # the weighted sum of the rows of the node and its neighbours
    basis: np.ndarray  # columns x TOPIC_DIMENSION


def build_side_matrices(graph: Graph) -> list[Matrix]:
    """Return the L2-normalized sparse attributes and dense attributes, if any, then a matrix per side relation."""
    attribute_matrices = [graph.attributes.sparse.copy(), as_table(graph.attributes.dense.copy()).array]
    relations = [_build_relation_matrix(graph, relation) for relation in graph.relations]
    return [_normalize_rows_inplace(matrix) for matrix in attribute_matrices if matrix.shape[1]] + relations


def _build_relation_matrix(graph: Graph, relation: sp.csr_array) -> Matrix:
    """Return the symmetrized `relation` with IDF-weighted columns and L2-normalized rows."""
    is_endpoint = graph.sources | graph.candidates
    links = mask_matrix(
        compress_edge_weights(relation.maximum(relation.T)), is_endpoint, np.ones(graph.node_count, bool)
    )
    idf = np.log1p(graph.node_count / np.bincount(links.indices, minlength=graph.node_count).clip(1), dtype=np.float32)
    return _normalize_rows_inplace(scale_sparse(links, None, idf))


def fit_topic_bases(graph: Graph, rng: np.random.Generator) -> list[np.ndarray]:
    return [
        compute_svd_basis(Attributes.from_matrix(matrix), TOPIC_DIMENSION, rng) for matrix in build_side_matrices(graph)
    ]


def refit_bases(bases: list[np.ndarray], graph: Graph, fold: Graph, rng: np.random.Generator) -> list[np.ndarray]:
    """Return `graph`'s `bases`, fitted again for each relation that lost pairs in `fold`: a basis encodes its pairs."""
    bases, offset = bases.copy(), len(bases) - len(graph.relations)
    for index, (full_relation, relation) in enumerate(zip(graph.relations, fold.relations, strict=True)):
        if relation.nnz < full_relation.nnz:
            bases[offset + index] = compute_svd_basis(
                Attributes.from_matrix(_build_relation_matrix(fold, relation)), TOPIC_DIMENSION, rng
            )
    return bases


def build_profiles_and_topics(graph: Graph, bases: list[np.ndarray]) -> tuple[list[Profile], list[np.ndarray]]:
    """Return a profile for each of `bases`, and its topics (nodes x TOPIC_DIMENSION) diffused over the edges."""
    if not bases:
        return [], []
    propagation, profiles, topics = normalize_adjacency(to_binary(graph.edges.maximum(graph.edges.T))), [], []
    for node_rows, basis in zip(build_side_matrices(graph), bases, strict=True):
        basis = np.pad(
            basis, ((0, node_rows.shape[1] - len(basis)), (0, 0))
        )  # a relation has a column for each new node
        profiles.append(Profile(node_rows, aggregate_neighbourhoods(propagation, node_rows), basis))
        topics.append(
            centre_and_normalize(
                diffuse(
                    propagation,
                    centre_and_normalize(gather(project(Attributes.from_matrix(node_rows), basis))),
                    _DAMPING_FACTOR,
                )
            )
        )
    return profiles, topics


def aggregate_neighbourhoods(propagation: sp.csr_array, node_rows: Matrix) -> Matrix:
    """Return `propagation @ node_rows` with L2-normalized rows, which are pruned if sparse."""
    if isinstance(node_rows, np.ndarray):
        return _normalize_rows_inplace(multiply(propagation, node_rows))
    return _normalize_rows_inplace(multiply_and_prune(propagation, node_rows, MAX_NEIGHBOURHOOD_WORDS))


def _normalize_rows_inplace(matrix: Matrix) -> Matrix:
    Attributes.from_matrix(matrix).rescale_rows_inplace(1.0)
    return matrix
