"""Single values of a column, in the one form in which they are compared, stored and hashed."""

import datetime
import math
from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from fastlr.validation.values import LARGEST

type Level = str | bytes | int | float | None  # None is the missing value.


def as_level(value: Any, label: Any) -> Level:
    """Return a plain value. Equal numbers are one level, and other objects go by their text."""
    if type(value) in (str, int, bool, bytes) or value is None:
        return value
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, complex) or not isinstance(value, Hashable):
        refuse_type(label, type(value).__name__)
    if not isinstance(equal := value == value, bool | np.bool_) or not equal:
        return None  # NaN, and the NA and NaT of pandas
    if isinstance(value, datetime.timedelta | np.generic) or hasattr(value, "strftime"):
        refuse_type(label, type(value).__name__)
    if isinstance(value, str):
        return str.__str__(value)  # A subclass may print as something other than its text.
    if isinstance(value, bool | bytes):
        return value
    if isinstance(value, Real | Decimal):
        return _as_plain_number(value)
    return str(value)


def _as_plain_number(value: Any) -> int | float:
    return int(value) if math.isfinite(value) and value == int(value) else float(value)


def as_number(value: Any, label: Any) -> float:
    """Return a value of a column of numbers, with NaN for a missing one."""
    if type(value) is float:
        return value
    level = as_level(value, label)
    if isinstance(level, str | bytes):
        refuse_change(label, "numbers", value)
    if level is None:
        return math.nan
    return float(level) if abs(level) <= LARGEST else math.inf


def kind_of(level: Level) -> str:
    if isinstance(level, str):
        return "text"
    return "bytes" if isinstance(level, bytes) else "numbers"


def refuse_type(label: Any, found: Any) -> NoReturn:
    raise ValueError(
        f"X must hold numbers, strings or categories, but column {label!r} is of type {found}. "
        "Drop it, or derive such columns from it, as a date gives a weekday or an age in days."
    )


def refuse_change(label: Any, fitted: str, value: Any) -> NoReturn:
    raise ValueError(
        f"The kind of column {label!r} has changed: it held {fitted} in the fit, and now holds "
        f"{value!r}, of type {type(value).__name__}."
    )
