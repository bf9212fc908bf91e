"""Train a model under constraints by Lagrangian duality (Fioretto, Mak and Van Hentenryck, 2020)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustopt.errors import ModelError
from robustopt.learning.descent import chosen_device, descend, seeded
from robustopt.sets.labels import Numbers

Families = Callable[[Tensor, Tensor, Tensor], Mapping[str, Tensor]]


def train_constrained(
    model: nn.Module,
    inputs: Any,
    targets: Any,
    *,
    inequalities: Families | None = None,
    equalities: Families | None = None,
    dual_step: float = 0.01,
    loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.mse_loss,
    epochs: int = 80,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    seed: int = 0,
    device: Any = None,
) -> pd.DataFrame:
    """Train ``model`` in place on loss(outputs, targets) + Σ λ·ν, with a multiplier λ for each family of constraints.

    ``inequalities`` and ``equalities`` are functions of a batch's (outputs, inputs, targets). They return a tensor for
    each family by name: g for g ≤ 0, and h for h = 0. Its violation degree ν is the mean of max(0, g), or of |h|. Each
    λ starts at 0, and after each epoch gains ``dual_step`` × ν. So a step of 0 trains the plain model.

    The result is local, and no constraint is guaranteed. The model is left on ``device``, by default a GPU if there is
    one. Returns a line for each epoch: the ``loss``, and each family's ``violation`` and ``multiplier``.
    """
    step = Numbers.read(dual_step, "`dual_step`", signed=False).scalar()
    weight = next(model.to(chosen_device(device)).parameters())
    given, wanted = _tensor(inputs, "`inputs`", weight), _tensor(targets, "`targets`", weight)
    if (
        loss is not nn.functional.mse_loss
        and not isinstance(targets, Tensor)
        and np.asarray(targets).dtype.kind in "iu"
    ):
        wanted = torch.tensor(np.asarray(targets), dtype=torch.long, device=weight.device)
    if not len(given) or len(given) != len(wanted):
        raise ModelError(f"`inputs` has {len(given)} rows and `targets` {len(wanted)}; give one of each for each case.")
    names: list[str] = []

    def measured(rows: Any) -> Tensor:
        """The loss, and then the degrees."""
        batch = model(own := given[rows]), own, wanted[rows]
        if loss is nn.functional.mse_loss and batch[0].shape != batch[2].shape:
            raise ModelError(
                f"The model gives rows of the shape {tuple(batch[0].shape[1:])}; give `targets` that shape."
            )
        with torch.set_grad_enabled(bool(step) and torch.is_grad_enabled()):
            kinds = (inequalities, torch.relu), (equalities, torch.abs)
            degrees = [(n, size(g).sum() / max(1, g.numel())) for f, size in kinds if f for n, g in f(*batch).items()]
        names[:] = [name for name, _ in degrees]
        return torch.stack([loss(batch[0], batch[2]), *(degree for _, degree in degrees)])

    def batch_loss(rows: Tensor) -> Tensor:
        totals.add_((terms := measured(rows)).detach(), alpha=len(rows) / len(given))
        return terms @ prices

    with torch.no_grad():
        model.eval()
        totals = torch.zeros_like(measured(slice(2)))
    if len(set(names)) < len(names):
        raise ModelError("An inequality and an equality have the same name; rename one.")
    prices, lines = torch.zeros_like(totals), []
    prices[0] = 1
    with seeded(seed):
        for _ in descend(model, batch_loss, len(given), epochs, batch_size, learning_rate):
            lines.append([*totals.tolist(), *prices[1:].tolist()])
            prices[1:] += step * totals[1:]
            totals.zero_()
    columns = [("loss", ""), *((kind, name) for kind in ("violation", "multiplier") for name in names)]
    return pd.DataFrame(lines, pd.RangeIndex(1, epochs + 1, name="epoch"), pd.MultiIndex.from_tuples(columns))


def _tensor(given: Any, field: str, like: Tensor) -> Tensor:
    """A tensor of whole numbers, such as classes, stays one."""
    if isinstance(given, Tensor) and not given.is_floating_point():
        return given.to(like.device)
    values = Numbers.read(given.detach().cpu().numpy() if isinstance(given, Tensor) else given, field).values
    return torch.from_numpy(np.atleast_1d(values)).to(like.device, like.dtype)
