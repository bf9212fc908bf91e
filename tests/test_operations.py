"""Dispatch, charging, traffic and the bilinear ADMM against closed forms, enumeration and SciPy's nonlinear solver."""

from itertools import combinations

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import minimize

import robustopt as ro
from robustopt.operations import (
    Battery,
    BilinearADMM,
    Block,
    conic_traffic_model,
    dispatch_model,
    economic_dispatch,
    plan_charging,
    route_traffic,
    traffic_model,
)

UNITS = pd.DataFrame(
    [(561, 7.92, 0.001562, 150, 600), (310, 7.85, 0.00194, 100, 400), (78, 7.97, 0.00482, 50, 200)],
    ["coal", "oil", "gas"],
    ["constant", "linear", "quadratic", "minimum", "maximum"],
)
ROADS = pd.DataFrame(
    [
        (1, 2, 5, 0.1, 10),
        (1, 3, 2, 0.3, 30),
        (1, 4, 12, 0.2, 8),
        (2, 3, 1, 0.1, 20),
        (2, 4, 3, 0.2, 9),
        (3, 4, 4, 0.1, 20),
    ],
    columns=["start", "end", "time", "delay", "capacity"],
)


def least(function, start, **options):
    found = minimize(function, start, method="SLSQP", options={"ftol": 1e-13, "maxiter": 1000}, **options)
    return found.fun, found.x


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_the_clarabel_plugin_gives_the_duals_that_highs_does(sense):
    m = pyo.ConcreteModel()
    m.x, m.dual, m.rows = pyo.Var(range(7)), pyo.Suffix(direction=pyo.Suffix.IMPORT), pyo.ConstraintList()
    x, three = m.x, pyo.Param(mutable=True, initialize=3)
    m.three = three
    for row in (x[0] >= 1, -x[1] <= 2, x[2] == 3, three == x[3], (1, x[4], 2), x[5] >= x[0], 2 * x[0] == x[6]):
        m.rows.add(row)
    m.cost = pyo.Objective(expr=sense * sum((k + 1) * x[k] for k in range(7)), sense=sense)
    pyo.SolverFactory("highs").solve(m)
    expected = [m.dual[row] for row in m.rows.values()]
    pyo.SolverFactory("clarabel").solve(m)
    assert [m.dual[row] for row in m.rows.values()] == pytest.approx(expected, abs=1e-6)


def test_dispatch_without_limits_has_equal_marginal_costs():
    found, weights = economic_dispatch(UNITS[["linear", "quadratic"]], 2000), 0.5 / UNITS["quadratic"]
    price = (2000 + weights @ UNITS["linear"]) / weights.sum()
    assert found.price == pytest.approx(price)
    assert found.units["mw"].tolist() == pytest.approx(((price - UNITS["linear"]) * weights).tolist())


def test_wood_and_wollenbergs_three_dispatches():
    plain = economic_dispatch(UNITS, 850)
    assert (plain.units["mw"].round(1).tolist(), round(plain.price, 3)) == ([393.2, 334.6, 122.2], 9.148)
    cheap = UNITS.copy()
    cheap.loc["coal", ["constant", "linear", "quadratic"]] = 459, 6.48, 0.00128
    limited = economic_dispatch(cheap, 850)
    assert (limited.units["mw"].round(1).tolist(), round(limited.price, 3)) == ([600, 187.1, 62.9], 8.576)
    lossy = economic_dispatch(UNITS, 850, losses={"gas": 12e-5, "oil": 9e-5, "coal": 3e-5})
    assert (lossy.objective, lossy.price, lossy.loss) == pytest.approx((8344.593, 9.5284, 15.829), abs=6e-4)
    assert lossy.plot().axes[0].get_xticklabels()[0].get_text() == "coal"


def test_a_robust_dispatch_against_scipy_and_its_price_against_a_difference():
    constant, linear, square, low, high = UNITS.to_numpy().T
    rows = [{"type": "eq", "fun": lambda v: [v[:3].sum() - 10.5, v[3:].sum() - 1]}]
    rows.append(
        {"type": "ineq", "fun": lambda v: [*(high / 100 - v[:3] - 1.2 * v[3:]), *(v[:3] - 1.2 * v[3:] - low / 100)]}
    )
    value, _ = least(
        lambda v: (constant.sum() + 100 * linear @ v[:3] + square @ (1e4 * v[:3] ** 2 + 4800 * v[3:] ** 2)) / 1e3,
        [5, 3.5, 2, 0.4, 0.3, 0.3],
        constraints=rows,
        bounds=[(0, None)] * 6,
    )
    found, below, above = (economic_dispatch(UNITS, mw, deviation=120) for mw in (1050, 1049, 1051))
    assert found.objective == pytest.approx(1e3 * value, rel=1e-8) and found.worst_cost > found.objective >= found.bound
    assert found.price == pytest.approx((above.objective - below.objective) / 2, rel=1e-5)
    assert (found.units["mw"] + 120 * found.units["share"] <= high + 1e-6).all()


