"""The base class of the predictors: training, the choice of the nodes to predict, and the model file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.ids import canonicalize_ids
from nrl_fast.data.network import Network
from nrl_fast.io.networks.manifest import is_manifest
from nrl_fast.io.networks.target import split_target
from nrl_fast.kernels.rows import get_padded_dimension
from nrl_fast.models.base import Model
from nrl_fast.models.metadata import build_run_metadata
from nrl_fast.models.mrnr import MRNR
from nrl_fast.models.schema import ModelState
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.limits import require_memory
from nrl_fast.runtime.threads import count_threads, open_thread_pool, parallel_map_slices
from nrl_fast.tasks.predictor.explanation import Explainer
from nrl_fast.tasks.predictor.fitting import Targets, fit_state
from nrl_fast.tasks.predictor.queries import Query, query_input_nodes, query_stored_nodes
from nrl_fast.tasks.predictor.state import PredictorState, serializer
from nrl_fast.tasks.report import Report

type Columns = dict[str, Any]  # lists of strings or arrays, by name

_MATRIX_COUNT = 16  # of shape (nodes, classes), that two threads hold while they cross-validate
_CELLS_PER_BLOCK, _CELLS_PER_NODE = 1 << 21, 32  # of `predict_blocks`; a node has one more for each class


@dataclass(eq=False, repr=False, kw_only=True)
class NodePredictor(Model):
    """An estimator that learns from the labels of some nodes. `embedding_` holds MRNR's vectors, which see no label.

    Attributes
    ----------
    report_ : Report
        Cross-validated scores beside those of a trivial predictor.
    """

    def fit(self, X: Any, y: Any = None, *, target: str | None = None, **read_options: Any) -> Self:
        """Train on a network and the labels of some of its nodes, and return self.

        Parameters
        ----------
        X : Network, adjacency matrix, NetworkX graph, frame of edges, or path
        y : mapping, pandas Series, Labels, or sequence of length n_nodes
            The labels by id, or in the order of the network's ids. None and NaN mean no label.
        target : str, optional
            In place of `y`, TABLE.COLUMN of the database or network.toml `X`. That column is not an input.
        **read_options
            `text`, `features`, `nodes`, `directed` and the other keywords of `Network.read`.
        """
        if (y is None) == (target is None):
            raise InputError("Give either the known labels (y), or their column in a database (target).")
        self._resolve_params()
        if target is not None:
            X, y = split_target(X, target, read_options)
        return self.fit_network(self._read_network(X, **read_options), y, target or "")

    def fit_network(self, network: Network, labels: Any, target: str = "") -> Self:
        """Like `fit`, for a network that is already read. `target` is the column that `labels` came from."""
        resolved = self._resolve_params()
        if isinstance(labels, list | tuple | np.ndarray):
            if len(labels) != len(network.ids):
                raise InputError(
                    f"There are {len(labels):,} labels for {len(network.ids):,} nodes. Use None for no label."
                )
            labels = dict(zip(network.ids, labels, strict=True))
        targets = self._match_targets(index_network(network), labels)
        node_bytes = 4 * _MATRIX_COUNT * get_padded_dimension(targets.values.shape[1] + 1)
        require_memory(node_bytes * (len(network.ids) + len(targets.rows)), f"Predicting {len(network.ids):,} nodes")
        embedder = MRNR(random_state=resolved.random_state, n_jobs=resolved.n_jobs, verbose=resolved.verbose).fit(
            network
        )
        inputs = network, embedder.to_embedding(), embedder.get_attribute_encoder(), targets
        with open_thread_pool(resolved.n_jobs):
            state, report = fit_state(
                *inputs, count_threads(resolved.n_jobs), np.random.default_rng(resolved.random_state)
            )
        stored = {"predictor": serializer.serialize(replace(state, target=target)), "report": report.as_dict()}
        model_state = embedder._state._replace(method_state=embedder._state.method_state | stored)
        return self._finalize_fit(model_state, resolved.random_state)

    def predict_table(
        self,
        X: Any = None,
        *,
        ids: Iterable[Any] | None = None,
        probabilities: bool = False,
        explain: bool = False,
        replace_edges: bool | None = None,
        **read_options: Any,
    ) -> Columns:
        """Return the columns that `nrl-fast predict` writes, by name. `pandas.DataFrame` accepts them.

        Parameters
        ----------
        X : any input of `fit`, optional
            New nodes, or the current edges and columns of known ones. Its nodes of the labelled node types are
            predicted. Without any input, the unlabelled nodes of the training network are.
        ids : iterable, optional
            Predict only these nodes.
        probabilities : bool, default=False
            Add a column "probability:CLASS" for each class.
        explain : bool, default=False
            Add the column "reasons".
        replace_edges : bool, optional
            Whether the edges of `X` replace those of training, or are added to them. By default they replace them if
            `X` has at least half as many edges between known nodes as training had.
        **read_options
            As in `fit`. The options of training are the defaults.
        """
        queries = self._build_table_queries(X, ids, probabilities, replace_edges, read_options)
        return self._predict_rows(*queries, probabilities, explain)

    def predict_blocks(
        self, network: Network | None, *, probabilities: bool, explain: bool, replace_edges: bool | None
    ) -> tuple[int, Iterator[Columns]]:
        """Return the number of nodes of `predict_table`, and its columns for one block of them at a time.

        There is at least one block, so an empty result has the columns too.
        """
        node_ids, queries = self._build_table_queries(network, None, probabilities, replace_edges, {})
        block_size = max(1, _CELLS_PER_BLOCK // (_CELLS_PER_NODE + len(self._predictor.class_names)))
        return len(node_ids), (
            self._predict_rows(
                node_ids[start : start + block_size],
                [query.select_positions(start, start + block_size) for query in queries],
                probabilities,
                explain,
            )
            for start in range(0, max(len(node_ids), 1), block_size)
        )

    def _build_table_queries(
        self,
        X: Any,
        ids: Iterable[Any] | None,
        probabilities: bool,
        replace_edges: bool | None,
        options: dict[str, Any],
    ) -> tuple[list[str], list[Query]]:
        if probabilities and not self._require_fitted()._predictor.class_names:
            raise InputError("A regression has no probabilities: its result is a value with an interval.")
        with open_thread_pool(self.n_jobs):
            return self._build_queries(X, ids, replace_edges, options, is_table=True)

    def _predict_rows(self, node_ids: list[str], queries: list[Query], probabilities: bool, explain: bool) -> Columns:
        with open_thread_pool(self.n_jobs):
            scores = self._compute_scores(queries, len(node_ids))
            positions, classes, columns = self._format_scores(scores, probabilities)
            columns = {"id": [node_ids[position] for position in positions.tolist()]} | columns
            return columns | ({"reasons": self._explain(queries, positions, classes, len(node_ids))} if explain else {})

    def fit_transform(self, X: Any, y: Any = None, **read_options: Any) -> np.ndarray:
        """Call `fit`, and return a copy of `embedding_`."""
        return self._format_output(self.fit(X, y, **read_options).embedding_.copy(), self.ids_)

    def infer(self, network: Network) -> Embedding:
        return self._require_fitted()._embedder.infer(network)

    def _match_targets(self, index: Embedding, labels: Any) -> Targets:
        raise NotImplementedError

    def _format_scores(self, scores: np.ndarray, probabilities: bool) -> tuple[np.ndarray, np.ndarray, Columns]:
        """Return for each output row its row in `scores` and its class, and the output columns."""
        raise NotImplementedError

    def _compute_vectors(self, network: Network) -> np.ndarray:
        return self._embedder._compute_vectors(network)

    def _set_state(self, state: ModelState) -> Self:
        super()._set_state(state)
        self._embedder = MRNR(n_jobs=1)._set_state(self._state)
        self._predictor: PredictorState = serializer.deserialize(state.method_state["predictor"])
        self.report_ = Report(**state.method_state["report"])
        return self

    def _predict_scores(self, X: Any, options: dict[str, Any]) -> np.ndarray:
        ids, replace_edges = options.pop("ids", None), options.pop("replace_edges", None)
        with open_thread_pool(self.n_jobs):
            node_ids, queries = self._build_queries(X, ids, replace_edges, options, is_table=False)
            return self._compute_scores(queries, len(node_ids))

    def remove_target(self, X: Any, read_options: dict[str, Any]) -> Any:
        """Return the database or network.toml `X` without the target column, and any other input as is."""
        target = self._require_fitted()._predictor.target
        return split_target(X, target, read_options, with_labels=False)[0] if target and is_manifest(X) else X

    def _build_queries(
        self,
        X: Any,
        ids: Iterable[Any] | None,
        replace_edges: bool | None,
        read_options: dict[str, Any],
        is_table: bool,
    ) -> tuple[list[str], list[Query]]:
        """Return the requested ids, and queries for those of the labelled node types."""
        state, has_input = self._require_fitted()._predictor, X is not None or bool(read_options)
        network, options = None, {"require_shared_ids": False, **read_options}
        if has_input:
            network = self._read_with_saved_options(self.remove_target(X, read_options), options, same_files=False)
        index = self._embedder.to_embedding() if network is None else index_network(network, with_metadata=False)
        rows = (
            np.arange(len(index)) if ids is None else np.array(list(map(index.get_row, canonicalize_ids(ids))), np.intp)
        )
        node_ids = [index.ids[row] for row in rows.tolist()]
        is_predicted = np.fromiter(map(self._has_labelled_type, node_ids), bool)
        if network is not None and not is_predicted.any():
            raise InputError(f"No id of the input starts with a labelled kind, such as {state.labelled_types[0]}:.")
        if is_table and ids is None and network is None:
            is_predicted &= state.label_indices[rows] < 0
        positions = np.flatnonzero(is_predicted)
        if network is None:
            queries = [query_stored_nodes(state, self.embedding_, np.arange(len(positions)), rows[positions])]
        else:
            queries, replace_edges = query_input_nodes(state, self._embedder, network, rows[positions], replace_edges)
        if not is_table:
            return node_ids, [query._replace(positions=positions[query.positions]) for query in queries]
        node_ids = [node_ids[position] for position in positions.tolist()]
        if network is not None and replace_edges and ids is None and network.text is None and network.features is None:
            # A list of all edges cannot name the isolated nodes.
            isolated = np.flatnonzero(np.diff(state.graph.merged.matrix.indptr) == 0).tolist()
            rows = np.array([row for row in isolated if self._has_labelled_type(self.ids_[row])], np.intp)
            rows = rows[index.find_rows([self.ids_[row] for row in rows]) < 0]
            queries.append(query_stored_nodes(state, self.embedding_, len(node_ids) + np.arange(len(rows)), rows))
            node_ids += [self.ids_[row] for row in rows]
        return node_ids, queries

    def _has_labelled_type(self, node: str) -> bool:
        return not self._predictor.labelled_types or node.partition(":")[0] in self._predictor.labelled_types

    def _compute_scores(self, queries: list[Query], node_count: int) -> np.ndarray:
        """Return a row for each requested node. A labelled node that is unchanged has its held-out scores."""
        state = self._predictor
        scores = np.full((node_count, state.labels.values.shape[1]), np.nan, np.float32)

        def score_block(query: Query, pending: np.ndarray, block: slice) -> None:
            indices = pending[block]
            scores[query.positions[indices]] = state.ensemble.compute_scores(query.context, query.rows[indices])

        for query in queries:
            is_labelled = query.label_indices >= 0
            scores[query.positions[is_labelled]] = state.held_out_scores[query.label_indices[is_labelled]]
            pending = np.flatnonzero(np.isnan(scores[query.positions, 0]))
            parallel_map_slices(partial(score_block, query, pending), len(pending), state.ensemble.block_size)
        return scores

    def _explain(self, queries: list[Query], positions: np.ndarray, classes: np.ndarray, node_count: int) -> list[str]:
        reasons = np.empty(len(positions), object)
        for query in queries:
            row_of_position = np.full(node_count, -1)
            row_of_position[query.positions] = query.rows
            indices = np.flatnonzero(row_of_position[positions] >= 0)
            for start in range(0, len(indices), size := self._predictor.ensemble.block_size):
                block = indices[start : start + size]
                inputs = query.context, row_of_position[positions[block]], classes[block]
                reasons[block] = Explainer(self._predictor, self._state.encoder, *inputs).explain()
        return reasons.tolist()


def index_network(network: Network, with_metadata: bool = True) -> Embedding:
    """Return an `Embedding` without real vectors, in which labels can be looked up and checked before training."""
    metadata = build_run_metadata(network, None) if with_metadata else None
    return Embedding(network.ids, np.zeros((len(network.ids), 1), np.float32), metadata)
