"""Tests that several coefficients are all zero."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.special import chdtrc, fdtrc

from fastlr.inference.information import Covariance
from fastlr.runtime.types import Array

LEAST_PIVOT = 1e-10  # of a correlation matrix; one below it has too few digits to divide by


class JointTest(NamedTuple):
    """A statistic that follows F on `df` and `df_resid`, or chi-squared if that is infinite."""

    statistic: float
    df: float
    df_resid: float = np.inf

    @property
    def distribution(self) -> str:
        return "chi2" if self.df_resid == np.inf else "F"

    @property
    def p_value(self) -> float:
        if self.distribution == "F":
            return float(fdtrc(self.df, self.df_resid, self.statistic))
        return float(chdtrc(self.df, self.statistic))


def wald_test(coef: Array, covariance: Covariance, terms: Array, df_resid: float) -> JointTest:
    """The statistic is NaN unless the `terms` have a covariance of full rank."""
    df, kept = len(terms), np.isin(covariance.terms, terms)
    tested, matrix = covariance.take(kept)
    if not (0 < df == len(tested) and (matrix.diagonal() > 0).all()):
        return JointTest(np.nan, df, df_resid)
    errors = np.sqrt(matrix.diagonal())
    upper, pivots, rank, _ = lapack.dpstrf(matrix / errors / errors[:, None], tol=LEAST_PIVOT)
    if rank < df:  # as with fewer clusters than terms
        return JointTest(np.nan, df, df_resid)
    whitened = solve_triangular(upper, (coef[tested] / errors)[pivots - 1], trans=1)
    statistic = float(whitened @ whitened)
    return JointTest(statistic if df_resid == np.inf else statistic / df, df, df_resid)
