"""A cluster of worker processes on loopback, and Dask arrays to fit on it."""

from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

PATIENCE = 600  # seconds; a busy machine must not pass for a dead worker


@contextmanager
def local_client(n_workers=2, processes=True):
    settings = {
        "distributed.comm.timeouts.connect": PATIENCE,
        "distributed.comm.timeouts.tcp": PATIENCE,
        "distributed.scheduler.worker-ttl": None,
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=processes,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=True) as client,
    ):
        yield client


def in_blocks(X, cuts, known=True):
    """Return X as a Dask array whose blocks of rows start at 0 and at each of `cuts`."""
    edges = zip([0, *cuts], [*cuts, X.shape[0]], strict=True)
    parts = [X[start:stop] for start, stop in edges]
    name = f"blocks-{dask.base.tokenize(parts, known)}"
    graph = {(name, k, *[0] * (X.ndim - 1)): part for k, part in enumerate(parts)}
    heights = tuple(part.shape[0] if known else np.nan for part in parts)
    return da.Array(graph, name, (heights, *((size,) for size in X.shape[1:])), meta=X[:0])
