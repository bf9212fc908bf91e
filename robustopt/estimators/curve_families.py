"""Curves that are linear in some parameters, given a few others: their shape. Each has its own starting shapes.

Shapes are for u = (x − middle) / half, which runs from −1 to 1.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.polynomial import Polynomial

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError


class Family(ABC):
    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def basis(self, u: Floats, shape: Floats) -> list[Floats]: ...

    @abstractmethod
    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        """For sorted u."""

    @abstractmethod
    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]: ...

    @abstractmethod
    def value(self, x: Floats, parameters: Floats) -> Floats: ...

    def has_pole(self, shape: Floats) -> bool:
        return False

    def normalize_shape(self, shape: Floats) -> Floats:
        """Return the representative of size 1 among the shapes that give the same curves."""
        return shape


class RealPower(Family):
    """The shape is the logarithm of how far b lies left of the data, and n."""

    names = "a", "b", "n"

    def basis(self, u: Floats, shape: Floats) -> list[Floats]:
        return [(u + 1 + np.exp(shape[0])) ** shape[1]]

    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        return list(product(np.linspace(-7, 3, 11), (-4, -2, -1, -0.5, -0.1, 0.1, 0.3, 0.6, 1, 1.5, 2, 3, 5, 8)))

    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]:
        return [amounts[0] / half ** shape[1], middle - half * (1 + np.exp(shape[0])), shape[1]]

    def value(self, x: Floats, parameters: Floats) -> Floats:
        return parameters[0] * (x - parameters[1]) ** parameters[2]


@dataclass(frozen=True)
class WholePower(RealPower):
    """A whole n lets b lie anywhere."""

    order: int

    def basis(self, u: Floats, shape: Floats) -> list[Floats]:
        return [(u - shape[0]) ** self.order]

    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        outside = 1 + np.geomspace(0.01, 30, 6)
        steps = u[[max(0, (peak := int(np.abs(y).argmax())) - 1), min(peak + 1, len(u) - 1)]] - u[peak]
        beside_peak = u[peak] + np.outer(steps, np.geomspace(1e-3, 0.5, 8)).ravel() if self.order < 0 else ()
        return [(b,) for b in (*-outside, *outside, *np.linspace(-0.9, 0.9, 7), *beside_peak)]

    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]:
        return [amounts[0] / half**self.order, middle + half * shape[0], self.order]

    def has_pole(self, shape: Floats) -> bool:
        return self.order < 0 and abs(shape[0]) <= 1


class Gaussian(Family):
    names = "a", "b", "c", "d"

    def basis(self, u: Floats, shape: Floats) -> list[Floats]:
        return [np.exp(-(((u - shape[0]) / np.exp(shape[1])) ** 2)), np.ones(len(u))]

    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        extremes = product(u[[y.argmin(), y.argmax()]], np.arange(np.log(np.diff(np.unique(u)).min()), 0.5, 0.7))
        grids = (product(np.arange(-1 - c, 1 + 1.5 * c, c), [np.log(c)]) for c in np.geomspace(0.04, 2.56, 7))
        return [*extremes, *(start for grid in grids for start in grid)]

    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]:
        return [amounts[0], middle + half * shape[0], half * np.exp(shape[1]), amounts[1]]

    def value(self, x: Floats, parameters: Floats) -> Floats:
        a, b, c, d = parameters
        return a * np.exp(-(((x - b) / c) ** 2)) + d


class Exponentials(Family):
    names = "a", "b", "c", "d"

    def basis(self, u: Floats, shape: Floats) -> list[Floats]:
        return [np.exp(rate * u - abs(rate)) for rate in shape]

    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        rates = np.geomspace(0.15, 60, 10)
        return list(combinations([*-rates, 0, *rates], 2))

    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]:
        heights = amounts * np.exp(-shape * middle / half - np.abs(shape))
        return [value for k in np.argsort(shape) for value in (heights[k], shape[k] / half)]

    def value(self, x: Floats, parameters: Floats) -> Floats:
        a, b, c, d = parameters
        return a * np.exp(b * x) + c * np.exp(d * x)


@dataclass(frozen=True)
class Fourier(Family):
    order: int

    @property
    def names(self) -> tuple[str, ...]:
        return "a0", *(f"{letter}{k + 1}" for letter in "ab" for k in range(self.order)), "omega"

    def basis(self, u: Floats, shape: Floats) -> list[Floats]:
        angles = np.outer(np.arange(1, self.order + 1), abs(shape[0]) * u)
        return [np.ones(len(u)), *np.cos(angles), *np.sin(angles)]

    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        """Slow waves, and those with a harmonic at a peak of the spectrum, up to half the usual sampling rate."""
        fastest = np.pi / float(np.median(np.diff(np.unique(u))))
        if fastest > (most := np.pi * max(1e5, len(u))):
            raise ModelError(
                f"`x` spans {2 * fastest / np.pi:.2g} of its usual steps, too many to search for a frequency; fit one "
                f"stretch of at most {2 * most / np.pi:.0f}."
            )
        bins = np.round((u + 1) / (step := np.pi / fastest / 4)).astype(int)
        power = np.abs(np.fft.rfft(np.bincount(bins, y - y.mean()), count := 16 * (bins[-1] + 1)))[: count // 8]
        peaks = 1 + np.flatnonzero((power[1:-1] >= power[:-2]) & (power[1:-1] > power[2:]))
        rates = 2 * np.pi / (count * step) * peaks[np.argsort(-power[peaks])[:12]]
        slow = np.arange(0.25, min(8.0, fastest), 0.5 / self.order)
        return [(rate,) for rate in (*slow, *np.outer(rates, 1 / np.arange(1, self.order + 1)).ravel())]

    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]:
        rate, (cosines, sines) = abs(shape[0]) / half, amounts[1:].reshape(2, -1)
        shifted = (cosines + 1j * sines) * np.exp(1j * np.arange(1, self.order + 1) * rate * middle)
        return [amounts[0], *shifted.real, *shifted.imag, rate]

    def value(self, x: Floats, parameters: Floats) -> Floats:
        return (parameters[:-1] @ self.basis(x.ravel(), parameters[-1:])).reshape(x.shape)


class Rational(Family):
    """The shape is all four coefficients of the denominator, so that a root can pass through infinity."""

    names = "p1", "p2", "p3", "q1", "q2", "q3"

    def basis(self, u: Floats, shape: Floats) -> list[Floats]:
        inverse = 1 / (((shape[0] * u + shape[1]) * u + shape[2]) * u + shape[3])
        return [inverse, u * inverse, u * u * inverse]

    def starts(self, u: Floats, y: Floats) -> list[tuple[float, ...]]:
        """y·denominator = numerator is linear, and is reweighted by the last denominator (Sanathanan and Koerner). The
        other starts have a root outside the data and a complex pair."""
        starts: list[Floats] = []
        scales, powers = np.ones(len(u)), np.vander(u, 4)
        for _ in range(8):
            below, above = powers * (y * scales)[:, None], powers[:, 1:] * scales[:, None]
            unexplained = below - above @ np.linalg.lstsq(above, below)[0]
            starts[1:] = [shape := np.linalg.svd(unexplained, full_matrices=False)[2][-1]]  # the first and the last
            scales = 1 / np.maximum(np.abs(powers @ shape), 1e-8)
        for r, a, b in product((-4, -1.3, -1.05, 1.05, 1.3, 4), np.linspace(-1.2, 1.2, 13), (0.07, 0.25, 0.9)):
            starts.append(np.convolve([1 / r, -1], [1, -2 * a, a * a + b * b]))
        return list(map(tuple, starts))

    def parameters(self, shape: Floats, amounts: Floats, middle: float, half: float) -> list[float]:
        u, factor = Polynomial([-middle / half, 1 / half]), half**3 / shape[0]
        top, bottom = (np.asarray(Polynomial(part)(u).coef, dtype=float) * factor for part in (amounts, shape[::-1]))
        return [*np.pad(top, (0, 3 - len(top)))[::-1], *np.pad(bottom, (0, 3))[2::-1]]

    def value(self, x: Floats, parameters: Floats) -> Floats:
        return np.polyval(parameters[:3], x) / np.polyval([1, *parameters[3:]], x)

    def normalize_shape(self, shape: Floats) -> Floats:
        return shape / (np.linalg.norm(shape) or 1.0)

    def has_pole(self, shape: Floats) -> bool:
        roots = np.roots(np.nan_to_num(shape))
        return bool(((np.abs(roots.imag) < 1e-9) & (np.abs(roots.real) <= 1)).any())
