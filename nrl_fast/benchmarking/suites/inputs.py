"""Shared driver for the suites that compare variants of one network."""

from collections.abc import Sequence

import numpy as np

from nrl_fast.benchmarking.method_configs import MethodConfig
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.suites.trials import Dataset, Trial, run_trials
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import format_count
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.tables import format_markdown_table

SEED_COUNT = 3


def compare_inputs(
    result_cache: ResultCache,
    title: str,
    message: str,
    variants: Sequence[Dataset],
    methods: Sequence[MethodConfig],
    quick: bool,
) -> str:
    """Report the accuracy of each method on each of `variants`, training the classifier on 10% of the labels."""
    seed_count = 1 if quick else SEED_COUNT

    def score_trial(trial: Trial, embedding: Embedding) -> Record:
        runs = classify(embedding, trial.data.labels, shares=[10], n_jobs=result_cache.threads).accuracy[10]
        return {"accuracy": float(np.mean(runs))}

    trials = [Trial(variant, method, seed) for variant in variants for method in methods for seed in range(seed_count)]
    results = run_trials(result_cache, trials, score_trial)
    rows = [
        [variant.name, *(results.format_score(variant.name, method.label, "accuracy") for method in methods)]
        for variant in variants
    ]
    introduction = (
        f"Accuracy in percent from 10% of the labels, over {format_count(seed_count, 'training seed')}. {message}"
    )
    table = format_markdown_table(["Input", *(method.label for method in methods)], rows)
    return result_cache.write_reports([f"## {title}", introduction, table, results.format_failures()])
