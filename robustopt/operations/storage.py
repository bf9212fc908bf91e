"""A battery or an electric vehicle behind a meter, with time-of-use prices and uncertain solar power."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyomo.core as pyo
from pyomo.common.gc_manager import PauseGC

import robustopt as ro
from robustopt.operations.tables import new_axes, numeric_table
from robustopt.sets.labels import Labels, Numbers

_COLUMNS = {"price": None, "sell_price": 0.0, "load": 0.0, "solar": 0.0, "connected": 1.0}
_FLOWS = "charge", "discharge", "buy", "sell", "curtail"


@dataclass(frozen=True)
class Battery:
    """Energies are in kWh, and powers in kW at the meter. ``discharge`` is by default the same as ``charge``; give 0
    for a vehicle that cannot feed back. It ends at ``final`` or more, which by default is ``initial``."""

    capacity: float
    charge: float
    discharge: float | None = None
    charge_efficiency: float = 1.0
    discharge_efficiency: float = 1.0
    initial: float = 0.0
    final: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            size = 0.0 if value is None else Numbers.read(value, f"`{name}`", signed=False).scalar()
            if name.endswith("efficiency") and not 0 < size <= 1:
                raise ro.ModelError(f"`{name}` is {size:g}; give more than 0 and at most 1.")
            if name in ("initial", "final") and size > self.capacity:
                raise ro.ModelError(f"`{name}` is {size:g}; give at most the capacity, {self.capacity:g}.")


@dataclass(frozen=True, repr=False)
class ChargingPlan:
    """``result`` has the objective, the bound and the rule, for the Pyomo ``model``."""

    result: ro.Result
    model: Any
    _periods: pd.DataFrame
    _shortfall: tuple[float, float] | None
    """The deviation and the budget, if the battery follows the solar power."""

    @property
    def objective(self) -> float:
        return self.result.objective

    def schedule(self, solar: Any = None) -> pd.DataFrame:
        """Each period's flows in kW and its closing ``level``, at the forecast or at other solar power.

        The meter takes up the rest at the least cost. An affine plan refuses a day that is darker than it allowed for.
        """
        price, sell_price, load, forecast = self._periods[list(_COLUMNS)[:4]].to_numpy().T
        index = self._periods.index
        given = forecast if solar is None else solar
        solar = Numbers.read(given, "`solar`", signed=False).vector(Labels.of(index))
        shares = np.divide(forecast - solar, forecast, out=0 * forecast, where=solar < forecast)
        if (limits := self._shortfall) and (
            shares.max() > limits[0] + 1e-9 or shares.sum() > limits[0] * limits[1] + 1e-9
        ):
            raise ro.ModelError("`solar` is darker than the plan allowed for; plan with a larger deviation or budget.")
        seen = np.minimum(solar, forecast) if self._shortfall else None
        charge, discharge, level = (
            self.result.value(self.model.component(name), at=seen).to_numpy() for name in (*_FLOWS[:2], "level")
        )
        drawn = load + charge - discharge
        curtail = np.where(price < 0, solar, np.clip(solar - drawn, 0.0, solar) * (sell_price < 0))
        buy, sell = (np.maximum(0.0, sign * (drawn - solar + curtail)) for sign in (1, -1))
        return pd.DataFrame(
            dict(zip((*_FLOWS, "level"), (charge, discharge, buy, sell, curtail, level), strict=True)), index
        )

    def plot(self) -> Any:
        table, axes = self.schedule(), new_axes("Period", "kW, or kWh")
        axes.stairs(table["charge"] - table["discharge"], label="charging", fill=True)
        axes.stairs(table["buy"] - table["sell"], label="buying")
        axes.plot(np.arange(1, len(table) + 1), table["level"], label="level")
        axes.legend()
        return axes.figure

    def __repr__(self) -> str:
        return self.result.message


def _read(periods: Any) -> pd.DataFrame:
    table = numeric_table(periods, "periods", _COLUMNS)
    if "sell_price" not in [str(column).strip().lower() for column in pd.DataFrame(periods)]:
        table["sell_price"] = table["price"].clip(upper=0.0)
    for label in table.index[(table["sell_price"] > table["price"]) | (table["solar"] < 0)][:1]:
        raise ro.ModelError(f"Period {label!r} needs a sell_price at most its price, and solar power of 0 or more.")
    return table


def battery_model(
    battery: Battery, periods: Any, *, targets: Mapping[Any, float] | None = None, hours: float = 1.0
) -> Any:
    """``plan_charging`` as a Pyomo model over the periods 0, 1, …, with the Param ``solar``; the variables ``charge``,
    ``discharge``, ``buy``, ``sell``, ``curtail`` and the binary ``charging``; and the expression ``level``."""
    return _model(battery, periods, targets, hours, carried=False)


def _model(battery: Battery, periods: Any, targets: Mapping[Any, float] | None, hours: float, *, carried: bool) -> Any:
    """With ``carried``, a variable takes the level from one period to the next, so no row sums all the earlier ones."""
    table, hours = _read(periods), Numbers.read(hours, "`hours`", signed=False).scalar()
    price, sell_price, load, solar, connected = table[list(_COLUMNS)].to_numpy().T.tolist()
    least = dict.fromkeys(times := range(len(table)), 0.0)
    least[times[-1]] = battery.initial if battery.final is None else battery.final
    for label, energy in (targets or {}).items():
        if label not in table.index or Numbers.read(energy, "`targets`").scalar() > battery.capacity:
            raise ro.ModelError(f"`targets` has {energy} at {label!r}; name a period, and give at most the capacity.")
        place = table.index.get_loc(label)
        least[place] = max(energy, least[place])
    m, most = pyo.ConcreteModel(name="battery"), battery.charge if battery.discharge is None else battery.discharge
    m.solar, m.charging = (
        pyo.Param(times, mutable=True, initialize=dict(enumerate(solar))),
        pyo.Var(times, within=pyo.Binary),
    )
    for name in _FLOWS:
        m.add_component(name, pyo.Var(times, within=pyo.NonNegativeReals))
    gains = [battery.charge_efficiency * m.charge[t] - m.discharge[t] / battery.discharge_efficiency for t in times]
    if carried:
        m.level = pyo.Var(times)
        before = [battery.initial, *m.level.values()]
        m.carry = pyo.Constraint(times, rule=lambda _, t: m.level[t] == before[t] + hours * gains[t])
    else:
        m.level = pyo.Expression(times, rule=lambda _, t: battery.initial + hours * sum(gains[: t + 1]))
    m.stored = pyo.Constraint(times, rule=lambda _, t: (least[t], m.level[t], battery.capacity))
    m.charges = pyo.Constraint(times, rule=lambda _, t: m.charge[t] <= connected[t] * battery.charge * m.charging[t])
    m.feeds = pyo.Constraint(times, rule=lambda _, t: m.discharge[t] <= connected[t] * most * (1 - m.charging[t]))
    m.curtailed = pyo.Constraint(times, rule=lambda _, t: m.curtail[t] <= m.solar[t])
    supply = [m.buy[t] - m.sell[t] + m.solar[t] - m.curtail[t] + m.discharge[t] - m.charge[t] for t in times]
    m.balance = pyo.Constraint(times, rule=lambda _, t: supply[t] == load[t])
    m.cost = pyo.Objective(expr=hours * sum(price[t] * m.buy[t] - sell_price[t] * m.sell[t] for t in times))
    return m


def plan_charging(
    battery: Battery,
    periods: Any,
    policy: Literal["nominal", "static", "affine"] = "nominal",
    *,
    targets: Mapping[Any, float] | None = None,
    hours: float = 1.0,
    deviation: float = 0.3,
    budget: float = np.inf,
    **options: Any,
) -> ChargingPlan:
    """The least bill, or the least worst one, when the battery never charges and discharges at once.

    ``periods`` is a table with a row for each period of this many ``hours``. Its columns are ``price``, and optionally
    ``sell_price``, ``load``, ``solar`` and ``connected`` (1 or 0). ``targets`` is the least energy at the end of some
    periods, by label. Solar power may be off by the share ``deviation``, within the ``budget`` of a ``Budget``.

    Under "static" the battery's schedule is fixed; the worst bill is exact for a whole budget, and else a ceiling.
    Under "affine" each period's direction is fixed, and the battery and the meter are affine in the solar shortfalls
    so far. ``options`` are those of ``Problem.solve``.
    """
    if policy not in ("nominal", "static", "affine"):
        raise ro.ModelError(f"`policy` is {policy!r}; use 'nominal', 'static' or 'affine'.")
    if not 0 <= Numbers.read(deviation, "`deviation`").scalar() <= 1:
        raise ro.ModelError(f"`deviation` is {deviation}; give a share from 0 to 1.")
    with PauseGC():
        problem = ro.Problem(m := _model(battery, table := _read(periods), targets, hours, carried=True))
    forecast = table["solar"].to_numpy()
    # More sun never costs more, since it can be curtailed. Between no shortfall and a full one, an affine meter is
    # exact at both ends, which are all that a whole budget's worst case uses.
    problem.uncertain(m.solar, ro.Budget(forecast, deviation * forecast, budget, direction="down"))
    for t in m.solar:
        seen, names = (range(t + 1), (*_FLOWS, "level")) if policy == "affine" else ([t], _FLOWS[2:])
        problem.adjustable([m.component(name)[t] for name in names], [m.solar[s] for s in seen if forecast[s]])
    ties: dict[str, Any] = {"cheapest_at_nominal": policy != "nominal"}
    result = problem.solve("nominal" if policy == "nominal" else "affine", **ties | options)
    return ChargingPlan(result, m, table, (deviation, budget if deviation else 0.0) if policy == "affine" else None)
