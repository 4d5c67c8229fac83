"""`train` in memory and on local clusters: time, memory and accuracy, and the tasks and bytes of each stage.

python benchmarks/scale.py 5000000 --memory 5GB
python benchmarks/scale.py 1000000 --memory 13GB --workers 2 4 10 16 --cluster-only
python benchmarks/scale.py 20000000 --memory 16GB --methods mrnr --cluster-only
"""

from functools import partial
from pathlib import Path

from contenders import Job, TrainCommand
from scoring import create_parser, measure_cached, run_script
from workloads import Workload

from nrl_fast import Embedding
from nrl_fast.benchmarking import method_configs
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.tables import format_markdown_table, format_significant

METHODS = {
    "mrnr": method_configs.MRNR,
    "danrl": method_configs.DANRL.make_variant("DANRL", n_components=100),
    "deepwalk": method_configs.DEEPWALK,
}
RUN_HEADER = [
    *("Method", "Run", "Seconds", "Processor seconds", "Of them, starting workers", "Peak MB"),
    *("Caller's peak MB", "Worker's peak MB beyond libraries", "Largest partition / mean", "Accuracy, 10%"),
]
# Bytes that Dask sent between processes and spilled, that were written to scratch files, and that products read.
BYTE_COUNTERS = ("sent", "spilled", "written", "read")
STAGE_HEADER = [
    *("Method", "Run", "Stage", "Seconds", "Processor seconds", "Steps", "Tasks", "Workers with tasks", "Products"),
    *(f"Bytes {name} an edge" for name in BYTE_COUNTERS),
]


def run_and_score(command: TrainCommand, job: Job) -> Record:
    usage, embedding = command.run(job)
    return usage | {"accuracy": compute_accuracy(embedding, job.workload)}


def compute_accuracy(embedding: Embedding, workload: Workload) -> float | None:
    if not (workload.directory / "labels.tsv").exists():
        return None
    runs = classify(embedding, workload.labels, shares=[10], repeats=3).accuracy[10]
    return sum(runs) / len(runs)


def format_run(run: Record) -> list[str]:
    """Return the cells of `RUN_HEADER` after the method and the run."""
    seconds = run["seconds"], run["processor_seconds"] + run.get("worker_seconds", 0)
    startup = worker_peak = imbalance = "–"
    if "worker_peak" in run:
        startup, imbalance = format_significant(run["worker_startup_seconds"]), f"{run['imbalance']:.2f}"
        worker_peak = f"{(run['worker_peak'] - run['worker_libraries']) / 1e6:,.0f}"
    peaks = f"{run['peak_mb']:,.0f}", f"{run['caller_peak'] / 1e6:,.0f}", worker_peak
    accuracy = "–" if run["accuracy"] is None else f"{run['accuracy']:.2f}"
    return [*map(format_significant, seconds), startup, *peaks, imbalance, accuracy]


def format_stages(stages: dict[str, Record], edge_count: int) -> list[list[str]]:
    """Return the cells of `STAGE_HEADER` from the stage on, for each stage and for their total."""
    names = {name for totals in stages.values() for name in totals}
    total = {name: sum(totals.get(name, 0) for totals in stages.values()) for name in names}
    total["workers"] = max(totals["workers"] for totals in stages.values())
    return [
        [
            stage,
            *map(format_significant, (totals["seconds"], totals["processor_seconds"] + totals["caller_seconds"])),
            *(f"{totals.get(name, 0):,}" for name in ("steps", "tasks", "workers", "products")),
            *(f"{totals.get(name, 0) / edge_count:,.0f}" for name in BYTE_COUNTERS),
        ]
        for stage, totals in (stages | {"All": total}).items()
    ]


def run_benchmark(options, scratch_directory: Path) -> str:
    workload = Workload(options.data, scratch_directory)
    journal = ResultCache(options.output, f"scale-{workload.name}", options.threads, options.resume)
    with (workload.directory / "edges.tsv").open("rb") as lines:
        edge_count = sum(1 for _ in lines) - 1
    flags_by_mode = {} if options.cluster_only else {"In memory": ()}
    for worker_count in options.workers:
        flags = "--memory", options.memory, "--workers", str(worker_count)
        flags_by_mode[f"`{' '.join(flags)}`"] = flags
    runs, stages, failures = [], [], []
    for method in map(METHODS.get, options.methods):
        for mode, flags in flags_by_mode.items():
            command = TrainCommand(f"{method.label}, {mode}", method, flags=flags, reports_stages=True)
            run = measure_cached(journal, command, Job(workload, journal.threads), partial(run_and_score, command))
            if "failure" in run:
                failures.append(f"- {command.label}: {run['failure']}.")
                continue
            runs.append([method.label, mode, *format_run(run)])
            stages += [[method.label, mode, *row] for row in format_stages(run["stages"], edge_count)] if flags else []
    return journal.write_reports(
        [
            f"## {workload.name}",
            format_markdown_table(RUN_HEADER, runs, left_column_count=2),
            format_markdown_table(STAGE_HEADER, stages, left_column_count=3),
            "\n".join(failures),
        ]
    )


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("data", help="nodes to generate, a data set, or a directory of plain files")
    parser.add_argument("--memory", required=True, help="for the cluster, such as 5GB")
    parser.add_argument("--workers", type=int, nargs="+", default=[2], help="one run for each; default: 2")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["mrnr", "danrl"], help="default: mrnr danrl")
    parser.add_argument("--cluster-only", action="store_true", help="where the run in memory would not fit")
    parser.add_argument("--resume", action="store_true", help="reuse the runs completed by an earlier call")
    run_script(partial(run_benchmark, parser.parse_args()))
