"""Layers, losses and an optimizer, in NumPy with explicit backward passes."""
