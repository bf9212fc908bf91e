"""Power flow, unit commitment and operations."""

from functools import partial
from itertools import cycle

import cvxpy as cp
import numpy as np
import power_flow
import real_time
import unit_commitment
from pypower.api import rundcopf, runopf
from scipy.stats import linregress

from features.registry import feature
from robustopt import operations, opf, power
from robustopt.monitoring import Probe

CASES = {14: "14_ieee", 118: "118_ieee", 1354: "1354_pegase"}


def flows(solve, peer, rng, size):
    system, factor = opf.read_system(path := power_flow.path(CASES[size])), rng.uniform(0.9, 1)
    system = system.with_demand(factor * system.loads(None), factor * system.loads(None, "Qd"))
    return lambda: solve(system.with_demand()).objective, partial(
        power_flow.in_pypower, peer, power_flow.pypower_case(path), cycle([factor])
    )


feature("DC power flow, buses", "function", "PYPOWER", *CASES)(partial(flows, opf.dc_opf, rundcopf))
feature("AC power flow, buses", "function", "PYPOWER", *CASES, tolerance=1e-5)(partial(flows, opf.ac_opf, runopf))


@feature("Repeated AC flows, buses", "function", "PYPOWER", 14, 118, 300, tolerance=1e-5)
def repeated_flows(rng, size):
    (solver := opf.ACFlow(real_time.case(size))).solve()
    case, factors = power_flow.pypower_case(power_flow.path(f"{size}_ieee")), rng.uniform(0.98, 1, 6)
    return partial(power_flow.in_ac, solver, cycle(factors)), partial(
        power_flow.in_pypower, runopf, case, cycle(factors)
    )


@feature("Flow proxy at 14 buses, loads", "function", "PYPOWER, a load at a time", 1, 10, 10_000, tolerance=1e-2)
def proxy(rng, size):
    from robustopt import learning  # PyTorch's threads would not survive a fork

    system, case = real_time.case(14), power_flow.pypower_case(power_flow.path("14_ieee"))
    model = learning.FlowProxy.train(learning.generate_flows(system, 60, progress=False))
    factors, prices = rng.uniform(0.9, 1.1, size), system.generators["linear"].to_numpy()
    loads = [np.outer(factors, system.buses[name]) for name in ("Pd", "Qd")]
    return (
        lambda: np.mean(model.predict(*loads).mw @ prices),
        lambda: np.mean([power_flow.in_pypower(runopf, case, iter([factor])) for factor in factors]),
    )


@feature("Checking sensors, steps × buses", "function", "SciPy's `linregress`", (200, 14), (2000, 118), (8000, 300))
def sensors(rng, size):
    probe = Probe(real_time.case(size[1]), amplitude=0.5)
    readings = probe.simulate(signs := probe.signs(size[0], seed=rng), seed=rng)
    moved = probe.response.abs().max(axis=1) > 1e-6

    def peer():
        expected = signs.to_numpy() @ probe.response[moved].to_numpy().T
        return np.median(linregress(expected, readings.loc[:, moved].to_numpy(), axis=0).slope)

    return lambda: probe.check(readings, signs)["gain"][moved].median(), peer


@feature("Chance-constrained flow, buses", "function", "CVXPY", *CASES)
def chance(rng, size):
    system, std = opf.read_system(power_flow.path(CASES[size])), rng.uniform(1, 2)
    buses = system.buses["Pd"].nlargest(8).index
    return (
        lambda: opf.chance_opf(system, dict.fromkeys(buses, 0), std**2).objective,
        partial(power_flow.whole_cone_program, system, buses, std, 0.01),
    )


@feature("Economic dispatch, units", "function", "CVXPY", 5, 100, 1000)
def dispatch(rng, size):
    linear, square, most = rng.uniform(10, 40, size), rng.uniform(0.001, 0.02, size), rng.uniform(50, 400, size)
    units, mw = {"linear": linear, "quadratic": square, "minimum": 0, "maximum": most}, cp.Variable(size, nonneg=True)
    return (
        lambda: operations.economic_dispatch(units, 0.6 * most.sum()).objective,
        lambda: cp.Problem(
            cp.Minimize(linear @ mw + square @ mw**2), [mw <= most, cp.sum(mw) == 0.6 * most.sum()]
        ).solve("CLARABEL"),
    )


