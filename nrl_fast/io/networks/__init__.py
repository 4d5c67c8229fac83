"""Conversion of tables, matrices and Python objects to a `Network`."""
