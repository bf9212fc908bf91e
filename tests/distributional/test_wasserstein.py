"""Maxima of affine losses over Wasserstein balls, against closed forms, linear programs and POT."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from random_distributional import Maxima, check_worst_case, criterion_of, random_ball, random_criterion
from scipy.optimize import linprog

import robustopt as ro
from robustopt import finance, models


def hinge(ambiguity, knot=3):
    m = pyo.ConcreteModel()
    m.z, m.y = pyo.Param(mutable=True), pyo.Var(within=pyo.NonNegativeReals)
    m.above = pyo.Constraint(expr=m.y >= m.z - knot)
    m.cost = pyo.Objective(expr=m.y)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ambiguity)
    problem.adjustable(m.y)
    return problem


def linear(slope, ambiguity, sense=pyo.minimize):
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param(range(len(slope)), mutable=True), pyo.Var(bounds=(1, 1))
    m.cost = pyo.Objective(expr=sum(a * m.z[j] * m.x for j, a in enumerate(slope)), sense=sense)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ambiguity)
    return problem


@pytest.mark.parametrize(("radius", "expected"), [(0, 0), (0.5, 0.25), (5, 1), (1e12, 1)])
def test_weights_and_support_count(radius, expected):
    ball = ro.Wasserstein([0, 2], radius, support=ro.Box(0, 4), weights=[0.75, 0.25])
    result = hinge(ball).solve("exact")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, abs=1e-9) == result.bound
    worst = result.worst_case()
    assert worst.attained and worst.weights @ np.maximum(worst.atoms["z"] - 3, 0) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-7])
def test_a_supremum_that_is_not_attained_is_said_to_be_so(tolerance):
    result = hinge(ro.Wasserstein([0, 2], 0.5)).solve("exact")
    worst = result.worst_case(tolerance=tolerance)
    assert result.objective == pytest.approx(0.5)
    assert not worst.attained and "No distribution attains" in worst.message
    assert 0.5 - tolerance <= worst.weights @ np.maximum(worst.atoms["z"] - 3, 0) < 0.5
    assert ro.transport([0, 2], worst.atoms["z"], None, worst.weights).distance <= 0.5 + 1e-7
    assert hinge(ro.Wasserstein([0, 3], 0.5)).solve("exact").worst_case().attained


@pytest.mark.parametrize("order", [1, 2, np.inf])
@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (1.5, 3), (2, 2), (np.inf, 1)])
def test_a_linear_loss_gains_the_radius_times_the_dual_norm(norm, dual, order):
    samples, slope = np.random.default_rng(0).normal(size=(7, 3)), np.array([1, -2, 0.5])
    gain, ball = 0.3 * np.linalg.norm(slope, dual), ro.Wasserstein(samples, 0.3, norm, order)
    assert linear(slope, ball).solve().objective == pytest.approx(samples.mean(axis=0) @ slope + gain)
    assert linear(slope, ball, pyo.maximize).solve().objective == pytest.approx(samples.mean(axis=0) @ slope - gain)
    tail = ro.CVaR(0.8)
    expected = criterion_of(samples @ slope, np.full(7, 1 / 7), tail) + gain / 0.2 ** (1 / order)
    assert linear(slope, ball).solve(criterion=tail).objective == pytest.approx(expected)


def test_mahalanobis_norms_and_scales():
    samples, slope = np.random.default_rng(1).normal(size=(9, 2)) @ [[2, 1], [0, 1]], np.array([1.0, 3.0])
    mean, matrix = samples.mean(axis=0) @ slope, np.array([[2, 0.5], [0.5, 1]])
    for options, rate in [
        ({"norm": matrix}, np.sqrt(slope @ np.linalg.solve(matrix, slope))),
        ({"norm": "mahalanobis"}, np.std(samples @ slope)),
        ({"norm": 1, "scale": [10, 2]}, 10),
        ({"scale": [2, 0]}, 2),
    ]:
        result = linear(slope, ro.Wasserstein(samples, 0.4, **options)).solve()
        assert result.objective == pytest.approx(mean + 0.4 * rate)
        worst = result.worst_case()
        assert ro.transport(samples, worst.atoms.to_numpy(), None, worst.weights, **options).distance == pytest.approx(
            0.4
        )


@pytest.mark.generated(70, also=[30004, 70137, 70446])
def test_the_worst_distribution_is_in_the_ball_and_attains_the_objective(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 4)
    ball, loss, criterion = random_ball(rng, size, most=5), Maxima.random(rng, size), random_criterion(rng)
    problem = loss.problem(ball.declared())
    result = problem.solve("exact", criterion=criterion)
    assert result.status == "optimal" and result.verify() <= 1e-6
    x = result.value(problem.model.x).to_numpy()
    check_worst_case(ball, result, criterion, lambda points: loss.losses(x, points), rng)


@pytest.mark.generated(100, 120, also=[40069, 40128, 80123])
def test_the_value_never_falls_as_the_radius_grows(seed):
    rng = np.random.default_rng(seed)
    ball, loss, criterion = random_ball(rng, 2), Maxima.random(rng, 2), random_criterion(rng)
    radii = [0, 1e-3, 0.05, 0.3, 1, 4]
    path = loss.problem(ball.declared()).solve_path(radii, "exact", criterion=criterion)
    values, bounds = np.array([(result.objective, result.bound) for result in path]).T
    assert (values[1:] >= bounds[:-1] - 1e-7).all() and bounds == pytest.approx(values, rel=1e-6, abs=1e-6)
    cold = loss.problem(ball.declared(0.3))
    assert values[3] == pytest.approx(cold.solve("exact", criterion=criterion).objective, abs=1e-6)
    # The whole reformulation, written out, has no relaxation in it.
    whole = cold.counterpart("exact", criterion=criterion)
    pyo.SolverFactory("clarabel").solve(whole)
    assert values[3] == pytest.approx(pyo.value(whole.cost), abs=2e-6)


@pytest.mark.generated(200, 212)
def test_one_line_gives_the_sample_average_and_the_robust_problem(seed):
    rng = np.random.default_rng(seed)
    ball, loss = random_ball(rng, 2, supports=("box", "polyhedron", "budget")), Maxima.random(rng, 2)
    criterion = random_criterion(rng)
    robust = loss.problem(ball.support).solve("exact", criterion=criterion)
    assert loss.problem(ball.declared(1e3)).solve("exact", criterion=criterion).objective == pytest.approx(
        robust.objective, abs=2e-6
    )
    problem = loss.problem(ball.declared(0))
    average = problem.solve("exact", criterion=criterion)

    def value(x):
        return criterion_of(loss.losses(x, ball.samples), ball.weights, criterion)

    assert average.objective == pytest.approx(value(average.value(problem.model.x)))
    assert average.objective <= min(value([a, b]) for a in (-1, 0, 1) for b in np.linspace(-1, 1, 21)) + 1e-9


def textbook_cvar(returns, radius, floor):
    """Mohajerin Esfahani and Kuhn's linear program in w, τ, λ, s and γ, for returns of at least ``floor``."""
    (count, size), rows = returns.shape, []
    for k, (a, b) in enumerate([(-1, 2), (-21, -18)]):
        own = np.kron(np.eye(2)[k], np.eye(count * size))
        heights = np.kron(np.eye(count), np.ones(size)) * (returns - floor).ravel() @ own
        rows.append(np.hstack([a * returns, np.tile([b, 0], (count, 1)), -np.eye(count), heights]))
        for sign in (1, -1):
            weights = np.tile(sign * a * np.eye(size), (count, 1))
            rows.append(
                np.hstack([weights, np.tile([0, -1], (count * size, 1)), np.zeros((count * size, count)), sign * own])
            )
    cost = np.concatenate([np.zeros(size + 1), [radius], np.full(count, 1 / count), np.zeros(2 * count * size)])
    free = np.isin(np.arange(len(cost)), [size, *range(size + 2, size + 2 + count)])
    budget = [np.arange(len(cost)) < size]
    return linprog(
        cost, np.vstack(rows), np.zeros(sum(map(len, rows))), budget, [1], [(None if f else 0, None) for f in free]
    ).fun


