"""Commitments from past forecast errors: the files, a case small enough to solve by hand, and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from small_cases import case, matpower, unit
from typer.testing import CliRunner

import robustopt as ro
from robustopt import power
from robustopt.cli.main import app
from robustopt.power.data_driven import representatives

DAYS = pd.date_range("2021-02-20", periods=40)
ERRORS = np.random.default_rng(0).choice([-45.0, -12, -5, 0, 8, 70], len(DAYS), p=[0.15, 0.2, 0.2, 0.2, 0.15, 0.1])


def table(values, periods):
    """In the layout of RTS-GMLC, with one value a day."""
    days = DAYS.repeat(periods)
    calendar = {
        "Year": days.year,
        "Month": days.month,
        "Day": days.day,
        "Period": np.tile(np.arange(periods) + 1, len(DAYS)),
    }
    return pd.DataFrame({**calendar, "Hill Wind": np.repeat(values, periods)})


@pytest.fixture
def files(tmp_path):
    table(np.full(len(DAYS), 50.0), 24).to_csv(tmp_path / "forecasts.csv", index=False)
    actuals = table(50 + ERRORS, 48)
    actuals["Hill Wind"] += np.tile([-1, 1], len(actuals) // 2)
    actuals.to_csv(tmp_path / "actuals.csv", index=False)
    return tmp_path / "forecasts.csv", tmp_path / "actuals.csv"


def one_hour():
    """The base unit covers the forecast with 10 MW to spare. The peaker costs 400 to start."""
    units = {"base": unit(0, 80, 1, on=True, must_run=1), "=peaker": unit(0, 50, 5, startup=[{"lag": 1, "cost": 400}])}
    return case([100], units, wind=[30])


def cost_by_hand(wind, peaker):
    missing = np.maximum(20 - wind, 0)
    return np.clip(100 - wind, 0, 80) + 400 * peaker + missing * (5 if peaker else 100)


def test_each_policy_commits_and_costs_what_it_should(files):
    history = power.read_history(*files)
    options = {"shedding_price": 100, "capacities": {"hill wind": 60}, "radii": [0.1], "coverages": [0.95], "gap": 1e-9}
    found = power.compare_on_history(one_hour(), history, **options)
    assert sorted([*found.training_days, *found.held_out_days]) == list(DAYS) and len(found.held_out_days) == 20
    wind = pd.Series(np.clip(30 + ERRORS, 0, 60), DAYS)
    training, results = wind[found.training_days], found.table()
    seen = {
        "nominal": np.array([30]),
        "sample-average": training,
        "wasserstein": np.maximum(training - 6, 0),
        "budget": np.zeros(1),
    }
    for one in found.commitments:
        objectives = [cost_by_hand(seen[one.policy], peaker).mean() for peaker in (0, 1)]
        peaker = int(np.argmin(objectives))
        assert (one.status, one.on.loc["=peaker", 1], one.objective) == (
            "optimal",
            peaker,
            pytest.approx(min(objectives)),
        )
        assert one.days["cost"].to_numpy() == pytest.approx(cost_by_hand(wind[found.held_out_days], peaker))
        assert results["training_cost"][one.policy] == pytest.approx(cost_by_hand(training, peaker).mean())
    assert results["unserved_share"]["nominal"] == (wind[found.held_out_days] < 20).mean() > 0
    assert results["over_best"].min() == 0 == results["unserved_share"]["budget"]


def test_held_out_days_have_no_part_in_any_commitment(files):
    def solved():
        return power.compare_on_history(
            one_hour(), power.read_history(*files), shedding_price=100, capacities={"Hill Wind": 60}
        )

    before = solved()
    table(50 + np.where(DAYS.isin(before.held_out_days), -50, ERRORS), 24).to_csv(files[1], index=False)
    after, own = solved(), ["setting", "objective", "training_cost"]
    pd.testing.assert_frame_equal(before.table()[own], after.table()[own])
    assert (after.table()["mean_cost"] > before.table()["mean_cost"]).all()


def test_reserves_give_way_before_load(files):
    data = one_hour() | {"reserves": [8]}
    del data["thermal_generators"]["=peaker"]
    found = power.compare_on_history(data, power.read_history(*files), "nominal")
    days, wind = found.commitments[0].days, np.maximum(30 + ERRORS, 0)[DAYS.isin(found.held_out_days)]
    assert days["unserved_mwh"].to_numpy() == pytest.approx(np.maximum(20 - wind, 0))
    assert days["reserve_short_mwh"].to_numpy() == pytest.approx(np.clip(28 - wind, 0, 8))


def test_on_a_network_load_behind_a_full_line_is_shed(files, tmp_path):
    (tmp_path / "grid.m").write_text(matpower({1: 0, 2: 1}, [(1, 2, 0.1, 75)]))
    buses = {"base": 1, "=peaker": 1, "Hill Wind": 2}
    found = power.compare_on_history(one_hour(), power.read_history(*files), network=tmp_path / "grid.m", buses=buses)
    wind = np.maximum(30 + ERRORS, 0)[DAYS.isin(found.held_out_days)]
    for one in found.commitments:
        assert one.status == "optimal" and one.days["unserved_mwh"].to_numpy() == pytest.approx(
            np.maximum(25 - wind, 0)
        )


def test_scenarios_stand_for_the_days_nearest_to_them():
    chosen, weights = representatives(np.array([[0.0], [1], [2], [50], [51], [1]]), 2)
    assert (chosen.tolist(), weights.tolist()) == ([1, 3], pytest.approx([4 / 6, 2 / 6]))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "\ufeffWind output, in MW\n\n" + text.upper().replace(",", "\t") + "\n\t\t\t\t\n",
        lambda text: (
            text.replace("\n2021,3,1,7,", "\n\n2021,3,1,7,").replace("Hill Wind", ' "Hill Wind" ').replace("\n", ",\n")
        ),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
        lambda text: pd.DataFrame(
            {
                "Time": pd.date_range(DAYS[0], periods=48 * len(DAYS), freq="30min"),
                "hill wind": [line.split(",")[-1] for line in text.splitlines()[1:]],
            }
        ).to_csv(index=False),
    ],
)
def test_files_as_people_save_them_read_alike(files, resave):
    files[1].write_bytes(resave(files[1].read_text()).encode())
    history = power.read_history(*files)
    assert history.units == ["Hill Wind"] and history.peaks.tolist() == [121] and history.days.equals(DAYS)
    assert history.errors(24)[1][:, :, 0] == pytest.approx(np.tile(ERRORS[:, None], 24))


def test_days_with_gaps_are_left_out_and_said_to_be(files):
    lines = files[1].read_text().splitlines()
    lines[60] = lines[60].rsplit(",", 1)[0] + ","
    files[1].write_text("\n".join(lines[:-1]))
    history = power.read_history(*files)
    assert list(history.left_out) == [DAYS[1], DAYS[-1]]
    starts, errors = history.errors(30)
    assert list(starts[:2]) == [DAYS[2], DAYS[4]] and errors[0, [23, 24], 0] == pytest.approx(ERRORS[2:4])
    assert "2 day(s)" in power.compare_on_history(one_hour(), history, "nominal").notes[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace(",", ";").replace(".", ","), r"line 2: Hill Wind is '\d+,0'; give a number"),
        (lambda text: text.replace("2021,2,21,1,", "2021,2,30,1,"), "line 50: the time is 2021 2 30 1"),
        (lambda text: text.replace("2021,2,21,2,", "2021,2,21,1,"), "line 51: this time stands twice"),
        (lambda text: text.replace("2021,2,21,2,", "2021,2,21,49,"), "49 periods a day"),
        (lambda text: text.replace("2021,2,21,2,", "2021,2,21,2,3,"), "no regular table.*line 51"),
        (lambda text: text + "2021,4,1,1,-9999", "is -9999; leave a missing value empty"),
        (lambda text: text.replace("Hill", "Dale"), "in only one of"),
        (lambda text: text.replace("Period", "Hour"), "no header with Year"),
        (lambda text: text.replace("2021", "2022"), "no whole day in common"),
        (lambda text: text.splitlines()[0], "no values"),
        (lambda text: "Time,Hill Wind\n20/02/2021 00:00,5", "times like 2020-07-06"),
        (lambda text: "Time,Hill Wind\n2021-02-20T00:00+01:00,5", "no offset"),
    ],
)
def test_spoilt_files_get_a_message_with_the_cause(files, spoil, message):
    files[1].write_text(spoil(files[1].read_text()))
    with pytest.raises(power.CaseError, match=message):
        power.read_history(*files)


def test_the_command(files, tmp_path):
    (tmp_path / "case.json").write_text(json.dumps(one_hour()))
    command = ["uc", str(tmp_path / "case.json"), "--forecasts", str(files[0]), "--actuals", str(files[1])]
    printed = CliRunner().invoke(app, [*command, "--out", str(tmp_path / "out"), "--capacity", "Hill Wind=60"])
    assert (
        printed.exit_code == 0
        and "20 held-out days" in " ".join(printed.stdout.split())
        and "(60 MW)" in printed.stdout
    )
    assert "'=peaker" in (tmp_path / "out" / "commitments.csv").read_text()
    assert len(pd.read_csv(tmp_path / "out" / "held_out_days.csv")) == 4 * 20
    results = json.loads(CliRunner().invoke(app, [*command, "--json", "--radius", "0.3"]).stdout)["results"]
    assert [result["policy"] for result in results] == ["nominal", "sample-average", "wasserstein", "budget"]
    assert results[2]["setting"] == 0.3 and {"status", "objective", "bound", "seconds"} <= results[2].keys()
    for arguments, message in [
        ([*command, "--budget", "1"], "--budget has no effect"),
        ([*command, "--policy", "affine"], "unknown with a history"),
        ([*command, "--capacity", "Hill Wind=10"], "below its forecast"),
        ([*command, "--held-out", "1"], "held_out"),
        (command[:4], "go together"),
        ([*command[:2], "--radius", "0.1"], "needs --forecasts"),
        (["uc", *command[2:]], "No renewable of the case"),
    ]:
        refused = CliRunner().invoke(app, arguments)
        assert refused.exit_code == 1 and message in refused.stderr


def test_a_file_in_another_encoding_is_named(files):
    files[1].write_bytes(files[1].read_text().encode("utf-16"))
    with pytest.raises(ro.ModelError, match="CSV UTF-8"):
        power.read_history(*files)
