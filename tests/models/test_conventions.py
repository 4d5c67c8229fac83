"""The scikit-learn estimator protocol."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from planted import make_planted_network
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import get_tags

from nrl_fast import MRNR, DeepWalk, InputError, load_model
from nrl_fast.tasks.transformer import NodeVectors

NETWORK, LABELS = make_planted_network(200)


def create_small_model(method=MRNR, **overrides):
    return method(**{"n_components": 8, "random_state": 0, "n_jobs": 1} | overrides)


def test_output_can_be_a_frame_by_id():
    model = clone(create_small_model().set_output(transform="pandas"))
    frame = model.fit_transform(NETWORK)
    assert frame.index.tolist() == NETWORK.ids and frame.columns.tolist() == [f"mrnr{i}" for i in range(8)]
    np.testing.assert_array_equal(frame, model.to_embedding().to_pandas())
    assert isinstance(model.embed_texts(["w1"]), np.ndarray)
    assert model.set_output(transform="polars").transform(["w1", "w2"]).shape == (2, 8)
    with sklearn.config_context(transform_output="pandas"):
        assert (
            make_pipeline(create_small_model(), StandardScaler()).fit_transform(NETWORK).index.tolist() == NETWORK.ids
        )


def test_a_random_state_seeds_the_fit_and_is_saved_as_its_seed(tmp_path):
    first = create_small_model(random_state=np.random.RandomState(1)).fit(NETWORK)
    first.save(tmp_path / "model")
    for same in (create_small_model(random_state=np.random.RandomState(1)), clone(load_model(tmp_path / "model"))):
        np.testing.assert_array_equal(same.fit_transform(NETWORK), first.embedding_)
    assert not np.array_equal(first.embedding_.copy(), first.fit_transform(NETWORK))


def test_tags_describe_the_input_and_determinism():
    tags = get_tags(create_small_model())
    assert tags.input_tags.sparse and tags.transformer_tags.preserves_dtype == ["float32"]
    assert not tags.non_deterministic and get_tags(create_small_model(n_jobs=2)).non_deterministic


def test_ids_go_through_cross_validation_with_one_training(monkeypatch):
    fits, fit = [], MRNR.fit
    monkeypatch.setattr(MRNR, "fit", lambda model, network: fits.append(model.n_components) or fit(model, network))
    pipeline = make_pipeline(NodeVectors(create_small_model(), NETWORK), LinearSVC())
    assert cross_val_score(pipeline, NETWORK.ids, LABELS).mean() > 0.8
    pipeline.set_params(nodevectors__model__n_components=4).set_output(transform="pandas")
    frame = pipeline.fit(pd.DataFrame({"id": NETWORK.ids}), LABELS)[0].transform(pd.DataFrame({"id": ["n3"]}, [9]))
    assert fits == [8, 4] and frame.shape == (1, 4) and frame.index.tolist() == [9]


def test_a_pipeline_refuses_labels_that_are_a_feature():
    with pytest.raises(InputError, match="trained on"):
        NodeVectors(create_small_model(), replace(NETWORK, features=LABELS[:, None])).fit(NETWORK.ids, LABELS)


def test_unknown_ids_are_named():
    with pytest.raises(InputError, match="no node 'n1000'"):
        NodeVectors(create_small_model(DeepWalk), NETWORK).fit_transform(["n1", "n1000"])
