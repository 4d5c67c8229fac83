"""The speed and the quality of `predict`, `communities`, text search and `plot`.

python benchmarks/answers.py 1000000          times them beside training, on a generated network
python benchmarks/answers.py --quality mrnr   scores them on the named data sets
"""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from nrl_fast import Embedding, InputError
from nrl_fast.benchmarking.timing import NRL_FAST, time_command
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.synthetic import build_input_arguments, planted_topics, write_plain_files
from nrl_fast.evaluation.tables import format_markdown_table
from nrl_fast.io.results.write_table import write_table
from nrl_fast.models.methods import get_method_class
from nrl_fast.tasks.query import TextSearch

DATASETS = ("citeseer-m10", "dblp", "sdblp", "cora", "citeseer", "pubmed", "wiki")
SEARCH_DATASETS = ("citeseer-m10", "dblp")
QUERY_COUNT = 1000
TOKENIZERS = {"No stop words": CountVectorizer(stop_words="english").build_analyzer(), "Any words": str.split}
SPLIT_COUNT = 10  # random splits into training and test labels
LABEL_STRIDE = 10  # every 10th node is labelled


def generate_inputs(node_count: int, directory: Path) -> dict[str, str]:
    """Write a synthetic network and every `LABEL_STRIDE`-th label to `directory`, and return all labels by id."""
    network, labels = planted_topics(node_count)
    write_plain_files(network, labels, directory)
    write_table(directory / "known.tsv", {"id": labels.ids[::LABEL_STRIDE], "label": labels.labels[::LABEL_STRIDE]})
    return dict(zip(labels.ids, labels.labels, strict=True))


def summarize_results(directory: Path, true_labels: dict[str, str]) -> dict[str, str]:
    predictions, communities = (
        pq.read_table(directory / f"{name}.parquet").to_pydict() for name in ("predict", "communities")
    )
    accuracy = np.mean(
        [true_labels[node] == label for node, label in zip(predictions["id"], predictions["label"], strict=True)]
    )
    nmi = normalized_mutual_info_score([true_labels[node] for node in communities["id"]], communities["cluster"])
    topic_count = len(set(true_labels.values()))
    return {
        "predict": f"{accuracy:.1%} right, mean confidence {np.mean(predictions['confidence']):.1%}",
        "communities": f"{max(communities['cluster']) + 1} for {topic_count} topics, NMI {100 * nmi:.1f}",
        "plot": f"{(directory / 'map.html').stat().st_size / 1e6:.0f} MB",
    }


