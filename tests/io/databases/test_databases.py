"""Databases as networks, in SQLite and in a real PostgreSQL server. One file, so that only one process starts it."""

import re
import sqlite3
import traceback
import zipfile
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest
from click.testing import CliRunner
from networks import create_sqlite_file, get_node_features, get_relation_edges, to_plain_data
from postgresql_server import PASSWORD
from reading import get_edge_weights, get_node_texts, write_input_file

from nrl_fast import MRNR, Network
from nrl_fast.cli import main
from nrl_fast.runtime.errors import InputError

LIBRARY = """
CREATE TABLE land (code TEXT PRIMARY KEY, name TEXT);
CREATE TABLE reader (
    id INTEGER PRIMARY KEY, email TEXT UNIQUE, password_hash TEXT, born DATE, fee NUMERIC(6, 2),
    land TEXT REFERENCES land, mentor INTEGER REFERENCES reader
);
CREATE TABLE "book: ""x""; --" (shelf TEXT, "no." INTEGER, title TEXT, cover BYTEA, PRIMARY KEY (shelf, "no."));
CREATE TABLE loan (
    id INTEGER PRIMARY KEY, reader TEXT REFERENCES reader (email), shelf TEXT, "no." INTEGER,
    returned TIMESTAMP, lent TIMESTAMP, rating INTEGER, "order" TEXT,
    FOREIGN KEY (shelf, "no.") REFERENCES "book: ""x""; --"
);
CREATE TABLE follows (a INTEGER REFERENCES reader, b INTEGER REFERENCES reader, value TEXT);
CREATE TABLE letter (
    id INTEGER PRIMARY KEY, sender INTEGER REFERENCES reader, receiver INTEGER REFERENCES reader, body TEXT
);
CREATE TABLE visit (reader INTEGER REFERENCES reader, minutes REAL);
CREATE TABLE fine (id INTEGER PRIMARY KEY, reader INTEGER REFERENCES reader);
CREATE TABLE migration (version INTEGER);
CREATE VIEW adult AS SELECT id, mentor FROM reader;
INSERT INTO land VALUES ('NA', 'Namibia'), ('a, b', 'Two lands');
INSERT INTO reader VALUES (10, 'j@x', 'abc', '1970-01-03', 1.5, 'NA', NULL), (9, 'i@x', 'abc', NULL, 2, 'a, b', 10);
INSERT INTO "book: ""x""; --" VALUES ('a/b', 1, 'Élan', 'png'), ('B', 2, 'Owls', NULL);
INSERT INTO loan VALUES (1, 'i@x', 'B', 2, NULL, '2024-05-01 10:00:00', 4, 'web'),
    (2, 'j@x', 'a/b', 1, '2024-06-01 00:00:00', '2024-05-02 10:00:00', 2, 'desk');
INSERT INTO follows VALUES (9, 10, 'close');
INSERT INTO letter VALUES (1, 9, 10, 'Dear J');
INSERT INTO visit VALUES (10, 0.5), (10, 0.5), (9, 7);
INSERT INTO migration VALUES (1);
"""
BOOK = 'book_ "x"; --'


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def create_database(request, tmp_path_factory):
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql_server").create_database
    return lambda statements: str(create_sqlite_file(tmp_path_factory.mktemp("sqlite") / "a.db", statements))


@pytest.fixture(scope="module")
def library(create_database):
    return create_database(LIBRARY)


def write_manifest(directory, database, sections):
    return write_input_file(directory, "network.toml", f"database = '{database}'\n{sections}")


