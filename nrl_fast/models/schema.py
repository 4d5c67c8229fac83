"""The schema of the model file: the key under which each part of a fitted model is stored.

Keys are matched to fields by name. To rename a field, map its key to the new name: `stored_key:field_name`.
"""

import inspect
import os
from annotationlib import Format
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.counts import TfidfWeighting
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.features import FeatureEncoder
from nrl_fast.attributes.numeric import CountEncoder, EmbeddingEncoder, QuantileEncoder
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.attributes.pretrained.config import EncodingConfig
from nrl_fast.attributes.pretrained.pooling import DenseLayer
from nrl_fast.attributes.sentences import SentenceVectors
from nrl_fast.attributes.statistics import StatisticsEncoder
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.data.run import RunMetadata, compute_embedding_space_id
from nrl_fast.io.results.archive import read_archive, write_archive
from nrl_fast.io.results.metadata import deserialize_run, serialize_run
from nrl_fast.io.results.output import AnyPath
from nrl_fast.models.inference import InductiveEncoder
from nrl_fast.models.profiles.inference import ProfileRegression
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

VERSION = 4


class NodeTermWeights(NamedTuple):
    """The CSR arrays of a (nodes, terms) matrix of weights: MRNR's attention, or else TF-IDF."""

    starts: np.ndarray
    words: np.ndarray
    weights: np.ndarray
    dense_columns: int  # each of which gave two terms, "high" and "low"


class ModelState(NamedTuple):
    """The state of a fitted model, which is also the content of its file."""

    ids: Sequence[str]
    vectors: np.ndarray
    selected_params: dict[str, float]
    encoder: AttributeEncoder
    inference: InductiveEncoder
    term_weights: NodeTermWeights | None
    run: RunMetadata
    method_state: dict[str, Any]  # method-specific state
    input_checksums: np.ndarray | None  # see `compute_input_checksums`; None in a model of version 3 or earlier
    relation_weights: dict[str, float]  # by relation name, for the edges of new nodes
    profile_regression: ProfileRegression | None = None  # if the vectors hold node profiles

    def materialize(self) -> ModelState:
        """Return the state with a list of ids and a writable array. Large mapped vectors stay mapped and read-only."""
        if mapped.is_large(self.vectors.nbytes):
            return self._replace(vectors=mapped.protect_mapped_array(self.vectors))
        vectors = self.vectors.copy() if mapped.is_mapped(self.vectors) else self.vectors
        return self._replace(ids=list(self.ids), vectors=vectors)

    def relocate_encoder(self, location: AnyPath) -> ModelState:
        """Return a state that reads its sentence encoder from `location`, a directory or a name on the hub.

        Raise ChecksumMismatchError if the files there are not those of training.
        """
        if (sentences := self.encoder.sentences) is None:
            raise InputError(
                f"The model was trained without a sentence encoder: remove {get_flag('encoder')} {location}."
            )
        sentences = replace(sentences, pretrained=sentences.pretrained.relocate(os.fspath(location)))
        return self._replace(encoder=replace(self.encoder, sentences=sentences))


# For each stored record type: its class, and an entry for each field, as `key` or `stored_key:field_name`.
_RECORDS: dict[str, tuple[type, str]] = {
    "AttributeEncoder": (AttributeEncoder, "words weighting features sentences forms stemmer shares_columns"),
    "FeatureEncoder": (
        FeatureEncoder,
        "width:column_count header numeric:numeric_columns prose:text_columns categorical:categorical_columns "
        "categories counts dense node_kind:node_type",
    ),
    "Weighting": (TfidfWeighting, "kept:selected_columns idf"),
    "Counts": (CountEncoder, "columns signed shrink:scale_factors weighting"),
    "Vectors": (EmbeddingEncoder, "columns centre scale"),
    "Measurements": (QuantileEncoder, "columns quantiles centre"),
    "Inference": (
        InductiveEncoder,
        "attribute_map neighbour_weight length:median_norm blocks:group_of_column sure_length:prediction_norm "
        "power:weight_exponent",
    ),
    "ProfileRegression": (ProfileRegression, "statistics is_directed coefficients"),
    "StatisticsEncoder": (StatisticsEncoder, "names quantiles"),
    "SentenceVectors": (SentenceVectors, "pretrained centre"),
    "Pretrained": (Pretrained, "name revision file config checksum weight_files"),
    "EncodingConfig": (
        EncodingConfig,
        "output_name pooling_modes include_prompt dense_layers output_dimension prompt lowercase max_token_count "
        "truncation_side",
    ),
    "DenseLayer": (DenseLayer, "weight bias activation normalize_input"),
    "Attention": (NodeTermWeights, "starts words weights dense_columns"),
}


