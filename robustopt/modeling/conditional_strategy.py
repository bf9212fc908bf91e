"""Run a solution at realizations outside the set, where the big-M coefficients of its solve may be too small."""

from robustopt.conic.sparse import Floats
from robustopt.evaluation.distributional import EpigraphStrategy
from robustopt.evaluation.on_demand import RecourseStrategy
from robustopt.evaluation.unscaled import UnscaledStrategy
from robustopt.modeling.conditional_rows import ConditionalRows


def extend_strategy(
    strategy: UnscaledStrategy, conditional_rows: ConditionalRows | None, deviations: Floats
) -> UnscaledStrategy:
    """Return the same solution, on a program in which no relaxed row restricts it at ``deviations``."""
    if conditional_rows is None:
        return strategy
    scaled = strategy.scaled
    scaling = strategy.scaling
    has_conditional_recourse = (conditional_rows.is_conditional & conditional_rows.program.has_recourse).any()
    if isinstance(scaled, RecourseStrategy) or (isinstance(scaled, EpigraphStrategy) and has_conditional_recourse):
        program = scaling.scale_program(conditional_rows.build_recourse_program(strategy.values, deviations))
        return UnscaledStrategy(RecourseStrategy(program, scaled.values, program.nominal), scaling)
    return UnscaledStrategy(
        scaled.replace_program(scaling.scale_program(conditional_rows.build_evaluation_program())), scaling
    )
