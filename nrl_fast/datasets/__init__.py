"""Named networks with labels: seven from the papers, and one built from Python's standard library."""

from typing import TYPE_CHECKING

from nrl_fast.runtime.errors import InputError

if TYPE_CHECKING:
    from nrl_fast.data.labels import Labels
    from nrl_fast.data.network import Network

NAMES = ("citeseer-m10", "dblp", "sdblp", "cora", "citeseer", "pubmed", "wiki", "stdlib")


def load_dataset(name: str) -> tuple[Network, Labels]:
    """Load a named network and its labels.

    Published files are read from the directory in the environment variable NRL_FAST_DATA if they are there. Otherwise
    they are downloaded once into the user's cache directory.

    Parameters
    ----------
    name : str
        One of `NAMES`, in any letter case. "stdlib" needs no download.

    Returns
    -------
    network : Network
    labels : Labels

    Raises
    ------
    InputError
        If `name` is unknown, a download fails, or a file has the wrong checksum.
    """
    name = name.lower()
    if name not in NAMES:
        raise InputError(f"There is no data set {name!r}. The data sets are {', '.join(NAMES)}.")
    # Imported here, so that the command line can list the names without loading SciPy.
    if name == "stdlib":
        from nrl_fast.datasets.stdlib import load_stdlib

        return load_stdlib()
    from nrl_fast.datasets.published import LOADERS

    return LOADERS[name]()
