"""`nrl-fast recommender train` and `nrl-fast recommend`."""

import time
from typing import Any

import click
import numpy as np

from nrl_fast.cli import inputs
from nrl_fast.cli.console import log_summary, print_escaped, quiet_option
from nrl_fast.cli.options import Command, add_parameter_options, build_model
from nrl_fast.data.network import Network, format_count
from nrl_fast.io.networks.pairs import read_pairs
from nrl_fast.io.results.output import check_output, is_same_file
from nrl_fast.io.results.saved_options import get_saved_edge_columns
from nrl_fast.io.results.vectors import check_single_line_ids, check_vectors_output, get_embedding_paths
from nrl_fast.io.results.write_table import get_table_format, write_table
from nrl_fast.models.edges import symmetrize_adjacency
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.new_input import align_network, get_read_defaults
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log


@click.group(subcommand_metavar="train [ARGS]...")
def recommender() -> None:
    """Lists of the edges that each node is most likely to be missing."""


@recommender.command(cls=Command, short_help="Train, and write the model.")
@inputs.add_file_options(*inputs.NETWORK_FILES)
@inputs.dataset_option
@click.option(
    "--model", "model_file", required=True, metavar="FILE", type=inputs.FILE, help="Output path for the model."
)
@click.option("-o", "--queries", metavar="OUT.npy", type=inputs.FILE, help="Also write the sources' vectors.")
@click.option("--keys", metavar="OUT.npy", type=inputs.FILE, help="Also write the candidates' vectors.")
@add_parameter_options("recommender")
@quiet_option
def train(model_file: str, queries: str | None, keys: str | None, **params: Any) -> None:
    """Train a recommender, for `nrl-fast recommend`.

    EDGES is a table of source, target and an optional weight. For users and items, pass --bipartite unless the
    header names them.
    With a column of times, the model predicts the next events; --time-column none ignores it.
    Several relations get one model, unless --relation names the only one to predict.
    The dot product of a query and a key ranks too, for an index of your own.
    """
    start_time, vector_paths = time.perf_counter(), [path for path in (queries, keys) if path is not None]
    check_output(model_file, inputs.list_input_files(params))
    for path in vector_paths:
        check_vectors_output(path, inputs.list_input_files(params), model_file)
    if (
        queries is not None
        and keys is not None
        and is_same_file(get_embedding_paths(queries)[-1], get_embedding_paths(keys)[-1])
    ):
        raise InputError("--queries and --keys need different names.")
    model = build_model("recommender", params)
    assert isinstance(model, Recommender)
    network = read_timed_network(params, model.n_jobs)
    if vector_paths:
        check_single_line_ids(network.ids)
    model.fit(network).save(model_file)
    if queries is not None:
        model.query_vectors().save(queries)
    if keys is not None:
        model.key_vectors().save(keys)
    output_paths = [file for path in vector_paths for file in get_embedding_paths(path)]
    log_summary(network.summary(), [*output_paths, f"{model_file} in {time.perf_counter() - start_time:,.1f} s"])


def read_timed_network(params: inputs.Params, n_jobs: int) -> Network:
    """Read the network of a recommender, for which --time-column is auto by default."""
    infers_times = params["time_column"] is None and params["edges"] is not None and params["dataset"] is None
    return inputs.read_network(params | ({"time_column": "auto"} if infers_times else {}), n_jobs)


class _PairsCommand(Command):
    """A command whose read options for edges also apply to the --pairs file."""

    def invoke(self, ctx: click.Context) -> Any:
        return click.Command.invoke(self, ctx) if ctx.params["pairs"] else super().invoke(ctx)


