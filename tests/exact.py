"""The objective and its minimum in 120-digit decimal arithmetic, for small problems."""

from decimal import Context, Decimal, localcontext

import numpy as np
import scipy.sparse as sp

DIGITS = Context(prec=120, Emin=-(10**15), Emax=10**15)
ZERO, ONE = Decimal(0), Decimal(1)


def exact(values):
    return np.vectorize(Decimal, [object])(np.asarray(values, float))


class Exact:
    """The problem that `fastlr.solve` states."""

    def __init__(
        self, X, y, loss, *, l1=0.0, l2=1.0, intercept=True, sample_weight=None, offset=None,
        positive=False,
    ):  # fmt: skip
        X = X.toarray() if sp.issparse(X) else X
        n, p = X.shape
        self.loss, self.width = loss, int(max(y)) + 1 if loss == "softmax" else 1
        weights = np.ones(n) if sample_weight is None else np.asarray(sample_weight)
        offset = np.zeros((n, self.width)) if offset is None else np.reshape(offset, (n, -1))
        targets = np.eye(self.width)[y.astype(int)] if loss == "softmax" else y[:, None]
        rows = np.column_stack([X, np.full(n, intercept)]), targets, weights, offset
        self.X, self.y, self.weights, self.offset = (exact(each[weights > 0]) for each in rows)
        self.l1, self.l2 = (
            exact(np.repeat(np.append(np.broadcast_to(s, p), 0), self.width)) for s in (l1, l2)
        )
        self.positive = np.repeat(np.arange(p + 1) < p, self.width) & positive

    def errors(self, fits):
        """Return each fit's `(F - F*) / F*`. The search for `F*` starts from the best of them."""
        with localcontext(DIGITS):
            tables = [np.vstack([np.atleast_2d(fit.coef).T, fit.intercept]) for fit in fits]
            points = [exact(table.ravel()) for table in tables]
            values = [self._evaluate(x)[0] for x in points]
            least = self._minimum(points[int(np.argmin(values))])
            return [float(value / least - 1) for value in values]

    def _evaluate(self, x):
        """Return the objective, and the rows' predictions."""
        z = self.X @ x.reshape(-1, self.width) + self.offset
        if self.loss == "squared":
            losses, means = (z - self.y)[:, 0] ** 2 / 2, z
        else:
            every = z if self.width > 1 else np.column_stack([z, 0 * z])
            top = every.max(axis=1)
            odds = np.exp(np.maximum(every - top[:, None], -1000 * ONE))
            totals = odds.sum(axis=1)
            logs = np.array([total.ln() for total in totals])
            losses = logs + (top - (z * self.y).sum(axis=1))
            means = (odds / totals[:, None])[:, : self.width]
        return self.weights @ losses + self.l1 @ abs(x) + self.l2 @ x**2 / 2, means

    def _minimum(self, x):
        """Run Newton's method, with each model minimised by the active-set method."""
        value, means = self._evaluate(x)
        for _ in range(100):
            gradient = (self.X.T @ (self.weights[:, None] * (means - self.y))).ravel() + self.l2 * x
            step = self._model_minimum(self._hessian(means), gradient, x) - x
            for _ in range(100):
                trial, means = self._evaluate(x + step)
                if trial <= value:
                    break
                step = step / 4
            else:
                break
            x, gain, value = x + step, value - trial, trial
            if gain <= value * Decimal("1e-22"):
                break
        return value

    def _hessian(self, means):
        size, width = self.X.shape[1], self.width
        hessian = np.empty((size, width, size, width), object)
        for c in range(width):
            for d in range(c + 1):
                rows = ONE if self.loss == "squared" else means[:, c] * (int(c == d) - means[:, d])
                hessian[:, c, :, d] = hessian[:, d, :, c] = (
                    self.X.T * (self.weights * rows) @ self.X
                )
        hessian = hessian.reshape(size * width, -1)
        return hessian + np.diag(
            self.l2 + hessian.diagonal() * Decimal("1e-100") + Decimal("1e-900")
        )

    def _model_minimum(self, hessian, gradient, origin):
        x, kinked = origin.copy(), (self.l1 > 0) | self.positive
        signs = np.sign(origin) * kinked
        for _ in range(20 * len(x)):
            active = np.flatnonzero((signs != 0) | ~kinked)
            slopes = gradient + hessian @ (x - origin) + self.l1 * signs
            step = np.full(len(x), ZERO)
            step[active] = -_solve(hessian[np.ix_(active, active)], slopes[active])
            blocked = np.flatnonzero((x + step) * signs < 0)
            if len(blocked):
                first = blocked[np.argmin(-x[blocked] / step[blocked])]
                x = x - x[first] / step[first] * step
                x[first], signs[first] = ZERO, 0
                continue
            x = x + step
            slopes = gradient + hessian @ (x - origin)
            violations = np.where(self.positive, -slopes, abs(slopes)) - self.l1 * (
                1 + ONE / 10**30
            )
            violations[active] = ZERO
            worst = np.argmax(violations)
            if violations[worst] <= 0:
                break
            signs[worst] = -np.sign(slopes[worst])
        return x


def least_squares(X, y):
    """Return the intercept and the coefficients, and their standard errors."""
    with localcontext(DIGITS):
        A, y = exact(np.column_stack([np.ones(len(y)), X])), exact(y)
        inverse = _solve(A.T @ A, exact(np.eye(A.shape[1])))
        coef = inverse @ (A.T @ y)
        variance = ((y - A @ coef) ** 2).sum() / (len(y) - len(coef))
        return coef.astype(float), np.sqrt((inverse.diagonal() * variance).astype(float))


def _solve(matrix, right):
    rows = np.column_stack([matrix, right])
    for k in range(len(rows)):
        pivot = rows[k] / rows[k, k]
        rows = rows - np.outer(rows[:, k], pivot)
        rows[k] = pivot
    return rows[:, len(rows) :].reshape(right.shape)
