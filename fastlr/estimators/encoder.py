"""`FrameEncoder`: the estimators' encoding of frames as a transformer, with finer control."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError

from fastlr.estimators.names import describe_encoding
from fastlr.estimators.stored import StoredEstimator
from fastlr.frames.encoding import Encoding
from fastlr.frames.fields import CategoryField
from fastlr.frames.learning import Recipe, learn
from fastlr.frames.tables import Table, as_table
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.frames import listing
from fastlr.validation.values import check_flag, check_integer
lazy from fastlr.dask.arrays import spaced_rows

MAX_HASH_BITS = 30  # The numbers' columns come after the hashed ones, and all must be below 2^31.
MAX_NAMED_BITS = 20  # A notebook asks for all the names each time that it shows an encoder.
DASK_ROWS = 200_000  # So many rows of a Dask frame give its means, scales and bins.

_ENTRIES = """
X : data frame, list of dicts, or 2-D array
    A pandas, polars, Arrow or Dask frame, or a dict for each row, or one dict alone.
y : None
    It is ignored.
"""


@documented()
class FrameEncoder(TransformerMixin, StoredEstimator, auto_wrap_output_keys=None):  # type: ignore
    """Turn a table of strings, categories and numbers into a CSR matrix.

    Each level gets an indicator. A missing value is a level, and an unseen level adds nothing.
    Numbers are standardised. A missing one becomes the mean, and if the fit met any, the column
    also gets an indicator of them.

    Parameters
    ----------
    categorical : list of column names
        Columns of numbers, such as ids, to treat as categories.
    crosses : list of tuples of column names
        Each combination of these columns' levels, or bins, gets an indicator too.
    bins : int, or mapping from column name to int
        Replace a column of numbers by indicators of at most so many quantile bins. An int is for
        every column of numbers.
    min_count : int
        A column's levels that have fewer rows share one indicator, which unseen levels then get
        too. So do the combinations of a cross.
    hash_bits : int
        Hash all levels and combinations into the first `2**hash_bits` columns, and keep no list
        of them. This serves streams and Dask frames. At most 30.
    standardize : bool
        Whether to move each column of numbers to a mean of 0 and a variance of 1.

    Attributes
    ----------
    feature_names_ : ndarray of str
        A name for each column of the matrix.
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> rows = [{"origin": "JFK", "dest": "LAX"}, {"origin": "EWR", "dest": "LAX"}]
    >>> encoder = fastlr.FrameEncoder(crosses=[("origin", "dest")]).fit(rows)
    >>> encoder.feature_names_.tolist()
    ['origin=EWR', 'origin=JFK', 'dest=LAX', 'origin=EWR & dest=LAX', 'origin=JFK & dest=LAX']
    >>> encoder.transform([{"origin": "JFK", "dest": "SFO"}]).toarray()
    array([[0., 1., 0., 0., 0.]])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        *,
        categorical: Any = (),
        crosses: Any = (),
        bins: int | Mapping[Any, int] | None = None,
        min_count: int = 1,
        hash_bits: int | None = None,
        standardize: bool = True,
    ) -> None:
        self.categorical = categorical
        self.crosses = crosses
        self.bins = bins
        self.min_count = min_count
        self.hash_bits = hash_bits
        self.standardize = standardize

    @documented(_ENTRIES)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the levels, bins, means and scales. If this raises, the encoder is unchanged.

        Returns
        -------
        self
            The fitted encoder.
        """
        return self._commit(**describe_encoding(self._learn(self._table(X))))

    @documented(_ENTRIES)
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Do as `fit` and then `transform`, but read the columns once.

        Returns
        -------
        CSR matrix of shape (n_samples, n_features), or a Dask array of them
            The encoded rows.
        """
        table = self._table(X)
        encoding = self._learn(table)
        matrix = encoding.transform(X) if is_dask(X) else encoding.matrix(table)
        self._commit(**describe_encoding(encoding))
        return matrix

    @documented(_ENTRIES)
    def transform(self, X: Any) -> Any:
        """Encode rows. Columns are found by name, and those that the fit lacked are ignored.

        With `hash_bits` and no column of numbers, this needs no fit.

        Returns
        -------
        CSR matrix of shape (n_samples, n_features), or a Dask array of them
            The encoded rows.
        """
        if self._encoding is None and self.hash_bits is not None:
            encoding = self._learn(self._table(X))
            fields = encoding.fields.values()
            if all(isinstance(field, CategoryField) and field.edges is None for field in fields):
                return encoding.transform(X)
        return self._fitted().transform(X)

    @documented()
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of the matrix.

        Parameters
        ----------
        input_features : list of str
            Names for the columns of X, if it had none of its own.

        Returns
        -------
        ndarray of str
            Such as "age", "age is missing", "origin=JFK" and "origin=JFK & dest=LAX".
        """
        encoding = self._fitted()
        if self.hash_bits is not None and self.hash_bits > MAX_NAMED_BITS:
            raise AttributeError(f"Over 2**{MAX_NAMED_BITS} hashed columns are too many to name.")
        if input_features is None:
            return encoding.names()
        if len(input_features) != len(encoding.labels):
            raise ValueError(
                "input_features should have length equal to the number of features "
                f"({len(encoding.labels)}), not {len(input_features)}."
            )
        if hasattr(self, "feature_names_in_") and list(input_features) != encoding.labels:
            raise ValueError("input_features is not equal to feature_names_in_.")
        return encoding.names(list(input_features))

    @property
    def feature_names_(self) -> Array:
        """A name for each column of the matrix."""
        return self.get_feature_names_out()

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept scikit-learn's setting. The output is sparse, and so can be no data frame."""
        if transform not in (None, "default"):
            raise ValueError(f"FrameEncoder gives a sparse matrix, and no {transform} output.")
        return self

    def _fitted(self) -> Encoding:
        if self._encoding is None:
            raise NotFittedError(
                "This FrameEncoder instance is not fitted yet. Call 'fit' first. With hash_bits, "
                "one batch is enough: it gives the means, scales and bins of the numbers."
            )
        return self._encoding

    def _table(self, X: Any) -> Table:
        """Return the rows to learn from."""
        if not is_dask(X):
            return as_table(X)
        if self.hash_bits is None:
            raise ValueError("A Dask frame needs hash_bits, as in FrameEncoder(hash_bits=20).")
        return as_table(spaced_rows(X, DASK_ROWS))

    def _learn(self, table: Table) -> Encoding:
        min_count, bits = check_integer(self.min_count, "min_count", 1), self.hash_bits
        if bits is not None:
            if (bits := check_integer(bits, "hash_bits", 1)) > MAX_HASH_BITS:
                raise ValueError(f"hash_bits must be at most {MAX_HASH_BITS}, not {bits}.")
            if min_count > 1:
                raise ValueError("min_count needs the counts of levels, which hash_bits forgoes.")
        categorical = _check_columns(self.categorical, "categorical", table)
        recipe = Recipe(
            categorical,
            _check_crosses(self.crosses, table),
            _check_bins(self.bins, categorical, table),
            min_count,
            bits,
            check_flag(self.standardize, "standardize"),
            fills_missing=True,
        )
        return learn(table, recipe)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.requires_fit = self.hash_bits is None
        return tags


