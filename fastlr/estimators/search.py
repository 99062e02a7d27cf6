"""The search that every cross-validated estimator runs: the grid, the choice and the last fit."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastlr.estimators.base import LinearModel
from fastlr.estimators.scoring import apply_scorer, check_scoring
from fastlr.estimators.solving import solve_options, warn_of_trouble
from fastlr.estimators.splits import SplitData
from fastlr.matrix.layouts import n_entries
from fastlr.multifit import cv
from fastlr.multifit.folds import open_paths
from fastlr.multifit.path import FLOATS_PER_POINT
from fastlr.multifit.solution import PackedFit
from fastlr.runtime import memory
from fastlr.runtime.docstrings import documented
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.types import Array
from fastlr.validation.options import none_if_zero
from fastlr.validation.values import check_choice

type Rule = Literal["min", "1se"]

MAX_EXTENSIONS = 30  # decades, which is enough for L2 on columns whose scales differ by 1e15
# On separable classes the score rises for ever. But a strength that is past every column's own by
# this factor is as good as none, and beyond it rounding starts to matter.
FAR_PAST = 1e-10
KEPT_COEFFICIENTS = 2**23  # 100 MB; beyond this, starting the last fit does not repay keeping them
# With fewer entries in X the whole grid takes a moment, and its scores are too noisy to stop on.
LEAST_TO_STOP = 20_000
PROBE = 1 / 3  # decades, and so just beyond `cv.PAST_BEST`
ROUND = 0.1  # decades that the folds advance between two looks at their scores

# One fold's fit at one point of the grid. A fold that is left out has None and NaN.
_TRIAL = np.dtype(
    [("fit", object), ("loss", float), ("score", float), ("n_nonzero", float), ("n_iter", int)]
)


class CrossValidated(LinearModel):
    """A model whose penalty is chosen by its `_search_type`."""

    _search_type: ClassVar[type[Search]]

    @documented()
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose the penalty, then fit to all rows. If this raises, the model is unchanged.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The features.
        y : array of shape (n_samples,)
            The class labels, or the target.
        groups : array of shape (n_samples,)
            Goes to the splitter. Under a number of folds, each group stays in one of them.

        Returns
        -------
        self
            The fitted model.
        """
        search = self._search_type(self, X, y, sample_weight, none_if_zero(offset))
        return self._commit(**search.run(groups))


