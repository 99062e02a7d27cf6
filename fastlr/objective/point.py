"""The objective and its derivatives at a point, each a sum over row shards.

This is all that a full-batch solver sees of the data.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.columns import select_columns
from fastlr.matrix.products import central_squares, column_moments, multiply, multiply_transposed
from fastlr.matrix.shards import LocalShards, Shards, Sums
from fastlr.objective import hessian
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss, evaluate_rows
from fastlr.objective.problem import Problem
from fastlr.runtime.types import TINY, Array

FEW_COLUMNS = 256  # Their whole Hessian costs little more than copying some of them would.
SATURATED = 1e-190  # A curvature below this is the least exponential's, and stands for none.


class Scored(NamedTuple):
    """One shard at one point. Slopes and curvatures are the loss's derivatives in each score."""

    samples: Samples
    scores: Array
    slopes: Array
    curvatures: Array
    loss: float
    changes: Array = np.empty((0, 0))  # of the scores, along a Line


class Moments(NamedTuple):
    """Of each column, under the loss's curvature. Softmax gets the average over the classes."""

    means: Array  # zero without an intercept
    spreads: Array  # the Hessian's diagonal, if the columns were centred

    @property
    def diagonal(self) -> Array:
        return self.spreads + self.means**2 * self.spreads[-1]

    def centre(self, gradient: Array) -> Array:
        """Return the gradient as it would be if the intercept followed each coefficient."""
        return gradient - self.means[:, None] * gradient[-1]

    def uncentre(self, step: Array) -> Array:
        """Make the intercept follow a step in the centred coefficients, in place."""
        step[-1] -= self.means @ step
        return step


