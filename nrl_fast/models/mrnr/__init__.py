"""MRNR: random walks, words and triplets in one objective."""

from nrl_fast.models.mrnr.estimator import MRNR

__all__ = ["MRNR"]
