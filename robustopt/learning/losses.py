"""The networks' losses, of outputs and targets that have a column for each output. Classes are coded as 0 and 1."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional


class Loss(NamedTuple):
    """``ceiling`` takes the nominal loss, a root mean square change of the outputs, and their number."""

    mean: Callable[[Tensor, Tensor], Tensor]
    ceiling: Callable[[float, float, int], float]


def _summed(total: Callable[..., Tensor], steepest: float, **options: float) -> Loss:
    return Loss(
        lambda outputs, targets: total(outputs, targets, reduction="sum", **options) / len(outputs),
        lambda nominal, reach, count: nominal + steepest * math.sqrt(count) * reach,
    )


def class_probabilities(outputs: Tensor) -> Tensor:
    return outputs.sigmoid() if outputs.shape[1] == 1 else outputs.softmax(1)


def _cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    is_binary = outputs.shape[1] == 1
    return (functional.binary_cross_entropy_with_logits if is_binary else functional.cross_entropy)(outputs, targets)


def _hinge(outputs: Tensor, targets: Tensor, reduction: str) -> Tensor:
    return (1 - (2 * targets - 1) * outputs).relu().sum()


def _dice(power: int) -> Loss:
    def mean(outputs: Tensor, targets: Tensor) -> Tensor:
        shares = class_probabilities(outputs)
        return 1 - (2 * (targets * shares).sum(0) / (targets + shares**power).sum(0).clamp(min=1e-12)).mean()

    return Loss(mean, lambda *_: 1.0)


REGRESSION: dict[str, Callable[[float], Loss]] = {
    "squared": lambda _: _summed(functional.mse_loss, 0)._replace(ceiling=lambda at, reach, _: (at**0.5 + reach) ** 2),
    "absolute": lambda _: _summed(functional.l1_loss, 1),
    "huber": lambda threshold: _summed(functional.huber_loss, threshold, delta=threshold),
}
CLASSIFICATION = {
    "cross-entropy": Loss(_cross_entropy, lambda nominal, reach, count: nominal + math.sqrt(min(count, 2)) * reach),
    "hinge": _summed(_hinge, 1),
    "soft-dice": _dice(1),
    "squared-dice": _dice(2),
}
