"""The cluster's methods on the row shards of a matrix in memory, and Dask without a client."""

import subprocess
import sys
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from sklearn.preprocessing import OneHotEncoder

import fastlr
from fastlr import api
from fastlr.runtime import threads
from fastlr.solvers.cd import newton
from fastlr.validation.problem import build_problem
from tests.core.problems import draw_problem
from tests.reference import Reference, draw_targets, make_data


@pytest.fixture
def _as_on_a_cluster(monkeypatch):
    """Give the solvers four shards, and no view of all rows."""

    def build(*args, **options):
        problem, units = build_problem(*args, **options)
        shards = problem.samples.split(threads.Pool(4))
        sizes = problem.data.sizes
        data = replace(
            problem.data, shards=shards, local=None, by_columns=None, cluster_sizes=sizes
        )
        return replace(problem, data=data), units

    monkeypatch.setattr(api, "build_problem", build)
    monkeypatch.setattr(newton, "MAX_CLUSTER_SIDE", 0)


@pytest.mark.usefixtures("_as_on_a_cluster")
@pytest.mark.parametrize("solver", ["admm", "cd"])
@pytest.mark.parametrize("kind", ["normal", "badly_scaled", "far_from_zero", "one_hot", "counts"])
@pytest.mark.parametrize("seed", range(3))
def test_reaches_the_optimum(solver, kind, seed):
    X, y, arguments = draw_problem(kind, seed, sizes=[(200, 12)])
    fit = fastlr.solve(X, y, solver=solver, **arguments)
    assert fit.converged
    assert Reference(X, y, **arguments).error(fit.coef, fit.intercept) <= 1e-6


@pytest.mark.usefixtures("_as_on_a_cluster")
@pytest.mark.parametrize("penalty", [{"l2": 1.0}, {"l1": 0.5, "l2": 0.0}])
def test_admm_with_features_that_most_shards_lack(penalty):
    rng = np.random.default_rng(0)
    fields = rng.zipf(1.2, (2000, 4)) % [2000, 500, 30, 3]
    X = OneHotEncoder().fit_transform(fields)
    y = draw_targets(X, "logistic", rng)
    fit = fastlr.solve(X, y, solver="admm", max_iter=200, **penalty)
    assert fit.converged
    assert fit.objective == pytest.approx(fastlr.solve(X, y, **penalty).objective, rel=1e-6)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_admm_on_threads_leaves_the_intercept_unpenalised(monkeypatch, n_jobs):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    X, y = make_data()
    y[20:] = 0
    model = fastlr.LogisticRegression(C=1e-3, l1_ratio=1, solver="admm", n_jobs=n_jobs)
    model.fit(X, y, offset=np.full(len(y), 3.0))
    assert not model.coef_.any()
    assert model.intercept_[0] == pytest.approx(np.log(y.mean() / (1 - y.mean())) - 3, abs=5e-3)


def test_admm_says_when_it_falls_short():
    X, y = make_data()
    fit = fastlr.solve(X, y, solver="admm", max_iter=2)
    assert fit.status == "max_iter"
    assert fit.error >= Reference(X, y).error(fit.coef, fit.intercept) > 1e-6


def test_fitting_needs_a_client_and_predicting_does_not():
    X, y = make_data()
    blocks = da.from_array(X.toarray(), (50, 3))
    with pytest.raises(ValueError, match=r"no distributed\.Client"):
        fastlr.LogisticRegression().fit(blocks, y)
    model = fastlr.LogisticRegression().fit(X, y)
    assert (model.predict(blocks).compute(scheduler="sync") == model.predict(X)).all()


def test_a_local_fit_does_not_import_dask():
    script = (
        "import sys, fastlr; fastlr.solve([[0.0], [1.0], [2.0]], [0, 1, 0], solver='admm');"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