def run_command(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def test_keys_become_relations(library):
    network = Network.read(library)
    assert network.kind_names == (BOOK, "land", "letter", "reader", "visit")
    assert get_relation_edges(network) == {
        "follows": {("reader:9", "reader:10"): 1},
        "letter.sender": {("letter:1", "reader:9"): 1},
        "letter.receiver": {("letter:1", "reader:10"): 1},
        "loan": {("reader:9", f"{BOOK}:B/2"): 4, ("reader:10", f"{BOOK}:a%2Fb/1"): 2},
        "reader.land": {("reader:9", "land:a, b"): 1, ("reader:10", "land:NA"): 1},
        "reader.mentor": {("reader:9", "reader:10"): 1},
        "visit.reader": {("visit:1", "reader:10"): 1, ("visit:2", "reader:10"): 1, ("visit:3", "reader:9"): 1},
    }
    assert network.notes[-1] == "Left out tables without edges: fine, migration."


def test_columns_become_attributes_except_keys_binary_data_and_credentials(library):
    network = Network.read(library)
    assert list(filter(None, get_node_texts(network).values())) == ["Owls", "Élan", "Namibia", "Two lands", "Dear J"]
    assert network.notes[-2].endswith(f"credentials: {BOOK}.cover, reader.password_hash.")
    assert list(network.features) == ["reader", "visit"]
    assert get_node_features(network, "reader") == {"email": ["i@x", "j@x"], "born": [None, 172800], "fee": [2, 1.5]}
    assert network.edge_tables["loan"].drop_columns(["source", "target"]).to_pydict() == {
        "weight": [4, 2],
        "time": [datetime(2024, 5, 1, 10), datetime(2024, 5, 2, 10)],
        "returned": [None, 1717200000],
        "order": ["web", "desk"],
    }


def test_options_apply_to_the_tables_that_have_their_columns(library):
    options = {"drop_columns": ["Mentor", "fee"], "text_columns": "email", "edge_feature_columns": "order"}
    network = Network.read(library, weighted=False, time_column="lent", **options)
    assert "reader.mentor" not in get_relation_edges(network)
    assert list(get_node_features(network, "reader")) == ["born"]
    assert {"i@x", "Owls"} < set(get_node_texts(network).values())
    assert {name: table.column_names[2:] for name, table in network.edge_tables.items()} == {"loan": ["time", "order"]}
    for option in ("drop_columns", "weight_column", "text_columns"):
        with pytest.raises(InputError, match="no table has a column 'colour'"):
            Network.read(library, **{option: "colour"})


def test_written_manifest_gives_the_same_network(library, tmp_path, monkeypatch):
    path = tmp_path / "network.toml"
    assert run_command("info", library, "--drop-column", "fee", "--write-manifest", path).exit_code == 0
    assert "Zebra" not in path.read_text()
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert to_plain_data(Network.read(path)) == to_plain_data(Network.read(library, drop_columns="fee"))


def test_sections_hold_queries(library, tmp_path):
    sections = """
    [nodes.person]
    query = "SELECT id, 'Reader ' || id AS title, land FROM reader ORDER BY id;"
    links = { land = "country" }
    list_separator = "none"
    [edges.knows]
    file = "knows.csv"
    source = "person"
    target = "person"
    """
    write_input_file(tmp_path, "knows.csv", "source,target\n9,10\n")
    network = Network.read(write_manifest(tmp_path, library, sections))
    assert get_node_texts(network)["person:9"] == "Reader 9"
    assert get_relation_edges(network)["knows"] == {("person:9", "person:10"): 1}
    assert ("person:9", "country:a, b") in get_relation_edges(network)["land"]
    view = "[network]\nquery = 'SELECT id AS source, mentor AS target FROM adult WHERE mentor > 0'"
    assert get_edge_weights(Network.read(write_manifest(tmp_path, library, view))) == {("10", "9"): 1}


@pytest.mark.parametrize(
    "query", ["DELETE FROM visit RETURNING *", "SELECT 1, 2; DROP TABLE visit", "SELECT nothing_here FROM visit"]
)
def test_invalid_query_is_reported_with_its_section_and_changes_nothing(library, tmp_path, query):
    with pytest.raises(InputError, match=r"network\.toml, \[network\]: .*(syntax error|nothing_here)"):
        Network.read(write_manifest(tmp_path, library, f"[network]\nquery = '{query}'"))
    assert Network.read(library).of_kind("visit").sum() == 3


def test_database_without_foreign_keys_is_refused_with_its_tables(create_database):
    with pytest.raises(InputError, match=r"(?s)no table declares a foreign key.*tables are: pair\..*query = "):
        Network.read(create_database("CREATE TABLE pair (a INTEGER, b INTEGER)"))


def test_output_cannot_replace_the_database(tmp_path):
    path = create_sqlite_file(tmp_path / "a.db", LIBRARY)
    for source in (path, write_manifest(tmp_path, "a.db", "")):
        assert "would replace the input" in run_command("walks", source, "-o", path).output


def test_postgresql_types_and_encoding(postgresql_server):
    url = postgresql_server.create_database(
        """
    CREATE TYPE mood AS ENUM ('calm', 'wild');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN price AS numeric;
    CREATE TABLE account (id numeric(30) PRIMARY KEY);
    CREATE TABLE code (id char(5) PRIMARY KEY);
    CREATE TABLE digest (id bytea PRIMARY KEY);
    CREATE TABLE item (
        id uuid PRIMARY KEY, account numeric REFERENCES account, code char(5) REFERENCES code,
        digest bytea REFERENCES digest, cost price, mood mood, moods mood[], tags text[], vector numeric[],
        expires timestamptz, span interval, host inet, sold boolean, pair pair, extra jsonb
    );
    INSERT INTO account VALUES (123456789012345678901234567890);
    INSERT INTO code VALUES ('ab');
    INSERT INTO digest VALUES ('\\x00ff');
    INSERT INTO item VALUES ('00000000-0000-0000-0000-00000000000a', 123456789012345678901234567890, 'ab', '\\x00ff',
        0.25, 'calm', '{wild}', ARRAY['a', chr(233)], '{0.5,2}',
        'infinity', '1 day', '10.0.0.1', true, (1, 'x'), '{}');
    """,
        "LATIN1",
    )
    network = Network.read(url)
    item = "item:00000000-0000-0000-0000-00000000000a"
    assert network.ids == ["account:123456789012345678901234567890", "code:ab", "digest:00ff", item]
    assert network.n_edges == 3
    assert {name: value for name, [value] in get_node_features(network, "item").items()} == {
        "cost": 0.25,
        "mood": "calm",
        "moods": ["wild"],
        "tags": ["a", "é"],
        "vector[0]": 0.5,
        "vector[1]": 2,
        "expires": None,
        "span": 86400,
        "host": "10.0.0.1/32",
        "sold": 1,
        "pair": "(1,x)",
    }


def test_postgresql_schemas_partitions_privileges_and_read_only_transaction(postgresql_server, tmp_path):
    url = postgresql_server.create_database(f"""
    CREATE SCHEMA shop;
    CREATE TABLE item (id int PRIMARY KEY);
    CREATE TABLE shop.item (id int PRIMARY KEY, origin int REFERENCES public.item) PARTITION BY RANGE (id);
    CREATE TABLE shop.early PARTITION OF shop.item FOR VALUES FROM (0) TO (9);
    CREATE TABLE shop.sale (item int REFERENCES shop.item);
    CREATE SEQUENCE counter;
    INSERT INTO item VALUES (1);
    INSERT INTO shop.item VALUES (2, 1);
    INSERT INTO shop.sale VALUES (2);
    CREATE USER guest PASSWORD '{PASSWORD}';
    GRANT USAGE ON SCHEMA shop TO guest;
    GRANT SELECT ON item, shop.item TO guest;
    """)
    assert Network.read(url).ids == ["public.item:1", "sale:1", "shop.item:2"]
    assert Network.read(f"{url}&options=-csearch_path%3Dshop").ids == ["item:2", "sale:1"]
    network = Network.read(url.replace("admin", "guest"))
    assert network.ids == ["public.item:1", "shop.item:2"]
    assert "Left out tables without the SELECT privilege: shop.sale." in network.notes
    with pytest.raises(InputError, match="read-only transaction"):
        Network.read(write_manifest(tmp_path, url, """[network]\nquery = "SELECT 0, nextval('counter')" """))


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://admin:Zebra@/postgres?host={}",
        "postgres://admin@/postgres?host={}&password=Zebra",
        "postgresql://admin@/postgres?host={}&pass%77ord=Zebra",
        "postgresql://admin@/postgres?host={}&password=a&Zebra=b",
        "postgresql://admin@/postgres?host={}&password=a=Zebra",
        "postgresql://admin:a%Zebra@/postgres?host={}",
        "postgresql://admin:a Zebra@/postgres?host={}",
        "postgresql://admin:a@Zebra@/postgres?host={}",
        "postgresql://admin:1/Zebra@/postgres?host={}",
        "mysql://admin:Zebra@/postgres?host={}",
    ],
)
def test_errors_hold_no_password(postgresql_server, tmp_path, template):
    url = template.format(postgresql_server.socket_directory)
    for source in (url, write_manifest(tmp_path, url, "")):
        with pytest.raises(InputError, match="authentication failed|URL") as raised:
            Network.read(source)
        assert "Zebra" not in "".join(traceback.format_exception(raised.value)) + repr(raised.value)


