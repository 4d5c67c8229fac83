"""Any object with the Arrow C stream interface is read like an Arrow table."""

from contextlib import ExitStack

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from adbc_driver_sqlite import dbapi
from networks import to_plain_data

from nrl_fast import MRNR, Network
from nrl_fast.runtime.errors import InputError

EDGES = pa.table({"source": ["a", "b"], "target": ["b", "c"], "weight": [1.5, 2.0]})
TEXT = pa.table({"id": ["c", "a"], "title": ["Red fox", "Grey owl"]})
FEATURES = pa.table({"id": ["b", "c"], "size": [0.5, 2.5]})


class MinimalStream:
    def __init__(self, table):
        self.reader = table.to_reader(max_chunksize=1)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


@pytest.fixture(params=["minimal", "pyarrow", "polars", "duckdb", "adbc"])
def make_stream(request):
    with ExitStack() as stack:

        def make_adbc_stream(table):
            cursor = stack.enter_context(stack.enter_context(dbapi.connect(":memory:")).cursor())
            cursor.adbc_ingest("t", table)
            return cursor.execute("SELECT * FROM t").fetch_record_batch()

        yield {
            "minimal": MinimalStream,
            "pyarrow": pa.Table.to_reader,
            "polars": pl.DataFrame,
            "duckdb": duckdb.from_arrow,
            "adbc": make_adbc_stream,
        }[request.param]


@pytest.mark.parametrize("inputs", [{"text": TEXT, "features": FEATURES}, {"nodes": TEXT}, {"table": FEATURES}])
def test_streams_give_the_network_of_their_tables(make_stream, inputs):
    network = Network.read(make_stream(EDGES), **{role: make_stream(table) for role, table in inputs.items()})
    assert to_plain_data(network) == to_plain_data(Network.read(EDGES, **inputs))
    assert network.n_edges == 2 and (network.text is not None or network.features is not None)


def test_streams_in_sections(make_stream):
    network = Network.from_tables({"n": make_stream(TEXT)}, {("n", "to", "n"): make_stream(EDGES)})
    assert to_plain_data(network) == to_plain_data(Network.from_tables({"n": TEXT}, {("n", "to", "n"): EDGES}))


def test_new_streams_are_read_with_the_options_of_training():
    text = TEXT.append_column("tag", [["wild fox", "wild owl"]])
    model = MRNR(random_state=0, n_jobs=1).fit(MinimalStream(EDGES), text=MinimalStream(text), text_columns="tag")
    with pytest.raises(InputError, match="has no column 'tag'"):
        model.transform(text=MinimalStream(TEXT))


def test_consumed_stream_is_refused():
    stream = TEXT.to_reader()
    Network.read(EDGES, text=stream)
    with pytest.raises(InputError, match="can be read only once"):
        Network.read(EDGES, text=stream)
