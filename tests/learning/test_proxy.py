"""The power-flow proxy: its data, its physics against Ipopt's solutions, its accuracy and its file."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from flow_cases import SMALL, random_case

import robustopt as ro
from robustopt import opf

torch = pytest.importorskip("torch", reason='PyTorch is not installed; the extra "learning" has it')
learning = pytest.importorskip("robustopt.learning")
physics = pytest.importorskip("robustopt.learning.physics")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    (path := tmp_path_factory.mktemp("case") / "case.m").write_text(random_case(0))
    return learning.generate_flows(path, 250, together=(0.7, 1.0), progress=False)


@pytest.fixture(scope="module")
def proxy(data):
    return learning.FlowProxy.train(data[:200], epochs=150)


def test_the_data_are_solutions_for_loads_that_vary_both_ways(data):
    factors = data.demand / data.system.loads(None)
    assert len(data) + data.dropped == 250 and 0.7 * 0.95 <= factors.min() < factors.max() <= 1.05
    assert 0.8 < np.corrcoef(factors.T)[0, 1] < 0.99
    assert opf.ACFlow(data.system).solve(data.demand[7], data.reactive[7]).objective == pytest.approx(data.cost[7])


def test_generation_resumes_and_counts_what_it_drops(read, tmp_path):
    options = {"together": (1.0, 2.0), "keep": tmp_path / "cells", "progress": False}
    first = learning.generate_flows(system := read(SMALL), 12, **options)
    stamps = {path: path.stat().st_mtime_ns for path in (tmp_path / "cells").iterdir()}
    opf.dc_opf(system)
    again = learning.generate_flows(system, 12, **options)
    assert 0 < first.dropped < 12 and (again.cost == first.cost).all()
    assert stamps == {path: path.stat().st_mtime_ns for path in (tmp_path / "cells").iterdir()}


def test_solutions_violate_nothing_and_the_gradients_are_right(data):
    model, table = physics.Physics(data.system), torch.tensor(np.hstack(data.state)[:2])

    def residuals(table):
        loads, state = (torch.tensor(data.demand[:2]), torch.tensor(data.reactive[:2])), data[:2].state
        solved = learning.FlowState(*map(torch.tensor, state))
        below, equal = model.residuals(learning.FlowState.from_columns(data.system, table), loads, solved)
        return torch.cat([*(g.relu() for g in below.values()), *equal.values()])

    assert residuals(table).abs().max() < 1e-6 < residuals(1.2 * table).abs().max()
    assert torch.autograd.gradcheck(residuals, (1.2 * table).requires_grad_(), fast_mode=True)


def test_the_proxy_beats_its_baselines_and_a_known_solution_is_restored_to_itself(data, proxy):
    known, unseen = data[:200], data[200:212]
    models = {
        "proxy": proxy,
        "hot": learning.FlowProxy.train(known, epochs=150, hot_start=True),
        "plain": learning.FlowProxy.train(known, epochs=150, dual_step=0),
        "nearest": learning.NearestBaseline(known),
        "linear": learning.LinearBaseline(known),
        "dc": learning.DCBaseline(data.system),
        "oracle": learning.NearestBaseline(unseen),
    }
    table = learning.assess(models, unseen)
    assert (
        not table["failed"].any() and table.loc["oracle", ["worst_cost_gap", "mw_distance", "violation"]].max() < 1e-3
    )
    assert table.loc[["proxy", "hot"], "cost_gap"].max() < table["cost_gap"][["nearest", "linear", "dc"]].min()
    assert table["violation"]["proxy"] < table["violation"][["plain", "dc"]].min()
    flows = map(proxy.restore, unseen.demand, unseen.reactive)
    assert table["worst_cost_gap"]["proxy"] == pytest.approx(
        100 * np.abs([f.objective for f in flows] / unseen.cost - 1).max()
    )


@pytest.mark.parametrize("options", [{}, {"hot_start": True, "hidden": [5]}, {"hidden": [70, 3]}])
def test_a_saved_proxy_predicts_and_restores_the_same(data, tmp_path, options):
    (proxy := learning.FlowProxy.train(data[:30], epochs=2, **options)).save(tmp_path / "proxy")
    loads, cost = (data.demand[40], data.reactive[40]), proxy.restore(data.demand[40], data.reactive[40]).objective
    for twin in (learning.FlowProxy.load(tmp_path / "proxy"), pickle.loads(pickle.dumps(proxy))):
        assert (np.hstack(twin.predict(*loads)) == np.hstack(proxy.predict(*loads))).all()
        assert twin.restore(*loads).objective == cost


def test_a_file_of_version_1_opens(read):
    proxy = learning.FlowProxy.load(Path(__file__).with_name("proxy_version_1.npz"))
    flow, best = proxy.restore([0, 0, 140], [0, 0, 0]), opf.ac_opf(read(SMALL).with_demand({3: 140}))
    assert flow.objective == pytest.approx(best.objective, rel=0.01)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A pickle in the file was run.",)


def test_other_files_are_refused_and_no_code_runs(proxy, tmp_path):
    proxy.save(path := tmp_path / "proxy.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for change, message in (
        ({"version": 2}, "version 2"),
        ({"base": np.array([Trap()])}, "not a whole proxy"),
        ({"network/last.bias": np.zeros(3)}, "not a whole proxy"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(ro.ModelError, match=message):
            learning.FlowProxy.load(path)
    for content in (whole[:2000], b"", pickle.dumps(Trap())):
        path.write_bytes(content)
        with pytest.raises(ro.ModelError, match="not a whole proxy"):
            learning.FlowProxy.load(path)