def test_a_battery_buys_low_and_never_burns_energy_at_a_negative_price():
    battery = Battery(10, 5, charge_efficiency=0.8, discharge_efficiency=0.5)
    plan = plan_charging(battery, {"price": [1, 9], "load": [0, 6]})
    assert plan.objective == pytest.approx(5 + 9 * (6 - 2)) and plan.plot().axes
    full = Battery(10, 5, charge_efficiency=0.5, initial=10)
    assert plan_charging(full, {"price": [-1]}).objective == pytest.approx(0)


def test_a_vehicle_meets_its_departure_target_in_the_cheapest_hours_that_it_is_connected():
    periods = pd.DataFrame({"price": [3, 1, 2, 0.5, 0], "connected": [1, 1, 1, 0, 1]}, list("abcde"))
    plan = plan_charging(Battery(50, 8, discharge=0), periods, targets={"d": 6}, hours=0.5)
    assert plan.schedule()["charge"][:4].tolist() == pytest.approx([0, 8, 4, 0]) and plan.objective == pytest.approx(8)
    assert plan_charging(Battery(50, 1), periods, targets={"a": 6}).result.status == "infeasible"


def test_a_fixed_schedules_worst_bill_is_that_of_its_worst_periods():
    rng, hour = np.random.default_rng(0), np.arange(48) / 2
    price, solar = 0.1 + 0.15 * np.sin(hour / 4), np.maximum(0, 6 * np.sin((hour - 6) / 12 * np.pi))
    day = {"price": price, "sell_price": price - 0.1, "load": rng.uniform(0.3, 3, 48), "solar": solar}
    plan = plan_charging(Battery(13.5, 5, charge_efficiency=0.9, initial=4), day, "static", hours=0.5, budget=4)
    usual, dark = ((price * s["buy"] - (price - 0.1) * s["sell"]) / 2 for s in map(plan.schedule, (solar, 0.7 * solar)))
    assert plan.objective == pytest.approx(usual.sum() + (dark - usual).nlargest(4).sum(), abs=1e-5)


def test_an_affine_battery_follows_only_the_past_and_beats_a_fixed_one():
    periods = {"price": [1, 1, 1], "solar": [4, 4, 0], "load": [0, 0, 9]}
    plans = [
        plan_charging(Battery(20, 10), periods, p, deviation=0.5, budget=1) for p in ("nominal", "affine", "static")
    ]
    assert [plan.objective for plan in plans] == pytest.approx([1, 3, 3])
    periods["price"] = [5, 5, 1]
    affine, static = (plan_charging(Battery(20, 10), periods, p, deviation=0.5, budget=1) for p in ("affine", "static"))
    assert (affine.objective, static.objective) == pytest.approx((3, 5))
    dark, bright = (affine.schedule([4, later, 0]) for later in (2, 6))
    assert dark.iloc[0].tolist() == bright.iloc[0].tolist() and bright["charge"][1] > dark["charge"][1]
    assert static.schedule([0, 9, 0])["buy"].tolist() == pytest.approx([2, 0, 5])
    with pytest.raises(ro.ModelError, match="darker"):
        affine.schedule([2, 2, 0])
    assert (dark["charge"] * dark["discharge"] == 0).all() and affine.result.verify() < 1e-6


@pytest.mark.parametrize(
    ("growth", "loss", "budget"), [(0, 0, np.inf), (0.2, 0, np.inf), (0, 0.2, np.inf), (0.1, 0.2, 2)]
)
def test_traffic_against_scipy_over_the_routes(growth, loss, budget):
    routes = np.array(
        [
            [1, 0, 0, 0, 1, 0],
            [1, 0, 0, 1, 0, 1],
            [0, 1, 0, 0, 0, 1],
            [0, 0, 1, 0, 0, 0],
            [0, 0, 0, 0, 1, 0],
            [0, 0, 0, 1, 0, 1],
        ]
    )
    time, delay, capacity = ROADS[["time", "delay", "capacity"]].to_numpy().T
    cases = [capacity * (1 - loss * np.isin(range(6), hit)) for hit in combinations(range(6), int(min(budget, 6)))]

    def room(v):
        x = (1 + growth) * v[:-1] @ routes
        return [v[-1] - x @ (time + delay * x / np.maximum(1e-3, 1 - x / c)) / 100 for c in cases]

    rows = [{"type": "eq", "fun": lambda v: [v[:4].sum() - 17, v[4:6].sum() - 2]}, {"type": "ineq", "fun": room}]
    value, _ = least(lambda v: v[-1], [3, 0, 10, 4, 1, 1, 9], constraints=rows, bounds=[(0, None)] * 7)
    found = route_traffic(
        ROADS, {(1, 4): 17, (2, 4): 2}, volume_deviation=growth, capacity_deviation=loss, budget=budget
    )
    assert (found.objective, found.bound) == pytest.approx((100 * value,) * 2, rel=1e-6) and found.plot().axes
    assert found.nominal <= found.objective
    pyo.SolverFactory("clarabel").solve(
        cones := conic_traffic_model(
            ROADS, {(1, 4): 17, (2, 4): 2}, volume_deviation=growth, capacity_deviation=loss, budget=budget
        )
    )
    assert [pyo.value(own) for own in (cones.cost, cones.flow[2])] == pytest.approx(
        [100 * value, found.roads["worst_flow"][2]], rel=1e-3
    )
    problem = ro.Problem(m := traffic_model(ROADS, {(1, 4): 17, (2, 4): 2}))
    problem.uncertain(m.volume, ro.Box([17, 2], np.multiply([17, 2], 1 + growth)))
    problem.uncertain(
        m.tightness, ro.Budget(1 / capacity, loss / (1 - loss) / capacity, min(budget, 6), direction="up")
    )
    problem.adjustable(m.waiting)
    assert 100 * value <= problem.solve("exact", gap=1e-6).objective <= 100.1 * value


