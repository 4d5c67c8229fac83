"""DANRL's experiments: clustering (Table 4), time (Table 5), channels (Table 6) and the filter's k (Figure 6)."""

from functools import partial

from nrl_fast.benchmarking.method_configs import (
    DANRL,
    DANRL_PAPER,
    DEEPWALK,
    MRNR,
    NODE2VEC,
    QUICK_RUN_MESSAGE,
    SMOOTHED,
    MethodConfig,
    reduce_epochs_if_quick,
)
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.suites import charts, published
from nrl_fast.benchmarking.suites.trials import Results, Trial, load_datasets, run_trials
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import format_count
from nrl_fast.evaluation.cluster import cluster
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table

DATASETS = ("cora", "citeseer", "pubmed", "wiki")
EXTRA_DATASETS = ("citeseer-m10", "dblp", "sdblp")  # not in the paper; only EXTRA_DATASET_METHODS run on them
SEED_COUNT, FILTER_SEED_COUNT = 5, 2
FILTER_K = {"1/2": 1 / 2, "2/3": 2 / 3, "4/5": 4 / 5, "1": 1.0}
FALLBACK_SETTINGS = (4, 1e-3)  # filter depth and learning rate, for a network that is not the paper's

METHODS = (DANRL, DANRL.make_variant("DANRL, untrained", epochs=0), DANRL_PAPER, MRNR, DEEPWALK, NODE2VEC, SMOOTHED)
EXTRA_DATASET_METHODS = (*METHODS[:2], MRNR, SMOOTHED)
CHANNELS = {
    "structure": DANRL.make_variant("DANRL, structure channel", channels="structure"),
    "attribute": DANRL.make_variant("DANRL, attribute channel", channels="attribute"),
    "both": DANRL,
}
PUBLISHED_NAMES = {DANRL_PAPER.label: "DANRL", DEEPWALK.label: "DeepWalk", NODE2VEC.label: "node2vec"}


def run(result_cache: ResultCache, quick: bool) -> str:
    datasets, extra_datasets = load_datasets(DATASETS, quick), [] if quick else load_datasets(EXTRA_DATASETS, quick)
    seed_count, filter_seed_count = (1, 1) if quick else (SEED_COUNT, FILTER_SEED_COUNT)
    trials = []
    for data in datasets:
        depth, learning_rate = published.DANRL_SETTINGS.get(data.name, FALLBACK_SETTINGS)
        paper_method = DANRL_PAPER.make_variant(DANRL_PAPER.label, filter_layers=depth, learning_rate=learning_rate)
        paper_method = reduce_epochs_if_quick(paper_method, quick)
        methods = [paper_method if method is DANRL_PAPER else method for method in METHODS]
        methods += [CHANNELS["structure"], CHANNELS["attribute"]]
        filters = [DANRL.make_variant(f"k = {name}", filter_layers=depth, filter_k=k) for name, k in FILTER_K.items()]
        trials += [Trial(data, method, seed) for method in methods for seed in range(seed_count)]
        trials += [Trial(data, method, seed) for method in filters for seed in range(filter_seed_count)]
    trials += [
        Trial(data, method, seed)
        for data in extra_datasets
        for method in EXTRA_DATASET_METHODS
        for seed in range(seed_count)
    ]
    results = run_trials(result_cache, trials, partial(_score, threads=result_cache.threads))

    names = [data.name for data in datasets]
    citation = f'Published figures are from "{published.DANRL_PAPER}", and the paper preset has its depths and rates.'
    sections = [
        "## Node clustering",
        "ACC / NMI in percent of k-means: the mean and standard deviation of "
        f"{format_count(seed_count, 'training seed')}. "
        f"Each method has its default dimensions. {QUICK_RUN_MESSAGE if quick else citation}",
        _format_clustering_table(results, names),
        "" if quick else _format_extra_table(results),
        results.format_failures(),
        _plot_clustering(result_cache, results, names),
        "### Time",
        "Median seconds of a whole `fit`."
        + ("" if quick else " Published figures are seconds for one epoch, on another machine with a GPU."),
        _format_time_table(results, names),
        "### Channels",
        "ACC of the defaults with one autoencoder or both.",
        _format_channel_table(results, names),
        "### The filter's k",
        f"ACC / NMI of the defaults with one filter depth{'' if quick else ', the published one'}, "
        f"over {format_count(filter_seed_count, 'seed')}.",
        format_markdown_table(
            ["Filter", *names],
            ([k, *(_format_acc_nmi(results, name, k) for name in names)] for k in _list_filter_labels()),
        ),
        _plot_filters(result_cache, results, names),
    ]
    published_results = {
        "clustering": published.CLUSTERING,
        "epoch_seconds": published.EPOCH_SECONDS,
        "acc": published.CHANNELS,
    }
    return result_cache.write_reports(sections, published={} if quick else published_results)


