"""Each kernel compared with a NumPy reference implementation."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, log_expit, softmax

from nrl_fast.kernels import sampling
from nrl_fast.kernels.attention import RowSelection, StepParams, create_attention_workspace, train_triplets, train_words
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.negative_sampling import SPAN_LENGTH, create_batch
from nrl_fast.kernels.rows import allocate_table
from nrl_fast.kernels.sampling import NONE, build_alias_tables, draw_samples
from nrl_fast.kernels.tiles import LANES
from nrl_fast.kernels.walks import draw_walks
from nrl_fast.kernels.word2vec import train_cbow, train_skip_gram
from nrl_fast.kernels.words import mask_absent_words, select_largest_entries
from nrl_fast.models.walks.driver import LARGE_JOB_SIZE, RandomWalker, train_on_walks
from nrl_fast.models.walks.structure import NegativeSampler

ROW_COUNT, DIMENSION, NEGATIVE_COUNT, LEARNING_RATE = 30, 20, 3, np.float32(0.05)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_random_tables(rng, count):
    """Return `count` random tables for a kernel, and float64 copies for the reference implementation."""
    tables = [allocate_table(ROW_COUNT, DIMENSION) for _ in range(count)]
    for table in tables:
        table.array[:, :DIMENSION] = rng.normal(0, 0.5, (ROW_COUNT, DIMENSION))
    return tables, [table.array.astype(np.float64) for table in tables]


def draw_row_indices(rng, *shape, missing_fraction=0.0):
    return np.where(rng.random(shape) < missing_fraction, NONE, rng.integers(0, ROW_COUNT, shape)).astype(np.int32)


def apply_reference_step(table, queries, targets, negatives):
    """Apply one batch of negative sampling to `table` in place, and return the update of each query."""
    before, gradients = table.copy(), np.zeros_like(queries)
    for query, target, gradient in zip(queries, targets, gradients, strict=True):
        for row, label in [(target, 1)] + [(negative, 0) for negative in negatives if negative != target]:
            error = LEARNING_RATE * (label - expit(query @ before[row]))
            gradient += error * before[row]
            table[row] += error * query
    return gradients


def assert_tables_match(tables, expected, initial, tolerance=2e-3):
    """Assert that each table matches `expected`, and that `expected` differs from `initial` by more than 0.02."""
    for table, after, before in zip(tables, expected, initial, strict=True):
        assert np.abs(after - before).max() > 0.02
        np.testing.assert_allclose(table.array, after, atol=tolerance)


def test_skip_gram(rng):
    # Distinct nodes within a batch, so that the order of its lanes cannot matter; some walks end early.
    walk_length, group_count = 3, 2
    walks = np.hstack(
        [rng.permutation(ROW_COUNT)[: walk_length * LANES].reshape(walk_length, LANES) for _ in range(group_count)]
    )
    walks = walks.astype(np.int32)
    walks[1:, 2] = walks[2:, 11] = walks[:, 15] = NONE
    radii = rng.integers(1, 3, (group_count, walk_length), np.int32)
    negatives = draw_row_indices(rng, 2 * radii.sum(), NEGATIVE_COUNT)
    tables, (V, T) = make_random_tables(rng, 2)
    initial, draws = [V.copy(), T.copy()], iter(negatives)

    for (group, step), radius in np.ndenumerate(radii):
        for context_step in [
            context_step for context_step in range(walk_length) if 0 < abs(context_step - step) <= radius
        ]:
            pairs = walks[[step, context_step], group * LANES : (group + 1) * LANES]
            centres, contexts = pairs[:, (pairs != NONE).all(axis=0)]
            V[contexts] += apply_reference_step(T, V[contexts], centres, next(draws))

    train_skip_gram(*tables, walks, radii, negatives, LEARNING_RATE, create_batch(DIMENSION, NEGATIVE_COUNT))
    assert_tables_match(tables, [V, T], initial)


@pytest.mark.parametrize(("walk_length", "radii"), [(2, [[1], [5]]), (SPAN_LENGTH + 4, [[2, 5], [SPAN_LENGTH + 9, 1]])])
def test_cbow(rng, walk_length, radii):
    # Nodes are distinct within a step, but walks revisit nodes, node 0 often. Some walks end early or are empty.
    walks = np.array([rng.permutation(ROW_COUNT)[: 2 * LANES] for _ in range(walk_length)], np.int32)
    walks[:, 6] = np.where((walks == 0).any(axis=1), walks[:, 6], 0)
    walks[1:, 2] = walks[2:, 11] = walks[SPAN_LENGTH - 1 :, 3] = walks[SPAN_LENGTH:, 4] = walks[
        SPAN_LENGTH + 1 :, 5
    ] = walks[:, 15] = NONE
    radii, negatives = np.array(radii, np.int32), draw_row_indices(rng, 2 * walk_length, NEGATIVE_COUNT)
    tables, (V, T) = make_random_tables(rng, 2)
    initial, draws = [V.copy(), T.copy()], iter(negatives)

    for (group, span), radius in np.ndenumerate(radii):
        before, steps = V.copy(), range(walk_length)[span * SPAN_LENGTH : (span + 1) * SPAN_LENGTH]
        for step in steps:
            window = [context_step for context_step in range(walk_length) if 0 < abs(context_step - step) <= radius]
            lanes = [(w, w[window][w[window] != NONE]) for w in walks[:, group * LANES : (group + 1) * LANES].T]
            lanes = [(walk, context) for walk, context in lanes if walk[step] != NONE and len(context)]
            queries = np.array([before[context].mean(axis=0) for _, context in lanes])
            gradients = apply_reference_step(T, queries, [walk[step] for walk, _ in lanes], next(draws))
            for (walk, context), gradient in zip(lanes, gradients, strict=True):
                visited = np.append(walks[steps, group * LANES : (group + 1) * LANES], np.tile(walk[steps], 3))
                visits = (visited == context[:, None]).sum(axis=1)
                np.add.at(V, context, np.outer(16 / np.maximum(visits, 16), gradient))

    train_cbow(*tables, walks, radii, negatives, LEARNING_RATE, create_batch(DIMENSION, NEGATIVE_COUNT))
    assert_tables_match(tables, [V, T], initial)


def make_attention_case(rng, sample_size, logit_scale):
    """Return (sample, targets, params, active lanes) for one batch with one missing member and one empty lane."""
    sample = rng.permutation(ROW_COUNT)[: sample_size * LANES].reshape(sample_size, LANES).astype(np.int32)
    sample[0, 1] = sample[:, 4] = NONE
    params = StepParams(draw_row_indices(rng, 1, NEGATIVE_COUNT), LEARNING_RATE, np.float32(logit_scale))
    lanes = [(lane, sample[:, lane] != NONE) for lane in range(LANES) if lane != 4]
    return sample, rng.permutation(ROW_COUNT)[None, :LANES].astype(np.int32), params, lanes


@pytest.mark.parametrize("logit_scale", [0.0, 1.0])
def test_text_term(rng, logit_scale):
    sample, centres, params, lanes = make_attention_case(rng, 3, logit_scale)
    tables, (W, T, V) = make_random_tables(rng, 3)
    initial = [W.copy(), T.copy()]

    words = [sample[present, lane] for lane, present in lanes]
    targets = [centres[0, lane] for lane, _ in lanes]
    weights = [
        softmax(logit_scale * W[word_rows] @ V[centre]) for word_rows, centre in zip(words, targets, strict=True)
    ]
    queries = np.array([weight @ W[word_rows] for weight, word_rows in zip(weights, words, strict=True)])
    for word_rows, weight, gradient in zip(
        words, weights, apply_reference_step(T, queries, targets, params.negatives[0]), strict=True
    ):
        W[word_rows] += 3 * np.outer(weight, gradient)

    train_words(
        RowSelection(tables[0], sample),
        RowSelection(tables[1], centres),
        tables[2],
        params,
        create_attention_workspace(DIMENSION, 3),
        create_batch(DIMENSION, NEGATIVE_COUNT),
        None,
    )
    assert_tables_match(tables[:2], [W, T], initial)


@pytest.mark.parametrize("logit_scale", [0.0, 1.0])
def test_triplet_term(rng, logit_scale):
    relations, heads, params, lanes = make_attention_case(rng, 2, logit_scale)
    tails = rng.permutation(ROW_COUNT)[: 2 * LANES].reshape(2, LANES).astype(np.int32)
    tables, (V, R, T) = make_random_tables(rng, 3)
    initial = [V.copy(), R.copy(), T.copy()]

    pairs = [(relations[present, lane], tails[present, lane]) for lane, present in lanes]
    targets = [heads[0, lane] for lane, _ in lanes]
    weights = [softmax(logit_scale * (R[r] * T[t]) @ V[head]) for (r, t), head in zip(pairs, targets, strict=True)]
    queries = np.array([weight @ (R[r] * T[t]) for weight, (r, t) in zip(weights, pairs, strict=True)])
    for (r, t), weight, gradient in zip(
        pairs, weights, apply_reference_step(V, queries, targets, params.negatives[0]), strict=True
    ):
        R[r], T[t] = R[r] + np.outer(weight, gradient) * T[t], T[t] + np.outer(weight, gradient) * R[r]

    selections = map(RowSelection, tables, (heads, relations, tails), strict=True)
    train_triplets(
        *selections, params, create_attention_workspace(DIMENSION, 2), create_batch(DIMENSION, NEGATIVE_COUNT), None
    )
    assert_tables_match(tables, [V, R, T], initial)


def compute_numerical_gradient(compute_objective, table):
    gradient = np.zeros_like(table)
    for index in np.ndindex(ROW_COUNT, DIMENSION):
        initial, objective_values = table[index], []
        for table[index] in (initial + 1e-5, initial - 1e-5):
            objective_values.append(compute_objective())
        table[index], gradient[index] = initial, (objective_values[0] - objective_values[1]) / 2e-5
    return gradient


@pytest.mark.parametrize("term", ["text", "triplets"])
def test_attention_updates_match_numerical_gradient(rng, term):
    sample_size = 3 if term == "text" else 2
    sample, targets, params, lanes = make_attention_case(rng, sample_size, 0.7)
    params, tails = (params._replace(learning_rate=np.float32(1e-3)), draw_row_indices(rng, sample_size, LANES))
    tables, copies = make_random_tables(rng, 3)
    words, scored, other = copies  # the last is V for text, and the tails' table for triplets

    def compute_objective():
        total = 0
        for lane, present in lanes:
            target, members = targets[0, lane], words[sample[present, lane]]
            if term == "triplets":
                members = members * other[tails[present, lane]]
            query = softmax(0.7 * members @ (other if term == "text" else scored)[target]) @ members
            negatives = params.negatives[0][params.negatives[0] != target]
            total += log_expit(query @ scored[target]) + log_expit(-scored[negatives] @ query).sum()
        return total

    selections = RowSelection(tables[0], sample), RowSelection(tables[1], targets)
    workspaces = create_attention_workspace(DIMENSION, sample_size), create_batch(DIMENSION, NEGATIVE_COUNT)
    if term == "text":
        train_words(*selections, tables[2], params, *workspaces, True)
    else:
        train_triplets(*selections[::-1], RowSelection(tables[2], tails), params, *workspaces, True)
    for table, before, factor in zip(tables, copies, [sample_size if term == "text" else 1, 1, 1], strict=True):
        gradient = compute_numerical_gradient(compute_objective, before)
        assert np.abs(gradient).max() > 0.2
        np.testing.assert_allclose((table.array - before) / params.learning_rate / factor, gradient, atol=0.01)


@pytest.mark.parametrize("weighted", [False, True])
def test_alias_tables_sample_in_proportion_to_weights(rng, weighted, monkeypatch):
    monkeypatch.setattr(sampling, "_BLOCK_ENTRIES", 15)  # shorter than a row
    weights = (rng.random((6, 40)) < 0.5) * (rng.pareto(1, (6, 40)) if weighted else 1.0)
    weights[3] = 0
    items = draw_samples(
        build_alias_tables(sp.csr_array(weights)), np.arange(-1, 6).repeat(200_000).reshape(7, -1), rng
    )
    assert (items[[0, 4]] == NONE).all()
    for row in (0, 1, 2, 4, 5):
        frequencies = np.bincount(items[1 + row], minlength=40) / 200_000
        np.testing.assert_allclose(frequencies, weights[row] / weights[row].sum(), atol=0.005)
        assert not frequencies[weights[row] == 0].any()


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.5, 2), (4, 0.25)])
def test_walks_follow_weights_and_node2vec_bias(rng, p, q):
    weights = np.triu((rng.random((7, 7)) < 0.6) * rng.uniform(1, 3, (7, 7)), 1)
    weights += weights.T
    walks = draw_walks(build_alias_tables(sp.csr_array(weights)), np.zeros(300_000, np.int32), 3, rng, p, q)
    bias = np.where(weights[0] > 0, 1, 1 / q)
    bias[0] = 1 / p
    second = weights * bias / (weights * bias).sum(axis=1, keepdims=True)
    frequencies = np.bincount(7 * walks[1] + walks[2], minlength=49).reshape(7, 7) / 300_000
    np.testing.assert_allclose(frequencies, weights[0, :, None] / weights[0].sum() * second, atol=0.004)


def test_walk_stops_at_node_without_outgoing_edges(rng):
    path = build_alias_tables(sp.csr_array(np.eye(3, k=1)))
    walks = draw_walks(path, np.array([0, 2, NONE]), 5, rng, 0.5, 2)
    assert walks.T.tolist() == [[0, 1, 2], [2, NONE, NONE], [NONE] * 3]


def test_truncated_walks_are_batched_by_similar_length(rng):
    jobs, path = [], RandomWalker(build_alias_tables(sp.csr_array(np.eye(10, k=1))), 40)
    train_on_walks(
        lambda walks, *_: jobs.append(walks), path, 30, lambda progress: 1, rng, False, LARGE_JOB_SIZE, False
    )
    for walks in jobs:
        lengths = np.count_nonzero(walks != NONE, axis=0)
        assert walks.shape[1] % LANES == 0 and (2 * lengths[lengths > 0] > len(walks)).all()
    starts = np.concatenate([walks[0] for walks in jobs])
    assert np.bincount(starts[starts != NONE]).tolist() == [30 * round(40 / 5.5)] * 10


def test_select_largest_entries(rng):
    dense = (rng.random((5, 30)) < np.array([[0], [0.1], [0.5], [0.8], [1]])) * rng.random((5, 30), np.float32)
    top_entries = sp.csr_array(np.sort(dense, axis=1)[:, -4:])
    top_entries.resize(dense.shape)
    select_largest_entries(as_csr(sp.csr_array(dense)), as_csr(top_entries), 0, 5)
    np.testing.assert_array_equal(top_entries.toarray(), dense * (dense >= np.sort(dense, axis=1)[:, [-4]]))


def test_mask_absent_words():
    words = np.array([0, 1, 2, 1, NONE], np.int32)
    mask_absent_words(
        build_alias_tables(sp.csr_array([[1.0, 0, 2], [0, 3, 0]])), np.array([0, 0, 0, NONE, 1], np.int32), words
    )
    assert words.tolist() == [0, NONE, 2, NONE, NONE]


def test_each_lane_uses_negatives_of_its_target_node_type(rng):
    walks, node_types = (
        rng.permutation(ROW_COUNT)[: 2 * LANES].reshape(2, LANES).astype(np.int32),
        np.arange(ROW_COUNT) % 3,
    )
    negatives, batch = NegativeSampler.from_frequencies(np.ones(ROW_COUNT), node_types.astype(np.int16)).draw(
        2, NEGATIVE_COUNT, DIMENSION, rng
    )
    np.testing.assert_array_equal(node_types[negatives], np.tile([0, 1, 2], (2, NEGATIVE_COUNT)))
    tables, (V, T) = make_random_tables(rng, 2)
    initial = [V.copy(), T.copy()]
    for centres, contexts, negative_row in zip(walks, walks[::-1], negatives, strict=True):
        for node_type in range(3):  # node types share no row of T, so their order does not matter
            lanes = node_types[centres] == node_type
            V[contexts[lanes]] += apply_reference_step(
                T, V[contexts[lanes]], centres[lanes], negative_row[node_type::3]
            )
    train_cbow(*tables, walks, np.ones((1, 1), np.int32), negatives, LEARNING_RATE, batch)
    # With node types, a lane reads the negatives after earlier lanes have updated them.
    assert_tables_match(tables, [V, T], initial, 5e-3)
