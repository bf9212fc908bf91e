"""Wall time and peak memory of large problems under a small time limit: `python benchmarks/time_limits.py [NAME...]`.

Each case runs in a process of its own, so that the peak memory is that case's.
"""

import resource
import subprocess
import sys
import time

import numpy as np
from measure import print_row, print_setting

import robustopt as ro
from robustopt import models

TIME_LIMIT = 2


def build_location(site_count, customer_count, set_name, sample_count=0):
    rng = np.random.default_rng(0)
    demand = rng.uniform(50, 400, customer_count)
    deviation = 0.3 * demand
    samples = demand + deviation * rng.uniform(-1, 1, (sample_count, customer_count))
    box = ro.Box(demand - deviation, demand + deviation)
    normals = rng.uniform(0, 1, (10, customer_count))
    factories = {
        "budget": lambda: ro.Budget(demand, deviation, 5),
        "ball": lambda: ro.NormBall(demand, 40),
        "polyhedron": lambda: box & ro.Polyhedron(normals, normals @ (demand + deviation / 4)),
        "scenarios": lambda: ro.Scenarios(samples),
        "wasserstein 1": lambda: ro.Wasserstein(samples, 20, norm=1, support=box),
        "wasserstein 2": lambda: ro.Wasserstein(samples, 20, norm=2, support=box),
        "kullback-leibler": lambda: ro.KullbackLeibler(samples, 0.1),
        "total variation": lambda: ro.TotalVariation(samples, 0.1),
        "moments": lambda: ro.MeanCovariance(demand, samples.var(axis=0), support=box),
    }
    transport_cost = rng.uniform(5, 80, (site_count, customer_count))
    fixed_cost = rng.uniform(5e3, 5e4, site_count)
    capacity_cost = rng.uniform(10, 60, site_count)
    return models.facility_location(transport_cost, fixed_cost, capacity_cost, demand.sum(), factories[set_name]())


def build_chance_location(form, *arguments):
    problem = build_location(*arguments)
    problem.chance(problem.model.served, 0.1, joint=True, form=form)
    return problem


def build_covering(size, norm):
    matrix = np.eye(size) + np.abs(np.random.default_rng(0).normal(size=(size, size))) / np.sqrt(size)
    demands = ro.Budget(np.zeros(size), 1, np.sqrt(size), direction="up")
    return models.covering(matrix, matrix, 1, 1, demands if norm == 1 else ro.NormBall(np.ones(size), 1))


CASES = {
    "per-sample, norm 1": ("per-sample", build_location, 10, 20, "wasserstein 1", 400),
    "per-sample, norm 2": ("per-sample", build_location, 10, 20, "wasserstein 2", 400),
    "per-sample, 60 samples": ("per-sample", build_location, 10, 20, "wasserstein 1", 60),
    "affine, Wasserstein 1": ("affine", build_location, 30, 60, "wasserstein 1", 5000),
    "affine, Wasserstein 2": ("affine", build_location, 30, 60, "wasserstein 2", 5000),
    "affine, Kullback-Leibler": ("affine", build_location, 20, 40, "kullback-leibler", 5000),
    "affine, moments": ("affine", build_location, 30, 60, "moments", 500),
    "exact, Wasserstein": ("exact", build_location, 20, 40, "wasserstein 1", 5000),
    "exact, Kullback-Leibler": ("exact", build_location, 20, 40, "kullback-leibler", 5000),
    "exact, total variation": ("exact", build_location, 20, 40, "total variation", 1000),
    "chance, exact form": ("affine", build_chance_location, "exact", 20, 40, "total variation", 3000),
    "chance, CVaR form": ("affine", build_chance_location, "cvar", 20, 40, "wasserstein 1", 3000),
    "affine, budget": ("affine", build_location, 80, 160, "budget"),
    "affine, ball": ("affine", build_location, 60, 120, "ball"),
    "affine, polyhedron": ("affine", build_location, 50, 100, "polyhedron"),
    "affine, scenarios": ("affine", build_location, 20, 40, "scenarios", 1000),
    "affine covering, budget": ("affine", build_covering, 200, 1),
    "affine covering, ball": ("affine", build_covering, 150, 2),
    "fast affine": (ro.FastAffine(), build_covering, 500, 1),
    "dominating simplex": (ro.DominatingSimplex(), build_covering, 300, 1),
    "lifted": (ro.Lifted(20), build_location, 20, 40, "budget"),
    "lifted covering": (ro.Lifted(20), build_covering, 60, 1),
    "partitioned": (ro.Partitioned(1024), build_location, 40, 80, "budget"),
    "K-adaptable": (ro.KAdaptable(64), build_location, 60, 120, "budget"),
    "exact, budget": ("exact", build_location, 80, 160, "budget"),
    "exact, ball": ("exact", build_location, 40, 80, "ball"),
    "exact, vertices": (ro.Exact(most_listed=10**6), build_location, 10, 20, "polyhedron"),
    "exact, scenarios": ("exact", build_location, 20, 40, "scenarios", 50_000),
}


def run_case(name):
    policy, build_problem, *arguments = CASES[name]
    problem = build_problem(*arguments)
    start_time = time.perf_counter()
    try:
        status = problem.solve(policy, time_limit=TIME_LIMIT).status
    except ro.ModelError:
        status = "ModelError"
    seconds = time.perf_counter() - start_time
    kilobytes = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print_row(name, status, f"{seconds:.1f}", f"{kilobytes / 1e6:.1f}")


if __name__ == "__main__":
    names = sys.argv[1:] or list(CASES)
    if len(names) == 1:
        run_case(names[0])
    else:
        print_setting("clarabel")
        print_row("Case", "Status", "Seconds", "Peak GB", header=True)
        for name in names:
            subprocess.run([sys.executable, __file__, name], check=True)
