"""Writes a sentence encoder of a few hundred bytes, whose token embeddings are the rows of `TABLE`."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

requires_onnxruntime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="ONNX Runtime is not installed")

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "a", "cat", "dog", "tea", "rice", "query"]
TABLE = np.sin(np.arange(len(VOCABULARY) * 4).reshape(-1, 4) ** 2).astype(np.float32)
MEAN_POOLING = {"1_Pooling/config.json": {"pooling_mode": "mean"}}
_FLOAT, _INT64 = 1, 7  # ONNX element types


def get_token_embeddings(text):
    return TABLE[[VOCABULARY.index(token) for token in ["[CLS]", *text.split(), "[SEP]"]]]


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_message(*fields):
    """Encode (field number, value) pairs as protobuf. A value is an integer, a string or an encoded message."""
    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += encode_varint(number << 3) + encode_varint(value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            message += encode_varint(number << 3 | 2) + encode_varint(len(payload)) + payload
    return message


def encode_value_info(name, element_type, *dimensions):
    shape = encode_message(*((1, encode_message((2 if isinstance(size, str) else 1, size))) for size in dimensions))
    return encode_message((1, name), (2, encode_message((1, encode_message((1, element_type), (2, shape))))))


def encode_graph(token_outputs=("last_hidden_state",), pooled_outputs=(), weight_file=None, input_name="input_ids"):
    """Each token output looks `input_name` up in `TABLE`. Each pooled output is the minimum over the tokens."""
    location = encode_message((1, "location"), (2, weight_file or ""))
    storage = [(13, location), (14, 1)] if weight_file else [(9, TABLE.tobytes())]
    fields = [(2, "graph"), (5, encode_message((1, len(TABLE)), (1, 4), (2, _FLOAT), (8, "table"), *storage))]
    fields.append((11, encode_value_info(input_name, _INT64, "batch", "tokens")))
    for name in ("embeddings", *token_outputs):
        fields.append((1, encode_message((1, "table"), (1, input_name), (2, name), (4, "Gather"))))
    fields += [(12, encode_value_info(name, _FLOAT, "batch", "tokens", 4)) for name in token_outputs]
    axes, keepdims = encode_message((1, "axes"), (8, 1), (20, 7)), encode_message((1, "keepdims"), (3, 0), (20, 2))
    for name in pooled_outputs:
        fields.append((1, encode_message((1, "embeddings"), (2, name), (4, "ReduceMin"), (5, axes), (5, keepdims))))
        fields.append((12, encode_value_info(name, _FLOAT, "batch", 4)))
    return encode_message((1, 8), (7, encode_message(*fields)), (8, encode_message((2, 13))))


def build_tokenizer(has_special_tokens=True):
    """A case-sensitive word-level tokenizer that truncates to 128 tokens, as MiniLM's tokenizer.json does."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    post_processor = {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}
    return {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 128, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{"id": index, "content": token} | flags for index, token in enumerate(VOCABULARY[:3])],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": post_processor if has_special_tokens else None,
        "model": {"type": "WordLevel", "vocab": {token: i for i, token in enumerate(VOCABULARY)}, "unk_token": "[UNK]"},
    }


def write_files(directory, files):
    """Write bytes and strings as they are and other values as JSON. Skip None."""
    for name, content in files.items():
        if content is not None:
            content = content if isinstance(content, bytes | str) else json.dumps(content)
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def write_encoder(directory, files=MEAN_POOLING):
    return write_files(directory, {"tokenizer.json": build_tokenizer(), "onnx/model.onnx": encode_graph()} | files)
