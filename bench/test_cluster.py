"""Fits on two worker processes. These are long, and run only if this file is named:

pytest bench/test_cluster.py -s
"""

import tracemalloc
from functools import partial

import dask
import pytest

import fastlr
from bench.cluster import attempt_dask_glm, for_dask_glm, metered, on_workers
from bench.contenders import estimator, set_up, solution
from bench.judge import ACCURACY, Case
from bench.timing import loosest_tolerance, stopwatch
from tests.cluster.local import local_client

N_BLOCKS = 4


@pytest.fixture(scope="module")
def client():
    # Dask's debugging log of recent messages would count as the fit's memory.
    with dask.config.set({"distributed.admin.low-level-log-length": 0}), local_client() as client:
        yield client


def fit(case, X, y, **options):
    model = estimator(fastlr, case, len(y), **options).fit(X, y)
    assert model.converged_
    return model


@pytest.mark.parametrize("solver", ["auto", "admm"])
@pytest.mark.parametrize(
    "case",
    [Case(data, **{penalty: 10}) for data in ("census", "flights") for penalty in ("l2", "l1")],
    ids=str,
)
def test_rounds(client, scale, case, solver):
    X, y = on_workers(client, case.data, scale, N_BLOCKS)
    with metered() as traffic:
        seconds, model = stopwatch(partial(fit, solver=solver), case, X, y)
    down, up = (round(total / traffic.rounds / 1e3) for total in (traffic.received, traffic.sent))
    print(
        f"\n{case} {X.shape} {model.solver_}: {model.n_iter_[0]} iterations, {traffic.rounds} "
        f"rounds, {down} kB to and {up} kB from a block in each, {seconds:.1f} s"
    )
    assert set_up(case, scale)[2].error(*solution(model)) <= ACCURACY


def test_the_client_holds_nothing_per_row(client, scale):
    """Ten copies of the rows under ten times the penalty have the optimum of one."""
    case, peaks = Case("flights", l2=10), []
    for copies in 1, 1, 10:  # the first fit loads the kernels
        X, y = on_workers(client, case.data, scale, 2, copies)
        tracemalloc.start()  # which also sees the scheduler, as that runs in this process
        model = fit(case._replace(l2=case.l2 * copies), X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        print(f"\n{X.shape}: the client's peak is {peaks[-1] / 1e6:.1f} MB")
    assert set_up(case, scale)[2].error(*solution(model)) <= ACCURACY
    assert peaks[-1] <= 100 * 8 * X.shape[1] + 10e6


@pytest.mark.parametrize(
    ("case", "methods"),
    [
        (Case("dense", l2=1, intercept=False), ["lbfgs", "admm"]),
        (Case("dense", l1=100, intercept=False), ["proximal_grad", "admm"]),
        (Case("census", l2=1, intercept=False), ["lbfgs", "admm"]),
        (Case("census", l1=10, intercept=False), ["proximal_grad", "admm"]),
    ],
    ids=lambda value: str(value) if isinstance(value, Case) else "peers",
)
def test_against_dask_glm(client, duel, scale, cap, case, methods):
    """With no intercept and no standardising, both libraries state the same problem."""
    pytest.importorskip("dask_glm")
    judge = set_up(case, scale)[2]
    X, y = on_workers(client, case.data, scale, N_BLOCKS)
    assert judge.error(*solution(duel.ours(fit, case, X, y))) <= ACCURACY
    for method in methods:
        attempt = partial(attempt_dask_glm, method, for_dask_glm(client, X), y, judge, cap)
        attempt(1.0)  # imports and compiles
        duel.against(f"dask-glm {method}", loosest_tolerance(attempt, cap))
