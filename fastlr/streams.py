"""Training by SGD: epochs until the objective or a held-out score settles, or one batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlr.jit import Array
from fastlr.model.hinge import HingeLoss
from fastlr.model.losses import SquaredLoss
from fastlr.model.problem import Samples
from fastlr.progress import progress_bar
from fastlr.solvers.sgd.descent import Descent
from fastlr.solvers.sgd.rules import Method
from fastlr.solvers.sgd.state import State
from fastlr.solvers.shuffle import Shuffler

COLD = 0.02  # what is left of the step at the end of a fit that cools
# Well-separated classes need large coefficients, so a classifier's steps start longer than in a
# stream, and double after each epoch that leaves less than BRISK of the objective.
HOT, HOTTEST, BRISK = 2.0, 16.0, 0.95
TRUSTED_ROWS = 100_000  # a stream treats its starting model as if it had seen this many rows


class Stopping(NamedTuple):
    """scikit-learn's rule: stop after `patience` epochs in a row that gain less than `tol`."""

    max_iter: int
    tol: float | None
    patience: int
    score: Callable[[Array], float] | None = None  # judges a table, in place of the objective


def first_state(
    samples: Samples, method: Method, average: int, positive: bool, start: Array | None, rows: int
) -> State:
    """Return a state at the table `start`, which scale-aware steps trust as they would `rows`."""
    state = State.empty(samples.X.n_columns, method.loss.width(), average, positive)
    if start is None:
        start, rows = _base_rate(samples, method)[None], 0
    elif positive:
        start[:-1] = start[:-1].clip(0)
    start[-1] *= method.intercept
    state.start_from(start, rows if method.schedule.scale_aware else 0)
    return state


def _base_rate(samples: Samples, method: Method) -> Array:
    """Return an intercept that spares scale-aware steps a long way."""
    _, y, weights, offset = samples
    width, loss = method.loss.width(), getattr(method.loss, "binary", method.loss)
    if not method.schedule.scale_aware:
        return np.zeros(width)
    shift = np.average(offset, 0, weights) if len(offset) else 0.0
    if isinstance(loss, SquaredLoss):
        return np.array([np.average(y, weights=weights)]) - shift
    counts = np.bincount(y.astype(np.intp), weights / weights[weights > 0].mean(), max(width, 2))
    if not counts.all():  # a batch that lacks a class says little about the stream
        return np.zeros(width)
    odds = np.log((counts + 1) / (counts.sum() - counts + 1))[-width:]
    return (odds.clip(-1, 1) if isinstance(loss, HingeLoss) else odds) - shift


def learn_batch(
    state: State, samples: Samples, method: Method, seed: int | None, commit: Callable[[], Any]
) -> None:
    """Pass over the rows once, shuffled unless `seed` is None, and then `commit`.

    Whatever goes wrong, the state is left as it was.
    """
    shuffler = None if seed is None else Shuffler(seed + state.totals.n_batches)
    batch = state.admit(samples.X)
    with state.restored_on_error(batch.numbers), np.errstate(all="ignore"):
        Descent(state, batch, samples, method).epoch(shuffler)
        commit()


def learn_epochs(
    state: State,
    samples: Samples,
    method: Method,
    seed: int | None,
    stopping: Stopping,
    verbose: int,
) -> tuple[int, bool]:
    """Return the number of epochs, and whether the stop rule was met."""
    shuffler = None if seed is None else Shuffler(seed)
    plan, plateau = _Plan(method, stopping), _Plateau(stopping)
    with np.errstate(all="ignore"), progress_bar(verbose, "epoch") as advance:
        descent = Descent(state, state.admit(samples.X), samples, method)
        descent.clear_absent_features()
        n_iter = 0
        while n_iter < plan.end:
            loss = descent.epoch(shuffler, (plan.warmth(n_iter), plan.warmth(n_iter + 1)))
            n_iter += 1
            if stopping.tol is not None and not plan.settled:
                objective, judge = loss + descent.penalty(), stopping.score
                plan.meet_objective(n_iter, objective)
                if plateau.holds(-judge(state.table()) if judge else objective):
                    plan.meet_plateau(n_iter)
            advance(loss)
    return n_iter, plan.settled


class _Plateau:
    def __init__(self, stopping: Stopping) -> None:
        self._tol, self._patience = stopping.tol or 0.0, stopping.patience
        self._best, self._idle = np.inf, 0

    def holds(self, value: float) -> bool:
        self._idle = 0 if value < self._best - self._tol else self._idle + 1
        self._best = min(self._best, value)
        return self._idle > 0 and self._idle % self._patience == 0


class _Plan:
    """When to end, and how to scale the steps until then.

    Cooling the steps over the last epochs removes most of SGD's noise.
    """

    def __init__(self, method: Method, stopping: Stopping) -> None:
        max_iter, self._hurried = stopping.max_iter, stopping.score is not None
        self.end, self.settled = max_iter, False
        self._schedule = method.schedule
        self._hot = method.schedule.cools and not isinstance(method.loss, SquaredLoss)
        self._factor = HOT if self._hot else 1.0
        self._objective = 0.0
        self._cool_from = max(max_iter - max(2, max_iter // 3), 0)

    def warmth(self, n_iter: int) -> float:
        if not self._schedule.cools or n_iter <= self._cool_from:
            return self._factor
        return max(self._factor * (self.end - n_iter) / (self.end - self._cool_from), COLD)

    def meet_objective(self, n_iter: int, objective: float) -> None:
        if self._hot and n_iter < self._cool_from and objective < BRISK * self._objective:
            self._factor = min(2 * self._factor, HOTTEST)
        self._objective = objective

    def meet_plateau(self, n_iter: int) -> None:
        name, eta0 = self._schedule.name, self._schedule.eta0
        if name == "adaptive" and self._factor * (eta0 or 0.01) > 1e-6:
            self._factor /= 5
            return
        self.settled = True
        if not self._schedule.cools:
            self.end = n_iter
        elif n_iter < self._cool_from:
            more = 2 if self._hurried else max(2, n_iter // 2)
            self._cool_from, self.end = n_iter, min(n_iter + more, self.end)
