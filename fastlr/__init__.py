"""Fast logistic and linear regression for sparse data."""

# scikit-learn and joblib are imported on first use, which may be after the main thread has ended.
# They need these two modules, which can no longer be imported by then.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastlr.api import prepare, solve
from fastlr.inference.summary import Summary
from fastlr.multifit.path import Path, path
from fastlr.precompile import precompile
from fastlr.results import Fit, Progress
from fastlr.validation.prepared import Prepared

if TYPE_CHECKING:
    from fastlr import plot
    from fastlr.estimators.cv_linear import ElasticNetCV, LassoCV
    from fastlr.estimators.cv_logistic import LogisticRegressionCV
    from fastlr.estimators.encoder import FrameEncoder
    from fastlr.estimators.export import to_sklearn
    from fastlr.estimators.lasso import ElasticNet, Lasso
    from fastlr.estimators.linear import LinearRegression, Ridge
    from fastlr.estimators.logistic import LogisticRegression
    from fastlr.estimators.poisson import PoissonRegressor
    from fastlr.estimators.sgd import SGDClassifier, SGDRegressor
    from fastlr.estimators.svm import LinearSVC

__version__ = "0.2.0.dev0"
__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Fit",
    "FrameEncoder",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Path",
    "PoissonRegressor",
    "Prepared",
    "Progress",
    "Ridge",
    "SGDClassifier",
    "SGDRegressor",
    "Summary",
    "path",
    "plot",
    "precompile",
    "prepare",
    "solve",
    "to_sklearn",
]

# These are imported on first use, so that `import fastlr` does not import scikit-learn.
_ESTIMATOR_MODULES = {
    "ElasticNet": "lasso",
    "ElasticNetCV": "cv_linear",
    "FrameEncoder": "encoder",
    "Lasso": "lasso",
    "LassoCV": "cv_linear",
    "LinearRegression": "linear",
    "LinearSVC": "svm",
    "LogisticRegression": "logistic",
    "LogisticRegressionCV": "cv_logistic",
    "PoissonRegressor": "poisson",
    "Ridge": "linear",
    "SGDClassifier": "sgd",
    "SGDRegressor": "sgd",
    "to_sklearn": "export",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("fastlr.plot")
    if name not in _ESTIMATOR_MODULES:
        raise AttributeError(f"module 'fastlr' has no attribute {name!r}")
    module = import_module(f"fastlr.estimators.{_ESTIMATOR_MODULES[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return __all__
