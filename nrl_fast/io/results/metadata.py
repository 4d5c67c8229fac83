"""Run metadata (NAME.run.json): checksums that bind NAME.npy to its ids, and the provenance of both."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nrl_fast.data.run import Fingerprint, RunMetadata, compute_checksums
from nrl_fast.io.results.output import AnyPath
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError

FORMAT, VERSION = "nrl-fast run", 2
METADATA_FILE_NAME = "_run.json"  # Parquet dataset readers skip names that start with an underscore
_KEY_ROWS = 256  # evenly spaced vectors from which the key of the fingerprints is derived
_NONCE_BYTES = 16


def get_metadata_path(matrix_path: AnyPath) -> Path:
    path = Path(matrix_path)
    return path / METADATA_FILE_NAME if path.is_dir() else path.parent / f"{path.stem}.run.json"


def is_metadata_file(path: Path) -> bool:
    try:
        return json.loads(path.read_bytes())["format"] == FORMAT
    except OSError, ValueError, LookupError, TypeError:
        return False


def serialize_run(run: RunMetadata, vectors: np.ndarray) -> dict[str, Any]:
    """Return `run` as JSON values, with its fingerprints encrypted under a key derived from `vectors`."""
    key = _derive_key(vectors)
    fingerprints = [
        {
            "column": fingerprint.column,
            "part": fingerprint.source_type,
            "step": fingerprint.step,
            "ciphertext": _encrypt(fingerprint.payload, key),
        }
        for fingerprint in run.fingerprints
    ]
    return {
        "space": run.embedding_space_id,
        "read_options": run.read_options,
        "text_side": run.text_side,
        "fingerprints": fingerprints,
        "kinds": list(run.kinds),
    }


def deserialize_run(stored: dict[str, Any], vectors: np.ndarray) -> RunMetadata:
    """Invert `serialize_run`. Version 1 stored each payload unencrypted, under the key `hashes`."""
    key, fingerprints = _derive_key(vectors), []
    for fingerprint in stored["fingerprints"]:
        payload = (
            base64.b64decode(fingerprint["hashes"])
            if "hashes" in fingerprint
            else _decrypt(fingerprint["ciphertext"], key)
        )
        fingerprints.append(Fingerprint(fingerprint["column"], fingerprint["part"], payload, fingerprint["step"]))
    node_types = tuple(map(str, stored.get("kinds", ())))
    return RunMetadata(
        stored["space"], dict(stored["read_options"]), stored["text_side"], tuple(fingerprints), node_types
    )


def _derive_key(vectors: np.ndarray) -> bytes:
    rows = np.arange(0, len(vectors), 1 + len(vectors) // _KEY_ROWS)
    return hashlib.sha256(mapped.gather_rows(vectors, rows).tobytes()).digest()


def _encrypt(payload: bytes, key: bytes) -> str:
    """Return Base64 of a nonce and the ciphertext. The nonce is the payload's MAC, so equal runs give equal files."""
    nonce = _compute_mac(payload, key)
    return base64.b64encode(nonce + _apply_keystream(payload, key + nonce)).decode()


def _decrypt(text: str, key: bytes) -> bytes:
    data = base64.b64decode(text)
    payload = _apply_keystream(data[_NONCE_BYTES:], key + data[:_NONCE_BYTES])
    if _compute_mac(payload, key) != data[:_NONCE_BYTES]:
        raise ValueError("A fingerprint does not match its MAC.")
    return payload


def _compute_mac(payload: bytes, key: bytes) -> bytes:
    return hashlib.blake2b(payload, key=key, digest_size=_NONCE_BYTES).digest()


def _apply_keystream(data: bytes, seed: bytes) -> bytes:
    """Return `data` XOR SHAKE-256(`seed`)."""
    keystream = hashlib.shake_256(seed).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(keystream, np.uint8)).tobytes()


def encode_run_metadata(ids: Sequence[str], vectors: np.ndarray, run: RunMetadata) -> bytes:
    metadata = {"format": FORMAT, "version": VERSION, "checksums": compute_checksums(ids, vectors)} | serialize_run(
        run, vectors
    )
    return f"{json.dumps(metadata, indent=2, default=str)}\n".encode()


def read_run_metadata(matrix_path: AnyPath, ids: Sequence[str], vectors: np.ndarray) -> RunMetadata:
    """Return the run that produced `ids` and `vectors`, which were read from `matrix_path`.

    Return an empty run if there is no metadata file. Raise InputError if its checksums do not match.
    """
    path = get_metadata_path(matrix_path)
    try:
        metadata = json.loads(path.read_bytes())
        if metadata["version"] > VERSION:
            raise InputError(f"{path} has format version {metadata['version']}, which is too new. Upgrade nrl-fast.")
        mismatched = [
            name
            for name, checksum in compute_checksums(ids, vectors).items()
            if metadata["checksums"][name] != checksum
        ]
        if not mismatched:
            return deserialize_run(metadata, vectors)
    except FileNotFoundError:
        return RunMetadata()
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete it to open {matrix_path} unchecked.") from error
    raise InputError(
        f"The {' and '.join(mismatched)} of {matrix_path} are not those that {path} records: the files come from "
        f"different runs, or were changed since. If you changed them on purpose, delete {path}."
    )
