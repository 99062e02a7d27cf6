"""Seeded data, and an optimum that owes nothing to fastlr: dense, slow and plain."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logsumexp, softmax


def make_data(loss="logistic", n=120, p=8, density=0.4, seed=0, n_classes=3):
    """Return CSR data with normal entries, and targets drawn from the model."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < density)
    return sp.csr_array(X), draw_targets(X, loss, rng, n_classes)


def draw_targets(X, loss, rng, n_classes=3):
    scores = X @ rng.normal(size=(X.shape[1], n_classes))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0) + 0.3
    if loss == "squared":
        return scores[:, 0] + rng.normal(size=len(scores))
    if loss == "poisson":
        return rng.poisson(np.exp(scores[:, 0])).astype(float)
    if loss in ("logistic", "squared_hinge", "hinge"):
        return (rng.random(len(scores)) < expit(scores[:, 0])).astype(float)
    return np.argmax(scores + rng.gumbel(size=scores.shape), axis=1).astype(float)


class Reference:
    """The problem that `fastlr.solve` states, with the same arguments."""

    def __init__(
        self, X, y, loss="logistic", *, l1=0.0, l2=1.0, intercept=True, sample_weight=None,
        offset=None, positive=False,
    ):  # fmt: skip
        self.X = np.asarray(X.toarray() if sp.issparse(X) else X, float)
        n, p = self.X.shape
        self.y, self.loss, self.intercept, self.positive = np.asarray(y), loss, intercept, positive
        self.width = int(self.y.max()) + 1 if loss == "softmax" else 1
        self.l1, self.l2 = (np.broadcast_to(np.asarray(s, float), p) for s in (l1, l2))
        self.weights = np.ones(n) if sample_weight is None else np.asarray(sample_weight, float)
        self.offset = 0.0 if offset is None else np.reshape(offset, (n, -1))

    def _derivatives(self, scores):
        """Return the rows' losses, their gradients and their Hessians."""
        z, y = scores + self.offset, self.y[:, None]
        if self.loss == "squared":
            return (z - y)[:, 0] ** 2 / 2, z - y, np.ones((len(z), 1, 1))
        if self.loss == "logistic":
            losses = y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)
            slopes = (1 - y) * expit(z) - y * expit(-z)
            return losses[:, 0], slopes, (expit(z) * expit(-z))[:, :, None]
        p, hot = softmax(z, axis=1), y == np.arange(self.width)
        hessians = p[:, :, None] * (np.eye(self.width) - p[:, None, :])
        return logsumexp(z - z[hot][:, None], axis=1), p - hot, hessians

    def objective(self, coef, intercept):
        W = np.atleast_2d(coef)
        losses = self._derivatives(self.X @ W.T + intercept)[0]
        return self.weights @ losses + np.sum(self.l1 * np.abs(W) + self.l2 * W**2 / 2)

    def error(self, coef, intercept):
        """Return `(F - F*) / F*`."""
        if not hasattr(self, "_best"):
            self._best = self.objective(*self.optimum())
        return self.objective(coef, intercept) / self._best - 1

    def optimum(self):
        """Return `coef` and `intercept`, by Newton's method with an exact active-set step."""
        means = self.X.mean(axis=0) * self.intercept
        scales = np.linalg.norm(self.X - means, axis=0)
        scales = np.hypot(scales, np.sqrt(self.l2)) + (scales == 0)
        ones = np.full((len(self.X), 1), self.intercept / np.sqrt(len(self.X)))
        A = np.hstack([(self.X - means) / scales, ones])
        l1 = np.repeat(np.append(self.l1 / scales, 0), self.width)
        l2 = np.repeat(np.append(self.l2 / scales**2, 0), self.width)
        bounded = np.repeat(np.arange(A.shape[1]) < len(scales), self.width) & self.positive

        def value(x):
            losses = self._derivatives(A @ x.reshape(-1, self.width))[0]
            return self.weights @ losses + l1 @ np.abs(x) + l2 @ x**2 / 2

        x = np.zeros(len(l1))
        for _ in range(200):
            _, slopes, hessians = self._derivatives(A @ x.reshape(-1, self.width))
            gradient = (A.T @ (self.weights[:, None] * slopes)).ravel() + l2 * x
            weighted = np.einsum("i,ij,icd->ijcd", self.weights, A, hessians)
            hessian = np.tensordot(weighted, A, (0, 0)).transpose(0, 1, 3, 2).reshape(len(x), -1)
            hessian += np.diag(l2 + 1e-15 * hessian.diagonal().max())
            step = _active_set(hessian, gradient, x, l1, bounded) - x
            trials = (x + 0.5**k * step for k in range(40))
            better = next((trial for trial in trials if value(trial) < value(x)), None)
            if better is None:
                x = x + step if value(x + step) <= value(x) * (1 + 1e-14) else x
                break
            x = better
        table = x.reshape(-1, self.width)
        coef = table[:-1].T / scales
        return coef, table[-1] * ones[0] - coef @ means


def _active_set(hessian, gradient, origin, l1, bounded):
    """Minimise a quadratic plus `l1 @ |x|`, adding or dropping one coordinate at a time."""
    x, signs = origin.copy(), np.sign(origin)
    kinked = (l1 > 0) | bounded
    for _ in range(20 * len(x)):
        active = (signs != 0) | ~kinked
        slopes = gradient + hessian @ (x - origin) + l1 * signs
        step = np.zeros(len(x))
        step[active] = -np.linalg.solve(hessian[np.ix_(active, active)], slopes[active])
        blocking = np.flatnonzero(kinked & ((x + step) * signs < 0))
        if len(blocking):
            first = blocking[np.argmin(-x[blocking] / step[blocking])]
            x -= x[first] / step[first] * step
            x[first] = signs[first] = 0
            continue
        x += step
        slopes = gradient + hessian @ (x - origin)
        violations = np.where(active, 0, np.where(bounded, -slopes, np.abs(slopes)) - l1)
        worst = np.argmax(violations)
        if violations[worst] <= 1e-13:
            break
        signs[worst] = -np.sign(slopes[worst])
    return x
