"""Fits from threads, from forked children and from joblib's workers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import ThreadpoolController, threadpool_limits

import fastlr
from fastlr.runtime import threads
from tests.embedding.processes import run
from tests.reference import make_data

X, Y = make_data(n=200, p=300, density=0.1)


def blas_threads():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


@pytest.mark.parametrize(
    "options", [{}, {"l1": 0.1}, {"solver": "saga", "max_iter": 5}, {"solver": "dual-cd"}], ids=str
)
def test_threads_that_share_a_prepared_matrix_get_the_same_bits(monkeypatch, options):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    A, together = fastlr.prepare(X), threading.Barrier(8)

    def fit(matrix, k):
        return fastlr.solve(matrix, np.roll(Y, k), l2=1 + k, n_jobs=2, **options).coef

    def fit_with_the_others(k):
        together.wait(60)
        return fit(A, k)

    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(fit_with_the_others, range(8)))
    assert_array_equal(results, [fit(X, k) for k in range(8)])


def overlap(observe):
    """Start a fit here, then one on a second thread, which ends last. Return what that observes."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))
    seen = []

    def first(_):
        first_in.set()
        return second_in.wait(60)

    def second(_):
        second_in.set()
        first_out.wait(60)
        seen.append(observe())
        return True

    with ThreadPoolExecutor(1) as executor:
        other = executor.submit(lambda: first_in.wait(60) and fastlr.solve(X, Y, callback=second))
        fastlr.solve(X, Y, callback=first)
        first_out.set()
        other.result()
    return seen[0]


@pytest.fixture
def two_blas_threads():
    """Start from two threads, so that a limit of one is a change."""
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("threadpoolctl cannot set the threads of this BLAS")
        yield


@pytest.mark.usefixtures("two_blas_threads")
def test_blas_has_one_thread_until_the_last_fit_ends():
    assert overlap(blas_threads) == {1}
    assert blas_threads() == {2}


def test_blas_limits_that_belong_to_threads_are_restored_on_each(monkeypatch):
    class Library(threading.local):
        count = 4

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    library = Library()
    monkeypatch.setattr(threads, "_blas", lambda: ([], [library]))
    assert overlap(library.get_num_threads) == 1
    with threads.open_pool(2) as pool:
        assert pool.map(lambda _: library.count, range(2)) == [1, 1]
    assert library.count == 4


@pytest.mark.usefixtures("two_blas_threads")
def test_another_thread_can_limit_blas_after_a_fit():
    def limited():
        with threadpool_limits(1, "blas"):
            return blas_threads()

    fastlr.solve(X, Y)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(limited).result() == {1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_fit_during_a_fit_and_during_a_compile():
    script = """
        import os, signal, threading, time
        from numba.core import event
        from threadpoolctl import threadpool_info
        import fastlr
        from fastlr.runtime.jit import kernel
        from tests.reference import make_data

        fastlr.runtime.threads.ENTRIES_PER_THREAD = 1
        fit = lambda **options: fastlr.solve(*make_data(), n_jobs=2, **options).objective
        blas = lambda: [each["num_threads"] for each in threadpool_info()]
        expected, inside, forked = (fit(), blas()), threading.Event(), threading.Event()

        def new_kernel():
            compiled = kernel(lambda: 7)
            compiled._cache.load_overload = compiled._cache.save_overload = lambda *_: None
            return compiled()

        def fork_during(work):
            inside.clear(), forked.clear()
            thread = threading.Thread(target=work)
            thread.start()
            inside.wait()
            if not (child := os.fork()):
                signal.alarm(120)
                os._exit(0 if (fit(), blas()) == expected and new_kernel() == 7 else 1)
            forked.set()
            thread.join()
            print(os.waitpid(child, 0)[1])

        class SlowCompile(event.Listener):
            on_start = lambda *_: inside.is_set() or (inside.set(), time.sleep(0.2))
            on_end = lambda *_: None

        fork_during(inside.set)
        fork_during(lambda: fit(callback=lambda _: inside.set() or forked.wait()))
        with event.install_listener("numba:compile", SlowCompile()):
            fork_during(new_kernel)
    """
    # Python itself warns of any fork in a process with threads.
    assert run(script, PYTHONWARNINGS="ignore::DeprecationWarning").split() == ["0"] * 3


def test_loky_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    script = """
        import threading, joblib

        def threads_of_a_fit():
            import fastlr
            from tests.reference import make_data
            fastlr.runtime.threads.ENTRIES_PER_THREAD = 1
            seen = set()
            fit = fastlr.solve(*make_data(), callback=lambda _: seen.update(threading.enumerate()))
            return fit.converged and 1 + sum(each.name.startswith("fastlr") for each in seen)

        counts = joblib.Parallel(2)(joblib.delayed(threads_of_a_fit)() for _ in range(2))
        print(all(1 <= count <= max(joblib.cpu_count() // 2, 1) for count in counts))
    """
    assert run(script) == "True"


@pytest.mark.parametrize("start", ["atexit.register(fit)", "threading.Thread(target=wait).start()"])
def test_fits_after_the_main_thread_has_ended(start):
    script = """
        import atexit, threading
        import numpy as np, fastlr

        def fit():
            X = np.random.default_rng(0).normal(size=(20000, 50))
            for n_jobs in 2, None:
                print(fastlr.solve(X, X[:, 0] > 0, n_jobs=n_jobs).converged)
            print(fastlr.LogisticRegression(n_jobs=2).fit(X, X[:, 0] > 0).converged_)

        def wait():
            threading.main_thread().join()
            fit()
    """
    assert run(script, start).split() == ["True"] * 3


def test_shares_are_done_by_the_caller_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with threads.open_pool(3) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a CPU affinity")
def test_default_thread_count_follows_the_affinity_at_the_time_of_the_call(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    cores = os.sched_getaffinity(0)
    if threads.thread_count(None, 1e12) == 1:
        pytest.skip("needs two cores")
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert threads.thread_count(None, 1e12) == 1
        assert threads.thread_count(3, 1e12) == 3
    finally:
        os.sched_setaffinity(0, cores)
