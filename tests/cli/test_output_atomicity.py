"""Neither SIGKILL nor a concurrent writer leaves a mix of output files from two runs."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from nrl_fast import DeepWalk, Embedding, InputError, load_model
from nrl_fast.data.run import RunMetadata

pytestmark = pytest.mark.slow

# For each input line N, trains in a forked child that is killed at its Nth file operation on the outputs.
KILL_SCRIPT = """
import itertools, os, signal, sys
from nrl_fast import DeepWalk
from nrl_fast.cli import main

DeepWalk(n_components=16, n_jobs=1).fit("new.tsv")  # loads the kernels once, for every child
for line in sys.stdin:
    if not os.fork():
        steps = itertools.count()

        def kill_at_step(event, arguments):
            writes = event in ("os.rename", "os.remove", "os.chmod", "fcntl.flock")
            if (writes or event == "open" and ".nrl-fast-" in str(arguments)) and next(steps) == int(line):
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_at_step)
        main("deepwalk train new.tsv --resume m.model --model m.model -o v.npy -q".split(), standalone_mode=False)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
# Saves once per input line. It sleeps randomly before each rename, so that two such processes often overlap.
RACE_SCRIPT = """
import os, random, sys, time
from nrl_fast import load_model

os.fsync = lambda _: None
model = load_model(sys.argv[1])
sys.addaudithook(lambda event, _: event == "os.rename" and time.sleep(random.random() / 2000))
for line in sys.stdin:
    model.save("m.model", vectors="v.npy")
    print(flush=True)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_model(nodes, seed):
    return DeepWalk(n_components=16, random_state=seed, n_jobs=1).fit(np.eye(3, k=1), nodes=list(nodes))


def start_script(code, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, bufsize=1, **pipes)


def load_consistent_ids():
    vectors, model = Embedding.load("v.npy"), load_model("m.model").to_embedding()
    assert vectors.ids == model.ids and vectors.run in (model.run, RunMetadata())
    assert np.array_equal(vectors.vectors, model.vectors)
    return "".join(vectors.ids)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_kill_at_any_step_of_resumed_training_leaves_consistent_outputs(tmp_path, has_metadata):
    (tmp_path / "new.tsv").write_text("a\tb\nb\tc\n")
    old, outcomes = train_model("cba", 0), []
    with start_script(KILL_SCRIPT) as trainer:
        for step in itertools.count():
            old.save("m.model", vectors="v.npy")
            if not has_metadata:
                (tmp_path / "v.run.json").unlink()
            print(step, file=trainer.stdin)
            status = int(trainer.stdout.readline())
            assert status in (0, -9) and len(load_model("m.model").ids_) == 3
            try:
                outcomes.append(load_consistent_ids())
            except InputError as error:
                assert "stopped while it wrote" in str(error)
                outcomes.append("refused")
            if status == 0:
                break
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["cba", "refused", "abc"]


def test_concurrent_writers_leave_the_complete_output_of_one():
    train_model("abc", 0).save("first")
    train_model("cba", 1).save("second")
    winners = set()
    with start_script(RACE_SCRIPT, "first") as first, start_script(RACE_SCRIPT, "second") as second:
        for iteration in range(500):
            for writer in (first, second) if iteration % 2 else (second, first):
                print(file=writer.stdin)
            assert first.stdout.readline() == second.stdout.readline() == "\n"
            winners.add(load_consistent_ids())
    assert winners == {"abc", "cba"}