@pytest.mark.parametrize("url", ["postgresql://admin:a@Zebra@/db", "postgresql:///db?password=a&Zebra"])
def test_url_in_place_of_a_path_is_masked(tmp_path, url):
    manifest = write_input_file(tmp_path, "n.toml", f"[nodes.a]\ntable = '{url}'")
    for args in (["--text", url], ["a.csv", url], ["--dataset", "stdlib", url], [manifest]):
        result = run_command("info", *args)
        assert result.exit_code and "Error" in result.output and "Zebra" not in result.output


def test_outputs_hold_no_password(postgresql_server, tmp_path, monkeypatch):
    url = postgresql_server.create_database(LIBRARY) + "&sslpassword=Zebra"
    monkeypatch.chdir(tmp_path)
    results = [
        run_command("mrnr", "train", url, "-o", "v.npy", "--model", "v.model"),
        run_command("similar", "v.npy", "reader:9", "--exclude-edges", url, "--text", url),
        run_command("info", url, "--write-manifest", "n.toml"),
    ]
    assert [(result.exit_code, "Zebra" in result.output) for result in results] == [(0, False)] * 3
    with zipfile.ZipFile("v.model") as archive:
        contents = [*map(archive.read, archive.namelist()), *(path.read_bytes() for path in tmp_path.iterdir())]
    assert not any(b"Zebra" in content for content in contents)


