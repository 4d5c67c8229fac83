"""The k nearest neighbours of every node, by exact search or, for large embeddings, an inverted-file (IVF) index."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.embedding import Embedding, NodeTypeFilter
from nrl_fast.data.network import Network
from nrl_fast.linalg.ivf import IVFIndex
from nrl_fast.linalg.nearest import NeighbourResult, rank_within_groups
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import require_memory
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.progress import create_progress_bar, log
from nrl_fast.runtime.threads import count_threads, open_thread_pool, run_jobs
from nrl_fast.tasks.sampling import sample_rows
from nrl_fast.tasks.search import Candidates

MAX_EXACT_NODES = 200_000
MAX_EXACT_GROUP_SIZE = 10_000  # up to this many queries or candidates of a node type, an index costs what it saves
TUNING_SAMPLE_SIZE = 1000  # queries whose exact neighbours determine the number of probes
TARGET_RECALL = 0.96  # on the sample; exceeds 0.95 to allow for sampling error
MAX_PROBED_FRACTION = 0.5  # of the inverted lists; beyond that, exact search takes about as long
MIN_QUERIES_PER_JOB = 256  # lower limit on the queries per job
_MAX_SCORES_PER_JOB, _MAX_RESULTS_PER_JOB, _MIN_JOB_COUNT = 2**28, 2**18, 64


class NeighbourSearch:
    """An IVF index for each group of queries. Construct it inside `open_thread_pool`."""

    def __init__(self, candidates: Candidates, k: int, exact: bool) -> None:
        self.candidates, self.k = candidates, k
        self.groups = candidates.get_query_groups(np.arange(len(candidates.queries)))
        self.has_vector = candidates.queries.vectors.any(axis=1)  # a zero vector is neither a query nor a candidate
        is_candidate = (
            self.has_vector if candidates.nodes is candidates.queries else candidates.nodes.vectors.any(axis=1)
        )
        self.index_by_group: dict[int, IVFIndex] = {}
        total_miss_rate, score_count = 0.0, 0.0
        for group in np.unique(self.groups).tolist():
            query_rows = np.flatnonzero((self.groups == group) & self.has_vector)
            candidate_rows = np.flatnonzero(candidates.build_mask(group) & is_candidate)
            is_large_group = min(len(query_rows), len(candidate_rows)) > MAX_EXACT_GROUP_SIZE
            approximate = not exact and len(candidates.nodes) > MAX_EXACT_NODES and is_large_group
            self.index_by_group[group], recall = self._build_index(query_rows, candidate_rows, approximate)
            total_miss_rate += (1 - recall) * len(query_rows)
            score_count += self.index_by_group[group].probed_fraction * len(candidate_rows) * len(query_rows)
        self.is_exact = all(index.probed_fraction == 1 for index in self.index_by_group.values())
        self.recall = 1 - total_miss_rate / len(self.groups)
        # Large jobs amortise each inverted list's matrix product; small jobs balance the load and respond to Ctrl-C.
        job_fraction = min(_MAX_SCORES_PER_JOB / (score_count + 1), 1 / _MIN_JOB_COUNT)
        max_queries = min(len(self.groups) * job_fraction, _MAX_RESULTS_PER_JOB / k)
        self.queries_per_job = max(MIN_QUERIES_PER_JOB, int(max_queries))

    def find(self, rows: np.ndarray) -> NeighbourResult:
        """Return (query rows, node rows, cosines) for the ascending `rows`, by query and then by descending cosine."""
        results, rows = [(rows[:0], rows[:0], np.empty(0, np.float32))], rows[self.has_vector[rows]]
        for group in np.unique(self.groups[rows]).tolist():
            query_rows = rows[self.groups[rows] == group]
            queries, excluded = self._prepare_queries(query_rows)
            query_indices, nodes, cosines = self.index_by_group[group].search(queries, self.k, excluded)
            results.append((query_rows[query_indices], nodes, cosines))
        queries, nodes, cosines = map(np.concatenate, zip(*results, strict=True))
        order = np.argsort(queries, kind="stable")
        return queries[order], nodes[order], cosines[order].clip(-1, 1)

    def _build_index(
        self, query_rows: np.ndarray, candidate_rows: np.ndarray, approximate: bool
    ) -> tuple[IVFIndex, float]:
        """Return an index of `candidate_rows`, and its recall on a sample of `query_rows`.

        If `approximate`, it has sqrt(candidates) inverted lists and probes enough of them to reach TARGET_RECALL.
        """
        list_count = math.isqrt(len(candidate_rows)) if approximate else 1
        index = IVFIndex.build(self.candidates.nodes.vectors, candidate_rows, list_count, np.random.default_rng(0))
        if not approximate:
            return index, 1.0
        sample = query_rows[sample_rows(len(query_rows), TUNING_SAMPLE_SIZE)]
        queries, excluded = self._prepare_queries(sample)
        index, recall = index.calibrate_probe_count(queries, self.k, excluded, TARGET_RECALL)
        if index.probed_fraction <= MAX_PROBED_FRACTION:
            return index, recall
        return replace(index, probe_count=list_count), 1.0

    def _prepare_queries(self, rows: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
        """Return the L2-normalised vectors of the queries in `rows`, and their (rows, nodes) exclusion matrix."""
        pairs, shape = self.candidates.find_excluded_pairs(rows), (len(rows), len(self.candidates.nodes))
        excluded = sp.csr_array((np.ones(len(pairs[0]), bool), pairs), shape)
        return normalize_rows_inplace(self.candidates.queries.vectors[rows]), excluded


def find_similar_to_all(
    embedding: Embedding,
    k: int,
    edges: Network | None,
    text: Mapping[str, str] | None,
    only: NodeTypeFilter,
    among: Embedding | None,
    exact: bool,
    verbose: bool,
    n_jobs: int | None = None,
) -> pa.RecordBatchReader:
    """Implement `Embedding.similar_to_all`."""
    k, candidates = check_integer("k", k, 1), Candidates.build(embedding, edges, only, among)
    require_memory(candidates.nodes.vectors.nbytes, f"Searching for all neighbours of {len(embedding):,} nodes")
    with open_thread_pool(n_jobs):
        search = NeighbourSearch(candidates, k, exact)
    if not search.is_exact:
        message = (
            f"Approximate search, with a recall@%d of %.3f on a sample. For exact search, pass {get_flag('exact')}."
        )
        log.info(message, k, search.recall)
    if zero_count := np.count_nonzero(~search.has_vector):
        log.info("Nodes with no edge or usable attribute have a zero vector, and get no neighbours: %d.", zero_count)
    ids = arrow.from_strings(candidates.nodes.ids)
    query_ids = ids if among is None else arrow.from_strings(embedding.ids)
    texts = [] if text is None else [arrow.from_strings([text.get(node) or "" for node in candidates.nodes.ids])]
    fields = {"id": arrow.STRING, "rank": pa.int64(), "neighbour": arrow.STRING, "score": pa.float32()}
    schema = pa.schema(fields | ({"text": arrow.STRING} if texts else {}))

    def search_batch(start: int) -> pa.RecordBatch:
        rows, neighbour_rows, cosines = search.find(
            np.arange(start, min(start + search.queries_per_job, len(embedding)))
        )
        ranks = arrow.from_numpy(rank_within_groups(rows))
        columns = [arrow.take(query_ids, rows), ranks, arrow.take(ids, neighbour_rows), arrow.from_numpy(cosines)]
        return pa.RecordBatch.from_arrays(
            columns + [arrow.take(column, neighbour_rows) for column in texts], schema=schema
        )

    def iter_batches() -> Iterator[pa.RecordBatch]:
        job_starts, jobs_per_round = range(0, len(embedding), search.queries_per_job), 4 * count_threads(n_jobs)
        with create_progress_bar(len(job_starts), "Searching", verbose) as bar:
            for first_job in range(0, len(job_starts), jobs_per_round):
                batches = []
                with open_thread_pool(n_jobs):  # not held across a yield: the reader may stop at any time
                    for batch in run_jobs(search_batch, job_starts[first_job : first_job + jobs_per_round]):
                        batches.append(batch)
                        bar.update()
                yield from batches

    return pa.RecordBatchReader.from_batches(schema, iter_batches())