def _score(trial: Trial, embedding: Embedding, threads: int) -> Record:
    scores = cluster(embedding, trial.data.labels, repeats=1, seed=trial.seed, n_jobs=threads).scores
    return {name: runs[0] for name, runs in scores.items()}


def _list_filter_labels() -> list[str]:
    return [f"k = {name}" for name in FILTER_K]


def _format_acc_nmi(results: Results, dataset: str, method: str) -> str:
    return f"{results.format_score(dataset, method, 'acc')} / {results.format_score(dataset, method, 'nmi')}"


type Cells = dict[str, dict[str, str]]  # by row, then by data set


def _format_comparison(row_header: str, measured: Cells, reported: Cells, datasets: list[str]) -> str:
    """Return a table with a column of `measured` values per data set, and one of `reported` values if any exist."""
    columns = {dataset: (measured, dataset) for dataset in datasets}
    columns |= {
        f"{name}, published": (reported, name) for name in datasets if any(name in row for row in reported.values())
    }
    order = sorted(columns, key=lambda title: datasets.index(columns[title][1]))
    rows = [
        [label, *(cells.get(label, {}).get(dataset, EMPTY_CELL) for cells, dataset in map(columns.__getitem__, order))]
        for label in measured | reported
    ]
    return format_markdown_table([row_header, *order], [row for row in rows if set(row[1:]) != {EMPTY_CELL}])


def _get_method_label(name: str) -> str:
    """Return our label for the method that the paper calls `name`."""
    return next((label for label, published_name in PUBLISHED_NAMES.items() if published_name == name), name)


def _format_clustering_table(results: Results, datasets: list[str]) -> str:
    measured = {
        method.label: {name: _format_acc_nmi(results, name, method.label) for name in datasets} for method in METHODS
    }
    reported = {
        _get_method_label(method): {name: f"{acc} / {nmi or EMPTY_CELL}" for name, (acc, nmi) in row.items()}
        for method, row in published.CLUSTERING.items()
    }
    return _format_comparison("Method", measured, reported, datasets)


def _format_extra_table(results: Results) -> str:
    rows = [
        [method.label, *(_format_acc_nmi(results, name, method.label) for name in EXTRA_DATASETS)]
        for method in EXTRA_DATASET_METHODS
    ]
    return format_markdown_table(["Method", *EXTRA_DATASETS], rows)


def _format_time_table(results: Results, datasets: list[str]) -> str:
    measured = {
        method.label: {name: results.format_seconds(name, method.label) for name in datasets} for method in METHODS
    }
    reported = {
        _get_method_label(method): {name: f"{seconds:.2f}" for name, seconds in row.items()}
        for method, row in published.EPOCH_SECONDS.items()
    }
    return _format_comparison("Method", measured, reported, datasets)


def _format_channel_table(results: Results, datasets: list[str]) -> str:
    def format_row(method: MethodConfig) -> dict[str, str]:
        return {name: results.format_score(name, method.label, "acc") for name in datasets}

    reported = {
        channel: {name: str(acc) for name, acc in cells.items()} for channel, cells in published.CHANNELS.items()
    }
    return _format_comparison(
        "Channels", {channel: format_row(method) for channel, method in CHANNELS.items()}, reported, datasets
    )


def _plot_clustering(result_cache: ResultCache, results: Results, datasets: list[str]) -> str:
    figure, panels = charts.create_panels(["ACC (%)", "NMI (%)"], width=5)
    for column, (panel, metric) in enumerate(zip(panels, ("acc", "nmi"), strict=True)):
        series = {
            method.label: [results.compute_mean(name, method.label, metric) for name in datasets] for method in METHODS
        }
        if set(datasets) <= set(published.CLUSTERING["DANRL"]):
            series["DANRL, published"] = [published.CLUSTERING["DANRL"][name][column] or 0 for name in datasets]
        charts.draw_grouped_bars(panel, datasets, series)
    return charts.save_figure(figure, result_cache.get_path("-clustering.png"), "Clustering scores")


def _plot_filters(result_cache: ResultCache, results: Results, datasets: list[str]) -> str:
    figure, panels = charts.create_panels(["ACC (%)", "NMI (%)"])
    for panel, metric in zip(panels, ("acc", "nmi"), strict=True):
        series = {k: [results.compute_mean(name, k, metric) for name in datasets] for k in _list_filter_labels()}
        charts.draw_grouped_bars(panel, datasets, series)
    return charts.save_figure(figure, result_cache.get_path("-filter.png"), "Clustering scores by the filter's k")
