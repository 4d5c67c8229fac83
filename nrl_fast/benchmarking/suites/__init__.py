"""Resumable benchmark suites that write JSON, Markdown and plots."""

import os
from importlib import import_module

from nrl_fast.runtime.errors import InputError

SUITES = ("mrnr", "danrl", "links", "ranking", "kinds", "features", "speed")


def run_suite(name: str, directory: str | os.PathLike[str], quick: bool = False, threads: int | None = None) -> str:
    """Run or resume the suite `name` in `directory`, and return its Markdown report.

    `quick` uses a small synthetic network and separate file names, so it never overwrites full results.
    """
    if name not in SUITES:
        raise InputError(f"There is no suite {name!r}. Choose one of {', '.join(SUITES)}.")
    from nrl_fast.benchmarking.result_cache import ResultCache

    result_cache = ResultCache(directory, f"{name}-quick" if quick else name, threads)
    return import_module(f"{__name__}.{name}").run(result_cache, quick)
