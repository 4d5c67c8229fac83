"""`nrl-fast walks`."""

from typing import Any

import click

from nrl_fast.cli import inputs
from nrl_fast.cli.console import log_summary, quiet_option
from nrl_fast.cli.options import Command, add_parameter_options, build_model
from nrl_fast.data.network import format_count
from nrl_fast.io.results.output import check_output
from nrl_fast.io.results.walks import get_walk_separator, write_walks
from nrl_fast.models.deepwalk import DeepWalk


@click.command(cls=Command)
@click.option("-o", "--output", required=True, metavar="FILE", type=inputs.FILE, help="- is standard output.")
@inputs.add_file_options("edges", "nodes")
@inputs.dataset_option
@add_parameter_options("deepwalk", only=("n_walks", "walk_length", "p", "q", "random_state"))
@quiet_option
def walks(output: str, **params: Any) -> None:
    """Write DeepWalk's or node2vec's random walks, one on each line.

    Ids are separated by spaces, or by tabs if FILE ends in .tsv.
    """
    check_output(output, inputs.list_input_files(params))
    get_walk_separator(output)
    model, network = build_model("deepwalk", params), inputs.read_network(params)
    assert isinstance(model, DeepWalk)
    walk_count = write_walks(output, model.walks(network), network.ids)
    log_summary(network.summary(), [output], format_count(walk_count, "walk"))
