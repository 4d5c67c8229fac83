"""Small planted-partition networks, and classification accuracy on their embeddings."""

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize

from nrl_fast import Network

CLASS_COUNT = 4


def make_planted_network(node_count=600, degree=6, edges_in_class=0.8, words_in_class=0.3, seed=0):
    """Return (network, labels), where node i has class i % CLASS_COUNT and 6 words of text.

    `edges_in_class` is the probability that an edge stays within a class, and `words_in_class` that a word comes from
    the node's class instead of a uniformly random one. By default, neither edges nor words determine the class.
    """
    rng = np.random.default_rng(seed)
    labels = np.arange(node_count) % CLASS_COUNT
    source = rng.integers(0, node_count, node_count * degree // 2)
    shift = np.where(rng.random(len(source)) < edges_in_class, 0, rng.integers(1, CLASS_COUNT, len(source)))
    target = rng.integers(0, node_count // CLASS_COUNT, len(source)) * CLASS_COUNT + (source + shift) % CLASS_COUNT
    topics = np.where(
        rng.random((node_count, 6)) < words_in_class, labels[:, None], rng.integers(0, CLASS_COUNT, (node_count, 6))
    )
    text = [" ".join(f"w{word}" for word in row) for row in topics * 15 + rng.integers(0, 15, (node_count, 6))]
    adjacency = sp.coo_array((np.ones(len(source)), (source, target)), (node_count, node_count)).tocsr() > 0
    return Network([f"n{i}" for i in range(node_count)], adjacency, text), labels


def compute_ridge_accuracy(vectors, labels, test_vectors=None, test_labels=None):
    """Return the test accuracy of a ridge classifier. Without `test_vectors`, the second half is the test set."""
    if test_vectors is None:
        (vectors, test_vectors), (labels, test_labels) = np.split(vectors, 2), np.split(labels, 2)
    return RidgeClassifier().fit(normalize(vectors), labels).score(normalize(test_vectors), test_labels)
