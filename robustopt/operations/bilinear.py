"""A warm-started ADMM for problems that are convex in each of two blocks (after Gao, Goldfarb and Curtis, 2020)."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import lsq_linear

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.models.arrays import shaped
from robustopt.operations.tables import new_axes
from robustopt.sets.labels import Numbers

_PROXIMITY, _PATIENCE, _MOST_PENALTY = 0.01, 0.9, 1e8


@dataclass(frozen=True)
class Block:
    """A vector v between ``lower`` and ``upper``, with the cost ½·vᵀ·hessian·v + linearᵀv. A number for ``hessian``
    stands for that multiple of the identity. ``terms`` (constraints × size) is v's linear part in the constraints."""

    hessian: Any = 0.0
    linear: Any = 0.0
    lower: Any = -np.inf
    upper: Any = np.inf
    terms: Any = 0.0


class _Side:
    def __init__(self, block: Block, products: Floats) -> None:
        (count, size, _), self.products = products.shape, np.ascontiguousarray(products)
        given = block.hessian if np.ndim(block.hessian) else block.hessian * np.eye(size)
        self.hessian, self.terms = shaped(given, "hessian", size, size), shaped(block.terms, "terms", count, size)
        self._linear = shaped(block.linear, "linear", size)
        self.limits = tuple(shaped(getattr(block, name), name, size, infinite=True) for name in ("lower", "upper"))
        values = np.linalg.eigvalsh(self.hessian)
        if not np.allclose(self.hessian, self.hessian.T) or values[0] < -1e-10 * values[-1]:
            raise ModelError("`hessian` is not symmetric and positive semidefinite; give a convex cost.")
        if (self.limits[0] >= self.limits[1]).any():
            raise ModelError("`lower` is not below `upper`; write a fixed entry into the constraints' terms.")
        self._steady = self.hessian + _PROXIMITY * np.eye(size)

    def cost(self, v: Floats) -> float:
        return float(v @ (self.hessian @ v / 2 + self._linear))

    def jacobian(self, other: Floats) -> Floats:
        return self.products @ other + self.terms

    def best(self, old: Floats, jacobian: Floats, pull: Floats, penalty: float) -> Floats:
        """It minimises the cost + pullᵀJv + penalty·‖Jv‖²/2, near the old value."""
        matrix = self._steady + penalty * jacobian.T @ jacobian
        v = np.linalg.solve(matrix, side := _PROXIMITY * old - self._linear - pull @ jacobian)
        if (v >= self.limits[0]).all() and (v <= self.limits[1]).all():
            return v
        root = np.linalg.cholesky(matrix)
        return lsq_linear(root.T, np.linalg.solve(root, side), self.limits, "bvls", tol=1e-13).x

    def gradient(self, v: Floats, jacobian: Floats, multipliers: Floats) -> Floats:
        return self.hessian @ v + self._linear + multipliers @ jacobian

    def unsteadiness(self, v: Floats, jacobian: Floats, multipliers: Floats) -> float:
        """The size of the projected gradient."""
        gradient = self.gradient(v, jacobian, multipliers)
        return float(np.abs(v - np.clip(v - gradient, self.limits[0], self.limits[1])).max())


class _State(NamedTuple):
    x: Floats
    y: Floats
    slack: Floats
    multipliers: Floats
    penalty: float


@dataclass(frozen=True)
class BilinearPoint:
    """If ``converged``, a point that is feasible and stationary to the tolerance. It is local: no bound is proved, and
    if it has not converged there may still be a solution. ``history`` has both residuals after each sweep, and
    at each point of a polish that was taken."""

    x: Floats
    y: Floats
    multipliers: Floats
    objective: float
    infeasibility: float
    stationarity: float
    converged: bool
    history: pd.DataFrame = field(repr=False)

    @property
    def sweeps(self) -> int:
        return len(self.history)

    def plot(self) -> Any:
        return self.history.plot(ax=new_axes("Sweep", "Residual"), logy=True).figure


