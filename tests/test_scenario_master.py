"""The decomposition's master on asymmetric budget sets, against vertex enumeration."""

from dataclasses import replace
from itertools import chain, product

import numpy as np
import pytest
from random_models import RandomModel, vertices

import robustopt as ro
from robustopt.algorithms import decomposition


def draw_capped_model(seed):
    """Return a feasible model with integers, and two blocks of two parameters under one budget with capped ranges."""
    rng = np.random.default_rng(seed)
    upper = np.array([1.0, 0.4, 0.7, rng.choice([0.0, 0.2])])
    budget = rng.choice([1.0, 1.5, 2.0])
    capped_set = ro.Budget(np.zeros(4), np.ones(4), budget) & ro.Box(-np.ones(4), upper)
    faces = np.vstack([np.eye(4), -np.eye(4), list(product([1.0, -1.0], repeat=4))])
    corners = vertices(faces, np.concatenate([upper, np.ones(4), np.full(16, budget)]))
    for model_seed in range(1000 * seed + 1, 1000 * (seed + 1), 2):
        model = RandomModel.two_stage(model_seed)
        if model.sees.shape[1] != 4 or not model.integer.any():
            continue
        blocks = rng.integers(2, size=len(model.sees))
        sees = blocks[:, None] == np.array([0, 0, 1, 1])
        model = replace(model, sets=[(4, capped_set)], vertices=corners, sees=sees)
        if model.enumerate("affine")[0] == "optimal":
            return model
    raise AssertionError(f"No feasible model for seed={seed}.")


@pytest.mark.parametrize("adds_deferred_first", [False, True])
@pytest.mark.generated(8)
def test_master_with_capped_budget_bounds_affine_optimum(seed, adds_deferred_first, monkeypatch):
    solve_master = decomposition._Search._solve_master

    def solve_extended_master(search, master):
        for scenario in chain.from_iterable(search._deferred_batches):
            master.add_scenario(scenario)
        return solve_master(search, master)

    if adds_deferred_first:
        monkeypatch.setattr(decomposition._Search, "_solve_master", solve_extended_master)
    model = draw_capped_model(seed)
    expected = model.enumerate("affine")[1]
    result = model.problem().solve("affine", algorithm="decomposition", gap=1e-7)
    assert result.objective == pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert (model.sense * (result.history["bound"] - expected) <= 1e-5 * max(1, abs(expected))).all()
