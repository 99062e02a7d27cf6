import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlr
from fastlr.estimators import stored
from tests.estimators.stored_models import FOLDER, FRAME_MODELS, MODELS, fit_to_rows, outputs
from tests.reference import make_data


@pytest.mark.parametrize("stem", MODELS)
def test_stored_model_predicts_as_when_it_was_saved(stem):
    path = FOLDER / f"{stem}.pickle"
    assert path.exists(), "run python -m tests.estimators.stored_models"
    model, X, expected = pickle.loads(path.read_bytes())
    assert type(model) is getattr(fastlr, MODELS[stem][0])
    for method, values in expected.items():
        assert_allclose(getattr(model, method)(X), values, rtol=1e-10, atol=1e-12)
    assert set(model.get_params()) == set(type(model)().get_params())


@pytest.mark.parametrize("stem", MODELS)
def test_pickle_names_only_the_public_class_and_numpy(stem):
    name, parameters = MODELS[stem]
    model = getattr(fastlr, name)(**parameters).fit(*make_data())
    saved = pickle.dumps(model, protocol=3)
    names = {arg for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    assert {found for found in names if not found.startswith("numpy")} == {f"fastlr {name}"}
    assert b"_sklearn_version" not in saved


@pytest.mark.parametrize("stem", FRAME_MODELS)
def test_stored_encoding_reads_rows_as_when_it_was_saved(stem):
    model, rows, expected = pickle.loads((FOLDER / f"{stem}.pickle").read_bytes())
    assert_allclose(outputs(model, rows), expected, rtol=1e-10, atol=1e-12)
    assert_allclose(outputs(model, rows[:5]), expected[:5], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("stem", FRAME_MODELS)
def test_pickled_encoding_names_no_private_class(stem):
    model, _ = fit_to_rows(stem)
    saved = pickle.dumps(model, protocol=3)
    names = {arg for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    others = {found for found in names if not found.startswith("numpy")}
    assert others == {f"fastlr {type(model).__name__}"}


def test_newer_format_is_refused(monkeypatch):
    model = fastlr.Ridge().fit(np.eye(3), [1, 2, 3])
    with monkeypatch.context() as patch:
        patch.setattr(stored, "PICKLE_FORMAT", stored.PICKLE_FORMAT + 1)
        saved = pickle.dumps(model)
    with pytest.raises(ValueError, match="newer fastlr"):
        pickle.loads(saved)


def test_search_of_format_1_keeps_its_paths():
    model, _, _ = pickle.loads((FOLDER / "LogisticRegressionCV.pickle").read_bytes())
    assert model.store_paths
    assert model.coefs_paths_.shape == (5, 1, 10, 3, 5)
