"""Input past a size limit is refused at once, by name."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pyomo.environ as pyo
import pytest
from flow_cases import SMALL

import robustopt as ro
from robustopt import models, opf


def wide(size, uncertainty):
    m = pyo.ConcreteModel()
    m.u, m.x = pyo.Param(range(size), mutable=True, initialize=0), pyo.Var()
    m.cover = pyo.Constraint(expr=m.x >= sum(m.u.values()))
    m.cost = pyo.Objective(expr=m.x)
    problem = ro.Problem(m)
    problem.uncertain(m.u, uncertainty)
    problem.adjustable(m.x)
    return problem


@pytest.mark.parametrize(("size", "breakpoints"), [(1, np.linspace(0, 1, 1001)), (2001, 100)])
def test_too_many_breakpoints(size, breakpoints):
    with pytest.raises(ro.ModelError, match=r"Lifted breakpoints has .* the limits are 200,000 and 1,000"):
        wide(size, ro.Box(0, 1)).solve(ro.Lifted(breakpoints))


@pytest.mark.parametrize(
    ("policy", "build_set", "message"),
    [
        ("per-sample", lambda samples: ro.Wasserstein(samples, 1, norm=1, support=ro.Box(0, 1)), "each sample"),
        ("exact", lambda samples: ro.KullbackLeibler(samples, 0.1), "recourse for each of 30,000 points"),
    ],
)
def test_too_many_sample_copies_are_rejected_before_allocation(policy, build_set, message):
    samples = np.random.default_rng(0).random((30_000, 40))
    problem = models.facility_location(np.ones((40, 40)), 1, 1, 40, build_set(samples))
    tracemalloc.start()
    try:
        with pytest.raises(ro.ModelError, match=f"{message} would put .* Use fewer samples"):
            problem.solve(policy)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 400e6  # the coefficients alone would take 1.1 GB or more


def test_too_many_scenario_constraints():
    points = np.random.default_rng(0).random((30_000, 40))
    problem = models.covering(None, points[:40], 1, 1, ro.Scenarios(points))
    with pytest.raises(ro.ModelError, match=r"each of 30,000 points would put .* algorithm='cuts'"):
        problem.solve("affine", algorithm="dual")


def test_too_many_pairs_to_transport():
    with pytest.raises(ro.SetError, match="source × target is 10,001 × 10,000 pairs"):
        ro.transport(np.zeros(10_001), np.zeros(10_000))


@pytest.mark.parametrize(
    ("cost", "complaint"),
    [
        (lambda y: sum(y) ** 2, "cost multiplies sums of 10,001 and 10,001 terms"),
        (lambda y: sum((a - b) ** 2 for a, b in pairwise(y)), "dense matrix of order 10,001"),
    ],
)
def test_a_quadratic_cost_that_is_too_dense(cost, complaint):
    problem = wide(1, ro.Box(0, 1))
    problem.model.y = pyo.Var(range(10_001))
    problem.model.cost.expr = cost(problem.model.y.values())
    with pytest.raises(ro.ModelError, match=complaint):
        problem.solve("static")


def test_wide_samples_need_no_dense_matrix_or_are_refused():
    samples = np.random.default_rng(0).random((20, 100_000))
    assert isinstance(ro.fit_set(samples, "box", 0.5), ro.FittedSet)
    with pytest.raises(ro.ModelError, match="'ellipsoid' needs a dense matrix"):
        ro.fit_set(samples, "ellipsoid", 0.5)
    with pytest.raises(ro.ModelError, match="'mahalanobis' needs a dense matrix"):
        ro.transport(samples[:2, :10_001], samples[2:4, :10_001], norm="mahalanobis")


def test_counts_that_would_never_finish(read):
    with pytest.raises(ro.ModelError, match="`periods` is 100000"):
        models.inventory(periods=100_000)
    with pytest.raises(ro.ModelError, match="draws of `errors`"):
        opf.chance_opf(read(SMALL), {3: 0}, [1.0]).overload_rates(10**12)
