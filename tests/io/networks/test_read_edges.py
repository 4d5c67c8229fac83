import gzip
import io
import subprocess
import sys

import numpy as np
import pytest
from reading import EXPECTED_EDGES, get_edge_weights, read_from_contents, write_input_file

from nrl_fast import InputError, Network

ROWS = "a,b,1.5\nb,c,2\nc,d,0.5\n"
WITH_HEADER = "source,target,weight\n" + ROWS
FILE_VARIANTS = {
    "no header": ROWS,
    "tabs": WITH_HEADER.replace(",", "\t"),
    "semicolons": WITH_HEADER.replace(",", ";"),
    "bars": WITH_HEADER.replace(",", "|"),
    "spaces": "  a   b 1.5 \nb \t c  2\nc d 0.5",
    "spaces and quotes": '"source" "target" "weight"\n"a" "b" 1.5\n"b"  "c" 2\n"c" "d" 0.5\n',
    "byte-order mark": "\ufeff" + WITH_HEADER,
    "CRLF": WITH_HEADER.replace("\n", "\r\n"),
    "CR": WITH_HEADER.replace("\n", "\r"),
    "empty rows": "\n\nsource,target,weight\n\na,b,1.5\n,,\nb,c,2\n   \nc,d,0.5\n,,\n\n",
    "rows of separators": "a,b,1.5\n,,\nb,c,2\nc,d,0.5\n,,\n",
    "comments": "# made by me, today\n% 3 edges\n#more\n" + ROWS,
    "comment under the header": "source,target,weight\n# three rows\n" + ROWS,
    "commented header": "# source\ttarget\tweight\n" + ROWS.replace(",", "\t"),
    "title": "Who knows whom\n\n" + WITH_HEADER,
    "title with commas": "Friends, family, others\n" + WITH_HEADER,
    "title in a sheet": "Export,,\nBy: me,2024,\n,,\n" + WITH_HEADER,
    "title above spaces": "My small network\n" + WITH_HEADER.replace(",", " "),
    "Excel's separator line": "sep=;\n" + WITH_HEADER.replace(",", ";"),
    "quoted": '"source","target","weight"\n"a","b","1.5"\n"b","c","2"\n"c","d","0.5"\n',
    "spaces around cells": 'source , target , weight\n a , b , 1.5\nb, "c", 2\nc ,\u00a0d,0.5 \n',
    "letter case": "Source,TARGET,Weight\n" + ROWS,
    "pandas index": ",source,target,weight\n0,a,b,1.5\n1,b,c,2\n2,c,d,0.5\n",
    "pandas index, no names": ",0,1,2\n0,a,b,1.5\n1,b,c,2\n2,c,d,0.5\n",
    "pandas index saved twice": "Unnamed: 0,x,y,w\n0,a,b,1.5\n1,b,c,2\n2,c,d,0.5\n",
    "decimal commas": "a;b;1,5\nb;c;2\nc;d;0,5\n",
    "decimal commas, tabs": "a\tb\t1,5\nb\tc\t2\nc\td\t0,5\n",
    "decimal commas, spaces": "a b 1,5\nb c 2\nc d 0,5\n",
    "other order": "weight,target,source\n1.5,b,a\n2,c,b\n0.5,d,c\n",
    "Gephi": "Source,Target,Type,Id,Label,Weight\na,b,Directed,0,,1.5\nb,c,Directed,1,,2\nc,d,Directed,2,,0.5\n",
    "trailing separators": WITH_HEADER.replace("\n", ",\n"),
    "trailing separators, no header": ROWS.replace("\n", ",\n"),
    "some trailing separators": "source,target,weight\na,b,1.5,\nb,c,2\nc,d,0.5,,\n",
    "joined files": "source,target,weight\na,b,1.5\nsource,target,weight\nb,c,2\nc,d,0.5\n",
    "NetworkX": "a b {'weight': 1.5}\nb c {'kind': 'x', 'weight': 2}\nc d {'weight': 0.5, 'k': 1}\n",
    "gzip": gzip.compress(WITH_HEADER.encode()),
    "UTF-16": WITH_HEADER.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + WITH_HEADER).encode("utf-16-be"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_the_same_network(tmp_path, variant):
    network = read_from_contents(tmp_path, FILE_VARIANTS[variant], directed=True)
    assert (network.ids, get_edge_weights(network)) == (list("abcd"), EXPECTED_EDGES)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(WITH_HEADER.encode()))))
    assert get_edge_weights(Network.read("-")) == EXPECTED_EDGES
    with pytest.raises(InputError, match="Only one"):
        Network.read("-", text="-")


