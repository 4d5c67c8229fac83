"""The scikit-learn estimator protocol. It is not inherited, because importing scikit-learn is slower than most fits."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Self

import numpy as np

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.options import get_options

_CONTAINERS = ("default", "pandas", "polars")


class EstimatorMixin:
    """Parameters, tags and named output, for a dataclass whose fields are options."""

    embedding_: np.ndarray

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name. `deep` is ignored, as no parameter is an estimator."""
        return {name: getattr(self, name) for name in get_options(self)}

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name, and return self. Their values are validated by `fit`."""
        for name in parameters.keys() - get_options(self):
            raise InputError(f"{type(self).__name__} has no parameter {name!r}.")
        vars(self).update(parameters)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container of `transform` and `fit_transform`: "pandas" (indexed by id), "polars" or "default"."""
        if transform is not None:
            if transform not in _CONTAINERS:
                raise InputError(f"transform must be one of {', '.join(_CONTAINERS)}, not {transform!r}.")
            self._sklearn_output_config = {"transform": transform}  # the name under which `clone` copies it
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the output column names, such as mrnr0 and mrnr1. `input_features` is ignored."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{column}" for column in range(self._require_fitted().embedding_.shape[1])], object)

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = (f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults[name])
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float32"]),
            # A matrix holds edge weights, and a frame ids. Not `pairwise`: slicing a matrix changes its node ids.
            input_tags=InputTags(sparse=True, string=True, positive_only=True),
            non_deterministic=self.get_params()["n_jobs"] != 1,
        )

    def _require_fitted(self) -> Self:
        """Return self, or raise NotFittedError."""
        if not hasattr(self, "embedding_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} has no vectors yet: call fit first.")
        return self

    def _format_output(self, vectors: np.ndarray, ids: Sequence[str]) -> Any:
        """Return `vectors` in the container that `set_output` or scikit-learn's `set_config` selects."""
        global_output = (
            sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        )
        output = getattr(self, "_sklearn_output_config", {}).get("transform", global_output)
        if output == "default":
            return vectors
        library, names = import_module(output), self.get_feature_names_out().tolist()
        if output == "polars":
            return library.DataFrame(vectors, names, orient="row")
        return library.DataFrame(vectors, library.Index(ids, name="id"), names)


def is_random_source(random_state: Any) -> bool:
    return isinstance(random_state, np.random.RandomState | np.random.Generator)


def to_seed(random_state: Any) -> Any:
    """Draw a seed from a `RandomState` or `Generator`, advancing it as scikit-learn does. Return other values as is."""
    return int.from_bytes(random_state.bytes(4)) if is_random_source(random_state) else random_state
