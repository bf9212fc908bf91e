"""Parameters are found wherever Pyomo lets them stand."""

import math

import pyomo.environ as pyo
import pytest

import robustopt as ro


def test_a_coefficient_whose_value_is_zero_is_kept(algorithm):
    m = pyo.ConcreteModel()
    m.u, m.x = pyo.Param(mutable=True, initialize=0), pyo.Var(bounds=(0, 10))
    m.row, m.gain = pyo.Constraint(expr=m.u * m.x <= 4), pyo.Objective(expr=m.x, sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.u, ro.Box(-1, 2))
    assert problem.solve("nominal").objective == 10
    assert problem.solve("static", algorithm=algorithm).objective == pytest.approx(2)


def test_blocks_named_expressions_slices_and_several_sets(algorithm):
    m = pyo.ConcreteModel()
    m.margin = pyo.Param(mutable=True, initialize=2)

    @m.Block(["east", "west"])
    def site(b, _):
        b.need, b.price = pyo.Param(mutable=True), pyo.Param(mutable=True)
        b.stock = pyo.Var()
        b.padded = pyo.Expression(expr=m.margin * (b.need + 1) / 2)
        b.enough = pyo.Constraint(expr=(b.padded, b.stock, 50))

    m.ignored = pyo.Constraint(expr=m.site["east"].stock >= 40)
    m.ignored.deactivate()
    m.cost = pyo.Objective(expr=sum(b.price * b.stock for b in m.site.values()))
    problem = ro.Problem(m)
    problem.uncertain(m.site[:].need, ro.Box(0, {"west": 3, "east": 2}))
    problem.uncertain(m.site[:].price, ro.NormBall(1, 1))
    result = problem.solve("static", algorithm=algorithm)
    assert result.objective == pytest.approx(3 + 4 + 5, abs=1e-5)
    assert result.worst_case(m.site[:].price).tolist() == pytest.approx([1.6, 1.8], abs=1e-5)
    m.margin = 4
    assert problem.solve("static").objective == pytest.approx(24, abs=1e-5)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize(("domain", "cost"), [(pyo.Reals, 0.125), (pyo.Integers, 0.25)])
def test_quadratic_first_stage_costs(sense, domain, cost, algorithm):
    """The worst cost is (x − 1)² + (x − 1/2)², least at x = 3/4, or at 1 among integers."""
    m = pyo.ConcreteModel()
    m.z, m.x, m.y = pyo.Param(mutable=True), pyo.Var(within=domain, bounds=(-5, 5)), pyo.Var()
    m.follow = pyo.Constraint(expr=m.y >= m.z - m.x)
    m.cost = pyo.Objective(expr=int(sense) * ((m.x - 1) ** 2 + m.x**2 + m.y), sense=sense)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Box(0, 0.25))
    problem.adjustable(m.y)
    assert problem.solve("affine", algorithm=algorithm).objective == pytest.approx(int(sense) * cost, abs=1e-6)


def test_a_rule_on_a_linear_expression():
    m = pyo.ConcreteModel()
    m.z, m.y, m.error = pyo.Param([1, 2], mutable=True), pyo.Var(), pyo.Var()
    m.close = pyo.Constraint([1, -1], rule=lambda m, sign: sign * (m.y - m.z[1] - 2 * m.z[2]) <= m.error)
    m.cost = pyo.Objective(expr=m.error)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Box(0, 1))
    for seen, error in ((m.z[1] + 2 * m.z[2], 0), (m.z[1] + m.z[2], 0.5)):
        problem.adjustable(m.y, [seen])
        assert problem.solve("affine").objective == pytest.approx(error, abs=1e-7)


@pytest.mark.parametrize("norm", [1, 1.5, 2, 3, math.inf])
@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_any_norm_meets_its_dual(norm, domain, algorithm):
    """x ≥ (3, 4) costs its dual norm at worst."""
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param([3, 4], mutable=True), pyo.Var([3, 4], within=domain, bounds=(-9, 9))
    m.enough = pyo.Constraint([3, 4], rule=lambda m, i: m.x[i] >= i)
    m.cost = pyo.Objective(expr=pyo.sum_product(m.z, m.x))
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.NormBall(0, 1, norm))
    dual = {1: 4, math.inf: 7}.get(norm) or (3 ** (q := norm / (norm - 1)) + 4**q) ** (1 / q)
    assert problem.solve("static", algorithm=algorithm).objective == pytest.approx(dual, rel=1e-5)
    counterpart = problem.counterpart("static")
    pyo.SolverFactory("clarabel").solve(counterpart)
    assert pyo.value(counterpart.cost) == pytest.approx(dual, rel=1e-5)


@pytest.mark.parametrize("extra", ["none", "constant", "bare", "fixed", "param", "uncertain", "outside"])
def test_long_sums_on_either_side(extra):
    """With every x at its bound, t is the difference of the two sides, as Pyomo values them."""
    m, other = pyo.ConcreteModel(), pyo.ConcreteModel()
    m.x, m.t, m.held = pyo.Var(range(20), bounds=lambda _, j: (j, j), initialize=lambda _, j: j), pyo.Var(), pyo.Var()
    m.u, m.p = pyo.Param(mutable=True, initialize=3), pyo.Param(mutable=True, initialize=7)
    m.held.fix(5)
    other.w = pyo.Var(bounds=(4, 4), initialize=4)
    terms = {"none": 0, "constant": 9, "bare": m.x[3], "fixed": 2 * m.held, "param": m.p * m.x[2]}
    term = (terms | {"uncertain": m.u * m.x[2], "outside": 2 * other.w})[extra]
    left, right = sum((j + 2) * m.x[j % 20] for j in range(30)) + term, sum(0.5 * x for x in m.x.values()) - term
    m.row, m.cost = pyo.Constraint(expr=left <= right + 2 * m.t), pyo.Objective(expr=2 * m.t)
    problem = ro.Problem(m)
    if extra == "uncertain":
        problem.uncertain(m.u, ro.Box(0, 3))
    assert problem.solve("static").objective == pytest.approx(pyo.value(left - right))
