"""Dask's data frames, whose rows may come in another order each time that they are computed."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, r2_score

import fastlr
from tests.cluster.local import in_blocks, local_client

FEATURES = list("abc")
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(_rng.normal(size=(600, 4)), columns=[*FEATURES, "offset"])
FRAME["id"] = _rng.permutation(600)
FRAME["weight"] = FRAME.id % 2
# Rows without weight have a wrong target, so a misplaced weight shows too.
FRAME["y"] = 2 * FRAME.a - FRAME.b + FRAME.offset + 9 * (1 - FRAME.weight)
FRAME["label"] = np.where(FRAME.a > 0, "yes", "no")

REORDERINGS = {
    "drop_duplicates": lambda frame: frame.drop_duplicates("id"),
    "set_index": lambda frame: frame.assign(key=frame.id % 7).set_index("key"),
    "disk shuffle": lambda frame: frame.shuffle("id", shuffle_method="disk"),
    "merge": lambda frame: frame.merge(frame[["id"]], on="id", broadcast=False),
    "sample": lambda frame: frame.map_partitions(lambda part: part.sample(frac=0.9)),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frame")
    with local_client(processes=False):
        dd.from_pandas(FRAME, npartitions=3).to_parquet(folder)
        yield dd.read_parquet(folder)


@pytest.mark.parametrize("name", REORDERINGS)
def test_columns_of_one_frame_stay_paired(stored, name):
    rows = REORDERINGS[name](stored)
    data = rows[FEATURES], rows.y, rows.weight, rows.offset
    model = fastlr.LinearRegression().fit(*data)
    assert_allclose(model.coef_, [2, -1, 0], atol=1e-6)
    assert model.score(*data) == pytest.approx(1)
    # This offset cancels the scores of its own row, and of no other.
    assert_allclose(model.predict(rows[FEATURES], rows.b - 2 * rows.a).compute(), 0, atol=1e-6)


def test_labels_stay_paired(stored):
    rows = REORDERINGS["sample"](stored)
    model = fastlr.LogisticRegression().fit(rows[FEATURES], rows.label)
    assert model.score(FRAME[FEATURES], FRAME.label) > 0.97
    assert model.score(rows[FEATURES], rows.label) > 0.97


SEPARATIONS = {
    "arrays": lambda rows: (rows[FEATURES].to_dask_array(), rows.y.to_dask_array()),
    "X persisted": lambda rows: (rows[FEATURES].persist(), rows.y),
    "y computed": lambda rows: (rows[FEATURES], rows.y.compute().to_numpy()),
}


@pytest.mark.parametrize("name", REORDERINGS)
@pytest.mark.parametrize("separation", SEPARATIONS)
def test_columns_that_are_computed_apart_are_refused(stored, separation, name):
    with pytest.raises(ValueError, match=r"cannot be paired.*persist\(\)"):
        fastlr.solve(*SEPARATIONS[separation](REORDERINGS[name](stored)), "squared")


def test_columns_that_were_persisted_apart_are_refused(stored):
    rows = REORDERINGS["sample"](stored)
    for y in rows.y.persist(), rows.y.compute():
        with pytest.raises(ValueError, match="indexes are in different orders"):
            fastlr.solve(rows[FEATURES].persist(), y, "squared")


@pytest.mark.parametrize("separation", SEPARATIONS)
def test_persisting_the_frame_is_the_remedy(stored, separation):
    rows = stored[stored.weight > 0].drop_duplicates("id").persist()
    X, y = SEPARATIONS[separation](rows.assign(y=rows.y - rows.offset))
    assert_allclose(fastlr.solve(X, y, "squared", l2=0).coef, [2, -1, 0], atol=1e-6)


def test_names_and_types_of_columns(stored):
    model = fastlr.Lasso(100, penalty_factor={"c": 1, "b": 1, "a": 0})
    assert np.flatnonzero(model.fit(stored[FEATURES], stored.y).coef_).tolist() == [0]
    for kind in "string", "category":
        codes = stored[FEATURES].assign(c=stored.id.astype(kind))
        with pytest.raises(ValueError, match="column 'c'"):
            model.fit(codes, stored.y)
        with pytest.raises(ValueError, match="column 'c'"):
            model.predict(codes)


def test_scores_equal_scikit_learns():
    X, weights = FRAME[FEATURES].to_numpy(), (FRAME.id % 3 * (FRAME.index >= 50)).to_numpy()
    blocks = in_blocks(X, [50, 50, 51, 300], known=False)
    targets = np.column_stack([FRAME.y + 1e6, np.full(600, 0.1)])
    for model, metric, y in [
        (fastlr.Ridge(), r2_score, FRAME.y.to_numpy()),
        (fastlr.Ridge(), r2_score, targets),
        (fastlr.LogisticRegression(), accuracy_score, np.where(FRAME.y > 4, "high", "low")),
        (fastlr.LogisticRegression(), accuracy_score, FRAME[["y", "c"]].to_numpy() > 0),
    ]:
        expected = metric(y, model.fit(X, y).predict(X), sample_weight=weights)
        for container in np.asarray, lambda values: da.from_array(values, 77):
            assert model.score(blocks, container(y), container(weights)) == pytest.approx(expected)
