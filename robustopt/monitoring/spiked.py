"""The drifting spiked covariance model (Bienstock, Shukla and Yun)."""

from typing import Any

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.monitoring.noise import Noise
from robustopt.sets.labels import Numbers, whole


class SpikedStream:
    """Rows x_t = √signal·U_t z_t + √noise·w_t, where U_t has ``components`` orthonormal columns.

    At each step the first column turns by ``angle`` radians, always toward the same direction. z and w have the
    variance 1. They are AR(1) with that ``autocorrelation``, and have Student shocks with ``tails`` degrees of freedom.
    """

    def __init__(
        self,
        features: int,
        components: int = 1,
        *,
        signal: float = 1.0,
        noise: float = 0.1,
        angle: float = 0.0,
        autocorrelation: float = 0.0,
        tails: float = np.inf,
        seed: Any = 0,
    ) -> None:
        if whole(components, "components") >= whole(features, "features"):
            raise ModelError(f"`components` is {components}; give fewer than the {features} features.")
        self._signal = Numbers.read(signal, "`signal`", signed=False).scalar()
        self._noise = Numbers.read(noise, "`noise`", signed=False).scalar()
        self._angle, self._rng = Numbers.read(angle, "`angle`").scalar(), np.random.default_rng(seed)
        self._shape, self._source = (
            (features, components),
            Noise(features + components, autocorrelation, tails, self._rng),
        )
        self.jump()

    def jump(self) -> None:
        """Change at once to a new random subspace."""
        self._frame = np.linalg.qr(self._rng.standard_normal((self._shape[0], self._shape[1] + 1)))[0].T
        self._steps = 0

    def _turned(self, factors: Floats, steps: Any) -> Floats:
        first, turn = factors[:, 0], self._angle * steps
        return np.column_stack([first * np.cos(turn), factors[:, 1:], first * np.sin(turn)]) @ self._frame

    def draw(self, rows: int) -> Floats:
        """The next rows."""
        steps = self._steps + 1 + np.arange(whole(rows, "rows"))
        factors, noise = np.hsplit(self._source.draw(rows), [self._shape[1]])
        self._steps += rows
        return self._turned(self._signal**0.5 * factors, steps) + self._noise**0.5 * noise

    @property
    def components(self) -> Floats:
        """Uᵀ at the last row drawn."""
        return self._turned(np.eye(self._shape[1]), self._steps)

    @property
    def covariance(self) -> Floats:
        return self._signal * self.components.T @ self.components + self._noise * np.eye(self._shape[0])

    def error(self, components: Any) -> float:
        """‖QᵀQ − UUᵀ‖₂ for orthonormal rows Q, which is the sine of the widest angle between the two subspaces."""
        if (given := Numbers.read(components, "`components`").values).shape != (own := self.components).shape:
            raise ModelError(f"`components` has the shape {given.shape}; give {own.shape}.")
        return float(np.linalg.norm(own - own @ given.T @ given, 2))
