"""Fits to Dask arrays, on worker processes."""

import os
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.dask import shards as cluster
from fastlr.runtime.threads import thread_count
from fastlr.solvers.cd import newton
from tests.cluster.local import PATIENCE, in_blocks, local_client
from tests.reference import Reference, make_data

CUTS = [50, 50, 130]  # one block is empty
PENALTIES = {"l2": {"l2": 1.0}, "l1": {"l1": 2.0, "l2": 0.0}, "both": {"l1": 1.0, "l2": 0.5}}


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_client() as client:
        yield client


def sorted_by_label(loss="logistic", **options):
    X, y = make_data(loss, n=200, **options)
    order = np.argsort(y)
    return X[order], y[order]


def error(fit, *problem, **options):
    return Reference(*problem, **options).error(fit.coef, fit.intercept)


def assert_same_model(found, expected):
    assert found.converged_
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6, atol=1e-9)
    assert_allclose(found.intercept_, expected.intercept_, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "admm"])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("logistic", "l2"), ("logistic", "l1"), ("softmax", "both"), ("squared", "l1")],
)
def test_reaches_the_optimum_with_rows_sorted_by_label(solver, loss, penalty):
    X, y = sorted_by_label(loss)
    options = PENALTIES[penalty] | {"sample_weight": np.arange(200) % 3}
    fit = fastlr.solve(in_blocks(X, CUTS), y, loss, solver=solver, **options)
    assert fit.converged
    assert error(fit, X, y, loss, **options) <= 1e-6


@pytest.mark.parametrize("solver", ["newton-cg", "lbfgs", "gd"])
def test_full_batch_solvers(solver):
    X, y = sorted_by_label()
    fit = fastlr.solve(in_blocks(X.toarray(), CUTS), y, solver=solver)
    assert fit.converged
    assert error(fit, X, y) <= 1e-6


def test_l1_by_hessian_products(monkeypatch):
    monkeypatch.setattr(newton, "MAX_CLUSTER_SIDE", 0)
    X, y = sorted_by_label()
    fit = fastlr.solve(in_blocks(X, [90]), y, **PENALTIES["l1"])
    assert fit.converged
    assert error(fit, X, y, **PENALTIES["l1"]) <= 1e-6


def test_long_messages_and_a_tree_of_sums(monkeypatch):
    monkeypatch.setattr(cluster, "INLINE_BYTES", 0)
    monkeypatch.setattr(cluster, "FAN_IN", 2)
    X, y = sorted_by_label("squared")
    fit = fastlr.solve(in_blocks(X, [10, 20, 90, 199]), y, "squared")
    assert error(fit, X, y, "squared") <= 1e-12


@pytest.mark.parametrize("sparse", [False, True])
def test_any_chunking_with_unix_times(sparse):
    X, y = make_data(n=200)
    X, rng = X.toarray(), np.random.default_rng(1)
    X[:, 0] = 1.7e9 + 1e3 * (rng.normal(size=200) + y)
    weights, offset = rng.random(200) * (np.arange(200) >= 70), rng.normal(size=200)
    labels = np.array(["no", "yes"])[y.astype(int)]
    options = {"class_weight": "balanced", "standardize": True, "penalty_factor": np.arange(8.0)}
    blocks = da.from_array(X, (70, 3))
    found = fastlr.LogisticRegression(**options).fit(
        blocks.map_blocks(sp.csc_matrix) if sparse else blocks,
        in_blocks(labels, [0, 120], known=False),
        da.from_array(weights, 90),
        pd.Series(offset),
    )
    assert_same_model(found, fastlr.LogisticRegression(**options).fit(X, labels, weights, offset))
    assert found.classes_.tolist() == ["no", "yes"]


def test_hashed_features_of_unknown_height():
    X, y = make_data(n=200)
    wide = sp.csr_array((X.data, X.indices * 1000 + 7, X.indptr), shape=(200, 2**16))
    found = fastlr.LogisticRegression().fit(in_blocks(wide, CUTS, known=False), y)
    assert_same_model(found, fastlr.LogisticRegression().fit(wide, y))


