"""Whole commands on large real networks, from the files to the written vectors, beside pycleora.

    python benchmarks/real.py aminer youtube wordnet

Each directory holds edges.tsv, and may hold text.tsv and labels.tsv; docs/performance.md names the sources. The
commands alternate, and each time is a median.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import mean, median

from contenders import THREAD_VARIABLES
from scoring import create_parser, run_script
from venvs import ensure_interpreter, get_release

from nrl_fast import Embedding
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.timing import NRL_FAST, time_command
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table, format_significant
from nrl_fast.io.networks.labels import read_labels

PEER = get_release("pycleora")
METHODS = ("mrnr train", "mrnr train --preset fast", "danrl train")


def build_commands(directory: Path, output: Path, threads: int) -> dict[str, list]:
    inputs = [directory / "edges.tsv", *(["--text", directory / "text.tsv"] * (directory / "text.tsv").exists())]
    options = ["--seed", "0", "--threads", str(threads), "-o", output]
    commands = {f"`{method}`": [*NRL_FAST, *method.split(), *inputs, *options] for method in METHODS}
    script = Path(__file__).with_name("pycleora_command.py")
    return commands | {PEER: [ensure_interpreter("pycleora"), script, directory, output, str(threads)]}


def measure_command(command: list, directory: Path, output: Path, threads: int) -> Record:
    """Return the time and memory of `command`, and the accuracy of its `output` if `directory` has labels."""
    for file in output.parent.iterdir():
        file.unlink()
    record = time_command(command, extra_environment=dict.fromkeys(THREAD_VARIABLES, str(threads)))
    if (directory / "labels.tsv").exists():
        embedding, labels = Embedding.load(output), read_labels(directory / "labels.tsv")
        record["accuracy"] = mean(classify(embedding, labels, shares=(10,), repeats=2).accuracy[10])
    return record


def run_benchmark(options, scratch_directory: Path) -> str:
    journal, output = ResultCache(options.output, "real", options.threads, False), scratch_directory / "vectors.npy"
    rows = []
    for directory in options.directories:
        commands = build_commands(directory, output, options.threads)
        for label in commands.keys() - {PEER} if directory == options.directories[0] else ():
            time_command(commands[label])  # compiles the kernels
        runs: dict[str, list[Record]] = {label: [] for label in commands}
        for repeat in range(options.repeats):
            for label, command in commands.items():
                settings = {"dataset": directory.name, "method": label, "repeat": repeat}
                measure = partial(measure_command, command, directory, output, options.threads)
                runs[label].append(record := journal.measure(f"{directory.name}: {label}", settings, measure))
                if "failure" in record:
                    sys.exit(f"{label} failed on {directory}: {record['failure']}.")
        seconds = {label: median(run["seconds"] for run in records) for label, records in runs.items()}
        for label, records in runs.items():
            accuracy = f"{mean(run['accuracy'] for run in records):.1f}" if "accuracy" in records[0] else EMPTY_CELL
            speed = [format_significant(seconds[label]), f"{seconds[PEER] / seconds[label]:.1f}"]
            rows.append([directory.name, label, *speed, f"{max(run['peak_mb'] for run in records):,.0f}", accuracy])
    header = ["Network", "Command", "Seconds", "Times as fast as pycleora", "Peak MB", "Accuracy at 10%"]
    return journal.write_reports(["## Real networks", format_markdown_table(header, rows, left_column_count=2)])


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="directories of plain files")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each command (default: 3)")
    run_script(partial(run_benchmark, parser.parse_args()))
