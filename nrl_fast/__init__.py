"""One vector per node, for networks whose nodes carry text or attributes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nrl_fast.data.embedding import Embedding
    from nrl_fast.data.network import Network
    from nrl_fast.models.danrl import DANRL
    from nrl_fast.models.deepwalk import DeepWalk
    from nrl_fast.models.methods import load_model
    from nrl_fast.models.mrnr import MRNR
    from nrl_fast.models.recommender.estimator import Recommender
    from nrl_fast.runtime.errors import InputError
    from nrl_fast.tasks.predictor.estimator import NodeClassifier, NodeRegressor
    from nrl_fast.tasks.transformer import NodeVectors

__version__ = "0.1.0"
__all__ = [
    "DANRL",
    "MRNR",
    "DeepWalk",
    "Embedding",
    "InputError",
    "Network",
    "NodeClassifier",
    "NodeRegressor",
    "NodeVectors",
    "Recommender",
    "load_model",
]

_MODULE_BY_NAME = {
    "DANRL": "models.danrl",
    "DeepWalk": "models.deepwalk",
    "Embedding": "data.embedding",
    "InputError": "runtime.errors",
    "MRNR": "models.mrnr",
    "Network": "data.network",
    "NodeClassifier": "tasks.predictor.estimator",
    "NodeRegressor": "tasks.predictor.estimator",
    "NodeVectors": "tasks.transformer",
    "Recommender": "models.recommender",
    "load_model": "models.methods",
}


def __getattr__(name: str) -> Any:
    """Import a public name lazily, so that `nrl-fast --help` does not load numba."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULE_BY_NAME[name].startswith(("models.", "tasks.predictor.")):
        from nrl_fast.runtime.limits import require_address_space

        require_address_space()
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
