"""The two ends of a call to `solve`: parameters into its options, and fits into attributes."""

import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlr.results import Fit
from fastlr.solvers.registry import METHODS
from fastlr.validation.values import check_choice, check_flag, check_integer, densified

# scikit-learn's names for methods that fastlr lacks. They mean "auto".
FOREIGN_SOLVERS = ("liblinear", "svd", "cholesky", "lsqr", "sparse_cg")

# Parameters that `solve` takes as they are, from the estimators that have them.
_PASSED_ON = (
    "tol",
    "max_iter",
    "standardize",
    "penalty_factor",
    "positive",
    "selection",
    "n_jobs",
    "random_state",
)

_SEPARATED = (
    "Perfect or quasi-complete separation: unpenalised features separate the classes, so there is "
    "no optimum and the size of their coefficients is arbitrary. Penalise them (a finite C, and "
    "a penalty_factor above zero), or drop them."
)
_ONE_CLASS = "Only one class occurs, so it is predicted for every row."


def unless_deprecated(value: Any, default: Any) -> Any:
    """scikit-learn gives a parameter that it is retiring the default "deprecated"."""
    return default if isinstance(value, str) and value == "deprecated" else value


def solve_options(estimator: Any) -> dict[str, Any]:
    """Return the options of `solve` that mean the same for every estimator."""
    parameters = vars(estimator)
    solver = check_choice(estimator.solver, "solver", (*METHODS, *FOREIGN_SOLVERS))
    return {name: parameters[name] for name in _PASSED_ON if name in parameters} | {
        "solver": "auto" if solver in FOREIGN_SOLVERS else solver,
        "intercept": check_flag(estimator.fit_intercept, "fit_intercept"),
        "verbose": check_integer(estimator.verbose, "verbose", 0),
    }


def warm_starts(estimator: Any, n_fits: int, shape: tuple[int, int]) -> list[Any] | None:
    """Cut the current model into a start for each fit, if it is wanted and still has this shape."""
    wanted = check_flag(getattr(estimator, "warm_start", False), "warm_start")
    if not (wanted and hasattr(estimator, "coef_")):
        return None
    coef = np.atleast_2d(densified(estimator.coef_))
    if coef.shape != shape:
        return None
    intercept = np.broadcast_to(getattr(estimator, "intercept_", 0.0), len(coef))
    parts = zip(np.split(coef, n_fits), np.split(intercept, n_fits), strict=True)
    return [SimpleNamespace(coef=rows, intercept=constants) for rows, constants in parts]


def fitted_attributes(fits: list[Fit]) -> dict[str, Any]:
    """Return the attributes of a model made of these fits, with a row of `coef_` for each score."""
    coef = np.atleast_2d(fits[0].coef) if len(fits) == 1 else [fit.coef for fit in fits]
    return {
        # In Fortran order a feature's coefficients lie together, as prediction reads them.
        "coef_": np.asfortranarray(coef),
        "intercept_": np.array([fit.intercept for fit in fits]).ravel(),
        "converged_": all(fit.converged for fit in fits),
        "error_": max(fit.error for fit in fits),
        "n_iter_": np.array([fit.n_iter for fit in fits], np.int32),
        "solver_": ", ".join(sorted({fit.solver for fit in fits})),
        "history_": fits[0].history if len(fits) == 1 else [fit.history for fit in fits],
    }


def warn_of_trouble(fits: list[Fit], tol: float, stacklevel: int = 3) -> None:
    """Give one `ConvergenceWarning` for each way in which fits fell short."""
    for status in sorted({fit.status for fit in fits} - {"converged"}):
        failed = [k for k, fit in enumerate(fits) if fit.status == status]
        message = _explain(max((fits[k] for k in failed), key=lambda fit: fit.error), tol)
        if len(fits) > 1:
            rows = ", ".join(map(str, failed[:10])) + ", ..." * (len(failed) > 10)
            message += f" This concerns {len(failed)} of {len(fits)} fits (rows {rows} of coef_)."
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


def _explain(fit: Fit, tol: float) -> str:
    if fit.status in ("separated", "one_class"):
        return _SEPARATED if fit.status == "separated" else _ONE_CLASS
    distance = (
        f"the objective may be above its minimum by a relative {fit.error:.1e}"
        if np.isfinite(fit.error)
        else "its distance from the minimum could not be bounded"
    )
    remedy = "Raise max_iter" if fit.status == "max_iter" else "It has stalled: raise tol"
    return (
        f"Solver {fit.solver!r} did not converge to tol={tol:g} in {fit.n_iter} iterations: "
        f"{distance}. {remedy}, use solver='auto' if you named another, scale the features, "
        "or strengthen the penalty."
    )
