"""The recommender's fitted state, and the fold-in of new edges and nodes."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network
from nrl_fast.models.base import Model
from nrl_fast.models.metadata import build_inference_metadata
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.new_input import align_network, get_read_defaults
from nrl_fast.models.recommender.pending import PendingEdges, build_added_graph
from nrl_fast.models.recommender.stored import deserialize_engine, serialize_engine
from nrl_fast.models.recommender.updates import merge_attributes
from nrl_fast.models.schema import ModelState
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import open_thread_pool

_STATE_ATTRIBUTES = ("_state", "_engine", "ids_", "embedding_")
_DERIVED_ATTRIBUTES = ("_embedding", "_is_bipartite", "_id_array", "_merged", "_pending", "_pending_base")


class ExtensibleModel(Model):
    """A model whose `extended` copy keeps a few new edges pending, and merges them only when its state is read."""

    _pending: PendingEdges | None = None
    _pending_base: Self  # the model without the pending edges

    def extended(self, X: Any = None, **read_options: Any) -> Self:
        """Return a copy with new edges and nodes folded in, without retraining.

        New users get recommendations from their edges, and new items are recommended through their text or features.
        Text or features of a known node replace the stored values. Adding a few edges of the predicted relation, and
        listing for their sources, takes time that does not depend on the size of the network.

        Parameters
        ----------
        X, **read_options
            As for `fit`. `X` may be None if only text or features are added.
        """
        base, previous = self._base, self._pending
        # Starting threads would take longer than reading a few edges.
        defaults = {"require_shared_ids": False, "n_jobs": 1 if isinstance(X, list) else self.n_jobs}
        network = base._read_with_saved_options(X, defaults | read_options, same_files=False)
        rows = base._embedding.find_rows(network.ids)
        added = build_added_graph(base._graph, network, previous.graph if previous else None)
        pending = PendingEdges.from_graph(network.ids, rows, added)
        pending = previous.merge(pending) if previous else pending
        has_attributes = network.text is not None or network.features is not None
        if not has_attributes and pending.can_serve(base._graph):
            model = copy.copy(self)
            model._drop_attributes(*_STATE_ATTRIBUTES, *_DERIVED_ATTRIBUTES)
            model._pending, model._pending_base = pending, base
        else:
            model = self._fold_in(network, added)[0]
        is_known = rows.max() >= 0 or (previous and any(node in previous.index_by_id for node in network.ids))
        if is_known or not (network.adjacency.nnz or network.zero_weight_relations):
            return model
        if not has_attributes or not model._graph.attributes[model._embedding.find_rows(network.ids)].present.any():
            raise InputError(
                f"The model knows none of the ids in the new edges, such as {network.ids[0]!r}; its own look like "
                f"{base.ids_[0]!r}. If other columns hold the ids, pass {get_flag('source_column')} and "
                f"{get_flag('target_column')}. "
                f"If all nodes are new, give their {get_flag('text')} or {get_flag('features')}, or train again."
            )
        return model

    def infer(self, network: Network) -> Embedding:
        """Return the query vectors of the nodes of `network` that are new, or whose text or features have changed."""
        network = align_network(self, network)
        vectors, is_changed = self._compute_queries(network)
        if not is_changed.any():
            raise InputError(
                f"There is no new node: the model has a vector for each id, such as {network.ids[0]!r}, "
                "and no text or feature differs from training's."
            )
        changed = network.subset(is_changed)
        return Embedding(changed.ids, vectors[is_changed], build_inference_metadata(changed, self._state.run))

    def _read_with_saved_options(self, X: Any, read_options: dict[str, Any], *, same_files: bool) -> Network:
        defaults = get_read_defaults(self, {"edges": X} | read_options)
        network = super()._read_with_saved_options(X, defaults | read_options, same_files=same_files)
        return align_network(self, network, "side" in read_options or isinstance(X, Network))

    def _compute_vectors(self, network: Network) -> np.ndarray:
        return self._compute_queries(align_network(self, network))[0]

    def _compute_queries(self, network: Network) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's query vector once `network` is folded in, and a mask of the new or changed nodes."""
        model, is_changed = self._fold_in(network, build_added_graph(self._graph, network))
        vectors = model.to_embedding()[network.ids]
        zero_rows = np.flatnonzero(is_changed & ~vectors.any(axis=1))
        if len(zero_rows):
            message = "Nodes with no edge to a known candidate and no attribute get a vector of zeros: %d, such as %r."
            log.warning(message, len(zero_rows), network.ids[zero_rows[0]])
        return vectors, is_changed

    def _fold_in(self, network: Network, added: Graph) -> tuple[Self, np.ndarray]:
        """Return a copy with the nodes of `network` and the edges of `added`, and a mask of new or changed nodes."""
        graph, encoder, rows = self._graph, self._state.encoder, self.to_embedding().find_rows(network.ids)
        new_rows = np.flatnonzero(rows < 0)
        rows[new_rows] = len(self.ids_) + np.arange(len(new_rows))
        with open_thread_pool(self.n_jobs):
            incoming = encoder.transform(network, self.verbose)
            attributes, is_changed = merge_attributes(graph.attributes, encoder, network, incoming, rows)
            retrieval = self._engine.retrieval.fold_in(graph.merge(added, rows, attributes))
        ids = [*self.ids_, *(network.ids[row] for row in new_rows)]
        method_state = serialize_engine(replace(self._engine, retrieval=retrieval))
        state = self._state._replace(ids=ids, vectors=retrieval.queries, method_state=method_state)
        return copy.copy(self)._set_state(state), is_changed

    def _set_state(self, state: ModelState) -> Self:
        self._engine = deserialize_engine(state.method_state, state.vectors)
        self._drop_attributes(*_DERIVED_ATTRIBUTES)
        return super()._set_state(state)

    def _drop_attributes(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)

    def _require_fitted(self) -> Self:
        return self if self._pending else super()._require_fitted()

    @property
    def _base(self) -> Self:
        """The model without its pending edges."""
        return self._pending_base if self._pending else self._require_fitted()

    @cached_property
    def _merged(self) -> Self:
        """The model with its pending edges folded in."""
        assert self._pending is not None
        return self._base._fold_in(self._pending.to_network(self._base._embedding.kinds), self._pending.graph)[0]

    if not TYPE_CHECKING:  # a type checker would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            """Read the state of a model with pending edges from `_merged`."""
            if name in _STATE_ATTRIBUTES and self._pending:
                return getattr(self._merged, name)
            return object.__getattribute__(self, name)

    @property
    def _graph(self) -> Graph:
        return self._require_fitted()._engine.retrieval.graph

    @cached_property
    def _id_array(self) -> pa.Array:
        return arrow.from_strings(self.ids_)
