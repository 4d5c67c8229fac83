"""Top-k ranking by the recommender and its vectors, compared with the path and popularity baselines."""

from functools import partial

import numpy as np

from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.suites.trials import load_datasets
from nrl_fast.data.network import Network
from nrl_fast.evaluation.ranking import DEFAULT_K, rank_links
from nrl_fast.evaluation.synthetic import planted_tastes
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.runtime.version import compute_source_checksum

DATASETS = ("citeseer-m10", "dblp", "cora", "citeseer", "pubmed", "wiki")
USER_COUNT, QUICK_USER_COUNT = 20_000, 800
RANKERS = ("recommender", "vectors", "paths", "popularity")


def run(result_cache: ResultCache, quick: bool) -> str:
    networks = {data.name: data.network for data in load_datasets(DATASETS, quick)}
    user_count = QUICK_USER_COUNT if quick else USER_COUNT
    networks[f"{user_count:,} generated users"] = Network.read(
        planted_tastes(user_count, np.random.default_rng(0)), bipartite=True
    )
    rows, failures = [], []
    for name, network in networks.items():
        settings = {"dataset": name, "seed": 0, "source": compute_source_checksum()}
        record = result_cache.measure(f"{name}: ranking", settings, partial(_score, network, result_cache.threads))
        rows.append([name, *(_format_cell(record.get(ranker)) for ranker in RANKERS)])
        failures += [f"- {name} failed: {record['failure']}"] if "failure" in record else []
    introduction = (
        f"Recall@{DEFAULT_K} / NDCG@{DEFAULT_K} in percent, on one split that hides a tenth of the edges, or "
        "a fifth of those between "
        "users and items. Vectors are the recommender's queries and keys, ranked by their dot products."
    )
    table = format_markdown_table(["Network", *map(str.capitalize, RANKERS)], rows)
    return result_cache.write_reports(["## Recommendations", introduction, table, "\n".join(failures)])


def _score(network: Network, threads: int) -> Record:
    return rank_links(network, Recommender(random_state=0, n_jobs=threads), vectors=True).scores


def _format_cell(scores: dict[str, list[float]] | None) -> str:
    return EMPTY_CELL if scores is None else f"{scores['recall'][0]:.1f} / {scores['ndcg'][0]:.1f}"
