"""Training by SGD: epochs until the objective or a held-out score settles, or one batch."""

import math
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.data import Samples
from fastlr.objective.hinge import HingeLoss
from fastlr.objective.losses import SquaredLoss
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.descent import Descent
from fastlr.solvers.sgd.rules import Recipe
from fastlr.solvers.sgd.state import State

COLD = 0.01  # what is left of the steps at the end of a fit that cools
IDLE_COOLING = 0.1  # and after a whole run of idle epochs
LEAST_STEP = 1e-6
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
    samples: Samples, recipe: Recipe, average: int, positive: bool, start: Array | None, rows: int
) -> State:
    """Return a state at the table `start`, which scale-aware steps trust as they would `rows`."""
    state = State.empty(samples.X.n_columns, recipe.loss.width(), average, positive)
    if start is None:
        start, rows = _base_rate(samples, recipe)[None], 0
    elif positive:
        start[:-1] = start[:-1].clip(0)
    start[-1] *= recipe.intercept
    state.start_from(start, rows if recipe.schedule.scale_aware else 0)
    return state


def _base_rate(samples: Samples, recipe: Recipe) -> Array:
    """Return an intercept that spares scale-aware steps a long way."""
    _, y, weights, offset = samples
    width, loss = recipe.loss.width(), getattr(recipe.loss, "binary", recipe.loss)
    if not recipe.schedule.scale_aware:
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
    state: State, samples: Samples, recipe: Recipe, seed: int | None, commit: Callable[[], Any]
) -> None:
    """Pass over the rows once, shuffled unless `seed` is None, and then `commit`.

    Whatever goes wrong, the state is left as it was.
    """
    shuffler = None if seed is None else Shuffler(seed + state.totals.n_batches)
    batch = state.admit(samples.X)
    with state.restored_on_error(batch.numbers), np.errstate(all="ignore"):
        Descent(state, batch, samples, recipe).epoch(shuffler)
        commit()


def learn_epochs(
    state: State,
    samples: Samples,
    recipe: Recipe,
    seed: int | None,
    stopping: Stopping,
    verbose: int,
) -> tuple[int, bool]:
    """Return the number of epochs, and whether the stop rule was met."""
    shuffler = None if seed is None else Shuffler(seed)
    pace = _Pace(recipe, stopping)
    with np.errstate(all="ignore"), progress_bar(verbose, "epoch") as advance:
        descent = Descent.over_all_rows(state, samples, recipe)
        for n_iter in range(1, stopping.max_iter + 1):
            loss = descent.epoch(shuffler, pace.warmth(n_iter))
            advance(loss)
            if stopping.tol is None:
                continue
            penalty, position = descent.survey()
            objective = (loss + penalty) / recipe.loss.width()  # `tol` is for one class
            pace.adapt(objective, position)
            if pace.settles(-stopping.score(state.table()) if stopping.score else objective):
                return n_iter, True
    return stopping.max_iter, False


class _Pace:
    """The stop rule, and a factor on the steps: long while they lead somewhere, and then short."""

    def __init__(self, recipe: Recipe, stopping: Stopping) -> None:
        self._schedule, self._stopping = recipe.schedule, stopping
        self._hot = recipe.schedule.cools and not isinstance(recipe.loss, SquaredLoss)
        self._factor = HOT if self._hot else 1.0
        self._positions: deque[Array] = deque(maxlen=3)
        self._last_objective, self._best, self._idle = 0.0, np.inf, 0

    def warmth(self, n_iter: int) -> tuple[float, float]:
        """Return the factor at the start of an epoch and at its end."""
        max_iter, tol, patience, _ = self._stopping
        if not self._schedule.cools:
            return self._factor, self._factor
        left, fading = max_iter - n_iter, min(max(2, max_iter // 3), max_iter)
        start, end = (min(max(epochs / fading, COLD), 1) for epochs in (left + 1, left))
        if tol is not None and self._idle == patience - 1:  # this epoch may be the last
            end = COLD
        return self._factor * start, self._factor * end

    def adapt(self, objective: float, position: Array) -> None:
        """Double the steps if two epochs moved the same way, and halve them if back and forth."""
        if not self._schedule.cools:
            return
        self._positions.append(position)
        if len(self._positions) == 3:
            before, after = (new - old for old, new in pairwise(self._positions))
            if lengths := math.sqrt(np.vdot(before, before)) * math.sqrt(np.vdot(after, after)):
                self._factor *= 2 ** float(np.vdot(before, after) / lengths)
        if self._hot and objective < BRISK * self._last_objective:
            self._factor *= 2
        self._factor, self._last_objective = min(max(self._factor, LEAST_STEP), HOTTEST), objective

    def settles(self, measure: float) -> bool:
        """Count the epochs in a row that were idle, and return whether they are enough."""
        _, tol, patience, _ = self._stopping
        self._idle = 0 if measure < self._best - (tol or 0.0) else self._idle + 1
        self._best = min(self._best, measure)
        if self._schedule.cools and self._idle:
            self._factor *= IDLE_COOLING ** (1 / patience)
        step = self._factor * (self._schedule.eta0 or 0.01)
        if self._schedule.name == "adaptive" and self._idle == patience and step > LEAST_STEP:
            self._factor, self._idle = self._factor / 5, 0
        return self._idle == patience
