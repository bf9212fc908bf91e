"""Select the algorithm for a policy, and run it on a preprocessed program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from robustopt.algorithms.adaptability import solve_adaptable
from robustopt.algorithms.affine import ALGORITHMS, cheapest_at_nominal, solve_rule
from robustopt.algorithms.covering import solve_fast_affine, solve_on_simplex
from robustopt.algorithms.distributional import solve_distributional
from robustopt.algorithms.exact import solve_exactly
from robustopt.algorithms.lifted import even_breakpoints, solve_lifted
from robustopt.algorithms.outcome import Outcome
from robustopt.algorithms.partitioning import solve_partitioned
from robustopt.ambiguity.refinement import Memory
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.policies.policy import (
    Affine,
    DominatingSimplex,
    Exact,
    FastAffine,
    KAdaptable,
    Lifted,
    Partitioned,
    PerSample,
    Policy,
)
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.problem.scaling import Scaling
from robustopt.sets.labels import Labels, Numbers
from robustopt.solvers.control import Control


@dataclass(frozen=True)
class Task:
    """A request to solve ``program``, which ``policy`` has restricted. ``outlook`` is None for an uncertainty set."""

    policy: Policy
    program: UncertainProgram
    outlook: Outlook | None
    labels: Labels
    algorithm: str = "auto"
    breaks_ties: bool = False
    memory: Memory = field(default_factory=Memory)


def find_algorithm_conflict(algorithm: str, policy: Policy, program: UncertainProgram) -> str | None:
    """Return the reason why ``algorithm`` does not apply to the restricted ``program``, or None if it applies."""
    if algorithm not in ALGORITHMS:
        raise ModelError(f"The algorithm {algorithm!r} is unknown; use one of {', '.join(map(repr, ALGORITHMS))}.")
    if algorithm == "auto":
        return None
    if isinstance(policy, Exact | Partitioned | KAdaptable | PerSample):
        return f"the policy {policy.name!r} has its own algorithm"
    if algorithm != "cuts" and not program.uncertainty.has_dual and len(program.rows.row):
        return "the set of Integers has too many points to list, and no dual"
    has_rules = isinstance(policy, Affine | Lifted | DominatingSimplex) and program.slope_count > 0
    if algorithm == "decomposition" and not (has_rules and program.integer.any()):
        return f"it needs decision rules and an integer first stage, and the policy {policy.name!r} lacks one here"
    return None


def run_algorithm(task: Task, scaling: Scaling, control: Control) -> Outcome:
    """Solve a task whose program is in the units of ``scaling``. A solution comes with its ``strategy``."""
    policy, program, algorithm = task.policy, task.program, task.algorithm
    if task.outlook is not None:
        return solve_distributional(policy, program, task.outlook, control, task.memory)
    match policy:
        case Exact():
            return solve_exactly(program, policy, control)
        case KAdaptable():
            return solve_adaptable(program, policy, control)
        case Partitioned():
            return solve_partitioned(program, policy.pieces, policy.rule, control)
        case Lifted():
            breakpoints = _read_breakpoints(policy.breakpoints, program, task.labels, scaling.parameter_units)
            return solve_lifted(program, breakpoints, control, algorithm)
        case PerSample():
            raise ModelError("The policy 'per-sample' needs samples; declare a Wasserstein ball, or solve 'affine'.")
        case DominatingSimplex():
            return solve_on_simplex(program, control, algorithm)
        case FastAffine():
            return solve_fast_affine(program, control, algorithm)
    outcome = solve_rule(program, control, algorithm)
    if not task.breaks_ties or outcome.decision is None:
        return outcome
    control.report("breaking ties at the nominal point", outcome.objective, outcome.bound)
    return cheapest_at_nominal(program, outcome, control.inner())


def _read_breakpoints(given: Any, program: UncertainProgram, labels: Labels, units: Floats) -> list[Floats]:
    """Convert breakpoints in the model's units into deviations of the scaled parameters."""
    if isinstance(given, Integral):
        return even_breakpoints(program, int(given))
    name, anchor = "Lifted breakpoints", program.uncertainty.anchor
    if not isinstance(given, Mapping):
        return list(Numbers.read(given, name).values.ravel() / units[:, None] - anchor[:, None])
    points: list[Floats] = [np.zeros(0)] * len(anchor)
    for key, values in given.items():
        i = labels.position(key, name)
        points[i] = Numbers.read(values, f"{name} for {labels.names[i]}").values.ravel() / units[i] - anchor[i]
    return points
