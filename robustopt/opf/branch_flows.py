"""The AC flows of a branch with a tap and a phase shift at its start, for any array library."""

from typing import Any, NamedTuple

import numpy as np

from robustopt.opf.system import System


class BranchModel(NamedTuple):
    """Columns with a row for each branch, per unit and in radians. ``charging`` is that at each end."""

    conductance: Any
    susceptance: Any
    charging: Any
    tap: Any
    shift: Any

    @classmethod
    def of(cls, system: System) -> "BranchModel":
        r, x, charging, tap, shift = system.branches[["r", "x", "b", "tap", "shift"]].to_numpy().T[:, :, None]
        series = 1 / (r + 1j * x)
        return cls(series.real, series.imag, charging / 2, tap, np.radians(shift))

    def flows(self, near: Any, far: Any, across: Any, library: Any) -> list[Any]:
        """The active and reactive power that enters at the start, and then at the end. ``near`` and ``far`` are the
        voltages there, and ``library`` has ``cos`` and ``sin``."""
        (g, b, charging, tap, shift), product = self, near * far / self.tap
        cosine, sine = product * library.cos(turn := across - shift), product * library.sin(turn)
        own, other, shunt = (near / tap) ** 2, far**2, b + charging
        active, twist, reactive, drag = g * cosine, b * sine, b * cosine, g * sine
        return [
            g * own - active - twist,
            reactive - drag - shunt * own,
            g * other - active + twist,
            reactive + drag - shunt * other,
        ]
