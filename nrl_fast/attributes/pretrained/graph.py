"""An encoder's ONNX graph: its files, its inputs and its outputs."""

import mmap
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nrl_fast.attributes.pretrained.dependencies import import_onnxruntime
from nrl_fast.runtime.errors import InputError

# In order of preference: the quantised graph is faster.
GRAPH_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
INPUT_NAMES = frozenset({"input_ids", "attention_mask", "token_type_ids", "position_ids"})
POOLED_OUTPUT = "sentence_embedding"
_TOKEN_OUTPUTS = ("token_embeddings", "last_hidden_state")
# The protobuf encoding of a TensorProto.external_data entry (field 13) with the key "location", up to the value.
# Group 1 is the length of the value, as a varint. ONNX Runtime has no API that lists these entries.
_LOCATION_ENTRY = re.compile(rb"\x6a[\x80-\xff]?[\x00-\x7f]\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def find_weight_files(graph_path: Path) -> list[str]:
    """Return the sorted paths of the graph's external weights, relative to the directory of `graph_path`."""
    if graph_path.stat().st_size == 0:  # mmap rejects an empty file
        return []
    locations = set()
    with graph_path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for match in _LOCATION_ENTRY.finditer(content):
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
            locations.add(PurePosixPath(content[match.end() : match.end() + length].decode(errors="replace")))
    for location in locations:
        if location.is_absolute() or ".." in location.parts:
            raise InputError(f"{graph_path} refers to weights outside its directory: {location}.")
    return sorted(map(str, locations))


def create_session(graph_path: Path, weight_files: list[str]) -> Any:
    """Pass `weight_files` as buffers: in the hub's cache they are symbolic links that ONNX Runtime does not follow."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the caller runs one text on each of its threads
    if buffers := [np.memmap(graph_path.parent / file, np.uint8, "r") for file in weight_files]:
        options.add_external_initializers_from_files_in_memory(weight_files, buffers, list(map(len, buffers)))
    return onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])


def select_output(session: Any, encoder_name: str) -> tuple[str, bool]:
    """Return the name of the output to read, and whether the graph has already pooled it over the tokens."""
    ranks = {output.name: len(output.shape) for output in session.get_outputs() if output.name != "logits"}
    if POOLED_OUTPUT in ranks:
        return POOLED_OUTPUT, True
    for name in (*_TOKEN_OUTPUTS, *ranks):
        if name in ranks and ranks[name] != 2:
            return name, False
    if len(ranks) == 1:
        return next(iter(ranks)), True
    raise InputError(
        f"{encoder_name} is not a sentence encoder: expected an output named {POOLED_OUTPUT} or "
        f"{' or '.join(_TOKEN_OUTPUTS)}, found {', '.join(output.name for output in session.get_outputs())}."
    )


def run_graph(session: Any, token_ids: list[int], output_name: str) -> np.ndarray:
    """Run one sequence, and return the output without its batch axis. An empty `output_name` selects the first."""
    input_ids = np.array([token_ids], np.int64)
    inputs = {
        "input_ids": input_ids,
        "attention_mask": np.ones_like(input_ids),
        "token_type_ids": np.zeros_like(input_ids),
        "position_ids": np.arange(len(token_ids), dtype=np.int64)[None],
    }
    feed = {argument.name: inputs[argument.name] for argument in session.get_inputs()}
    return session.run([output_name] if output_name else None, feed)[0][0]
