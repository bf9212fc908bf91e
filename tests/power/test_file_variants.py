"""CSV and MATPOWER files as people save them read like clean ones, or raise an error that names the cause."""

import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from flow_cases import SMALL, case_text
from small_cases import case, matpower, unit

from robustopt import ModelError, opf, power
from robustopt.cli.opf_errors import read_errors

TIMES = pd.date_range("2020-03-01", periods=48, freq="h")
WIND = pd.DataFrame({"Hill Wind": 100.5 + 7 * np.arange(48) % 31})
DATES = TIMES.strftime("%Y-%m-%d")
ERRORS = pd.DataFrame({"1": [1.25, -2.5, 0.75, 4.0], "3": [-0.5, 3.25, 1.5, -6.0]})


def load_history(text, tmp_path):
    (tmp_path / "history.csv").write_text(text)
    return power.read_history(tmp_path / "history.csv", tmp_path / "history.csv")


@pytest.fixture
def load_errors(read, tmp_path):
    def load(text):
        (tmp_path / "errors.csv").write_text(text)
        return read_errors(read(SMALL), tmp_path / "errors.csv", {})

    return load


@pytest.mark.parametrize(
    "text",
    [
        WIND.set_index(TIMES).to_csv(),
        WIND.assign(Time=TIMES).to_csv(),
        WIND.assign(Time=TIMES).rename_axis("Unnamed: 0").to_csv(),
        WIND.assign(Date=DATES, Hour=TIMES.hour).to_csv(index=False),
        WIND.assign(Date=DATES, Hour=TIMES.hour + 1).to_csv(),
        WIND.assign(Date=DATES, Period=TIMES.hour + 1).to_csv(index=False),
        WIND.assign(Date=DATES, Time=TIMES.strftime("%H:%M:%S")).to_csv(index=False),
        WIND.assign(Date=DATES, Hour=[f"{hour}:00" for hour in TIMES.hour]).to_csv(index=False),
        WIND.assign(Date=DATES, Time=TIMES).to_csv(index=False),
        WIND.assign(Time=TIMES, Region="Zone 1", Remark=["checked, twice", None] * 24).to_csv(index=False),
    ],
    ids=lambda text: " ".join(text.splitlines()[:2]),
)
def test_history_layout_reads_like_the_clean_file(text, tmp_path):
    history = load_history(text, tmp_path)
    assert history.units == ["Hill Wind"]
    assert history.days.equals(TIMES[::24])
    assert history.actuals.ravel().tolist() == WIND["Hill Wind"].tolist()
    assert history.text_columns == (["Region", "Remark"] if "Region" in text else [])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (WIND.assign(Date=DATES, Hour=[*range(24), *range(1, 25)]), "line 49: the time is 2020-03-02 24"),
        (WIND.assign(Date=TIMES.strftime("%d/%m/%Y"), Hour=TIMES.hour), "line 2: the time is 01/03/2020 0"),
        (WIND.assign(Time=TIMES).replace({100.5: 9999}), "line 2: Hill Wind is 9999"),
        (WIND.assign(Time=TIMES).replace({107.5: 32767}), "line 3: Hill Wind is 32767"),
        (WIND.assign(Time=TIMES).replace({107.5: "offline"}), "line 3: Hill Wind is 'offline'"),
        (WIND.assign(Time=TIMES, **{"": 1.5}).iloc[:, ::-1], "a column without a name"),
    ],
)
def test_ambiguous_history_is_rejected(table, expected, tmp_path):
    with pytest.raises(power.CaseError, match=expected):
        load_history(table.to_csv(index=False), tmp_path)


def test_history_of_a_large_region_may_reach_9999(tmp_path):
    table = (60 * WIND).replace({6030: 9999}).assign(Time=TIMES)
    assert load_history(table.to_csv(index=False), tmp_path).peaks.tolist() == [9999]


