"""Fits the `Ensemble`. Every choice is made on held-out labels, within work budgets that depend only on sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nrl_fast.runtime.threads import parallel_map_slices, run_all_jobs
from nrl_fast.tasks.calibration import Calibration, Task, compute_losses
from nrl_fast.tasks.folds import Folds
from nrl_fast.tasks.predictor.base_models import BaseModels, Context
from nrl_fast.tasks.predictor.columns import Table, TableEncoder
from nrl_fast.tasks.predictor.ensemble import MAX_BLOCK_ROWS, Ensemble
from nrl_fast.tasks.predictor.graph import Messages
from nrl_fast.tasks.predictor.neural import NeuralModel, TrainingPlan
from nrl_fast.tasks.predictor.propagation import KnownLabels
from nrl_fast.tasks.predictor.trees import TreeInput, Trees
from nrl_fast.tasks.svm import SCALE_PRIOR

FOLD_COUNT = 10  # the base models merge them in pairs unless the network is small, and the trees always do
_MAX_SMALL_SIZE = 1e7  # (nodes + edges + sparse entries) times padded classes
_MAX_BLEND_SCORES, _MAX_TREE_SCORES = 200_000, 2_000_000  # labelled nodes times classes
_MAX_REFITTED_ROWS = 1000  # with more, a blend's few parameters do not bias its scores on its own rows
_TREE_BUDGET = 3e9  # halved if a neural network trains too
_MIN_NEURAL_LABELS, _MIN_NEURAL_HELD_OUT = 2000, 500
_MIN_Z_SCORE = 1.0  # of the reduction in held-out loss for which a more complex model is selected
_MIN_Z_SCORE_OVER_SVM = 1.5
# The mean and the standard deviation of the prior on each base model's weight.
_PRIORS = {"svm": (1.5, 0.7), "table": (0.0, 0.6), "terms": (0.5, 1.0)}
_DEFAULT_PRIOR, _REGRESSION_PRIOR, _ZERO_PRIOR = (0.0, 0.12), (0.1, 0.3), (0.0, 1e-9)


class HeldOut(NamedTuple):
    scores: np.ndarray  # (labels, classes): out of fold, from the base blend where the final one has none
    indices: np.ndarray  # of the labels that have scores from the final blend


@dataclass(frozen=True)
class EnsembleTrainer:
    """`labels` and `unlabelled_rows` are in random order, so that their first rows are a sample."""

    context: Context
    encoder: TableEncoder
    labels: KnownLabels
    folds: Folds
    task: Task
    unlabelled_rows: np.ndarray

    def fit(self, thread_count: int, rng: np.random.Generator) -> tuple[Ensemble, HeldOut]:
        """Return the ensemble, whose messages are added to `context`. The neural network trains beside the rest."""
        (stack_rng, neural_rng), class_count, plan = rng.spawn(2), self.labels.values.shape[1], None
        if len(self.labels.rows) >= _MIN_NEURAL_LABELS:
            input_count = len(self.encoder.names) + self.encoder.component_count
            plan = TrainingPlan.select(self.context.graph, input_count, class_count)
        jobs: list[Callable[[], Any]] = [partial(self._fit_stack, bool(plan), thread_count, stack_rng)]
        jobs += [partial(self._fit_neural_model, plan, neural_rng)] if plan else []
        (base_models, base_blend, blend_scores, tree_result), *neural_results = run_all_jobs(lambda job: job(), jobs)

        members, indices, final_scores = [blend_scores], np.flatnonzero(self.folds.indices >= 0), blend_scores.copy()
        final_blend = Calibration(np.ones(1, np.float32), np.zeros(class_count, np.float32))
        selected: dict[type, Any] = {}
        for model, scores in filter(None, [tree_result, *neural_results]):
            common = indices[~np.isnan(scores[indices, 0])]
            stacked = np.array([each[common] for each in (*members, scores)])
            blend, combined = self._fit_blend(stacked, common, [(1 / len(stacked), 0.3)] * len(stacked))
            if self._is_improvement(final_scores[common], combined, common, _MIN_Z_SCORE):
                members, indices, final_blend, selected[type(model)] = [*members, scores], common, blend, model
                final_scores[common] = combined
        if neural_model := selected.get(NeuralModel):
            columns = self.encoder.build_neural_columns(self.context.messages["values"], self.context.inputs)[0]
            neural_model.send_messages(self.context.graph, columns, self.labels, self.context.messages)
        models = base_models, base_blend, selected.get(Trees), neural_model, final_blend
        return Ensemble(self.task, self.encoder, *models), HeldOut(final_scores, indices)

    def _fit_stack(
        self, shares_budget: bool, thread_count: int, rng: np.random.Generator
    ) -> tuple[BaseModels, Calibration, np.ndarray, tuple[Trees, np.ndarray] | None]:
        """Return the base models, their blend, its out-of-fold scores, and the trees with theirs."""
        context, encoder, labels, folds = self.context, self.encoder, self.labels, self.folds.indices
        blocks = parallel_map_slices(
            lambda block: context.build_table(encoder, labels.rows[block]), len(folds), MAX_BLOCK_ROWS
        )
        table, class_count = Table(*map(np.vstack, zip(*blocks, strict=True))), labels.values.shape[1]
        edges = context.graph.merged.matrix
        is_small = (edges.shape[0] + edges.nnz + context.inputs.sparse.nnz) * max(class_count, 16) <= _MAX_SMALL_SIZE
        base_folds, columns = folds if is_small else folds // 2, encoder.build_linear_columns(table)
        models, outputs = BaseModels.cross_fit(context, labels, base_folds, table, columns, self.unlabelled_rows, rng)

        names, indices = models.list_names(len(context.graph.operators)), np.flatnonzero(folds >= 0)
        sample = indices[: max(_MAX_BLEND_SCORES // class_count, 2 * _MAX_REFITTED_ROWS)]
        blend, sample_scores = self._fit_base_blend(outputs.take(sample).scores, sample, names)
        blend_scores = blend.combine(outputs.scores)
        blend_scores[sample] = sample_scores

        sample = indices[: _MAX_TREE_SCORES // class_count]
        data = TreeInput(encoder.build_tree_columns(table), outputs, blend_scores).take(sample)
        params = {"seed": int(rng.integers(2**31)), "num_threads": 1 if shares_budget else thread_count}
        budget = _TREE_BUDGET / (1 + shares_budget)
        if not (result := Trees.fit(data, labels.values[sample], folds[sample] // 2, self.task, budget, params)):
            return models, blend, blend_scores, None
        tree_scores = np.full_like(blend_scores, np.nan)
        tree_scores[sample] = result[1]
        return models, blend, blend_scores, (result[0], tree_scores)

    def _fit_base_blend(
        self, scores: np.ndarray, indices: np.ndarray, names: list[str]
    ) -> tuple[Calibration, np.ndarray]:
        """Blend all base models, unless that is not significantly better than the SVM alone, as with few labels."""
        is_regression = self.task == "regression"
        priors = [_REGRESSION_PRIOR if is_regression else _PRIORS.get(name, _DEFAULT_PRIOR) for name in names]
        result = self._fit_blend(scores, indices, priors)
        if "svm" not in names:
            return result
        simple = self._fit_blend(scores, indices, [SCALE_PRIOR if name == "svm" else _ZERO_PRIOR for name in names])
        return result if self._is_improvement(simple[1], result[1], indices, _MIN_Z_SCORE_OVER_SVM) else simple

    def _fit_neural_model(self, plan: TrainingPlan, rng: np.random.Generator) -> tuple[NeuralModel, np.ndarray]:
        """Train on all folds but the first one or two, and return the scores of those. The other scores are NaN."""
        graph, folds = self.context.graph, self.folds
        is_held_out = folds.indices == 0
        is_held_out |= (folds.indices == 1) & (is_held_out.sum() < _MIN_NEURAL_HELD_OUT)
        columns, noise_scales = self.encoder.build_neural_columns(self.context.messages["values"], self.context.inputs)
        visible, groups = self.labels.take(~is_held_out), folds.groups[~is_held_out]
        model = NeuralModel.fit(graph, columns, noise_scales, visible, groups, self.task, plan, rng)
        scores = model.send_messages(graph, columns, visible, Messages())[self.labels.rows]
        return model, np.where(is_held_out[:, None], scores, np.nan)

    def _fit_blend(
        self, scores: np.ndarray, indices: np.ndarray, priors: list[tuple[float, float]]
    ) -> tuple[Calibration, np.ndarray]:
        """Return the blend of the `scores` of the labels `indices`, and its result, cross-validated if they are few."""
        targets, folds = self.labels.values[indices], self.folds.indices[indices] // 2
        blend = Calibration.fit(scores, targets, self.task, np.array(priors))
        combined = blend.combine(scores)
        for fold in np.unique(folds) if len(folds) <= _MAX_REFITTED_ROWS else ():
            fold_blend = Calibration.fit(scores[:, folds != fold], targets[folds != fold], self.task, np.array(priors))
            combined[folds == fold] = fold_blend.combine(scores[:, folds == fold])
        return blend, combined

    def _is_improvement(self, old: np.ndarray, new: np.ndarray, indices: np.ndarray, min_z_score: float) -> bool:
        """Return whether the scores `new` of the labels `indices` have a significantly lower loss than `old`."""
        targets = self.labels.values[indices]
        gains = compute_losses(old, targets, self.task) - compute_losses(new, targets, self.task)
        return len(gains) > 1 and bool(gains.sum() > min_z_score * gains.std() * len(gains) ** 0.5)
