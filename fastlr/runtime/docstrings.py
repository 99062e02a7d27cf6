"""Completes numpydoc docstrings, so that an entry which several of them need is written once."""

import inspect
import re
from collections.abc import Callable
from typing import Any

_HEADING = re.compile(r"^(?=\w[\w ]*\n-{3,}$)", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+) : (.*?)(?:, default=.*)?((?:\n    .*)+)", re.MULTILINE)
_NAME_ALONE = re.compile(r"^\w+_$", re.MULTILINE)

SHARED = """
X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
    The features. CSR with float32 or float64 values is the fastest, and is not copied. Each
    level of a frame's strings and categories gets an indicator. A list of dicts serves as a frame.
sample_weight : array of shape (n_samples,)
    A weight of k equals k copies of the row. None gives each row a weight of 1.
offset : array of shape (n_samples,) or (n_samples, n_outputs), or 0
    A known term of the linear predictor, with a column for each class, label or target if
    there are several outputs. 0 means none. A model fitted with one needs one to predict.
intercept : bool
    Whether to fit an intercept, which is never penalised.
fit_intercept : bool
    Whether to fit an intercept, which is never penalised.
l1_ratio : float
    The share of L1 in the penalty: from 0, for L2 alone, to 1, for L1 alone.
penalty_factor : array of shape (n_features,), mapping or pandas Series
    Multiplies each feature's penalty, as given. Zero leaves a feature unpenalised. Names
    are matched to the columns of X, and all must be there. Each goes to its column's levels.
standardize : bool
    Penalise the coefficients of features scaled to unit variance. The coefficients that
    come back are in the units of X, and sparse data stays sparse.
positive : bool
    Keep the coefficients, but not the intercept, at or above zero.
bounds : (lower, upper)
    Limits on the coefficients, in the units of X. Each is None, a number, an array of shape
    (n_features,), or a mapping by column name, which leaves the other columns free.
class_weight : dict or "balanced"
    Multiplies the weight of each row of a class. "balanced" gives all classes one total.
warm_start : bool
    Start from the current coefficients, if they still have the right shape.
solver : str
    "auto" chooses by the data. "cd", "saga", "admm" and "gd" take any penalty, and "sgd"
    any but `bounds`.
    "newton-cholesky", "newton-cg", "lbfgs", "bfgs", "cg" and "sag" take neither L1,
    `positive` nor `bounds`, and "dual-cd" also needs L2 on every feature.
tol : float
    The relative error of the objective, `(F - F*) / F*`, to reach. The least is 1e-13.
max_iter : int
    The most epochs of a row solver, or outer iterations of another. None suits the solver.
selection : {"random", "cyclic"}
    The order in which coordinate descent visits the features.
n_jobs : int
    The most threads to use. None is every core that this process may use; -2 is all but one.
random_state : int, RandomState or Generator
    Seeds the shuffling. None is a fixed seed.
verbose : int
    Above 0, show a progress bar.
converged_ : bool
    Whether the objective is within a relative `tol` of its minimum, in every fit.
error_ : float
    An upper bound on that relative error; infinity if none was found.
n_iter_ : ndarray of shape (n_fits,)
    The iterations of each fit.
solver_ : str
    The method that took the last step.
history_ : ndarray, or a list of them for several fits
    The error after each iteration.
requires_offset_ : bool
    Whether the model was fitted with an offset, and so needs one to predict.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their names, if X was a data frame whose names are all strings. `feature_names_` then names
    the columns of the encoded X, and so of `coef_`, such as "age" and "origin=JFK".
"""


def documented[Documented: Callable[..., Any]](*sources: Any) -> Callable[[Documented], Documented]:
    """Give the docstring an entry for each parameter, in order and with its default.

    An entry comes from the docstring itself, or else from `sources`, which are documented objects
    or strings of entries, or else from `SHARED`. So does that of an attribute which is listed by
    its name alone.
    """

    def complete(target: Documented) -> Documented:
        if target.__doc__ is None:  # as under python -OO
            return target
        own = inspect.cleandoc(target.__doc__) + "\n\n"
        texts = [each if isinstance(each, str) else each.__doc__ for each in reversed(sources)]
        entries = {
            name: (kind, text) for name, kind, text in _ENTRY.findall("\n".join([SHARED, *texts]))
        }

        def entry(name: str, default: Any = inspect.Parameter.empty) -> str:
            kind, text = entries[name]
            suffix = "" if default is inspect.Parameter.empty else f", default={default!r}"
            return f"{name} : {kind}{suffix}{text}"

        summary, *sections = _HEADING.split(own)
        if sections and sections[0].startswith("Parameters"):
            entries |= {name: (kind, text) for name, kind, text in _ENTRY.findall(sections.pop(0))}
        parameters = inspect.signature(target).parameters.values()
        listed = [entry(each.name, each.default) for each in parameters if each.name != "self"]
        heading = "Parameters\n----------\n" + "\n".join(listed) + "\n\n" if listed else ""
        rest = _NAME_ALONE.sub(lambda found: entry(found[0]), "".join(sections))
        target.__doc__ = (summary + heading + rest).rstrip()
        return target

    return complete
