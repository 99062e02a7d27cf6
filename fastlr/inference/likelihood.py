"""How well a model fits: its likelihood, and its deviance beside that of the null model."""

import numpy as np

from fastlr.api import prepare, solve_alone
from fastlr.inference.weights import Response, Weighting
from fastlr.objective.point import Point
from fastlr.validation.options import Options, Task
from fastlr.validation.units import Units

NULL_TOL = 1e-12


def log_likelihood(point: Point, units: Units, weighting: Weighting, response: Response) -> float:
    loss, weights = point.problem.loss, weighting.weights
    with np.errstate(divide="ignore"):  # An exact fit has an infinite likelihood.
        total = loss.log_likelihood(point.value * units.weight_scale, weighting.n_obs)
    total += weights @ loss.log_normalizers(point.problem.samples.y)
    if response.log_orderings is not None:
        total += weighting.counts @ response.log_orderings
    if weighting.kind == "precision" and loss.has_dispersion:
        total += np.log(weights[weights > 0]).sum() / 2
    return float(total)


def deviances(task: Task, point: Point, units: Units) -> tuple[float, float]:
    """Return the deviance at `point`, and that of the offset with an intercept, if there is one."""
    problem = point.problem
    least = task.sample_weight @ problem.loss.least_losses(problem.samples.y)
    null = Point(problem, problem.null_model()).value * units.weight_scale
    if task.offset is not None and problem.intercept:  # This intercept has no closed form.
        featureless = task._replace(A=prepare(np.zeros((problem.n_rows, 1))), l2=1.0)
        null = solve_alone(featureless, Options(tol=NULL_TOL, n_jobs=1), None).objective
    value = point.value * units.weight_scale
    return 2 * max(float(value - least), 0.0), 2 * max(float(null - least), 0.0)
