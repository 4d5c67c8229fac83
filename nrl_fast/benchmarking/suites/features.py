"""Classification with sentence embeddings as features, and with corrupted weights and titles."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.benchmarking.baselines import embed_smoothed_tf_idf
from nrl_fast.benchmarking.method_configs import DANRL, MRNR, SMOOTHED
from nrl_fast.benchmarking.result_cache import ResultCache
from nrl_fast.benchmarking.suites.inputs import compare_inputs
from nrl_fast.benchmarking.suites.trials import Dataset, load_datasets
from nrl_fast.data.network import Network
from nrl_fast.runtime.threads import open_thread_pool

DATASETS = ("citeseer-m10", "dblp")
ENCODER = "Xenova/all-MiniLM-L6-v2"
METHODS = (MRNR, DANRL, SMOOTHED.make_variant("Smoothed input"))
BASELINE_MESSAGE = "The baseline smooths the embedding where there is one, and else the TF-IDF of the titles."


def run(result_cache: ResultCache, quick: bool) -> str:
    datasets, variants = load_datasets(DATASETS, quick), []
    for data in datasets:
        embedding = (
            embed_smoothed_tf_idf(data.network, hops=0) if quick else _encode_titles(data.titles, result_cache.threads)
        )
        variants += [
            _make_variant(data, "titles"),
            _make_variant(data, "embedding", text=None, features=embedding),
            _make_variant(data, "titles and embedding", features=embedding),
        ]
    message = f"The embedding is {'the SVD of TF-IDF' if quick else ENCODER} of each title. {BASELINE_MESSAGE}"
    return compare_inputs(
        result_cache, "Features", message, [*variants, *_generate_corrupted_variants(datasets[0])], METHODS, quick
    )


def _encode_titles(titles: list[str], threads: int) -> np.ndarray:
    with open_thread_pool(threads):
        return Pretrained.find(ENCODER).encode(titles)


def _generate_corrupted_variants(data: Dataset) -> Iterator[Dataset]:
    rng, upper = np.random.default_rng(0), sp.triu(data.network.adjacency, format="csr")
    outlier_weights, pareto_weights = upper.copy(), upper.copy()
    outlier_weights.data[0], pareto_weights.data[:] = 1e9, 1 + rng.pareto(1, upper.nnz)
    yield _make_variant(data, "one edge of weight 1e9", adjacency=outlier_weights + outlier_weights.T)
    yield _make_variant(data, "random Pareto weights", adjacency=pareto_weights + pareto_weights.T)
    titles = data.titles
    is_replaced = rng.random(len(titles)) < 0.5
    for name, placeholder in (("empty", ""), ('"No abstract available"', "No abstract available")):
        yield _make_variant(data, f"half the titles {name}", text=np.where(is_replaced, placeholder, titles).tolist())


def _make_variant(data: Dataset, name: str, **overrides: object) -> Dataset:
    network = data.network
    params = {"adjacency": network.adjacency, "text": network.text} | overrides
    return replace(data, name=f"{data.name}, {name}", network=Network(network.ids, **params))  # type: ignore[arg-type]
