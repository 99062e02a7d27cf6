"""Fast logistic and linear regression for sparse data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastlr.api import prepare, solve
from fastlr.gate.prepared import Prepared
from fastlr.results import Fit, Progress

if TYPE_CHECKING:
    from fastlr.estimators.linear import ElasticNet, Lasso, LinearRegression, Ridge
    from fastlr.estimators.logistic import LogisticRegression
    from fastlr.estimators.sgd import SGDClassifier, SGDRegressor

__version__ = "0.1.0"
__all__ = [
    "ElasticNet",
    "Fit",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "Prepared",
    "Progress",
    "Ridge",
    "SGDClassifier",
    "SGDRegressor",
    "prepare",
    "solve",
]

# Imported on first use, so that `import fastlr` does not import scikit-learn.
_ESTIMATOR_MODULES = {
    "ElasticNet": "linear",
    "Lasso": "linear",
    "LinearRegression": "linear",
    "LogisticRegression": "logistic",
    "Ridge": "linear",
    "SGDClassifier": "sgd",
    "SGDRegressor": "sgd",
}


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATOR_MODULES:
        raise AttributeError(f"module 'fastlr' has no attribute {name!r}")
    return getattr(import_module(f"fastlr.estimators.{_ESTIMATOR_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
