"""Draws random walks and dispatches them to threads in short jobs, which update shared tables without locks.

That is Hogwild (Recht et al., 2011). The driver is independent of the objective that a job trains.
A batch of walks is an int32 array of shape (steps, walks), padded with NONE.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nrl_fast.kernels.sampling import NONE, AliasTables
from nrl_fast.kernels.tiles import LANES
from nrl_fast.kernels.walks import draw_walks
from nrl_fast.runtime.progress import create_progress_bar
from nrl_fast.runtime.threads import run_jobs

# Walk positions per job. A job must last milliseconds, so that the time for which it holds the GIL is negligible.
# Concurrent jobs apply updates in any order, so from a random initialisation only small jobs give reproducible vectors.
LARGE_JOB_SIZE, MEDIUM_JOB_SIZE, SMALL_JOB_SIZE = 160_000, 64_000, 16_000
# From a random initialisation the first updates determine the axes, so this fraction of the jobs runs in order.
_SERIAL_FRACTION = 0.02
_MIN_JOBS = 32  # the learning rate decreases only between jobs, so even a tiny graph needs many
_MAX_QUEUED_JOBS = 1024
_ROUND_COUNT = 8
_MAX_SEQUENCE_LENGTH = 200  # longer user-supplied sequences are split
_TRIAL_WALK_COUNT = 1024  # from which the mean walk length is estimated

type Job = Callable[[np.ndarray, np.float32, np.random.Generator], None]  # (walks, learning rate, rng)
type Schedule = Callable[[float], float]  # from the progress, in [0, 1], to the learning rate


@dataclass(frozen=True)
class RandomWalker:
    """Draws walks of up to `length` nodes, with node2vec's return parameter `p` and in-out parameter `q`."""

    neighbours: AliasTables
    length: int
    p: float = 1.0
    q: float = 1.0

    def __call__(self, start_nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return draw_walks(self.neighbours, start_nodes, self.length, rng, self.p, self.q)


def train_on_walks(
    job: Job,
    walker: RandomWalker,
    walks_per_node: int,
    schedule: Schedule,
    rng: np.random.Generator,
    verbose: bool,
    job_size: int,
    starts_at_random: bool,
    should_stop: Callable[[], bool] | None = None,
) -> None:
    """Run `job` on newly drawn walks, in batches of at most about `job_size` positions.

    If dead ends truncate the walks, `walks_per_node` is multiplied by round(`walker.length` / mean length). Otherwise
    a citation graph would get very few updates. `starts_at_random` says that the tables do. `should_stop` is called
    after each of `_ROUND_COUNT` rounds, and ends the training early.
    """
    node_count = len(walker.neighbours.indptr) - 1
    trial_walks = walker(rng.integers(node_count, size=_TRIAL_WALK_COUNT), rng)
    repeat_count = round(walker.length * _TRIAL_WALK_COUNT / np.count_nonzero(trial_walks != NONE))
    walk_count = walks_per_node * node_count * repeat_count
    walks_per_job = LANES * max(1, min(job_size * repeat_count // walker.length, walk_count // _MIN_JOBS) // LANES)
    node_order, seed = rng.permutation(node_count).astype(np.int32), int(rng.integers(2**63))

    def run_job(first_walk: int) -> int:
        start_nodes = node_order.take(np.arange(first_walk, min(first_walk + walks_per_job, walk_count)) % node_count)
        job_rng = np.random.default_rng([seed, first_walk])
        for walks in _group_by_length(walker(start_nodes, job_rng)):
            job(walks, np.float32(schedule(first_walk / walk_count)), job_rng)
        return len(start_nodes)

    _run_with_progress(run_job, range(0, walk_count, walks_per_job), walk_count, verbose, starts_at_random, should_stop)


def train_on_sequences(
    job: Job,
    steps: np.ndarray,
    offsets: np.ndarray,
    pass_count: int,
    schedule: Schedule,
    rng: np.random.Generator,
    verbose: bool,
    job_size: int,
) -> None:
    """Run `job` `pass_count` times on user-supplied sequences. Sequence i is `steps[offsets[i] : offsets[i + 1]]`."""
    split_offsets = np.union1d(offsets, _find_split_offsets(offsets))
    starts, lengths = split_offsets[:-1], np.diff(split_offsets)
    # A batch is padded to its longest sequence, so batches are formed by length, and then run in random order.
    order = np.lexsort((rng.random(len(lengths)), lengths))
    positions_per_job = min(job_size, len(steps) // _MIN_JOBS + 1)
    batch_of_lane_group = np.cumsum(LANES * lengths[order[::LANES]]) // positions_per_job
    batches = np.split(order, LANES * (np.flatnonzero(np.diff(batch_of_lane_group)) + 1))
    queue = [batches[index] for _ in range(pass_count) for index in rng.permutation(len(batches))]
    seed = int(rng.integers(2**63))

    def run_job(index: int) -> int:
        batch = queue[index]
        positions = np.arange(lengths[batch].max())[:, None]
        walks = np.where(positions < lengths[batch], steps.take(starts[batch] + positions, mode="clip"), NONE)
        job(_pad_to_lanes(walks), np.float32(schedule(index / len(queue))), np.random.default_rng([seed, index]))
        return 1

    _run_with_progress(run_job, range(len(queue)), len(queue), verbose, starts_at_random=True)


def _group_by_length(walks: np.ndarray) -> Iterator[np.ndarray]:
    """Yield batches whose walk lengths are within a factor of 2, because a batch's cost depends on its longest walk."""
    if walks[-1].min() != NONE:
        yield _pad_to_lanes(walks)
        return
    lengths = np.count_nonzero(walks != NONE, axis=0)
    while max_length := lengths.max():
        indices = np.flatnonzero(2 * lengths > max_length)
        yield _pad_to_lanes(walks[:max_length].take(indices, axis=1))
        lengths[indices] = 0


def _pad_to_lanes(walks: np.ndarray) -> np.ndarray:
    """Append empty walks until the number of walks is a multiple of `LANES`."""
    padding = -walks.shape[1] % LANES
    return np.ascontiguousarray(
        np.pad(walks, [(0, 0), (0, padding)], constant_values=NONE) if padding else walks, np.int32
    )


def _find_split_offsets(offsets: np.ndarray) -> np.ndarray:
    """Return the offsets at which to split long sequences, so that even one sequence uses all lanes and threads."""
    long_sequences = np.flatnonzero(np.diff(offsets) > _MAX_SEQUENCE_LENGTH)
    return np.concatenate(
        [
            offsets[:1],
            *(np.arange(offsets[index], offsets[index + 1], _MAX_SEQUENCE_LENGTH) for index in long_sequences),
        ]
    )


def _run_with_progress(
    run_job: Callable[[int], int],
    jobs: range,
    total: int,
    verbose: bool,
    starts_at_random: bool,
    should_stop: Callable[[], bool] | None = None,
) -> None:
    """Call `run_job` on `jobs` in parallel, as `train_on_walks` describes. Each result advances a bar to `total`."""
    serial_count = int(_SERIAL_FRACTION * len(jobs)) if starts_at_random else 0
    round_size = max(1, len(jobs) // _ROUND_COUNT) if should_stop else _MAX_QUEUED_JOBS
    with create_progress_bar(total, "Training", verbose) as bar:
        for job in jobs[:serial_count]:
            bar.update(run_job(job))
        for start in range(serial_count, len(jobs), round_size):
            for count in run_jobs(run_job, jobs[start : start + round_size]):
                bar.update(count)
            if should_stop and should_stop():
                break
