"""`help()` is enough to use every public name, and its examples are true."""

import doctest
import inspect
import re
from typing import Literal, TypeAliasType, get_args, get_origin

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fastlr
from fastlr.estimators.solving import AnySolver
from fastlr.runtime.types import members
from fastlr.solvers.registry import METHODS
from fastlr.validation.options import SolverName

PUBLIC = {name: getattr(fastlr, name) for name in fastlr.__all__ if name != "plot"} | {
    f"plot.{name}": getattr(fastlr.plot, name) for name in ("path", "cv", "convergence")
}
# fastlr makes these, so their constructors are not for users.
RESULTS = {"Fit", "Path", "Prepared", "Progress", "Summary"}
METHODS_OF_OURS = {
    f"{name}.{attribute}": method
    for name, kind in PUBLIC.items()
    if inspect.isclass(kind) and kind is not fastlr.Prepared  # which is only passed around
    for attribute, method in inspect.getmembers(kind, inspect.isfunction)
    if method.__module__.startswith("fastlr") and not attribute.startswith("_")
    if not attribute.startswith("set_")
}
CALLABLES = {name: PUBLIC[name] for name in PUBLIC if name not in RESULTS} | METHODS_OF_OURS


def section(target, title):
    pattern = rf"^{title}\n-+\n(.*?)(?=^\w+\n-{{3,}}$|\Z)"
    found = re.search(pattern, inspect.getdoc(target) or "", re.DOTALL | re.MULTILINE)
    return found[1] if found else ""


def entries(target, title):
    """Return each entry's type and description, by its name."""
    found = re.findall(r"^(\w+) : (.+)\n((?:    .+\n?)+)", section(target, title), re.MULTILINE)
    return {name: (kind, text) for name, kind, text in found}


def literals(annotation):
    if isinstance(annotation, TypeAliasType):
        return literals(annotation.__value__)
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return set().union(*map(literals, get_args(annotation)))


@pytest.mark.parametrize("name", CALLABLES)
def test_every_parameter_has_an_entry_with_its_default_and_choices(name):
    target = CALLABLES[name]
    signature, described = inspect.signature(target), entries(target, "Parameters")
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    assert list(described) == [each.name for each in parameters]
    for each in parameters:
        kind, text = described[each.name]
        if each.default is not each.empty:
            assert kind.endswith(f", default={each.default!r}")
        choices = {choice for choice in literals(each.annotation) if isinstance(choice, str)}
        assert all(f'"{choice}"' in kind + text for choice in choices - {"deprecated"})
        if kind.startswith("{"):
            assert set(re.findall(r'"(.+?)"', kind)) <= choices, f"{each.name} needs a Literal"
    if inspect.isfunction(target) and signature.return_annotation is not None:
        assert section(target, "Returns")


@pytest.mark.parametrize("name", [name for name in PUBLIC if hasattr(PUBLIC[name], "fit")])
def test_every_fitted_attribute_has_an_entry(name):
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = PUBLIC[name]().fit(X, np.arange(40) % 2)
    fitted = {key for key in vars(model) if key.endswith("_") and not key.startswith("_")}
    assert fitted <= set(entries(PUBLIC[name], "Attributes"))


@pytest.mark.parametrize("name", PUBLIC)
def test_example_is_true(name):
    plt.switch_backend("agg")
    examples, names = section(PUBLIC[name], "Examples"), {"fastlr": fastlr, "np": np}
    test = doctest.DocTestParser().get_doctest(examples, names, name, None, 0)
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    failed, attempted = doctest.DocTestRunner(optionflags=flags).run(test)
    plt.close("all")
    assert attempted
    assert not failed


def test_solver_names_are_those_of_the_registry():
    assert set(members(SolverName)) == set(METHODS) < set(members(AnySolver))