@feature("Traffic, roads", "function", "CVXPY", 12, 200, 2000, tolerance=1e-4)
def traffic(rng, size):
    nodes = size // 4
    starts, ends = (
        np.arange(size) % nodes,
        (np.arange(size) + np.r_[[1] * nodes, rng.integers(1, nodes, size - nodes)]) % nodes,
    )
    time, delay, capacity = rng.uniform(1, 5, size), rng.uniform(0.05, 0.3, size), rng.uniform(20, 60, size)
    roads, unit = {"start": starts, "end": ends, "time": time, "delay": delay, "capacity": capacity}, np.eye(nodes)

    def peer():
        x = cp.Variable(size, nonneg=True)
        waiting = (delay * capacity**2) @ (cp.inv_pos(1 - x / capacity) - 1 - x / capacity)
        rows = [(unit[starts] - unit[ends]).T @ x == 18 * (unit[0] - unit[nodes // 2])]
        return cp.Problem(cp.Minimize(time @ x + waiting), rows).solve("CLARABEL")

    return lambda: operations.route_traffic(roads, {(0, nodes // 2): 18}).objective, peer


@feature("Nominal commitment, hours", "function", "Egret", 2, 6, 24, tolerance=2 * unit_commitment.GAP)
def commitment(rng, size):
    day = unit_commitment.DAYS[rng.integers(12)]
    ours = partial(power.unit_commitment, day, "nominal", hours=size, gap=unit_commitment.GAP, samples=0)
    return lambda: ours().result("nominal").objective, lambda: unit_commitment.egret(day, size)[1]


@feature("Affine commitment, hours", "function", "RSOME", 1, 3, 24, tolerance=2 * unit_commitment.GAP)
def robust_commitment(rng, size):
    day = unit_commitment.DAYS[rng.integers(12)]
    return (
        lambda: unit_commitment.ours(day, "affine", {"hours": size})[1],
        (
            lambda: unit_commitment.in_rsome(power.read_case(day).first_hours(size)),
            lambda m: unit_commitment.solve_rsome(m)[1],
        ),
    )


@feature("Battery, periods", "function", "CVXPY", 12, 96, 960, tolerance=1e-5)
def battery(rng, size):
    day = {"price": rng.uniform(1, 5, size), "solar": rng.uniform(0, 6, size), "load": rng.uniform(0, 8, size)}
    store = operations.Battery(20, 8, charge_efficiency=0.9)

    def peer():
        charge, discharge, buy, level = (cp.Variable(size, nonneg=True) for _ in range(4))
        on = cp.Variable(size, boolean=True)
        rows = [level == cp.hstack([0, level[:-1]]) + 0.9 * charge - discharge, level <= 20, charge <= 8 * on]
        rows += [discharge <= 8 * (1 - on), buy + day["solar"] + discharge - charge >= day["load"]]
        return cp.Problem(cp.Minimize(day["price"] @ buy), rows).solve("HIGHS", mip_rel_gap=1e-6)

    return lambda: operations.plan_charging(store, day, "nominal").objective, peer


@feature("State estimation, buses", "function", "`lstsq`, without the tests", *CASES)
def state(rng, size):
    system = opf.read_system(power_flow.path(CASES[size]))
    flow, values = system.dc("matpower").flow, opf.dc_opf(system).branches["mw"]
    values = values + rng.normal(size=len(values))
    meters = {"kind": "flow", "at": values.index, "value": values.to_numpy(), "std": 1.0}

    def peer():
        rows, targets = flow.weighted.toarray()[:, 1:], values.to_numpy() + flow.susceptance * flow.shift
        return np.linalg.norm(rows @ np.linalg.lstsq(rows, targets)[0] - targets)

    return lambda: np.linalg.norm(opf.estimate_state(system, meters).flows - values), peer


@feature("Restoring private loads, buses", "function", "CVXPY", 30, 118, 300, tolerance=1e-2)
def restoring(rng, size):
    cost = opf.dc_opf(system := real_time.case(size)).objective
    noisy = system.buses["Pd"] + rng.laplace(3, 10, size).clip(-5)
    return (
        lambda: opf.restore_loads(system, noisy, cost, 0.001, lowest=-np.inf).distance,
        partial(real_time.nearest_in_cvxpy, system, noisy, cost),
    )


@feature("Bilinear tracking, variables", "function", "SLSQP", 16, 100, 300)
def tracking(rng, size):
    half, count = size // 2, size // 5
    products, aims, before = (
        rng.normal(size=(count, half, half)) / half**0.5,
        rng.normal(size=size),
        rng.normal(size=count),
    )
    solver = operations.BilinearADMM(products, operations.Block(1, -aims[:half]), operations.Block(1, -aims[half:]))
    first, targets = solver.solve(before), before + 1e-3 * rng.normal(size=count)
    return (
        (partial(solver.solve, before), lambda _: solver.solve(targets).objective),
        lambda: power_flow.by_slsqp(products, aims, targets, np.append(first.x, first.y), None).fun,
    )
