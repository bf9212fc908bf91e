"""Case files in, and studies out and back."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
from small_cases import case, two_units, unit

from robustopt import power


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"ramp_startup_limit": 10}, "can never start"),
        ({"power_output_maximum": 5}, "exceeds power_output_maximum"),
        ({"ramp_up_limit": -1}, "ramp_up_limit"),
        ({"ramp_up_limit": math.nan}, "ramp_up_limit"),
        ({"time_up_minimum": "soon"}, "time_up_minimum"),
        ({"unit_on_t0": 1}, "power_output_t0"),
        ({"startup": []}, "startup"),
        ({"piecewise_production": None}, "piecewise_production"),
        ({"piecewise_production": [{"mw": m, "cost": c} for m, c in ((20, 0), (30, 50), (50, 60))]}, "not convex"),
    ],
)
def test_a_bad_unit_is_named(fields, complaint):
    with pytest.raises(power.CaseError, match=f"unit 'Old Mill'.*{complaint}"):
        power.read_case(case([30], {"Old Mill": unit(20, 50, **fields)}))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not valid JSON"),
        ("[1]", "JSON object"),
        ('{"demand": [1], "demand": [2]}', "'demand' twice"),
        (json.dumps({**two_units(), "demand": [1]}), "demand has 1 values"),
        (json.dumps(two_units()).replace('"reserves"', '"Reserves"'), "name it 'reserves'"),
    ],
)
def test_a_bad_file_is_explained(text, complaint, tmp_path):
    (tmp_path / "case.json").write_text(text)
    with pytest.raises(power.CaseError, match=complaint):
        power.read_case(tmp_path / "case.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    (tmp_path / "case.json").write_text(json.dumps(two_units(), indent=2), encoding=encoding, newline="\r\n")
    assert power.read_case(tmp_path / "case.json") == power.read_case(two_units())


def test_a_horizon_past_the_limit_is_refused():
    with pytest.raises(power.CaseError, match="limit of 744 hours"):
        power.unit_commitment(case([1] * 800, {"A": unit(0, 5)}), hours=800)


def test_a_study_is_saved_whole(tmp_path):
    data = two_units()
    data["thermal_generators"]["=SUM(1) $x_^$"] = data["thermal_generators"].pop("dear")
    study = power.unit_commitment(data, total_budget=math.inf, samples=5)
    written = study.save(tmp_path / "new")
    assert sorted(written) == sorted((tmp_path / "new").iterdir())
    assert sum(path.read_bytes().startswith(b"\x89PNG") for path in written) == 3
    assert power.read_study(tmp_path / "new") == study

    schedules = pd.read_csv(tmp_path / "new" / "schedules.csv")
    assert set(schedules["unit"]) == {"cheap", "'=SUM(1) $x_^$", "Hill Wind"}
    affine = schedules[schedules["policy"] == "affine"].groupby("hour")
    assert affine["output_mw"].sum().tolist() == pytest.approx(data["demand"])
    worst = study.case_at("affine", "worst").demand  # several rules are optimal, each with its own
    assert affine["worst_case_output_mw"].sum().tolist() == pytest.approx(worst) != data["demand"]


def test_format_version_1_opens():
    study = power.read_study(Path(__file__).parent / "solution_version_1.json")
    assert study.table()["objective"].tolist() == pytest.approx([307, 362, 362])
    assert study.schedule("affine", {"demand": [48, 103, 72]}).supply() == pytest.approx([48, 103, 72])
    assert study.check("affine", "worst") == []
    assert len(study.result("static").simulation.cost) == 3


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "solution.json").write_text('{"format": "robustopt unit commitment", "version": 99}')
    with pytest.raises(power.CaseError, match=r"version 99.*upgrade"):
        power.read_study(tmp_path)
