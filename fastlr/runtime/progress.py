"""The progress bar of `verbose=1`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm.auto import tqdm


@contextmanager
def progress_bar(
    verbose: int, unit: str, total: int | None = None
) -> Iterator[Callable[[float], None]]:
    """Yield a function to call after each `unit` of work, with the current error estimate."""
    if not verbose:
        yield lambda error: None
        return

    class Bar(tqdm):
        monitor_interval = 0  # Otherwise tqdm starts a thread that outlives the fit.

    with Bar(desc="fastlr", total=total, unit=unit) as bar:

        def advance(error: float) -> None:
            bar.set_postfix_str(f"error {error:.1e}", refresh=False)
            bar.update()

        yield advance
