"""Runs the queries of a manifest, and infers the sections of a database that has none."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from nrl_fast.io.databases.address import Address
from nrl_fast.io.databases.connect import convert_driver_errors, open_connection
from nrl_fast.io.databases.connection import Connection
from nrl_fast.io.networks.infer_database import infer_database_manifest
from nrl_fast.io.networks.manifest import Manifest, Section, add_error_context, parse_manifest
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.table import from_arrow


def run_queries(manifest: Manifest, options: ReadOptions) -> Manifest:
    """Return `manifest` with the result of each section's query among its inputs. Each database is opened once."""
    with ExitStack() as stack:

        @cache
        def get_connection(database: Address) -> Connection:
            return stack.enter_context(open_connection(database))

        def run_query(section: Section) -> Section:
            if section.query is None:
                return section
            connection = get_connection(section.query.database)
            with convert_driver_errors(section.location):
                table = from_arrow(connection.read_query(section.query.sql), section.name or "the query")
            return replace(section, inputs=section.inputs | {section.query_role: table})

        if (database := manifest.database) and not manifest.sections:
            connection = get_connection(database)
            with convert_driver_errors(database.name), add_error_context(database.name):
                document, notes = infer_database_manifest(connection, options)
            manifest = parse_manifest(document, database.name, Path(), database)
            manifest = replace(manifest, is_inferred=True, notes=tuple(notes))
        return replace(manifest, sections=list(map(run_query, manifest.sections)))
