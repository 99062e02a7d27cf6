"""The fitted state of an estimator: how it is replaced, and how it is pickled."""

from typing import Any, Self

from sklearn.base import BaseEstimator

from fastlr.frames.encoding import Encoding

PICKLE_FORMAT = 2  # Raise it when older code would misread the attributes.


class StoredEstimator(BaseEstimator):
    """A public subclass sets `__module__ = "fastlr"`, so that pickles do not name its file."""

    _encoding: Encoding | None = None  # of a frame's strings and categories

    def _commit(self, **attributes: Any) -> Self:
        """Replace all fitted attributes in one step."""
        kept = {k: v for k, v in vars(self).items() if k.startswith("_") or not k.endswith("_")}
        kept.pop("_encoding", None)
        self.__dict__ = kept | attributes
        return self

    def __getstate__(self) -> dict[str, Any]:
        saved = {"_encoding": self._encoding.save()} if self._encoding else {}
        return vars(self) | saved | {"_fastlr_format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (found := state.get("_fastlr_format", PICKLE_FORMAT)) > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved by a newer fastlr, in format {found}. "
                f"This version reads formats up to {PICKLE_FORMAT}: upgrade it to load the model."
            )
        self.__dict__.update(state if found == PICKLE_FORMAT else self._migrate(state, found))
        self.__dict__.pop("_fastlr_format", None)
        if state.get("_encoding"):
            self._encoding = Encoding.restore(state["_encoding"])

    def _migrate(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        """Return a pickle's attributes, which are in an older format, in today's."""
        return state
