"""Model construction. The default preset is initialized from the channels' PCA, and the paper preset at random."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import (
    centre_and_normalize,
    centre_block_inplace,
    compute_mean_direction,
    concatenate_columns,
    gather_rows,
    map_rows,
    sample_rows_evenly,
)
from nrl_fast.linalg.subspaces import compute_top_components
from nrl_fast.models.danrl.autoencoder import DualAutoencoder, LossWeights
from nrl_fast.models.danrl.channels import Channels
from nrl_fast.models.danrl.filters import COLUMN_BLOCK_SIZE
from nrl_fast.models.danrl.geometry import add_geometric_neighbours
from nrl_fast.models.danrl.pairs import compute_attribute_affinity, has_nonnegative_dot
from nrl_fast.models.danrl.training import TrainingSetup
from nrl_fast.models.nn.graph import AttentionDiffusion, GraphEncoder
from nrl_fast.models.nn.layers import (
    Bias,
    ColumnSlice,
    EdgeDecoder,
    Fusion,
    Layer,
    Linear,
    Lookup,
    Relu,
    Sequential,
    Sum,
    init_weights,
)
from nrl_fast.models.tuning.views import PCA_SAMPLE_SIZE
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, persist

_THETAS = (0.4, 0.3, 0.2, 0.1)  # of 0 to 3 hops (eq. 8)
_ATTENUATION_THRESHOLD = 0.45  # below this structure weight, its contribution to the trained columns is attenuated
_BRANCH_DIMENSION = 32
_BRANCH_RATE_MULTIPLIER = 0.1  # at the full rate the non-linear branch overfits the sampled pairs
_DECODER_RATE_MULTIPLIER = 0.03  # at the full rate the decoder adapts to any vectors, and stops constraining them
_DEFAULT_LOSS_WEIGHTS = LossWeights(
    pairs=1, neighbour_fraction=0.5, edges=0.02, attributes=0.05, consistency=0.01, difference=0.01
)
_PAPER_LOSS_WEIGHTS = LossWeights(
    pairs=4, neighbour_fraction=0.75, edges=0.05, attributes=2, consistency=1, difference=0.1
)


def _reduce_channels(
    channels: Channels, dimension: int, structure_fraction: float
) -> tuple[RowPartitionedMatrix, RowPartitionedMatrix]:
    """Return both channels concatenated (nodes x 2 `dimension`), and the unfiltered attributes (nodes x `dimension`).

    Each channel is projected on its `dimension` principal components, and the structure has `structure_fraction` of the
    squared norm. The unfiltered attributes are projected on the components of the filtered ones.
    """
    filtered, unfiltered_views, structure, _ = channels
    column_counts = [unfiltered.shape[1] for unfiltered in unfiltered_views]

    def concatenate_leading(structure: np.ndarray, *views: np.ndarray) -> np.ndarray:
        """Concatenate the leading columns of `views`, padded with zeros to at least `dimension` columns."""
        padding = np.zeros((len(structure), max(0, dimension - sum(column_counts))), np.float32)
        return np.hstack([*(view[:, :count] for view, count in zip(views, column_counts, strict=True)), padding])

    samples = [sample_rows_evenly(matrix, PCA_SAMPLE_SIZE) for matrix in (structure, *filtered)]
    mean = compute_mean_direction(concatenate_leading(*samples))
    components = compute_top_components(centre_block_inplace(concatenate_leading(*samples), mean=mean), dimension)
    structure_components = compute_top_components(samples[0], dimension)

    def project_channels(*rows: np.ndarray) -> np.ndarray:
        left = normalize_rows_inplace(centre_block_inplace(concatenate_leading(*rows), mean=mean) @ components)
        right = normalize_rows_inplace(rows[0] @ structure_components)
        return np.hstack([(1 - structure_fraction) ** 0.5 * left, structure_fraction**0.5 * right])

    unfiltered = map_rows(
        lambda *rows: normalize_rows_inplace(concatenate_leading(*rows) @ components),
        structure,
        *unfiltered_views,
        dtype=BFLOAT16,
    )
    return persist(map_rows(project_channels, structure, *filtered, dtype=BFLOAT16)), persist(unfiltered)


def build_default_setup(
    channels: Channels, dimension: int, damping_factor: float, rng: np.random.Generator
) -> TrainingSetup:
    """Initialize the encoders as the channels' joint PCA, each plus a non-linear branch whose output starts at 0."""
    weight = channels.structure_weight
    # A much weaker structure channel degrades clustering, so it is attenuated here, though not in
    # `append_input_components`.
    joint, unfiltered = _reduce_channels(channels, dimension, weight * min(1, weight / _ATTENUATION_THRESHOLD) ** 4)
    components = compute_top_components(sample_rows_evenly(joint, PCA_SAMPLE_SIZE), dimension)
    initial_vectors = persist(map_rows(lambda rows: normalize_rows_inplace(rows @ components), joint, dtype=BFLOAT16))
    joint = add_geometric_neighbours(joint, components, rng)

    encoders: list[Layer] = []
    for columns, is_used in ((slice(dimension), weight < 1), (slice(dimension, None), weight > 0)):
        if is_used:
            branch = _build_mlp(
                init_weights(dimension, _BRANCH_DIMENSION, rng),
                np.zeros((_BRANCH_DIMENSION, dimension)),
                _BRANCH_RATE_MULTIPLIER,
            )
            # The factor 2 offsets the initial fusion weights of 0.5.
            encoders.append(Sequential(ColumnSlice(columns), Sum(Linear(2 * components[columns]), branch)))
    # The damping factor measures how well the edges agree with the attributes, so it scales both edge terms.
    loss_weights = replace(
        _DEFAULT_LOSS_WEIGHTS,
        neighbour_fraction=damping_factor * _DEFAULT_LOSS_WEIGHTS.neighbour_fraction,
        edges=damping_factor * _DEFAULT_LOSS_WEIGHTS.edges,
    )
    fusion, decoder = Fusion(dimension, rng, _BRANCH_RATE_MULTIPLIER), Linear(components.T, _DECODER_RATE_MULTIPLIER)
    model = DualAutoencoder(encoders, fusion, decoder, EdgeDecoder(dimension), loss_weights)
    return TrainingSetup(model, joint, joint, initial_vectors, partial(has_nonnegative_dot, unfiltered))


