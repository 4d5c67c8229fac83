"""`info --write-manifest` writes a network.toml that gives the same network."""

import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from networks import to_plain_data
from reading import write_input_file

from nrl_fast import Network
from nrl_fast.cli import main
from nrl_fast.io.options import format_flags
from nrl_fast.runtime.errors import InputError

FILES = {
    "edges.csv": "source,target,weight,when,note\na,b,1,2024-01-02,x\nb,c,-2,2024-01-03,y\n",
    "pairs.txt": "a b\nb c\n",
    "numbers.txt": "0 1\n1 2\n",
    "ratings.csv": "item,user,rating\ni1,u1,4\ni2,u1,5\ni1,u2,3\n",
    "triples.tsv": "a\tsees\tb\nb\thears\tc\nc\tsees\ta\n",
    "lists.txt": "a b c\nb c\n",
    "latin.csv": "from;to;km\né;b;1,5\nb;c;2,5\n".encode("cp1252"),
    'é "q".csv': "key,title\na,Red fox\nb,Grey owl\n",
    "features.csv": "size,node,zip\n1.5,a,10\n2.5,b,20\n",
    "rows.csv": "0.5,1.5\n2.5,0.25\n1.25,3.5\n",
    "films.csv": "film_id,title,cast,casts,year\n1,Elk,a|b,x,1990\n2,Fox,b,y,1995\n",
    "kinds.toml": """
        [nodes.film]
        table = "films.csv"
        links = { cast = "person" }
        list_separator = "|"
        weight = 2
        [nodes.person]
        features = "features.csv"
        [edges."knows well"]
        file = "triples.tsv"
        source = "person"
        target = "person"
        relation_column = 2
        directed = true
    """,
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        write_input_file(tmp_path, name, content)
    np.save("matrix.npy", np.array([[0, 1, 0], [1, 0, 2], [0, 2, 0]], float))
    Path("output").mkdir()


def run_info(*args, **keywords):
    return CliRunner().invoke(main, ["info", *args], catch_exceptions=False, **keywords)


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ("edges.csv", {"signed": True, "time_column": "when", "edge_feature_columns": ["note"], "directed": True}),
        ("pairs.txt", {"text": 'é "q".csv', "features": "features.csv", "category_columns": ["zip"]}),
        ("numbers.txt", {"features": "rows.csv"}),
        ("ratings.csv", {}),
        ("ratings.csv", {"bipartite": True, "weighted": False}),
        ("triples.tsv", {"table": "features.csv", "drop_columns": ["zip"]}),
        ("lists.txt", {"adjacency_list": True}),
        ("latin.csv", {"encoding": "cp1252", "distance_column": "km"}),
        ("matrix.npy", {"features": "matrix.npy"}),
        (None, {"table": "films.csv", "links": ["cast=person", "casts=persons"], "list_separator": "|"}),
        (None, {"table": "films.csv", "links": ["casts=studio"], "ids": False, "feature_columns": ["year"]}),
        ("kinds.toml", {"drop_columns": ["zip"]}),
    ],
)
def test_round_trip(edges, options):
    args = [*filter(None, [edges]), *shlex.split(format_flags(options))]
    expected = to_plain_data(Network.read(edges, **options))
    for path in ("network.toml", "output/network.toml"):
        assert run_info(*args, "--write-manifest", path).exit_code == 0
        assert to_plain_data(Network.read(path)) == expected
        args = [path]


def test_manifest_states_the_inferred_roles():
    run_info("triples.tsv", "--text", 'é "q".csv', "--write-manifest", "network.toml")
    keys = tomllib.loads(Path("network.toml").read_text(encoding="utf-8"))["network"]
    expected = {"edges": "triples.tsv", "source_column": 1, "relation_column": 2, "target_column": 3}
    assert keys.items() >= (expected | {"id_column": "key", "text_columns": ["title"]}).items()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["kinds.toml", "--write-manifest", "kinds.toml"], "would replace the input"),
        (["kinds.toml", "--write-manifest", "link.toml"], "would replace the input"),
        (["pairs.txt", "--write-manifest", "rows.csv"], "must end in .toml"),
        (["-", "--write-manifest", "network.toml"], "can be read only once"),
        (["--dataset", "stdlib", "--write-manifest", "network.toml"], "needs input files"),
    ],
)
def test_refusal_changes_no_file(args, message):
    Path("link.toml").symlink_to("films.csv")
    contents = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in run_info(*args, input="a b\nb c\n").output
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == contents


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("a = " + "{b = " * 5000 + "1" + "}" * 5000, "nested too deeply"),
        ("[network]\nedges = 'pairs.txt'\n[nodes.a]", "no other section"),
        ("[network]\nquery = 'SELECT 1'", "needs database"),
        ("[network]\nedges = 'pairs.txt'\ndatabase = 'a.db'", "applies to a 'query'"),
        ("database = 'a.db'\n[nodes.a]\ntable = 'films.csv'\nquery = 'SELECT 1'", "in place of 'table'"),
        ("[network]", "nothing to read"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_manifest_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        Network.read(write_input_file(tmp_path, "network.toml", content))
