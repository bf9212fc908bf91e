"""Commit units from a history of forecast errors, and judge each commitment on days that none of them saw."""

import math
import time
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from robustopt import Box, Budget, Exact, ModelError, Problem, Progress, Result, SolverError, Wasserstein, fit_set
from robustopt.conic.sparse import Floats, Ints
from robustopt.power.adequacy import add_adequacy_cuts
from robustopt.power.case import Case
from robustopt.power.checker import check_schedule
from robustopt.power.comparison import Commitment, Comparison, HistorySettings
from robustopt.power.dispatch import read_schedule
from robustopt.power.history import History
from robustopt.power.last_resorts import add_last_resorts, allow_short_reserves
from robustopt.power.model import build_model
from robustopt.power.network import Network
from robustopt.power.records import CaseError, validated
from robustopt.power.robust import dispatch_variables, with_chords
from robustopt.power.run import policy_names, prepared_case
from robustopt.power.settings import resolve_capacities, uncertain_units
from robustopt.sets.fitting import check_seed

POLICIES = ("nominal", "sample-average", "wasserstein", "budget")
MOST_DAYS = 10_000


def compare_on_history(
    case: Case | str | PathLike[str] | dict[str, Any] | None,
    history: History,
    policies: str | Iterable[str] = POLICIES,
    *,
    network: Network | str | PathLike[str] | None = None,
    buses: Any = None,
    hours: int | None = None,
    gap: float = 0.005,
    time_limit: float | None = None,
    seed: int = 0,
    progress: bool | Callable[[Progress], None] = False,
    **settings: Any,
) -> Comparison:
    """Commit a PGLib-UC case under each policy from part of ``history``, and operate it on the rest.

    A day is the case's own forecast plus one past day's errors, kept between zero and each unit's capacity. The days
    are split at random with ``seed``. ``settings`` are the fields of ``HistorySettings``, and the other arguments are
    as for ``unit_commitment``; ``time_limit`` is for each solve. Ctrl-C returns the policies that are finished.

    - "nominal" commits for the forecast.
    - "sample-average" minimises the mean cost over weighted scenarios that stand for the training days.
    - "wasserstein" minimises the worst mean cost when each value of each scenario may be off by a radius, as a share of
      its unit's capacity: a ball of order inf. It is exact.
    - "budget" minimises the worst cost of an affine dispatch, over a budget set fitted to the training hours.

    Of several radii or coverages, the one whose commitment costs least on all the training days is kept.
    """
    chosen, options = policy_names(policies, POLICIES), validated(HistorySettings, settings, "A setting")
    if not isinstance(history, History):
        raise ModelError("`history` must be what `read_history(forecasts, actuals)` returns.")
    case = prepared_case(case, hours, network, buses)
    trial = _Trial(case, history, options, seed, {"gap": gap, "time_limit": time_limit, "progress": progress})
    commitments, interrupted = [], False
    try:
        for policy in chosen:
            commitments.append(trial.commitment(policy))
    except KeyboardInterrupt:
        interrupted = True
    training, testing = trial.dates[trial.training], trial.dates[trial.testing]
    return Comparison(case, options, trial.capacities, training, testing, commitments, trial.notes, seed, interrupted)


