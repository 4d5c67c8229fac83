"""The arguments and options that name input files and control how they are read."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nrl_fast.cli.options import ReadOption, build_click_option, combine_decorators
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.run import RunMetadata
from nrl_fast.io.networks.manifest import is_manifest, read_manifest
from nrl_fast.io.options import READ_OPTIONS
from nrl_fast.io.results.vectors import get_embedding_paths
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.paths import expand_user_path, remove_compression_suffix

if TYPE_CHECKING:
    from nrl_fast.data.labels import Labels
    from nrl_fast.data.network import Network

type Params = dict[str, Any]  # a command's parsed parameters, by name

NETWORK_FILES = ("edges", "text", "features", "nodes", "table")
MATRIX_SUFFIXES = (".npy", ".npz", ".mtx", ".mat")
_FILE_HELP = {
    "text": "A table of id and text.",
    "features": "A table of id and attributes, or a matrix (.npy, .npz, .mtx, .mat).",
    "nodes": "Ids that get a row even without an edge.",
    "table": "A row for each node, with its text, features and links (--link). Needs no EDGES.",
    "labels": "A table of id and label. A node may have several, or none.",
}


class _FileName(click.Path):
    """A path with `~` expanded. The shell leaves it in --text=~/file, and the overwrite check needs the real path."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return os.path.expanduser(value)  # noqa: PTH111, as Path drops a directory's trailing slash


FILE = _FileName()
OUTPUT_HELP = "Output path for the vectors. OUT.parquet or OUT/ is a directory of Parquet parts."
embedding_argument = click.argument("vectors", metavar="EMBEDDING.npy", type=FILE)
dataset_option = click.option("--dataset", metavar="NAME", help="A named data set, such as stdlib, in place of files.")
no_saved_option = click.option(
    "--no-saved-options", is_flag=True, help="Read the files without the reading options saved in training."
)
encoder_location_option = click.option(
    "--encoder", metavar="NAME_OR_DIRECTORY", help="The current location of the model's sentence encoder."
)


def add_file_options(*roles: str) -> Callable:
    """Return a decorator that adds the EDGES argument or a file option for each of `roles`, and their read options."""
    edges = [click.argument("edges", required=False, type=FILE)] if "edges" in roles else []
    files = [
        click.option(f"--{role}", metavar="FILE", type=FILE, help=_FILE_HELP[role])
        for role in roles
        if role in _FILE_HELP
    ]
    return combine_decorators([*edges, *files, add_read_options(*roles)])


def add_read_options(*roles: str) -> Callable:
    return combine_decorators(
        [build_click_option(name, READ_OPTIONS[name], cls=ReadOption) for name in _list_read_option_names(roles)]
    )


def _list_read_option_names(roles: tuple[str, ...]) -> list[str]:
    return [name for name, spec in READ_OPTIONS.items() if set(spec.files) & set(roles)]


def get_read_options(params: Params, *roles: str) -> Params:
    """Return the read options that are set in `params` and apply to files with one of `roles`."""
    return {name: params[name] for name in _list_read_option_names(roles) if params.get(name) not in (None, ())}


def list_input_files(params: Params, *extra_paths: str | None) -> list[str]:
    """Return every path that the command reads, and that no output may replace.

    A matrix's ids file and run metadata are included even if they do not exist: creating them would relabel its rows or
    fail its checksum verification.
    """
    files = [file for file in (*(params.get(role) for role in (*NETWORK_FILES, "labels")), *extra_paths) if file]
    files += [manifest_file for file in files if is_manifest(file) for manifest_file in read_manifest(file).files]
    matrices = [file for file in files if Path(remove_compression_suffix(file.lower())).suffix in MATRIX_SUFFIXES]
    if params.get("dataset") and (data_directory := os.environ.get("NRL_FAST_DATA")):
        from nrl_fast.datasets.download import SHA256

        files += [str(expand_user_path(data_directory) / name) for name in SHA256]
    files += [str(sidecar) for matrix in matrices for sidecar in get_embedding_paths(matrix)[1:]]
    return ["/dev/stdin" if file == "-" else file for file in files]


def read_network(params: Params, n_jobs: int | None = None) -> Network:
    """Read the network from the input files, or load --dataset."""
    if params.get("dataset") is not None:
        return _load_dataset(params, NETWORK_FILES)[0]
    if params["edges"] is None and params.get("table") is None:
        raise InputError("Give a file of edges or a network.toml (EDGES), --table FILE, or --dataset NAME.")
    return read_files(params, n_jobs=n_jobs)


def read_files(params: Params, **extra_options: Any) -> Network:
    from nrl_fast.data.network import Network

    files: Params = {role: params.get(role) for role in NETWORK_FILES}
    saved: Params = {"edge_columns": params.get("edge_columns")}  # it has no flag
    return Network.read(**files, **get_read_options(params, *NETWORK_FILES) | saved | extra_options)


@contextmanager
def with_training_options(params: Params, embedding: Embedding, *roles: str, same_files: bool) -> Iterator[Params]:
    """Yield `params` merged with the read options of the run that produced `embedding`.

    Read the files inside the `with` body, so that an error names the saved options.
    """
    from nrl_fast.io.results.saved_options import apply_saved_options, is_bipartite

    explicit_options, present_roles = get_read_options(params, *roles), [role for role in roles if params.get(role)]
    if is_bipartite(embedding.ids):  # the files' ids need prefixes, whatever the saved options
        explicit_options.setdefault("bipartite", True)
    run = RunMetadata() if params["no_saved_options"] else embedding.run
    with apply_saved_options(run, explicit_options, present_roles, same_files=same_files) as options:
        yield params | options


def read_labels(params: Params) -> Labels | None:
    """Return the labels from --labels or --dataset, or None if neither is set."""
    if params["dataset"] is not None:
        return _load_dataset(params, ("labels",))[1]
    if params["labels"] is None:
        return None
    from nrl_fast.io.networks.labels import read_labels

    return read_labels(params["labels"], **get_read_options(params, "labels"))


def _load_dataset(params: Params, roles: tuple[str, ...]) -> tuple[Network, Labels]:
    from nrl_fast.datasets import load_dataset

    conflicting = [params[role] for role in roles if params.get(role)]
    conflicting += [get_flag(name) for name in get_read_options(params, *roles)]
    if conflicting:
        raise InputError(f"--dataset replaces the input files and their options: leave out {', '.join(conflicting)}.")
    return load_dataset(params["dataset"])
