"""The cost of robustness as a budget grows."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from robustopt import ModelError
from robustopt.interrupts import keeping
from robustopt.power.records import validated
from robustopt.power.run import policy_names, unit_commitment
from robustopt.power.settings import Settings

BUDGETS = ("budget", "total_budget")


def budget_sweep(
    case: Any, budgets: Iterable[float], policies: Any = "affine", *, over: str = "total_budget", **options: Any
) -> pd.DataFrame:
    """``Study.table`` at each value of the setting ``over``, indexed by that value and the policy.

    ``options`` are those of ``unit_commitment``; no samples are run unless asked for. The nominal problem is solved
    once, for ``price_of_robustness``. Ctrl-C returns the lines so far.
    """
    if over not in BUDGETS or over in options:
        raise ModelError(f"`over` is {over!r}; use 'budget' or 'total_budget', and do not also set it as an option.")
    values = sorted({getattr(validated(Settings, {over: value}, "A budget"), over) for value in budgets})
    robust = [name for name in policy_names(policies) if name != "nominal"]
    if not values or not robust:
        raise ModelError("A sweep needs at least one budget, and a policy other than 'nominal'.")
    tables: dict[float, pd.DataFrame] = {}
    with keeping(tables, "budgets"):
        for value in values:
            study = unit_commitment(
                case, robust if tables else ["nominal", *robust], **{"samples": 0, over: value, **options}
            )
            if not study.interrupted or any(result.plan for result in study.results):
                tables[value] = study.table()
            if study.interrupted:
                raise KeyboardInterrupt
            case, options = study.case, options | {"hours": study.case.time_periods, "network": None, "buses": None}
    table, nominal = pd.concat(tables, names=[over]), tables[values[0]]["objective"].get("nominal", float("nan"))
    table["price_of_robustness"] = (table["objective"] - nominal) / (abs(nominal) or float("nan"))
    return table
