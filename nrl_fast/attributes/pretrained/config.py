"""Reads how an encoder tokenises and pools from the configuration files of sentence-transformers."""

import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nrl_fast.attributes.pretrained.dependencies import import_hub_client
from nrl_fast.attributes.pretrained.graph import POOLED_OUTPUT
from nrl_fast.attributes.pretrained.pooling import ACTIVATION_FUNCTIONS, POOLING_FUNCTIONS, DenseLayer
from nrl_fast.attributes.pretrained.repository import HubError, HubRepository, Repository
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

_MODULES_FILE, _MODEL_CONFIG_FILE = "modules.json", "config_sentence_transformers.json"
_TRANSFORMER_CONFIG_FILES = [
    f"sentence_{architecture}_config.json"
    for architecture in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_DEFAULT_MODULES = [("Transformer", ""), ("Pooling", "1_Pooling")]
# The older format has a flag `pooling_mode_NAME` for each mode. This is their order of concatenation.
_MODE_BY_FLAG = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_SUPPORTED_TOKENIZER_ARGUMENTS = {"model_max_length", "truncation_side", "padding_side", "trust_remote_code"}
_RESERVED_POSITIONS = {"roberta": 2, "xlm-roberta": 2, "camembert": 2, "mpnet": 2}  # by `model_type`
_UNLIMITED_LENGTH = 10**9  # transformers writes a `model_max_length` of 1e30 for "none"
_EXPORT_LIBRARIES = ("transformers.js", "onnx")  # values of a model card's `library_name`
_SAFETENSORS_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_EXPORT_ADVICE = (
    f"Use an ONNX export with an output named {POOLED_OUTPUT}, which includes all modules: "
    "`optimum-cli export onnx --library-name sentence_transformers --model NAME DIRECTORY`."
)


@dataclass(frozen=True)
class EncodingConfig:
    """Stored in the model file, so that a saved model does not depend on the encoder's configuration files."""

    output_name: str = ""  # "" selects the graph's first output
    pooling_modes: list[str] = field(default_factory=list)  # empty if the graph pools
    include_prompt: bool = True  # whether the prompt's tokens are pooled
    dense_layers: list[DenseLayer] = field(default_factory=list)
    output_dimension: int | None = None  # the embedding is truncated to this
    prompt: str = ""
    lowercase: bool = False
    max_token_count: int | None = None  # None selects the truncation of tokenizer.json, or else 256
    truncation_side: str | None = None  # None selects that of tokenizer.json, or else "right"


def read_config(repository: Repository, output_name: str, is_pooled: bool) -> EncodingConfig:
    """Raise InputError if the pooling is not stated, or if a setting that changes the embedding is not supported."""
    try:
        return _ConfigReader(repository).read_config(output_name, is_pooled)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"The configuration of the encoder {repository.name} is malformed: {error!r}.") from error


