"""Seeded random uncertain models, and their answers by vertex enumeration with SciPy alone."""

from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import pyomo.environ as pyo
from scipy.optimize import Bounds, LinearConstraint, milp

import robustopt as ro


def vertices(A, b):
    """Of the polytope Az ≤ b: every feasible meeting point of its faces."""
    faces = np.array(list(combinations(range(len(A)), A.shape[1])))
    faces = faces[np.abs(np.linalg.det(A[faces])) > 1e-9]
    points = np.linalg.solve(A[faces], b[faces][..., None])[..., 0]
    points = points[(points @ A.T <= b + 1e-9).all(axis=1)]
    return points[np.unique(points.round(8) + 0.0, axis=0, return_index=True)[1]]


def random_polytope(rng, size, unit=1.0, origin=0.0):
    """A set, and its vertices."""
    center, spread = origin + unit * rng.integers(-2, 3, size), unit * rng.uniform(0.2, 1.5, size)
    kind = rng.choice(["box", "budget", "budgets", "polyhedron", "mixed", "flat", "scenarios", "hull"])
    if kind in ("scenarios", "hull"):
        points = center + rng.normal(size=(rng.integers(1, 6), size)) * spread
        return (ro.Scenarios if kind == "scenarios" else ro.ConvexHull)(points), points
    # In z = (ξ − center) / spread.
    chosen = ro.Box(center - spread, center + spread)
    rows, limits = [*np.eye(size), *-np.eye(size)], [1.0] * (2 * size)
    for _ in range({"budget": 1, "budgets": 2, "mixed": 1}.get(kind, 0)):
        weights = rng.choice([0, 1, 1, 1, 2.5], size) if rng.random() < 0.6 else np.ones(size)
        budget, direction = rng.choice([0.5, 1, 1.4, 2]), str(rng.choice(["both", "both", "up", "down"]))
        part = ro.Budget(center, spread, budget, weights, direction)
        chosen = part if kind == "budget" else chosen & part
        rows += [weights * signs for signs in product([1, -1], repeat=size)]
        limits += [budget] * 2**size
        if direction != "both":
            rows += list(np.eye(size) * (1 if direction == "down" else -1))
            limits += [0.0] * size
    if kind in ("polyhedron", "mixed"):
        A, b = rng.integers(-2, 3, (2, size)), rng.uniform(0.1, 1.5, 2)
        chosen &= ro.Polyhedron(A / spread, b + A @ (center / spread))
        rows, limits = rows + list(A), limits + list(b)
    if kind == "flat":
        a = rng.choice([-1, 1, 2], size)
        chosen &= ro.Polyhedron(None, None, [a / spread], [a @ (center / spread) + 0.3])
        rows, limits = [*rows, a, -a], [*limits, 0.3, -0.3]
    return chosen, center + vertices(np.array(rows, dtype=float), np.array(limits)) * spread


