"""Errors, options, resource limits, logging, thread pools and row-partitioned matrices."""
