import subprocess
import sys
import threading

import pytest

from nrl_fast.runtime.threads import open_thread_pool, run_all_jobs


def test_jobs_run_concurrently_and_results_keep_their_order():
    barrier = threading.Barrier(3, timeout=30)

    def compute_square(number):
        if number < 3:
            barrier.wait()
        return number**2

    with open_thread_pool(3):
        assert run_all_jobs(compute_square, range(500)) == [number**2 for number in range(500)]


def test_an_error_propagates_and_cancels_pending_jobs():
    started = []

    def compute_reciprocal(number):
        started.append(number)
        return 1 / number

    with open_thread_pool(2), pytest.raises(ZeroDivisionError):
        run_all_jobs(compute_reciprocal, range(1_000_000))
    assert len(started) < 1_000_000


def test_nested_jobs_run_serially_when_threads_inherit_context():
    program = """
import threading
from nrl_fast.runtime.threads import run_all_jobs, open_thread_pool
def is_run_on_calling_thread(_):
    return set(run_all_jobs(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}
with open_thread_pool(2):
    assert all(run_all_jobs(is_run_on_calling_thread, range(4)))
"""
    subprocess.run([sys.executable, "-X", "thread_inherit_context=1", "-c", program], check=True, timeout=60)
