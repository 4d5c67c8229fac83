"""`similar_to_all`, approximate and exact, side by side on saved vectors.

python benchmarks/search.py vectors.npy

Approximate search is timed on all queries. Exact search is linear in their count, so it is extrapolated from a sample.
Recall is measured on that sample, which is independent of the sample used to select the number of probes.
"""

import argparse
import logging
import time

import numpy as np

from nrl_fast import Embedding
from nrl_fast.evaluation.tables import format_markdown_table
from nrl_fast.runtime.threads import count_usable_cores, open_thread_pool, parallel_map_slices
from nrl_fast.tasks.search import Candidates
from nrl_fast.tasks.search_all import NeighbourSearch


def compare_search_modes(embedding: Embedding, k: int, query_count: int) -> str:
    node_count = len(embedding)
    Embedding(embedding.ids[:100], embedding.vectors[:100]).similar_to_all(k).read_all()  # compiles the kernels
    start_time = time.perf_counter()
    table = embedding.similar_to_all(k).read_all()
    approximate_seconds = time.perf_counter() - start_time

    sample = np.sort(np.random.default_rng(1).choice(node_count, min(query_count, node_count), replace=False))
    with open_thread_pool(None):
        search = NeighbourSearch(Candidates.build(embedding, None, None, None), k, exact=True)
        start_time = time.perf_counter()
        results = parallel_map_slices(
            lambda query_slice: search.find(sample[query_slice]), len(sample), search.queries_per_job
        )
        exact_seconds = time.perf_counter() - start_time

    rows, neighbours, _ = map(np.concatenate, zip(*results, strict=True))
    exact_pairs = {
        (embedding.ids[row], embedding.ids[neighbour]) for row, neighbour in zip(rows, neighbours, strict=True)
    }
    approximate_results = table.filter(np.isin(np.cumsum(table["rank"].to_numpy() == 1) - 1, sample)).to_pydict()
    approximate_pairs = set(zip(approximate_results["id"], approximate_results["neighbour"], strict=True))
    recall = len(exact_pairs & approximate_pairs) / len(exact_pairs)
    extrapolated_seconds = exact_seconds * node_count / len(sample)
    table_rows = [
        ["Default", f"{node_count:,}", f"{approximate_seconds:.1f}", f"{approximate_seconds:.1f}", f"{recall:.3f}"],
        ["Exact", f"A sample of {len(sample):,}", f"{exact_seconds:.1f}", f"{extrapolated_seconds:.0f} (scaled)", "1"],
    ]
    header = ["Search", "Queries timed", "Seconds", "Seconds for all", f"Recall@{k}"]
    shape = f"{node_count:,} nodes, {embedding.vectors.shape[1]} dimensions, {count_usable_cores()} threads"
    speedup = extrapolated_seconds / approximate_seconds
    return f"{format_markdown_table(header, table_rows, left_column_count=2)}\n\n{speedup:.1f} times as fast; {shape}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vectors")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--queries", type=int, default=10_240, help="for exact search")
    args = parser.parse_args()
    logging.basicConfig(level="INFO", format="%(message)s")
    print(compare_search_modes(Embedding.load(args.vectors), args.k, args.queries))
