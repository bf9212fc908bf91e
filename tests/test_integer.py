"""The shortcuts for integer programs, against SciPy's plain search."""

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import LinearConstraint, milp

import robustopt as ro
from robustopt.solvers import integer


@pytest.mark.generated(12)
def test_each_shortcut_proves_an_interval_around_the_optimum(seed, monkeypatch):
    """Fixed charges with a few side rows. The seed picks the shortcut, and whether one node must hand over."""
    rng, gap = np.random.default_rng(seed), (1e-6, 0.02)[seed % 2]
    monkeypatch.setattr(integer, "_NEAR_FROM_NONZEROS", 0)
    monkeypatch.setattr(integer, "_PLAIN_NODES", (1, 1000)[seed // 2 % 2])
    charges, prices, sizes = rng.uniform(5, 30, 12) * (seed % 3 > 0), rng.uniform(1, 3, 12), rng.uniform(3, 9, 12)
    needs = np.column_stack([np.zeros((4, 12)), -rng.random((4, 12))])
    rows = np.vstack([np.column_stack([-np.diag(sizes), np.eye(12)]), needs, np.repeat([1, 0], 12)])
    limits, cost = np.r_[np.zeros(12), -rng.uniform(5, 15, 4), rng.integers(3, 13)], np.r_[charges, prices]
    expected = milp(
        cost,
        constraints=LinearConstraint(rows, ub=limits),
        integrality=np.repeat([1, 0], 12),
        bounds=(0, np.repeat([1, np.inf], 12)),
        options={"mip_rel_gap": 0},
    )
    m = pyo.ConcreteModel()
    m.on, m.x = pyo.Var(range(12), within=pyo.Binary), pyo.Var(range(12), within=pyo.NonNegativeReals)
    variables = [*m.on.values(), *m.x.values()]
    m.row = pyo.Constraint(range(len(rows)), rule=lambda _, i: np.dot(rows[i], variables) <= limits[i])
    m.cost = pyo.Objective(expr=np.dot(cost, variables))
    result = ro.Problem(m).solve("nominal", gap=gap)
    assert result.status == ("optimal" if expected.success else "infeasible")
    if expected.success:
        assert result.bound - 1e-5 <= expected.fun <= result.objective + 1e-5 and result.gap <= gap + 1e-9
        assert set(result.value(m.on)) <= {0, 1}
