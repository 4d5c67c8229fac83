"""Gradient-boosted trees that correct the linear blend of the base models.

Each booster scores pairs of a node and a class. With few classes, each has its own booster. With many, one booster is
shared by the classes that the blend ranks highest for each node, so that its cost does not grow with their number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import lightgbm
import numpy as np
from scipy.special import log_expit, log_softmax

from nrl_fast.runtime.threads import run_all_jobs
from nrl_fast.tasks.calibration import Task
from nrl_fast.tasks.predictor.base_models import BaseOutputs

_FEW_CLASSES = 6
_MAX_SEPARATE_CLASSES, _MAX_SEPARATE_PAIRS = 24, 60_000  # for a booster each, if the classes are more than a few
_CANDIDATE_COUNT = 3
_BOOSTER_OVERHEAD_ROWS = 1500  # finding a tree's splits takes as long as visiting this many rows
_MIN_ROWS, _MAX_PAIRS = 100, 100_000
_MIN_HELD_OUT_ROWS = 4000  # further folds are not held out
_MIN_ROUNDS, _MAX_ROUNDS, _EARLY_STOPPING_ROUNDS = 60, 600, 25
_MAX_LOGIT = 12.0


class TreeInput(NamedTuple):
    columns: np.ndarray  # label-free
    outputs: BaseOutputs
    blend: np.ndarray  # (nodes, classes): the scores of the linear blend

    def take(self, indices: np.ndarray) -> TreeInput:
        return TreeInput(self.columns[indices], self.outputs.take(indices), self.blend[indices])


class _Pairs(NamedTuple):
    nodes: np.ndarray
    classes: np.ndarray

    def build_features(self, data: TreeInput, offsets: np.ndarray) -> np.ndarray:
        """Return the node's label-free columns, then the base models' scores for the class, then other columns."""
        competitors = offsets if 2 < offsets.shape[1] <= _FEW_CLASSES else offsets.max(axis=1, keepdims=True)
        scores = data.outputs.scores[:, self.nodes, self.classes].T
        others = [data.outputs.support[self.nodes], competitors[self.nodes], offsets[self], self.classes]
        return np.column_stack([data.columns[self.nodes], scores, *(each.astype(np.float32) for each in others)])


def _compute_offsets(blend: np.ndarray, task: Task) -> np.ndarray:
    """Return the one-vs-rest logits or the values of `blend`, from which boosting starts."""
    if task != "classification":
        return blend.copy()
    log_probabilities = log_softmax(blend.astype(np.float64), axis=1).clip(None, -1e-9)
    return (log_probabilities - np.log(-np.expm1(log_probabilities))).clip(-_MAX_LOGIT, _MAX_LOGIT).astype(np.float32)


def _list_pairs(offsets: np.ndarray, task: Task, is_shared: bool) -> list[_Pairs]:
    """Return the pairs of each booster."""
    nodes, class_count = np.arange(len(offsets)), offsets.shape[1]
    if is_shared:
        classes = np.argpartition(-offsets, _CANDIDATE_COUNT, axis=1)[:, :_CANDIDATE_COUNT]
        return [_Pairs(nodes.repeat(_CANDIDATE_COUNT), classes.ravel())]
    first_class = int(class_count == 2 and task == "classification")
    return [_Pairs(nodes, np.full(len(nodes), index)) for index in range(first_class, class_count)]


def _convert_to_scores(logits: np.ndarray, task: Task) -> np.ndarray:
    if task != "classification":
        return logits
    return log_expit(np.column_stack([-logits[:, 1], logits[:, 1]]) if logits.shape[1] == 2 else logits)


@dataclass(frozen=True)
class Trees:
    models: list[str]  # in LightGBM's text format
    task: Task
    is_shared: bool  # whether one booster serves all classes

    @cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_str=model) for model in self.models]

    def compute_scores(self, data: TreeInput) -> np.ndarray:
        offsets = _compute_offsets(data.blend, self.task)
        logits = offsets.copy()
        for booster, pairs in zip(self._boosters, _list_pairs(offsets, self.task, self.is_shared), strict=True):
            logits[pairs] += booster.predict(pairs.build_features(data, offsets), raw_score=True, num_threads=1)
        return _convert_to_scores(logits, self.task)

    def compute_contributions(self, data: TreeInput, classes: np.ndarray) -> np.ndarray:
        """Return the SHAP values for each node's entry of `classes`: of `data.columns`, then of the base models."""
        offsets = _compute_offsets(data.blend, self.task)
        contributions = np.zeros((len(classes), data.columns.shape[1] + len(data.outputs.scores)))
        is_binary = offsets.shape[1] == 2 and self.task == "classification"
        for booster, pairs in zip(self._boosters, _list_pairs(offsets, self.task, self.is_shared), strict=True):
            if (mask := (pairs.classes == classes[pairs.nodes]) | is_binary).any():
                features = _Pairs(pairs.nodes[mask], pairs.classes[mask]).build_features(data, offsets)
                values = np.asarray(booster.predict(features, pred_contrib=True, num_threads=1))
                contributions[pairs.nodes[mask]] = values[:, : contributions.shape[1]]
        return contributions * (2 * classes[:, None] - 1) if is_binary else contributions

    @classmethod
    def fit(
        cls, data: TreeInput, targets: np.ndarray, folds: np.ndarray, task: Task, budget: float, params: dict[str, Any]
    ) -> tuple[Self, np.ndarray] | None:
        """Return the trees, and out-of-fold scores, which are NaN for the folds that were not held out.

        The rows are in random order. `budget` limits the number of cells of the design that all boosting rounds visit.
        Return None if there are too few rows.
        """
        if len(targets) < _MIN_ROWS:
            return None
        offsets = _compute_offsets(data.blend, task)
        class_count = targets.shape[1]
        is_shared = class_count > (_MAX_SEPARATE_CLASSES if targets.size <= _MAX_SEPARATE_PAIRS else _FEW_CLASSES)
        pair_sets = _list_pairs(offsets, task, is_shared)
        held_out_folds = np.unique(folds)[: 1 + np.searchsorted(np.bincount(folds).cumsum(), _MIN_HELD_OUT_ROWS)]
        pair_count = sum(len(pairs.nodes) for pairs in pair_sets)
        row_count = min(pair_count, _MAX_PAIRS) + _BOOSTER_OVERHEAD_ROWS * len(pair_sets)
        cell_count = row_count * (data.columns.shape[1] + 2 * len(data.outputs.scores))
        round_count = int(np.clip(budget / cell_count / (len(held_out_folds) + 1), _MIN_ROUNDS, _MAX_ROUNDS))
        params = _select_params(len(targets), round_count, task) | params
        params["num_threads"] = params["num_threads"] if len(pair_sets) == 1 else 1
        logits = np.where(np.isin(folds, held_out_folds)[:, None], offsets, np.nan)

        def fit_booster(pairs: _Pairs) -> str:
            features, pair_folds = pairs.build_features(data, offsets), folds[pairs.nodes]
            count = len(features) * min(pair_count, _MAX_PAIRS) // pair_count
            dataset = lightgbm.Dataset(
                features[:count],
                targets[pairs][:count].astype(np.float32),
                init_score=offsets[pairs][:count],
                params=params,
            )
            splits = [
                (np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in pair_folds[:count] != held_out_folds[:, None]
            ]
            callbacks: list[Any] = [lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)]
            result: Any = lightgbm.cv(params, dataset, round_count, splits, callbacks=callbacks, return_cvbooster=True)
            best_count = result["cvbooster"].best_iteration
            for fold, booster in zip(held_out_folds, result["cvbooster"].boosters, strict=True):
                mask = pair_folds == fold
                logits[pairs.nodes[mask], pairs.classes[mask]] += booster.predict(
                    features[mask], num_iteration=best_count, raw_score=True, num_threads=params["num_threads"]
                )
            return lightgbm.train(params, dataset, round(1.1 * best_count)).model_to_string()

        return cls(run_all_jobs(fit_booster, pair_sets), task, is_shared), _convert_to_scores(logits, task)


def _select_params(row_count: int, round_count: int, task: Task) -> dict[str, Any]:
    return {
        "objective": "regression" if task == "regression" else "binary",
        "learning_rate": float(np.clip(20 / round_count, 0.04, 0.15)),
        "num_leaves": int(np.clip(row_count**0.5 / 4, 4, 48)),
        "min_data_in_leaf": int(np.clip(row_count / 50, 5, 20)),
        "lambda_l2": 5.0,
        "feature_fraction": 0.3,
        "max_bin": 63,
        "bin_construct_sample_cnt": 10_000,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
