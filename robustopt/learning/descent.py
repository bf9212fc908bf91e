"""Minibatch training with Adam, seeded without touching the caller's random state."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from robustopt.errors import ModelError, SolverError
from robustopt.sets.labels import positive, whole


def chosen_device(device: Any) -> torch.device:
    """A GPU where there is one."""
    try:
        return torch.empty(0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ModelError(f"`device` is {device!r}, which PyTorch cannot use ({error}); leave it out.") from None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def layers(sizes: Sequence[int], activation: Callable[[], nn.Module] = nn.ReLU, dropout: float = 0.0) -> nn.Sequential:
    """Fully connected, with a linear last layer."""
    network = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        if len(network):
            network.extend(nn.Sequential(activation(), *[nn.Dropout(dropout)] * bool(dropout)))
        network.append(nn.Linear(inputs, outputs))
    return network


def descend(
    model: nn.Module,
    batch_loss: Callable[[Tensor], Tensor],
    count: int,
    epochs: int,
    batch_size: int,
    learning_rate: float,
) -> Iterator[float]:
    """Yields each epoch's mean loss. ``batch_loss`` takes row numbers. The rate falls to 0 along a cosine."""
    batches, rate = -(-count // whole(batch_size, "batch_size")), positive(learning_rate, "learning_rate")
    weights, steps = [own for own in model.parameters() if own.requires_grad], whole(epochs, "epochs") * batches
    optimiser = torch.optim.Adam(weights, rate, betas=(0.9, 0.99), fused=True)
    model.train()
    for epoch in range(epochs):
        total = torch.zeros((), device=weights[0].device)
        for step, rows in enumerate(torch.randperm(count).to(total.device).tensor_split(batches), epoch * batches):
            optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / steps)) / 2
            loss = batch_loss(rows)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach() * len(rows)
        if not math.isfinite(mean := float(total) / count):
            raise SolverError(f"The loss is {mean} in epoch {epoch + 1}; scale the data, or lower `learning_rate`.")
        yield mean
    model.eval()
