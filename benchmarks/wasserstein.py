"""Distributionally robust solves against RSOME, skfolio and CVXPY: python benchmarks/wasserstein.py [NAME ...]

Our time runs from the Pyomo model, or from the returns, to the verified result. RSOME's starts from its finished
model. The script fails if two values differ by more than 1e-6 of their size, or of 1.
"""

import itertools
import resource
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from measure import print_row, print_setting, timed

import robustopt as ro
from robustopt import finance, models

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def market(count, size, seed=0):
    """Mohajerin Esfahani and Kuhn's returns, with the assets spread over the range of their ten."""
    rng, rank = np.random.default_rng(seed), np.arange(1, size + 1) * 10 / size
    return np.maximum(rng.normal(0, 0.02, (count, 1)) + rng.normal(0.03 * rank, 0.025 * rank, (count, size)), -0.99)


def compare(name, peer, ours, theirs, remark=""):
    """``ours`` and ``theirs`` are (seconds, value)."""
    difference = abs(ours[1] - theirs[1]) / max(1, abs(ours[1]))
    print_row(
        name, f"{ours[0]:.3g}", peer, f"{theirs[0]:.3g}", f"{theirs[0] / ours[0]:.1f}", f"{difference:.0e}", remark
    )
    assert difference <= 1e-6, (ours, theirs)


def header():
    print_row("Problem", "robustopt, s", "Peer", "Peer, s", "Ratio", "Difference", "", header=True)


def plain(function, repeats):
    return timed(lambda: None, lambda _: function(), repeats)


def rsome_ball(samples, radius, support, weights=None, norm=1, longest=None):
    from rsome import E, dro
    from rsome import norm as length

    model = dro.Model(len(samples))
    point, moved, ball = model.rvar(samples.shape[1]), model.rvar(), model.ambiguity()
    for i, sample in enumerate(samples):
        limit = [] if longest is None else [moved <= longest[i]]
        ball[i].suppset(*support(point), length(point - sample, norm) <= moved, *limit)
    ball.exptset(E(moved) <= radius)
    ball.probset(model.p == (1 / len(samples) if weights is None else weights))
    return model, point, moved, ball


def rsome_value(model):
    model.solve(display=False)
    return model.get()


def rsome_cvar(returns, radius):
    from rsome import E, maxof

    model, point, _, ball = rsome_ball(returns, radius, lambda point: [point >= -1])
    weights, threshold = model.dvar(returns.shape[1]), model.dvar()
    model.minsup(E(maxof(-(point @ weights) + threshold, -21 * (point @ weights) - 19 * threshold)), ball)
    model.st(weights >= 0, weights.sum() == 1)
    return model


def binding(returns, radius):
    free, held = (finance.wasserstein_cvar(returns, radius, support=s).objective for s in (None, ro.Box(-1, np.inf)))
    return "support binds" if free > held + 1e-6 else "support slack"


def cvar():
    """Mean-CVaR at 95%, order 1, 1-norm, returns of at least −1."""
    from skfolio.optimization import DistributionallyRobustCVaR

    def from_model(returns, radius, model):
        problem = ro.Problem(model)
        problem.uncertain(model.returns, ro.Wasserstein(returns, radius, norm=1, support=ro.Box(-1, np.inf)))
        return problem.solve("static", criterion=ro.MeanCVaR(0.95)).objective

    def peer(returns, radius):
        return DistributionallyRobustCVaR(wasserstein_ball_radius=radius).fit(returns).problem_values_["objective"]

    header()
    returns = market(300, 10)
    for radius in (0.01, 0.5):
        ours = timed(
            lambda: finance.portfolio_problem(range(10), ro.Box(0, 1)).model, partial(from_model, returns, radius), 5
        )
        theirs = timed(partial(rsome_cvar, returns, radius), rsome_value)
        compare(f"Pyomo, 300 × 10, radius {radius}", "RSOME", ours, theirs, binding(returns, radius))
    for count, size, radius in [(300, 10, 0.01), (300, 10, 0.5), (1000, 30, 0.01), (1000, 30, 2), (60, 5, 0.01)]:
        returns = market(count, size)
        ours = plain(lambda returns=returns, radius=radius: finance.wasserstein_cvar(returns, radius).objective, 5)
        theirs = plain(partial(peer, returns, radius), 3 if count < 1000 else 1)
        compare(f"`finance`, {count} × {size}, radius {radius}", "skfolio", ours, theirs, binding(returns, radius))


def large():
    print_row("Samples × assets", "Norm", "Order", "Radius", "Seconds", "Gap", "Worst case, s", "Peak MB", header=True)
    for case in ("100000 50 1 1 0.01", "100000 50 1 1 3", "100000 50 2 1 0.01", "100000 50 2 2 0.01"):
        subprocess.run([sys.executable, __file__, "--one", *case.split()], check=True)


