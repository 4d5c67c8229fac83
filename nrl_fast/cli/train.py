"""`nrl-fast METHOD train`, generated for each method."""

import time
from typing import Any

import click

from nrl_fast.cli import inputs
from nrl_fast.cli.cluster import cluster_options, open_cluster
from nrl_fast.cli.console import format_vector_shape, log_summary, quiet_option
from nrl_fast.cli.options import Command, add_parameter_options, build_model, combine_decorators
from nrl_fast.data.network import Network
from nrl_fast.io.networks.sequences import Sequences, read_sequences
from nrl_fast.io.results.output import check_output
from nrl_fast.io.results.vectors import check_single_line_ids, check_vectors_output, get_embedding_paths
from nrl_fast.models.base import Model
from nrl_fast.models.embedding_model import EmbeddingModel
from nrl_fast.models.methods import METHODS, get_method_class
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

HELP = """Train {name}, and write one vector per node to OUT.npy and their ids to OUT.ids.txt.

EDGES is a table of source, target and an optional weight, an adjacency matrix, or a network.toml. - is standard input.
"""
_walks_option = click.option(
    "--from-walks", metavar="FILE", type=inputs.FILE, help="In place of EDGES, sequences of ids: one on each line."
)


def build_command(method: str) -> click.Group:
    """Return the group `nrl-fast METHOD`, which holds the `train` command."""
    estimator = get_method_class(method)

    @click.command(cls=Command, help=HELP.format(name=METHODS[method]), short_help="Train, and write vectors.")
    @click.option("-o", "--output", required=True, metavar="OUT.npy", type=inputs.FILE, help=inputs.OUTPUT_HELP)
    @inputs.add_file_options(*(inputs.NETWORK_FILES if estimator.reads_attributes else ("edges", "nodes", "table")))
    @inputs.dataset_option
    @combine_decorators([_walks_option] if hasattr(estimator, "fit_walks") else [])
    @click.option("--model", "model_file", metavar="FILE", type=inputs.FILE, help="Save the model too, for `infer`.")
    @click.option(
        "--resume", metavar="MODEL", type=inputs.FILE, help="Continue from a saved model; its options are the defaults."
    )
    @click.option("--allow-dropped-nodes", is_flag=True, help="With --resume, accept the loss of most of the nodes.")
    @inputs.no_saved_option
    @add_parameter_options(method)
    @cluster_options
    @quiet_option
    def train(output: str, model_file: str | None, resume: str | None, **params: Any) -> None:
        start_time = time.perf_counter()
        walks = params.get("from_walks")
        if params["allow_dropped_nodes"] and resume is None:
            raise InputError("--allow-dropped-nodes requires --resume MODEL.")
        check_vectors_output(output, inputs.list_input_files(params, walks, resume), model_file)
        if model_file is not None:
            check_output(model_file, inputs.list_input_files(params, walks))  # it may replace the model that it resumes
        resumed_model = None if resume is None else estimator.load(resume)
        if isinstance(resumed_model, EmbeddingModel):
            resumed_model = resumed_model._try_relocate_encoder(params.get("encoder"))
        model = build_model(method, params, {} if resumed_model is None else resumed_model.get_params())
        assert isinstance(model, EmbeddingModel) and isinstance(resumed_model, EmbeddingModel | None)
        with open_cluster(params, output, model.n_jobs):
            network = _read_training_network(params, resumed_model, model.n_jobs)
            check_single_line_ids(network.ids)
            output_paths, allow_dropped_nodes = get_embedding_paths(output), params["allow_dropped_nodes"]
            if model_file is None:  # saved inside the block, so that closing the cluster cannot lose the outputs
                embedding = model._fit_embedding(network, resumed_model, allow_dropped_nodes)
                embedding.save(output)
            else:
                model.fit(network, resume=resumed_model, allow_dropped_nodes=allow_dropped_nodes)
                model.save(model_file, vectors=output)
                embedding = model.to_embedding()
                output_paths.append(model_file)
            output_paths[-1] = f"{output_paths[-1]} in {time.perf_counter() - start_time:,.1f} s"
            log_summary(network.summary(), output_paths, format_vector_shape(embedding.vectors.shape))

    summary = (estimator.__doc__ or "").partition("\n")[0]
    return click.Group(method, [train], help=summary, subcommand_metavar="train [ARGS]...")


def _read_training_network(params: inputs.Params, resumed_model: Model | None, n_jobs: int) -> Network:
    if params.get("from_walks") is not None:
        return _read_walks(params["from_walks"], params)
    if resumed_model is None:
        return inputs.read_network(params, n_jobs)
    with inputs.with_training_options(
        params, resumed_model.to_embedding(), *inputs.NETWORK_FILES, same_files=True
    ) as params:
        return inputs.read_network(params, n_jobs)


def _read_walks(file: str, params: inputs.Params) -> Sequences:
    options = inputs.get_read_options(params, *inputs.NETWORK_FILES)
    conflicting = [params[name] for name in ("edges", "nodes", "dataset") if params[name]]
    conflicting += [get_flag(name) for name in options.keys() - {"encoding", "separator"}]
    if conflicting:
        raise InputError(f"--from-walks replaces the other inputs: leave out {', '.join(conflicting)}.")
    return read_sequences(file, **options)