@dataclass
class RandomModel:
    """Row i is [1, ξ] @ first[i] @ [1, x] + second[i] @ y. Row 0 is the cost; the others are ≤ 0, or = 0."""

    first: np.ndarray
    second: np.ndarray
    equality: np.ndarray
    integer: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    sees: np.ndarray
    sense: int
    sets: list
    vertices: np.ndarray

    @classmethod
    def draw(cls, seed, integers=True, unit=1.0, origin=0.0):
        """The problem is the same whatever the parameters' ``unit`` and ``origin``."""
        rng = np.random.default_rng(seed)
        sizes = [[1], [2], [3], [2, 1], [2, 2]][rng.integers(5)]
        drawn = [random_polytope(rng, size, unit, origin) for size in sizes]
        corners = np.array([np.concatenate(point) for point in product(*(points for _, points in drawn))])
        k, n, m, rows = sum(sizes), rng.integers(1, 4), rng.integers(1, 5), 1 + rng.integers(2, 6)
        first = rng.integers(-3, 4, (rows, 1 + k, 1 + n)) * (rng.random((rows, 1 + k, 1 + n)) < 0.6) / 1.0
        first[:, 1:, 1:] *= 0.3 * (rng.random((rows, 1, n)) < 0.4)
        equality = (rng.random(rows) < 0.12) & (np.arange(rows) > 0)
        first[1:, 0, 0] -= rng.uniform(0, 9, rows - 1) * ~equality[1:]
        second = rng.integers(-3, 4, (rows, m)) * (rng.random((rows, m)) < 0.7) / 1.0
        lower, upper = rng.choice([0, -6, -6, -np.inf], n + m), rng.choice([1, 8, 8, 8, np.inf], n + m)
        integer = (rng.random(n) < 0.4) & integers & np.isfinite(lower[:n]) & np.isfinite(upper[:n])
        sees = (rng.random((m, k)) < 0.6) | (rng.random() < 0.4)
        sets = [(size, chosen) for size, (chosen, _) in zip(sizes, drawn, strict=True)]
        first[:, 1:] /= unit
        first[:, 0] -= origin * first[:, 1:].sum(axis=1)
        return cls(first, second, equality, integer, lower, upper, sees, rng.choice([1, -1]), sets, corners)

    @classmethod
    def two_stage(cls, seed, **placing):
        """Every recourse variable sees everything. Some models pay for their violations, and so are never
        infeasible; every third one has prices from 1e-3 to 1e5."""
        drawn, rng = cls.draw(seed, **placing), np.random.default_rng([seed, 1])
        if seed % 2:
            rows = len(drawn.second) - 1
            drawn.second = np.hstack([drawn.second, np.vstack([rng.uniform(1, 9, rows), -np.eye(rows)])])
            drawn.lower, drawn.upper = np.r_[drawn.lower, [0] * rows], np.r_[drawn.upper, [np.inf] * rows]
            drawn.first[1:, 0, 0] += rng.uniform(0, 9, rows)
        if seed % 3 == 0:
            drawn.second[0] *= 10.0 ** rng.uniform(-3, 4, drawn.second.shape[1])
        drawn.sees = np.ones((drawn.second.shape[1], drawn.sees.shape[1]), dtype=bool)
        return drawn

    def in_other_units(self, seed):
        """The same problem, with its rows and recourse variables rescaled: coefficients from 1e-3 to 1e5."""
        rng, n = np.random.default_rng([seed, 2]), len(self.integer)
        rows, columns = (10.0 ** rng.uniform(-1.5, 2.5, size) for size in self.second.shape)
        rows[0], units = 1.0, np.r_[np.ones(n), columns]
        scaled = {"first": self.first * rows[:, None, None], "second": self.second * np.outer(rows, columns)}
        return replace(self, **scaled, lower=self.lower / units, upper=self.upper / units)

    def degenerate(self, seed):
        """The same problem, with a row twice, the sum of two rows, a row of zeros, and each set met with itself."""
        pair = np.random.default_rng([seed, 3]).integers(1, len(self.first), 2)
        mixes = np.eye(len(self.first))
        mixes = np.vstack([mixes, 3 * mixes[pair[0]], mixes[pair].sum(axis=0), 0 * mixes[0]])
        equality = np.r_[self.equality, self.equality[pair[0]], self.equality[pair].all(), seed % 2 == 0]
        sets = [(size, own if isinstance(own, ro.Scenarios) else own & own) for size, own in self.sets]
        rows = {"first": np.tensordot(mixes, self.first, 1), "second": mixes @ self.second}
        return replace(self, **rows, equality=equality, sets=sets)

    def problem(self):
        (m, k), n = self.sees.shape, len(self.integer)
        model = pyo.ConcreteModel()
        model.z = pyo.Param(range(k), mutable=True)
        model.x = pyo.Var(range(n), within=lambda _, j: pyo.Integers if self.integer[j] else pyo.Reals)
        model.y = pyo.Var(range(m))
        x, y, z = [1, *model.x.values()], list(model.y.values()), [1, *(model.z[p] for p in range(k))]
        for variable, low, high in zip(x[1:] + y, self.lower, self.upper, strict=True):
            variable.bounds = (low, high)

        def row(i):
            here = sum(float(a) * z[p] * x[j] for (p, j), a in np.ndenumerate(self.first[i]) if a)
            return here + sum(float(b) * v for b, v in zip(self.second[i], y, strict=True)) + 0 * x[1]

        model.row = pyo.Constraint(
            range(1, len(self.first)), rule=lambda _, i: (0 if self.equality[i] else None, row(i), 0)
        )
        model.cost = pyo.Objective(
            expr=int(self.sense) * row(0), sense=pyo.minimize if self.sense > 0 else pyo.maximize
        )
        problem, start = ro.Problem(model), 1
        for size, chosen in self.sets:
            problem.uncertain(z[start : start + size], chosen, allow_unused=True)
            start += size
        for variable, seen in zip(y, self.sees, strict=True):
            problem.adjustable(variable, [z[1 + p] for p in np.flatnonzero(seen)])
        return problem

    def enumerate(self, policy):
        """The status and the objective, with every row written at every vertex over [x, rules, worst cost]."""
        m, n = len(self.sees), len(self.integer)
        allowed = np.column_stack([np.ones(m), self.sees * (policy == "affine")])
        constraints, count = [], len(self.vertices)
        for point, own in zip(np.column_stack([np.ones(count), self.vertices]), np.eye(count), strict=True):
            y = np.kron(np.eye(m), own) if policy == "exact" else np.kron(np.eye(m), point) * allowed.ravel()
            here = np.einsum("p,ipj->ij", point, self.first)
            rows = np.column_stack([here[:, 1:], self.second @ y, -np.eye(len(here), 1)])
            constraints.append(LinearConstraint(rows, np.where(self.equality, -here[:, 0], -np.inf), -here[:, 0]))
            constraints.append(LinearConstraint(np.pad(y, ((0, 0), (n, 1))), self.lower[n:], self.upper[n:]))
        rest = y.shape[1] + 1
        bounds = Bounds(np.r_[self.lower[:n], [-np.inf] * rest], np.r_[self.upper[:n], [np.inf] * rest])
        common = {"constraints": constraints, "bounds": bounds, "integrality": np.r_[self.integer, [0] * rest]}
        if milp(np.zeros(n + rest), **common).status == 2:
            return "infeasible", None
        for presolve in (False, True):  # each fails now and then
            found = milp(np.eye(n + rest)[-1], **common, options={"mip_rel_gap": 0, "presolve": presolve})
            if found.status == 0:
                return "optimal", self.sense * found.fun
        return "unbounded", None