@pytest.mark.parametrize(("radius", "binds"), [(0.001, False), (0.05, False), (0.15, True), (0.4, True)])
def test_mean_cvar_matches_the_textbook_program_and_says_whether_the_support_binds(radius, binds):
    returns = np.random.default_rng(2).uniform(-0.1, [0.15, 0.2, 0.3, 0.35], (40, 4))
    problem = finance.portfolio_problem(range(4), ro.Wasserstein(returns, radius, 1, support=ro.Box(-0.2, np.inf)))
    result = problem.solve("static", criterion=ro.MeanCVaR(0.9, cvar=2))
    assert result.objective == pytest.approx(textbook_cvar(returns, radius, -0.2), abs=1e-8)
    assert (
        ("does not bind" in result.message) != binds == (result.objective < textbook_cvar(returns, radius, -1e3) - 1e-7)
    )


@pytest.mark.parametrize(("norm", "order", "radius"), [(1, 1, 0.3), (2, 1, 0.02), (2, 2, 0.2), (2, np.inf, 0.1)])
def test_many_samples_give_the_value_of_the_few_that_they_repeat(norm, order, radius):
    returns = np.random.default_rng(3).uniform(-0.2, [0.25, 0.3, 0.4], (150, 3))
    options = {"norm": norm, "order": order, "support": ro.Box(-0.25, 1)}
    few, many = (finance.wasserstein_cvar(np.tile(returns, (n, 1)), radius, **options) for n in (1, 5))
    assert many.objective == pytest.approx(few.objective, abs=2e-7)
    assert many.worst_case().attained


