"""Vectors from an earlier run go to the same users and items, whichever column comes first."""

import numpy as np
import pandas as pd
import pytest

from nrl_fast import Network, Recommender

RATINGS = pd.DataFrame({"user_id": [1, 1, 2, 2, 3, 3, 4, 4], "movie_id": [1, 2, 2, 3, 3, 1, 1, 3]})
USER_FIRST, ITEM_FIRST = ["user_id", "movie_id"], ["movie_id", "user_id"]


@pytest.mark.parametrize("training_columns", [USER_FIRST, ITEM_FIRST])
def test_user_vectors_go_to_the_users(tmp_path, training_columns):
    embedding = Recommender(n_components=4, random_state=0, n_jobs=1).fit(RATINGS[training_columns]).to_embedding()
    embedding.save(tmp_path / "vectors.npy")
    expected = embedding.vectors[embedding.find_rows([f"source:{user}" for user in range(1, 5)])]
    for columns, user_prefix in ((USER_FIRST, "source:"), (ITEM_FIRST, "target:")):
        network = Network.read(RATINGS[columns], features=tmp_path / "vectors.npy")
        rows = [list(network.ids).index(f"{user_prefix}{user}") for user in range(1, 5)]
        assert len(network.ids) == 7
        np.testing.assert_array_equal(network.features[rows], expected)
