"""The two ends of a call to `solve`: parameters into its options, and fits into attributes."""

import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from fastlr.results import Fit
from fastlr.runtime.text import printable
from fastlr.runtime.types import Array, members
from fastlr.solvers.registry import ROUTES
from fastlr.validation.options import Options, SolverName, check_options
from fastlr.validation.values import check_choice, check_flag, check_number

# scikit-learn's names for methods that fastlr lacks or arranges otherwise. They mean "auto".
type ForeignSolver = Literal[
    "liblinear", "svd", "cholesky", "lsqr", "sparse_cg", "newton-cd", "newton-cd-gram"
]
type AnySolver = SolverName | ForeignSolver
type PenaltyName = Literal["l1", "l2", "elasticnet"]

_FOREIGN_SOLVERS, _ALL_SOLVERS = members(ForeignSolver), members(AnySolver)
_MAX_LISTED = 10  # fits or columns named in a warning
_MAX_NAME = 40  # characters

_SEPARATED = (
    "Perfect or quasi-complete separation{columns}: unpenalised features separate the classes, or "
    "single out counts that are all zero, so there is no optimum and the size of their "
    "coefficients is arbitrary. Penalise them (a finite C or an alpha above zero, and a "
    "penalty_factor above zero), or drop them."
)
_ONE_CLASS = "Only one class occurs, or every count is zero, so that is predicted for every row."


def unless_deprecated(value: Any, default: Any) -> Any:
    """scikit-learn gives a parameter that it is retiring the default "deprecated"."""
    return default if isinstance(value, str) and value == "deprecated" else value


def solve_options(estimator: Any) -> Options:
    """Check the parameters that mean the same for every estimator."""
    solver = estimator.solver
    if not (isinstance(solver, str) and solver in ROUTES):
        check_choice(solver, "solver", _ALL_SOLVERS)
    return check_options(
        intercept=check_flag(estimator.fit_intercept, "fit_intercept"),
        penalty_factor=getattr(estimator, "penalty_factor", None),
        standardize=estimator.standardize,
        positive=estimator.positive,
        bounds=getattr(estimator, "bounds", None),
        solver="auto" if solver in _FOREIGN_SOLVERS else solver,
        tol=estimator.tol,
        max_iter=estimator.max_iter,
        selection=getattr(estimator, "selection", "random"),
        n_jobs=estimator.n_jobs,
        random_state=estimator.random_state,
        verbose=estimator.verbose,
    )


def check_l1_ratio(penalty: Any, l1_ratio: Any, name: str = "l1_ratio", unset: float = 0) -> float:
    """Return the share of L1. As in scikit-learn, a `penalty` of "l1" or "l2" overrules it.

    That gives a warning, unless `l1_ratio` has its default value, `unset`.
    """
    check_choice(penalty, "penalty", ("l1", "l2", "elasticnet", None, "deprecated"))
    if penalty == "elasticnet" and l1_ratio is None:
        raise ValueError(f"{name} must be specified when penalty is elasticnet.")
    ratio = unset if l1_ratio is None else check_number(l1_ratio, name, 0, 1)
    if penalty not in ("l1", "l2"):
        return float(ratio)
    if ratio not in (unset, penalty == "l1"):
        warnings.warn(f"penalty={penalty!r} overrules {name}={ratio}.", stacklevel=5)
    return float(penalty == "l1")


def warm_starts(estimator: Any, fitted: Array, n_features: int, n_fits: int) -> list[Any] | None:
    """Cut the current model into a start for each fit, if that is wanted and its shape still fits.

    `fitted` marks the rows of `coef_` that the fits will give.
    """
    wanted = check_flag(getattr(estimator, "warm_start", False), "warm_start")
    if not (wanted and hasattr(estimator, "coef_") and fitted.any()):
        return None
    coef = estimator.coef_
    coef = sp.csr_array(coef) if sp.issparse(coef) else np.atleast_2d(coef)
    if coef.shape != (len(fitted), n_features):
        return None
    intercept = np.broadcast_to(getattr(estimator, "intercept_", 0.0), len(fitted))
    if not fitted.all():
        coef, intercept = coef[fitted], intercept[fitted]
    height = len(intercept) // n_fits
    parts = (slice(first, first + height) for first in range(0, len(intercept), height))
    return [SimpleNamespace(coef=coef[rows], intercept=intercept[rows]) for rows in parts]


