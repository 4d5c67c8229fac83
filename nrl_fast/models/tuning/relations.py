"""Selects each relation's weight by how well the rest of the network predicts a held-out sample of its edges."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.products import compute_svd_basis, project
from nrl_fast.data.network import Network
from nrl_fast.data.relations import filter_edges
from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.diffusion import build_transition_matrix, diffuse, normalize_adjacency
from nrl_fast.linalg.graphs import store_graph, take_rows, take_transposed_rows
from nrl_fast.linalg.rows import scale_rows_inplace
from nrl_fast.linalg.rowwise import centre_and_normalize, compute_squared_norms, concatenate_columns, gather_rows
from nrl_fast.linalg.spectral import compute_spectral_embedding
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.models.tuning.correlation import CorrelationTest, compute_confidence, compute_small_sample_prior
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import Option, option
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, persist

_HELD_OUT_FRACTION, _MAX_HELD_OUT_EDGES = 0.15, 5000  # per relation
# A low-dimensional probe embedding is enough to separate signal from noise.
_PROBE_DIMENSION, _PROBE_ITERATIONS, _PROBE_DAMPING_FACTOR = 32, 6, 0.75
_MAX_PROBE_DEGREE = 10  # edges of one relation per node; more would only slow the probe embedding
_FULL_WEIGHT_RATIO = 0.5  # a relation with this fraction of the highest correlation has weight 1
_MIN_RELATION_WEIGHT = 0.001  # above 0, so that nodes with no other edges are still embedded
_WEIGHT_POWER = 0.5  # exponent of the edge weights within a relation


def create_relation_weights_option() -> Any:
    help = "A relation's weight, in place of the one chosen from the data; may be repeated. In Python, a dictionary."
    return option(object, None, help, metavar="NAME=X", multiple=True)


def apply_relation_weights(
    network: Network, attributes: RowPartitionedMatrix[Attributes], overrides: Any, rng: np.random.Generator
) -> tuple[Network, dict[str, float]]:
    """Return `network` with the weighted sum of its relations as adjacency, and each weight by name.

    A weight comes from `overrides`, else from the relation, else from a held-out test. A network with fewer than two
    relations is returned unchanged, with no entries.
    """
    relations, names = network.relations, [relation.name for relation in network.relations]
    weights = {relation.name: relation.weight for relation in relations if relation.weight is not None}
    weights |= _parse_relation_weights(overrides, network)
    if len(relations) < 2:
        return network, {}
    matrices = [compress_edge_weights(relation.edges.tocsr(), _WEIGHT_POWER).tocoo() for relation in relations]
    if len(weights) < len(relations):
        weights = dict(zip(names, _select_weights(matrices, attributes, rng), strict=True)) | weights
    is_directed = [network.directed and relation.directed for relation in relations]
    adjacency = _merge_relations(matrices, [weights[name] for name in names], is_directed)
    return network._replace_unchecked(adjacency=store_graph(adjacency)), {name: weights[name] for name in names}


def format_relation_weights(weights: dict[str, float]) -> dict[str, float]:
    """Return `weights` under their keys in `choices_`."""
    return {f"relation {name}": weight for name, weight in weights.items()}


def build_new_node_edges(network: Network, new_nodes: np.ndarray, relation_weights: dict[str, float]) -> sp.csr_array:
    """Return the undirected edges of `new_nodes`, of shape (len(`new_nodes`), nodes).

    With several relations, a node's weights in each one average that relation's weight in `relation_weights`, or 1.
    """
    if len(network.relations) < 2:
        edges = take_rows(network.adjacency, new_nodes)
        return edges.maximum(take_transposed_rows(network.adjacency, new_nodes)) if network.directed else edges
    total = sp.csr_array((len(new_nodes), len(network.ids)), dtype=np.float32)
    for relation in network.relations:
        edges = build_transition_matrix(
            _merge_relations([relation.edges], [1.0], [False])[new_nodes].power(_WEIGHT_POWER)
        )
        total += scale_rows_inplace(edges, relation_weights.get(relation.name, 1.0) * np.diff(edges.indptr))
    return total


def _parse_relation_weights(overrides: Any, network: Network) -> dict[str, float]:
    """Return validated weights by relation name, from a mapping or from the command line's NAME=X strings."""
    if isinstance(overrides, Mapping):
        pairs = list(overrides.items())
    else:
        pairs = [str(text).rpartition("=")[::2] for text in overrides or ()]
    names, weights = [relation.name for relation in network.relations], {}
    for name, value in pairs:
        if name not in names:
            hint = f"The relations are {', '.join(names[:20])}" if names else "The network has no named relations"
            raise InputError(f"There is no relation {name!r} to weigh ({get_flag('relation_weights')} NAME=X). {hint}.")
        with suppress(ValueError, TypeError):
            value = float(value)
        weights[name] = Option(float, None, "", within=(0, 10**6)).check("relation_weights", value)
    return weights


