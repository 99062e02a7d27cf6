"""Streams that were pickled in format 1 open, and go on to the model that they reached then."""

import pickle

import pytest
from numpy.testing import assert_allclose

from tests.sgd.stored_streams import FOLDER, STREAMS, as_matrix, feed


@pytest.mark.parametrize("name", STREAMS)
def test_a_stored_stream_goes_on_as_it_did(name):
    saved, batches, before, after = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    X = as_matrix(name, batches[-1][0])

    def scores(model):
        return getattr(model, "decision_function", model.predict)(X)

    opened = pickle.loads(saved)
    for model in pickle.loads(pickle.dumps(opened)), opened:
        assert_allclose(scores(model), before, atol=1e-9)
        assert_allclose(scores(feed(name, model, batches)), after, atol=1e-8)
