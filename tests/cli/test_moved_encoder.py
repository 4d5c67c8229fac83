"""`--encoder` gives the new location of a saved model's sentence encoder."""

import numpy as np
import pytest
from click.testing import CliRunner
from tiny_encoder import encode_graph, requires_onnxruntime, write_encoder, write_files

from nrl_fast import MRNR, load_model
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.cli import main

pytestmark = pytest.mark.slow

pytestmark = requires_onnxruntime

WORDS = ["cat", "dog", "tea", "rice"]
FILES = {
    "edges.csv": "source,target\n" + "".join(f"n{i},n{(i + step) % 16}\n" for i in range(16) for step in (1, 4)),
    "text.csv": "id,text\n" + "".join(f"n{i},{WORDS[i % 4]} {WORDS[i // 4]}\n" for i in range(16)),
    "new.csv": "id,text\nnew,a cat\n",
}
FILES["grown.csv"] = FILES["text.csv"] + "new,a cat\n"


@pytest.fixture
def train_and_move(tmp_path, monkeypatch):
    def train_model(method):
        monkeypatch.chdir(write_files(tmp_path, FILES))
        write_encoder(tmp_path / "old")
        write_encoder(tmp_path / "other", {"onnx/model.onnx": encode_graph([], ["sentence_embedding"])})
        command = f"{method} train edges.csv --text text.csv --encoder old --dim 4 --seed 0 -o v.npy --model m"
        assert CliRunner().invoke(main, command).exit_code == 0
        (tmp_path / "old").rename(tmp_path / "new")
        (tmp_path / "new/1_Pooling/config.json").unlink()  # the model stores the configuration
        Pretrained._load.cache_clear()

    return train_model


@pytest.mark.parametrize(
    ("method", "command"),
    [
        ("mrnr", "infer m --text new.csv -o new.npy"),
        ("mrnr", "similar v.npy --query puppy --model m"),
        ("mrnr", "mrnr train edges.csv --text grown.csv --resume m -o resumed.npy"),
        ("recommender", "recommend m n0 --text new.csv"),
    ],
)
def test_each_command_accepts_the_moved_encoder(train_and_move, method, command):
    train_and_move(method)
    assert "--encoder DIRECTORY" in CliRunner().invoke(main, command).stderr
    assert CliRunner().invoke(main, f"{command} --encoder other").exit_code != 0
    assert CliRunner().invoke(main, f"{command} --encoder new").exit_code == 0


def test_fit_resumes_with_the_moved_encoder(train_and_move, tmp_path):
    train_and_move("mrnr")
    resumed_model = load_model("m")
    model = MRNR(encoder=tmp_path / "new", n_components=4).fit("edges.csv", text="grown.csv", resume=resumed_model)
    assert resumed_model.encoder == "old"
    assert np.abs(model.to_embedding()["new"]).max() > 0
