"""The benchmarks' options and fixtures, and the closing table of speed-ups."""

from contextlib import closing

import pytest

from bench import report
from bench.contenders import SKLEARN, fit_fastlr, set_up
from bench.data import NotInstalledError
from bench.judge import ACCURACY
from bench.timing import Timing, Worker, rounds_for, stopwatch

# These are long, so `pytest bench/` passes them over and they run only when named.
collect_ignore = ["test_cluster.py", "test_paths.py"]

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    for flag, details in report.OPTIONS.items():
        parser.addoption(flag, **details)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except NotInstalledError as missing:
        pytest.skip(str(missing))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section("speed-ups at equal accuracy")
        header = ["Benchmark", "fastlr", "Peer", "Peer's time", "Speed-up"]
        terminalreporter.line(f"{report.table(header, rows)}\n{report.LEGEND}")


class Duel:
    """Times fastlr under pytest-benchmark, and adds a row to the table for each peer."""

    def __init__(self, benchmark, name, rows):
        self._benchmark, self._name, self._rows = benchmark, name, rows

    def ours(self, function, *args):
        """Time the call, after a first one that compiles, and return its result."""
        function(*args)
        rounds = rounds_for(stopwatch(function, *args)[0])
        return self._benchmark.pedantic(function, args, rounds=rounds)

    def against(self, peer, timing):
        """Record a peer's Timing, from `best_time`, `loosest_tolerance` or a Worker."""
        self._benchmark.extra_info[peer] = timing._asdict()
        if not self._benchmark.disabled:
            ours = Timing(self._benchmark.stats["min"])
            self._rows.append([self._name, ours, peer, timing, report.speed_up(ours, timing)])


@pytest.fixture
def duel(benchmark, request):
    rows = request.config.stash.setdefault(ROWS, [])
    return Duel(benchmark, request.node.name.removeprefix("test_"), rows)


@pytest.fixture(scope="session")
def scale(pytestconfig):
    return pytestconfig.getoption("scale")


@pytest.fixture(scope="session")
def cap(pytestconfig):
    return pytestconfig.getoption("cap")


@pytest.fixture(scope="session")
def worker():
    with closing(Worker()) as worker:
        yield worker


@pytest.fixture
def against_sklearn(duel, worker, scale, cap):
    """Return a function that times one of fastlr's solvers and some of scikit-learn's on a case."""

    def run(case, solver, peers):
        X, y, judge = set_up(case, scale)
        solution = duel.ours(lambda: fit_fastlr(case, X, y, solver=solver))
        assert judge.error(*solution) <= ACCURACY
        for peer in peers:
            duel.against(peer, worker.time(SKLEARN[peer], X, y, judge, cap))

    return run