@pytest.mark.generated(300, 320, also=[40109])
def test_the_units_of_the_data_and_of_the_cost_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    ball, loss, criterion = random_ball(rng, 3, most=30), Maxima.random(rng, 3), random_criterion(rng)

    def value(length, money):
        support = ro.Box(-2 * length, np.inf)
        declared = ro.Wasserstein(ball.samples * length, ball.radius * length, 2, ball.order, support)
        problem = Maxima(loss.cost * money, loss.slopes * money / length, loss.base * money).problem(declared)
        result = problem.solve("exact", criterion=criterion)
        assert result.worst_case().value == pytest.approx(result.objective, rel=1e-6, abs=1e-6 * money)
        return result.objective / money

    assert value(rng.choice([1e-3, 1e4]), rng.choice([1e-2, 1e5])) == pytest.approx(value(1, 1), rel=2e-6, abs=2e-6)


@pytest.mark.parametrize("end", [1e3, 1e6, 1e7])
def test_a_support_far_wider_than_the_samples_changes_nothing_that_it_should_not(end):
    """Only 3 × demand covers the shortage along a long box, so the affine rule orders nothing."""
    demand = np.column_stack([[4, 6, 7, 9, 12], [12, 9, 7, 6, 4]])

    def value(policy, upper, order):
        result = models.newsvendor([1, 1], 3, ro.Wasserstein(demand, 0.5, 2, order, ro.Box(0, upper))).solve(policy)
        assert result.status == "optimal"
        return result.objective

    assert value("affine", end, 1) == pytest.approx(3 * 15.2 + 0.5 * 3 * 2**0.5, rel=1e-5)
    assert value("per-sample", end, 2) == pytest.approx(value("per-sample", np.inf, 2), rel=1e-4)


def test_the_counterpart_grows_in_proportion_to_the_samples():
    def size(count):
        samples = np.random.default_rng(0).uniform(0, 1, (count, 2))
        model = models.newsvendor([1, 2], 3, ro.Wasserstein(samples, 0.1, support=ro.Box(0, 1))).counterpart("exact")
        return model.nvariables() + model.nconstraints()

    assert size(30) - size(20) == size(20) - size(10)