@pytest.mark.parametrize(
    "content", ["# tags\na\tb\n#python\tb\n", "#python,b\na,b\n", "source,target\n#python,b\na,b\n"]
)
def test_a_hashtag_is_an_id(tmp_path, content):
    assert get_edge_weights(read_from_contents(tmp_path, content)) == {("#python", "b"): 1, ("a", "b"): 1}


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16-le", "utf-32"])
def test_non_utf8_file_requires_encoding_option(tmp_path, encoding):
    content = "a,b\nMüller,José\n".encode(encoding)
    with pytest.raises(InputError, match=r"edges.txt, line \d.*--encoding"):
        read_from_contents(tmp_path, content)
    assert read_from_contents(tmp_path, content, encoding=encoding).ids == ["José", "Müller", "a", "b"]
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        read_from_contents(tmp_path, content, encoding="klingon")


@pytest.mark.parametrize(
    ("first", "rest", "is_header"),
    [
        ("from,to", "x,y", True),
        ("FromNodeId,ToNodeId", "x,y", True),
        ("node_1,node_2", "x,y", True),
        ("user_id,movieId", "x,y", True),
        ("left,right", "1,2", True),
        ("mentor,pupil,w", "x,y,3", True),
        ("mentor,pupil", "x,y", False),
        ("book,film", "film,song", False),
        ("user1,user2", "user2,user3", False),
        ("node1,node2", "node3,node4", False),
        ("user_17,item_3", "x,y", False),
        ("hub,1", "2,3", False),
        ("u,v", "v,w", False),
        ("NA,null", "1,2", False),
    ],
)
def test_header_is_inferred_reported_and_overridable(tmp_path, first, rest, is_header):
    content, first_id = f"{first}\n{rest}\n", first.split(",")[0]
    network = read_from_contents(tmp_path, content)
    assert (first_id not in network.ids) == is_header
    assert ("header on line 1" if is_header else "no header") in network.notes[0]
    assert first_id not in read_from_contents(tmp_path, content, header=True).ids
    assert first_id in read_from_contents(tmp_path, content, header=False, weighted=False).ids


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_ids_are_text(tmp_path, separator):
    ids = ["007", "7", "NA", "null", "1e3", "8278237827", "a#1", "New York", "北京"]
    network = read_from_contents(tmp_path, "".join(f"{a}{separator}{b}\n" for a, b in zip(ids, ids[1:], strict=False)))
    assert network.ids == sorted(ids)
    assert network.n_edges == 8


@pytest.mark.parametrize(
    "ids",
    [
        ["-3", "2", "007", "7", "10"],
        ["2", "10", "123456789012"],
        ["2", "10", "9" * 25, "1" + "0" * 25],
        ["10", "2", "B", "a", "é"],
        ["10", "2", "a long id of many bytes", "é"],
    ],
)
def test_ids_only_in_edges_are_sorted(tmp_path, ids):
    assert (
        read_from_contents(tmp_path, "".join(f"{node}\t{ids[1]}\n" for node in reversed(ids)), header=False).ids == ids
    )


def test_duplicate_edges_self_loops_and_zero_weights(tmp_path):
    content = "a,b,1\na,b,2\nb,a,2.5\nc,c,1\nd,a,0\n"
    network = read_from_contents(tmp_path, content)
    assert (network.ids, get_edge_weights(network)) == (list("abcd"), {("a", "b"): 3})
    assert "Left out 1 self-loop." in network.notes
    assert get_edge_weights(read_from_contents(tmp_path, content, directed=True)) == {("a", "b"): 3, ("b", "a"): 2.5}


def test_reverse_duplicates_give_one_undirected_edge(tmp_path):
    assert get_edge_weights(read_from_contents(tmp_path, ROWS + "b,a,1.5\nc,b,2\nd,c,0.5\n")) == EXPECTED_EDGES


def test_extreme_weights_stay_finite_and_positive(tmp_path):
    weights = read_from_contents(tmp_path, "a,b,1e-300\nb,c,1e30\nb,c,1e30\n").adjacency.data
    assert len(weights) == 4
    assert np.isfinite(weights).all()
    assert weights.min() > 0


@pytest.mark.parametrize("cell", ["2024-01-31", "friend", "-1", "NaN", "inf", "1e99", ""])
def test_invalid_weight_is_rejected(tmp_path, cell):
    content = f"# note\nsource,target,w\na,b,1\n\nb,c,{cell}\n"
    with pytest.raises(InputError, match=f"edges.txt, line 5: .*{'--signed' if cell == '-1' else '--no-weights'}"):
        read_from_contents(tmp_path, content)
    assert get_edge_weights(read_from_contents(tmp_path, content, weighted=False)) == {("a", "b"): 1, ("b", "c"): 1}


@pytest.mark.parametrize("content", ["a b 1700000000\n", "a,b,20240131\n", "a,b,1999\n"])
def test_a_numeric_date_is_not_silently_a_weight(tmp_path, content):
    with pytest.raises(InputError, match=r"(?s)dates.*--no-weights"):
        read_from_contents(tmp_path, content)
    assert read_from_contents(tmp_path, content, weight_column=3).adjacency.data.min() >= 3