@pytest.mark.parametrize("seed", range(30))
def test_a_dispatch_at_one_price_is_that_of_its_pyomo_model(seed):
    rng = np.random.default_rng(seed)
    limits = {"minimum": rng.choice([-np.inf, 0, 10], 5, p=[0.1, 0.5, 0.4]), "maximum": rng.choice([10, 40, np.inf], 5)}
    units = {"linear": rng.integers(5, 9, 5), "quadratic": rng.choice([0.01, 0.05], 5), **limits}
    found = economic_dispatch(units, demand := min(rng.choice([50, 60, 93.3]), limits["maximum"].sum()))
    pyo.SolverFactory("clarabel").solve(model := dispatch_model(units, demand))
    assert (found.objective, found.bound, found.units["mw"].sum()) == pytest.approx(
        (*[pyo.value(model.cost)] * 2, demand)
    )


@pytest.mark.parametrize(("capacity", "volume"), [([30, 20, 1e6], 30), (1e6, 30), (3000, 1)])
def test_the_linear_traffic_model_on_roomy_roads(capacity, volume):
    roads = {"start": [1, 1, 2], "end": [2, 3, 3], "time": [1, 5, 1], "delay": 0.1, "capacity": capacity}
    linear = ro.Problem(traffic_model(roads, {(1, 3): volume})).solve("nominal").objective
    assert 1 - 1e-6 <= linear / route_traffic(roads, {(1, 3): volume}).objective <= 1.001


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_admm_ends_where_scipy_stays_and_a_warm_start_saves_sweeps(seed, polish):
    rng = np.random.default_rng(seed)
    products, terms, aims = rng.normal(size=(3, 6, 5)) / 3, rng.normal(size=(3, 6)) / 3, rng.normal(size=11)
    targets, limit = rng.normal(size=3), [np.inf, 1.0][seed % 2]
    solver = BilinearADMM(products, Block(1, -aims[:6], -limit, limit, terms), Block(1, -aims[6:]), polish=polish)
    solver.solve(targets)
    warm, cold = (solver.solve(targets + 1e-3, warm=warm) for warm in (True, False))
    rows = {"type": "eq", "fun": lambda v: products @ v[6:] @ v[:6] + terms @ v[:6] - targets - 1e-3}
    start, bounds = np.append(warm.x, warm.y), [(-limit, limit)] * 6 + [(None, None)] * 5
    value, point = least(lambda v: v @ (v / 2 - aims), start + 0.01, constraints=rows, bounds=bounds)
    assert warm.converged and np.abs(rows["fun"](start)).max() <= 1e-6 and warm.sweeps < cold.sweeps
    assert warm.objective == pytest.approx(value, abs=1e-5) and start == pytest.approx(point, abs=1e-4)


def test_admm_says_when_it_has_not_converged():
    point = BilinearADMM([[[1]]], Block(1, upper=1, lower=-1), Block(1, upper=1, lower=-1)).solve(2, most_sweeps=200)
    assert not point.converged and point.infeasibility == pytest.approx(1) and point.plot().axes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: economic_dispatch(UNITS, 1300), "can make 300 to 1200"),
        (lambda: economic_dispatch(UNITS, 250, losses=1e-4), "not tight"),
        (lambda: economic_dispatch(UNITS.rename(columns={"maximum": "max"}), 850), "unknown column 'max'"),
        (lambda: economic_dispatch(UNITS, 850, losses=1e-4, deviation=5), "not both"),
        (lambda: Battery(10, 5, charge_efficiency=90), "`charge_efficiency` is 90"),
        (lambda: plan_charging(Battery(1, 1), {"price": [1], "sell_price": [2]}), "sell_price at most"),
        (lambda: route_traffic(ROADS, {(1, 4): 40}), r"92\.5% .* 1 → 4, 2 → 4, 3 → 4"),
        (lambda: route_traffic(ROADS, {(4, 1): 1}), "no route"),
        (lambda: route_traffic(ROADS, {(1, 9): 1}), r"has \(1, 9\)"),
        (lambda: BilinearADMM(np.ones((1, 2, 2)), Block(-1), Block()), "positive semidefinite"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ro.RobustOptError, match=message):
        call()