@pytest.mark.parametrize(
    "text",
    [
        ERRORS.to_csv(),
        ERRORS.set_index(TIMES[:4]).to_csv(),
        ERRORS.assign(Date=DATES[:4], Hour=range(4)).to_csv(index=False),
        ERRORS.assign(Date=DATES[:4], Time="13:00").to_csv(index=False),
        ERRORS.assign(Remark=["total outage", None, "ok", None]).to_csv(index=False),
    ],
)
def test_errors_layout_reads_like_the_clean_file(text, load_errors):
    assert load_errors(text).to_dict("list") == {1: ERRORS["1"].tolist(), 3: ERRORS["3"].tolist()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ERRORS.to_csv(index=False) + "3.5,-1.75", "line 6 is the sum"),
        (ERRORS.to_csv() + "4,3.5,-1.75", "line 6 is the sum"),
        ("1,3\n6.9,0.1\n1.2,0.1\n2.3,0.3\n3.3,-0.3", "line 2 is the sum"),
        (ERRORS.to_csv() + "Total,3.5,-1.75", "line 6: the time is 'Total'"),
        ("Time,1\n13:00,2.5\n14:00,3\nTotal 2020,5.5", "line 4: the time is 'Total 2020'"),
        ("Time,1\n13:00,2.5\n14:00,3\nSumme 2020,5.5", "line 4: the time is 'Summe 2020'"),
        ("Farm,1\nHill,2.5\nHill,3\nMean,2.75", "line 4: Farm is 'Mean'"),
        ("1,3\n0.5,1\n2,-9999\n1,1", "line 3: 3 is -9999"),
        ("1,3\n0.5,1\n2000,1\n1,1", "line 3: 1 is 2000"),
        (",3\n0.5,1\n-2,1", "a column without a name"),
    ],
)
def test_errors_with_totals_or_codes_are_rejected(text, expected, load_errors):
    with pytest.raises(ModelError, match=expected):
        load_errors(text)


CONVERSION = """
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
    VA, BASE_KV] = idx_bus;
[F_BUS, T_BUS, BR_R, BR_X] = idx_brch;
base_impedance = (mpc.bus(1, BASE_KV) * 1e3)^2 / (mpc.baseMVA * 1e6);  % in ohms
mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / base_impedance;
mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) ./ 1e3;
power_factor = 0.8;
mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(power_factor));
mpc.bus(:, PD) = mpc.bus(:, PD) * power_factor;
"""


def test_unit_conversions_are_applied_in_order(read):
    system = read(SMALL + CONVERSION)
    assert system.branches[["r", "x"]].iloc[0].tolist() == pytest.approx([0.01 / 529, 0.1 / 529])
    assert system.buses.loc[3, ["Pd", "Qd"]].tolist() == pytest.approx([0.12, 0.09])


def test_constant_expressions_are_evaluated(read):
    system = read(SMALL.replace("baseMVA = 100", "baseMVA = 50/3").replace("\t230", "\t12/sqrt(3)"))
    assert (system.base, system.buses["kV"][1]) == pytest.approx((50 / 3, 12 / math.sqrt(3)))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("define_constants; mpc.bus(:, PD) = -2^2 + mpc.bus(:, PD);", 146),
        ("flag = 0;\nif flag\n k = find(x); mpc.bus(k, 3) = 1;\nend\nmpc.bus(:, 3) = 2 * mpc.bus(:, 3);", 300),
        ("flag = 1;\nif flag, mpc.bus(:, 3) = 7; end", 7),
        ("old = mpc.bus; mpc.bus(:, 3) = 1; mpc.bus_name = {'a; b'; 'c]'};", 1),
    ],
)
def test_supported_statements(code, expected, read):
    assert read(f"{SMALL}\n{code}").buses["Pd"][3] == expected


@pytest.mark.parametrize(
    "code",
    [
        "k = 2; k = input('factor'); mpc.bus(:, 3) = k * mpc.bus(:, 3);",
        "k = 2; k(1) = 3; mpc.bus(:, 3) = k;",
        "k = 2; k += 1; mpc.bus(:, 3) = k;",
        "for k = 1:3\n mpc.bus(:, 3) = 2 * mpc.bus(:, 3);\nend",
        "k = 1; for k = 1:3\nend\nmpc.bus(:, 3) = k;",
        "if nargin > 0\n mpc.bus(:, 3) = 1;\nend",
        "if (nargin > 0) mpc.bus(:, 3) = 1; end",
        "if 0\nelse\n mpc.bus(:, 3) = 1;\nend",
        "if nargin\n return\nend\nmpc.bus(:, 3) = 1;",
        "mpc.bus(:, 3) = mpc.bus(:, 3) * mpc.bus(:, 4);",
        "mpc.bus(:, 3) = 2^3^2;",
        "mpc.bus(:, 3) = 1 / 0;",
        "mpc.bus(:, 0) = 1;",
        "mpc.bus(:, 3) = [];",
        "[mpc, ok] = scale(mpc);",
        "eval('mpc.bus(3, 3) = 1');",
    ],
)
def test_unsupported_statement_is_rejected(code, read):
    with pytest.raises(power.CaseError, match="MATLAB code that is not supported"):
        read(f"{SMALL}\n{code}")


