"""`nrl-fast info`."""

import logging
from typing import Any

import click

from nrl_fast.cli import inputs
from nrl_fast.cli.console import print_escaped, quiet_option
from nrl_fast.cli.options import Command
from nrl_fast.io.networks.describe import describe_network
from nrl_fast.io.networks.manifest_writer import ManifestWriter
from nrl_fast.io.results.output import check_output
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log


@click.command(cls=Command)
@inputs.add_file_options(*inputs.NETWORK_FILES)
@inputs.dataset_option
@click.option(
    "--write-manifest", metavar="FILE.toml", type=inputs.FILE, help="Write what was inferred as a network.toml to edit."
)
@quiet_option
def info(write_manifest: str | None, **params: Any) -> None:
    """Show how the files are parsed: columns, counts, components, missing values and vocabulary."""
    if params["dataset"] is None:
        log.setLevel(logging.WARNING)  # the description repeats the reader's log messages
    has_files = params["dataset"] is None and any(params[role] for role in inputs.NETWORK_FILES)
    writer = None
    if write_manifest is not None:
        if not has_files:
            raise InputError("--write-manifest needs input files or a database, and no --dataset.")
        check_output(write_manifest, inputs.list_input_files(params))
        writer = ManifestWriter(write_manifest)
    network = inputs.read_files(params, manifest_writer=writer) if has_files else inputs.read_network(params)
    if writer:
        writer.write()
    print_escaped(describe_network(network) + f"\n\nWrote {write_manifest}." * bool(writer))
