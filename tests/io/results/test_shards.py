"""Vectors as a directory of Parquet shards."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from snapshots import snapshot_files

from nrl_fast import Embedding, InputError, load_model
from nrl_fast.cli import main
from nrl_fast.io.results import shards, write_table
from nrl_fast.io.results.vectors import check_vectors_output, write_vectors

OLD = Embedding(range(25), np.random.default_rng(0).normal(size=(25, 2)))
NEW = Embedding(["007", "é"], np.eye(2))


@pytest.fixture(autouse=True)
def small_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(write_table, "CELLS_PER_BATCH", 10)
    monkeypatch.setattr(shards, "BATCHES_PER_SHARD", 2)


def update_first_shard(edit):
    pq.write_table(edit(pq.read_table("v/part-00000.parquet")), "v/part-00000.parquet")


@pytest.mark.parametrize("name", ["v.parquet", "v/"])
def test_arrow_reads_the_directory_as_one_table_and_saving_replaces_it(name):
    OLD.save(name)
    assert sorted(file.name for file in Path(name).iterdir()) == [
        "_run.json",
        *(f"part-0000{index}.parquet" for index in range(3)),
    ]
    assert pq.read_table(name).to_pydict() == {"id": OLD.ids, "vector": OLD.vectors.tolist()}
    loaded = Embedding.load(name)
    assert loaded.ids == OLD.ids and np.array_equal(loaded.vectors, OLD.vectors) and loaded.vectors.flags.writeable
    NEW.save(name)
    assert Embedding.load(name).ids == NEW.ids and len(snapshot_files()) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("v/notes.txt").write_text("mine"),
        lambda: Path("v/part-00009.parquet").mkdir(),
        lambda: Path("v/part-00007.parquet").write_text("mine"),
        lambda: shutil.copy("v/part-00002.parquet", "v/part-00003.parquet"),
        lambda: shutil.copy("v/part-00002.parquet", "v/part-2.parquet"),
        lambda: shutil.copy("v/part-00002.parquet", "v/part-00001.parquet"),
        lambda: update_first_shard(lambda table: table.append_column("note", table["id"])),
        lambda: update_first_shard(lambda table: table.set_column(0, "id", table["id"][::-1])),
        lambda: Path("v/_run.json").unlink(),  # shards without metadata may be another program's
        lambda: Path("v/_run.json").write_text("{}"),
        lambda: (shutil.rmtree("v"), Path("v").write_text("a file")),
    ],
)
def test_only_an_earlier_output_is_replaced(change):
    OLD.save("v/")
    change()
    before = snapshot_files()
    with pytest.raises(InputError, match="Cannot (replace|write) the directory"):
        NEW.save("v/")
    assert snapshot_files() == before


@pytest.mark.parametrize("name", ["late.txt", "part-00003.parquet"])
def test_a_file_created_during_the_write_is_preserved(name):
    OLD.save("v/")
    with pytest.raises(InputError, match=name):
        write_vectors("v/", NEW, ("m", lambda _: Path("v", name).touch()))
    Path("v", name).unlink()
    assert Embedding.load("v").ids == OLD.ids and list(Path().iterdir()) == [Path("v")]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("v/", {"inputs": ["v"]}, "would replace the input"),
        ("v/", {"inputs": ["v/part-00000.parquet"]}, "would replace the input"),
        ("v/", {"model": "v/model"}, "for the vectors alone"),
        ("v/", {"model": "v"}, "a file of its own"),
        ("./", {}, "current directory"),
        ("no/v/", {}, "does not exist"),
    ],
)
def test_an_invalid_path_is_rejected_before_writing(name, options, message):
    OLD.save("v/")
    with pytest.raises(InputError, match=message):
        check_vectors_output(name, **options)


def test_a_full_disk_preserves_the_old_directory_and_model():
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_vectors("v/", OLD, ("m", lambda file: file.write(b"old")))
    before = snapshot_files()
    with pytest.raises(InputError, match="No space left"):
        write_vectors("v/", NEW, ("m", raise_disk_full))
    assert snapshot_files() == before


def test_a_signal_leaves_only_the_old_directory():
    OLD.save("v/")
    before = snapshot_files()
    code = (
        "import signal, nrl_fast\nfrom nrl_fast.io.results.vectors import write_vectors\n"
        "write_vectors('v/', nrl_fast.Embedding('a', [[1]]), ('m', lambda _: signal.raise_signal(signal.SIGTERM)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM
    assert snapshot_files() == before


@pytest.mark.parametrize("name", ["v/", "v.npy"])
def test_a_signal_between_the_renames_lets_them_complete(name):
    OLD.save(name)
    code = (
        "import signal, sys, nrl_fast\n"
        f"is_last_rename = lambda event, args: event == 'os.rename' and args[1].endswith('/{name.rstrip('/')}')\n"
        "sys.addaudithook(lambda *call: is_last_rename(*call) and signal.raise_signal(signal.SIGTERM))\n"
        f"nrl_fast.Embedding('a', [[1]]).save({name!r})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM
    assert Embedding.load(name).ids == ["a"] and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda: Path("v/part-00001.parquet").unlink(), "not those that v/_run.json records"),
        (lambda: os.truncate("v/part-00001.parquet", 100), "damaged"),
        (lambda: pq.write_table(pa.table({"id": ["x"]}), "v/part-00001.parquet"), "damaged"),
        (lambda: (shutil.rmtree("v"), Path("v").mkdir()), "not a directory of vectors"),
    ],
)
def test_a_corrupt_directory_is_rejected(corrupt, message):
    OLD.save("v/")
    corrupt()
    with pytest.raises(InputError, match=message):
        Embedding.load("v")


def test_the_commands_write_and_read_a_directory():
    def run_cli(command):
        return CliRunner().invoke(main, command.split())

    Path("edges.csv").write_text("source,target\na,b\nb,c\nc,d\n")
    assert run_cli("deepwalk train edges.csv -o v.parquet --model m").exit_code == 0
    np.testing.assert_array_equal(Embedding.load("v.parquet").vectors, load_model("m").embedding_)
    assert len(run_cli("similar v.parquet a --model m").stdout.splitlines()) == 3
    assert "would replace a part of the input" in run_cli("export v.parquet -o v.parquet/part-00000.parquet").stderr
