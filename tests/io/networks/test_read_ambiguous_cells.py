"""Cells and rows that have several interpretations are read correctly, or rejected with options that work."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from reading import get_edge_weights, get_node_texts, read_from_contents, write_input_file

from nrl_fast import InputError, Network
from nrl_fast.attributes.features import FeatureEncoder
from nrl_fast.io.networks.labels import read_labels
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables import chunking


def make_table_text(separator, **columns):
    rows = [["id", *columns], *([f"n{row}", *cells] for row, cells in enumerate(zip(*columns.values(), strict=True)))]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def read_feature_columns(directory, content, **options):
    return read_from_contents(directory, features=content, **options).features.to_pydict()


@pytest.mark.parametrize(
    ("separator", "other_cell", "cell", "expected"),
    [
        (";", "2,5", "31.250", 31250),
        (";", "2,5", "31,250", 31.25),
        (";", "2.5", "31.250", 31.25),
        (";", "2.5", "31,250", None),
        (";", "2", "31.250", None),
        (";", "2", "31,250", 31.25),
        ("\t", "2,5", "31.250", None),
        ("\t", "2", "31.250", 31.25),
        ("\t", "2", "31,250", None),
    ],
)
def test_other_columns_decide_the_decimal_mark(tmp_path, separator, other_cell, cell, expected):
    content = make_table_text(separator, sales=[cell, 40], rate=[other_cell, 1])
    if expected is None:
        with pytest.raises(InputError, match="line 2: .* decimals or thousands.*--decimal comma"):
            read_feature_columns(tmp_path, content)
    else:
        assert read_feature_columns(tmp_path, content)["sales"] == [expected, 40]


@pytest.mark.parametrize("seed", range(8))
def test_random_grouped_numbers_are_never_misread(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(10 ** rng.integers(4, 13), size=rng.integers(3, 60)).tolist()
    for separator, mark, rate in (("\t", ",", "0.5"), (";", ".", "0,5"), (";", " ", "0,5")):
        content = make_table_text(separator, x=[f"{n:,}".replace(",", mark) for n in values], y=[rate] * len(values))
        options = {"decimal": "point"} if mark == "," and max(values) < 10**6 else {}
        assert read_feature_columns(tmp_path, content, **options)["x"] == values


@pytest.mark.parametrize("list_separator", [",", " ", "|"])
@pytest.mark.parametrize("seed", range(6))
def test_random_code_lists_are_categories_or_rejected(tmp_path, seed, list_separator):
    rng = np.random.default_rng(seed)
    codes = rng.integers(100 if seed % 2 else 1, 130 if seed % 3 else 999, 10).astype(str)
    lists = [rng.choice(codes, rng.integers(1, 6)).tolist() for _ in range(30)]
    content = make_table_text("\t", words=list(map(list_separator.join, lists)))
    assert read_feature_columns(tmp_path, content, category_columns="words") == {"words": lists}
    try:
        assert read_feature_columns(tmp_path, content) == {"words": lists}
    except InputError as error:
        assert "--category-column words" in str(error)


def test_code_lists_in_typed_strings():
    features = Network.read(features=pa.table({"id": list("abc"), "words": ["4", "4,71,9", "9,250"]})).features
    assert features.to_pydict() == {"words": [["4"], ["4", "71", "9"], ["9", "250"]]}


def test_a_typing_error_among_decimal_commas_is_no_list(tmp_path):
    with pytest.raises(InputError, match="'1,2,3' in 'x' is not a finite number"):
        read_feature_columns(tmp_path, make_table_text(";", x=[*(f"{n},5" for n in range(20)), "1,2,3"]))


def test_all_ambiguous_columns_are_named_in_one_error(tmp_path):
    content = make_table_text("\t", issue=[*range(20), "S1"], year=range(21), page=["iv", *range(20)])
    advice = "--category-column issue --category-column page.*The columns are 'id', 'issue', 'year', 'page'"
    with pytest.raises(InputError, match=f"line 22: 'S1' in 'issue'.*'iv' in 'page'.*{advice}"):
        read_feature_columns(tmp_path, content)
    assert read_feature_columns(tmp_path, content, category_columns=["issue", "page"])["page"][:2] == ["iv", "0"]


def test_addresses_and_identifiers_are_not_text_by_default(tmp_path):
    content = "id,name,home,contact,doi\np,Old Mill,https://example.org/p,p@example.org,10.1/p\n"
    assert get_node_texts(read_from_contents(tmp_path, text=content)) == {"p": "Old Mill"}
    assert get_node_texts(read_from_contents(tmp_path, text=content, text_columns="doi")) == {"p": "10.1/p"}


def test_short_distinct_titles_are_text_and_repeated_names_are_categories():
    words = ["amber", "river", "night", "song", "blue", "road", "rain", "home", "fire", "glass"]
    titles = [f"{first} {second}" for first in words for second in words]
    encoder = FeatureEncoder.fit(Network.read(features=pa.table({"id": range(100), "name": titles})).features)
    assert (encoder.text_columns, encoder.categorical_columns) == ([0], [])
    encoder = FeatureEncoder.fit(Network.read(features=pa.table({"id": range(400), "name": titles * 4})).features)
    assert (encoder.text_columns, encoder.categorical_columns) == ([], [0])


def test_a_row_of_totals_is_skipped_and_named(tmp_path):
    content = "id;city;sales\np;Bern;1.000,5\nq;Graz;20\nGrand Total;;1.020,5\n"
    network = read_from_contents(tmp_path, features=content)
    assert network.ids == ["p", "q"] and "'Grand Total' on line 4" in network.notes[0]
    assert read_from_contents(tmp_path, "source,target,weight\np,q,1\nq,r,2\nTotal,,3\n").ids == list("pqr")
    assert read_labels(write_input_file(tmp_path, "l.csv", "id,label\np,1\nq,1\nTotal,2\n")).ids == ["p", "q"]


def test_a_node_named_total_is_kept(tmp_path):
    assert "Total" in read_from_contents(tmp_path, features="id,sales\nBP,5\nEni,3\nTotal,4\n").ids
    network = read_from_contents(tmp_path, "BP,Total\n", features="id,sales\nBP,5\nEni,3\nTotal,8\n")
    assert network.features["sales"].to_pylist() == [5, 3, 8]


def test_a_file_with_a_row_of_totals_is_not_chunked(tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 200)
    path = write_input_file(tmp_path, "f.csv", make_table_text(",", x=[1] * 200) + "Total,200\n")
    table = chunking.read_first_chunk(path, "features", ReadOptions())
    assert (len(table), table.chunks) == (200, None)


def test_a_short_last_row_without_a_line_break(tmp_path):
    header = "id,title,note\n"
    assert get_node_texts(read_from_contents(tmp_path, text=header + "p,one\nq,two")) == {"p": "one", "q": "two"}
    with pytest.raises(InputError, match="line 3: .*no line break.*truncated"):
        read_from_contents(tmp_path, text=header + "p,one,x\nq,tw")


def test_cells_beyond_a_last_column_of_features_are_a_vector(tmp_path):
    assert read_feature_columns(tmp_path, "id,embedding\np,1,2.5\nq,3,4\n") == {
        "embedding[0]": [1, 3],
        "embedding[1]": [2.5, 4],
    }
    network = read_from_contents(tmp_path, "source,target,list_of_features\np,q,0.5,2\nq,r,1.5,3\n")
    assert get_edge_weights(network) == {("p", "q"): 1, ("q", "r"): 1}


@pytest.mark.parametrize("content", ["source,target,weight\np,q,1,5\nq,r,2,5\n", "p q 0.5\nq r 1.5\nr s\n"])
def test_an_adjacency_list_is_not_advised_for_a_header_or_weights(tmp_path, content):
    with pytest.raises(InputError, match="expected 3 cells") as raised:
        read_from_contents(tmp_path, content)
    assert "--adjacency-list" not in str(raised.value)


@pytest.mark.parametrize("dialect", [{}, {"doublequote": False, "escapechar": "\\"}])
@pytest.mark.parametrize("seed", range(5))
def test_random_text_with_doubled_or_escaped_quotes(tmp_path, seed, dialect):
    rng, file = np.random.default_rng(seed), io.StringIO()
    texts = {f"n{row}": "x" + "".join(rng.choice(list('ab ,"\\\n'), 8)) + 'y"z' for row in range(20)}
    csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n", **dialect).writerows([("id", "text"), *texts.items()])
    assert get_node_texts(read_from_contents(tmp_path, text=file.getvalue())) == texts


def test_chunks_do_not_end_inside_a_cell_with_escaped_quotes(tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 150)
    monkeypatch.setattr(chunking, "HEAD_ROWS", 5)
    path = write_input_file(tmp_path, "t.csv", make_table_text(",", text=['"a \\"b\\", c\nd,e"'] * 40))
    chunks = chunking.read_first_chunk(path, "text", ReadOptions()).chunks
    assert {cell for index in range(len(chunks)) for cell in chunks.read(index).sample_cells(1)} == {'a "b", c\nd,e'}
