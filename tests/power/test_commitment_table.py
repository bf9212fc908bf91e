"""What the commitment table reports: wind capacity, overgeneration, the horizon, and bounds of extended models."""

import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.spatial import HalfspaceIntersection
from small_cases import case, least_cost, random_case, two_units, unit
from typer.testing import CliRunner

from robustopt import power
from robustopt.cli.main import app
from robustopt.power.settings import Forecast

CAP_CASE = case([100] * 3, {"A": unit(0, 200, on=True)}, wind=[40, 10, 50])


def run_command(data, tmp_path, *arguments):
    (tmp_path / "case.json").write_text(json.dumps(data))
    result = CliRunner().invoke(app, ["uc", str(tmp_path / "case.json"), *arguments])
    return " ".join(result.output.split())


def enumerate_vertices(forecast, deviations, budget, total_budget):
    """Return the vertices of the capped budget set over two hours, by Qhull."""
    upper = np.minimum(1, [[np.inf] * 2, (forecast[1].max() - forecast[1]) / deviations[1]]).ravel()
    halfspaces = [[*row, -limit] for row, limit in zip(np.eye(4), upper, strict=True)]
    halfspaces += [[*-row, -1] for row in np.eye(4)]
    for signs in product([-1, 1], repeat=4):
        halfspaces.append([*signs, -total_budget])
        halfspaces += [[*(np.tile(hour, 2) * signs), -budget] for hour in np.eye(2)]
    vertices = HalfspaceIntersection(np.unique(halfspaces, axis=0), np.full(4, -0.1)).intersections
    return forecast + deviations * np.unique(vertices.round(12), axis=0).reshape(-1, 2, 2)


@pytest.mark.generated(8)
def test_capped_policies_match_enumeration(seed):
    data = random_case(200 + seed, 2, 2)
    wind = [[20, 17], [19, 22]][seed % 2]
    data["renewable_generators"]["Hill Wind"]["power_output_maximum"] = wind
    forecast = np.array([data["demand"], wind])
    budget, total_budget = [(1, 1), (2, 2), (1, 2)][seed % 3]
    points = enumerate_vertices(forecast, forecast * [[0.15], [0.4]], budget, total_budget)
    expected = {
        "static": least_cost(data, points, lambda k, t, is_wind: [1], surplus=True),
        "affine": least_cost(data, points, lambda k, t, is_wind: [1, *points[k, :, t]]),
        "exact": least_cost(data, points, lambda k, t, is_wind: np.eye(len(points))[k]),
    }
    settings = {"demand_deviation": 0.15, "wind_deviation": 0.4, "budget": budget, "total_budget": total_budget}
    study = power.unit_commitment(data, list(expected), gap=1e-7, samples=0, **settings)
    assert study.table()["objective"].fillna(math.inf).to_dict() == pytest.approx(expected, rel=1e-6)
    for result in study.results:
        assert result.plan is None or max(result.plan.worst_case[1]) <= max(wind) + 1e-9
    decomposed = power.build_problem(study.case, study.settings).solve("affine", algorithm="decomposition", gap=1e-7)
    assert (decomposed.objective if decomposed.has_solution else math.inf) == pytest.approx(expected["affine"])


@pytest.mark.parametrize(("capacities", "expected"), [({}, 50), ({"hill wind": 45}, 45), ({"*": math.inf}, 52)])
def test_samples_stop_at_capacity_from_the_untruncated_case(capacities, expected):
    truncated = power.read_case(CAP_CASE).first_hours(2).first_hours(1)
    samples = Forecast(truncated, power.Settings(capacities=capacities)).sample(5000, 0)
    assert (samples[:, 1].min(), samples[:, 1].max()) == pytest.approx((28, expected))


@pytest.mark.parametrize("policy", ["affine", "exact"])
def test_must_take_wind_is_feasible_only_with_the_cap(policy):
    """The unit's minimum of 55 MW leaves room for 45 MW of wind. Without the cap, 52 MW could arrive."""
    data = case([100], {"A": unit(55, 100, on=True, must_run=1)}, wind=[40], wind_minimum=[40])
    options = {"demand_deviation": 0, "total_budget": 1, "samples": 0}
    assert power.unit_commitment(data, policy, **options).results[0].objective == pytest.approx(100 - 28)
    assert power.unit_commitment(data, policy, capacities={"*": 60}, **options).results[0].status == "infeasible"


@pytest.mark.parametrize(
    ("capacity", "expected"), [("Hill Wind=45", "below its forecast of 50"), ("Dale=99", "'Dale', which is not")]
)
def test_invalid_capacity_is_rejected(capacity, expected, tmp_path):
    assert expected in run_command(CAP_CASE, tmp_path, "--capacity", capacity)


def test_study_from_the_first_release_stays_uncapped():
    study = power.read_study(Path(__file__).parent / "solution_version_1.json")
    assert study.forecast.capacities == {"Hill Wind": math.inf}


