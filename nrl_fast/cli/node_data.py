"""Readers of the text, features and labels of nodes that already have vectors, and the options of those commands."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from nrl_fast.cli import inputs
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.labels import Labels
from nrl_fast.io.results.output import check_output
from nrl_fast.runtime.errors import InputError

if TYPE_CHECKING:
    from nrl_fast.data.network import Network

only_option = click.option("--only", multiple=True, metavar="KIND", help="Only nodes of this kind; may be repeated.")
threads_option = click.option("--threads", default=-1, metavar="N", help="Threads; -1 is every usable core.")
seed_option = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Seed.")


def check_table_output(output: str, files: Iterable[str]) -> None:
    from nrl_fast.io.results.write_table import get_table_format

    check_output(output, files)
    get_table_format(output)


def read_text(params: inputs.Params, embedding: Embedding, only: Sequence[str] = ()) -> dict[str, str] | None:
    """Return the texts in --text by embedding id, read with the options saved in training. None without --text."""
    if params["text"] is None:
        return None
    from nrl_fast.io.networks.read import read_text

    with inputs.with_training_options(params, embedding, "text", same_files=True) as params:
        text = read_text(params["text"], **inputs.get_read_options(params | {"side": None}, "text"))
    side = params["side"] or embedding.run.text_side
    if side or _get_id_prefixes(embedding):
        text = dict(
            zip(_add_type_prefixes(list(text), embedding, params["text"], side, only), text.values(), strict=True)
        )
    if not any(node in text for node in embedding.ids):
        raise InputError(
            f"{params['text']} ({list(text)[:3]}...) and the vectors ({embedding.ids[:3]}...) share no id."
        )
    return text


def read_features(params: inputs.Params, embedding: Embedding, only: Sequence[str]) -> Network | None:
    if params["features"] is None:
        return None
    from nrl_fast.data.network import Network

    with inputs.with_training_options(params, embedding, "features", same_files=True) as params:
        network = Network.read(
            features=params["features"], **inputs.get_read_options(params | {"side": None}, "features")
        )
    return replace(network, ids=_add_type_prefixes(network.ids, embedding, params["features"], params["side"], only))


def read_edges(params: inputs.Params, embedding: Embedding) -> Network | None:
    """Return the network of EDGES alone, read with the options saved in training. None without EDGES."""
    if params["edges"] is None:
        return None
    from nrl_fast.data.network import Network

    with inputs.with_training_options(params, embedding, "edges", same_files=True) as params:
        options = inputs.get_read_options(params | {"side": None}, "edges")
        return Network.read(params["edges"], **options, edge_columns=params.get("edge_columns"))


def read_labels(params: inputs.Params, embedding: Embedding, only: Sequence[str] = ()) -> Labels | None:
    labels = inputs.read_labels(params)
    return labels and replace(labels, ids=_add_type_prefixes(labels.ids, embedding, params["labels"], None, only))


def _get_id_prefixes(embedding: Embedding) -> tuple[str, ...]:
    """Return the id prefixes of `embedding`: one per node type, those of a bipartite graph, or none."""
    from nrl_fast.data.network import BIPARTITE_PREFIXES
    from nrl_fast.io.results.saved_options import is_bipartite

    return tuple(f"{node_type}:" for node_type in embedding.kinds) or BIPARTITE_PREFIXES * is_bipartite(embedding.ids)


def _add_type_prefixes(
    ids: list[str], embedding: Embedding, file: str, side: str | None, only: Sequence[str]
) -> list[str]:
    """Return `ids` with each unprefixed id given the prefix of the one node type that contains it.

    `side` or `only` resolves an id that is in several node types. An id that is still ambiguous raises InputError.
    """
    prefixes = _get_id_prefixes(embedding)
    if side and f"{side}:" not in prefixes:
        raise InputError("--side requires bipartite vectors, and these are not bipartite. Leave it out.")
    if not prefixes:
        return ids
    unprefixed = [node for node in ids if not node.startswith(prefixes)]
    match_counts = {prefix: sum(prefix + node in embedding for node in unprefixed) for prefix in prefixes}
    # A table usually describes one node type, so prefer the types that contain all of its ids.
    complete = [prefix for prefix in prefixes if match_counts[prefix] == len(unprefixed)]
    requested = [prefix for prefix in complete or prefixes if prefix[:-1] in only and match_counts[prefix]]
    candidates = [f"{side}:"] if side else requested or complete or prefixes
    prefixed_ids = {}
    for node in unprefixed:
        matches = [prefix + node for prefix in candidates if prefix + node in embedding]
        if len(matches) > 1:
            advice = "Pass --side source or --side target" if "source:" in prefixes else "Write the ids as KIND:ID"
            raise InputError(f"{file}: {node!r} could be {' or '.join(matches)}. {advice}.")
        prefixed_ids[node] = matches[0] if matches else node
    return [prefixed_ids.get(node, node) for node in ids]
