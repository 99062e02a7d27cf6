"""Pictures of a path, a cross-validation, a summary and a fit's convergence.

Each function draws on `ax`, or on a new figure, and returns the axes. They need matplotlib.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
lazy import matplotlib.pyplot as plt
lazy from matplotlib import ticker

from fastlr.inference import table
from fastlr.inference.names import shorten
from fastlr.inference.summary import Summary
from fastlr.multifit.cv import choose, mean_and_error
from fastlr.multifit.path import Path
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import EPSILON, TINY, Array
from fastlr.validation.values import check_flag, check_integer

MAX_LINES = 1000  # more than this make a solid band
MAX_MARKERS = 30  # more than this hide their line
MAX_COUNTS = 10  # along the top of a cross-validation
ROW_HEIGHT, MARGIN_HEIGHT = 0.28, 1.1  # inches

_AXES = """
ax : matplotlib Axes
    Where to draw. None makes a new figure.
"""


@documented(_AXES)
def path(
    path: Path,
    feature_names: Any = None,
    *,
    n_labels: int = 10,
    standardize: bool = False,
    ax: Any = None,
) -> Any:
    """Draw the coefficients against the strength, and name the `n_labels` of most effect.

    An effect is a coefficient times its feature's standard deviation, so units do not matter.
    At most 1,000 are drawn. The legend stands to the right of the axes.

    Parameters
    ----------
    path : Path
        The result of `fastlr.path`.
    feature_names : list of str
        None takes the path's own, or else x0, x1 and so on.
    n_labels : int
        How many coefficients to colour and name.
    standardize : bool
        Draw the effects, which can be compared whatever the units of the features.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> ax = fastlr.plot.path(fastlr.path(X, X @ [3, 2, 1], "squared"), ["a", "b", "c"])
    """
    if not isinstance(path, Path):
        raise TypeError(f"plot.path needs the result of fastlr.path, not a {type(path).__name__}.")
    n_features = path.coef.shape[1]
    names = path.feature_names if feature_names is None else np.asarray(feature_names, object)
    if names is not None and np.shape(names) != (n_features,):
        raise ValueError(f"feature_names has shape {np.shape(names)}, for {n_features} features.")
    n_labels = check_integer(n_labels, "n_labels", 0)
    width = path.coef.shape[0] // len(path)

    entries = path.coef.tocoo()
    points, classes = np.divmod(entries.row.astype(np.int64), width)
    used, lines = np.unique(classes * n_features + entries.col, return_inverse=True)
    effects = entries.data * path.feature_scales[entries.col]
    heights = effects if check_flag(standardize, "standardize") else entries.data
    sizes = np.maximum(np.abs(effects), TINY)
    # Each point shares one vote by size, so that early coefficients count beside late large ones.
    votes = np.bincount(lines, sizes / np.bincount(points, sizes)[points])
    shown = np.argsort(-votes, kind="stable")[: max(MAX_LINES, n_labels)]
    by_line = sp.csc_array((heights, (points, lines)), shape=(len(path), len(used)))
    order = np.argsort(path.strengths)
    x, curves = path.strengths[order], by_line[:, shown].toarray()[order]

    ax = _axes(ax)
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.plot(x, curves[:, n_labels:], color="0.75", linewidth=0.5, zorder=1)
    outputs, features = np.divmod(used[shown[:n_labels]], n_features)
    labels = shorten(f"x{j}" if names is None else str(names[j]) for j in features)
    if width > 1:
        labels = [f"{label} (class {c})" for label, c in zip(labels, outputs, strict=True)]
    _legend(ax, ax.plot(x, curves[:, :n_labels]), labels, loc="upper left", bbox_to_anchor=(1, 1))
    _log_axis(ax, x, "Penalty strength", falling=True)
    ax.set_ylabel("Coefficient per standard deviation" if standardize else "Coefficient")
    if len(shown) < len(used):
        ax.set_title(f"{len(shown):,} of {len(used):,} coefficients", loc="right", size="small")
    return ax


@documented(_AXES)
def cv(model: Any, *, ax: Any = None) -> Any:
    """Draw a fitted CV estimator's mean held-out score, with its standard error.

    The best value and the 1-SE choice are marked. Along the top is the number of features in use,
    as a mean over the folds, for the `l1_ratio` that won.

    Parameters
    ----------
    model : LogisticRegressionCV, LassoCV or ElasticNetCV
        A fitted search.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> ax = fastlr.plot.cv(fastlr.LassoCV().fit(X[:, 1:], X.sum(axis=1)))
    """
    if not hasattr(model, "scores_"):
        raise TypeError("plot.cv needs a fitted LogisticRegressionCV, LassoCV or ElasticNetCV.")
    name, loss = ("C", "log loss") if hasattr(model, "Cs_") else ("alpha", "mean squared error")
    means, errors = mean_and_error(model.scores_)
    grids = np.broadcast_to(getattr(model, f"{name}s_"), means.shape)
    strengths = 1 / grids if name == "C" else grids
    places = {rule: choose(model.scores_, strengths, rule) for rule in ("min", "1se")}
    winner = places["min"][0]
    measure = model.scoring if isinstance(model.scoring, str) else "score"
    if model.scoring in (None, "warn"):
        means, measure = -means, loss
    elif measure.startswith("neg_"):
        means, measure = -means, measure.removeprefix("neg_")

    ax, handles, labels = _axes(ax), [], []
    for ratio, *columns in zip(model.l1_ratios_, grids, means, errors, strict=True):
        x, mean, error = np.array(columns)[:, np.argsort(columns[0])]
        handles += ax.plot(x, mean, marker="." if len(x) <= MAX_MARKERS else None)
        ax.fill_between(
            x, mean - error, mean + error, color=handles[-1].get_color(), alpha=0.2, lw=0
        )
        labels.append(f"l1_ratio = {ratio:g}")
    labels[winner] += " (best)" if len(labels) > 1 else ""
    for rule, title, style in ("min", "Best", "--"), ("1se", "1-SE", ":"):
        value = grids[places[rule]]
        handles.append(ax.axvline(value, color="0.2", linestyle=style, linewidth=1))
        is_chosen = rule == model.rule and getattr(model, "refit", True)
        labels.append(f"{title}: {name} = {value:.3g}" + " (chosen)" * is_chosen)
        ax.plot(value, means[places[rule]], "o", color="0.2", markersize=4)
    _legend(ax, handles, labels)
    _log_axis(ax, grids, name, falling=name == "alpha")
    ax.set_ylabel(f"Held-out {measure.replace('_', ' ')}")
    if hasattr(model, "n_nonzero_"):  # A model that was saved in format 1 lacks it.
        _count_features(ax, grids[winner], np.nanmean(model.n_nonzero_[:, winner], axis=0))
    return ax


def _count_features(ax: Any, values: Array, counts: Array) -> None:
    """Write counts along the top, at values that are far enough apart on the logarithmic axis."""
    drawn = np.flatnonzero((values > 0) & (values < np.inf))
    if not len(drawn):
        return
    positions = np.log(values[drawn])
    least_gap, ticks, last = np.ptp(positions) / MAX_COUNTS, [], -np.inf
    for k in np.argsort(positions):
        if positions[k] - last >= least_gap:
            ticks.append(drawn[k])
            last = positions[k]
    top = ax.secondary_xaxis("top")
    top.set_xticks(values[ticks], [f"{count:,.0f}" for count in counts[ticks]], size="small")
    top.set_xticks([], minor=True)
    top.set_xlabel("Features in use")


@documented(_AXES)
def coefficients(summary: Summary, *, ratios: bool = True, ax: Any = None) -> Any:
    """Draw each feature's coefficient or ratio with its confidence interval, as a forest plot.

    The terms are those of the printed table, without the intercept.

    Parameters
    ----------
    summary : Summary
        The result of a model's `summary`.
    ratios : bool
        Draw odds ratios or rate ratios, on a logarithmic axis, if the model has them.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.1, 0.9, 2.2, 2.8]
    >>> ax = fastlr.plot.coefficients(fastlr.LinearRegression().fit(X, y).summary(X, y))
    """
    if not isinstance(summary, Summary):
        kind = type(summary).__name__
        raise TypeError(f"plot.coefficients needs the result of model.summary, not a {kind}.")
    ratio = summary.ratio if check_flag(ratios, "ratios") else ""
    rows, key = table.shown_rows(summary)
    rows = rows[rows >= summary.has_intercept]
    faults, names = table.faults(summary)[rows], np.array(shorten(summary.names), object)[rows]
    values = np.column_stack([summary.coef, summary.conf_int])[rows]
    values[faults != ""] = np.nan
    with np.errstate(over="ignore"):
        centres, lows, highs = (np.exp(values) if ratio else values).T

    ax = _axes(ax, figsize=(6.4, MARGIN_HEIGHT + ROW_HEIGHT * max(len(rows), 3)))
    heights = np.arange(len(rows))
    ax.axvline(1 if ratio else 0, color="0.3", linewidth=0.6)
    (points,) = ax.plot(centres, heights, "o", markersize=4)
    ax.hlines(heights, lows, highs, color=points.get_color())
    labels = [f"{name} ({why})" if why else name for name, why in zip(names, faults, strict=True)]
    ax.set_yticks(heights, labels, parse_math=False, usetex=False)
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    measure = f"{ratio.capitalize()} ratio" if ratio else "Coefficient"
    if summary.event is not None:
        measure += f" for {table.event_name(summary)}"
    if not np.isnan(lows).all():
        measure += f", with {100 * summary.level:g}% confidence interval"
    ax.set_xlabel(measure, parse_math=False, usetex=False)
    if ratio:
        _ratio_axis(ax)
    if key:
        shown = f"The {len(rows):,} of {len(summary.coef) - summary.has_intercept:,} terms"
        ax.set_title(f"{shown} with the largest |{key}|", loc="right", size="small")
    return ax


def _ratio_axis(ax: Any) -> None:
    """Use a logarithmic scale, but with plain numbers such as 0.5, 1 and 2."""
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    rounded = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6) if decades < 0.9 else rounded)
    ax.xaxis.set_major_formatter("{x:.12g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


@documented(_AXES)
def convergence(fits: Any, *, ax: Any = None) -> Any:
    """Draw the error after each iteration.

    Parameters
    ----------
    fits : Fit or fitted estimator, or a list or dict of them
        The keys of a dict are the labels. Otherwise the solvers' names are.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]
    >>> ax = fastlr.plot.convergence([fastlr.solve(X, y, solver=s) for s in ("gd", "lbfgs")])
    """
    if isinstance(fits, Mapping):
        named = [(str(label), fit) for label, fit in fits.items()]
    else:
        several = fits if isinstance(fits, Sequence) else [fits]
        named = [(getattr(fit, "solver_", getattr(fit, "solver", "")), fit) for fit in several]
    histories: list[Any] = [
        getattr(fit, "history_", getattr(fit, "history", None)) for _, fit in named
    ]
    if any(history is None for history in histories):
        raise TypeError("plot.convergence needs a Fit, or a fitted estimator that has `history_`.")

    ax, handles = _axes(ax), []
    for history in histories:
        color = None
        for errors in history if isinstance(history, list) else [history]:
            steps, heights = np.arange(1, len(errors) + 1), np.maximum(errors, EPSILON)
            (line,) = ax.plot(steps, heights, marker="o", markersize=3, color=color)
            color = line.get_color()
        handles.append(line)
    _legend(ax, handles, [label for label, _ in named])
    ax.set(xlabel="Iteration", ylabel="Estimated relative error", yscale="log")
    ax.locator_params(axis="x", integer=True)
    return ax


def _axes(ax: Any, **figure: Any) -> Any:
    if ax is not None:
        return ax
    return plt.subplots(layout="constrained", **figure)[1]


def _log_axis(ax: Any, values: Any, label: str, falling: bool) -> None:
    """Let the penalty weaken to the right. A strength of zero needs a linear stretch."""
    positive = values[values > 0]
    if positive.size == values.size:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min() if positive.size else 1)
    ax.xaxis.set_inverted(falling)
    ax.set_xlabel(label)


def _legend(ax: Any, handles: list[Any], labels: list[str], **place: Any) -> None:
    """Show labels as they are. matplotlib would read `$` as mathematics, and hide a leading `_`."""
    if handles:
        legend = ax.legend(handles, ["?"] * len(handles), fontsize="small", **place)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False, usetex=False)
