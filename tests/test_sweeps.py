"""The sweep runner: seeds, workers, resuming, stale cells and failures."""

import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import robustopt as ro
from robustopt import models
from robustopt.experiments import sweep

SCRIPT = """
import signal, sys, time
from pathlib import Path
import numpy as np
import robustopt as ro
from robustopt import models
from robustopt.experiments import sweep

KINDS = {"affine", "static", "exact"}

def cost(rng, m, policy):
    with open("calls", "a") as log:
        log.write("x")
    time.sleep(0.3 * Path("pause").exists())
    assert policy in KINDS
    problem = models.covering(None, np.eye(m) + rng.random((m, m)), 0, 1, ro.Budget(0, 1, 2, direction="up"))
    return problem.solve(policy).objective

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sweep(cost, {"m": [3, 4], "policy": ["static", "affine"]}, 3, jobs=int(sys.argv[1]), keep="kept").to_pickle("table")
"""
GRID = {"m": [3, 4], "policy": ["static", "affine"]}


def cost(rng, m, policy, pause=0.0):
    time.sleep(pause)
    problem = models.covering(None, np.eye(m) + rng.random((m, m)), 0, 1, ro.Budget(0, 1, 2, direction="up"))
    return problem.solve(policy).objective


@pytest.fixture(scope="module")
def expected():
    """By plain loops."""
    lines = [
        (m, policy, r, cost(np.random.default_rng([0, r]), m, policy))
        for m in GRID["m"]
        for policy in GRID["policy"]
        for r in range(3)
    ]
    return pd.DataFrame(lines, columns=["m", "policy", "replication", "value"])


def assert_same(table, expected):
    assert table.pop("error").isna().all()
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_table_does_not_depend_on_the_workers(jobs, expected):
    assert_same(sweep(cost, GRID, 3, jobs=jobs), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="It sends signals to a process group.")
@pytest.mark.parametrize(("ending", "jobs"), [("SIGKILL", 2), ("SIGINT", 1)])
def test_a_sweep_killed_halfway_resumes_to_the_same_table(ending, jobs, tmp_path, expected):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "pause").touch()
    command = [sys.executable, "script.py"]
    process = subprocess.Popen([*command, str(jobs)], cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL)
    wait_for(lambda: len(list(tmp_path.glob("kept/[!.]*.json"))) >= 5)
    os.killpg(process.pid, getattr(signal, ending))
    process.wait()
    finished = len(list(tmp_path.glob("kept/[!.]*.json")))
    assert finished < 12 and not (tmp_path / "table").exists()
    (tmp_path / "calls").unlink()
    (tmp_path / "pause").unlink()
    subprocess.run([*command, "1"], cwd=tmp_path, check=True)
    assert len((tmp_path / "calls").read_text()) == 12 - finished
    assert_same(pd.read_pickle(tmp_path / "table"), expected)


