"""Reads matrices from .npy, .npz, .mtx and .mat files. Nothing is unpickled."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.id_index import IdIndex
from nrl_fast.data.network import File
from nrl_fast.data.validation import validate_matrix
from nrl_fast.io.results.vectors import get_ids_path
from nrl_fast.io.tables.source import read_bytes, to_utf8
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import require_memory
from nrl_fast.runtime.paths import expand_user_path, remove_compression_suffix


@dataclass(frozen=True)
class Matrix:
    name: str
    values: Any
    ids: arrow.Values | None = None  # of its rows
    column_ids: arrow.Values | None = None

    def describe(self) -> str:
        row_count, column_count = self.values.shape
        return f"{self.name}: a matrix of {row_count:,} x {column_count:,}" + (
            ", with named rows." if self.ids else "."
        )


def is_matrix_file(path: File) -> bool:
    name = os.fspath(path).lower()
    return name.endswith((".npy", ".npz", ".mat")) or remove_compression_suffix(name).endswith(".mtx")


def read_matrix(
    path: File, variable: str | None, is_adjacency: bool, encoding: str | None = None, mapped: bool = False
) -> Matrix:
    """Read the matrix `variable`, with row ids from NAME.ids.txt if that file exists.

    If `variable` is None and there are several matrices, select the only square one if `is_adjacency`, and otherwise
    the only non-square one. If `mapped`, a .npy file is memory-mapped and its values are not validated.
    """
    name, variables = os.fspath(path), read_variables(path, mapped)
    if variable is None:
        matrix_keys = [key for key, value in variables.items() if len(value.shape) == 2 and min(value.shape) > 1]
        candidate_keys = [key for key in matrix_keys if (len(set(variables[key].shape)) == 1) == is_adjacency]
        variable = next((keys[0] for keys in (list(variables), matrix_keys, candidate_keys) if len(keys) == 1), None)
    if variable not in variables:
        contents = ", ".join(f"{key} {value.shape}" for key, value in variables.items()) or "no array of numbers"
        flag = f"{get_flag('edge_variable')}" if is_adjacency else f"{get_flag('feature_variable')}"
        raise InputError(f"{name} holds {contents}. Name the matrix to use with {flag}.")
    stored = variables[variable]
    values = stored.reshape(-1, 1) if stored.ndim == 1 else stored
    if not (isinstance(values, np.memmap) and values.ndim == 2):  # workers validate a mapped matrix in chunks
        values = validate_matrix(values, name)
    ids_file = get_ids_path(expand_user_path(name))
    if not ids_file.exists():
        return Matrix(name, stored if is_adjacency and stored.ndim == 2 else values)
    lines = pc.split_pattern(arrow.from_utf8(to_utf8(read_bytes(ids_file), str(ids_file), encoding)), "\n").values
    ids = arrow.set_null_if_empty(pc.utf8_trim_whitespace(lines)).drop_null()
    if len(ids) != values.shape[0]:
        raise InputError(f"{name} has {values.shape[0]:,} rows, but {ids_file} has {len(ids):,} ids.")
    for row in np.flatnonzero(IdIndex().add(ids) != np.arange(len(ids)))[:1].tolist():
        raise InputError(f"{ids_file}: The id {ids[row].as_py()!r} names more than one node.")
    return Matrix(name, values, ids)


def read_variables(path: File, mapped: bool = False) -> dict[str, Any]:
    """Return the numeric arrays in the file `path`, by name."""
    name, file = os.fspath(path), expand_user_path(path)
    suffix = Path(remove_compression_suffix(name.lower())).suffix
    try:
        variables = {
            ".npy": _map_npy if mapped else _read_npy,
            ".npz": _read_npz,
            ".mtx": _read_mtx,
            ".mat": _read_mat,
        }[suffix](file)
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except NotImplementedError:
        raise InputError(f"{name} is in MATLAB's HDF5 format. Save it again with save(..., '-v7').") from None
    except Exception as error:  # each parser raises different exception types
        raise InputError(
            f"{name} is damaged, or is not a {suffix} file of numbers (pickled objects are never loaded): "
            f"{str(error).split('. ')[0].rstrip('.')}."
        ) from None
    return {key: value for key, value in variables.items() if hasattr(value, "dtype") and value.dtype.kind in "biufc"}


def _read_npy(file: Path) -> dict[str, Any]:
    require_memory(file.stat().st_size, f"Reading {file}")
    return {"matrix": np.load(file, allow_pickle=False)}


def _map_npy(file: Path) -> dict[str, Any]:
    return {"matrix": np.load(file, mmap_mode="r")}


def _read_npz(file: Path) -> dict[str, Any]:
    """Read a SciPy sparse matrix or named NumPy arrays. X_data, X_indices, X_indptr and X_shape form a CSR matrix X."""
    with file.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        require_memory(sum(member.file_size for member in archive.zip.infolist()), f"Reading {file}")
        if {"format", "shape", "data"} <= set(archive):
            return {"matrix": sp.load_npz(file)}
        arrays = {key: archive[key] for key in archive if not _has_object_dtype(archive, key)}
    for key in [key.removesuffix("_indptr") for key in arrays if key.endswith("_indptr")]:
        *components, shape = (arrays.pop(f"{key}_{suffix}") for suffix in ("data", "indices", "indptr", "shape"))
        arrays[key] = sp.csr_array(tuple(components), tuple(shape))
    return arrays


def _has_object_dtype(archive: Any, key: str) -> bool:
    with archive.zip.open(f"{key}.npy") as member:
        return b"'|O'" in member.read(128)


def _read_mtx(file: Path) -> dict[str, Any]:
    from scipy.io import mminfo, mmread

    data = to_utf8(read_bytes(file), str(file), None) + b"\n"
    if b"matrixmarket" not in data[:200].lower() and re.search(rb"(?m)^\d+[\t ,;]+\d+\b", data[:4000]):
        raise InputError(
            f"{file} does not start with %%MatrixMarket. If it is an edge list, with no line of matrix dimensions, "
            "rename it to end in .txt."
        )
    require_memory(32 * mminfo(io.BytesIO(data))[2], f"Reading {file}")
    return {"matrix": mmread(io.BytesIO(data), spmatrix=False)}


def _read_mat(file: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    stored = loadmat(io.BytesIO(read_bytes(file)), spmatrix=False)
    variables = {key: value for key, value in stored.items() if not key.startswith("__")}
    for key, value in list(variables.items()):
        if value.dtype.names and value.size == 1:  # a struct, such as SuiteSparse's Problem
            variables |= {f"{key}.{field}": value[field].item() for field in value.dtype.names}
    return variables
