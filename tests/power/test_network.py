"""Unit commitment on a DC network, against hand calculations and a model written in bus angles."""

import json
import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from small_cases import case, matpower, random_case, unit
from typer.testing import CliRunner

from robustopt import power
from robustopt.cli.main import app

POLICIES = ["nominal", "static", "affine", "exact"]


@pytest.fixture
def write(tmp_path):
    def written(text, name="grid.m"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return written


TRIANGLE = matpower({1: 0, 2: 0, 3: 50}, [(1, 2, 0.1, 0), (2, 3, 0.1, 0), (1, 3, 0.1, 50)])
TWO_UNITS = case([90], {"1_cheap": unit(0, 200, 1, on=True), "2_dear": unit(0, 200, 5, on=True)})


def test_a_congested_triangle(write):
    """Line 1–3 carries 2/3 of bus 1's output and 1/3 of bus 2's. So of a demand d, the cheap unit gives 150 − d."""
    study = power.unit_commitment(TWO_UNITS, POLICIES, network=write(TRIANGLE), demand_deviation=0.1, total_budget=1)
    assert study.table()["objective"].tolist() == pytest.approx([60 + 5 * 30, *[51 + 5 * 48] * 3])
    assert study.flows("nominal")[1].tolist() == pytest.approx([10, 40, 50])
    assert study.flows("exact", {"bus 3": [96]})[1].tolist() == pytest.approx([4, 46, 50])
    days = study.forecast.sample(200, 0)[:, 0, 0]
    assert study.result("affine").simulation.cost == pytest.approx(150 - days + 5 * (2 * days - 150))


def test_the_checker_sees_an_overloaded_line(write):
    on_grid = power.read_case(TWO_UNITS).on_network(write(TRIANGLE))
    copper_plate = power.unit_commitment(TWO_UNITS, "nominal", samples=0).schedule("nominal")
    assert [str(breach) for breach in power.check_schedule(on_grid, copper_plate)] == [
        "branch 3 (1 to 3) breaks rateA by 10 in hour 1"
    ]


def test_load_that_the_network_cannot_serve_is_shed_in_the_samples(write):
    network = write(matpower({1: 0, 2: 1}, [(1, 2, 0.1, 90)]))
    study = power.unit_commitment(case([90], {"1": unit(0, 200, on=True)}), ["nominal", "affine"], network=network)
    assert study.result("affine").status == "infeasible" and "line_limit[1,1]" in study.result("affine").message
    days = study.forecast.sample(200, 0)[:, 0, 0]
    assert study.result("nominal").simulation.unserved == pytest.approx(np.maximum(0, days - 90), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_without_limits_the_network_changes_nothing(seed, write):
    data, options = random_case(100 + seed, 2, 3), {"gap": 1e-7, "samples": 0, "allow_surplus": seed == 3}
    network = write(matpower({1: 10, 2: 30, 3: 25}, [(1, 2, 0.1, 1e4), (2, 3, 0.2, 0), (1, 3, 0.1, 1e4)]))
    buses = {"backup": 1, "unit 0": 2, "unit 1": 3, "Hill Wind": 2}
    on_grid = power.unit_commitment(data, POLICIES, network=network, buses=buses, **options).table()
    expected = power.unit_commitment(data, POLICIES, **options).table()
    assert on_grid["objective"].tolist() == pytest.approx(expected["objective"].tolist(), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_one_hour_against_a_model_in_angles(seed, write):
    """Four buses, with a tap, a phase shifter, a parallel line and one out of service. The budget leaves a box."""
    rng = np.random.default_rng(seed)
    loads, prices = np.array([0, 30, 40, 30.0]), rng.uniform(1, 9, 4)
    ends = np.array([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (0, 2), (1, 3)])
    x, limits, taps = rng.uniform(0.05, 0.3, 7), rng.uniform(8, 30, 7), np.array([1, 1.1, 1, 1, 1, 1, 1])
    shifts, status = np.array([0, 0, 1.0, 0, 0, 0, 0]), np.array([1, 1, 1, 1, 1, 1, 0])
    network = write(
        matpower(dict(enumerate(loads, 1)), zip(*(ends + 1).T, x, limits, taps, shifts, status, strict=True))
    )
    data = case([100], {f"{bus}": unit(0, 80, price, on=True) for bus, price in enumerate(prices, 1)})

    incidence = np.eye(4)[ends[:, 0]] - np.eye(4)[ends[:, 1]]
    by_angle = (100 * status / (x * taps))[:, None] * incidence
    forced = 100 * status / (x * taps) * np.radians(shifts)

    def dispatch(demand):
        flows = np.hstack([np.zeros((7, 4)), by_angle])
        balance = np.eye(4, 8) - incidence.T @ flows
        rows, sides = np.vstack([flows, -flows]), np.r_[limits + forced, limits - forced]
        bounds = [(0, 80)] * 4 + [(None, None)] * 4
        return linprog(np.r_[prices, [0] * 4], rows, sides, balance, demand - incidence.T @ forced, bounds).fun

    study = power.unit_commitment(data, POLICIES, network=network, demand_deviation=0.2, total_budget=1, gap=1e-7)
    cost = study.table()["objective"]
    corners = [loads * (1 + 0.2 * np.array([0, *z])) for z in product([-1, 1], repeat=3)]
    assert cost["nominal"] == pytest.approx(dispatch(loads))
    assert cost["exact"] == pytest.approx(max(map(dispatch, corners)), rel=1e-6)
    assert cost["exact"] <= cost["affine"] * (1 + 1e-6)
    for corner in corners:
        assert study.check("affine", corner[1:, None]) == study.check("static", corner[1:, None]) == []
    problem = power.build_problem(study.case, study.settings)
    assert problem.solve("affine", algorithm="decomposition").objective == pytest.approx(cost["affine"], rel=1e-5)


def test_the_command_writes_flows_and_a_solution_that_opens(write, tmp_path):
    data = case([90], {"cheap": unit(0, 200, 1, on=True), "2_dear": unit(0, 200, 5, on=True)})
    files = (
        write(json.dumps(data), "case.json"),
        "--network",
        write(TRIANGLE),
        "--buses",
        write('{"cheap": 1}', "b.json"),
    )
    options = "--policy", "static", "--policy", "exact", "--out", tmp_path / "out"
    assert "3 buses and 3 lines" in CliRunner().invoke(app, list(map(str, ["uc", *files, *options]))).stdout
    flows = pd.read_csv(tmp_path / "out" / "flows.csv")
    assert flows.query("branch == 3")["worst_case_flow_mw"].tolist() == pytest.approx([50, 50])
    study = power.read_study(tmp_path / "out")
    assert study.check("static", "worst") == study.check("exact", {"bus 3": [91]}) == []
    assert study.schedule("static").delivered == {"3": [pytest.approx(92.25)]}

    plain = power.unit_commitment(files[0], "nominal", samples=0)
    plain.save(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out" / "flows.csv").empty
    (tmp_path / "out" / "flows.csv").write_text("a file of the user's")
    plain.save(tmp_path / "out")
    assert (tmp_path / "out" / "flows.csv").read_text() == "a file of the user's"


@pytest.mark.parametrize(
    "saved",
    [
        TRIANGLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRIANGLE.replace("\n", "\r").encode(),
        ("% Réseau, mpc.bus = [1 2 3];\n" + TRIANGLE).encode("latin-1"),
        TRIANGLE.replace("\n\t", "\n\n").replace("\t", ", "),
        TRIANGLE.replace(";\n\t", "; "),
        "%{\nmpc.bus = [1 1 5; 2 1 5; 3 1 5];\n%}\n" + TRIANGLE,
        TRIANGLE.replace(";", "").replace("\t230", " ... more\n230"),
        TRIANGLE.replace("];", "]").replace("0.9;", "0.9 % a bus"),
    ],
)
def test_a_file_as_people_save_it(saved, write):
    assert power.read_network(write(saved, "SAVED.M")) == power.read_network(write(TRIANGLE))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no `mpc.baseMVA`"),
        (TRIANGLE.replace("mpc.branch", "mpc.lines"), "no `mpc.branch`"),
        (TRIANGLE.replace("\t50\t0\t0\t0\t1\t1", "\tfifty\t0\t0\t0\t1\t1"), "row 3 of the bus table has 'fifty'"),
        (TRIANGLE.replace("\t2\t3\t0.01", "\t2\t3"), "row 2 of the branch table has 12 values"),
        (TRIANGLE + "mpc.branch(3, 6) = 10;", "MATLAB code"),
        (TRIANGLE + "disp('50% more'); mpc.bus(3, 3) = 75;", "MATLAB code"),
        (TRIANGLE + "mpc.bus = [mpc.bus; 4 1 5];", "MATLAB code"),
        (TRIANGLE + "mpc = scale_load(2, mpc);", "MATLAB code"),
        (TRIANGLE.replace("];", "] * 2;", 1), "MATLAB code"),
        (TRIANGLE + "mpc.dcline = [1 3 1 10 10];", "DC lines"),
        (TRIANGLE.replace("\t2\t1\t0", "\t1\t1\t0"), "row 2 of the bus table has the number 1"),
        (matpower({1: 0, 2: 1}, [(1, 2, 0, 5)]), "row 1 of the branch table has no reactance"),
        (matpower({1: 0, 2: 1}, [(1, 7, 0.1, 5)]), "bus 7, which is not in the bus table"),
        (matpower({1: 0, 2: 1, 3: 1}, [(1, 2, 0.1, 5), (2, 3, 0.1, 5, 0, 0, 0)]), "bus 3 is cut off"),
        (matpower({1: 0, 2: 0}, [(1, 2, 0.1, 5)]), "no load"),
        (matpower({1: 0, 3: 1}, [(1, 3, 0.1, 5)]), "'2_dear' is at bus 2"),
        (matpower({1: 0, 2: 1}, [(1, 2, math.inf, 5)]), "finite"),
    ],
)
def test_a_bad_network_is_named(text, complaint, write):
    with pytest.raises(power.CaseError, match=complaint):
        power.read_case(TWO_UNITS).on_network(write(text))


@pytest.mark.parametrize(
    ("buses", "complaint"),
    [({}, "'coal' has no bus"), ({"Coal": 1}, "'Coal'"), ({"coal": "x"}, "coal"), ([1], "object")],
)
def test_a_bad_mapping_is_named(buses, complaint, write):
    with pytest.raises(power.CaseError, match=complaint):
        power.read_case(case([5], {"coal": unit(0, 9)})).on_network(write(TRIANGLE), buses)