@click.command(cls=_PairsCommand)
@click.argument("model_file", metavar="MODEL", type=inputs.FILE)
@click.argument("node", metavar="[ID]", required=False)
@click.option("--all", "all_nodes", is_flag=True, help="A list for every source.")
@click.option("--for", "ids_file", metavar="IDS", type=inputs.FILE, help="A list for each id in this file.")
@click.option("--new", "edges", metavar="EDGES", type=inputs.FILE, help="Further edges; their sources get the lists.")
@click.option("--pairs", metavar="FILE", type=inputs.FILE, help="Score each row's source and target, or triple.")
@click.option("--relation", metavar="NAME", help="The relation to predict, in a model of several.")
@click.option("--explain", is_flag=True, help="Name the history behind each recommendation.")
@click.option("--text", metavar="FILE", type=inputs.FILE, help="The id and text of new or changed nodes.")
@click.option("--features", metavar="FILE", type=inputs.FILE, help="The id and attributes of new or changed nodes.")
@click.option("--among", metavar="IDS", type=inputs.FILE, help="Rank only the ids in this file.")
@click.option("-k", type=click.IntRange(1), metavar="N", help="The length of a list.  [default: 10]")
@click.option("-o", "--output", metavar="FILE", type=inputs.FILE, help="Write a table: .tsv, .csv or .parquet.")
@click.option("--threads", "n_jobs", type=int, default=-1, metavar="N", help="Threads; -1 is every usable core.")
@inputs.add_read_options("edges", "text", "features")
@inputs.encoder_location_option
@inputs.no_saved_option
@quiet_option
def recommend(model_file: str, node: str | None, all_nodes: bool, output: str | None, **params: Any) -> None:
    """List the edges that a node is most likely to be missing, with their log odds.

    \b
    nrl-fast recommend model.npz ID
    nrl-fast recommend model.npz --all -k 20 -o lists.csv
    nrl-fast recommend model.npz ID --relation NAME --explain
    nrl-fast recommend model.npz --new history.tsv --text new-items.tsv
    nrl-fast recommend model.npz --pairs pairs.tsv -o scores.tsv
    """
    ids_file, pairs, among, k = (params[name] for name in ("ids_file", "pairs", "among", "k"))
    selector_count = (node is not None) + all_nodes + (ids_file is not None) + (pairs is not None)
    if selector_count > 1 or not (selector_count or params["edges"]):
        raise InputError("Give one of: an ID, --all, --for IDS, --new EDGES or --pairs FILE.")
    if pairs is not None and (among or k):
        raise InputError("--pairs scores every row, so -k and --among have no effect. Leave them out.")
    if pairs is not None and params["explain"]:
        raise InputError("--explain goes with lists, not with --pairs. To explain chosen targets, use --among.")
    if output is not None:
        check_output(output, inputs.list_input_files(params, model_file, ids_file, pairs, among))
        get_table_format(output)
    base_model = Recommender.load(model_file, encoder=params["encoder"]).set_params(n_jobs=params["n_jobs"])
    model, new_network = _fold_in_new_nodes(base_model, params)
    options: dict[str, Any] = {"among": None if among is None else _read_ids(among)} | ({"k": k} if k else {})
    options["relation"] = params["relation"]
    if pairs is not None:
        table: Any = _score_pairs_file(model, pairs, get_saved_edge_columns(base_model.to_embedding().run), params)
    elif node is not None:
        model.recommend(node, 1, relation=params["relation"])  # raises for an unknown id, with spelling suggestions
        table = model.recommend_all(nodes=[node], explain=params["explain"], **options)
        if output is None:
            _print_recommendations(table.read_all().to_pylist())
            return
    else:
        nodes = (
            None
            if all_nodes
            else _find_new_sources(base_model, new_network)
            if ids_file is None
            else _read_ids(ids_file)
        )
        table = model.recommend_all(nodes=nodes, explain=params["explain"], **options)
    write_table(output or "-", table)
    log_summary(
        f"a model of {format_count(len(base_model.ids_), 'node')}", [output or "-"], "scores" if pairs else "lists"
    )


def _fold_in_new_nodes(model: Recommender, params: inputs.Params) -> tuple[Recommender, Network | None]:
    """Return `model` with the --new, --text and --features files folded in, and their network (None without files)."""
    roles = ("edges", "text", "features")
    if not any(params[role] for role in roles):
        return model, None
    defaults, is_side_explicit = get_read_defaults(model, params), params["side"] is not None
    params = params | {name: value for name, value in defaults.items() if params[name] is None}
    with inputs.with_training_options(params, model.to_embedding(), *roles, same_files=False) as params:
        network = align_network(model, inputs.read_files(params, require_shared_ids=False), is_side_explicit)
    return model.extended(network), network


def _find_new_sources(base_model: Recommender, new_network: Network | None) -> list[str]:
    """Return the sources with an edge in the predicted relation, and the new ones with an edge in any relation.

    In a unipartite graph a new node's neighbours also have edges, so known nodes are returned only if none is new.
    """
    assert new_network is not None
    graph, is_new = (
        Graph.from_network(new_network, roles=base_model.roles_),
        base_model.to_embedding().find_rows(new_network.ids) < 0,
    )
    is_requested = np.diff((graph.edges + graph.excluded).indptr) > 0
    if new_network.relations and base_model.roles_.side_relations:
        is_requested |= graph.sources & is_new & (np.diff(symmetrize_adjacency(new_network).indptr) > 0)
    if graph.is_unipartite and (is_requested & is_new).any():
        is_requested &= is_new
    if not is_requested.any():
        raise InputError("The new edges (--new) have no source that gets lists. Name the nodes with an ID or --for.")
    return [new_network.ids[row] for row in np.flatnonzero(is_requested)]


def _read_ids(path: str) -> list[str]:
    return Network.read(nodes=path).ids


def _score_pairs_file(
    model: Recommender, path: str, edge_columns: dict[str, list[str]] | None, params: inputs.Params
) -> dict[str, Any]:
    options = inputs.get_read_options(params, "edges") | {
        "edge_columns": None if params["no_saved_options"] else edge_columns
    }
    sources, targets, relations = read_pairs(path, bool(model.roles_.relation_names), **options)
    if relations is not None and params["relation"] is not None and set(relations) != {params["relation"]}:
        raise InputError(f"{path} has a column of relations. Leave out --relation, or pass --relation-column none.")
    scores = model.score_pairs(sources, targets, relation=relations or params["relation"])
    columns = {"source": sources} | ({"relation": relations} if relations else {}) | {"target": targets}

    def format_row(row: int) -> str:
        return " and ".join(repr(column[row]) for column in columns.values())

    unknown = np.flatnonzero(np.isnan(scores))
    if len(unknown) and len(unknown) == len(scores):
        raise InputError(f"The model knows none of the pairs in {path}, such as {format_row(0)}.")
    for row in unknown[:1]:
        message = "Pairs with an id or a relation that the model does not know score nan: %d, such as %s."
        log.warning(message, len(unknown), format_row(row))
    return columns | {"score": scores}


def _print_recommendations(rows: list[dict[str, Any]]) -> None:
    if not rows:
        log.info("No other node is left to list.")
    for row in rows:
        print_escaped(f"{row['neighbour']}\t{row['score']:.4f}" + (f"\t{row['because']}" if "because" in row else ""))
