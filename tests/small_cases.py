"""Small commitment cases, and their optima by trying every commitment with SciPy alone."""

from itertools import pairwise, product

import numpy as np
from scipy.optimize import linprog


def unit(low, high, price=1.0, on=False, **fields):
    """A unit with one marginal cost and no other limit, unless ``fields`` set one."""
    ramps = dict.fromkeys(["ramp_up_limit", "ramp_down_limit", "ramp_startup_limit", "ramp_shutdown_limit"], high)
    curve = {"piecewise_production": [{"mw": mw, "cost": price * mw} for mw in sorted({low, high})]}
    return {
        "must_run": 0,
        "power_output_minimum": low,
        "power_output_maximum": high,
        "time_up_minimum": 1,
        "time_down_minimum": 1,
        "power_output_t0": low * on,
        "unit_on_t0": int(on),
        "time_up_t0": 10 * on,
        "time_down_t0": 10 * (not on),
        "startup": [{"lag": 1, "cost": 0}],
        **ramps,
        **({} if "quadratic_production" in fields else curve),
        **fields,
    }


def case(demand, units, reserves=None, wind=None, wind_minimum=None):
    hours = len(demand)
    farm = {"power_output_minimum": wind_minimum or [0] * hours, "power_output_maximum": wind}
    return {
        "time_periods": hours,
        "demand": list(demand),
        "reserves": reserves or [0] * hours,
        "thermal_generators": units,
        "renewable_generators": {"Hill Wind": farm} if wind else {},
    }


def matpower(loads, branches):
    """Each branch is (from, to, x, rateA), and then perhaps tap, shift in degrees and status."""
    buses = [f"\t{bus}\t1\t{load}\t0\t0\t0\t1\t1\t0\t230\t1\t1.1\t0.9;" for bus, load in loads.items()]
    lines = []
    for start, end, x, rating, *rest in branches:
        tap, shift, status = [*rest, *(0, 0, 1)[len(rest) :]]
        lines.append(f"\t{start}\t{end}\t0.01\t{x}\t0\t{rating}\t0\t0\t{tap}\t{shift}\t{status}\t-360\t360;")
    tables = ["mpc.bus = [", *buses, "];", "mpc.branch = [", *lines, "];"]
    return "\n".join(["function mpc = small", "mpc.version = '2';", "mpc.baseMVA = 100;", *tables, ""])


def two_units():
    units = {"cheap": unit(10, 60, 1, on=True), "dear": unit(0, 100, 5, startup=[{"lag": 1, "cost": 7}])}
    return case([50, 100, 70], units, wind=[10, 10, 20])


def random_case(seed, count, hours):
    """``count`` awkward units, and a dear flexible one that always runs, so that most cases are feasible."""
    rng = np.random.default_rng(seed)
    units = {"backup": unit(0, 45, 40, on=True, must_run=1)}
    for number in range(count):
        low, on = float(rng.integers(5, 25)), bool(rng.random() < 0.5)
        high, down, since = low + float(rng.integers(10, 50)), int(rng.integers(1, 4)), int(rng.integers(1, 4))
        mws = np.linspace(low, high, rng.integers(2, 5))
        costs = rng.uniform(20, 300) + np.r_[0, np.cumsum(np.diff(mws) * np.sort(rng.uniform(2, 45, len(mws) - 1)))]
        units[f"unit {number}"] = unit(
            low,
            high,
            on=on,
            ramp_up_limit=float(rng.integers(6, 45)),
            ramp_down_limit=float(rng.integers(6, 45)),
            ramp_startup_limit=low + float(rng.integers(0, 40)),
            ramp_shutdown_limit=low + float(rng.integers(0, 40)),
            time_up_minimum=int(rng.integers(1, 4)),
            time_down_minimum=down,
            power_output_t0=on * float(rng.uniform(low, (low + high) / 2)),
            time_up_t0=since * on,
            time_down_t0=since * (not on),
            startup=[{"lag": down + i, "cost": c} for i, c in enumerate(np.sort(rng.uniform(0, 150, 3)).tolist())],
            piecewise_production=[{"mw": mw, "cost": c} for mw, c in zip(mws.tolist(), costs.tolist(), strict=True)],
        )
    demand, reserves, wind = (rng.uniform(a, b, hours).tolist() for a, b in ((30, 30 + 22 * count), (0, 6), (0, 25)))
    return case(demand, units, reserves, wind)


