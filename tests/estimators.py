"""The estimators and the network of the contract suites."""

import numpy as np
import pytest
from planted import make_planted_network

from nrl_fast import DANRL, MRNR, DeepWalk, Recommender

DIMENSION_COUNT = 24
METHODS = {
    "mrnr": (MRNR, {}),
    "mrnr-fast": (MRNR, {"preset": "fast"}),
    "mrnr-paper": (MRNR, {"preset": "paper"}),
    "danrl": (DANRL, {}),
    "danrl-paper": (DANRL, {"preset": "paper"}),
    "cbow": (DeepWalk, {"objective": "cbow"}),
    "node2vec": (DeepWalk, {"p": 0.5, "q": 2}),
    "recommender": (Recommender, {}),
}
# Fixture parameters. The contract tests of the other presets and of node2vec are slow tests.
METHOD_PARAMS = [
    pytest.param(name, marks=() if name in ("mrnr", "danrl", "cbow", "recommender") else pytest.mark.slow)
    for name in METHODS
]
NETWORK, LABELS = make_planted_network()
OLD, NEW = np.arange(500), np.arange(500, 600)


def create_factory(name):
    """Return a function that builds the estimator `METHODS[name]`, with keywords that override its parameters."""
    method, params = METHODS[name]
    return lambda **overrides: method(
        **{"n_components": DIMENSION_COUNT, "random_state": 0, "n_jobs": 1, **params, **overrides}
    )
