"""Subproblems that move all coordinates at once, by accelerated proximal gradient steps (FISTA).

Their products go by rows, so threads and workers share them, as they cannot share a sweep.
"""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from fastlr.objective.point import Point
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.cd.subproblem import IterativeSubproblem

GROWTH, SAFETY = 1.2, 0.9  # The step may grow by the first, to this share of the longest stable.
RETRIES = 3  # So many more steps are tried, while a sweep has gained nothing.


class Trial(NamedTuple):
    """Where a proximal step leads."""

    x: Array
    gradient: Array
    distance: float  # the move's squared length, in the step's own metric
    curvature: float  # and in the Hessian's


class AcceleratedSubproblem(IterativeSubproblem):
    steps_in_sweep: ClassVar[int]
    first_length: ClassVar[float]

    def __init__(self, point: Point, working_set: Array) -> None:
        super().__init__(point, working_set)
        self._gradient = self.initial_gradient.copy()
        self._length, self._momentum = self.first_length, 0
        self._last = self.x.copy(), self._gradient

    @abstractmethod
    def proximal_step(self, x: Array, gradient: Array, length: float) -> Trial:
        """Try a step from x, where the loss's model has this gradient."""

    @abstractmethod
    def moved_to(self, x: Array) -> tuple[Array, Array]:
        """Return x, with any coordinates that follow the others put right, and the gradient."""

    def gradient(self) -> Array:
        return self._gradient.copy()

    def sweep(self, order: Array) -> float:
        return self.accelerate(self.steps_in_sweep)

    def accelerate(self, n_steps: int) -> float:
        """Take so many steps, and return what the model gained."""
        before = self.x.copy(), self._gradient
        for count in range(1, n_steps + RETRIES + 1):
            self._step()
            if count >= n_steps and self._gradient is not before[1]:
                break
        return max(self.decrease(*before, self.x, self._gradient), 0.0)

    def try_move(self, indices: Array, target: Array, slopes: Array) -> bool:
        x, self._momentum = self.x.copy(), 0
        x[indices] = target
        return self._accept(*self.moved_to(x))

    def _step(self) -> None:
        """The gradient is linear in x, so that at Nesterov's extrapolation costs no product."""
        share = self._momentum / (self._momentum + 3)
        ahead = self.x + share * (self.x - self._last[0])
        gradient = self._gradient + share * (self._gradient - self._last[1])
        trial = self.proximal_step(ahead, gradient, self._length)
        self._length *= min(GROWTH, SAFETY * max(trial.distance, TINY) / max(trial.curvature, TINY))
        self._momentum = self._momentum + 1 if self._accept(trial.x, trial.gradient) else 0

    def _accept(self, x: Array, gradient: Array) -> bool:
        """Go to x, where the loss's model has this gradient, if that is no worse."""
        if not self.decrease(self.x, self._gradient, x, gradient) >= 0:
            return False
        self._last = self.x.copy(), self._gradient
        self.x[:], self._gradient = x, gradient
        return True