def test_truncated_file_is_rejected(read):
    with pytest.raises(power.CaseError, match=r"never closed.*mpc\.gencost"):
        read(SMALL.removesuffix("];"))


def test_piecewise_cost_accepts_rounding_but_not_concavity(read):
    def build_text(middle_cost):
        return case_text({1: 0, 2: 45}, [(1, 2, 0.1, 0)], [(1, 90, -4, 0, 0, 30, middle_cost, 60, 666.66667, 90, 1000)])

    assert opf.dc_opf(read(build_text(333.33334))).objective == pytest.approx(500, rel=1e-7)
    with pytest.raises(power.CaseError, match="row 1 of the gencost table is not convex"):
        read(build_text(333.4))


def format_dc_line(start=1, end=3, status=1, limit=15, loss0=0, loss1=0):
    return f"\nmpc.dcline = [{start} {end} {status} 0 0 0 0 1 1 {-limit} {limit} -50 50 -50 50 {loss0} {loss1}];"


@pytest.mark.parametrize(
    ("dc_line", "transfers", "expected"),
    [
        # With p MW arriving by the DC line, the branch limit lets bus 1 send 90 + p over AC. Bus 2 makes 60 - 2p.
        (format_dc_line(limit=15), [15], 10 * 120 + 30 * 30),
        (format_dc_line(3, 1), [-15], 10 * 120 + 30 * 30),
        (format_dc_line(loss0=2, loss1=0.2), [15], 10 * 115 + 30 * 40),
        (format_dc_line(status=0), [], 2700),
    ],
)
def test_dc_line_relieves_congestion(dc_line, transfers, expected, read):
    system = read(SMALL + dc_line)
    flow = opf.dc_opf(system)
    assert flow.objective == pytest.approx(expected)
    assert flow.dc_lines["mw"].tolist() == pytest.approx(transfers)
    assert flow.branches["mw"][3] == pytest.approx(80)
    assert opf.chance_opf(system, {3: 0}, [0]).objective == pytest.approx(expected)
    model = opf.dc_model(system)
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(expected)


def test_dc_line_joins_islands_in_dc_and_ac_flows(read):
    """No branch carries power, so the AC flow has only the DC line's losses: 0.9 P - 1 = 44."""
    text = case_text({1: 0, 2: 0, 3: 44, 4: 0}, [(1, 2, 0.1, 0), (3, 4, 0.1, 0)], [(1, 200, 2, 10, 0)])
    system = read(text + format_dc_line(limit=80, loss0=1, loss1=0.1))
    for flow in (opf.dc_opf(system), opf.ac_opf(system)):
        assert flow.objective == pytest.approx(500)
        assert flow.dc_lines.loc[1, ["mw", "loss_mw"]].tolist() == pytest.approx([50, 6])
        assert flow.buses["price"][3] == pytest.approx(10 / 0.9)


def test_dc_line_in_unit_commitment(tmp_path):
    """The cheap unit reaches the load through 40 MW of AC line and 15 MW of DC line."""
    data = case([90], {"1_cheap": unit(0, 200, 1, on=True), "2_expensive": unit(0, 200, 5, on=True)})
    network = tmp_path / "grid.m"
    network.write_text(matpower({1: 0, 2: 1}, [(1, 2, 0.1, 40)]) + format_dc_line(1, 2))
    policies = ["nominal", "static", "affine", "exact"]
    study = power.unit_commitment(data, policies, network=network, demand_deviation=0.1, total_budget=1, samples=5)
    assert study.table()["objective"].tolist() == pytest.approx([55 + 5 * 35, *[55 + 5 * 44] * 3])
    assert study.flows("nominal")[1].tolist() == pytest.approx([40])
    assert power.Study.model_validate_json(study.model_dump_json()) == study
    overloaded = study.schedule("nominal").model_copy(update={"dc_flow": {"1": [20]}})
    assert [str(breach) for breach in power.check_schedule(study.case, overloaded)] == [
        "DC line 1 (1 to 2) breaks PMAX by 5 in hour 1"
    ]


def test_unmodeled_dc_line_features_are_rejected(read, tmp_path):
    with pytest.raises(power.CaseError, match="dclinecost"):
        read(SMALL + format_dc_line() + "mpc.dclinecost = [2 0 0 2 7 0];")
    (tmp_path / "lossy.m").write_text(SMALL + format_dc_line(loss1=0.01))
    with pytest.raises(power.CaseError, match="row 1 of the dcline table is a DC line with losses"):
        power.read_network(tmp_path / "lossy.m")