@pytest.mark.parametrize("criterion", [ro.Expectation(), ro.MeanCVaR(0.7)], ids=repr)
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_many_items_separate(norm, criterion):
    """With identical columns, k items under the p-norm are k times one item at the radius / k^(1/p)."""
    demand, items = np.random.default_rng(4).uniform(2, 8, (12, 1)), 16

    def solve(count, radius):
        ball = ro.Wasserstein(np.tile(demand, count), radius, norm, norm, ro.Box(1, 9))
        return models.newsvendor(np.ones(count), 3, ball).solve("exact", criterion=criterion)

    many = solve(items, 0.6 * items ** (1 / norm))
    assert many.algorithm == "maximum of affine losses" and many.worst_case().attained
    assert many.objective == pytest.approx(items * solve(1, 0.6).objective, rel=1e-6)


@pytest.mark.parametrize("criterion", [ro.Expectation(), ro.CVaR(0.75)], ids=repr)
@pytest.mark.parametrize("support", [None, ro.Box(0, np.inf)])
def test_where_nothing_blocks_it_many_items_gain_their_steepest_rate_in_any_norm(support, criterion):
    rng = np.random.default_rng(5)
    demand, (over, under) = rng.uniform(2, 8, (12, 30)), rng.uniform(1, 4, (2, 30))
    under += over * (support is not None)
    average, result = (
        models.newsvendor(over, under, ro.Wasserstein(demand, r, support=support)).solve("exact", criterion=criterion)
        for r in (0, 0.5)
    )
    gain = 0.5 * np.linalg.norm(np.maximum(over, under)) / (1 - criterion.level)
    assert result.status == "optimal" and result.objective == pytest.approx(average.objective + gain)
    worst = result.worst_case()
    assert not worst.attained and worst.value == pytest.approx(result.objective, rel=1e-7)
    assert ro.transport(demand, worst.atoms.to_numpy(), None, worst.weights).distance <= 0.5 * (1 + 1e-7)


@pytest.mark.parametrize(
    "options", [{"radius": 0}, {"radius": 0.1, "norm": np.inf}, {"radius": 0.2, "support": ro.Box(0, 1)}], ids=str
)
def test_rows_generated_at_many_samples_give_the_value_of_the_whole_counterpart(options):
    rng = np.random.default_rng(6)
    B, samples = np.eye(3) + rng.uniform(0, 0.5, (3, 3)), rng.beta(3, 3, (350, 3))
    problem = models.covering(B, B, 1, 2, ro.Wasserstein(samples, order=np.inf, **options))
    result, whole = problem.solve("affine"), problem.counterpart("affine")
    pyo.SolverFactory("clarabel").solve(whole)
    assert result.objective == pytest.approx(pyo.value(whole.cost), rel=1e-6) and result.verify() <= 1e-6


def test_the_newsvendor_orders_the_critical_quantile_and_keeps_its_budget():
    demand = pd.DataFrame({"tea": [1, 2, 3, 4, 5], "jam": [50, 40, 30, 20, 10]})
    over, under = {"jam": 1, "tea": 3}, {"tea": 7, "jam": 1}
    problem = models.newsvendor(over, under, ro.Wasserstein(demand, 0.5, norm=1))
    result = problem.solve("exact")
    assert result.value(problem.model.order).to_dict() == pytest.approx({"jam": 30, "tea": 4})
    assert result.objective == pytest.approx(12 + (3 * 6 + 7) / 5 + 0.5 * 7)
    assert result.evaluate(demand)["cost"].mean() == pytest.approx(17)
    limited = models.newsvendor(over, under, ro.Wasserstein(demand, 0), budget=14)
    assert limited.solve("exact").value(limited.model.order).to_dict() == pytest.approx({"jam": 10, "tea": 4})


