"""Estimate the magnitude of each variable and constraint from the data, and choose the units of a ``Scaling``.

The log2 magnitudes minimize a robust form of the least-squares criterion of Curtis and Reid (1972): each term of a
constraint should have the constraint's magnitude. Right-hand sides and bounds fix the overall level. The criterion is
equivariant, so a model in other units gets the same scaled program, up to ``_DEAD_ZONE``.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    constants,
    entry_rows,
    group_sums,
    row_max,
    scale_columns,
    with_data,
)
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.problem.scaling import Scaling

TYPICAL_MAGNITUDE = 16.0
"""The target magnitude of a scaled continuous variable, constraint term or parameter deviation."""
ROUNDOFF = 1e-15
"""A coefficient below this, beside far larger ones, is the rounding error of a zero, as in sin(pi)."""

_TARGET = np.log2(TYPICAL_MAGNITUDE)
_DEAD_ZONE = 4.0  # log2 of the factor within which a quantity keeps its unit
_PARAMETER_DEAD_ZONE = 7.0
_HUBER_THRESHOLD = 2.0
_SMALL_TERM_WEIGHT = 0.25
_SLACK_LIMIT_WEIGHT = 0.02
_MAX_REWEIGHTINGS = 10
_MAX_CG_ITERATIONS = 50
_MAX_COST_RATIO = 24.0  # log2 of the largest scaled cost coefficient
_MAX_OBJECTIVE = 1e8


@dataclass(frozen=True)
class _Observations:
    """Data that indicate the log2 magnitude of a node. Nodes are the rows followed by the columns.

    A *limit* only bounds the magnitude from above, and may be arbitrarily loose, as a big-M is.
    """

    node: Ints
    value: Floats
    is_limit: Mask


def estimate_scaling(program: UncertainProgram, outlook: Outlook | None) -> Scaling:
    """Choose units in which the variables, constraint terms and parameter deviations are near ``TYPICAL_MAGNITUDE``."""
    row_count = len(program.rows)
    is_fixed = program.lower == program.upper
    is_continuous = ~program.integer & ~is_fixed
    variation = program.compute_coefficient_variation(program.uncertainty.scales)
    sizes = _drop_roundoff(add(abs(program.rows.base), variation))
    terms = scale_columns(sizes, is_continuous)
    costs = terms[:1].toarray()[0]
    terms = _select_fitted_terms(terms)
    observations = _collect_observations(program, variation)
    magnitudes, is_determined = _fit_magnitudes(terms, observations)

    exponents = magnitudes - _TARGET
    row_exponents = exponents[:row_count]
    column_exponents = exponents[row_count:]
    is_constant = ~is_continuous & (~is_fixed | (program.lower == 0))
    is_constant[0] = True
    objective_exponent = _estimate_objective_exponent(
        program, sizes, np.where(is_constant, 0.0, column_exponents), is_determined[row_count:] | is_constant
    )
    _match_costs(exponents, terms, ~is_determined, costs, objective_exponent)

    common = _round_exponents(np.median(column_exponents[is_continuous]) if is_continuous.any() else 0.0)
    column_exponents = np.where(is_constant, 0.0, common + _round_exponents(column_exponents - common))
    row_exponents = common + _round_exponents(row_exponents - common)
    # A constraint on integers alone is scaled by its smallest coefficient.
    integer_terms = scale_columns(sizes, program.integer & ~is_fixed)
    is_integer_row = (row_max(terms) == 0) & (row_max(integer_terms) > 0)
    row_exponents[is_integer_row] = _round_exponents(_compute_smallest_exponents(integer_terms)[is_integer_row])
    row_exponents[0] = 2 * np.round(_round_exponents(objective_exponent) / 2)
    parameter_exponents = _choose_parameter_exponents(program)
    if outlook is not None:
        _share_chance_units(program, outlook, row_exponents, parameter_exponents)
    return Scaling(np.exp2(row_exponents), np.exp2(column_exponents), np.exp2(parameter_exponents))


def refine_scaling(scaling: Scaling, scaled: UncertainProgram, x: Floats, objective: float) -> Scaling | None:
    """Return better units if the solution ``x`` of ``scaled`` is so small or large that tolerances distort it."""
    is_continuous = ~scaled.integer & (scaled.lower < scaled.upper)
    largest = np.abs(x[is_continuous]).max(initial=0.0)
    # Values below 1e-7 are a solver's approximation of zero.
    if 1e-7 < largest < 2.0**-6:
        return _shift_units(scaling, scaled, largest / TYPICAL_MAGNITUDE)

    variation = scaled.compute_coefficient_variation(scaled.uncertainty.scales)
    costs = add(abs(scaled.rows.base[:1]), variation[:1]).toarray()[0] * (scaled.lower < scaled.upper)
    terms = costs * np.abs(x)
    if min(abs(objective), terms.sum()) > _MAX_OBJECTIVE and terms @ costs > _MAX_OBJECTIVE**0.5 * terms.sum():
        factor = terms.sum() / _MAX_OBJECTIVE**0.5
    else:
        # An optimal value of zero has no magnitude, so the smallest cost coefficient limits the refinement.
        costs += group_sums(scaled.squares.indices, scaled.squares.data**2, scaled.width)
        is_roundoff = (costs < 100 * ROUNDOFF) & (costs * scaling.objective_unit < ROUNDOFF * scaling.column_units)
        factor = max(abs(objective) / TYPICAL_MAGNITUDE, costs[~is_roundoff].min(initial=1.0))
        if factor >= 1 / TYPICAL_MAGNITUDE:
            return None
    row_units = scaling.row_units.copy()
    row_units[0] *= 4.0 ** np.round(np.log2(factor) / 2)
    return replace(scaling, row_units=row_units)


def perturb_scaling(scaling: Scaling, program: UncertainProgram) -> Scaling:
    """Return other units for a program on which the solver has failed.

    A tolerance on a variable with a huge penalty distorts the objective, so such a variable gets a smaller unit.
    Without one, every continuous variable does.
    """
    costs = np.abs(program.rows.base[:1].toarray()[0]) * scaling.column_units / scaling.objective_unit
    is_penalized = (costs > TYPICAL_MAGNITUDE**3) & ~program.integer & (program.lower < program.upper)
    if not is_penalized.any():
        return _shift_units(scaling, program, 1 / TYPICAL_MAGNITUDE)
    exponents = np.round(np.log2(np.where(is_penalized, costs, 1.0)) / 2)
    return replace(scaling, column_units=scaling.column_units / np.exp2(exponents))


def _shift_units(scaling: Scaling, program: UncertainProgram, factor: float) -> Scaling:
    """Multiply the units of the continuous variables, and of the rows that contain one, by about ``factor``."""
    factor = 4.0 ** np.round(np.log2(factor) / 2)
    is_continuous = ~program.integer & (program.lower < program.upper)
    has_continuous = row_max(scale_columns(program.rows.base, is_continuous)) > 0
    row_units = scaling.row_units * np.where(has_continuous, factor, 1.0)
    return replace(scaling, row_units=row_units, column_units=scaling.column_units * factor**is_continuous)


def _round_exponents(exponents: Floats | float, dead_zone: float = _DEAD_ZONE) -> Floats:
    return np.where(np.abs(exponents) <= dead_zone, 0.0, np.round(exponents))


def _drop_roundoff(sizes: Matrix) -> Matrix:
    largest = row_max(sizes[:, 1:])[entry_rows(sizes)]
    is_roundoff = (sizes.data < ROUNDOFF) & (sizes.data < 100 * ROUNDOFF * largest)
    return with_data(sizes, sizes.data * ~is_roundoff)


def _select_fitted_terms(terms: Matrix) -> Matrix:
    """Leave out the objective, and each coefficient that is negligible in both its row and its column."""
    row = entry_rows(terms)
    data = terms.data * (row > 0)
    column_max = np.zeros(terms.shape[1])
    np.maximum.at(column_max, terms.indices, data)
    is_negligible = data < 1e-11 * np.minimum(row_max(terms)[row], column_max[terms.indices])
    return with_data(terms, data * ~is_negligible)


def _compute_smallest_exponents(terms: Matrix) -> Floats:
    """Return log2 of the smallest entry of each row, but at least that of the largest minus 30."""
    smallest = np.full(terms.shape[0], np.inf)
    np.minimum.at(smallest, entry_rows(terms), terms.data)
    return np.log2(np.where(np.isinf(smallest), 1.0, np.maximum(smallest, row_max(terms) * 2.0**-30)))


def _collect_observations(program: UncertainProgram, variation: Matrix) -> _Observations:
    base = program.rows.base
    row_count = len(program.rows)
    row = entry_rows(base)
    is_fixed = program.lower == program.upper

    # The right-hand side with each binary at its most restrictive value. A big-M cancels out of it.
    is_binary = program.integer & (program.upper - program.lower <= 1)
    ends = np.where(base.data > 0, program.upper[base.indices], program.lower[base.indices])
    values = base.data * np.where(is_fixed[base.indices] | (is_binary[base.indices] & ~program.equality[row]), ends, 0)
    offsets = group_sums(row, values, row_count)
    offsets[np.abs(offsets) < 1e-14 * group_sums(row, np.abs(values), row_count)] = 0.0
    deviations = constants(variation)
    is_required = (offsets > 0) | program.equality | (deviations > 0)
    groups = [(np.arange(row_count), np.maximum(np.abs(offsets), deviations), ~is_required)]

    integer_terms = scale_columns(add(abs(base), variation), program.integer & ~is_fixed)
    groups.append((np.arange(row_count), row_max(integer_terms), ~program.equality))

    columns = row_count + np.arange(program.width)
    groups.append((columns, np.maximum(program.lower, -program.upper), np.zeros(program.width, dtype=bool)))
    limits = [np.where(is_fixed, 0.0, np.maximum(-program.lower, program.upper))]
    # A quadratic cost limits a variable to about its unconstrained minimizer.
    curvature = group_sums(program.squares.indices, program.squares.data**2, program.width)
    limits.append(np.abs(base[:1].toarray()[0]) / np.where(curvature > 0, 2 * curvature, np.inf))
    groups += [(columns, limit, np.ones(program.width, dtype=bool)) for limit in limits]

    node, size, is_limit = map(np.concatenate, zip(*groups, strict=True))
    is_valid = np.isfinite(size) & (size > ROUNDOFF) & (size < 1e20) & (node > 0)
    return _Observations(node[is_valid], np.log2(size[is_valid]), is_limit[is_valid])


def _build_graph(terms: Matrix, weights: Floats) -> sp.csr_array:
    """Return the upper triangle of the bipartite graph that links each row to its columns."""
    row_count, column_count = terms.shape
    starts = np.pad(terms.indptr, (0, column_count), mode="edge")
    return sp.csr_array((weights, row_count + terms.indices, starts), shape=(row_count + column_count,) * 2)


def _fit_magnitudes(terms: Matrix, observations: _Observations) -> tuple[Floats, Mask]:
    """Return each node's log2 magnitude, and whether an observation is connected to the node.

    Iteratively reweighted least squares minimizes an asymmetric Huber loss, in which a negligible term or a slack
    limit has little influence.
    """
    node_count = sum(terms.shape)
    row = entry_rows(terms)
    column = terms.shape[0] + terms.indices
    log_sizes = np.log2(terms.data)
    node, value, is_limit = observations.node, observations.value, observations.is_limit
    term_weights: Floats = np.ones(len(row))
    weights = np.where(is_limit, _SLACK_LIMIT_WEIGHT, 1.0)
    magnitudes: Floats = np.full(node_count, _TARGET)
    for iteration in range(_MAX_REWEIGHTINGS):
        graph = _build_graph(terms, term_weights)
        degrees = group_sums(row, term_weights, node_count) + group_sums(column, term_weights, node_count)
        degrees += group_sums(node, weights, node_count)
        forces = term_weights * log_sizes
        targets = group_sums(row, forces, node_count) - group_sums(column, forces, node_count)
        targets += group_sums(node, weights * value, node_count)
        laplacian = sp.diags_array(degrees, format="csr") - graph - graph.T
        jacobi = sp.diags_array(1 / np.where(degrees > 0, degrees, 1.0), format="csr")
        previous = magnitudes
        magnitudes = cg(laplacian, targets, previous, rtol=0, atol=1e-3, maxiter=_MAX_CG_ITERATIONS, M=jacobi)[0]
        if iteration and np.abs(magnitudes - previous).max() < 0.5:
            break
        residuals = log_sizes + magnitudes[column] - magnitudes[row]
        term_weights = _compute_huber_weights(residuals)
        term_weights[residuals < -_DEAD_ZONE] *= _SMALL_TERM_WEIGHT
        residuals = value - magnitudes[node]
        weights = _compute_huber_weights(residuals)
        is_slack = is_limit & (residuals > 0)
        weights[is_slack] *= _SLACK_LIMIT_WEIGHT * weights[is_slack]
    component = connected_components(graph, directed=False)[1]
    return magnitudes, np.isin(component, component[node])


def _compute_huber_weights(residuals: Floats) -> Floats:
    return 1 / np.maximum(1.0, np.abs(residuals) / _HUBER_THRESHOLD)


def _estimate_objective_exponent(
    program: UncertainProgram, sizes: Matrix, column_exponents: Floats, is_determined: Mask
) -> float:
    """Return log2 of a unit in which a typical cost coefficient is 1."""
    units = np.exp2(column_exponents)
    costs = sizes[:1].toarray()[0] * np.where(program.integer, 1 / TYPICAL_MAGNITUDE, units)
    costs += TYPICAL_MAGNITUDE * group_sums(program.squares.indices, program.squares.data**2, program.width) * units**2
    is_variable = (costs > 0) & (program.lower < program.upper)
    if (is_variable & is_determined).any():
        is_variable &= is_determined
    if not is_variable.any():
        return float(np.log2(costs[0] / TYPICAL_MAGNITUDE)) if costs[0] else 0.0
    exponents = np.log2(costs[is_variable])
    return float(max(np.quantile(exponents, 0.25, method="lower"), exponents.max() - _MAX_COST_RATIO))


def _match_costs(exponents: Floats, terms: Matrix, is_free: Mask, costs: Floats, objective_exponent: float) -> None:
    """Shift each component that has no right-hand side or bound, in place, so that its scaled costs are near 1."""
    nodes = terms.shape[0] + np.flatnonzero(costs)
    nodes = nodes[is_free[nodes]]
    if not len(nodes):
        return
    count, component = connected_components(_build_graph(terms, terms.data), directed=False)
    excess = np.log2(costs[nodes - terms.shape[0]]) + exponents[nodes] - objective_exponent
    counts = np.bincount(component[nodes], minlength=count)
    exponents -= (group_sums(component[nodes], excess, count) / np.maximum(1, counts))[component]


def _choose_parameter_exponents(program: UncertainProgram) -> Floats:
    uncertainty = program.uncertainty
    # Integer-valued parameters keep the unit 1.
    is_scalable = uncertainty.scales > 0
    for factor, coordinates in uncertainty.placed:
        is_scalable[coordinates] &= factor.hull() is factor
    exponents = np.zeros(uncertainty.dimension)
    if is_scalable.any():
        own = np.log2(uncertainty.scales[is_scalable]) - _TARGET
        common = _round_exponents(np.median(own), _PARAMETER_DEAD_ZONE)
        exponents[is_scalable] = common + _round_exponents(own - common, _PARAMETER_DEAD_ZONE)
    return exponents


def _share_chance_units(
    program: UncertainProgram, outlook: Outlook, row_exponents: Floats, parameter_exponents: Floats
) -> None:
    """The CVaR form of a joint chance constraint depends on the relative units of its rows and parameters."""
    for chance in outlook.chances:
        if len(chance.origins) > 1:
            rows = np.isin(program.origin, chance.origins)
            row_exponents[rows] = np.floor(np.median(row_exponents[rows]))
            parameter_exponents[outlook.coordinates] = np.floor(np.median(parameter_exponents[outlook.coordinates]))
