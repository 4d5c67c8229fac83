"""Side-by-side ratios of time, with accuracy and peak memory beside each.

    python benchmarks/ratios.py                      the groups dblp, gae and start-up
    python benchmarks/ratios.py cbow mrnr-fast       single rows
    python benchmarks/ratios.py large --large DIR    a million nodes: generated, or a directory of plain files

Runs of the two variants alternate, and each time is a median. A variant is not repeated once it exceeds --budget.
"""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import llvmlite.binding
from contenders import (
    BIGGRAPH,
    OURS,
    PEERS,
    Contender,
    Job,
    PecanPyCommand,
    RunnerCall,
    ShortCommand,
    SimilarCommand,
    TrainCommand,
    make_fit_contender,
)
from scoring import create_parser, measure_cached, run_script, score_classification, score_clustering
from workloads import Workload

from nrl_fast.benchmarking import method_configs
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.timing import NRL_FAST
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table, format_significant


@dataclass(frozen=True)
class Variant:
    contender: Contender
    dataset: str  # a data set, or "large"
    threads: int | None = None  # overrides --threads


@dataclass(frozen=True)
class Comparison:
    ours: Variant
    other: Variant | None = None
    target: float = 0
    metric: str = "faster"  # or "slower" or "extra seconds", for which `target` is an upper bound


def make_comparison(ours: Contender, other: Contender, dataset: str, target: float, **options: object) -> Comparison:
    return Comparison(Variant(ours, dataset), Variant(other, dataset), target, **options)


def make_thread_comparison(contender: Contender) -> Comparison:
    return Comparison(Variant(contender, "large"), Variant(contender, "large", threads=1), 1.8)


def make_cold_cache_comparison(command: TrainCommand) -> Comparison:
    cold_command = replace(command, label=f"{command.label}, first run", cold_cache=True)
    return make_comparison(cold_command, command, "dblp", 15, metric="extra seconds")


HAS_AVX_512 = llvmlite.binding.get_host_cpu_features().get("avx512f") and "NUMBA_CPU_NAME" not in os.environ
MRNR_COMMAND = TrainCommand("`mrnr train`", method_configs.MRNR)
CLUSTER = ("--memory", "3GB", "--workers", "2")
DANRL_COMMAND = TrainCommand("`danrl train`", method_configs.DANRL)
GENSIM_ONE_WALK = replace(PEERS["gensim-cbow"], label="gensim CBOW, 1 walk", walks_per_node=1)
CBOW_ONE_WALK = make_fit_contender(method_configs.CBOW.make_variant("DeepWalk, CBOW, 1 walk", n_walks=1))
NUMPY = ShortCommand("`import numpy`", (sys.executable, "-c", "import numpy"))
PANDAS = RunnerCall("pandas `read_csv`, `factorize`", "pandas_reading", environment="pandas")

