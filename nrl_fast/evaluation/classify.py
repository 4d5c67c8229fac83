"""Node classification with one-vs-rest linear SVMs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import format_count
from nrl_fast.evaluation.liblinear_solver import LiblinearSolver
from nrl_fast.evaluation.tables import append_messages, format_markdown_table, format_mean_std, summarize_runs
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.progress import create_progress_bar
from nrl_fast.runtime.threads import open_thread_pool, parallel_map_slices, run_jobs
from nrl_fast.tasks.label_matching import match_labels
from nrl_fast.tasks.sampling import sample_rows
from nrl_fast.tasks.svm import SvmSolver

type Solver = SvmSolver | LiblinearSolver

SOLVERS: dict[str, type[Solver]] = {"builtin": SvmSolver, "liblinear": LiblinearSolver}
TRAIN_PERCENTS = (10, 20, 30, 40, 50, 60, 70, 80, 90)
DEFAULT_SAMPLE_SIZE = 40_000  # nodes; the standard error of a score is then about 0.25 percentage points
RARE_CLASS_SIZE = 10  # a class with fewer nodes is often absent from the training set or the test set


@dataclass(frozen=True)
class Classification:
    """Scores in percent: for each training percentage, a list with one score per repeat."""

    accuracy: dict[int, list[float]]  # micro-F1, which is the accuracy where each node has one label
    macro_f1: dict[int, list[float]]
    nodes: int
    classes: int
    missing: int  # labelled ids without a vector
    multi_label: bool
    notes: list[str]
    solver: str  # a key of SOLVERS

    def as_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable data."""
        shares = {
            str(train_percent): {
                "accuracy": summarize_runs(runs),
                "macro_f1": summarize_runs(self.macro_f1[train_percent]),
            }
            for train_percent, runs in self.accuracy.items()
        }
        field_names = ("nodes", "classes", "missing", "multi_label", "notes", "solver")
        return {"shares": shares} | {name: getattr(self, name) for name in field_names}

    def table(self) -> str:
        """Return a Markdown table of the scores, followed by `notes`."""
        header = ["Trained on", "Micro-F1" if self.multi_label else "Accuracy", "Macro-F1"]
        rows = [
            [f"{train_percent}%", format_mean_std(runs), format_mean_std(self.macro_f1[train_percent])]
            for train_percent, runs in self.accuracy.items()
        ]
        return append_messages(format_markdown_table(header, rows), self.notes)


