"""Runs each method on each network with each seed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nrl_fast.benchmarking.method_configs import MethodConfig
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.synthetic import planted_topics
from nrl_fast.evaluation.tables import EMPTY_CELL, format_mean_std, format_significant
from nrl_fast.runtime.version import compute_source_checksum

GENERATED = "generated"
SDBLP_MESSAGE = "sdblp approximates the paper's network of that name, which its stated rule does not give."


@dataclass(frozen=True)
class Dataset:
    name: str
    network: Network
    labels: Labels

    @property
    def titles(self) -> list[str]:
        assert self.network.text is not None
        return self.network.text.fill_null("").to_pylist()


def load_datasets(names: Iterable[str], quick: bool) -> list[Dataset]:
    """Load all data sets eagerly, so that a download fails before any training. `quick` returns a synthetic one."""
    if quick:
        return [Dataset(GENERATED, *planted_topics(1000, topics=10))]
    return [Dataset(name, *load_dataset(name)) for name in names]


class Trial(NamedTuple):
    """One training run."""

    data: Dataset
    method: MethodConfig
    seed: int


class Results:
    """The records of trials, by data set and method."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.failed = [record for record in records if "failure" in record]
        self._groups: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in records:
            if "failure" not in record:
                self._groups[record["dataset"], record["method"]].append(record)

    def get_records(self, dataset: str, method: str) -> list[Record]:
        return self._groups[dataset, method]

    def get_values(self, dataset: str, method: str, metric: str) -> list[float]:
        return [record[metric] for record in self.get_records(dataset, method)]

    def compute_mean(self, dataset: str, method: str, metric: str) -> float:
        return float(np.mean(self.get_values(dataset, method, metric) or np.nan))

    def format_score(self, dataset: str, method: str, metric: str) -> str:
        """Format the mean and standard deviation of `metric` over the seeds."""
        return format_mean_std(runs) if (runs := self.get_values(dataset, method, metric)) else EMPTY_CELL

    def format_seconds(self, dataset: str, method: str) -> str:
        """Format the median duration of `fit`."""
        return (
            format_significant(float(np.median(runs)))
            if (runs := self.get_values(dataset, method, "seconds"))
            else EMPTY_CELL
        )

    def format_failures(self) -> str:
        lines = (f"- {record['method']} on {record['dataset']} failed: {record['failure']}" for record in self.failed)
        return "\n".join(dict.fromkeys(lines))


def run_trials(
    result_cache: ResultCache,
    trials: Sequence[Trial],
    score: Callable[[Trial, Embedding], Record],
    score_settings: Record | None = None,
) -> Results:
    """Train each trial that is not cached, and pass its embedding to `score`.

    `score_settings` are added to the record and the cache key of every trial.
    """
    warmed_labels = set()

    def run_trial(trial: Trial) -> Record:
        data, method, seed = trial
        if method.label not in warmed_labels:
            method.compile_kernels(result_cache.threads)
            warmed_labels.add(method.label)
        start = time.perf_counter()
        vectors, selected_params = method.embed(data.network, seed, result_cache.threads)
        metadata = {"seconds": time.perf_counter() - start, "choices": selected_params}
        return metadata | score(trial, Embedding(data.network.ids, vectors))

    records = []
    for number, trial in enumerate(trials, 1):
        message = f"[{number}/{len(trials)}] {trial.data.name}: {trial.method.label}, seed {trial.seed}"
        settings = build_settings(trial.data.name, trial.method, trial.seed) | (score_settings or {})
        records.append(result_cache.measure(message, settings, partial(run_trial, trial)))
    return Results(records)


def build_settings(dataset: str, method: MethodConfig, seed: int) -> Record:
    """Return the settings that identify a trial in the result cache."""
    settings = {"dataset": dataset, "method": method.label, "parameters": method.parameters}
    return settings | {"seed": seed, "source": compute_source_checksum()}
