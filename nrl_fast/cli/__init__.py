"""The `nrl-fast` command. This module imports only click: each subcommand's module is loaded when it is invoked."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from nrl_fast import __version__

# name: (module, help summary). The module defines `build_command(name)`, or a click command called `name`.
COMMANDS = {
    "mrnr": ("nrl_fast.cli.train", "Train MRNR: walks, words and triplets."),
    "danrl": ("nrl_fast.cli.train", "Train DANRL: two autoencoders, good for clusters."),
    "deepwalk": ("nrl_fast.cli.train", "Train DeepWalk or node2vec, on the edges alone."),
    "recommender": ("nrl_fast.cli.recommend", "Train a recommender, for links of any kind."),
    "recommend": ("nrl_fast.cli.recommend", "List the links that nodes are missing, or score pairs."),
    "infer": ("nrl_fast.cli.infer", "Embed new nodes with a saved model."),
    "similar": ("nrl_fast.cli.similar", "List the nearest nodes, or search by text."),
    "predictor": ("nrl_fast.cli.predict", "Train a predictor of classes or numbers from known labels."),
    "predict": ("nrl_fast.cli.predict", "Predict with a saved predictor, or from vectors and labels."),
    "communities": ("nrl_fast.cli.communities", "Find groups of similar nodes, and describe them."),
    "plot": ("nrl_fast.cli.plot_export", "Draw a t-SNE plot, as interactive HTML or an image."),
    "export": ("nrl_fast.cli.plot_export", "Write TSV, CSV, Parquet, word2vec or projector files."),
    "walks": ("nrl_fast.cli.walks", "Write random walks, one on each line."),
    "evaluate": ("nrl_fast.cli.evaluate", "Score by classification, clustering, links or ranking."),
    "benchmark": ("nrl_fast.cli.benchmark", "Rerun a paper's experiments, or measure speed."),
    "info": ("nrl_fast.cli.info", "Show how input files are parsed."),
}
_LIGHTWEIGHT_COMMANDS = ("similar", "export", "info")  # they load neither numba nor SciPy's BLAS
_GC_THRESHOLD = 200_000  # allocations between collections: imports and vocabularies create many long-lived objects


class LazyGroup(click.Group):
    """A group that lists its commands without importing them, and sets up signals, streams and error handling."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "train" and not ctx.resilient_parsing:
            ctx.fail("Name the method first: `mrnr train`, `danrl train` or `deepwalk train`.")
        name, _, remaining_args = super().resolve_command(ctx, args)
        if name is None:
            return None, None, remaining_args
        if name not in _LIGHTWEIGHT_COMMANDS:
            from nrl_fast.runtime.limits import require_address_space

            require_address_space()
            gc.set_threshold(_GC_THRESHOLD)
        module = import_module(COMMANDS[name][0])
        return (
            name,
            module.build_command(name) if hasattr(module, "build_command") else getattr(module, name),
            remaining_args,
        )

    def invoke(self, ctx: click.Context) -> Any:
        from nrl_fast.runtime.signals import terminate_on_sigint

        with terminate_on_sigint():
            from nrl_fast.cli.console import configure_standard_streams, convert_errors
            from nrl_fast.runtime.threads import configure_library_limits

            configure_library_limits()
            atexit.register(gc.freeze)  # skips the slow collection of numba's objects at exit
            with configure_standard_streams(), convert_errors():
                return super().invoke(ctx)


@click.group(
    "nrl-fast",
    cls=LazyGroup,
    commands=[click.Command(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="nrl-fast", message="%(prog)s %(version)s")
def main() -> None:
    """One vector per node, for networks whose nodes carry text or attributes.

    \b
        nrl-fast mrnr train edges.tsv --text text.tsv -o vectors.npy
        nrl-fast similar vectors.npy SOME_ID
    """
