"""MRNR's experiments: classification (Table 3, Figure 3), t-SNE (Figure 4) and nearest titles (Table 4)."""

from functools import partial
from importlib.metadata import PackageNotFoundError, version

import numpy as np

from nrl_fast.benchmarking.method_configs import (
    DEEPWALK,
    MRNR,
    MRNR_FAST,
    MRNR_PAPER,
    SMOOTHED,
    TEXT_ONLY,
    MethodConfig,
)
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.suites import charts, published
from nrl_fast.benchmarking.suites.trials import SDBLP_MESSAGE, Dataset, Results, Trial, load_datasets, run_trials
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network, format_count
from nrl_fast.evaluation.classify import TRAIN_PERCENTS, classify
from nrl_fast.evaluation.liblinear_solver import LIBLINEAR_OPTIONS, load_liblinear
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table
from nrl_fast.runtime.errors import InputError
from nrl_fast.tasks.label_matching import match_labels
from nrl_fast.tasks.layout import compute_tsne

DATASETS = ("citeseer-m10", "dblp", "sdblp")
SPLIT_SEEDS = (range(4), range(4, 7), range(7, 10))  # indexed by training seed
TSNE_CLASS_COUNT, TSNE_NODES_PER_CLASS = 4, 150
PADDING_FACTOR = 3


def _make_ablations(method: MethodConfig) -> list[MethodConfig]:
    overrides: dict[str, dict] = {"text": {"rho": 0.0}, "triplets": {"beta": 0.0}, "attention": {"attention": False}}
    return [method.make_variant(f"{method.label}, no {term}", **params) for term, params in overrides.items()]


METHODS = (
    MRNR,
    *_make_ablations(MRNR),
    MRNR.make_variant("MRNR, untrained", epochs=0),
    MRNR_FAST,
    MRNR_PAPER,
    *_make_ablations(MRNR_PAPER),
    DEEPWALK,
    TEXT_ONLY,
    SMOOTHED,
)
ATTENTION_METHODS = (MRNR_PAPER, _make_ablations(MRNR_PAPER)[-1])
PLOTTED_METHODS = (MRNR, MRNR_PAPER, DEEPWALK, TEXT_ONLY, SMOOTHED)
CASE_STUDY_METHODS = (DEEPWALK, MRNR)  # also in the t-SNE plots
PUBLISHED_NAMES = {MRNR_PAPER.label: "MRNR", DEEPWALK.label: "DeepWalk", TEXT_ONLY.label: "Text Feature"}


def run(result_cache: ResultCache, quick: bool) -> str:
    datasets = load_datasets(DATASETS, quick)
    splits = (range(2),) if quick else SPLIT_SEEDS
    trials = [Trial(data, method, seed) for data in datasets for method in METHODS for seed in range(len(splits))]
    padded = _pad_titles(datasets[0])
    trials += [Trial(padded, method, seed) for method in ATTENTION_METHODS for seed in range(len(splits))]
    solver, solver_description = _select_solver()
    score = partial(_score, splits=splits, solver=solver, threads=result_cache.threads)
    results = run_trials(result_cache, trials, score, {"solver": solver, "solver_description": solver_description})
    names = [data.name for data in datasets]
    sections = [
        "## Node classification",
        f"Accuracy in percent by the share of nodes trained on: the mean of {splits[-1].stop} splits, dealt among "
        f"{format_count(len(splits), 'training seed')}. ± is the standard deviation at 50%, "
        "and Fit the median seconds of `fit`. "
        + ("" if quick else f'Published figures are from Table 3 of "{published.MRNR_PAPER}". {SDBLP_MESSAGE}'),
        f"SVM solver: {solver_description}.",
        *(f"### {name}\n\n{_format_table(results, name)}" for name in names),
        results.format_failures(),
        "" if quick else f"### The paper preset beside the paper\n\n{_format_paper_comparison(results)}",
        "### Attention",
        f"Each title of {names[0]} is padded with {PADDING_FACTOR} times as many words, drawn from all titles.",
        _format_table(results, padded.name, ATTENTION_METHODS),
        _plot_accuracy(result_cache, results, names),
        "### Maps",
        f"t-SNE of up to {TSNE_NODES_PER_CLASS} random nodes from each of the {TSNE_CLASS_COUNT} largest classes, "
        "coloured by class.",
        _plot_tsne(result_cache, results, names),
        _format_case_study(results, datasets[0]),
    ]
    return result_cache.write_reports(sections, published={} if quick else published.CLASSIFICATION)


