"""The table of coefficients that `model.summary` returns, and how it is shown."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlr.runtime.types import Array

MAX_ROWS = 40
MAX_NAME = 32
TEXT_WIDTH = 80


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A model's coefficients and their uncertainty. A figure that would be invalid is NaN.

    Each array has an entry for the intercept, if the model has one, and then one for each feature.

    Attributes
    ----------
    names : ndarray of str
    coef, std_err, p_value : ndarray
    statistic : ndarray
        `coef / std_err`, which follows `distribution`: `"t"` or `"z"`.
    conf_int : ndarray of shape (n_terms, 2)
        The interval that has the confidence `level`.
    odds_ratio, odds_ratio_conf_int : ndarray
        Their exponentials, for a logistic model. None for a linear one.
    log_likelihood, aic : float
    n_obs : float
        The sum of the weights.
    df_resid : float
        `n_obs` less the number of coefficients that the data determine.
    collinear : list of str
        The terms that the data do not determine.
    notes : list of str
        Why each missing figure was withheld.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.1, 0.9, 2.2, 2.8]
    >>> fastlr.LinearRegression().fit(X, y).summary(X, y).std_err.round(3)
    array([0.169, 0.091])
    """

    loss: str
    cov: str
    level: float
    distribution: str
    names: Array
    coef: Array
    std_err: Array
    statistic: Array
    p_value: Array
    conf_int: Array
    log_likelihood: float
    aic: float
    n_obs: float
    df_resid: float
    collinear: list[str]
    notes: list[str]

    @property
    def odds_ratio(self) -> Array | None:
        return self._as_odds(self.coef)

    @property
    def odds_ratio_conf_int(self) -> Array | None:
        return self._as_odds(self.conf_int)

    @np.errstate(over="ignore")
    def _as_odds(self, log_odds: Array) -> Array | None:
        return np.exp(log_odds) if self.loss == "logistic" else None

    def _columns(self) -> dict[str, Array]:
        columns = {
            "coef": self.coef,
            "std_err": self.std_err,
            self.distribution: self.statistic,
            "p_value": self.p_value,
            "ci_low": self.conf_int[:, 0],
            "ci_high": self.conf_int[:, 1],
        }
        odds, interval = self.odds_ratio, self.odds_ratio_conf_int
        if odds is not None and interval is not None:
            columns |= {"odds_ratio": odds, "or_low": interval[:, 0], "or_high": interval[:, 1]}
        return columns

    def to_frame(self) -> Any:
        """Return the whole table as a pandas data frame, with the names as its index.

        Returns
        -------
        pandas.DataFrame
            A row for each term.
        """
        import pandas as pd

        return pd.DataFrame(self._columns(), index=pd.Index(self.names, name="term"))

    def __repr__(self) -> str:
        cells, notes = self._display()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        head, *body = (
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
            for name, *figures in cells
        )
        paragraphs = [textwrap.fill(note, TEXT_WIDTH) for note in notes]
        table = "\n".join([head, "-" * len(head), *body])
        return "\n\n".join(["\n".join(self._heading()), table, *paragraphs])

    def _repr_html_(self) -> str:
        (head, *body), notes = self._display()

        def tagged(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in body)
        # These classes keep notebooks from reading a name with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{tagged("div", self._heading())}'
            f"<table><thead><tr>{tagged('th', head)}</tr></thead><tbody>{rows}</tbody></table>"
            f"{tagged('p', notes)}</div>"
        )

    def _heading(self) -> list[str]:
        kind = "Logistic" if self.loss == "logistic" else "Linear"
        fit = f"Log-likelihood {self.log_likelihood:,.2f}"
        lines = [
            f"{kind} regression on {self.n_obs:,.10g} observations",
            fit if np.isnan(self.aic) else f"{fit}, AIC {self.aic:,.2f}",
        ]
        if not np.isnan(self.std_err).all():
            errors = "Robust (HC0)" if self.cov == "robust" else "Model-based"
            lines.append(f"{errors} standard errors, {100 * self.level:g}% confidence intervals")
        return lines

    def _display(self) -> tuple[list[list[str]], list[str]]:
        """Return the cells worth showing, headings first, and the notes to go under them."""
        columns = {k: v for k, v in self._columns().items() if not np.isnan(v).all()}
        if "or_low" in columns:  # one interval is enough for the width of a terminal
            del columns["ci_low"], columns["ci_high"]
        rows, notes = np.arange(len(self.coef)), self.notes
        if len(rows) > MAX_ROWS:
            key = self.distribution if self.distribution in columns else "coef"
            rows = np.argsort(-np.abs(columns[key]), kind="stable")[:MAX_ROWS]
            rows = rows[self.coef[rows] != 0]
            shown = (
                f"Showing the {len(rows)} of {len(self.coef):,} terms with the largest |{key}|; "
                f"{np.count_nonzero(self.coef):,} are not zero. to_frame() has them all."
            )
            notes = [shown, *notes]
        body = [
            [printable(self.names[row]), *(_figure(k, v[row]) for k, v in columns.items())]
            for row in rows
        ]
        return [["", *columns], *body], notes


def printable(name: str) -> str:
    """Return a name on one short line, with control characters spelled out."""
    text = name if name.isprintable() else repr(name)[1:-1]
    half = MAX_NAME // 2
    return text if len(text) <= MAX_NAME else f"{text[: half - 1]}...{text[2 - half :]}"


def _figure(column: str, value: float) -> str:
    if np.isnan(value):
        return "-"
    if column == "p_value":
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    if column in ("t", "z") and abs(value) < 1e4:
        return f"{value:.2f}"
    return f"{value:#.4g}".rstrip(".") if value else "0"
