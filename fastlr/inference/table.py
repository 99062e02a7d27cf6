"""Lays a `Summary` out, as text and as HTML."""

import html
import textwrap
from typing import Any, NamedTuple

import numpy as np

from fastlr.inference import figures
from fastlr.inference.joint import JointTest
from fastlr.inference.names import listing, shorten
from fastlr.runtime.text import printable
from fastlr.runtime.types import Array

TEXT_WIDTH = 80
_ERRORS = {"model": "Model-based", "robust": "Robust (HC0)", "cluster": "Cluster-robust"}
_STYLE = """<style>
.fastlr-summary > div:first-of-type { font-weight: bold }
.fastlr-summary table { border-collapse: collapse; margin: 0.8em 0 }
.fastlr-summary thead { border-bottom: 1px solid }
.fastlr-summary tr > * { padding: 0.15em 0.6em; text-align: right; white-space: pre }
.fastlr-summary tr > :first-child { text-align: left }
.fastlr-summary p { max-width: 48em }
</style>"""

Cells = list[list[str]]  # The first row holds the headings, and the first column the names.


class Page(NamedTuple):
    heading: list[str]
    tables: list[Cells]
    notes: list[str]


def as_text(summary: Any) -> str:
    heading, tables, notes = _page(summary)
    paragraphs = [textwrap.fill(note, TEXT_WIDTH, break_on_hyphens=False) for note in notes]
    return "\n\n".join(["\n".join(heading), *map(_text_table, tables), *paragraphs])


def _text_table(cells: Cells) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *body = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, row, widths[1:], strict=True)])
        for name, *row in cells
    )
    return "\n".join([head, "-" * len(head), *body])


def as_html(summary: Any) -> str:
    heading, tables, notes = _page(summary)
    parts = [_STYLE, _tagged("div", heading), *map(_html_table, tables), _tagged("p", notes)]
    # The last two classes keep notebooks from reading a name with dollar signs as mathematics.
    return f'<div class="fastlr-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_table(cells: Cells) -> str:
    head, *body = cells
    rows = "".join(f"<tr>{_tagged('th', row[:1])}{_tagged('td', row[1:])}</tr>" for row in body)
    return f"<table><thead><tr>{_tagged('th', head)}</tr></thead><tbody>{rows}</tbody></table>"


def _tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def columns(summary: Any) -> dict[str, Array]:
    low, high = summary.conf_int.T
    found = {
        "coef": summary.coef,
        "std_err": summary.std_err,
        summary.distribution: summary.statistic,
        "p_value": summary.p_value,
        "ci_low": low,
        "ci_high": high,
    }
    with np.errstate(over="ignore"):
        ratios = np.exp([summary.coef, low, high])
    return found | dict(zip(_ratio_names(summary), ratios, strict=False))


def _ratio_names(summary: Any) -> list[str]:
    kind = summary.ratio
    return [f"{kind}_ratio", f"{kind[0]}r_low", f"{kind[0]}r_high"] if kind else []


def shown_rows(summary: Any) -> tuple[Array, str]:
    """Return the terms to show, in their own order, and what they were chosen by if not all."""
    n_terms = len(summary.coef)
    if summary.max_rows is None or n_terms <= summary.max_rows:
        return np.arange(n_terms), ""
    key, values = summary.distribution, summary.statistic
    if np.isnan(values).all():
        key, values = "coef", summary.coef
    sizes = np.where(_is_among(summary.names, summary.separated), np.inf, np.abs(values))
    rows = np.argsort(-sizes, kind="stable")[: summary.max_rows]
    return np.sort(rows[summary.coef[rows] != 0]), key


def faults(summary: Any) -> Array:
    """Return, for each term, why its coefficient is arbitrary, or else an empty string."""
    found = np.full(len(summary.names), "", object)
    found[_is_among(summary.names, summary.collinear)] = "collinear"
    found[_is_among(summary.names, summary.separated)] = "separated"
    return found


def _is_among(names: Array, chosen: list[str]) -> Array:
    return np.fromiter(map(set(chosen).__contains__, names), bool, len(names))


def _page(summary: Any) -> Page:
    rows, key = shown_rows(summary)
    tables, notes = [_coefficients(summary, rows)], summary.notes
    if summary.reference_levels:
        notes = [f"Reference levels: {listing(summary.reference_levels)}.", *notes]
    if key:
        shown = (
            f"Showing the {len(rows)} of {len(summary.coef):,} terms with the largest |{key}|; "
            f"{np.count_nonzero(summary.coef):,} are not zero. max_rows=None shows them all, and "
            "to_frame() has them all."
        )
        notes = [shown, *notes]
    if any(not np.isnan(test.statistic) for test in summary.joint_tests.values()):
        tables.append(_joint_tests(summary.joint_tests))
    return Page([*_sample(summary), *_fit(summary), *_method(summary)], tables, notes)


