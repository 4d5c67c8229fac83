"""The benchmarked methods, from nrl-fast and from peer packages. Each run uses a separate process."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import runners
from venvs import ensure_interpreter, list_packages
from workloads import Workload

from nrl_fast import Embedding
from nrl_fast.benchmarking import method_configs
from nrl_fast.benchmarking.result_cache import Record, hash_bytes
from nrl_fast.benchmarking.suites.speed import build_train_command
from nrl_fast.benchmarking.timing import NRL_FAST, MeasurementError, time_command
from nrl_fast.runtime.version import compute_source_checksum

THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")]
WARM_UP_NODES = 300


@dataclass(frozen=True)
class Job:
    workload: Workload
    threads: int
    seed: int = 0
    timeout: float = float("inf")

    @property
    def output(self) -> Path:
        return self.workload.scratch_directory / "vectors.npy"

    def time_command(self, command: list, **variables: str) -> Record:
        return time_command(command, self.timeout, dict.fromkeys(THREAD_VARIABLES, str(self.threads)) | variables)


@dataclass(frozen=True, eq=False)
class Contender:
    label: str
    environment: str | None = field(default=None, kw_only=True)  # None means the current environment

    def run(self, job: Job) -> tuple[Record, Embedding | None]:
        """Return a record with `seconds` and `peak_mb`, and the embedding if the contender produces one."""
        raise NotImplementedError

    def get_cache_key(self) -> Record:
        """Return the fields that a cached result must match to be reused."""
        if self.environment is None:
            return {"method": self.label, "source": compute_source_checksum()}
        return {"method": self.label, "packages": list_packages(self.environment)}


@dataclass(frozen=True, eq=False)
class RunnerCall(Contender):
    """A function of runners.py, which times only the training call. Peak memory covers the whole process."""

    runner: str
    settings: dict = field(default_factory=dict)
    input_formats: tuple[str, ...] = ()  # the files that `Workload.prepare_files` must write
    walks_per_node: int = runners.WALKS_PER_NODE  # used only by runners that read walks from disk

    @property
    def uses_attributes(self) -> bool:
        has_text_input = bool({"tf_idf", "counts"} & set(self.input_formats)) or self.runner == "smoothed_tf_idf"
        return has_text_input or self.settings.get("method") in ("mrnr", "danrl")

    @property
    def is_ours(self) -> bool:
        return self.runner == "nrl_fast"

    def get_cache_key(self) -> Record:
        runners_digest = hash_bytes(Path(runners.__file__).read_bytes())
        return super().get_cache_key() | {
            "settings": self.settings,
            "walks": self.walks_per_node,
            "runners": runners_digest,
        }

    def run(self, job: Job) -> tuple[Record, Embedding | None]:
        warm_up = Workload(str(WARM_UP_NODES), job.workload.scratch_directory / "warm-up")
        arguments = [
            self.settings,
            *(
                workload.prepare_files(self.input_formats, self.walks_per_node, job.seed)
                for workload in (warm_up, job.workload)
            ),
        ]
        python = ensure_interpreter(self.environment) if self.environment else sys.executable
        if self.runner == "nrl_fast":  # compiling here keeps the compiler out of the peak memory
            parameters = dict(self.settings)
            method_configs.MethodConfig(self.label, parameters.pop("method"), parameters).compile_kernels(job.threads)
        job.output.unlink(missing_ok=True)
        usage = job.time_command([python, runners.__file__, self.runner, *map(json.dumps, arguments), job.output])
        usage["seconds"] = float(job.output.with_suffix(".seconds").read_text())
        if not job.output.exists():
            return usage, None
        vectors = np.load(job.output)
        if not np.isfinite(vectors).all():
            raise MeasurementError("its vectors are not finite")
        return usage, Embedding(job.workload.network.ids, vectors)


def make_fit_contender(method: method_configs.MethodConfig) -> RunnerCall:
    return RunnerCall(method.label, "nrl_fast", {"method": method.name, **method.parameters})


@dataclass(frozen=True, eq=False)
class TrainCommand(Contender):
    """The `nrl-fast METHOD train` command, timed from interpreter start until the output is written."""

    method: method_configs.MethodConfig
    cold_cache: bool = False  # run with an empty kernel cache
    flags: tuple[str, ...] = ()
    reports_stages: bool = False  # adds the report of stages.py

    def run(self, job: Job) -> tuple[Record, Embedding]:
        self.method.compile_kernels(job.threads)
        command = build_train_command(self.method, job.workload.directory, job.output, job.threads, job.seed)
        report = job.output.with_suffix(".stages")
        if self.reports_stages:
            command[: len(NRL_FAST)] = sys.executable, Path(__file__).with_name("stages.py"), report
        with TemporaryDirectory() as empty_directory:
            usage = job.time_command(
                [*command, *self.flags], **({"NUMBA_CACHE_DIR": empty_directory} if self.cold_cache else {})
            )
        usage |= json.loads(report.read_text()) if self.reports_stages else {}
        return usage, Embedding.load(job.output)


class PecanPyCommand(Contender):
    def run(self, job: Job) -> tuple[Record, Embedding]:
        files, output = job.workload.prepare_files(("pairs",), 0, job.seed), job.output.with_suffix(".npz")
        options = {
            "input": files["pairs"],
            "output": output,
            "mode": "FirstOrderUnweighted",  # its fastest mode
            "dimensions": runners.DIMENSION,
            "num-walks": runners.WALKS_PER_NODE,
            "walk-length": runners.WALK_LENGTH,
            "window-size": runners.WINDOW,
            "workers": job.threads,
        }
        usage = job.time_command(
            [ensure_interpreter("pecanpy").with_name("pecanpy"), *(f"--{k}={v}" for k, v in options.items())]
        )
        with np.load(output) as saved:
            return usage, Embedding(
                job.workload.network.ids, runners.reorder_by_node_index(saved["IDs"], saved["data"], files)
            )


@dataclass(frozen=True, eq=False)
class ShortCommand(Contender):
    command: tuple[str, ...]

    def run(self, job: Job) -> tuple[Record, None]:
        return job.time_command(list(self.command)), None


class SimilarCommand(Contender):
    def run(self, job: Job) -> tuple[Record, None]:
        path, ids = job.workload.scratch_directory / "searched.npy", job.workload.network.ids
        if not path.exists():
            Embedding(ids, method_configs.MRNR.embed(job.workload.network, 0, job.threads)[0]).save(path)
        return job.time_command([*NRL_FAST, "similar", path, ids[0]]), None


def _make_peer(label: str, environment: str, *input_formats: str, **settings: object) -> RunnerCall:
    return RunnerCall(label, environment, settings, input_formats, environment=environment)


def _make_karateclub_peer(model: str, *input_formats: str, **settings: object) -> RunnerCall:
    return _make_peer(
        f"karateclub {model.removeprefix('FirstOrder')}",
        "karateclub",
        "adjacency",
        *input_formats,
        model=model,
        **settings,
    )


def _make_autoencoder_peer(model: str) -> RunnerCall:
    """Return a PyG graph autoencoder with the hyperparameters of Kipf and Welling (2016)."""
    return _make_peer(f"PyG {model}", "pyg", "adjacency", "counts", model=model, hidden=32, out=16, epochs=200)


# The learning rate is from the LINE paper; the epoch count is enough to converge.
_LINE_SETTINGS = {"learning_rate": 0.025, "epochs": 1000, "learning_rate_decay": 0.995}

OURS = {
    "mrnr": make_fit_contender(method_configs.MRNR),
    "mrnr-fast": make_fit_contender(method_configs.MRNR_FAST),
    "mrnr-untrained": make_fit_contender(method_configs.MRNR.make_variant("MRNR, untrained", epochs=0)),
    "danrl": make_fit_contender(method_configs.DANRL),
    "cbow": make_fit_contender(method_configs.CBOW),
    "skip-gram": make_fit_contender(method_configs.DEEPWALK.make_variant("DeepWalk, skip-gram")),
    "node2vec": make_fit_contender(method_configs.NODE2VEC),
}

# All random-walk methods use the constants in runners.py. Other methods use their package's defaults, except for the
# settings here.
PEERS = {
    "tf-idf": RunnerCall(method_configs.SMOOTHED.label, "smoothed_tf_idf"),
    "gensim-cbow": _make_peer("gensim CBOW", "gensim", "walks", sg=0, alpha=0.05),
    "gensim-skip-gram": _make_peer("gensim skip-gram", "gensim", "walks", sg=1, alpha=0.025),
    "grape-cbow": _make_peer("GRAPE CBOW", "grape", "pairs", model="CBOW", learning_rate=0.01),
    "grape-skip-gram": _make_peer("GRAPE skip-gram", "grape", "pairs", model="SkipGram", learning_rate=0.01),
    "grape-node2vec": _make_peer(
        "GRAPE node2vec", "grape", "pairs", model="SkipGram", learning_rate=0.01, return_weight=2.0, explore_weight=0.5
    ),
    "pecanpy": _make_peer("PecanPy", "pecanpy", "pairs"),
    "fastnode2vec": _make_peer("fastnode2vec", "fastnode2vec", "pairs"),
    "pycleora": _make_peer("pycleora", "pycleora", "pairs"),
    # Cleora's manual recommends 2 to 4 iterations. The default, 40 with whitening, erases the text signal.
    "pycleora-text": _make_peer("pycleora, with text", "pycleora", "pairs", "tf_idf", num_iterations=4, whiten=False),
    "asne": _make_karateclub_peer("ASNE", "tf_idf", dimensions=100),
    "netmf": _make_karateclub_peer("NetMF", dimensions=100),
    "grarep": _make_karateclub_peer("GraRep", dimensions=33, order=3),  # higher powers of the graph are nearly dense
    "line": RunnerCall("GRAPE LINE", "grape_line", _LINE_SETTINGS, ("pairs",), environment="grape"),
    "gae": _make_autoencoder_peer("GAE"),
    "vgae": _make_autoencoder_peer("VGAE"),
}
# The loss and learning rate are from BigGraph's FB15k example. Its default loss barely learns in 10 epochs.
BIGGRAPH = _make_peer(
    "PyTorch-BigGraph", "biggraph", "pairs", partitions=4, epochs=10, lr=0.1, comparator="dot", loss_fn="softmax"
)
