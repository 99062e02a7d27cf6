"""The paths of all folds, which advance in step so that a search can stop at any strength."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastlr.multifit.batch import MAX_GROUP, split_groups
from fastlr.multifit.continuation import Trail, follow_together
from fastlr.multifit.cv import Fold, HeldOutPath
from fastlr.multifit.jobs import JobPool, Workers, open_workers, pass_cost
from fastlr.multifit.solution import PackedFit
from fastlr.runtime.threads import thread_count
from fastlr.runtime.types import Array
from fastlr.validation.options import Options

# It is told a path's number, a place among the strengths, the fit and its held-out loss.
type Report = Callable[[int, int, PackedFit, float], None]


class FoldPaths:
    """A path for each `fold(number)`, of about `n_fits` strengths. Each job takes a group."""

    def __init__(
        self,
        fold: Callable[[int], Fold],
        groups: list[list[int]],
        n_fits: int,
        options: Options,
        workers: Workers,
    ) -> None:
        self._fold, self._groups, self._n_fits = fold, groups, n_fits
        self._options, self._workers = options, workers
        # A path holds factors and copies of columns. Of many paths only the solutions are kept
        # between calls, so that memory stays bounded, and each call pays for a new beginning.
        self.resumes_freely = sum(map(len, groups)) <= max(MAX_GROUP, workers.size)
        self.restart()

    def restart(self) -> None:
        """Forget where the paths ended, so that they can take stronger penalties."""
        self._paths: dict[int, HeldOutPath] = {}
        self._trails: dict[int, Trail] = {}

    def advance(self, strengths: Callable[[int, Fold], Array], report: Report) -> None:
        """Take each path through its falling `strengths(number, fold)`, which are equally many."""

        def job(place: int, pool: JobPool) -> None:
            group = self._groups[place]
            paths = [self._resume(number, pool) for number in group]
            ahead = [strengths(n, path.fold).tolist() for n, path in zip(group, paths, strict=True)]
            for k, p, solution in follow_together([path.walk for path in paths], ahead):
                self._trails[group[p]] = paths[p].walk.trail[-1:]
                report(group[p], k, *paths[p].measure(solution))

        self._workers.run(job, len(self._groups))

    def _resume(self, number: int, pool: JobPool) -> HeldOutPath:
        if number in self._paths:
            return self._paths[number]
        trail = self._trails.get(number, ())
        path = HeldOutPath(self._fold(number), self._options, pool, self._n_fits, trail)
        if self.resumes_freely:
            self._paths[number] = path
        return path


@contextmanager
def open_paths(
    fold: Callable[[int], Fold], count: int, n_fits: int, options: Options
) -> Iterator[FoldPaths]:
    """Yield `count` paths, with the threads that they run on."""
    task = fold(0).task
    n_threads = thread_count(options.n_jobs, pass_cost(task.A.layout))
    groups = split_groups(count, n_threads, task.n_outputs * (task.A.shape[0] + task.A.n_columns))
    with open_workers(len(groups), n_threads) as workers:
        yield FoldPaths(fold, groups, n_fits, options, workers)
