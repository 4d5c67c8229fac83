"""The configuration files of sentence-transformers are applied, or the encoder is rejected."""

import json

import numpy as np
import pytest
from tiny_encoder import (
    MEAN_POOLING,
    TABLE,
    build_tokenizer,
    encode_graph,
    get_token_embeddings,
    requires_onnxruntime,
    write_encoder,
)

from nrl_fast import MRNR, InputError, load_model
from nrl_fast.attributes.pretrained import Pretrained

pytestmark = requires_onnxruntime

TEXT, POOLING_FILE = "cat tea dog", "1_Pooling/config.json"
TOKENS = get_token_embeddings(TEXT)
POOLED = {
    "cls": TOKENS[0],
    "max": TOKENS.max(axis=0),
    "mean": TOKENS.sum(axis=0) / 5,
    "mean_sqrt_len_tokens": TOKENS.sum(axis=0) / 5**0.5,
    "weightedmean": np.array([1, 2, 3, 4, 5]) @ TOKENS / 15,
    "lasttoken": TOKENS[4],
}
FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
PROMPT = {"config_sentence_transformers.json": {"prompts": {"q": "query a "}, "default_prompt_name": "q"}}
WEIGHT, BIAS = np.arange(12, dtype=np.float32).reshape(3, 4) / 8 - 0.5, np.float32([0.5, -0.25, -4])


def build_modules(*names, package="sentence_transformers.models"):
    modules = [
        {"path": f"{index}_{name}" if index else "", "type": f"{package}.{name}"}
        for index, name in enumerate(("Transformer", *names))
    ]
    return {"modules.json": modules}


def build_dense(index=2, dtype="F32", weight=WEIGHT, **config):
    header, data = {}, b""
    for name, tensor in {"linear.weight": weight, "linear.bias": BIAS}.items():
        values = {"F32": tensor, "F16": tensor.astype("<f2"), "BF16": tensor.view("<u2")[..., 1::2]}[dtype].tobytes()
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    encoded_header = json.dumps(header).encode()
    return {
        f"{index}_Dense/config.json": {"in_features": 4, "out_features": 3} | config,
        f"{index}_Dense/model.safetensors": len(encoded_header).to_bytes(8, "little") + encoded_header + data,
    }


@pytest.fixture
def assert_encoding(tmp_path):
    def assert_vector(files, expected, text=TEXT):
        actual = Pretrained.find(str(write_encoder(tmp_path, files))).encode([text])[0]
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, atol=1e-5)

    return assert_vector


@pytest.mark.parametrize("is_legacy_format", [False, True])
@pytest.mark.parametrize(("mode", "flag"), list(zip(POOLED, FLAGS, strict=True)))
def test_each_pooling_mode_is_applied(assert_encoding, mode, flag, is_legacy_format):
    config = {f"pooling_mode_{name}": name == flag for name in FLAGS} if is_legacy_format else {"pooling_mode": mode}
    assert_encoding({POOLING_FILE: config}, POOLED[mode])


@pytest.mark.parametrize(
    ("config", "modes"),
    [
        ({f"pooling_mode_{flag}": True for flag in reversed(FLAGS)}, list(POOLED)),
        ({"pooling_mode": ["mean", "cls"]}, ["mean", "cls"]),
        ({"pooling_mode": "max", "pooling_mode_cls_token": True}, ["max"]),
    ],
)
def test_pooling_modes_are_concatenated_in_order(assert_encoding, config, modes):
    assert_encoding({POOLING_FILE: config}, np.concatenate([POOLED[mode] for mode in modes]))


def test_modules_json_gives_the_pooling_directory(assert_encoding):
    files = build_modules("Dropout", "Pooling", "Normalize", package="sentence_transformers.base.modules")
    assert_encoding(files | {"2_Pooling/config.json": {"pooling_mode": "max"}}, POOLED["max"])


@pytest.mark.parametrize(
    ("token_outputs", "pooled_outputs", "files", "expected"),
    [
        (["token_embeddings"], ["sentence_embedding"], {}, TOKENS.min(axis=0)),
        (["token_embeddings"], ["sentence_embedding"], build_modules("Pooling", "LSTM"), TOKENS.min(axis=0)),
        ([], ["text_embeds"], {}, TOKENS.min(axis=0)),
        (["logits", "last_hidden_state"], ["pooler_output"], MEAN_POOLING, POOLED["mean"]),
        (["output_0"], ["output_1"], MEAN_POOLING, POOLED["mean"]),
    ],
)
def test_the_output_is_selected_by_name_and_rank(assert_encoding, token_outputs, pooled_outputs, files, expected):
    assert_encoding(files | {"onnx/model.onnx": encode_graph(token_outputs, pooled_outputs)}, expected)


