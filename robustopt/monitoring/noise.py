"""Noise that is autocorrelated and heavy-tailed: drawing it, and testing for it."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.fft import irfft, next_fast_len, rfft
from scipy.signal import lfilter
from scipy.special import chdtrc

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.sets.labels import Numbers, whole


class Noise:
    """Independent series of variance 1, each AR(1), whose shocks are Student's t with ``tails`` degrees of freedom."""

    def __init__(self, size: int, autocorrelation: float, tails: float, rng: np.random.Generator) -> None:
        if not abs(Numbers.read(autocorrelation, "`autocorrelation`").scalar()) < 1:
            raise ModelError(f"`autocorrelation` is {autocorrelation:g}; give a number between −1 and 1.")
        if Numbers.read(tails, "`tails`", infinite=True).scalar() <= 2:
            raise ModelError(f"`tails` is {tails:g}, which leaves no variance; give more than 2, or inf for Gaussian.")
        self._size, self._memory, self._tails, self._rng = size, autocorrelation, tails, rng
        self._state = autocorrelation * self._shocks(1)

    def _shocks(self, count: int) -> Floats:
        if self._tails == np.inf:
            return self._rng.standard_normal((count, self._size))
        return self._rng.standard_t(self._tails, (count, self._size)) * math.sqrt(1 - 2 / self._tails)

    def draw(self, count: int) -> Floats:
        series = self._shocks(count)
        if self._memory:
            series, self._state = lfilter([math.sqrt(1 - self._memory**2)], [1, -self._memory], series, 0, self._state)
        return series


def noise_checks(series: Any, lags: int = 20) -> pd.DataFrame:
    """Test each column of ``series``, whose rows are in time order, for normality and for autocorrelation.

    ``normal_p`` is from skewness and kurtosis, and allows for autocorrelation (Lobato and Velasco, 2004).
    ``independent_p`` is Ljung and Box's test of the first ``lags``. Both assume a stationary series, and are
    asymptotic. A constant column gets NaN.
    """
    read, lags = Numbers.read(series, "`series`"), whole(lags, "lags")
    if read.values.ndim not in (1, 2) or (count := len(read.values)) < 2 * lags + 2:
        raise ModelError(
            f"`series` has the shape {read.values.shape}; give {2 * lags + 2} rows or more, or fewer `lags`."
        )
    values = read.values.reshape(count, -1)
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.nan)
    standard, length = (values - values.mean(axis=0)) / spread, next_fast_len(2 * count, real=True)
    correlations = irfft(np.abs(rfft(standard, length, axis=0)) ** 2, length, axis=0)[1:count] / count
    squares, shared = standard * standard, correlations * correlations
    skewness, kurtosis = (squares * standard).mean(axis=0), (squares * squares).mean(axis=0) - 3
    cubes, fourths = 1 + 2 * (shared * correlations).sum(axis=0), 1 + 2 * (shared * shared).sum(axis=0)
    table = {
        "skewness": skewness,
        "excess_kurtosis": kurtosis,
        "normal_p": chdtrc(2, count * (skewness**2 / (6 * cubes) + kurtosis**2 / (24 * fourths))),
        "autocorrelation": correlations[0],
        "independent_p": chdtrc(lags, count * (count + 2) / (count - np.arange(1, lags + 1)) @ shared[:lags]),
    }
    return pd.DataFrame(table, read.keys if read.values.ndim == 2 else None)
