"""Outputs lose no data on an invalid path, a failed write or a killed process."""

import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nrl_fast import Embedding, InputError
from nrl_fast.io.results.output import check_output, write_atomically, write_files_atomically

OLD = Embedding(["a", "b"], [[1, 0], [0, 1]])
NEW = Embedding(["b", "a"], [[5, 6], [7, 8]])  # the same row count, so only the write order prevents a mix


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_file_names():
    return sorted(path.name for path in Path().iterdir())


def is_same_embedding(first, second):
    return first.ids == second.ids and np.array_equal(first.vectors, second.vectors)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["in.tsv", "./in.tsv", "directory/../in.tsv", "soft", "hard", "via/in.tsv"])
def test_an_input_is_recognised_under_any_name(name):
    Path("in.tsv").write_text("data")
    Path("directory").mkdir()
    Path("soft").symlink_to("in.tsv")
    Path("hard").hardlink_to("in.tsv")
    Path("via").symlink_to(".")
    with pytest.raises(InputError, match="would replace the input"):
        check_output(name, [None, Path("in.tsv").absolute()])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no/out", "does not exist"),
        (".", "directory"),
        ("new/", "directory"),
        ("x" * 300, "too long"),
        ("loop", "link"),
    ],
)
def test_an_unwritable_name_is_refused_with_its_cause(name, cause):
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match=cause):
        check_output(name)
    assert list_file_names() == ["loop"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_read_only_files_and_directories_are_rejected():
    Path("file").touch(0o444)
    Path("directory").mkdir(0o555)
    for name in ("file", "directory/out"):
        with pytest.raises(InputError, match="Cannot write"):
            check_output(name)


def test_a_write_goes_through_a_link_and_keeps_the_permissions():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    with write_atomically("link") as file:
        file.write(b"new")
    assert Path("link").is_symlink()
    assert Path("real").read_bytes() == b"new"
    assert stat.S_IMODE(Path("real").stat().st_mode) == 0o600


def test_temporary_files_inherit_restrictive_permissions():
    Path("old").touch(0o600)
    with write_files_atomically("old", "new") as opened:
        assert [stat.S_IMODE(os.fstat(file.fileno()).st_mode) for file in opened] == [0o600, 0o600]


def test_vectors_load_without_run_metadata():
    OLD.save("v.npy")
    np.save("v.npy", NEW.vectors.astype(np.float64))
    Path("v.run.json").unlink()
    assert is_same_embedding(Embedding.load("v.npy"), Embedding(OLD.ids, NEW.vectors))


def test_word2vec_text_opens():
    Path("peer.emb").write_text("2 2\r\n#a\xa0b 0.5 1e-1 \r\n007 -1 2\r\n\r\n", encoding="utf-8")
    assert is_same_embedding(Embedding.load("peer.emb"), Embedding(["#a\xa0b", "007"], [[0.5, 0.1], [-1, 2]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 1\na 1\nb 2\n", "declares 3 vectors"),
        ("2 2\na 1 2\nb 2\n", "vector 2 is not"),
        ("2 1\na 1\na 2\n", "more than one row"),
        ("a 1 2\nb 3 4\n", "neither"),
    ],
)
def test_damaged_word2vec_text_is_refused(text, message):
    Path("peer.emb").write_text(text)
    with pytest.raises(InputError, match=message):
        Embedding.load("peer.emb")


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    with write_atomically("pipe") as file:
        file.write(b"through")
    assert os.read(reader, 100) == b"through"
    assert Path("pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize("failing_call", [1, 2, 3])
def test_a_full_disk_preserves_the_old_files(failing_call, monkeypatch):
    OLD.save("v.npy")
    calls = []

    def raise_on_nth_fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_call:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_on_nth_fsync)
    with pytest.raises(InputError, match="Cannot write v.npy: No space left"):
        NEW.save("v.npy")
    assert list_file_names() == ["v.ids.txt", "v.npy", "v.run.json"]
    assert is_same_embedding(Embedding.load("v.npy"), OLD)


def test_a_file_size_limit_preserves_the_old_files():
    OLD.save("v.npy")
    process = run_python(
        "import resource, numpy, nrl_fast\n"
        "big = nrl_fast.Embedding(range(1000), numpy.ones((1000, 100)))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
        "big.save('v.npy')"
    )
    assert "InputError: Cannot write v.npy: File too large" in process.stderr
    assert list_file_names() == ["v.ids.txt", "v.npy", "v.run.json"]
    assert is_same_embedding(Embedding.load("v.npy"), OLD)


def test_a_kill_at_any_step_leaves_consistent_files_or_an_error():
    outcomes = []
    while "new" not in outcomes:
        OLD.save("v.npy")
        run_python(
            "import itertools, os, sys, nrl_fast\n"
            "new, steps = nrl_fast.Embedding(['b', 'a'], [[5, 6], [7, 8]]), itertools.count()\n"
            "def exit_at_step(event, arguments):\n"
            "    on_pair = event in ('os.rename', 'os.remove', 'open') and '/v.' in str(arguments)\n"
            f"    if on_pair and next(steps) == {len(outcomes)}: os._exit(9)\n"
            "sys.addaudithook(exit_at_step)\n"
            "new.save('v.npy')"
        )
        try:
            loaded = Embedding.load("v.npy")
            outcomes.append(
                "old" if is_same_embedding(loaded, OLD) else "new" if is_same_embedding(loaded, NEW) else "mixed"
            )
        except InputError as error:
            assert "stopped while it wrote" in str(error)
            outcomes.append("detected")
        assert len(outcomes) < 30
    assert set(outcomes) == {"old", "detected", "new"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_write_leaves_no_temporary_file(signal_number):
    OLD.save("v.npy")
    process = run_python(
        "import signal\n"
        "from nrl_fast.io.results.output import write_files_atomically\n"
        f"signal.signal({signal_number.value}, signal.SIG_DFL)\n"
        "with write_files_atomically('v.npy', 'v.ids.txt') as files:\n"
        "    files[0].write(b'half')\n"
        f"    signal.raise_signal({signal_number.value})"
    )
    assert (process.returncode, process.stderr) == (-signal_number, "")
    assert list_file_names() == ["v.ids.txt", "v.npy", "v.run.json"]
    assert is_same_embedding(Embedding.load("v.npy"), OLD)


def test_ids_round_trip_through_plain_files():
    ids = ["007", "7", "NA", "1e3", "a#1", "New York", "北京", " padded ", "a\tb", "=1+1", '"']
    embedding = Embedding(ids, np.random.default_rng(0).random((len(ids), 3)))
    embedding.save("run.1.npy")
    assert is_same_embedding(Embedding.load("run.1.npy"), embedding)
    assert np.array_equal(np.load("run.1.npy"), embedding.vectors)
    assert Path("run.1.ids.txt").read_bytes() == "".join(f"{node}\n" for node in ids).encode()


@pytest.mark.parametrize("node", ["a\nb", "a\r", "a\u2028b", "\ufeffa", ""])
def test_an_empty_or_multiline_id_is_named_in_the_error(node):
    with pytest.raises(InputError) as error:
        Embedding(["fine", node], np.eye(2)).save("v.npy")
    assert repr(node) in str(error.value)
    assert list_file_names() == []


def test_ids_saved_again_by_an_editor_still_load():
    OLD.save("v.npy")
    Path("v.ids.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n\r\n")
    assert is_same_embedding(Embedding.load("v.npy"), OLD)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda: Path("v.ids.txt").unlink(), "v.ids.txt is missing"),
        (lambda: Path("v.ids.txt").write_text("a\n"), "v.ids.txt.*1 ids for 2 vectors"),
        (lambda: Path("v.ids.txt").write_text("a\na\n"), "'a' names more than one row"),
        (lambda: Path("v.ids.txt").write_bytes(b"\xe9\nb\n"), "not UTF-8"),
        (lambda: os.truncate("v.npy", 135), "not a complete .npy"),
        (lambda: os.truncate("v.npy", 0), "not a complete .npy"),
        (lambda: np.save("v.npy", np.array([{}, {}])), "not a complete .npy"),
        (lambda: Path("v.npy").write_bytes(Path("v.npy").read_bytes().replace(b"}  ", b"} (")), "not a complete"),
        (lambda: Path("v.ids.txt").write_text("b\na\n"), "ids of v.npy are not those.*delete v.run.json"),
        (lambda: np.save("v.npy", OLD.vectors[::-1]), "vectors of v.npy are not those.*delete v.run.json"),
        (lambda: Path("v.run.json").write_text("[]"), "v.run.json is damaged"),
        (lambda: Path("v.run.json").write_text('{"version": 9}'), "Upgrade"),
        (lambda: np.save("v.npy", np.zeros(2)), "matrix of numbers"),
        (lambda: np.save("v.npy", [[0], [np.nan]]), "'b' is not finite"),
    ],
)
def test_corrupt_vector_files_are_rejected(corrupt, message):
    OLD.save("v.npy")
    corrupt()
    with pytest.raises(InputError, match=message):
        Embedding.load("v.npy")
