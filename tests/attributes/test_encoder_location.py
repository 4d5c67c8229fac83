"""Finding an encoder's files: in a moved directory, on a mock hub, and for models of version 3."""

import hashlib
import json
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from tiny_encoder import (
    MEAN_POOLING,
    TABLE,
    encode_graph,
    get_token_embeddings,
    requires_onnxruntime,
    write_encoder,
    write_files,
)

from nrl_fast import MRNR, InputError, load_model
from nrl_fast.attributes.pretrained import ChecksumMismatchError, Pretrained

pytestmark = requires_onnxruntime

STORED = Path(__file__).parents[1] / "models/stored"
TEXTS = ["a cat", "a dog", "tea", "tea rice", "cat dog", "rice"]
EXPORT_CARD = {"README.md": "---\nbase_model: org/source\nlibrary_name: transformers.js\n---\n"}
SOURCE_CONFIG = {
    "modules.json": [
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ],
    "1_Pooling/config.json": {"pooling_mode": "max"},
    "sentence_bert_config.json": {"max_seq_length": 4},
    "config_sentence_transformers.json": {},
}


class HubHandler(BaseHTTPRequestHandler):
    """Serves each directory `server.root / ORG / MODEL` as a repository at the commit `server.commit`."""

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append((path, self.headers["User-Agent"]))
        organization, model, *rest = path.removeprefix("/api/models").strip("/").split("/")
        directory, status, body = hub.root / organization / model, 200, b""
        if any(path.endswith(suffix) for suffix in hub.unavailable):
            status = 503
        elif not directory.is_dir():
            status = 404
        elif rest[:1] == ["tree"]:
            files = {str(file.relative_to(directory)): file for file in directory.rglob("*") if file.is_file()}
            entries = [{"path": name, "size": file.stat().st_size} for name, file in files.items()]
            body = json.dumps([entry | {"type": "file", "oid": "0" * 40} for entry in entries]).encode()
        elif rest[:1] != ["resolve"]:
            body = json.dumps({"id": f"{organization}/{model}", "sha": hub.commit}).encode()
        elif (file := directory.joinpath(*rest[2:])).is_file():
            body = file.read_bytes()
        else:
            status = 404
        self.send_response(status)
        self.send_header("X-Repo-Commit", rest[1] if len(rest) > 1 and rest[1] != "main" else hub.commit)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        """Suppress the access log."""


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A hub on loopback, with an empty client cache. Every test uses it, so that none can reach the real one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.root, server.commit, server.requests, server.unavailable = tmp_path / "hub", "a" * 40, [], []
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}", tmp_path / "cache"
        constants = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(server.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's retry delay
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Pretrained._load.cache_clear()
        yield server
        server.shutdown()


def train_model(encoder, path):
    """Save a model, drop the cached session, and return the model's vectors for `TEXTS`."""
    model = MRNR(encoder=encoder, n_components=4, random_state=0, n_jobs=1).fit(np.eye(6, k=1), text=TEXTS)
    model.save(path)
    vectors = model.embed_texts(TEXTS)
    Pretrained._load.cache_clear()
    return vectors


def build_external_weights(weight_file="model.onnx_data"):
    return {"onnx/model.onnx": encode_graph(weight_file=weight_file), f"onnx/{weight_file}": TABLE.tobytes()}


def assert_source_config_is_applied(location):
    expected = get_token_embeddings("cat tea").max(axis=0)
    np.testing.assert_array_equal(Pretrained.find(str(location)).encode(["cat tea dog rice"])[0], expected)


def test_a_moved_directory_is_accepted_by_its_checksum(tmp_path):
    expected = train_model(write_encoder(tmp_path / "old"), tmp_path / "model")
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "new/onnx/model.onnx").rename(tmp_path / "new/model.onnx")
    with pytest.raises(InputError, match="old, which is missing or has changed.*--encoder DIRECTORY"):
        load_model(tmp_path / "model").embed_texts(TEXTS)
    load_model(tmp_path / "model", encoder=tmp_path / "new").save(tmp_path / "relocated")
    model = load_model(tmp_path / "relocated")
    assert model.encoder == str(tmp_path / "new")
    np.testing.assert_array_equal(model.embed_texts(TEXTS), expected)


