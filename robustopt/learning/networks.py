"""Feedforward networks as scikit-learn estimators, nominal and over a Wasserstein ball."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.adversaries import like
from robustopt.estimators.base import checked_classes, winners
from robustopt.estimators.columns import validated
from robustopt.learning.descent import chosen_device, descend, layers, seeded
from robustopt.learning.losses import CLASSIFICATION, REGRESSION, Loss, class_probabilities
from robustopt.sets.labels import Numbers, positive, whole

# Each with its steepest slope.
_ACTIVATIONS: dict[str, tuple[Callable[[], nn.Module], float]] = {
    "relu": (nn.ReLU, 1.0),
    "leaky-relu": (nn.LeakyReLU, 1.0),
    "softplus": (nn.Softplus, 1.0),
    "tanh": (nn.Tanh, 1.0),
    "sigmoid": (nn.Sigmoid, 0.25),
}
_TRAINING_ASCENTS, _JUDGING_ASCENTS = 3, 200


class WorstMoves(NamedTuple):
    """The rows moved to ``X`` lie in the ball, and have the mean loss ``objective``, against ``nominal`` unmoved. That
    is a local worst case. No distribution in the ball has a loss above ``bound``."""

    objective: float
    bound: float
    nominal: float
    X: Any


def _named(table: dict[str, Any], given: Any, field: str) -> Any:
    if not isinstance(given, str) or given not in table:
        raise ModelError(f"`{field}` is {given!r}; use one of {', '.join(table)}.")
    return table[given]


def _ascend(loss_at: Callable[[Tensor], Tensor], rows: Tensor, radius: float, steps: int) -> Tensor:
    """The best rows met by projected gradient ascent, among those whose root mean square move is at most the radius."""
    size, moves, best, highest = radius * math.sqrt(len(rows)), torch.zeros_like(rows), rows, -math.inf
    for step in range(steps + 1):
        loss = loss_at(moved := (rows + moves).requires_grad_(step < steps))
        if (value := float(loss.detach())) > highest:
            best, highest = moved.detach(), value
        if step < steps:
            (slope,) = torch.autograd.grad(loss, moved)
            moves = moves + slope * (size / math.sqrt(1 + step) / slope.norm().clamp(min=1e-30))
            moves = moves * (size / moves.norm().clamp(min=size))
    return best


class _Network(BaseEstimator, ABC):
    hidden: Sequence[int]
    activation: str
    radius: float
    l1: float
    l2: float
    dropout: float
    epochs: int
    batch_size: int
    learning_rate: float
    random_state: Any
    device: Any

    @abstractmethod
    def _read(self, X: Any, y: Any, *, reset: bool) -> tuple[Floats, Floats]:
        """The rows, and targets with a column for each output."""

    @abstractmethod
    def _loss(self, unit: float = 1.0) -> Loss:
        """For targets in that unit."""

    def _units(self, targets: Floats) -> tuple[Floats, Floats]:
        """Each output's level and spread."""
        return np.zeros(targets.shape[1]), np.ones(targets.shape[1])

    def _size(self, name: str) -> float:
        return Numbers.read(getattr(self, name), f"`{name}`", signed=False).scalar()

    def fit(self, X: Any, y: Any) -> Self:
        draft = clone(self)  # so that a refusal leaves an earlier fit whole
        draft._train(*draft._read(X, y, reset=True), check_random_state(self.random_state).randint(2**31))
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(draft).items() if name not in self.get_params()})
        return self

    def _train(self, X: Floats, y: Floats, seed: int) -> None:
        radius, l1, l2, dropout = map(self._size, ("radius", "l1", "l2", "dropout"))
        if dropout >= 1:
            raise ModelError(f"`dropout` is {dropout:g}; give the share of units to drop, below 1.")
        sizes = [X.shape[1], *(whole(size, "hidden") for size in np.atleast_1d(self.hidden).tolist()), y.shape[1]]
        scaler, (level, spread) = StandardScaler().fit(X), self._units(y)
        unit = math.sqrt(np.mean(spread**2)) or 1.0
        tensor = partial(torch.tensor, dtype=torch.float32, device=chosen_device(self.device))
        rows, scales, targets = tensor(X - scaler.mean_), tensor(scaler.scale_), tensor((y - level) / unit)
        mean, shares = self._loss(unit).mean, tensor(spread / unit)

        def loss(outputs: Tensor, wanted: Tensor) -> Tensor:
            return mean(outputs * shares, wanted)

        def batch_loss(batch: Tensor) -> Tensor:
            own, wanted = rows[batch], targets[batch]
            if radius:
                network.eval()
                own = _ascend(lambda moved: loss(network(moved / scales), wanted), own, radius, _TRAINING_ASCENTS)
                network.train()
            total = loss(network(own / scales), wanted)
            for price, size in ((l1, torch.abs), (l2, torch.square)):
                total = total + price * sum(size(layer.weight).sum() for layer in linear) if price else total
            return total

        with seeded(seed):
            network = layers(sizes, _named(_ACTIVATIONS, self.activation, "activation")[0], dropout).to(rows.device)
            linear = [layer for layer in network if isinstance(layer, nn.Linear)]
            self.loss_curve_ = list(
                descend(network, batch_loss, len(X), self.epochs, self.batch_size, self.learning_rate)
            )
        self.network_ = network.to("cpu", torch.float64).requires_grad_(False)
        linear[0].weight.div_(torch.tensor(scaler.scale_))
        linear[0].bias.sub_(linear[0].weight @ torch.tensor(scaler.mean_))
        linear[-1].weight.mul_(torch.tensor(spread[:, None]))
        linear[-1].bias.mul_(torch.tensor(spread)).add_(torch.tensor(level))

    def _outputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return self.network_(torch.tensor(np.ascontiguousarray(validated(self, X, reset=False, dtype=np.float64))))

    def worst_case(self, X: Any, y: Any, radius: float | None = None) -> WorstMoves:
        """Within the estimator's own radius, or another: so a nominal fit can face a robust one's adversary."""
        check_is_fitted(self)
        radius = Numbers.read(self.radius if radius is None else radius, "`radius`", signed=False).scalar()
        (rows, targets), loss = (torch.tensor(own.copy()) for own in self._read(X, y, reset=False)), self._loss()
        if targets.shape[1] != (outputs := int(self.network_(rows[:1]).shape[1])):
            raise ModelError(f"`y` has {targets.shape[1]} columns; give the {outputs} that were fitted.")

        def loss_at(moved: Tensor) -> Tensor:
            return loss.mean(self.network_(moved), targets)

        moved = _ascend(loss_at, rows, radius, _JUDGING_ASCENTS) if radius else rows
        sizes = [float(torch.linalg.matrix_norm(own.weight, 2)) for own in self.network_ if isinstance(own, nn.Linear)]
        reach = radius * math.prod(sizes) * _ACTIVATIONS[self.activation][1] ** (len(sizes) - 1)
        nominal, worst = float(loss_at(rows)), float(loss_at(moved))
        bound = max(worst, loss.ceiling(nominal, reach, outputs) if reach else nominal)
        return WorstMoves(worst, bound, nominal, like(X, moved.numpy()))


