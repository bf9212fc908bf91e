"""``time_limit`` bounds model building, and is reported only after it has passed. The clock is mocked."""

import math
import subprocess
import threading
import time
import tracemalloc

import numpy as np
import pyomo.environ as pyo
import pytest
from worker_functions import block_forever, exit_without_result, raise_solver_error, return_incumbent_late

import robustopt as ro
from robustopt import models
from robustopt.conic.builder import Builder
from robustopt.conic.limits import build_until, check_deadline
from robustopt.solvers import worker
from robustopt.solvers.control import Control
from robustopt.solvers.highs import HighsModel

SAMPLES = np.array([[206, 274, 220], [246, 274, 230], [216, 314, 220], [226, 284, 260]])
BOX = ro.Box([206, 274, 220], [246, 314, 260])
BUDGET = ro.Budget([206, 274, 220], 40, 1.8, direction="up")


class StepClock:
    """A replacement for ``time.monotonic`` that advances by one second at each call."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        self.now += 1
        return self.now


@pytest.fixture
def clock(monkeypatch):
    step_clock = StepClock()
    monkeypatch.setattr(time, "monotonic", step_clock)
    return step_clock


def build_location(demands):
    """The instance of Zeng and Zhao (2013)."""
    transport_cost = [[22, 33, 24], [33, 23, 30], [20, 25, 27]]
    return models.facility_location(transport_cost, [400, 414, 326], [18, 25, 20], 800, demands)


def build_chance_location():
    problem = build_location(ro.TotalVariation(SAMPLES, 0.01))
    problem.chance(problem.model.served, 0.3, joint=True, form="exact")
    return problem


def build_covering():
    return models.covering(np.eye(3), np.eye(3) + 0.2, 1, 1, ro.Budget(np.zeros(3), 1, 1.5, direction="up"))


def build_wasserstein_location():
    return build_location(ro.Wasserstein(SAMPLES, 5, norm=1, support=BOX))


CASES = {
    "static": (lambda: build_location(BUDGET), "static", {}),
    "affine": (lambda: build_location(BUDGET), "affine", {}),
    "cuts": (build_covering, "affine", {"algorithm": "cuts"}),
    "decomposition": (lambda: build_location(BUDGET), "affine", {"algorithm": "decomposition"}),
    "ball": (lambda: build_location(ro.NormBall([206, 274, 220], 30)), "affine", {}),
    "lifted": (lambda: build_location(BUDGET), ro.Lifted(1), {}),
    "partitioned": (build_covering, ro.Partitioned(3), {}),
    "two plans": (build_covering, ro.KAdaptable(2, heuristic=True), {}),
    "fast affine": (build_covering, ro.FastAffine(), {}),
    "simplex": (build_covering, ro.DominatingSimplex(), {}),
    "exact": (lambda: build_location(BUDGET), "exact", {}),
    "Wasserstein affine": (build_wasserstein_location, "affine", {}),
    "Wasserstein per-sample": (build_wasserstein_location, "per-sample", {}),
    "Wasserstein exact": (build_wasserstein_location, "exact", {}),
    "divergence exact": (lambda: build_location(ro.TotalVariation(SAMPLES, 0.1)), "exact", {}),
    "chance": (build_chance_location, "static", {}),
}


@pytest.mark.parametrize("name", CASES)
def test_solve_with_any_deadline_uses_all_the_time_and_keeps_valid_bounds(clock, name):
    build_problem, policy, options = CASES[name]
    problem = build_problem()
    unlimited = problem.solve(policy, time_limit=1e9, **options)
    tolerance = 1e-5 * abs(unlimited.objective)
    statuses = set()
    for time_limit in np.linspace(0, 1.3 * clock.now, 9):
        deadline = clock.now + time_limit
        result = problem.solve(policy, time_limit=time_limit, **options)
        statuses.add(result.status)
        if result.status != unlimited.status:
            assert result.status == "time_limit"
            assert clock.now >= deadline
        if name != "partitioned":  # its bound is for the partition that it has reached
            assert not result.bound > unlimited.objective + tolerance
        if result.has_solution:
            assert result.objective >= unlimited.bound - tolerance
            assert float(result.verify()) < 1e-5
        if result.status == "optimal":
            assert result.objective == pytest.approx(unlimited.objective, rel=1e-5)
    assert "time_limit" in statuses


@pytest.mark.parametrize(("policy", "sample_count"), [("per-sample", 400), ("exact", 10_000)])
def test_deadline_during_building_stops_allocation(monkeypatch, policy, sample_count):
    """The deadline passes when the first block of over 10,000 columns is requested."""
    current_time = [0.0]
    add_columns = Builder.columns

    def add_columns_after_deadline(builder, count, *arguments, **options):
        if count > 10_000:
            current_time[0] = 3.0
        return add_columns(builder, count, *arguments, **options)

    monkeypatch.setattr(time, "monotonic", lambda: current_time[0])
    monkeypatch.setattr(Builder, "columns", add_columns_after_deadline)
    rng = np.random.default_rng(0)
    ball = ro.Wasserstein(rng.random((sample_count, 20)), 0.1, norm=1, support=ro.Box(0, 1))
    problem = models.facility_location(rng.random((10, 20)), 1, 1, 20, ball)
    tracemalloc.start()
    try:
        result = problem.solve(policy, time_limit=2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.status == "time_limit"
    assert peak_bytes < 200e6  # the complete per-sample model takes over 2 GB


def test_exact_wasserstein_resumes_after_its_first_time_fraction(monkeypatch):
    """The second site is never used, so the cost is 1 + 2 · 4 + 3 · (mean demand 2 + radius 0.5)."""
    current_time = [0.0]
    solve_model = HighsModel.solve

    def solve_and_pass_first_fraction(model, control, *arguments):
        if math.isfinite(control.deadline):
            current_time[0] = 80.0
        return solve_model(model, control, *arguments)

    monkeypatch.setattr(time, "monotonic", lambda: current_time[0])
    monkeypatch.setattr(HighsModel, "solve", solve_and_pass_first_fraction)
    ball = ro.Wasserstein([[1], [3]], 0.5, norm=1, support=ro.Box(0, 4))
    result = models.facility_location([[3], [9]], [1, 9], [2, 9], 10, ball).solve("exact", time_limit=100)
    assert result.algorithm == "scenario generation"
    assert result.status == "optimal"
    assert result.objective == pytest.approx(16.5)


def build_lazy_knapsack():
    """Choose the most items whose worst weights, 3, 5, 6 and 7, fit into 10: two."""
    m = pyo.ConcreteModel()
    m.extra = pyo.Param(mutable=True)
    m.x = pyo.Var(range(4), within=pyo.Binary)
    m.weight = pyo.Constraint(expr=sum((w + m.extra) * m.x[i] for i, w in enumerate([2, 4, 5, 6])) <= 10)
    m.count = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.extra, ro.Box(0, 1))
    problem.lazy(m.weight)
    return problem


def test_lazy_constraints_use_the_time_reserved_for_repair(monkeypatch):
    """The first search over integers times out at its own deadline, before ``time_limit``."""
    current_time = [0.0]
    solve_model = HighsModel.solve

    def time_out_first_search(model, control, *arguments):
        if model.program.integer.any() and not current_time[0]:
            current_time[0] = 95.0
        return solve_model(model, control, *arguments)

    monkeypatch.setattr(time, "monotonic", lambda: current_time[0])
    monkeypatch.setattr(HighsModel, "solve", time_out_first_search)
    result = build_lazy_knapsack().solve("static", time_limit=100)
    assert current_time == [95.0]
    assert result.status == "optimal"
    assert result.objective == pytest.approx(2)


def test_nested_build_is_aborted_by_the_outer_deadline():
    outer_deadline = threading.Event()
    inner_results = []

    def build_inner():
        outer_deadline.set()
        check_deadline()

    assert build_until(outer_deadline.is_set, lambda: inner_results.append(build_until(bool, build_inner))) is None
    assert inner_results == []
    assert build_until(bool, lambda: "built") == "built"


# The worker process


@pytest.fixture
def worker_processes(monkeypatch):
    """Send programs of any size to a worker, and record the processes."""
    processes = []
    start_process = subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(start_process(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(worker, "MIN_LINEAR_NONZEROS", 0)
    monkeypatch.setattr(worker, "MIN_CONIC_NONZEROS", 0)
    monkeypatch.setattr(worker, "MAX_SECONDS_PER_NONZERO", 1000)
    monkeypatch.setattr(subprocess, "Popen", record_process)
    yield processes
    assert processes
    assert all(process.poll() is not None for process in processes)


def test_worker_returns_the_solution(worker_processes):
    m = pyo.ConcreteModel()
    m.z = pyo.Param([0, 1], mutable=True)
    m.x = pyo.Var(bounds=(-10, 10))
    m.y = pyo.Var([0, 1], bounds=(0, 9))
    m.cover = pyo.Constraint(expr=m.x >= m.y[0] * m.z[0] + m.y[1] * m.z[1])
    m.total = pyo.Constraint(expr=3 * m.y[0] + 4 * m.y[1] >= 25)
    m.cost = pyo.Objective(expr=m.x)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.NormBall([0, 0], 1))
    assert problem.solve("static", time_limit=600).objective == pytest.approx(5)  # the distance to the line


@pytest.mark.parametrize(("solve", "objective"), [(block_forever, math.inf), (return_incumbent_late, 7.0)])
def test_worker_is_killed_at_the_deadline_unless_it_has_an_incumbent(worker_processes, monkeypatch, solve, objective):
    read_clock = time.monotonic
    control = Control(
        deadline=read_clock() + 600,
        report=lambda *_: monkeypatch.setattr(time, "monotonic", lambda: read_clock() + 600),
    )
    solution = worker.run_with_timeout(solve, Builder().build(), control)
    assert solution.status == "time_limit"
    assert solution.objective == objective


@pytest.mark.parametrize(("solve", "message"), [(raise_solver_error, "singular"), (exit_without_result, "memory")])
def test_worker_failure_raises_solver_error(worker_processes, solve, message):
    with pytest.raises(ro.SolverError, match=message):
        worker.run_with_timeout(solve, Builder().build(), Control.lasting(600))