GROUPS = {
    "dblp": {
        "cbow": make_comparison(OURS["cbow"], PEERS["gensim-cbow"], "dblp", 14 if HAS_AVX_512 else 9),
        "mrnr": make_comparison(OURS["mrnr"], PEERS["gensim-cbow"], "dblp", 6),
        "skip-gram": make_comparison(OURS["skip-gram"], PEERS["grape-skip-gram"], "dblp", 6),
        "node2vec": make_comparison(OURS["node2vec"], PEERS["grape-node2vec"], "dblp", 6),
        "mrnr-fast": make_comparison(OURS["mrnr-fast"], PEERS["pycleora"], "dblp", 2),
        "mrnr-command": make_comparison(MRNR_COMMAND, PecanPyCommand("`pecanpy`", environment="pecanpy"), "dblp", 6),
    },
    "gae": {
        "danrl-cora": make_comparison(OURS["danrl"], PEERS["gae"], "cora", 15),
        "danrl-pubmed": make_comparison(OURS["danrl"], PEERS["gae"], "pubmed", 30),
        "danrl-memory": Comparison(Variant(DANRL_COMMAND, "pubmed")),
    },
    "start-up": {
        "help": make_comparison(ShortCommand("`--help`", (*NRL_FAST, "--help")), NUMPY, "dblp", 1.5, metric="slower"),
        "similar": make_comparison(SimilarCommand("`similar`"), NUMPY, "dblp", 4, metric="slower"),
        "mrnr-first-run": make_cold_cache_comparison(MRNR_COMMAND),
        "danrl-first-run": make_cold_cache_comparison(DANRL_COMMAND),
    },
    "large": {
        "reading": make_comparison(RunnerCall("`Network.read`", "nrl_fast_reading"), PANDAS, "large", 2),
        "cbow-one-walk": make_comparison(CBOW_ONE_WALK, GENSIM_ONE_WALK, "large", 10),
        "mrnr-large": make_comparison(MRNR_COMMAND, GENSIM_ONE_WALK, "large", 3),
        "danrl-large": make_comparison(DANRL_COMMAND, GENSIM_ONE_WALK, "large", 3),
        "cbow-threads": make_thread_comparison(CBOW_ONE_WALK),
    },
    "cluster": {
        f"{name}-cluster": make_comparison(
            TrainCommand(f"`{name} train {' '.join(CLUSTER)}`", method, flags=CLUSTER), BIGGRAPH, "large", 2
        )
        for name, method in (
            ("mrnr", method_configs.MRNR),
            ("danrl", method_configs.DANRL.make_variant("", n_components=100)),
        )
    },
}
ROWS = {name: comparison for group in GROUPS.values() for name, comparison in group.items()}
STARTUP_REPEAT_FACTOR = 5  # start-up times are noisy and cheap to measure, so they get more repeats


def run_interleaved(
    journal: ResultCache, variants: list[Variant], workloads: dict[str, Workload], options
) -> dict[Variant, list]:
    def run_and_score(variant: Variant, job: Job) -> Record:
        usage, embedding = variant.contender.run(job)
        if embedding is None:
            return usage
        score_embedding = score_clustering if variant.dataset in ("cora", "pubmed") else score_classification
        return usage | score_embedding(embedding, job.workload)

    runs: dict[Variant, list[Record]] = {variant: [] for variant in variants}
    for repeat in range(options.repeats * STARTUP_REPEAT_FACTOR):
        for variant, records in runs.items():
            elapsed_seconds = sum(record.get("seconds", float("inf")) for record in records)
            repeat_count = options.repeats * (
                STARTUP_REPEAT_FACTOR if isinstance(variant.contender, ShortCommand | SimilarCommand) else 1
            )
            if repeat < repeat_count and (not records or elapsed_seconds < options.budget):
                job = Job(workloads[variant.dataset], variant.threads or journal.threads, repeat, options.limit)
                records.append(measure_cached(journal, variant.contender, job, partial(run_and_score, variant)))
    return runs


def format_verdict(comparison: Comparison, ours: list[Record], other: list[Record]) -> list[str]:
    """Return the table cells for the ratio, the target, and whether the target is met."""
    if not (ours and other):
        return [EMPTY_CELL] * 3
    our_seconds, other_seconds = compute_median_seconds(ours), compute_median_seconds(other)
    if comparison.metric == "faster":
        return [
            f"{other_seconds / our_seconds:.2f} times as fast",
            f"≥ {comparison.target}",
            "yes" if other_seconds / our_seconds >= comparison.target else "no",
        ]
    if comparison.metric == "extra seconds":
        value, text = our_seconds - other_seconds, f"{our_seconds - other_seconds:.1f} s more"
    else:
        value, text = our_seconds / other_seconds, f"{our_seconds / other_seconds:.2f} times as long"
    return [text, f"≤ {comparison.target}", "yes" if value <= comparison.target else "no"]


def compute_median_seconds(records: list[Record]) -> float:
    return median(record["seconds"] for record in records)


