"""Console output: results go to standard output, and log messages and errors to standard error."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.redaction import redact_passwords
from nrl_fast.runtime.terminal import escape_control_characters


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        click.echo(clear_bar + self.format(record), err=True)


@contextmanager
def configure_standard_streams() -> Iterator[None]:
    """Encode standard output as UTF-8, like the files, in any locale. Send the library's log to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler, level = _StderrHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def convert_errors() -> Iterator[None]:
    """Convert input, memory and OS errors to `click.ClickException`, which is printed without a traceback."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader, such as `head`, closed the pipe: click exits silently with status 1
    except click.ClickException as error:
        message = redact_passwords(error.message)  # it may quote an argument
        vars(error).update(message=escape_control_characters(message))
        raise
    except InputError as error:
        raise click.ClickException(str(error)) from error
    except MemoryError as error:
        raise click.ClickException(f"Out of memory. {error}".strip()) from error
    except OSError as error:
        prefix = f"{redact_passwords(str(error.filename))}: " if error.filename else ""
        raise click.ClickException(
            escape_control_characters(prefix + (error.strerror or str(error) or type(error).__name__))
        ) from error
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Redirect standard output to /dev/null if a flush fails, or Python would report the failure again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _apply_quiet_flag(_context: click.Context, _option: click.Parameter, quiet: bool) -> bool:
    if quiet:
        log.setLevel(logging.WARNING)
    return quiet


quiet_option = click.option(
    "-q", "--quiet", is_flag=True, callback=_apply_quiet_flag, help="Show only results and warnings."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_escaped(text: str) -> None:
    """Print `text` to standard output with its control characters escaped."""
    click.echo(escape_control_characters(text))


def print_result(result: Any, as_json: bool) -> None:
    print_escaped(json.dumps(result.as_dict(), indent=2) if as_json else result.table())


def log_summary(input_summary: str, output_paths: Iterable[object], detail: str = "") -> None:
    """Log the final line of a command: "Read `input_summary`. Wrote `detail` to `output_paths`"."""
    *others, last = ("standard output" if path == "-" else str(path) for path in output_paths)
    names = f"{', '.join(others)} and {last}" if others else last
    log.info("Read %s. Wrote %s%s.", input_summary, f"{detail} to " if detail else "", names)


def format_vector_shape(shape: tuple[int, ...]) -> str:
    return f"{shape[0]:,} vector{'s' * (shape[0] != 1)} of {shape[1]:,} dimension{'s' * (shape[1] != 1)}"