def test_a_solve_cut_short_by_ctrl_c_is_not_kept(tmp_path, request):
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )

    def interrupted():
        return models.inventory().solve("affine", progress=lambda _: signal.raise_signal(signal.SIGINT)).objective

    with pytest.raises(KeyboardInterrupt):
        sweep(interrupted, {}, keep=tmp_path)
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_dask_cluster_gives_the_same_table_even_when_it_loses_a_worker(tmp_path, expected):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster, set_as_default=False) as client:
        assert_same(sweep(cost, GRID, 3, scheduler=cluster.scheduler_address), expected)
        victim = psutil.Process(min(client.run(os.getpid).values()))

        def kill_halfway():
            wait_for(lambda: len(list(tmp_path.glob("[!.]*.json"))) >= 4)
            victim.kill()

        (killer := threading.Thread(target=kill_halfway)).start()
        table = sweep(partial(cost, pause=0.3), GRID, 3, scheduler=client, keep=tmp_path)
        assert not killer.is_alive() and not victim.is_running()
        assert_same(table, expected)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(x): return x + 1", "def f(x): return x + 2"),
        ("def f(x, k=1): return x + k", "def f(x, k=2): return x + k"),
        ("K = 1\ndef f(x): return [x + K for _ in 'a'][0]", "K = 2\ndef f(x): return [x + K for _ in 'a'][0]"),
        ("def g(): return 1\ndef f(x): return x + g()", "def g(): return 2\ndef f(x): return x + g()"),
        ("f = (lambda k: lambda x: x + k)(1)", "f = (lambda k: lambda x: x + k)(2)"),
        (
            "f = partial(lambda x, k: x + k[-1], k=np.ones(9999))",
            "f = partial(lambda x, k: x + k[-1], k=np.r_[np.ones(9998), 2])",
        ),
        (
            "class C:\n k = property(lambda _: 1)\nf = lambda x: x + C().k",
            "class C:\n k = property(lambda _: 2)\nf = lambda x: x + C().k",
        ),
        *(
            (source.replace("?", "1"), source.replace("?", "2"))
            for source in (
                "class C:\n k = cached_property(lambda _: ?)\nf = lambda x: x + C().k",
                "@dataclass\nclass C:\n k: int = field(default_factory=lambda: ?)\nf = lambda x: x + C().k",
                "def g(): pass\ng.k = ?\nf = lambda x: x + g.k",
            )
        ),
        (
            "from scipy.special import exp2 as g\nf = lambda x: x + 1 + (g(1) > 5)",
            "from scipy.special import exp10 as g\nf = lambda x: x + 1 + (g(1) > 5)",
        ),
        (
            "g = np.frompyfunc(lambda x: x + 1, 1, 1)\nf = lambda x: g(x)",
            "g = np.frompyfunc(lambda x: x + 2, 1, 1)\nf = lambda x: g(x)",
        ),
        ("g = cache(lambda: 1)\nf = lambda x: x + g()", "g = cache(lambda: 2)\nf = lambda x: x + g()"),
        ("S = [Lock(), 1]\nf = lambda x: x + S[1]", "S = [Lock(), 2]\nf = lambda x: x + S[1]"),
    ],
)
def test_a_changed_function_never_reuses_cells_and_an_unchanged_one_does(before, after, tmp_path):
    def run(source):
        names = {"__name__": "__main__"}
        exec(
            f"import numpy as np\nfrom functools import *\n"
            f"from dataclasses import *\nfrom threading import Lock\n{source}",
            names,
        )
        return sweep(names["f"], {"x": 10}, keep=tmp_path)["value"][0]

    assert (run(before), run(after), run(f"\n# a comment\n{before}")) == (11, 12, 11)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_changed_module_is_seen_even_if_only_the_function_imports_it(tmp_path, monkeypatch):
    def shifted(x):
        import own_helpers.steps

        return own_helpers.steps.shift(x)

    (tmp_path / "own_helpers").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    for step in (1, 20):
        (tmp_path / "own_helpers" / "steps.py").write_text(f"def shift(x): return x + {step}")
        importlib.invalidate_caches()
        assert sweep(shifted, {"x": 0}, keep=tmp_path / "kept")["value"][0] == step
        del sys.modules["own_helpers"], sys.modules["own_helpers.steps"]


DEFERRED_IMPORT_SCRIPT = """
import sys

sys.modules["yaml"] = None  # as on an install without extras
import pyomo.environ
from scipy.special import expit

import user_module
from robustopt.experiments import sweep

def evaluate(x):
    return expit(x) + user_module.OFFSET

for jobs in (2, 1):
    print(sweep(evaluate, {"x": 0}, jobs=jobs, keep="kept")["value"][0])
"""


def test_sweep_with_unavailable_deferred_import_runs_and_resumes(tmp_path):
    (tmp_path / "user_module.py").write_text("from pyomo.common.dependencies import yaml\nOFFSET = 1")
    (tmp_path / "script.py").write_text(DEFERRED_IMPORT_SCRIPT)
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.split() == ["1.5", "1.5"], process.stderr
    assert len(list((tmp_path / "kept").iterdir())) == 1


def test_changed_parameters_seeds_and_files_are_new_cells_and_a_wider_grid_keeps_the_old(tmp_path):
    def run(values, **options):
        sweep(lambda x, rng: rng.random(), {"x": values}, keep=tmp_path / "kept", **options)
        return len(list((tmp_path / "kept").iterdir()))

    (file := tmp_path / "data").write_text("1")
    assert [run([1, 2]), run(np.array([2, 1, 3])), run([1.0, "1", True]), run([1], seed=1), run(file)] == [
        2,
        3,
        6,
        7,
        8,
    ]
    file.write_text("2")
    assert run(file) == 9


