"""Identifies a sentence encoder's files, relocates them, and encodes texts with them."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np

from nrl_fast.attributes.pretrained.config import EncodingConfig, read_config
from nrl_fast.attributes.pretrained.dependencies import import_hub_client, require_encoder_extra
from nrl_fast.attributes.pretrained.graph import (
    GRAPH_FILES,
    INPUT_NAMES,
    create_session,
    find_weight_files,
    run_graph,
    select_output,
)
from nrl_fast.attributes.pretrained.pooling import pool_tokens
from nrl_fast.attributes.pretrained.repository import (
    TOKENIZER_FILE,
    HubRepository,
    LocalRepository,
    Repository,
    open_repository,
)
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import create_progress_bar
from nrl_fast.runtime.threads import run_jobs

_DEFAULT_MAX_TOKEN_COUNT = 256
_TEXTS_PER_JOB = 16
_CHECKSUM_CHUNK_BYTES = 1 << 20


class ChecksumMismatchError(InputError):
    """A location does not hold the encoder that a model was trained with."""


@dataclass(frozen=True)
class Pretrained:
    """The identity and configuration of a model's sentence encoder, sufficient to reproduce its embeddings.

    Equality and the hash cover only the identity of the files, which is the key of the cached ONNX session.
    """

    name: str  # a name on the hub, or the absolute path of a directory
    revision: str  # the hub's commit hash, or "" for a directory
    file: str  # the graph, one of `GRAPH_FILES`
    config: EncodingConfig = field(default_factory=EncodingConfig, compare=False)
    checksum: str = ""  # SHA-256 of `_list_files()`; "" for a hub encoder in a model of version 3 or earlier
    weight_files: list[str] = field(default_factory=list, compare=False)  # relative to the graph's directory

    @classmethod
    def find(cls, name: str) -> Self:
        """Open the encoder in the directory `name`, or else the hub's latest of that name, downloading if needed."""
        require_encoder_extra()
        repository = open_repository(name)
        file = next(filter(repository.has_file, GRAPH_FILES), None)
        if file is None or not repository.has_file(TOKENIZER_FILE):
            raise InputError(
                f"The encoder {name} needs the files {TOKENIZER_FILE} and onnx/model.onnx, and one is missing. "
                "Name a model that has an ONNX export, such as Xenova/all-MiniLM-L6-v2."
            )
        encoder = cls(repository.name, repository.revision, file)._fetch_files(repository)
        output_name, is_pooled = select_output(encoder._load()[1], name)
        return replace(encoder, config=read_config(repository, output_name, is_pooled))

    def relocate(self, location: str) -> Self:
        """Return this encoder, with its stored `config`, at `location`: a directory or a name on the hub.

        Raise ChecksumMismatchError if the files there differ. The stored hub name fetches the stored revision.
        """
        require_encoder_extra()
        if self.revision and location == self.name and not Path(location).is_dir():
            return self._fetch_files(HubRepository(self.name, self.revision))
        expected = self.checksum or self._compute_checksum(self._open_cached_files())
        repository = open_repository(location)
        for file in GRAPH_FILES:
            candidate = replace(self, name=repository.name, revision=repository.revision, file=file, checksum=expected)
            if PurePosixPath(file).name == PurePosixPath(self.file).name and candidate._has_expected_checksum(
                repository
            ):
                return candidate._fetch_files(repository)
        raise ChecksumMismatchError(
            f"{get_flag('encoder')} {location} is not the encoder that the model was trained with, {self.name}: "
            "expected "
            f"{', '.join(self._list_files())} with the checksum {expected[:12]}."
        )

    def encode(self, texts: list[str], verbose: bool = False) -> np.ndarray:
        """Return a vector for each text.

        The batch size is 1: a quantised graph scales its activations per batch, so a text's vector would otherwise
        depend on the other texts.
        """
        (tokenizer, session), config = self._load(), self.config
        with self._convert_errors("tokenise with"):
            tokenizer = _compile_tokenizer(tokenizer, config.lowercase, config.max_token_count, config.truncation_side)
            skip_count = 0 if config.include_prompt else _count_prompt_tokens(tokenizer, config.prompt)

        def encode_text(text: str) -> np.ndarray | float:
            with self._convert_errors("encode a text with"):
                token_ids = tokenizer.encode(config.prompt + text).ids
                if not token_ids:
                    return 0.0
                vector = run_graph(session, token_ids, config.output_name)
                if config.pooling_modes:
                    vector = pool_tokens(np.atleast_2d(vector), config.pooling_modes, skip_count)
                for layer in config.dense_layers:
                    vector = layer.transform_vector(vector)
                return vector[: config.output_dimension]

        vectors = np.empty((len(texts), np.size(encode_text("a"))), np.float32)

        def encode_batch(start: int) -> int:
            batch = texts[start : start + _TEXTS_PER_JOB]
            for index, text in enumerate(batch, start):
                vectors[index] = encode_text(text)
            return len(batch)

        with create_progress_bar(len(texts), "Encoding", verbose) as bar:
            for text_count in run_jobs(encode_batch, range(0, len(texts), _TEXTS_PER_JOB)):
                bar.update(text_count)
        return vectors

    @lru_cache(maxsize=1)  # noqa: B019, as the cache is meant to retain the last encoder
    def _load(self) -> tuple[Any, Any]:
        """Return the tokenizer and the ONNX session."""
        require_encoder_extra()
        from tokenizers import Tokenizer

        repository = self._open_cached_files()
        with self._convert_errors("load"):
            tokenizer = Tokenizer.from_file(repository.fetch_file(TOKENIZER_FILE))
            session = create_session(repository.fetch_file(self.file), self.weight_files)
        if unsupported := {argument.name for argument in session.get_inputs()} - INPUT_NAMES:
            raise InputError(f"{self.name} is not a sentence encoder: its graph has the input {min(unsupported)}.")
        return tokenizer, session

    def _open_cached_files(self) -> LocalRepository:
        """Return the directory that holds this exact revision. Never download."""
        if not self.revision:
            if not self._has_expected_checksum(repository := LocalRepository(self.name)):
                raise InputError(
                    f"The model was trained with the encoder in {self.name}, which is missing or has changed. "
                    f"Pass its current directory as {get_flag('encoder')} DIRECTORY (in Python: load_model(path, "
                    "encoder=...))."
                )
            return repository
        files, hub = self._list_files(), import_hub_client()
        paths = [hub.try_to_load_from_cache(self.name, file, revision=self.revision) for file in files]
        if not all(isinstance(path, str) for path in paths):
            alternative = f", or {get_flag('encoder')} DIRECTORY for a copy" if self.checksum else ""
            raise InputError(
                f"The model was trained with the encoder {self.name}, which is not in the hub's cache. "
                f"Pass {get_flag('encoder')} {self.name} to download it{alternative} "
                f"(in Python: load_model(path, encoder=...)), or run: "
                f"hf download {self.name} {' '.join(files)} --revision {self.revision}"
            )
        return LocalRepository(str(Path(paths[0]).parent))

    def _fetch_files(self, repository: Repository) -> Self:
        """Fetch the tokenizer, the graph and its external weights, and return a copy that lists and hashes them."""
        encoder = replace(self, weight_files=find_weight_files(repository.fetch_file(self.file)))
        return replace(encoder, checksum=encoder._compute_checksum(repository))

    def _list_files(self) -> list[str]:
        graph_directory = PurePosixPath(self.file).parent
        return [TOKENIZER_FILE, self.file, *(str(graph_directory / file) for file in self.weight_files)]

    def _compute_checksum(self, repository: Repository) -> str:
        digest = hashlib.sha256()
        for file in self._list_files():
            with repository.fetch_file(file).open("rb") as stream:
                while chunk := stream.read(_CHECKSUM_CHUNK_BYTES):
                    digest.update(chunk)
        return digest.hexdigest()

    def _has_expected_checksum(self, repository: Repository) -> bool:
        return all(map(repository.has_file, self._list_files())) and self._compute_checksum(repository) == self.checksum

    @contextmanager
    def _convert_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            raise InputError(f"Cannot {action} the encoder {self.name}: {error}") from error


@lru_cache(maxsize=1)
def _compile_tokenizer(tokenizer: Any, lowercase: bool, max_token_count: int | None, side: Any) -> Any:
    from tokenizers import Truncation, normalizers

    tokenizer = copy.deepcopy(tokenizer)
    default = tokenizer.truncation or Truncation(_DEFAULT_MAX_TOKEN_COUNT)
    tokenizer.truncation = Truncation(max_token_count or default.max_length, direction=side or default.direction)
    tokenizer.padding = None
    if lowercase:
        existing = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *existing])
    return tokenizer.compile()


def _count_prompt_tokens(tokenizer: Any, prompt: str) -> int:
    """Count the tokens that precede the text: those of `prompt` alone, less a trailing special token."""
    token_ids = tokenizer.encode(prompt).ids
    last_token = tokenizer.added_tokens.get(token_ids[-1]) if token_ids else None
    return len(token_ids) - bool(last_token and last_token.special)