@pytest.mark.parametrize("file", ["tokenizer.json", "onnx/model.onnx", "onnx/model.onnx_data"])
def test_a_change_to_any_file_is_rejected(tmp_path, file):
    directory = write_encoder(tmp_path / "encoder", MEAN_POOLING | build_external_weights())
    train_model(directory, tmp_path / "model")
    (directory / file).write_bytes((directory / file).read_bytes()[:-1] + b" ")
    with pytest.raises(InputError, match="missing or has changed"):
        load_model(tmp_path / "model").embed_texts(TEXTS)
    with pytest.raises(ChecksumMismatchError, match="is not the encoder that the model was trained with"):
        load_model(tmp_path / "model", encoder=directory)


def test_an_unusable_encoder_argument_is_rejected(tmp_path):
    with pytest.raises(InputError, match="trained without a sentence encoder: remove --encoder"):
        load_model(STORED / "mrnr-version-3.model", encoder=tmp_path)
    with pytest.raises(InputError, match="absent is not a directory"):
        load_model(STORED / "encoder-directory-version-3.model", encoder=tmp_path / "absent")


def test_a_hub_encoder_and_its_copy_are_interchangeable(hub, tmp_path):
    directory = write_encoder(hub.root / "org/model")
    for trained_with, relocated_to in (("org/model", directory), (directory, "org/model")):
        expected = train_model(trained_with, tmp_path / "model")
        shutil.rmtree(hub.cache, ignore_errors=True)
        np.testing.assert_array_equal(load_model(tmp_path / "model", encoder=relocated_to).embed_texts(TEXTS), expected)


@pytest.mark.parametrize("weight_file", ["model.onnx_data", "model.onnx.data", "weights/" + "table" * 30])
def test_external_weights_are_fetched_at_the_stored_revision_only_on_request(hub, tmp_path, weight_file):
    write_encoder(hub.root / "org/model", MEAN_POOLING | build_external_weights(weight_file))
    expected = train_model("org/model", tmp_path / "model")
    shutil.rmtree(hub.cache)
    hub.commit, hub.requests = "b" * 40, []
    command = f"hf download org/model tokenizer.json onnx/model.onnx onnx/{weight_file} --revision {'a' * 40}"
    with pytest.raises(InputError, match=f"--encoder org/model.*--encoder DIRECTORY.*{command}"):
        load_model(tmp_path / "model").embed_texts(TEXTS)
    assert hub.requests == []
    np.testing.assert_array_equal(load_model(tmp_path / "model", encoder="org/model").embed_texts(TEXTS), expected)
    assert all(f"/resolve/{'a' * 40}/" in path for path, _ in hub.requests)


@pytest.mark.parametrize("location", ["model.onnx_data", "./model.onnx_data"])
def test_external_weights_may_be_symbolic_links_into_a_blob_store(tmp_path, location):
    directory = write_encoder(tmp_path / "snapshot", MEAN_POOLING | build_external_weights(location))
    for index, path in enumerate(list((directory / "onnx").iterdir())):
        (tmp_path / f"blobs/{index}").mkdir(parents=True)
        path.symlink_to(path.rename(tmp_path / f"blobs/{index}/blob"))
    actual = Pretrained.find(str(directory)).encode(["cat"])[0]
    np.testing.assert_array_equal(actual, get_token_embeddings("cat").mean(axis=0))


@pytest.mark.parametrize("suffix", [*SOURCE_CONFIG, "/tree/" + "a" * 40])
def test_a_failed_request_is_an_error_and_not_an_absent_file(hub, suffix):
    write_encoder(hub.root / "org/model", SOURCE_CONFIG)
    hub.unavailable = [suffix]
    with pytest.raises(InputError, match="Cannot fetch .* of org/model .*HTTP 503"):
        Pretrained.find("org/model")
    hub.unavailable = []
    assert_source_config_is_applied("org/model")


def test_a_cache_without_the_file_listing_is_not_used_offline(hub, monkeypatch):
    write_encoder(hub.root / "org/model", SOURCE_CONFIG)
    Pretrained.find("org/model")
    shutil.rmtree(hub.cache / "models--org--model/trees")
    hub.cache = hub.cache.rename(hub.cache.with_name("copy"))  # the client also caches listings in memory, by path
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="Cannot fetch the file listing of org/model"):
        Pretrained.find("org/model")


def test_an_export_uses_the_configuration_of_its_base_model_online_and_offline(hub, monkeypatch):
    directory = write_encoder(hub.root / "org/export", EXPORT_CARD)
    write_files(hub.root / "org/source", SOURCE_CONFIG)
    for is_offline in (False, True):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", is_offline)
        assert_source_config_is_applied("org/export")
        assert_source_config_is_applied(directory)


