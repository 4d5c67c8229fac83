import numpy as np
import pytest
from sklearn.svm import LinearSVC

from nrl_fast.tasks import svm


@pytest.mark.parametrize(("cost", "threshold", "initial_weight"), [(1, 0, 0), (0.05, 1.5, 3), (20, 0, -np.inf)])
def test_the_solver_reaches_the_optimum_of_liblinear(cost, threshold, initial_weight, monkeypatch):
    monkeypatch.setattr(svm, "TOLERANCE", 1e-5)
    rng = np.random.default_rng(0)
    vectors, rows = rng.normal(size=(500, 16)), rng.integers(0, 500, 400)
    is_positive = vectors[rows, 0] + 0.5 * rng.normal(size=400) > threshold
    reference = LinearSVC(C=cost, tol=1e-8, dual=False).fit(vectors[rows], is_positive)
    weights = svm.SvmSolver(vectors).fit(rows, is_positive, np.full(17, initial_weight), cost)
    np.testing.assert_allclose(weights, np.append(reference.coef_, reference.intercept_), atol=1e-3)
