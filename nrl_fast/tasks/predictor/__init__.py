"""Supervised prediction of node labels and values from a whole network. See docs/predictor.md."""
