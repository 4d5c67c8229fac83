"""A trained recommender that operates on node indices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nrl_fast.linalg.pairs import rank_candidates
from nrl_fast.models.recommender.ranker import Ranker
from nrl_fast.models.recommender.ranking_features import Batch, RankingFeatures
from nrl_fast.models.recommender.retrieval import RetrievalModel
from nrl_fast.models.recommender.sources import Sources


@dataclass(frozen=True)
class Engine:
    retrieval: RetrievalModel
    feature_names: list[str]  # see `list_feature_names`
    ranker: Ranker | None  # of all predicted edges; None if a query must name its relation
    group_weights: np.ndarray  # one per dimension group of the exported vectors
    proposal_count: int  # candidates generated per path type or profile
    relation_ranker: Ranker | None  # of the queries that name one of several relations

    @cached_property
    def features(self) -> RankingFeatures:
        return RankingFeatures(self.retrieval, self.feature_names, self.proposal_count)

    def prepare(self) -> RankingFeatures:
        """Build the cached `features` now, so that concurrent threads do not each build them."""
        return self.features

    def create_batch(self, sources: Sources, relations: int | np.ndarray | None = None) -> Batch:
        """Return the queries of `sources`, for all predicted edges or for the index of one relation or one each."""
        return Batch(self.features, sources, None if relations is None else np.full(len(sources.rows), relations))

    def get_ranker(self, batch: Batch) -> Ranker:
        ranker = self.ranker if batch.relations is None else self.relation_ranker
        assert ranker is not None
        return ranker

    def score_pairs(self, batch: Batch, columns: np.ndarray) -> np.ndarray:
        """Return the score of each pair (source i, columns[i, j]), in the shape of `columns`."""
        scores = self.get_ranker(batch)(batch.compute_values(columns))
        return scores + batch.compute_dislike_penalties(columns) if len(batch.sources.dislikes.columns) else scores

    def compute_top_k(self, batch: Batch, k: int, among: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the `k` best candidates of each source, and their scores. Short lists are padded with NONE.

        With `among`, those node indices replace the generated candidates.
        """
        if among is None:
            columns = batch.generate_candidates(min(k, len(self.retrieval.graph.candidates_by_popularity)))
        else:
            columns = batch.filter_candidates(np.tile(among.astype(np.int32), (len(batch.rows), 1)))
        return rank_candidates(columns, self.score_pairs(batch, columns), k)

    def compute_keys(self, rows: np.ndarray) -> np.ndarray:
        """Return the key vectors of `rows`, with each dimension group multiplied by its weight."""
        return self.retrieval.compute_keys(rows) * np.repeat(self.group_weights, np.diff(self.retrieval.group_bounds))
