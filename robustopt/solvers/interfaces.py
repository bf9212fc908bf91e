"""The table of what differs between the solvers that Pyomo drives. ``docs/solvers.md`` explains each entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pyomo.opt import TerminationCondition

from robustopt.solvers.control import NEGLIGIBLE

_ABSOLUTE_GAP = NEGLIGIBLE / 10


def _read_bound(results: Any) -> Any:
    return results.problem.lower_bound


def _read_scip_bound(results: Any) -> Any:
    """The executable's interface copies the bound to ``results.problem`` only if the gap is zero."""
    return getattr(results.solver, "dual_bound", results.problem.lower_bound)


def _read_cbc_bound(results: Any) -> Any:
    """The bound is parsed from the log, with six digits. After a stop at the gap it is the root's or the objective."""
    bound = results.problem.lower_bound
    if results.solver.termination_condition == TerminationCondition.optimal or not isinstance(bound, float):
        return None
    return bound - 1e-5 * abs(bound)


@dataclass(frozen=True)
class SolverProfile:
    """How to call the solvers of one family, through any of their Pyomo interfaces."""

    gap_options: tuple[str, ...] = ()
    """The names of the relative gap option. Every interface accepts the first; the others are aliases."""
    time_options: tuple[str, ...] = ()
    """The same for the time limit in seconds. With none, only Pyomo's ``timelimit`` argument is used."""
    has_integer_time_limit: bool = False
    kill_delay_seconds: float = 0.0
    """Added to ``timelimit``, after which Pyomo kills an executable, so that it has time to write its incumbent."""
    mip_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Options for programs with integers, unless the user has set them."""
    conic_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Options for programs with cones or quadratic costs, unless the user has set them."""
    supports_integers: bool = True
    accepts_square_roots: bool = False
    """Whether to write a cone as sqrt(Σy²) ≤ t. With Σy² ≤ t², a tolerance of 1e-8 allows an error of 1e-4 in t."""
    max_coefficient: float = float("inf")
    read_bound: Callable[[Any], Any] = _read_bound


_LOCAL_SOLVER = SolverProfile(supports_integers=False)
_SCIP = SolverProfile(gap_options=("limits/gap",), time_options=("limits/time",))

PROFILES = {
    "cbc": SolverProfile(
        gap_options=("ratioGap", "ratio"),
        time_options=("sec", "seconds"),
        kill_delay_seconds=3.0,
        mip_defaults={"increment": _ABSOLUTE_GAP},
        read_bound=_read_cbc_bound,
    ),
    "clarabel": SolverProfile(gap_options=("gap",), time_options=("time_limit",)),
    "conopt": _LOCAL_SOLVER,
    "cplex": SolverProfile(
        gap_options=("mip_tolerances_mipgap", "mipgap"),
        time_options=("timelimit",),
        mip_defaults={"mip_tolerances_absmipgap": _ABSOLUTE_GAP},
        conic_defaults={"barrier_qcpconvergetol": 1e-8},
    ),
    # GLPK gets no gap, because it reports no bound when it stops at one.
    "glpk": SolverProfile(time_options=("tmlim",), has_integer_time_limit=True),
    "gurobi": SolverProfile(
        gap_options=("MIPGap",), time_options=("TimeLimit",), conic_defaults={"BarQCPConvTol": 1e-8}
    ),
    "highs": SolverProfile(
        gap_options=("mip_rel_gap",),
        time_options=("time_limit",),
        mip_defaults={"mip_abs_gap": _ABSOLUTE_GAP},
        max_coefficient=1e15,
    ),
    "ipopt": SolverProfile(time_options=("max_cpu_time",), supports_integers=False),
    "minos": _LOCAL_SOLVER,
    # The executable comes first, since "scip" matches it too. It does not recognize a square root as a cone.
    "scipampl": replace(_SCIP, kill_delay_seconds=3.0, read_bound=_read_scip_bound),
    "scip": replace(_SCIP, conic_defaults={"numerics/feastol": 1e-8}, accepts_square_roots=True),
    "snopt": _LOCAL_SOLVER,
    "xpress": SolverProfile(
        gap_options=("miprelstop", "mipgap"),
        time_options=("timelimit",),
        # By default Xpress prunes nodes within 1e-4 of the incumbent, and leaves them out of its bound.
        mip_defaults={"miprelcutoff": 0.0, "mipaddcutoff": 0.0},
        conic_defaults={"bargapstop": 1e-8},
    ),
}


def find_profile(solver: Any) -> SolverProfile:
    """Return the profile of a Pyomo solver object, or a default that assumes nothing about its options."""
    executable_name = dict(getattr(solver, "options", None) or {}).get("solver")  # of the generic AMPL interface
    names = [getattr(solver, "name", ""), *(base.__name__ for base in type(solver).__mro__), executable_name]
    description = " ".join(map(str, names)).lower()
    return next((profile for family, profile in PROFILES.items() if family in description), SolverProfile())
