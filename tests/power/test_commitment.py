"""Unit commitment against hand calculations, papers, Egret and enumeration."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from small_cases import case, corners, least_cost, random_case, two_units, unit

import robustopt as ro
from robustopt import power
from robustopt.experiments.papers.power_systems import ten_units
from robustopt.power import plots


def solved(data, policy, **options):
    return power.unit_commitment(data, policy, **{"gap": 1e-7, "samples": 0, **options})


def cost(data, policy, **options):
    result = solved(data, policy, **options).result(policy)
    return math.inf if result.status == "infeasible" else result.objective


@pytest.mark.parametrize(("down", "expected"), [(1, 150), (2, 350), (4, 550)])
def test_minimum_down_time_at_the_end_of_the_horizon(down, expected):
    units = {"A": unit(10, 100, 1, on=True, time_down_minimum=down), "B": unit(0, 100, 5)}
    assert cost(case([50, 0, 50, 50], units), "nominal") == pytest.approx(expected)


@pytest.mark.generated(40)
def test_nominal_against_enumeration(seed):
    data = random_case(seed, 2, 5)
    forecast = np.array([[data["demand"], data["renewable_generators"]["Hill Wind"]["power_output_maximum"]]])
    expected = least_cost(data, forecast, lambda k, t, is_wind: [1])
    study = solved(data, "nominal")
    if math.isinf(expected):
        assert study.result("nominal").status == "infeasible"
    else:
        assert study.result("nominal").objective == pytest.approx(expected, rel=1e-6)
        assert power.schedule_cost(study.case, study.schedule("nominal")) == pytest.approx(expected, rel=1e-6)


@pytest.mark.generated(24)
def test_robust_policies_against_enumeration(seed):
    data, (budget, total) = random_case(100 + seed, 2, 3), [(1, 1), (2, 2), (1, 3)][seed % 3]
    option = [{}, {"memory": 1}, {"net_load": True}, {"allow_surplus": True}][seed % 4]
    forecast = np.array([data["demand"], data["renewable_generators"]["Hill Wind"]["power_output_maximum"]])
    points = forecast * (1 + np.array([[0.15], [0.4]]) * corners(3, budget, total))
    settings = {"demand_deviation": 0.15, "wind_deviation": 0.4, "budget": budget, "total_budget": total, **option}
    settings["capacities"] = {"Hill Wind": 40}  # never reached, so the corners include every vertex

    def sees(k, t, is_wind):
        if "net_load" in option and not is_wind:
            return [1, points[k, 0, t] - points[k, 1, t]]
        return [1, *points[k, :, max(0, t - option.get("memory", 0)) : t + 1].ravel()]

    static = least_cost(data, points, lambda k, t, is_wind: [1], surplus=True)
    affine = least_cost(data, points, sees, surplus="allow_surplus" in option)
    assert cost(data, "static", **settings) == pytest.approx(static, rel=1e-6)
    study = solved(data, "affine", **settings)
    result = power.build_problem(study.case, study.settings).solve("affine", algorithm="decomposition", gap=1e-7)
    if math.isinf(affine):
        assert study.result("affine").status == result.status == "infeasible"
        return
    assert [study.result("affine").objective, result.objective] == pytest.approx([affine] * 2, rel=1e-6)
    for point in points:
        assert study.check("affine", point) == []
        assert power.schedule_cost(study.case, study.schedule("affine", point)) <= affine * (1 + 1e-6)


@pytest.mark.generated(9)
def test_exact_against_enumeration(seed):
    data, (budget, total) = random_case(100 + seed, 2, 3), [(1, 1), (2, 2), (1, 2)][seed % 3]
    forecast = np.array([data["demand"], data["renewable_generators"]["Hill Wind"]["power_output_maximum"]])
    z = corners(3, budget, total)
    points = forecast * (1 + np.array([[0.15], [0.4]]) * z[np.abs(z).sum(axis=(1, 2)) == total])
    expected = least_cost(data, points, lambda k, t, is_wind: np.eye(len(points))[k])
    study = solved(data, "exact", demand_deviation=0.15, wind_deviation=0.4, budget=budget, total_budget=total)
    if math.isinf(expected):
        assert study.result("exact").status == "infeasible"
        return
    assert study.result("exact").objective == pytest.approx(expected, rel=1e-6)
    assert power.schedule_cost(study.case, study.schedule("exact", "worst")) == pytest.approx(expected, rel=1e-6)
    assert study.check("exact", points[seed % len(points)]) == []
    assert max(study.result("exact").plan.worst_case[1]) <= forecast[1].max()
    assert "whole horizon" in study.notes[0]


def test_a_sweep_by_hand():
    """One unit at 2 a MWh, and a demand of 100 ± 10 in each of three hours."""
    data = case([100] * 3, {"A": unit(0, 200, 2, on=True)})
    table = power.budget_sweep(data, [math.inf, 0, 1.5], ["static", "exact"], demand_deviation=0.1, gap=1e-9)
    prices = table["price_of_robustness"].unstack()
    assert prices.index.tolist() == [0, 1.5, math.inf]
    assert prices["exact"].tolist() == pytest.approx([0, 0.05, 0.1])
    assert prices["static"].tolist() == pytest.approx([0, 0.1, 0.1])
    lines = plots.cost_of_robustness(table).axes[0].lines
    assert lines[1].get_label() == "exact" and list(lines[1].get_ydata()) == pytest.approx([0, 0.05, 0.1])


def test_a_sweep_reads_its_case_once_and_keeps_its_hours(monkeypatch):
    reads = []
    monkeypatch.setattr("robustopt.power.run.read_case", lambda data: reads.append(data) or power.read_case(data))
    data = case([100] * 30, {"A": unit(0, 200, 2, on=True)})
    table = power.budget_sweep(data, [0, 1], "exact", hours=26, demand_deviation=0.1, gap=1e-9)
    assert table["objective"].tolist() == pytest.approx([5200, 5200, 5220]) and len(reads) == 1


def quadratic(low, high, constant, linear, square, **fields):
    return unit(low, high, quadratic_production={"constant": constant, "linear": linear, "quadratic": square}, **fields)


def wood_wollenberg(demand):
    rows = [(150, 600, 561, 7.92, 0.001562), (100, 400, 310, 7.85, 0.00194), (50, 200, 78, 7.97, 0.00482)]
    return case([demand], {f"G{i}": quadratic(*row, on=True, must_run=1) for i, row in enumerate(rows, 1)})


def test_wood_wollenberg_dispatch():
    study = solved(wood_wollenberg(850), "nominal")
    assert study.result("nominal").objective == pytest.approx(8194.356, abs=1e-3)
    assert np.ravel(list(study.schedule("nominal").output.values())) == pytest.approx([393.2, 334.6, 122.2], abs=0.05)


def test_chords_keep_the_true_cost_between_bound_and_objective():
    """The worst demand is 850 MW, and in one hour an affine rule can be optimal there."""
    study = solved(wood_wollenberg(850 / 1.05), "affine", gap=1e-3, total_budget=1)
    result = study.result("affine")
    assert result.bound <= 8194.356 <= result.objective
    assert result.gap <= 1e-3
    assert "chords" in study.notes[0]


@pytest.mark.parametrize(("counts_down_time", "expected"), [(True, 563_937.69), (False, 565_827.69)])
def test_kazarlis(counts_down_time, expected):
    assert cost(ten_units(counts_down_time), "nominal") == pytest.approx(expected, abs=0.06)


def test_the_bundled_day_agrees_with_egret():
    """Egret proves [2,060,994, 2,061,920] at the forecast, and [2,271,707, 2,272,099] at the worst scenario."""
    study = power.unit_commitment(policies=["nominal", "affine"], total_budget=math.inf, samples=0)
    nominal, affine = study.results
    assert nominal.bound <= 2_061_920 and nominal.objective >= 2_060_994 and nominal.gap <= 0.005
    assert 2_271_707 <= affine.objective <= 2_272_099 / 0.995 and affine.gap <= 0.005
    for z in np.random.default_rng(0).uniform(-0.4, 0.4, (3, 5, 24)):
        point = np.minimum(study.forecast.values + z * study.forecast.deviations, study.forecast.upper_limits)
        assert study.check("affine", point) == []


def test_the_plain_model_solves_in_pyomo():
    model = power.build_model(power.read_case(two_units()))
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(40 + (60 + 5 * 30) + 50 + 7)


def test_the_table_by_hand():
    """Net load peaks at 45.5, 98 and 59.5 MW. Static must cover all three; affine pays for one hour's rise."""
    study = power.unit_commitment(two_units(), total_budget=math.inf, gap=1e-9, samples=50)
    table = study.table()
    robust = 45.5 + (60 + 5 * 38) + 59.5 + 7
    assert table["objective"].tolist() == pytest.approx([307, robust, robust])
    assert table["price_of_robustness"].tolist() == pytest.approx([0, robust / 307 - 1, robust / 307 - 1])
    assert table["surplus_mwh"].tolist() == pytest.approx([0, 0.05 * 220, 0])
    assert table.loc[["static", "affine"], "unserved_share"].tolist() == [0, 0]

    days = study.forecast.sample(50, 0)
    net = days[:, 0] - days[:, 1]
    expected = np.minimum(net, 60).sum(axis=1) + 5 * np.maximum(net - 60, 0).sum(axis=1) + 7
    assert study.result("affine").simulation.cost == pytest.approx(expected)


