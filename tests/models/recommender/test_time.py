"""Times, repeats, dislikes, explanations and pending edges, on a log with planted transitions."""

import logging

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from nrl_fast import InputError, Network, Recommender, load_model
from nrl_fast.cli import main
from nrl_fast.evaluation.ranking import rank_links
from nrl_fast.models.recommender import folds, retrieval
from nrl_fast.models.recommender.events import Events
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.holdout import Holdout
from nrl_fast.models.recommender.roles import Roles

USER_COUNT, ITEM_COUNT, EVENT_COUNT = 120, 60, 8


def make_log():
    """User u takes the items u, u + 1, ... in this order, so only time tells u + 8 from u - 1."""
    users, steps = np.divmod(np.arange(USER_COUNT * EVENT_COUNT), EVENT_COUNT)
    times = np.sort(np.random.default_rng(0).random((USER_COUNT, EVENT_COUNT))).ravel()
    ids = {"user": [f"u{user}" for user in users], "item": [f"i{item}" for item in (users + steps) % ITEM_COUNT]}
    return pd.DataFrame(ids | {"timestamp": times}).sample(frac=1, random_state=0, ignore_index=True)


LOG = make_log()
# Each user returns to the first of their items three times.
REPEAT_LOG = pd.concat(
    [
        LOG,
        *(
            LOG.sort_values("timestamp")
            .groupby("user")
            .head(1)
            .assign(timestamp=np.random.default_rng(seed).random(USER_COUNT) / 2 + 0.5)
            for seed in range(3)
        ),
    ],
    ignore_index=True,
)


def make_model(**parameters):
    return Recommender(n_components=16, random_state=0, n_jobs=1, **parameters)


@pytest.fixture(scope="module")
def model():
    return make_model().fit(LOG)


def list_ids(model, node, k=10):
    return [other.partition(":")[2] for other, _ in model.recommend(node, k)]


def compute_hit_rate(model, offset):
    """Return the fraction of the users u whose first recommendation is the item u + `offset`."""
    lists = model.recommend_all(1).read_pandas()
    users, items = (lists[name].str[8:].astype(int) for name in ("id", "neighbour"))
    return np.mean((users + offset) % ITEM_COUNT == items)


def test_a_time_column_is_used_unless_it_is_turned_off(model):
    assert compute_hit_rate(model, EVENT_COUNT) > 0.95
    assert compute_hit_rate(make_model().fit(LOG, time_column="none"), EVENT_COUNT) < 0.75