def build_paper_setup(
    channels: Channels,
    attributes: Attributes,
    edges: sp.csr_array,
    graph: sp.csr_array,
    dimension: int,
    rng: np.random.Generator,
) -> TrainingSetup:
    """Initialize two-layer encoders and a decoder at random, with learned attention over the adjacency rows.

    `graph` is the symmetric normalization of `edges` + I.
    """
    views, _, structure, weight = channels
    filtered = gather_rows(centre_and_normalize(concatenate_columns(views)) if views else structure, slice(None))
    node_count, input_count = filtered.shape

    def build_affine(input_count: int, output_count: int) -> Layer:
        """Return the affine map of eq. 1-2, without the activation."""
        return Sequential(Linear(init_weights(input_count, output_count, rng)), Bias(output_count))

    encoders: list[Layer] = []
    graph_encoder = None
    if weight < 1:
        encoders.append(
            Sequential(
                Lookup(filtered), build_affine(input_count, dimension), Relu(), build_affine(dimension, dimension)
            )
        )
    if weight > 0:
        table = init_weights(node_count, COLUMN_BLOCK_SIZE, rng) * (node_count / graph.nnz) ** 0.5
        graph_encoder = GraphEncoder(edges, table, AttentionDiffusion(graph, COLUMN_BLOCK_SIZE, _THETAS, rng))
        encoders.append(
            Sequential(graph_encoder, Bias(COLUMN_BLOCK_SIZE), Relu(), build_affine(COLUMN_BLOCK_SIZE, dimension))
        )
    decoder = Sequential(build_affine(dimension, dimension), Relu(), build_affine(dimension, input_count))
    model = DualAutoencoder(
        encoders, Fusion(dimension, rng, weight=weight), decoder, EdgeDecoder(dimension), _PAPER_LOSS_WEIGHTS
    )
    return TrainingSetup(
        model,
        np.arange(node_count),
        filtered,
        filtered,
        partial(compute_attribute_affinity, attributes),
        is_paper_preset=True,
        graph_encoder=graph_encoder,
    )


def _build_mlp(first: np.ndarray, second: np.ndarray, rate_multiplier: float) -> Layer:
    return Sequential(Linear(first, rate_multiplier), Relu(), Linear(second, rate_multiplier))
