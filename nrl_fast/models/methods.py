"""The registry of the methods, and the loader of their model files."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from nrl_fast.runtime.limits import require_address_space

if TYPE_CHECKING:
    from nrl_fast.io.results.output import AnyPath
    from nrl_fast.models.base import Model

METHODS = {"mrnr": "MRNR", "danrl": "DANRL", "deepwalk": "DeepWalk", "recommender": "Recommender"}
PREDICTORS = {"classifier": "NodeClassifier", "regressor": "NodeRegressor"}  # they build on MRNR and on `tasks`


def get_method_class(name: str) -> type[Model]:
    require_address_space()
    if name in PREDICTORS:
        return getattr(import_module("nrl_fast.tasks.predictor.estimator"), PREDICTORS[name])
    return getattr(import_module(f"nrl_fast.models.{name}"), METHODS[name])


def load_model(path: AnyPath, *, encoder: AnyPath | None = None) -> Model:
    """Load a model of any method.

    Parameters
    ----------
    path : path
        A file that `save` wrote.
    encoder : path or str, optional
        The current location of the model's sentence encoder: a directory or a name on the hub. Its files must have
        the checksum that the model stores.
    """
    require_address_space()
    from nrl_fast.models.schema import read_model

    with read_model(path) as (method, parameters, state):
        model = get_method_class(method)(**parameters)._set_state(state)
    if encoder is None:
        return model
    # Outside the block, which would report an InputError as a damaged model file.
    return model._set_state(state.relocate_encoder(encoder)).set_params(encoder=os.fspath(encoder))