class NetworkRegressor(RegressorMixin, _Network):
    """A fully connected network with the least mean "squared", "absolute" or "huber" loss, summed over the outputs.

    With a ``radius`` it is the worst mean over the Wasserstein ball of order 2 in which features move in the 2-norm and
    targets stay. Each batch is moved by gradient ascent, so both the adversary and the fit are local.

    Training standardises the features and scales the targets. In those units the loss gains ``l1``·Σ|w| + ``l2``·Σw²
    over the weights. ``dropout`` is the share of hidden units dropped. ``activation`` is "relu", "leaky-relu",
    "softplus", "tanh" or "sigmoid". It trains on ``device``, by default a GPU if there is one.

    Attributes
    ----------
    network_ : the PyTorch module, in the data's own units, in double precision on the CPU.
    loss_curve_ : each epoch's training objective.
    """

    def __init__(
        self,
        hidden: Sequence[int] = (64, 64),
        loss: Literal["squared", "absolute", "huber"] = "squared",
        radius: float = 0.0,
        *,
        threshold: float = 1.0,
        activation: str = "relu",
        l1: float = 0.0,
        l2: float = 0.0,
        dropout: float = 0.0,
        epochs: int = 200,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        random_state: Any = 0,
        device: Any = None,
    ) -> None:
        self.hidden, self.loss, self.radius, self.threshold = hidden, loss, radius, threshold
        self.activation, self.l1, self.l2, self.dropout, self.epochs = activation, l1, l2, dropout, epochs
        self.batch_size, self.learning_rate, self.random_state, self.device = (
            batch_size,
            learning_rate,
            random_state,
            device,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read(self, X: Any, y: Any, *, reset: bool) -> tuple[Floats, Floats]:
        X, y = validated(self, X, y, reset=reset, dtype=np.float64, multi_output=True, y_numeric=True)
        if reset:
            self.target_shape_ = y.shape[1:]
        return X, y.astype(float).reshape(len(X), -1)

    def _loss(self, unit: float = 1.0) -> Loss:
        return _named(REGRESSION, self.loss, "loss")(positive(self.threshold, "threshold") / unit)

    def _units(self, targets: Floats) -> tuple[Floats, Floats]:
        return targets.mean(axis=0), targets.std(axis=0)

    def predict(self, X: Any) -> Floats:
        return self._outputs(X).numpy().reshape(-1, *self.target_shape_)


class NetworkClassifier(ClassifierMixin, _Network):
    """``NetworkRegressor`` for classes, with one output for two of them and else one for each.

    ``loss`` is "cross-entropy"; "hinge", of each output as a margin; or "soft-dice" or "squared-dice", which is
    1 − 2Σyp / Σ(y + p) or 1 − 2Σyp / Σ(y² + p²) over a batch, averaged over the outputs. With two classes the dice
    scores the later one in ``classes_``.
    """

    classes_: Any

    def __init__(
        self,
        hidden: Sequence[int] = (64, 64),
        loss: Literal["cross-entropy", "hinge", "soft-dice", "squared-dice"] = "cross-entropy",
        radius: float = 0.0,
        *,
        activation: str = "relu",
        l1: float = 0.0,
        l2: float = 0.0,
        dropout: float = 0.0,
        epochs: int = 200,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        random_state: Any = 0,
        device: Any = None,
    ) -> None:
        self.hidden, self.loss, self.radius = hidden, loss, radius
        self.activation, self.l1, self.l2, self.dropout, self.epochs = activation, l1, l2, dropout, epochs
        self.batch_size, self.learning_rate, self.random_state, self.device = (
            batch_size,
            learning_rate,
            random_state,
            device,
        )

    def _read(self, X: Any, y: Any, *, reset: bool) -> tuple[Floats, Floats]:
        X, y = validated(self, X, y, reset=reset, dtype=np.float64)
        known = checked_classes(y, known=None if reset else self.classes_)
        if reset:
            self.classes_ = known
        return X, 1.0 * (y[:, None] == self.classes_[int(len(self.classes_) == 2) :])

    def _loss(self, unit: float = 1.0) -> Loss:
        return _named(CLASSIFICATION, self.loss, "loss")

    def decision_function(self, X: Any) -> Floats:
        return self._outputs(X).squeeze(1).numpy()

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[winners(scores)]

    @available_if(lambda self: self.loss != "hinge")
    def predict_proba(self, X: Any) -> Floats:
        shares = class_probabilities(self._outputs(X)).numpy()
        return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares
