"""The DANRL estimator: its parameters, their data-dependent defaults, and the training pipeline."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import find_present_rows
from nrl_fast.data.network import Network
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.models.base import create_encoder_option, define_estimator
from nrl_fast.models.danrl.channels import Channels, build_filtered_views, compare_channels, compute_structure_channel
from nrl_fast.models.danrl.filters import COLUMN_BLOCK_SIZE, LowPassFilter, estimate_largest_eigenvalue
from nrl_fast.models.danrl.geometry import estimate_distortion, sample_subgraph
from nrl_fast.models.danrl.output import append_input_components, scale_by_smoothness
from nrl_fast.models.danrl.presets import build_default_setup, build_paper_setup
from nrl_fast.models.danrl.training import train
from nrl_fast.models.embedding_model import EmbeddingModel
from nrl_fast.models.profiles.fusion import add_profiles
from nrl_fast.models.training import TrainingInput, TrainingResult
from nrl_fast.models.tuning.feature_groups import estimate_extra_group_count
from nrl_fast.models.tuning.hyperparameters import TuningResult, create_decay_option, select_hyperparameters
from nrl_fast.models.tuning.relations import create_relation_weights_option
from nrl_fast.models.tuning.views import Views
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import MAX_DIMENSIONS
from nrl_fast.runtime.options import option
from nrl_fast.runtime.partitioned import gather, persist

_TRAINED_COLUMNS = 40  # if n_components > COLUMN_BLOCK_SIZE; `append_input_components` fills the other columns
_DENSE_DEGREE = 20  # above this mean degree, one filter layer precedes the diffusion
_STRUCTURE_RANGE = (0.15, 0.85)  # link prediction needs some structure, and new nodes need some attributes


@define_estimator
class DANRL(EmbeddingModel):
    """Dual autoencoders, one over the edges and one over low-pass filtered attributes, fused into a vector per node.

    The filter is H = I - k L, for the normalised Laplacian L. The defaults sum its powers with geometric weights,
    and select `decay` and `structure_weight` from the data; `choices_` reports them.
    After "Attribute Network Representation Learning with Dual Autoencoders".

    {parameters}

    Examples
    --------
    >>> ring = [(node, (node + 1) % 30) for node in range(30)]
    >>> DANRL(random_state=0).fit_transform(ring).shape  # a row for each of `ids_`
    (30, 256)
    """

    method: ClassVar[str] = "danrl"

    preset: str = option(str, "default", "Tuned settings, or the published method.", choices=("default", "paper"))
    n_components: int = option(int, 256, "Dimensions of the vectors.", within=(1, MAX_DIMENSIONS))
    epochs: int = option(int, 8, "Epochs of 16 steps; 0 skips training.", paper=6, within=(0, 100_000))
    learning_rate: float = option(float, 0.008, "Adam's learning rate.", paper=1e-3, above=0)
    channels: str = option(str, "both", "The autoencoders to use.", choices=("both", "structure", "attribute"))
    structure_weight: float | None = option(
        float, None, "The structure channel's weight, if both are used. Default: from the data.", within=(0, 1)
    )
    decay: float | None = create_decay_option()
    relation_weights: Any = create_relation_weights_option()
    encoder: str | None = create_encoder_option()
    filter_layers: int | None = option(
        int, None, "Apply the filter this many times. Default: a weighted sum of all depths.", within=(0, 1000)
    )
    filter_k: float | None = option(
        float,
        None,
        "k in the filter I - k L; implies one depth. Default: 1 / L's largest eigenvalue.",
        above=0,
        within=(0, 1),
    )

    def _estimate_peak_bytes(self, network: Network) -> int:
        attribute_dimension = self._get_attribute_dimension()
        bfloat16_count = (
            max(3 * attribute_dimension, attribute_dimension + 2 * self.n_components) + 4 * COLUMN_BLOCK_SIZE
        )
        bfloat16_count += (attribute_dimension + COLUMN_BLOCK_SIZE) * estimate_extra_group_count(network, self.encoder)
        if self.preset == "paper":  # a weight row per node, 3 epochs of pairs, full-graph encoding
            bfloat16_count += 2 * (12 * self.n_components + 8 * attribute_dimension + 12 * COLUMN_BLOCK_SIZE)
        return 2 * bfloat16_count * len(network.ids) + 24 * network.adjacency.nnz

    def _train(self, task: TrainingInput) -> TrainingResult:
        self._check_inputs(task)
        attributes, rng = task.attributes, task.rng
        plan = select_hyperparameters(task.network, attributes, task.columns, self.decay, self.relation_weights, rng)
        if self.channels == "structure" or self.structure_weight == 1:
            plan.configs.clear()
        subgraph_nodes, subgraph = sample_subgraph(plan.edges, plan.normalized_adjacency, rng)
        k = self.filter_k or 1 / max(estimate_largest_eigenvalue(subgraph, rng), 1)
        build_filter = partial(self._build_filter, plan.normalized_adjacency, k)
        views, unfiltered = build_filtered_views(
            plan, build_filter, self._get_attribute_dimension(), self.preset != "paper", rng
        )
        weight, damping_factor = (
            self._select_structure_weight(plan, views),
            views.dominant_config.damping_factor if plan.configs else plan.spectral_damping_factor,
        )
        basis, layers = views.stack_bases(attributes.shape[1]), build_filter(damping_factor).layers
        filter_params = {"decay": damping_factor} if layers is None else {"filter_layers": layers}
        choices = (
            filter_params
            | {"filter_k": k, "structure_weight": weight}
            | views.get_selected_params()
            | plan.get_selected_params()
        )

        channels = Channels(views.matrices, unfiltered, compute_structure_channel(plan, rng), weight)
        if self.preset == "paper":
            setup = build_paper_setup(
                channels, gather(attributes), plan.edges, plan.normalized_adjacency, self.n_components, rng
            )
        else:
            # Without appended input components, a classifier needs both channels in the trained columns.
            trained_channels, has_components = channels, self._get_trained_dimension() < self.n_components
            if has_components and self.structure_weight is None and 0 < weight < 1 and plan.has_signal:
                trained_channels = channels._replace(structure_weight=compare_channels(channels, views.dominant_config))
                choices["trained_structure_weight"] = trained_channels.structure_weight
            setup = build_default_setup(trained_channels, self._get_trained_dimension(), damping_factor, rng)
            del trained_channels
        train(setup, plan.edges, self.epochs, self.learning_rate, rng, self.verbose)
        trained = setup.encode_all()
        del setup
        if self.preset != "paper":
            trained = scale_by_smoothness(trained, build_filter(damping_factor), rng)
        vectors = persist(append_input_components(trained, channels, plan.edges, self.n_components))
        choices |= {"epochs": self.epochs, "distortion": estimate_distortion(subgraph_nodes, subgraph, vectors, rng)}
        result = TrainingResult(
            vectors,
            basis,
            damping_factor,
            choices,
            weight_exponent=plan.weight_power,
            relation_weights=plan.weight_of_relation,
        )
        del views, unfiltered, channels, trained
        return result if self.preset == "paper" else add_profiles(result, plan, task)

    def _check_cluster_support(self, network: Network) -> None:
        if self.preset == "paper":
            raise InputError("DANRL's paper preset processes the whole graph in each step, so it runs only in memory.")

    def _check_inputs(self, task: TrainingInput) -> None:
        has_attributes = find_present_rows(task.attributes).any()
        if self.channels == "attribute" and not has_attributes:
            raise InputError(
                f"channels='attribute' requires node attributes: pass {get_flag('text')} or {get_flag('features')}."
            )
        if not task.network.n_edges and (self.channels == "structure" or not has_attributes):
            raise InputError("The network has no edges, and no attributes are in use: there is nothing to learn.")

    def _select_structure_weight(self, plan: TuningResult, views: Views) -> float:
        """Return the structure channel's fraction of the squared norm, from `plan` unless a parameter sets it."""
        if not plan.configs:
            return 1.0
        if self.channels == "attribute" or not plan.edges.nnz:
            return 0.0
        if self.structure_weight is not None:
            return self.structure_weight
        # Clusters can follow only one channel. If the attributes are informative but independent of the edges, `linked`
        # is near 0 and the attributes get all the weight.
        return float(np.clip(plan.structure_weight, *_STRUCTURE_RANGE)) * (
            views.dominant_config.edge_confidence if plan.has_signal else 1
        )

    def _build_filter(self, graph: sp.csr_array, k: float, damping_factor: float) -> LowPassFilter:
        """Return a filter of fixed depth if `preset`, `filter_layers` or `filter_k` requires one; else diffusion."""
        layers = self.filter_layers
        if layers is None and (self.preset == "paper" or self.filter_k):
            layers = min(
                round(math.log(2) * damping_factor / (1 - damping_factor) / k), 1000
            )  # same half-gain frequency
        # On a dense graph, diffusion mostly retains the node's own noise, so one filter layer precedes it.
        density = max(0.0, 1 - _DENSE_DEGREE * graph.shape[0] / graph.nnz)
        return LowPassFilter(graph, damping_factor, k, layers, prefilter_k=k * damping_factor * density)

    def _align_with_previous(self, vectors: np.ndarray, start: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Return the mean of the aligned `vectors` and `start`, since training has no warm start.

        Rows are L2-normalized unless they have a single column.
        """
        vectors = super()._align_with_previous(vectors, start, shared)
        vectors += start
        return normalize_rows_inplace(vectors) if vectors.shape[1] > 1 else vectors / 2

    def _get_trained_dimension(self) -> int:
        return (
            self.n_components if self.preset == "paper" or self.n_components <= COLUMN_BLOCK_SIZE else _TRAINED_COLUMNS
        )

    def _get_attribute_dimension(self) -> int:
        """Return the smallest positive multiple of COLUMN_BLOCK_SIZE that covers the untrained columns."""
        return COLUMN_BLOCK_SIZE * max(1, math.ceil((self.n_components - _TRAINED_COLUMNS) / COLUMN_BLOCK_SIZE))
