"""Access to the active cluster, for the readers and the base estimator. Methods use only `runtime.partitioned`."""

from typing import TYPE_CHECKING, cast

from nrl_fast.runtime.partitioned import get_backend

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster


def get_current_cluster() -> Cluster | None:
    """Return the active cluster, or None when running in memory. `Cluster` is the only `Backend` implementation."""
    return cast("Cluster | None", get_backend())