def _check_list(values: Any, name: str, of: str) -> list[Any]:
    if values is not None and (isinstance(values, str) or not isinstance(values, Iterable)):
        raise ValueError(f"{name} must be a list of {of}, not {values!r}.")
    return [] if values is None else list(values)


def _check_columns(labels: Any, name: str, table: Table) -> tuple[Any, ...]:
    """Return the table's own labels, which are plain values where those given may be NumPy's."""
    listed = _check_list(labels, name, "column names")
    if unknown := {str(label) for label in listed if label not in table.labels}:
        raise ValueError(f"{name} names columns that X lacks: {listing(unknown)}.")
    return tuple(table.labels[table.labels.index(label)] for label in listed)


def _check_crosses(crosses: Any, table: Table) -> list[tuple[Any, ...]]:
    listed = _check_list(crosses, "crosses", "tuples of column names")
    checked = [_check_columns(cross, "Each of crosses", table) for cross in listed]
    for cross in checked:
        if not 2 <= len(set(cross)) == len(cross):
            raise ValueError(f"Each of crosses must name two or more different columns: {cross}.")
    if len(set(map(frozenset, checked))) < len(checked):
        raise ValueError("crosses lists the same columns more than once.")
    return checked


def _check_bins(bins: Any, categorical: tuple[Any, ...], table: Table) -> dict[Any, int]:
    if bins is None:
        return {}
    if not isinstance(bins, Mapping):
        others = (label for label in table.labels if label not in categorical)
        return dict.fromkeys(filter(table.holds_numbers, others), check_integer(bins, "bins", 2))
    for label in _check_columns(bins, "bins", table):
        if label in categorical:
            raise ValueError(f"Column {label!r} is in both categorical and bins.")
    return {label: check_integer(n, f"bins[{label!r}]", 2) for label, n in bins.items()}
