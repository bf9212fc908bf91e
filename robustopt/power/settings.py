"""What is uncertain in a unit commitment case, and what the dispatch may see."""

from fnmatch import fnmatchcase
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field

from robustopt.conic.sparse import Floats
from robustopt.power import defaults
from robustopt.power.case import Case
from robustopt.power.records import CaseError, Record

_MOST_SAMPLED_VALUES = 200_000_000

Share = Annotated[float, Field(ge=0, le=1)]
Limit = Annotated[float, Field(ge=0, allow_inf_nan=True)]


class Settings(Record):
    """Each hour's demand and wind availability is forecast × (1 + deviation × z), with |z| ≤ 1.

    Availability never exceeds the unit's capacity.
    On a network each bus's demand has its own z, which counts in the budgets by that bus's share of the demand.

    Attributes
    ----------
    demand_deviation, wind_deviation : shares of the forecast.
    budget : the limit on Σ|z| within each hour.
    total_budget : the limit on Σ|z| over the horizon. None is half the number of hours.
    renewables : names, or patterns with * and ?, of the uncertain renewables, in any letter case. None picks
        those with "wind" in their name.
    capacities : MW by name or pattern of an uncertain renewable; inf removes the cap. The default is the unit's
        highest forecast in the case, over all of its hours.
    memory : how many earlier hours the affine dispatch sees, besides its own.
    net_load : give each unit one slope an hour, on demand less wind. Wind still sees its whole hour.
    allow_surplus : let supply exceed demand under every policy, as it always may under "static".
    """

    model_config = ConfigDict(extra="forbid")

    demand_deviation: Share = defaults.DEMAND_DEVIATION
    wind_deviation: Share = defaults.WIND_DEVIATION
    budget: Limit = defaults.BUDGET
    total_budget: Limit | None = None
    renewables: list[str] | None = None
    capacities: dict[str, Limit] = Field(default_factory=dict)
    memory: Annotated[int, Field(ge=0)] = defaults.MEMORY
    net_load: bool = False
    allow_surplus: bool = False

    def surplus_allowed(self, policy: str) -> bool:
        return self.allow_surplus or policy == "static"


