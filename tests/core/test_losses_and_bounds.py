"""The promise for the Poisson and hinge losses and for bounds, judged in 120 digits."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.objective.fastmath import exp_clamped, exp_remainder, log_positive
from fastlr.solvers.registry import SOLVERS
from tests.core.dirty import KINDS, PENALTIES, draw_bounds, draw_dirty
from tests.exact import DIGITS, Exact, exact, localcontext
from tests.reference import make_data

LOSSES = ["poisson", "squared_hinge", "hinge"]
ALL_LOSSES = ["logistic", "softmax", "squared", *LOSSES]


def assert_bounded(problem, fits):
    for fit, error in zip(fits, Exact(**problem).errors(fits), strict=True):
        assert error <= fit.error + 1e-18, fit.route
        assert fit.error <= 1e-6 or not fit.converged


def assert_optimal(problem, fits):
    assert [fit.status for fit in fits] == ["converged"] * len(fits)
    assert_bounded(problem, fits)


def named_fits(problem, solvers, **options):
    """Return the fits of those solvers that take the problem."""
    fits = []
    for solver in solvers:
        try:
            fits.append(fastlr.solve(**problem, solver=solver, **options))
        except ValueError as refusal:
            assert "For this problem use" in str(refusal)  # noqa: PT017
    return fits


def clean(loss, **changes):
    X, y = make_data(loss, n=50, p=5, density=0.7)
    return {"X": X, "y": y, "loss": loss} | changes


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("k", range(len(KINDS)))
def test_no_route_understates_its_error(k, loss):
    problem = draw_dirty(list(KINDS)[k], loss, PENALTIES[(k + LOSSES.index(loss)) % 5], seed=0)
    solvers = ["auto", "dual-cd", "augmented-lagrangian"] if loss == "hinge" else list(SOLVERS)
    step = 2 if loss == "hinge" else 4
    fits = named_fits(problem, solvers[k % step :: step], max_iter=25)
    assert_bounded(problem, [fastlr.solve(**problem), *fits])


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_no_route_understates_its_error_within_bounds(seed):
    k, loss = seed // 3, ALL_LOSSES[seed % 6]
    problem = draw_dirty(list(KINDS)[k], loss, PENALTIES[seed % 5], seed=0)
    problem |= {"bounds": draw_bounds(seed), "positive": False}
    try:
        fit = fastlr.solve(**problem)
    except ValueError as refusal:
        assert loss == "poisson"
        assert "force a huge score" in str(refusal)  # noqa: PT017
        return
    assert_bounded(problem, [fit, *named_fits(problem, list(SOLVERS)[k::5], max_iter=15)])


@pytest.mark.parametrize(("kind", "seed"), [("cells_of_a_code", 14), ("mixed_units", 19)])
def test_a_hinge_with_no_row_on_the_margin_is_not_taken_for_optimal(kind, seed):
    problem = draw_dirty(kind, "hinge", "none", seed=2)
    problem |= {"bounds": draw_bounds(seed), "positive": False}
    assert_optimal(problem, [fastlr.solve(**problem)])


def test_a_direction_that_is_flat_only_on_the_margin_is_not_taken_for_flat():
    problem = draw_dirty("powers_of_years", "hinge", "none", seed=6)
    assert_bounded(problem, [fastlr.solve(**problem)])


@pytest.mark.parametrize("loss", LOSSES)
def test_nearly_all_default_fits_converge(loss):
    fits = [fastlr.solve(**draw_dirty(k, loss, p, seed=1)) for k, p in product(KINDS, PENALTIES)]
    assert np.mean([fit.status in ("converged", "separated") for fit in fits]) > 0.85
    assert all(fit.converged for fit in fits[: len(PENALTIES)])


@pytest.mark.parametrize("loss", ["poisson", "squared_hinge"])
@pytest.mark.parametrize("penalty", [{}, {"l1": 1.0, "l2": 0.0, "bounds": draw_bounds(3)}])
def test_every_solver_that_takes_a_smooth_loss_reaches_its_optimum(loss, penalty):
    problem = clean(loss, **penalty)
    fits = named_fits(problem, [name for name in SOLVERS if name != "sgd"])
    assert len(fits) >= 10
    assert_optimal(problem, fits)


@pytest.mark.parametrize("loss", ALL_LOSSES)
@pytest.mark.parametrize("l1", [0.0, 1.0])
def test_bounds_hold_on_a_path_and_from_any_start(loss, l1):
    bounds = [0.3, -np.inf, 0.25, -0.1, 0], [np.inf, -0.2, 0.25, 0.2, np.inf]
    data = clean(loss, bounds=bounds)
    path = fastlr.path(**data, l1_ratio=l1, strengths=12, eps=0.05)
    assert path.converged
    # The grid begins where the first coefficient is about to move. The hinge's then jumps.
    if l1 and loss != "hinge":
        assert (path[0].coef == np.clip(0, *bounds)).all()
        assert (path[-1].coef != path[0].coef).any()
    problem = data | {"l1": l1 * path.strengths[-1], "l2": (1 - l1) * path.strengths[-1]}
    outside = fastlr.solve(**clean(loss))
    assert_optimal(problem, [path[-1], fastlr.solve(**problem, start=outside)])


@pytest.mark.parametrize("loss", LOSSES)
def test_the_default_grid_begins_as_the_first_coefficient_enters(loss):
    path = fastlr.path(**clean(loss), strengths=8, eps=0.1)
    assert path.converged
    assert_allclose(path[0].coef, 0, atol=1e-6)
    assert path[-1].coef.any()
    assert_optimal(clean(loss, l1=path.strengths[-1], l2=0.0), [path[-1]])


@pytest.mark.parametrize("loss", ["logistic", "squared", "poisson"])
def test_bounds_are_in_the_units_of_X_when_standardizing(loss):
    problem = clean(loss, bounds=draw_bounds(1))
    X = problem["X"] = problem["X"].toarray() * [1, 3, 0.01, 2, 5]
    fit = fastlr.solve(**problem, l1=0.5, standardize=True)
    assert_optimal(problem | {"l1": 0.5 * X.std(axis=0), "l2": X.var(axis=0)}, [fit])


@pytest.mark.parametrize("penalty", [{}, {"l1": 1.0, "l2": 0.0}, {"l2": 0.0}])
def test_an_empty_column_keeps_to_its_bounds_and_pays_its_penalty(penalty):
    problem = clean("logistic", **penalty)
    X, narrow = problem["X"], fastlr.solve(**problem)
    wide = fastlr.prepare(sp.hstack([sp.csr_array((50, 5000)), X], format="csr"))
    assert wide.n_columns < 10
    lower, upper = np.full(5005, -np.inf), np.full(5005, np.inf)
    lower[7], upper[9] = 2, -3
    fit = fastlr.solve(**problem | {"X": wide}, bounds=(lower, upper))
    assert fit.converged
    assert_array_equal(fit.coef[:5000], np.clip(0, lower, upper)[:5000])
    paid = 5 * penalty.get("l1", 0) + 6.5 * penalty.get("l2", 1)
    assert_allclose(fit.objective, narrow.objective + paid, rtol=1e-6)
    assert fastlr.path(wide, problem["y"], strengths=3, bounds=(lower, upper))[2].coef[9] == -3


@pytest.mark.parametrize("l2", [1e-2, 1e-9])
def test_a_hard_margin_on_wide_unscaled_data(l2):
    rng = np.random.default_rng(0)
    X, y = 1e3 * rng.random((8, 12)), np.arange(8) % 2.0
    problem = {"X": X, "y": y, "loss": "hinge", "l2": l2}
    assert_optimal(problem, [fastlr.solve(**problem)])


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        ("poisson", {"solver": "saga"}, "bounded curvature. For this problem use one of 'auto', "),
        ("hinge", {"solver": "lbfgs"}, "kink. For this problem use one of 'auto', 'dual-cd'."),
        ("hinge", {"solver": "dual-cd", "l1": 1}, "L1.*For this problem use one of 'auto'."),
        ("logistic", {"solver": "augmented-lagrangian"}, "is for the hinge loss"),
        ("logistic", {"solver": "sgd", "bounds": (0, 1)}, "no other bounds.*'cd'"),
        ("logistic", {"solver": "lbfgs", "bounds": (0, 1)}, "bounds.*'cd'"),
        ("hinge", {"y": np.arange(50) % 2 * 2 - 1}, "only 0 and 1, not -1"),
        ("poisson", {"y": -np.ones(50)}, "counts or rates of at least 0"),
        ("poisson", {"offset": np.full(50, 365), "intercept": False}, "logarithm of the exposure"),
        ("logistic", {"bounds": 0}, "must be a pair"),
        ("logistic", {"bounds": [(0, 1)] * 5}, "must be a pair"),
        ("logistic", {"bounds": ([0, 1], None)}, r"bounds\[0\] has shape \(2,\), but X has 5"),
        ("logistic", {"bounds": (None, np.nan)}, r"bounds\[1\] contains NaN"),
        ("logistic", {"bounds": (np.inf, None)}, r"bounds\[0\] contains NaN or inf"),
        ("logistic", {"bounds": (0, [1, 1, -1, 1, 1])}, "no value for column 2"),
        ("logistic", {"bounds": (None, -1), "positive": True}, "positive=True leave no value"),
        ("logistic", {"bounds": ({"age": 0}, None)}, "X has no column names"),
    ],
)
def test_refusals_name_their_cause(loss, options, message):
    with pytest.raises(ValueError, match=message):
        fastlr.solve(**clean(loss, **options))


def test_polynomials_match_the_true_functions():
    rng = np.random.default_rng(0)
    sizes, scores, small = (
        10 ** rng.uniform(-90, 90, 50),
        rng.uniform(-400, 300, 50),
        rng.random(50),
    )
    small = (small - 0.5) * 10.0 ** -rng.integers(9, size=50)
    with localcontext(DIGITS):
        logs = [float(x.ln()) for x in exact(sizes)]
        remainders = [float(x.exp() - 1 - x) for x in exact(small)]
    assert_allclose([log_positive(x) for x in sizes], logs, rtol=1e-15)
    assert_allclose([exp_remainder(x) for x in small], remainders, rtol=1e-15)
    assert_allclose([exp_clamped(x) for x in scores], np.exp(scores), rtol=1e-13)
