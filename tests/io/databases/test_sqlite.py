"""What is particular to SQLite files: dynamic types, unenforced keys and journal modes."""

import os
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from networks import create_sqlite_file, get_node_features, get_relation_edges
from reading import get_edge_weights, write_input_file

from nrl_fast import Network
from nrl_fast.io.databases.address import parse_address
from nrl_fast.io.databases.connect import open_connection
from nrl_fast.runtime.errors import InputError

TREE = """
CREATE TABLE part (id INTEGER PRIMARY KEY, parent REFERENCES part);
INSERT INTO part VALUES (1, NULL), (2, 1), (3, 1);
"""
TREE_EDGES = {("part:1", "part:2"): 1, ("part:1", "part:3"): 1}


def read_query(path, sql):
    with open_connection(parse_address(path)) as connection:
        return connection.read_query(sql)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (None, "late", [None, "late"]),
        (1, 2.5, [1, 2.5]),
        (2**53 + 1, "", [2**53 + 1, None]),
        (0.1234567891, "N/A", [0.1234567891, None]),
        (0.25, "heavy", ["0.25", "heavy"]),
        (7, b"\0\xff", ["7", "00ff"]),
        ("007", "NA", ["007", "NA"]),
    ],
)
def test_a_late_value_of_another_type_is_exact(tmp_path, first, last, expected):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("CREATE TABLE t (c)")
        connection.executemany("INSERT INTO t VALUES (?)", [[first]] * 3000 + [[last]])
    values = read_query(tmp_path / "a.db", "SELECT c FROM t")["c"].to_pylist()
    assert values == expected[:1] * 3000 + expected[1:]


def test_query_keeps_its_order_and_may_end_in_a_semicolon_and_comments(tmp_path):
    path = create_sqlite_file(tmp_path / "a.db", TREE)
    sql = "WITH p AS (SELECT id FROM part) SELECT id FROM p ORDER BY -id; -- done\n-- really\n"
    assert read_query(path, sql).to_pydict() == {"id": [3, 2, 1]}


def test_dangling_and_empty_keys_are_left_out_and_counted(tmp_path):
    statements = """
    CREATE TABLE Land (code TEXT PRIMARY KEY COLLATE NOCASE);
    CREATE TABLE town (id INTEGER PRIMARY KEY, land REFERENCES LAND (CODE), lake REFERENCES missing, area);
    INSERT INTO Land VALUES ('NA'), ('CH'), (NULL), ('');
    INSERT INTO town VALUES (1, 'na', 1, 3), (2, 'CH', 1, ''), (3, 'XX', 1, 4.5), (4, NULL, 1, 6);
    """
    network = Network.read(create_sqlite_file(tmp_path / "a.db", statements))
    assert get_relation_edges(network) == {"town.land": {("town:1", "Land:NA"): 1, ("town:2", "Land:CH"): 1}}
    assert len(network.ids) == 6
    assert get_node_features(network, "town")["area"] == [3, None, 4.5, 6]
    assert {
        "town.land: left out 1 row with a key that matches no row.",
        "Land: left out 2 rows with an empty key.",
        "Left out town.lake: the table or column that it references is missing.",
    } <= set(network.notes)


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("rating", (5, 2), {"films:1": 5, "films:2": 2}),
        ("rating", (5, "NULL"), {"films:1": 1, "films:2": 1}),
        ("clicked", (0, 1), {"films:2": 1}),
        ("price", (0, 3), {"films:1": 1, "films:2": 1}),
    ],
)
def test_link_table_runs_from_users_and_may_have_a_weight(tmp_path, column, values, expected):
    statements = f"""
    CREATE TABLE films (id INTEGER PRIMARY KEY);
    CREATE TABLE users (id INTEGER PRIMARY KEY);
    CREATE TABLE seen (film REFERENCES films, user REFERENCES users, {column});
    INSERT INTO films VALUES (1), (2);
    INSERT INTO users VALUES (1);
    INSERT INTO seen VALUES (1, 1, {values[0]}), (2, 1, {values[1]});
    """
    network = Network.read(create_sqlite_file(tmp_path / "a.db", statements))
    assert get_relation_edges(network) == {"seen": {("users:1", film): weight for film, weight in expected.items()}}


