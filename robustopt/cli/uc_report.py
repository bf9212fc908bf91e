"""What ``robustopt uc`` prints."""

import json
import math
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from robustopt.power import Case, Comparison, Study
from robustopt.power.case import BUNDLED_CREDIT, BUNDLED_NAME
from robustopt.power.simulation import OPERATION
from robustopt.tables import as_columns, as_records

_WIDTH = 100
_COLUMNS = {
    "objective": ("worst-case", "cost", ",.0f"),
    "gap": ("proved", "gap", ".2%"),
    "price_of_robustness": ("price of", "robustness", ".1%"),
    "surplus_mwh": ("surplus at", "forecast, MWh", ",.0f"),
    "mean_cost": ("out-of-sample", "mean cost", ",.0f"),
    "unserved_share": ("samples with", "unserved load", ".1%"),
    "overgeneration_share": ("samples with", "overgeneration", ".1%"),
    "seconds": ("", "seconds", ".1f"),
}
_HISTORY_COLUMNS = {
    "setting": ("radius or", "coverage", "g"),
    "objective": ("own", "objective", ",.0f"),
    "gap": _COLUMNS["gap"],
    "mean_cost": ("held-out", "mean cost", ",.0f"),
    "over_best": ("over", "the best", ",.0f"),
    "over_best_error": ("standard", "error", ",.0f"),
    "cvar_cost": ("dearest 5%", "of days", ",.0f"),
    "unserved_share": ("days with", "unserved load", ".1%"),
    "overgeneration_share": ("days with", "overgeneration", ".1%"),
    "seconds": _COLUMNS["seconds"],
}


def as_json(study: Study, source: Path | None) -> dict[str, Any]:
    results = []
    for result, known in zip(study.results, as_records(study.table()), strict=True):
        results.append(known | {"violation": result.plan.violation if result.plan else None, "message": result.message})
    forecast = study.forecast
    resolved = {"total_budget": forecast.total_budget, "capacities": forecast.capacities}
    settings = study.settings.model_copy(update=resolved)
    return {
        "results": results,
        **_case_as_json(study.case, source),
        "settings": json.loads(settings.model_dump_json()),
        "uncertain_units": study.uncertain_units,
        "samples": _samples(study),
        "seed": study.seed,
        "operation": OPERATION,
        "interrupted": study.interrupted,
        "notes": study.notes,
    }


def _case_as_json(case: Case, source: Path | None) -> dict[str, Any]:
    return {
        "case": f"{source or BUNDLED_NAME}",
        "credit": None if source else BUNDLED_CREDIT,
        "hours": case.time_periods,
        "case_hours": case.full_time_periods,
    }


def as_text(study: Study, source: Path | None) -> str:
    return _page(_heading(study, source), as_columns(study.table(), _COLUMNS), _footnotes(study))


def _page(heading: list[str], table: str, footnotes: list[str]) -> str:
    top, bottom = (
        "\n".join(textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False) for text in paragraphs)
        for paragraphs in (heading, footnotes)
    )
    return "\n\n".join(filter(None, [top, table, bottom]))


def comparison_as_json(comparison: Comparison, source: Path | None) -> dict[str, Any]:
    records = zip(as_records(comparison.table()), comparison.commitments, strict=True)
    return {
        "results": [known | {"message": one.message} for known, one in records],
        **_case_as_json(comparison.case, source),
        "settings": comparison.settings.model_dump() | {"capacities": comparison.capacities},
        "training_days": list(comparison.training_days.strftime("%Y-%m-%d")),
        "held_out_days": list(comparison.held_out_days.strftime("%Y-%m-%d")),
        "seed": comparison.seed,
        "interrupted": comparison.interrupted,
        "notes": comparison.notes,
    }


