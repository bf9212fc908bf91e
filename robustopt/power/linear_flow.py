"""Flows under the DC approximation: susceptance × (the angle at a line's start − that at its end − its shift)."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from robustopt.conic.sparse import Floats, Ints, Matrix, picker
from robustopt.power.records import CaseError


def incidence_of(starts: Any, ends: Any, count: int) -> Matrix:
    """Lines × buses: 1 where a line starts, and −1 where it ends."""
    return picker(starts, count) - picker(ends, count)


def islands_of(incidence: Matrix) -> Ints:
    """Each bus's island, numbered from 0."""
    return connected_components(abs(incidence).T @ abs(incidence))[1]


class LinearFlow:
    """Each island's first bus has the angle 0, and takes up whatever its injections leave over."""

    def __init__(self, incidence: Matrix, susceptance: Floats, shift: Floats) -> None:
        self.incidence, self.susceptance, self.shift = incidence, susceptance, shift
        self.island, self.weighted = islands_of(incidence), sp.diags_array(susceptance) @ incidence
        self.references = np.unique(self.island, return_index=True)[1]
        self._free = np.delete(np.arange(len(self.island)), self.references)

    @cached_property
    def _factor(self) -> Any:
        try:
            return splu((self.incidence.T @ self.weighted)[self._free][:, self._free].tocsc(), "MMD_AT_PLUS_A")
        except RuntimeError:
            raise CaseError("The network's reactances cancel, so its flows are not defined; correct them.") from None

    def angle_changes(self, injections: Floats) -> Floats:
        angles = np.zeros(injections.shape)
        angles[self._free] = self._factor.solve(injections[self._free]) if len(self._free) else 0.0
        return angles

    def angles(self, injections: Floats) -> Floats:
        return self.angle_changes(injections + (self.susceptance * self.shift) @ self.incidence)

    def flows(self, injections: Floats) -> Floats:
        return self.weighted @ self.angles(injections) - self.susceptance * self.shift

    def changes(self, injections: Floats) -> Floats:
        """What each column of further injections adds to the flows."""
        return self.weighted @ self.angle_changes(injections)

    def factors(self, lines: Any = slice(None)) -> Floats:
        """Lines × buses: what one more MW at a bus adds to a flow."""
        factors = self.angle_changes(self.weighted[lines].T.toarray()).T
        return np.where(np.abs(factors) < 1e-11, 0.0, factors)