def test_chinook_is_the_same_in_both_databases_and_groups_tracks(shared_data, postgresql_server):
    path = shared_data / "chinook" / "Chinook_Sqlite.sqlite"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        dump = list(connection.iterdump())
        artist_by_track = dict(connection.execute("SELECT 'Track:' || TrackId, ArtistId FROM Track NATURAL JOIN Album"))
    tables = [re.sub(r"[][]", '"', statement) for statement in dump if statement.startswith("CREATE TABLE")]
    order = [
        "Artist",
        "Album",
        "Employee",
        "Customer",
        "Genre",
        "MediaType",
        "Track",
        "Invoice",
        "InvoiceLine",
        "Playlist",
        "PlaylistTrack",
    ]
    statements = [table for name in order for table in tables if table.startswith(f'CREATE TABLE "{name}"')]
    schema = "".join(statements).replace("NVARCHAR", "VARCHAR").replace("DATETIME", "TIMESTAMP")
    rows = "".join(statement for statement in dump if statement.startswith("INSERT"))
    network = Network.read(path)
    url = postgresql_server.create_database(f"{schema} SET session_replication_role = replica; {rows}")
    assert to_plain_data(Network.read(url)) == to_plain_data(network)

    is_track = network.of_kind("Track")
    vectors = MRNR(random_state=0, n_jobs=1).fit(network).embedding_[is_track]
    artists = np.array([artist_by_track[node] for node in np.array(network.ids)[is_track]])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -1)
    assert (artists[similarities.argmax(axis=1)] == artists).mean() > 0.85
