"""``robustopt uc``, as users run it."""

import json
import signal
import subprocess
import sys

import pytest
from small_cases import case, two_units, unit
from typer.testing import CliRunner

import robustopt as ro
from robustopt import power
from robustopt.cli.main import app


@pytest.fixture
def path(tmp_path):
    (tmp_path / "case.json").write_text(json.dumps(two_units()))
    return str(tmp_path / "case.json")


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "robustopt", *arguments], capture_output=True, text=True)


def test_version():
    assert run("--version").stdout == f"robustopt {ro.__version__}\n"


def test_json_is_all_that_is_printed(path, tmp_path):
    finished = run("uc", path, "--json", "--total-budget", "inf", "--gap", "0", "--out", str(tmp_path / "out"))
    results = json.loads(finished.stdout)["results"]
    assert [(r["policy"], r["status"]) for r in results] == [(p, "optimal") for p in ("nominal", "static", "affine")]
    assert [r["objective"] for r in results] == pytest.approx([307, 362, 362])
    assert all(r["bound"] <= r["objective"] and r["seconds"] > 0 for r in results)
    assert power.read_study(tmp_path / "out").table()["objective"].tolist() == [r["objective"] for r in results]


def test_the_table(path):
    output = CliRunner().invoke(app, ["uc", path, "--hours", "1", "--policy", "nominal", "--policy", "Static"]).stdout
    lines = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    # The total budget is half an hour's: demand rises by 1.25 MW in one row, and wind falls by 1.5 MW in another.
    assert lines["nominal"][:4] == ["optimal", "40.00", "0.00%", "0.0%"]
    assert lines["static"][:5] == ["optimal", "42.75", "0.00%", "6.9%", "1.25"]
    assert "affine" not in lines
    assert "keeps its commitment" in " ".join(output.split())


def test_a_sweep(path, tmp_path):
    arguments = ["uc", path, "--policy", "affine", "--gap", "0", "--sweep", "total-budget=0, inf"]
    results = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["results"]
    assert [(r["total_budget"], r["policy"]) for r in results] == [
        (0, "nominal"),
        (0, "affine"),
        ("Infinity", "affine"),
    ]
    assert [r["objective"] for r in results] == pytest.approx([307, 307, 362])
    output = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "out")]).stdout
    assert output.splitlines()[5].split()[:4] == ["inf", "affine", "optimal", "362.00"]
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "sweep.csv",
        "sweep.tex",
        "cost_of_robustness.png",
        "cost_of_robustness.pdf",
    }
    assert r"inf & affine & optimal & 362.00 & 0.00\% & 17.9\%" in (tmp_path / "out/sweep.tex").read_text()


def test_a_bad_case_gives_a_message_and_no_traceback(tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps(case([30], {"Old Mill": unit(20, 50, ramp_startup_limit=10)})))
    finished = run("uc", str(tmp_path / "bad.json"), "--json")
    assert finished.returncode == 1 and not finished.stdout
    assert "Old Mill" in finished.stderr and "ramp_startup_limit" in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--policy", "best"], "'best' is unknown"),
        (["--hours", "9"], "has 3 hours"),
        (["--budget", "nan"], "budget"),
        (["--gap", "nan"], "gap"),
        (["--sweep", "0,1"], "total-budget=0,6,12"),
        (["--sweep", "budget=0,lots"], "'lots'"),
        (["--buses", "buses.json"], "needs a network"),
        (["--demand-deviation", "5"], "demand-deviation"),
    ],
)
def test_a_bad_option_is_named(path, arguments, complaint):
    finished = CliRunner().invoke(app, ["uc", path, *arguments])
    assert finished.exit_code in (1, 2) and isinstance(finished.exception, SystemExit)
    assert complaint in finished.stderr


def test_a_time_limit_without_a_solution_is_valid_json(path):
    output = CliRunner().invoke(app, ["uc", path, "--json", "--time-limit", "0"]).stdout
    assert {(r["status"], r["objective"]) for r in json.loads(output)["results"]} == {("time_limit", None)}


@pytest.fixture
def keyboard():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_keeps_the_best_verified_schedule(keyboard):
    def press_once_there_is_a_rule(report):
        if report.gap < 1 and not pressed:
            pressed.append(report)
            signal.raise_signal(signal.SIGINT)

    pressed = []
    study = power.unit_commitment(None, ["affine", "static"], hours=8, gap=0, progress=press_once_there_is_a_rule)
    (result,) = study.results
    assert study.interrupted and result.status == "time_limit"
    assert result.bound < result.objective <= pressed[0].objective
    assert result.plan.violation < 1e-4
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
