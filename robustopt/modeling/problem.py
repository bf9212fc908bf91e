"""A Pyomo model, what is uncertain in it, and what may wait."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from pyomo.core.base.block import BlockData
from pyomo.core.kernel.base import ICategorizedObject

from robustopt.ambiguity.chance import Form
from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.errors import ModelError
from robustopt.interrupts import keeping
from robustopt.modeling.calibration import Method, RadiusChoice, RadiusPath, choose_radius
from robustopt.modeling.comparison import ComparisonTable
from robustopt.modeling.declarations import Declarations
from robustopt.modeling.export import write_counterpart
from robustopt.modeling.result import Result
from robustopt.modeling.running import Options, assign_options, run
from robustopt.policies.policy import Policy, as_policy
from robustopt.sets.standard import UncertaintySet
from robustopt.solvers.control import Progress


class Problem:
    """min over x and rules y(·) of max over ξ in U of cost(x, y(ξ), ξ), with every row holding for all ξ in U.

    ``model`` is a linear or mixed-integer Pyomo model, minimising or maximising, whose objective may have
    convex quadratic terms in x. Each row must be affine in the uncertain Params. It may have disjunctions, logical
    constraints and special ordered sets. The model is read anew at every solve, and never changed.
    """

    def __init__(self, model: Any) -> None:
        if isinstance(model, ICategorizedObject):
            raise ModelError(
                f"The model is a pyomo.kernel {type(model).__name__}, which robustopt does not read. Write it as a "
                "ConcreteModel of pyomo.environ."
            )
        if not isinstance(model, BlockData) or not model.parent_component().is_constructed():
            raise ModelError(
                "Problem takes a Pyomo ConcreteModel; for an AbstractModel, pass `model.create_instance()`."
            )
        self.model = model
        self._declarations = Declarations(model)

    def uncertain(
        self, parameters: Any, uncertainty_set: UncertaintySet | AmbiguitySet | Any, allow_unused: bool = False
    ) -> None:
        """Declare mutable Params uncertain: they take any value in the set, or any distribution in it.

        Several calls make a product set, in which one may be a set of distributions, such as ``Wasserstein``. The
        nominal point is the Params' own values, or the set's centre where they have none.

        Parameters
        ----------
        parameters : Param, slice or list
            The set's coordinates follow index order, unless the set is labelled.
        uncertainty_set : UncertaintySet, AmbiguitySet or a PyROS set
            The values or distributions that ``parameters`` can take. Mutable Params in its arguments are read at each
            solve.
        allow_unused : bool
            By default, a solve raises ``ModelError`` if one of ``parameters`` occurs in no active constraint, bound,
            objective or ``depends_on``. True accepts such parameters.
        """
        self._declarations.add_uncertain(parameters, uncertainty_set, allow_unused)

    def adjustable(self, variables: Any, depends_on: Any = None) -> None:
        """Let variables wait for the uncertain parameters: all of them, or those in ``depends_on``.

        A Block or a Disjunct stands for its own variables, and a Disjunction for its indicators. BooleanVars are
        accepted, and an SOSConstraint stands for the choice of its nonzero members. ``depends_on`` may also list linear
        expressions of the parameters, each of which gets one slope. An empty list makes the variables first stage
        again, since a later call replaces an earlier one.
        """
        self._declarations.add_adjustable(variables, depends_on)

    def lazy(self, constraints: Any) -> None:
        """Mark inequalities of which few will bind, such as line limits, to be added only as solutions break them.

        It changes the time that a solve takes, and nothing else: every solution is still checked against them all.
        """
        self._declarations.add_lazy(constraints)

    def chance(self, constraints: Any, risk: float = 0.05, *, joint: bool = False, form: Form = "auto") -> None:
        """Let inequalities fail with probability ``risk`` under any distribution in the set: each, or all if ``joint``.

        ``form`` is "cvar" or "bonferroni", which are convex and conservative; "exact", which may need a binary for each
        sample; or "auto", which is exact wherever that needs none. ``Result.chances`` says what was used. Over a plain
        uncertainty set the rows hold everywhere, since a distribution could sit wherever one fails.
        """
        self._declarations.add_chance(constraints, risk, joint, form)

    def solve(
        self,
        policy: str | Policy = "affine",
        *,
        criterion: MeanCVaR | None = None,
        time_limit: float | None = None,
        gap: float = 1e-6,
        solver: Any = None,
        progress: bool | Callable[[Progress], None] = False,
        algorithm: str = "auto",
        cheapest_at_nominal: bool = False,
    ) -> Result:
        """Find the policy's decision with the best worst case.

        Parameters
        ----------
        policy : "nominal", "static", "affine", "exact", "lifted", "partitioned", "simplex", "fast-affine",
            "per-sample", or a ``Policy`` object.
        criterion : what is taken of a random objective: ``Expectation()``, the default, ``CVaR`` or ``MeanCVaR``.
            Over a plain uncertainty set, each is the worst case times the criterion's total weight.
        time_limit : seconds. At the limit, or on Ctrl-C, the best verified solution and its gap are returned.
        gap : the relative gap at which a search stops.
        solver : None for HiGHS and Clarabel as needed; "highs"; "clarabel"; or any Pyomo solver or its name.
        progress : True shows progress on standard error; a function receives each ``Progress``.
        algorithm : "auto", "dual", "cuts", or "decomposition" (rules with an integer first stage).
            "exact", "partitioned" and K-adaptability have their own. One that does not apply is an error.
        cheapest_at_nominal : among the worst-case optima, return the one that is best at the nominal point.
            It is for "static" and "affine".
        """
        options = Options(time_limit, gap, solver, progress, algorithm, cheapest_at_nominal)
        began, chosen = time.monotonic(), as_policy(policy)
        return run(self._declarations.snapshot(criterion), chosen, options, began)

    def solve_path(
        self,
        radii: Iterable[float],
        policy: str | Policy = "affine",
        *,
        criterion: MeanCVaR | None = None,
        **options: Any,
    ) -> list[Result]:
        """A result for each radius, in place of the declared one. Each solve starts from the one before.

        ``options`` are those of ``solve``. After Ctrl-C, the list ends with the interrupted solve.
        """
        results: list[Result] = []
        with keeping(results, "radii"):
            for result in RadiusPath(self._declarations, radii, policy, criterion, options).solve():
                results.append(result)
        return results

    def choose_radius(
        self,
        policy: str | Policy = "affine",
        radii: Iterable[float] | None = None,
        *,
        method: Method = "cross-validation",
        reliability: float | None = None,
        splits: Any = None,
        held_out: float = 0.2,
        seed: int = 0,
        criterion: MeanCVaR | None = None,
        **options: Any,
    ) -> RadiusChoice:
        """Choose among ``radii`` by solving on part of the declared samples and judging on the rest.

        Parameters
        ----------
        radii : by default 0 and fifteen radii in equal ratios, up to the samples' spread, or to 1 for a divergence.
        method : "holdout", "cross-validation" or "bootstrap". Random splits need independent samples.
        reliability : without it, the radius with the best held-out criterion is chosen. With it, the least radius from
            which on the objective is estimated to cover the true criterion with at least this probability.
        splits : the number of folds (5) or of resamples (50). For cross-validation, also a scikit-learn splitter, such
            as ``TimeSeriesSplit`` for samples in order of time.
        held_out : the share of the samples that "holdout" keeps back.
        options : those of ``solve``.
        """
        path = RadiusPath(self._declarations, radii, policy, criterion, options)
        return choose_radius(path, method, reliability, splits, held_out, seed)

    def compare(
        self, policies: Iterable[str | Policy] = ("nominal", "static", "affine"), samples: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Solve each policy with ``options``, and tabulate the results by policy.

        The columns are ``status``, ``objective``, ``bound``, ``gap``, ``price_of_robustness`` (the loss against
        the nominal objective, as a share of it, if "nominal" is compared), ``violation`` (from ``verify``) and
        ``seconds``. With ``samples``, also ``mean_cost`` and ``infeasible_share`` (from ``evaluate``). Figures
        that need a solution are NaN without one. ``mean_cost`` is over all the samples, feasible or not, so it is NaN
        if one has no cost. If "exact" is compared, ``distance_to_exact`` is a proved limit on each robust objective's
        loss against the best of all policies, as a share of that objective.
        ``cheapest_at_nominal`` is not passed to "exact", whose recourse is already the cheapest for its first stage.
        ``algorithm`` is passed to the policies that it applies to, of which there must be one.
        With chance constraints, ``chances_exact`` is False where a conservative form was used.
        After Ctrl-C, the table ends with the interrupted policy.
        """
        chosen = [as_policy(policy) for policy in ([policies] if isinstance(policies, str | Policy) else policies)]
        table, criterion, arrays = ComparisonTable(samples), options.pop("criterion", None), self._declarations.read()
        snapshot = self._declarations.snapshot(criterion, None, arrays)
        settings = assign_options(snapshot, chosen, Options.named(options))
        with keeping(table.lines, "policies"):
            for policy, own in zip(chosen, settings, strict=True):
                began, snapshot = time.monotonic(), self._declarations.snapshot(criterion, None, arrays)
                table.add(policy, result := run(snapshot, policy, own, began))
                if result.interrupted:
                    break
        return table.frame()

    def counterpart(self, policy: str | Policy = "affine", *, criterion: MeanCVaR | None = None) -> Any:
        """The exact deterministic equivalent, as a new Pyomo model.

        First-stage variables, constraints and the objective keep their names. An adjustable ``y`` becomes
        ``y_at_center`` and ``y_slope``, with y(ξ) = y_at_center + Σ y_slope[…, p]·(ξ_p − robust.center[p]).
        Multipliers and their rows are in the block ``robust``. Under a set of distributions, "exact" has one too if
        the adjustable variables only spell out maxima, which leaves them out.
        """
        chosen, snapshot = as_policy(policy), self._declarations.snapshot(criterion)
        return write_counterpart(snapshot, chosen)