def classify(
    embedding: Embedding,
    labels: Any,
    *,
    shares: Sequence[int] = TRAIN_PERCENTS,
    repeats: int = 10,
    sample: int = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
    solver: str = "builtin",
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> Classification:
    """Score one-vs-rest linear SVMs on random splits of the labelled nodes.

    Each SVM minimizes |w|^2 / 2 + sum(max(0, 1 - y * (w . [x, 1]))^2) over the L2-normalized training vectors x.
    A test node with k labels is assigned its top k classes.

    Parameters
    ----------
    embedding : Embedding
        The vectors, of shape (node_count, dimension).
    labels : Labels, dict or pandas.Series
        Labels by node id. A value may be a list of labels.
    shares : sequence of int
        Percentages of the labelled nodes to train on, from 1 to 99. The other nodes are the test set.
    repeats : int
        Number of random splits for each percentage.
    sample : int
        Maximum number of labelled nodes. Above it, a fixed random sample of this size is used.
    seed : int
        Repeat i permutes the nodes with the seed `seed + i`.
    solver : {"builtin", "liblinear"}
        "liblinear" fits the same objective with liblinear-official, from the extra nrl-fast[liblinear].
    n_jobs : int or None
        Number of threads; -1 is every usable core. It does not affect the scores.
    verbose : bool
        Whether to show a progress bar.

    Returns
    -------
    Classification
        Accuracy (micro-F1) and macro-F1 for each percentage and repeat.
    """
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise InputError(f"solver must be one of {', '.join(SOLVERS)}, but is {solver!r}.")
    shares = sorted({check_integer("shares", train_percent, 1, 99) for train_percent in shares})
    if not shares:
        raise InputError("shares must contain at least one training percentage.")
    repeats, seed = check_integer("repeats", repeats, 1), check_integer("seed", seed, 0)
    matched = match_labels(embedding, labels)
    sample_indices = sample_rows(len(matched.rows), check_integer("sample", sample, 2))
    if len(sample_indices) < 2:
        raise InputError(
            "Classification needs at least two labelled nodes with a vector: one to train on, one to test."
        )
    vectors, membership = (
        normalize_rows_inplace(embedding.vectors[matched.rows[sample_indices]]),
        matched.membership[sample_indices],
    )
    node_count, class_count = membership.shape

    svm_solver, class_members = SOLVERS[solver](vectors), membership.T.tocsr()
    permutations = [np.random.default_rng(seed + repeat).permutation(node_count) for repeat in range(repeats)]
    # The training sets of a repeat are nested, so a warm start from the previous percentage leaks no test row.
    weights = np.zeros((repeats, class_count, vectors.shape[1] + 1), np.float32)
    accuracy, macro_f1 = {}, {}
    with (
        open_thread_pool(n_jobs),
        create_progress_bar(len(shares) * repeats * class_count, "Classifying", verbose) as progress,
    ):
        for train_percent in shares:
            train_count = max(1, node_count * train_percent // 100)
            train_rows = [np.sort(permutation[:train_count]) for permutation in permutations]
            test_rows = [permutation[train_count:] for permutation in permutations]
            for _ in _fit_classifiers(svm_solver, class_members, train_rows, weights):
                progress.update()
            test_jobs = list(zip(test_rows, weights, strict=True))
            scores = run_jobs(lambda job: _score_split(vectors, membership, *job), test_jobs)
            accuracy[train_percent], macro_f1[train_percent] = np.transpose(list(scores)).tolist()

    multi_label, rare_count = membership.nnz > node_count, int((membership.sum(axis=0) < RARE_CLASS_SIZE).sum())
    messages = [
        f"Percent, over {format_count(repeats, 'random split')} of {node_count:,} nodes in {class_count:,} classes."
    ]
    if node_count < len(matched.rows):
        messages.append(f"The scored nodes are a fixed random sample of the {len(matched.rows):,} labelled nodes.")
    if solver == "liblinear":
        messages.append("The SVMs were fitted by liblinear-official.")
    messages += matched.messages
    if multi_label:
        messages.append("Some nodes have several labels: a test node with k labels is assigned its top k classes.")
    if rare_count:
        messages.append(
            f"Classes with under {RARE_CLASS_SIZE} nodes, which may be absent from training "
            f"and lower macro-F1: {rare_count:,}."
        )
    return Classification(
        accuracy, macro_f1, node_count, class_count, matched.missing_count, multi_label, messages, solver
    )


def _fit_classifiers(
    svm_solver: Solver, class_members: sp.csr_array, train_rows: list[np.ndarray], weights: np.ndarray
) -> Iterator[None]:
    """Refit `weights`, of shape (repeats, class_count, dimension + 1), in place, yielding once per SVM.

    One job per repeat and class keeps the threads balanced and the response to Ctrl-C fast.
    """

    def fit_class(job: tuple[int, ...]) -> None:
        repeat, class_index = job
        members = class_members.indices[class_members.indptr[class_index] : class_members.indptr[class_index + 1]]
        is_positive = np.isin(train_rows[repeat], members, kind="table")
        weights[job] = svm_solver.fit(train_rows[repeat], is_positive, weights[job])

    return run_jobs(fit_class, list(np.ndindex(weights.shape[:2])))


def _score_split(
    vectors: np.ndarray, membership: sp.csr_array, rows: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return micro-F1 and macro-F1 on the test `rows`, predicting the top k classes for a node with k labels.

    `membership` has shape (node_count, class_count), and `weights` has shape (class_count, dimension + 1).
    """
    truth = membership[rows]
    label_counts = np.diff(truth.indptr)
    max_label_count = label_counts.max()

    def predict_block(row_slice: slice) -> np.ndarray:
        decision_scores = vectors[rows[row_slice]] @ weights[:, :-1].T + weights[:, -1]
        if max_label_count == 1:
            ranked = decision_scores.argmax(axis=1)[:, None]
        else:
            ranked = np.argsort(-decision_scores, axis=1)[:, :max_label_count]
        return ranked[np.arange(max_label_count) < label_counts[row_slice, None]]

    predicted_classes = np.concatenate(parallel_map_slices(predict_block, len(rows)))
    return compute_f1_scores(truth, sp.csr_array((truth.data, predicted_classes, truth.indptr), truth.shape))


def compute_f1_scores(truth: sp.csr_array, predicted: sp.csr_array) -> tuple[float, float]:
    """Return micro-F1 and macro-F1 in percent, for indicator matrices of shape (node_count, class_count).

    F1 = 2 * true positives / (true count + predicted count). Macro-F1 omits classes where both counts are 0.
    """
    true_positives, totals = (truth * predicted).sum(axis=0), truth.sum(axis=0) + predicted.sum(axis=0)
    is_present = totals > 0
    return 200 * true_positives.sum() / totals.sum(), 200 * np.mean(true_positives[is_present] / totals[is_present])
