"""Puts a `Summary` together from a model and its data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlr.inference.covariance import Examination, Findings
from fastlr.inference.likelihood import deviances, log_likelihood
from fastlr.inference.sandwich import check_method
from fastlr.inference.summary import Summary
from fastlr.inference.weights import Response, check_weighting
from fastlr.objective.point import Point
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.validation.options import Options, Task
from fastlr.validation.problem import build_problem
from fastlr.validation.values import check_integer, check_n_jobs, check_number

FEW_CLUSTERS = 30

_SAMPLING = (
    "{} sampling weights, so the standard errors are a sandwich's, and there is no AIC, BIC or "
    "likelihood-ratio test."
)
_FEW_CLUSTERS = "With only {} clusters, these standard errors may well be too small."


class Estimate(NamedTuple):
    """A fitted model of one score."""

    coef: Array
    intercept: float | None
    names: list[str]
    categorical: Mapping[str, slice]  # each such column's part of `coef`
    reference_levels: list[str]
    converged: bool
    objection: str | None  # why it does not maximise the likelihood, if it is known not to


def summarize(
    estimate: Estimate,
    task: Task,
    response: Response,
    *,
    cov: str,
    groups: Any,
    weight_type: str,
    level: float,
    max_rows: int | None,
    n_jobs: int | None,
) -> Summary:
    """Describe an estimate for the unpenalised `task`, whose weights have been checked."""
    level = check_number(level, "level", 0, 1)
    max_rows = None if max_rows is None else check_integer(max_rows, "max_rows", 1)
    weighting = check_weighting(task.sample_weight, response, weight_type, cov)
    method = check_method(cov, groups, weighting)
    task = task._replace(sample_weight=weighting.weights)
    options = Options(estimate.intercept is not None, n_jobs=check_n_jobs(n_jobs))
    first = int(options.intercept)
    terms = np.array(["intercept"] * first + estimate.names, object)
    with open_pool(thread_count(options.n_jobs, task.A.local_entries)) as pool:
        problem, units = build_problem(task, options, pool)
        point = Point(problem, units.to_table(estimate.coef, estimate.intercept or 0.0, 1))
        if estimate.objection:
            found = Findings().withheld(estimate.objection)
        else:
            found = Examination(task, options, point, units, terms, method).run(estimate.converged)
        point = found.limit or point
        deviance, null_deviance = deviances(task, point, units)
        likelihood = log_likelihood(point, units, weighting, response)

    coef = _as_terms(estimate.coef, estimate.intercept or 0.0, first)
    if found.limit:
        finite = found.covariance.terms
        coef[finite] = _as_terms(*units.to_caller(point.table), first)[finite]
    notes, counts = list(found.notes), weighting.counts
    if len(found.covariance.terms) and weighting.needs_sandwich:
        which = "Class weights are taken as" if response.class_weighted else "The weights are"
        notes.append(_SAMPLING.format(which))
    if len(found.covariance.terms) and (method.n_clusters or np.inf) < FEW_CLUSTERS:
        notes.append(_FEW_CLUSTERS.format(method.n_clusters))
    return Summary(
        loss=task.loss,
        cov=method.cov,
        weight_type=weighting.kind,
        level=level,
        max_rows=max_rows,
        names=terms,
        coef=coef,
        has_intercept=options.intercept,
        event=response.event,
        n_obs=weighting.n_obs,
        n_events=None if response.events is None else float(counts @ response.events),
        n_trials=None if response.trials is None else float(counts @ response.trials),
        n_clusters=method.n_clusters,
        log_likelihood=likelihood,
        deviance=deviance,
        null_deviance=null_deviance,
        reference_levels=estimate.reference_levels,
        collinear=list(found.collinear),
        separated=list(found.separated),
        notes=notes,
        _covariance=found.covariance,
        _rank=found.rank,
        _testable=found.testable,
        _is_likelihood=not weighting.needs_sandwich,
        _categorical={
            name: np.arange(first, len(terms))[part] for name, part in estimate.categorical.items()
        },
    )


def _as_terms(coef: Array, intercept: float, n_intercepts: int) -> Array:
    return np.append([intercept] * n_intercepts, coef)
