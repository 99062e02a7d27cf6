"""Fast logistic and linear regression for sparse data."""

# scikit-learn and joblib are imported on first use, which may be after the main thread has ended.
# They need these two modules, which can no longer be imported by then.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401

from fastlr.api import prepare, solve
from fastlr.inference.summary import Summary
from fastlr.multifit.path import Path, path
from fastlr.precompile import precompile
from fastlr.results import Fit, Progress
from fastlr.validation.prepared import Prepared

# These are lazy, so that `import fastlr` does not import scikit-learn.
lazy import fastlr.plot as plot
lazy from fastlr.estimators.cv_linear import ElasticNetCV, LassoCV
lazy from fastlr.estimators.cv_logistic import LogisticRegressionCV
lazy from fastlr.estimators.encoder import FrameEncoder
lazy from fastlr.estimators.export import to_sklearn
lazy from fastlr.estimators.lasso import ElasticNet, Lasso
lazy from fastlr.estimators.linear import LinearRegression, Ridge
lazy from fastlr.estimators.logistic import LogisticRegression
lazy from fastlr.estimators.poisson import PoissonRegressor
lazy from fastlr.estimators.sgd import SGDClassifier, SGDRegressor
lazy from fastlr.estimators.svm import LinearSVC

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
