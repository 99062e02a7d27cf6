"""The on-disk store of compiled kernels.

Numba's own cache watches only a function's file, so it runs stale code after an edit to a helper,
and it raises on a damaged file or a read-only disk. Here each compiled signature is one file,
replaced atomically and stamped with a digest of its content and of all the package's source.
A file with any other stamp is compiled again.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

PACKAGE = Path(__file__).parents[1]
# Read at import, so that an upgrade under a running process cannot stamp old code as new.
SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("[!.]*.py"))))


@cache
def folders() -> list[Path]:
    """Return the places where kernels are kept, in order of preference."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "fastlr").absolute()]
    usual = PACKAGE / "__pycache__", Path(user_cache_dir("fastlr"))
    return [folder for folder in usual if folder.is_absolute()]  # with no home, "~" stays "~"


def store(name: str, content: bytes) -> Path | None:
    """Write a file whole, in the first folder that takes it. Return its path, if there is one."""
    for folder in folders():
        draft = folder / f"{uuid.uuid4().hex}.draft"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            return draft.replace(folder / name)
        except OSError:
            with suppress(OSError):
                draft.unlink()
    return None


def _stamp(content: bytes) -> bytes:
    digest = SOURCE.copy()
    digest.update(content)
    return digest.digest()


class KernelCache(NullCache):
    """What a Numba dispatcher calls before and after it compiles `function`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, context: Any) -> str:
        versions = sys.version, numba.__version__, np.__version__
        key = str(signature), context.codegen().magic_tuple(), numba.config.BOUNDSCHECK, versions
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache loads the whole compiler here. Kernels need none of it to run.
        name = self._file_name(signature, context)
        for folder in folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                stamp, content = stored[: SOURCE.digest_size], stored[SOURCE.digest_size :]
                if stamp == _stamp(content):
                    return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        content = dumps(result._reduce())
        store(self._file_name(signature, result.target_context), _stamp(content) + content)
