"""Principal components and covariance of a drifting stream."""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import check_array, check_is_fitted
from threadpoolctl import ThreadpoolController

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.columns import is_plain, validated
from robustopt.monitoring.changes import RankTest
from robustopt.monitoring.power_iteration import BlockPower
from robustopt.monitoring.sketch import Sketch, WindowedSketch
from robustopt.sets.labels import Numbers, whole

_LEAST_STEP, _MOST_COVARIANCE = 32, 10_000


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _View(NamedTuple):
    sketch: Sketch
    components: Floats
    variances: Floats


class _Stream:
    """Rows are taken in steps of a fixed length, so that nothing depends on how the calls cut them up."""

    def __init__(self, settings: "StreamingPCA", width: int) -> None:
        self.rank = whole(settings.n_components, "n_components")
        if self.rank > width:
            raise ModelError(f"`n_components` is {self.rank}, with n_features={width}; give at most that.")
        block, window, size = (
            None if (given := getattr(settings, name)) is None else whole(given, name)
            for name in ("block_size", "window", "sketch_size")
        )
        for name, given in (("block_size", block), ("window", window), ("sketch_size", size)):
            if given is not None and given <= self.rank:
                raise ModelError(f"`{name}` is {given}; give more than the {self.rank} components.")
        if not 1e-5 <= (rate := Numbers.read(settings.false_alarm_rate, "`false_alarm_rate`").scalar()) < 1:
            raise ModelError(f"`false_alarm_rate` is {rate:g}; give at least 1e-5, and less than 1.")
        self._block, self._window, size = block, window, size or max(_LEAST_STEP, 2 * self.rank)
        self._step, self._sketches = max(_LEAST_STEP, size), WindowedSketch(size)
        self.test = RankTest(whole(settings.test_size, "test_size"), rate)
        self.waiting: Floats = np.zeros((0, width))
        self._power: BlockPower | None = None
        self._view: _View | None = None
        self.seen = 0

    @property
    def power(self) -> BlockPower:
        return self._power or self._started(self.waiting)

    def _started(self, rows: Floats) -> BlockPower:
        return BlockPower(rows, self.rank, self._block or self._step, doubling=self._block is None)

    def add(self, rows: Floats) -> None:
        with _libraries().limit(limits=1):  # on matrices this small, threads only get in each other's way
            self._add(rows)

    def _add(self, rows: Floats) -> None:
        self._view = None
        while len(rows):
            block, taken = self._block or self._step, self.seen - len(self.waiting)
            wanted = min(self._step, block - taken % block) - len(self.waiting)
            step, rows = np.concatenate([self.waiting, rows[:wanted]]), rows[wanted:]
            is_whole, self.seen = len(step) - len(self.waiting) == wanted, taken + len(step)
            self.waiting = step[:0] if is_whole else step
            if is_whole:
                power = self._power = self._power or self._started(step)
                self.test.add(power.add(step))
                self._sketches.add(step, power.basis, self._window or power.longest_window)

    @property
    def view(self) -> _View:
        if self._view is None:
            sketch = self._sketches.latest(self.waiting, self._window or self.power.window, self.power.basis)
            rows = np.pad(sketch.rows, ((0, max(0, self.rank - len(sketch.rows))), (0, 0)))
            _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
            components = svd_flip(None, directions[: self.rank], u_based_decision=False)[1]
            self._view = _View(sketch, components, sizes[: self.rank] ** 2 / max(1, sketch.length - 1))
        return self._view


class StreamingPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The leading eigenvectors and the covariance of a stream's recent rows, in memory that does not grow with it.

    A block power iteration follows the subspace, and guides a sketch of ``sketch_size`` rows (by default 32, or twice
    ``n_components``), from which the results come. Without a ``block_size``, it runs doubling sizes up to 32,768 and
    takes the one that best predicts new rows. Without a ``window``, that is the number of rows the iteration remembers.

    Each run of ``test_size`` rows is scored by its share of energy outside the subspace. It is a change if its rank
    among the recent runs is in the top ``false_alarm_rate``, so none comes before run 1/``false_alarm_rate``.

    Rows are in time order. ``fit`` starts a new stream, and settings take effect only then.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        block_size: int | None = None,
        window: int | None = None,
        sketch_size: int | None = None,
        false_alarm_rate: float = 0.01,
        test_size: int = 64,
    ) -> None:
        self.n_components, self.block_size, self.window = n_components, block_size, window
        self.sketch_size, self.false_alarm_rate, self.test_size = sketch_size, false_alarm_rate, test_size

    def fit(self, X: Any, y: Any = None) -> Self:
        stream = _Stream(self, (rows := check_array(X, dtype=np.float64)).shape[1])
        validated(self, X, skip_check_array=True)
        self._stream, self._columns = stream, getattr(X, "columns", None)
        stream.add(rows)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        self._stream.add(self._rows(X))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stream")

    @property
    def _fitted(self) -> _Stream:
        check_is_fitted(self)
        return self._stream

    def _rows(self, X: Any) -> Floats:
        if self._columns is None and is_plain(X) and X.shape[1] == self.n_features_in_:
            return X
        return validated(self, X, reset=False, dtype=np.float64)

    def transform(self, X: Any) -> Floats:
        view = self._fitted.view
        return (self._rows(X) - view.sketch.mean) @ view.components.T

    def inverse_transform(self, X: Any) -> Floats:
        view = self._fitted.view
        return check_array(X) @ view.components + view.sketch.mean

    @property
    def _n_features_out(self) -> int:
        return self._fitted.rank

    @property
    def components_(self) -> Floats:
        """Orthonormal rows, by falling variance."""
        return self._fitted.view.components

    @property
    def running_components_(self) -> Floats:
        """The power iteration's own basis, at the end of its last block."""
        return self._fitted.power.basis.copy()

    @property
    def explained_variance_(self) -> Floats:
        return self._fitted.view.variances

    @property
    def mean_(self) -> Any:
        """The window's. It has the columns' labels if the rows were a DataFrame, and so has ``covariance_``."""
        mean = self._fitted.view.sketch.mean.copy()
        return mean if self._columns is None else pd.Series(mean, self._columns)

    @property
    def covariance_(self) -> Any:
        """The sketch's, with the window's exact variances on the diagonal."""
        sketch = self._fitted.view.sketch
        if self.n_features_in_ > _MOST_COVARIANCE:
            raise ModelError(f"`covariance_` takes at most {_MOST_COVARIANCE:,} features; use `components_`.")
        matrix = sketch.rows.T @ sketch.rows
        np.fill_diagonal(matrix, np.maximum(sketch.squares, matrix.diagonal()))
        matrix /= max(1, sketch.length - 1)
        return matrix if self._columns is None else pd.DataFrame(matrix, self._columns, self._columns)

    @property
    def covariance_error_(self) -> float:
        """A proved limit on the spectral distance of ``covariance_`` from the window's sample covariance. It is 0 with
        no more features than ``sketch_size``."""
        sketch = self._fitted.view.sketch
        return float(sketch.lost) / max(1, sketch.length - 1)

    @property
    def block_size_(self) -> int:
        return self._fitted.power.block

    @property
    def window_(self) -> int:
        """The number of latest rows that the results describe. It is within a quarter or so of that wanted, or 32
        rows."""
        return self._fitted.view.sketch.length

    @property
    def n_samples_seen_(self) -> int:
        return self._fitted.seen

    @property
    def changes_(self) -> list[int]:
        """The rows seen at each of the last 1,000 alarms. ``n_changes_`` counts them all."""
        return list(self._fitted.test.alarms)

    @property
    def n_changes_(self) -> int:
        return self._fitted.test.count

    @property
    def p_value_(self) -> float:
        """That of the latest run."""
        return self._fitted.test.p_value
