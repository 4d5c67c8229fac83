import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from nrl_fast.data.validation import build_adjacency
from nrl_fast.io.networks.describe import _compute_component_sizes


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("edge_count", [0, 20, 60, 1000])
def test_component_sizes_match_scipy(edge_count, directed):
    adjacency = build_adjacency(*np.random.default_rng(0).integers(80, size=(2, edge_count)), None, 80, directed)
    expected = np.bincount(connected_components(adjacency, directed=False)[1])
    for start_node in (0, 41, 79):
        assert sorted(_compute_component_sizes(adjacency, directed, start_node)) == sorted(expected)
