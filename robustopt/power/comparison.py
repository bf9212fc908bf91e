"""The settings and the outcome of comparing commitments on a history."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field

from robustopt import CVaR
from robustopt.power import defaults
from robustopt.power.case import Case, Megawatts
from robustopt.power.last_resorts import UNSERVED_FROM
from robustopt.power.records import Record
from robustopt.power.settings import Share

Inner = Annotated[float, Field(gt=0, lt=1)]
Price = Annotated[float, Field(gt=0, le=1e9)]


class HistorySettings(Record):
    """How a history is used.

    Attributes
    ----------
    held_out : the share of the days on which the commitments are judged. The rest are the training days.
    scenarios : how many training days stand for them all in a solve. Time grows faster than their number.
    radii : the Wasserstein radii to try, as shares of each unit's capacity.
    coverages : the shares of the training hours that the budget sets to try should hold.
    shedding_price, reserve_price : for each MWh of load shed or power spilled, and of reserve not held.
    renewables : names or patterns of the uncertain units. None takes every one that the history has.
    capacities : MW by name or pattern. The default is the highest value in the history or the case.
    """

    model_config = ConfigDict(extra="forbid")

    held_out: Inner = defaults.HELD_OUT
    scenarios: Annotated[int, Field(ge=1, le=1000)] = defaults.SCENARIOS
    radii: Annotated[tuple[Share, ...], Field(min_length=1)] = defaults.RADII
    coverages: Annotated[tuple[Inner, ...], Field(min_length=1)] = defaults.COVERAGES
    shedding_price: Price = defaults.SHEDDING_PRICE
    reserve_price: Price = defaults.RESERVE_PRICE
    renewables: list[str] | None = None
    capacities: dict[str, Megawatts] = Field(default_factory=dict)


@dataclass(frozen=True)
class Commitment:
    """One policy's solve, with the meanings that ``Result`` gives, and NaN for figures that are not known.

    Attributes
    ----------
    setting : the radius or the coverage that was kept.
    training_costs : the mean cost on the training days for each setting tried.
    on : units × hours, 1 where a unit runs.
    days : for each held-out day, the ``cost`` with its prices, and the MWh unserved, spilled and not in reserve.
    """

    policy: str
    status: str
    objective: float
    bound: float
    gap: float
    seconds: float
    message: str
    setting: float | None
    training_costs: dict[float | None, float]
    on: pd.DataFrame | None
    days: pd.DataFrame | None


@dataclass(frozen=True)
class Comparison:
    """The commitments of one case, and the past days on whose errors they were made and judged."""

    case: Case
    settings: HistorySettings
    capacities: dict[str, float]
    training_days: pd.DatetimeIndex
    held_out_days: pd.DatetimeIndex
    commitments: list[Commitment]
    notes: list[str]
    seed: int
    interrupted: bool

    def table(self) -> pd.DataFrame:
        """By policy: the solve, its ``training_cost``, and its figures on the held-out days.

        ``over_best`` is the mean cost less the lowest one, and ``over_best_error`` the standard error of that
        difference, day by day. ``cvar_cost`` is the mean of the dearest 5% of days.
        """
        costs = {one.policy: one.days["cost"] for one in self.commitments if one.days is not None}
        best, lines = min(costs.values(), key=np.mean, default=None), []
        for one in self.commitments:
            line = {
                name: getattr(one, name)
                for name in ("policy", "status", "setting", "objective", "bound", "gap", "seconds")
            }
            line["training_cost"] = one.training_costs[one.setting]
            if one.days is not None:
                cost, unserved = one.days["cost"], one.days["unserved_mwh"]
                line |= {
                    "mean_cost": cost.mean(),
                    "over_best": (cost - best).mean(),
                    "over_best_error": (cost - best).sem(),
                }
                line |= {"cvar_cost": CVaR().of(cost), "unserved_share": (unserved > UNSERVED_FROM).mean()}
                line |= {
                    "mean_unserved_mwh": unserved.mean(),
                    "mean_reserve_short_mwh": one.days["reserve_short_mwh"].mean(),
                }
                line["overgeneration_share"] = (one.days["spilled_mwh"] > UNSERVED_FROM).mean()
                line["mean_overgeneration_mwh"] = one.days["spilled_mwh"].mean()
            lines.append(line)
        figures = ["setting", "objective", "bound", "gap", "training_cost", "mean_cost", "over_best", "over_best_error"]
        figures += ["cvar_cost", "unserved_share", "mean_unserved_mwh", "mean_reserve_short_mwh"]
        figures += ["overgeneration_share", "mean_overgeneration_mwh", "seconds"]
        table = pd.DataFrame(lines, columns=["policy", "status", *figures])
        return table.astype(dict.fromkeys(figures, float)).set_index("policy")

    def save(self, directory: str | PathLike[str]) -> list[Path]:
        """Write the table, each held-out day, the commitments and a plot, in place of any earlier ones."""
        from robustopt.power.files import write_comparison  # which imports this module

        return write_comparison(self, Path(directory))
