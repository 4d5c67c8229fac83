"""Our methods and the peers on the same networks and splits: time, peak memory and scores.

    python benchmarks/peers.py --plot docs/accuracy-time.png
    python benchmarks/peers.py --data cora --only mrnr pycleora --links

An interrupted run resumes from its cached results. A peer that fails or exceeds --limit is listed with the error.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from contenders import OURS, PEERS, Job, RunnerCall
from scatter import plot_accuracy_against_time
from scoring import create_parser, measure_cached, run_script, score_classification, score_clustering
from venvs import get_release
from workloads import Workload

from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.data.network import format_count
from nrl_fast.evaluation.links import score_links
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table, format_significant
from nrl_fast.io.results.output import check_output

CONTENDERS = OURS | PEERS
SCORES = {"accuracy_10": "Accuracy, 10%", "accuracy_50": "Accuracy, 50%", "acc": "Cluster ACC", "nmi": "Cluster NMI"}
LINK_SCORES = {"auc": "Link AUC", "ap": "Link AP"}


def train_and_score(contender: RunnerCall, job: Job) -> Record:
    usage, embedding = contender.run(job)
    if job.workload.split:
        return usage | score_links(embedding.vectors, job.workload.split)
    return usage | score_classification(embedding, job.workload) | score_clustering(embedding, job.workload)


def format_results(records: dict[RunnerCall, Record], scores: dict[str, str]) -> str:
    rows, failures = [], []
    for contender, record in records.items():
        local = "nrl-fast" if contender.is_ours else "baseline"
        package = get_release(contender.environment) if contender.environment else local
        cells = (
            [format_significant(record["seconds"]), f"{record['peak_mb']:,.0f}"]
            if "seconds" in record
            else [EMPTY_CELL] * 2
        )
        cells += [f"{record[name]:.1f}" if name in record else EMPTY_CELL for name in scores]
        rows.append([contender.label, package, "yes" if contender.uses_attributes else "no", *cells])
        if "failure" in record:
            failures.append(f"- {contender.label}: {record['failure']}.")
    header = ["Method", "Package", "Attributes", "Seconds", "Peak MB", *scores.values()]
    return "\n\n".join(filter(None, [format_markdown_table(header, rows, left_column_count=3), "\n".join(failures)]))


def run_benchmark(options, scratch_directory: Path) -> str:
    journal = ResultCache(options.output, "peers", options.threads)
    if options.plot:
        check_output(options.plot)
    workloads = [Workload(source, scratch_directory / str(index)) for index, source in enumerate(options.data)]
    sections = [
        "## Peers",
        "One run each, after a warm-up. Seconds cover training, from the package's own graph in memory to its "
        "vectors; peak memory is that of the whole process. Scores are in percent, on the same splits for all.",
    ]
    for workload in workloads:
        records = {}
        for contender in map(CONTENDERS.get, options.only):
            job, run_job = Job(workload, journal.threads, timeout=options.limit), partial(train_and_score, contender)
            records[contender] = record = measure_cached(journal, contender, job, run_job)
            if options.links and "failure" not in record:
                records[contender] = (
                    measure_cached(journal, contender, replace(job, workload=workload.link_workload), run_job) | record
                )
        sections += [f"### {workload.name}", format_results(records, SCORES | (LINK_SCORES if options.links else {}))]
        if workload is workloads[0]:
            title = f"{workload.name}: {len(workload.network.ids):,} nodes, {format_count(journal.threads, 'thread')}"
            for path in filter(None, [options.plot, journal.get_path(".png")]):
                plot_markdown = plot_accuracy_against_time(records, title, path)
            sections.append(plot_markdown)
    return journal.write_reports(sections)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--data",
        nargs="+",
        default=["dblp", "cora"],
        help="data sets, directories of plain files, or sizes to generate",
    )
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="default: all")
    parser.add_argument("--links", action="store_true", help="also predict links, which trains everything again")
    parser.add_argument("--limit", type=float, default=180.0, help="seconds for one run (default: 180)")
    parser.add_argument("--threads", type=int, help="default: all")
    parser.add_argument(
        "--plot", type=Path, help="an additional output path for the first network's plot, as .png or .svg"
    )
    run_script(partial(run_benchmark, parser.parse_args()))


if __name__ == "__main__":
    main()
