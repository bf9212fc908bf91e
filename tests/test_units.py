"""No status, objective or bound depends on the units, the big-M, the order or the sense in which a model is written."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from unit_models import (
    MAX_REFERENCE_COST,
    Units,
    draw_integer_recourse,
    draw_location,
    draw_product_mix,
    draw_production,
)

import robustopt as ro

TOLERANCE = 2e-5
POLYTOPES = ["box", "budget", "polyhedron", "hull", "scenarios", "integers", "central limit", "fitted"]
ROUND_SETS = ["ellipsoid", "ball", "ball in box"]
FINITE_BALLS = ["sample average", "kullback-leibler", "chi-square", "total variation"]
WASSERSTEIN_BALLS = ["wasserstein 1", "wasserstein 2", "wasserstein inf"]
CRITERIA = [ro.Expectation(), ro.CVaR(0.7), ro.MeanCVaR(0.6, 1.0, 0.5)]
CONTINUOUS_RECOURSE = [draw_location, draw_production, draw_product_mix]
EVERY_SET = [*POLYTOPES, *ROUND_SETS, *FINITE_BALLS, *WASSERSTEIN_BALLS, "moments"]

# The policy, its options, the model families and the sets. Consecutive seeds cycle through this table.
METHODS = [
    ("nominal", {}, [*CONTINUOUS_RECOURSE, draw_integer_recourse], ["box", "ellipsoid"]),
    ("static", {}, [draw_location, draw_product_mix, draw_integer_recourse], EVERY_SET),
    ("static", {"algorithm": "cuts"}, [draw_location, draw_product_mix], POLYTOPES),
    ("affine", {}, CONTINUOUS_RECOURSE, [*POLYTOPES, *ROUND_SETS]),
    ("affine", {}, CONTINUOUS_RECOURSE, [*FINITE_BALLS, *WASSERSTEIN_BALLS, "moments"]),
    ("affine", {"algorithm": "decomposition"}, CONTINUOUS_RECOURSE, ["box", "budget"]),
    ("affine", {"cheapest_at_nominal": True}, CONTINUOUS_RECOURSE, POLYTOPES),
    ("exact", {}, CONTINUOUS_RECOURSE, POLYTOPES),
    (ro.Exact(most_listed=0), {}, CONTINUOUS_RECOURSE, ["box", "budget", "polyhedron"]),
    ("exact", {}, CONTINUOUS_RECOURSE, [*FINITE_BALLS, "wasserstein 1", "wasserstein inf"]),
    ("exact", {}, [draw_integer_recourse], ["scenarios", *FINITE_BALLS]),
    ("per-sample", {}, CONTINUOUS_RECOURSE, ["wasserstein 1", "wasserstein inf"]),
    ("lifted", {}, CONTINUOUS_RECOURSE, ["box", "budget", "scenarios"]),
    (ro.Partitioned(3), {}, [draw_location, draw_product_mix, draw_integer_recourse], ["box", "budget", "scenarios"]),
    (ro.KAdaptable(2), {}, [draw_integer_recourse], ["scenarios"]),
    ("simplex", {}, [draw_location], ["box", "budget"]),
    ("fast-affine", {}, [draw_location], ["box", "budget"]),
    ("static", {"chance": True}, [draw_location, draw_product_mix], [*FINITE_BALLS, "wasserstein 1", "moments"]),
]


@dataclass
class Case:
    """A base model, its set, and ``points`` that lie in the set or are its samples."""

    model: object
    policy: object
    options: dict
    kind: str
    points: np.ndarray
    fraction: float

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng(seed)
        policy, options, families, kinds = METHODS[seed % len(METHODS)]
        kind = str(rng.choice(kinds))
        family = families[rng.integers(len(families))]
        is_cheap = policy in ("nominal", "static") or (policy == "affine" and family is draw_product_mix)
        is_large = is_cheap and kind in ("box", "budget", "scenarios", "sample average") and rng.random() < 0.6
        sizes = rng.integers([3, 3], [16, 12] if is_large else [5, 5])
        if family is draw_production and not is_large:
            sizes[0] = 2
        model = family(rng, *sizes.tolist())
        while not 10 <= len(model.rows) - 1 <= 200:
            sizes[0] += 1 if len(model.rows) <= 10 else -1
            model = family(rng, *sizes.tolist())
        fault = rng.random()
        if fault < 0.04:  # infeasible: two limits on one variable contradict each other
            column = model.binary.index(False)
            model.add_row([(1.0, None, column), (-model.center[0], None, None)])
            model.add_row([(-1.0, None, column), (1.6, 0, None)])
        elif fault < 0.08:  # unbounded: a purchase can be resold at a profit
            model.is_unbounded = True
            model.add_row(
                [(1.0, None, model.add_variable(-2.0)), (-1.0, None, model.add_variable(1.9)), (1.0, 0, None)]
            )
        if kind == "integers":
            model.center = model.center.round() + 2
            model.deviation = np.full(len(model.center), 2.0)
        offsets = rng.uniform(-1, 1, (4 if isinstance(policy, ro.KAdaptable) else 5, len(model.center)))
        if kind not in ("hull", "scenarios", *FINITE_BALLS, *WASSERSTEIN_BALLS):
            offsets *= 0.4 / len(model.center) * (kind != "integers")
        options = dict(options)
        if kind not in (*POLYTOPES, *ROUND_SETS):
            options["criterion"] = CRITERIA[rng.integers(len(CRITERIA))]
        return cls(model, policy, options, kind, model.center + offsets * model.deviation, rng.uniform(0.1, 1))

    def build_set(self, units):
        center = units.convert_points(self.model.center)
        deviation = units.convert_points(self.model.deviation)
        points = units.convert_points(self.points)
        scale = units.convert_points(np.ones(len(center)))
        box = ro.Box(center - deviation, center + deviation)
        fraction = self.fraction
        match self.kind:
            case "box":
                return box
            case "budget":
                return ro.Budget(center, deviation, 1 + fraction)
            case "polyhedron":
                row = units.convert_points(np.arange(len(center)) % 3 - 0.8) / scale / deviation
                return box & ro.Polyhedron([row], [row @ center + 0.5 + fraction])
            case "hull":
                return ro.ConvexHull(points)
            case "scenarios":
                return ro.Scenarios(points)
            case "integers":
                return ro.Budget(center, deviation, 1) & ro.Integers()
            case "central limit":
                return ro.CentralLimit(center, deviation / 2, 1 + fraction, within=2)
            case "fitted":
                offsets = np.random.default_rng(0).uniform(-1, 1, (60, len(center)))
                return ro.fit_set(units.convert_points(self.model.center + offsets * self.model.deviation), "box", 0.8)
            case "ellipsoid":
                return ro.Ellipsoid(center, np.outer(deviation, deviation) * (0.3 + 0.7 * np.eye(len(center))))
            case "ball":
                return ro.NormBall(center, deviation.max(), norm=3)
            case "ball in box":
                return ro.Ellipsoid(center, deviation**2, 1.3) & box
            case "sample average":
                return ro.Wasserstein(points, 0)
            case "kullback-leibler":
                return ro.KullbackLeibler(points, 0.3 * fraction)
            case "chi-square":
                return ro.ChiSquare(points, fraction)
            case "total variation":
                return ro.TotalVariation(points, 0.3 * fraction)
            case "moments":
                return ro.MeanCovariance(center, (fraction * deviation / 2) ** 2, support=box)
        order = float(self.kind.split()[1])
        # The unit of distance is the first parameter's, so the radius changes with it.
        radius = fraction * self.model.deviation.mean() / 2 * units.parameters[0]
        return ro.Wasserstein(points, radius, norm=order, order=order, support=box, scale=scale / units.parameters[0])

    def draw_units(self, seed):
        has_common_unit = self.kind in ("ball", "central limit")
        units = Units.draw(np.random.default_rng([seed, 1]), self.model, has_common_unit)
        # A static epigraph variable stands for the worst cost. A fast affine rule does not see the costs behind one.
        units.is_epigraph_adjustable = self.policy in ("affine", "exact", "per-sample", ro.Exact(most_listed=0))
        units.is_epigraph &= units.is_epigraph_adjustable or (
            "criterion" not in self.options and self.policy != "fast-affine"
        )
        if self.kind == "integers":
            units.parameters[:] = 1.0
        return units

    def solve(self, units, policy=None):
        options = dict(self.options)
        problem = units.build_problem(self.model, self.build_set(units))
        if options.pop("chance", False):
            problem.chance([problem.model.rows[i] for i in self.model.chance_rows], 0.25)
        return problem, problem.solve(policy or self.policy, **options)

    def compute_reference(self):
        """Return the optimum by SciPy's MILP solver where the extensive form is small, and otherwise None."""
        model = self.model
        if self.policy == "nominal":
            return model.solve_extensive_form([model.center])
        if self.policy not in ("static", "exact", ro.Exact(most_listed=0)) or "chance" in self.options:
            return None
        is_static = self.policy == "static"
        if self.kind in ("hull", "scenarios"):
            return model.solve_extensive_form(self.points, is_static)
        if self.kind == "box" and len(model.center) <= 4:
            signs = np.array(list(product([-1, 1], repeat=len(model.center))))
            return model.solve_extensive_form(model.center + signs * model.deviation, is_static)
        if self.kind == "sample average" and self.options["criterion"] is CRITERIA[0]:
            return model.solve_extensive_form(self.points, is_static, np.full(len(self.points), 1 / len(self.points)))
        return None