@pytest.mark.parametrize("allow_surplus", [False, True])
def test_overgeneration_is_reported_out_of_sample(allow_surplus):
    """Any demand below the unit's minimum of 99 MW is overgeneration. Curtailed wind is not."""
    data = case([100], {"A": unit(99, 200, on=True, must_run=1)}, wind=[30])
    study = power.unit_commitment(data, "nominal", allow_surplus=allow_surplus)
    expected = np.maximum(99 - study.forecast.sample(200, 0)[:, 0, 0], 0)
    row = study.table().loc["nominal"]
    assert row["surplus_mwh"] == 0 or allow_surplus
    assert row["overgeneration_share"] == np.mean(expected > 1e-3) > 0.2
    assert row["mean_overgeneration_mwh"] == pytest.approx(expected.mean(), abs=1e-5)
    assert row["mean_cost"] == pytest.approx(99)


def test_command_reports_horizon_capacity_and_overgeneration(tmp_path):
    output = run_command(CAP_CASE, tmp_path, "--hours", "2")
    assert "first 2 of 3 hours" in output
    assert "Hill Wind (50 MW)" in output
    assert "overgeneration" in output
    assert "first 2 of 3 hours" in run_command(CAP_CASE, tmp_path, "--hours", "2", "--sweep", "budget=1")
    assert ": 3 hours" in run_command(CAP_CASE, tmp_path, "--policy", "nominal")


def test_exact_note_excludes_a_static_policy_that_overproduces():
    """Demand can fall below the cheap unit's minimum, so only a policy that may overproduce can commit it."""
    units = {"cheap": unit(100, 200, 1), "expensive": unit(0, 200, 5)}
    study = power.unit_commitment(case([100], units), ["static", "exact"], total_budget=1, samples=0)
    assert study.table()["objective"].tolist() == pytest.approx([105, 525])
    assert "every policy" not in study.notes[0]
    assert "static dispatch may overproduce, so it can cost less" in study.notes[0]


@pytest.mark.parametrize("with_cuts", [False, True])
@pytest.mark.parametrize("extension", ["supply", "balance", "reversed balance", "new constraint"])
@pytest.mark.parametrize(("policy", "expected"), [("nominal", 100 + 2 * 20), ("affine", 100 + 2 * 26)])
def test_battery_in_the_balance_replaces_a_peaker(policy, expected, extension, with_cuts):
    units = {"base": unit(0, 100, 1, on=True), "peaker": unit(0, 50, 5, startup=[{"lag": 1, "cost": 1000}])}
    problem = power.build_problem(power.read_case(case([120], units)), power.Settings(total_budget=1))
    model = problem.model
    model.discharge = pyo.Var(bounds=(0, 30))
    if extension == "supply":
        model.supply[1].expr += model.discharge
    elif extension == "balance":
        model.balance[1] = model.supply[1] + model.discharge == model.demand[1]
    elif extension == "reversed balance":
        model.balance[1] = model.demand[1] - model.discharge == model.supply[1]
    else:
        model.balance.deactivate()
        model.battery_balance = pyo.Constraint(expr=model.supply[1] + model.discharge == model.demand[1])
    model.cost.expr += 2 * model.discharge
    problem.adjustable(model.discharge)
    if with_cuts:
        power.add_adequacy_cuts(model)
    result = problem.solve(policy)
    assert (result.objective, result.bound) == pytest.approx((expected, expected))


def test_adequacy_cuts_follow_a_deactivated_reserve_requirement():
    model = power.build_model(power.read_case(case([90], {"A": unit(0, 100, on=True)}, reserves=[50])))
    power.add_adequacy_cuts(model)
    model.spinning_reserve.deactivate()
    power.add_adequacy_cuts(model)
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(90)


@pytest.mark.parametrize("options", [{}, {"net_load": True}, {"wind_deviation": 0}, {"budget": 0}])
def test_zero_forecasts_are_valid_input(options):
    data = case([0, 50], {"A": unit(0, 100, on=True)}, wind=[0, 0])
    study = power.unit_commitment(data, ["nominal", "static", "affine", "exact"], total_budget=1, samples=3, **options)
    expected = 50 if options == {"budget": 0} else 52.5
    assert study.table()["objective"].tolist() == pytest.approx([50, expected, expected, expected])


UNKNOWN_FIELD_PATHS = [
    (),
    ("thermal_generators", "cheap"),
    ("thermal_generators", "cheap", "startup", 0),
    ("thermal_generators", "cheap", "piecewise_production", 1),
    ("renewable_generators", "Hill Wind"),
]


def add_field(data, path, name):
    record = data
    for key in path:
        record = record[key]
    record[name] = 1
    return data


@pytest.mark.parametrize("path", UNKNOWN_FIELD_PATHS)
def test_unknown_field_is_rejected_unless_ignored(path):
    expected = power.read_case(two_units())
    data = add_field(two_units(), path, "storage")
    with pytest.raises(power.CaseError, match=r"(?s)'storage' is not known.*ignore_unknown_fields"):
        power.read_case(data)
    assert power.read_case(data, ignore_unknown_fields=True) == expected
    assert power.read_case(add_field(two_units(), path, "name")) == expected


def test_command_ignores_unknown_fields_on_request(tmp_path):
    data = add_field(two_units(), (), "storage")
    assert "'storage' is not known" in run_command(data, tmp_path)
    assert "307.00" in run_command(data, tmp_path, "--ignore-unknown-fields", "--policy", "nominal")
