"""A digest of the content of a network or of parameters, for the keys of in-process caches."""

import hashlib
import pickle
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.network import Network


def compute_digest(value: Any) -> bytes:
    """Return the SHA-256 of any picklable `value`. It is not stable across versions, and must not be stored."""
    digest = hashlib.sha256()
    pickler = _ContentPickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # disables the memo, which would make the result depend on object identity
    pickler.dump(value)
    return digest.digest()


class _ContentPickler(pickle.Pickler):
    """Omits what may differ between equal objects: cached attributes, chunking, and the bytes under Arrow's nulls."""

    def reducer_override(self, value: Any) -> Any:
        content: list[Any]
        if isinstance(value, Network):
            content = [getattr(value, field.name) for field in fields(value) if field.name != "notes"]
        elif sp.issparse(value):
            matrix = value.tocsr()
            content = [matrix.shape, matrix.indptr, matrix.indices, matrix.data]
        elif isinstance(value, pa.Table):
            content = [value.column_names, value.columns]
        elif not isinstance(value, arrow.Values):
            return NotImplemented
        elif arrow.is_list(value):
            content = [arrow.get_list_sizes(value), pc.list_flatten(value)]
        elif value.type == arrow.STRING:
            content = [arrow.get_byte_lengths(value), arrow.to_raw_bytes(arrow.combine_chunks(value.drop_null()))[0]]
        else:
            content = [arrow.to_numpy(value).tobytes()]
        return list, (content,)