class _Trial:
    """The days, and the one model in which every policy is solved and operated."""

    def __init__(
        self, case: Case, history: History, settings: HistorySettings, seed: int, solving: dict[str, Any]
    ) -> None:
        self._case, self._settings, self._solving, self._seed = case, settings, solving, seed
        self.notes: list[str] = []
        columns = self._match(history)
        self._forecast = np.array([case.renewable_generators[name].power_output_maximum for name in columns]).T
        peaks = {name: max(float(history.peaks[i]), case.get_peak_forecast(name)) for name, i in columns.items()}
        self.capacities = resolve_capacities(case, peaks, settings.capacities)
        self._ceiling = np.tile(list(self.capacities.values()), (case.time_periods, 1))
        self.dates, errors = history.errors(max(24, case.time_periods))
        if not 2 <= len(errors) <= MOST_DAYS:
            raise CaseError(f"The history covers the horizon {len(errors):,} time(s); give 2 to {MOST_DAYS:,}.")
        self._errors = errors[:, :, list(columns.values())]
        self._days: Floats = np.clip(self._forecast + self._errors[:, : case.time_periods], 0.0, self._ceiling)
        held_out = np.clip(round(settings.held_out * len(errors)), 1, len(errors) - 1)
        self.testing, self.training = map(
            np.sort, np.split(np.random.default_rng(check_seed(seed)).permutation(len(errors)), [held_out])
        )
        self._model = self._build()
        self._solved: dict[tuple[str, float | None], tuple[Result, float]] = {}

    def _match(self, history: History) -> dict[str, int]:
        """The uncertain units, each with its column in the history."""
        known = {name.casefold(): column for column, name in enumerate(history.units)}
        patterns, renewables = self._settings.renewables, list(self._case.renewable_generators)
        units = (
            [name for name in renewables if name.casefold() in known]
            if patterns is None
            else uncertain_units(renewables, patterns)
        )
        for name in (name for name in units if name.casefold() not in known):
            raise CaseError(f"The history has no column for '{name}'; add one, or leave that unit out.")
        if not units:
            raise CaseError(
                f"No renewable of the case has a column's name, such as '{history.units[0]}'; rename the columns."
            )
        if unused := sorted(known.keys() - {name.casefold() for name in units}):
            self.notes.append(
                f"These columns are not used: {', '.join(history.units[known[name]] for name in unused)}."
            )
        if history.text_columns:
            self.notes.append(f"These columns have only text, and are not read: {', '.join(history.text_columns)}.")
        if len(history.left_out):
            self.notes.append(
                f"{len(history.left_out)} day(s) that the two files do not both have whole are left out, the "
                f"first being {history.left_out[0]:%Y-%m-%d}."
            )
        return {name: known[name.casefold()] for name in units}

    def _build(self) -> Any:
        case, overstated = with_chords(self._case, self._solving["gap"] / 50)
        if overstated:
            self.notes.append(
                f"Quadratic costs are priced by chords, which overstate any cost by at most {overstated:.6g}."
            )
        model, settings = build_model(case), self._settings
        add_last_resorts(model, case)
        allow_short_reserves(model, case)
        model.cost.expr += settings.shedding_price * (sum(model.shed.values()) + sum(model.spill.values()))
        model.cost.expr += settings.reserve_price * sum(model.short.values())
        if floored := [name for name in self.capacities if any(case.renewable_generators[name].power_output_minimum)]:
            self.notes.append(
                f"The minimum output of {', '.join(floored)} is taken as zero, since less may be available."
            )
        for name in floored:
            model.renewable[name, :].setlb(0)
        add_adequacy_cuts(model)
        return model

    def _problem(self, sets: list[Any]) -> Problem:
        """With one set for the horizon, or one for each hour."""
        model, problem = self._model, Problem(self._model)
        wind = [[model.available[name, t] for name in self.capacities] for t in model.hours]
        for parameters, own in zip([wind] if len(sets) == 1 else wind, sets, strict=True):
            problem.uncertain(parameters, own)
        for t, seen in zip(model.hours, wind, strict=True):
            problem.adjustable(
                [dispatch_variables(model, t), model.shed[:, t], model.spill[:, t], model.short[t]], seen
            )
        if len(getattr(model, "line_limit", ())):
            problem.lazy(model.line_limit)
        return problem

    def _solve(self, policy: str, setting: float | None) -> Result:
        if policy == "nominal":
            return self._problem([Box(0, self._ceiling)]).solve("nominal", **self._solving)
        if policy == "budget":
            assert setting is not None
            return self._problem(self._budgets(setting)).solve("affine", **self._solving)
        days = self._days[self.training]
        chosen, weights = representatives(
            (days if self._case.grid else days.sum(axis=2)).reshape(len(days), -1), self._settings.scenarios
        )
        ball = Wasserstein(
            days[chosen], setting or 0.0, np.inf, np.inf, Box(0, self._ceiling), weights, scale=self._ceiling
        )
        return self._problem([ball]).solve(Exact(foresight=True), **self._solving)

    def _budgets(self, coverage: float) -> list[Any]:
        errors = self._errors[self.training].reshape(-1, len(self.capacities))
        try:
            fitted: Any = fit_set(errors, "budget", coverage, seed=self._seed).set
        except ModelError as error:
            raise CaseError(f"The budget set cannot be fitted to the training hours. {error}") from None
        centers = np.clip(self._forecast + fitted.center, 0.0, self._ceiling)
        return [Budget(center, fitted.deviation, fitted.budget) & Box(0, self._ceiling[0]) for center in centers]

    def _operate(self, found: Result, days: Ints) -> pd.DataFrame:
        model = self._model
        slacks = {"unserved_mwh": model.shed, "spilled_mwh": model.spill, "reserve_short_mwh": model.short}
        track = {f"{name} {index}": variable for name, own in slacks.items() for index, variable in own.items()}
        runs = found.evaluate(self._days[days], reoptimize=True, track=track)
        if runs["cost"].isna().any():
            raise SolverError("A commitment has no dispatch on some day, even with load shed. Please report this.")
        totals = {name: runs.filter(like=name).sum(axis=1).round(6) + 0.0 for name in slacks}
        return pd.DataFrame({"cost": runs["cost"], **totals}).set_axis(self.dates[days].rename("day"))

    def _tried(self, policy: str, setting: float | None) -> tuple[Result, float]:
        """A solve and its mean cost on the training days. The sample average is the ball of radius 0."""
        key = ("wasserstein", 0.0) if policy == "sample-average" else (policy, setting)
        if key not in self._solved:
            if (found := self._solve(*key)).interrupted:
                raise KeyboardInterrupt
            self._solved[key] = (
                found,
                self._operate(found, self.training)["cost"].mean() if found.has_solution else math.nan,
            )
        return self._solved[key]

    def commitment(self, policy: str) -> Commitment:
        began, settings = time.monotonic(), self._settings
        candidates: Iterable[Any] = {"wasserstein": settings.radii, "budget": settings.coverages}.get(policy, [None])
        tried = {setting: self._tried(policy, setting) for setting in candidates}
        setting = min(tried, key=lambda own: np.nan_to_num(tried[own][1], nan=np.inf))
        found, schedule, runs = tried[setting][0], None, None
        seconds = time.monotonic() - began
        if found.has_solution:
            # The sets need not hold the forecast, so the dispatch is asked for there by name.
            schedule, runs = (
                read_schedule(found, self._model, self._case, self._forecast),
                self._operate(found, self.testing),
            )
            timing = ("must_run", "time_up_minimum", "time_down_minimum")
            for breach in (breach for breach in check_schedule(self._case, schedule) if breach.rule in timing):
                raise SolverError(
                    f"The {policy} commitment failed its independent check: {breach}. Please report this."
                )
        figures = (found.objective, found.bound, found.gap) if found.has_solution else (math.nan, found.bound, math.nan)
        costs = {own: float(cost) for own, (_, cost) in tried.items()}
        on = None if schedule is None else pd.DataFrame(schedule.on, index=list(self._model.hours)).T
        return Commitment(policy, str(found.status), *figures, seconds, found.message, setting, costs, on, runs)


def representatives(days: Floats, count: int) -> tuple[Ints, Floats]:
    """At most ``count`` rows, each weighted by the rows nearest to it. Each next one is that which most shortens the
    transport distance to them all (forward selection; Heitsch and Römisch, 2003)."""
    from scipy.spatial.distance import cdist  # slow to load

    distances, nearest = cdist(days, days), np.full(len(days), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and nearest.any():
        chosen.append(int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return np.array(chosen), np.bincount(distances[chosen].argmin(axis=0)) / len(days)
