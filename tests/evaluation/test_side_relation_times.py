"""A split by time also applies its cutoff to the side relations that have times."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from nrl_fast import Network
from nrl_fast.cli import main
from nrl_fast.evaluation.ranking_splits import collect_timed_edges, split_by_time
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.roles import Roles

SCHEMA = """
CREATE TABLE customer (id INTEGER PRIMARY KEY);
CREATE TABLE product (id INTEGER PRIMARY KEY);
CREATE TABLE purchase (customer_id REFERENCES customer, product_id REFERENCES product, created DATE);
CREATE TABLE visit (customer_id REFERENCES customer, product_id REFERENCES product, created DATE);
CREATE TABLE wish (customer_id REFERENCES customer, product_id REFERENCES product);
"""


def create_database(path, visit_days):
    """Purchases are on the days 1 to 10, so the cutoff is day 8. Customer 0 visits product 20 on `visit_days`."""
    purchases = [
        (customer, (customer + day) % 20, f"2024-01-{day:02}") for customer in range(20) for day in range(1, 11)
    ]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(SCHEMA)
        connection.executemany("INSERT INTO customer VALUES (?)", zip(range(20)))
        connection.executemany("INSERT INTO product VALUES (?)", zip(range(22)))
        connection.executemany("INSERT INTO purchase VALUES (?, ?, ?)", purchases)
        connection.executemany("INSERT INTO visit VALUES (0, 20, ?)", [(f"2024-01-{day:02}",) for day in visit_days])
        connection.execute("INSERT INTO visit VALUES (1, 21, '2024-01-09')")
        connection.executemany("INSERT INTO wish VALUES (?, ?)", [(index, index) for index in range(20)])
    return str(path)


def test_side_relation_keeps_only_rows_up_to_the_cutoff(tmp_path):
    network = Network.read(create_database(tmp_path / "shop.sqlite", [2, 8, 9, 10]))
    graph = Graph.from_network(network, roles=Roles.from_network(network, "purchase"))
    train, is_test = split_by_time(network, graph, collect_timed_edges(network, graph))
    edges = {relation.name: relation.edges for relation in train.relations}
    assert (is_test.sum(), edges["purchase"].nnz, edges["wish"].nnz) == (40, 160, 20)
    assert [train.ids[row] for row in np.concatenate(edges["visit"].coords)] == ["customer:0", "product:20"]
    assert edges["visit"].data.tolist() == [2]
    assert train.adjacency.nnz == 2 * (160 + 20 + 1)


@pytest.mark.parametrize(
    ("relation", "visit_days", "split"),
    [("purchase", [2], "time"), ("purchase", [10], "time"), ("wish", [2], "random")],
)
def test_ranking_accepts_times_in_other_link_tables(tmp_path, relation, visit_days, split):
    database = create_database(tmp_path / "shop.sqlite", visit_days)
    arguments = ["evaluate", "ranking", database, "--relation", relation, "--dim", "8", "--threads", "1", "--json"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["split"] == split
