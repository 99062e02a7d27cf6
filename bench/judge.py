"""The one judge of every contender: NumPy and SciPy only, and no word of any solver is trusted.

The error of a fit is measured from a lower bound on the optimum, the value of a feasible point of
the dual problem. A solver's answer serves only as a hint of where to look for that point.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import entr, expit, logsumexp, softmax
from threadpoolctl import ThreadpoolController

ACCURACY = 1e-6  # the (F - F*) / F* that a fit must reach to count
CERTAINTY = ACCURACY / 50  # the largest duality gap that the judge accepts of itself

# Idle BLAS threads spin for a while, on the cores of whichever contender is timed next.
one_thread = ThreadpoolController().wrap(limits=1)


class Case(NamedTuple):
    """Minimise `sum(loss) + l1 |w|_1 + l2 |w|^2 / 2`. The intercept is not penalised."""

    data: str
    loss: str = "logistic"
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True

    def __str__(self):
        penalty = [
            f"{name}={getattr(self, name):g}" for name in ("l1", "l2") if getattr(self, name)
        ]
        return "-".join([self.data, self.loss, *penalty, *["b"] * self.intercept])


class Squared:
    def value(self, Z, Y):
        return np.sum((Z - Y) ** 2) / 2

    def mean(self, Z):
        return Z

    def variance(self, P):
        return np.ones_like(P)

    def curve(self, P, V):
        """Multiply V by the Hessian at the scores whose mean is P."""
        return self.variance(P) * V

    def dual(self, P, Y):
        return -np.sum((P - Y) * (P + Y)) / 2


class Logistic(Squared):
    def value(self, Z, Y):
        return np.sum(np.logaddexp(0, Z) - Y * Z)

    def mean(self, Z):
        return expit(Z)

    def variance(self, P):
        return P * (1 - P)

    def dual(self, P, Y):
        return np.sum(entr(P) + entr(1 - P))


class Softmax(Logistic):
    def value(self, Z, Y):
        return logsumexp(Z, axis=1).sum() - np.sum(Y * Z)

    def mean(self, Z):
        return softmax(Z, axis=1)

    def curve(self, P, V):
        return P * (V - np.sum(P * V, axis=1, keepdims=True))

    def dual(self, P, Y):
        return entr(P).sum()


LOSSES = {"squared": Squared(), "logistic": Logistic(), "softmax": Softmax()}


class Judge:
    """Scores `(coef, intercept)` pairs in scikit-learn's shapes. Call `certify` before `error`."""

    def __init__(self, case, X, y):
        self.case, self.loss = case, LOSSES[case.loss]
        ones = np.full((len(y), 1), float(case.intercept))  # the last column is the intercept's
        self.X = sp.hstack([X, ones], "csr") if sp.issparse(X) else np.hstack([X, ones])
        self.Y = np.eye(y.max() + 1)[y] if case.loss == "softmax" else y[:, None].astype(float)
        penalised = np.append(np.ones(X.shape[1]), 0)[:, None]
        self.l1, self.l2 = case.l1 * penalised, case.l2 * penalised

    @one_thread
    def objective(self, coef, intercept):
        return self._primal(self._table(coef, intercept))

    def error(self, coef, intercept):
        """Return an upper bound on the relative error, at most CERTAINTY above the truth."""
        return self.objective(coef, intercept) / self.lower_bound - 1

    @one_thread
    def certify(self, coef, intercept):
        """Improve a hint by Newton steps until the duality gap closes, and return the judge."""
        if self.case.loss == "squared" and not self.case.l1 and not self.case.l2:
            self.lower_bound = self._least_squares()
            return self
        W = self._table(coef, intercept)
        for _ in range(30):
            W = self._settle_intercept(W)
            self.lower_bound = self._dual(W)
            gap = 1 - self.lower_bound / self._primal(W)
            if abs(gap) <= CERTAINTY:
                return self
            W = self._newton_step(W)
        raise ArithmeticError(f"The judge's own duality gap on {self.case} is still {gap:.1e}.")

    def _table(self, coef, intercept):
        W = np.zeros((self.X.shape[1], self.Y.shape[1]))
        W[:-1] = np.reshape(coef, (W.shape[1], -1)).T
        W[-1] = np.ravel(intercept) if self.case.intercept else 0
        return W

    def _primal(self, W):
        penalty = np.sum(self.l1 * np.abs(W) + self.l2 * W**2 / 2)
        return float(self.loss.value(self.X @ W, self.Y) + penalty)

    def _dual(self, W):
        residual = self.loss.mean(self.X @ W) - self.Y
        pull = np.abs(self.X.T @ residual)[:-1]
        l1, l2 = self.case.l1, self.case.l2
        if l2:
            conjugate = np.sum(np.maximum(pull - l1, 0) ** 2) / (2 * l2)
            return self.loss.dual(self.Y + residual, self.Y) - conjugate
        return self.loss.dual(self.Y + residual * l1 / max(l1, pull.max()), self.Y)

    def _settle_intercept(self, W):
        """Make the residuals sum to zero, without which the dual point is not feasible."""
        Z, units = self.X @ W, np.eye(W.shape[1])
        for _ in range(50 * self.case.intercept):
            P = self.loss.mean(Z)
            slope = np.sum(P - self.Y, axis=0)
            if np.abs(slope).max() <= 1e-13 * np.abs(self.Y).sum():
                return W
            hessian = [self.loss.curve(P, unit).sum(axis=0) for unit in units]
            step = np.linalg.lstsq(hessian, -slope, rcond=1e-10)[0]
            Z += step
            W[-1] += step
        if self.case.intercept:
            raise ArithmeticError(f"The judge could not settle the intercept of {self.case}.")
        return W

    def _newton_step(self, W):
        """Take a damped Newton step that changes the sign of no L1-penalised coefficient."""
        P = self.loss.mean(self.X @ W)
        gradient = self.X.T @ (P - self.Y) + self.l2 * W
        signs = np.where(W != 0, np.sign(W), -np.sign(gradient))
        free = (W != 0) | (np.abs(gradient) > self.l1 * (1 + 1e-10))
        used = free.any(axis=1)
        X, mask = self.X[:, used], free[used]
        diagonal = (X.power(2) if sp.issparse(X) else X**2).T @ self.loss.variance(P)
        ridge = self.l2[used] + 1e-9 * diagonal + 1e-12  # duplicate columns make it singular

        def multiply(v):
            V = v.reshape(mask.shape)
            return (mask * (X.T @ self.loss.curve(P, X @ V) + ridge * V)).ravel()

        hessian = LinearOperator((mask.size, mask.size), multiply, dtype=float)
        downhill = -(free * (gradient + self.l1 * signs))[used].ravel()
        jacobi = sp.diags_array(1 / (diagonal + ridge).ravel())
        step = np.zeros_like(W)
        step[used] = cg(hessian, downhill, rtol=1e-3, maxiter=500, M=jacobi)[0].reshape(mask.shape)
        ceiling = self._primal(W) * (1 + 1e-14)
        for length in 0.5 ** np.arange(30):
            trial = W + length * step
            trial[(trial * signs < 0) & (self.l1 > 0)] = 0
            if self._primal(trial) <= ceiling:
                return trial
        return W

    def _least_squares(self):
        """With no penalty there is no gap to read, so solve the normal equations directly."""
        gram = sp.csr_array(self.X.T @ self.X).toarray()
        return self._primal(np.linalg.lstsq(gram, self.X.T @ self.Y, rcond=1e-12)[0])


class ManyJudges:
    """The worst error over many fits, each measured from an objective that fastlr reached.

    That objective is at least the optimum, so this can only flatter a peer.
    """

    def __init__(self, judges, solutions):
        self.case, self._judges = judges[0].case, judges
        self._best = self._objectives(solutions)

    def _objectives(self, solutions):
        pairs = zip(self._judges, solutions, strict=True)
        return np.array([judge.objective(*solution) for judge, solution in pairs])

    def error(self, *solutions):
        return max(self._objectives(solutions) / self._best - 1)


def judges_for(cases, X, y):
    """Return a judge of each case. They share one copy of X."""
    judges = [Judge(cases[0], X, y)]
    for case in cases[1:]:
        judges.append(Judge(case, X[:1], y[:1]))
        judges[-1].X, judges[-1].Y = judges[0].X, judges[0].Y
    return judges
