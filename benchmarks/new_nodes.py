"""Accuracy of the vectors inferred for held-out nodes, and inference time compared with training time.

python benchmarks/new_nodes.py
"""

import timeit
from dataclasses import replace

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from nrl_fast import DANRL, MRNR
from nrl_fast.benchmarking.baselines import embed_smoothed_tf_idf
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.tables import format_markdown_table

SPLIT_COUNT = 5
COLUMNS = ["Trained on everything", "Inferred", "Edges alone", "Text alone", "SVD of TF-IDF", "Resumed"]


def split_nodes(network, test_count, seed):
    """Return sorted (train_rows, test_rows), with `test_count` random test rows."""
    order = np.random.default_rng(seed).permutation(len(network.ids))
    return np.sort(order[test_count:]), np.sort(order[:test_count])


def score_inference(method, network, classes, seed):
    """Return the accuracy (%) on a held-out 10% of the nodes for each of `COLUMNS`."""
    train_rows, test_rows = split_nodes(network, len(classes) // 10, seed)
    model = method(random_state=seed).fit(network.subset(train_rows))

    def compute_accuracy(vectors, train_vectors=None):
        svm = LinearSVC().fit(
            normalize(vectors[train_rows] if train_vectors is None else train_vectors), classes[train_rows]
        )
        return 100 * svm.score(normalize(vectors[test_rows]), classes[test_rows])

    return [
        compute_accuracy(method(random_state=seed).fit_transform(network)),
        compute_accuracy(model.transform(network)),
        compute_accuracy(model.transform(network.drop_attributes())),
        compute_accuracy(model.transform(replace(network, adjacency=network.adjacency * 0))),
        compute_accuracy(embed_smoothed_tf_idf(network, hops=0)),
        compute_accuracy(
            method(random_state=seed).fit_transform(network, resume=model), train_vectors=model.embedding_
        ),
    ]


def time_fit_and_inference(method):
    """Return the median seconds to fit on dblp without 1,000 nodes, and to infer those from titles and edges."""
    network, _ = load_dataset("dblp")
    train_rows, test_rows = split_nodes(network, 1000, 0)
    model, train_network = method(), network.subset(train_rows)
    test_network = network.subset(np.union1d(test_rows, network.adjacency[test_rows].indices))
    calls = (lambda: model.fit(train_network), lambda: model.transform(test_network))
    return [np.median(timeit.repeat(call, number=1, repeat=3)) for call in calls]


def main():
    rows = []
    for name in ("citeseer-m10", "cora"):
        network, labels = load_dataset(name)
        class_by_id = dict(zip(labels.ids, labels.labels, strict=True))
        classes = np.array([class_by_id[node] for node in network.ids])
        for method in (MRNR, DANRL):
            means = np.mean([score_inference(method, network, classes, seed) for seed in range(SPLIT_COUNT)], axis=0)
            rows.append([name, method.__name__, *(f"{mean:.1f}" for mean in means)])
    print(format_markdown_table(["Network", "Method", *COLUMNS], rows, left_column_count=2))
    for method in (MRNR, DANRL):
        print(
            "{} on dblp: fit {:.2f} s, 1,000 new nodes {:.3f} s".format(
                method.__name__, *time_fit_and_inference(method)
            )
        )


if __name__ == "__main__":
    main()
