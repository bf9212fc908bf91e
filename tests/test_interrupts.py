"""Ctrl-C is never lost, and loses nothing that was finished."""

import contextlib
import signal

import numpy as np
import pyomo.environ as pyo
import pytest
from small_cases import two_units

import robustopt as ro
from robustopt import models, power
from robustopt.experiments import sweep
from robustopt.modeling.declarations import Declarations
from robustopt.output import text_writer, write_files
from robustopt.solvers.control import Control


@pytest.fixture(autouse=True)
def keyboard():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.fixture
def press_in(monkeypatch):
    """Press Ctrl-C at the start of the given calls of a method or a property."""

    def press_in(owner, name, *calls):
        own, count = getattr(owner, name), iter(range(1, 10**9))

        def pressing(*arguments, **options):
            if next(count) in calls:
                signal.raise_signal(signal.SIGINT)
            return getattr(own, "fget", own)(*arguments, **options)

        monkeypatch.setattr(owner, name, property(pressing) if isinstance(own, property) else pressing)

    return press_in


def covering(demands):
    return models.covering(np.eye(3), np.eye(3) + 0.2, 1, 1, demands)


def test_a_first_press_ends_the_solve_and_a_second_raises(press_in):
    problem = covering(ro.Ellipsoid(np.ones(3), np.eye(3)))
    press_in(Control, "expired", 3)
    assert problem.solve().status == "time_limit"
    with pytest.raises(KeyboardInterrupt):
        problem.solve(progress=lambda _: signal.raise_signal(signal.SIGINT))


def test_a_sweep_stops_inside_clarabel(press_in, capfd):
    problem, finished = covering(ro.Ellipsoid(np.ones(3), np.eye(3))), []
    press_in(Control, "expired", 3)
    with pytest.raises(KeyboardInterrupt):
        sweep(lambda: finished.append(problem.solve()), {}, progress=False)
    assert not finished and not capfd.readouterr().err.strip()


def test_a_cell_that_swallows_ctrl_c_is_not_kept(tmp_path):
    def cell(size):
        with contextlib.suppress(KeyboardInterrupt):
            if size == 2:
                signal.raise_signal(signal.SIGINT)
        return size

    with pytest.raises(KeyboardInterrupt):
        sweep(cell, {"size": [1, 2, 3]}, keep=tmp_path, progress=False)
    assert len(list(tmp_path.iterdir())) == 1


def test_files_change_together(tmp_path):
    def second(path):
        assert (tmp_path / "a").read_text() == "old"  # what a kill would leave
        signal.raise_signal(signal.SIGINT)
        path.write_text("new")

    write_files(tmp_path, dict.fromkeys("ab", text_writer("old")))
    with pytest.raises(KeyboardInterrupt):
        write_files(tmp_path, {"a": text_writer("new"), "b": second})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new", "new"]


def test_a_file_that_fails_leaves_those_before_it(tmp_path):
    with pytest.raises(ro.ModelError, match="b cannot be written"):
        write_files(tmp_path, {"a": text_writer("new"), "b": lambda path: (path / "below").touch()})
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("owner", "name", "kept"), [(ro.Result, "verify", ["nominal"]), (power.Study, "check", ["nominal", "static"])]
)
def test_a_solved_policy_outlasts_ctrl_c_in_its_checks(press_in, owner, name, kept):
    press_in(owner, name, 1)
    study = power.unit_commitment(two_units(), ["nominal", "static"], samples=0)
    assert study.interrupted and study.table()["status"].to_dict() == dict.fromkeys(kept, "optimal")


def test_a_study_interrupted_before_any_solution_replaces_nothing(press_in, tmp_path):
    (tmp_path / "solution.json").write_text("good")
    press_in(Control, "expired", 1)
    assert power.unit_commitment(two_units()).save(tmp_path) == []
    assert (tmp_path / "solution.json").read_text() == "good"


def test_lists_and_tables_outlast_ctrl_c_between_solves(press_in):
    problem = covering(ro.Wasserstein(np.eye(3), 0.1, norm=1, support=ro.Box(0, 2)))
    press_in(Declarations, "snapshot", 3, 7)
    with pytest.warns(ro.RobustOptWarning, match="after 2 of the radii"):
        assert [found.status for found in problem.solve_path([0, 0.1, 0.2])] == ["optimal"] * 2
    with pytest.warns(ro.RobustOptWarning, match="after 2 of the policies"):
        assert problem.compare()["objective"].notna().to_dict() == {"nominal": True, "static": True}


def test_a_budget_sweep_outlasts_ctrl_c_between_budgets(press_in):
    press_in(power.Case, "first_hours", 2)
    with pytest.warns(ro.RobustOptWarning, match="after 1 of the budgets"):
        assert power.budget_sweep(two_units(), [0, 1])["status"].tolist() == ["optimal"] * 2


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_during_branch_and_bound_comes_out_as_it_is(error):
    def progress(report):
        if report.stage == "branch and bound":
            raise error

    weights = np.random.default_rng(0).random((12, 12))
    problem = models.covering(weights, np.eye(12), 1, 9, ro.Box(np.zeros(12), 5))
    for variable in problem.model.x.values():
        variable.domain = pyo.NonNegativeIntegers
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(error):
        problem.solve("static", progress=progress)
    assert signal.getsignal(signal.SIGINT) is before


def test_a_plot_that_fails_loses_no_solution(monkeypatch, tmp_path):
    monkeypatch.setattr("robustopt.power.plots.commitment", lambda study: 1 / 0)
    study = power.unit_commitment(two_units(), "nominal", samples=0)
    with pytest.raises(ZeroDivisionError):
        study.save(tmp_path)
    assert power.read_study(tmp_path).results == study.results