class Point:
    """A table of coefficients, which must not change. Nothing is computed until it is asked for."""

    n_updates = 0  # how many steps along lines its scores were added up from

    def __init__(self, problem: Problem, table: Array, **known: Any) -> None:
        """`known` holds those of the lazy attributes that the caller already has."""
        self.problem = problem
        self.table = table
        vars(self).update(known)

    def evaluate(self, *names: str) -> Point:
        """Ask a cluster for several of the attributes in `_SUMS` in one round."""
        missing = [name for name in names if name not in vars(self)]
        if self.problem.on_cluster and missing:
            sums = self.scored.sum(_all_of, [_SUMS[name] for name in missing])
            vars(self).update(
                {f"_{name}": total for name, total in zip(missing, sums, strict=True)}
            )
            for name in missing:
                getattr(self, name)
        return self

    def _total(self, name: str, add_up: Callable[..., Any]) -> Any:
        known = vars(self).pop(f"_{name}", None)
        return add_up(_SUMS[name]) if known is None else known

    @cached_property
    def scored(self) -> Shards:
        return self.problem.shards.apply(score, self.problem.loss, self.table)

    @cached_property
    def value(self) -> float:
        return self._total("value", self.scored.peek) + self.problem.penalty.value(self.table)

    @cached_property
    def loss_gradient(self) -> Array:
        return self._pin_intercept(self._total("loss_gradient", self.scored.sum))

    @cached_property
    def gradient(self) -> Array:
        """The gradient of the smooth part: the loss and the L2 penalty."""
        return self.loss_gradient + self.problem.penalty.l2[:, None] * self.table

    @cached_property
    def moments(self) -> Moments:
        sums, squares = self._total("moments", self.scored.sum).T
        if not self.problem.intercept:
            return Moments(np.zeros_like(sums), squares)
        means = sums / max(sums[-1], TINY)
        means[-1] = 0
        return Moments(means, central_squares(squares, means * sums, if_constant=squares))

    @cached_property
    def max_curvature(self) -> float:
        """The sum of the most curvature that each row has between here and its best score."""
        loss = self.problem.loss
        if loss.lipschitz < np.inf:
            return loss.lipschitz * self.problem.data.extremes.total_weight
        return self.scored.peek(lambda rows: float(max_curvatures(rows, loss).sum()))

    @cached_property
    def along_line(self) -> Array:
        """The loss's slope and curvature along the `Line` that this point came from."""
        return self._total("along_line", self.scored.peek)

    @cached_property
    def path_length(self) -> float:
        """The largest coefficient, or the sum of the largest in each step that led here."""
        return largest(self.table)

    def hessian_product(self, direction: Array) -> Array:
        """Return the Hessian of the loss alone, times `direction`."""
        return self._pin_intercept(self.scored.sum(_hessian_product, direction))

    def hessian(self, columns: Array | None = None) -> Array:
        """Return the Hessian of the loss over increasing `columns` and then the intercept."""
        problem = self.problem
        if not problem.loss.constant_hessian:
            return self.scored.sum(_hessian, columns)
        known = problem.data.known_hessian
        wanted = np.arange(problem.shape[0] - 1) if columns is None else columns
        if not known.covers(wanted):
            known.columns, known.matrix = wanted, self.scored.sum(_hessian, columns)
        return known.over(wanted)

    def per_row(self, field: str) -> Array:
        """Return the scores, slopes or curvatures of all rows."""
        return np.concatenate(self.scored.peek(lambda rows: [getattr(rows, field)]))

    def damped(self, share: float) -> Point:
        """Add this share of the largest curvature to each row's, as Levenberg and Marquardt do."""
        scored = self.scored.apply(_damp, self.problem.loss, share / self.problem.shape[1])
        return self.with_curvatures(scored)

    def with_curvatures(self, scored: Shards) -> Point:
        """Return this point with rows that differ from its own in their curvatures alone."""
        known = {"value": self.value, "loss_gradient": self.loss_gradient}
        return Point(self.problem, self.table, scored=scored, **known)

    def under(self, problem: Problem) -> Point:
        """Return this point under another penalty, keeping what is known of the loss."""
        kept = {"scored", "loss_gradient", "moments", "n_updates", "path_length"} & set(vars(self))
        return Point(problem, self.table, **{name: getattr(self, name) for name in kept})

    def moved(self, problem: Problem, table: Array, **known: Any) -> Point:
        """Return a point of a problem with other columns, that gives every row the same score."""
        assert isinstance(self.scored, LocalShards)
        assert isinstance(problem.shards, LocalShards)
        pairs = zip(self.scored.parts, problem.shards.parts, strict=True)
        scored = LocalShards([rows._replace(samples=own) for rows, own in pairs], problem.pool)
        history = {"n_updates": self.n_updates, "path_length": self.path_length}
        return Point(problem, table, scored=scored, **history | known)

    def zip(self, values: Array) -> LocalShards:
        """Return pairs of each shard, and its own rows of `values`."""
        assert isinstance(self.scored, LocalShards)
        ends = np.cumsum([len(rows.scores) for rows in self.scored.parts[:-1]])
        return self.scored.zip(np.split(values, ends))

    def _pin_intercept(self, table: Array) -> Array:
        if not self.problem.intercept:
            table[-1] = 0
        return table


class Line:
    """The points `origin + step * direction`, which cost no further pass over X."""

    def __init__(self, origin: Point, direction: Array) -> None:
        self.origin = origin
        self.direction = direction
        # A cluster rebuilds a lost block from its lineage, which must not grow with every step.
        self._start = Point(origin.problem, origin.table) if origin.problem.on_cluster else origin
        self._rays = self._start.scored.apply(_ray, direction)
        self._size = largest(direction)

    @cached_property
    def max_change(self) -> float:
        """The most that a unit step changes any row's score, or difference of scores."""
        return max(self._rays.peek(lambda ray: [max_change(ray.curvatures, ray.changes)]))

    @property
    def curvature_change(self) -> float:
        """The most that a unit step changes the logarithm of any row's curvature."""
        factor = self.origin.problem.loss.self_concordance
        return factor * self.max_change if 0 < factor < np.inf else factor

    @cached_property
    def first_derivatives(self) -> tuple[float, float]:
        """The objective's slope and curvature along the line, as it leaves the origin."""
        return self._with_penalty(self._rays.peek(_derivatives), self.origin.table, ahead=True)

    def derivatives(self, point: Point) -> tuple[float, float]:
        """Return the same as the line reaches a point that came from `at`."""
        return self._with_penalty(point.along_line, point.table, ahead=False)

    def _with_penalty(self, of_loss: Array, table: Array, ahead: bool) -> tuple[float, float]:
        penalty = self.origin.problem.penalty
        slope, curvature = of_loss + penalty.along(table, self.direction, ahead)
        return float(slope), float(curvature)

    def at(self, step: float) -> Point:
        problem, start = self.origin.problem, self._start
        table = start.table + step * self.direction
        return Point(
            problem,
            problem.penalty.snap(table, start.table) if problem.bounded else table,
            scored=self._rays.apply(_advance, problem.loss, step),
            n_updates=start.n_updates + 1,
            path_length=start.path_length + step * self._size,
        )


