"""The objective and its minimum in 120-digit decimal arithmetic, for small problems."""

from decimal import Context, Decimal, localcontext

import numpy as np
import scipy.sparse as sp

DIGITS = Context(prec=120, Emin=-(10**15), Emax=10**15)
ZERO, ONE, TINY = Decimal(0), Decimal(1), Decimal("1e-900")
BLURS = [Decimal(10) ** -k for k in (4, 6, 8, 10)]


def exact(values):
    return np.vectorize(Decimal, [object])(np.asarray(values, float))


class Exact:
    """The problem that `fastlr.solve` states."""

    def __init__(
        self, X, y, loss, *, l1=0.0, l2=1.0, intercept=True, sample_weight=None, offset=None,
        positive=False, bounds=(-np.inf, np.inf),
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
        lower = np.maximum(bounds[0], 0) if positive else bounds[0]
        self.lower, self.upper = (
            exact(np.repeat(np.append(np.broadcast_to(side, p), free), self.width))
            for side, free in ((lower, -np.inf), (bounds[1], np.inf))
        )
        if loss == "poisson":
            with localcontext(DIGITS):
                self.saturated = np.array([[v and v * v.ln() - v] for v in self.y[:, 0]])

    def errors(self, fits):
        """Return each fit's `(F - F*) / F*`. The search for `F*` starts from the best of them."""
        with localcontext(DIGITS):
            tables = [np.vstack([np.atleast_2d(fit.coef).T, fit.intercept]) for fit in fits]
            points = [exact(table.ravel()) for table in tables]
            assert all(((self.lower <= x) & (x <= self.upper)).all() for x in points)
            values = [self._evaluate(x)[0] for x in points]
            x = points[int(np.argmin(values))]
            for blur in BLURS if self.loss == "hinge" else [ZERO]:
                x = self._minimiser(x, blur)
            least = min(self._evaluate(x)[0], *values)
            return [float(value / (least or TINY) - 1) for value in values]

    def _evaluate(self, x, blur=ZERO):
        """Return the objective, and the rows' slopes and curvatures: for softmax, probabilities."""
        z, y = self.X @ x.reshape(-1, self.width) + self.offset, self.y
        signs = 2 * y - 1
        if self.loss == "squared":
            losses, slopes, curvatures = (z - y) ** 2 / 2, z - y, 0 * z + 1
        elif self.loss == "poisson":
            curvatures = np.exp(np.clip(z, -1000 * ONE, 10**6 * ONE))
            losses, slopes = curvatures - y * z + self.saturated, curvatures - y
        elif self.loss == "squared_hinge":
            shortfalls = np.maximum(1 - signs * z, ZERO)
            losses = shortfalls**2
            slopes, curvatures = -2 * signs * shortfalls, 2 * (shortfalls > 0)
        elif self.loss == "hinge":  # A hyperbola rounds off the kink.
            shortfalls = 1 - signs * z
            roots = np.sqrt(shortfalls**2 + blur**2 + TINY)
            losses = (shortfalls + roots) / 2
            slopes, curvatures = -signs * losses / roots, blur**2 / roots**3 / 2
        else:
            every = z if self.width > 1 else np.column_stack([z, 0 * z])
            top = every.max(axis=1)
            odds = np.exp(np.maximum(every - top[:, None], -1000 * ONE))
            totals = odds.sum(axis=1)
            logs = np.array([total.ln() for total in totals])
            losses = logs + (top - (z * y).sum(axis=1))
            means = (odds / totals[:, None])[:, : self.width]
            slopes, curvatures = means - y, means if self.width > 1 else means * (1 - means)
        value = self.weights @ losses.ravel() + self.l1 @ abs(x) + self.l2 @ x**2 / 2
        return value, slopes, curvatures

    def _minimiser(self, x, blur):
        """Run Newton's method, with each model minimised by the active-set method."""
        value, slopes, curvatures = self._evaluate(x, blur)
        for _ in range(100):
            gradient = (self.X.T @ (self.weights[:, None] * slopes)).ravel() + self.l2 * x
            step = self._model_minimum(self._hessian(curvatures), gradient, x) - x
            for _ in range(100):
                trial, slopes, curvatures = self._evaluate(x + step, blur)
                if trial <= value:
                    break
                step = step / 4
            else:
                break
            x, gain, value = x + step, value - trial, trial
            if gain <= value * max(Decimal("1e-22"), blur / 10**4):
                break
        return x

    def _hessian(self, curvatures):
        size, width = self.X.shape[1], self.width
        hessian = np.empty((size, width, size, width), object)
        for c in range(width):
            for d in range(c + 1):
                rows = curvatures[:, c] * (int(c == d) - curvatures[:, d] if width > 1 else 1)
                hessian[:, c, :, d] = hessian[:, d, :, c] = (
                    self.X.T * (self.weights * rows) @ self.X
                )
        hessian = hessian.reshape(size * width, -1)
        return hessian + np.diag(
            self.l2 + hessian.diagonal() * Decimal("1e-100") + Decimal("1e-900")
        )

    def _model_minimum(self, hessian, gradient, origin):
        x, signs = origin.copy(), np.sign(origin) * (self.l1 > 0)
        moving = ((x != 0) | (self.l1 == 0)) & (x > self.lower) & (x < self.upper)
        for _ in range(20 * len(x)):
            active = np.flatnonzero(moving)
            slopes = gradient + hessian @ (x - origin) + self.l1 * signs
            step = np.full(len(x), ZERO)
            step[active] = -_solve(hessian[np.ix_(active, active)], slopes[active])
            low = np.where(signs > 0, np.maximum(self.lower, ZERO), self.lower)
            high = np.where(signs < 0, np.minimum(self.upper, ZERO), self.upper)
            ends = np.clip(x + step, low, high)
            blocked = np.flatnonzero(moving & (ends != x + step))
            if len(blocked):
                lengths = (ends - x)[blocked] / step[blocked]
                first = blocked[np.argmin(lengths)]
                x = x + lengths.min() * step
                x[first], moving[first] = ends[first], False
                continue
            x = x + step
            slopes, spare = gradient + hessian @ (x - origin), self.l1 / 10**30
            up = np.where(x < self.upper, -slopes - np.where(x < 0, -self.l1, self.l1), ZERO)
            down = np.where(x > self.lower, slopes - np.where(x > 0, -self.l1, self.l1), ZERO)
            violations = np.where(moving, ZERO, np.maximum(up, down) - spare)
            worst = np.argmax(violations)
            if violations[worst] <= 0:
                break
            moving[worst] = True
            signs[worst] = np.sign(x[worst] or -slopes[worst]) * (self.l1[worst] > 0)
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
