"""What the SGD estimators share: their parameters, `fit`, `partial_fit` and the state between."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlr.estimators.base import describe_features
from fastlr.estimators.sgd_parameters import SGDParameters
from fastlr.estimators.summarizing import Summarized
from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import multiply
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.state import State
from fastlr.solvers.sgd.training import (
    TRUSTED_ROWS,
    Stopping,
    first_state,
    learn_batch,
    learn_epochs,
)
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.matrix import check_matrix
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import (
    as_floats,
    check_finite,
    check_flag,
    check_integer,
    check_offset,
    check_seed,
    densified,
)


class SGDModel(SGDParameters, Summarized):
    _state: State

    @lazy
    def coef_(self) -> Array:
        """Read off the state on demand, so that a batch need not pay for the model's width."""
        if not hasattr(self, "_state"):
            raise AttributeError("coef_ exists once the model is fitted.")
        return self._as_coef(self._state.table())

    def _as_coef(self, table: Array) -> Array:
        return table[:-1].T

    def _held_out_rows(self, y: Array, fraction: float, seed: int) -> Array:
        raise NotImplementedError

    def _held_out_score(self, y: Array, scores: Array, weights: Array) -> float:
        raise NotImplementedError

    def _check_rows(self, X: Any, continuing: bool = False) -> tuple[Layout, dict[str, Any]]:
        """Return X by rows, and the attributes that describe its features."""
        if is_dask(X):
            refuse_dask()
        if isinstance(X, Prepared):
            raise TypeError("The SGD estimators take X itself, not the result of prepare(X).")
        if continuing := continuing and self._is_fitted():
            self._check_names(X)
        layout = check_matrix(X)
        if continuing:
            self._check_width(layout.n_columns)
        if continuing and hasattr(self, "n_features_in_"):
            names = "n_features_in_", "feature_names_in_"
            return layout, {name: getattr(self, name) for name in names if hasattr(self, name)}
        return layout, describe_features(X, layout.n_columns)

    def _check_batch(self, X: Any) -> tuple[Layout, dict[str, Any]]:
        self._check_stopping()
        if self._check_validation_fraction():
            raise ValueError("early_stopping should be False with partial_fit.")
        return self._check_rows(X, continuing=True)

    def _fit(self, samples: Samples, loss: Loss, inits: tuple[Any, Any], **known: Any) -> Self:
        shape = loss.width(), samples.X.n_columns
        recipe, stopping = self._check_recipe(loss, shape[1]), self._check_stopping()
        if recipe.factors:
            recipe.factors(np.arange(shape[1]))  # checks them all
        fraction, seed = self._check_validation_fraction(), check_seed(self.random_state)
        if fraction:
            samples, stopping = self._hold_out(samples, stopping, fraction, seed)
        warm = check_flag(self.warm_start, "warm_start") and self._is_fitted()
        if warm and self._coef_table().shape == shape:
            inits = self._current_unless(*inits)
        start, n_rows = _check_start(*inits, shape), len(samples.y)
        state = first_state(samples, recipe, *self._check_structure(), start, n_rows)
        verbose = check_integer(self.verbose, "verbose", 0)
        n_iter, converged = learn_epochs(
            state, samples, recipe, self._shuffling(seed), stopping, verbose
        )
        if stopping.tol is not None and not converged:
            warnings.warn(
                f"Maximum number of iterations reached: the stop rule was not met in {n_iter} "
                "epochs. Raise max_iter or tol, or set tol=None to run a fixed number of epochs.",
                ConvergenceWarning,
                stacklevel=3,
            )
        coef = self._as_coef(state.table())
        return self._adopt(state, n_iter, converged, 1.0 + n_iter * n_rows, coef_=coef, **known)

    def _partial_fit(
        self, samples: Samples, loss: Loss, inits: tuple[Any, Any], **known: Any
    ) -> Self:
        shape = loss.width(), samples.X.n_columns
        recipe, structure = self._check_recipe(loss, shape[1]), self._check_structure()
        if inits[0] is None and inits[1] is None and self._can_resume(*structure):
            state = self._state
        else:
            start = _check_start(
                *(self._current_unless(*inits) if self._is_fitted() else inits), shape
            )
            state = first_state(samples, recipe, *structure, start, TRUSTED_ROWS)
        t = getattr(self, "t_", 1.0) + len(samples.y)
        seed = self._shuffling(check_seed(self.random_state))
        learn_batch(state, samples, recipe, seed, lambda: self._adopt(state, 1, False, t, **known))
        return self

    def _adopt(self, state: State, n_iter: int, converged: bool, t: float, **known: Any) -> Self:
        return self._commit(
            _state=state,
            intercept_=state.intercept.copy(),
            n_iter_=n_iter,
            converged_=converged,
            solver_="sgd",
            t_=t,
            **known,
        )

    def _hold_out(
        self, samples: Samples, stopping: Stopping, fraction: float, seed: int
    ) -> tuple[Samples, Stopping]:
        """Take the weight off some rows, and make their score the stop rule's measure."""
        X, y, weights, offset = samples
        weighted = np.flatnonzero(weights)
        rows = weighted[self._held_out_rows(y[weighted], fraction, seed % 2**32)]
        shift = offset[rows] if len(offset) else 0.0

        def score(table: Array) -> float:
            return self._held_out_score(y[rows], multiply(X, table)[rows] + shift, weights[rows])

        training = weights.copy()
        training[rows] = 0
        return samples._replace(weights=training), stopping._replace(score=score)

    def _is_penalized(self) -> bool:
        return self.penalty is not None and self.alpha > 0

    def _is_fitted(self) -> bool:
        return hasattr(self, "_state") or hasattr(self, "coef_")

    def _current_unless(self, coef: Any, intercept: Any) -> tuple[Any, Any]:
        return (
            self.coef_ if coef is None else coef,
            getattr(self, "intercept_", None) if intercept is None else intercept,
        )

    def _can_resume(self, average: int, positive: bool) -> bool:
        """Whether the state still stands for the model, which the user may have changed."""
        if not (hasattr(self, "_state") and self._state.was_made_for(average, positive)):
            return False
        return np.array_equal(self.intercept_, self._state.intercept) and (
            self._coef_is_unread()
            or np.array_equal(densified(self._coef_table()), self._state.table()[:-1].T)
        )

    def _coef_is_unread(self) -> bool:
        """Whether only the state holds the model. Asking for `coef_` itself would compute it."""
        return "coef_" not in vars(self) and hasattr(self, "_state")

    def _check_width(self, n_features: int) -> None:
        if not (self._coef_is_unread() and n_features == self._state.n_features):
            super()._check_width(n_features)

    def _scores(self, X: Any, offset: Any = None) -> Array:
        if not self._coef_is_unread():
            return super()._scores(X, offset)
        scores = self._state.scores(self._check_rows(X, continuing=True)[0])
        scores += self.intercept_ - self._state.intercept
        return scores if offset is None else scores + check_offset(offset, *scores.shape)

    def __getstate__(self) -> dict[str, Any]:
        saved = {"_state": self._state.save()} if hasattr(self, "_state") else {}
        return super().__getstate__() | saved

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_state" in state:
            self._state = State.restore(state["_state"])


def _check_start(coef: Any, intercept: Any, shape: tuple[int, int]) -> Array | None:
    """Return a table with a row per feature and then the intercept, if either is given."""
    if coef is None and intercept is None:
        return None
    table = np.zeros((shape[1] + 1, shape[0]))
    for name, given, part in (
        ("coef_init", coef, table[:-1].T),
        ("intercept_init", intercept, table[-1:]),
    ):
        if given is None:
            continue
        values = np.atleast_2d(as_floats(densified(given), name))
        if values.shape != part.shape:
            raise ValueError(
                f"Provided {name} does not match dataset: it has shape {np.shape(given)}, for "
                f"{shape[0]} score(s) of {shape[1]} features."
            )
        check_finite(values, name)
        part[:] = values
    return table
