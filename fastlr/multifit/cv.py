"""Cross-validation of paths. Folds share one matrix: a held-out row is a row of weight zero."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlr.matrix.column_subset import exact_columns
from fastlr.matrix.columns import ByColumns, select_rows
from fastlr.multifit.continuation import default_grid, follow
from fastlr.multifit.jobs import pass_cost, run_jobs
from fastlr.multifit.path import FLOATS_PER_POINT
from fastlr.multifit.solution import PackedFit, Solution
from fastlr.objective.losses import evaluate_rows
from fastlr.objective.problem import Problem
from fastlr.runtime import memory
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.threads import Pool, open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.validation.options import Options, Task
from fastlr.validation.prepared import Prepared
from fastlr.validation.problem import build_problem

UNSEEN = -50.0  # the intercept of a class that a fold's training rows lack


class Fold(NamedTuple):
    weights: Array  # of all rows in the fit; zero for those that it must not see
    scale: float  # of the strengths
    test: Array  # the held-out rows
    test_weights: Array


class Trial(NamedTuple):
    """One fold's fit at one point of the grid."""

    fit: PackedFit
    loss: float  # its mean over the held-out rows
    score: float  # higher is better


# Given a fold's number, returns what scores a fit from the places of its L1 ratio and strength.
Scorer: TypeAlias = Callable[[int], Callable[[int, int, PackedFit], float]]


@dataclass(frozen=True, eq=False)
class Study:
    """The data and the model. `options` are the other arguments of `build_problem`."""

    A: Prepared
    y: Array
    loss: Any
    offset: Array | None
    options: Options

    def grid(self, weights: Array, ratio: float, count: int, eps: float) -> Array:
        """Return the default strengths of `path`."""
        with open_pool(1) as pool:
            problem, _ = self._problem(self.y, self.offset, weights, ratio, pool)
            return default_grid(problem, count, eps)

    def trials(
        self, fold: Fold, ratio: float, strengths: Array, procedure: Options, pool: Pool
    ) -> Iterator[tuple[int, PackedFit, float]]:
        """Yield each place in `strengths`, with the fold's fit there and its held-out loss."""
        y, offset, test_weights, seen = self.y, self.offset, fold.test_weights, np.ones(1, bool)
        if self.loss == "softmax" and not (seen := np.bincount(y, fold.weights) > 0).all():
            # An unseen class has no finite optimum, and the same endless loss at every strength.
            test_weights = test_weights * seen[y[fold.test]]
            y = np.where(seen, np.cumsum(seen) - 1, 0)[y]
            offset = None if offset is None else offset[:, seen]
        problem, units = self._problem(y, offset, fold.weights, ratio, pool)
        held_out = _HeldOut(problem, fold.test, test_weights)
        for k, solution in follow(problem, fold.scale * strengths, procedure):
            fit = PackedFit.from_solution(solution, problem, units)
            yield k, fit if seen.all() else _with_all_classes(fit, seen), held_out.loss(solution)

    def _problem(self, y: Array, offset: Any, weights: Array, ratio: float, pool: Pool) -> Any:
        task = Task(self.A, y, self.loss, ratio, 1 - ratio, weights, offset)
        return build_problem(task, self.options, pool)


class _HeldOut:
    """The held-out rows by columns, so that a sparse solution reads only its own."""

    def __init__(self, problem: Problem, rows: Array, weights: Array) -> None:
        X, y, _, offset = problem.samples
        self._loss, self._y, self._weights = problem.loss, y[rows], weights / weights.sum()
        self._offset = offset[rows] if len(offset) else 0.0
        self._columns = exact_columns(ByColumns(select_rows(X, rows)), Pool())

    def loss(self, solution: Solution) -> float:
        """Return the mean over the rows."""
        places, classes = np.divmod(np.flatnonzero(solution.table), self._loss.width())
        in_use = self._columns.take(solution.rows[places], classes)
        scores = in_use.combine(solution.table[places, classes], self._loss.width()).T
        scores = np.add(scores, self._offset, order="C")
        scratch = np.empty_like(scores), np.empty_like(scores)
        return evaluate_rows(self._loss, self._y, self._weights, scores, *scratch)


def _with_all_classes(fit: PackedFit, seen: Array) -> PackedFit:
    counts, intercept = np.zeros(len(seen), int), np.full(len(seen), UNSEEN)
    counts[seen], intercept[seen] = fit.counts, fit.rest.intercept
    return fit._replace(rest=replace(fit.rest, intercept=intercept), counts=counts)


def cross_validate(
    study: Study,
    make_fold: Callable[[int], Fold],
    folds: list[int],
    ratios: Array,
    strengths: Array,
    procedure: Options,
    *,
    scorer: Scorer | None,
    keep_coef: bool,
    n_jobs: int | None,
    verbose: int,
) -> list[Trial]:
    """Return the trials by fold, then L1 ratio, then strength. `strengths` has a row per ratio.

    The default score is minus the held-out loss.
    """
    n_trials = len(folds) * strengths.size
    memory.require(FLOATS_PER_POINT * n_trials, f"Cross-validation of {n_trials:,} fits")
    with progress_bar(verbose, "fit", n_trials) as advance:

        def job(number: int, pool: Pool) -> list[Trial]:
            f, r = divmod(number, len(ratios))
            fold, judge, found = make_fold(folds[f]), scorer and scorer(folds[f]), {}
            for k, fit, loss in study.trials(fold, ratios[r], strengths[r], procedure, pool):
                score = judge(r, k, fit) if judge else -loss
                if not keep_coef:
                    fit = PackedFit(fit.rest, 0 * fit.counts, np.empty(0, int), np.empty(0))
                found[k] = Trial(fit, loss, score)
                advance(fit.rest.error)
            return [found[k] for k in sorted(found)]

        paths = run_jobs(
            job, len(folds) * len(ratios), thread_count(n_jobs, pass_cost(study.A.layout))
        )
    return [trial for trials in paths for trial in trials]


def mean_and_error(scores: Array) -> tuple[Array, Array]:
    """Return the mean over the folds, on the first axis, and its standard error.

    A fold with no score anywhere, as for the AUC of a single class, is left out.
    """
    scores = scores[~np.isnan(scores).reshape(len(scores), -1).all(axis=1)]
    if not len(scores):
        raise ValueError("No fold has a held-out score: all are NaN. Check `cv` and `scoring`.")
    with np.errstate(invalid="ignore"):
        return scores.mean(axis=0), scores.std(axis=0) / np.sqrt(max(len(scores) - 1, 1))


def choose(scores: Array, strengths: Array, rule: str) -> tuple[int, int]:
    """Return the places of an L1 ratio and a strength. A tie goes to the stronger penalty.

    `"1se"` keeps the best ratio, and takes its strongest penalty within a standard error.
    """
    means, errors = mean_and_error(scores)
    if np.isnan(means).all():
        raise ValueError("No strength has a score in every fold. Check `scoring`.")
    ties = np.where(means == np.nanmax(means), strengths, -1)
    r, k = divmod(int(ties.argmax()), ties.shape[1])
    if rule == "1se" and np.isfinite(errors[r, k]):
        k = int(np.where(means[r] >= means[r, k] - errors[r, k], strengths[r], -1).argmax())
    return r, k
