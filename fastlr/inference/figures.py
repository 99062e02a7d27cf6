"""Numbers as text, with the digits that a reader needs."""

import numpy as np

from fastlr.runtime.types import Array

MISSING = "-"
USUAL_DECIMALS, MAX_DECIMALS = 3, 10  # of a ratio near 1
LEAST_P_VALUE = 1e-300


def number(value: float) -> str:
    if np.isnan(value):
        return MISSING
    return f"{value:#.4g}".rstrip(".") if value else "0"


def fixed(value: float) -> str:
    """Format a statistic, or a figure such as the AIC, of which only differences matter."""
    return f"{value:,.2f}" if abs(value) < 1e12 else number(value)


def count(value: float) -> str:
    return f"{value:,.12g}"


def p_value(value: float) -> str:
    if value < LEAST_P_VALUE:
        return f"<{LEAST_P_VALUE:g}"
    if value < 1e-3:
        return f"{value:.1e}"
    return MISSING if np.isnan(value) else f"{value:.4f}"


def ratios(logarithms: Array) -> list[str]:
    """Format a ratio and the ends of its interval, so that they differ from 1 and each other."""
    with np.errstate(over="ignore", invalid="ignore"):
        values, excesses = np.exp(logarithms), np.expm1(logarithms)
        width = np.ptp(values)
    shared = max(_decimals(excesses[0]) + 1, _decimals(width) + 1)
    return [
        _ratio(value, excess, max(shared, _decimals(excess)))
        for value, excess in zip(values, excesses, strict=True)
    ]


def _decimals(difference: float) -> int:
    """Return the decimal place of the first digit."""
    return int(-np.floor(np.log10(abs(difference)))) if 0 < abs(difference) < 1 else 0


def _ratio(value: float, excess: float, decimals: int) -> str:
    if decimals <= USUAL_DECIMALS or not 0.1 < value < 10 or not excess:
        return number(value)
    return f"{value:.{decimals}f}" if decimals <= MAX_DECIMALS else f"1{excess:+.3g}"
