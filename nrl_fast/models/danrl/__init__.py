"""DANRL: dual autoencoders for networks whose nodes carry attributes."""

from nrl_fast.models.danrl.estimator import DANRL

__all__ = ["DANRL"]
