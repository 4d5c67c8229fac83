"""The base class of all estimators: parameters, input, the training pipeline and the model file."""

import inspect
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.data.run import compute_embedding_space_id
from nrl_fast.io.networks.objects import is_frame
from nrl_fast.io.networks.read import read_network
from nrl_fast.io.results.output import AnyPath, write_atomically
from nrl_fast.io.results.saved_options import apply_saved_options, is_bipartite
from nrl_fast.io.results.vectors import write_vectors
from nrl_fast.models.estimator_mixin import EstimatorMixin, is_random_source, to_seed
from nrl_fast.models.inference import InductiveEncoder, RegressionSample
from nrl_fast.models.metadata import build_run_metadata, extract_term_weights
from nrl_fast.models.methods import load_model
from nrl_fast.models.profiles.inference import ProfileRegression
from nrl_fast.models.schema import ModelState, NodeTermWeights, write_model
from nrl_fast.models.training import TrainingInput, TrainingResult, check_converged
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.limits import KERNEL_ADDRESS_BYTES, estimate_thread_address_bytes, require_memory
from nrl_fast.runtime.options import Option, format_parameters_section, get_options, option, resolve_options
from nrl_fast.runtime.partitioned import scatter, to_memmap
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import count_threads, open_thread_pool

_SPACE_ID_ROWS = 4096  # a change to any input changes nearly every row