def test_the_command_in_the_error_for_an_unreachable_base_model_fixes_it(hub, tmp_path):
    directory = write_encoder(tmp_path / "a copy", EXPORT_CARD)
    write_files(hub.root / "org/source", SOURCE_CONFIG | {"tokenizer.json": "another tokenizer"})
    hub.unavailable = [""]
    with pytest.raises(InputError, match="stated only by its base_model.*HTTP 503") as error:
        Pretrained.find(str(directory))
    hub.unavailable = []
    environment = {"HF_ENDPOINT": hub.url, "HOME": str(tmp_path), "PATH": str(Path(sys.executable).parent)}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    subprocess.run(shlex.split(str(error.value).split("`")[1]), env=environment, check=True, capture_output=True)
    hub.requests = []
    assert_source_config_is_applied(directory)
    assert hub.requests == []


@pytest.mark.parametrize(
    "metadata",
    [
        "base_model: org/source\nlibrary_name: transformers",
        "base_model: org/source\nlibrary_name: transformers.js\nbase_model_relation: finetune",
        "base_model: [org/source, org/other]\nlibrary_name: transformers.js",
    ],
)
def test_a_fine_tune_or_merge_does_not_inherit_the_pooling(hub, tmp_path, metadata):
    write_files(hub.root / "org/source", SOURCE_CONFIG)
    with pytest.raises(InputError, match="does not state its pooling"):
        Pretrained.find(str(write_encoder(tmp_path / "encoder", {"README.md": f"---\n{metadata}\n---\n"})))
    assert hub.requests == []


@pytest.mark.parametrize("source", ["directory", "hub"])
def test_version_3_keeps_its_pooling_and_truncation(hub, tmp_path, source):
    """Both were trained with `write_encoder`'s files: the first with CLS pooling, the second with no configuration."""
    path = STORED / f"encoder-{source}-version-3.model"
    expected = json.loads((STORED / "expected-encoder-version-3.json").read_text())[source]
    directory = write_encoder(hub.root / "org/model", SOURCE_CONFIG)
    long_text, tokens = "cat " * 126 + "rice " * 200, get_token_embeddings("cat " * 126)
    load_model(path, encoder="org/model").save(tmp_path / "model")
    models = [load_model(tmp_path / "model"), load_model(path, encoder=directory)]
    for model in [*models, load_model(path)] if source == "hub" else models:
        np.testing.assert_allclose(model.embed_texts(["dog tea", long_text]), expected, atol=1e-4)
        actual = model._state.encoder.sentences.pretrained.encode([long_text])[0]
        np.testing.assert_array_equal(actual, tokens[0] if source == "directory" else tokens.mean(axis=0))
    write_files(directory, {"onnx/model.onnx": encode_graph(["another_output"])})
    with pytest.raises(ChecksumMismatchError):
        load_model(path, encoder=directory)


def test_a_timeout_that_overflows_poll_is_capped(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    write_encoder(hub.root / "org/model", SOURCE_CONFIG)
    assert_source_config_is_applied("org/model")


def test_the_hub_client_sends_no_telemetry(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.utils._headers.detect_agent", lambda: "tool")
    write_encoder(hub.root / "org/model")
    Pretrained.find("org/model")
    assert hub.requests and not any("agent/" in user_agent for _, user_agent in hub.requests)


WORKER_SCRIPT = """
import pickle, sys
from distributed import Client

def get_telemetry_state():
    import os
    return "onnxruntime" in sys.modules, os.environ.get("ORT_DISABLE_TELEMETRY")

if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file, Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        vectors = client.submit(pickle.load(file).encode, ["cat"]).result()
        print(vectors.shape, client.submit(get_telemetry_state).result())
"""
PROCESS_SCRIPT = """
import os, sys
from nrl_fast.attributes.pretrained import Pretrained

vectors = Pretrained.find(sys.argv[2]).encode(["cat"])
print(vectors.shape, ("onnxruntime" in sys.modules, os.getenv("ORT_DISABLE_TELEMETRY")))
"""


@pytest.mark.parametrize("script", [PROCESS_SCRIPT, WORKER_SCRIPT], ids=["process", "worker"])
def test_onnxruntime_writes_no_device_id(tmp_path, script):
    directory, home = write_encoder(tmp_path / "encoder"), tmp_path / "home"
    home.mkdir()
    write_files(tmp_path, {"script.py": script, "pickle": pickle.dumps(Pretrained.find(str(directory)))})
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, tmp_path / "script.py", tmp_path / "pickle", directory]
    result = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert [path for path in home.rglob("*") if path.is_file()] == []
    assert result.stdout == "(1, 4) (True, '1')\n"
