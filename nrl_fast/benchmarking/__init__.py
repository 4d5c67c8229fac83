"""Benchmark suites, with their result cache, timing and baselines."""
