"""The Newton model over a working set of coordinates:

q(x) = g . (x - x0) + (x - x0)' H (x - x0) / 2 + penalty(x)
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastlr.convergence.bounds import EPSILON, gap
from fastlr.objective.penalty import shrink
from fastlr.objective.point import Point
from fastlr.runtime.jit import inline
from fastlr.runtime.types import Array

MAX_PRODUCTS = 200  # in one solve on the support


class Coordinates(NamedTuple):
    """One entry for each coordinate of the working set."""

    x: Array
    initial_gradient: Array
    l1: Array
    l1_negative: Array
    l2: Array


@inline
def update(at: Coordinates, k: int, slope: float, curvature: float) -> tuple[float, float]:
    """Minimise along coordinate k, where the loss's model has this slope and curvature.

    Return the change, and what the model gained by it.
    """
    old = at.x[k]
    slope += at.l2[k] * old
    curvature += at.l2[k]
    new = shrink(curvature * old - slope, at.l1[k], at.l1_negative[k]) / curvature
    if not curvature > 0:
        new = 0.0
    at.x[k] = new
    change = new - old
    return change, -change * (slope + 0.5 * curvature * change) - at.l1[k] * (abs(new) - abs(old))


class Model(ABC):
    """`working_set` holds increasing positions in the flattened table of coefficients."""

    diagonal: Array
    exact = False  # whether `descend_on_support` goes all the way, whatever the accuracy

    def __init__(self, point: Point, working_set: Array) -> None:
        self.point, self.positions = point, working_set
        self.scale = max(point.value, 1e-300)
        self.features, self.classes = np.divmod(working_set, point.problem.shape[1])
        self.penalty = point.problem.penalty.take(self.features)
        self.origin = point.table.ravel()[working_set]
        self.x = self.origin.copy()
        self.is_intercept = self.features == len(point.table) - 1
        gradient = point.loss_gradient.ravel()[working_set]
        self.coordinates = Coordinates(self.x, gradient, *self.penalty)

    @property
    def exhausted(self) -> bool:
        """Whether another kind of model would by now have been cheaper."""
        return False

    @abstractmethod
    def sweep(self, order: Array) -> float:
        """Update each of these coordinates in turn, and return what the model gained."""

    @abstractmethod
    def gradient(self) -> Array:
        """Return the gradient of the loss's model at x."""

    @abstractmethod
    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """With the signs fixed the model is a plain quadratic: move towards its minimum.

        It is enough to shrink the slopes by the factor `accuracy`.
        """

    def support(self, gradient: Array) -> tuple[Array, Array, Array]:
        """Return the coordinates that are free to move, their slopes, and the signs to keep."""
        face, signs = self.penalty.support(self.x, self.diagonal)
        l1, _, l2 = self.penalty
        return face, (gradient + l2 * self.x)[face] + l1[face] * signs, signs

    def decrease(self, gradient: Array) -> float:
        """Return `q(x0) - q(x)`, given the gradient at x."""
        x, origin, (l1, _, l2) = self.x, self.origin, self.penalty
        slopes = self.coordinates.initial_gradient + gradient + l2 * (x + origin)
        return -float((x - origin) @ slopes / 2 + l1 @ (np.abs(x) - np.abs(origin)))

    def gap(self, gradient: Array) -> float:
        """Return the duality gap of the model, over the working set."""
        x, least = self.x[:, None], np.where(self.is_intercept, 0.1, EPSILON) * self.diagonal
        return gap(self.penalty, x, gradient[:, None], self.point.value, least)


def targets_on_face(
    steps: Iterator[tuple[Array, float, float]],
    x: Array,
    signs: Array,
    diagonal: Array,
    accuracy: float,
) -> tuple[Array, Array]:
    """Follow conjugate gradients until the coefficients that change sign would spoil the gain.

    Return the point with those held at zero, and a more cautious one in case that is no better.
    """
    step, gain = np.zeros(len(x)), 0.0
    for step, gained, reduction in islice(steps, MAX_PRODUCTS):
        gain += gained
        overshoot = np.minimum((x + step) * signs, 0)
        if reduction <= accuracy**2 or diagonal @ overshoot**2 > gain / 3:
            break
    return np.where((x + step) * signs < 0, 0, x + step), first_zero(x, step, signs)[0]


def first_zero(x: Array, step: Array, signs: Array) -> tuple[Array, int]:
    """Go along `step` until a coefficient reaches zero. Return the point, and which one, or -1."""
    crossing = np.flatnonzero((x + step) * signs < 0)
    if not len(crossing):
        return x + step, -1
    first = int(crossing[np.argmax(x[crossing] / step[crossing])])
    x = x - x[first] / step[first] * step
    x[first] = x[x * signs < 0] = 0
    return x, first