def one_large(count, size, norm, order, radius):
    returns, began = market(int(count), int(size)), time.perf_counter()
    found = finance.wasserstein_cvar(returns, float(radius), norm=int(norm), order=int(order))
    solved = time.perf_counter()
    assert found.worst_case().attained
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    times = f"{solved - began:.2g}", f"{found.gap:.0e}", f"{time.perf_counter() - solved:.2g}"
    print_row(f"{int(count):,} × {size}", norm, order, radius, *times, f"{peak:.0f}")


def rsome_adaptive(model, shape, point, moved, count):
    rule = model.dvar(shape)
    for seen in (point, moved, *range(count)):
        rule.adapt(seen)
    return rule


def sample_rules(rng, size):
    """Two-stage covering on the unit box, at order 1 in the 1-norm, with the same rules on both sides."""
    from rsome import E

    count, size = size
    B, samples = np.eye(size) + rng.uniform(0, 0.5, (size, size)), rng.uniform(0.1, 0.8, (count, size))

    def peer():
        longest = np.maximum(samples, 1 - samples).sum(axis=1)
        model, point, moved, ball = rsome_ball(samples, 0.2, lambda h: [h >= 0, h <= 1], longest=longest)
        x, y = model.dvar(size), rsome_adaptive(model, size, point, moved, count)
        model.minsup(x.sum() + E(2 * y.sum()), ball)
        model.st(B @ x + B @ y >= point, x >= 0, y >= 0)
        return model

    def ours(policy):
        return models.covering(B, B, 1, 2, ro.Wasserstein(samples, 0.2, 1, support=ro.Box(0, 1))).solve(policy)

    return ours, peer


def recourse():
    header()
    for count, size in [(20, 4), (50, 8)]:
        ours, peer = sample_rules(np.random.default_rng(count), (count, size))
        rules, (seconds, exact) = plain(lambda f=ours: f("per-sample").objective, 3), plain(partial(ours, "exact"), 1)
        remark = f"exact is {1 - exact.objective / rules[1]:.2%} lower, in {seconds:.2g} s"
        compare(f"Covering, {count} × {size}, per sample", "RSOME", rules, timed(peer, rsome_value), remark)


def cvxpy_newsvendor(samples, radius, over, under):
    """The dual for separable costs, which a user would have to derive."""
    import cvxpy as cp

    order, price, heights = (
        cp.Variable(samples.shape[1], nonneg=True),
        cp.Variable(nonneg=True),
        cp.Variable(samples.shape),
    )
    rows = []
    for points in (samples, 0 * samples, 0 * samples + 100):
        excess = np.ones((len(samples), 1)) @ order[None, :] - points
        rows += [excess @ np.diag(side) - price * np.abs(points - samples) <= heights for side in (over, -under)]
    return cp.Problem(cp.Minimize(radius * price + cp.sum(heights) / len(samples)), rows).solve("HIGHS")


def cvxpy_divergence(returns, radius):
    import cvxpy as cp

    count, size = returns.shape
    weights, level, price, tilts = (
        cp.Variable(size, nonneg=True),
        cp.Variable(),
        cp.Variable(nonneg=True),
        cp.Variable(count),
    )
    rows = [cp.ExpCone(-returns @ weights - level, price * np.ones(count), tilts), cp.sum(weights) == 1]
    objective = cp.Minimize(level + (radius - 1) * price + cp.sum(tilts) / count)
    return cp.Problem(objective, rows).solve("CLARABEL", max_step_fraction=0.9)  # the default stalls


