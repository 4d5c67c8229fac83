"""Node vectors as a step of a scikit-learn pipeline."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from nrl_fast.data.digest import compute_digest
from nrl_fast.data.fingerprints import check_label_leakage
from nrl_fast.data.ids import canonicalize_ids
from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.models.base import Model
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.paths import expand_user_path
from nrl_fast.tasks.labels import flatten_labels

MAX_CHECKED_OUTPUTS = 64  # columns of a 2-dimensional y that are each compared with the features
MAX_CACHED_BYTES = 1 << 29  # of the vectors of all cached models; the most recent model is kept whatever its size


class _ModelCache:
    """The models fitted on one network, by class and parameters, from least to most recently used."""

    def __init__(self) -> None:
        self.network_digest = b""
        self.models: dict[tuple[type, bytes], Model] = {}
        self.consumed: tuple[Iterator[Any], Network] | None = None  # an iterator of edges, and its network

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the most recent model, so that a saved pipeline does not hold a whole parameter grid."""
        return vars(self) | {"consumed": None, "models": dict(list(self.models.items())[-1:])}

    def read_network(self, model: Model, source: Any) -> Network:
        """Return the current content of `source`. An iterator can be read only once, so its network is kept."""
        if self.consumed is not None and self.consumed[0] is source:
            return self.consumed[1]
        network = model._read_network(source)
        self.consumed = (source, network) if isinstance(source, Iterator) else None
        return network

    def get_or_fit(self, model: Model, network: Network) -> Model:
        if (digest := compute_digest(network)) != self.network_digest:
            self.network_digest, self.models = digest, {}
        parameters = model.get_params()
        key = type(model), compute_digest([parameters, _get_encoder_file_stats(parameters.get("encoder"))])
        fitted = self.models.pop(key, None) or clone(model).fit(network)
        cached = [*self.models.items(), (key, fitted)]
        while len(cached) > 1 and sum(entry.embedding_.nbytes for _, entry in cached) > MAX_CACHED_BYTES:
            del cached[0]
        self.models = dict(cached)
        return fitted


def _get_encoder_file_stats(encoder: Any) -> list[tuple[Path, int, int]]:
    """Return the path, size and modification time of each file, if `encoder` is a local directory."""
    files = sorted(filter(Path.is_file, expand_user_path(encoder).rglob("*"))) if encoder else []
    return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


class NodeVectors(TransformerMixin, BaseEstimator):
    """Transform node ids into their L2-normalised vectors.

    `fit` trains a copy of `model` on the whole `network`, regardless of the ids in X, and never on `y`. Clones share
    the network and the fitted models, so cross-validation trains once for each setting of the model. Every `fit` reads
    the network again, and retrains if its content has changed.

    Parameters
    ----------
    model : MRNR, DANRL or DeepWalk
        The estimator to clone and fit.
    network : Network, or any other input of the model's `fit`

    Attributes
    ----------
    model_ : MRNR, DANRL or DeepWalk
        The fitted copy of `model`.

    Examples
    --------
    Classify the nodes of two cliques that one edge joins:

    >>> from itertools import combinations
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.svm import LinearSVC
    >>> from nrl_fast import MRNR, NodeVectors
    >>> ids, labels = list("abcdefuvwxyz"), [0] * 6 + [1] * 6
    >>> edges = [*combinations(ids[:6], 2), *combinations(ids[6:], 2), ("a", "z")]
    >>> node_vectors = NodeVectors(MRNR(n_components=8, random_state=0, n_jobs=1), edges)
    >>> node_vectors.fit_transform(["a", "b"]).shape
    (2, 8)
    >>> cross_val_score(make_pipeline(node_vectors, LinearSVC()), ids, labels, cv=3).tolist()
    [1.0, 1.0, 1.0]
    """

    def __init__(self, model: Model, network: Any) -> None:
        self.model, self.network = model, network

    @cached_property
    def _cache(self) -> _ModelCache:
        return _ModelCache()

    def __sklearn_clone__(self) -> Self:
        cloned = type(self)(clone(self.model), self.network)
        cloned._cache = self._cache
        cloned._sklearn_output_config = dict(getattr(self, "_sklearn_output_config", {}))
        return cloned

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Fit a copy of `model` on `network`, or reuse a cached one.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1), optional
            Node ids.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
            The targets of X. They are only checked for label leakage: an InputError is raised if they were an input
            of training.
        """
        self.model_ = self._cache.get_or_fit(self.model, self._cache.read_network(self.model, self.network))
        embedding = self.model_.to_embedding()
        if X is not None and y is not None:
            for labels in _split_targets(_parse_ids(X), y):
                check_label_leakage(embedding, labels)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the L2-normalised vectors of the nodes in X.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            Node ids.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        check_is_fitted(self)
        return normalize_rows_inplace(self.model_.to_embedding()[_parse_ids(X)])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.get_feature_names_out()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.transformer_tags.preserves_dtype = []
        tags.non_deterministic = self.model.__sklearn_tags__().non_deterministic
        return tags


def _split_targets(ids: list[str], y: Any) -> Iterator[Labels]:
    """Yield the labels of each output of `y`, and for a 0/1 matrix also the names of the columns that hold 1."""
    targets = y.toarray() if sp.issparse(y) else np.asarray(y) if hasattr(y, "__array__") else np.asarray(y, object)
    if len(targets) != len(ids):
        raise InputError(f"X has {len(ids):,} ids, but y has {len(targets):,} rows.")
    outputs = [targets] if targets.ndim == 1 else list(targets.T[:MAX_CHECKED_OUTPUTS])
    if len(outputs) > 1 and ((targets == 0) | (targets == 1)).all():
        names = np.array(list(getattr(y, "columns", range(targets.shape[1]))), object)
        outputs.append([names[row == 1] for row in targets])
    elif 1 < len(outputs) < MAX_CHECKED_OUTPUTS:  # lists of labels that happen to have equal lengths
        outputs.append(targets)
    for output in outputs:
        nodes, values = flatten_labels(zip(ids, output, strict=True))
        if any(values):
            yield Labels(list(compress(nodes, values)), list(filter(None, values)))


def _parse_ids(X: Any) -> list[str]:
    ids = np.asarray(X) if hasattr(X, "__array__") else np.asarray(X, object)
    if ids.ndim not in (1, 2) or ids.size != len(ids):
        raise InputError(f"X must be a list or one column of node ids, not of shape {ids.shape}.")
    return canonicalize_ids(ids.ravel())
