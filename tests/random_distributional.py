"""Seeded problems under sets of distributions, and oracles that share nothing with the library's reformulations."""

import itertools
from dataclasses import dataclass

import numpy as np
import ot
import pyomo.environ as pyo
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import robustopt as ro

SUPPORTS = ("none", "box", "open box", "polyhedron", "open polyhedron", "ellipsoid", "budget")


@dataclass
class Ball:
    """``A ξ ≤ b`` and ``‖ξ‖ ≤ disc`` describe the support. ``stretch`` maps a move to the vector whose norm counts."""

    samples: np.ndarray
    weights: np.ndarray
    radius: float
    norm: float
    order: float
    stretch: np.ndarray
    metric: dict
    support: object
    A: np.ndarray
    b: np.ndarray
    disc: float = np.inf

    def declared(self, radius=None):
        radius = self.radius if radius is None else radius
        return ro.Wasserstein(
            self.samples, radius, order=self.order, support=self.support, weights=self.weights, **self.metric
        )

    def holds(self, points, slack=1e-6):
        slack = slack * np.maximum(1, np.abs(points).max(axis=1))
        return (points @ self.A.T - self.b <= slack[:, None]).all(axis=1) & (
            np.linalg.norm(points, axis=1) <= self.disc + slack
        )

    def lengths(self, points):
        return cdist(self.samples @ self.stretch.T, points @ self.stretch.T, "minkowski", p=self.norm)

    def spent(self, atoms, weights):
        """The distance from the samples by POT, as a share of the radius."""
        lengths = self.lengths(atoms) / self.radius
        if self.order == np.inf:
            return 1 + ot.emd2(self.weights, weights, 1.0 * (lengths > 1 + 1e-7))
        return ot.emd2(self.weights, weights, lengths**self.order) ** (1 / self.order)

    def grid(self, rng, count=150):
        """Points of the support: the samples, scattered ones, and mixes of a sample's coordinates with a box's ends."""
        size = self.samples.shape[1]
        scales = rng.choice([self.radius, 0.5, 3, 30], (count, 1))
        near = self.samples[rng.integers(len(self.samples), size=count)] + scales * rng.normal(size=(count, size))
        corners = [
            np.where(mix, 2.0 * np.array(mix), sample)
            for sample in self.samples
            for mix in itertools.product((0, -1, 1), repeat=size)
        ]
        points = np.vstack([corners, near])
        return points[self.holds(points, 0)]

    def worst_on(self, points, losses, criterion):
        """The worst criterion among the distributions on ``points``, by a plan to the tail and one to the rest."""
        lengths, count = self.lengths(points), len(self.samples)
        tail = 1 - criterion.level
        gains = np.concatenate(
            [np.tile(losses * factor, count) for factor in (criterion.mean, criterion.mean + criterion.cvar / tail)]
        )
        margins = np.tile(np.kron(np.eye(count), np.ones(len(points))), 2)
        in_tail = np.repeat([0.0, 1.0], lengths.size)
        lengths = np.tile(lengths.ravel(), 2)
        found = linprog(
            -gains,
            A_ub=None if self.order == np.inf else [(lengths / self.radius) ** self.order],
            b_ub=None if self.order == np.inf else [1],
            A_eq=np.vstack([margins, in_tail]),
            b_eq=[*self.weights, tail],
            bounds=[(0, 0 if self.order == np.inf and length > self.radius else None) for length in lengths],
        )
        return -found.fun


def random_ball(rng, size, supports=SUPPORTS, norms=(1, 2, np.inf, "matrix", "scaled"), orders=(1, 2, np.inf), most=8):
    count, kind, norm = rng.integers(1, most + 1), rng.choice(supports), norms[rng.integers(len(norms))]
    samples = rng.uniform(-1, 1, (count, size)).round(rng.choice([1, 6])) / max(1, size / 2)
    stretch, metric = np.eye(size), {"norm": norm}
    if norm == "matrix":
        stretch = np.eye(size) + 0.3 * rng.normal(size=(size, size))
        norm, metric = 2, {"norm": stretch.T @ stretch}
    elif norm == "scaled":
        scale, norm = rng.uniform(0.5, 2, size), rng.choice([1, 2, np.inf])
        stretch, metric = np.diag(1 / scale), {"norm": norm, "scale": scale}
    axes, cuts = np.vstack([np.eye(size), -np.eye(size)]), rng.normal(size=(2, size))
    limits = (samples @ cuts.T).max(axis=0) + rng.choice([0, 0.3], 2)
    signs = np.array(list(itertools.product((-1, 1), repeat=size)))
    support, A, b, *disc = {
        "none": (None, axes[:0], []),
        "box": (ro.Box(-2, 2), axes, [2] * 2 * size),
        "open box": (ro.Box(-2, np.inf), axes[size:], [2] * size),
        "polyhedron": (
            ro.Box(-2, 2) & ro.Polyhedron(cuts, limits),
            np.vstack([axes, cuts]),
            [*[2] * 2 * size, *limits],
        ),
        "open polyhedron": (ro.Polyhedron(cuts, limits), cuts, limits),
        "ellipsoid": (ro.Ellipsoid(0, 1, 2), axes[:0], [], 2),
        "budget": (ro.Budget(0, 2, 1.25), np.vstack([axes, signs]), [2] * 2 * size + [2.5] * len(signs)),
    }[kind]
    weights = rng.dirichlet(np.full(count, 3.0)) if rng.random() < 0.5 else np.full(count, 1 / count)
    radius = rng.choice([0.02, 0.2, 0.7, 2.5])
    return Ball(
        samples, weights, radius, norm, rng.choice(orders), stretch, metric, support, A, np.array(b, float), *disc
    )


