"""Seeded problems with the values that real tables hold, on which bounds are most often false."""

import numpy as np
import scipy.sparse as sp

from tests.reference import draw_targets

N_ROWS, N_COLUMNS = 80, 5


def _clean(rng, X):
    return X


def _rows_of_a_code(rng, X):
    X[:4] = rng.choice([9999, 999999999, -99999999])
    return X


def _cells_of_a_code(rng, X):
    return np.where(rng.random(X.shape) < 0.03, 999999999, X)


def _mixed_units(rng, X):
    X[:, 0] = (1.7e9 + 100 * X[:, 0]) * np.where(np.arange(len(X)) % 25 == 0, 1000, 1)
    return X


def _times_with_gaps(rng, X):
    X[:, 0] = (1.7e9 + 1e5 * X[:, 0]) * (rng.random(len(X)) > 0.1)
    return X


def _powers_of_years(rng, X):
    degree = rng.integers(2, 6)
    X[:, :degree] = np.rint(2005 + 8 * X[:, :1]) ** np.arange(1, degree + 1)
    return X


def _near_twins(rng, X):
    X[:, 1] = X[:, 0] + 10.0 ** rng.uniform(-10, -4) * X[:, 1]
    return X


def _redundant(rng, X):
    X[:, :3] = np.eye(3)[np.digitize(X[:, 0], [-0.5, 0.5])]
    return X


def _wild_scales(rng, X):
    return X * 10.0 ** rng.uniform(-12, 12, X.shape[1])


KINDS = {
    spoil.__name__[1:]: spoil
    for spoil in (
        _clean, _rows_of_a_code, _cells_of_a_code, _mixed_units, _times_with_gaps,
        _powers_of_years, _near_twins, _redundant, _wild_scales,
    )
}  # fmt: skip
LOSSES = "logistic", "softmax", "squared"
PENALTIES = "l2", "l1", "none", "elastic net", "some unpenalised"


def draw_dirty(kind, loss, penalty, seed):
    """Return the arguments of `solve`."""
    rng = np.random.default_rng([seed, *map(len, (kind, loss, penalty))])
    X = rng.normal(size=(N_ROWS, N_COLUMNS))
    y = draw_targets(X, loss, rng)
    if loss == "softmax" and penalty in ("l2", "l1") and rng.random() < 0.5:
        y[-1] = 3  # a rare class
    if loss == "poisson":
        y = [y, y, 1e-9 * y, rng.poisson(1e13 * (1 + 1e-6 * y)).astype(float)][rng.integers(4)]
    X = KINDS[kind](rng, X)
    strengths = 10.0 ** rng.uniform(-2, 1) * np.ones(N_COLUMNS)
    strengths[:2] *= penalty != "some unpenalised"
    ratio = {"l2": 0, "l1": 1, "elastic net": 0.5}.get(penalty, rng.integers(2))
    weights = np.ones(N_ROWS)
    if rng.random() < 0.3:
        weights = rng.choice([0.3, 1, 1, 4], N_ROWS)
    if rng.random() < 0.3:
        weights[10:50:2], X[10:50:2, rng.integers(N_COLUMNS)] = 0, rng.choice([0, 1e20, -1e90])
    scale = rng.choice([1, 1, 1, 1e-170, 1e60])
    problem = {
        "X": sp.csr_array(X) if rng.random() < 0.4 else X,
        "y": y,
        "loss": loss,
        "l1": scale * strengths * ratio * (penalty != "none"),
        "l2": scale * strengths * (1 - ratio) * (penalty != "none"),
        "sample_weight": scale * weights,
        "intercept": bool(rng.random() < 0.85),
        "positive": bool(penalty in ("l1", "none") and rng.random() < 0.15),
    }
    if rng.random() < 0.2:
        problem["offset"] = rng.normal(size=(N_ROWS, int(y.max()) + 1 if loss == "softmax" else 1))
    return problem


def draw_bounds(seed):
    """Return limits of every kind: absent, one-sided, around zero, excluding zero, and equal."""
    kinds = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-0.1, 0.2), (0.3, np.inf)]
    kinds += [(-0.6, -0.4), (0.25, 0.25), (0, 0), (-np.inf, 0.05)]
    return tuple(np.random.default_rng(seed).permutation(kinds)[:N_COLUMNS].T)