class Forecast:
    """A case's uncertain series. A realisation is an array with a column for each hour, and a row for each of
    ``names``: the demand (on a network, that of each loaded bus), and then the ``units``."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self._case, self._settings = case, settings
        self.units = uncertain_units(list(case.renewable_generators), settings.renewables)
        renewables = [case.renewable_generators[name] for name in self.units]
        demands = {f"bus {bus}": mw for bus, mw in case.grid.demand.items()} if case.grid else {"demand": case.demand}
        self.names, self.loads = [*demands, *self.units], len(demands)
        self.values: Floats = np.array([*demands.values(), *(unit.power_output_maximum for unit in renewables)])
        shares = np.array([settings.demand_deviation] * self.loads + [settings.wind_deviation] * len(self.units))
        self.deviations: Floats = np.abs(self.values) * shares[:, None]
        peaks = {name: case.get_peak_forecast(name) for name in self.units}
        self.capacities = resolve_capacities(case, peaks, settings.capacities)
        self.upper_limits: Floats = np.array([np.inf] * self.loads + list(self.capacities.values()))[:, None]
        """The capacity of each series, as a column. Demand has none."""
        sizes = np.abs([case.grid.network.loads[bus] for bus in case.grid.demand] if case.grid else [1.0])
        self.weights: Floats = np.concatenate([sizes / sizes.sum(), np.ones(len(self.units))])
        """What each series' |z| costs in the budgets."""
        self.total_budget = case.time_periods / 2 if settings.total_budget is None else settings.total_budget
        self.funds = min(settings.budget, self.total_budget)
        self.reach: Floats = self.deviations * (np.minimum(self.weights, self.funds) / self.weights)[:, None]
        """How far each value can move within the budgets, before ``upper_limits`` applies."""

    def floor(self, name: str, hour: int, available: Any, policy: str) -> Any:
        """A renewable's least output, given what is available, as a number or an expression.

        Where the set lets availability fall below the case's minimum, no dispatch could keep that minimum. It
        then becomes the same share of what is available or, if surplus may be spilled, the lowest availability.
        """
        unit = self._case.renewable_generators[name]
        minimum, forecast = unit.power_output_minimum[hour - 1], unit.power_output_maximum[hour - 1]
        lowest = forecast - (
            float(self.reach[self.loads + self.units.index(name), hour - 1]) if name in self.units else 0.0
        )
        if minimum <= lowest:
            return minimum
        return lowest if self._settings.surplus_allowed(policy) else minimum / forecast * available

    def with_moving_floor(self) -> list[str]:
        """The units whose minimum ``floor`` changes in some hour."""
        minima = (self._case.renewable_generators[name].power_output_minimum for name in self.units)
        lowest = (self.values - self.reach)[self.loads :]
        return [name for name, low, least in zip(self.units, minima, lowest, strict=True) if (low > least).any()]

    def realised(self, realisation: Floats, policy: str) -> Case:
        """The case as it turns out."""
        renewables = dict(self._case.renewable_generators)
        for name, series in zip(self.units, realisation[self.loads :].tolist(), strict=True):
            floors = [self.floor(name, hour, available, policy) for hour, available in enumerate(series, 1)]
            limits = {"power_output_minimum": floors, "power_output_maximum": series}
            renewables[name] = renewables[name].model_copy(update=limits)
        demand, grid = realisation[: self.loads], self._case.grid
        if grid:
            grid = grid.model_copy(update={"demand": dict(zip(grid.demand, demand.tolist(), strict=True))})
        changes = {"demand": demand.sum(axis=0).tolist(), "renewable_generators": renewables, "grid": grid}
        return self._case.model_copy(update=changes)

    def sample(self, count: int, seed: int) -> Floats:
        """Realisations with normal z of standard deviation 1/3, clipped to ±1 and at capacity. No budget applies.

        They are independent, but for buses in the same hour, whose correlation is 1/2.
        """
        if count * self.values.size > _MOST_SAMPLED_VALUES:
            raise CaseError(
                f"`samples` is {count:,}, and samples × series × hours is past the limit of {_MOST_SAMPLED_VALUES:,}; "
                f"give at most {_MOST_SAMPLED_VALUES // self.values.size:,}."
            )
        random = np.random.default_rng(seed)
        z = random.normal(0, 1 / 3, (count, *self.values.shape))
        if self.loads > 1:
            z[:, : self.loads] = (z[:, : self.loads] + random.normal(0, 1 / 3, z[:, :1].shape)) / np.sqrt(2)
        return np.minimum(self.values + self.deviations * np.clip(z, -1, 1), self.upper_limits)


def resolve_capacities(case: Case, defaults: dict[str, float], given: dict[str, float]) -> dict[str, float]:
    """Return ``defaults``, in MW by uncertain unit, overridden in order by the names or patterns in ``given``."""
    capacities = dict(defaults)
    for pattern, capacity in given.items():
        names = _match_names(list(defaults), pattern)
        if not names:
            remedy = f"use {', '.join(defaults)}" if defaults else "no renewable is, so remove it"
            raise CaseError(f"A capacity is given for '{pattern}', which is not uncertain; {remedy}.")
        capacities.update(dict.fromkeys(names, capacity))
    for name, capacity in capacities.items():
        peak = max(case.renewable_generators[name].power_output_maximum)
        if capacity < peak:
            raise CaseError(f"The capacity of '{name}' is {capacity:g}, below its forecast of {peak:g}; raise it.")
    return capacities


def _match_names(names: list[str], pattern: str) -> list[str]:
    wildcards = pattern.casefold().replace("[", "[[]")
    return [name for name in names if fnmatchcase(name.casefold(), wildcards)]


def uncertain_units(names: list[str], patterns: list[str] | None) -> list[str]:
    if patterns is None:
        return [name for name in names if "wind" in name.casefold()]
    chosen: set[str] = set()
    for pattern in patterns:
        if not (found := _match_names(names, pattern)):
            known = f"such as '{names[0]}'" if names else "but the case has none"
            raise CaseError(f"No renewable matches '{pattern}'. Give a name or a pattern like '*pv*', {known}.")
        chosen.update(found)
    return [name for name in names if name in chosen]
