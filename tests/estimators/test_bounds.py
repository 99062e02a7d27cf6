"""`bounds` on the estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.base import clone, is_classifier

import fastlr
from tests.reference import make_data

LOWER, UPPER = np.array([0.1, -np.inf, -0.05, -np.inf]), np.array([np.inf, -0.1, 0.05, np.inf])
MODELS = [
    fastlr.LogisticRegression(),
    fastlr.LogisticRegressionCV(Cs=4, cv=3),
    fastlr.LinearSVC(),
    fastlr.LinearSVC(loss="hinge"),
    fastlr.PoissonRegressor(alpha=0.01),
    fastlr.LinearRegression(),
    fastlr.Ridge(),
    fastlr.Lasso(0.01),
    fastlr.ElasticNet(0.01),
    fastlr.LassoCV(alphas=4, cv=3),
    fastlr.ElasticNetCV(alphas=4, cv=3),
]


def data_for(model):
    X, y = make_data("logistic" if is_classifier(model) else "poisson", p=4)
    return X.toarray(), y


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_names_arrays_and_positive_say_the_same(model):
    X, y = data_for(model)

    def coef(X, **options):
        fitted = clone(model).set_params(**options).fit(X, y)
        assert fitted.converged_
        return fitted.coef_

    by_array = coef(X, bounds=(LOWER, UPPER))
    assert_array_equal(by_array, np.clip(by_array, LOWER, UPPER))
    names = {"c": -0.05, "a": 0.1, "d": None}, pd.Series({"c": 0.05, "b": -0.1})
    assert_allclose(coef(pd.DataFrame(X, columns=list("abcd")), bounds=names), by_array, atol=1e-6)
    assert_array_equal(coef(X, bounds=(0, None)), coef(X, positive=True))


def test_several_targets_match_bounded_least_squares():
    X, y = data_for(fastlr.Ridge())
    Y = np.column_stack([y, -y])
    model = fastlr.LinearRegression(bounds=(LOWER, UPPER), fit_intercept=False).fit(X, Y)
    expected = [lsq_linear(X, target, (LOWER, UPPER), "bvls").x for target in Y.T]
    assert_allclose(model.coef_, expected, atol=1e-9)


def test_a_categorical_columns_bound_holds_for_each_level():
    X, y = data_for(fastlr.PoissonRegressor())
    frame = pd.DataFrame({"region": np.array(list("nsew"))[np.arange(120) % 4], "age": X[:, 0]})
    model = fastlr.PoissonRegressor(bounds=({"region": 0.5}, None)).fit(frame, y)
    is_level = np.array([name != "age" for name in model.feature_names_])
    assert model.converged_
    assert model.coef_[is_level].min() == 0.5
    with pytest.raises(ValueError, match="not columns of X: 'agee'"):
        model.set_params(bounds=({"agee": 0}, None)).fit(frame, y)
