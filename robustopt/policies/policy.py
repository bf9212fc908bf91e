"""The policies that ``Problem.solve`` accepts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from robustopt.conic.sparse import entry_rows
from robustopt.errors import ModelError
from robustopt.problem.program import UncertainProgram


class Policy(ABC):
    """A class of decisions to optimise over."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def scope(self) -> str:
        """Completes "best among …" for a result's bound."""

    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        """The program as this policy's algorithm takes it. Refuses one that does not fit."""
        for column in program.squares.indices[program.adaptive[program.squares.indices]][:1]:
            raise ModelError(
                f"{program.names.column(column)} is adjustable and has a quadratic cost, whose worst case is not "
                "tractable. Write the cost as piecewise linear, leave it out of `adjustable`, or solve 'static'."
            )
        return program


@dataclass(frozen=True)
class Nominal(Policy):
    """The model as written: every parameter at its nominal value, and no protection."""

    name = "nominal"
    scope = "all decisions at the nominal point"

    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        certain = program.rows.settled(program.rows.row, program.nominal)
        return Static().restrict(replace(program, rows=certain))


@dataclass(frozen=True)
class Static(Policy):
    """One value for every variable, feasible for the whole set, with the best worst case."""

    name = "static"
    scope = "static decisions"

    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        return replace(program, group=np.zeros_like(program.group))


class _LinearRule(Policy):
    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        adaptive, names, rows = program.adaptive, program.names, program.rows
        remedy = "Leave it out of `adjustable`, or solve 'static', 'partitioned' or 'exact'."
        for column in np.flatnonzero(adaptive & program.integer)[:1]:
            raise ModelError(f"{names.column(column)} is an integer, which an affine rule cannot keep whole. {remedy}")
        for place in np.flatnonzero(adaptive[rows.slopes.indices])[:1]:
            entry = entry_rows(rows.slopes)[place]
            raise ModelError(
                f"In {program.row_name(rows.row[entry])}, the adjustable {names.column(rows.slopes.indices[place])} "
                f"has the uncertain coefficient {names.parameter(rows.parameter[entry])}, so an affine rule would "
                f"make the row quadratic in the parameters. {remedy}"
            )
        return super().restrict(program)


@dataclass(frozen=True)
class Affine(_LinearRule):
    """Each adjustable variable is an affine function of what it may see (Ben-Tal et al., 2004).

    Adjustable variables must be continuous, have certain coefficients, and enter the cost linearly.
    """

    name = "affine"
    scope = "affine rules"


@dataclass(frozen=True)
class Lifted(_LinearRule):
    """Each adjustable variable is a sum of piecewise linear functions, one of each parameter that it sees
    (Georghiou, Wiesemann and Kuhn, 2015). It needs what ``Affine`` needs.

    ``breakpoints`` is a count, evenly spaced in each parameter's range; a list of values for every parameter; or a
    dict from a parameter's index or name to its own list. The set's centre is always a breakpoint too.
    """

    breakpoints: Any = 1
    scope = "lifted rules on these breakpoints (each judged on a convex set around the lifted one)"

    def __post_init__(self) -> None:
        if np.isscalar(self.breakpoints):
            _check_count(self.breakpoints, "Lifted breakpoints", 0, 100)

    @property
    def name(self) -> str:
        counted = isinstance(self.breakpoints, Integral) and self.breakpoints != 1
        return f"lifted({self.breakpoints})" if counted else "lifted"


@dataclass(frozen=True)
class Partitioned(Policy):
    """Split the set into at most ``pieces`` boxes, each time where the last solution was pinched, and give each
    box its own rule (after Postek and den Hertog, 2016, and Bertsimas and Dunning, 2016).

    Integer variables, and those with uncertain coefficients, are constant on a box; with ``rule="static"``, all
    are. A variable keeps one rule across the boxes that it cannot tell apart, so ``depends_on`` holds.
    """

    pieces: int = 8
    rule: Literal["affine", "static"] = "affine"

    def __post_init__(self) -> None:
        _check_count(self.pieces, "Partitioned pieces", 1, 1024)
        if self.rule not in ("affine", "static"):
            raise ModelError(f"Partitioned rule is {self.rule!r}; use 'affine' or 'static'.")

    @property
    def name(self) -> str:
        changed = [str(self.pieces)] * (self.pieces != 8) + ["static"] * (self.rule == "static")
        return f"partitioned({', '.join(changed)})" if changed else "partitioned"

    @property
    def scope(self) -> str:
        return f"piecewise {self.rule} rules on the partition that was found"


@dataclass(frozen=True)
class KAdaptable(Policy):
    """Choose ``plans`` values of the adjustable variables in advance, and use the cheapest feasible one once the
    parameters are known. Integers and uncertain coefficients are allowed; every variable must see everything.

    The search is a branch and bound, or one integer program if only the costs of binaries are uncertain. Its time grows
    quickly with ``plans``. With ``heuristic``, plans are added one at a time, and the result claims only what its bound
    shows.
    """

    plans: int = 2
    heuristic: bool = False

    def __post_init__(self) -> None:
        _check_count(self.plans, "KAdaptable plans", 1, 64)

    @property
    def name(self) -> str:
        return f"{self.plans}-adaptable" + " (heuristic)" * self.heuristic

    @property
    def scope(self) -> str:
        return f"choices among {self.plans} plan{'s' * (self.plans > 1)}"

    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        _require_full_sight(program, "KAdaptable", "Partitioned(rule='static')")
        return super().restrict(program)


