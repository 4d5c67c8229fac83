"""Signals during start-up, work and cleanup. Each case runs in a subprocess, which the signal terminates."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, time
from nrl_fast.runtime.signals import allow_interrupt, defer_signals

def send_signal():
    signal.raise_signal({signal_number})

class SignalsInFinalizer:
    def __del__(self):
        send_signal()

signal.signal({signal_number}, signal.SIG_DFL)
with defer_signals():
    {starting}
    print("started")
    try:
        with allow_interrupt():
            try:
                {working}
                print("worked")
            finally:
                {unwinding}
                print("unwound")
    finally:
        {cleanup}
        print("cleaned")
print("continued")
"""
LONG_WORK = "; [time.sleep(0.01) for _ in range(3000)]"


def run_program(signal_number, **steps):
    steps = dict.fromkeys(["starting", "working", "unwinding", "cleanup"], "pass") | steps
    command = [sys.executable, "-u", "-c", PROGRAM.format(signal_number=int(signal_number), **steps)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("steps", "expected_output"),
    [
        ({"starting": "send_signal()"}, "started cleaned"),
        ({"working": "send_signal()"}, "started unwound cleaned"),
        ({"working": "SignalsInFinalizer()" + LONG_WORK}, "started unwound cleaned"),
        (
            {"working": "send_signal()", "unwinding": "send_signal()", "cleanup": "send_signal()"},
            "started unwound cleaned",
        ),
        ({"cleanup": "send_signal()"}, "started worked unwound cleaned"),
    ],
    ids=["starting", "working", "in a finalizer", "repeated", "cleanup"],
)
def test_a_signal_interrupts_work_but_not_startup_or_cleanup(signal_number, steps, expected_output):
    process = run_program(signal_number, **steps)
    assert (process.returncode, process.stdout.split(), process.stderr) == (-signal_number, expected_output.split(), "")


def test_other_errors_in_finalizers_are_still_reported():
    process = run_program(signal.SIGINT, working="type('Broken', (), {'__del__': lambda _: 1 / 0})()")
    assert process.returncode == 0 and process.stdout.endswith("continued\n") and "ZeroDivisionError" in process.stderr


def test_a_signal_to_a_forked_child_keeps_the_temporary_paths_of_its_parent(tmp_path):
    code = (
        "import os, pathlib, signal\n"
        "from nrl_fast.runtime.signals import remove_on_exit\n"
        "with remove_on_exit(pathlib.Path('temporary')) as path:\n"
        "    path.touch()\n"
        "    if not os.fork(): signal.raise_signal(signal.SIGTERM)\n"
        "    print(os.waitstatus_to_exitcode(os.wait()[1]), path.exists())"
    )
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout == f"{-signal.SIGTERM} True\n" and not list(tmp_path.iterdir())
