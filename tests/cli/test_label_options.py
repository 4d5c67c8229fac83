"""The options that control how labels are read."""

import json

import pytest
from blobs import make_blob_embedding
from click.testing import CliRunner

from nrl_fast.cli.evaluate import classify


@pytest.mark.parametrize(
    ("values", "options", "class_count"),
    [
        (["NA", "EU", "APAC"], ["--keep-label", "NA"], 3),
        (["NA", "EU", "APAC"], ["--missing-label", "NA"], 2),
        (list(range(1990, 2020)), ["--categorical"], 30),
    ],
)
def test_the_option_suggested_by_an_error_resolves_it(tmp_path, values, options, class_count):
    make_blob_embedding(90).save(tmp_path / "v.npy")
    rows = "".join(f"{node},{values[node % len(values)]}\n" for node in range(90))
    (tmp_path / "l.csv").write_text(f"id,label\n{rows}")
    arguments = [str(tmp_path / "v.npy"), "--labels", str(tmp_path / "l.csv"), "--share", "50", "--json"]
    assert " ".join(options) in str(CliRunner().invoke(classify, arguments).exception)
    assert json.loads(CliRunner().invoke(classify, arguments + options).stdout)["classes"] == class_count