def comparison_as_text(comparison: Comparison, source: Path | None) -> str:
    settings, training = comparison.settings, len(comparison.training_days)
    heading = [
        *_case_heading(comparison.case, source),
        f"Uncertain, between zero and capacity: {_format_capacities(comparison.capacities)}.",
        f"Past errors: {training:,} training days, for which at most {settings.scenarios} scenarios stand in a solve, "
        f"and {len(comparison.held_out_days):,} held-out days (seed {comparison.seed}).",
    ]
    notes = [
        "Each objective and gap is that of the policy's own model; compare the policies by the held-out columns, "
        "where a difference within the gaps may be the solver's choice among near ties. There, every policy keeps "
        "its commitment and is dispatched anew at least cost, knowing the whole day. "
        f"Unserved load and overgeneration cost {settings.shedding_price:,g} a MWh, and missing reserve "
        f"{settings.reserve_price:,g}."
    ]
    for one in comparison.commitments:
        if len(one.training_costs) > 1:
            costs = ", ".join(f"{cost:,.0f} at {setting:g}" for setting, cost in one.training_costs.items())
            notes.append(f"{one.policy}: the mean cost on the training days was {costs}.")
        notes += [f"{one.policy}: {one.message}"] * (one.status != "optimal")
    notes += comparison.notes + ["Interrupted: the other policies were not finished."] * comparison.interrupted
    return _page(heading, as_columns(comparison.table(), _HISTORY_COLUMNS), notes)


def sweep_as_json(sweep: pd.DataFrame, case: Case, source: Path | None) -> dict[str, Any]:
    return {"results": as_records(sweep), **_case_as_json(case, source)}


def sweep_as_text(table: pd.DataFrame, case: Case, source: Path | None) -> str:
    return _page([], as_columns(table, _COLUMNS), _case_heading(case, source))


def _format_capacities(capacities: dict[str, float]) -> str:
    return ", ".join(f"{name} ({mw:g} MW)" for name, mw in capacities.items())


def _samples(study: Study) -> int:
    return max((len(result.simulation.cost) for result in study.results if result.simulation), default=0)


def _case_heading(case: Case, source: Path | None) -> list[str]:
    hours = f"{case.time_periods} hours"
    if case.time_periods < case.full_time_periods:
        hours = f"first {case.time_periods} of {case.full_time_periods} hours"
    return [
        f"{source or BUNDLED_NAME}: {hours}, {len(case.thermal_generators)} thermal and "
        f"{len(case.renewable_generators)} renewable units.",
        *([] if source else [f"Data: {BUNDLED_CREDIT}."]),
    ]


def _heading(study: Study, source: Path | None) -> list[str]:
    case, settings = study.case, study.settings
    capacities = {name: mw for name, mw in study.forecast.capacities.items() if math.isfinite(mw)}
    heading = [
        *_case_heading(case, source),
        *(
            f"Network: {len(grid.network.loads)} buses and {len([*grid.network.lines, *grid.network.dc_lines])} lines. "
            f"Each of {len(grid.demand)} buses has its own uncertain demand, which counts in the budgets by its share."
            for grid in filter(None, [case.grid])
        ),
        f"Uncertain: demand by {100 * settings.demand_deviation:g}% and {len(study.uncertain_units)} renewable(s) by "
        f"{100 * settings.wind_deviation:g}%, with a budget of {settings.budget:g} an hour and "
        f"{study.forecast.total_budget:g} in all.",
    ]
    if capacities:
        heading.append(
            "Availability is capped at the given capacity, or else at the highest forecast in the case: "
            f"{_format_capacities(capacities)}."
        )
    return heading


def _footnotes(study: Study) -> list[str]:
    solved, notes = {result.policy for result in study.results if result.plan}, []
    if "nominal" in solved:
        notes.append("The nominal cost is at the forecast, with no protection.")
    if "static" in solved:
        notes.append("A static dispatch cannot follow demand, so it covers it; the surplus is over the forecast.")
    if solved:
        notes.append("Each gap is to the best decision of that policy's own class.")
    if count := _samples(study):
        shared = " (but an hour's buses have a correlation of 1/2)" if study.case.grid else ""
        notes.append(
            f"Out of sample: the same {count:,} days for all (seed {study.seed}), with independent normal errors of "
            f"a third of each deviation, clipped at the deviation and at capacity{shared}. {OPERATION}"
        )
    notes += [f"{r.policy}: {r.message}" for r in study.results if r.status != "optimal"]
    return notes + study.notes + ["Interrupted: later solves and samples were not run."] * study.interrupted
