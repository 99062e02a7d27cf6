"""Training by SGD: one pass over a batch, or epochs until the stop rule is met."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.epoch import Config, EpochRunner
from fastlr.solvers.sgd.schedules import Annealing
from fastlr.solvers.sgd.state import State


class Stopping(NamedTuple):
    """scikit-learn's rule: stop after `patience` epochs in a row that gain less than `tol`."""

    max_iter: int
    tol: float | None
    patience: int
    score: Callable[[Array], float] | None = None  # It judges a table, in place of the objective.


def first_state(samples: Samples, config: Config, start: Array | None, n_rows: int) -> State:
    """Return a state at the table `start`, which scale-aware rates trust as they would `n_rows`."""
    width, scale_aware = config.loss.width(), config.schedule.scale_aware
    state = State.empty(samples.X.n_columns, width, config.average, config.positive)
    if start is None:
        n_rows = 0
        start = np.zeros((1, width))
        if scale_aware and samples.weights.any():
            start[-1] = _null_intercept(samples, config.loss)
    elif config.positive:
        start[:-1] = start[:-1].clip(0)
    start[-1] *= config.intercept
    state.start_from(start, n_rows if scale_aware else 0)
    return state


def _null_intercept(samples: Samples, loss: Loss) -> Array | float:
    """Return the intercept of a model without features, which saves the steps a long way."""
    _, y, weights, offset = samples
    weights = weights / weights[weights > 0].mean()
    totals = loss.outcome_totals(y, weights)
    if not loss.coercive:
        if not totals.all():  # A batch that lacks a class says little about the stream.
            return 0.0
        totals = totals + 1  # Laplace's rule of succession tempers a small batch.
    mean_offset = np.average(offset, 0, weights) if len(offset) else 0.0
    return loss.fit_intercept_only(totals) - mean_offset


def learn_batch(
    state: State, samples: Samples, config: Config, seed: int | None, commit: Callable[[], Any]
) -> None:
    """Pass over the rows once, shuffled unless `seed` is None, and then `commit`.

    Whatever goes wrong, the state is left as it was.
    """
    shuffler = None if seed is None else Shuffler(seed + state.totals.n_batches)
    batch = state.make_batch(samples.X)
    with state.restored_on_error(batch.numbers), np.errstate(all="ignore"):
        EpochRunner(state, batch, samples, config).run(shuffler)
        commit()


def learn_epochs(
    state: State,
    samples: Samples,
    config: Config,
    seed: int | None,
    stopping: Stopping,
    verbose: int,
) -> tuple[int, bool]:
    """Return the number of epochs, and whether the stop rule was met."""
    max_iter, tol, patience, score = stopping
    shuffler = None if seed is None else Shuffler(seed)
    annealing = Annealing(config.schedule, config.loss, max_iter)
    best = np.inf
    n_idle = 0
    with np.errstate(all="ignore"), progress_bar(verbose, "epoch") as advance:
        runner = EpochRunner.over_all_rows(state, samples, config)
        for n_iter in range(1, max_iter + 1):
            may_be_last = tol is not None and n_idle == patience - 1
            loss = runner.run(shuffler, *annealing.multipliers(n_iter, may_be_last))
            advance(loss)
            if tol is None:
                continue
            penalty, position = runner.measure()
            objective = (loss + penalty) / config.loss.width()  # `tol` is for one class.
            criterion = -score(state.table()) if score else objective
            n_idle = 0 if criterion < best - tol else n_idle + 1
            best = min(best, criterion)
            annealing.adapt(objective, position, idle_share=1 / patience if n_idle else 0.0)
            if n_idle == patience:
                if not annealing.try_lower_rate():
                    return n_iter, True
                n_idle = 0
    return max_iter, False
