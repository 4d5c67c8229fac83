"""The built-in SVM solver compared with liblinear-official, and `--solver liblinear`."""

import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from liblinear import liblinearutil
from sklearn.preprocessing import normalize

from nrl_fast import Embedding
from nrl_fast.cli import main
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.liblinear_solver import LIBLINEAR_OPTIONS, LiblinearSolver
from nrl_fast.tasks import svm

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(4, size=1000)
VECTORS = normalize(np.eye(4, 16)[CLASSES] + 0.5 * RNG.standard_normal((1000, 16))).astype(np.float32)
TRAIN_ROWS = RNG.permutation(1000)[:600]
IDS = [f"n{row}" for row in range(1000)]
LABELS = {node: f"class {label}" for node, label in zip(IDS, CLASSES, strict=True)}


def fit_reference(is_positive, options):
    """Return the weights and intercept from liblinear-official's documented interface."""
    model = liblinearutil.train(np.where(is_positive, 1, -1), VECTORS[TRAIN_ROWS], options)
    return np.append(*model.get_decfun(model.get_labels().index(1)))


@pytest.mark.parametrize("class_index", range(4))
def test_both_solvers_match_the_weights_of_liblinear_official(class_index, monkeypatch):
    is_positive, initial_weights = CLASSES[TRAIN_ROWS] == class_index, np.zeros(17)
    weights = LiblinearSolver(VECTORS).fit(TRAIN_ROWS, is_positive, initial_weights)
    np.testing.assert_allclose(weights, fit_reference(is_positive, LIBLINEAR_OPTIONS), atol=1e-9)
    np.testing.assert_allclose(svm.SvmSolver(VECTORS).fit(TRAIN_ROWS, is_positive, initial_weights), weights, atol=0.03)

    monkeypatch.setattr(svm, "TOLERANCE", 1e-5)
    converged = svm.SvmSolver(VECTORS).fit(TRAIN_ROWS, is_positive, initial_weights)
    np.testing.assert_allclose(converged, fit_reference(is_positive, f"{LIBLINEAR_OPTIONS} -e 1e-8"), atol=1e-3)


def test_both_solvers_have_the_same_scores_on_each_split():
    actual, expected = (
        classify(Embedding(IDS, VECTORS), LABELS, shares=[10, 50], repeats=3, solver=solver)
        for solver in ("builtin", "liblinear")
    )
    for train_percent in (10, 50):
        assert actual.accuracy[train_percent] == pytest.approx(expected.accuracy[train_percent], abs=0.5)
        assert actual.macro_f1[train_percent] == pytest.approx(expected.macro_f1[train_percent], abs=0.5)


@pytest.fixture
def arguments(tmp_path):
    Embedding(IDS, VECTORS).save(tmp_path / "vectors.npy")
    (tmp_path / "labels.csv").write_text("id,label\n" + "".join(f"{node},{label}\n" for node, label in LABELS.items()))
    return ["evaluate", "classify", str(tmp_path / "vectors.npy"), "--labels", str(tmp_path / "labels.csv"), "--json"]


def test_the_command_fits_with_liblinear_and_prints_only_json(arguments, monkeypatch, capfd):
    calls, train = [], liblinearutil.train
    monkeypatch.setattr(liblinearutil, "train", lambda *args: calls.append(None) or train(*args))
    result = CliRunner().invoke(main, [*arguments, "--solver", "liblinear", "--share", "50", "--repeats", "2"])
    assert result.exit_code == 0, result.output
    expected = classify(Embedding(IDS, VECTORS), LABELS, shares=[50], repeats=2, solver="liblinear")
    assert json.loads(result.stdout) == expected.as_dict()
    assert len(calls) == 2 * 2 * 4  # the command and the function, repeats, classes
    assert expected.solver == "liblinear" and "liblinear-official" in expected.table()
    assert capfd.readouterr().out == ""  # LIBLINEAR's default log goes to file descriptor 1


def test_without_the_package_the_default_works_and_the_error_names_the_extra(arguments, monkeypatch):
    monkeypatch.setitem(sys.modules, "liblinear.liblinearutil", None)
    assert json.loads(CliRunner().invoke(main, arguments).stdout)["solver"] == "builtin"
    result = CliRunner().invoke(main, [*arguments, "--solver", "liblinear"])
    assert result.exit_code != 0 and "nrl-fast[liblinear]" in result.stderr
