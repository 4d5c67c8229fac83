"""The dask.distributed backend for row-partitioned matrices. It is imported only when a cluster is used."""

from importlib.util import find_spec

from nrl_fast.runtime.errors import InputError

if not (find_spec("distributed") and find_spec("cryptography")):
    raise InputError("A cluster needs Dask and cryptography. In a clone of nrl-fast: pip install '.[cluster]'.")
