"""The Newton model over a working set of coordinates:

q(x) = g . (x - x0) + (x - x0)' H (x - x0) / 2 + penalty(x)
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastlr.jit import Array, inline
from fastlr.model.objective import Point
from fastlr.model.penalty import Penalty, shrink
from fastlr.solvers.stopping import gap


class Coordinates(NamedTuple):
    """One entry for each coordinate of the working set."""

    x: Array
    initial_gradient: Array
    diagonal: Array
    l1: Array
    l1_negative: Array
    l2: Array


@inline
def update(at: Coordinates, k: int, slope: float, relaxation: float) -> tuple[float, float]:
    """Minimise along coordinate k, where the loss's model has this slope.

    Return the change, and what the model gained by it.
    """
    old, curvature = at.x[k], at.diagonal[k] + at.l2[k]
    slope += at.l2[k] * old
    stiffness = curvature / relaxation
    new = shrink(stiffness * old - slope, at.l1[k], at.l1_negative[k]) / stiffness
    if not curvature > 0:
        new = 0.0
    at.x[k] = new
    change = new - old
    return change, -change * (slope + 0.5 * curvature * change) - at.l1[k] * (abs(new) - abs(old))


class Model(ABC):
    """`working_set` holds increasing positions in the flattened table of coefficients."""

    def __init__(self, point: Point, working_set: Array) -> None:
        self.point = point
        self.features, self.classes = np.divmod(working_set, point.problem.shape[1])
        self.penalty = point.problem.penalty.take(self.features)
        self.origin = point.table.ravel()[working_set]
        self.x = self.origin.copy()
        self.diagonal = np.empty(len(working_set))
        gradient = point.loss_gradient.ravel()[working_set]
        self.coordinates = Coordinates(self.x, gradient, self.diagonal, *self.penalty)

    @abstractmethod
    def sweep(self, order: Array) -> float:
        """Update each of these coordinates in turn, and return what the model gained."""

    @abstractmethod
    def gradient(self) -> Array:
        """Return the gradient of the loss's model at x."""

    @abstractmethod
    def move(self, x: Array) -> None:
        """Set x."""

    @abstractmethod
    def solve_face(self, face: Array, slopes: Array, accuracy: float) -> Array:
        """Return the Newton step for the coordinates `face`, which have these slopes."""

    @abstractmethod
    def sweeps_per_solve(self) -> float:
        """Return how many sweeps to try before `solve_face` is the better use of time."""

    def decrease(self, gradient: Array) -> float:
        """Return `q(x0) - q(x)`, given the gradient at x."""
        x, origin, (l1, _, l2) = self.x, self.origin, self.penalty
        slopes = self.coordinates.initial_gradient + gradient + l2 * (x + origin)
        return -float((x - origin) @ slopes / 2 + l1 @ (np.abs(x) - np.abs(origin)))

    def gap(self, gradient: Array) -> float:
        """Return the duality gap of the model, over the working set."""
        penalty = Penalty(*(np.append(strengths, 0.0) for strengths in self.penalty))
        x, slopes = (np.append(vector, 0.0)[:, None] for vector in (self.x, gradient))
        is_intercept = self.features == len(self.point.table) - 1
        diagonal = np.append(np.where(is_intercept, 1e10, 1.0) * self.diagonal, 0.0)
        return gap(penalty, x, slopes, self.point.value, diagonal)
