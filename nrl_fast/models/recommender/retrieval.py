"""The retrieval model: ALS factors, target-to-target matrices, rules and side-information profiles."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.sampling import NONE
from nrl_fast.models.recommender.factors import Factors
from nrl_fast.models.recommender.graph import Graph, pad_square, to_binary
from nrl_fast.models.recommender.profiles import TOPIC_DIMENSION, Profile, build_profiles_and_topics
from nrl_fast.models.recommender.rules import Rules
from nrl_fast.models.recommender.similarities import fit_target_neighbours
from nrl_fast.models.recommender.temporal import Transitions

_GROUP_BOUNDS = (16, 64)  # boundaries of the dimension groups, which the ranker weights separately


@dataclass(frozen=True)
class RetrievalModel:
    graph: Graph
    factors: Factors
    target_weights: sp.csr_array  # nodes x nodes: how much each target predicts another
    cosine_similarity: sp.csr_array  # nodes x nodes: of the targets' sets of sources
    profiles: list[Profile]
    queries: np.ndarray  # nodes x dimensions: the factors, then the topics of each profile
    transitions: Transitions | None  # if the edges have times
    rules: Rules | None  # in a model of several relations

    @classmethod
    def fit(cls, graph: Graph, factors: Factors, bases: list[np.ndarray], rng: np.random.Generator) -> Self:
        """Fit all but the `factors` of `graph`. `bases` has a topic basis for each profile."""
        weights, cosines = fit_target_neighbours(to_binary(graph.edges), rng)
        transitions = Transitions.fit(graph) if graph.has_times else None
        rules = Rules.fit(graph, rng) if graph.roles.relations else None
        model = cls(graph, factors, weights, cosines, [], factors.compute_queries(graph.edges), transitions, rules)
        return model._add_profiles(bases)

    def fold_in(self, graph: Graph) -> Self:
        """Return the model for `graph`, which has added edges or nodes, without refitting.

        The candidates' factors and matrices are unchanged. Sources whose degree changed get new queries.
        """
        node_count = graph.node_count
        queries = np.zeros((node_count, self.factor_count), np.float32)
        queries[: self.graph.node_count] = self.queries[:, : self.factor_count]
        previous_degrees = np.pad(self.graph.out_degrees, (0, node_count - self.graph.node_count))
        changed_rows = np.flatnonzero(graph.out_degrees != previous_degrees)
        queries[changed_rows] = self.factors.compute_queries(graph.edges[changed_rows])
        return replace(
            self,
            graph=graph,
            target_weights=pad_square(self.target_weights, node_count),
            cosine_similarity=pad_square(self.cosine_similarity, node_count),
            queries=queries,
            transitions=self.transitions and Transitions(*(pad_square(each, node_count) for each in self.transitions)),
        )._add_profiles([profile.basis for profile in self.profiles])

    def _add_profiles(self, bases: list[np.ndarray]) -> Self:
        """Return the model with a profile for each of `bases`, and their topics appended to `queries`."""
        profiles, topics = build_profiles_and_topics(self.graph, bases)
        return replace(self, profiles=profiles, queries=np.hstack([self.queries, *topics]) if topics else self.queries)

    @property
    def factor_count(self) -> int:
        return self.factors.values.shape[1]

    @property
    def group_bounds(self) -> np.ndarray:
        """The first column of each dimension group of `queries`, followed by the column count."""
        return self.list_group_bounds(self.factor_count, len(self.profiles))

    @staticmethod
    def list_group_bounds(factor_count: int, profile_count: int) -> np.ndarray:
        bounds = [bound for bound in _GROUP_BOUNDS if bound < factor_count]
        return np.array([0, *bounds, *(factor_count + TOPIC_DIMENSION * np.arange(profile_count + 1))])

    def compute_keys(self, nodes: np.ndarray) -> np.ndarray:
        """Return the key vectors of `nodes`: their factors as candidates, then their topics."""
        keys, rows = self.queries[nodes], self.factors.find_rows(nodes)
        keys[:, : self.factor_count] = 0
        keys[rows != NONE, : self.factor_count] = self.factors.compute_keys(rows[rows != NONE])
        return keys
