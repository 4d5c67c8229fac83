"""Wall time and peak memory of each method's `train` command, on synthetic networks of increasing size."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from nrl_fast.benchmarking.method_configs import CBOW, DANRL, DEEPWALK, MRNR, MRNR_FAST, MethodConfig
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.suites import charts
from nrl_fast.benchmarking.suites.trials import Results, build_settings
from nrl_fast.benchmarking.timing import NRL_FAST, time_command
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.labels import Labels
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.synthetic import (
    EDGES_PER_NODE,
    WORDS_PER_NODE,
    build_input_arguments,
    planted_topics,
    write_plain_files,
)
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table
from nrl_fast.models.methods import get_method_class
from nrl_fast.runtime.flags import get_flag

SIZES, QUICK_SIZES = (2_000, 20_000, 200_000), (2_000, 6_000)
METHODS, QUICK_METHODS = (MRNR, MRNR_FAST, DANRL, DEEPWALK, CBOW), (MRNR, DANRL, CBOW)


def build_train_command(
    method: MethodConfig, directory: Path, output: Path, threads: int, seed: int = 0
) -> list[str | Path]:
    """Return the command line that trains `method` on a `directory` that `write_plain_files` wrote."""
    estimator = get_method_class(method.name)
    files = build_input_arguments(directory)[: None if estimator.reads_attributes else 1]
    values = method.parameters | {"random_state": seed, "n_jobs": threads}
    flags = [f"{get_flag(name)}={value}" for name, value in values.items()]
    return [*NRL_FAST, method.name, "train", *files, "-o", output, *flags]


def run(result_cache: ResultCache, quick: bool) -> str:
    sizes, methods = (QUICK_SIZES, QUICK_METHODS) if quick else (SIZES, METHODS)
    trials = [(size, method) for size in sizes for method in methods]
    with TemporaryDirectory() as temporary_directory:

        @cache
        def generate_input(size: int) -> tuple[Path, Labels]:
            network, labels = planted_topics(size)
            write_plain_files(network, labels, Path(temporary_directory, str(size)))
            return Path(temporary_directory, str(size)), labels

        def run_trial(size: int, method: MethodConfig) -> Record:
            (directory, labels), output = generate_input(size), Path(temporary_directory, "vectors.npy")
            method.compile_kernels(result_cache.threads)  # populates the kernel cache for the subprocess
            usage = time_command(build_train_command(method, directory, output, result_cache.threads))
            scores = classify(Embedding.load(output), labels, shares=[50], repeats=1, n_jobs=result_cache.threads)
            return usage | {"accuracy": scores.accuracy[50][0]}

        records = []
        for number, (size, method) in enumerate(trials, 1):
            message = f"[{number}/{len(trials)}] {_format_size(size)}: {method.label}"
            settings = build_settings(_format_size(size), method, 0) | {"nodes": size}
            records.append(result_cache.measure(message, settings, partial(run_trial, size, method)))

    results = Results(records)
    header = ["Network", "Method", "Seconds", "Peak memory (MB)", "Accuracy (%)"]
    sections = [
        "## Speed",
        "One run of each whole `train` command, from starting Python to the written vectors, with kernels already "
        f"compiled. The networks are generated, with {EDGES_PER_NODE} edges and {WORDS_PER_NODE} words to a node. "
        "Accuracy is that of classifying their 40 topics, trained on half of the nodes scored.",
        format_markdown_table(
            header,
            (_format_row(results, _format_size(size), method.label) for size, method in trials),
            left_column_count=2,
        ),
        results.format_failures(),
        _plot(result_cache, results, sizes, methods),
    ]
    return result_cache.write_reports(sections)


def _format_size(size: int) -> str:
    return f"{size:,} nodes"


def _format_row(results: Results, name: str, method: str) -> list[str]:
    memory = (
        f"{results.compute_mean(name, method, 'peak_mb'):,.0f}" if results.get_records(name, method) else EMPTY_CELL
    )
    return [name, method, results.format_seconds(name, method), memory, results.format_score(name, method, "accuracy")]


def _plot(
    result_cache: ResultCache, results: Results, sizes: tuple[int, ...], methods: tuple[MethodConfig, ...]
) -> str:
    figure, panels = charts.create_panels(["Seconds", "Peak memory (MB)"])
    for panel, metric in zip(panels, ("seconds", "peak_mb"), strict=True):
        for method in methods:
            values = [results.compute_mean(_format_size(size), method.label, metric) for size in sizes]
            panel.plot(sizes, values, "o-", label=method.label)
        panel.set(xscale="log", xlabel="Nodes")
        panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
        panel.minorticks_off()
    charts.set_log_scale(panels[0], "y")
    panels[1].set_ylim(0, 1.05 * panels[1].get_ylim()[1])
    return charts.save_figure(figure, result_cache.get_path(".png"), "Time and peak memory by network size")
