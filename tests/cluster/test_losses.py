"""The squared hinge, Poisson regression and bounds on a cluster."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastlr
from tests.cluster.local import local_client
from tests.estimators.test_bounds import LOWER, UPPER, data_for


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_client(n_workers=1, processes=False) as client:
        yield client


@pytest.mark.parametrize("bounds", [None, (LOWER, UPPER)])
@pytest.mark.parametrize("model", [fastlr.LinearSVC(), fastlr.PoissonRegressor(alpha=0.01)])
def test_dask_gives_the_same_model(model, bounds):
    X, y = data_for(model)
    offset = np.linspace(-1, 1, len(y))
    blocks, targets, offsets = (da.from_array(each, chunks=50) for each in (X, y, offset))
    model = clone(model).set_params(bounds=bounds, tol=1e-10)
    local, spread = clone(model).fit(X, y, offset=offset), model.fit(blocks, targets, None, offsets)
    assert spread.converged_
    assert_allclose(spread.coef_, local.coef_, atol=1e-4)
    assert_allclose(spread.predict(blocks, offsets).compute(), spread.predict(X, offset))
    assert_allclose(spread.score(blocks, targets, None, offsets), spread.score(X, y, None, offset))


def test_the_hinge_refuses_dask():
    X, y = data_for(fastlr.LinearSVC())
    with pytest.raises(ValueError, match="The squared hinge can"):
        fastlr.LinearSVC(loss="hinge").fit(da.from_array(X, chunks=50), y)
