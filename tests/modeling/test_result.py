"""What a result answers, on a model small enough to solve by hand."""

import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import robustopt as ro


@pytest.fixture
def problem():
    """Capacity costs 3, and deliveries 1 and 2. Demands 10 and 20 move by 2 and 6, with a budget of 1."""
    m = pyo.ConcreteModel()
    m.towns = pyo.Set(initialize=["north", "south"])
    m.demand = pyo.Param(m.towns, mutable=True, initialize={"north": 10, "south": 20})
    m.capacity, m.send = pyo.Var(bounds=(0, 40)), pyo.Var(m.towns, within=pyo.NonNegativeReals)
    m.served = pyo.Constraint(m.towns, rule=lambda m, t: m.send[t] == m.demand[t])
    m.limit = pyo.Constraint(expr=sum(m.send.values()) <= m.capacity)
    m.cost = pyo.Objective(expr=3 * m.capacity + m.send["north"] + 2 * m.send["south"])
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Budget({"south": 20, "north": 10}, pd.Series({"south": 6, "north": 2}), 1))
    problem.adjustable(m.send)
    return problem


def test_the_claim(problem):
    result = problem.solve("affine")
    assert (result.status, result.scope) == ("optimal", "affine rules")
    assert (result.objective, result.bound, result.gap) == pytest.approx((170, 170, 0))
    assert "affine rules" in result.message


def test_values_and_rules_are_labelled(problem):
    m, result = problem.model, problem.solve("affine")
    assert result.value(m.capacity) == pytest.approx(36)
    assert result.value(m.send).to_dict() == pytest.approx({"north": 10, "south": 20})
    for at in ([11, 20], {"north": 11}, {"demand[north]": 11}, pd.Series({"south": 20, "north": 11})):
        assert result.value(m.send["north"], at=at) == pytest.approx(11)
    assert result.value(m.cost) == pytest.approx(158)
    rule = result.rule(m.send)
    assert list(rule.columns) == ["intercept", "demand[north]", "demand[south]"]
    assert rule.loc["south"].tolist() == pytest.approx([0, 0, 1], abs=1e-9)


def test_worst_cases_and_slack(problem):
    m, result = problem.model, problem.solve("affine")
    assert result.worst_case(m.demand).to_dict() == {"north": 10, "south": 26}
    assert result.worst_case(m.demand["south"], row=m.limit) == 26
    assert result.slack(m.limit) == pytest.approx(0, abs=1e-9)
    assert result.slack(m.send).tolist() == pytest.approx([8, 14])


def test_verify_finds_what_the_nominal_decision_breaks(problem):
    violation = problem.solve("nominal").verify()
    assert violation == pytest.approx(6)
    assert violation.row == "served[south]"
    assert abs(violation.realisation["demand[south]"] - 20) == 6


def test_evaluate(problem):
    m, result = problem.model, problem.solve("affine")
    samples = pd.DataFrame({"south": [20, 30], "north": [10, 10]}, index=["calm", "storm"])
    runs = result.evaluate(samples, track={"sent": m.send["south"]})
    assert runs["cost"].to_dict() == pytest.approx({"calm": 158, "storm": 178})
    assert runs["violation"].tolist() == pytest.approx([0, 4], abs=1e-9)
    assert runs["feasible"].tolist() == [True, False]
    assert runs.loc["storm", "row"] == "limit"
    assert runs["sent"].tolist() == pytest.approx([20, 30])
    again = problem.solve("nominal").evaluate(np.array([[10, 15], [10, 21]]), reoptimize=True)
    assert again["cost"].tolist() == pytest.approx([130, math.nan], nan_ok=True)


def test_the_model_is_untouched_until_load(problem):
    m = problem.model
    result = problem.solve("affine")
    assert m.capacity.value is None
    result.load(at=result.worst_case())
    assert (m.capacity.value, m.send["south"].value, m.demand["south"].value) == pytest.approx((36, 26, 20))
    pyo.SolverFactory("highs").solve(m)
    assert pyo.value(m.cost) == pytest.approx(140)
    assert result.value(m.capacity) == pytest.approx(36)


def test_compare(problem):
    table = problem.compare(["nominal", "static", ro.Affine()], samples=[[10, 20], [12, 20]])
    assert table["status"].to_dict() == {"nominal": "optimal", "static": "infeasible", "affine": "optimal"}
    assert table["objective"].tolist() == pytest.approx([140, math.nan, 170], nan_ok=True)
    assert table.loc["affine", ["price_of_robustness", "mean_cost"]].tolist() == pytest.approx([30 / 140, 159])
    assert table.loc["nominal", "infeasible_share"] == 0.5


