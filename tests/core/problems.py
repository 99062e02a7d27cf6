"""Seeded problems of the kinds on which a stop rule is most easily fooled."""

import numpy as np
import scipy.sparse as sp

from tests.reference import draw_targets


def _normal(rng, n, p):
    return rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.4)


def _near_duplicates(rng, n, p):
    X = _normal(rng, n, p // 2)
    return np.hstack([X, X * (1 + 10.0 ** rng.uniform(-7, -2) * rng.normal(size=X.shape))])


def _badly_scaled(rng, n, p):
    return _normal(rng, n, p) * 10.0 ** rng.uniform(-3, 5, p)


def _far_from_zero(rng, n, p):
    return rng.normal(size=(n, p)) + 10.0 ** rng.uniform(0, 6, p) * (rng.random(p) < 0.5)


def _correlated(rng, n, p):
    return rng.normal(size=(n, 3)) @ rng.random((3, p)) + 0.02 * rng.normal(size=(n, p))


def _one_hot(rng, n, p):
    fine = rng.zipf(1.5, n) % (p // 2)
    return np.hstack(
        [np.eye(p // 2)[fine], np.eye(3)[fine % 3], np.eye(4)[rng.integers(4, size=n)]]
    )


def _counts(rng, n, p):
    return rng.poisson(rng.gamma(2, 1, (n, 1)) * 5 / np.arange(1, p + 1)).astype(float)


def _outliers(rng, n, p):
    return _normal(rng, n, p) * np.where(rng.random((n, p)) < 0.005, 1e4, 1)


KINDS = {
    make.__name__[1:]: make
    for make in (
        _normal, _near_duplicates, _badly_scaled, _far_from_zero, _correlated, _one_hot, _counts,
        _outliers,
    )
}  # fmt: skip


def draw_problem(kind, seed, smooth=False, sizes=((150, 10), (200, 30), (40, 60))):
    """Return X, y and the other arguments of `solve`."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    n, p = sizes[rng.integers(len(sizes))]
    X = KINDS[kind](rng, n, p)
    loss = rng.choice(["logistic", "logistic", "squared", "softmax"])
    y = draw_targets((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300), loss, rng)
    strength = 10.0 ** rng.uniform(-4, 1)
    l1_ratio = 0.0 if smooth else rng.choice([0.0, 0.5, 1.0, 1.0])
    factors = 10.0 ** rng.uniform(-1, 1, X.shape[1]) if rng.random() < 0.2 else 1.0
    arguments = {
        "loss": str(loss),
        "l1": strength * l1_ratio * factors,
        "l2": strength * (1 - l1_ratio) * factors,
        "intercept": bool(rng.random() < 0.8),
    }
    if rng.random() < 0.3:
        arguments["sample_weight"] = rng.choice([0, 0.1, 1, 1, 1, 50], n)
    if loss != "softmax" and rng.random() < 0.2:
        arguments["offset"] = rng.normal(size=n)
    if not smooth and rng.random() < 0.1:
        arguments["positive"] = True
    return (sp.csr_array(X) if rng.random() < 0.6 else X), y, arguments
