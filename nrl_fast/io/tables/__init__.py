"""Parses files into tables and matrices."""
