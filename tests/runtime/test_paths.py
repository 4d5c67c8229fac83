from pathlib import Path

import pytest

from nrl_fast.runtime.paths import expand_user_path


@pytest.mark.parametrize("path", ["./~name.csv", "~name.csv", Path("./~name.csv"), "./~", "data/~"])
def test_a_tilde_that_names_no_home_directory_is_kept(path):
    assert expand_user_path(path) == Path(path)


def test_the_home_directory_is_expanded():
    assert expand_user_path("~/edges.csv") == Path.home() / "edges.csv"
