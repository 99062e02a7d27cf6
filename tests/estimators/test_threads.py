"""Fits that run side by side."""

import pickle
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.multifit import targets
from fastlr.multifit.jobs import run_jobs
from fastlr.runtime import threads
from fastlr.validation.options import Options
from tests.reference import make_data

X, Y = make_data("softmax", n_classes=4)


@pytest.fixture(autouse=True)
def threads_for_small_data(monkeypatch):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)


@pytest.mark.parametrize("scheme", ["ovr", "ovo"])
def test_threads_change_no_bit(scheme):
    def fit(n_jobs):
        seed = np.random.RandomState(0)
        model = fastlr.LogisticRegression(
            "l1", multi_class=scheme, random_state=seed, n_jobs=n_jobs
        )
        return model.fit(X, Y).coef_

    assert_array_equal(fit(1), fit(3))


def test_targets_in_batches(monkeypatch):
    table = np.random.default_rng(0).normal(size=(len(Y), 7))
    expected = fastlr.Ridge(n_jobs=1).fit(X, table).coef_
    monkeypatch.setattr(targets, "BATCH_ENTRIES", 3 * len(Y))
    assert_allclose(fastlr.Ridge(n_jobs=2).fit(X, table).coef_, expected)


@pytest.mark.parametrize(("count", "n_jobs", "each"), [(5, 1, 1), (5, 3, 1), (2, 5, 2), (1, 3, 3)])
def test_jobs_share_the_threads_allowed(count, n_jobs, each):
    jobs = run_jobs(lambda k, pool: (k, pool.size, threading.get_ident()), count, n_jobs)
    assert [job[:2] for job in jobs] == [(k, each) for k in range(count)]
    assert len({threading.get_ident(), *(job[2] for job in jobs)}) * each <= n_jobs


@pytest.mark.parametrize("culprit", ["caller", "worker"])
def test_interrupt_or_error_stops_every_fit_and_leaves_the_model(monkeypatch, culprit):
    model = fastlr.LogisticRegression(multi_class="ovr", n_jobs=2).fit(X, Y)
    before, n_threads = pickle.dumps(model), threading.active_count()
    both_running, pause, finished = threading.Barrier(2), threading.Event(), []

    def endless_solve(options, start, observe):
        both_running.wait(10)
        on_main = threading.current_thread() is threading.main_thread()
        if on_main and culprit == "caller":
            signal.raise_signal(signal.SIGINT)
        if not on_main and culprit == "worker":
            raise MemoryError
        for _ in range(1000):
            observe(1, start, 1.0)
            pause.wait(0.01)
        finished.append(True)

    monkeypatch.setattr(Options, "run", endless_solve)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt if culprit == "caller" else MemoryError):
            model.fit(X, Y % 3)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not finished
    assert threading.active_count() == n_threads
    assert pickle.dumps(model) == before


def test_verbose_counts_the_fits(capsys):
    fastlr.LogisticRegression(multi_class="ovo", verbose=1, n_jobs=2).fit(X, Y)
    assert "6/6" in capsys.readouterr().err