def _select_solver() -> tuple[str, str]:
    """Return the `solver` for `classify`, and its description. The paper uses LIBLINEAR, so prefer it if installed."""
    try:
        load_liblinear()
        return "liblinear", f"liblinear-official {version('liblinear-official')} (`{LIBLINEAR_OPTIONS}`)"
    except InputError, PackageNotFoundError:
        return "builtin", "built-in. To use LIBLINEAR as the paper does, install the extra nrl-fast[liblinear]"


def _pad_titles(data: Dataset) -> Dataset:
    """Append `PADDING_FACTOR` random words per title word, as noise that attention should down-weight."""
    titles, rng = [title.split() for title in data.titles], np.random.default_rng(0)
    words = np.array([word for title in titles for word in title])
    text = [" ".join([*title, *rng.choice(words, PADDING_FACTOR * len(title))]) for title in titles]
    return Dataset(f"{data.name}, padded", Network(data.network.ids, data.network.adjacency, text), data.labels)


def _score(trial: Trial, embedding: Embedding, splits: tuple[range, ...], solver: str, threads: int) -> Record:
    split_seeds = splits[trial.seed]
    scores = classify(
        embedding, trial.data.labels, repeats=len(split_seeds), seed=split_seeds.start, solver=solver, n_jobs=threads
    )
    record: Record = {"split_seeds": list(split_seeds), "accuracy": scores.accuracy, "macro_f1": scores.macro_f1}
    if trial.seed == 0 and trial.method in CASE_STUDY_METHODS:
        record |= {
            "map": _compute_tsne_points(trial.data, embedding),
            "nearest": _find_nearest_titles(trial.data, embedding),
        }
    return record


def _compute_tsne_points(data: Dataset, embedding: Embedding) -> list[list[list[float]]]:
    """Return the 2-D t-SNE coordinates of a sample of nodes, as one list for each of the largest classes."""
    matched, rng = match_labels(embedding, data.labels), np.random.default_rng(0)
    classes = matched.membership.indices
    largest = np.argsort(-np.bincount(classes), kind="stable")[:TSNE_CLASS_COUNT]
    groups = [rng.permutation(matched.rows[classes == label])[:TSNE_NODES_PER_CLASS] for label in largest]
    points = compute_tsne(embedding.vectors[np.concatenate(groups)], 0).astype(float).round(2)
    return [
        class_points.tolist() for class_points in np.split(points, np.cumsum([len(group) for group in groups])[:-1])
    ]


def _find_nearest_titles(data: Dataset, embedding: Embedding) -> list[str]:
    """Return the paper's example title, or else the first title, followed by those of its 3 nearest nodes."""
    texts = data.titles
    row = texts.index(published.CASE_TITLE) if published.CASE_TITLE in texts else 0
    return [
        texts[row],
        *(texts[embedding.get_row(neighbour.id)] for neighbour in embedding.similar(embedding.ids[row], k=3)),
    ]


def _collect_scores(results: Results, dataset: str, method: MethodConfig, metric: str = "accuracy") -> np.ndarray:
    """Return `metric` with shape (len(TRAIN_PERCENTS), split_count), or one NaN column if every trial failed."""
    by_seed = [
        [record[metric][str(percent)] for percent in TRAIN_PERCENTS]
        for record in results.get_records(dataset, method.label)
    ]
    return np.hstack(by_seed) if by_seed else np.full((len(TRAIN_PERCENTS), 1), np.nan)


def _format_score(value: float) -> str:
    return EMPTY_CELL if np.isnan(value) else f"{value:.1f}"


