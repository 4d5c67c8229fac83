"""Linear SVMs with the squared hinge loss, on any subset of one matrix's rows without copying them."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.rows import allocate_table
from nrl_fast.kernels.svm import Problem, Workspace, fit_svm
from nrl_fast.runtime.threads import run_all_jobs
from nrl_fast.tasks.calibration import select_classes

TOLERANCE = 0.01  # LIBLINEAR's default, which it scales by the fraction of rows in the minority class
MAX_PSEUDO_LABELS = 2000  # unlabelled nodes in self-training
PSEUDO_LABEL_TOTAL_WEIGHT = 200  # all pseudo-labels together weigh at most as much as this many labelled nodes
MAX_REPEATED_ROWS = 4000  # self-training upweights the labelled nodes by repeating them, up to this many rows
SCALE_PRIOR = 1.9, 0.6  # the mean and standard deviation of the logits per unit of decision score


class SvmSolver:
    """Fits binary SVMs on one shared copy of the vectors, in the kernels' layout with a bias column of ones."""

    def __init__(self, vectors: np.ndarray) -> None:
        row_count, self.dimension = vectors.shape
        self.table = allocate_table(row_count, self.dimension + 1)
        self.table.array[:, : self.dimension], self.table.array[:, self.dimension] = vectors, 1

    def fit(
        self, rows: np.ndarray, is_positive: np.ndarray, initial_weights: np.ndarray, cost: float = 1
    ) -> np.ndarray:
        """Return the weights and the intercept, of shape (dimension + 1,), of the SVM fitted on `rows`.

        `is_positive[i]` is the target of `rows[i]`, and `cost` is C. `initial_weights` is a warm start, which changes
        neither the optimum nor the tolerance. If all targets are equal, the intercept is +inf or -inf.
        """
        row_count, positive_count = len(rows), np.count_nonzero(is_positive)
        if positive_count in (0, row_count):
            return np.append(np.zeros(self.dimension), np.inf if positive_count else -np.inf)
        signs = np.where(is_positive, np.float32(1), np.float32(-1))
        problem = Problem(self.table, np.ascontiguousarray(rows, np.intp), signs, np.float32(cost))
        weights = allocate_table(1, self.dimension + 1)
        weights.array[0, : self.dimension + 1] = np.where(np.isfinite(initial_weights), initial_weights, 0)
        workspace = Workspace(
            np.empty(row_count, np.float32), np.empty(row_count, np.float32), np.empty(row_count, np.intp)
        )
        fit_svm(problem, weights, TOLERANCE * min(positive_count, row_count - positive_count) / row_count, workspace)
        return weights.array[0, : self.dimension + 1]


class SelfTrainingSvm:
    """One-vs-rest linear SVMs that can be fitted on any subset of the labelled nodes.

    `targets` is boolean, of shape (labelled nodes, classes). `vectors` has the rows of those nodes, in random order,
    followed by the pool of unlabelled nodes. Weights have the shape (classes, dimension + 1), with the intercept last.
    """

    def __init__(self, vectors: np.ndarray, targets: sp.csr_array, multi_label: bool) -> None:
        self.vectors, self.targets, self.multi_label, self.solver = vectors, targets, multi_label, SvmSolver(vectors)

    def fit(self, rows: np.ndarray, initial_weights: np.ndarray | None = None) -> np.ndarray:
        """Return the weights fitted on the labelled `rows`.

        With at most MAX_REPEATED_ROWS rows, a second fit adds the pseudo-labels of the first. This self-training
        (Yarowsky, 1995) moves the decision boundaries into low-density regions.
        """
        repeat_count = min(MAX_PSEUDO_LABELS // PSEUDO_LABEL_TOTAL_WEIGHT, MAX_REPEATED_ROWS // len(rows))
        if initial_weights is None and not repeat_count:
            initial_weights = self.fit(rows[::8])  # this warm start saves most of the passes over all rows
        weights = self._fit_one_vs_rest(rows, self.targets[rows], 1, initial_weights)
        pool_rows = np.arange(self.targets.shape[0], len(self.vectors))[: repeat_count * PSEUDO_LABEL_TOTAL_WEIGHT]
        scores = compute_decision_scores(self.vectors[pool_rows], weights)
        # A node without a positive score often belongs to a rare class, and would get a wrong pseudo-label.
        is_confident = scores.max(axis=1) > 0
        if not is_confident.any():
            return weights
        pseudo_labels = select_classes(scores[is_confident], 0 if self.multi_label else np.inf, self.multi_label)
        rows = np.tile(rows, repeat_count)
        targets = sp.vstack([self.targets[rows], sp.csr_array(pseudo_labels)])
        return self._fit_one_vs_rest(np.append(rows, pool_rows[is_confident]), targets, 1 / repeat_count, weights)

    def _fit_one_vs_rest(
        self, rows: np.ndarray, targets: sp.csr_array, cost: float, initial_weights: np.ndarray | None
    ) -> np.ndarray:
        shape = targets.shape[1], self.vectors.shape[1] + 1
        warm_start = np.zeros(shape) if initial_weights is None else initial_weights
        targets_by_class = targets.T.tocsr()

        def fit_class(class_index: int) -> np.ndarray:
            return self.solver.fit(rows, targets_by_class[[class_index]].toarray()[0], warm_start[class_index], cost)

        # The intercept is infinite for a class that all rows have, or none.
        return np.nan_to_num(np.array(run_all_jobs(fit_class, range(len(warm_start))), np.float32), posinf=2, neginf=-2)


def compute_decision_scores(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return vectors @ weights[:, :-1].T + weights[:, -1]
