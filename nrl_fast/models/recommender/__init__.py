"""Two-stage recommendation: short paths generate candidates, and a ranker trained on held-out edges orders them."""

from nrl_fast.models.recommender.estimator import Recommender

__all__ = ["Recommender"]
