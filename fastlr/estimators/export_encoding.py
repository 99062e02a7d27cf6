"""A frame's encoding as scikit-learn's own transformers."""

from typing import Any, NoReturn

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
lazy import pandas as pd

from fastlr.frames.encoding import Encoding
from fastlr.frames.fields import CategoryField
from fastlr.frames.terms import Cross, Hashed, Indicators, MissingFlag, Number, Term

# OneHotEncoder tells None from NaN, and wants values of one kind. So missing values become the
# first marker of their column's kind, and the second stands for its rare levels.
_MARKERS: dict[str, tuple[Any, Any]] = {
    "text": ("<missing value>", "<rare level>"),
    "bytes": (b"<missing value>", b"<rare level>"),
    "numbers": (-1e308, 1e308),
}


def refuse(what: str) -> NoReturn:
    raise ValueError(
        f"scikit-learn's transformers cannot express {what}. Keep a fastlr.FrameEncoder in front, "
        "and export only the model that was fitted to its matrix."
    )


def column_transformer(encoding: Encoding) -> ColumnTransformer:
    """Return a fitted transformer that gives the same matrix. It needs pandas.

    scikit-learn's transformers are fitted to made-up columns that teach them what is known.
    """
    named = all(isinstance(label, str) for label in encoding.labels)
    steps = []
    examples: dict[Any, Any] = {}
    for k, term in enumerate(encoding.terms):
        transformer, example = _transformer(term, encoding.fields.get(term.label), pd.NA)
        examples.setdefault(term.label, example)
        if term.width:
            column = term.label if named else encoding.labels.index(term.label)
            steps.append((f"term{k}", transformer, [column]))
    n_rows = max(map(len, examples.values()))
    # A column is padded with its first value, so that the counts of the others stay as they are.
    columns = [np.pad(rows, (n_rows - len(rows), 0), "edge") for rows in examples.values()]
    # The types are stated, or pandas would choose its own for text.
    frame = pd.DataFrame({j: pd.Series(rows, dtype=rows.dtype) for j, rows in enumerate(columns)})
    if named:
        frame.columns = encoding.labels
    whole = ColumnTransformer(steps, sparse_threshold=1.0)
    whole.fit(frame)
    for k, term in enumerate(encoding.terms):
        if isinstance(term, Number) and term.fill is not None:
            scaler = whole.named_transformers_[f"term{k}"][0]
            scaler.mean_, scaler.scale_ = np.array([term.mean]), np.array([term.scale])
    return whole


def _transformer(term: Term, field: Any, any_missing: Any) -> tuple[Any, Any]:
    """Return the transformer for a term, and a column to fit it to."""
    if isinstance(term, Cross | Hashed):
        refuse("crosses" if isinstance(term, Cross) else "hash_bits")
    if isinstance(term, Indicators):
        return _one_hot(term, field, any_missing)
    as_floats = StandardScaler(with_mean=False, with_std=False)  # It turns None into NaN too.
    if isinstance(term, MissingFlag):
        return make_pipeline(as_floats, MissingIndicator(features="all")), np.zeros(1)
    if term.fill is None:
        return as_floats, np.zeros(1)
    # The scaler comes first, since the imputer takes no booleans.
    imputer = SimpleImputer(strategy="constant", fill_value=(term.fill - term.mean) / term.scale)
    return make_pipeline(StandardScaler(), imputer), np.zeros(1)


def _one_hot(term: Indicators, field: CategoryField, any_missing: Any) -> tuple[Any, Any]:
    if field.edges is not None:
        refuse(f"the bins of column {field.label!r}")
    if field.from_objects:
        refuse(f"column {field.label!r}, whose levels are objects")
    if len(field.kinds) > 1:
        refuse(f"column {field.label!r}, which mixes {' and '.join(field.kinds)}")
    missing, rare = _MARKERS[field.kinds[0] if field.kinds else "text"]
    levels = [missing if level is None else level for level in field.levels or ()]
    options: dict[str, Any] = {"handle_unknown": "error" if field.refuses_unseen else "ignore"}
    if term.has_pool:
        options = {"handle_unknown": "infrequent_if_exist", "min_frequency": 2}
    if term.has_pool and not levels:
        refuse(f"column {field.label!r}, whose levels are all rare")
    pool = [rare] * term.has_pool
    drop = "first" if term.has_reference else None
    one_hot = OneHotEncoder(categories=[np.array(levels + pool, object)], drop=drop, **options)
    imputer = SimpleImputer(missing_values=any_missing, strategy="constant", fill_value=missing)
    example = levels * 2 + pool if term.has_pool else levels[:1]
    return make_pipeline(imputer, one_hot), np.array(example, object)
