"""Economic dispatch of units with quadratic costs, at one bus."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import robustopt as ro
from robustopt.conic.quadratic import square_root
from robustopt.operations.tables import bars, numeric_table
from robustopt.sets.labels import Labels, Numbers

_COLUMNS = {"constant": 0.0, "linear": None, "quadratic": 0.0, "minimum": -np.inf, "maximum": np.inf}


@dataclass(frozen=True, repr=False)
class EconomicDispatch:
    """``units`` has each one's ``mw``, its ``marginal_cost``, and its ``share`` of an error in the demand.

    ``objective`` is the expected cost, and no dispatch has one below ``bound``. ``price`` is that of one more MW of
    demand. ``loss`` is in MW.
    """

    units: pd.DataFrame
    objective: float
    bound: float
    price: float
    loss: float
    worst_cost: float

    def plot(self) -> Any:
        return bars(self.units["mw"], "Unit", "MW")

    def __repr__(self) -> str:
        return f"Cost {self.objective:,.2f}, at the price {self.price:.6g}.\n{self.units.to_string()}"


def _read(units: Any, losses: Any) -> tuple[pd.DataFrame, Any]:
    table = numeric_table(units, "units", _COLUMNS)
    for name in table.index[(table["quadratic"] < 0) | (table["minimum"] > table["maximum"])][:1]:
        raise ro.ModelError(f"Unit {name!r} needs a quadratic term of 0 or more, and a minimum at most its maximum.")
    if isinstance(losses, int | float) and not losses:
        return table, np.zeros((0, len(table)))
    labels = Labels.of(table.index)
    if (root := square_root(Numbers.read(losses, "`losses`").symmetric(labels))) is None:
        raise ro.ModelError("`losses` is not positive semidefinite, so some loss would be negative; correct it.")
    return table, root.toarray()


def dispatch_model(units: Any, demand: float, *, losses: Any = 0.0, variance: float = 0.0) -> Any:
    """``economic_dispatch`` as a Pyomo model, with the variables ``output``, ``share`` and ``loss``.

    Each unit makes output + share × the Param ``error``, within its limits. ``variance`` is that of the error, for the
    expected cost. Without losses, a ``Problem`` can make ``error`` uncertain.
    """
    (table, root), model = _read(units, losses), pyo.ConcreteModel(name="economic dispatch")
    names, variance = list(table.index), Numbers.read(variance, "`variance`", signed=False).scalar()
    model.demand = pyo.Param(mutable=True, initialize=Numbers.read(demand, "`demand`").scalar())
    model.error = pyo.Param(mutable=True, initialize=0.0)
    model.output, model.share = pyo.Var(names), pyo.Var(names, within=pyo.NonNegativeReals)
    model.loss, outputs = pyo.Var(bounds=(0, None if len(root) else 0)), np.array(list(model.output.values()))
    model.balance = pyo.Constraint(expr=sum(outputs) - model.loss == model.demand)
    model.shared = pyo.Constraint(expr=sum(model.share.values()) == 1)
    model.limits, cost = pyo.Constraint(names), 0
    for name, unit in zip(names, table.itertuples(), strict=True):
        mw, share = model.output[name], model.share[name]
        if np.isfinite([unit.minimum, unit.maximum]).any():
            model.limits[name] = unit.minimum, mw + share * model.error, unit.maximum
        cost += unit.constant + unit.linear * mw + unit.quadratic * (mw**2 + variance * share**2)
    if len(root):
        model.lost = pyo.Constraint(expr=sum(sum(row[row != 0] * outputs[row != 0]) ** 2 for row in root) <= model.loss)
    model.cost = pyo.Objective(expr=cost)
    return model


def _at_one_price(table: pd.DataFrame, demand: float) -> EconomicDispatch | None:
    """Supply is linear in the price between those at which a unit meets a limit. None unless every cost is curved and
    the demand is strictly within reach."""
    constant, linear, square, least, most = table.to_numpy().T
    if not (square > 0).all() or not least.sum() < demand < most.sum():
        return None
    starts, stops = linear + 2 * square * least, linear + 2 * square * most

    def supply(price: float) -> Any:
        return np.clip((price - linear) / (2 * square), least, most)

    kinks = np.concatenate([[-np.inf], np.sort(np.concatenate([starts, stops])), [np.inf]])
    low, high = kinks[bisect_right(kinks, demand, 1, len(kinks) - 1, key=lambda at: supply(at).sum()) - 1 :][:2]
    is_free = (starts <= low) & (stops >= high)
    held, slopes = np.where(stops <= low, most, least)[~is_free].sum(), 1 / (2 * square[is_free])
    if not is_free.any():  # rounding at a gap in the supply
        return None
    mw = supply(price := float((demand - held + slopes @ linear[is_free]) / slopes.sum()))
    cost = float((constant + (linear + square * mw) * mw).sum())
    units = pd.DataFrame({"mw": mw, "marginal_cost": linear + 2 * square * mw, "share": np.nan}, table.index)
    return EconomicDispatch(units, cost, min(cost, cost + price * float(demand - mw.sum())), price, 0.0, cost)


def economic_dispatch(
    units: Any, demand: float, *, losses: Any = 0.0, deviation: float = 0.0, std: float | None = None
) -> EconomicDispatch:
    """min Σ constant + linear·P + quadratic·P², with ΣP = demand + Pᵀ·losses·P and minimum ≤ P ≤ maximum.

    ``units`` is a table with those five columns, of which only ``linear`` is needed. ``losses`` is a positive
    semidefinite matrix or its diagonal. The balance is relaxed to "at least", which is convex, and is tight whenever
    the price is above 0. If it is not tight, the answer is refused.

    With a ``deviation``, the units share any error in the demand up to it, and stay within their limits. The cost is
    then the expected one for errors of mean 0 and this ``std``, which by default is that of uniform ones.
    """
    (table, root), deviation = _read(units, losses), Numbers.read(deviation, "`deviation`", signed=False).scalar()
    std = deviation / np.sqrt(3) if std is None else Numbers.read(std, "`std`", signed=False).scalar()
    if deviation and len(root):
        raise ro.ModelError("Fixed shares cannot balance quadratic losses; give `losses` or `deviation`, not both.")
    if not (deviation or std or len(root)) and (
        plain := _at_one_price(table, Numbers.read(demand, "`demand`").scalar())
    ):
        return plain
    model = dispatch_model(table, demand, losses=losses, variance=std**2)
    if deviation:
        problem = ro.Problem(model)
        # `error` occurs only in the limits, and the units may have none.
        problem.uncertain(model.error, ro.Box(-deviation, deviation), allow_unused=True)
        model = problem.counterpart("static")
    total = sum(model.output.values()) - model.loss  # the counterpart may have rewritten the balance
    model.del_component("balance")
    model.balance, model.dual = pyo.Constraint(expr=total == float(demand)), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    results = pyo.SolverFactory("clarabel").solve(model)
    ending, bound = str(results.solver.termination_condition), results.problem.lower_bound
    if ending != "optimal":
        span = f"{demand - deviation:g} to {demand + deviation:g}" if deviation else f"{demand:g}"
        raise ro.NoSolutionError(
            f"The dispatch is {ending}: the demand is {span} MW{' plus losses' * bool(len(root))}, and the units "
            f"can make {table['minimum'].sum():g} to {table['maximum'].sum():g}. Change the demand or the limits."
        )
    mw, shares = (np.array([own[name].value for name in table.index]) for own in (model.output, model.share))
    loss, (constant, linear, square) = float(np.sum((root @ mw) ** 2)), table[list(_COLUMNS)[:3]].to_numpy().T
    if (surplus := mw.sum() - loss - demand) > 1e-6 * max(1.0, np.abs(mw).sum()):
        raise ro.NoSolutionError(
            f"The convex relaxation of the losses is not tight: it makes {surplus:.4g} MW too much, since the price is "
            f"not above 0. Its cost, {bound:,.2f}, is only a bound. Lower the minima, or give every unit a cost."
        )
    worst = max(
        (constant + (linear + square * p) * p).sum() for p in (mw - deviation * shares, mw + deviation * shares)
    )
    columns = {"mw": mw, "marginal_cost": linear + 2 * square * mw, "share": shares if deviation or std else np.nan}
    figures = pyo.value(model.cost), bound, model.dual[model.balance], loss, float(worst)
    return EconomicDispatch(pd.DataFrame(columns, table.index), *figures)
