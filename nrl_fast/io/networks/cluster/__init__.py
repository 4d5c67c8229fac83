"""The steps of reading that differ on a cluster. They access Dask only through their `Cluster` argument."""
