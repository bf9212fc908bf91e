"""Files that could be misread without a word are refused by line and value."""

import json

import pytest
from flow_cases import SMALL
from small_cases import case, matpower, unit

from robustopt import ModelError, power
from robustopt.cli.opf_sources import sources
from robustopt.power import records


@pytest.fixture
def errors(read, tmp_path):
    def errors(text):
        (tmp_path / "errors.csv").write_text(text)
        return sources(read(SMALL), [], 0.0, tmp_path / "errors.csv")["errors"].to_dict("list")

    return errors


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Time,1\n13:00,2\n14:00,3\nTotal,5", "line 4: the time is 'Total'"),
        ("Time,1\n13:00,2\n14:00,3\n,5", "line 4: the time is ''"),
        ("1,3,Remarks\n2,3,\n-4,5,", "'remarks' in its header"),
        ("1;3\n987;1.234\n-2.500;4", "line 2: the point in '1.234' may mark decimals or thousands"),
    ],
)
def test_doubtful_errors(errors, text, complaint):
    with pytest.raises(ModelError, match=complaint):
        errors(text)


def test_errors_with_a_title_times_and_semicolons(errors):
    assert errors("Errors, 2020\nDate;Time;Bus 1;3\n6 July;1;1.234;0.5\n;2;-2;4") == {1: [1.234, -2], 3: [0.5, 4]}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("{:02}:00:00 +02:00,1", "no offset"), ("{:02}:00 -0500,1", "no offset"), ("{:02}:00,", "no value.*'Wind'")],
)
def test_a_doubtful_history(line, complaint, tmp_path):
    lines = [f"2020-01-0{day} {line.format(hour)}" for day in (1, 2) for hour in range(24)]
    (path := tmp_path / "past.csv").write_text("\n".join(["Time,Wind", *lines]))
    with pytest.raises(power.CaseError, match=complaint):
        power.read_history(path, path)


def test_a_base_that_is_not_positive(read):
    with pytest.raises(power.CaseError, match="baseMVA of 0"):
        read(SMALL.replace("baseMVA = 100", "baseMVA = 0"))


def test_a_file_past_the_limit(read, monkeypatch):
    monkeypatch.setattr(records, "MOST_BYTES", len(SMALL) // 2)
    with pytest.raises(power.CaseError, match="larger than the limit"):
        read(SMALL)


def test_a_solution_whose_keys_were_sorted(tmp_path):
    (tmp_path / "net.m").write_text(matpower({2: 10, 10: 30}, [(2, 10, 0.1, 0)]))
    units = case([40], {"2 coal": unit(0, 60), "10 gas": unit(0, 60, 2)})
    study = power.unit_commitment(units, "affine", network=tmp_path / "net.m", samples=0)
    (tmp_path / "solution.json").write_text(json.dumps(json.loads(study.model_dump_json()), sort_keys=True))
    with pytest.raises(power.CaseError, match="order of the buses"):
        power.read_study(tmp_path)
