"""The store of compiled kernels. A kernel made anew knows only the disk, as in a new process."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import numba
import numpy as np
import pytest

import fastlr
from fastlr.runtime import cache
from fastlr.runtime.jit import inline, kernel
from tests.embedding.processes import COUNT_KERNELS, run


@inline
def _read(values, at):
    return values[at]


def pick(values, at):
    return _read(values, at)


def compiles(dtype=float):
    """Run a new kernel, check its result, and return whether it had to be compiled."""
    fresh = kernel(pick)
    assert fresh(np.arange(5, dtype=dtype), 3) == 3
    return bool(fresh.stats.cache_misses)


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path])
    return tmp_path


@pytest.fixture
def unwritable(tmp_path):
    """A folder that not even the superuser can make."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "folder"


def test_each_signature_is_compiled_once(folder):
    assert [compiles(dtype) for dtype in (float, int, float, int)] == [True, True, False, False]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-99] + bytes([b[-99] ^ 1]) + b[-98:]],
    ids=["empty", "truncated", "one bit"],
)
def test_damaged_file_is_replaced(folder, damage):
    compiles()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_concurrent_writers_leave_one_whole_file(folder):
    contents = [bytes([k]) * 50_000 * (k + 1) for k in range(4)]
    cache.store("kernel", contents[0])

    def write_and_read(content):
        cache.store("kernel", content)
        try:
            return (folder / "kernel").read_bytes() in contents
        except PermissionError:  # Windows, during another's rename; the cache takes it as a miss
            return True

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(write_and_read, contents * 25))
    assert [path.name for path in folder.iterdir()] == ["kernel"]


def test_nowhere_to_write(monkeypatch, unwritable):
    monkeypatch.setattr(cache, "folders", lambda: [unwritable])
    assert [compiles(), compiles()] == [True, True]
    with pytest.raises(OSError, match="Set NUMBA_CACHE_DIR"):
        fastlr.precompile()


def test_second_folder_serves_when_the_first_cannot(monkeypatch, unwritable, tmp_path):
    monkeypatch.setattr(cache, "folders", lambda: [unwritable, tmp_path])
    assert [compiles(), compiles()] == [True, False]


def test_bounds_checks_reach_helpers_and_intrinsics_past_a_warm_cache(monkeypatch, tmp_path):
    script = """
        import numpy as np, pytest
        from fastlr.runtime.jit import add_four, kernel
        from tests.embedding.test_cache import pick
        values = np.zeros(9)[:5]
        pytest.raises(IndexError, kernel(pick), values, 5)
        pytest.raises(IndexError, kernel(lambda a: add_four(a, 2, 1.0, a, 0)), values)
        print("caught")
    """
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "fastlr"])
    compiles()
    assert run(script, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path) == "caught"


def test_upgrade_of_another_file_is_not_run_stale(tmp_path):
    package = tmp_path / "fastlr"
    shutil.copytree(cache.PACKAGE, package, ignore=shutil.ignore_patterns("*.kernel"))
    (package / "outer.py").write_text(
        "from fastlr.inner import version\nfrom fastlr.runtime.jit import kernel\n"
        "@kernel\ndef answer(): return version()"
    )
    for number in "1", "22":
        (package / "inner.py").write_text(
            f"from fastlr.runtime.jit import inline\n@inline\ndef version(): return {number}"
        )
        script = "from fastlr.outer import answer; print(answer())"
        assert run(script, root=tmp_path, NUMBA_CACHE_DIR="") == number
        assert len(list(package.glob("__pycache__/*.kernel"))) == 1


def test_upgrade_of_a_zip_file_is_not_run_stale(tmp_path):
    archive = tmp_path / "fastlr.zip"
    for number in "1", "22":
        with ZipFile(archive, "w") as zipped:
            for file in cache.PACKAGE.rglob("*.py"):
                zipped.write(file, file.relative_to(cache.PACKAGE.parent))
            zipped.writestr(
                "fastlr/extra.py",
                f"from fastlr.runtime.jit import kernel\n@kernel\ndef answer(): return {number}",
            )
        script = """
            from fastlr.extra import answer, kernel
            for fresh in answer, kernel(answer.py_func):
                print(fresh(), len(fresh.stats.cache_hits))
        """
        output = run(script, root=tmp_path, PYTHONPATH=archive, NUMBA_CACHE_DIR=tmp_path)
        assert output.split() == [number, "0", number, "1"]


@pytest.mark.parametrize(
    ("setting", "value", "matters"),
    [
        ("OPT", type(numba.config.OPT)(0), True),
        ("LOOP_VECTORIZE", not numba.config.LOOP_VECTORIZE, True),
        ("SLP_VECTORIZE", not numba.config.SLP_VECTORIZE, True),
        ("DEBUGINFO_DEFAULT", not numba.config.DEBUGINFO_DEFAULT, True),
        ("NUMBA_DEFAULT_NUM_THREADS", 999, False),
    ],
)
def test_kernels_compiled_under_other_settings_are_kept_apart(folder, setting, value, matters):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, setting, value)
        compiles()
    assert compiles() == matters


LARGE = np.ones(200_000)  # Numba compiles in the address of so large an array, not a copy.


def pick_global(at):
    return LARGE[at]


def test_kernel_that_holds_an_address_is_not_stored(folder):
    assert kernel(pick_global)(3) == 1
    assert not any(folder.iterdir())


def test_second_process_compiles_nothing_and_gives_the_same_bits():
    script = """
        import fastlr
        from tests.reference import make_data
        fits = [fastlr.solve(*make_data(), l1=l1) for l1 in (0, 1)]
        print([fit.coef.tolist() for fit in fits], bool(compiled + loaded))
        print(compiled)
    """
    first, second = (run(COUNT_KERNELS, script).splitlines() for _ in range(2))
    assert second == [first[0], "[]"]
    assert second[0].endswith("True")


def test_precompile_covers_default_fits_and_predictions():
    script = """
        import numpy as np, scipy.sparse as sp, fastlr
        folder = fastlr.precompile(
            formats=["csr"], dtypes=["float64"], index_dtypes=["int32"], losses=["logistic"]
        )
        assert any(folder.glob("*.kernel"))
        compiled.clear(), loaded.clear()
        rng = np.random.default_rng(1)
        for n, p, length in (50, 5, 4), (30, 10**5, 9), (3000, 2000, 20), (70_000, 50, 3):
            rows, columns = np.repeat(range(n), length), p * rng.random(n * length) ** 3
            X = sp.csr_array((rng.random(n * length), (np.int32(rows), np.int32(columns))), (n, p))
            y = X @ rng.normal(size=p) + rng.normal(size=n) > 0
            for l1_ratio in 0, 0.5, 1:
                model = fastlr.LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
                model.predict_proba(X), model.predict(X[:2])
        X = sp.csr_array(rng.normal(size=(300, 4)))
        for options in {"C": np.inf}, {"C": 1e9}, {"tol": 1e-14}:
            fastlr.LogisticRegression(**options).fit(X, rng.random(300) < 0.5)
        X = sp.eye_array(300_000, format="csr") / 2
        fastlr.LogisticRegression().fit(X, np.arange(300_000) % 2)
        print(compiled + loaded)
    """
    assert run(COUNT_KERNELS, script) == "[]"
