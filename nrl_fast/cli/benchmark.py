"""`nrl-fast benchmark`."""

import click

from nrl_fast.benchmarking.suites import SUITES, run_suite
from nrl_fast.cli.console import print_escaped, quiet_option
from nrl_fast.cli.options import Command
from nrl_fast.runtime.progress import log


@click.command(cls=Command)
@click.argument("suite", type=click.Choice(list(SUITES), case_sensitive=False))
@click.option("-o", "--output", required=True, metavar="DIR", type=click.Path(file_okay=False), help="For the results.")
@click.option("--quick", is_flag=True, help="A small trial run.")
@click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="Threads.  [default: every usable core]")
@quiet_option
def benchmark(suite: str, output: str, quick: bool, threads: int | None, quiet: bool) -> None:
    """Run a suite of experiments, and write JSON, a Markdown table and plots to DIR.

    mrnr and danrl rerun the papers' tables; links and ranking score link prediction and recommendations; kinds and
    features score other types of input; speed measures time and memory. Repeat an interrupted command to resume it.
    """
    print_escaped(run_suite(suite, output, quick=quick, threads=threads))
    log.info("Wrote the results to %s.", output)
