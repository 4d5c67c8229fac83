"""Run a `train` command and write the cost of its stages: `stages.py OUT.json mrnr train ...`.

The report has the CPU time of the calling thread (the serial work) and of all threads, and this process's peak memory.
On a cluster it also has the workers' CPU time and peaks, the balance of the graph's partitions, and each stage's
seconds, steps, tasks and bytes. A step is a set of tasks for which the calling process waits.
"""

import json
import resource
import sys
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from nrl_fast.cli import main

# Function name to stage. The outermost of these functions on the call stack determines the stage.
STAGES = {
    "read_network": "Reading and numbering ids",
    "_fit_distributed": "Vocabulary",
    "select_hyperparameters": "Hyperparameter selection",
    "build_initial_views": "Subspaces and diffusion",
    "build_filtered_views": "Subspaces and diffusion",
    "compute_structure_channel": "Structure",
    "_train_coarse_structure": "Structure",
    "assign_to_landmarks": "Coarsening",
    "train_views": "Training",
    "train_coarse_views": "Training",
    "train_partitions": "Training",
    "build_default_setup": "Training",
    "_build_sampler": "Training",
}
DEFAULT_STAGE = "Fusion and writing"
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure_peak_bytes():
    """Return this process's peak resident size. On Linux, `ru_maxrss` would include that of its parent at the start."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def measure_worker(dask_worker):
    return {
        "sent": dask_worker.transfer_outgoing_bytes_total,
        "spilled": getattr(dask_worker.data, "cumulative_metrics", {}).get(("disk-write", "bytes"), 0),
        "tasks": dask_worker.state.executed_count,
        "processor_seconds": time.process_time(),
        "peak": measure_peak_bytes(),
    }


def load_worker_libraries():
    """Load what the tasks need, so that a worker's memory beyond its libraries is known."""
    import numpy as np
    import scipy.sparse as sp

    import nrl_fast.models.mrnr  # noqa: F401
    from nrl_fast.linalg.products import multiply

    multiply(sp.eye_array(16, dtype=np.float32, format="csr"), np.ones((16, 16), np.float32))
    return measure_peak_bytes(), time.process_time()


class ClusterRecorder:
    """Wraps the functions through which every step, scratch file and tiled product passes."""

    def __init__(self) -> None:
        from nrl_fast.linalg import tiled_products
        from nrl_fast.runtime.cluster.scratch import ScratchDirectory
        from nrl_fast.runtime.cluster.tasks import TaskRunner

        self.stages: dict[str, Counter] = defaultdict(Counter)
        self.workers_by_stage: dict[str, set[str]] = defaultdict(set)
        self.workers, self.startup, self.pending = {}, {}, Counter()
        self.previous_time, self.previous_processor_time, self.imbalance = time.perf_counter(), 0.0, 1.0
        self.wrap(TaskRunner, "wait_for_futures", self.record_step)
        self.wrap(TaskRunner, "make_task", self.record_startup)  # the first call precedes the first task
        self.wrap(ScratchDirectory, "open", lambda array, *_: self.pending.update(written=array.nbytes))
        self.wrap(tiled_products, "list_partitions", self.record_partitions)
        for name in ("accumulate_tiled_product", "compute_tiled_dots"):
            self.wrap(sys.modules["nrl_fast.linalg.products"], name, self.record_product)

    @staticmethod
    def wrap(owner, name, record) -> None:
        function = getattr(owner, name)

        def call_and_record(*arguments):
            record(result := function(*arguments), *arguments)
            return result

        setattr(owner, name, call_and_record)

    def record_startup(self, _, cluster, *__) -> None:
        if not self.startup:
            self.startup = cluster.client.run(load_worker_libraries)
            self.workers, self.previous_time = cluster.client.run(measure_worker), time.perf_counter()

    def record_partitions(self, partitions, _, graph, *__) -> None:
        self.partition_count = len(partitions)
        for sizes in (
            [stop - start for start, stop in partitions],
            [graph.indptr[b] - graph.indptr[a] for a, b in partitions],
        ):
            self.imbalance = max(self.imbalance, float(max(sizes)) * len(sizes) / max(float(sum(map(int, sizes))), 1))

    def record_product(self, _, __, graph, table, *___) -> None:
        """Count what the tasks read if no page is cached: each the whole dense matrix, and together the graph."""
        graph_bytes = graph.data.nbytes + graph.indices.nbytes + graph.indptr.nbytes
        self.stages[find_stage()].update(products=1, read=self.partition_count * table.nbytes + graph_bytes)

    def record_step(self, _, cluster, futures) -> None:
        name, workers = find_stage(), cluster.client.run(measure_worker)
        stage = self.stages[name]
        for address, totals in workers.items():
            change = Counter(totals) - Counter(self.workers.get(address, {}))
            stage.update({key: change[key] for key in ("sent", "spilled", "tasks", "processor_seconds")})
            self.workers_by_stage[name].update([address] if change["tasks"] else [])
        now, processor_time = time.perf_counter(), time.process_time()
        stage.update(self.pending, steps=1, seconds=now - self.previous_time)
        stage.update(caller_seconds=processor_time - self.previous_processor_time)
        stage["workers"], stage["caller_peak"] = len(self.workers_by_stage[name]), measure_peak_bytes()
        self.workers |= workers
        self.pending, self.previous_time, self.previous_processor_time = Counter(), now, processor_time

    def build_report(self) -> dict:
        libraries, startup_seconds = zip(*self.startup.values(), strict=True) if self.startup else ([0], [0])
        return {
            "stages": self.stages,
            "worker_seconds": sum(each["processor_seconds"] for each in self.workers.values()),
            "worker_startup_seconds": sum(startup_seconds),
            "worker_peak": max((each["peak"] for each in self.workers.values()), default=0),
            "worker_libraries": max(libraries),
            "imbalance": self.imbalance,
        }


def find_stage() -> str:
    return next((STAGES[frame.name] for frame in traceback.extract_stack() if frame.name in STAGES), DEFAULT_STAGE)


if __name__ == "__main__":
    report, *arguments = sys.argv[1:]
    recorder = None
    if {"--memory", "--scheduler"} & set(arguments):
        import nrl_fast.linalg.products  # noqa: F401

        recorder = ClusterRecorder()
    try:
        main(arguments)
    finally:
        times = {"serial_seconds": time.thread_time(), "processor_seconds": time.process_time()}
        cluster_report = recorder.build_report() if recorder else {"stages": {}}
        Path(report).write_text(json.dumps(times | {"caller_peak": measure_peak_bytes()} | cluster_report))
