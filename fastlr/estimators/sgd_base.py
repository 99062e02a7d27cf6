"""What the SGD estimators share: their parameters, `fit`, `partial_fit` and the state between."""

import pickle
import warnings
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlr.estimators.base import describe_features
from fastlr.estimators.names import describe_encoding
from fastlr.estimators.sgd_parameters import SGDParameters
from fastlr.estimators.summarizing import Summarized
from fastlr.frames.prepared import PreparedFrame
from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import multiply
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.epoch import Config
from fastlr.solvers.sgd.schedules import TRUSTED_ROWS
from fastlr.solvers.sgd.state import State, upgrade_format_1
from fastlr.solvers.sgd.training import Stopping, first_state, learn_batch, learn_epochs
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.frames import column_labels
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


class Features(NamedTuple):
    """A checked X."""

    X: Layout
    labels: Array | None  # of its columns
    attributes: dict[str, Any]  # of the estimator, that describe the columns


class SGDModel(SGDParameters, Summarized):
    _state: State

    @cached_property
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

    def _placeholders(self, table: Array) -> Array:
        """Return which scores of a model are constants that stand for a class without weight."""
        return np.zeros(table.shape[1], bool)

    def _check_features(self, X: Any, stream: bool = False) -> Features:
        """Check X, and if it continues the `stream` of a fitted model, that its columns agree."""
        if is_dask(X):
            refuse_dask()
        if isinstance(X, Prepared):
            raise TypeError("The SGD estimators take X itself, not the result of prepare(X).")
        continuing = stream and self._is_fitted()
        if continuing and self._encoding:
            layout = check_matrix(self._encoding.transform_batch(X))
            return Features(layout, self._encoding.sources, describe_encoding(self._encoding))
        X = self._encode(X) if continuing else self._encode_for_fit(X, stream)
        if isinstance(X, PreparedFrame):
            return Features(check_matrix(X.matrix), X.column_labels, describe_encoding(X.encoding))
        layout = check_matrix(X)
        if continuing:
            self._check_width(layout.n_columns)
        if continuing and hasattr(self, "n_features_in_"):
            names = "n_features_in_", "feature_names_in_"
            attributes = {name: getattr(self, name) for name in names if hasattr(self, name)}
        else:
            attributes = describe_features(X, layout.n_columns)
        labels = attributes.get("feature_names_in_")
        return Features(layout, column_labels(X) if labels is None else labels, attributes)

    def _check_batch(self, X: Any) -> Features:
        self._check_stopping()
        if self._check_validation_fraction():
            raise ValueError("early_stopping should be False with partial_fit.")
        return self._check_features(X, stream=True)

    def _start_of_fit(self, coef: Any, intercept: Any, shape: tuple[int, int]) -> Array | None:
        warm = check_flag(self.warm_start, "warm_start") and self._is_fitted()
        if warm and self._coef_table().shape == shape:
            coef, intercept = self._current_unless(coef, intercept)
        return _check_start(coef, intercept, shape)

    def _train(
        self, features: Features, samples: Samples, loss: Loss, start: Array | None
    ) -> dict[str, Any]:
        """Run the epochs of `fit`, and return the fitted attributes."""
        config = self._check_config(loss, samples.X.n_columns, features.labels)
        if config.factors_of:
            config.factors_of(np.arange(samples.X.n_columns))  # This checks them all.
        stopping = self._check_stopping()
        seed = check_seed(self.random_state)
        verbose = check_integer(self.verbose, "verbose", 0)
        n_rows = int(np.count_nonzero(samples.weights))
        if fraction := self._check_validation_fraction():
            samples, stopping = self._hold_out(samples, stopping, fraction, seed)
        state = self._first_state(samples, config, start, n_rows)
        n_iter, converged = learn_epochs(
            state, samples, config, self._shuffle_seed(seed), stopping, verbose
        )
        if stopping.tol is not None and not converged:
            warnings.warn(
                f"Maximum number of iterations reached: the stop rule was not met in {n_iter} "
                "epochs. Raise max_iter or tol, or set tol=None to run a fixed number of epochs.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return {
            "_state": state,
            "coef_": self._as_coef(state.table()),
            "intercept_": state.intercept.copy(),
            **describe_run(features, samples, n_iter, converged, 1.0 + n_iter * n_rows),
        }

    def _partial_fit(
        self,
        features: Features,
        samples: Samples,
        loss: Loss,
        inits: tuple[Any, Any],
        **known: Any,
    ) -> Self:
        shape = loss.width(), samples.X.n_columns
        config = self._check_config(loss, shape[1], features.labels)
        n_rows = int(np.count_nonzero(samples.weights))
        continuing = self._is_fitted() and inits[0] is None and inits[1] is None
        if continuing and not n_rows:
            return self
        # A model that has met only batches without weight has learnt nothing to resume.
        untrained = hasattr(self, "_state") and not self._state.totals.n_batches
        if continuing and not untrained and self._can_resume(config):
            state = self._state
        else:
            inits = self._current_unless(*inits) if self._is_fitted() else inits
            start = _check_start(*inits, shape)
            if untrained and start is not None and not start.any():
                start = None
            state = self._first_state(samples, config, start, TRUSTED_ROWS)

        known |= describe_run(features, samples, 1, False, getattr(self, "t_", 1.0) + n_rows)
        known["requires_offset_"] &= n_rows > 0
        known["requires_offset_"] |= getattr(self, "requires_offset_", False)

        def commit() -> None:
            self._commit(_state=state, intercept_=state.intercept.copy(), **known)

        if n_rows:
            seed = self._shuffle_seed(check_seed(self.random_state))
            learn_batch(state, samples, config, seed, commit)
        else:
            commit()
        return self

    def _first_state(
        self, samples: Samples, config: Config, start: Array | None, trusted_rows: int
    ) -> State:
        if start is not None and (placeholders := self._placeholders(start)).any():
            start[-1, placeholders] = 0
            trusted_rows = 0  # The steps must be long enough to learn a class from nothing.
        return first_state(samples, config, start, trusted_rows)

    def _hold_out(
        self, samples: Samples, stopping: Stopping, fraction: float, seed: int
    ) -> tuple[Samples, Stopping]:
        """Take the weight off some rows, and make their score the stop rule's measure."""
        X, y, weights, offset = samples
        weighted = np.flatnonzero(weights)
        rows = weighted[self._held_out_rows(y[weighted], fraction, seed % 2**32)]
        shift = offset[rows] if len(offset) else 0.0
        held_out_weights = weights[rows] / weights[rows].max()

        def score(table: Array) -> float:
            return self._held_out_score(y[rows], multiply(X, table)[rows] + shift, held_out_weights)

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

    def _can_resume(self, config: Config) -> bool:
        """Whether the state still stands for the model, which the user may have changed."""
        if not hasattr(self, "_state"):
            return False
        totals = self._state.totals
        if (totals.average, totals.positive) != (config.average, config.positive):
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
        layout = check_matrix(self._encode(X))
        self._check_width(layout.n_columns)
        scores = self._state.scores(layout)
        scores += self.intercept_ - self._state.intercept
        return scores if offset is None else scores + check_offset(offset, *scores.shape)

    def __dask_tokenize__(self) -> bytes:
        """Dask would otherwise tell dataclasses apart by their fields, and not by their fit."""
        return pickle.dumps(self)

    def __getstate__(self) -> dict[str, Any]:
        saved = {"_state": self._state.save()} if hasattr(self, "_state") else {}
        return super().__getstate__() | saved

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_state" in state:
            self._state = State.restore(vars(self)["_state"])

    def _migrate(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        state = super()._migrate(state, format)
        if format == 1 and "_state" in state:
            return state | {"_state": upgrade_format_1(state["_state"])}
        return state


def describe_run(
    features: Features, samples: Samples, n_iter: int, converged: bool, t: float
) -> dict[str, Any]:
    """Return the fitted attributes other than the model itself."""
    return features.attributes | {
        "n_iter_": n_iter,
        "converged_": converged,
        "solver_": "sgd",
        "t_": t,
        "requires_offset_": len(samples.offset) > 0,
    }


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
