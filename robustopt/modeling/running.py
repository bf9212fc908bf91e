"""One solve, from a snapshot to a result."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from robustopt.algorithms.driver import Task, find_algorithm_conflict
from robustopt.algorithms.pipeline import solve_task
from robustopt.ambiguity.refinement import Memory
from robustopt.errors import ModelError, RobustOptWarning
from robustopt.modeling.declarations import Snapshot
from robustopt.modeling.progress import reporter
from robustopt.modeling.result import OUTSIDE, Result
from robustopt.policies.policy import Affine, Exact, Nominal, Policy, Static
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control, Progress, not_negative


@dataclass(frozen=True)
class Options:
    """As ``Problem.solve`` describes them."""

    time_limit: float | None = None
    gap: float = 1e-6
    solver: Any = None
    progress: bool | Callable[[Progress], None] = False
    algorithm: str = "auto"
    cheapest_at_nominal: bool = False

    def __post_init__(self) -> None:
        not_negative(0 if self.time_limit is None else self.time_limit, "time_limit")
        not_negative(self.gap, "gap")

    @classmethod
    def named(cls, options: dict[str, Any]) -> "Options":
        for name in options.keys() - {field.name for field in fields(cls)}:
            raise ModelError(f"`{name}` is no option of `solve`; check its spelling.")
        return cls(**options)


def restricted(snapshot: Snapshot, policy: Policy, options: Options) -> UncertainProgram:
    """The program as the policy sees it. A policy that does not fit the model or the options is refused."""
    is_nominal, breaks_ties = isinstance(policy, Nominal), options.cheapest_at_nominal
    if breaks_ties and not isinstance(policy, Nominal | Static | Affine):
        raise ModelError(
            f"`cheapest_at_nominal` is for the policies 'nominal', 'static' and 'affine', not {policy.name!r}."
        )
    if snapshot.outlook is not None and not is_nominal and (breaks_ties or options.algorithm != "auto"):
        raise ModelError(
            "`algorithm` and `cheapest_at_nominal` are for uncertainty sets; leave them out for a set of distributions."
        )
    program = snapshot.restrict(policy)
    conflict = find_algorithm_conflict(options.algorithm, policy, program)
    if conflict is not None:
        raise ModelError(f"The algorithm {options.algorithm!r} does not apply: {conflict}. Leave `algorithm` out.")
    return program


def assign_options(snapshot: Snapshot, policies: list[Policy], options: Options) -> list[Options]:
    """Return each policy's options in a comparison. An invalid combination is rejected before any solve."""
    applies = [
        find_algorithm_conflict(options.algorithm, policy, snapshot.restrict(policy)) is None for policy in policies
    ]
    assigned = []
    for policy, has_algorithm in zip(policies, applies, strict=True):
        algorithm = "auto" if any(applies) and not has_algorithm else options.algorithm
        breaks_ties = options.cheapest_at_nominal and not isinstance(policy, Exact)
        assigned.append(replace(options, algorithm=algorithm, cheapest_at_nominal=breaks_ties))
        restricted(snapshot, policy, assigned[-1])
    return assigned


def run(snapshot: Snapshot, policy: Policy, options: Options, began: float, memory: Memory | None = None) -> Result:
    program = restricted(snapshot, policy, options)
    is_nominal, breaks_ties = isinstance(policy, Nominal), options.cheapest_at_nominal
    if (is_nominal or breaks_ties) and not snapshot.nominal_in_set:
        warnings.warn(OUTSIDE, RobustOptWarning, stacklevel=3)

    history: list[Progress] = []
    with reporter(options.progress, policy.name, snapshot.arrays.sense * snapshot.criterion.total, history) as report:
        deadline = began + (math.inf if options.time_limit is None else options.time_limit)
        control = Control(float(options.gap), deadline, options.solver)
        outlook = None if is_nominal else snapshot.outlook
        breaks_ties = breaks_ties and not is_nominal
        task = Task(policy, program, outlook, snapshot.labels, options.algorithm, breaks_ties, memory or Memory())
        with control.catching_interrupt():
            report("solving", math.inf, -math.inf, 1.0)
            outcome = solve_task(task, control, report)
        report("done", outcome.objective, outcome.bound, outcome.objective_unit)
    return Result(snapshot, policy, outcome, time.monotonic() - began, control.interrupt.is_set(), history)
