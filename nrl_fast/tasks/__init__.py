"""Downstream tasks on embeddings: search, label prediction, community detection and plots."""