def fitted_attributes(fits: list[Fit]) -> dict[str, Any]:
    """Return the attributes of a model made of these fits, with a row of `coef_` per output."""
    return {
        "coef_": _stack_rows([fit.coef for fit in fits]),
        "intercept_": np.array([fit.intercept for fit in fits]).ravel(),
        "converged_": all(fit.converged for fit in fits),
        "error_": max((fit.error for fit in fits), default=0.0),
        "n_iter_": np.array([fit.n_iter for fit in fits] or [0], np.int32),
        "solver_": ", ".join(sorted({fit.solver for fit in fits})),
        "history_": fits[0].history if len(fits) == 1 else [fit.history for fit in fits],
    }


def _stack_rows(parts: list[Any]) -> Any:
    if parts and sp.issparse(parts[0]):
        return sp.csr_matrix(sp.vstack(parts, "csr"))
    # In Fortran order a feature's coefficients lie together, as prediction reads them.
    return np.asfortranarray(np.atleast_2d(parts[0]) if len(parts) == 1 else parts)


def warn_of_trouble(
    fits: list[Fit], tol: float, features: dict[str, Any], in_folds: bool = False
) -> None:
    """Give one `ConvergenceWarning` for each way in which fits fell short.

    `features` are the attributes that describe X, which name the columns at fault.
    """
    for status in sorted({fit.status for fit in fits} - {"converged"}):
        failed = [k for k, fit in enumerate(fits) if fit.status == status]
        worst = max((fits[k] for k in failed), key=lambda fit: fit.error)
        names = features.get("feature_names_in_")
        if worst.limiting_features and "_encoding" in features:
            names = features["_encoding"].names()
        message = _explain(worst, tol, names)
        share = f" This concerns {len(failed)} of {len(fits)} fits"
        if in_folds:
            message += f"{share} of the cross-validation, so their scores may mislead."
        elif len(fits) > 1:
            message += f"{share} (rows {_listing(failed)} of coef_)."
        warnings.warn(message, ConvergenceWarning, stacklevel=3 + in_folds)


def _listing(numbers: Sequence[int], names: Any = None) -> str:
    first = numbers[:_MAX_LISTED]
    shown = [str(j) if names is None else printable(str(names[j]), _MAX_NAME) for j in first]
    return ", ".join(shown) + ", ..." * (len(numbers) > _MAX_LISTED)


def _explain(fit: Fit, tol: float, names: Any) -> str:
    if fit.status == "one_class":
        return _ONE_CLASS
    shown = _listing(fit.limiting_features, names)
    if fit.status == "separated":
        return _SEPARATED.format(columns=shown and f", by the columns {shown}")
    distance = (
        f"the objective may be above its minimum by a relative {fit.error:.1e}"
        if np.isfinite(fit.error)
        else "its distance from the minimum could not be bounded"
    )
    if fit.limiting_features and fit.status == "stalled":
        kind = "numbered" if names is None else "named"
        return (
            f"The fit did not converge to tol={tol:g}: {distance}. The cause is rounding in the "
            f"columns of X {kind} {shown}. They hold values far larger than the rest, such as "
            "missing-value codes or mixed units, or are nearly collinear. Clean or rescale them."
        )
    remedy = "Raise max_iter" if fit.status == "max_iter" else "It has stalled: raise tol"
    return (
        f"Solver {fit.solver!r} did not converge to tol={tol:g} in {fit.n_iter} iterations: "
        f"{distance}. {remedy}, use solver='auto' if you named another, scale the features, "
        "or strengthen the penalty."
    )