def format_measurements(records: list[Record]) -> list[str]:
    """Return the table cells for the median seconds with the run count, the peak memory, and the mean scores."""
    if not records:
        return [EMPTY_CELL] * 3
    time = f"{format_significant(compute_median_seconds(records))} ({len(records)})"
    names = [name for name in ("accuracy_10", "accuracy_50", "acc", "nmi") if name in records[0]]
    scores = " / ".join(f"{mean(record[name] for record in records):.1f}" for name in names)
    return [time, f"{max(record['peak_mb'] for record in records):,.0f}", scores or EMPTY_CELL]


def run_benchmark(options, scratch_directory: Path) -> str:
    comparisons = {
        name: comparison
        for argument in options.rows
        for name, comparison in (GROUPS.get(argument) or {argument: ROWS[argument]}).items()
    }
    journal = ResultCache(options.output, "-".join(["ratios", *options.rows])[:100], options.threads, options.resume)
    variants = [
        variant for comparison in comparisons.values() for variant in (comparison.ours, comparison.other) if variant
    ]
    sources = {"large": options.large}
    workloads = {
        s.dataset: Workload(options.data or sources.get(s.dataset, s.dataset), scratch_directory / s.dataset)
        for s in variants
    }
    runs = run_interleaved(journal, variants, workloads, options)

    def format_label(variant: Variant) -> str:
        return variant.contender.label + (f", {variant.threads} thread" if variant.threads else "")

    table_rows = []
    for comparison in comparisons.values():
        ours, other = (
            [run for run in runs.get(variant, []) if "seconds" in run]
            for variant in (comparison.ours, comparison.other)
        )
        other_label = format_label(comparison.other) if comparison.other else EMPTY_CELL
        cells = [
            cell for pair in zip(format_measurements(ours), format_measurements(other), strict=True) for cell in pair
        ]
        table_rows.append(
            [
                workloads[comparison.ours.dataset].name,
                format_label(comparison.ours),
                other_label,
                *format_verdict(comparison, ours, other),
                *cells,
            ]
        )
    header = ["Network", "Ours", "Against", "Ratio", "Target", "Met"]
    header += [f"{quantity}, {owner}" for quantity in ("Seconds", "Peak MB", "Scores") for owner in ("ours", "other")]
    failures = [
        f"- {format_label(variant)}: {run['failure']}."
        for variant, records in runs.items()
        for run in records
        if "failure" in run
    ]
    introduction = (
        "Seconds are medians, with the number of runs in brackets. A command is timed whole; a method, from a graph "
        "in memory to its vectors. Scores are mean accuracy when trained on 10 / 50%, or on cora and pubmed the ACC / "
        "NMI of k-means. Met speaks of the ratio alone."
    )
    return journal.write_reports(
        ["## Ratios", introduction, format_markdown_table(header, table_rows, left_column_count=4), "\n".join(failures)]
    )


def main() -> None:
    listing = "\n".join(f"  {group}: {' '.join(rows)}" for group, rows in GROUPS.items())
    parser = create_parser(f"{__doc__}\nGroups and their rows:\n{listing}")
    parser.add_argument("rows", nargs="*", default=["dblp", "gae", "start-up"], help="groups or rows")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--repeats", type=int, default=3, help="runs per variant (default: 3)")
    parser.add_argument("--budget", type=float, default=30.0, help="seconds of timed work per variant (default: 30)")
    parser.add_argument("--limit", type=float, default=3600.0, help="seconds for one run (default: 3600)")
    parser.add_argument("--large", default="1000000", help="nodes to generate, or a directory (default: 1000000)")
    parser.add_argument("--data", help="run every row on this data set, directory or number of nodes")
    parser.add_argument("--resume", action="store_true", help="reuse the runs completed by an earlier call")
    options = parser.parse_args()
    if unknown := set(options.rows) - {*GROUPS, *ROWS}:
        parser.error(f"no row or group is named {', '.join(sorted(unknown))}:\n{listing}")
    run_script(partial(run_benchmark, options))


if __name__ == "__main__":
    main()
