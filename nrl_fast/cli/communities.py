"""`nrl-fast communities`."""

from typing import Any

import click

from nrl_fast.cli import inputs, node_data
from nrl_fast.cli.console import format_vector_shape
from nrl_fast.cli.options import Command
from nrl_fast.cli.results import TABLE_HELP, common_options, report_result
from nrl_fast.data.embedding import Embedding
from nrl_fast.runtime.progress import log


@click.command(cls=Command)
@inputs.embedding_argument
@click.option("-o", "--output", metavar="FILE", type=inputs.FILE, help=TABLE_HELP)
@click.option("-k", type=int, metavar="N", help="Communities.  [default: chosen from the vectors]")
@inputs.add_file_options("edges", "text", "features")
@node_data.only_option
@inputs.no_saved_option
@common_options
def communities(
    vectors: str, output: str | None, k: int | None, only: tuple[str, ...], seed: int, threads: int, **params: Any
) -> None:
    """Cluster similar nodes, write each node's id and cluster, and describe each group.

    EDGES, --text and --features give the terms that describe the groups. They do not change them.
    """
    if output is not None:
        node_data.check_table_output(output, inputs.list_input_files(params, vectors))
    embedding = Embedding.load(vectors)
    text, features = node_data.read_text(params, embedding, only), node_data.read_features(params, embedding, only)
    descriptions = {"text": text, "features": features, "edges": node_data.read_edges(params, embedding)}
    result = embedding.communities(k, **descriptions, only=only, random_state=seed, n_jobs=threads)
    if all(value is None for value in descriptions.values()):
        log.info("To see the terms that distinguish each community, give EDGES, --text or --features.")
    input_summary = format_vector_shape(embedding.vectors.shape)
    report_result(result, result.to_columns(), params["as_json"], output, input_summary, "each node's community")
