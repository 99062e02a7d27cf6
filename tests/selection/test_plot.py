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


def test_path_names_a_strong_feature_in_large_units(ax):
    X = np.random.default_rng(0).normal(size=(100, 12))
    y = X @ np.append(np.ones(11), 5)
    X[:, -1] *= 1e5
    path = fastlr.path(X, y, "squared", strengths=8, standardize=True)
    fastlr.plot.path(path, n_labels=1, standardize=True, ax=ax)
    assert legend(ax) == ["x11"]
    assert ax.lines[-1].get_ydata()[0] == pytest.approx(path[-1].coef[-1] * X[:, -1].std())


@pytest.mark.parametrize("ratios", [True, False])
def test_coefficients_with_their_intervals(ax, ratios):
    X, y = make_data(p=3)
    names = [r"$\broken{$", "b", "c"]
    summary = fastlr.LogisticRegression(C=np.inf).fit(X, y).summary(X, y, feature_names=names)
    assert fastlr.plot.coefficients(summary, ratios=ratios, ax=ax) is ax
    scale = np.exp if ratios else np.asarray
    assert [label.get_text() for label in ax.get_yticklabels()] == names
    assert_allclose(ax.lines[1].get_xdata(), scale(summary.coef[1:]))
    assert_allclose(
        np.array(ax.collections[0].get_segments())[:, :, 0], scale(summary.conf_int[1:])
    )
    assert ax.get_xlabel().startswith("Odds ratio for y = 1" if ratios else "Coefficient")


def test_coefficients_of_a_penalised_model_have_no_intervals(ax):
    X, y = make_data(p=60)
    fastlr.plot.coefficients(fastlr.Ridge().fit(X, y).summary(X, y, max_rows=5), ax=ax)
    assert ax.get_xlabel() == "Coefficient"
    assert "of 60 terms" in ax.get_title("right")


def test_path_without_coefficients(ax):
    fastlr.plot.path(fastlr.path(*make_data(), strengths=[1e4, 1e3]), ax=ax)
    assert len(ax.lines) == 1


def test_cv_shows_the_error_its_band_and_the_choice(ax):
    model = fastlr.LassoCV(alphas=6, rule="1se").fit(*make_data("squared"))
    assert fastlr.plot.cv(model, ax=ax) is ax
    curve, _, best, _, choice = ax.lines
    means, errors = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / 5**0.5
    assert_allclose(curve.get_ydata(), means[::-1])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        max(means + errors)
    )
    assert_array_equal(choice.get_xdata(), [model.alpha_])
    assert_array_equal(best.get_xdata(), [model.alphas_[means.argmin()]])
    assert legend(ax)[-1] == f"1-SE: alpha = {model.alpha_:.3g} (chosen)"


def test_cv_counts_the_features_in_use(ax):
    X, y = make_data("squared")
    rows = np.arange(len(y))
    model = fastlr.LassoCV(alphas=[10, 0.1, 1e-3, 1e-5], cv=[(rows[:80], rows[80:])]).fit(X, y)
    [top] = fastlr.plot.cv(model, ax=ax).child_axes
    assert len(top.get_xticks()) == 4
    for alpha, label in zip(top.get_xticks(), top.get_xticklabels(), strict=True):
        assert int(label.get_text()) == np.count_nonzero(
            fastlr.Lasso(alpha).fit(X[:80], y[:80]).coef_
        )


def test_cv_has_a_curve_for_each_ratio(ax):
    model = fastlr.LogisticRegressionCV(Cs=[0.1, 1, np.inf], l1_ratios=[0, 1], scoring="roc_auc")
    fastlr.plot.cv(model.fit(*make_data()), ax=ax)
    assert legend(ax)[:2] == [
        f"l1_ratio = {r}" + " (best)" * int(r == model.l1_ratio_) for r in (0, 1)
    ]
    assert ax.get_ylabel() == "Held-out roc auc"


def test_convergence_of_fits_and_estimators(ax):
    fit = fastlr.solve(*make_data(), solver="saga")
    model = fastlr.LogisticRegression(multi_class="ovr").fit(*make_data("softmax"))
    assert fastlr.plot.convergence([fit, model], ax=ax) is ax
    assert legend(ax) == ["saga", model.solver_]
    assert len(ax.lines) == 4
    assert_array_equal(ax.lines[0].get_ydata(), fit.history)


@pytest.mark.parametrize("name", ["path", "cv", "coefficients", "convergence"])
def test_wrong_argument_is_explained(name):
    with pytest.raises(TypeError, match=f"plot.{name} needs"):
        getattr(fastlr.plot, name)(fastlr.LassoCV())