def test_keys_are_compared_with_the_affinity_of_the_parent(tmp_path):
    statements = """
    CREATE TABLE code (id TEXT PRIMARY KEY);
    CREATE TABLE item (id INTEGER PRIMARY KEY, untyped REFERENCES code, number INTEGER REFERENCES code, name);
    INSERT INTO code VALUES ('7'), ('07');
    INSERT INTO item VALUES (1, 7, 7, 'Pen');
    """
    relations = get_relation_edges(Network.read(create_sqlite_file(tmp_path / "a.db", statements)))
    assert relations == dict.fromkeys(["item.untyped", "item.number"], {("item:1", "code:7"): 1})


def test_random_foreign_keys_give_their_edges(tmp_path):
    rng = random.Random(0)
    keys = list({("".join(rng.choices("a/%2F,| é'", k=2)), "".join(rng.choices("a/%2F", k=2))): 0 for _ in range(300)})
    parents = [rng.choice([*keys[:20], ("no", "row"), (None, None)]) for _ in keys]
    path = create_sqlite_file(
        tmp_path / "a.db",
        "CREATE TABLE t (a TEXT, b TEXT, c, d, size, PRIMARY KEY (a, b), FOREIGN KEY (c, d) REFERENCES t)",
    )
    with closing(sqlite3.connect(path)) as connection, connection:
        rows = [(*key, *parent, index) for index, (key, parent) in enumerate(zip(keys, parents, strict=True))]
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    network = Network.read(path, directed=True)
    indices = get_node_features(network, "t")["size"]
    assert sorted(indices) == list(range(len(keys)))
    assert {(indices[a], indices[b]) for a, b in zip(*network.adjacency.nonzero(), strict=True)} == {
        (index, keys.index(parent)) for index, parent in enumerate(parents) if parent in keys and parent != keys[index]
    }


def test_file_is_recognised_by_its_content_and_left_unchanged(tmp_path):
    path = create_sqlite_file(tmp_path / "odd ?mode=rw#%41.csv", TREE + "CREATE VIRTUAL TABLE words USING fts5(body)")
    content = path.read_bytes()
    assert get_edge_weights(Network.read(path)) == TREE_EDGES
    assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]


def test_rows_in_the_write_ahead_log_are_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL;" + TREE)
        for suffix in ("", "-wal"):
            write_input_file(tmp_path, f"copy.db{suffix}", (tmp_path / f"live.db{suffix}").read_bytes())
    assert get_edge_weights(Network.read(tmp_path / "copy.db")) == TREE_EDGES


def test_wal_mode_needs_no_writable_directory(tmp_path, monkeypatch):
    path = create_sqlite_file(tmp_path / "a.db", "PRAGMA journal_mode = WAL;" + TREE)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions do not bind root
    assert get_edge_weights(Network.read(path)) == TREE_EDGES
    assert list(tmp_path.iterdir()) == [path]


def test_truncated_and_missing_files_are_named(tmp_path):
    path = create_sqlite_file(tmp_path / "a.db", TREE)
    with pytest.raises(InputError, match=r"cut\.db.*(malformed|not a database)"):
        Network.read(write_input_file(tmp_path, "cut.db", path.read_bytes()[:500]))
    with pytest.raises(InputError, match=r"absent\.db: No such file"):
        Network.read(write_input_file(tmp_path, "n.toml", 'database = "absent.db"'))
    assert not (tmp_path / "absent.db").exists()


def test_missing_driver_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(InputError, match=r"needs the extra nrl-fast\[database\]"):
        Network.read(create_sqlite_file(tmp_path / "a.db", TREE))
