"""Embeddings with known Gaussian clusters."""

import numpy as np

from nrl_fast import Embedding
from nrl_fast.data.run import RunMetadata


def make_blob_embedding(node_count, class_count=3, noise=0.5, dimension=8):
    """Return an embedding in which node i has id i and class i % class_count."""
    rng = np.random.default_rng(0)
    centres = 5 * np.eye(dimension)[np.arange(node_count) % class_count]
    return Embedding(range(node_count), centres + noise * rng.normal(size=(node_count, dimension)))


def make_two_type_embedding(node_count=60):
    """Return an embedding with two node types: the first half are papers, the rest people with the same numbers."""
    ids = [f"{node_type}:{number}" for node_type in ("paper", "person") for number in range(node_count // 2)]
    return Embedding(ids, make_blob_embedding(node_count).vectors, RunMetadata("space", kinds=("paper", "person")))
