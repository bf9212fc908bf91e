"""AC optimal power flow in polar form, by Ipopt through CasADi."""

import time
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from robustopt.conic.sparse import Floats, picker
from robustopt.errors import ModelError, SolverError
from robustopt.opf.branch_flows import BranchModel
from robustopt.opf.results import PowerFlow
from robustopt.opf.system import read_system
from robustopt.power.linear_flow import islands_of
from robustopt.sets.labels import Labels, Numbers
from robustopt.solvers.control import FEASIBILITY

_COLD = {"print_level": 0, "sb": "yes", "tol": 1e-8, "max_iter": 500, "bound_relax_factor": 0.0}
_WARM = {"warm_start_init_point": "yes", "mu_init": 1e-5, "max_iter": 60}
_WARM |= {f"warm_start_{name}": 1e-6 for name in ("bound_push", "slack_bound_push", "mult_bound_push")}
_NEARNESS = 1e3  # or the barrier would hold a projection 1e-4 away from its bounds


class ACFlow:
    """The least cost under the AC equations, with limits on voltages, generators, apparent flows and angles.

    The problem is built once for a ``System`` or a MATPOWER file. It is not convex, so a solution is a local optimum,
    and a failure proves nothing. It needs the extra "ac".
    """

    def __init__(self, system: Any) -> None:
        try:
            import casadi
        except ImportError:
            raise SolverError('AC power flow needs CasADi; install robustopt with the extra "ac".') from None
        self.system = system = read_system(system)
        if system.has_reactive_costs:
            raise ModelError("The gencost table prices reactive power, which is not modelled; remove its second half.")
        buses, units, base = system.buses, system.generators, system.base
        self._last: dict[str, Floats] = {}
        self._casadi, self._island = casadi, islands_of(system.incidence)
        sizes = [len(buses), len(buses), len(units), len(units), system.segment_owners[1].max(initial=-1) + 1]
        # Each DC line has its active power at the start bus, and a reactive injection at each end.
        dc_limits = {
            "lbx": system.dc_lines[["Pmin", "QminF", "QminT"]].to_numpy().T.ravel() / base,
            "ubx": system.dc_lines[["Pmax", "QmaxF", "QmaxT"]].to_numpy().T.ravel() / base,
        }
        sizes.append(3 * len(system.dc_lines))
        self._cuts, x = np.cumsum([0, *sizes]), casadi.SX.sym("x", int(sum(sizes)))
        fixed = np.where(np.isin(np.arange(len(buses)), np.unique(self._island, return_index=True)[1]), 0.0, np.inf)
        self._limits = {
            name: np.concatenate([sign * fixed, buses[f"V{end}"], units[f"P{end}"] / base, units[f"Q{end}"] / base])
            for name, sign, end in (("lbx", -1, "min"), ("ubx", 1, "max"))
        }
        flat = np.clip(np.repeat([0.0, 1, 0, 0], sizes[:4]), *self._limits.values())
        self._flat = np.concatenate([flat, np.zeros(sizes[4]), np.clip(0.0, *dc_limits.values())])
        for name, side in (("lbx", -np.inf), ("ubx", np.inf)):
            self._limits[name] = np.concatenate([self._limits[name], np.full(sizes[4], side), dc_limits[name]])
        self._write(x, *casadi.vertsplit(x, self._cuts.tolist()))

    def _times(self, matrix: Any, vector: Any) -> Any:
        return self._casadi.mtimes(self._casadi.DM(sp.csc_matrix(matrix)), vector)

    def _write(self, x: Any, angle: Any, voltage: Any, active: Any, reactive: Any, curves: Any, dc: Any) -> None:
        ca, system, times = self._casadi, self.system, self._times
        buses, branches, units, base = system.buses, system.branches, system.generators, system.base
        starts, ends = (picker(places, len(buses)) for places in system.ends)
        rating, across = branches["rating"].to_numpy(), times(starts - ends, angle)
        model = BranchModel(*map(ca.DM, BranchModel.of(system)))
        flows = model.flows(times(starts, voltage), times(ends, voltage), across, ca)
        sent, back = flows[:2], flows[2:]
        loads, aims = ca.SX.sym("loads", len(buses), 2), ca.SX.sym("aims", len(buses) + len(units))
        shunts, rows = (buses["Gs"].to_numpy() / base, -buses["Bs"].to_numpy() / base), []
        transfer, *terminal_mvar = ca.vertsplit(dc, [i * len(system.dc_lines) for i in range(4)])
        imports = (
            times(system.dc_line_injections, transfer) - system.dc_line_fixed_losses / base,
            sum(map(times, system.dc_line_terminals, terminal_mvar)),
        )
        for k, made in enumerate((active, reactive)):
            leaving = times(starts.T, sent[k]) + times(ends.T, back[k]) + voltage**2 * shunts[k]
            rows.append((loads[:, k] + leaving - times(system.siting, made) - imports[k], 0.0, 0.0))
        rated = picker(places := np.flatnonzero(np.isfinite(rating)), len(rating), (base / rating[places]) ** 2)
        rows += [(times(rated, p**2 + q**2), -np.inf, 1.0) for p, q in (sent, back)]
        rows.append((across, *np.radians(branches[["angmin", "angmax"]].to_numpy().T)))
        (places, owners), slopes = system.segment_owners, system.segments["slope"].to_numpy()
        lines = times(picker(places, len(units), slopes), active) - times(picker(owners, curves.numel()), curves)
        rows.append((lines, -np.inf, -system.segments["intercept"].to_numpy() / base))
        constant, linear, square = units[["constant", "linear", "quadratic"]].to_numpy().T
        cost = constant.sum() + base * (ca.dot(ca.DM(linear), active) + ca.sum1(curves))
        cost += base**2 * ca.dot(ca.DM(square), active**2)
        self._scale, weights = base * max(1.0, np.abs([*linear, *slopes]).max()), ca.SX.sym("weights", aims.numel() + 1)
        distance = ca.dot(weights[1:], (ca.vertcat(voltage, active) - aims) ** 2)
        self._problem = {
            "x": x,
            "p": ca.vertcat(ca.vec(loads), aims, weights),
            "f": weights[0] * cost / self._scale + distance,
            "g": ca.vertcat(*(row for row, _, _ in rows)),
        }
        for name, side in (("lbg", 1), ("ubg", 2)):
            self._limits[name] = np.concatenate([np.broadcast_to(row[side], row[0].numel()) for row in rows])
        self._flows = ca.Function("flows", [x], [base * ca.horzcat(*sent, *back)])

    @cached_property
    def _cold(self) -> Any:
        return self._casadi.nlpsol("cold", "ipopt", self._problem, {"ipopt": _COLD, "print_time": False})

    @cached_property
    def _warm(self) -> Any:
        shared = {
            name: self._cold.get_function(f"nlp_{own}") for name, own in (("jac_g", "jac_g"), ("hess_lag", "hess_l"))
        }
        return self._casadi.nlpsol(
            "warm", "ipopt", self._problem, {"ipopt": _COLD | _WARM, "print_time": False, **shared}
        )

    def solve(self, demand: Any = None, reactive: Any = None, *, warm: bool = True) -> PowerFlow:
        """For the case's own loads, or others in MW and MVAr, as for ``System.with_demand``.

        If ``warm``, it starts from the last solution, and from flat voltages only if that fails.
        """
        began, count = time.perf_counter(), len(self.system.buses) + len(self.system.generators)
        parameters = self._parameters(demand, reactive, np.zeros(count), np.eye(1, count + 1)[0])
        found = self._run(self._warm, parameters, **self._last) if warm and self._last else None
        if (found := found or self._run(self._cold, parameters, x0=self._flat)) is not None:
            self._last = {"x0": found["x"], "lam_x0": found["lam_x"], "lam_g0": found["lam_g"]}
        return self._result(found, began, is_projection=False)

    def project(
        self, mw: Any, voltage: Any = None, demand: Any = None, reactive: Any = None, *, angle: Any = 0, mvar: Any = 0
    ) -> PowerFlow:
        """A feasible point that is locally nearest to the generators' ``mw`` and, if given, the buses' ``voltage``.

        The distance is the 2-norm in per unit. ``objective`` is the cost at that point, and there are no prices. The
        search starts from the ``angle`` and ``mvar`` given.
        """
        began, system = time.perf_counter(), self.system
        buses, units = (Labels.of(t.index) for t in (system.buses, system.generators))
        volts = Numbers.read(1.0 if voltage is None else voltage, "`voltage`").vector(buses)
        active, other = (Numbers.read(*own).vector(units) / system.base for own in ((mw, "`mw`"), (mvar, "`mvar`")))
        angles, start = np.radians(Numbers.read(angle, "`angle`").vector(buses)), self._flat.copy()
        angles -= angles[np.unique(self._island, return_index=True)[1]][self._island]
        start[: self._cuts[4]] = np.concatenate([angles, volts, active, other])
        weights = np.concatenate([[0.0], np.full(len(volts), voltage is not None), np.ones(len(active))])
        parameters = self._parameters(demand, reactive, np.concatenate([volts, active]), _NEARNESS * weights)
        found = self._run(self._cold, parameters, x0=start) or self._run(self._cold, parameters, x0=self._flat)
        return self._result(found, began, is_projection=True)

    def _parameters(self, demand: Any, reactive: Any, aims: Floats, weights: Floats) -> Floats:
        loads = np.concatenate([self.system.loads(demand), self.system.loads(reactive, "Qd")])
        return np.concatenate([loads / self.system.base, aims, weights])

    def _run(self, solver: Any, parameters: Floats, **start: Any) -> dict[str, Floats] | None:
        found = {name: value.full().ravel() for name, value in solver(p=parameters, **self._limits, **start).items()}
        self._ending = solver.stats()["return_status"]
        if self._ending == "NonIpopt_Exception_Thrown":  # CasADi has caught Ctrl-C
            raise KeyboardInterrupt
        violation = np.maximum(self._limits["lbg"] - found["g"], found["g"] - self._limits["ubg"]).max()
        return found if solver.stats()["success"] and violation <= FEASIBILITY else None

    def _result(self, found: dict[str, Floats] | None, began: float, *, is_projection: bool) -> PowerFlow:
        system, base = self.system, self.system.base
        if found is None:
            message = f"Ipopt found no AC solution ({self._ending}). That does not prove that there is none."
            return PowerFlow(kind="ac", status="unknown", message=message, seconds=time.perf_counter() - began)
        angle, voltage, active, reactive, _, dc = np.split(found["x"], self._cuts[1:-1])
        p, q, back_p, back_q = self._flows(found["x"]).full().T
        prices = np.nan if is_projection else found["lam_g"][: len(angle)] * self._scale / base
        angles = system.from_references(np.degrees(angle), self._island)
        buses = pd.DataFrame({"price": prices, "angle": angles, "voltage": voltage}, system.buses.index)
        tables = system.result_tables(
            {"mw": base * active, "mvar": base * reactive},
            {"mw": p, "mvar": q, "loss_mw": p + back_p},
            np.maximum(np.hypot(p, q), np.hypot(back_p, back_q)),
        )
        cost = system.cost(base * active)
        claim = f"a feasible point at the distance {np.sqrt(found['f'][0] / _NEARNESS):.4g}, which is locally the least"
        message = f"AC cost {cost:,.2f}: {claim if is_projection else 'a local optimum'}. No bound is proved."
        solution = (cost, buses, *tables, system.build_dc_line_table(base * dc[: len(system.dc_lines)]))
        seconds = time.perf_counter() - began
        return PowerFlow(kind="ac", status="locally_optimal", message=message, seconds=seconds, _solution=solution)


def ac_opf(system: Any) -> PowerFlow:
    """One solve of ``ACFlow``."""
    return ACFlow(system).solve()
