"""The table of ``Problem.compare``."""

import math
from typing import Any

import pandas as pd

from robustopt.modeling.result import Result
from robustopt.policies.policy import Exact, Nominal, Policy
from robustopt.solvers.control import relative_gap


class ComparisonTable:
    def __init__(self, samples: Any) -> None:
        self.lines: list[dict[str, Any]] = []
        self._samples, self._nominal, self._sense = samples, math.nan, 1.0
        self._floor: float | None = None
        self._objective_unit = 1.0

    def add(self, policy: Policy, result: Result) -> None:
        """The line is filled in step by step, so Ctrl-C during a check loses no solve."""
        line = {"policy": result.policy, "status": str(result.status), "bound": result.bound, "seconds": result.seconds}
        self.lines.append(line)
        self._sense = result.sense
        if isinstance(policy, Exact):
            self._floor = result.sense * result.bound
            self._objective_unit = result.objective_unit
        if not result.has_solution:
            return
        line |= {"objective": result.objective, "gap": result.gap}
        if isinstance(policy, Nominal):
            self._nominal = result.objective
        line["violation"] = float(result.verify())
        if len(result.chances):
            line["chances_exact"] = result.chances["exact"].all()
        if self._samples is not None:
            runs = result.evaluate(self._samples)
            line |= {"mean_cost": runs["cost"].mean(skipna=False), "infeasible_share": 1 - runs["feasible"].mean()}

    def frame(self) -> pd.DataFrame:
        columns = ["policy", "status", "objective", "bound", "gap", "price_of_robustness", "violation", "seconds"]
        columns += ["chances_exact"] * any("chances_exact" in line for line in self.lines)
        columns += ["mean_cost", "infeasible_share"] * (self._samples is not None)
        table, nominal, sense = pd.DataFrame(self.lines, columns=columns), self._nominal, self._sense
        table["price_of_robustness"] = sense * (table["objective"] - nominal) / (abs(nominal) or math.nan) + 0.0
        if (floor := self._floor) is not None:
            robust = table["objective"].where(table["policy"] != Nominal.name).dropna()
            table["distance_to_exact"] = robust.map(
                lambda objective: relative_gap(sense * objective, floor, self._objective_unit)
            )
        return table.set_index("policy")