class _ConfigReader:
    """Reads each file from the encoder's repository or, if it is absent there, from that of the exported model."""

    def __init__(self, repository: Repository) -> None:
        self.name, self.repositories = repository.name, [repository]

    def read_config(self, output_name: str, is_pooled: bool) -> EncodingConfig:
        pooling = self.read_pooling_config()
        if pooling is None and not is_pooled:
            pooling = self.read_base_model_pooling_config()
        modules, model_config = self.read_modules(), self.read_json(_MODEL_CONFIG_FILE) or {}
        self.require_value(_MODEL_CONFIG_FILE, model_config, "model_type", "SentenceTransformer")
        prompts = model_config.get("prompts") or {}
        self.require_value(_MODEL_CONFIG_FILE, model_config, "default_prompt_name", None, *prompts)
        prompt = prompts.get(model_config.get("default_prompt_name")) or ""
        include_prompt = not prompt or bool((pooling or {}).get("include_prompt", True))
        if is_pooled and not include_prompt:
            raise InputError(
                f"The encoder {self.name} sets include_prompt to false, but its output {output_name} pools the prompt. "
                "Use an ONNX export whose only output is last_hidden_state."
            )
        return EncodingConfig(
            output_name=output_name,
            dense_layers=[] if is_pooled else self.read_dense_layers(modules),
            pooling_modes=[] if is_pooled else self.parse_pooling_modes(pooling or {}),
            include_prompt=include_prompt,
            output_dimension=_get_positive_integer(model_config, "truncate_dim"),
            prompt=prompt,
            **self.read_tokenizer_settings(modules[0][1]),
        )

    def find_file(self, *path_parts: str) -> Path | None:
        file = str(PurePosixPath(*path_parts))
        return next(
            (repository.fetch_file(file) for repository in self.repositories if repository.has_file(file)), None
        )

    def read_json(self, *path_parts: str) -> Any:
        """Return None if the file is absent."""
        path = self.find_file(*path_parts)
        try:
            return None if path is None else json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from error

    def require_value(self, file: str, config: dict[str, Any], key: str, *supported: Any) -> None:
        if config.get(key) not in (None, *supported):
            raise InputError(
                f"The encoder {self.name} is not supported: {file} sets {key} to {config[key]!r}, "
                f"expected {' or '.join(map(repr, supported))}. Pass another model as {get_flag('encoder')}."
            )

    def read_modules(self) -> list[tuple[str, str]]:
        """Return each module's class and directory. A class outside sentence-transformers keeps its import path."""
        modules = [(module["type"], module["path"]) for module in self.read_json(_MODULES_FILE) or []]
        return [
            (name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name, directory)
            for name, directory in modules
        ] or _DEFAULT_MODULES

    def read_pooling_config(self) -> dict[str, Any] | None:
        directory = dict(self.read_modules()).get("Pooling")
        return None if directory is None else self.read_json(directory, "config.json")

    def read_base_model_pooling_config(self) -> dict[str, Any] | None:
        """Add the repository of the model that this encoder is an export of, if any, and read its pooling."""
        base_model = self.read_base_model_name()
        if base_model is None:
            return None
        try:
            self.repositories.append(HubRepository.open_latest(base_model, _MODULES_FILE))
            return self.read_pooling_config()
        except HubError as error:
            raise InputError(
                f"The pooling of the encoder {self.name} is stated only by its base_model. {error} "
                f"On a machine with a connection, run {self.format_config_download(base_model)}."
            ) from error

    def read_base_model_name(self) -> str | None:
        """Return the model card's `base_model` if the card describes an export. A fine-tune may pool differently."""
        path = self.find_file("README.md")
        try:
            card = {} if path is None else import_hub_client().metadata_load(path) or {}
        except Exception as error:  # YAML and Unicode errors have no narrower base class
            raise InputError(f"The metadata of the model card {path} is malformed: {error}") from error
        names = card.get("base_model") or []
        names = [names] if isinstance(names, str) else names
        relation = card.get("base_model_relation")
        is_export = relation == "quantized" if relation else card.get("library_name") in _EXPORT_LIBRARIES
        return names[0] if is_export and len(names) == 1 else None

    def format_config_download(self, source_name: str) -> str:
        """Return the commands that put the configuration files of `source_name` beside the encoder's files."""
        is_local = not self.repositories[0].revision
        destination = f"--local-dir {shlex.quote(self.name) if is_local else 'DIRECTORY'}"
        command = (
            f"`hf download {source_name} --include {_MODULES_FILE} --include '*sentence*.json' --include '[0-9]_*/*'"
        )
        command += f" {destination}`"
        return (
            command
            if is_local
            else f"`hf download {self.name} {destination}` and {command}, and pass {get_flag('encoder')} DIRECTORY"
        )

    def parse_pooling_modes(self, pooling: dict[str, Any]) -> list[str]:
        flags = [
            key.removeprefix("pooling_mode_") for key in pooling if key.startswith("pooling_mode_") and pooling[key]
        ]
        modes = [mode for flag, mode in _MODE_BY_FLAG.items() if flag in flags]
        modes = pooling.get("pooling_mode") or modes + [flag for flag in flags if flag not in _MODE_BY_FLAG]
        modes = [modes] if isinstance(modes, str) else list(modes)
        if not modes:
            raise InputError(
                f"The encoder {self.name} does not state its pooling: it has no pooling mode in 1_Pooling/config.json, "
                f"and no output named {POOLED_OUTPUT}. If it is an export of the sentence-transformers model SOURCE, "
                f"run {self.format_config_download('SOURCE')}. Otherwise add 1_Pooling/config.json with "
                f'{{"pooling_mode": "MODE"}} to its directory, where MODE is one of {", ".join(POOLING_FUNCTIONS)}.'
            )
        for mode in modes:
            self.require_value("the Pooling module", {"pooling_mode": str(mode)}, "pooling_mode", *POOLING_FUNCTIONS)
        return modes

    def read_dense_layers(self, modules: list[tuple[str, str]]) -> list[DenseLayer]:
        """A final Normalize module is omitted: `SentenceVectors` normalises every embedding."""
        layers, normalize_input = [], False
        for index, (name, directory) in enumerate(module for module in modules if module[0] != "Dropout"):
            if name not in ({0: ["Transformer"], 1: ["Pooling"]}.get(index) or ["Dense", "Normalize"]):
                raise InputError(
                    f"The encoder {self.name} has the module {name} at index {index} of {_MODULES_FILE}. Only "
                    f"Transformer, then Pooling, then Dense and Normalize are supported. {_EXPORT_ADVICE}"
                )
            if index < 2:
                continue
            config = self.read_json(directory, "config.json") or {}
            for key in ("module_input_name", "module_output_name"):
                self.require_value(f"{directory}/config.json", config, key, POOLED_OUTPUT)
            if name == "Dense":
                layers.append(self.read_dense_layer(directory, config, normalize_input))
            normalize_input = name == "Normalize"
        return layers

    def read_dense_layer(self, directory: str, config: dict[str, Any], normalize_input: bool) -> DenseLayer:
        weights_path = self.find_file(directory, "model.safetensors")
        package, _, activation = config.get("activation_function", "torch.nn.Tanh").rpartition(".")
        if not config or weights_path is None:
            cause = f"it needs {directory}/config.json and {directory}/model.safetensors"
        elif not package.startswith("torch.") or activation not in ACTIVATION_FUNCTIONS:
            cause = (
                f"activation_function {package}.{activation} is not one of torch's {', '.join(ACTIVATION_FUNCTIONS)}"
            )
        elif config.get("use_residual"):
            cause = "use_residual is not supported"
        else:
            tensors = _read_safetensors(weights_path)
            weight = tensors["linear.weight"]
            bias = tensors["linear.bias"] if config.get("bias", True) else np.zeros(len(weight), np.float32)
            return DenseLayer(weight, bias, activation, normalize_input)
        raise InputError(f"Cannot apply the Dense module of the encoder {self.name}: {cause}. {_EXPORT_ADVICE}")

    def read_tokenizer_settings(self, directory: str) -> dict[str, Any]:
        """Return the tokenizer's fields of `EncodingConfig`, from the Transformer module in `directory`."""
        configs = ((file, self.read_json(directory, file)) for file in _TRANSFORMER_CONFIG_FILES)
        file, config = next(((file, config) for file, config in configs if config), ("", dict[str, Any]()))
        arguments = config.get("tokenizer_args", {}) | config.get("processor_kwargs", {})
        self.require_value(file, config, "transformer_task", "feature-extraction")
        self.require_value(file, config, "processing_kwargs", {})
        self.require_value(file, config.get("modality_config", {}), "message", None)  # a chat template
        for key in sorted(arguments.keys() - _SUPPORTED_TOKENIZER_ARGUMENTS):
            self.require_value(file, arguments, key, None)
        tokenizer_config = (self.read_json(directory, "tokenizer_config.json") or {}) | arguments
        self.require_value("tokenizer_config.json", tokenizer_config, "truncation_side", "left", "right")
        max_token_count = (
            _get_positive_integer(arguments, "model_max_length")
            or _get_positive_integer(config, "max_seq_length")
            or _infer_max_token_count(tokenizer_config, self.read_json(directory, "config.json") or {})
        )
        return {
            "lowercase": bool(config.get("do_lower_case")),
            "max_token_count": max_token_count,
            "truncation_side": tokenizer_config.get("truncation_side"),
        }