def test_unserved_load_is_counted_on_the_same_samples():
    units = {"full": unit(0, 100, 1, on=True), "spare": unit(1, 50, 5)}
    study = power.unit_commitment(case([100], units), total_budget=1, samples=300, seed=3)
    shortfall = np.maximum(study.forecast.sample(300, 3)[:, 0, 0] - 100, 0)
    assert study.result("nominal").simulation.unserved == pytest.approx(shortfall, abs=1e-5)
    assert study.table()["unserved_share"].tolist() == [np.mean(shortfall > 1e-3), 0, 0]


def test_renewables_are_chosen_by_name():
    data = two_units()
    data["renewable_generators"]["Roof_PV"] = {"power_output_minimum": [0] * 3, "power_output_maximum": [0, 10, 0]}
    settings = {"demand_deviation": 0, "wind_deviation": 0.5, "total_budget": math.inf}
    assert solved(data, "affine", **settings).uncertain_units == ["Hill Wind"]
    assert cost(data, "affine", renewables=["*pv"], **settings) == pytest.approx(40 + 60 + 5 * 25 + 50 + 7)
    assert cost(data, "affine", renewables=[], **settings) == pytest.approx(40 + 60 + 5 * 20 + 50 + 7)
    with pytest.raises(power.CaseError, match="No renewable matches 'hydro'"):
        solved(data, "affine", renewables=["hydro"])


def test_wind_that_must_be_taken_follows_its_availability():
    data = case([50], {"A": unit(0, 100, 1, on=True)}, wind=[20], wind_minimum=[20])
    study = solved(data, "affine", demand_deviation=0, total_budget=1, capacities={"Hill Wind": 30})
    assert study.result("affine").objective == pytest.approx(50 - 14)
    assert study.schedule("affine", {"Hill Wind": [26]}).renewable["Hill Wind"] == pytest.approx([26])
    assert "Hill Wind" in study.notes[0]


def test_an_infeasible_case_names_the_hour():
    result = solved(case([50, 99], {"A": unit(0, 100, on=True)}), "affine").result("affine")
    assert result.status == "infeasible" and result.objective is None
    assert "demand[2] = 103.95" in result.message


def test_no_time_gives_no_solution_and_says_so():
    study = solved(two_units(), "affine", time_limit=0)
    assert study.result("affine").status == "time_limit"
    with pytest.raises(ro.NoSolutionError, match="time limit"):
        study.schedule("affine")
