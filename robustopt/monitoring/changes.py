"""Alarms from the rank of each new score among the recent ones."""

import math
from collections import deque

import numpy as np

from robustopt.conic.sparse import Floats

MOST_LISTED = 1000


class RankTest:
    """Rows' scores are averaged over runs of ``size``. A run's p-value is the share of the last 10/``rate`` runs, and
    itself, that score as high. So no distribution is assumed."""

    def __init__(self, size: int, rate: float) -> None:
        self._size, self._rate, self._runs = size, rate, 0
        self._waiting, self._past = np.zeros(0), np.zeros(math.ceil(10 / rate))
        self.alarms, self.count, self.p_value = deque[int](maxlen=MOST_LISTED), 0, 1.0

    def add(self, scores: Floats) -> None:
        self._waiting = np.concatenate([self._waiting, scores])
        while len(self._waiting) >= self._size:
            score, self._waiting = self._waiting[: self._size].sum() / self._size, self._waiting[self._size :]
            past = self._past[: self._runs]
            self.p_value = (1 + int(np.count_nonzero(past >= score - 1e-12))) / (1 + len(past))
            self._past[self._runs % len(self._past)] = score
            self._runs += 1
            if self.p_value <= self._rate:
                self.alarms.append(self._runs * self._size)
                self.count += 1