def _format_table(results: Results, dataset: str, methods: tuple[MethodConfig, ...] = METHODS) -> str:
    published_scores = published.CLASSIFICATION.get(dataset, {})
    published_cells = {
        name: " / ".join(f"{value:.1f}" for value in values[::4]) for name, values in published_scores.items()
    }
    header = [
        "Method",
        *(f"{percent}%" for percent in TRAIN_PERCENTS),
        "±",
        "Macro-F1, 50%",
        "Fit",
        "Published, 10 / 50 / 90%",
    ]
    index_50, rows = TRAIN_PERCENTS.index(50), []
    for method in methods:
        accuracy = _collect_scores(results, dataset, method)
        macro_f1 = _collect_scores(results, dataset, method, "macro_f1")
        values = [*accuracy.mean(axis=1), accuracy[index_50].std(), macro_f1[index_50].mean()]
        published_cell = published_cells.pop(PUBLISHED_NAMES.get(method.label, ""), EMPTY_CELL)
        rows.append(
            [method.label, *map(_format_score, values), results.format_seconds(dataset, method.label), published_cell]
        )
    rows += [[name, *[EMPTY_CELL] * (len(header) - 2), values] for name, values in published_cells.items()]
    column_count = len(header) if published_scores else -1
    return format_markdown_table(header[:column_count], [row[:column_count] for row in rows])


def _format_paper_comparison(results: Results) -> str:
    columns = {"Trained on": [f"{percent}%" for percent in TRAIN_PERCENTS]}
    for dataset in DATASETS:
        columns[dataset] = [
            _format_score(value) for value in _collect_scores(results, dataset, MRNR_PAPER).mean(axis=1)
        ]
        columns[f"{dataset}, published"] = [_format_score(value) for value in published.CLASSIFICATION[dataset]["MRNR"]]
    return format_markdown_table(list(columns), zip(*columns.values(), strict=True))


def _plot_accuracy(result_cache: ResultCache, results: Results, datasets: list[str]) -> str:
    figure, panels = charts.create_panels(datasets)
    for panel, dataset in zip(panels, datasets, strict=True):
        for method in PLOTTED_METHODS:
            panel.plot(TRAIN_PERCENTS, _collect_scores(results, dataset, method).mean(axis=1), ".-", label=method.label)
        if dataset in published.CLASSIFICATION:
            panel.plot(TRAIN_PERCENTS, published.CLASSIFICATION[dataset]["MRNR"], "k--", label="MRNR, published")
        panel.set(xlabel="Nodes trained on (%)", xticks=TRAIN_PERCENTS)
    panels[0].set_ylabel("Accuracy (%)")
    return charts.save_figure(figure, result_cache.get_path("-accuracy.png"), "Accuracy by training share")


def _plot_tsne(result_cache: ResultCache, results: Results, datasets: list[str]) -> str:
    pairs = [(dataset, method.label) for method in CASE_STUDY_METHODS for dataset in datasets]
    figure, panels = charts.create_panels(
        [f"{method} on {dataset}" for dataset, method in pairs], len(CASE_STUDY_METHODS), 3.0, 3.4
    )
    for panel, (dataset, method) in zip(panels, pairs, strict=True):
        panel.set_axis_off()
        for record in results.get_records(dataset, method):
            for points in record.get("map", []):
                panel.plot(*np.transpose(points), "o", markersize=3.5, markeredgewidth=0)
    return charts.save_figure(figure, result_cache.get_path("-maps.png"), "t-SNE maps")


def _format_case_study(results: Results, data: Dataset) -> str:
    titles_by_method = {
        method.label: record["nearest"]
        for method in CASE_STUDY_METHODS
        for record in results.get_records(data.name, method.label)
        if "nearest" in record
    }
    if not titles_by_method:
        return ""
    rows = [[label, text] for label, texts in titles_by_method.items() for text in texts[1:]]
    introduction = f'The nodes of {data.name} nearest by cosine to "{next(iter(titles_by_method.values()))[0]}".'
    return (
        f"### Nearest titles\n\n{introduction}\n\n"
        f"{format_markdown_table(['Method', 'Text'], rows, left_column_count=2)}"
    )
