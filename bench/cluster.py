"""Data that is built on the workers, a meter of rounds and bytes, and dask-glm as a peer."""

import itertools
import math
import pickle
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.sizeof import sizeof
from distributed import wait

from bench.data import load
from bench.timing import stopwatch
from fastlr.dask.shards import ClusterShards


def _part(name, scale, which, rows):
    return load(name, "logistic", scale)[which][rows].copy()


def on_workers(client, name, scale, n_blocks, copies=1):
    """Return X and y, repeated `copies` times, each worker having loaded its own rows."""
    n_rows, n_columns = client.submit(lambda: load(name, "logistic", scale)[0].shape).result()
    edges = np.linspace(0, n_rows, n_blocks + 1).astype(int).tolist()
    runs = [slice(*ends) for ends in itertools.pairwise(edges)] * copies

    def stack(which, other_sides, dtype):
        parts = [dask.delayed(_part)(name, scale, which, rows) for rows in runs]
        shapes = [(rows.stop - rows.start, *other_sides) for rows in runs]
        return da.concatenate(
            list(map(da.from_delayed, parts, shapes, [dtype] * len(runs), strict=True))
        )

    arrays = client.persist([stack(0, [n_columns], float), stack(1, [], int)])
    wait(arrays)
    return arrays


@dataclass
class Traffic:
    """The rounds of a fit, and the bytes that one block received and sent in all of them."""

    rounds: int = 0
    received: int = 0
    sent: int = 0


@contextmanager
def metered():
    traffic = Traffic()
    one_round, each, apply = ClusterShards.sum, ClusterShards.each, ClusterShards.apply

    def metered_apply(shards, function, *args):
        traffic.received += sizeof(args)
        return apply(shards, function, *args)

    def metered_round(shards, function, *args):
        total = one_round(shards, function, *args)
        traffic.rounds += 1
        traffic.received += sizeof(args)
        # A list gathers the answers of all blocks.
        traffic.sent += len(pickle.dumps(total[:1] if isinstance(total, list) else total))
        return total

    def metered_each(shards, function, items):
        results = each(shards, function, items)
        traffic.rounds += 1
        traffic.received += sizeof(items[0])
        traffic.sent += sizeof(results[0])
        return results

    with patch.multiple(
        ClusterShards, each=metered_each, apply=metered_apply, sum=metered_round, peek=metered_round
    ):
        yield traffic


def for_dask_glm(client, X):
    """Return X in the blocks that dask-glm takes: dense, or of the `sparse` package."""
    import sparse

    if not sp.issparse(X.blocks[0].compute()):
        return X
    converted = client.persist(X.map_blocks(sparse.COO, meta=sparse.COO(np.empty((0, 0)))))
    wait(converted)
    return converted


def attempt_dask_glm(method, X, y, judge, cap, tol):
    """Return the seconds and the error of one fit; `(cap, inf)` if it had to be stopped."""
    from dask_glm import algorithms, regularizers

    case, deadline = judge.case, time.perf_counter() + cap

    class Watched(regularizers.L1 if case.l1 else regularizers.L2):
        """Each method asks its regulariser for something in every iteration."""

        def __getattribute__(self, name):
            if time.perf_counter() > deadline:
                raise TimeoutError
            return super().__getattribute__(name)

    options = {"regularizer": Watched(), "lamduh": case.l1 + case.l2, "max_iter": 100_000}
    options |= {"abstol": tol, "reltol": tol} if method == "admm" else {"tol": tol}
    solve = getattr(algorithms, method)
    with suppress(TimeoutError):
        seconds, coef = stopwatch(lambda: solve(X, y, normalize=False, **options))
        return seconds, judge.error(coef, 0.0)
    return cap, math.inf
