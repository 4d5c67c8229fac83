"""Numeric labels are refused if they are measurements, and accepted if they are classes."""

import numpy as np
import pandas as pd
import pytest
from blobs import make_blob_embedding

from nrl_fast import InputError
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.cluster import cluster
from nrl_fast.io.networks.labels import read_labels
from nrl_fast.tasks.label_matching import match_labels

RNG = np.random.default_rng(0)
MEASUREMENTS = {
    "prices": RNG.uniform(100, 500, 90).round(2),
    "few prices": [9.99, 24.5, 3.2, 18.75, 7.1],
    "whole prices": RNG.integers(100, 5000, 15),
    "durations": RNG.uniform(2, 5, 2000).round(1),
    "ages": RNG.integers(18, 80, 2000),
    "normal ages": RNG.normal(45, 9, 200).round(),
    "years": RNG.integers(1970, 2025, 2000),
    "salaries": RNG.integers(30, 90, 2000) * 1000,
    "heavy-tailed counts": RNG.pareto(0.8, 2000).astype(int),
    "currency": [f"${value:,.2f}" for value in RNG.uniform(500, 5000, 60)],
    "decimal commas": [f"{value:.1f}".replace(".", ",") for value in RNG.uniform(2, 5, 500)],
    "units": [f"{value:.1f} min" for value in RNG.uniform(2, 5, 500)],
    "a few words": ["free", "free", *map(str, RNG.uniform(1, 50, 60).round(2))],
}
CLASSES = {
    "349 codes": RNG.integers(0, 349, 5000),
    "349 skewed codes": RNG.choice(349, 1000, p=(weights := 1 / np.arange(1, 350)) / weights.sum()),
    "codes from 1": RNG.integers(1, 71, 500),
    "ratings": RNG.integers(1, 6, 100),
    "half stars": RNG.integers(1, 11, 12) / 2,
    "tenths": RNG.integers(0, 11, 200) / 10,
    "a few years": RNG.integers(2010, 2021, 200),
    "postcodes": RNG.choice(RNG.integers(10_000, 99_999, 40), 1000),
    "grouped codes": RNG.integers(1, 7, 1000) * 100 + RNG.integers(1, 9, 1000),
    "padded codes": [f"{code:03}" for code in RNG.integers(30, 70, 500)],
}


@pytest.mark.parametrize("values", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_measurements_are_refused(values):
    with pytest.raises(InputError, match="(?s)look like measurements.*--categorical"):
        match_labels(make_blob_embedding(len(values)), pd.Series(values, name="label"))


@pytest.mark.parametrize("values", CLASSES.values(), ids=CLASSES)
def test_numeric_classes_are_accepted(values):
    assert len(match_labels(make_blob_embedding(len(values)), pd.Series(values)).class_names) == len(set(values))


def test_the_column_name_decides_between_codes_and_a_quantity(tmp_path):
    embedding, codes = make_blob_embedding(600), pd.Series(np.arange(600) % 60).rename_axis("id")
    codes.rename("age").to_csv(tmp_path / "labels.csv")
    for labels in (codes.rename("age"), read_labels(tmp_path / "labels.csv")):
        with pytest.raises(InputError, match="look like measurements"):
            match_labels(embedding, labels)
    assert len(match_labels(embedding, (codes + 100).rename("category_id")).class_names) == 60


@pytest.mark.parametrize("task", [classify, cluster, lambda embedding, labels: embedding.predict(labels)])
def test_every_task_refuses_measurements(task):
    with pytest.raises(InputError, match="look like measurements"):
        task(make_blob_embedding(90), dict(enumerate(MEASUREMENTS["prices"])))


def test_measurements_can_be_declared_as_classes(tmp_path):
    years = pd.Series(MEASUREMENTS["years"], name="year").rename_axis("id")
    years.to_csv(tmp_path / "labels.csv")
    for labels in (years.astype("category"), read_labels(tmp_path / "labels.csv", categorical=True)):
        assert len(match_labels(make_blob_embedding(2000), labels).class_names) == 55
