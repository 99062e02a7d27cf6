"""Runs a script in a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).absolute().parents[2]

# For a script: `compiled` and `loaded` gather the names of kernels, by where they came from.
COUNT_KERNELS = """
from fastlr.runtime.cache import KernelCache
compiled, loaded, load = [], [], KernelCache.load_overload
def count(self, signature, context):
    result = load(self, signature, context)
    (loaded if result else compiled).append(f"{self._name}{signature}")
    return result
KernelCache.load_overload = count
"""


def run(*pieces, root=ROOT, **environment):
    """Return what the script prints. It imports the fastlr under `root`, and must end cleanly."""
    script = "\n".join(map(dedent, pieces))
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    command = [sys.executable, "-c", script]
    result = subprocess.run(
        command, cwd=root, env=environment, capture_output=True, text=True, timeout=600
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()
