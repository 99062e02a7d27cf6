"""Logistic regression, with its penalty chosen by cross-validation."""

import copy
import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import get_scorer

from fastlr.api import prepare
from fastlr.estimators.base import describe_features
from fastlr.estimators.cv_base import (
    CrossValidated,
    Trials,
    apply_scoring,
    check_ratios,
    final_attributes,
    training_weights,
)
from fastlr.estimators.labels import check_labels, encode, row_weights
from fastlr.estimators.logistic import LogisticClassifier, LogisticRegression
from fastlr.estimators.solving import fitted_attributes, unless_deprecated
from fastlr.multifit.cv import Fold, choose
from fastlr.multifit.path import check_grid
from fastlr.multifit.solution import PackedFit, stack
from fastlr.runtime import memory
from fastlr.runtime.types import Array
from fastlr.validation.values import (
    SMALLEST,
    as_floats,
    check_choice,
    check_flag,
    check_number,
    check_offset,
    check_weights,
)

# These scores infer the classes from y, and fail if one is missing.
_NEED_EVERY_CLASS = ("neg_brier_score", "d2_brier_score", "d2_log_loss_score", "top_k_accuracy")


class LogisticRegressionCV(LogisticClassifier, CrossValidated):
    """`fastlr.LogisticRegression`, with `C` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    Cs : int or array
        The values to try, or how many to space evenly in their logarithm from 1e-4 to 1e4.
    alphas : int or array
        `1 / Cs`, as scikit-learn spells it from 1.10. Set one or the other.
    l1_ratios : list of floats
        The values to try, from 0, for L2, to 1, for L1.
    cv : int, splitter, or list of (train, test) pairs, optional
        A number of folds, 5 by default, means `StratifiedKFold`; or `StratifiedGroupKFold` if
        `fit` is given groups.
    rule : {"min", "1se"}
        Take the best mean score, or the strongest penalty within a standard error of it.
    scoring : str or callable, optional
        As in scikit-learn. The default is minus the log loss.
    refit : bool
        Fit the choice to all rows. Otherwise average the folds' own best models.
    penalty : {"l1", "l2", "elasticnet"}, optional
        The older way to choose the penalty.
    class_weight, fit_intercept, solver, tol, max_iter, standardize, penalty_factor, positive
        See `fastlr.LogisticRegression`.
    selection, n_jobs, random_state, verbose, dual, intercept_scaling
        See `fastlr.LogisticRegression`.
    use_legacy_attributes : False
        scikit-learn's. Only its newer shapes are offered.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The choice.
    Cs_, alphas_, l1_ratios_ : ndarray
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, n_scores, n_features + 1)
        The intercept comes last, if there is one. Kept sparse, and built when it is read.
    converged_, error_
        Over the last fit and every fit to a fold.
    classes_, coef_, intercept_, multi_class_, solver_, history_
        Of the last fit, to all rows.
    """

    __module__ = "fastlr"
    multi_class = "multinomial"
    _plain = LogisticRegression
    _loss_scoring = "neg_log_loss"
    _paths: tuple[Any, ...]  # from `_pack_paths`
    scores_: Array

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = 10,
        l1_ratios: Any = (0.0,),
        cv: Any = None,
        rule: str = "min",
        scoring: Any = None,
        refit: bool = True,
        penalty: str = "deprecated",
        class_weight: Any = None,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        selection: str = "random",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        dual: bool = False,
        intercept_scaling: float = 1,
        use_legacy_attributes: Any = False,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.rule = rule
        self.scoring = scoring
        self.refit = refit
        self.penalty = penalty
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.selection = selection
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.use_legacy_attributes = use_legacy_attributes

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose the penalty, then fit to all rows. `groups` goes to the splitter."""
        options, Cs, ratios = self._options(), self._Cs(), self._ratios()
        A = prepare(X)
        n_rows, features = A.shape[0], describe_features(X, A.shape[1])
        named, places = encode(y, n_rows)
        y = named[places]
        classes, codes, _ = check_labels(y, n_rows, sample_weight, self.class_weight)
        weights = check_weights(sample_weight, n_rows) * np.isin(named, classes)[places]
        width = 1 if len(classes) == 2 else len(classes)
        if width > 1 and self.solver == "liblinear":
            raise ValueError("The 'liblinear' solver does not support multiclass classification.")
        offset = None if offset is None else check_offset(offset, n_rows, width)
        study = self._study(
            A, codes, "softmax" if width > 1 else "logistic", offset, options=options
        )
        splits = self._splits(X, y, groups)
        strengths = np.tile(1 / Cs, (len(ratios), 1))
        # Named scores get class numbers, so that the second class is the positive one.
        labels = np.arange(len(classes)) if isinstance(self.scoring, str) else classes

        def make_fold(f: int) -> Fold:
            train, test = splits[f]
            fitted = row_weights(named, places, training_weights(train, weights), self.class_weight)
            return Fold(np.asarray(fitted), 1.0, test, weights[test])

        def held_out(f: int) -> tuple[Array, Array, Array | None]:
            test = splits[f][1]
            test = test[weights[test] > 0]
            missing = np.setdiff1d(np.arange(len(classes)), codes[test])
            if len(missing) and self.scoring in _NEED_EVERY_CLASS:  # add them, without weight
                padded = np.append(test, test[0] + 0 * missing)
                return (
                    padded,
                    np.append(codes[test], missing),
                    np.append(weights[test], 0 * missing),
                )
            return test, labels[codes[test]], None if sample_weight is None else weights[test]

        def plain(r: int, k: int) -> Any:
            penalty = {"C": float(Cs[k]), "l1_ratio": float(ratios[r]), "penalty": "deprecated"}
            return self._plain_estimator(options, **penalty)

        def candidate(r: int, k: int, coef: Array, intercept: Any) -> Any:
            return plain(r, k)._commit(classes_=labels, coef_=coef, intercept_=np.ravel(intercept))

        usable = [
            weights[test].any() and np.count_nonzero(np.bincount(codes[train], weights[train])) > 1
            for train, test in splits
        ]
        scorer = self._scorer(X, offset, held_out, candidate)
        trials = self._search(study, make_fold, usable, (ratios, strengths), scorer, options)
        paths = _pack_paths(trials, usable, A.shape[1], options.intercept)
        choice = choose(trials.scores, strengths, self.rule)
        if self.refit:
            model = plain(*choice).fit(A, y, sample_weight, offset)
        else:
            scores = trials.scores[usable]
            picks = {
                f: choice if self.rule == "1se" else choose(scores[[f]], strengths, "min")
                for f in range(len(scores))
                if not np.isnan(scores[f]).all()
            }
            fits = [trials.fits[np.ravel_multi_index((f, *picks[f]), scores.shape)] for f in picks]
            rs, ks = np.transpose(list(picks.values()))
            model = plain(*choice).set_params(C=Cs[ks].mean(), l1_ratio=ratios[rs].mean())
            model._commit(classes_=classes, **_average(fits, A.shape[1]))
        return self._commit(
            **final_attributes(model, trials.fits) | features | {"n_iter_": trials.n_iter},
            C_=float(model.C),
            l1_ratio_=float(model.l1_ratio),
            alpha_=1 / float(model.C),
            Cs_=Cs,
            alphas_=1 / Cs,
            l1_ratios_=ratios,
            scores_=trials.scores,
            _paths=paths,
        )

    @property
    def coefs_paths_(self) -> Array:
        self._require_fitted()
        parts, n_features, intercepts, usable = self._paths
        shape = *self.scores_.shape, -1, n_features + (intercepts is not None)
        n_rows = len(parts[2]) - 1
        memory.require(2 * n_rows * shape[-1], "coefs_paths_, as an array,")
        table = sp.csr_array(parts, shape=(n_rows, shape[-1])).toarray()
        if intercepts is not None:
            table[:, -1] = intercepts
        table = table.reshape(usable.sum(), *shape[1:])
        if usable.all():
            return table
        filled = np.full((len(usable), *table.shape[1:]), np.nan)
        filled[usable] = table
        return filled

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the score that `scoring` names, or the accuracy if it names none."""
        name = "accuracy" if self.scoring in (None, "warn") else self.scoring
        model = self
        if isinstance(name, str) and self._coef_table().shape[0] == 1 and name != "accuracy":
            model = copy.copy(self)
            model.classes_, y = np.arange(2), (np.ravel(y) == self.classes_[1]).astype(int)
        return apply_scoring(get_scorer(name), model, X, y, sample_weight, offset)

    def _options(self) -> Any:
        check_flag(self.refit, "refit")
        if self.use_legacy_attributes not in (False, "warn", "deprecated"):
            raise ValueError("use_legacy_attributes must be False: only the newer shapes exist.")
        return super()._options()

    def _Cs(self) -> Array:
        Cs = unless_deprecated(self.Cs, 10)
        if not np.array_equal(self.alphas, 10):
            if not np.array_equal(Cs, 10):
                raise ValueError("Set either alphas or Cs, not both.")
            alphas = check_grid(self.alphas, "alphas")
            with np.errstate(divide="ignore"):
                Cs = alphas if isinstance(alphas, int) else 1 / alphas
        if np.ndim(Cs) == 1 and len(Cs):  # unlike a strength, a C may be infinite
            return np.array([check_number(C, "Cs", SMALLEST, np.inf) for C in as_floats(Cs, "Cs")])
        return np.logspace(-4, 4, int(check_grid(Cs, "Cs")))

    def _ratios(self) -> Array:
        given = self.l1_ratios
        names = "l1", "l2", "elasticnet", "deprecated"
        penalty = check_choice(self.penalty, "penalty", names)
        unset = given is None or (isinstance(given, str) and given == "warn")
        if unset and penalty == "elasticnet":
            raise ValueError("l1_ratios must be specified when penalty is elasticnet.")
        ratios = check_ratios(0.0 if unset else given, "l1_ratios")
        if penalty not in ("l1", "l2"):
            return ratios
        if ratios.tolist() not in ([0], [penalty == "l1"]):
            warnings.warn(f"penalty={penalty!r} overrules l1_ratios={given}.", stacklevel=3)
        return np.array([float(penalty == "l1")])


def _pack_paths(trials: Trials, usable: list[Any], n_features: int, intercept: bool) -> Any:
    """Return what `coefs_paths_` is built from, as arrays and plain values that pickle safely."""
    coef = stack(trials.fits, n_features)
    intercepts = np.ravel([fit.rest.intercept for fit in trials.fits]) if intercept else None
    return (coef.data, coef.indices, coef.indptr), n_features, intercepts, np.array(usable)


def _average(fits: list[PackedFit], n_features: int) -> dict[str, Any]:
    """Return the attributes of the mean of these fits."""
    coef: Any = sum(stack([fit], n_features) for fit in fits) / len(fits)
    attributes = fitted_attributes([fit.rest for fit in fits])
    return attributes | {
        "coef_": coef.toarray(order="F"),
        "intercept_": attributes["intercept_"].reshape(len(fits), -1).mean(axis=0),
        "multi_class_": "binary" if coef.shape[0] == 1 else "multinomial",
    }
