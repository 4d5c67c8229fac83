"""The Recommender estimator, which maps ids and tables to the engine's node indices."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from nrl_fast.data.embedding import Embedding, Neighbour
from nrl_fast.data.ids import canonicalize_id, canonicalize_ids
from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import get_padded_dimension
from nrl_fast.models.base import Model, create_encoder_option, define_estimator
from nrl_fast.models.recommender.extensible import ExtensibleModel
from nrl_fast.models.recommender.memory import estimate_bytes
from nrl_fast.models.recommender.new_input import drop_default_options, record_predicted_columns
from nrl_fast.models.recommender.roles import Roles
from nrl_fast.models.recommender.stored import serialize_engine
from nrl_fast.models.recommender.training import train_on_network
from nrl_fast.models.recommender.view import SOURCE, TARGET, View
from nrl_fast.models.training import TrainingInput, TrainingResult
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import MAX_DIMENSIONS
from nrl_fast.runtime.options import check_integer, option
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import open_thread_pool


@define_estimator
class Recommender(ExtensibleModel):
    """Recommend the most probable missing edges of each node, or its next ones if the edges have times.

    Short paths and shared words generate a few hundred candidates. A multilayer perceptron ranks them by latent
    factors, path weights, degrees, recency and side information. It is trained on edges held out from the training
    edges, and a score is the log odds of such an edge. `embedding_` holds the query vectors.

    {parameters}

    Examples
    --------
    >>> plays = [("ann", "jazz"), ("bob", "jazz"), ("bob", "folk")]
    >>> [item.id for item in Recommender().fit(plays, bipartite=True).recommend("ann")]
    ['target:folk']
    """

    method: ClassVar[str] = "recommender"

    n_components: int = option(int, 256, "Factors, rounded up to a multiple of 16.", within=(2, MAX_DIMENSIONS))
    relation: str | None = option(
        str, None, "Predict only this relation. The others are side information.", metavar="NAME"
    )
    allow_repeats: bool = option(bool, False, "Let lists hold known targets, as for groceries, music and mail.")
    encoder: str | None = create_encoder_option()

    @property
    def roles_(self) -> Roles:
        """The predicted relation, the node types of its endpoints, and the side relations."""
        return self._base._graph.roles

    def fit(self, X: Any, y: None = None, *, resume: Model | None = None, **read_options: Any) -> Self:
        """Train the recommender, and return it.

        Parameters
        ----------
        X : Network, matrix, NetworkX graph, data frame or path
            The edges. Columns that name two node types and share no id, such as `user,item`, are read as bipartite
            unless `bipartite=False`.
        y : None
            Ignored.
        resume : None
            Any other value raises InputError. Use `extended` to add edges.
        **read_options
            `text=`, `features=`, `nodes=` and the options of `Network.read`. `time_column` is "auto" by default.
        """
        if resume is not None:
            raise InputError("A recommender cannot be resumed. Train it again, or add edges with `extended`.")
        if read_options.pop("client", None) is not None:
            raise InputError("Recommender trains only in memory, and takes no cluster.")
        resolved = self._resolve_params()
        read_options["time_column"] = read_options.get("time_column") or "auto"
        unsplit = drop_default_options(self._read_network(X, **read_options))
        if (network := unsplit.apply_implied_bipartition()) is not unsplit:
            log.info(
                "The users are the sources, although their column comes second."
                if unsplit.bipartite
                else "The two columns name different node types, so they are two sides. "
                f"{get_flag('bipartite', False)} merges them."
            )
        network = record_predicted_columns(network, Roles.from_network(network, self.relation))
        resolved._require_memory(network)
        state = resolved._run_training(network, resolved._train, resolved._find_sentence_encoder())
        return self._finalize_fit(state, resolved.random_state)

    def recommend(
        self, node: Any, k: int = 10, *, among: Iterable[Any] | None = None, relation: str | None = None
    ) -> list[Neighbour]:
        """Return the highest-scoring candidates for `node`: without those that it has, unless `allow_repeats`.

        Parameters
        ----------
        node : id
            A source node, with or without its node type prefix.
        k : int
            The maximum number of results.
        among : iterable of ids, optional
            Rank only these candidates.
        relation : str, optional
            In a model of several relations, the one to predict.

        Returns
        -------
        list of Neighbour
            (id, score) pairs in descending order of score.
        """
        node, targets = canonicalize_id(node), _list_ids(among)
        view = self._get_view(relation, [node], targets)
        allowed_columns = None if targets is None else view.find_known_rows(targets, TARGET)
        return view.recommend(node, check_integer("k", k, 1), allowed_columns)

    def recommend_all(
        self,
        k: int = 10,
        *,
        nodes: Iterable[Any] | None = None,
        among: Iterable[Any] | None = None,
        relation: str | None = None,
        explain: bool = False,
    ) -> pa.RecordBatchReader:
        """Return the result of `recommend` for many sources, computed lazily as it is read.

        Parameters
        ----------
        k : int
            The maximum number of results per source.
        nodes : iterable of ids, optional
            The sources; by default, all. Unknown ids are skipped with a warning.
        among, relation
            As in `recommend`.
        explain : bool
            Whether to add the column `because`: up to 3 ids from the source's history, separated by " | ".

        Returns
        -------
        pyarrow.RecordBatchReader
            Rows of (id, rank, neighbour, score). `.read_pandas()` or `.read_all()` returns the whole table.
        """
        k, sources, targets = check_integer("k", k, 1), _list_ids(nodes), _list_ids(among)
        view = self._get_view(relation, sources, targets)
        allowed_columns = None if targets is None else view.find_known_rows(targets, TARGET)
        rows = view.list_sources() if sources is None else view.find_known_rows(sources, SOURCE)
        return view.recommend_all(rows, k, allowed_columns, explain, self.n_jobs)

    def score_pairs(
        self, sources: Iterable[Any], targets: Iterable[Any], *, relation: str | Iterable[str] | None = None
    ) -> np.ndarray:
        """Return the score of each pair (sources[i], targets[i]), on the scale of `recommend`.

        Parameters
        ----------
        sources, targets : iterables of ids, of equal length
        relation : str or iterable of str, optional
            In a model of several relations, that of all pairs or of each.

        Returns
        -------
        ndarray of float32, shape (pair_count,)
            Log odds, or NaN where an id, or one relation of several, is unknown.
        """
        source_ids, target_ids = _list_ids(sources) or [], _list_ids(targets) or []
        has_one_relation = relation is None or isinstance(relation, str)
        names: list[Any] = [relation] * len(source_ids) if has_one_relation else canonicalize_ids(relation or ())
        if not len(source_ids) == len(target_ids) == len(names):
            counts = f"{len(source_ids):,} and {len(target_ids):,}" + f", with {len(names):,} relations" * (
                not has_one_relation
            )
            raise InputError(f"sources and targets must have equal lengths, got {counts}.")
        indices_by_name: dict[Any, list[int]] = {}
        for index, name in enumerate(names):
            indices_by_name.setdefault(name, []).append(index)
        scores = np.full(len(names), np.nan, np.float32)
        with open_thread_pool(self.n_jobs):
            for name, indices in indices_by_name.items():
                if has_one_relation or name in self.roles_.relation_names:
                    endpoints = [source_ids[index] for index in indices], [target_ids[index] for index in indices]
                    scores[indices] = self._get_view(name, *endpoints).score_pairs(*endpoints)
        return scores

    def query_vectors(self) -> Embedding:
        """Return a vector for each source. Its dot products with `key_vectors` rank the candidates."""
        rows = np.flatnonzero(self._graph.sources)
        return Embedding([self.ids_[row] for row in rows.tolist()], self.embedding_[rows], self._state.run)

    def key_vectors(self) -> Embedding:
        """Return a vector for each candidate, for maximum inner product search."""
        rows = np.flatnonzero(self._graph.candidates)
        return Embedding([self.ids_[row] for row in rows.tolist()], self._engine.compute_keys(rows), self._state.run)

    def _estimate_peak_bytes(self, network: Network) -> int:
        roles = Roles.from_network(network, self.relation)
        return estimate_bytes(network, roles, get_padded_dimension(self.n_components), self.encoder is not None)

    def _train(self, task: TrainingInput) -> TrainingResult:
        roles, factor_count = Roles.from_network(task.network, self.relation), get_padded_dimension(self.n_components)
        engine = train_on_network(task, roles, factor_count, self.allow_repeats, self.verbose)
        return TrainingResult(engine.retrieval.queries, method_state=serialize_engine(engine))

    def _get_view(self, relation: str | None, sources: list[str] | None, targets: list[str] | None) -> View:
        """Return a view that knows these ids. It avoids merging the pending edges if it can; None is all sources."""
        base, pending = self._base, self._pending
        view = View(base, base._graph.roles.find_relation(relation))
        if pending is None:
            return view
        unknown_targets = {node for node in view.add_prefixes(targets or [], TARGET) if node not in base._embedding}
        if sources is not None and not any(node in pending.index_by_id for node in unknown_targets):
            are_pending = {node in pending.index_by_id for node in view.add_prefixes(sources, SOURCE)}
            if len(are_pending) < 2:
                return replace(view, pending=pending) if any(are_pending) else view
        return replace(view, model=self._merged)


def _list_ids(nodes: Iterable[Any] | None) -> list[str] | None:
    if isinstance(nodes, str):
        raise InputError(f"Expected a list of ids, got the string {nodes!r}.")
    return None if nodes is None else canonicalize_ids(nodes)