def test_a_conflict_names_rows_and_a_realisation(problem):
    problem.model.capacity.setub(33)
    result = problem.solve("affine")
    assert set(result.conflict.rows) == {"served[north]", "served[south]", "limit", "capacity.upper"}
    assert (result.conflict.realisations.loc[["limit"]].sum(axis=1) > 33).any()
    with pytest.raises(ro.NoSolutionError, match=r"infeasible.*demand\[south\] = 26"):
        _ = result.objective


def test_unbounded(problem):
    problem.model.capacity.setub(None)
    problem.model.cost.sense = pyo.maximize
    result = problem.solve("affine")
    assert result.status == "unbounded"
    with pytest.raises(ro.NoSolutionError, match="unbounded"):
        result.value(problem.model.capacity)


def test_silence_by_default_and_progress_on_request(problem, capfd):
    reports = []
    problem.solve("affine")
    problem.solve("affine", progress=reports.append)
    assert capfd.readouterr() == ("", "")
    assert (reports[-1].stage, reports[-1].objective) == ("done", pytest.approx(170))
    problem.solve("affine", progress=True)
    printed = capfd.readouterr()
    assert not printed.out and "affine" in printed.err


def test_a_time_limit_does_not_outlive_its_solve(problem):
    stopped = problem.solve("affine", time_limit=0)
    assert (stopped.status, stopped.has_solution, stopped.gap) == ("time_limit", False, math.inf)
    assert problem.solve("affine").status == "optimal"


def test_a_mean_cost_is_never_over_fewer_samples(problem):
    # The capacity of 36 cannot deliver the second sample; the rule is charged for it all the same.
    table = problem.compare(["affine", "exact"], samples=[[10, 20], [10, 30]], cheapest_at_nominal=True)
    assert table["mean_cost"].tolist() == pytest.approx([(158 + 178) / 2, math.nan], nan_ok=True)
    assert table["infeasible_share"].tolist() == [0.5, 0.5]


def test_values_at_the_worst_case(problem):
    m, result = problem.model, problem.solve("affine")
    expected = {"capacity": 36, "send[north]": 10, "send[south]": 26}
    assert result.value(at="worst").to_dict() == pytest.approx(expected)
    with pytest.raises(ro.ModelError, match="not names"):
        result.value("capacity")
    random = ro.Problem(m)
    random.uncertain(m.demand, ro.Wasserstein([[10, 20], [12, 20]], 0))
    random.adjustable(m.send)
    with pytest.raises(ro.ModelError, match="is a distribution"):
        random.solve("affine").value(m.cost, at="worst")


def test_dated_series_as_samples(problem):
    m, result = problem.model, problem.solve("affine")
    days = pd.DataFrame({"north": [10, 12], "south": [26, 20]}, index=pd.date_range("2024-01-01", periods=2))
    runs = result.evaluate({"north": days["north"], "south": days["south"]}, track=m.send)
    assert runs.index.equals(days.index)
    assert runs[["cost", "send[north]"]].to_numpy() == pytest.approx(np.array([[170, 10], [160, 12]]))
    with pytest.raises(ro.ModelError, match="different orders"):
        result.evaluate({"north": days["north"], "south": days["south"][::-1]})
    with pytest.raises(ro.ModelError, match="a column already"):
        result.evaluate(days, track={"cost": m.capacity})

    lone = ro.Problem(m)
    lone.uncertain(m.demand["south"], ro.Box(14, 26))
    lone.adjustable(m.send)
    assert lone.solve("affine").evaluate(days["south"])["cost"].to_dict() == pytest.approx(
        dict(zip(days.index, [170, 158], strict=True))
    )


def test_blocks_stand_for_their_variables():
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True, initialize=4)

    @m.Block(["east", "west"])
    def site(b, name):
        b.send = pyo.Var([1, 2])
        b.due = pyo.Constraint([1, 2], rule=lambda b, t: b.send[t] == t * len(name) * m.demand + int(name == "west"))

    m.fleet = pyo.Var()
    m.enough = pyo.Constraint(expr=m.fleet >= m.demand)
    m.site["east"].fleet = pyo.Reference(m.fleet)  # which stays first stage
    m.cost = pyo.Objective(expr=sum(m.site[:].send[:]) + m.fleet)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Box(3, 5))
    problem.adjustable(m.site)
    result = problem.solve("affine")
    assert result.objective == pytest.approx(25 * 5 + 2)
    assert "fleet" not in result.rule().index
    assert result.value(m.site["west"]).to_dict() == pytest.approx({1: 17, 2: 33})
    assert result.rule(m.site)["demand"].tolist() == pytest.approx([4, 8, 4, 8])
    sent = result.value(pyo.Reference(m.site[:].send[:])).unstack()
    assert sent.loc["east"].to_dict() == pytest.approx({1: 16, 2: 32})
    assert result.slack(pyo.Reference(m.site[:].due[:])).index[-1] == ("west", 2)
