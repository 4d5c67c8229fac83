"""Node clustering with k-means, scored against known classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import format_count
from nrl_fast.evaluation.classify import DEFAULT_SAMPLE_SIZE
from nrl_fast.evaluation.tables import append_messages, format_markdown_table, format_mean_std, summarize_runs
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.progress import create_progress_bar
from nrl_fast.tasks.k_means import K_MEANS_INIT_COUNT, assign_clusters, check_cluster_count, limit_k_means_threads
from nrl_fast.tasks.label_matching import match_labels
from nrl_fast.tasks.sampling import sample_rows

_MAX_TABLE_ROWS = 20  # clusters that `Clustering.table` lists individually


@dataclass(frozen=True)
class Clustering:
    assignments: np.ndarray  # each node's cluster, in the embedding's row order; 0 is the largest
    scores: dict[str, list[float]]  # acc, nmi and ari in percent, one per repeat; empty without labels
    k: int
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """Return the scores and cluster sizes as JSON-serializable data."""
        sizes = np.bincount(self.assignments).tolist()
        scores = {name: summarize_runs(runs) for name, runs in self.scores.items()}
        return scores | {"k": self.k, "nodes": len(self.assignments), "sizes": sizes, "notes": self.notes}

    def table(self) -> str:
        """Return a Markdown table of the scores, or of the cluster sizes without labels, followed by `notes`."""
        if self.scores:
            header, rows = (
                [name.upper() for name in self.scores],
                [[format_mean_std(runs) for runs in self.scores.values()]],
            )
            return append_messages(format_markdown_table(header, rows, left_column_count=0), self.notes)
        sizes = np.bincount(self.assignments)
        rows = [[str(index), f"{size:,}"] for index, size in enumerate(sizes[:_MAX_TABLE_ROWS])]
        if len(sizes) > _MAX_TABLE_ROWS:
            rows.append([f"{len(sizes) - _MAX_TABLE_ROWS:,} more", f"{sizes[_MAX_TABLE_ROWS:].sum():,}"])
        return append_messages(format_markdown_table(["Cluster", "Nodes"], rows), self.notes)


def cluster(
    embedding: Embedding,
    labels: Any = None,
    k: int | None = None,
    *,
    repeats: int = 5,
    sample: int = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> Clustering:
    """Cluster the L2-normalized vectors with k-means, and score the clusters against `labels`.

    Parameters
    ----------
    embedding : Embedding
        The vectors, of shape (node_count, dimension).
    labels : Labels, dict or pandas.Series, optional
        Labels by node id, as for `classify`. They are used only for the scores and the default `k`.
    k : int, optional
        Number of clusters. The default is the number of classes.
    repeats : int
        Number of k-means runs. Without labels there is one.
    sample : int
        The centroids are fitted on a fixed random sample of at most max(`sample`, 10 * `k`) nodes, and scored on
        about `sample` labelled nodes. Every node is assigned to its nearest centroid.
    seed : int
        Repeat i uses the seed `seed + i`.
    n_jobs : int or None
        Number of threads; -1 is every usable core.
    verbose : bool
        Whether to show a progress bar.

    Returns
    -------
    Clustering
        ACC, NMI and ARI for each repeat, and the assignments of the repeat with the lowest inertia.
    """
    vectors, node_count = embedding.vectors, len(embedding.ids)
    repeats, seed = check_integer("repeats", repeats, 1), check_integer("seed", seed, 0, 2**31)
    sample = check_integer("sample", sample, 2)
    scored_rows, classes, messages = np.zeros(0, int), np.zeros(0, int), list[str]()
    if labels is not None:
        scored_rows, classes, messages = _select_single_label_nodes(embedding, labels, sample)
        k = len(np.unique(classes)) if k is None else k
    if k is None:
        raise InputError("Give the number of clusters (-k), or labels to count the classes from.")
    check_cluster_count(k, node_count)
    points = normalize_rows_inplace(vectors[sample_rows(node_count, max(sample, 10 * k))])

    estimators = []
    repeats = repeats if len(scored_rows) else 1
    with limit_k_means_threads(n_jobs), create_progress_bar(repeats, "Clustering", verbose) as progress:
        for repeat in range(repeats):
            estimators.append(KMeans(k, n_init=K_MEANS_INIT_COUNT, random_state=seed + repeat).fit(points))
            progress.update()
        assignments = assign_clusters(min(estimators, key=lambda estimator: estimator.inertia_), vectors)
        runs = [
            score_clustering(classes, estimator.predict(normalize_rows_inplace(vectors[scored_rows])))
            for estimator in estimators
            if len(scored_rows)
        ]

    sizes = np.bincount(assignments, minlength=k)
    messages.insert(0, f"k-means with k = {k:,} on {node_count:,} nodes.")
    if len(points) < node_count:
        messages.append(f"The centres were fitted on a fixed random sample of {len(points):,} nodes.")
    if not sizes.all():
        messages.append(
            f"There are too few distinct vectors: only {np.count_nonzero(sizes):,} of the clusters have nodes."
        )
    if runs:
        messages.append(
            f"Scores are in percent, over {format_count(repeats, 'repeat')}, on {len(scored_rows):,} labelled nodes."
        )
    scores = {name: [run[name] for run in runs] for name in (runs[0] if runs else ())}
    return Clustering(assignments, scores, int(k), messages)


def _select_single_label_nodes(
    embedding: Embedding, labels: Any, sample: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the embedding rows of a sample of the nodes with exactly one label, their classes, and messages."""
    matched = match_labels(embedding, labels)
    single_label_indices = np.flatnonzero(np.diff(matched.membership.indptr) == 1)
    classes = matched.membership[single_label_indices].indices
    if len(np.unique(classes)) < 2:
        raise InputError("Clusters are scored on nodes with exactly one label, but these have fewer than two classes.")
    messages = list(matched.messages)
    if len(single_label_indices) < len(matched.rows):
        messages.append(
            f"Not scored because they have several labels: {len(matched.rows) - len(single_label_indices):,} nodes."
        )
    # Add one node of each class that is absent from the sample, so that sampling does not change the default k.
    sample_indices, first_indices = (
        sample_rows(len(single_label_indices), sample),
        np.unique(classes, return_index=True)[1],
    )
    sample_indices = np.append(sample_indices, first_indices[~np.isin(classes[first_indices], classes[sample_indices])])
    return matched.rows[single_label_indices[sample_indices]], classes[sample_indices], messages


def score_clustering(classes: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """Return ACC under the optimal one-to-one matching of clusters to classes, NMI and ARI, in percent."""
    contingency = contingency_matrix(classes, clusters)
    return {
        "acc": float(100 * contingency[linear_sum_assignment(contingency, maximize=True)].sum() / len(classes)),
        "nmi": float(100 * normalized_mutual_info_score(classes, clusters)),
        "ari": float(100 * adjusted_rand_score(classes, clusters)),
    }
