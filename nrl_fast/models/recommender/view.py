"""Answers queries by id: maps ids to the engine's node indices, and its results to tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.data.embedding import Neighbour
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.nearest import rank_within_groups
from nrl_fast.models.recommender.explanations import find_reasons
from nrl_fast.models.recommender.pending import PendingEdges
from nrl_fast.models.recommender.ranking_features import Batch
from nrl_fast.models.recommender.roles import Roles, ensure_prefix
from nrl_fast.models.recommender.sources import Sources
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import open_thread_pool, parallel_map_slices, run_all_jobs

if TYPE_CHECKING:
    from nrl_fast.models.recommender.extensible import ExtensibleModel

SOURCE, TARGET = 0, 1
REASON_SEPARATOR = " | "
_PAIRS_PER_JOB = 2**13  # so that one job's ranking features fit in the CPU cache
_JOBS_PER_BATCH = 128
_PAIRS_PER_ROW = 32  # of one source, in `score_pairs`
_RESULT_SCHEMA = pa.schema({"id": arrow.STRING, "rank": pa.int64(), "neighbour": arrow.STRING, "score": pa.float32()})


@dataclass(frozen=True)
class View:
    """The lists of `model` for one relation. With `pending`, the sources are the nodes of those edges."""

    model: ExtensibleModel  # without pending edges of its own
    relation: int | None  # an index into `Roles.relations`, or None for all predicted edges
    pending: PendingEdges | None = None

    @property
    def roles(self) -> Roles:
        return self.model._graph.roles.select_relation(self.relation)

    def add_prefixes(self, nodes: list[str], endpoint: int) -> list[str]:
        """Return `nodes` with the node type prefix of `endpoint`, which is SOURCE or TARGET."""
        prefix = self.roles.prefixes[endpoint]
        return [ensure_prefix(node, prefix) for node in nodes] if prefix else nodes

    def find_rows(self, nodes: list[str], endpoint: int) -> np.ndarray:
        """Return the index of each id, or NONE if it is unknown. The prefix of `endpoint` is optional."""
        ids = self.add_prefixes(nodes, endpoint)
        if self.pending and endpoint == SOURCE:
            return np.array([self.pending.index_by_id.get(node, NONE) for node in ids], np.intp)
        return self.model._embedding.find_rows(ids)

    def find_known_rows(self, nodes: list[str], endpoint: int) -> np.ndarray:
        """Return the indices of the known `nodes`. Warn if some are unknown, and raise InputError if all are."""
        rows = self.find_rows(nodes, endpoint)
        if not (rows >= 0).any():
            prefix = self.roles.prefixes[endpoint]
            role = prefix and f" as a {prefix[:-1]}"
            raise InputError(f"The model knows none of the {len(rows):,} ids{role}: {nodes[:3]}...")
        if (rows < 0).any():
            message = "Left out ids that the model does not know: %d, such as %r."
            log.warning(message, np.count_nonzero(rows < 0), nodes[rows.argmin()])
        return rows[rows >= 0]

    def list_sources(self) -> np.ndarray:
        graph = self.model._graph
        if graph.node_types is None or self.relation is None:
            return np.flatnonzero(graph.sources)
        return np.flatnonzero(graph.node_types == graph.get_endpoint_types(np.array(self.relation))[SOURCE])

    def recommend(self, node: str, k: int, among: np.ndarray | None) -> list[Neighbour]:
        rows = self.find_rows([node], SOURCE)
        if rows[0] == NONE:
            self._reject_source(node)
        columns, scores = self.model._engine.compute_top_k(self._create_batch(rows), k, among)
        ids, results = self.model.ids_, zip(columns[0].tolist(), scores[0].tolist(), strict=True)
        return [Neighbour(ids[column], score) for column, score in results if column != NONE]

    def recommend_all(
        self, source_rows: np.ndarray, k: int, among: np.ndarray | None, explain: bool, n_jobs: int
    ) -> pa.RecordBatchReader:
        engine, ids = self.model._engine, self.model._id_array
        source_ids = arrow.from_strings(list(self.pending.index_by_id)) if self.pending else ids
        schema = _RESULT_SCHEMA.append(pa.field("because", arrow.STRING)) if explain else _RESULT_SCHEMA
        rows_per_job = max(1, _PAIRS_PER_JOB // (2 * max(k, 64) if among is None else len(among)))
        engine.prepare()

        def compute_batch(start: int) -> pa.RecordBatch:
            rows = source_rows[start : start + rows_per_job]
            batch = self._create_batch(rows)
            columns, scores = engine.compute_top_k(batch, k, among)
            cells = list_indices, positions = np.nonzero(columns != NONE)
            sources, targets = arrow.take(source_ids, rows[list_indices]), arrow.take(ids, columns[cells])
            arrays = [sources, arrow.from_numpy(positions + 1), targets, arrow.from_numpy(scores[cells])]
            if explain:
                reasons = find_reasons(engine, batch, columns)[cells]
                lists = arrow.build_lists(arrow.take(ids, reasons[reasons != NONE]), (reasons != NONE).sum(axis=1))
                joined = pc.binary_join(lists, arrow.make_scalar(REASON_SEPARATOR))
                arrays.append(pc.coalesce(joined, arrow.make_scalar("")))  # an empty list is null
            return pa.RecordBatch.from_arrays(arrays, schema=schema)

        def iter_batches() -> Iterator[pa.RecordBatch]:
            for first in range(0, len(source_rows), rows_per_job * _JOBS_PER_BATCH):
                starts = range(first, len(source_rows), rows_per_job)[:_JOBS_PER_BATCH]
                with open_thread_pool(n_jobs):  # not held across a yield: the reader may stop at any time
                    results = run_all_jobs(compute_batch, starts)
                yield from results

        return pa.RecordBatchReader.from_batches(schema, iter_batches())

    def score_pairs(self, sources: list[str], targets: list[str]) -> np.ndarray:
        """Return the score of each pair, or NaN. The pairs of a source share its row of a batch."""
        engine, rows, columns = self.model._engine, self.find_rows(sources, SOURCE), self.find_rows(targets, TARGET)
        scores, known = np.full(len(rows), np.nan, np.float32), np.flatnonzero((rows >= 0) & (columns >= 0))
        known = known[np.argsort(rows[known], kind="stable")]
        positions = (rank_within_groups(rows[known]) - 1) % _PAIRS_PER_ROW
        pair_indices = np.full((np.count_nonzero(positions == 0), positions.max(initial=0) + 1), NONE)
        pair_indices[np.cumsum(positions == 0) - 1, positions] = known
        engine.prepare()

        def score_block(row_slice: slice) -> None:
            indices = pair_indices[row_slice]
            block_columns = np.where(indices == NONE, NONE, columns[indices]).astype(np.int32)
            block_scores = engine.score_pairs(self._create_batch(rows[indices[:, 0]]), block_columns)
            scores[indices[indices != NONE]] = block_scores[indices != NONE]

        parallel_map_slices(score_block, len(pair_indices), _PAIRS_PER_JOB // _PAIRS_PER_ROW)
        return scores

    def _create_batch(self, rows: np.ndarray) -> Batch:
        graph = self.model._graph
        sources = self.pending.get_sources(graph, rows) if self.pending else Sources.from_graph(graph, rows)
        return self.model._engine.create_batch(sources, self.relation)

    def _reject_source(self, node: str) -> None:
        roles, embedding = self.roles, self.model._embedding
        source, target = roles.prefixes
        if source and (node in embedding or target + node in embedding):
            node_type = node.partition(":")[0] if node in embedding else roles.target
            raise InputError(f"{node!r} is a {node_type}, and only {roles.source}s get lists.")
        embedding.get_row(ensure_prefix(node, source))  # raises, with spelling suggestions
