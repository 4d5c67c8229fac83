"""Logging and progress bars. The command line prints the `nrl_fast` logger's messages to standard error."""

import logging
import threading
from functools import cache
from typing import TYPE_CHECKING

from nrl_fast.runtime.terminal import escape_control_characters

if TYPE_CHECKING:
    from tqdm import tqdm


def _escape_log_message(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_control_characters(record.getMessage()), ()
    return True


log = logging.getLogger("nrl_fast")
log.addFilter(_escape_log_message)


def create_progress_bar(total: int, description: str, show: bool) -> tqdm:
    """Return a progress bar that is drawn only if `show` is set and on a terminal, and is erased when it closes."""
    layout = "{desc} {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"
    return _get_bar_class()(
        total=total, desc=description, disable=None if show else True, leave=False, bar_format=layout
    )


@cache
def _get_bar_class() -> type[tqdm]:
    """Return a tqdm subclass with a thread lock.

    tqdm's default multiprocessing lock starts a helper process, which prints a warning when Ctrl-C ends this process.
    """
    from tqdm import tqdm  # deferred: commands without a progress bar start faster

    class Bar(tqdm):
        """A subclass, so that the application's own tqdm bars keep their lock."""

    Bar.set_lock(threading.RLock())
    return Bar