def test_minima_and_equalities_are_recognised():
    """Sales are the lesser of stock and demand; what is left and what is short come from one equality."""
    demand = np.array([2.0, 4, 6, 8])
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.stock, m.sales, m.left, m.short = (pyo.Var(within=pyo.NonNegativeReals) for _ in range(4))
    m.rows = pyo.ConstraintList(
        rule=iter([m.sales <= m.stock, m.sales <= m.demand, m.left - m.short == m.stock - m.demand])
    )
    m.profit = pyo.Objective(expr=5 * m.sales - 2 * m.stock - m.left - m.short, sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Wasserstein(demand, 0.25, support=ro.Box(0, np.inf)))
    problem.adjustable([m.sales, m.left, m.short])
    result = problem.solve("exact")
    profits = [np.mean(5 * np.minimum(q, demand) - 2 * q - abs(q - demand)) for q in demand]
    assert result.algorithm == "maximum of affine losses"
    assert result.objective == pytest.approx(max(profits) - 0.25 * 6)
    assert result.value([m.stock, m.sales, m.left, m.short], at=[1]).tolist() == pytest.approx([6, 1, 5, 0])
    assert result.verify() <= 1e-9

    # With no support, demand can be negative, and then no sales are feasible.
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Wasserstein(demand, 0.25))
    problem.adjustable([m.sales, m.left, m.short])
    assert "infeasible" in (message := problem.solve("exact").message) and "support is unbounded" in message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"radius": 0}, 3),
        ({"radius": 0.5, "order": np.inf}, 4),
        ({"radius": 0.5, "order": np.inf, "support": ro.Box(0, 2.2)}, 3.7),
        ({"radius": 0.5, "order": np.inf, "support": ro.Budget(0, 3.5, 1)}, 3.5),
        ({"radius": 0.01, "support": ro.Box(0, 4)}, 8),
        ({"radius": 0.01, "support": ro.Box(-np.inf, [4, 5])}, 9),
        ({"radius": 0.01, "support": ro.Polyhedron([[1, 1], [1, -1]], [7, 9])}, 7),
        ({"radius": 0.01, "support": ro.Box(0, 4), "scale": [1, 0]}, 6),
        ({"radius": 0.01, "support": ro.ConvexHull([[0, 0], [0, 5], [4, 0]])}, 5),
    ],
)
def test_rows_hold_wherever_some_distribution_can_go(options, expected):
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param([0, 1], mutable=True), pyo.Var()
    m.cover = pyo.Constraint(expr=m.x >= m.z[0] + m.z[1])
    m.cost = pyo.Objective(expr=m.x)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Wasserstein([[1, 2], [0.5, 0.5]], norm=np.inf, **options))
    result = problem.solve("static")
    assert result.objective == pytest.approx(expected)
    assert result.slack(m.cover) == pytest.approx(0, abs=1e-7)
    if options.get("order") != np.inf and options["radius"]:
        assert problem.solve("nominal").verify() == pytest.approx(expected - 2)


def test_a_nominal_decision_breaks_a_row_without_limit_on_an_open_support():
    assert hinge(ro.Wasserstein([0, 2], 0.5)).solve("nominal").verify() == np.inf


def test_an_uncertainty_set_can_stand_beside_the_ball():
    m = pyo.ConcreteModel()
    m.z, m.knot, m.y = pyo.Param(mutable=True), pyo.Param(mutable=True), pyo.Var(within=pyo.NonNegativeReals)
    m.above = pyo.Constraint(expr=m.y >= m.z - m.knot)
    m.cost = pyo.Objective(expr=m.y)
    problem = ro.Problem(m)
    problem.uncertain(m.knot, ro.Box(3, 3.5))
    problem.uncertain(m.z, ro.Wasserstein([0, 2], 0.5, support=ro.Box(0, 4), weights=[0.75, 0.25]))
    problem.adjustable(m.y)
    for policy in ("exact", "per-sample"):
        worst = problem.solve(policy).worst_case()
        assert worst.value == pytest.approx(0.25) and worst.atoms.loc[worst.atoms["z"].idxmax(), "knot"] == 3


