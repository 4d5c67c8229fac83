"""Access to an encoder's files by relative path, in a local directory or a repository on the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nrl_fast.attributes.pretrained.dependencies import import_hub_client
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.paths import expand_user_path

TOKENIZER_FILE = "tokenizer.json"


class HubError(InputError):
    """A request to the hub failed, and the cache does not hold the response."""


@dataclass(frozen=True)
class LocalRepository:
    name: str  # the absolute path
    revision: str = ""

    def has_file(self, file: str) -> bool:
        return Path(self.name, file).is_file()

    def fetch_file(self, file: str) -> Path:
        if not self.has_file(file):
            raise InputError(f"The encoder {self.name} lacks {file}.")
        return Path(self.name, file)


@dataclass(frozen=True)
class HubRepository:
    name: str
    revision: str  # the commit hash

    @classmethod
    def open_latest(cls, name: str, required_file: str) -> Self:
        """Resolve the main branch, and cache its file listing and `required_file`. Offline, use the cached commit."""
        hub = import_hub_client()
        with _convert_hub_errors(name, required_file), hub.utils.disable_progress_bars():
            return cls(name, Path(hub.snapshot_download(name, allow_patterns=required_file)).name)

    def has_file(self, file: str) -> bool:
        """Look `file` up in the listing that `open_latest` cached, so that a failed request never means "absent"."""
        with _convert_hub_errors(self.name, "the file listing"):
            listing = import_hub_client().get_cached_repo_tree(self.name, revision=self.revision)
        return any(entry.path == file for entry in listing)

    def fetch_file(self, file: str) -> Path:
        with _convert_hub_errors(self.name, file):
            return Path(import_hub_client().hf_hub_download(self.name, file, revision=self.revision))


type Repository = LocalRepository | HubRepository


def open_repository(location: str) -> Repository:
    """Open `location` as a directory if it exists or is written as a path, and otherwise as a name on the hub."""
    path = expand_user_path(location)
    if path.is_dir():
        return LocalRepository(str(path.resolve()))
    if path.exists() or path.is_absolute() or location.startswith("."):
        raise InputError(f"The encoder {location} is not a directory.")
    try:
        return HubRepository.open_latest(location, TOKENIZER_FILE)
    except HubError as error:
        raise InputError(
            f"The encoder {location} is not a directory. {error} Check the name or, on a machine with a connection, "
            f"run `hf download {location} --local-dir DIRECTORY` and pass {get_flag('encoder')} DIRECTORY."
        ) from error


@contextmanager
def _convert_hub_errors(name: str, resource: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors have no narrower base class
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        raise HubError(f"Cannot fetch {resource} of {name} from the Hugging Face hub ({cause}).") from error
