"""The outcome of comparing policies on one case, and its stored form."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from robustopt import NoSolutionError
from robustopt.conic.sparse import Floats
from robustopt.power.case import Case
from robustopt.power.checker import Breach, check_schedule, line_flows, schedule_cost
from robustopt.power.dispatch import redispatch
from robustopt.power.last_resorts import UNSERVED_FROM
from robustopt.power.records import CaseError, Record, read_json, validated
from robustopt.power.schedule import Schedule
from robustopt.power.settings import Forecast, Settings
from robustopt.power.simulation import Simulation
from robustopt.sets.labels import Numbers

FORMAT: Final = "robustopt unit commitment"
VERSION: Final = 1
SOLUTION_FILE = "solution.json"

Quantity = Literal["output", "reserve", "renewable", "delivered", "dc_flow"]
Slope = tuple[Annotated[int, Field(ge=1)], Annotated[int, Field(ge=0)], Annotated[int, Field(ge=1)], float]


class Plan(Record):
    """A policy's decision.

    Attributes
    ----------
    schedule : the schedule at the forecast.
    slopes : by quantity and unit, entries (hour, series, hour seen, slope): the MW gained in that hour for each
        MW by which the series exceeds its forecast in the hour seen. Series follow ``Forecast.names``.
    worst_case : the realisation behind the objective, series by hour.
    violation : the largest violation of any row over the whole set; for "nominal", with its dispatch held.
    worst_schedule : for a dispatch that is optimised on demand and has no slopes, the schedule at ``worst_case``.
    """

    schedule: Schedule
    slopes: dict[Quantity, dict[str, list[Slope]]]
    worst_case: list[list[float]]
    violation: float
    worst_schedule: Schedule | None = None


class PolicyResult(Record):
    """One policy's solve, with the meanings that ``Result`` gives. A figure that is not known is None."""

    policy: str
    status: str
    objective: float | None
    bound: float | None
    gap: float | None
    seconds: float
    message: str
    plan: Plan | None = None
    simulation: Simulation | None = None


