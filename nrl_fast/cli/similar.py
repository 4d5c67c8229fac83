"""`nrl-fast similar`. A plain search imports no library larger than NumPy."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from nrl_fast.cli import inputs, node_data
from nrl_fast.cli.console import format_vector_shape, log_summary, print_escaped, quiet_option
from nrl_fast.cli.options import Command
from nrl_fast.data.embedding import Embedding
from nrl_fast.io.results.output import STANDARD_OUTPUT
from nrl_fast.models.methods import load_model
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import count_threads
from nrl_fast.tasks.search import require_matching_model

if TYPE_CHECKING:
    from nrl_fast.data.network import Network
    from nrl_fast.models.base import Model

MAX_TEXT_CHARACTERS = 200  # characters printed; output tables hold the whole text


@click.command(cls=Command)
@inputs.embedding_argument
@click.argument("node", metavar="[ID]", required=False)
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="Neighbours of a node.")
@click.option("--query", metavar="TEXT", help="Search by free text in place of an ID. Give --text, --model or both.")
@click.option("--all", "all_nodes", is_flag=True, help="Every node's neighbours, in place of one ID's.")
@click.option("--exact", is_flag=True, help="With --all, compare every pair even above 200,000 nodes.")
@click.option("--model", "model_file", metavar="FILE", type=inputs.FILE, help="For --query, or MRNR's words for ID.")
@click.option("--text", metavar="FILE", type=inputs.FILE, help="Texts by id, to show and for --query to search.")
@click.option("--among", metavar="OTHER.npy", type=inputs.FILE, help="List these nodes, such as the trained ones.")
@node_data.only_option
@click.option("--any-kind", is_flag=True, help="List every kind of node, not just the node's own.")
@click.option("--exclude-edges", "edges", metavar="FILE", type=inputs.FILE, help="Leave out nodes already linked.")
@click.option("-o", "--output", metavar="FILE", type=inputs.FILE, help="Write a table: .tsv, .csv or .parquet.")
@inputs.add_read_options("edges", "text")
@inputs.encoder_location_option
@inputs.no_saved_option
@node_data.threads_option
@quiet_option
def similar(
    vectors: str,
    node: str | None,
    k: int,
    query: str | None,
    all_nodes: bool,
    exact: bool,
    model_file: str | None,
    among: str | None,
    only: tuple[str, ...],
    any_kind: bool,
    output: str | None,
    threads: int,
    **params: Any,
) -> None:
    """List the nodes nearest to ID, with their cosines.

    \b
    nrl-fast similar vectors.npy ID --text text.tsv
    nrl-fast similar vectors.npy --query "some words" --text text.tsv
    nrl-fast similar inferred.npy ID --among vectors.npy
    nrl-fast similar vectors.npy --all --exclude-edges edges.tsv -o recommended.csv
    """
    all_nodes |= node is None and query is None and output is not None
    if (node is not None) + (query is not None) + all_nodes != 1:
        raise InputError("Give one of: an ID, --query TEXT, or --all.")
    if query is not None and (among or params["edges"]):
        raise InputError("--among and --exclude-edges are for the neighbours of nodes, not for --query.")
    if params["encoder"] is not None and model_file is None:
        raise InputError("--encoder is the location of a model's sentence encoder, and requires --model.")
    if only and any_kind:
        raise InputError("Give --only KIND or --any-kind, not both.")
    if output is not None:
        node_data.check_table_output(output, inputs.list_input_files(params, vectors, among, model_file))
    if threads != -1:  # a search for one node runs on BLAS's threads
        from threadpoolctl import threadpool_limits

        click.get_current_context().with_resource(threadpool_limits(count_threads(threads)))
    embedding = Embedding.load(vectors)
    model = None if model_file is None else load_model(model_file, encoder=params["encoder"])
    among_embedding = None if among is None else Embedding.load(among)
    candidates = embedding if among_embedding is None else among_embedding
    if model is not None and query is None:
        require_matching_model(embedding, model, str(model_file))
    if model is not None and node is not None and node not in embedding:
        log.info("To search by free text, put --query before it.")
    edges, text = _read_edges(params, embedding, threads), node_data.read_text(params, candidates, only)
    candidate_options: dict[str, Any] = {
        "exclude_edges": edges,
        "only": candidates.kinds if any_kind else only,
        "among": among_embedding,
    }

    if all_nodes:
        output = output or "-"
        is_terminal = output in STANDARD_OUTPUT and sys.stdout.isatty()  # the rows would interleave with a progress bar
        verbose = not (params["quiet"] or is_terminal)
        _write_neighbours(
            output,
            embedding.similar_to_all(k, text=text, exact=exact, verbose=verbose, n_jobs=threads, **candidate_options),
            embedding,
        )
        return
    if query is not None:
        neighbours = embedding.search(query, k, model=model, text=text, only=only, n_jobs=threads)
    else:
        neighbours = embedding.similar(node, k, **candidate_options)
    if output is not None:
        _write_neighbours(output, _build_neighbour_table(node or query or "", neighbours, text), embedding)
    else:
        _print_neighbours(node, neighbours, text)
    if model is not None and node is not None:
        _print_top_words(model, node, k)


def _read_edges(params: inputs.Params, embedding: Embedding, threads: int) -> Network | None:
    """Read --exclude-edges. Only connectivity matters, so weights are ignored unless a weight option is set."""
    if params["edges"] is None:
        return None
    from nrl_fast.data.network import Network
    from nrl_fast.io.options import WEIGHT_OPTIONS

    if all(params.get(name) is None for name in WEIGHT_OPTIONS):
        params = params | {"weighted": False}
    with inputs.with_training_options(params, embedding, "edges", same_files=True) as params:
        return Network.read(params["edges"], n_jobs=threads, **inputs.get_read_options(params, "edges"))


def _print_neighbours(
    node: str | None, neighbours: Sequence[tuple[str, float]], text: Mapping[str, str] | None
) -> None:
    if text and node is not None and node in text:
        log.info("Nearest to %s: %s", node, _format_snippet(text[node]))
    if not neighbours:
        log.info("No other node is left to list.")
    for other, score in neighbours:
        print_escaped(f"{other}\t{score:.4f}" + ("" if text is None else f"\t{_format_snippet(text.get(other) or '')}"))


def _print_top_words(model: Model, node: str, k: int) -> None:
    if not hasattr(model, "top_words"):
        log.info("Only MRNR weighs a node's words, and this model is %s.", type(model).__name__)
    elif node in model.to_embedding() and (words := model.top_words(node, k)):
        print_escaped("\nAttention: " + ", ".join(f"{word} {weight:.2f}" for word, weight in words))
    else:
        log.info("%s has no words to weigh.", node)


def _build_neighbour_table(
    query_id: str, neighbours: Sequence[tuple[str, float]], text: Mapping[str, str] | None
) -> dict[str, Any]:
    """Return `neighbours` as a table with the same columns as --all."""
    neighbour_ids = [other for other, _ in neighbours]
    scores = np.array([score for _, score in neighbours], np.float32)
    columns = {
        "id": [query_id] * len(neighbours),
        "rank": np.arange(len(neighbours)) + 1,
        "neighbour": neighbour_ids,
        "score": scores,
    }
    return columns | ({} if text is None else {"text": [text.get(other) or "" for other in neighbour_ids]})


def _write_neighbours(output: str, table: Any, embedding: Embedding) -> None:
    from nrl_fast.io.results.write_table import write_table

    write_table(output, table)
    log_summary(format_vector_shape(embedding.vectors.shape), [output], "the neighbours")


def _format_snippet(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= MAX_TEXT_CHARACTERS else f"{line[: MAX_TEXT_CHARACTERS - 3]}..."
