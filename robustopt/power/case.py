"""Unit commitment cases in the PGLib-UC JSON format, checked as they are read."""

import json
from collections.abc import Mapping
from importlib import resources
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from robustopt.power.grid import Grid, place
from robustopt.power.network import Network, read_network
from robustopt.power.records import CaseError, CaseRecord, read_json, validated

BUNDLED_NAME = "rts_gmlc 2020-07-06"
BUNDLED_CREDIT = "PGLib-UC (IEEE PES Task Force), from RTS-GMLC (Barrows et al., 2019), CC BY 4.0"

Megawatts = Annotated[float, Field(ge=0, le=1e9)]
Money = Annotated[float, Field(ge=-1e12, le=1e12)]
Hours = Annotated[int, Field(ge=0)]
_ROUNDING = 1e-6


class StartupCategory(CaseRecord):
    """The cost of a start after at least ``lag`` hours off."""

    lag: Hours
    cost: Money


class CostPoint(CaseRecord):
    mw: Megawatts
    cost: Money


class QuadraticCost(CaseRecord):
    """constant + linear·P + quadratic·P² an hour, while the unit is on."""

    constant: Money
    linear: Money
    quadratic: Annotated[float, Field(ge=0)]

    def at(self, output: Any) -> Any:
        return self.constant + self.linear * output + self.quadratic * output**2


class ThermalUnit(CaseRecord):
    """The PGLib-UC fields. ``quadratic_production`` may stand in place of ``piecewise_production``."""

    must_run: bool
    power_output_minimum: Megawatts
    power_output_maximum: Megawatts
    ramp_up_limit: Megawatts
    ramp_down_limit: Megawatts
    ramp_startup_limit: Megawatts
    ramp_shutdown_limit: Megawatts
    time_up_minimum: Hours
    time_down_minimum: Hours
    power_output_t0: Megawatts
    unit_on_t0: bool
    time_up_t0: Hours
    time_down_t0: Hours
    startup: Annotated[list[StartupCategory], Field(min_length=1)]
    piecewise_production: Annotated[list[CostPoint], Field(min_length=1)] | None = None
    quadratic_production: QuadraticCost | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        low, high = self.power_output_minimum, self.power_output_maximum
        if low > high:
            raise ValueError(f"power_output_minimum ({low:g}) exceeds power_output_maximum ({high:g}); correct one")
        if self.unit_on_t0 and not low - _ROUNDING <= self.power_output_t0 <= high + _ROUNDING:
            raise ValueError(
                f"power_output_t0 is {self.power_output_t0:g}, but the unit is on; give {low:g} to {high:g}"
            )
        if not self.unit_on_t0 and self.ramp_startup_limit < low - _ROUNDING:
            raise ValueError(
                f"the unit is off and can never start, since ramp_startup_limit ({self.ramp_startup_limit:g}) is "
                f"below power_output_minimum ({low:g}); raise the limit, or remove the unit"
            )
        if self.must_run and not self.unit_on_t0 and self.time_down_t0 < self.time_down_minimum:
            raise ValueError("must_run is set, but time_down_minimum keeps the unit off in hour 1; correct one")
        if any(b.lag <= a.lag or b.cost < a.cost for a, b in pairwise(self.startup)):
            raise ValueError("startup must run from hottest to coldest; make lags rise, and costs never fall")
        if (self.piecewise_production is None) == (self.quadratic_production is None):
            raise ValueError("give one of piecewise_production and quadratic_production")
        if self.piecewise_production is not None:
            _check_curve(self.piecewise_production, low, high)
        return self

    def production_cost(self, output: Any) -> Any:
        """The hourly cost of running at ``output`` MW."""
        if self.quadratic_production is not None:
            return self.quadratic_production.at(output)
        points = self.piecewise_production or []
        return np.interp(output, [point.mw for point in points], [point.cost for point in points])

    def startup_cost(self, hours_off: int) -> float:
        """The cost of the coldest category reached, or of the hottest if none is."""
        return max((c.cost for c in self.startup if c.lag <= hours_off), default=self.startup[0].cost)


def _check_curve(points: list[CostPoint], low: float, high: float) -> None:
    if abs(points[0].mw - low) > _ROUNDING or abs(points[-1].mw - high) > _ROUNDING:
        raise ValueError(
            f"piecewise_production runs from {points[0].mw:g} to {points[-1].mw:g} MW; make it run from "
            f"power_output_minimum ({low:g}) to power_output_maximum ({high:g})"
        )
    if any(b.mw <= a.mw for a, b in pairwise(points)):
        raise ValueError("piecewise_production must list its points by rising mw, without repeats")
    slopes = [(b.cost - a.cost) / (b.mw - a.mw) for a, b in pairwise(points)]
    for point, (before, after) in zip(points[1:], pairwise(slopes), strict=False):
        if after < before - 1e-9 * max(1.0, abs(before)):
            raise ValueError(f"piecewise_production is not convex at {point.mw:g} MW; marginal costs may not fall")


class RenewableUnit(CaseRecord):
    power_output_minimum: list[Megawatts]
    power_output_maximum: list[Megawatts]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for hour, (low, high) in enumerate(zip(self.power_output_minimum, self.power_output_maximum, strict=False), 1):
            if low > high:
                raise ValueError(
                    f"power_output_minimum ({low:g}) exceeds power_output_maximum ({high:g}) in hour {hour}; "
                    "correct one"
                )
        return self


