"""Loaders for the benchmark networks, from the files that their authors published."""

import pickle
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network
from nrl_fast.datasets.download import fetch_file
from nrl_fast.io.tables.matrix import read_variables

type Dataset = tuple[Network, Labels]


def _build_adjacency(sources: Any, targets: Any, node_count: int) -> sp.csr_array:
    """Return a boolean adjacency matrix, in which duplicate edges are merged."""
    return sp.csr_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))


def _load_tridnr(dataset: str, min_neighbours: int = 0) -> Dataset:
    """Load a citation network with titles, in the format of TriDNR.

    The nodes are the labelled papers that have an edge. If `min_neighbours` is positive, they are instead those with
    at least that many entries in their adjacency list.
    """

    def read_lines_by_id(name: str) -> dict[str, str]:
        """Return the remainder of each line by its first field, the node id."""
        lines = (line.strip().partition(" ") for line in fetch_file(dataset, name).read_text("utf-8").split("\n"))
        return {node: remainder for node, _, remainder in lines if node}

    classes, titles = read_lines_by_id("labels.txt"), read_lines_by_id("docs.txt")
    adjacency_lists = {node: remainder.split() for node, remainder in read_lines_by_id("adjedges.txt").items()}
    eligible = {node for node in classes if len(adjacency_lists[node]) >= min_neighbours}
    edges = [(node, neighbour) for node in eligible for neighbour in adjacency_lists[node] if neighbour in eligible]
    ids = sorted(eligible if min_neighbours else set().union(*edges))
    row_by_id = {node: index for index, node in enumerate(ids)}
    adjacency = _build_adjacency(
        [row_by_id[node] for node, _ in edges], [row_by_id[neighbour] for _, neighbour in edges], len(ids)
    )
    text = [" ".join(titles[node].split()) for node in ids]
    return Network(ids, adjacency, text), Labels(list(ids), [classes[node] for node in ids])


def _build_dataset(adjacency: Any, features: Any, classes: np.ndarray) -> Dataset:
    """Return an unweighted network and its labels, with the row indices as ids."""
    ids = list(map(str, range(classes.size)))
    network = Network(ids, adjacency != 0, features=sp.csr_array(features, dtype=np.float32))
    return network, Labels(ids, list(map(str, classes.ravel().tolist())))


def _load_matrix_file(dataset: str, name: str, *keys: str) -> Dataset:
    """Load a .npz or .mat file, in which `keys` name the adjacency matrix, the features and the classes."""
    variables = read_variables(fetch_file(dataset, name))
    return _build_dataset(*(variables[key] for key in keys))


class _PlanetoidUnpickler(pickle.Unpickler):
    """Constructs only arrays and built-in containers. Use it only on PubMed's files, after checksum verification."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "csr_matrix": sp.csr_matrix,
            "defaultdict": defaultdict,
            "list": list,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is not an array or a container")
        return allowed[name]


def _load_pubmed() -> Dataset:
    def load_pickle(suffix: str) -> Any:
        with fetch_file("pubmed", f"ind.pubmed.{suffix}").open("rb") as file:
            return _PlanetoidUnpickler(file, encoding="latin1").load()

    # The test nodes are the last ones, and their rows are stored in the order of test.index.
    test_order = np.argsort(np.array(fetch_file("pubmed", "ind.pubmed.test.index").read_text().split(), int))
    features = sp.vstack([load_pickle("allx"), load_pickle("tx")[test_order]])
    classes = np.concatenate([load_pickle("ally"), load_pickle("ty")[test_order]]).argmax(axis=1)
    neighbours = load_pickle("graph")
    sources = np.repeat(list(neighbours), list(map(len, neighbours.values())))
    return _build_dataset(
        _build_adjacency(sources, np.concatenate(list(neighbours.values())), len(classes)), features, classes
    )


LOADERS: dict[str, Callable[[], Dataset]] = {
    "citeseer-m10": partial(_load_tridnr, "citeseer-m10"),
    "dblp": partial(_load_tridnr, "dblp"),
    "sdblp": partial(_load_tridnr, "dblp", min_neighbours=10),
    "cora": partial(_load_matrix_file, "cora", "cora.npz", "adj", "attr", "labels"),
    "citeseer": partial(_load_matrix_file, "citeseer", "citeseer.npz", "adj", "attr", "labels"),
    "pubmed": _load_pubmed,
    "wiki": partial(_load_matrix_file, "wiki", "wiki.mat", "W", "fea", "gnd"),
}
