"""Preconditioned conjugate gradients."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import blas

from fastlr.runtime.types import Array

type Operator = Callable[[Array], Array]

LEAST_REDUCTION = 1e-28  # Beyond this fall in the squared residual, only rounding is left.


def conjugate_gradient(
    product: Operator, precondition: Operator, residual: Array
) -> Iterator[tuple[Array, float, float]]:
    """Solve `product(x) = residual`, which is kept up to date in place.

    Each iteration yields x, what it gained on the quadratic, and the squared norm of the
    residual under the preconditioner, relative to the first.
    """
    solution = np.zeros_like(residual)
    direction = precondition(residual)
    norm = first_norm = float(np.vdot(residual, direction))
    while norm > LEAST_REDUCTION * first_norm:
        image = product(direction)
        curvature = float(np.vdot(direction, image))
        if not 0 < curvature < np.inf:
            return
        length = norm / curvature
        add_multiple(solution, length, direction)
        add_multiple(residual, -length, image)
        preconditioned = precondition(residual)
        last_norm, norm = norm, float(np.vdot(residual, preconditioned))
        yield solution, length * last_norm / 2, norm / first_norm
        add_multiple(preconditioned, norm / last_norm, direction)
        direction = preconditioned


def add_multiple(target: Array, factor: float, source: Array) -> None:
    """Do `target += factor * source` on contiguous arrays, with no temporary."""
    blas.daxpy(source.reshape(-1), target.reshape(-1), a=factor)
