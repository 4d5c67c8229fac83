"""Encodes node text and features as one attribute matrix."""