def test_ambiguous_comma_requires_decimal_option(tmp_path):
    content = "a\tb\t12\nb\tc\t1,234\n"
    with pytest.raises(InputError, match="line 2: .*'1,234'.*--decimal"):
        read_from_contents(tmp_path, content)
    assert get_edge_weights(read_from_contents(tmp_path, content, decimal="point"))["b", "c"] == 1234
    assert get_edge_weights(read_from_contents(tmp_path, content, decimal="comma"))["b", "c"] == pytest.approx(1.234)


def test_columns_of_a_wider_table(tmp_path):
    content = "when,Buyer,Thing,paid\nmon,a,b,1.5\ntue,b,c,2\nwed,c,d,0.5\n"
    assert (
        get_edge_weights(
            read_from_contents(tmp_path, content, source_column="buyer", target_column=3, weight_column="paid")
        )
        == EXPECTED_EDGES
    )
    with pytest.raises(InputError, match="no column 'cost' .--weight-column.*when, Buyer"):
        read_from_contents(tmp_path, content, source_column="buyer", target_column="thing", weight_column="cost")
    with pytest.raises(InputError, match="(?s)--weight-column.*--adjacency-list"):
        read_from_contents(tmp_path, "1 2 3 4\n2 3 4 5\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nb,c\n\nc\nd,e\n", "line 4: expected 2 cells"),
        ("a\tb\nc\n", "line 2: expected 2 cells"),
        ("c\na b\nb c\n", "line 1: expected 2 cells"),
        ("source,target\na,b\nb,c,d\n", "line 3: expected 2 cells"),
        ("a,b\nb,\n", "line 2: the id"),
        ('a,b\n"b\nc",d\n', "line 2: the id"),
        ('a,b\nb,"c\nd,e\n', "line 2: a quote"),
        ("1 2 3\n2\n3 1\n", "--adjacency-list"),
        ("Title,\na,b\n", "line 1: .*title"),
        ("source,weight\na,1\n", "not both a source and a target"),
        ("", "line 1: the file is empty"),
        ("\n# nothing\n", "line 1: the file is empty"),
        ("source,target\n", "no nodes"),
        (b"PK\x03\x04abc", "workbook"),
        ('<?xml version="1.0"?>\n<graphml>\n', "cannot be read as GraphML"),
        (b"PAR1\x15abc", "Parquet"),
    ],
)
def test_broken_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_from_contents(tmp_path, content)
    assert "edges.txt" in str(error.value)


def test_error_late_in_file_reports_line_number(tmp_path):
    rows = "".join(f"n{i}\tn{i + 1}\n" for i in range(20_000))
    with pytest.raises(InputError, match="line 20001: expected"):
        read_from_contents(tmp_path, rows + "alone\n" + rows)
    with pytest.raises(InputError, match=r"edges.txt, line \d{4,}: the gzip file is cut short"):
        read_from_contents(tmp_path, gzip.compress(rows.encode())[:-20_000])


def test_missing_files_and_unknown_options(tmp_path):
    for path in (tmp_path / "absent.tsv", tmp_path / "absent.npz", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            Network.read(path)
    with pytest.raises(InputError, match="no option 'heder'"):
        read_from_contents(tmp_path, ROWS, heder=True)


@pytest.mark.parametrize("content", ["1 2 3 \n2 3\n4\n", "1,2,3\n2,3\n4\n", "1\t2\t3\n2\t3\n4\n", "1\t2 3\n2\t3\n4\n"])
def test_adjacency_list(tmp_path, content):
    network = read_from_contents(tmp_path, content, adjacency_list=True)
    assert (network.ids, set(get_edge_weights(network))) == (list("1234"), {("1", "2"), ("1", "3"), ("2", "3")})


def test_limit_errors_report_the_size(tmp_path, monkeypatch):
    monkeypatch.setattr("nrl_fast.io.tables.delimited.MAX_CELL_BYTES", 50)
    with pytest.raises(InputError, match="line 2: a cell has 60 bytes; the limit is 50"):
        read_from_contents(tmp_path, f"a,b\nb,{'c' * 60}\n")
    huge = write_input_file(
        tmp_path, "huge.mtx", "%%MatrixMarket matrix coordinate real general\n" + "9000000000000 " * 2 + "0\n"
    )
    with pytest.raises(InputError, match="GB of memory"):
        Network.read(huge)


def test_reading_and_encoding_import_nothing_heavy(tmp_path):
    write_input_file(tmp_path, "e.csv", 'a;b;1,5\n"b";c;2\n')
    write_input_file(tmp_path, "t.csv", "id,text\na,café au lait\na,x y\nb,北京\n")
    write_input_file(tmp_path, "f.csv", "id,age,city,day\na,1,x,2024-01-01\nb,,x,2024-01-02\nc,3,,\nc,3,,\n")
    script = (
        "import sys; from nrl_fast import Network; from nrl_fast.io.networks.describe import describe_network;"
        "describe_network(Network.read('e.csv', text='t.csv', features='f.csv'));"
        "print({'pandas', 'sklearn', 'networkx', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"
