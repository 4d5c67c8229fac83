"""Synthetic networks with planted classes, and export of a network as plain files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network
from nrl_fast.io.results.write_table import write_table
from nrl_fast.runtime.flags import get_flag

EDGES_PER_NODE = 5
WORDS_PER_NODE = 8
VOCABULARY_SIZE = 20_000
TOPIC_EDGE_PROBABILITY = 0.7
TOPIC_WORD_PROBABILITY = 0.25
PREFERENCE_GROUP_COUNT, EDGES_PER_USER = 200, 50
NODE_TYPE_FRACTIONS = {"paper": 0.6, "author": 0.39, "venue": 0.01}
RELATIONS = {  # source type, target type, and mean out-degree
    "cites": ("paper", "paper", 3),
    "written_by": ("paper", "author", 3),
    "published_in": ("paper", "venue", 1),
    "works_with": ("author", "author", 2),
}


def planted_topics(nodes: int, topics: int = 40, seed: int = 0) -> tuple[Network, Labels]:
    """Generate an undirected network whose edges and short texts both correlate with each node's topic.

    Degrees and word frequencies are heavy-tailed. Topics are assigned to random rows, so the row order neither reveals
    them nor improves cache locality.

    Parameters
    ----------
    nodes : int
        Number of nodes. The network has about 5 edges and exactly 8 words per node.
    topics : int
        Number of topics. 70% of the edges and 25% of the words are drawn from the node's topic.
    seed : int
        Random seed.

    Returns
    -------
    network : Network
    labels : Labels
        The topic of each node.
    """
    rng = np.random.default_rng(seed)
    nodes_by_popularity, node_topics = _assign_topics(nodes, topics, rng)
    sources, targets = _draw_edges(node_topics, nodes_by_popularity, EDGES_PER_NODE, topics, rng)
    arcs = sp.csr_array((sources != targets, (sources, targets)), (nodes, nodes))
    adjacency = (arcs + arcs.T).astype(np.float32)
    text = _draw_text(node_topics, topics, rng)
    ids = _format_ids("n", np.arange(nodes)).to_pylist()
    return Network(ids, adjacency, pa.chunked_array([text])), Labels(ids, _format_ids("topic", node_topics).to_pylist())


def planted_tastes(users: int, rng: np.random.Generator) -> sp.csr_array:
    """Generate user-item interactions. Each user draws about 50 items from three of 200 preference groups.

    A group is a heavy-tailed distribution over 2% of the items, or over 40 if that is more.

    Parameters
    ----------
    users : int
        Number of users.
    rng : numpy.random.Generator
        Source of randomness.

    Returns
    -------
    scipy.sparse.csr_array
        A 0/1 matrix of shape (users, users // 4).
    """
    item_count = users // 4
    group_items = (item_count * rng.random((PREFERENCE_GROUP_COUNT, max(40, item_count // 50))) ** 2).astype(np.int32)
    activity = rng.lognormal(sigma=0.8, size=users)
    degrees = rng.multinomial(users * EDGES_PER_USER, activity / activity.sum())
    user = np.repeat(np.arange(users, dtype=np.int32), degrees)
    group = rng.integers(PREFERENCE_GROUP_COUNT, size=(users, 3))[user, rng.integers(3, size=len(user))]
    item = group_items[group, (group_items.shape[1] * rng.random(len(user)) ** 3).astype(np.int32)]
    return (sp.csr_array((np.ones(len(user), np.float32), (user, item)), (users, item_count)) > 0).astype(np.float32)


def write_planted_typed_network(
    directory: Path, merged_directory: Path, node_count: int, topics: int = 40, seed: int = 0
) -> None:
    """Write a synthetic network of papers, authors and venues with four relations.

    `directory` gets one file per relation and a network.toml, and `merged_directory` a single untyped edge list.
    Both have the same ids, edges and text, and label each paper with its topic.
    """
    rng = np.random.default_rng(seed)
    sizes = {
        node_type: max(topics, round(fraction * node_count)) for node_type, fraction in NODE_TYPE_FRACTIONS.items()
    }
    assignments = {node_type: _assign_topics(size, topics, rng) for node_type, size in sizes.items()}
    for output_directory in (directory, merged_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    sections, sources, targets = ['[nodes.paper]\ntext = "text.tsv"\n'], [], []
    for name, (source, target, edges_per_node) in RELATIONS.items():
        source_indices, target_indices = _draw_edges(
            assignments[source][1], assignments[target][0], edges_per_node, topics, rng
        )
        write_table(directory / f"{name}.tsv", {"source": source_indices, "target": target_indices})
        sections.append(f'[edges.{name}]\nfile = "{name}.tsv"\nsource = "{source}"\ntarget = "{target}"\n')
        sources.append(_format_ids(f"{source}:", source_indices))
        targets.append(_format_ids(f"{target}:", target_indices))
    (directory / "network.toml").write_text("\n".join(sections), encoding="utf-8")
    write_table(
        merged_directory / "edges.tsv", {"source": pa.concat_arrays(sources), "target": pa.concat_arrays(targets)}
    )

    paper_indices, node_topics = np.arange(sizes["paper"]), assignments["paper"][1]
    paper_ids, text = _format_ids("paper:", paper_indices), _draw_text(node_topics, topics, rng)
    for output_directory, ids in ((directory, paper_indices), (merged_directory, paper_ids)):
        write_table(output_directory / "text.tsv", {"id": ids, "text": text})
        write_table(output_directory / "labels.tsv", {"id": paper_ids, "label": _format_ids("topic", node_topics)})


def _assign_topics(node_count: int, topic_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a random popularity order of the nodes, and each node's topic: its rank modulo `topic_count`."""
    nodes_by_popularity = rng.permutation(node_count).astype(np.int32)
    node_topics = np.empty(node_count, np.int32)
    node_topics[nodes_by_popularity] = np.arange(node_count) % topic_count
    return nodes_by_popularity, node_topics


def _draw_edges(
    node_topics: np.ndarray,
    nodes_by_popularity: np.ndarray,
    edges_per_node: int,
    topic_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and targets of `edges_per_node * len(node_topics)` random edges.

    The target's topic is the source's with `TOPIC_EDGE_PROBABILITY`, and otherwise uniform. Its rank is heavy-tailed.
    """
    sources = rng.integers(len(node_topics), size=edges_per_node * len(node_topics), dtype=np.int32)
    target_topics = rng.integers(topic_count, size=len(sources), dtype=np.int32)
    np.copyto(target_topics, node_topics[sources], where=rng.random(len(sources)) < TOPIC_EDGE_PROBABILITY)
    rank = (rng.power(1 / 3, len(sources)) * (len(nodes_by_popularity) // topic_count)).astype(np.int32)
    return sources, nodes_by_popularity[rank * topic_count + target_topics]


def _draw_text(node_topics: np.ndarray, topic_count: int, rng: np.random.Generator) -> pa.Array:
    # One Zipf ranking of the vocabulary per topic; the last row is the background ranking that all topics share.
    rankings = rng.permuted(np.tile(np.arange(VOCABULARY_SIZE, dtype=np.int32), (topic_count + 1, 1)), axis=1)
    shape = (len(node_topics), WORDS_PER_NODE)
    zipf = np.exp(rng.uniform(0, np.log(VOCABULARY_SIZE), shape)).astype(np.int32) - 1
    words = rankings[np.where(rng.random(shape) < TOPIC_WORD_PROBABILITY, node_topics[:, None], topic_count), zipf]
    return pc.binary_join_element_wise(*(_format_ids("w", column) for column in words.T), " ")


def _format_ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def write_plain_files(network: Network, labels: Labels, directory: Path) -> None:
    """Write an unweighted, undirected network as text.tsv or features.npz, labels.tsv and, last, edges.tsv."""
    directory.mkdir(parents=True, exist_ok=True)
    ids, upper = arrow.from_strings(network.ids), sp.triu(network.adjacency, format="coo")
    if network.text is not None:
        write_table(directory / "text.tsv", {"id": ids, "text": network.text.fill_null("")})
    else:
        sp.save_npz(directory / "features.npz", sp.csr_array(network.features))
    write_table(directory / "labels.tsv", {"id": labels.ids, "label": labels.labels})
    write_table(directory / "edges.tsv", {"source": ids.take(upper.row), "target": ids.take(upper.col)})


def build_input_arguments(directory: Path) -> list[str | Path]:
    """Return the `train` command's arguments for a `directory` that `write_plain_files` wrote."""
    flag, name = (
        (f"{get_flag('text')}", "text.tsv")
        if (directory / "text.tsv").exists()
        else (f"{get_flag('features')}", "features.npz")
    )
    return (
        [directory / "edges.tsv", flag, directory / name] if (directory / name).exists() else [directory / "edges.tsv"]
    )
