"""A coefficient that a solver may take as zero is scaled up, shown to be harmless, rejected, or named."""

import numpy as np
import pyomo.environ as pyo
import pytest

import robustopt as ro
from robustopt.problem import faint

POLICIES = "static", "affine", "exact"


def lifted_cap(in_row, in_cost=lambda m: 0, most=None):
    """Maximise z + in_cost over z ≤ 5 and z ≤ u + in_row. The worst u is 1, and x has a further row."""
    m = pyo.ConcreteModel()
    m.u, m.x, m.y = pyo.Param(mutable=True), pyo.Var(bounds=(0, most)), pyo.Var()
    m.z, m.q = pyo.Var(bounds=(0, 5)), pyo.Var()
    m.row, m.link = pyo.Constraint(expr=m.z <= m.u + in_row(m)), pyo.Constraint(expr=m.y == m.x + m.q)
    m.gain = pyo.Objective(expr=m.z + in_cost(m), sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.u, ro.Box(1, 2))
    problem.adjustable(m.z)
    return problem


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("in_row", "in_cost", "named"),
    [
        (lambda m: 1e-13 * m.x, lambda m: 0, "In row, x has a coefficient of size 1e-13"),
        (lambda m: 1e-13 * (m.u - 1.5) * m.x, lambda m: 0, "In row, u × x has a coefficient of size 1e-13"),
    ],
)
def test_one_on_a_variable_without_bounds_leaves_no_bound(in_row, in_cost, named, policy):
    """In the first, a vast x lets z reach 5, and a solver stops at 1."""
    with pytest.warns(ro.RobustOptWarning, match=named):
        result = lifted_cap(in_row, in_cost).solve(policy)
    assert named in result.message and (result.status, result.bound) == ("feasible", np.inf)


def test_the_objective_found_may_show_one_to_be_harmless():
    """At a price on x, no better solution can afford enough of it."""
    result = lifted_cap(lambda m: 1e-13 * m.x, lambda m: -m.x).solve("static")
    assert (result.status, result.objective) == ("optimal", pytest.approx(1)) and "zero" not in result.message


def test_infeasibility_that_one_may_cause_is_not_claimed():
    m = (problem := lifted_cap(lambda m: 1e-13 * m.x)).model
    m.z.setlb(3)  # which x = 2e13 allows
    with pytest.warns(ro.RobustOptWarning, match="In row, x has"):
        assert problem.solve("static").status == "unknown"


def test_samples_whose_mean_is_nearly_zero_are_no_faint_coefficient():
    """The mean of |z·x − 1| over z = ±1 is 1 for every x from −1 to 1."""
    m = pyo.ConcreteModel()
    m.z, m.x, m.error = pyo.Param(mutable=True), pyo.Var(), pyo.Var()
    m.sides = pyo.Constraint([1, -1], rule=lambda m, sign: sign * (m.z * m.x - 1) <= m.error)
    m.cost = pyo.Objective(expr=m.error)
    (problem := ro.Problem(m)).uncertain(m.z, ro.Wasserstein([1 + 1e-11, -1], 0.1))
    problem.adjustable(m.error)
    result = problem.solve("exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(1))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("in_row", "in_cost", "most", "expected"),
    [
        (lambda m: 1e-13 * m.x, lambda m: 0, 1e14, 5),
        (lambda m: 0, lambda m: 1e-13 * m.x, 1e14, 11),
        (lambda m: 1e-13 * (m.u - 0.8) * m.x, lambda m: 0, 1e14, 3),
        (lambda m: 1e-10 * m.x, lambda m: -(m.q**2), None, 5),
    ],
)
def test_small_coefficient_of_large_variable_is_scaled_up(in_row, in_cost, most, expected, policy):
    result = lifted_cap(in_row, in_cost, most).solve(policy)
    assert (result.status, result.objective, result.bound) == ("optimal", *[pytest.approx(expected)] * 2)


@pytest.mark.parametrize("policy", POLICIES)
def test_small_gain_on_unbounded_variable_is_unbounded(policy):
    assert lifted_cap(lambda m: 0, lambda m: 1e-13 * m.x).solve(policy).status == "unbounded"


def test_only_coefficient_of_variable_is_scaled_up():
    problem = lifted_cap(lambda m: 1e-13 * m.x)
    problem.model.link.deactivate()
    assert problem.solve("static").objective == pytest.approx(5)


def test_small_coefficient_of_large_parameter_is_scaled_up():
    m = (problem := lifted_cap(lambda m: 0)).model
    m.v = pyo.Param(mutable=True)
    m.row.set_value(m.z <= m.u + 1e-13 * m.v)
    problem.uncertain(m.v, ro.Box(-5e12, 5e12))
    assert problem.solve("exact").objective == pytest.approx(0.5)


def test_small_coefficient_that_no_scaling_lifts_is_rejected():
    """The other constraints give x a magnitude of 1, while its bound lets the small term reach 10."""
    m = (problem := lifted_cap(lambda m: 1e-13 * m.x, most=1e14)).model
    m.minimum = pyo.Constraint([1, 2, 3], rule=lambda m, i: m.x + i * m.z >= i)
    with pytest.raises(ro.ModelError, match="In row, x has a coefficient of size 1e-13"):
        problem.solve("static")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("size", "most"), [(1e-13, 10), (1e-10, 1e10)])
def test_one_that_is_harmless_or_kept_costs_no_word_and_no_presolve(size, most, policy, monkeypatch):
    monkeypatch.delattr(faint, "presolve")
    result = lifted_cap(lambda m: size * m.x, most=most).solve(policy)
    assert result.objective == pytest.approx(1 + size * most) and "zero" not in result.message


def test_bounds_that_rows_imply_count(monkeypatch):
    m = (problem := lifted_cap(lambda m: 1e-13 * m.x)).model
    m.q.bounds, m.cap = (-1, 1), pyo.Constraint(expr=m.y <= 10 * m.u)
    with monkeypatch.context() as patch:
        patch.delattr(faint, "presolve")
        assert "zero" not in problem.solve().message
    m.cap.set_value(m.y <= 1e13 * m.u)
    assert problem.solve().objective == pytest.approx(2)


@pytest.mark.parametrize("options", [{}, {"cheapest_at_nominal": True}, {"time_limit": 0}])
def test_dust_solves_without_a_warning_and_is_named_unless_the_objective_bounds_it(options):
    """Both |x − 3| and |y − 4| are at most t − u, so t is the largest u."""
    m = pyo.ConcreteModel()
    m.u, m.x, m.y, m.t, m.sides = pyo.Param(mutable=True), pyo.Var(), pyo.Var(), pyo.Var(), pyo.ConstraintList()
    for angle in np.arange(4) * np.pi / 2:
        m.sides.add(np.cos(angle) * (m.x - 3) + np.sin(angle) * (m.y - 4) + m.u <= m.t)
    m.cost = pyo.Objective(expr=m.t)
    problem = ro.Problem(m)
    problem.uncertain(m.u, ro.Box(1, 2))
    result = problem.solve("static", **options)
    assert ("take as zero" in result.message) == ("time_limit" in options)
    if "time_limit" not in options:
        assert result.status == "optimal" and result.value([m.x, m.y, m.t]).tolist() == pytest.approx([3, 4, 2])


def test_the_distance_to_exact_claims_no_bound_beside_one():
    with pytest.warns(ro.RobustOptWarning):
        result = lifted_cap(lambda m: 1e-13 * m.x).solve("static")
    with pytest.warns(ro.RobustOptWarning, match="In row, x has"):
        distance = result.distance_to_exact()
    assert (distance.relative, distance.bound) == (np.inf, np.inf)
