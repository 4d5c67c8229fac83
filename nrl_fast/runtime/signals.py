"""The handler of SIGINT, SIGTERM and SIGHUP. It removes temporary paths, then lets the signal terminate the process.

It is installed only inside the blocks below, only from the main thread, and only in place of `SIG_DFL`. A program's own
handlers and ignored signals (`nohup`) are therefore respected.
"""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

type _Mode = Literal["terminate", "defer", "interrupt"]

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_RETRY_SECONDS = 0.05


@dataclass
class _State:
    mode: _Mode = "terminate"
    pending_signal: int | None = None
    temporary_paths: set[Path] = field(default_factory=set)


_state = _State()
if hasattr(os, "register_at_fork"):  # a signal to a forked child must not remove its parent's paths
    os.register_at_fork(after_in_child=lambda: vars(_state).update(vars(_State())))


@contextmanager
def terminate_on_sigint() -> Iterator[None]:
    """Set SIGINT to `SIG_DFL`. Python's handler would wait for a C call, a compilation or a worker thread to finish."""
    with _replace_handlers([signal.SIGINT], signal.default_int_handler, signal.SIG_DFL):
        yield


@contextmanager
def remove_on_exit(path: Path) -> Iterator[Path]:
    """Remove the file or directory `path` when the block exits, or when a signal terminates the process inside it."""
    with _replace_handlers(_SIGNALS, signal.SIG_DFL, _handle_signal):
        try:
            _state.temporary_paths.add(path)
            yield path
        finally:
            _remove_path(path)
            _state.temporary_paths.discard(path)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Postpone a signal until the block exits, so that a start-up, a shutdown or a series of renames completes."""
    with _replace_handlers(_SIGNALS, signal.SIG_DFL, _handle_signal), _use_mode("defer"):
        yield


@contextmanager
def allow_interrupt() -> Iterator[None]:
    """Inside `defer_signals`, also raise KeyboardInterrupt on a signal, so that the stack unwinds to that block."""
    original_hook = sys.unraisablehook
    try:
        sys.unraisablehook = partial(_retry_dropped_interrupt, original_hook)
        with _use_mode("interrupt"):
            yield
    finally:
        sys.unraisablehook = original_hook


@contextmanager
def _replace_handlers(signal_numbers: list[signal.Signals], old_handler: Any, new_handler: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for signal_number in signal_numbers:
            if _is_main_thread() and signal.getsignal(signal_number) == old_handler:
                stack.callback(signal.signal, signal_number, old_handler)
                signal.signal(signal_number, new_handler)
        yield


@contextmanager
def _use_mode(mode: _Mode) -> Iterator[None]:
    if not _is_main_thread():
        yield
        return
    outer_mode = _state.mode
    try:
        _state.mode = mode
        _dispatch_pending_signal()
        yield
    finally:
        _state.mode = outer_mode
        _dispatch_pending_signal()


def _handle_signal(signal_number: int, _frame: object) -> None:
    _state.pending_signal = _state.pending_signal or signal_number
    _dispatch_pending_signal()


def _dispatch_pending_signal() -> None:
    if _state.pending_signal is None:
        return
    if _state.mode == "terminate":  # an exception would have to wait for the worker threads
        for path in list(_state.temporary_paths):
            _remove_path(path)
        signal.signal(_state.pending_signal, signal.SIG_DFL)
        signal.raise_signal(_state.pending_signal)
    elif _state.mode == "interrupt" and not isinstance(sys.exception(), KeyboardInterrupt):  # unless already unwinding
        raise KeyboardInterrupt


def _retry_dropped_interrupt(original_hook: Callable[..., Any], unraisable: sys.UnraisableHookArgs) -> None:
    """Python discards an exception that is raised in a finalizer or a C callback, so send the signal again."""
    if unraisable.exc_type is KeyboardInterrupt and _state.pending_signal is not None:
        threading.Timer(_RETRY_SECONDS, signal.raise_signal, [_state.pending_signal]).start()
    else:
        original_hook(unraisable)


def _remove_path(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
