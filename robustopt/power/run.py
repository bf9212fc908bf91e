"""Solve a case under several policies, check each schedule, and try each on the same samples."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from robustopt import Exact, ModelError, Progress, Result, SolverError, __version__
from robustopt.interrupts import noting_interrupt
from robustopt.power.adequacy import add_adequacy_cuts
from robustopt.power.case import Case, read_case
from robustopt.power.dispatch import quantities, read_schedule
from robustopt.power.network import Network
from robustopt.power.records import CaseError, validated
from robustopt.power.robust import build_problem, with_chords
from robustopt.power.settings import Forecast, Settings
from robustopt.power.simulation import simulate
from robustopt.power.study import FORMAT, VERSION, Plan, PolicyResult, Study

DEFAULT_POLICIES = ("nominal", "static", "affine")
POLICIES = (*DEFAULT_POLICIES, "exact")
MOST_HOURS, MOST_UNIT_HOURS, MOST_SAMPLES = 744, 500_000, 100_000


def unit_commitment(
    case: Case | str | PathLike[str] | dict[str, Any] | None = None,
    policies: str | Iterable[str] = DEFAULT_POLICIES,
    *,
    network: Network | str | PathLike[str] | None = None,
    buses: Mapping[str, int] | str | PathLike[str] | None = None,
    hours: int | None = None,
    gap: float = 0.005,
    time_limit: float | None = None,
    samples: int = 200,
    seed: int = 0,
    cheapest_at_nominal: bool = False,
    progress: bool | Callable[[Progress], None] = False,
    **settings: Any,
) -> Study:
    """Minimise the worst cost of a PGLib-UC case under each policy. By default, the bundled RTS-GMLC day.

    The policies are "nominal", "static", "affine" and "exact" (two-stage). ``network`` and ``buses`` go to
    ``Case.on_network``.

    ``hours`` defaults to 24, or to all of a shorter case. ``time_limit`` is in seconds for each policy.
    ``samples`` days are drawn with ``seed`` for the out-of-sample figures; 0 skips them. ``settings`` are the
    fields of ``Settings``. Ctrl-C returns what has been found so far.
    """
    chosen = policy_names(policies)
    if not 0 <= samples <= MOST_SAMPLES or seed < 0:
        raise ModelError(f"`samples` is {samples} and `seed` is {seed}; give 0 to {MOST_SAMPLES:,}, and 0 or more.")
    options = validated(Settings, settings, "A setting")
    case = prepared_case(case, hours, network, buses)
    forecast = Forecast(case, options)
    days = forecast.sample(samples, seed)
    solving = {"time_limit": time_limit, "progress": progress, "cheapest_at_nominal": cheapest_at_nominal}

    results, interrupted = [], False
    try:
        for policy in chosen:
            result, interrupted = _solve(case, options, policy, gap, solving)
            results.append(result)
            if interrupted:
                break
        for place, result in enumerate(results if samples and not interrupted else ()):
            if result.plan:
                runs = simulate(case, options, result.plan.schedule, days)
                results[place] = result.model_copy(update={"simulation": runs})
    except KeyboardInterrupt:
        interrupted = True

    study = Study(
        format=FORMAT,
        version=VERSION,
        written_by=f"robustopt {__version__}",
        case=case,
        settings=options,
        uncertain_units=forecast.units,
        uncertain_buses=list(case.grid.demand) if case.grid else None,
        seed=seed,
        results=results,
        interrupted=interrupted,
        notes=_notes(case, options, forecast, chosen),
    )
    with noting_interrupt(pressed := threading.Event()):
        for policy in (result.policy for result in results if result.plan):
            for breach in study.check(policy) + study.check(policy, "worst"):
                raise SolverError(f"The {policy} schedule failed its independent check: {breach}. Please report this.")
    return study.model_copy(update={"interrupted": True}) if pressed.is_set() else study


def policy_names(policies: str | Iterable[str], known: tuple[str, ...] = POLICIES) -> list[str]:
    chosen = list(dict.fromkeys([policies] if isinstance(policies, str) else policies))
    for policy in chosen:
        if policy not in known:
            setting = "without" if known is POLICIES else "with"
            raise ModelError(
                f"The policy {policy!r} is unknown {setting} a history; use {', '.join(map(repr, known))}."
            )
    return chosen


def prepared_case(case: Any, hours: int | None, network: Any, buses: Any) -> Case:
    """Read, cut to the horizon, and put on the network."""
    if network is None and buses is not None:
        raise CaseError("A mapping of units to buses needs a network; give one too.")
    case = case if isinstance(case, Case) else read_case(case)
    case = case.first_hours(min(24, case.time_periods) if hours is None else hours)
    units = len(case.thermal_generators) + len(case.renewable_generators)
    if case.time_periods > MOST_HOURS or units * case.time_periods > MOST_UNIT_HOURS:
        raise CaseError(
            f"{units:,} units over {case.time_periods:,} hours is past the limit of {MOST_HOURS} hours and "
            f"{MOST_UNIT_HOURS:,} unit-hours; ask for fewer hours."
        )
    return case if network is None else case.on_network(network, buses)


def _notes(case: Case, settings: Settings, forecast: Forecast, policies: list[str]) -> list[str]:
    notes = []
    if units := forecast.with_moving_floor():
        notes.append(
            f"Availability can fall below the minimum output of {', '.join(units)}. In those hours the minimum "
            "is a share of what is available or, where surplus is allowed, the lowest availability."
        )
    if {"affine", "exact"} & set(policies) and with_chords(case, 1.0)[1]:
        notes.append(
            "An adjustable dispatch prices quadratic costs by chords, which lie above them. Its bound and its gap "
            "allow for the largest error that they can make."
        )
    if "exact" in policies:
        note = (
            "The exact dispatch is chosen with the whole horizon known, so one that learns hour by hour need not reach "
            "its bound. The bound applies to robust policies with the same balance constraint"
        )
        if settings.allow_surplus:
            notes.append(f"{note}, under which supply may exceed demand.")
        else:
            notes.append(f"{note}, supply equal to demand. A static dispatch may overproduce, so it can cost less.")
    return notes


def _solve(
    case: Case, settings: Settings, policy: str, gap: float, solving: dict[str, Any]
) -> tuple[PolicyResult, bool]:
    began = time.monotonic()
    # A quadratic cost has no tractable worst case once the dispatch adjusts.
    priced, overstated = with_chords(case, gap / 50) if policy in ("affine", "exact") else (case, 0.0)
    forecast = Forecast(case, settings)
    if policy == "exact" and forecast.units and not forecast.with_moving_floor():
        # Availability above the capacity can be curtailed, so the two-stage optimum is the same without the cap, and
        # a symmetric set has a binary encoding of its vertices. _read_plan clips the worst case to the capacity.
        settings = settings.model_copy(update={"capacities": {"*": math.inf}})
    problem = build_problem(priced, settings, policy)
    add_adequacy_cuts(problem.model)
    if policy == "exact":
        solving = solving | {"cheapest_at_nominal": False}
    found = problem.solve(
        Exact(foresight=True) if policy == "exact" else policy, gap=0.8 * gap if overstated else gap, **solving
    )
    bound, message = found.bound - overstated, found.message
    figures = {"objective": math.nan, "bound": bound, "gap": math.nan}
    plan, pressed = None, threading.Event()
    if found.has_solution:
        with noting_interrupt(pressed):
            plan = _read_plan(found, problem.model, case, forecast)
        figures |= {
            "objective": found.objective,
            "gap": found.gap + overstated / (abs(found.objective) or math.nan) if overstated else found.gap,
        }
        if overstated:
            message += (
                f" That is with chords for the quadratic costs, which overstate them by at most {overstated:.6g};"
                f" for the true costs the bound is {bound:.10g}."
            )
    known: dict[str, Any] = {name: value if math.isfinite(value) else None for name, value in figures.items()}
    seconds = time.monotonic() - began
    return PolicyResult(
        policy=policy, status=str(found.status), seconds=seconds, message=message, plan=plan, **known
    ), found.interrupted or pressed.is_set()


def _read_plan(found: Result, model: Any, case: Case, forecast: Forecast) -> Plan:
    hours = case.time_periods
    slopes: dict[Any, Any] = {}
    for quantity, (variable, names) in quantities(model).items():
        slopes[quantity] = {}
        for name in names if found.policy == "affine" else ():
            rule = found.rule([variable[name, t] for t in model.hours]).to_numpy()[:, 1:].reshape(hours, -1, hours)
            if entries := [(t + 1, k, s + 1, float(rule[t, k, s])) for t, k, s in np.argwhere(rule).tolist()]:
                slopes[quantity][str(name)] = entries
    worst = np.minimum(found.worst_case().to_numpy().reshape(forecast.values.shape), forecast.upper_limits)
    return Plan(
        schedule=read_schedule(found, model, case),
        slopes=slopes,
        worst_case=worst.tolist(),
        violation=found.verify(),
        worst_schedule=read_schedule(found, model, case, worst.ravel()) if found.policy == "exact" else None,
    )
