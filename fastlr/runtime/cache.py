"""The on-disk store of compiled kernels.

Numba's own cache watches only a function's file, so it runs stale code after an edit to a helper,
and it raises on a damaged file or a read-only disk. Here each compiled signature is one file,
replaced atomically and stamped with a digest of its content and of all the package's source.
A file with any other stamp is compiled again.
"""

import hashlib
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

PACKAGE = Path(__file__).parents[1]

# Each of Numba's settings is taken to change the compiled code, except those that match this.
# The processor's features, AVX among them, are in the key already, and may be set by hand.
_NEUTRAL_SETTINGS = re.compile("^_|THREAD|CACHE|CUDA|GDB|DUMP|WARN|COLOR|AVX|CPU_")


def _sources(folder: Traversable) -> Iterator[bytes]:
    """Yield the content of each module, from a folder or a zip file, as source or as bytecode."""
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.name == "__pycache__" or item.name.startswith("."):
            continue
        if item.is_dir():
            yield from _sources(item)
        elif item.name.endswith((".py", ".pyc")):
            yield item.read_bytes()


# This is read at import, so that an upgrade under a running process cannot stamp old code as new.
# A frozen program may show no modules at all. Its stamp is random, so it trusts no stored kernel.
SOURCE = hashlib.sha256(b"".join(_sources(files("fastlr"))) or uuid.uuid4().bytes)


@cache
def folders() -> list[Path]:
    """Return the places where kernels are kept, in order of preference."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "fastlr").absolute()]
    usual = PACKAGE / "__pycache__", Path(user_cache_dir("fastlr"))
    # For a user with no home, the second path still starts with "~".
    return [folder for folder in usual if folder.is_absolute()]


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


def _settings() -> list[tuple[str, Any]]:
    """Return those of Numba's settings that may change the compiled code, such as NUMBA_OPT."""
    return sorted(
        (name, value)
        for name, value in vars(numba.config).items()
        if name.isupper() and isinstance(value, int | str) and not _NEUTRAL_SETTINGS.search(name)
    )


class KernelCache(NullCache):
    """What a Numba dispatcher calls before and after it compiles `function`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, context: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        key = str(signature), context.codegen().magic_tuple(), _settings(), versions
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache loads the whole compiler here. Kernels need none of it to run.
        name = self._file_name(signature, context)
        for folder in folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                content = stored[SOURCE.digest_size :]
                if stored.startswith(_stamp(content)):
                    return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # This is Numba's `check_cachable`: such code holds addresses that only this process has.
        if result.library.has_dynamic_globals or not all(loop.can_cache for loop in result.lifted):
            return
        content = dumps(result._reduce())
        store(self._file_name(signature, result.target_context), _stamp(content) + content)