class Study(Record):
    """A case, its settings, and a result for each policy. ``uncertain_units`` names the last series.

    On a network ``uncertain_buses`` names the first, since a tool may reorder the keys of a JSON object.
    """

    format: Literal["robustopt unit commitment"]
    version: Literal[1]
    written_by: str
    case: Case
    settings: Settings
    uncertain_units: list[str]
    uncertain_buses: list[int] | None = None
    seed: int
    results: list[PolicyResult]
    interrupted: bool
    notes: list[str]

    @model_validator(mode="after")
    def _check(self) -> Self:
        forecast = self.forecast
        series, hours = forecast.values.shape
        if forecast.units != self.uncertain_units:
            raise ValueError("uncertain_units does not match the case and the settings; restore the file")
        if self.case.grid and self.uncertain_buses not in (None, list(self.case.grid.demand)):
            raise ValueError("the order of the buses in case.grid.demand has changed; restore the file, unsorted")
        for plan in (result.plan for result in self.results if result.plan):
            schedule_cost(self.case, plan.schedule)
            fits = [len(row) for row in plan.worst_case] == [hours] * series and all(
                unit in getattr(plan.schedule, quantity) and max(hour, seen) <= hours and source < series
                for quantity, units in plan.slopes.items()
                for unit, slopes in units.items()
                for hour, source, seen, _ in slopes
            )
            if not fits:
                raise ValueError("a plan's slopes or worst_case do not fit the case; restore the file")
        return self

    @property
    def forecast(self) -> Forecast:
        return Forecast(self.case, self.settings)

    def table(self) -> pd.DataFrame:
        """The figures by policy, with NaN for those not known. ``surplus_mwh`` is at the forecast; the means
        and the shares are over the samples."""
        nominal = next((result.objective for result in self.results if result.policy == "nominal"), None)
        lines = []
        for result in self.results:
            line = result.model_dump(include={"policy", "status", "objective", "bound", "gap", "seconds"})
            if result.plan and result.objective is not None:
                line["surplus_mwh"] = (
                    max(0.0, round(sum(result.plan.schedule.supply()) - sum(self.case.demand), 2)) + 0.0
                )
                if nominal:
                    line["price_of_robustness"] = (result.objective - nominal) / abs(nominal)
            if runs := result.simulation:
                line["mean_cost"], line["mean_unserved_mwh"] = np.mean(runs.cost), np.mean(runs.unserved)
                line["unserved_share"] = np.mean(np.array(runs.unserved) > UNSERVED_FROM)
                line["overgeneration_share"] = np.mean(np.array(runs.spilled) > UNSERVED_FROM)
                line["mean_overgeneration_mwh"] = np.mean(runs.spilled)
            lines.append(line)
        figures = [
            "objective",
            "bound",
            "gap",
            "price_of_robustness",
            "surplus_mwh",
            "mean_cost",
            "unserved_share",
            "mean_unserved_mwh",
            "overgeneration_share",
            "mean_overgeneration_mwh",
            "seconds",
        ]
        table = pd.DataFrame(lines, columns=["policy", "status", *figures])
        return table.astype(dict.fromkeys(figures, float)).set_index("policy")

    def result(self, policy: str) -> PolicyResult:
        for result in self.results:
            if result.policy == policy:
                return result
        solved = ", ".join(repr(result.policy) for result in self.results)
        raise NoSolutionError(f"The policy {policy!r} is not in this study; it has {solved or 'none'}.")

    def schedule(self, policy: str, at: Any = None) -> Schedule:
        """The policy's own schedule at a realisation: None for the forecast, "worst", an array of series by
        hour, or a dict from ``forecast.names`` to hourly values (the rest keep their forecast)."""
        plan = self._plan(policy)
        if plan.worst_schedule and at is not None:
            if isinstance(at, str) and at == "worst":
                return plan.worst_schedule
            return redispatch(self.case_at(policy, at), plan.schedule.on, allow_surplus=self.settings.allow_surplus)
        moves = self._realisation(plan, at) - self.forecast.values
        moved = plan.schedule.model_dump()
        for quantity, units in plan.slopes.items():
            for unit, slopes in units.items():
                for hour, source, seen, slope in slopes:
                    moved[quantity][unit][hour - 1] += slope * float(moves[source, seen - 1])
        return Schedule(**moved)

    def case_at(self, policy: str, at: Any = None) -> Case:
        """The case as it turns out at a realisation."""
        return self.forecast.realised(self._realisation(self._plan(policy), at), policy)

    def check(self, policy: str, at: Any = None) -> list[Breach]:
        """The rules that the policy's schedule breaks at a realisation, by ``check_schedule``."""
        surplus = self.settings.surplus_allowed(policy)
        return check_schedule(self.case_at(policy, at), self.schedule(policy, at), allow_surplus=surplus)

    def flows(self, policy: str, at: Any = None) -> pd.DataFrame:
        """Each line's flow in MW at a realisation, by row of the branch table and hour."""
        return line_flows(self.case_at(policy, at), self.schedule(policy, at))

    def save(self, directory: str | PathLike[str]) -> list[Path]:
        """Write the solution, the table, the schedules and the plots, in place of any earlier ones."""
        from robustopt.power.files import write_study  # which imports this module

        return write_study(self, Path(directory))

    def _plan(self, policy: str) -> Plan:
        result = self.result(policy)
        if result.plan is None:
            raise NoSolutionError(f"The policy {policy!r} has no solution. {result.message}")
        return result.plan

    def _realisation(self, plan: Plan, at: Any) -> Floats:
        values, names = self.forecast.values, self.forecast.names
        if at is None:
            return values
        if isinstance(at, str) and at == "worst":
            return np.array(plan.worst_case)
        if isinstance(at, Mapping):
            for name in at.keys() - set(names):
                raise CaseError(f"`at` has {name!r}, which is not uncertain; use {', '.join(map(repr, names))}.")
            at = [at.get(name, forecast) for name, forecast in zip(names, values, strict=True)]
        given = Numbers.read(at, "`at`").values
        if given.shape != values.shape:
            raise CaseError(f"`at` has the shape {given.shape}; give {values.shape}: demand, then each unit, by hour.")
        return given


def read_study(path: str | PathLike[str]) -> Study:
    """Read what ``Study.save`` wrote, given the directory or its solution file."""
    file = Path(path) / SOLUTION_FILE if Path(path).is_dir() else Path(path)
    data = read_json(file)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise CaseError(f"{file} is not a saved solution; pass the {SOLUTION_FILE} that `--out` wrote.")
    if data.get("version") != VERSION:
        raise CaseError(
            f"{file} has format version {data.get('version')!r}, and this release reads {VERSION}; upgrade robustopt."
        )
    settings = data.get("settings")
    if isinstance(settings, dict) and "capacities" not in settings and data.get("uncertain_units"):
        settings["capacities"] = {"*": np.inf}  # robustopt 0.1.0 solved without a cap
    return validated(Study, data, str(file))