def largest(array: Array) -> float:
    return float(max(array.max(), -array.min()))


def scored_at(samples: Samples, loss: Loss, scores: Array) -> Scored:
    scores = np.ascontiguousarray(scores)
    slopes, curvatures = np.empty_like(scores), np.empty_like(scores)
    value = evaluate_rows(loss, samples.y, samples.weights, scores, slopes, curvatures)
    return Scored(samples, scores, slopes, curvatures, value)


def score(samples: Samples, loss: Loss, table: Array) -> Scored:
    if table[:-1].any():
        scores = multiply(samples.X, table)
    else:
        scores = np.repeat(table[-1:], len(samples.y), axis=0)
    if len(samples.offset):
        scores += samples.offset
    return scored_at(samples, loss, scores)


def max_change(curvatures: Array, changes: Array) -> float:
    """Leave out rows without weight, and scores so extreme that they have no curvature."""
    counted = curvatures > SATURATED
    if counted.shape[1] == 1:
        return float(np.abs(changes * counted).max(initial=0.0))
    changes = np.ascontiguousarray(np.where(counted, changes, np.nan).T)
    return float(np.fmax.reduce(np.fmax.reduce(changes) - np.fmin.reduce(changes), initial=0.0))


_SUMS: dict[str, Callable[[Scored], Any]] = {
    "value": lambda rows: rows.loss,
    "loss_gradient": lambda rows: multiply_transposed(rows.samples.X, rows.slopes),
    "moments": lambda rows: column_moments(rows.samples.X, hessian.mean_diagonals(rows.curvatures)),
    "along_line": lambda rows: _derivatives(rows),
}


def _all_of(rows: Scored, functions: list[Callable[[Scored], Any]]) -> Sums:
    return Sums(function(rows) for function in functions)


def max_curvatures(rows: Scored, loss: Loss) -> Array:
    return loss.max_curvatures(rows.samples.y, rows.samples.weights, rows.curvatures)


def _damp(rows: Scored, loss: Loss, share: float) -> Scored:
    return rows._replace(curvatures=rows.curvatures + share * max_curvatures(rows, loss)[:, None])


def _hessian_product(rows: Scored, direction: Array) -> Array:
    return hessian.hessian_product(rows.samples.X, rows.curvatures, direction)


def _hessian(rows: Scored, columns: Array | None) -> Array:
    X, width = rows.samples.X, rows.curvatures.shape[1]
    if columns is None:
        return hessian.hessian(X, rows.curvatures)
    few = X.n_columns * width <= FEW_COLUMNS and not X.is_dense()
    if not few and X.n_columns > 1.5 * len(columns):  # Otherwise a copy would save too little.
        return hessian.hessian(select_columns(X, columns), rows.curvatures)
    kept = (np.append(columns, X.n_columns)[:, None] * width + np.arange(width)).ravel()
    return hessian.hessian(X, rows.curvatures).take(kept, axis=0).take(kept, axis=1)


def _ray(rows: Scored, direction: Array) -> Scored:
    return rows._replace(changes=multiply(rows.samples.X, direction))


def _derivatives(ray: Scored) -> Array:
    slope = np.vdot(ray.slopes, ray.changes)
    return np.array([slope, hessian.quadratic_form(ray.curvatures, ray.changes)])


def _advance(ray: Scored, loss: Loss, step: float) -> Scored:
    scores = step * ray.changes
    scores += ray.scores
    return scored_at(ray.samples, loss, scores)._replace(changes=ray.changes)
