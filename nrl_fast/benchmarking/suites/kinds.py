"""Classification on typed networks and on their untyped equivalents, with and without a random relation."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.benchmarking.baselines import count_terms
from nrl_fast.benchmarking.method_configs import DANRL, DEEPWALK, MRNR
from nrl_fast.benchmarking.result_cache import ResultCache
from nrl_fast.benchmarking.suites.inputs import compare_inputs
from nrl_fast.benchmarking.suites.trials import Dataset, load_datasets
from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network

DATASETS = ("citeseer-m10", "cora")
TAGS_PER_PAPER, PAPERS_PER_TAG = 5, 20
DESCRIPTION = (
    "Papers cite papers and mention words, which are nodes here and no attributes. The noise gives each paper "
    f"{TAGS_PER_PAPER} random tags. Merged networks have the same nodes and edges, but no kinds or relations."
)


def run(result_cache: ResultCache, quick: bool) -> str:
    variants = [variant for data in load_datasets(DATASETS, quick) for variant in _generate_variants(data)]
    return compare_inputs(result_cache, "Kinds of node", DESCRIPTION, variants, (MRNR, DANRL, DEEPWALK), quick)


def _generate_variants(data: Dataset) -> Iterator[Dataset]:
    ids, rng = np.array(data.network.ids), np.random.default_rng(0)
    citing, cited = sp.triu(data.network.adjacency).nonzero()
    mentioning, words = count_terms(data.network).nonzero()
    tagged = np.repeat(ids, TAGS_PER_PAPER)
    tags = rng.integers(len(tagged) // PAPERS_PER_TAG, size=len(tagged))
    clean_relations = {
        ("paper", "cites", "paper"): (ids[citing], ids[cited]),
        ("paper", "has", "word"): (ids[mentioning], words),
    }
    labels = Labels([f"paper:{node}" for node in data.labels.ids], data.labels.labels)
    for suffix, relations in (
        ("", clean_relations),
        (" with noise", clean_relations | {("paper", "tagged", "tag"): (tagged, tags)}),
    ):
        network = Network.from_tables(
            edges={key: pa.table(endpoints, ["source", "target"]) for key, endpoints in relations.items()}
        )
        yield Dataset(f"{data.name}{suffix}, as kinds", network, labels)
        yield Dataset(f"{data.name}{suffix}, merged", Network(network.ids, network.adjacency != 0), labels)
