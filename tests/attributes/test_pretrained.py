"""Sentence encoders. The tests of a real one skip where it cannot be fetched, except in CI."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from tiny_encoder import write_encoder

from nrl_fast import DANRL, MRNR, InputError, Network, load_model
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.attributes.pretrained.dependencies import import_hub_client
from nrl_fast.cli import main

ENCODER_NAME = "Xenova/all-MiniLM-L6-v2"
TOPICS = [
    ["dog", "puppy", "terrier", "beagle", "spaniel", "poodle"],
    ["violin", "piano", "cello", "trumpet", "flute", "guitar"],
    ["apple", "pear", "banana", "peach", "plum", "mango"],
]
TEXTS = [f"{size} {word}" for words in TOPICS for word in words for size in ("small", "large", "old")]
NETWORK = Network(TEXTS, sp.csr_array((len(TEXTS), len(TEXTS))), TEXTS)


@pytest.fixture(scope="module")
def pretrained():
    try:
        return Pretrained.find(ENCODER_NAME)
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def local_copy(pretrained, tmp_path):
    """The output of `hf download --local-dir`, without the unused graphs."""
    patterns = ["*.md", "*.json", pretrained.file]
    return Path(
        import_hub_client().snapshot_download(ENCODER_NAME, local_dir=tmp_path / "encoder", allow_patterns=patterns)
    )


def test_minilm_has_the_pooling_and_length_of_its_base_model(pretrained, local_copy, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    texts = ["cat " * word_count + last_word for word_count in (253, 254) for last_word in ("dog", "piano")]
    for encoder in (pretrained, Pretrained.find(ENCODER_NAME), Pretrained.find(str(local_copy))):
        assert (encoder.config.pooling_modes, encoder.checksum) == (["mean"], pretrained.checksum)
        vectors = encoder.encode(texts)
        assert (vectors[0] != vectors[1]).any() and (vectors[2] == vectors[3]).all()  # [CLS], 254 words and [SEP]


@pytest.mark.parametrize("method", [MRNR, DANRL])
def test_a_saved_model_embeds_out_of_vocabulary_words(pretrained, method, tmp_path):
    method(encoder=ENCODER_NAME, n_components=16, random_state=0, n_jobs=1).fit(NETWORK).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model._state.encoder.sentences.pretrained == pretrained
    assert {"words_weight", "encoder_weight"} <= set(model.choices_)
    for query, words in zip(["labrador", "saxophone", "apricot"], TOPICS, strict=True):
        neighbours = model.to_embedding().similar(model.embed_texts([query])[0], 3)
        assert {node.split()[1] for node, _ in neighbours} <= set(words)


def test_a_text_is_encoded_once_and_independently_of_other_texts(pretrained, monkeypatch):
    np.testing.assert_array_equal(pretrained.encode(["cat", "x " * 9000, "\0"])[0], pretrained.encode(["cat"])[0])
    encoded_texts, encode = [], Pretrained.encode
    monkeypatch.setattr(
        Pretrained, "encode", lambda self, texts, verbose: encoded_texts.extend(texts) or encode(self, texts)
    )
    MRNR(encoder=ENCODER_NAME, n_components=16).fit(np.ones((5, 5)), text=["a cat", "a dog", None, "a cat", "a cat"])
    assert encoded_texts == ["a cat", "a dog"]


def test_the_cli_accepts_an_encoder_directory_and_detects_changes(local_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("source,target\n" + f"{TEXTS[0]},{TEXTS[1]}\n")
    (tmp_path / "text.csv").write_text("id,text\n" + "".join(f"{text},{text}\n" for text in TEXTS))
    train = "mrnr train edges.csv --text text.csv --encoder encoder --dim 16 --seed 0 -o v.npy --model m"
    assert CliRunner().invoke(main, train).exit_code == 0
    search = "similar v.npy --query saxophone --model m -k 1"
    assert CliRunner().invoke(main, search).stdout.split()[1] in TOPICS[1]
    Pretrained._load.cache_clear()
    with (local_copy / "tokenizer.json").open("a") as file:
        file.write(" ")
    assert "missing or has changed" in CliRunner().invoke(main, search).stderr


def test_an_encoder_is_found_with_the_very_large_timeout_of_some_mirrors(pretrained, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    pytest.importorskip("huggingface_hub").close_session()  # the timeout applies to a new connection
    assert Pretrained.find(ENCODER_NAME) == pretrained


def test_errors_name_the_missing_file_input_or_dependency(tmp_path, monkeypatch):
    def raise_os_error(*_, **__):
        raise OSError

    monkeypatch.setattr("huggingface_hub.snapshot_download", raise_os_error)
    with pytest.raises(InputError, match="hf download some/model --local-dir"):
        MRNR(encoder="some/model").fit(NETWORK)
    with pytest.raises(InputError, match="tokenizer.json and onnx/model.onnx"):
        MRNR(encoder=tmp_path).fit(NETWORK)
    for file in ("tokenizer.json", "model.onnx"):
        (tmp_path / file).write_text("damaged")
    with pytest.raises(InputError, match="Cannot load the encoder"):
        MRNR(encoder=tmp_path).fit(NETWORK)
    with pytest.raises(InputError, match="give --text"):
        MRNR(encoder=write_encoder(tmp_path)).fit(np.ones((3, 3)))
    monkeypatch.setattr("nrl_fast.attributes.pretrained.dependencies.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"nrl-fast\[encoder\]"):
        MRNR(encoder=ENCODER_NAME).fit(NETWORK)
