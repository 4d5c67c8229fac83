import numpy as np

from nrl_fast.data import validation


def test_row_blocks_give_the_symmetric_matrix_of_the_summed_edges(monkeypatch):
    monkeypatch.setattr(validation, "_EDGES_PER_CHUNK", 700)
    rng = np.random.default_rng(0)
    (sources, targets), weights = rng.zipf(1.3, (2, 5000)) % 40, rng.random(5000)
    summed = np.zeros((40, 40))
    np.add.at(summed, (sources, targets), weights * (sources != targets))
    adjacency = validation.build_adjacency(sources, targets, weights, 40, directed=False)
    np.testing.assert_allclose(adjacency.toarray(), np.maximum(summed, summed.T), rtol=1e-6)
    assert (adjacency != adjacency.T).nnz == 0 and adjacency.indices.dtype == np.int32