def _merge_relations(matrices: list[sp.coo_array], weights: list[float], directed: list[bool]) -> sp.csr_array:
    """Return the weighted sum of `matrices`, adding the transpose of each one that is not `directed`."""
    sources, targets, values = [], [], []
    for matrix, weight, is_directed in zip(matrices, weights, directed, strict=True):
        sources += [matrix.row] if is_directed else [matrix.row, matrix.col]
        targets += [matrix.col] if is_directed else [matrix.col, matrix.row]
        values += [np.float32(weight) * matrix.data] * (1 if is_directed else 2)
    shape = matrices[0].shape
    merged = sp.csr_array((np.concatenate(values), (np.concatenate(sources), np.concatenate(targets))), shape)
    merged.eliminate_zeros()
    return merged


def _select_weights(
    matrices: list[sp.coo_array], attributes: RowPartitionedMatrix[Attributes], rng: np.random.Generator
) -> list[float]:
    """Estimate from equal weights. If a weak relation degraded the probe embedding, repeat from that estimate."""
    weights = _estimate_weights(matrices, [1.0] * len(matrices), attributes, rng)
    return weights if min(weights) > _FULL_WEIGHT_RATIO else _estimate_weights(matrices, weights, attributes, rng)


def _estimate_weights(
    matrices: list[sp.coo_array],
    weights: list[float],
    attributes: RowPartitionedMatrix[Attributes],
    rng: np.random.Generator,
) -> list[float]:
    """Return a weight for each relation, from the canonical correlation between the endpoints of its held-out edges.

    The endpoints are embedded from the remaining edges at `weights`, which are returned if the test is inconclusive.
    """
    held_out = [
        rng.choice(matrix.nnz, min(int(_HELD_OUT_FRACTION * matrix.nnz), _MAX_HELD_OUT_EDGES), replace=False)
        for matrix in matrices
    ]
    training_matrices = [sp.coo_array((matrix.data.copy(), matrix.coords), matrix.shape) for matrix in matrices]
    for matrix, entries in zip(training_matrices, held_out, strict=True):
        matrix.data[entries] = 0
    training_matrices = [
        _sample_edges(matrix, _MAX_PROBE_DEGREE * matrix.shape[0], rng) for matrix in training_matrices
    ]
    edges = _merge_relations(training_matrices, weights, [False] * len(matrices))
    if not edges.nnz:
        return weights
    embedding = _compute_probe_embedding(store_graph(edges), attributes, rng)
    is_embedded = compute_squared_norms(embedding) > 0
    correlations, priors = np.zeros((2, len(matrices)))
    for index, (matrix, entries) in enumerate(zip(matrices, held_out, strict=True)):
        entries = entries[is_embedded[matrix.row[entries]] & is_embedded[matrix.col[entries]]]
        priors[index] = compute_small_sample_prior(len(entries))
        if priors[index] < 1:
            sources, targets = gather_rows(embedding, matrix.row[entries]), gather_rows(embedding, matrix.col[entries])
            test, shuffled = CorrelationTest(sources), rng.permutation(targets)
            correlation = max(test.score(targets) - test.score(shuffled), 0) ** 0.5
            correlations[index] = compute_confidence(test.compute_neighbour_z_score(targets, rng)) * correlation
    if not correlations.any():
        return weights
    estimates = np.minimum(correlations / (_FULL_WEIGHT_RATIO * correlations.max()), 1) ** 2
    return np.maximum(np.maximum(estimates, priors), _MIN_RELATION_WEIGHT).tolist()


def _sample_edges(matrix: sp.coo_array, max_count: int, rng: np.random.Generator) -> sp.coo_array:
    """Return `matrix`, or about `max_count` random entries of it with the same expected values if it has more."""
    if matrix.nnz <= max_count:
        return matrix
    return filter_edges(matrix, rng.random(matrix.nnz) < max_count / matrix.nnz) * np.float32(matrix.nnz / max_count)


def _compute_probe_embedding(
    edges: sp.csr_array, attributes: RowPartitionedMatrix[Attributes], rng: np.random.Generator
) -> RowPartitionedMatrix:
    """Return a spectral embedding of `edges`, concatenated with the diffused SVD of `attributes` if there are any."""
    spectral = compute_spectral_embedding(edges, _PROBE_DIMENSION, _PROBE_ITERATIONS, rng)
    if not attributes.shape[1]:
        return spectral
    reduced = centre_and_normalize(
        project(attributes, compute_svd_basis(attributes, _PROBE_DIMENSION, rng, iteration_count=2), BFLOAT16)
    )
    diffused = centre_and_normalize(diffuse(normalize_adjacency(edges), reduced, _PROBE_DAMPING_FACTOR))
    return persist(concatenate_columns([spectral, diffused]))