def random_criterion(rng):
    level = rng.choice([0.5, 0.8, 0.95])
    return [ro.Expectation(), ro.CVaR(level), ro.MeanCVaR(level, 1, 2)][rng.integers(3)]


@dataclass
class Maxima:
    """cost·x + Σ_t max_k (slopes[t, k] @ [1, x])·ξ + base[t, k] @ [1, x], over x in [−1, 1]."""

    cost: np.ndarray
    slopes: np.ndarray
    base: np.ndarray
    integer: bool = False

    @classmethod
    def random(cls, rng, size):
        terms, pieces = rng.choice([1, 1, 2]), rng.integers(1, 4)
        slopes = rng.normal(size=(terms, pieces, size, 3)).round(1)
        slopes[0, 0, 0, 0] += 0.05
        slopes[..., 1:] *= rng.random() < 0.6
        if rng.random() < 0.7:  # each term has its own parameters
            slopes *= (np.arange(size) % terms == np.arange(terms)[:, None])[:, None, :, None]
        return cls(rng.normal(size=2) / 3, slopes, rng.normal(size=(terms, pieces, 3)), rng.random() < 0.15)

    def problem(self, ambiguity, disguised=False):
        """``disguised`` splits each maximum between two variables, which makes it a real recourse."""
        terms, pieces, size, _ = self.slopes.shape
        m = pyo.ConcreteModel()
        m.xi = pyo.Param(range(size), mutable=True)
        m.x = pyo.Var(range(2), bounds=(-1, 1))
        m.x[0].domain = pyo.Integers if self.integer else pyo.Reals
        m.y = pyo.Var(range(terms), range(1 + disguised))

        def affine(numbers):
            return float(numbers[0]) + float(numbers[1]) * m.x[0] + float(numbers[2]) * m.x[1]

        @m.Constraint(range(terms), range(pieces))
        def above(m, t, k):
            return sum(m.y[t, :]) >= affine(self.base[t, k]) + sum(
                affine(self.slopes[t, k, j]) * m.xi[j] for j in range(size)
            )

        m.cost = pyo.Objective(expr=affine([0, *self.cost]) + sum(m.y.values()))
        problem = ro.Problem(m)
        problem.uncertain(m.xi, ambiguity)
        problem.adjustable(m.y)
        return problem

    def losses(self, x, points):
        full = np.array([1, *x])
        return self.cost @ full[1:] + (np.einsum("tkj,nj->ntk", self.slopes @ full, points) + self.base @ full).max(
            axis=2
        ).sum(axis=1)


def criterion_of(losses, weights, criterion):
    """By Rockafellar and Uryasev's minimum, which is at one of the losses."""
    tails = losses + np.maximum(losses - losses[:, None], 0) @ weights / (1 - criterion.level)
    return criterion.mean * weights @ losses + criterion.cvar * tails.min()


def check_worst_case(ball, result, criterion, losses_at, rng):
    """The distribution is in the ball and attains the objective, and none on a grid does worse."""
    worst = result.worst_case()
    atoms, weights = worst.atoms.to_numpy(), worst.weights.to_numpy()
    assert ball.holds(atoms).all()
    assert weights.min() > 0 and abs(weights.sum() - 1) < 1e-12
    assert ball.spent(atoms, weights) <= 1 + 1e-6
    tolerance = 1e-6 * max(1, abs(result.objective))
    assert abs(criterion_of(losses_at(atoms), weights, criterion) - result.objective) <= tolerance, worst.message
    assert abs(worst.value - result.objective) <= tolerance
    assert worst.attained or (ball.order == 1 and "No distribution attains" in worst.message), worst.message
    grid = ball.grid(rng)
    assert ball.worst_on(grid, losses_at(grid), criterion) <= result.objective + tolerance
