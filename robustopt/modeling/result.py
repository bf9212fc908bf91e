"""The result of a solve: what was proved, the decision, and ways to question it."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyomo.core as pyo
from pyomo.core.expr import identify_variables, replace_expressions

from robustopt.algorithms.conflict import find_conflict, find_two_stage_conflict
from robustopt.algorithms.driver import Task
from robustopt.algorithms.outcome import Outcome
from robustopt.algorithms.pipeline import bound_every_policy
from robustopt.ambiguity.family import ATTAINMENT
from robustopt.conic.sparse import Floats, Ints
from robustopt.errors import ModelError, NoSolutionError, RobustOptWarning
from robustopt.evaluation.on_demand import RecourseStrategy
from robustopt.evaluation.response import simulate_points
from robustopt.evaluation.strategies import RuleStrategy
from robustopt.evaluation.unscaled import UnscaledStrategy
from robustopt.modeling.conditional_strategy import extend_strategy
from robustopt.modeling.declarations import Snapshot, index_of, is_single, members, with_blocks_opened
from robustopt.modeling.distribution import Distribution
from robustopt.modeling.findings import Conflict, Distance, Violation, piece_table, rule_table
from robustopt.modeling.realisations import positions, read_point, read_samples, sample_index
from robustopt.policies.policy import Affine, Nominal, Policy, Static
from robustopt.problem.program import UncertainProgram
from robustopt.problem.scaling import Scaling
from robustopt.solvers.control import FEASIBILITY, Control, Progress, Status, not_negative, relative_gap

_CONFLICT_SECONDS = 30.0


class Result:
    """What ``Problem.solve`` found. Later changes to the model or the declarations do not alter it.

    Attributes
    ----------
    status : "optimal" (the gap asked for is proved), "infeasible", "unbounded" or "time_limit". A method that
        cannot close its gap, however long it runs, ends as "feasible" with a solution and "unknown" without.
    policy : the name of the policy.
    algorithm : the name of the method used.
    interrupted : whether Ctrl-C was pressed; the status is "time_limit" if that cut the solve short.
    sense : 1 for a minimisation, −1 for a maximisation.
    seconds : wall time, from reading the model to the verified result.

    A realisation (``at``) is a sequence in the order of declaration, or a dict or Series by index, by name or
    by Param; parameters that it leaves out are nominal. "worst" stands for ``worst_case()``.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        outcome: Outcome,
        seconds: float,
        interrupted: bool,
        history: list[Progress],
    ) -> None:
        self.status, self.policy, self.algorithm = outcome.status, policy.name, outcome.algorithm
        self.seconds, self.interrupted, self.sense = seconds, interrupted, snapshot.arrays.sense
        self._snapshot, self._policy, self._outcome, self._history = snapshot, policy, outcome, history
        self._program, self._arrays = snapshot.program, snapshot.arrays
        self._is_nominal, self._weight = isinstance(policy, Nominal), snapshot.criterion.total
        self._outlook = None if self._is_nominal else snapshot.outlook

    @property
    def has_solution(self) -> bool:
        return self._outcome.strategy is not None

    @property
    def objective(self) -> float:
        """The decision's worst objective value over the set; for "nominal", the value at the nominal point.

        Over a set of distributions, it is the worst expected value, or the worst of the ``criterion`` asked for.
        """
        self._require_solution()
        return float(self.sense * self._weight * self._outcome.objective + 0.0)

    @property
    def bound(self) -> float:
        """No decision of this policy's class has a better ``objective``. Infinite when nothing is proved."""
        bound = math.inf if self.status is Status.INFEASIBLE else self._outcome.bound
        return float(self.sense * self._weight * bound + 0.0)

    @property
    def gap(self) -> float:
        """|objective − bound| / |objective|. Infinite without a solution."""
        return float(relative_gap(self._outcome.objective, self._outcome.bound, self._outcome.objective_unit))

    @property
    def objective_unit(self) -> float:
        """The magnitude of a typical cost coefficient's term. ``gap`` ignores a difference below 1e-8 of it."""
        return self._outcome.objective_unit

    @property
    def scope(self) -> str:
        """The class of decisions that ``bound`` and "infeasible" speak of."""
        return self._policy.scope

    @property
    def message(self) -> str:
        """What was proved, in words."""
        if self.status is Status.INFEASIBLE:
            found = f" These cannot hold together: {self.conflict}." if self.conflict else ""
            return f"The problem is infeasible for {self.scope}.{found} {self._outcome.note}".strip()
        if self.status is Status.UNBOUNDED:
            claim = f"The problem is unbounded for {self.scope}: the objective improves without limit. Add a bound."
            return f"{claim} {self._outcome.note}".strip()
        stopped = "Interrupted" if self.interrupted else "Stopped at the time limit"
        if self.status is Status.UNKNOWN:
            claim = f"No solution was found, and none is ruled out. The bound for {self.scope} is {self.bound:.10g}."
            return f"{claim} {self._outcome.note}".strip()
        if not self.has_solution:
            bound = f" The bound for {self.scope} is {self.bound:.10g}." if math.isfinite(self.bound) else ""
            claim = f"{stopped} before any verified solution was found. Allow more time.{bound}"
            return f"{claim} {self._outcome.note}".strip()
        value = "Objective" if self._is_nominal else "Worst case"
        if self._outlook is not None:
            value = f"Worst-case {self._outlook.criterion.name}:"
        claim = f"{value} {self.objective:.10g}. The bound for {self.scope} is {self.bound:.10g} (gap {self.gap:.3%})."
        opening = {Status.TIME_LIMIT: f"{stopped}.", Status.FEASIBLE: "Only bounds are proved."}.get(self.status)
        return " ".join(filter(None, [opening, claim, self._outcome.note]))

    @cached_property
    def conflict(self) -> Conflict | None:
        """Why an infeasible problem is so. Searched for on first use; None if 30 seconds do not find it.

        For a piecewise policy there is one only if no policy at all is feasible. Chance constraints take no part,
        and there is no search on an unbounded support.
        """
        if self.status is not Status.INFEASIBLE or (self._outlook and self._program.uncertainty.endless.any()):
            return None
        control = Control.lasting(_CONFLICT_SECONDS)
        program = self._scaling.scale_program(self._snapshot.restrict(self._policy, for_conflict=True))
        program = program if self._outlook is None else self._outlook.sure(program)
        with control.catching_interrupt():
            if isinstance(self._policy, Nominal | Static | Affine):
                clashes, minimal = find_conflict(program, control)
            else:
                clashes, minimal = find_two_stage_conflict(program, self._outcome.witnesses, control)
        units = self._scaling.parameter_units
        clashes = [replace(clash, deviation=clash.deviation * units) for clash in clashes]
        return Conflict.describe(self._snapshot, clashes, minimal, self._is_nominal) if clashes else None

    @property
    def history(self) -> pd.DataFrame:
        """A line for each change of the bounds: ``stage``, ``seconds``, ``objective``, ``bound`` and ``gap``."""
        return pd.DataFrame(self._history)

    def plot_history(self) -> Any:
        """The objective and the bound against time, as a matplotlib ``Figure``."""
        from robustopt.modeling.plots import bounds_over_time  # matplotlib is slow to load

        return bounds_over_time(self.history, self.policy, self.scope)

    def distance_to_exact(self, time_limit: float | None = 60) -> Distance:
        """A proved limit on how much better than ``objective`` any policy at all can be.

        The limit comes from the search of "exact", run for at most ``time_limit`` seconds. Given time, it is tight
        wherever "exact" is exact.
        """
        self._require_solution()
        if self._is_nominal:
            raise ModelError("A nominal decision is not robust, so it has no distance to the exact value.")
        control = Control.lasting(math.inf if time_limit is None else not_negative(time_limit, "time_limit"))
        objective = self._outcome.objective
        with control.catching_interrupt():
            task = Task(self._policy, self._program, self._outlook, self._snapshot.labels)
            bound = bound_every_policy(task, self._scaling, objective, control)
        scale = self._weight
        gap = relative_gap(objective, bound, self._outcome.objective_unit)
        return Distance(gap, scale * (objective - bound), self.sense * scale * bound)

    @property
    def chances(self) -> pd.DataFrame:
        """A line for each chance constraint: the ``risk`` allowed, the worst ``probability`` that the decision breaks
        it (found apart from the reformulation), the ``form`` used, and whether that is ``exact`` or conservative."""
        self._require_solution()
        columns = ["name", "risk", "probability", "form", "exact"]
        return pd.DataFrame(map(vars, self._outcome.chances), columns=columns).set_index("name")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rows_by_source"}  # it holds ids

    def __repr__(self) -> str:
        found = f", objective={self.objective:.10g}, gap={self.gap:.3%}" if self.has_solution else ""
        return f"Result(policy={self.policy!r}, status={self.status!r}{found})"

    def value(self, what: Any = None, at: Any = None) -> Any:
        """A variable or an expression at a realisation, by default the nominal one.

        One gives a float. An indexed component, a slice, a list or a Block gives a labelled Series; by default, of
        every variable.
        """
        found = self._arrays.list_components(range(1, self._arrays.width)) if what is None else with_blocks_opened(what)
        columns = [self._arrays.columns.get(id(item)) for item in found]
        moves = None in columns or self._strategy.moving[np.array(columns, dtype=np.intp)].any()
        deviation = self._deviation(at, moves)
        x = self._decide(deviation) if moves else self._strategy.values
        if None in columns:
            values = self._expression_values(found, x, deviation)
        else:
            values = x[np.array(columns, dtype=np.intp)] + 0.0
        return float(values[0]) if is_single(what) else pd.Series(values, index=index_of(found, what))

    def rule(self, variables: Any = None) -> Any:
        """The decision as variable = intercept + Σ slope × parameter, in the model's own units.

        A DataFrame with a line for each variable (by default, each adjustable one) and the columns "intercept"
        and the parameters' names; for one variable, that line as a Series. A lifted rule has further columns, such
        as "max(demand - 10, 0)". With pieces or plans, each has its own lines, under an outer index from 0.
        """
        if variables is None:
            variables = self._arrays.list_components(np.flatnonzero(self._program.adaptive).tolist())
        found = with_blocks_opened(variables)
        columns = np.array([self._column(variable) for variable in found], dtype=np.intp)
        return rule_table(self._snapshot, self._strategy, columns, index_of(found, variables), is_single(variables))

    @property
    def pieces(self) -> pd.DataFrame:
        """For a partitioned policy: each piece is the part of the set with ``lower`` < parameter ≤ ``upper``."""
        return piece_table(self._snapshot, self._strategy)

    def worst_case(self, parameters: Any = None, row: Any = None, *, tolerance: float = ATTAINMENT) -> Any:
        """The realisation behind ``objective``; or, given a constraint as ``row``, the one hardest on it.

        A float for one parameter, and a labelled Series for several; by default, all of them by name.

        Under a set of distributions, what is behind ``objective`` is a ``Distribution``. Where none attains it, one
        comes within ``tolerance`` of it, as a share of it or of 1.
        """
        if getattr(parameters, "ctype", None) is pyo.Constraint and row is None:
            parameters, row = None, parameters
        if row is not None:
            rows = np.concatenate([self._rows_of(item) for item in members(row)])
            if not len(rows):
                raise ModelError(f"{row} has no finite bound, so no realisation is hardest on it; pass a constraint.")
            values, deviations = self._strategy.worst(rows)
            deviation = deviations[int(np.argmax(values))]
        else:
            self._require_solution()
            if self._outcome.distribution is not None:
                if not 1e-10 <= not_negative(tolerance, "tolerance") < 1:
                    raise ModelError(f"`tolerance` is {tolerance!r}; give a share from 1e-10 to below 1.")
                worst = self._outcome.distribution(tolerance / max(1.0, self._weight))
                return Distribution.describe(
                    self._snapshot, worst, self._strategy, self.objective, tolerance, parameters
                )
            deviation = self._program.nominal if self._is_nominal else self._strategy.worst_deviation
        point = self._realisation(deviation)
        if parameters is None:
            return point
        values = point.to_numpy()[positions(self._snapshot, parameters)]
        return (
            float(values[0]) if is_single(parameters) else pd.Series(values, index=index_of(list(members(parameters))))
        )

    def slack(self, constraints: Any) -> Any:
        """The least slack over the set, negative if violated. For a variable, that of its bounds."""
        found = list(members(constraints))
        rows = [self._select_enforced_rows(self._rows_of(item)) for item in found]
        slack = np.full(len(found), np.inf)
        owner = np.repeat(np.arange(len(found)), [len(own) for own in rows])
        np.minimum.at(slack, owner, -self._strategy.worst(np.concatenate(rows))[0] + 0.0)
        return float(slack[0]) if is_single(constraints) else pd.Series(slack, index=index_of(found, constraints))

    def verify(self) -> Violation:
        """The largest violation of any row or bound over the whole set, in that row's units.

        Each row of the original model is maximised over the set, with none of the reformulation code. The
        answer is a float that also has ``row`` and ``realisation``. A nominal decision is held fixed. For
        "exact", the set is searched again for a realisation that has no feasible recourse.
        """
        amount, row, deviation = self._strategy.largest_violation()
        if not amount:
            return Violation(0.0)
        name = None if row is None else self._arrays.row(self._origin[row])
        return Violation(amount, name, self._realisation(deviation))

    def evaluate(self, samples: Any, *, reoptimize: bool = False, track: Any = None) -> pd.DataFrame:
        """Run the decision on samples, which need not lie in the set.

        ``samples`` is an array (samples × parameters, in the order of declaration), a DataFrame matched by
        label, or a dict of each Param to its own array. Each line of the answer has the objective as ``cost``,
        the largest ``violation``, whether the sample is ``feasible``, and the most violated ``row`` if not.

        With ``reoptimize``, and for "exact", only the first stage is kept, and the adjustable variables are chosen
        anew with the whole sample known; ``cost`` is NaN where no choice is feasible. Without ``reoptimize``, a
        maximum of affine losses is priced there too. ``track`` gives variables whose values become further columns,
        under their own names or the keys of a dict.
        """
        deviations, strategy = read_samples(self._snapshot, samples), self._strategy
        index, tracked = sample_index(samples, len(deviations)), _tracked(track)
        columns = np.array([self._column(variable) for variable in tracked.values()], dtype=np.intp)
        if reoptimize:
            scaled = RecourseStrategy(self._scaled_program, strategy.scaled.values, self._scaled_program.nominal)
            strategy = UnscaledStrategy(scaled, self._scaling)
        runs = extend_strategy(strategy, self._snapshot.conditional_rows, deviations).simulate(deviations, columns)
        feasible = runs.relative <= FEASIBILITY
        distinct, place = np.unique(runs.row, return_inverse=True)
        labels = np.array([self._arrays.row(origin) for origin in self._origin[distinct]], dtype=object)
        names = np.where(runs.relative > FEASIBILITY, labels[place], np.array(None))
        table = {"cost": self.sense * runs.cost, "violation": runs.violation, "feasible": feasible, "row": names}
        return pd.DataFrame(table | dict(zip(tracked, runs.tracked.T, strict=True)), index=index)

    def load(self, at: Any = None) -> None:
        """Write the decision at a realisation into the model's unfixed variables. Params are left alone."""
        self._arrays.load_values(self._decide(self._deviation(at, self._strategy.moving.any())))

    def _held_out(self, samples: Floats) -> tuple[Floats, Floats, Floats]:
        """For the set's own deviations, with other parameters nominal: the costs of a minimisation; samples × groups
        of rows, 1 where one fails; and each group's risk. The first group is the rows that must hold surely."""
        outlook, program = self._snapshot.outlook, self._program
        assert outlook is not None
        deviations = np.tile(program.nominal, (len(samples), 1))
        deviations[:, outlook.coordinates] = outlook.placed(program, samples)[:, outlook.coordinates]
        scaled = extend_strategy(self._strategy, self._snapshot.conditional_rows, deviations).scaled
        deviations /= self._scaling.parameter_units
        runs = simulate_points(outlook.sure(scaled.program), scaled.at, deviations, np.zeros(0, dtype=np.intp))
        failures, response = [~(runs.relative <= FEASIBILITY)], scaled.response
        for own in (np.isin(response.origin, chance.origins) for chance in outlook.chances):
            values = response.values[own] + deviations @ response.gradient[own].T
            failures.append((values > FEASIBILITY * response.sizes[own]).any(axis=1))
        costs = runs.cost * self._outcome.objective_unit
        return costs, np.column_stack(failures) * 1.0, np.array([0.0, *(c.risk for c in outlook.chances)])

    def _require_solution(self) -> None:
        if not self.has_solution:
            raise NoSolutionError(f"There is no solution. {self.message}")

    @cached_property
    def _scaling(self) -> Scaling:
        return self._outcome.scaling or Scaling.create_identity(self._program)

    @cached_property
    def _scaled_program(self) -> UncertainProgram:
        return self._scaling.scale_program(self._program)

    @cached_property
    def _strategy(self) -> UnscaledStrategy:
        self._require_solution()
        if self._is_nominal:  # its constraints are evaluated with their uncertainty
            assert self._outcome.decision is not None
            return UnscaledStrategy(RuleStrategy(self._scaled_program, self._outcome.decision), self._scaling)
        assert self._outcome.strategy is not None
        return UnscaledStrategy(self._outcome.strategy, self._scaling)

    @property
    def _origin(self) -> Ints:
        return self._strategy.origin

    def _decide(self, deviation: Floats) -> Floats:
        strategy = extend_strategy(self._strategy, self._snapshot.conditional_rows, deviation[None, :])
        if np.isnan(x := strategy.at(deviation[None, :])[0]).any():
            raise NoSolutionError(
                "The first stage has no best recourse at this realisation, which lies outside the set or leaves the "
                "cost unbounded. Pass `at=` a realisation in the set, such as `worst_case()`."
            )
        return x

    @cached_property
    def _rows_by_source(self) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = {}
        for row, origin in enumerate(self._origin.tolist()):
            rows.setdefault(id(self._arrays.source(origin)[0]), []).append(row)
        return rows

    def _rows_of(self, component: Any) -> Ints:
        if id(component) not in self._rows_by_source and id(component) not in self._arrays.columns:
            name = getattr(component, "name", component)
            raise ModelError(f"{name} was not an active constraint or a variable of the model when it was solved.")
        return np.array(self._rows_by_source.get(id(component), []), dtype=np.intp)

    def _select_enforced_rows(self, rows: Ints) -> Ints:
        """Leave out the rows of the disjuncts that the solution does not select."""
        conditional_rows = self._snapshot.conditional_rows
        if conditional_rows is None:
            return rows
        strategy = self._strategy
        return rows[~conditional_rows.find_relaxed_rows(self._origin[rows], strategy.values, strategy.moving)]

    def _column(self, variable: Any) -> int:
        if id(variable) not in self._arrays.columns:
            name = getattr(variable, "name", variable)
            raise ModelError(f"{name} was not a single variable of the model when it was solved; pass one that was.")
        return self._arrays.columns[id(variable)]

    def _realisation(self, deviation: Floats) -> pd.Series:
        return pd.Series(self._program.uncertainty.anchor + deviation, index=self._snapshot.labels.names)

    def _deviation(self, at: Any, matters: Any) -> Floats:
        if isinstance(at, str) and at == "worst":
            if self._outlook is not None:
                raise ModelError("The worst case here is a distribution; pass `worst_case().atoms` to `evaluate`.")
            at = self.worst_case().to_numpy()
        if at is not None:
            return read_point(self._snapshot, at)
        if matters and not self._is_nominal and not self._snapshot.nominal_in_set:
            warnings.warn(OUTSIDE, RobustOptWarning, stacklevel=3)
        return self._program.nominal

    def _expression_values(self, expressions: list[Any], x: Floats, deviation: Floats) -> Floats:
        point = self._program.uncertainty.anchor + deviation
        known = dict(zip(self._arrays.columns, x[list(self._arrays.columns.values())].tolist(), strict=True))
        known |= {key: value for key, (_, value) in self._arrays.expander.constants.items()}
        known |= dict(zip(map(id, self._arrays.parameters), point.tolist(), strict=True))
        values = []
        for item in expressions:
            if isinstance(item, str):
                raise ModelError(f"`value` takes the model's own components, not names such as {item!r}.")
            if id(item) not in known and not (hasattr(item, "is_numeric_type") and item.is_numeric_type()):
                raise ModelError(
                    f"`value` takes variables and expressions, not {item!s}; for a constraint, pass its `.body`."
                )
            settled = replace_expressions(item, known)
            for variable in identify_variables(settled):
                self._column(variable)
            values.append(pyo.value(settled))
        return np.array(values, dtype=float)


def _tracked(track: Any) -> dict[Any, Any]:
    """Each further column of ``evaluate``, and its variable."""
    if not isinstance(track, Mapping):
        track = {getattr(item, "name", item): item for item in with_blocks_opened([] if track is None else track)}
    for name in track.keys() & {"cost", "violation", "feasible", "row"}:
        raise ModelError(f"`track` has {name!r}, which is a column already; pass a dict that gives it another name.")
    return dict(track)


OUTSIDE = (
    "The uncertain Params' own values, which are the nominal point, lie outside the uncertainty set. "
    "Give them values in the set, or no values, to use the set's centre."
)
