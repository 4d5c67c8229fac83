"""`NodeClassifier` beside `predict` on its own vectors, on the named data sets.

python benchmarks/predictor.py [NAME ...]
"""

import sys

import numpy as np
from answers import DATASETS, compute_calibration_error, draw_labelled_rows

from nrl_fast import Network, NodeClassifier
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.tables import format_markdown_table

DRAW_COUNT = 3


def score_draw(network: Network, classes: np.ndarray, ten_per_class: bool, seed: int) -> list[float]:
    """Return the accuracies (%) of `predict` on the vectors and of the predictor, and its calibration error."""
    rows = draw_labelled_rows(classes, ten_per_class, seed)
    labels, expected = {network.ids[row]: classes[row] for row in rows}, np.delete(classes, rows)
    model = NodeClassifier(random_state=0, n_jobs=1).fit(network, labels)
    table, linear_labels = model.predict_table(), model.to_embedding().predict(labels, n_jobs=1).labels
    is_correct = table["label"] == expected
    error = compute_calibration_error(table["confidence"], is_correct)
    return [100 * np.mean(linear_labels == expected), 100 * is_correct.mean(), error]


def score_dataset(name: str) -> list[str]:
    network, labels = load_dataset(name)
    class_by_id, row = dict(zip(labels.ids, labels.labels, strict=True)), [name]
    classes = np.array([class_by_id[node] for node in network.ids])
    for ten_per_class in (False, True):
        draws = [score_draw(network, classes, ten_per_class, seed) for seed in range(DRAW_COUNT)]
        row.append("{:.2f} / {:.2f} / {:.3f}".format(*np.mean(draws, axis=0)))
    return row


if __name__ == "__main__":
    header = ["Data", "10% labelled", "10 for each class"]
    print(format_markdown_table(header, [score_dataset(name) for name in sys.argv[1:] or DATASETS]))
