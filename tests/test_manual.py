"""The tutorial and the guides run as written, print about what they show, and beat their baselines."""

import re
from difflib import SequenceMatcher

import pytest
from manual import PAGES, run_page

# The claim of each page, as a predicate on the variables of its `python` blocks.
CLAIMS = {
    "tutorial": lambda page: page["accuracy"] > 0.8 > 2 * page["baseline_accuracy"],
    "database-column": lambda page: page["score"] > page["baseline_score"] + 0.15,
    "fraud": lambda page: page["score"] > page["baseline_score"] + 0.15,
    "next-items": lambda page: page["next_items"][0] == "target:s7e3",
    "nightly-update": lambda page: min(page["scores"]["inferred"], page["scores"]["resumed"]) > 0.9,
    "vector-store": lambda page: page["from_store"] == ["gzip", *page["from_library"]],
}


def compute_similarity(first, second):
    """Return the fraction of matching words. Numbers and the ends of ranked lists vary with the processor."""
    return SequenceMatcher(None, *(re.findall(r"[a-z]+", text) for text in (first, second)), autojunk=False).ratio()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_as_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    results = [result for result in run_page(page, variables) if result.shown_output is not None]
    assert all(result.actual_output for result in results)
    shown_output, actual_output = ("".join(outputs) for outputs in list(zip(*results, strict=True))[1:])
    assert compute_similarity(shown_output, actual_output) > 0.7, f"Run tests/manual.py to update {page.name}."
    assert CLAIMS[page.stem](variables)