@pytest.mark.parametrize("scheme", ["multinomial", "ovr"])
def test_classes_without_weight_and_lazy_predictions(scheme):
    X, y = sorted_by_label("softmax", n_classes=4)
    labels = np.array(["d", "c", "b", "a"], object)[y.astype(int)]
    offset = np.random.default_rng(0).normal(size=(200, 4))
    options = {"multi_class": scheme, "class_weight": {"b": 0, "c": 2}}
    blocks, shifts = in_blocks(X, CUTS), da.from_array(offset, (120, 2))
    found = fastlr.LogisticRegression(**options).fit(blocks, in_blocks(labels, [99]), None, shifts)
    expected = fastlr.LogisticRegression(**options).fit(X, labels, None, offset)
    assert_same_model(found, expected)

    names = "decision_function", "predict_proba", "predict_log_proba"
    lazy = [getattr(found, name)(blocks, shifts) for name in names]
    best = found.predict(in_blocks(X, CUTS, known=False), offset=0)
    found.coef_ *= 0  # which must not reach the predictions that are already asked for
    assert_array_equal(best.compute(), expected.predict(X, offset=0))
    for name, table in zip(names, lazy, strict=True):
        assert table.shape == (200, 4)
        assert_allclose(table.compute(), getattr(expected, name)(X, offset), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_without_weight_among_few(n_classes):
    X, y = sorted_by_label("softmax", n_classes=n_classes)
    weights = (y != 1) * 1.0
    blocks = in_blocks(X, CUTS), in_blocks(y, [99]), in_blocks(weights, [20])
    found = fastlr.LogisticRegression().fit(*blocks)
    assert found.classes_.tolist() == list(range(n_classes))
    expected = fastlr.LogisticRegression().fit(X, y, weights)
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_regression(n_targets):
    X, y = make_data("squared", n=200)
    y, weights = np.c_[y, y**2] if n_targets > 1 else y, np.arange(200) % 4
    blocks = in_blocks(X, CUTS)
    found = fastlr.ElasticNet(0.02).fit(blocks, da.from_array(y, 77), da.from_array(weights, 60))
    expected = fastlr.ElasticNet(0.02).fit(X, y, weights)
    assert_same_model(found, expected)
    assert_allclose(found.predict(blocks).compute(), expected.predict(X), atol=1e-6)
    assert found.score(blocks, y) == pytest.approx(expected.score(X, y))


def test_data_frames():
    X, y = make_data(n=200)
    frame = pd.DataFrame(X.toarray(), columns=list("abcdefgh"))
    table = dd.from_pandas(frame.assign(y=np.where(y, "yes", "no")), npartitions=2)
    found = fastlr.LogisticRegression().fit(table[list(frame)], table.y)
    expected = fastlr.LogisticRegression().fit(frame, np.where(y, "yes", "no"))
    assert_same_model(found, expected)
    assert_array_equal(found.predict(table[list(frame)]).compute(), expected.predict(frame))


def test_errors_name_their_cause():
    X, y = make_data(n=200)
    blocks, holed = in_blocks(X, CUTS), X.copy()
    holed.data[-1] = np.nan
    model = fastlr.LogisticRegression()
    for cause, call in {
        "X contains NaN": lambda: model.fit(in_blocks(holed, CUTS), y),
        "0 sample": lambda: model.fit(in_blocks(X[:0], []), y[:0]),
        "2D array": lambda: model.fit(da.ones(200), y),
        "but X has 200 rows": lambda: model.fit(blocks, da.ones(199)),
        "only one class": lambda: model.fit(blocks, da.ones(200)),
        "must not be negative": lambda: fastlr.solve(blocks, y, sample_weight=-da.ones(200)),
        "weight is zero": lambda: fastlr.solve(blocks, y, sample_weight=da.zeros(200)),
        r"y in \[0, 1\]": lambda: fastlr.solve(blocks, 2 * y),
        "expecting 8 features": lambda: model.fit(X, y).predict(da.ones((5, 3))),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()


def test_what_cannot_be_distributed_says_so():
    X, y = make_data("softmax", n=200)
    blocks = in_blocks(X, CUTS)
    for fit in (
        fastlr.LogisticRegression(solver="saga").fit,
        fastlr.LogisticRegression(multi_class="ovo").fit,
        fastlr.LassoCV().fit,
        fastlr.path,
    ):
        with pytest.raises(ValueError, match="cannot be distributed"):
            fit(blocks, y)


def test_a_fit_inside_a_one_thread_worker_takes_one_thread(client):
    def count():
        os.environ.pop("NUMBA_NUM_THREADS", None)
        return thread_count(None, 1e12)

    assert client.submit(count).result() == 1


def test_the_scheduler_holds_no_history(client):
    X, y = sorted_by_label(p=40)
    tasks, counts = client.cluster.scheduler.tasks, []
    earlier = set(tasks)
    options = {"solver": "lbfgs", "l2": 1e-3, "tol": 0, "max_iter": 10}
    fastlr.solve(in_blocks(X, CUTS), y, callback=lambda _: counts.append(len(tasks)), **options)
    assert len(counts) == 10
    assert max(counts[5:]) <= max(counts[:5]) + 6  # two rounds may be awaiting their release
    deadline = time.monotonic() + 30
    while set(tasks) - earlier and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not set(tasks) - earlier


@pytest.mark.parametrize("solver", ["auto", "admm"])
def test_a_worker_dies_mid_fit(client, solver):
    client.wait_for_workers(2, PATIENCE)
    X, y = sorted_by_label()
    killed = []

    def kill_a_holder(progress):
        if progress.n_iter == 2:
            held = client.has_what()
            address = max(held, key=lambda worker: str(held[worker]).count("fastlr-block"))
            killed.append(client.run(os.getpid, workers=[address])[address])
            psutil.Process(killed[0]).kill()

    fit = fastlr.solve(in_blocks(X, CUTS), y, solver=solver, callback=kill_a_holder, l1=1.0)
    assert killed
    assert fit.converged
    assert fit.n_iter > 2
    assert error(fit, X, y, l1=1.0) <= 1e-6