@dataclass(frozen=True)
class PerSample(_LinearRule):
    """For a set of distributions around samples: each sample has its own rule, affine in the parameters and in the
    cost of moving the sample there (Chen, Sim and Xiong, 2020). It needs what ``Affine`` needs, and full sight.

    The rules prove the objective. The decision itself is the cheapest recourse on demand, which is never worse.
    """

    name = "per-sample"
    scope = "a rule for each sample"

    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        _require_full_sight(program, "PerSample", "'affine'")
        return super().restrict(program)


class _CoveringRule(_LinearRule):
    def restrict(self, program: UncertainProgram) -> UncertainProgram:
        program, kind = super().restrict(program), type(self).__name__
        _require_full_sight(program, kind, "'affine' or 'lifted'")
        rows, names = program.rows, program.names
        entry, moving = entry_rows(rows.slopes), program.uncertainty.widths[rows.parameter] > 0
        sign = np.sign(rows.slopes[:, :1].toarray().ravel())
        for fault, text in (
            (np.bincount(entry, rows.slopes.indices, len(sign)) > 0, "multiplies a variable"),
            (program.equality[rows.row] | (rows.row == 0), "is in an equality or the objective"),
            (sign * program.hardness[rows.parameter] < 0, "loosens this row but tightens another"),
        ):
            for e in np.flatnonzero(fault & moving)[:1]:
                raise ModelError(
                    f"{kind} is for covering problems, whose parameters are right-hand sides that only tighten "
                    f"inequalities. In {program.row_name(rows.row[e])}, {names.parameter(rows.parameter[e])} "
                    f"{text}. Solve 'affine' or 'lifted' instead."
                )
        return program


@dataclass(frozen=True)
class DominatingSimplex(_CoveringRule):
    """The piecewise affine policy of Ben-Tal, El Housni and Goyal (2020), for covering problems.

    With demands h scaled to [0, 1], a point u and a radius r are found with Σ (h − u)⁺ ≤ r on the set. The problem
    is solved on the simplex with vertices u and u + r·e_i, and y(h) = y(u) + Σ (h_i − u_i)⁺ (y(u + r·e_i) − y(u)) / r.
    The paper's u and u = 0 are both tried.
    """

    name = "simplex"
    scope = "rules on this dominating simplex (each judged on the whole simplex)"


@dataclass(frozen=True)
class FastAffine(_CoveringRule):
    """The restricted affine rule of El Housni and Goyal (2021), for covering problems.

    With v_i the cheapest recourse that covers one more unit of demand i, y(h) = q + Σ α_i v_i h_i with α ≥ 0. It
    has one slope for each parameter, and its guarantee is for budget sets and their intersections.
    """

    name = "fast-affine"
    scope = "affine rules that scale each demand's cheapest cover"


@dataclass(frozen=True)
class Exact(Policy):
    """The best of all policies, by column-and-constraint generation (Zeng and Zhao, 2013).

    It is exact for continuous recourse with certain coefficients on any polyhedral or finite set, and for any
    recourse on a finite set. Elsewhere it returns proved bounds, with the status "feasible" if they differ.

    Parameters
    ----------
    foresight : solve the two-stage problem, in which every adjustable variable sees everything, whatever
        ``depends_on`` says. Without it, that problem gives only the bound, and a rule gives the objective.
    most_listed : a set with at most this many extreme points is checked point by point.
    pieces : the most pieces of a partitioned rule that is tried when only bounds can be had.
    """

    foresight: bool = False
    most_listed: int = 1000
    pieces: int = 8
    name = "exact"

    def __post_init__(self) -> None:
        _check_count(self.most_listed, "Exact most_listed", 0, 1_000_000)
        _check_count(self.pieces, "Exact pieces", 1, 1024)

    @property
    def scope(self) -> str:
        return "all two-stage policies" if self.foresight else "all policies"


def _check_count(value: Any, field: str, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ModelError(f"{field} is {value!r}; give a whole number from {least} to {most:,}.")


def _require_full_sight(program: UncertainProgram, kind: str, instead: str) -> None:
    for column in np.flatnonzero(program.blinkered)[:1]:
        raise ModelError(
            f"{kind} needs every adjustable variable to see all parameters, but `depends_on` restricts "
            f"{program.names.column(column)}. Drop `depends_on`, or solve {instead}."
        )


_DEFAULTS = (Nominal(), Static(), Affine(), Exact(), Lifted(), Partitioned(), DominatingSimplex(), FastAffine())
_BY_NAME = {policy.name: policy for policy in (*_DEFAULTS, PerSample())}


def as_policy(policy: str | Policy) -> Policy:
    if type(policy) in {KAdaptable, *map(type, _BY_NAME.values())}:
        assert isinstance(policy, Policy)
        return policy
    if isinstance(policy, Policy):
        raise ModelError(
            f"{type(policy).__name__} is a subclass of Policy for which robustopt has no algorithm. Pass a built-in "
            "policy; for a rule in other features, list them in `depends_on` or use Lifted."
        )
    if not isinstance(policy, str) or policy not in _BY_NAME:
        raise ModelError(
            f"The policy {policy!r} is unknown; use {', '.join(map(repr, _BY_NAME))}, or an object such as "
            "KAdaptable(2)."
        )
    return _BY_NAME[policy]
