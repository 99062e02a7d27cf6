import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from tests.reference import make_data


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())  # text is only parsed when it is drawn


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_path_shows_each_coefficient_under_its_own_name(ax):
    X, y = make_data(p=3)
    names = [r"$\broken{$", "_hidden", "a & b"]
    path = fastlr.path(pd.DataFrame(X.toarray(), columns=names), y, strengths=5)
    assert fastlr.plot.path(path, ax=ax) is ax
    assert sorted(legend(ax)) == sorted(names)
    for name, line in zip(legend(ax), ax.lines[1:], strict=True):
        assert_array_equal(line.get_xdata(), path.strengths[::-1])
        assert_array_equal(line.get_ydata(), path.coef.toarray()[::-1, names.index(name)])


def test_path_of_softmax_says_what_it_leaves_out(ax, monkeypatch):
    monkeypatch.setattr(fastlr.plot, "MAX_LINES", 5)
    path = fastlr.path(*make_data("softmax"), "softmax", strengths=[10, 1, 0], l1_ratio=0)
    fastlr.plot.path(path, n_labels=2, ax=ax)
    assert ax.get_title("right") == "5 of 24 coefficients"
    assert ["(class " in label for label in legend(ax)] == [True, True]


def test_path_without_coefficients(ax):
    fastlr.plot.path(fastlr.path(*make_data(), strengths=[1e4, 1e3]), ax=ax)
    assert len(ax.lines) == 1


def test_cv_shows_the_error_its_band_and_the_choice(ax):
    model = fastlr.LassoCV(alphas=6, rule="1se").fit(*make_data("squared"))
    assert fastlr.plot.cv(model, ax=ax) is ax
    curve, _, choice = ax.lines
    means, errors = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / 5**0.5
    assert_allclose(curve.get_ydata(), means[::-1])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        max(means + errors)
    )
    assert_array_equal(choice.get_xdata(), [model.alpha_])


def test_cv_has_a_curve_for_each_ratio(ax):
    model = fastlr.LogisticRegressionCV(Cs=[0.1, 1, np.inf], l1_ratios=[0, 1], scoring="roc_auc")
    fastlr.plot.cv(model.fit(*make_data()), ax=ax)
    assert legend(ax)[:2] == ["l1_ratio = 0", "l1_ratio = 1"]
    assert ax.get_ylabel() == "Held-out roc auc"


def test_convergence_of_fits_and_estimators(ax):
    fit = fastlr.solve(*make_data(), solver="saga")
    model = fastlr.LogisticRegression(multi_class="ovr").fit(*make_data("softmax"))
    assert fastlr.plot.convergence([fit, model], ax=ax) is ax
    assert legend(ax) == ["saga", model.solver_]
    assert len(ax.lines) == 4
    assert_array_equal(ax.lines[0].get_ydata(), fit.history)


@pytest.mark.parametrize("name", ["path", "cv", "convergence"])
def test_wrong_argument_is_explained(name):
    with pytest.raises(TypeError, match=f"plot.{name} needs"):
        getattr(fastlr.plot, name)(fastlr.LassoCV())