def test_a_changed_data_file_is_seen_however_it_is_opened(tmp_path):
    def run():
        load = cache(lambda: int(pd.read_csv(f"{tmp_path}/data.csv")["k"][0]))
        return sweep(lambda x: {"k": load(), "at": time.time()}, {"x": [1, 2]}, keep=tmp_path / "kept")

    (tmp_path / "data.csv").write_text("k\n1")
    pd.testing.assert_frame_equal(run(), run())
    (tmp_path / "data.csv").write_text("k\n20")
    assert run()["k"].tolist() == [20, 20]


def test_a_kept_cell_of_version_1_is_read_and_a_damaged_one_is_run_again(tmp_path):
    run = partial(sweep, lambda x: x, {"x": 1}, keep=tmp_path)
    run()
    (file,) = tmp_path.iterdir()
    stored = {"format": "robustopt sweep cell", "version": 1, "rows": [{"value": 7}], "error": None, "seconds": 0.1}
    stored["files"] = {}
    file.write_text(json.dumps(stored))
    assert run()["value"][0] == 7
    file.write_text('{"format": "robustopt sw')
    assert run()["value"][0] == 1


def fragile(x, folder):
    if x == 2 and not Path(folder, "mended").exists():
        os._exit(1)
    return 1 / x


def test_a_failed_or_crashed_cell_is_recorded_and_tried_again_while_the_rest_go_on(tmp_path):
    run = partial(sweep, fragile, {"x": range(8), "folder": str(tmp_path)}, jobs=2, keep=tmp_path / "kept")
    with pytest.warns(ro.RobustOptWarning, match="2 of 8 cells failed.*ZeroDivisionError"):
        table = run()
    assert "died" in table["error"][2] and table["value"].dropna().tolist() == [1 / x for x in (1, 3, 4, 5, 6, 7)]
    (tmp_path / "mended").touch()
    with pytest.warns(ro.RobustOptWarning, match="1 of 8"):
        assert run()["value"][2] == 0.5


def threads_in_use():
    before = psutil.Process().num_threads()
    models.inventory(periods=3).solve("static")
    return {
        "blas": max(pool["num_threads"] for pool in threadpool_info()),
        "new": psutil.Process().num_threads() - before,
    }


def test_cells_and_limit_threads_hold_the_solvers_and_blas_to_their_threads():
    for jobs in (1, 2):
        assert sweep(threads_in_use, {}, jobs=jobs).loc[0, ["blas", "new"]].tolist() == [1, 0]
    with ro.limit_threads(1):
        alone = psutil.Process().num_threads()
    with ro.limit_threads(4):
        models.inventory(periods=3).solve("static")
        assert psutil.Process().num_threads() >= alone + 3


def test_results_of_every_shape_and_grids_in_parts():
    frame = pd.DataFrame({"cost": [1.5, np.inf]}, pd.Index(["a", "b"], name="policy"))
    table = sweep(
        lambda x, y=0: frame if x else {"cost": np.float32(2), "all": np.arange(2)}, [{"x": 1}, {"x": 0, "y": 5}]
    )
    assert list(table) == ["x", "y", "replication", "policy", "cost", "all", "error"]
    assert table["cost"].tolist() == [1.5, np.inf, 2] and table["all"][2] == [0, 1]
    for function, message in ((lambda x: {"x": 2}, "another name"), (lambda x: object(), "return numbers")):
        with pytest.warns(ro.RobustOptWarning, match=message):
            sweep(function, {"x": 1})


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"y": 1}, {}, "cannot be called with the names"),
        ({"x": []}, {}, "no value for 'x'"),
        ({"x": {1, 2}}, {}, "fixed order"),
        ([1, 2], {}, "must be a dict"),
        ({"x": range(10**7)}, {}, "past the limit"),
        ({"x": 1}, {"jobs": 0}, "`jobs` is 0"),
        ({"x": 1}, {"keep": __file__}, "cannot be written to"),
    ],
)
def test_refusals(grid, options, message):
    with pytest.raises(ro.ModelError, match=message):
        sweep(lambda x: x, grid, **options)
