"""Nonlinear least squares for curves of one variable, with no starting point from the user."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import leastsq
from sklearn.exceptions import ConvergenceWarning

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.base import row_weights
from robustopt.estimators.curve_families import Exponentials, Family, Fourier, Gaussian, Rational, RealPower, WholePower
from robustopt.sets.labels import Numbers

_REFINED, _SCREENING_POINTS, _MOST_HARMONICS, _POLE_HANDICAP = 6, 2000, 50, 10.0
_STEP = 2.0**-26


@dataclass(frozen=True, repr=False)
class Curve:
    """Call it on x for its values. ``objective`` is half the weighted sum of squared residuals.

    It is the best local minimum found, and is not proved to be the global one. ``optimality`` is the largest slope of
    the objective there, as a share of Σ w·(y − mean)², with x scaled to run from −1 to 1.
    """

    parameters: pd.Series
    objective: float
    optimality: float
    _family: Family

    def __call__(self, x: Any) -> Floats:
        return self._family.value(np.asarray(x, dtype=float), self.parameters.to_numpy())

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value:.6g}" for name, value in self.parameters.items())
        return f"Curve({parameters}; objective={self.objective:.6g})"


def fit_curve(
    x: Any,
    y: Any,
    family: Literal["polynomial", "gaussian", "exponential", "fourier", "rational"],
    *,
    order: int | None = None,
    sample_weight: Any = None,
) -> Curve:
    """min over the parameters of ½·Σ w·(y − g(x))², for vectors x and y. By ``family``, g is

    - "polynomial": a·(x − b)ⁿ. n is ``order``; or else any real with b left of the data, or a whole one from −3 to 8;
    - "gaussian": a·exp(−(x − b)²/c²) + d;
    - "exponential": a·exp(b·x) + c·exp(d·x);
    - "fourier": a0 + Σ ak·cos(k·omega·x) + bk·sin(k·omega·x), for k from 1 to ``order``, which is 1 by default;
    - "rational": (p1·x² + p2·x + p3) / (x³ + q1·x² + q2·x + q3).

    The linear parameters are projected out, a grid over the others is screened, and SciPy refines the best few. A curve
    with a pole among the data is taken only if its objective is under a tenth of any other's.
    """
    families = _families(family, order)
    x, y = (np.squeeze(Numbers.read(np.asarray(given), name).values) for given, name in ((x, "`x`"), (y, "`y`")))
    if x.ndim != 1 or x.shape != y.shape:
        raise ModelError(f"`x` and `y` have the shapes {x.shape} and {y.shape}; give two vectors of one length.")
    weights = row_weights(sample_weight, len(y))
    used = np.flatnonzero(weights)[np.argsort(x[weights > 0], kind="stable")]
    x, y, weights = x[used], y[used], weights[used]
    if (count := len(np.unique(x))) < (needed := len(families[0].names)):
        raise ModelError(f"`x` has {count} distinct values for {needed} parameters; give at least {needed}.")
    middle, half = (x[-1] + x[0]) / 2, (x[-1] - x[0]) / 2
    size = np.sqrt(weights @ (y - np.average(y, weights=weights)) ** 2) + 1e-9 * np.sqrt(weights @ y**2) or 1.0
    with np.errstate(all="ignore"):
        points = _Points((x - middle) / half, y / size, np.sqrt(weights))
        own, shape, optimality = points.search(families)
        amounts, residuals = points.project(own, shape)
        parameters = np.array(own.parameters(shape, size * amounts, middle, half), dtype=float)
        stated = points.roots * (own.value(x, parameters) - y)
    if not np.linalg.norm(stated / size - residuals) <= 1e-6:
        raise ModelError(
            f"The best {family} curve has parameters that floating point cannot hold; subtract {middle:g} from `x`, or "
            "try another family."
        )
    if optimality > 1e-6:
        text = f"The curve is stationary only to {optimality:.1e}; its parameters may run off, so try another family."
        warnings.warn(text, ConvergenceWarning, stacklevel=2)
    return Curve(pd.Series(parameters, own.names), float(stated @ stated) / 2, optimality, own)


def _families(name: Any, order: Any) -> list[Family]:
    plain: dict[str, Family] = {"gaussian": Gaussian(), "exponential": Exponentials(), "rational": Rational()}
    if name not in (names := ("polynomial", "fourier", *plain)):
        raise ModelError(f"`family` is {name!r}; use one of {', '.join(map(repr, names))}.")
    if name in plain and order is not None:
        raise ModelError(f"The {name} family has no `order`; leave it out.")
    least = -_MOST_HARMONICS if name == "polynomial" else 1
    if order is not None and not (
        np.issubdtype(type(order), np.integer) and order and least <= order <= _MOST_HARMONICS
    ):
        raise ModelError(f"`order` is {order!r}; give a whole number from {least} to {_MOST_HARMONICS}, other than 0.")
    if name == "polynomial":
        return [WholePower(order)] if order else [RealPower(), *(WholePower(n) for n in range(-3, 9) if n)]
    return [Fourier(order or 1) if name == "fourier" else plain[name]]


class _Found(NamedTuple):
    family: Family
    shape: Floats
    optimality: float = np.inf


@dataclass(frozen=True)
class _Points:
    u: Floats
    y: Floats
    roots: Floats

    def project(self, family: Family, shape: Floats) -> tuple[Floats, Floats]:
        """The best linear parameters, and the weighted residuals."""
        basis, target = np.array(family.basis(self.u, shape)) * self.roots, self.roots * self.y
        if not np.isfinite(sizes := np.sqrt(np.einsum("ij,ij->i", basis, basis))).all():
            return np.zeros(len(basis)), -target
        sizes[sizes == 0] = 1.0
        amounts = np.linalg.lstsq((basis / sizes[:, None]).T, target, rcond=1e-8)[0] / sizes
        return amounts, amounts @ basis - target

    def cost(self, found: _Found) -> float:
        squares = np.sum(self.project(found.family, found.shape)[1] ** 2) + 1e-20
        return float(squares * (_POLE_HANDICAP if found.family.has_pole(found.shape) else 1))

    def refined(self, start: _Found, tolerance: float) -> _Found:
        """By MINPACK. SciPy's own differences take longer than the projections, and MINPACK's fail near 0."""

        @lru_cache(maxsize=8)
        def known(*shape: float) -> Floats:
            return self.project(start.family, np.array(shape))[1]

        def slopes(shape: Floats) -> Floats:
            moved = shape + np.diag(_STEP * np.copysign(np.maximum(1.0, np.abs(shape)), shape))
            here = known(*shape)
            return (np.array([known(*own) for own in moved]) - here) / (moved.diagonal() - shape)[:, None]

        limits = {"ftol": tolerance, "xtol": tolerance, "gtol": tolerance, "maxfev": 200, "full_output": True}
        shape = leastsq(lambda own: known(*own).copy(), start.shape, Dfun=slopes, col_deriv=True, **limits)[0]
        shape = start.family.normalize_shape(shape)
        return _Found(start.family, shape, float(np.abs(slopes(shape) @ known(*shape)).max()))

    def search(self, families: list[Family]) -> _Found:
        few = self
        if len(self.u) > _SCREENING_POINTS:  # at random, since a stride would alias
            rows = np.random.default_rng(0).choice(len(self.u), _SCREENING_POINTS, replace=False)
            rows = np.unique([*rows, self.y.argmin(), self.y.argmax()])
            few = _Points(self.u[rows], self.y[rows], self.roots[rows])
        candidates = []
        for family in families:
            starts = sorted((_Found(family, np.array(s, float)) for s in family.starts(self.u, self.y)), key=few.cost)
            candidates += [few.refined(start, 1e-6) for start in starts[: _REFINED if family is families[0] else 1]]
        return self.refined(min(candidates, key=self.cost), 1e-14)
