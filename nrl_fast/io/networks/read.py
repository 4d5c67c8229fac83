"""Entry points that read a `Network` from files or Python objects."""

import os
from collections.abc import Mapping
from typing import Any

from nrl_fast.data import arrow
from nrl_fast.data.network import File, Network
from nrl_fast.io.networks import objects
from nrl_fast.io.networks.assemble import assemble
from nrl_fast.io.networks.ids import add_type_prefix
from nrl_fast.io.networks.manifest import Manifest, Section, build_manifest, is_manifest, read_manifest
from nrl_fast.io.networks.manifest_queries import run_queries
from nrl_fast.io.networks.manifest_writer import ManifestWriter
from nrl_fast.io.networks.node_types import read_linked_table, read_sections, restore_metadata
from nrl_fast.io.networks.reader import Reader, check_drop_columns, is_file
from nrl_fast.io.options import ReadOptions
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.partitioned import use_backend
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import count_threads, open_thread_pool


def read_network(
    data: Any,
    *,
    text: Any = None,
    features: Any = None,
    nodes: Any = None,
    table: Any = None,
    require_shared_ids: bool = True,
    n_jobs: int | None = None,
    manifest_writer: ManifestWriter | None = None,
    **keywords: Any,
) -> Network:
    """Read a `Network` from files or Python objects, without modifying them.

    Parameters
    ----------
    data
        A `Network`, a SciPy or NumPy adjacency matrix, an `edge_index`, a NetworkX graph, PyG's `Data`, a frame or list
        of edges, a file, a network.toml, a database, or None.
    text, features, nodes, table
        The node inputs, as in `Network.read`.
    require_shared_ids : bool
        Whether inputs must have ids in common. False for new nodes, which may also lack columns.
    n_jobs : int, optional
        The number of threads.
    manifest_writer : ManifestWriter, optional
        Receives each input with the roles that were inferred for its columns.
    **keywords
        The fields of `ReadOptions`.
    """
    sources = {"nodes": nodes, "table": table, "text": text, "features": features}
    sources = {role: value for role, value in sources.items() if value is not None}
    if isinstance(data, Network) or objects.is_graph(data):
        directed = data.directed if isinstance(data, Network) else data.is_directed()
        keywords["directed"] = directed if keywords.get("directed") is None else keywords["directed"]
    options = ReadOptions.from_keywords(keywords)
    if isinstance(data, Network) and not sources and options.directed == data.directed:
        return data
    if data is None and not sources:
        raise InputError("There is nothing to read: give edges, a table, text, features or nodes.")
    if sum(is_file(value) and value == "-" for value in [data, *sources.values()]) > 1:
        raise InputError("Only one input can be standard input ('-').")
    # Only files are read on a cluster: Python objects are already in memory, and inference runs in memory.
    use_chunks = require_shared_ids and all(is_file(value) for value in [data, *sources.values()] if value is not None)
    cluster = get_current_cluster() if use_chunks else None
    with open_thread_pool(n_jobs), arrow.limit_threads(count_threads(n_jobs)), use_backend(cluster):
        data = read_manifest(data) if is_manifest(data) else data
        network = _read(data, sources, options, require_shared_ids, manifest_writer)
    arrow.release_memory()
    for message in network.notes:
        log.info(message)
    return network


def _read(
    data: Any, sources: dict[str, Any], options: ReadOptions, require_shared_ids: bool, writer: ManifestWriter | None
) -> Network:
    section = Section("network", "", {"edges": data} | sources)
    if isinstance(data, Manifest):
        for name in [*sources, *(["node_kind"] if options.node_kind else [])]:
            raise InputError(f"A network.toml or a database names all kinds and inputs, so leave out {get_flag(name)}.")
        data = run_queries(data, options)
        if data.network:
            section, sources = data.network, dict(data.network.inputs)
            data, options = sources.pop("edges", None), section.resolve_options(options)
    if options.links and "table" not in sources:
        raise InputError(
            f"A link ({get_flag('links')}) is a column of a table ({get_flag('table')}), and none was given."
        )
    if isinstance(data, Manifest):
        return read_sections(data, options, require_shared_ids, writer)
    if options.links or options.node_kind:
        if data is not None:
            raise InputError(
                f"{get_flag('links')} and {get_flag('node_kind')} do not go with a file of edges. Name both in a "
                "network.toml."
            )
        return read_linked_table(sources, options, require_shared_ids, writer)
    reader = Reader(options, sources, require_shared_ids).read(data)
    check_drop_columns(reader.unmatched_drop_columns, require_shared_ids)
    network = assemble(reader.edges, reader.inputs, reader.options, require_shared_ids)
    if writer:
        writer.add_section(section, reader, network.implied_bipartition)
    has_metadata = isinstance(data, Network) and (
        data.kind_names
        or data.relations
        or data.zero_weight_relations
        or data.edge_tables
        or "edge_columns" in data.read_options
    )
    return restore_metadata(data, network) if has_metadata else network


def read_tables(nodes: Mapping[str, Any], edges: Mapping[tuple[str, str, str], Any], **options: Any) -> Network:
    """See `Network.from_tables`."""
    if not isinstance(nodes, Mapping) or not isinstance(edges, Mapping):
        raise InputError("nodes and edges must be dictionaries of frames: by kind, and by (source, relation, target).")
    return read_network(build_manifest(nodes, edges), **options)


def read_text(path: File, node_kind: str | None = None, **options: Any) -> dict[str, str]:
    """Return the text of each node that has any, by id, from a table or a network.toml."""
    with use_backend(None):
        network = read_network(path, **options) if is_manifest(path) else read_network(None, text=path, **options)
    if network.text is None:
        raise InputError(f"{os.fspath(path)} names no text.")
    ids = (
        arrow.to_lines(add_type_prefix(arrow.from_strings(network.ids), node_kind))
        if node_kind and not network.kind_names
        else network.ids
    )
    return {node: text for node, text in zip(ids, network.text.to_pylist(), strict=True) if text}
