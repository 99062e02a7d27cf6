import pytest

from fastlr.solvers.cd.outer import cd
from fastlr.solvers.registry import METHODS


@pytest.fixture(autouse=True)
def cd_without_its_shortcut(monkeypatch):
    """Test data is small, and `auto` already takes it through the kernel for small problems."""
    monkeypatch.setitem(METHODS, "cd", METHODS["cd"]._replace(solver=cd))
