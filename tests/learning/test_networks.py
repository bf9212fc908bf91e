"""Networks against linear closed forms and scikit-learn's metrics, and Lagrangian training against a known optimum."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import make_blobs, make_moons
from sklearn.linear_model import Lasso, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustopt as ro
from robustopt.estimators import MahalanobisRegressor

torch = pytest.importorskip("torch", reason='PyTorch is not installed; the extra "learning" has it')
learning = pytest.importorskip("robustopt.learning")
NetworkClassifier, NetworkRegressor = learning.NetworkClassifier, learning.NetworkRegressor
LINEAR = {"hidden": (), "epochs": 600, "batch_size": 1000, "learning_rate": 0.05}


def sample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)) * [1, 2, 0.5] + 3
    return X, X @ [2, -1, 0] + rng.standard_t(4, 80) + 10


@parametrize_with_checks([NetworkRegressor((16,), epochs=30), NetworkClassifier((16,), epochs=30)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("radius", [0, 0.3])
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_without_hidden_layers_it_is_the_exact_linear_fit(loss, radius):
    X, y = sample()
    exact = MahalanobisRegressor(radius, loss=loss).fit(X, y)
    worst = NetworkRegressor(loss=loss, radius=radius, **LINEAR).fit(X, y).worst_case(X, y)
    assert worst.objective == pytest.approx(exact.objective_, rel=2e-3) and exact.objective_ <= worst.bound * (1 + 1e-6)
    assert np.mean(((worst.X - X) ** 2).sum(axis=1)) == pytest.approx(radius**2)


def test_the_regularisers_are_ridge_and_lasso_in_standard_units():
    X, y = ((own - own.mean(axis=0)) / own.std(axis=0) for own in sample())
    for options, peer in (({"l2": 0.2}, Ridge(0.2 * 80)), ({"l1": 0.2}, Lasso(0.1))):
        assert NetworkRegressor(**options, **LINEAR).fit(X, y).predict(X) == pytest.approx(
            peer.fit(X, y).predict(X), abs=3e-3
        )
    dropped = NetworkRegressor(dropout=0.5, epochs=20).fit(X, y)
    assert dropped.loss_curve_[-1] > 1.1 * np.mean((dropped.predict(X) - y) ** 2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["cross-entropy", "hinge", "soft-dice", "squared-dice"])
def test_each_classification_loss_learns_and_is_what_it_says(loss, classes):
    X, y = make_moons(150, noise=0.15, random_state=0) if classes == 2 else make_blobs(150, random_state=1)
    fit = NetworkClassifier((16, 16), loss, epochs=100, batch_size=50, learning_rate=0.03).fit(X, y)
    worst, coded = fit.worst_case(X, y, 0.2), np.eye(classes)[y][:, int(classes == 2) :]

    def value(X):
        if loss == "hinge":
            scores = fit.decision_function(X).reshape(coded.shape)
            return sum(metrics.hinge_loss(*pair) for pair in zip(coded.T, scores.T, strict=True))
        p = fit.predict_proba(X)[:, -coded.shape[1] :]
        dice = 1 - np.mean(2 * (coded * p).sum(0) / (coded + p ** (1 + (loss == "squared-dice"))).sum(0))
        return metrics.log_loss(y, fit.predict_proba(X)) if loss == "cross-entropy" else dice

    assert fit.score(X, y) > 0.93 and worst.nominal <= worst.objective <= worst.bound
    assert (worst.nominal, worst.objective) == pytest.approx((value(X), value(worst.X)), rel=1e-5, abs=1e-9)


def test_robust_training_lowers_the_worst_loss_and_leaves_the_random_state():
    (X, y), state = make_moons(200, noise=0.1, random_state=0), torch.get_rng_state()
    nominal, robust = (NetworkClassifier((16, 16), radius=radius, epochs=80).fit(X, y) for radius in (0, 0.25))
    assert robust.worst_case(X, y).objective < 0.7 * nominal.worst_case(X, y, 0.25).objective
    assert torch.equal(state, torch.get_rng_state())
    before = nominal.predict(X)
    with pytest.raises(ro.ModelError, match="`activation` is 'step'"):
        nominal.set_params(activation="step").fit(X[:, :1], y)
    assert (nominal.predict(X) == before).all()


def trained(**options):
    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(1, 3), np.linspace(1, 2, 32)[:, None]
    history = learning.train_constrained(model, inputs, inputs * [1, 2, 3], epochs=500, learning_rate=0.15, **options)
    return model.cpu()(torch.ones(1, 1) * 1.5).detach().numpy()[0], history


def test_the_multipliers_bring_a_model_to_the_constrained_optimum():
    families = {
        "inequalities": lambda y, x, _: {"cap": y[:, 2] - 2 * x[:, 0], "slack": y[:, 0] - 100},
        "equalities": lambda y, *_: {"equal": y[:, 0] - y[:, 1]},
    }
    found, history = trained(dual_step=0.1, **families)
    assert found == pytest.approx([2.25, 2.25, 3], abs=0.02)
    gains = 0.1 * history["violation"].cumsum().shift(fill_value=0)
    assert history["multiplier"].to_numpy() == pytest.approx(gains, rel=1e-4) and not gains["slack"].any()
    plain, history = trained(dual_step=0, **families)
    assert (plain == trained()[0]).all() and plain == pytest.approx([1.5, 3, 4.5], abs=0.02)
    assert history["violation"].iloc[-1].tolist() == pytest.approx([1.5, 0, 1.5], abs=0.02)