def assert_feasible_on_base_model(case, units, problem, result):
    model = case.model
    is_checked = np.arange(len(model.rows)) > 0
    is_checked[model.chance_rows] &= "chance" not in case.options
    for point in [model.center] if case.policy == "nominal" else case.points[:2]:
        values = result.value(problem.model.x, at=units.convert_points(point))
        x = values.sort_index().to_numpy() / units.columns
        rows = model.build_matrix(point, units.big_m) @ np.append(x, 1.0)
        violations = np.where(model.equality, np.abs(rows), rows)[is_checked]
        assert max(violations.max(), -x.min()) <= TOLERANCE * model.center.sum()
        assert np.array_equal(x[model.binary], x[model.binary].round())
        if "criterion" not in case.options:
            objective = units.sense * result.objective / units.money
            assert rows[0] <= objective + TOLERANCE * max(1, abs(objective))


@pytest.mark.generated(5 * len(METHODS), also=[2080, 2203, 3243, 5008, 5327])
def test_solve_in_other_units_gives_same_answer(seed):
    case = Case.draw(seed)
    units = case.draw_units(seed)
    identity = Units.create_identity(case.model)
    base = case.solve(identity)[1]
    problem, result = case.solve(units)
    if base.status in ("infeasible", "unbounded"):
        assert result.status in (base.status, "unknown"), "wrong status"
    else:
        assert result.status not in ("infeasible", "unbounded"), "wrong status"
    if base.has_solution and result.has_solution:
        objective, bound = (units.sense * value / units.money for value in (result.objective, result.bound))
        slack = TOLERANCE * max(1, abs(base.objective))
        if result.policy.startswith(("partitioned", "simplex")):
            # The partition and the simplex depend on ties, so only the two-stage optimum is invariant.
            assert objective >= case.model.solve_extensive_form(case.points) - slack, "wrong objective"
            assert bound <= objective, "wrong bound"
        else:
            assert objective >= base.bound - slack, "wrong objective"
            assert bound <= base.objective + slack, "wrong bound"
        reference = case.compute_reference()
        if reference is not None:
            is_capped = case.model.build_matrix(case.model.center)[0, :-1].max() > MAX_REFERENCE_COST
            assert reference <= objective + slack, "wrong objective beside SciPy"
            assert is_capped or bound <= reference + slack, "wrong bound beside SciPy"
        assert result.status != "optimal" or objective - bound <= slack, "wrong gap"
        assert_feasible_on_base_model(case, units, problem, result)
    assert result.status == base.status, "inconclusive"
    assert base.status in ("optimal", "infeasible", "unbounded"), "inconclusive"
