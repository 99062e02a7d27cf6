"""What a solver is: a function from a starting point to an endless stream of better ones.

The driver decides when to stop. A solver ends its stream only when it can do no more.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastlr.convergence.certificate import Certificate
from fastlr.linalg.cholesky import HessianFactor
from fastlr.objective.point import Point
from fastlr.runtime.types import Array

SMALL_SIDE = 256  # A square matrix up to this side counts as no memory at all.
ROUGH_TOL = 1e-8  # From this `tol` up, a solver may round X and its steps to float32 on the way.


class Settings(NamedTuple):
    tol: float = 1e-6
    seed: int = 0
    selection: str = "random"  # the order of coordinate descent's sweeps
    low_memory: bool = False  # whether to hold nothing as large as X


class Iterate(NamedTuple):
    point: Point
    estimate: float = 0.0  # a cheap guess at the relative error, which only times the certificate
    can_polish: bool = False  # A cheap next step would bring the point closer to rounding level.
    separated: bool = False  # The objective has settled, yet the coefficients keep growing.
    dual_scores: Array | None = None  # Their slopes are a better dual point than the point's own.
    duals: Array | None = None  # A loss with a kink has many slopes there, and these are chosen.
    factor: HessianFactor | None = None  # of a Hessian that is nearly this point's
    certificate: Certificate | None = None  # if `certify` could be called without a pass over X
    route: str = ""


type Solver = Callable[[Point, Settings], Iterator[Iterate]]
