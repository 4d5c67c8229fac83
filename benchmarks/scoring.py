"""Code shared by the benchmark scripts: cached measurement, scoring on fixed splits, and the command line."""

import argparse
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from contenders import Contender, Job
from workloads import Workload

from nrl_fast import Embedding, InputError
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.timing import MeasurementError
from nrl_fast.evaluation.classify import DEFAULT_SAMPLE_SIZE, classify
from nrl_fast.evaluation.cluster import cluster
from nrl_fast.runtime.progress import log


def measure_cached(journal: ResultCache, contender: Contender, job: Job, run_job: Callable[[Job], Record]) -> Record:
    """Return the record of `run_job(job)`, from `journal` if it is cached there."""
    settings = {"dataset": job.workload.name, "data": job.workload.fingerprint, "method": contender.label}
    settings |= {"seed": job.seed, "threads": job.threads, "limit": job.timeout}
    with suppress(MeasurementError):  # if the environment cannot be created, the run fails too and records the error
        settings |= contender.get_cache_key()
    message = f"{job.workload.name}: {contender.label}, seed {job.seed}, threads {job.threads}"
    return journal.measure(message, settings, lambda: run_job(job))


def score_classification(embedding: Embedding, workload: Workload) -> Record:
    """Return the mean accuracy with 10% and 50% training labels, over 10 splits (2 above "
    "`DEFAULT_SAMPLE_SIZE` nodes)."""
    scores = classify(
        embedding, workload.labels, shares=(10, 50), repeats=10 if len(embedding) <= DEFAULT_SAMPLE_SIZE else 2
    )
    return {f"accuracy_{train_percent}": float(np.mean(runs)) for train_percent, runs in scores.accuracy.items()}


def score_clustering(embedding: Embedding, workload: Workload) -> Record:
    return {name: runs[0] for name, runs in cluster(embedding, workload.labels, repeats=1).scores.items()}


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("results"), help="output directory (default: results)"
    )
    return parser


def run_script(run_benchmark: Callable[[Path], str]) -> None:
    """Call `run_benchmark` with a temporary directory, log one line per run, and print the Markdown it returns."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.module == "result_cache")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with TemporaryDirectory() as scratch_directory:
            print(run_benchmark(Path(scratch_directory)))
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Completed runs are in the journal.")
