"""What a library that calls `solve` relies on: starts, callbacks, Ctrl-C, and no side effects."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.runtime import threads
from fastlr.solvers.registry import METHODS
from tests.embedding.processes import run
from tests.reference import Reference, make_data

X, Y = make_data()


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    """A test run in the background may have inherited an order to ignore the signal."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_start_resumes_from_an_earlier_fit():
    cold = fastlr.solve(X, Y, solver="gd")
    warm = fastlr.solve(X, Y, solver="gd", start=cold)
    assert warm.converged
    assert warm.n_iter < cold.n_iter / 2


def test_callback_sees_each_iteration_and_can_stop():
    seen = []

    def watch(progress):
        seen.append(progress)
        return progress.n_iter == 3

    fit = fastlr.solve(X, Y, solver="gd", callback=watch)
    assert (fit.status, fit.n_iter, [each.n_iter for each in seen]) == ("stopped", 3, [1, 2, 3])
    assert_array_equal(seen[-1].coef, fit.coef)
    for each in seen:
        assert_allclose(each.objective, Reference(X, Y).objective(each.coef, each.intercept))


def test_callback_may_call_solve():
    inner = []
    outer = fastlr.solve(X, Y, callback=lambda _: inner.append(fastlr.solve(X, Y)))
    assert_array_equal(inner[0].coef, outer.coef)


@pytest.mark.parametrize("solver", METHODS)
def test_ctrl_c_ends_the_fit_and_its_threads(monkeypatch, solver):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    A, before = fastlr.prepare(X), threading.enumerate()
    options = {"solver": solver, "n_jobs": 3, "max_iter": 5}
    with pytest.raises(KeyboardInterrupt):
        fastlr.solve(A, Y, callback=lambda _: signal.raise_signal(signal.SIGINT), **options)
    assert threading.enumerate() == before
    assert_array_equal(fastlr.solve(A, Y, **options).coef, fastlr.solve(X, Y, **options).coef)


def test_ctrl_c_from_outside_leaves_the_estimator_usable():
    fastlr.solve(X, Y, solver="sgd")  # so that the signal meets the fit, not the compiler
    model = fastlr.LogisticRegression(solver="sgd", tol=0, max_iter=10**6)
    press = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012  (the signal may come at any moment)
        press.start()
        model.fit(X, Y)
    press.join()
    assert not hasattr(model, "coef_")
    assert model.set_params(solver="auto", tol=1e-6).fit(X, Y).converged_


def test_callers_floating_point_traps_do_not_fire():
    with np.errstate(all="raise"):
        assert fastlr.solve(X * 1e-200, Y).converged
        assert np.geterr()["under"] == "raise"


def test_import_and_fits_leave_the_process_as_it_was():
    script = """
        import logging, multiprocessing, os, pickle, random, signal, sys, threading, warnings
        import numba, numpy as np, threadpoolctl, scipy.linalg, scipy.optimize
        from tests.reference import make_data

        def state():
            return {
                "random": (random.getstate(), pickle.dumps(np.random.get_state())),
                "warnings": list(warnings.filters),
                "logging": (logging.root.level, list(logging.root.handlers)),
                "start method": multiprocessing.get_start_method(allow_none=True),
                "threads": threading.enumerate(),
                "blas": threadpoolctl.ThreadpoolController().select(user_api="blas").info(),
                "numpy": (np.geterr(), np.get_printoptions()),
                "environment": dict(os.environ),
                "ctrl-c": signal.getsignal(signal.SIGINT),
                "scikit-learn": "sklearn" in sys.modules,
            }

        before = state()
        import fastlr
        fastlr.runtime.threads.ENTRIES_PER_THREAD = 1
        for solver in fastlr.solvers.registry.METHODS:
            fastlr.solve(*make_data(), solver=solver, max_iter=3, n_jobs=2)
        print([name for name, value in state().items() if value != before[name]])
    """
    assert run(script) == "[]"