class BilinearADMM:
    """min over the blocks ``x`` and ``y`` of their costs, with xᵀ·products[j]·y + their terms = targets[j] for each j.

    ``products`` is constraints × len(x) × len(y). Scale the data to about 1. With ``polish``, Newton's method is tried
    from a warm start and then every few sweeps, and is taken if it ends at a strict local minimum nearby.
    """

    def __init__(self, products: Any, x: Block, y: Block, *, polish: bool = True, seed: int = 0) -> None:
        if (products := Numbers.read(products, "`products`").values).ndim != 3 or not products.size:
            raise ModelError(f"`products` has the shape {products.shape}; give constraints × len(x) × len(y).")
        self._x, self._y = _Side(x, products), _Side(y, products.transpose(0, 2, 1))
        (count, *sizes), rng = products.shape, np.random.default_rng(seed)
        # 0 can be a fixed point.
        starts = (np.clip(rng.normal(size=n), *side.limits) for n, side in zip(sizes, (self._x, self._y), strict=True))
        self._cold = _State(next(starts), next(starts), np.zeros(count), np.zeros(count), 1.0)
        self._last: _State | None = None
        self._polish = polish

    def solve(
        self, targets: Any, *, warm: bool = True, tolerance: float = 1e-6, most_sweeps: int = 5000
    ) -> BilinearPoint:
        """If ``warm``, it starts from the last solution and its multipliers, and starts afresh only if that fails."""
        targets, history = shaped(targets, "targets", len(self._cold.slack)), list[tuple[float, float]]()
        if not (tolerance > 0 and most_sweeps >= 1):
            raise ModelError("Give a `tolerance` above 0, and `most_sweeps` of 1 or more.")
        for start in [self._last, self._cold] if warm and self._last else [self._cold]:
            state = self._run(start, targets, tolerance, most_sweeps, history)
            if converged := max(history[-1]) <= tolerance:
                self._last = state
                break
        objective, table = self._x.cost(state.x) + self._y.cost(state.y), ["infeasibility", "stationarity"]
        return BilinearPoint(
            state.x.copy(),
            state.y.copy(),
            state.multipliers.copy(),
            objective,
            *history[-1],
            converged,
            pd.DataFrame(history, columns=table),
        )

    def _run(self, state: _State, targets: Floats, tolerance: float, count: int, history: list[Any]) -> _State:
        """A slack in the constraints is priced by ``prices`` and the penalty, and is updated last, which makes each
        inner loop descend. The outer loop moves the prices."""
        (x, y, slack, duals, penalty), first, second = state, self._x, self._y
        prices, before = -duals - penalty * slack, np.inf
        for sweep in range(count):
            if self._polish and not sweep % 20 and (sweep or state is not self._cold):
                polished = self._polished(_State(x, y, slack, duals, penalty), targets, tolerance, history)
                if polished is not None:
                    return polished
            weight = 2 * penalty
            x = first.best(x, first.jacobian(y), duals + weight * (second.terms @ y - targets + slack), weight)
            in_y, fixed = second.jacobian(x), first.terms @ x - targets
            y = second.best(y, in_y, duals + weight * (fixed + slack), weight)
            residual = in_y @ y + fixed
            slack = -(prices + duals + weight * residual) / (penalty + weight)
            duals = duals + weight * (residual + slack)
            unsteady = max(first.unsteadiness(x, first.jacobian(y), duals), second.unsteadiness(y, in_y, duals))
            history.append((size := float(np.abs(residual).max()), unsteady))
            if max(size, unsteady) <= tolerance:
                break
            if max(unsteady, np.abs(residual + slack).max()) <= max(tolerance, 0.1 * size):
                prices = prices + penalty * slack
                penalty, before = min(_MOST_PENALTY, penalty * (2 if size > _PATIENCE * before else 1)), size
                duals = -(prices + penalty * slack)
        return _State(x, y, slack, duals, penalty)

    def _polished(self, state: _State, targets: Floats, tolerance: float, history: list[Any]) -> _State | None:
        """Entries at a bound stay there. The curvature along the constraints must be positive."""
        (x, y, _, duals, penalty), first, second = state, self._x, self._y
        (lower, upper), start = np.hstack([first.limits, second.limits]), np.append(x, y)
        point, free, steps = start.copy(), np.flatnonzero((start > lower + 1e-12) & (start < upper - 1e-12)), []
        hessian, size = np.zeros((len(start),) * 2), len(x)
        hessian[:size, :size], hessian[size:, size:] = first.hessian, second.hessian
        system = np.zeros((len(free) + len(duals),) * 2)
        for _ in range(8):
            x, y = point[:size], point[size:]
            in_x, in_y = first.jacobian(y), second.jacobian(x)
            residual, jacobian = in_y @ y + first.terms @ x - targets, np.hstack([in_x, in_y])[:, free]
            unsteady = max(first.unsteadiness(x, in_x, duals), second.unsteadiness(y, in_y, duals))
            steps.append((float(np.abs(residual).max()), unsteady))
            hessian[:size, size:] = (duals @ first.products.reshape(len(duals), -1)).reshape(size, -1)
            hessian[size:, :size] = hessian[:size, size:].T
            system[: len(free), : len(free)] = bend = hessian[free][:, free]
            system[len(free) :, : len(free)], system[: len(free), len(free) :] = jacobian, jacobian.T
            gradient = np.append(first.gradient(x, in_x, duals), second.gradient(y, in_y, duals))[free]
            try:
                if max(steps[-1]) <= tolerance:
                    np.linalg.cholesky(bend + 1e4 * penalty * jacobian.T @ jacobian)
                    history += steps
                    return _State(x, y, 0 * duals, duals, penalty)
                step = np.linalg.solve(system, -np.append(gradient, residual))
            except np.linalg.LinAlgError:
                return None
            point[free], duals = point[free] + step[: len(free)], duals + step[len(free) :]
            is_near = np.abs(point - start).max() <= 0.2 * max(1.0, np.abs(start).max())
            if not is_near or (point < lower).any() or (point > upper).any():
                return None
        return None