def _get_positive_integer(config: dict[str, Any], key: str) -> int | None:
    value = config.get(key)
    if value is not None and (type(value) is not int or value < 1):
        raise ValueError(f"{key} must be a positive integer, not {value!r}")
    return value


def _infer_max_token_count(tokenizer_config: dict[str, Any], model_config: dict[str, Any]) -> int | None:
    """Return the lower of `model_max_length` and the number of usable positions, or None if neither is stated."""
    reserved_count = _RESERVED_POSITIONS.get(model_config.get("model_type", ""), 0)
    position_count = (model_config.get("max_position_embeddings") or 0) - reserved_count
    limits = (tokenizer_config.get("model_max_length") or 0, position_count)
    return min((int(limit) for limit in limits if 0 < limit < _UNLIMITED_LENGTH), default=None)


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """Return the file's floating-point tensors as float32."""
    hub, content, tensors = import_hub_client(), path.read_bytes(), {}
    data = memoryview(content)[8 + int.from_bytes(content[:8], "little") :]
    try:
        for name, info in hub.parse_local_safetensors_file_metadata(path).tensors.items():
            values = np.frombuffer(data[slice(*info.data_offsets)], _SAFETENSORS_DTYPES[info.dtype])
            if info.dtype == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values.astype(np.float32).reshape(info.shape)
    except (hub.errors.SafetensorsParsingError, ValueError, KeyError) as error:
        raise InputError(f"{path} is not a safetensors file of floating-point tensors: {error}") from error
    return tensors
