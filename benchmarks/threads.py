"""End-to-end command times on 1 to 16 threads, and the serial fraction of their work.

python benchmarks/threads.py 1000000
"""

from functools import partial
from pathlib import Path

from contenders import Job, TrainCommand
from scoring import create_parser, measure_cached, run_script
from workloads import Workload

from nrl_fast.benchmarking import method_configs
from nrl_fast.benchmarking.result_cache import ResultCache
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table, format_significant
from nrl_fast.runtime.threads import count_usable_cores

METHODS = {"mrnr": method_configs.MRNR, "danrl": method_configs.DANRL, "deepwalk": method_configs.DEEPWALK}
INTRODUCTION = (
    "The serial share is the calling thread's part of all processor time. The Karp-Flatt fraction is the serial share "
    "that would explain the speed-up, so it counts waiting for memory, the disk and the interpreter's lock too."
)


def run_benchmark(options, scratch_directory: Path) -> str:
    workload, thread_counts = (
        Workload(options.data, scratch_directory),
        [count for count in (1, 2, 4, 8, 16) if count <= count_usable_cores()],
    )
    journal, rows = ResultCache(options.output, "threads", thread_counts[-1], options.resume), []
    for name in options.methods:
        command = TrainCommand(f"`{name} train`", METHODS[name], reports_stages=True)
        runs = {
            n: measure_cached(journal, command, Job(workload, n), lambda job, c=command: c.run(job)[0])
            for n in thread_counts
        }
        for count, run in runs.items():
            if "failure" in run:
                return journal.write_reports([f"{command.label} on {count} threads: {run['failure']}."])
            speedup, serial_fraction = (
                runs[1]["seconds"] / run["seconds"],
                run["serial_seconds"] / run["processor_seconds"],
            )
            fractions = (
                [f"{serial_fraction:.1%}", f"{(count / speedup - 1) / (count - 1):.1%}"]
                if count > 1
                else [EMPTY_CELL] * 2
            )
            rows.append([command.label, str(count), format_significant(run["seconds"]), f"{speedup:.2f}", *fractions])
    header = ["Command", "Threads", "Seconds", "Speed-up", "Serial share", "Karp-Flatt"]
    return journal.write_reports(
        [f"## Threads, on {workload.name}", INTRODUCTION, format_markdown_table(header, rows, left_column_count=1)]
    )


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("data", help="nodes to generate, a data set, or a directory of plain files")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["mrnr", "danrl"], help="default: mrnr danrl")
    parser.add_argument("--resume", action="store_true", help="reuse the runs completed by an earlier call")
    run_script(partial(run_benchmark, parser.parse_args()))
