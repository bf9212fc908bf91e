"""The defaults that the settings share with the command's help, which must load nothing heavy."""

DEMAND_DEVIATION, WIND_DEVIATION, BUDGET, MEMORY = 0.05, 0.3, 2.0, 0
HELD_OUT, SCENARIOS = 0.5, 10
RADII, COVERAGES = (0.05, 0.1, 0.2), (0.5, 0.8, 0.95)
SHEDDING_PRICE, RESERVE_PRICE = 10_000.0, 1000.0
