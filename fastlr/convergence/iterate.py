"""What a solver is: a function from a starting point to an endless stream of better ones.

The driver decides when to stop. A solver ends its stream only when it can do no more.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from fastlr.objective.point import Point

FRUGAL_SIDE = 256  # of the largest square matrix that counts as no memory at all


class Settings(NamedTuple):
    tol: float = 1e-6
    seed: int = 0
    selection: str = "random"  # the order of coordinate descent's sweeps
    frugal: bool = False  # hold nothing as large as X


class Iterate(NamedTuple):
    point: Point
    hint: float = 0.0  # a cheap guess at the relative error; it only times the stop test
    floor: float = 0.0  # a value that the solver has shown to be at most the optimum
    can_polish: bool = False  # a cheap next step would bring the point closer to rounding level
    separated: bool = False  # the objective has settled, yet the coefficients keep growing
    witness: Callable[[], Point] | None = None  # a better source of a bound than the point
    solver: str = ""  # set by `auto`


Solver: TypeAlias = Callable[[Point, Settings], Iterator[Iterate]]
