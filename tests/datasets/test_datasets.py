import ast
import hashlib
import sys
import sysconfig
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from reading import get_edge_weights, get_node_texts, write_input_file

from nrl_fast import InputError
from nrl_fast.datasets import download, load_dataset
from nrl_fast.datasets.stdlib import load_stdlib

FILES = {
    "labels.txt": "1 0\n2 1\n3 1\n",
    "docs.txt": "1 One\n2 Two  words\n3 Three\n",
    "adjedges.txt": "1 2 2 9\n2\n3\n",
}


@pytest.mark.parametrize(
    ("name", "summary", "class_count"),
    [
        ("citeseer-m10", "4,610 nodes, 5,688 edges, 4,610 texts", 10),
        ("dblp", "17,725 nodes, 52,867 edges, 17,725 texts", 4),
        ("sdblp", "3,109 nodes, 19,838 edges, 3,109 texts", 4),
        ("cora", "2,708 nodes, 5,278 edges, 1,433 features", 7),
        ("citeseer", "3,312 nodes, 4,536 edges, 3,703 features", 6),
        ("pubmed", "19,717 nodes, 44,324 edges, 500 features", 3),
        ("wiki", "2,405 nodes, 11,596 edges, 4,973 features", 17),
    ],
)
def test_published_datasets_have_the_expected_sizes(shared_data, name, summary, class_count):
    network, labels = load_dataset(name)
    assert (network.summary(), len(set(labels.labels)), labels.ids) == (summary, class_count, network.ids)
    assert set(network.adjacency.data) == {1}
    label_by_id = dict(zip(labels.ids, labels.labels, strict=True))
    assert sum(label_by_id[a] == label_by_id[b] for a, b in get_edge_weights(network)) > 0.6 * network.n_edges


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """The directory of a small mock of dblp that a loopback server serves. The cache starts empty."""
    directory = tmp_path / "site" / download.URL_PATHS["dblp"][0]
    directory.mkdir(parents=True)
    for name, content in FILES.items():
        write_input_file(directory, name, content)
        monkeypatch.setitem(download.SHA256, f"dblp/{name}", hashlib.sha256(content.encode()).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NRL_FAST_DATA", raising=False)
        yield directory
        server.shutdown()


def test_files_are_cached_and_downloaded_again_if_corrupt(served_directory, tmp_path):
    network, labels = load_dataset("dblp")
    assert (get_edge_weights(network), get_node_texts(network)) == ({("1", "2"): 1}, {"1": "One", "2": "Two words"})
    (served_directory / "labels.txt").unlink()
    write_input_file(tmp_path / "cache" / "dblp", "docs.txt", "damaged")
    reloaded, reloaded_labels = load_dataset("dblp")
    assert (get_node_texts(reloaded), reloaded_labels) == (get_node_texts(network), labels)


def test_download_falls_back_to_the_second_url(served_directory, tmp_path):
    fallback_directory = tmp_path / "site" / download.URL_PATHS["dblp"][1]
    fallback_directory.parent.mkdir(parents=True)
    served_directory.rename(fallback_directory)
    assert load_dataset("dblp")[0].ids == ["1", "2"]


def test_a_download_with_a_wrong_checksum_is_not_cached(served_directory, tmp_path):
    write_input_file(served_directory, "labels.txt", "something else")
    with pytest.raises(InputError, match="wrong checksum"):
        load_dataset("dblp")
    assert not list((tmp_path / "cache" / "dblp").iterdir())


def test_a_failed_download_reports_the_status_and_the_offline_option(served_directory):
    (served_directory / "labels.txt").unlink()
    with pytest.raises(InputError, match="404.*dblp/labels.txt.*NRL_FAST_DATA"):
        load_dataset("dblp")


def test_local_files_take_precedence_and_their_checksums_are_verified(served_directory, tmp_path, monkeypatch):
    (tmp_path / "local").mkdir()
    directory = served_directory.rename(tmp_path / "local" / "dblp")
    monkeypatch.setenv("NRL_FAST_DATA", str(tmp_path / "local"))
    assert load_dataset("dblp")[0].ids == ["1", "2"]
    write_input_file(directory, "docs.txt", "changed")
    with pytest.raises(InputError, match="docs.txt is not the published file"):
        load_dataset("dblp")


def test_an_unknown_name_is_rejected():
    with pytest.raises(InputError, match="'kora'.*cora"):
        load_dataset("kora")


def test_imports_and_docstrings_are_extracted_from_sources(tmp_path):
    (tmp_path / "json").mkdir()
    write_input_file(tmp_path, "os.py", '# Licence\n"""Top.\nimport re\n"""\nx = """no docstring"""\n')
    write_input_file(
        tmp_path, "re.py", 'raise SystemExit\ndef f():  # why\n    r"""Inner."""\n    import os.path as p, json\n'
    )
    write_input_file(tmp_path, "json/__init__.py", "from . import (\n    a,  # first\n    b as c,\n)\n")
    write_input_file(tmp_path, "json/a.py", "from .b import thing\n")
    write_input_file(tmp_path, "json/b.py", "# import os\n")
    write_input_file(tmp_path, "json/c.py", "lazy import os\nlazy from . import a\n")
    network, _ = load_stdlib(tmp_path)
    expected = {("os", "re"), ("json", "re"), ("json", "json.a"), ("json", "json.b"), ("json.a", "json.b")}
    assert set(get_edge_weights(network)) == expected | {("json.c", "os"), ("json.a", "json.c")}
    assert network.text.to_pylist() == [None, None, None, None, "Top.\nimport re", "Inner."]


def test_stdlib_agrees_with_ast_parse():
    network, labels = load_dataset("stdlib")
    assert "antigravity" in network.ids
    assert "antigravity" not in sys.modules
    assert dict(zip(labels.ids, labels.labels, strict=True))["email.mime.text"] == "email"
    edges, texts = get_edge_weights(network), get_node_texts(network)
    for module in ("argparse", "http.server", "shutil"):
        tree = ast.parse(Path(sysconfig.get_path("stdlib"), module.replace(".", "/") + ".py").read_bytes())
        imports = {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
        assert {tuple(sorted((module, name))) for name in imports & texts.keys()} <= edges.keys()
        assert ast.get_docstring(tree).split("\n")[0] in texts[module]