def _migrate_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no run metadata, but its space id follows from its vectors.

    It had two feature groups: the words, and all the features, with the relative weight `balance`.
    """
    encoder, inference = content["encoder"], content["inference"]
    is_feature = np.arange(len(inference["attribute_map"])) >= len(encoder["words"])
    inference["attribute_map"][is_feature] *= encoder["balance"]
    inference |= {"blocks": is_feature.astype(np.intp), "sure_length": 0.0, "power": 1.0}
    encoder["features"] = [encoder["features"] | {"node_kind": ""}] if encoder["features"] else []
    encoder |= {"sentences": None, "forms": [""] * len(encoder["words"]), "stemmer": ""}
    return content | {
        "run": serialize_run(
            RunMetadata(compute_embedding_space_id(content["ids"], content["vectors"])), content["vectors"]
        )
    }


def _migrate_version_2(content: dict[str, Any]) -> dict[str, Any]:
    """Version 3 only added a packed form of the ids, and still accepts a list."""
    return content


def _migrate_version_3(content: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that version 4 added, with values that reproduce version 3's results."""
    if sentences := content["encoder"]["sentences"]:
        sentences["pretrained"] = _migrate_version_3_pretrained(sentences["pretrained"])
    content["encoder"]["shares_columns"] = False
    weights = {
        key.removeprefix("relation "): value for key, value in content["choices"].items() if key.startswith("relation ")
    }
    return content | {"input_checksums": None, "relation_weights": weights}


def _migrate_version_3_pretrained(stored: dict[str, Any]) -> dict[str, Any]:
    """`revision` held the checksum of a directory, or the commit of a hub repository, which had no checksum.

    Version 3 pooled the graph's first output, truncated as tokenizer.json says, and read no other configuration.
    """
    checksum, revision = (stored["revision"], "") if len(stored["revision"]) == 64 else ("", stored["revision"])
    pooling_mode = "cls" if stored["pooling"] == "first" else "mean"
    config: dict[str, Any] = {"kind": "EncodingConfig", "output_name": "", "pooling_modes": [pooling_mode]}
    config |= {"dense_layers": [], "prompt": "", "include_prompt": True, "lowercase": False}
    config |= {"output_dimension": None, "max_token_count": None, "truncation_side": None}
    return stored | {"revision": revision, "checksum": checksum, "weight_files": [], "config": config}


# From each old_version version's content to that of the next.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: _migrate_version_1,
    2: _migrate_version_2,
    3: _migrate_version_3,
}


def _serialize_ids(state: ModelState) -> list[str] | np.ndarray:
    """Return the ids of a large model as newline-separated UTF-8, which can be mapped, unless an id forbids that."""
    if isinstance(state.ids, PackedIds):
        return state.ids.lines
    if mapped.is_large(state.vectors.nbytes):
        with suppress(UnicodeError):
            if len(packed := PackedIds.from_ids(state.ids)) == len(state.ids):
                return packed.lines
    return list(state.ids)


