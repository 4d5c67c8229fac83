"""The base class of the embedding methods: training on a cluster, continued training, and inference for new nodes."""

import copy
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nrl_fast.attributes.edge_statistics import add_nodes_with_rows
from nrl_fast.attributes.matrix import find_present_rows
from nrl_fast.attributes.pretrained import ChecksumMismatchError
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network
from nrl_fast.io.results.output import AnyPath
from nrl_fast.linalg.graphs import store_graph
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import compute_mean_direction, map_rows_inplace, normalize_row_blocks
from nrl_fast.linalg.subspaces import compute_top_components, solve_procrustes
from nrl_fast.models.base import Model
from nrl_fast.models.edges import find_connected_nodes
from nrl_fast.models.input_checksums import compute_input_checksums
from nrl_fast.models.metadata import build_inference_metadata, merge_resumed_metadata
from nrl_fast.models.schema import ModelState
from nrl_fast.models.training import TrainingInput, TrainingResult, check_converged, zero_other_rows
from nrl_fast.models.tuning.relations import build_new_node_edges
from nrl_fast.runtime import mapped
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import CLUSTER_ADVICE
from nrl_fast.runtime.partitioned import gather, map_vectors
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import open_thread_pool

if TYPE_CHECKING:
    from distributed import Client

_DIMENSIONS_BEFORE_PCA = 16  # that are trained for n_components=1
_CLIENT_BYTES_PER_NODE = 16  # on a cluster: masks, and the index of the ids
_CLIENT_BYTES_PER_MERGED_ENTRY = 48  # the calling process merges the relations of a network that has several


class _WarmStart(NamedTuple):
    vectors: np.ndarray  # of the previous model, stored or inferred, for each node of the new network
    known_rows: np.ndarray  # the nodes that the previous model was trained on


