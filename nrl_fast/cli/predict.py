"""`nrl-fast predictor train` and `nrl-fast predict`."""

import time
import zipfile
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from nrl_fast.cli import inputs, node_data
from nrl_fast.cli.console import format_vector_shape, log_summary, print_result
from nrl_fast.cli.options import Command
from nrl_fast.cli.results import TABLE_HELP, common_options, report_result
from nrl_fast.data.embedding import Embedding
from nrl_fast.io.results.output import check_output
from nrl_fast.models.methods import load_model
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

if TYPE_CHECKING:
    from nrl_fast.data.labels import Labels

_LABEL_OPTIONS = ("keep_labels", "missing_labels", "categorical")
_MODEL_OPTIONS = ("probabilities", "explain", "replace_edges", "no_saved_options")


@click.group(subcommand_metavar="train [ARGS]...")
def predictor() -> None:
    """Predicts classes or numbers from the nodes' columns, words and edges, and from the labels that are known."""


@predictor.command(cls=Command, short_help="Train, save the model, and estimate its accuracy.")
@click.option("--model", "model_file", required=True, metavar="FILE", type=inputs.FILE, help="Where to save the model.")
@inputs.add_file_options(*inputs.NETWORK_FILES, "labels")
@click.option(
    "--target", metavar="TABLE.COLUMN", help="In place of --labels, a column of the database or network.toml."
)
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"], case_sensitive=False),
    help="[default: regression if the labels look like measurements]",
)
@inputs.dataset_option
@common_options
def train(model_file: str, target: str | None, task: str | None, seed: int, threads: int, **params: Any) -> None:
    """Learn from the labelled nodes, save the model for `predict`, and print cross-validated scores.

    EDGES is a table of source, target and an optional weight, an adjacency matrix, a network.toml or a database.
    """
    from nrl_fast.io.networks.target import split_target
    from nrl_fast.tasks.predictor.base import index_network
    from nrl_fast.tasks.predictor.estimator import NodeClassifier, NodeRegressor

    start_time = time.perf_counter()
    if (target is None) == (params["labels"] is None and params["dataset"] is None):
        raise InputError(
            "Give either the labels that are known (--labels FILE), or their column (--target TABLE.COLUMN)."
        )
    check_output(model_file, inputs.list_input_files(params))
    if target is None:
        network = inputs.read_network(params, threads)
        labels = node_data.read_labels(params, index_network(network))
    else:
        label_options = {name: params[name] for name in _LABEL_OPTIONS if params[name]}
        read_options = inputs.get_read_options(params, *inputs.NETWORK_FILES)
        manifest, labels = split_target(params["edges"], target, read_options, **label_options)
        network = inputs.read_network(params | {"edges": manifest}, threads)
    assert labels is not None
    if task == "classification":
        labels = replace(labels, categorical=True)
    is_regression = task == "regression" or (not labels.categorical and _are_measurements(labels))
    estimator = NodeRegressor if is_regression else NodeClassifier
    model = estimator(random_state=seed, n_jobs=threads, verbose=not params["quiet"])
    model.fit_network(network, labels, target or "")
    model.save(model_file)
    print_result(model.report_, params["as_json"])
    log_summary(network.summary(), [f"{model_file} in {time.perf_counter() - start_time:,.1f} s"], "the model")


def _are_measurements(labels: Labels) -> bool:
    from nrl_fast.tasks.measurements import are_measurements

    counts = Counter(labels.labels)
    return are_measurements(list(counts), np.array(list(counts.values())), labels.column_name)


@click.command(cls=Command)
@click.argument("source", metavar="MODEL|EMBEDDING.npy", type=inputs.FILE)
@click.option("-o", "--output", required=True, metavar="FILE", type=inputs.FILE, help=TABLE_HELP)
@inputs.add_file_options(*inputs.NETWORK_FILES, "labels")
@click.option("--probabilities", is_flag=True, help="Add a column for the probability of each class.")
@click.option("--explain", is_flag=True, help="Add a column with the main reasons for each prediction.")
@click.option(
    "--replace-edges/--add-edges",
    default=None,
    help="Whether EDGES replaces the edges of training.  [default: if it has half as many between known nodes]",
)
@inputs.dataset_option
@inputs.no_saved_option
@common_options
def predict(source: str, output: str, **params: Any) -> None:
    """Write id, label and confidence, or for a number id, value, lower and upper, and print the estimated accuracy.

    MODEL comes from `predictor train`. It predicts the nodes of EDGES, --text and --features, new or known, or else the
    nodes that had no label. With EMBEDDING.npy and --labels, a linear model of the vectors predicts the other nodes.
    """
    node_data.check_table_output(output, inputs.list_input_files(params, source))
    if zipfile.is_zipfile(source) and not source.endswith(".npy"):
        _predict_from_model(source, output, params)
    else:
        _predict_from_vectors(source, output, params)


def _predict_from_vectors(vectors: str, output: str, params: inputs.Params) -> None:
    embedding = Embedding.load(vectors)
    for name in (*inputs.NETWORK_FILES, *_MODEL_OPTIONS):
        if params[name]:
            flag = "EDGES" if name == "edges" else get_flag(name)
            raise InputError(f"{flag} needs a model from `predictor train`, but {vectors} holds vectors.")
    if params["labels"] is None and params["dataset"] is None:
        raise InputError("Give the labels that are known: --labels FILE.")
    labels = node_data.read_labels(params, embedding)
    result = embedding.predict(labels, random_state=params["seed"], n_jobs=params["threads"])
    description = f"{len(result.ids):,} predicted labels"
    report_result(
        result,
        result.to_columns(),
        params["as_json"],
        output,
        format_vector_shape(embedding.vectors.shape),
        description,
    )


def _predict_from_model(model_file: str, output: str, params: inputs.Params) -> None:
    from nrl_fast.io.results.write_table import stream_column_blocks
    from nrl_fast.tasks.predictor.base import NodePredictor

    model, network = load_model(model_file).set_params(n_jobs=params["threads"]), None
    if not isinstance(model, NodePredictor):
        raise InputError(
            f"{model_file} holds a model of {type(model).__name__}. `predict` needs one from `predictor train`, or "
            "vectors and --labels."
        )
    if params["labels"] or params["dataset"]:
        raise InputError(f"{model_file} has its labels already. To use others, run `predictor train` again.")
    if any(params[role] for role in inputs.NETWORK_FILES):
        with inputs.with_training_options(
            params, model.to_embedding(), *inputs.NETWORK_FILES, same_files=False
        ) as params:
            edges = model.remove_target(params["edges"], inputs.get_read_options(params, *inputs.NETWORK_FILES))
            network = inputs.read_files(params | {"edges": edges}, require_shared_ids=False, n_jobs=params["threads"])
    node_count, blocks = model.predict_blocks(network, **{name: params[name] for name in _MODEL_OPTIONS[:3]})
    columns: Any = stream_column_blocks(blocks)
    description = f"{node_count:,} predictions"
    report_result(
        model.report_, columns, params["as_json"], output, network.summary() if network else model_file, description
    )