def test_position_ids_are_supplied(assert_encoding):
    assert_encoding(MEAN_POOLING | {"onnx/model.onnx": encode_graph(input_name="position_ids")}, TABLE[:5].mean(axis=0))


def test_only_the_default_prompt_is_prepended(assert_encoding):
    assert_encoding(MEAN_POOLING | PROMPT, get_token_embeddings(f"query a {TEXT}").mean(axis=0))
    no_default = {"config_sentence_transformers.json": {"prompts": {"query": "query "}, "default_prompt_name": None}}
    assert_encoding({POOLING_FILE: {"pooling_mode": "mean", "include_prompt": False}} | no_default, POOLED["mean"])


def test_include_prompt_false_excludes_the_prompt_and_keeps_the_positions(assert_encoding):
    pooling = {POOLING_FILE: {"pooling_mode": ["cls", "mean", "weightedmean"], "include_prompt": False}}
    expected = [TOKENS[1], TOKENS[1:].mean(axis=0), np.array([4, 5, 6, 7]) @ TOKENS[1:] / 22]
    assert_encoding(pooling | PROMPT, np.concatenate(expected))


def test_a_text_without_tokens_gets_zeros(assert_encoding):
    tokenizer = {"tokenizer.json": build_tokenizer(has_special_tokens=False)}
    assert_encoding(tokenizer | MEAN_POOLING, np.zeros(4), " ")
    pooling = {POOLING_FILE: {"pooling_mode": "max", "include_prompt": False}}
    assert_encoding(tokenizer | pooling | PROMPT, np.zeros(4), " ")
    assert_encoding(tokenizer | pooling | PROMPT, TOKENS[1:4].max(axis=0))


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_a_dense_module_is_applied(assert_encoding, dtype):
    files = MEAN_POOLING | build_modules("Pooling", "Dense", "Normalize") | build_dense(dtype=dtype)
    assert_encoding(files, np.tanh(WEIGHT @ POOLED["mean"] + BIAS))


def test_dense_and_normalize_modules_are_applied_in_order(assert_encoding):
    files = MEAN_POOLING | build_modules("Pooling", "Normalize", "Dense", "Dense")
    files |= build_dense(3, activation_function="torch.nn.modules.activation.ReLU")
    square = WEIGHT[:, :3].copy()
    files |= build_dense(4, weight=square, bias=False, activation_function="torch.nn.modules.linear.Identity")
    assert_encoding(files, square @ np.maximum(WEIGHT @ POOLED["mean"] / np.linalg.norm(POOLED["mean"]) + BIAS, 0))


def test_truncate_dim_is_applied(assert_encoding):
    assert_encoding(MEAN_POOLING | {"config_sentence_transformers.json": {"truncate_dim": 2}}, POOLED["mean"][:2])


@pytest.mark.parametrize(
    ("files", "token_count"),
    [
        ({}, 128),
        ({"sentence_bert_config.json": {"max_seq_length": 256}, "tokenizer_config.json": {"model_max_length": 9}}, 256),
        ({"sentence_roberta_config.json": {"max_seq_length": 20}}, 20),
        ({"sentence_bert_config.json": {"max_seq_length": 20, "tokenizer_args": {"model_max_length": 30}}}, 30),
        ({"tokenizer_config.json": {"model_max_length": 300}, "config.json": {"max_position_embeddings": 512}}, 300),
        ({"tokenizer_config.json": {"model_max_length": 1e30}, "config.json": {"max_position_embeddings": 200}}, 200),
        ({"config.json": {"max_position_embeddings": 202, "model_type": "roberta"}}, 200),
        ({"tokenizer_config.json": {"model_max_length": 10**30}, "config.json": {"max_position_embeddings": -1}}, 128),
        ({"tokenizer.json": build_tokenizer() | {"truncation": None}}, 256),
    ],
)
def test_texts_are_truncated_to_the_stated_length(assert_encoding, files, token_count):
    expected = get_token_embeddings("cat " * (token_count - 3) + "dog").mean(axis=0)
    assert_encoding(MEAN_POOLING | files, expected, "cat " * (token_count - 3) + "dog" + " tea" * 400)


def test_truncation_side_is_applied(assert_encoding):
    files = {"tokenizer_config.json": {"model_max_length": 5, "truncation_side": "left"}}
    assert_encoding(MEAN_POOLING | files, POOLED["mean"], f"rice rice {TEXT}")


def test_do_lower_case_is_applied(assert_encoding):
    assert_encoding(MEAN_POOLING, get_token_embeddings("[UNK] [SEP] dog").mean(axis=0), "Cat [SEP] dog")
    files = {"sentence_bert_config.json": {"do_lower_case": True}}
    assert_encoding(MEAN_POOLING | files, get_token_embeddings("cat [SEP] dog").mean(axis=0), "Cat [SEP] dog")


