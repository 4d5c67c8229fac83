"""`train` on real clusters of separate processes, on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, Nanny
from planted import compute_ridge_accuracy, make_planted_network

from nrl_fast import DANRL, MRNR, Embedding, load_model
from nrl_fast.cli import main
from nrl_fast.data.labels import Labels
from nrl_fast.evaluation.synthetic import write_plain_files

pytestmark = pytest.mark.slow

NETWORK, LABELS = make_planted_network(node_count=10_000)  # four row blocks
TRAIN = ["train", "edges.tsv", "--text", "text.tsv", "-o", "out.npy", "--dim", "24", "--seed", "0"]
INPUTS = ["edges.tsv", "labels.tsv", "text.tsv"]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    write_plain_files(NETWORK, Labels(NETWORK.ids, list(map(str, LABELS))), tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def start_command(*arguments):
    def restore_default_signals():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    command = [sys.executable, "-m", "nrl_fast", *arguments]
    return psutil.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=restore_default_signals)


def wait_until(condition, command):
    while not condition():
        assert command.poll() is None, command.stderr.read()
        time.sleep(0.02)


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def assert_scores_as_in_memory(method):
    embedding, in_memory_model = Embedding.load("out.npy"), method(n_components=24, random_state=0).fit(NETWORK)
    assert embedding.ids == in_memory_model.ids_
    assert (
        compute_ridge_accuracy(embedding.vectors, LABELS)
        > compute_ridge_accuracy(in_memory_model.embedding_, LABELS) - 0.015
        > 0.9
    )


def test_a_local_cluster_listens_on_loopback_and_scores_as_in_memory(directory):
    with start_command("mrnr", *TRAIN, "--model", "out.model", "--memory", "3GB", "--workers", "2") as command:
        wait_until(lambda: any(directory.glob("*/array-*")), command)
        sockets = [connection for process in (command, *command.children()) for connection in process.net_connections()]
        assert {connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN} == {
            "127.0.0.1"
        }
        stderr = command.communicate()[1]
    assert command.returncode == 0 and "distributed" not in stderr and "Warning" not in stderr, stderr
    assert list_file_names(directory) == sorted([*INPUTS, "out.ids.txt", "out.model", "out.npy", "out.run.json"])
    assert_scores_as_in_memory(MRNR)
    model = load_model("out.model")
    assert compute_ridge_accuracy(model.embedding_, LABELS, model.transform(NETWORK.text.to_pylist()), LABELS) > 0.55
    assert model.top_words("n0")[0][0] in NETWORK.text[0].as_py()


def test_a_running_cluster_survives_the_loss_of_a_worker(directory):
    with ExitStack() as stack:
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        local = stack.enter_context(LocalCluster(n_workers=2, **options))
        client = stack.enter_context(Client(local))
        command = stack.enter_context(start_command("danrl", *TRAIN, "--scheduler", local.scheduler_address))
        wait_until(lambda: local.scheduler.n_tasks > 300 and all(client.has_what().values()), command)
        psutil.Process(next(iter(client.run(os.getpid).values()))).kill()
        stderr = command.communicate()[1]
    assert command.returncode == 0, stderr
    assert_scores_as_in_memory(DANRL)


@pytest.mark.parametrize(
    ("stage", "signal_number"), [("starting", signal.SIGINT), ("working", signal.SIGINT), ("starting", signal.SIGHUP)]
)
def test_a_signal_leaves_no_process_and_no_file(directory, stage, signal_number):
    with start_command("mrnr", *TRAIN, "--memory", "2GB") as command:
        wait_until(lambda: len(command.children()) > 1, command)  # Python's resource tracker, and a worker
        wait_until(lambda: stage == "starting" or any(directory.glob("*/array-*")), command)
        workers = command.children(recursive=True)
        os.killpg(command.pid, signal_number)
        stderr = command.communicate()[1]
    assert command.returncode == -signal_number and "Traceback" not in stderr and "Warning" not in stderr, stderr
    assert workers and not [w for w in psutil.wait_procs(workers, timeout=5)[1] if w.status() != psutil.STATUS_ZOMBIE]
    assert list_file_names(directory) == INPUTS


def test_a_failed_close_loses_no_output_and_leaves_nothing(directory, monkeypatch):
    outputs_at_close, workers, close_nanny = [], [], Nanny.close

    async def close_and_fail(nanny, *args, **kwargs):
        outputs_at_close.append({path.name for path in directory.glob("out.*")})
        await close_nanny(nanny, *args, **kwargs)
        raise TimeoutError

    def fail_to_close_client(client, timeout=None):
        workers.extend(map(psutil.Process, client.run(os.getpid).values()))
        monkeypatch.setattr(Client, "close", close_client)
        client.close()
        raise TimeoutError

    close_client = Client.close
    monkeypatch.setattr(Nanny, "close", close_and_fail)
    monkeypatch.setattr(Client, "close", fail_to_close_client)
    command = "deepwalk train edges.tsv -o out.npy --model out.model --dim 16 --epochs 0 --memory 2GB"
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    expected_outputs = {"out.ids.txt", "out.model", "out.npy", "out.run.json"}
    assert result.exit_code == 0 and outputs_at_close[0] == expected_outputs
    assert workers and not any(worker.is_running() for worker in workers)
    assert set(list_file_names(directory)) == {*INPUTS, *expected_outputs}
    assert Embedding.load("out.npy").ids == load_model("out.model").ids_


def test_a_scratch_directory_inside_the_output_is_rejected(directory):
    (directory / "out").mkdir()
    result = CliRunner().invoke(main, "deepwalk train edges.tsv -o out/ --memory 2GB --work-folder out")
    assert result.exit_code == 1 and "must be outside the output" in result.stderr


def test_a_full_scratch_directory_leaves_no_files(directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    result = CliRunner().invoke(main, ["mrnr", *TRAIN, "--memory", "2GB"], catch_exceptions=False)
    assert result.exit_code == 1 and f"{directory}, is full" in result.stderr
    assert list_file_names(directory) == INPUTS


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--memory 8", "with its unit"),
        ("--memory lots", "with its unit"),
        ("--memory 1GB --workers 2", "at least 1.95 GB"),
        ("--memory 900TB", "is free"),
        ("--workers 2", "go with --memory"),
        ("--memory 2GB --scheduler tcp://127.0.0.1:1", "its own workers"),
        ("--memory 2GB --work-folder absent", "does not exist"),
    ],
)
def test_invalid_cluster_options_are_rejected(directory, flags, message):
    result = CliRunner().invoke(main, ["mrnr", *TRAIN, *flags.split()], catch_exceptions=False)
    assert result.exit_code == 1 and message in result.stderr and list_file_names(directory) == INPUTS


def test_training_in_memory_imports_no_dask():
    check = f"import sys; from nrl_fast.cli import main; main({['danrl', *TRAIN]}, standalone_mode=False); "
    subprocess.run([sys.executable, "-c", check + "assert not {'dask', 'distributed'} & set(sys.modules)"], check=True)