class Search(SplitData):
    """One call of `fit`. A subclass says what its targets and the values of its grid mean.

    `grid` has a row of values for each of `ratios`, and `trials` has the shape
    (n_folds, *grid.shape). A grid that was given as a count runs from strong to weak.
    """

    plain: Any  # the estimator that takes one value of the grid
    parameter: str  # the name that it has for that value
    weaker: float  # the factor on that value that weakens the penalty by a decade
    loss_scoring: str  # the name of the default score
    loss_scale = 1.0  # of that score, over minus the solver's loss

    # `check_grid` sets these.
    ratios: Array
    grid: Array
    is_count: bool
    keeps_fits = False
    stride = 1  # places of the grid in a round

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        self.rule = check_choice(estimator.rule, "rule", ("min", "1se"))
        self.options = solve_options(estimator)
        super().__init__(estimator, X, y, sample_weight, offset)
        self.check_grid()
        self.scorer = None
        if estimator.scoring not in (None, "warn", self.loss_scoring):
            classes = self.classes if self.is_stratified else None
            self.scorer = check_scoring(estimator.scoring, classes)
            self.matrix = self.check_rows()

    @abstractmethod
    def check_grid(self) -> None:
        """Set `ratios`, `grid` and `is_count`."""

    @abstractmethod
    def strengths(self, values: Array, weights: Array) -> Array:
        """Return the solver's strengths for these values of the grid, on rows of these weights."""

    @abstractmethod
    def attributes(self, model: Any) -> dict[str, Any]:
        """Return the estimator's attributes that describe the search."""

    def run(self, groups: Any) -> dict[str, Any]:
        """Return all the attributes of the fitted estimator."""
        self.splits = self.split(groups)
        self.folds = self.usable_folds()
        self.trials = self._blank(self.grid)
        if self.folds and not self._search():
            self._warn_at_edge()
        fits = [fit.rest for fit in self.trials["fit"][self.folds].ravel()]
        warn_of_trouble(fits, self.options.tol, self.features, in_folds=True)
        model = self.final_model()
        return (
            {name: value for name, value in vars(model).items() if name.endswith("_")}
            | self.features
            | self.attributes(model)
            | {
                "l1_ratio_": model.l1_ratio,
                "l1_ratios_": self.ratios,
                "scores_": self.trials["score"].copy(),
                "n_nonzero_": self.trials["n_nonzero"].copy(),
                "converged_": model.converged_ and all(fit.converged for fit in fits),
                "error_": max([model.error_, *(fit.error for fit in fits)]),
                "requires_offset_": self.task.offset is not None,
            }
        )

    def _blank(self, grid: Array) -> Array:
        n_fits = len(self.folds) * grid.size
        memory.require(FLOATS_PER_POINT * n_fits, f"Cross-validation of {n_fits:,} fits")
        blank = np.array((None, np.nan, np.nan, np.nan, 0), _TRIAL)
        return np.full((len(self.splits), *grid.shape), blank)

    def _search(self) -> bool:
        """Fill `trials`, strongest first. Return whether the best value is known to be inside."""
        is_large = n_entries(self.A.layout) >= LEAST_TO_STOP
        self.may_stop = self.is_count and is_large and not self.keeps_fits
        progress = progress_bar(self.options.verbose, "fit", len(self.folds) * self.grid.size)
        with progress as self._advance, self.open_folds() as self._fit_places:
            if self.is_count:
                return self._extend_grid()
            order = np.argsort(-self.strengths(self.grid[0], self.weights), kind="stable")
            self._fit_places(order)
            return False

    def _descend(self, done: int) -> bool:
        """Fit a count's grid from this place on. Return whether the score turned, which ends it."""
        while done < self.grid.shape[1]:
            places = np.arange(done, min(done + self._round_size(done), self.grid.shape[1]))
            self._fit_places(places)
            self._forget_losers()
            done += len(places)
            if self.may_stop and (self._ends_at(done) or self._ends_at_probe(done)):
                return True
        return False

    def _round_size(self, done: int) -> int:
        """Under L2 two strengths cost little more than one, so take both if both are likely due."""
        if self.stride > 1 or self.ratios.any() or not self.may_stop:
            return self.stride
        if done < 3:
            return 2
        earlier, latest = self._last_gains(done)
        return 2 if (2 * latest > np.maximum(earlier, 0)).all() else 1

    def _last_gains(self, done: int) -> Array:
        """Return how much the mean held-out loss fell in each of the last two steps."""
        means, _ = cv.mean_and_error(-self.trials["loss"][..., done - 3 : done])
        return np.diff(means).T

    def _ends_at(self, done: int) -> bool:
        if has_turned := self._has_turned(done):
            self.grid, self.trials = self.grid[:, :done], self.trials[..., :done]
        return has_turned

    def _ends_at_probe(self, done: int) -> bool:
        """Where the gains of a coarse L1 grid slow down, look for the turn a short step ahead.

        The next strength would cost several times as much. A probe that shows no turn is dropped,
        so it is never chosen, and only serves to start that strength.
        """
        if not (3 <= done < self.grid.shape[1] and self.ratios.any()):
            return False
        decades = np.abs(np.log10(self.grid[:, done] / self.grid[:, done - 1]))
        earlier, latest = self._last_gains(done)
        if not ((decades > 2 * PROBE) & (latest < earlier)).all():
            return False
        whole = self.grid, self.trials
        self._insert(done, self.grid[:, [done - 1]] * self.weaker**PROBE)
        self._fit_places(np.array([done]))
        if self._ends_at(done + 1):
            return True
        self.grid, self.trials = whole
        return False

    def _insert(self, at: int, values: Array) -> None:
        self.grid = np.hstack([self.grid[:, :at], values, self.grid[:, at:]])
        self.trials = np.dstack([self.trials[..., :at], self._blank(values), self.trials[..., at:]])

    @contextmanager
    def open_folds(self) -> Iterator[Callable[[Array], None]]:
        """Yield a function that records the trials at some places, given strongest first."""
        pairs = [(f, r) for r in range(len(self.ratios)) for f in self.folds]
        n_values, weakest = self.grid.shape[1], np.inf

        def fold(number: int) -> cv.Fold:
            f, r = pairs[number]
            return self.fold(f, self.ratios[r])

        def fit_places(places: Array) -> None:
            nonlocal weakest
            ahead = self.strengths(self.grid[0, places], self.weights)
            if ahead[0] > weakest:
                paths.restart()
            weakest = ahead[-1]

            def strengths(number: int, fold: cv.Fold) -> Array:
                return self.strengths(self.grid[pairs[number][1], places], fold.task.sample_weight)

            def report(number: int, k: int, fit: PackedFit, loss: float) -> None:
                self.record(*pairs[number], places[k], fit, loss)

            paths.advance(strengths, report)

        with open_paths(fold, len(pairs), n_values, self.options) as paths:
            self.stride = n_values
            if self.may_stop:
                per_decade = self._next_decade().shape[1]
                self.stride = math.ceil(per_decade * (ROUND if paths.resumes_freely else 1))
            yield fit_places

    def record(self, f: int, r: int, k: int, fit: PackedFit, loss: float) -> None:
        """Score one fold's fit, on any thread."""
        loss *= self.loss_scale
        score = -loss
        if self.scorer:
            model = self.model_at(self.grid[r, k], self.ratios[r], [fit])
            score = apply_scorer(self.scorer, model, *self.held_out(self.splits[f][1]))
        n_nonzero = fit.n_features_in_use
        n_held = self.stride if self.is_count else self.grid.shape[1]
        room = KEPT_COEFFICIENTS / (len(self.folds) * len(self.ratios) * n_held)
        if len(fit.values) > room and not self.keeps_fits:
            fit = fit.emptied()
        self.trials[f, r, k] = fit, loss, score, n_nonzero, fit.rest.n_iter
        self._advance(fit.rest.error)

    def _forget_losers(self) -> None:
        """Drop the coefficients that score below the choice so far, which cannot start a refit."""
        scores = self.trials["score"][self.folds]
        if self.keeps_fits or not np.isfinite(scores).all(axis=0).any():
            return
        means, fits = scores.mean(axis=0), self.trials["fit"]
        for r, k in np.argwhere(means < means[self.choice()]):
            for f in self.folds:
                if len(fits[f, r, k].values):
                    fits[f, r, k] = fits[f, r, k].emptied()

    def _has_turned(self, done: int) -> bool:
        """Whether no L1 ratio can gain from going on after the first `done` places."""
        trials, strengths = self.trials[..., :done], self.strengths(self.grid, self.weights)
        # A score such as accuracy wanders, so the loss must have turned as well.
        curves = trials["score"], -trials["loss"]
        for r, falling in enumerate(strengths[:, :done]):
            if not all(cv.has_clearly_turned(curve[:, r], falling) for curve in curves):
                return False
        # Columns of a smaller scale that are not yet in play could still turn it back.
        return not any(
            (self._column_strengths(r, common=True) < weakest).any()
            for r, weakest in enumerate(strengths[:, done - 1])
        )

    def _column_strengths(self, r: int, common: bool = False) -> Array:
        losses, _ = cv.mean_and_error(self.trials["loss"][:, r])
        task = self.task_for(self.ratios[r], self.weights)
        return cv.column_strengths(task, self.options, losses[~np.isnan(losses)], common)

    def _extend_grid(self) -> bool:
        """Fit the grid, and add a decade at a time to each open end. Return whether both closed."""
        factors = self._next_decade()
        has_turned = self._descend(0)
        for _ in range(MAX_EXTENSIONS):
            if not has_turned and self._is_open(-1):
                done = self.grid.shape[1]
                self._insert(done, self.grid[:, -1:] * factors)
                has_turned = self._descend(done)
            elif self._is_open(0):
                self._insert(0, self.grid[:, :1] / factors[:, ::-1])
                self._fit_places(np.arange(factors.shape[1]))
            else:
                return True
        return False

    def _next_decade(self) -> Array:
        """Return the factors that carry each row of the grid on from its weak end."""
        n_values = self.grid.shape[1]
        steps = self.grid[:, -1] / self.grid[:, max(n_values - 2, 0)]
        # A wider step than a decade could jump over the best value.
        steps = np.where(steps == 1, self.weaker, steps).clip(0.1, 10)
        count = min(round(1 / abs(np.log10(steps[0]))), n_values)
        return steps[:, None] ** np.arange(1, count + 1)

    def _is_open(self, end: int) -> bool:
        """Whether, for some L1 ratio, a better score may lie beyond this end of the grid."""
        all_means, all_errors = cv.mean_and_error(self.trials["score"])
        for r, (means, errors) in enumerate(zip(all_means, all_errors, strict=True)):
            strengths = self.strengths(self.grid[r], self.weights)
            if strengths[0] == strengths[-1]:
                return True
            if cv.has_turned(means, errors, end):
                continue
            columns = self._column_strengths(r)
            beyond = strengths[end] / columns if end else columns / strengths[end]
            # A flat score may only mark the gap between columns of very different scales.
            least = FAR_PAST if cv.is_rising(means, strengths, end) else 1
            if (beyond > least).any():
                return True
        return False

    def _warn_at_edge(self) -> None:
        scores, strengths = self.trials["score"], self.strengths(self.grid, self.weights)
        r, k = cv.choose(scores, strengths, "min")
        edges = strengths[r].min(), strengths[r].max()
        at_edge = strengths[r, k] > 0 and strengths[r, k] in edges
        if at_edge and cv.is_rising(cv.mean_and_error(scores)[0][r], strengths[r], k):
            warnings.warn(
                f"The best {self.parameter}, {self.grid[r, k]:g}, is at the edge of the grid, and "
                "the held-out score is still improving there, so a better value may lie beyond it. "
                f"Widen {self.parameter}s, or give a count, which extends itself.",
                stacklevel=4,
            )

    def choice(self, rule: str | None = None) -> tuple[int, int]:
        """Return the place in `grid` that the rule chooses. With no folds, any will do."""
        scores, strengths = self.trials["score"], self.strengths(self.grid, self.weights)
        return cv.choose(scores, strengths, rule or self.rule) if self.folds else (0, 0)

    def final_model(self) -> Any:
        """Fit the choice to all rows, starting from the mean of the folds' solutions."""
        r, k = self.choice()
        fits = [fit for fit in self.trials["fit"][self.folds, r, k] if len(fit.values)]
        model = self.model_at(self.grid[r, k], self.ratios[r], fits)
        model.warm_start = True
        return self.refit_model(model)

    def refit_model(self, model: Any) -> Any:
        return model.fit(self.A, self.y, self.sample_weight, self.task.offset)

    def model_at(self, value: float, ratio: float, fits: list[PackedFit]) -> Any:
        """Return the plain estimator with this penalty, holding the mean of `fits` if any."""
        model = self.plain()
        shared = (vars(model).keys() & vars(self.estimator).keys()) - {"penalty", "verbose"}
        model.__dict__.update({name: getattr(self.estimator, name) for name in shared})
        model.__dict__[self.parameter] = float(value)
        model.l1_ratio, model.random_state = float(ratio), self.options.seed
        return model._commit(**self.mean_of(fits)) if fits else model

    def mean_of(self, fits: list[PackedFit]) -> dict[str, Any]:
        """Return the attributes that a model needs to predict as the mean of these fits."""
        coef, intercept = cv.average(fits, self.A.shape[1])
        if self.classes is None:
            return {"coef_": coef[0], "intercept_": intercept[0]}
        return {"coef_": coef, "intercept_": intercept, "classes_": self.classes}


def check_ratios(ratios: Any, name: str) -> list[Any]:
    """Return one L1 ratio, or several, as a list whose entries are yet to be checked."""
    values = np.atleast_1d(np.asarray(ratios, object))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a number or a non-empty list of them, not {ratios!r}.")
    return list(values)
