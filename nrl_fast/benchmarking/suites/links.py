"""Link prediction for every method on the papers' seven networks."""

from dataclasses import replace

from nrl_fast.benchmarking.method_configs import ALL_METHODS, DANRL_PAPER, QUICK_RUN_MESSAGE, reduce_epochs_if_quick
from nrl_fast.benchmarking.result_cache import Record, ResultCache
from nrl_fast.benchmarking.suites import charts
from nrl_fast.benchmarking.suites.trials import SDBLP_MESSAGE, Trial, load_datasets, run_trials
from nrl_fast.data.embedding import Embedding
from nrl_fast.evaluation.links import score_links, split_edges
from nrl_fast.evaluation.tables import format_markdown_table

DATASETS = ("citeseer-m10", "dblp", "sdblp", "cora", "citeseer", "pubmed", "wiki")
SPLIT_SEED = 0


def run(result_cache: ResultCache, quick: bool) -> str:
    datasets = load_datasets(DATASETS, quick)
    splits = {data.name: split_edges(data.network, SPLIT_SEED) for data in datasets}
    methods = [reduce_epochs_if_quick(method, quick) if method is DANRL_PAPER else method for method in ALL_METHODS]
    trials = [
        Trial(replace(data, network=splits[data.name].train), method, 0) for data in datasets for method in methods
    ]

    def score_trial(trial: Trial, embedding: Embedding) -> Record:
        split = splits[trial.data.name]
        metadata = {"split_seed": SPLIT_SEED, "test_edges": len(split.edges), "stranded": split.cold_start_percent}
        return metadata | score_links(embedding.vectors, split)

    def format_cell(dataset: str, label: str) -> str:
        return " / ".join(results.format_score(dataset, label, metric) for metric in ("auc", "ap"))

    results, names = run_trials(result_cache, trials, score_trial), list(splits)
    rows = [[method.label, *(format_cell(name, method.label) for name in names)] for method in ALL_METHODS]
    rows.append(
        ["Test edges that touch a stranded node", *(f"{split.cold_start_percent:.0f}%" for split in splits.values())]
    )

    figure, (panel,) = charts.create_panels(["Link prediction AUC (%)"], width=2 + 1.1 * len(names))
    series = {
        method.label: [results.compute_mean(name, method.label, "auc") for name in names] for method in ALL_METHODS
    }
    charts.draw_grouped_bars(panel, names, series)
    panel.set_ylim(50, 100)  # random scores have an AUC of 50
    sections = [
        "## Link prediction",
        "AUC / average precision in percent of cosine similarity, for one split and one training seed. Training sees "
        "85% of the edges; 10% are tested against as many non-edges. A stranded node has no edge left to train on, "
        f"which handicaps DeepWalk and node2vec: they ignore attributes. "
        f"{QUICK_RUN_MESSAGE if quick else SDBLP_MESSAGE}",
        format_markdown_table(["Method", *names], rows),
        results.format_failures(),
        charts.save_figure(figure, result_cache.get_path(".png"), "Link prediction AUC"),
    ]
    return result_cache.write_reports(sections)
