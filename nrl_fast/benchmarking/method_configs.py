"""The methods and baselines that the suites compare."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nrl_fast.benchmarking.baselines import embed_smoothed_tf_idf
from nrl_fast.data.network import Network
from nrl_fast.evaluation.synthetic import planted_topics
from nrl_fast.models.methods import get_method_class


@dataclass(frozen=True)
class MethodConfig:
    label: str
    name: str  # one of METHODS, or "tf-idf"
    parameters: dict[str, Any] = field(default_factory=dict)

    def make_variant(self, label: str, **parameters: Any) -> MethodConfig:
        return MethodConfig(label, self.name, self.parameters | parameters)

    def embed(self, network: Network, seed: int, threads: int) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the embedding vectors and the selected hyperparameters."""
        parameters: dict[str, Any] = self.parameters | {"random_state": seed, "n_jobs": threads}
        if self.name == "tf-idf":
            return embed_smoothed_tf_idf(network, **parameters), {}
        model = get_method_class(self.name)(**parameters).fit(network)
        return model.embedding_, model.choices_

    def compile_kernels(self, threads: int) -> None:
        """Compile or load the kernels, so that timings exclude compilation."""
        config = self if self.name == "tf-idf" else self.make_variant(self.label, epochs=1)
        config.embed(planted_topics(200, topics=4)[0], 0, threads)


MRNR = MethodConfig("MRNR", "mrnr")
MRNR_FAST = MRNR.make_variant("MRNR, fast preset", preset="fast")
MRNR_PAPER = MRNR.make_variant("MRNR, paper preset", preset="paper")
DANRL = MethodConfig("DANRL", "danrl")
DANRL_PAPER = DANRL.make_variant("DANRL, paper preset", preset="paper")
DEEPWALK = MethodConfig("DeepWalk", "deepwalk")
CBOW = DEEPWALK.make_variant("DeepWalk, CBOW", objective="cbow")
NODE2VEC = DEEPWALK.make_variant("node2vec", p=0.5, q=2.0)
TEXT_ONLY = MethodConfig("Text alone", "tf-idf", {"hops": 0})
SMOOTHED = MethodConfig("Smoothed TF-IDF", "tf-idf")
ALL_METHODS = (MRNR, MRNR_FAST, MRNR_PAPER, DANRL, DANRL_PAPER, DEEPWALK, CBOW, NODE2VEC, TEXT_ONLY, SMOOTHED)
QUICK_RUN_MESSAGE = "A quick run gives DANRL's paper preset only one epoch."


def reduce_epochs_if_quick(method: MethodConfig, quick: bool) -> MethodConfig:
    return method.make_variant(method.label, epochs=1) if quick else method
