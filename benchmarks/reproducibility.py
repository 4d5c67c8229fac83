"""The mean cosine between a node's vectors from runs with one seed and different numbers of threads.

Usage: reproducibility.py DIRECTORY..., each with edges.tsv and text.tsv; or the name of a data set.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

from nrl_fast import DANRL, MRNR, DeepWalk, Network, Recommender
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.tables import format_markdown_table
from nrl_fast.linalg.rows import compute_row_dots, normalize_rows_inplace

THREAD_COUNTS = (1, 2, 8)


def read_network(name):
    directory = Path(name)
    if directory.is_dir():
        return Network.read(directory / "edges.tsv", text=directory / "text.tsv")
    return load_dataset(name)[0]


def measure_min_cosine(method, network):
    """Return the lowest mean cosine over all pairs of thread counts, on the nodes whose vector is not zero."""
    runs = [
        normalize_rows_inplace(method(random_state=0, n_jobs=count).fit_transform(network)) for count in THREAD_COUNTS
    ]
    return min(np.mean(compute_row_dots(first, second)[first.any(axis=1)]) for first, second in combinations(runs, 2))


if __name__ == "__main__":
    methods, rows = (MRNR, DANRL, DeepWalk, Recommender), []
    for name in sys.argv[1:]:
        network = read_network(name)
        rows.append([Path(name).name, *(f"{measure_min_cosine(method, network):.3f}" for method in methods)])
    print(format_markdown_table(["Network", *(method.__name__ for method in methods)], rows))
