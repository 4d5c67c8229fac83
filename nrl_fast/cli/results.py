"""The options and the output of the commands that write a table and print a summary."""

from collections.abc import Mapping
from typing import Any

from nrl_fast.cli import node_data
from nrl_fast.cli.console import json_option, log_summary, print_result, quiet_option
from nrl_fast.cli.options import combine_decorators
from nrl_fast.io.results.output import STANDARD_OUTPUT
from nrl_fast.io.results.write_table import write_table
from nrl_fast.runtime.progress import log

TABLE_HELP = "A table: .tsv, .csv or .parquet. - is standard output."
common_options = combine_decorators([node_data.seed_option, node_data.threads_option, json_option, quiet_option])


def report_result(
    summary: Any, columns: Mapping[str, Any], as_json: bool, output: str | None, input_summary: str, description: str
) -> None:
    """Write `columns` to `output` and print `summary`, which goes to the log if `output` is standard output."""
    if output is not None:
        write_table(output, columns)
    if output in STANDARD_OUTPUT:
        log.info("%s", summary.table())
    else:
        print_result(summary, as_json)
    if output is not None:
        log_summary(input_summary, [output], description)
