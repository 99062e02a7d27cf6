"""The manual's Python blocks and the example scripts run, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file, make_classification

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\(([^)#:]+)[)#]")


def file_name(path):
    return path.name


def run_example(script, *args, folder):
    command = [sys.executable, script, *args]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))], ids=file_name
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text("\n".join(PYTHON_BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=file_name)
def test_local_links_resolve(page):
    targets = LOCAL_LINK.findall(FENCED.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=file_name)
def test_example_runs(script, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    assert run_example(script, folder=tmp_path)


def test_quickstart_reads_a_libsvm_file(tmp_path):
    X, y = make_classification(300, n_informative=4, n_classes=3, random_state=0)
    dump_svmlight_file(X, y, str(tmp_path / "data.svm"))
    output = run_example(ROOT / "examples" / "quickstart.py", "data.svm", folder=tmp_path)
    ours, _, tight = map(float, re.findall(r"\d\.\d+ +(\d+\.\d+) +\d\.\d+", output))
    assert ours == pytest.approx(tight, rel=1e-5)