DENSE = build_modules("Pooling", "Dense") | build_dense()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({POOLING_FILE: None}, "does not state its pooling.*hf download SOURCE.*1_Pooling/config.json.*cls, max, mean"),
        ({POOLING_FILE: {"word_embedding_dimension": 4}}, "does not state its pooling"),
        ({POOLING_FILE: {"pooling_mode": "median"}}, "pooling_mode to 'median'"),
        ({POOLING_FILE: {"pooling_mode_mean_tokens": True, "pooling_mode_median": True}}, "pooling_mode to 'median'"),
        ({POOLING_FILE: "{"}, "config.json is not valid JSON"),
        ({POOLING_FILE: [1]}, "malformed"),
        ({POOLING_FILE: None, "README.md": "---\n: [\n---\n"}, "model card.*malformed"),
        (build_modules("Pooling", "LayerNorm"), "module LayerNorm.*sentence_embedding"),
        (build_modules("Pooling", "Pooling") | {"2_Pooling/config.json": {"pooling_mode": "max"}}, "module Pooling"),
        (build_modules("CNN", "Pooling") | {"2_Pooling/config.json": {"pooling_mode": "max"}}, "module CNN"),
        ({"modules.json": [{"path": "", "type": "custom.Transformer"}]}, "module custom.Transformer"),
        (DENSE | {"2_Dense/model.safetensors": None}, "needs 2_Dense/config.json and 2_Dense/model.safetensors"),
        (DENSE | {"2_Dense/model.safetensors": b"damaged"}, "not a safetensors file"),
        (DENSE | build_dense(activation_function="torch.nn.modules.activation.GELU"), "activation_function.*GELU"),
        (DENSE | build_dense(use_residual=True), "use_residual"),
        (DENSE | build_dense(module_input_name="token_embeddings"), "module_input_name"),
        (DENSE | build_dense(weight=WEIGHT[:, :3].copy()), "Cannot encode a text"),
        ({"config_sentence_transformers.json": {"model_type": "SparseEncoder"}}, "model_type to 'SparseEncoder'"),
        ({"config_sentence_transformers.json": {"prompts": {}, "default_prompt_name": "q"}}, "default_prompt_name"),
        ({"sentence_bert_config.json": {"max_seq_length": "long"}}, "max_seq_length must be a positive integer"),
        ({"sentence_bert_config.json": {"modality_config": {"text": {}, "message": {}}}}, "message"),
        ({"sentence_bert_config.json": {"processing_kwargs": {"text": {"max_length": 4}}}}, "processing_kwargs"),
        ({"sentence_bert_config.json": {"tokenizer_args": {"add_eos_token": True}}}, "add_eos_token"),
        ({"onnx/model.onnx": encode_graph([], ["logits"])}, "not a sentence encoder.*logits"),
        ({"onnx/model.onnx": encode_graph(input_name="pixel_values")}, "not a sentence encoder.*pixel_values"),
        ({"onnx/model.onnx": encode_graph(weight_file="model.onnx_data")}, "lacks onnx/model.onnx_data"),
        ({"onnx/model.onnx": encode_graph(weight_file="../tokenizer.json")}, "outside its directory"),
        (
            PROMPT
            | {POOLING_FILE: {"include_prompt": False}, "onnx/model.onnx": encode_graph([], ["sentence_embedding"])},
            "include_prompt",
        ),
    ],
)
def test_an_unstated_or_unsupported_configuration_is_rejected(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        Pretrained.find(str(write_encoder(tmp_path, MEAN_POOLING | files))).encode([TEXT])


def test_a_saved_model_stores_the_configuration(tmp_path):
    files = DENSE | PROMPT | {POOLING_FILE: {"pooling_mode": "max", "include_prompt": False}}
    files |= {"sentence_bert_config.json": {"max_seq_length": 6, "do_lower_case": True}}
    directory, texts = write_encoder(tmp_path / "encoder", files), ["CAT tea dog", "rice"]
    model = MRNR(encoder=directory, n_components=4).fit(np.ones((4, 4)), text=["cat", "dog", "tea", "rice"])
    model.save(tmp_path / "model")
    for file in files:
        (directory / file).unlink()
    loaded = load_model(tmp_path / "model")
    expected = np.tanh(WEIGHT @ get_token_embeddings("cat tea")[1:].max(axis=0) + BIAS)
    np.testing.assert_allclose(loaded._state.encoder.sentences.pretrained.encode(texts)[0], expected, atol=1e-5)
    np.testing.assert_array_equal(loaded.embed_texts(texts), model.embed_texts(texts))
