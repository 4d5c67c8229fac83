"""The benchmark networks, in each input format that a contender reads. Nothing here is timed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp
from runners import WALK_LENGTH

from nrl_fast import InputError, Network
from nrl_fast.benchmarking.baselines import compute_tf_idf, count_terms
from nrl_fast.benchmarking.result_cache import hash_bytes
from nrl_fast.data.labels import Labels
from nrl_fast.datasets import load_dataset
from nrl_fast.evaluation.links import EdgeSplit, split_edges
from nrl_fast.evaluation.synthetic import build_input_arguments, planted_topics, write_plain_files
from nrl_fast.io.networks.labels import read_labels


@dataclass(eq=False)
class Workload:
    """`source` is a data set name, a node count to generate, or a directory of plain files.

    The directory contains edges.tsv, labels.tsv, and text.tsv or features.npz. It is never modified.
    """

    source: str
    scratch_directory: Path
    split: EdgeSplit | None = None  # set if this is the training graph of another workload

    def __post_init__(self) -> None:
        self.scratch_directory.mkdir(parents=True, exist_ok=True)

    @cached_property
    def name(self) -> str:
        return f"{int(self.source):,} generated nodes" if self.source.isdigit() else Path(self.source).resolve().name

    @cached_property
    def directory(self) -> Path:
        if self.source.isdigit():
            node_count = int(self.source)
            write_plain_files(
                *planted_topics(node_count, topics=max(2, min(40, node_count // 50))), self.scratch_directory
            )
        elif not Path(self.source).is_dir():
            write_plain_files(*load_dataset(self.source), self.scratch_directory)
        elif (Path(self.source) / "edges.tsv").exists():
            return Path(self.source)
        else:
            raise InputError(f"The directory {self.source} has no edges.tsv.")
        return self.scratch_directory

    @cached_property
    def attributes(self) -> dict[str, str]:
        """The `Network.read` keyword argument for the text or features file."""
        _, flag, path = build_input_arguments(self.directory)
        return {str(flag).removeprefix("--"): str(path)}

    @cached_property
    def network(self) -> Network:
        return Network.read(self.directory / "edges.tsv", **self.attributes)

    @cached_property
    def labels(self) -> Labels:
        return read_labels(self.directory / "labels.tsv")

    @cached_property
    def fingerprint(self) -> str:
        return hash_bytes(b"".join(Path(path).read_bytes() for path in build_input_arguments(self.directory)[::2]))

    @cached_property
    def link_workload(self) -> Workload:
        """This workload without the test edges of the `links` suite."""
        split, directory = split_edges(self.network), self.scratch_directory / f"{self.name} without test edges"
        write_plain_files(split.train, self.labels, directory)
        return Workload(str(directory), directory, split)

    def prepare_files(self, input_formats: tuple[str, ...], walks_per_node: int, seed: int) -> dict:
        """Write any missing files of `input_formats`, and return the `files` argument of a runner."""
        files = {"seed": seed, "edges": str(self.directory / "edges.tsv"), "attributes": self.attributes}
        for input_format in input_formats:
            path = self.scratch_directory / {"pairs": "pairs.edg", "walks": f"walks-{walks_per_node}.txt"}.get(
                input_format, f"{input_format}.npz"
            )
            if not path.exists():
                self._write_input(input_format, path, walks_per_node)
            files |= {input_format: str(path), "nodes": len(self.network.ids)}
        return files

    def _write_input(self, input_format: str, path: Path, walks_per_node: int) -> None:
        adjacency = self.network.adjacency
        if input_format == "pairs":
            _write_columns(path, sp.triu(adjacency).nonzero(), "\t")
        elif input_format == "walks":
            _write_columns(path, sample_uniform_walks(adjacency, walks_per_node), " ")
        elif input_format == "adjacency":
            sp.save_npz(path, adjacency, compressed=False)
        else:
            words = {"tf_idf": compute_tf_idf, "counts": count_terms}[input_format](self.network)
            sp.save_npz(path, words.astype(np.float32), compressed=False)


def sample_uniform_walks(adjacency: sp.csr_array, walks_per_node: int) -> list[np.ndarray]:
    """Return `WALK_LENGTH` arrays, each with the node of every uniform random walk at that step.

    Each node with an edge starts `walks_per_node` walks.
    """
    rng, degrees = np.random.default_rng(0), np.diff(adjacency.indptr)
    steps = [np.concatenate([rng.permutation(np.flatnonzero(degrees)) for _ in range(walks_per_node)]).astype(np.int32)]
    while len(steps) < WALK_LENGTH:
        steps.append(adjacency.indices[adjacency.indptr[steps[-1]] + rng.integers(degrees[steps[-1]])])
    return steps


def _write_columns(path: Path, columns: list[np.ndarray], separator: str) -> None:
    table = pa.table({str(index): column for index, column in enumerate(columns)})
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False, delimiter=separator))
