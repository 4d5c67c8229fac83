"""Safe output: validation of paths before the work starts, and atomic replacement of files and directories."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.signals import defer_signals, remove_on_exit
from nrl_fast.runtime.terminal import escape_control_characters

type AnyPath = str | os.PathLike[str]

STANDARD_OUTPUT = ("-", "/dev/stdout")


def check_output(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Raise InputError if `path` is not writable, or would replace or alter one of `inputs`, even through a link."""
    with _convert_write_errors(path):
        if _is_stream(path):
            return
        _check_inputs_unaffected(inputs, path)
        target = _resolve_path(path)
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise InputError(f"Cannot write {path}: it is a directory. Give a file path.")
        try:
            os.close(os.open(target, os.O_WRONLY))  # a single call, since another writer may be replacing it
        except FileNotFoundError, NotADirectoryError:
            pass
        except PermissionError:
            raise InputError(f"Cannot write {path}: it is read-only.") from None
        _check_parent_writable(path)


def check_directory_output(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Raise InputError if the directory `path` cannot be replaced, or is or contains one of `inputs`."""
    with _convert_write_errors(path):
        _check_inputs_unaffected(inputs, path)
        target = _resolve_path(path)
        if target.exists() and not target.is_dir():
            raise InputError(f"Cannot write the directory {path}: a file has that name.")
        if target.is_mount() or is_same_file(target, os.curdir):
            raise InputError(
                f"Cannot replace {path}: it is the current directory or a mount point. Use a subdirectory."
            )
        if target.exists() and not os.access(target, os.R_OK | os.W_OK | os.X_OK):
            raise InputError(f"Cannot write {path}: it is read-only.")
        _check_parent_writable(path)


def _check_inputs_unaffected(inputs: Iterable[AnyPath | None], path: AnyPath) -> None:
    """Raise `InputError` if writing `path` would replace one of `inputs`, or change an input directory's parts."""
    for source in filter(None, inputs):
        if is_inside(source, path):
            raise InputError(f"The output {path} would replace the input {source}. Choose another name.")
        if not Path(source).is_dir():
            continue
        entries = [
            candidate for candidate in Path(source).rglob("*") if _is_visible_to_readers(candidate.relative_to(source))
        ]
        if any(is_inside(entry, path) if entry.is_symlink() else is_same_file(entry, path) for entry in entries):
            raise InputError(f"The output {path} would replace a part of the input {source}. Choose another name.")
        relative_path = _find_relative_path(path, source)
        if relative_path is not None and _is_visible_to_readers(relative_path):
            raise InputError(
                f"The output {path} is inside the input directory {source}, and would be read as a part of it. "
                f"Choose a path outside {source}."
            )


def _is_visible_to_readers(relative_path: Path) -> bool:
    """Return whether directory readers see this path. They skip `_*` and `.*` names, except `_run.json`."""
    return relative_path.parts == ("_run.json",) or not any(name[0] in "_." for name in relative_path.parts)


def _check_parent_writable(path: AnyPath) -> None:
    target = _resolve_path(path)
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    with _reserve_temporary_path(target) as probe_file:
        probe_file.touch()


def is_inside(path: AnyPath, directory: AnyPath) -> bool:
    """Return whether `path` is `directory` or lies at any depth below it, after resolving links."""
    return _find_relative_path(path, directory) is not None


def _find_relative_path(path: AnyPath, directory: AnyPath) -> Path | None:
    target = _resolve_path(path)
    ancestor = next((candidate for candidate in (target, *target.parents) if is_same_file(candidate, directory)), None)
    return None if ancestor is None else target.relative_to(ancestor)


def is_same_file(first: AnyPath, second: AnyPath) -> bool:
    """Return whether two paths resolve to the same file, which need not exist yet."""
    try:
        return Path(first).samefile(second)
    except OSError:
        return _resolve_path(first) == _resolve_path(second)


@contextmanager
def write_atomically(path: AnyPath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` on success. On an exception, `path` is left unchanged."""
    with write_files_atomically(path) as (file,):
        yield file


@contextmanager
def write_files_atomically(*paths: AnyPath) -> Iterator[list[BinaryIO]]:
    """Yield one binary file per path, and commit them as a group.

    No failure, kill or concurrent writer leaves a mix of old and new files. All are synced to disk before any is
    renamed. `paths[0]` is removed first, the others are replaced in reverse order, and `paths[0]` is renamed last:
    whenever it exists, the other files belong to it.
    """
    for path in paths:
        check_output(path)
    with _convert_write_errors(paths[0]), ExitStack() as stack:
        files, renames = _open_outputs(stack, paths, paths[0])
        yield files
        _finalize_files(renames)
        if len(renames) > 1:
            _lock_parent_directories(stack, [rename.target for rename in renames])
        with defer_signals():
            if len(renames) > 1:
                renames[0].target.unlink(missing_ok=True)
            for rename in reversed(renames):
                rename.temporary.replace(rename.target)


@contextmanager
def write_directory_atomically(
    path: AnyPath, check: Callable[[AnyPath], None], *other_paths: AnyPath
) -> Iterator[tuple[Path, list[BinaryIO]]]:
    """Atomically replace the directory `path`. Yield a new directory to fill, and the files for `other_paths`.

    The guarantees are those of `write_files_atomically`. `check(path)` must raise if the existing directory may not be
    deleted.
    """
    check(path)
    for other_path in other_paths:
        check_output(other_path)
    target = _resolve_path(path)
    with _convert_write_errors(path), ExitStack() as stack:
        new_directory, old_directory = (stack.enter_context(_reserve_temporary_path(target)) for _ in range(2))
        new_directory.mkdir(_get_permissions(target) or 0o777)
        files, renames = _open_outputs(stack, other_paths, path)
        yield new_directory, files
        _finalize_files(renames)
        for entry in new_directory.iterdir():
            with entry.open("r+b") as file:
                os.fsync(file.fileno())
        _lock_parent_directories(stack, [target, *(rename.target for rename in renames)])
        check(path)  # again, since files may have been added during the write
        with defer_signals():
            if old_mode := _get_permissions(target):
                new_directory.chmod(old_mode)
                target.rename(old_directory)
            for rename in renames:
                rename.temporary.replace(rename.target)
            new_directory.rename(target)


class _PendingRename(NamedTuple):
    file: BinaryIO
    temporary: Path
    target: Path


def _open_outputs(
    stack: ExitStack, paths: Iterable[AnyPath], first_path: AnyPath
) -> tuple[list[BinaryIO], list[_PendingRename]]:
    """Open a file for each path, and return the files and their pending renames. Streams need no rename."""
    files: list[BinaryIO] = []
    renames = []
    for path in paths:
        if os.fspath(path) in STANDARD_OUTPUT:
            files.append(sys.stdout.buffer)
            stack.callback(sys.stdout.buffer.flush)
        elif _is_stream(path):
            files.append(stack.enter_context(Path(path).open("wb")))  # noqa: SIM115
        else:
            temporary = stack.enter_context(_reserve_temporary_path(_resolve_path(path)))
            # Create it with the permissions of the file that it replaces, or else those of the group's first file.
            mode = (
                _get_permissions(_resolve_path(path)) or (_get_permissions(_resolve_path(first_path)) or 0o666) & 0o666
            )
            files.append(stack.enter_context(open(temporary, "xb", opener=partial(os.open, mode=mode))))  # noqa: PTH123, SIM115
            renames.append(_PendingRename(files[-1], temporary, _resolve_path(path)))
    return [cast(BinaryIO, _TerminalWriter(file)) if file.isatty() else file for file in files], renames


def _finalize_files(renames: list[_PendingRename]) -> None:
    """Sync and close each temporary file, and give it the permissions of its target."""
    for file, temporary, target in renames:
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if old_mode := _get_permissions(target):
            temporary.chmod(old_mode)  # restores the bits that the umask cleared


def _lock_parent_directories(stack: ExitStack, targets: list[Path]) -> None:
    for directory in sorted({target.parent for target in targets}):  # a fixed lock order prevents deadlock
        stack.enter_context(_lock_directory(directory))


class _TerminalWriter(io.RawIOBase):
    """A wrapper that escapes control characters in output to a terminal."""

    def __init__(self, terminal: BinaryIO) -> None:
        self.terminal = terminal

    def write(self, lines: Any) -> int:
        self.terminal.write(escape_control_characters(bytes(lines).decode(errors="replace")).encode())
        return len(lines)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive `flock` on `directory`. It needs no lock file, and is released if the process dies.

    Where `flock` is unavailable, only the checksums in the run metadata detect a concurrent writer.
    """
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing is not enough if a thread forked
        yield


def _get_permissions(file: Path) -> int | None:
    try:
        return stat.S_IMODE(file.stat().st_mode)
    except FileNotFoundError:
        return None


def _resolve_path(path: AnyPath) -> Path:
    """Return `path` with symbolic links resolved, so that a write replaces the link's target and keeps the link."""
    return Path(os.path.realpath(path))


def _is_stream(path: AnyPath) -> bool:
    """Return whether `path` is standard output, a pipe or a device, which is written directly and not replaced."""
    return os.fspath(path) in STANDARD_OUTPUT or Path(path).is_fifo() or Path(path).is_char_device()


@contextmanager
def _convert_write_errors(path: AnyPath) -> Iterator[None]:
    """Convert an OSError to an InputError that names `path` instead of the temporary file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _reserve_temporary_path(target: Path) -> AbstractContextManager[Path]:
    """Return an unused path in the directory of `target`, which is removed on exit and on a signal."""
    return remove_on_exit(target.with_name(f".nrl-fast-{os.urandom(6).hex()}.tmp"))
