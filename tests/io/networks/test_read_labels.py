"""A label file and the same labels in Python give the same classes."""

import logging
from collections import Counter

import pandas as pd
import pytest
from reading import parse_suggested_options, write_input_file

from nrl_fast import InputError
from nrl_fast.io.networks.labels import read_labels
from nrl_fast.tasks.labels import as_labels

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
}


def write_labels(directory, values, suffix="csv"):
    path = directory / f"labels.{suffix}"
    WRITERS[suffix](pd.DataFrame({"id": [f"n{row}" for row in range(len(values))], "label": values}), path)
    return path


def count_classes(path, **options):
    return Counter(read_labels(path, **options).labels)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("marker", ["NA", "N/A", "null", "NaN", "None", "#N/A", "\\N", "<NA>", " NA ", "?", "-"])
def test_missing_value_markers_are_skipped(tmp_path, marker, suffix):
    labels = read_labels(write_labels(tmp_path, ["red", marker, "blue", marker], suffix))
    assert (labels.ids, labels.labels) == (["n0", "n2"], ["red", "blue"])


def test_skipped_rows_are_counted(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "nrl_fast"):
        read_labels(write_labels(tmp_path, ["red", "NA", "NA", "NA", "", "", "null"]))
    assert "missing label: 6 ('NA': 3, empty: 2, 'null': 1)" in caplog.text


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "1.0", "1", "0.0", "NA", "1.000000000000000000e+00"], {"0": 2, "1": 3}),
        (["0.5", "1.0", "0.50", "0.5", "1"], {"0.5": 3, "1": 2}),
        (["True", "TRUE", "True", "False", "false"], {"True": 3, "False": 2}),
        (["mW", "MW", "kW"] * 3, {"mW": 3, "MW": 3, "kW": 3}),
        (["mW"] * 30 + ["MW"], {"mW": 30, "MW": 1}),
        (["Polish"] * 30 + ["polish"] * 10, {"Polish": 30, "polish": 10}),
        (["red", "RED"] + ["Red"] * 20, {"Red": 22}),
        (["1", "2", "unknown", "?"], {"1": 1, "2": 1}),
        (["mild", "none", "unknown"], {"mild": 1, "none": 1, "unknown": 1}),
        (["+", "-", "-"], {"+": 1, "-": 2}),
        (["Bjo\u0308rk", "Björk", "Björk", "Yew"], {"Björk": 3, "Yew": 1}),
    ],
)
def test_files_and_pandas_give_the_same_classes(tmp_path, values, expected):
    path = write_labels(tmp_path, values)
    assert count_classes(path) == count_classes(write_labels(tmp_path, values, "parquet")) == expected
    for options in ({}, {"dtype": str, "keep_default_na": False}):
        assert as_labels(pd.read_csv(path, index_col="id", **options).label) == read_labels(path)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("values", [[True, False, True], [1.0, 2.5, None], [["a b", "c"], ["c"], []]])
def test_typed_values_give_the_classes_of_the_series(tmp_path, values, suffix):
    assert read_labels(write_labels(tmp_path, values, suffix)) == as_labels(pd.Series(values, ["n0", "n1", "n2"]))


def test_codes_keep_their_digits(tmp_path):
    assert count_classes(write_labels(tmp_path, ["01", "1", "3.10", "1E5"])).keys() == {"01", "1", "3.10", "1E5"}
    assert count_classes(write_labels(tmp_path, ["3.1", "3.10"]), keep_labels="3.10").keys() == {"3.1", "3.10"}


def test_decimal_commas(tmp_path):
    assert count_classes(write_input_file(tmp_path, "l.csv", "id;label\na;1,0\nb;1\nc;2,5\n")) == {"1": 2, "2,5": 1}


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        (["NA", "EU", "APAC"], "csv"),
        (["NA", "ZA", "BW"], "xlsx"),
        (["None", "Mild", "Severe"], "csv"),
        (["NA", "red", "blue", None], "parquet"),
    ],
)
def test_an_ambiguous_marker_is_refused_with_both_options(tmp_path, values, suffix):
    path = write_labels(tmp_path, values, suffix)
    with pytest.raises(InputError, match="usually marks a missing value") as error:
        read_labels(path)
    assert [read_labels(path, **options).labels for options in parse_suggested_options(error.value)] == [
        values[:3],
        values[1:3],
    ]


@pytest.mark.parametrize("suffix", ["parquet", "quoted.csv", "jsonl"])
def test_the_string_na_among_regions_is_a_class(tmp_path, suffix):
    values = ["NA", "EU", None, "APAC"]
    labels = read_labels(write_labels(tmp_path, values, suffix))
    assert labels.labels == as_labels(pd.Series(values)).labels == ["NA", "EU", "APAC"]


@pytest.mark.parametrize("short_row", ["", '"d"," "\n'])
def test_quoted_and_unquoted_na_differ_as_in_r(tmp_path, short_row):
    content = f'"id","label","x"\n"a","NA",1\n"b",NA,1\n{short_row}"NA","EU",1\n'
    labels = read_labels(write_input_file(tmp_path, "l.csv", content))
    assert (labels.ids, labels.labels) == (["a", "NA"], ["NA", "EU"])


def test_options_name_other_missing_values_and_classes(tmp_path):
    path = write_labels(tmp_path, ["-1.0", "-1", "null", "2"])
    assert count_classes(path, missing_labels=-1, keep_labels="null") == {"null": 1, "2": 1}
    with pytest.raises(InputError, match="in both"):
        read_labels(path, missing_labels="2", keep_labels="2")


def test_a_column_of_only_markers_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no labels"):
        read_labels(write_labels(tmp_path, ["NA", "NA"]), keep_labels="x")
