"""Pictures of a path, a cross-validation and a fit's convergence.

Each function draws on `ax`, or on a new figure, and returns the axes. They need matplotlib.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.multifit.cv import mean_and_error
from fastlr.multifit.path import Path
from fastlr.runtime.docstrings import documented
from fastlr.runtime.text import printable
from fastlr.runtime.types import EPSILON
from fastlr.validation.values import check_integer

MAX_LINES = 1000  # more than this make a solid band
MAX_NAME = 40  # characters; a longer name would crowd out the axes
MAX_MARKERS = 30  # more than this hide their line

_AXES = """
ax : matplotlib Axes
    Where to draw. None makes a new figure.
"""


@documented(_AXES)
def path(path: Path, feature_names: Any = None, *, n_labels: int = 10, ax: Any = None) -> Any:
    """Draw the coefficients against the strength, and name the `n_labels` most prominent.

    At most 1,000 are drawn. The legend stands to the right of the axes.

    Parameters
    ----------
    path : Path
        The result of `fastlr.path`.
    feature_names : list of str
        None takes the path's own, or else x0, x1 and so on.
    n_labels : int
        How many coefficients to colour and name.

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
    sizes = np.abs(entries.data)
    # Each point shares one vote by size, so that early coefficients count beside late large ones.
    votes = np.bincount(lines, sizes / np.bincount(points, sizes)[points])
    shown = np.argsort(-votes, kind="stable")[: max(MAX_LINES, n_labels)]
    table = sp.csc_array((entries.data, (points, lines)), shape=(len(path), len(used)))
    order = np.argsort(path.strengths)
    x, curves = path.strengths[order], table[:, shown].toarray()[order]

    ax = _axes(ax)
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.plot(x, curves[:, n_labels:], color="0.75", linewidth=0.5, zorder=1)
    labels = []
    for c, j in zip(*np.divmod(used[shown[:n_labels]], n_features), strict=True):
        name = f"x{j}" if names is None else printable(str(names[j]), MAX_NAME)
        labels.append(name + f" (class {c})" * (width > 1))
    _legend(ax, ax.plot(x, curves[:, :n_labels]), labels, loc="upper left", bbox_to_anchor=(1, 1))
    _log_axis(ax, x, "Penalty strength", falling=True)
    ax.set_ylabel("Coefficient")
    if len(shown) < len(used):
        ax.set_title(f"{len(shown):,} of {len(used):,} coefficients", loc="right", size="small")
    return ax


@documented(_AXES)
def cv(model: Any, *, ax: Any = None) -> Any:
    """Draw a fitted CV estimator's mean held-out score, its standard error and the choice.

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
    chosen = getattr(model, f"{name}_")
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
        labels.append(f"l1_ratio = {ratio:g}" if len(means) > 1 else "Mean and standard error")
    handles.append(ax.axvline(chosen, color="0.2", linestyle="--", linewidth=1))
    labels.append(f"Chosen: {name} = {chosen:.3g}")
    at_choice = (grids == chosen) & (model.l1_ratios_ == model.l1_ratio_)[:, None]
    ax.plot(grids[at_choice], means[at_choice], "o", color="0.2")
    _legend(ax, handles, labels)
    _log_axis(ax, grids, name, falling=name == "alpha")
    ax.set_ylabel(f"Held-out {measure.replace('_', ' ')}")
    return ax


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


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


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