def test_atoms_keep_the_labels_of_parameters_and_samples():
    samples = pd.DataFrame([[1, 2], [9, 9], [3, 5]], index=["mon", "tue", "wed"], columns=[1, 0])
    weights = pd.Series({"wed": 0.75, "mon": 0.25, "tue": 0})
    problem = linear([0, 1], ro.Wasserstein(samples, 1, order=np.inf, weights=weights))
    worst = problem.solve().worst_case(problem.model.z)
    assert worst.atoms.set_index(worst.sources).to_dict("index") == {"mon": {0: 2, 1: 2}, "wed": {0: 5, 1: 4}}
    assert worst.weights.tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ro.Wasserstein([[1, np.nan]], 1), r"samples\[0, 1\] is NaN"),
        (lambda: ro.Wasserstein([[1, 2, 3]], 1), "3 columns for 2 uncertain parameters"),
        (lambda: ro.Wasserstein([], 1), "0 values"),
        (lambda: ro.Wasserstein([[1, 2], [1, 5]], 1, support=ro.Box(0, 4)), r"sample 1 lies outside.*z\[1\] = 5"),
        (lambda: ro.Wasserstein([[1, 2]], 1, support=ro.NormBall(0, 2)), "sample 0 lies outside"),
        (lambda: ro.Wasserstein([[1, 2]], 1, support=ro.Scenarios([[1, 2]])), "must be convex"),
        (lambda: ro.Wasserstein([[1, 2]], 1, support=(0, 4)), "give a convex set"),
        (lambda: ro.Wasserstein([[1, 2]], -1), "radius is negative"),
        (lambda: ro.Wasserstein([[1, 2]], np.inf), "radius is infinite"),
        (lambda: ro.Wasserstein([[1, 2]], 1, order=3), "use 1, 2 or inf"),
        (lambda: ro.Wasserstein([[1, 2]], 1, norm=0.5), "use 1 or more"),
        (lambda: ro.Wasserstein([[1, 2]], 1, norm="l2"), "'mahalanobis'"),
        (lambda: ro.Wasserstein([[1, 2]], 1, norm=[[1, 2], [2, 1]]), "not positive definite"),
        (lambda: ro.Wasserstein([[1, 2], [2, 4]], 1, norm="mahalanobis"), "covariance is singular"),
        (lambda: ro.Wasserstein([[1, 2], [2, 4]], 1, weights=[1, 1]), "weights sum to 2"),
        (lambda: ro.Wasserstein([[1, 2], [2, 4]], 1, weights=[1.5, -0.5]), r"weights\[1\] is negative"),
        (lambda: ro.Wasserstein([[1, 2], [2, 4]], 1, weights=[1]), "one weight for each of the 2 samples"),
        (lambda: ro.Wasserstein([[1, 2]], 1) & ro.Box(0, 3), "support="),
        (lambda: ro.Box(0, 3) & ro.Wasserstein([[1, 2]], 1), "support="),
        (lambda: ro.KullbackLeibler([[1, 2]], -1), "KullbackLeibler radius is negative"),
        (lambda: ro.TotalVariation([[1, 2], [2, 4]], 0.1, [1, 0]), "could still gain probability"),
        (lambda: ro.MeanCovariance(0, [[1, 2], [2, 1]]), "not positive semidefinite"),
        (lambda: ro.MeanCovariance(0, np.eye(2), ro.Box(-1, 1)), "vector of variances"),
        (lambda: ro.MeanCovariance([0, 2], 1, ro.Box(-1, 1)), r"mean lies outside.*z\[1\]"),
    ],
)
def test_bad_sets_are_refused_by_name(make, message):
    with pytest.raises(ro.SetError, match=message):
        linear([1, 1], make())


def test_combinations_that_do_not_fit_name_one_that_does():
    problem = hinge(ro.Wasserstein([0, 2], 0.5, support=ro.Box(0, 4)))
    for call, message in [
        (lambda: problem.solve("lifted"), "'static', 'affine', 'per-sample' or 'exact'"),
        (lambda: problem.solve(algorithm="cuts"), "are for uncertainty sets"),
        (lambda: problem.solve(criterion="cvar"), r"CVaR\(level\)"),
        (lambda: problem.solve(criterion=ro.CVaR(95)), "such as 0.95"),
        (lambda: problem.uncertain(problem.model.z, ro.Wasserstein([1], 1)), "one set of distributions"),
        (lambda: problem.counterpart("per-sample"), "`counterpart` is for"),
        (lambda: hinge(ro.Box(0, 4)).solve("per-sample"), "needs samples"),
        (lambda: hinge(ro.Box(0, 4)).solve_path([0, 1]), "ball around samples"),
    ]:
        with pytest.raises(ro.ModelError, match=message):
            call()
