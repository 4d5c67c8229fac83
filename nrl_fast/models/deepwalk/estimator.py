"""The DeepWalk estimator."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from nrl_fast.data.network import Network
from nrl_fast.io.networks.sequences import Sequences, read_sequences
from nrl_fast.kernels.rows import Table, as_table, get_padded_dimension
from nrl_fast.kernels.sampling import NONE, build_alias_tables
from nrl_fast.models.base import define_estimator
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.models.estimator_mixin import to_seed
from nrl_fast.models.training import TrainingInput, TrainingResult
from nrl_fast.models.walks.driver import (
    MEDIUM_JOB_SIZE,
    SMALL_JOB_SIZE,
    RandomWalker,
    Schedule,
    train_on_sequences,
    train_on_walks,
)
from nrl_fast.models.walks.estimator import WalkModel
from nrl_fast.models.walks.partitions import Partition, TrainingTables, train_partitions
from nrl_fast.models.walks.structure import StructureObjective
from nrl_fast.models.walks.tables import add_offset, create_zero_table, initialize_table, truncate_columns
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import option, resolve_options
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather

_MIN_WALKS_PER_NODE = 10
_EDGES_PER_WALK = 8  # the default walks then traverse each edge five times, which weak communities need
_MAX_SEQUENCE_PASSES = 20  # per epoch; more would overfit the user's sequences
# Negative sampling moves all of V one way and all of T the opposite way. From zero-mean tables that direction depends
# on the order of the first updates, and the whole space rotates with it. So the initial tables have a fixed mean.
_OFFSET_NORM = 0.3
_POSITIONS_PER_BATCH = 2**20  # in `walks`


@define_estimator
class DeepWalk(WalkModel):
    """word2vec with negative sampling over random walks. It ignores text and features.

    Perozzi, Al-Rfou and Skiena, KDD 2014; with `p` or `q` other than 1, Grover and Leskovec's node2vec, KDD 2016.

    {parameters}

    Examples
    --------
    >>> ring = [(node, (node + 1) % 30) for node in range(30)]
    >>> DeepWalk(objective="cbow").fit_transform(ring).shape  # a row for each of `ids_`
    (30, 100)
    """

    method: ClassVar[str] = "deepwalk"
    reads_attributes: ClassVar[bool] = False

    objective: str = option(str, "skip-gram", "Skip-gram is more accurate, CBOW faster.", choices=("skip-gram", "cbow"))
    n_walks: int = option(
        int, None, "Walks from each node in a pass. Unless given, 10, or more on dense graphs.", within=(1, 100_000)
    )
    learning_rate: float | None = option(float, None, "Initial rate: 0.025 for skip-gram, 0.05 for CBOW.", above=0)
    p: float = option(float, 1.0, "A step back weighs 1/p.", within=(0.01, 100))
    q: float = option(float, 1.0, "A step away from the last node's neighbours weighs 1/q.", within=(0.01, 100))

    def fit_walks(self, walks: Any, *, resume: Self | None = None, **options: Any) -> Self:
        """Train on sequences of ids, such as sessions or playlists, instead of random walks.

        Parameters
        ----------
        walks : iterable of lists, or path
            Lists of ids, or a file with one sequence on each line.
        resume : DeepWalk, optional
            A fitted model whose vectors initialise training.
        **options
            Options for reading the file, such as `separator`.

        Returns
        -------
        DeepWalk
            This estimator, fitted.
        """
        return self.fit(read_sequences(walks, **options), resume=resume)

    def walks(self, X: Any, **read_options: Any) -> Iterator[list[str]]:
        """Generate `n_walks` random walks from each node, as one epoch of `fit` does.

        Parameters
        ----------
        X : Network, or any other input of `fit`
            The graph.
        **read_options
            The keywords with which `fit` reads `X`.

        Yields
        ------
        list of str
            The ids of `walk_length` nodes, or of fewer if the walk reaches a node without outgoing edges.
        """
        resolved = replace(self, **resolve_options(replace(self, random_state=to_seed(self.random_state))))
        network, rng = self._read_network(X, **read_options), np.random.default_rng(resolved.random_state)
        walker = RandomWalker(
            build_alias_tables(compress_edge_weights(network.adjacency)), resolved.walk_length, resolved.p, resolved.q
        )
        ids, batch_size = np.array(network.ids, object), _POSITIONS_PER_BATCH // resolved.walk_length
        split_offsets = range(batch_size, len(ids), batch_size)
        for _ in range(resolved._choose_walks_per_node(network)):
            for start_nodes in np.split(rng.permutation(len(ids)).astype(np.int32), split_offsets):
                steps = walker(start_nodes, rng).T
                for walk, length in zip(ids[steps].tolist(), (steps != NONE).sum(axis=1).tolist(), strict=True):
                    yield walk[:length]

    def _estimate_peak_bytes(self, network: Network) -> int:
        return 2 * 4 * get_padded_dimension(self.n_components) * len(network.ids) + 12 * network.adjacency.nnz

    def _check_cluster_support(self, network: Network) -> None:
        if isinstance(network, Sequences):
            raise InputError(f"Training on sequences ({get_flag('from_walks')}) runs only in memory, not on a cluster.")

    def _train(self, task: TrainingInput) -> TrainingResult:
        V = initialize_table(len(task.network.ids), self.n_components, task.rng, task.initial_vectors)
        T = create_zero_table(V)
        if task.initial_vectors is None:
            V, T = add_offset(V, self.n_components, _OFFSET_NORM), add_offset(T, self.n_components, -_OFFSET_NORM)
        if isinstance(task.network, Sequences):
            self._train_on_sequences(task.network, as_table(gather(V)), as_table(gather(T)), task.rng)
        else:
            V = self._train_on_graph(task, V, T)
        del T  # before V is copied
        return TrainingResult(truncate_columns(V, self.n_components))

    def _train_on_graph(
        self, task: TrainingInput, V: RowPartitionedMatrix, T: RowPartitionedMatrix
    ) -> RowPartitionedMatrix:
        """Return the trained `V`."""
        walks_per_node = self.epochs * self._choose_walks_per_node(task.network)
        train, tables = partial(self._train_partition, walks_per_node), TrainingTables([V, T])
        return train_partitions(train, task.network, tables, walks_per_node, task.rng, self.verbose).node_tables[0]

    def _train_partition(self, total_walks_per_node: int, partition: Partition) -> None:
        V, T = partition.node_tables
        structure = StructureObjective.build(partition.network, V, T, self.window, self.negative)
        job = partial(structure.train, cbow=self.objective == "cbow")
        walker = RandomWalker(structure.neighbours, self.walk_length, self.p, self.q)
        schedule, job_size = partition.slice_schedule(self._build_schedule(total_walks_per_node)), self._get_job_size()
        train_on_walks(
            job,
            walker,
            partition.walks_per_node,
            schedule,
            partition.rng,
            partition.verbose,
            job_size,
            starts_at_random=True,
        )

    def _train_on_sequences(self, sequences: Sequences, V: Table, T: Table, rng: np.random.Generator) -> None:
        """Train `V` and `T` in place, repeating `sequences` until a node occurs about as often as in random walks."""
        if self.p != 1 or self.q != 1:
            raise InputError(
                f"p and q ({get_flag('p')}, {get_flag('q')}) apply only to random walks, and these walks are "
                "given. Remove them."
            )
        structure = StructureObjective.build(sequences, V, T, self.window, self.negative)
        walks_per_pass = len(sequences.node_rows) / len(sequences.ids) / self.walk_length  # equivalent walks per node
        passes_per_epoch = min(math.ceil((self.n_walks or _MIN_WALKS_PER_NODE) / walks_per_pass), _MAX_SEQUENCE_PASSES)
        pass_count = self.epochs * passes_per_epoch
        job = partial(structure.train, cbow=self.objective == "cbow")
        schedule, job_size = self._build_schedule(pass_count * walks_per_pass), self._get_job_size()
        train_on_sequences(
            job, sequences.node_rows, sequences.offsets, pass_count, schedule, rng, self.verbose, job_size
        )

    def _get_job_size(self) -> int:
        """Return the positions per job. A CBOW position takes a fraction of the time of a skip-gram position."""
        return MEDIUM_JOB_SIZE if self.objective == "cbow" else SMALL_JOB_SIZE

    def _choose_walks_per_node(self, network: Network) -> int:
        mean_degree = network.adjacency.nnz / len(network.ids)
        return self.n_walks or max(_MIN_WALKS_PER_NODE, math.ceil(mean_degree / _EDGES_PER_WALK))

    def _build_schedule(self, walks_per_node: float) -> Schedule:
        """Return progress -> rate * (1 - progress^power), with power = 6 / `walks_per_node` clipped to 1..6.

        With few walks per node, a linear decay would end while the random initialisation still dominates the vectors.
        """
        initial_rate = self.learning_rate or (0.05 if self.objective == "cbow" else 0.025)
        power = max(1.0, 6 / max(walks_per_node, 1))
        return lambda progress: initial_rate * (1 - progress**power)