def _coefficients(summary: Any, rows: Array) -> Cells:
    has_ratios = bool(summary.ratio)
    names, reasons = shorten(summary.names), faults(summary)
    head = ["coef", "std_err", summary.distribution, "p_value"]
    head += _ratio_names(summary) or ["ci_low", "ci_high"]  # One interval fills a terminal.
    body = []
    for j in rows:
        coef, interval = summary.coef[j], summary.conf_int[j]
        # The ratio of an arbitrary coefficient would read as a finding.
        logarithms = np.append(np.nan if reasons[j] else coef, interval)
        ends = figures.ratios(logarithms) if has_ratios else list(map(figures.number, interval))
        error = reasons[j] or figures.number(summary.std_err[j])
        test = figures.fixed(summary.statistic[j]), figures.p_value(summary.p_value[j])
        body.append([figures.number(coef), error, *test, *ends])
    kept = [k for k in range(len(head)) if any(row[k] != figures.MISSING for row in body)]
    labels = ["", *(names[j] for j in rows)]
    return [
        [name, *(row[k] for k in kept)] for name, row in zip(labels, [head, *body], strict=True)
    ]


def _joint_tests(tests: dict[str, JointTest]) -> Cells:
    distribution = next(iter(tests.values())).distribution
    return [["Joint test", "df", distribution, "p_value"]] + [
        [name, figures.count(test.df), figures.fixed(test.statistic), figures.p_value(test.p_value)]
        for name, test in zip(shorten(tests), tests.values(), strict=True)
    ]


def _sample(summary: Any) -> list[str]:
    lines = [f"{summary.family} regression on {figures.count(summary.n_obs)} observations"]
    if summary.weight_type:
        lines[0] += f", with {summary.weight_type} weights"
    if summary.n_events is not None:
        total = summary.n_obs if summary.n_trials is None else summary.n_trials
        events = f"{figures.count(summary.n_events)} events in {figures.count(total)}"
        lines.append(f"Odds of {event_name(summary)}: {events}")
        if summary.n_trials is not None:
            lines[-1] += " trials"
    return lines


def event_name(summary: Any) -> str:
    if summary.n_trials is not None:
        return "success"
    return f"y = {printable(repr(summary.event), TEXT_WIDTH // 2)}"


def _fit(summary: Any) -> list[str]:
    likelihood = {"log-likelihood": summary.log_likelihood, "AIC": summary.aic, "BIC": summary.bic}
    if summary.r_squared is None:
        deviances = {"deviance": summary.deviance, "null deviance": summary.null_deviance}
        spread = _labelled(deviances, figures.fixed)
    else:
        shares = {"R-squared": summary.r_squared, "adjusted": summary.adjusted_r_squared}
        residual = {"residual standard deviation": summary.residual_std}
        spread = _labelled(shares, "{:.4f}".format) + _labelled(residual, figures.number)
    lines = [", ".join(_labelled(likelihood, figures.fixed)), ", ".join(spread)]
    lines = [line[0].upper() + line[1:] for line in lines if line]
    tests = {"Likelihood-ratio": summary.lr_test}
    if summary.distribution == "t" or np.isnan(summary.lr_test.statistic):
        tests["Wald"] = summary.wald_test
    return lines + [_test(name, test) for name, test in tests.items() if test.statistic >= 0]


def _labelled(values: dict[str, float], form: Any) -> list[str]:
    return [f"{label} {form(value)}" for label, value in values.items() if not np.isnan(value)]


def _test(name: str, test: JointTest) -> str:
    freedom = " and ".join(figures.count(df) for df in (test.df, test.df_resid) if df < np.inf)
    statistic = f"{test.distribution} {figures.fixed(test.statistic)}"
    return f"{name} {statistic} on {freedom} df, p {figures.p_value(test.p_value)}"


def _method(summary: Any) -> list[str]:
    if np.isnan(summary.std_err).all():
        return []
    errors = f"{_ERRORS.get(summary.cov, f'Robust ({summary.cov})')} standard errors"
    if summary.n_clusters:
        errors += f" ({summary.n_clusters:,} clusters)"
    return [f"{errors}, {100 * summary.level:g}% confidence intervals"]
