"""No command writes an output that changes how one of its input directories is read."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from nrl_fast import Embedding
from nrl_fast.cli import main


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges/year=2024").mkdir(parents=True)
    edges = pa.table({"source": ["a", "b"], "target": ["b", "c"]})
    pq.write_table(edges, "edges/year=2024/part-0.parquet")
    pq.write_table(edges, "linked.parquet")
    Path("edges/year=2024/part-1.parquet").symlink_to(tmp_path / "linked.parquet")
    Path("alias").symlink_to("edges")
    Embedding("abc", [[1, 0], [0, 1], [1, 1]]).save("vectors/")


@pytest.mark.parametrize(
    "command",
    [
        "mrnr train edges -o edges/v.parquet",
        "danrl train edges -o edges/year=2024/v.npy",
        "deepwalk train edges -o alias/v/",
        "deepwalk train alias -o v.npy --model edges/model",
        "deepwalk train edges -o v.npy --model linked.parquet",
        "mrnr train linked.parquet --text edges -o edges/v.npy",
        "recommender train edges --model edges/model",
        "recommend model --pairs edges -o edges/scores.parquet",
        "infer model edges -o edges/new.npy",
        "walks edges -o edges/walks.txt",
        "predict vectors --labels edges -o edges/predicted.csv",
        "communities vectors -o vectors/part-00001.parquet",
        "similar vectors --all --exclude-edges edges -o edges/similar.parquet",
        "evaluate cluster vectors -k 2 -o vectors/clusters.parquet",
        "export vectors -o vectors/v.tsv",
        "plot vectors --text edges -o edges/plot.png",
    ],
)
def test_an_output_in_an_input_directory_is_refused(command):
    paths_before = set(Path().rglob("*"))
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 1 and "a part of" in result.stderr
    assert set(Path().rglob("*")) == paths_before


def test_an_output_that_readers_skip_is_allowed():
    Path("edges/_results").mkdir()
    for _ in range(2):
        result = CliRunner().invoke(main, "deepwalk train edges -o edges/_results/v.npy", catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
    assert Embedding.load("edges/_results/v.npy").ids == ["a", "b", "c"]