def others():
    import ot
    from skfolio.moments import EmpiricalCovariance
    from skfolio.optimization import MeanRisk, ObjectiveFunction
    from skfolio.prior import EmpiricalPrior

    header()
    for count, size in [(50, 5), (200, 20), (1000, 20)]:
        rng = np.random.default_rng(size)
        samples, (over, under) = rng.uniform(10, 90, (count, size)), rng.uniform(1, 5, (2, size))
        ball = ro.Wasserstein(samples, 5 * size, 1, support=ro.Box(0, 100))
        ours = plain(
            lambda o=over, u=under, ball=ball: models.newsvendor(o, u, ball).solve("exact").objective,
            1 + 2 * (count < 1000),
        )
        compare(
            f"Newsvendor, {count} × {size}",
            "CVXPY",
            ours,
            plain(partial(cvxpy_newsvendor, samples, 5 * size, over, under), 1),
        )
    for count, size in [(300, 10), (5000, 30)]:
        returns = market(count, size)
        problem = partial(finance.portfolio_problem, range(size), ro.KullbackLeibler(returns, 0.5))
        ours = plain(lambda problem=problem: problem().solve("static").objective, 3)
        compare(f"Kullback-Leibler, {count} × {size}", "CVXPY", ours, plain(partial(cvxpy_divergence, returns, 0.5), 3))
    for count, size in [(300, 10), (2000, 400)]:
        returns, prior = market(count, size) / 10, EmpiricalPrior(covariance_estimator=EmpiricalCovariance(ddof=0))
        peer = MeanRisk(ObjectiveFunction.MAXIMIZE_UTILITY, risk_aversion=50, prior_estimator=prior)
        theirs = plain(lambda peer=peer, returns=returns: -peer.fit(returns).problem_values_["objective"], 3)
        compare(
            f"Markowitz, {count} × {size}",
            "skfolio",
            plain(lambda r=returns: finance.markowitz(r, 50).objective, 3),
            theirs,
        )
    source, target = np.random.default_rng(0).normal(size=(2, 2000, 5))
    theirs = plain(lambda: ot.emd2([], [], ot.dist(source, target, "euclidean"), numItermax=10**9), 3)
    compare(
        "Transport, 2000 × 2000", "POT", plain(lambda: ro.transport(source, target).cost, 3), theirs, "POT solves both"
    )

    for count, size in [(300, 10), (3000, 30)]:
        returns, radii, options = market(count, size), np.geomspace(1e-4, 1, 20), {"criterion": ro.MeanCVaR()}

        def problem(radius, returns=returns, size=size):
            return finance.portfolio_problem(
                range(size), ro.Wasserstein(returns, radius, 1, support=ro.Box(-1, np.inf))
            )

        warm = plain(
            lambda radii=radii, o=options: sum(r.objective for r in problem(0).solve_path(radii, "static", **o)), 3
        )
        cold = plain(lambda radii=radii, o=options: sum(problem(r).solve("static", **o).objective for r in radii), 3)
        compare(f"Path of 20 radii, {count} × {size}", "cold starts", warm, cold)


def agreement():
    """Random sums of maxima: against the textbook dual, and those that are linear programs against RSOME too."""
    from random_distributional import Maxima, check_worst_case, random_ball, random_criterion
    from rsome import E, maxof
    from textbook_dual import textbook_value

    differences, binds = {"CVXPY": [], "RSOME": []}, 0
    for seed in range(400):
        rng, linear = np.random.default_rng(10_000 + seed), seed % 2
        size = rng.integers(1, 4)
        kinds = (
            {"supports": ("box", "open box", "polyhedron", "budget"), "norms": (1, np.inf), "orders": (1,)}
            if linear
            else {}
        )
        ball, loss, criterion = random_ball(rng, size, most=5, **kinds), Maxima.random(rng, size), random_criterion(rng)
        problem = loss.problem(ball.declared())
        result = problem.solve("exact", criterion=criterion)
        check_worst_case(ball, result, criterion, partial(loss.losses, result.value(problem.model.x)), rng)
        if linear:
            model, point, _, ambiguity = rsome_ball(
                ball.samples, ball.radius, lambda z, b=ball: [b.A @ z <= b.b], ball.weights, ball.norm
            )
            x, threshold, tail = model.dvar(2, "IC" if loss.integer else "C"), model.dvar(), 1 - criterion.level
            pieces = []
            for choice in itertools.product(range(loss.base.shape[1]), repeat=len(loss.base)):
                slopes, base = (sum(part[t, k] for t, k in enumerate(choice)) for part in (loss.slopes, loss.base))
                piece = (point @ slopes[:, 1:]) @ x + point @ slopes[:, 0] + (base[1:] + loss.cost) @ x + base[0]
                pieces += [
                    criterion.mean * piece + criterion.cvar * (threshold + share * (piece - threshold))
                    for share in (0, 1 / tail)
                ]
            model.minsup(E(maxof(*pieces)), ambiguity)
            model.st(x <= 1, x >= -1)
            value, ball.support = rsome_value(model), None
            binds += (
                loss.problem(ball.declared()).solve("exact", criterion=criterion).objective > result.objective + 1e-6
            )
        else:
            value = textbook_value(loss, ball, criterion)
        differences["RSOME" if linear else "CVXPY"].append(abs(value - result.objective) / max(1, abs(value)))
    for peer, found in differences.items():
        print(f"{peer}: {sum(one <= 1e-6 for one in found)} of {len(found)} agree, to {max(found):.0e} at worst")
    print(f"The support binds in {binds} of RSOME's.")
    assert max(map(max, differences.values())) <= 1e-6


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        sys.exit(one_large(*sys.argv[2:]))
    warnings.simplefilter("ignore", UserWarning)
    print_setting("clarabel", "rsome", "skfolio", "cvxpy-base", "pot")
    for name in sys.argv[1:] or ("cvar", "large", "recourse", "others", "agreement"):
        {part.__name__: part for part in (cvar, large, recourse, others, agreement)}[name]()
        print()