@pytest.mark.parametrize(
    ("name", "values", "is_used"),
    [
        ("created_at", pd.to_datetime(LOG.timestamp * 1e9, unit="s").dt.strftime("%Y-%m-%d %H:%M"), True),
        ("day", LOG.timestamp * 100 // 1, True),
        ("date", LOG.item.str[1:].astype(int) + 1950, False),  # an attribute of the item
        ("timestamp", LOG.timestamp.where(LOG.index > 0), False),
        ("watch_time", LOG.timestamp, False),
    ],
)
def test_only_a_complete_column_of_event_times_is_inferred(name, values, is_used):
    network = Network.read(LOG[["user", "item"]].assign(**{name: values}), time_column="auto", weighted=False)
    assert ("time" in network.edge_tables[""].column_names) == is_used


def test_times_that_give_no_sequence_are_ignored():
    model = make_model().fit(LOG[:300].assign(timestamp=LOG.user.str[1:].astype(int)))
    assert not model._graph.has_times and len(list_ids(model, "u0")) == 10


def test_a_fold_by_time_has_no_event_of_a_source_at_or_after_its_labels():
    views = LOG.assign(timestamp=LOG.timestamp - 1e-9)
    network = Network.from_tables(
        edges={("user", "buys", "item"): LOG, ("user", "views", "item"): views}, time_column="auto"
    )
    graph = Graph.from_network(network, roles=Roles.from_network(network, "buys"), relation_groups=[["views"]])
    side_events = [Events.from_network(network, ["views"])]
    for fold in folds.iter_time_folds(graph, side_events, Holdout(graph), 1000, np.random.default_rng(0)):
        history, held_out = fold.graph.history.take_rows(fold.rows), fold.held_out.take_rows(fold.rows)
        assert (history.times[history.indptr[1:] - 1] < held_out.times[held_out.indptr[:-1]]).all()
        assert fold.labels.multiply(fold.graph.edges).nnz == 0
        assert fold.graph.relations[0].nnz <= fold.graph.edges.nnz + len(fold.rows) + 1  # the view before a cutoff


def test_a_saved_model_gives_the_same_lists(model, tmp_path):
    model.save(tmp_path / "model")
    assert load_model(tmp_path / "model").recommend_all().read_all() == model.recommend_all().read_all()


def test_repeats_are_listed_only_if_allowed_and_are_otherwise_reported(caplog):
    with caplog.at_level(logging.WARNING):
        plain = make_model().fit(REPEAT_LOG[REPEAT_LOG.user.str.len() < 4])
    assert "27% of the events repeat" in caplog.text and "--allow-repeats" in caplog.text
    assert not set(list_ids(plain, "u0", 100)) & set(LOG.item[LOG.user == "u0"])
    caplog.clear()
    lists = make_model(allow_repeats=True).fit(REPEAT_LOG).recommend_all(2).read_pandas()
    assert np.mean(lists.id.str[8:].astype(int) % ITEM_COUNT == lists.neighbour.str[8:].astype(int)) > 0.4
    assert "repeat" not in caplog.text


def test_repeats_without_times_are_ranked_by_their_counts():
    assert compute_hit_rate(make_model(allow_repeats=True).fit(REPEAT_LOG[["user", "item"]]), 0) > 0.9


@pytest.fixture
def forbid_merging(monkeypatch):
    monkeypatch.setattr(retrieval.RetrievalModel, "fold_in", lambda *_: pytest.fail("All edges were merged."))


def test_new_events_change_a_list_without_a_pass_over_the_network(model, forbid_merging):
    extended = model.extended([("u0", "i8"), ("eve", "i30")]).extended([("eve", "i31")])
    assert [list_ids(extended, user)[0] for user in ("u0", "eve")] == ["i9", "i32"]
    assert not {"i30", "i31"} & set(list_ids(extended, "eve", 100))
    assert extended.recommend("u1") == model.recommend("u1") and list_ids(model, "u0")[0] == "i8"
    assert extended.score_pairs(["eve"], ["i32"])[0] == pytest.approx(extended.recommend("eve")[0].score, abs=1e-4)


def test_pending_events_are_ordered_by_time_and_are_saved(model, tmp_path):
    events = pd.DataFrame({"user": "eve", "item": ["i32", "i31", "i30", "unseen"], "timestamp": [0.9, 0.8, 0.7, 0.1]})
    extended = model.extended(events)
    extended.save(tmp_path / "model")
    assert list_ids(extended, "eve", 2) == list_ids(load_model(tmp_path / "model"), "eve", 2) == ["i33", "i34"]
    assert np.isfinite(extended.score_pairs(["u0"], ["unseen"])).all()
    with pytest.raises(InputError, match="are dates, but the model's are numbers"):
        model.extended(events.assign(timestamp=pd.date_range("2024-01-01", periods=4)))


def test_a_dislike_is_never_listed_and_counts_against_similar_items(model):
    likes = pd.DataFrame({"user": "eve", "item": ["i10", "i40"], "weight": 1})
    dislikes = pd.DataFrame({"user": "eve", "item": ["i12", "i13"], "weight": -1})
    before = model.extended(likes)
    after = before.extended(dislikes, signed=True)
    changes = np.subtract(*(each.score_pairs(["eve"] * 2, ["i11", "i41"]) for each in (after, before)))
    assert changes[0] < -0.5 and changes[1] == pytest.approx(0, abs=0.05)
    assert not {"i12", "i13"} & set(list_ids(after, "eve", 100))


@pytest.mark.parametrize("column", ["weight", "rating", "label"])
def test_the_last_sign_of_a_pair_decides_whether_it_is_disliked(column):
    rows = [("a", "x", 1, 1), ("a", "x", -1, 2), ("a", "y", 1, 2), ("a", "y", -1, 1), ("a", "z", -1, 1)]
    frame = pd.DataFrame(rows, columns=["source", "target", column, "time"])
    network = Network.read(frame, bipartite=True, signed=True, time_column="time", weight_column=column)
    graph = Graph.from_network(network, allows_repeats=True)
    for matrix in (graph.dislikes, graph.known_pairs):
        assert sorted(network.ids[index] for index in matrix.indices) == ["target:x", "target:z"]


def test_an_explanation_names_the_history_that_leads_to_the_item(model, tmp_path):
    table = model.recommend_all(3, explain=True).read_pandas()
    histories = ("target:" + LOG.item).groupby("source:" + LOG.user).agg(set)
    assert all(set(row.because.split(" | ")) <= histories[row.id] for row in table.itertuples())
    model.extended([("eve", "i10"), ("eve", "i40")]).save(tmp_path / "model")
    output = CliRunner().invoke(main, ["recommend", str(tmp_path / "model"), "eve", "--explain", "-k", "40"]).stdout
    reasons = {line.split("\t")[0]: line.split("\t")[2] for line in output.splitlines()}
    assert (reasons["target:i11"], reasons["target:i41"]) == ("target:i10", "target:i40")


def test_a_row_without_a_reason_is_written_with_an_empty_cell(model, tmp_path):
    model.extended([("eve", "unknown"), ("u0", "unknown")]).save(tmp_path / "model")
    (tmp_path / "ids.txt").write_text("eve\n")
    for selector in (["eve"], ["--for", str(tmp_path / "ids.txt")]):
        output = CliRunner().invoke(main, ["recommend", str(tmp_path / "model"), *selector, "--explain"]).stdout
        reasons = [line.split("\t")[-1] for line in output.splitlines() if not line.startswith("id\t")]
        assert len(reasons) == 10 and "" in reasons


def test_evaluation_by_time_has_temporal_baselines_and_tests_repeats():
    network = Network.read(REPEAT_LOG, time_column="auto")
    result = rank_links(network, make_model(allow_repeats=True), k=4)
    recall = {name: scores["recall"][0] for name, scores in result.scores.items()}
    later = REPEAT_LOG.nlargest(len(REPEAT_LOG) // 5, "timestamp")
    assert result.test_edges == pytest.approx(len(later.drop_duplicates(["user", "item"])), abs=2)
    assert recall["recommender"] > max(recall["transitions"], recall["own history"])
    assert min(recall["transitions"], recall["own history"]) > 2 * recall["recent popularity"]
    with pytest.raises(InputError, match="need times"):
        rank_links(Network.read(REPEAT_LOG), make_model(allow_repeats=True))
