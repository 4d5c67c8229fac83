"""Evaluation protocols for embeddings and recommenders, and synthetic networks."""
