"""Whole processes: imports, the command line and sweeps."""

import inspect
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import power_flow
import unit_commitment

from features.applications import CASES
from features.registry import feature
from robustopt.experiments import sweep


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


@feature("`robustopt opf`, buses", "command", "a PYPOWER script", *CASES)
def command(rng, size):
    script = """import sys, numpy as np, matpowercaseframes as m, pypower.api as p
frames = m.CaseFrames(sys.argv[1])
case = {name: getattr(frames, name).to_numpy(float) for name in ("bus", "gen", "branch", "gencost")}
case |= {"version": "2", "baseMVA": frames.baseMVA, "gen": np.pad(case["gen"], ((0, 0), (0, 11)))}
print(p.rundcopf(case, p.ppoption(VERBOSE=0, OUT_ALL=0))["f"])"""
    path = power_flow.path(CASES[size])
    return lambda: json.loads(python("-m", "robustopt", "opf", path, "--json"))["results"][0]["objective"], partial(
        python, "-c", script, path
    )


@feature("Importing `Problem`", "Python", "CVXPY", 1)
def importing(rng, size):
    return tuple(partial(python, "-c", f"from {name} import Problem; print(1)") for name in ("robustopt", "cvxpy"))


@feature("`--help`", "command", "Pyomo's", 1)
def helping(rng, size):
    script = "from pyomo.scripting.pyomo_main import main; main(['--help'])"
    return lambda: bool(python("-m", "robustopt", "--help")), lambda: bool(python("-c", script))


@feature("`robustopt uc`, nominal, hours", "command", "an Egret script", 2, 6, 24, tolerance=2 * unit_commitment.GAP)
def commitment(rng, size):
    day = unit_commitment.DAYS[rng.integers(12)]
    script = f"import logging, time, pyomo.environ as pyo\nGAP = {unit_commitment.GAP}\n"
    script += inspect.getsource(unit_commitment.egret) + f"print(egret({str(day)!r}, {size})[1])"
    options = "--policy", "nominal", "--hours", size, "--samples", 0, "--json"
    return (
        lambda: json.loads(python("-m", "robustopt", "uc", day, *options))["results"][0]["objective"],
        lambda: python("-c", script).split()[-1],
    )


@feature("`robustopt reproduce portfolio`", "command", "an RSOME script", 1)
def reproducing(rng, size):
    script = """import numpy as np, rsome, rsome.ro
stocks, total = np.arange(1, 151), 0
for budget in range(0, 50, 5):
    model = rsome.ro.Model()
    share, z = model.dvar(150), model.rvar(150)
    gain = 1.15 + 0.05 * stocks / 150 + 0.05 / 450 * np.sqrt(2 * stocks * 150 * 151) * z
    model.maxmin(gain @ share, (abs(z) <= 1, rsome.norm(z, 1) <= budget))
    model.st(share >= 0, share.sum() == 1)
    model.solve(display=False)
    total += model.get()
print(total)"""

    def ours(directory):
        python("-m", "robustopt", "reproduce", "portfolio", "--out", directory.name)
        cells = Path(directory.name, "portfolio-cells.csv")
        return np.genfromtxt(cells, delimiter=",", names=True)["worst"].sum()

    return (TemporaryDirectory, ours), partial(python, "-c", script)


def draw(size, replication):
    return np.random.default_rng([0, replication]).random(size).sum()


@feature("A sweep that keeps its cells", "function", "joblib's `Memory`", 10, 200, 2000)
def sweeping(rng, size):
    def ours(directory):
        grid = {"size": [10, 1000]}
        table = sweep(lambda rng, size: rng.random(size).sum(), grid, size // 2, keep=directory.name, progress=False)
        return table["value"].sum()

    def peer(directory):
        kept = joblib.delayed(joblib.Memory(directory.name, verbose=0).cache(draw))
        return sum(joblib.Parallel()(kept(own, replication) for own in (10, 1000) for replication in range(size // 2)))

    return (TemporaryDirectory, ours), (TemporaryDirectory, peer)
