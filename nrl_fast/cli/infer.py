"""`nrl-fast infer`."""

from typing import Any

import click

from nrl_fast.cli import inputs, node_data
from nrl_fast.cli.console import format_vector_shape, log_summary, quiet_option
from nrl_fast.cli.options import Command
from nrl_fast.io.results.vectors import check_vectors_output, get_embedding_paths
from nrl_fast.models.methods import load_model
from nrl_fast.runtime.errors import InputError


@click.command(cls=Command)
@click.argument("model_file", metavar="MODEL", type=inputs.FILE)
@click.option("-o", "--output", required=True, metavar="OUT.npy", type=inputs.FILE, help=inputs.OUTPUT_HELP)
@inputs.add_file_options(*inputs.NETWORK_FILES)
@inputs.encoder_location_option
@inputs.no_saved_option
@node_data.threads_option
@quiet_option
def infer(model_file: str, output: str, threads: int, **params: Any) -> None:
    """Embed the ids that MODEL has not seen, in its vector space, and write them to OUT.npy and OUT.ids.txt.

    MODEL comes from `train --model`. A new node needs text, features, or EDGES to old or new nodes.
    A known id is embedded again if its text or features differ from those of training.
    """
    if not any(params[role] for role in ("edges", "text", "features", "table")):
        raise InputError("Give the new nodes' edges (EDGES), --text, --features or --table.")
    check_vectors_output(output, inputs.list_input_files(params, model_file))
    model = load_model(model_file, encoder=params["encoder"]).set_params(n_jobs=threads)
    with inputs.with_training_options(params, model.to_embedding(), *inputs.NETWORK_FILES, same_files=False) as params:
        network = inputs.read_files(params, require_shared_ids=False, n_jobs=threads)
    embedding = model.infer(network)
    if not embedding.vectors.any():
        raise InputError(
            f"No new node can be embedded: give edges to nodes that the model knows, such as {model.ids_[0]!r}, "
            "or text or features like those that it was trained on."
        )
    embedding.save(output)
    input_summary = (
        f"{network.summary()}; the model knew {len(network.ids) - len(embedding):,} of the nodes as they are"
    )
    log_summary(input_summary, get_embedding_paths(output), format_vector_shape(embedding.vectors.shape))