def time_commands(node_count: int, directory: Path) -> str:
    true_labels = generate_inputs(node_count, directory)
    vectors, text = directory / "vectors.npy", ["--text", directory / "text.tsv"]
    commands = {
        "mrnr train": [*build_input_arguments(directory), "-o", vectors],
        "predict": [vectors, "--labels", directory / "known.tsv", "-o", directory / "predict.parquet"],
        "communities": [vectors, *text, "-o", directory / "communities.parquet"],
        "plot": [vectors, *text, "-o", directory / "map.html"],
    }
    time_command([*NRL_FAST, "mrnr", "train", "--dataset", "stdlib", "-o", vectors])  # warm-up: compiles the kernels
    runs = {name: time_command([*NRL_FAST, *name.split(), *arguments]) for name, arguments in commands.items()}
    summaries = summarize_results(directory, true_labels)
    rows = [
        [name, f"{run['seconds']:.1f}", f"{run['peak_mb']:,.0f}", summaries.get(name, "")] for name, run in runs.items()
    ]
    return format_markdown_table(["Command", "Seconds", "Peak MB", "Result"], rows)


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over 10 equal-width confidence bins."""
    bins = np.minimum(10 * confidence, 9).astype(int)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct)


def draw_labelled_rows(classes: np.ndarray, ten_per_class: bool, seed: int) -> np.ndarray:
    """Return a random tenth of the rows, or ten of each class."""
    order = np.random.default_rng(seed).permutation(len(classes))
    if ten_per_class:
        return np.concatenate([order[classes[order] == label][:10] for label in np.unique(classes)])
    return order[: len(order) // 10]


def score_predict(embedding: Embedding, classes: np.ndarray, ten_per_class: bool, seed: int) -> list[float]:
    """Return the accuracies (%) of a linear SVM and of `predict`, and the calibration error of `predict`."""
    train_rows, vectors = draw_labelled_rows(classes, ten_per_class, seed), normalize(embedding.vectors)
    test_rows = np.setdiff1d(np.arange(len(classes)), train_rows)
    svm = LinearSVC(dual=True, tol=0.1, random_state=0).fit(vectors[train_rows], classes[train_rows])
    predictions = embedding.predict({embedding.ids[row]: classes[row] for row in train_rows}, n_jobs=1)
    is_correct = np.array(predictions.labels) == classes[test_rows]
    return [
        100 * svm.score(vectors[test_rows], classes[test_rows]),
        100 * is_correct.mean(),
        compute_calibration_error(predictions.confidence, is_correct),
    ]


def score_search(search: TextSearch, titles: dict[str, str], class_by_id: dict[str, str], tokenize: Callable) -> str:
    """Return "hit rate / class precision" at 10, in percent, for queries of 3 random words from a node's title."""
    rng, scores = np.random.default_rng(0), []
    words = {node: sorted(set(tokenize(title or ""))) for node, title in titles.items()}
    for node in rng.permutation([node for node in words if len(words[node]) >= 3])[:QUERY_COUNT]:
        result_ids = []
        with suppress(InputError):  # a query with no in-vocabulary word has no results
            result_ids = [other for other, _ in search.find(" ".join(rng.choice(words[node], 3, replace=False)))]
        scores.append([node in result_ids, sum(class_by_id[other] == class_by_id[node] for other in result_ids) / 10])
    return "{:.1f} / {:.1f}".format(*100 * np.mean(scores, axis=0))


def evaluate_quality(method: str) -> str:
    score_rows, search_rows = [], []
    for name in DATASETS:
        network, labels = load_dataset(name)
        model = get_method_class(method)(random_state=0, n_jobs=1).fit(network)
        embedding, class_by_id = model.to_embedding(), dict(zip(labels.ids, labels.labels, strict=True))
        classes, row = np.array([class_by_id[node] for node in embedding]), [name]
        for ten_per_class in (False, True):
            runs = [score_predict(embedding, classes, ten_per_class, seed) for seed in range(SPLIT_COUNT)]
            row.append("{:.2f} / {:.2f} / {:.3f}".format(*np.mean(runs, axis=0)))
        results = [embedding.communities(random_state=seed, n_jobs=1) for seed in range(3)]
        nmi = 100 * np.mean([normalized_mutual_info_score(classes, result.assignments) for result in results])
        score_rows.append(
            [*row, str(len(set(classes))), ", ".join(str(len(result.groups)) for result in results), f"{nmi:.1f}"]
        )
        if name in SEARCH_DATASETS:
            titles = dict(zip(network.ids, network.text.to_pylist(), strict=True))
            for flags, sources in {"both": (model, titles), "text": (None, titles), "model": (model, None)}.items():
                search = TextSearch(embedding, *sources)
                search_rows.append(
                    [
                        name,
                        flags,
                        *(score_search(search, titles, class_by_id, tokenize) for tokenize in TOKENIZERS.values()),
                    ]
                )
    score_table = format_markdown_table(
        ["Data", "10% labelled", "10 for each class", "Classes", "Communities", "NMI"], score_rows
    )
    return score_table + "\n\n" + format_markdown_table(["Data", "Given", *TOKENIZERS], search_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nodes", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Write the files to DIR and keep them.")
    parser.add_argument("--quality", choices=("mrnr", "danrl"))
    args = parser.parse_args()
    with TemporaryDirectory() as scratch_directory:
        print(
            evaluate_quality(args.quality)
            if args.quality
            else time_commands(args.nodes, args.keep or Path(scratch_directory))
        )


if __name__ == "__main__":
    main()
