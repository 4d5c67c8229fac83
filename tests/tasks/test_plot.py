from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from blobs import make_blob_embedding
from matplotlib.image import imread

from nrl_fast import Embedding, InputError
from nrl_fast.tasks import layout, legend
from nrl_fast.tasks.image import FONT, select_fonts


def read_svg_texts(svg):
    return [element.text for element in ElementTree.parse(svg).iterfind(".//{*}text")]


def test_nearest_points_in_the_projection_have_the_same_class():
    points = layout.compute_tsne(make_blob_embedding(90).vectors, 0)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert np.array_equal(nearest % 3, np.arange(90) % 3)


def test_a_png_shows_a_colour_for_each_label(tmp_path):
    make_blob_embedding(60).plot(tmp_path / "map.PNG", pd.Series(np.arange(60) % 3))
    pixels = (imread(tmp_path / "map.PNG")[:, :900, :3] * 255).round().astype(int)  # left of the legend
    colours = {f"#{value:06x}" for value in np.unique(pixels @ [2**16, 2**8, 1])}
    assert colours & set(legend.COLOURS[:5]) == set(legend.COLOURS[:3])


def test_labels_are_not_parsed_as_markup_or_math(tmp_path):
    names = ["$5 to $10", "_hidden", r"$\nosuch{$", "<b>&", "北京", "bell\a", "x" * 100 + "end"]
    make_blob_embedding(49).plot(tmp_path / "map.svg", {node: names[node % 7] for node in range(49)}, title="$a_b$")
    expected = [*names[:5], r"bell\x07", "x" * 22 + "…" + "x" * 18 + "end"]
    assert set(read_svg_texts(tmp_path / "map.svg")) == {
        "$a_b$: t-SNE of 49 nodes",
        *(f"{name} (7)" for name in expected),
    }


def test_characters_without_a_glyph_are_escaped():
    assert select_fonts(["é Ω ж"]) == ([FONT], set())
    assert legend.format_for_display("a北", {"北"}) == r"a\u5317"


def test_the_legend_lists_the_most_frequent_labels_and_merges_the_rest():
    labels = {node: f"class {node % 20 if node < 100 else node}" for node in range(130)}
    groups = legend.group_nodes(make_blob_embedding(140), labels)
    assert [group.name for group in groups] == [*(f"class {i}" for i in range(20)), "30 other labels", "no label"]
    assert [len(group.rows) for group in groups] == [5] * 20 + [30, 10]
    assert len({(group.colour, group.marker) for group in groups}) == 22


def test_a_multi_label_node_is_assigned_to_its_rarest_label():
    groups = legend.group_nodes(
        make_blob_embedding(3), {0: ["common", "rare"], 1: "common", 2: None, "unknown": "rare"}
    )
    assert {group.name: group.rows.tolist() for group in groups} == {"common": [1], "rare": [0], "no label": [2]}


def test_a_sample_takes_labelled_nodes_first_and_keeps_rare_labels():
    labels = dict.fromkeys(range(5000), "common") | {7: "rare"}
    rows = legend.sample_plot_rows(
        legend.group_nodes(make_blob_embedding(20_000), labels), 50, np.random.default_rng(0)
    )
    assert len(set(rows)) == 50 and 7 in rows and 2500 < rows.max() < 5000


def test_a_sampled_plot_reports_its_sample_size_and_is_deterministic(tmp_path):
    for name in ("a.svg", "b.svg"):
        make_blob_embedding(500).plot(tmp_path / name, sample=45)
    assert read_svg_texts(tmp_path / "a.svg") == ["t-SNE of 45 of 500 nodes"]
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()


@pytest.mark.parametrize("vectors", [[[1, 2]], [[1], [-1]], np.zeros((5, 4)), np.ones((5, 4)), np.eye(3)])
def test_tiny_and_degenerate_plots_annotate_every_node(tmp_path, vectors):
    embedding = Embedding("abcde"[: len(vectors)], vectors)
    embedding.plot(tmp_path / "map.svg")
    assert set(embedding.ids) < set(read_svg_texts(tmp_path / "map.svg"))


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [("map.gif", None, ".png or .svg"), ("map.png", {"x": 1}, "share no id"), ("map.png", [1, 2], "by id")],
)
def test_invalid_arguments_are_rejected(tmp_path, name, labels, message):
    with pytest.raises(InputError, match=message):
        make_blob_embedding(5).plot(tmp_path / name, labels)


def test_a_legend_counts_the_points_drawn_and_the_nodes_with_the_label(tmp_path):
    labels = {node: ["all", "even"] if node % 2 == 0 else "all" for node in range(50)}
    make_blob_embedding(50).plot(tmp_path / "map.svg", labels)
    assert {"all (25 of 50)", "even (25)"} < set(read_svg_texts(tmp_path / "map.svg"))


def test_out_of_sample_points_lie_near_their_own_class(monkeypatch):
    monkeypatch.setattr(layout, "LANDMARK_COUNT", 60)
    points = layout.compute_layout(make_blob_embedding(600).vectors, 0)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert np.array_equal(nearest % 3, np.arange(600) % 3) and len(np.unique(points, axis=0)) == 600


def test_without_a_path_the_plot_is_returned_for_a_notebook():
    picture, page = make_blob_embedding(9).plot(), make_blob_embedding(9).plot(format="html")
    assert picture._repr_png_().startswith(b"\x89PNG") and picture._repr_html_() is None
    assert page._repr_html_().count("<") == 2 and "Plotly.newPlot" in page._repr_html_()