def write_model(file: BinaryIO, method: str, parameters: dict[str, Any], state: ModelState) -> None:
    content: dict[str, Any] = {
        "method": method,
        "parameters": parameters,
        "ids": _serialize_ids(state),
        "vectors": state.vectors,
    }
    content |= {"choices": state.selected_params, "encoder": _records.serialize(state.encoder)}
    content |= {"run": serialize_run(state.run, state.vectors), "input_checksums": state.input_checksums}
    content |= {"relation_weights": state.relation_weights}
    content |= {"profile_regression": _records.serialize(state.profile_regression)}
    content |= {"inference": _records.serialize_fields(state.inference)}
    content |= {"extras": _records.serialize_fields(state.term_weights) if state.term_weights else {}}
    write_archive(file, VERSION, content | ({"parts": state.method_state} if state.method_state else {}))


@contextmanager
def read_model(path: AnyPath) -> Iterator[tuple[str, dict[str, Any], ModelState]]:
    """Yield the method name, the parameters and the state. An error in the block is reported as a damaged file."""
    with read_archive(path, VERSION, mapped_keys=("ids", "vectors", "extras", "input_checksums")) as (version, content):
        for old_version in range(version, VERSION):
            content = _MIGRATIONS[old_version](content)
        encoder, inference = _records.deserialize(content["encoder"]), _records.build("Inference", content["inference"])
        attention = _records.build("Attention", content["extras"]) if content["extras"] else None
        run, parts = deserialize_run(content["run"], content["vectors"]), content.get("parts", {})
        ids, vectors, choices = content["ids"], content["vectors"], content["choices"]
        ids = PackedIds.from_lines(ids) if isinstance(ids, np.ndarray) else ids
        state = ModelState(
            ids,
            vectors,
            choices,
            encoder,
            inference,
            attention,
            run,
            parts,
            content["input_checksums"],
            content["relation_weights"],
            _records.deserialize(content.get("profile_regression")),
        )
        yield content["method"], content["parameters"], state


def _parse_field_names(cls: type, entries: str) -> dict[str, str]:
    """Return the field name for each stored key. Raise TypeError unless `entries` names each field of `cls` once."""
    field_names = {entry.partition(":")[0]: entry.rpartition(":")[2] for entry in entries.split()}
    expected = sorted(inspect.signature(cls, annotation_format=Format.FORWARDREF).parameters)
    if sorted(field_names.values()) != expected:
        raise TypeError(f"The schema entries {entries!r} do not match the fields of {cls.__name__}: {expected}.")
    return field_names


class RecordSerializer:
    """Serializes records to JSON values and arrays, and back. `record_types` is a table like `_RECORDS`."""

    def __init__(self, record_types: dict[str, tuple[type, str]]) -> None:
        self._classes = {record_type: cls for record_type, (cls, _) in record_types.items()}
        self._type_of = {cls: record_type for record_type, cls in self._classes.items()}
        self._field_names = {cls: _parse_field_names(cls, entries) for cls, entries in record_types.values()}

    def serialize(self, value: Any) -> Any:
        """Return `value` with each record and sparse matrix as a dictionary that names its type under "kind"."""
        if isinstance(value, sp.csr_array):
            arrays = {"values": value.data, "columns": value.indices, "starts": value.indptr, "shape": value.shape}
            return {"kind": "Sparse"} | arrays
        if type(value) in (list, tuple):
            return [self.serialize(item) for item in value]
        return (
            {"kind": self._type_of[type(value)]} | self.serialize_fields(value)
            if type(value) in self._type_of
            else value
        )

    def serialize_fields(self, record: Any) -> dict[str, Any]:
        """Return the serialized fields of `record` by stored key, without its type."""
        return {key: self.serialize(getattr(record, name)) for key, name in self._field_names[type(record)].items()}

    def deserialize(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.deserialize(item) for item in value]
        return self.build(value["kind"], value) if isinstance(value, dict) else value

    def build(self, record_type: str, stored: dict[str, Any]) -> Any:
        if record_type == "Sparse":
            matrix = sp.csr_array((stored["values"], stored["columns"], stored["starts"]), tuple(stored["shape"]))
            matrix.check_format()  # kernels check no bounds
            return matrix
        cls = self._classes[record_type]
        return cls(**{name: self.deserialize(stored[key]) for key, name in self._field_names[cls].items()})


_records = RecordSerializer(_RECORDS)
