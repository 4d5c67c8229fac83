"""`nrl-fast evaluate`. Omitted options are not passed on, so the library defines every default."""

from typing import Any

import click

from nrl_fast.cli import inputs
from nrl_fast.cli.console import format_vector_shape, json_option, log_summary, print_result, quiet_option
from nrl_fast.cli.options import Command, add_parameter_options, build_model, combine_decorators
from nrl_fast.data.embedding import Embedding
from nrl_fast.io.results.output import STANDARD_OUTPUT, check_output
from nrl_fast.models.methods import METHODS
from nrl_fast.runtime.errors import InputError

protocol_options = combine_decorators(
    [
        inputs.embedding_argument,
        inputs.add_file_options("labels"),
        inputs.dataset_option,
        click.option("--repeats", type=int, metavar="N", help="Runs to average over."),
        click.option("--sample", type=int, metavar="N", help="Score on at most this many labelled nodes."),
        click.option("--seed", type=int, metavar="N", help="Seed."),
        click.option("--threads", "n_jobs", type=int, metavar="N", help="Threads; -1 is every usable core."),
        json_option,
        quiet_option,
    ]
)


@click.group()
def evaluate() -> None:
    """Score vectors against labels, or a method at predicting and ranking links."""


@evaluate.command(cls=Command)
@protocol_options
@click.option("--share", "shares", type=int, multiple=True, metavar="PERCENT", help="Train on this; may be repeated.")
@click.option(
    "--solver",
    type=click.Choice(["builtin", "liblinear"], case_sensitive=False),
    help="SVM solver; liblinear needs the extra nrl-fast[liblinear].  [default: builtin]",
)
def classify(vectors: str, as_json: bool, **params: Any) -> None:
    """Score a linear SVM trained on 10% to 90% of the labels."""
    from nrl_fast.evaluation.classify import classify

    if params["labels"] is None and params["dataset"] is None:
        raise InputError("Give the labels: --labels FILE or --dataset NAME.")
    embedding, labels = Embedding.load(vectors), inputs.read_labels(params)
    assert labels is not None
    print_result(classify(embedding, labels, verbose=not params["quiet"], **_select_protocol_params(params)), as_json)


@evaluate.command(cls=Command)
@click.option("-k", type=int, metavar="N", help="Clusters.  [default: as many as there are labels]")
@click.option("-o", "--output", metavar="FILE", type=inputs.FILE, help="Each node's cluster: .tsv, .csv or .parquet.")
@protocol_options
def cluster(vectors: str, k: int | None, output: str | None, as_json: bool, **params: Any) -> None:
    """Cluster by k-means; with labels, score ACC, NMI and ARI."""
    from nrl_fast.evaluation.cluster import cluster
    from nrl_fast.io.results.write_table import get_table_format, write_table

    if output is not None:
        check_output(output, inputs.list_input_files(params, vectors))
        get_table_format(output)
    embedding = Embedding.load(vectors)
    result = cluster(
        embedding, inputs.read_labels(params), k, verbose=not params["quiet"], **_select_protocol_params(params)
    )
    if output not in STANDARD_OUTPUT:
        print_result(result, as_json)
    if output is not None:
        write_table(output, {"id": embedding.ids, "cluster": result.assignments})
        log_summary(format_vector_shape(embedding.vectors.shape), [output], "each node's cluster")


class _MethodOptionsCommand(Command):
    """Adds the options of `methods` at parse time, so that the other commands do not have to import numba."""

    methods: tuple[str, ...] = tuple(METHODS)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not any(parameter.name == "random_state" for parameter in self.params):
            add_parameter_options(*self.methods)(self)
        return super().parse_args(ctx, args)


class _RecommenderOptionsCommand(_MethodOptionsCommand):
    methods = ("recommender",)


@evaluate.command(cls=_MethodOptionsCommand)
@inputs.add_file_options(*inputs.NETWORK_FILES)
@inputs.dataset_option
@click.option("--method", required=True, type=click.Choice(list(METHODS), case_sensitive=False), help="What to train.")
@click.option("--repeats", type=int, metavar="N", help="Splits to average over.")
@json_option
@quiet_option
def links(as_json: bool, repeats: int | None, **params: Any) -> None:
    """Hide some edges, train on the rest, and score AUC, AP and Recall@20."""
    from nrl_fast.evaluation.links import predict_links

    model = build_model(params["method"], params)
    network = inputs.read_network(params, model.n_jobs)
    protocol_params = _select_protocol_params({"repeats": repeats, "seed": params["random_state"]})
    print_result(predict_links(network, model, **protocol_params), as_json)


@evaluate.command(cls=_RecommenderOptionsCommand)
@inputs.add_file_options(*inputs.NETWORK_FILES)
@inputs.dataset_option
@click.option("-k", type=int, metavar="N", help="The length of a list.  [default: 20]")
@click.option("--repeats", type=int, metavar="N", help="Splits to average over.")
@json_option
@quiet_option
def ranking(as_json: bool, **params: Any) -> None:
    """Score the recommender's lists beside untrained baselines.

    With a column of times, the latest edges are tested in place of random ones.
    With several relations and no --relation, the tails of triples are scored too.
    """
    from nrl_fast.cli.recommend import read_timed_network
    from nrl_fast.evaluation.ranking import rank_links

    model = build_model("recommender", params)
    network = read_timed_network(params, model.n_jobs)
    protocol_params = _select_protocol_params({"repeats": params["repeats"], "seed": params["random_state"]})
    protocol_params |= {} if params["k"] is None else {"k": params["k"]}
    print_result(rank_links(network, model, **protocol_params), as_json)


def _select_protocol_params(params: inputs.Params) -> dict[str, Any]:
    names = ("shares", "repeats", "sample", "seed", "solver", "n_jobs")
    return {name: params[name] for name in names if params.get(name) not in (None, ())}
