"""Transport against permutations, SciPy's one-dimensional formula, and its own linear program."""

import importlib
import itertools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.stats import wasserstein_distance

import robustopt as ro
from robustopt import models


@pytest.mark.parametrize("order", [0.5, 1, 2, 3.5, np.inf])
@pytest.mark.parametrize("norm", [1, 2, 3, np.inf])
def test_equal_weights_move_by_the_best_permutation(norm, order):
    source, target = np.random.default_rng(0).normal(size=(2, 5, 3))
    lengths = np.array(
        [np.linalg.norm(source - target[list(p)], norm, axis=1) for p in itertools.permutations(range(5))]
    )
    best = lengths.max(axis=1).min() if order == np.inf else (lengths**order).mean(axis=1).min() ** (1 / order)
    assert ro.transport(source, target, norm=norm, order=order).distance == pytest.approx(best)


@pytest.mark.parametrize("power", [12, 400])
def test_high_powers_neither_overflow_nor_hide_short_moves(power):
    rng = np.random.default_rng(3)
    source = np.concatenate([rng.uniform(0, 1e-3, 8), [50]])
    target = source + rng.uniform(0, 1e-3, 9)
    gaps = np.abs(np.sort(source) - np.sort(target))
    expected = gaps.max() * np.mean((gaps / gaps.max()) ** power) ** (1 / power)
    assert ro.transport(source, target, order=power).distance == pytest.approx(expected)
    assert ro.transport([[0, 0]], [[1e-3, 1e-3]], norm=power).distance == pytest.approx(1e-3 * 2 ** (1 / power))


def test_a_large_problem_is_not_cut_short_by_an_iteration_cap(monkeypatch):
    rng = np.random.default_rng(1)
    source, target, weights = rng.normal(size=700), rng.exponential(size=900), rng.dirichlet(np.ones(900))
    found = ro.transport(source, target, target_weights=weights)
    assert found.distance == pytest.approx(wasserstein_distance(source, target, None, weights), rel=1e-10)
    assert found.plan.sum(axis=0) == pytest.approx(weights) and found.plan.sum(axis=1) == pytest.approx(1 / 700)
    monkeypatch.setattr(importlib.import_module("robustopt.ambiguity.transport"), "_PIVOTS", 50)
    with pytest.raises(ro.SolverError, match="numItermax"):
        ro.transport(source, target)


def test_mahalanobis_and_state_dependent_costs():
    matrix = np.array([[2, 1], [1, 3]])
    assert ro.transport([[0, 0]], [[1, 2]], norm=matrix, order=2).cost == pytest.approx(18)
    source, target = [[1, 0], [4, 0]], [[0, 0]]
    for norm in (lambda x: x[0] * np.eye(2), [np.eye(2), 4 * np.eye(2)]):
        assert ro.transport(source, target, norm=norm, order=2).cost == pytest.approx((1 + 4 * 16) / 2)


def test_coordinates_that_may_not_move():
    source = pd.DataFrame({"x": [0, 10], "label": [1, -1]})
    target = pd.DataFrame({"label": [-1, 1], "x": [0, 10]})
    assert ro.transport(source, target).distance == 2
    held = ro.transport(source, target, scale={"x": 1, "label": 0})
    assert held.distance == 10 and held.plan.toarray().tolist() == [[0, 0.5], [0.5, 0]]
    assert ro.transport(source, target, [0.3, 0.7], scale=[1, 0]) == ro.Transport(np.inf, np.inf, None)


def test_the_pyomo_model_is_the_same_program():
    rng = np.random.default_rng(2)
    source, target = (np.column_stack([rng.normal(size=(n, 2)), np.arange(n) % 2]) for n in (4, 6))
    options = {"norm": 1, "order": 2, "scale": [1, 2, 0]}
    model = models.transport_model(source, target, **options)
    pyo.SolverFactory("highs").solve(model)
    assert len(model.plan) == 12
    assert pyo.value(model.cost) == pytest.approx(ro.transport(source, target, **options).cost)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([[1, 2]], [[1, 2, 3]]), {}, "target has the wrong dimension"),
        (([1, np.nan], [1]), {}, r"source\[1\] is NaN"),
        (([1, 2], [1], [0.5, 0.6]), {}, "source_weights sum to 1.1"),
        (([], [1]), {}, "row for each sample"),
        (([1], [1]), {"order": 0}, "power above 0"),
        (([1], [1]), {"norm": np.ones((2, 1, 1))}, "one for each of the 1 sources"),
        ((np.zeros(20_000), np.zeros(20_000)), {}, "past the limit"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(ro.SetError, match=message):
        ro.transport(*arguments, **options)