@dataclass(eq=False, repr=False, kw_only=True)
class Model(EstimatorMixin):
    """An estimator. Declare a subclass with `@estimator`, and its parameters with `option`.

    Attributes
    ----------
    ids_ : sequence of str
        The id of each node of the training network.
    embedding_ : ndarray of shape (n_nodes, n_dimensions)
        One float32 vector for each of `ids_`.
    choices_ : dict of str to float
        The hyperparameters that were selected from the data, and diagnostics.
    """

    method: ClassVar[str]  # its name on the command line and in the model file
    reads_attributes: ClassVar[bool] = True

    random_state: int | None = option(
        int, None, "Seed. With one thread, results repeat bit for bit.", within=(0, math.inf)
    )
    n_jobs: int = option(int, -1, "Threads; -1 is every usable core.", within=(-math.inf, 1024))
    verbose: bool = option(bool, False, "Show a progress bar on a terminal.")

    @classmethod
    def get_options(cls) -> dict[str, Option]:
        """Return the parameters by name: the method's own first, then those of this class."""
        specs = get_options(cls)
        return {name: specs[name] for name in sorted(specs, key=get_options(Model).__contains__)}

    def fit(self, X: Any, y: None = None, **read_options: Any) -> Self:
        """Train on the network `X`, and return self. `y` is ignored."""
        raise NotImplementedError

    def infer(self, network: Network) -> Embedding:
        """Return the vectors of the nodes of `network` that are new, or whose text or features changed."""
        raise NotImplementedError

    def _train(self, training_input: TrainingInput) -> TrainingResult:
        """Train the method. `self` is the result of `_resolve_params`."""
        raise NotImplementedError

    def _estimate_peak_bytes(self, network: Network) -> int:
        """Estimate the peak bytes of training on `network` in memory."""
        raise NotImplementedError

    def _compute_vectors(self, network: Network) -> np.ndarray:
        """Return a vector for each node of `network`, in the space of the fitted model."""
        raise NotImplementedError

    def fit_transform(self, X: Any, y: None = None, **read_options: Any) -> np.ndarray:
        """Call `fit`, and return a copy of `embedding_`, which the next step of a pipeline may overwrite."""
        return self._format_output(self.fit(X, **read_options).embedding_.copy(), self.ids_)

    def transform(self, X: Any = None, **read_options: Any) -> np.ndarray:
        """Return a vector for each input node, without changing the model.

        Parameters
        ----------
        X : Network, list of str, or any input of `fit`
            Texts or feature rows with neither ids nor edges are all new nodes.
        **read_options
            As in `fit`. The options of training are the defaults.

        Returns
        -------
        ndarray of shape (n_input_nodes, n_dimensions)
            An inferred vector if the node's id is new or its text or features changed, and otherwise the stored one.
        """
        if isinstance(X, list | tuple) and all(isinstance(item, str) for item in X):
            X, read_options = None, {**read_options, "text": X}
        network = self._read_with_saved_options(X, {"require_shared_ids": False, **read_options}, same_files=False)
        return self._format_output(self._compute_vectors(network), network.ids)

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        """Return vectors of shape (len(texts), n_dimensions). Raise InputError for a text with no known word."""
        can_embed = self.can_embed_texts(texts)
        if not can_embed.all():
            raise InputError(f"This {type(self).__name__} model knows no word of {texts[can_embed.argmin()]!r}.")
        return self._compute_vectors(self._read_network(None, text=texts, require_shared_ids=False))

    def can_embed_texts(self, texts: list[str]) -> np.ndarray:
        """Return a mask of the `texts` that contain a known word, or that a sentence encoder reads."""
        return self.get_attribute_encoder().transform(self._read_network(None, text=texts)).present

    def get_attribute_encoder(self) -> AttributeEncoder:
        """Return the vocabulary and feature scales that were fitted in training."""
        return self._require_fitted()._state.encoder

    def get_node_terms(self) -> NodeTermWeights | None:
        """Return each node's words and categories with their weights, or None if the nodes have none."""
        return self._require_fitted()._state.term_weights

    def to_embedding(self) -> Embedding:
        """Return the vectors with their ids, to search, plot, save or export."""
        return self._require_fitted()._embedding

    def save(self, path: AnyPath, *, vectors: AnyPath | None = None) -> None:
        """Write the fitted model to `path`. With `vectors`, also write the embedding there, replacing both together."""
        # A RandomState is saved as the seed that was drawn from it, and a path or NumPy number as a plain value.
        resolved = resolve_options(replace(self._require_fitted(), **getattr(self, "_drawn_params", {})))
        params = {name: None if value is None else resolved[name] for name, value in self.get_params().items()}
        write = partial(write_model, method=self.method, parameters=params, state=self._state)
        if vectors is not None:
            write_vectors(vectors, self.to_embedding(), (path, write))
            return
        with write_atomically(path) as file:
            write(file)

    @classmethod
    def load(cls, path: AnyPath, *, encoder: AnyPath | None = None) -> Self:
        """Call `load_model`, and raise InputError unless the file holds a model of this class."""
        model = load_model(path, encoder=encoder)
        if not isinstance(model, cls):
            raise InputError(f"{path} holds a model of {type(model).__name__}, not of {cls.__name__}.")
        return model

    def _resolve_params(self) -> Self:
        """Return a copy with validated parameters, the preset's defaults for None, and an integer or None as seed."""
        return replace(self, **resolve_options(replace(self, random_state=to_seed(self.random_state))))

    def _require_memory(self, network: Network, advice: str = "") -> None:
        reserved_bytes = KERNEL_ADDRESS_BYTES + estimate_thread_address_bytes(count_threads(self.n_jobs))
        require_memory(
            self._estimate_peak_bytes(network), f"Training on {len(network.ids):,} nodes", reserved_bytes, advice
        )

    def _find_sentence_encoder(self) -> Pretrained | None:
        name = self.get_params().get("encoder")
        return None if name is None else Pretrained.find(name)

    def _run_training(
        self,
        network: Network,
        train: Callable[[TrainingInput], TrainingResult],
        sentence_encoder: Pretrained | None,
        shares_columns: bool = False,
        is_vectors_only: bool = False,
    ) -> ModelState:
        """Encode the attributes of `network`, call `train`, and return the fitted state.

        `self` is the result of `_resolve_params`. With `shares_columns`, many node types share their dense columns.
        With `is_vectors_only`, the state can neither embed new nodes nor list a node's words.
        """
        rng = np.random.default_rng(self.random_state)
        with open_thread_pool(self.n_jobs):
            encoder, attributes = AttributeEncoder.fit(network, sentence_encoder, self.verbose, shares_columns)
            attributes = scatter(attributes)
            sample = RegressionSample.from_attributes(attributes, encoder.columns, rng)
            training_input = TrainingInput(
                network, attributes, encoder.columns, rng, None, is_vectors_only=is_vectors_only
            )
            result = train(training_input)
            vectors, profile_regression = to_memmap(result.vectors), None
            check_converged(matrix := scatter(vectors))
            basis = None if is_vectors_only else result.basis
            inference = InductiveEncoder.fit(matrix, sample, basis, result.decay, result.weight_exponent)
            if result.edge_statistics is not None and not is_vectors_only:
                profile_regression = ProfileRegression.fit(training_input, result, vectors, inference)
        if result.selected_params:
            rounded = {name: float(f"{value:.3g}") for name, value in result.selected_params.items()}  # 1000, not 1e+03
            log.info("From the data: %s.", ", ".join(f"{name} {value:g}" for name, value in rounded.items()))
        metadata = build_run_metadata(network, compute_embedding_space_id(network.ids, vectors, _SPACE_ID_ROWS))
        term_weights = (
            None if is_vectors_only else result.term_weights or extract_term_weights(attributes, encoder.columns)
        )
        ids = network.ids if isinstance(network.ids, PackedIds) else list(network.ids)
        return ModelState(
            ids,
            vectors,
            result.selected_params,
            encoder,
            inference,
            term_weights,
            metadata,
            result.method_state,
            None,
            result.relation_weights,
            profile_regression,
        )

    def _finalize_fit(self, state: ModelState, seed: int | None) -> Self:
        """Store `state`, and the `seed` of training if it was drawn from a `RandomState` or `Generator`."""
        self._drawn_params = {"random_state": seed} if is_random_source(self.random_state) else {}
        return self._set_state(state)

    def _set_state(self, state: ModelState) -> Self:
        """Store `state`, and set the public attributes from it."""
        state = state.materialize()
        self._state, self.ids_, self.embedding_, self.choices_ = state, state.ids, state.vectors, state.selected_params
        for name in ("_embedding", "_is_bipartite"):
            vars(self).pop(name, None)
        return self

    @cached_property
    def _is_bipartite(self) -> bool:
        return is_bipartite(self.ids_)

    @cached_property
    def _embedding(self) -> Embedding:
        return Embedding(self.ids_, self.embedding_, self._state.run)

    def _read_network(self, X: Any, **read_options: Any) -> Network:
        """Read the input, without its text and features unless `reads_attributes`."""
        network = read_network(X, **read_options)
        return network if self.reads_attributes else network.drop_attributes()

    def _read_with_saved_options(self, X: Any, read_options: dict[str, Any], *, same_files: bool) -> Network:
        """Read the input with the options of training as defaults.

        Layout options, such as `encoding`, apply only if `same_files`. A `Network` or a NetworkX graph states its own
        direction and node types.
        """
        metadata = self._require_fitted()._state.run
        inputs = {"edges": X} | {role: read_options.get(role) for role in ("text", "features", "nodes", "table")}
        table_roles = [
            role for role, value in inputs.items() if isinstance(value, str | os.PathLike) or is_frame(value)
        ]
        table_roles += ["text", "features"] if is_frame(inputs["nodes"]) else []
        if not (X is None or isinstance(X, Network) or hasattr(X, "is_directed")):
            flags = {"directed": metadata.read_options.get("directed"), "bipartite": self._is_bipartite}
            read_options = {name: True for name, is_set in flags.items() if is_set} | read_options
        with apply_saved_options(metadata, read_options, table_roles, same_files=same_files) as options:
            return self._read_network(X, **options)


def create_encoder_option() -> Any:
    """Declare the `encoder` parameter."""
    help = "A pretrained sentence encoder, on the Hugging Face hub or in a directory, whose vectors join the words."
    return option(str, None, help, metavar="NAME_OR_DIRECTORY")


@dataclass_transform(eq_default=False, kw_only_default=True)
def define_estimator[Method: Model](cls: type[Method]) -> type[Method]:
    """Make `cls` a dataclass, and replace `{parameters}` in its docstring by the descriptions of its options."""
    cls = dataclass(eq=False, repr=False, kw_only=True)(cls)
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace(
        "{parameters}", format_parameters_section(cls.get_options())
    )
    return cls
