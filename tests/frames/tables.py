"""One table in each library's types, and its encoding by scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.preprocessing import OneHotEncoder

CITIES = ["Zürich", "東京", "nan", "", "None", None]
PLANS = ["pro", "basic", "free"]
TEXT = "city", "plan"


def columns(n=120, seed=0, cities=CITIES):
    rng = np.random.default_rng(seed)
    return {
        "city": rng.choice(np.array(cities, object), n).tolist(),
        "age": rng.normal(size=n).tolist(),
        "plan": rng.choice(PLANS, n).tolist(),
        "member": (rng.random(n) < 0.5).tolist(),
    }


def target(n=120):
    return np.random.default_rng(9).integers(0, 2, n)


def records(data):
    return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]


def _pandas(dtype):
    return lambda data: pd.DataFrame(data).astype(dict.fromkeys(TEXT, dtype))


def _polars(dtype):
    return lambda data: pl.DataFrame(data).cast(dict.fromkeys(TEXT, dtype))


def _on_arrow(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def _arrow_dictionaries(data):
    """Each chunk has a dictionary of its own."""
    table = pa.table(data)
    chunks = [
        pa.table({name: pa.array(part[name].to_pylist(), table[name].type) for name in data})
        for part in (table[:2], table[2:])
    ]
    encoded = [
        pa.table({name: c[name].dictionary_encode() if name in TEXT else c[name] for name in data})
        for c in chunks
    ]
    return pa.concat_tables(encoded)


# These put the levels in sorted order.
SORTED = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas categories": _pandas("category"),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas on Arrow": lambda data: _on_arrow(pa.table(data)),
    "polars": pl.DataFrame,
    "polars categories": _polars(pl.Categorical),
    "Arrow": pa.table,
    "Arrow chunks": lambda data: pa.concat_tables([pa.table(data)[:2], pa.table(data)[2:]]),
    "Arrow batch": pa.record_batch,
    "dicts": records,
}
LIBRARIES = SORTED | {
    "polars enums": _polars(pl.Enum([*filter(None, CITIES), "", "Oslo", *PLANS])),
    "Arrow dictionaries": _arrow_dictionaries,
    "pandas on Arrow dictionaries": lambda data: _on_arrow(_arrow_dictionaries(data)),
}


def one_hot(fitted, data, **options):
    """Return `data` with scikit-learn's indicators of the levels in `fitted`."""
    parts = []
    for name in data:
        known, new = (np.array(each[name], object)[:, None] for each in (fitted, data))
        if name in TEXT:
            encoder = OneHotEncoder(sparse_output=False, **options or {"handle_unknown": "ignore"})
            new = encoder.fit(known).transform(new)
        parts.append(new.astype(float))
    return np.hstack(parts)
