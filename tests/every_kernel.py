"""Fails unless every kernel has been compiled: `python -m tests.every_kernel`.

Run it after the tests, with the same NUMBA_CACHE_DIR, which must have been empty before them.
"""

import pkgutil
import sys
from importlib import import_module

from numba.extending import is_jitted

import fastlr
from fastlr.runtime import cache


def kernel_names():
    modules = (
        import_module(each.name) for each in pkgutil.walk_packages(fastlr.__path__, "fastlr.")
    )
    kernels = (value for module in modules for value in vars(module).values() if is_jitted(value))
    return {f"{kernel.__module__}.{kernel.__qualname__}" for kernel in kernels}


if __name__ == "__main__":
    names = kernel_names()
    compiled = {file.name.partition("-")[0] for file in cache.folders()[0].glob("*.kernel")}
    if missed := names - compiled:
        sys.exit("No test reached these kernels:\n" + "\n".join(sorted(missed)))
    print(f"The tests reached all {len(names)} kernels.")
