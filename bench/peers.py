"""Every other library's contenders, and the cases that each can state.

Each library is imported only in the process that runs it.
"""

from functools import partial
from importlib.util import find_spec

import joblib
import numpy as np
import scipy.sparse as sp

from bench.contenders import SKLEARN, solution

THREADS = joblib.cpu_count()
NARROW = 2_000  # the most columns for solvers that hold a square matrix
# Libraries beyond the `peers` extra take part if they are installed.
OPTIONAL = {"cyanure": "cyanure", "glum": "glum", "Snap ML": "snapml"}
ABSENT = [name for name, module in OPTIONAL.items() if not find_spec(module)]


def by_columns(X):
    return X.tocsc() if sp.issparse(X) else X


def mean_form(case, y):
    """Return the case's parameters for libraries that average the loss."""
    strength = case.l1 + case.l2
    penalty = {"alpha": strength / len(y), "l1_ratio": case.l1 / strength}
    return penalty | {"fit_intercept": case.intercept}


def fit_liblinear(case, X, y, tol, threads):
    from liblinear.liblinearutil import train

    flags = ["-q", "-e", tol, "-c", 1 / (case.l1 + case.l2), "-s", 6 if case.l1 else 0]
    flags += ["-m", threads] * (threads > 1) + ["-B", 1, "-R"] * case.intercept
    model = train(y, sp.csr_matrix(X), " ".join(map(str, flags)))
    weights = np.ctypeslib.as_array(model.w, (X.shape[1] + case.intercept,))
    weights = weights * (1 if model.get_labels()[0] == 1 else -1)  # its first label is positive
    return np.split(weights, [X.shape[1]])


def fit_cyanure(case, X, y, tol):
    from cyanure.estimators import Classifier, Regression

    l1, l2 = case.l1 / len(y), case.l2 / len(y)
    options = {"penalty": "elasticnet" if l1 and l2 else "l1" if l1 else "l2", "tol": tol}
    options |= {"lambda_1": l1 or l2, "lambda_2": l2 if l1 else 0, "n_threads": THREADS}
    options |= {"fit_intercept": case.intercept, "max_iter": 10_000, "verbose": False}
    if case.loss == "squared":
        model = Regression(**options)
    else:
        model = Classifier(
            "multiclass-logistic" if case.loss == "softmax" else case.loss, **options
        )
    model.fit(X, y)
    return model.coef_.T, model.intercept_ if case.intercept else 0


def fit_skglm(case, X, y, tol):
    from skglm import ElasticNet, SparseLogisticRegression

    kind = ElasticNet if case.loss == "squared" else SparseLogisticRegression
    model = kind(tol=tol / len(y), max_iter=1_000, **mean_form(case, y))  # its tol is absolute
    return solution(model.fit(by_columns(X), y))


def fit_celer(case, X, y, tol):
    from celer import ElasticNet

    return solution(ElasticNet(tol=tol, max_iter=1_000, **mean_form(case, y)).fit(by_columns(X), y))


def fit_glum(case, X, y, tol):
    from glum import GeneralizedLinearRegressor

    options = {"family": "normal" if case.loss == "squared" else "binomial", "max_iter": 1_000}
    model = GeneralizedLinearRegressor(gradient_tol=tol, **options, **mean_form(case, y))
    return solution(model.fit(by_columns(X), y))


def fit_snapml(case, X, y, tol):
    from snapml import LogisticRegression

    options = {"penalty": "l1" if case.l1 else "l2", "dual": not case.l1, "n_jobs": THREADS}
    model = LogisticRegression(regularizer=case.l1 + case.l2, tol=tol, max_iter=10_000, **options)
    model.fit(X, y)
    return model.coef_, 0


def peers_for(case, X):
    """Return `{"library: variant": contender}` for all that can state the case."""
    binary, squared = case.loss == "logistic", case.loss == "squared"
    smooth, narrow = not case.l1, X.shape[1] <= NARROW
    liblinear = binary and not (case.l1 and case.l2)
    through_origin = liblinear and not case.intercept  # for those that would penalise it
    sklearn = {
        "liblinear dual": through_origin and smooth,
        "newton-cholesky": smooth and narrow and not squared,
        "liblinear": through_origin,
        "cholesky": smooth and narrow and squared,
        "lsqr": smooth and squared,
        "sparse_cg": smooth and squared,
        "cd shuffled": squared and not smooth,
        "cd": squared and not smooth,
        "newton-cg": smooth and not squared,
        "lbfgs": smooth and not squared,
        "saga": not squared,
    }
    entries = [  # the likely winners first, as each one's time caps the next
        ("LIBLINEAR: threads", partial(fit_liblinear, threads=THREADS), liblinear),
        ("LIBLINEAR", partial(fit_liblinear, threads=1), liblinear),
        ("cyanure", fit_cyanure, True),
        *((f"scikit-learn: {name}", SKLEARN[name], able) for name, able in sklearn.items()),
        ("glum", fit_glum, narrow and (binary or squared)),
        ("skglm", fit_skglm, not smooth and (binary or squared)),
        ("celer", fit_celer, not smooth and squared),
        ("Snap ML", fit_snapml, through_origin),
    ]
    return {name: contender for name, contender, able in entries if able and name not in ABSENT}
