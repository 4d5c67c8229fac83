"""Shared components of the methods that train on random walks."""
