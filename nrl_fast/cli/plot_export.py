"""`nrl-fast plot` and `nrl-fast export`."""

from pathlib import Path
from typing import Any

import click

from nrl_fast.cli import inputs, node_data
from nrl_fast.cli.console import format_vector_shape, log_summary, quiet_option
from nrl_fast.cli.options import Command
from nrl_fast.data.embedding import Embedding
from nrl_fast.io.results.export import FORMATS, get_export_paths
from nrl_fast.io.results.output import check_output
from nrl_fast.tasks.plot import DEFAULT_SAMPLE_SIZES, get_plot_format

_SAMPLE_HELP = (
    f"Draw at most this many nodes.  [default: {DEFAULT_SAMPLE_SIZES['png']}; for HTML, {DEFAULT_SAMPLE_SIZES['html']}]"
)


@click.command(cls=Command)
@inputs.embedding_argument
@click.option("-o", "--output", required=True, metavar="FILE", type=inputs.FILE, help="The plot: .html, .png or .svg.")
@inputs.add_file_options("labels", "text", "features")
@inputs.dataset_option
@click.option("-k", type=int, metavar="N", help="Communities.  [default: chosen from the vectors]")
@node_data.only_option
@click.option("--sample", type=int, metavar="N", help=_SAMPLE_HELP)
@node_data.seed_option
@node_data.threads_option
@click.option("--title", help="[default: the name of the vectors' file]")
@inputs.no_saved_option
@quiet_option
def plot(vectors: str, output: str, only: tuple[str, ...], seed: int, title: str | None, **params: Any) -> None:
    """Draw a t-SNE plot of the nodes, coloured by label or by community.

    An HTML plot (.html) works offline, with zoom, a search box, each node's text on hover, and named communities.
    """
    check_output(output, inputs.list_input_files(params, vectors))
    get_plot_format(output)
    embedding = Embedding.load(vectors)
    embedding.plot(
        output,
        node_data.read_labels(params, embedding, only),
        text=node_data.read_text(params, embedding, only),
        features=node_data.read_features(params, embedding, only),
        only=only,
        k=params["k"],
        sample=params["sample"],
        random_state=seed,
        n_jobs=params["threads"],
        title=Path(vectors).stem if title is None else title,
    )
    log_summary(format_vector_shape(embedding.vectors.shape), [output], "the plot")


@click.command(cls=Command)
@inputs.embedding_argument
@click.option("-o", "--output", required=True, metavar="FILE", type=inputs.FILE, help="- is standard output.")
@click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), help="[default: from the name of FILE]")
@inputs.add_file_options("text", "labels")
@inputs.dataset_option
@node_data.only_option
@inputs.no_saved_option
@quiet_option
def export(vectors: str, output: str, format: str | None, only: tuple[str, ...], **params: Any) -> None:
    """Write the vectors for another program. --text and --labels add a column each.

    \b
    .tsv .csv .parquet       a table: id, dim_0, dim_1...
    --format parquet-list    id and one list column, vector, as vector databases take it
    .txt .vec .w2v .emb      word2vec text, as gensim loads it
    --format projector       NAME.tsv and NAME.metadata.tsv, for TensorBoard's projector
    """
    for file in get_export_paths(output, format):
        check_output(file, inputs.list_input_files(params, vectors))
    embedding = Embedding.load(vectors)
    text, labels = node_data.read_text(params, embedding, only), node_data.read_labels(params, embedding, only)
    files = embedding.export(output, format, text=text, labels=labels, only=only)
    log_summary(
        format_vector_shape(embedding.vectors.shape),
        map(str, files),
        f"those of {' and '.join(only)}" if only else "them",
    )
