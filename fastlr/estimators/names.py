"""The names of a frame's columns, kept and checked by scikit-learn's rules and in its words.

scikit-learn's own check misses polars frames in some of the supported versions.
"""

import warnings
from typing import Any

import numpy as np

from fastlr.frames.encoding import Encoding
from fastlr.runtime.types import Array
from fastlr.validation.frames import MAX_LISTED, column_labels
from fastlr.validation.prepared import Prepared


def column_names(X: Any) -> Array | None:
    """Return the names, if X is a frame and they are all strings."""
    names = X.column_labels if isinstance(X, Prepared) else column_labels(X)
    if names is None:
        return None
    are_strings = {issubclass(kind, str) for kind in set(map(type, names))}
    if len(are_strings) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names. "
            "Convert them, for example with X.columns = X.columns.astype(str)."
        )
    return names if True in are_strings else None


def describe_encoding(encoding: Encoding) -> dict[str, Any]:
    """Return the attributes of an estimator that reads its input by this encoding."""
    named = all(isinstance(label, str) for label in encoding.labels)
    names = {"feature_names_in_": np.array(encoding.labels, object)} if named else {}
    return {"_encoding": encoding, "n_features_in_": len(encoding.labels)} | names


def check_names(found: Array | None, fitted: Array | None, owner: str) -> None:
    """Raise if the names differ, and warn if only one side has any."""
    if found is None and fitted is None:
        return
    if fitted is None:
        message = f"X has feature names, but {owner} was fitted without feature names"
    elif found is None:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
    elif np.array_equal(found, fitted):
        return
    else:
        unseen = _listing("unseen at fit time", set(found) - set(fitted))
        missing = _listing("seen at fit time, yet now missing", set(fitted) - set(found))
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + (unseen + missing or "Feature names must be in the same order as they were in fit.\n")
        )
    warnings.warn(message, stacklevel=2)


def _listing(title: str, names: set[str]) -> str:
    shown = sorted(names)[:MAX_LISTED] + ["..."] * (len(names) > MAX_LISTED)
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