@dataclass(eq=False, repr=False, kw_only=True)
class EmbeddingModel(Model):
    """An estimator whose result is one vector per node, to be compared by cosine."""

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        resume: EmbeddingModel | None = None,
        allow_dropped_nodes: bool = False,
        client: Client | None = None,
        work_folder: AnyPath = ".",
        **read_options: Any,
    ) -> Self:
        """Train on a network, and return self.

        Parameters
        ----------
        X : Network, adjacency matrix, NetworkX graph, frame of edges, or path
        y : None
            Ignored.
        resume : fitted model of the same class and `n_components`, optional
            Training starts from its vectors and ends in its space. Its reading options are the defaults.
        allow_dropped_nodes : bool, default=False
            Accept a network that lacks most of the nodes of `resume`.
        client : distributed.Client, optional
            Train on its workers, which must all see the input files and `work_folder`.
        work_folder : path, default="."
            The directory for a cluster's scratch files.
        **read_options
            `text`, `features`, `nodes`, `directed` and the other keywords of `Network.read`.
        """
        if client is not None:
            from nrl_fast.runtime.cluster.start import attach_client

            with attach_client(client, work_folder, self.verbose):
                return self.fit(X, resume=resume, **read_options)
        resolved = self._resolve_params()
        state = resolved._fit_state(X, read_options, resume, allow_dropped_nodes, is_vectors_only=False)
        return self._finalize_fit(state, resolved.random_state)

    def _fit_embedding(self, network: Network, resume: EmbeddingModel | None, allow_dropped_nodes: bool) -> Embedding:
        """Return `fit(...).to_embedding()` without computing what only a model needs. `self` stays unfitted."""
        state = self._resolve_params()._fit_state(network, {}, resume, allow_dropped_nodes, is_vectors_only=True)
        return Embedding._build_unchecked(state.ids, state.vectors, state.run)

    def _fit_state(
        self,
        X: Any,
        read_options: dict[str, Any],
        resume: EmbeddingModel | None,
        allow_dropped_nodes: bool,
        is_vectors_only: bool,
    ) -> ModelState:
        """Read `X` and train on it. `self` is the result of `_resolve_params`."""
        if get_current_cluster() and resume is not None:
            raise InputError(
                f"Continued training ({get_flag('resume')}) holds the earlier vectors in memory, and takes no cluster."
            )
        warm_start, sentence_encoder = None, None
        network = (
            self._read_network(X, **read_options)
            if resume is None
            else resume._read_with_saved_options(X, read_options, same_files=True)
        )
        self._check_resources(network)
        if (adjacency := store_graph(network.adjacency)) is not network.adjacency:
            network = network._replace_unchecked(adjacency=adjacency)
        if resume is not None:
            self._check_resumable(resume, network, allow_dropped_nodes)
            location = self.get_params().get("encoder")
            if location != resume.get_params().get("encoder"):
                resume = resume._try_relocate_encoder(location)
            if (sentences := resume._state.encoder.sentences) and location == resume.get_params()["encoder"]:
                sentence_encoder = sentences.pretrained  # the same revision, even if the hub has a later one
            with open_thread_pool(self.n_jobs):
                warm_start = resume._build_warm_start(network)
        train = partial(self._train_vectors, warm_start)
        sentence_encoder = sentence_encoder or self._find_sentence_encoder()
        state = self._run_training(network, train, sentence_encoder, True, is_vectors_only)
        if resume is not None:
            state = state._replace(run=merge_resumed_metadata(state.run, state.ids, resume.to_embedding()))
        if state.encoder.columns and not is_vectors_only:
            with open_thread_pool(self.n_jobs):
                state = state._replace(input_checksums=compute_input_checksums(network, state.encoder.features))
        return state

    def infer(self, network: Network) -> Embedding:
        """Return the nodes of `network` that are new or whose text or features changed, in the model's space."""
        rows = self._find_nodes_to_infer(network)
        if not len(rows):
            raise InputError(
                f"There is no new node, and none has other text or features than in training: the model has a vector "
                f"for each id, such as {network.ids[0]!r}."
            )
        subset = network.subset(rows)
        return Embedding(
            subset.ids, self._infer_rows(network, rows)[rows], build_inference_metadata(subset, self._state.run)
        )

    def _check_cluster_support(self, network: Network) -> None:
        """Raise InputError if these parameters or this `network` require training in memory."""

    def _check_resources(self, network: Network) -> None:
        """Raise InputError unless training on `network` fits in memory, or on the current cluster."""
        if (cluster := get_current_cluster()) is None:
            self._require_memory(network, CLUSTER_ADVICE)
            return
        self._check_cluster_support(network)
        node_count, merged_count = len(network.ids), network.adjacency.nnz * (len(network.relations) > 1)
        client_bytes = _CLIENT_BYTES_PER_MERGED_ENTRY * merged_count + _CLIENT_BYTES_PER_NODE * node_count
        cluster.check_client_memory(f"Training on {node_count:,} nodes", client_bytes)

    def _train_vectors(self, warm_start: _WarmStart | None, training_input: TrainingInput) -> TrainingResult:
        """Call `_train`, align the vectors with `warm_start`, and zero those of nodes with no edge or attribute."""
        masks = find_present_rows(training_input.attributes), find_connected_nodes(training_input.network)
        training_input = replace(training_input, has_input=(has_input := map_vectors(np.logical_or, *masks)))
        if self.get_params()["n_components"] == 1:
            result = self._train_one_dimension(training_input)
        else:
            result = self._train(
                replace(training_input, initial_vectors=None if warm_start is None else warm_start.vectors)
            )
        vectors = result.vectors
        if result.edge_statistics:
            has_input = add_nodes_with_rows(has_input, result.edge_statistics)
        if warm_start is not None:
            check_converged(vectors)
            vectors = self._align_with_previous(gather(vectors), *warm_start)
        return replace(result, vectors=zero_other_rows(vectors, has_input))

    def _train_one_dimension(self, training_input: TrainingInput) -> TrainingResult:
        """Return the first principal component of wider vectors. A unit vector of one dimension is only a sign."""
        result = replace(self).set_params(n_components=_DIMENSIONS_BEFORE_PCA)._train(training_input)
        vectors = normalize_row_blocks(result.vectors)
        mean = compute_mean_direction(vectors)
        centred = map_rows_inplace(lambda rows: rows - mean, vectors)
        axis = compute_top_components(centred, 1)
        axis = np.copysign(np.float32(1), axis.flat[np.abs(axis).argmax()]) * axis  # an eigenvector's sign is arbitrary
        return replace(result, vectors=multiply(centred, axis))

    def _check_resumable(self, previous: EmbeddingModel, network: Network, allow_dropped_nodes: bool) -> None:
        """Raise InputError unless these parameters and `network` can continue the training of `previous`."""
        expected = type(previous).__name__, previous.embedding_.shape[1]
        actual = type(self).__name__, self.get_params()["n_components"]
        if expected != actual:
            raise InputError("Cannot resume {} of {} dimensions as {} of {}.".format(*expected, *actual))
        model_count, retained_count = (
            len(previous.ids_),
            np.count_nonzero(previous.to_embedding().find_rows(network.ids) >= 0),
        )
        if not retained_count:
            raise InputError(
                f"Cannot resume: the model's ids ({previous.ids_[:3]}) and the network's ({network.ids[:3]}) "
                "share none."
            )
        if previous._state.encoder.names and network.text is None and network.features is None:
            raise InputError("Cannot resume without the text or features that the model was trained on.")
        dropped = f"{model_count - retained_count:,} of the model's {model_count:,} nodes are not in this network"
        if 2 * retained_count < model_count and not allow_dropped_nodes:
            raise InputError(
                f"Cannot resume: {dropped}, and would be lost. Give the whole network, with its old and new edges. "
                f"To embed only new nodes, use `infer`. To drop the others, pass {get_flag('allow_dropped_nodes')} "
                "(allow_dropped_nodes=True)."
            )
        if retained_count < model_count:
            log.warning("%s and get no row.", dropped)

    def _build_warm_start(self, network: Network) -> _WarmStart:
        is_known = self.to_embedding().find_rows(network.ids) >= 0
        return _WarmStart(self._infer_rows(network, np.flatnonzero(~is_known)), np.flatnonzero(is_known))

    def _align_with_previous(self, vectors: np.ndarray, previous: np.ndarray, known_rows: np.ndarray) -> np.ndarray:
        """Return `vectors` times the orthogonal matrix that maps its `known_rows` closest to those of `previous`."""
        return multiply(
            vectors,
            solve_procrustes(normalize_rows_inplace(vectors[known_rows]), normalize_rows_inplace(previous[known_rows])),
        )

    def _try_relocate_encoder(self, location: str | None) -> Self:
        """Return a copy that reads its sentence encoder from `location` if the checksum matches, and otherwise self."""
        if location is not None and self._state.encoder.sentences:
            with suppress(ChecksumMismatchError):
                return copy.copy(self)._set_state(self._state.relocate_encoder(location)).set_params(encoder=location)
        return self

    def _compute_vectors(self, network: Network) -> np.ndarray:
        return self._infer_rows(network, self._find_nodes_to_infer(network))

    def _find_nodes_to_infer(self, network: Network) -> np.ndarray:
        """Return the rows of `network` whose id is new, or whose text or features differ from those of training."""
        model_rows, stored_checksums = self.to_embedding().find_rows(network.ids), self._state.input_checksums
        needs_inference, known_rows = model_rows < 0, np.flatnonzero(model_rows >= 0)
        encoder = self._state.encoder
        if len(known_rows) and encoder.columns and (network.text is not None or network.features is not None):
            if stored_checksums is None:
                log.info("This model predates input checksums, so known ids keep their vectors. Retrain or resume it.")
            else:
                checksums = compute_input_checksums(network, encoder.features)[known_rows]
                checksums[:, 0] *= bool(encoder.words or encoder.sentences)
                is_changed = (checksums != 0) & (
                    checksums != mapped.gather_rows(stored_checksums, model_rows[known_rows])
                )
                needs_inference[known_rows] = is_changed.any(axis=1)
        return np.flatnonzero(needs_inference)

    def _infer_rows(self, network: Network, rows: np.ndarray) -> np.ndarray:
        """Return a vector per node of `network`: inferred for `rows`, which include all new ids, else stored."""
        embedding = self.to_embedding()
        vectors = mapped.gather_rows(embedding.vectors, embedding.find_rows(network.ids).clip(0))
        if len(rows):
            with open_thread_pool(self.n_jobs) if self._state.encoder.sentences else nullcontext():
                attributes = self._state.encoder.transform(network.subset(rows), self.verbose)
            edges = build_new_node_edges(network, rows, self._state.relation_weights)
            vectors[rows] = self._state.inference.infer(attributes, edges, vectors, rows)
            if regression := self._state.profile_regression:
                vectors[rows] = regression.correct(network, rows, attributes, vectors, self._state.inference)
            zero_rows = rows[~vectors[rows].any(axis=1)]
            if len(zero_rows):
                message = "New nodes with no known edge or attribute get a vector of zeros: %d, such as %r."
                log.warning(message, len(zero_rows), network.ids[zero_rows[0]])
        return vectors
