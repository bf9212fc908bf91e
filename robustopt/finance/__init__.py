"""Portfolios, each robust one beside its nominal version. Returns go in as fractions, with a column for each asset."""

from robustopt.finance.cvar import portfolio_problem, wasserstein_cvar
from robustopt.finance.portfolio import Portfolio, compare
from robustopt.finance.variance import (
    Frontier,
    budget_robust,
    efficient_frontier,
    ellipsoidal_robust,
    least_variance,
    markowitz,
)
from robustopt.finance.wasserstein import wasserstein_least_variance, wasserstein_mean_variance

__all__ = [
    "Frontier",
    "Portfolio",
    "budget_robust",
    "compare",
    "efficient_frontier",
    "ellipsoidal_robust",
    "least_variance",
    "markowitz",
    "portfolio_problem",
    "wasserstein_cvar",
    "wasserstein_least_variance",
    "wasserstein_mean_variance",
]