class FullHorizon(CaseRecord):
    """The length of a case, and each renewable's highest forecast in MW, before ``Case.first_hours`` truncated it."""

    time_periods: Annotated[int, Field(ge=1)]
    peak_forecasts: dict[str, Megawatts]


class Case(CaseRecord):
    """Hourly demand and reserve requirements, and the units that meet them.

    ``on_network`` adds the ``grid``, and ``first_hours`` the ``full_horizon``.
    """

    time_periods: Annotated[int, Field(ge=1, le=8784)]
    demand: list[Megawatts]
    reserves: list[Megawatts]
    thermal_generators: Annotated[dict[str, ThermalUnit], Field(min_length=1)]
    renewable_generators: dict[str, RenewableUnit] = Field(default_factory=dict)
    grid: Grid | None = None
    full_horizon: FullHorizon | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_reserves(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        demand = data.get("demand")
        return {"reserves": [0.0] * len(demand) if isinstance(demand, list) else [], **data}

    @model_validator(mode="after")
    def _check(self) -> Self:
        series = {"demand": self.demand, "reserves": self.reserves}
        for name, unit in self.renewable_generators.items():
            series |= {f"unit '{name}', {field}": values for field, values in unit}
        series |= {f"the demand of bus {bus}": mw for bus, mw in (self.grid.demand if self.grid else {}).items()}
        for field, values in series.items():
            if len(values) != self.time_periods:
                raise ValueError(f"{field} has {len(values)} values; give time_periods ({self.time_periods}) of them")
        if grid := self.grid:
            loads = grid.network.loads
            placed = set(map(grid.buses.get, self.units)) <= loads.keys() and all(map(loads.get, grid.demand))
            if not (placed and np.allclose(np.sum(list(grid.demand.values()), axis=0), self.demand)):
                raise ValueError("grid does not fit the units and the demand; remove it, and use `on_network`")
        return self

    @property
    def units(self) -> list[str]:
        return [*self.thermal_generators, *self.renewable_generators]

    @property
    def full_time_periods(self) -> int:
        """The number of hours before any truncation by ``first_hours``."""
        return self.full_horizon.time_periods if self.full_horizon else self.time_periods

    def get_peak_forecast(self, name: str) -> float:
        """Return the highest forecast of the renewable ``name`` in MW, including hours that ``first_hours`` removed."""
        recorded = self.full_horizon.peak_forecasts.get(name, 0.0) if self.full_horizon else 0.0
        return max(recorded, *self.renewable_generators[name].power_output_maximum)

    def on_network(
        self, network: Network | str | PathLike[str], buses: Mapping[str, int] | str | PathLike[str] | None = None
    ) -> "Case":
        """The case on a network, or a MATPOWER file of one, whose buses share the demand as their loads do.

        ``buses`` maps units' names to buses, or is a JSON file that does. Other units' names must start with theirs.
        """
        given = read_json(Path(buses)) if isinstance(buses, str | PathLike) else buses
        if not isinstance(given, Mapping | None):
            raise CaseError('The mapping of units to buses must be an object, such as {"coal 1": 101}.')
        network = network if isinstance(network, Network) else read_network(network)
        return self.model_copy(update={"grid": place(network, self.units, self.demand, given or {})})

    def first_hours(self, hours: int) -> "Case":
        """The case cut to its first ``hours`` hours."""
        if not 1 <= hours <= self.time_periods:
            raise CaseError(
                f"The case has {self.time_periods} hours, so {hours} cannot be used; ask for 1 to {self.time_periods}."
            )
        renewables = {
            name: RenewableUnit(**{field: values[:hours] for field, values in unit})
            for name, unit in self.renewable_generators.items()
        }
        cut: dict[str, Any] = {"time_periods": hours, "demand": self.demand[:hours], "reserves": self.reserves[:hours]}
        if hours < self.time_periods:
            peaks = {name: self.get_peak_forecast(name) for name in self.renewable_generators}
            cut["full_horizon"] = FullHorizon(time_periods=self.full_time_periods, peak_forecasts=peaks)
        if self.grid:
            cut["grid"] = self.grid.model_copy(update={"demand": {b: mw[:hours] for b, mw in self.grid.demand.items()}})
        return self.model_copy(update={**cut, "renewable_generators": renewables})


def read_case(
    source: str | PathLike[str] | dict[str, Any] | None = None, *, ignore_unknown_fields: bool = False
) -> Case:
    """Read and validate a PGLib-UC case.

    Parameters
    ----------
    source : path, dict or None
        A JSON file, or its contents. None is the bundled RTS-GMLC day.
    ignore_unknown_fields : bool
        Skip fields that the model does not use, at any level. Metadata such as ``name`` is always skipped.

    Raises
    ------
    CaseError
        If a field is unknown, missing or invalid. The message names the unit and the field.
    """
    if source is None:
        source = json.loads(resources.files(__package__).joinpath("data/rts_gmlc_2020-07-06.json").read_bytes())
    if isinstance(source, dict):
        return validated(Case, source, "The case", ignore_unknown_fields=ignore_unknown_fields)
    return validated(Case, read_json(Path(source)), str(source), ignore_unknown_fields=ignore_unknown_fields)