def commitments(data, hours):
    """Each on/off pattern that the unit's timing allows, with its start-up cost."""
    for pattern in product([1] if data["must_run"] else [0, 1], repeat=hours):
        state, cost = data["unit_on_t0"], 0.0
        lasted = data["time_up_t0"] if state else data["time_down_t0"]
        for now in pattern:
            if now != state:
                if lasted < data["time_up_minimum" if state else "time_down_minimum"]:
                    break
                reached = [c for c in data["startup"] if c["lag"] <= lasted] or data["startup"][:1]
                cost, state, lasted = cost + now * reached[-1]["cost"], now, 0
            lasted += 1
        else:
            yield pattern, cost


def corners(hours, budget, total_budget):
    """Every z in {−1, 0, 1}^(2 × hours) within whole budgets. These include the set's vertices."""
    z = np.array(list(product([-1, 0, 1], repeat=2 * hours))).reshape(-1, 2, hours)
    return z[(np.abs(z).sum(axis=1) <= budget).all(axis=1) & (np.abs(z).sum(axis=(1, 2)) <= total_budget)]


def least_cost(data, points, sees, surplus=False):
    """The least worst cost over ``points`` (demand and wind by hour), or infinity.

    In hour t of point k, each quantity is linear in ``sees(k, t, is_wind)``.
    """
    hours = data["time_periods"]
    choices = product(*(commitments(unit, hours) for unit in data["thermal_generators"].values()))
    return min(
        sum(cost for _, cost in choice) + _dispatch(data, [on for on, _ in choice], points, sees, surplus)
        for choice in choices
    )


def _dispatch(data, patterns, points, sees, surplus):
    hours, units = data["time_periods"], list(data["thermal_generators"].values())
    lowest, highest = (np.array([u[f"power_output_{end}"] for u in units]) @ patterns for end in ("minimum", "maximum"))
    if (highest < (points[:, 0] - points[:, 1]).max(axis=0)).any():
        return np.inf
    if not surplus and (lowest > points[:, 0].min(axis=0)).any():
        return np.inf
    count, slots = len(points), 3 * len(units) + 1
    size = max(len(sees(0, t, wind)) for t in range(hours) for wind in (False, True))
    width = 2 + hours * slots * size  # the constant, the worst cost, and the rules
    one, worst = np.tile(np.eye(2, width)[:, None], (1, count, 1))

    def rule(t, slot):
        seen = np.array([sees(k, t, slot == slots - 1) for k in range(count)], dtype=float)
        start = 2 + (t * slots + slot) * size
        return np.pad(seen, ((0, 0), (start, width - start - seen.shape[1])))

    rows, total = [], 0
    for g, (u, on) in enumerate(zip(units, patterns, strict=True)):
        low, was_on = u["power_output_minimum"], u["unit_on_t0"]
        before, held_before = u["power_output_t0"] * one, 0
        for t in range(hours):
            output, held, cost = (rule(t, 3 * g + i) for i in range(3))
            rise = output - before - low * (on[t] - was_on) * one
            rows += [low * on[t] * one - output, output + held - u["power_output_maximum"] * on[t] * one, -held]
            rows += [rise + held - u["ramp_up_limit"] * one, -rise - u["ramp_down_limit"] * one]
            rows += [output + held - u["ramp_startup_limit"] * one] * (on[t] > was_on)
            rows += [before + held_before - u["ramp_shutdown_limit"] * one] * (on[t] < was_on)
            for a, b in pairwise(u["piecewise_production"]):
                slope = (b["cost"] - a["cost"]) / (b["mw"] - a["mw"])
                rows.append(slope * output + (a["cost"] - slope * a["mw"]) * on[t] * one - cost)
            total, before, held_before, was_on = total + cost, output, held, on[t]
    for t in range(hours):
        wind = rule(t, slots - 1)
        short = points[:, 0, t, None] * one - wind - sum(rule(t, 3 * g) for g in range(len(units)))
        rows += [-wind, wind - points[:, 1, t, None] * one, short, *[-short] * (not surplus)]
        rows.append(data["reserves"][t] * one - sum(rule(t, 3 * g + 1) for g in range(len(units))))
    rows = np.vstack([*rows, total - worst])
    found = linprog(np.eye(1, width - 1)[0], rows[:, 1:], -rows[:, 0], bounds=(None, None))
    return found.fun if found.status == 0 else np.inf
