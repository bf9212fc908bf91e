"""``robustopt uc``: robust unit commitment."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from robustopt import ModelError, RobustOptError, power
from robustopt.output import prepare_directory
from robustopt.power import defaults

_FOR_SETS = ["demand_deviation", "wind_deviation", "budget", "total_budget", "memory", "net_load", "allow_surplus"]
_FOR_SETS += ["cheapest_at_nominal", "samples", "sweep"]
_FOR_HISTORY = ["radius", "coverage", "held_out", "scenarios", "shedding_price", "reserve_price"]


def uc(
    context: typer.Context,
    case: Annotated[
        Path | None, typer.Argument(metavar="[CASE.json]", help="A PGLib-UC file. Default: a bundled RTS-GMLC day.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="P",
            help="nominal, static, affine or exact (default: all but exact). With --forecasts: nominal, "
            "sample-average, wasserstein or budget (default: all). May be repeated.",
        ),
    ] = None,
    network: Annotated[
        Path | None, Option(metavar="CASE.m", help="A MATPOWER file: adds DC line limits, and demand at each bus.")
    ] = None,
    buses: Annotated[
        Path | None, Option(metavar="FILE.json", help="Units' buses by name. Default: the number that starts a name.")
    ] = None,
    hours: Annotated[
        int | None, Option(metavar="N", help="The first N hours. Default: 24, or all of a shorter case.")
    ] = None,
    demand_deviation: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Of the forecast.")
    ] = defaults.DEMAND_DEVIATION,
    wind_deviation: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Of the forecast.")
    ] = defaults.WIND_DEVIATION,
    budget: Annotated[
        float, Option(min=0, metavar="G", help="Limit on each hour's scaled deviations.")
    ] = defaults.BUDGET,
    total_budget: Annotated[
        float | None, Option(min=0, metavar="G|inf", help="The same for the horizon. Default: half the hours.")
    ] = None,
    renewable: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An uncertain renewable, or a pattern; may be repeated. Default: *wind*."),
    ] = None,
    memory: Annotated[
        int, Option(min=0, metavar="N", help="Earlier hours that the affine dispatch also sees.")
    ] = defaults.MEMORY,
    net_load: Annotated[bool, Option("--net-load", help="One slope an hour, on demand less wind.")] = False,
    allow_surplus: Annotated[
        bool, Option("--allow-surplus", help="Let supply exceed demand under every policy.")
    ] = False,
    cheapest_at_nominal: Annotated[
        bool, Option("--cheapest-at-nominal", help="Break ties by the cost at the forecast.")
    ] = False,
    gap: Annotated[float, Option(min=0, metavar="SHARE", help="The relative gap to prove.")] = 0.005,
    time_limit: Annotated[float, Option(min=0, metavar="S", help="Seconds for each policy's solve.")] = 300,
    samples: Annotated[int, Option(min=0, metavar="N", help="Sampled days for the out-of-sample figures.")] = 200,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the samples.")] = 0,
    sweep: Annotated[
        str | None, Option(metavar="NAME=G,G,...", help="Solve at each value of budget or total-budget.")
    ] = None,
    forecasts: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Past forecasts: commit from their errors. Needs --actuals.")
    ] = None,
    actuals: Annotated[
        Path | None, Option(metavar="FILE.csv", help="The output that followed those forecasts.")
    ] = None,
    held_out: Annotated[float, Option(metavar="SHARE", help="Of the past days, kept for judging.")] = defaults.HELD_OUT,
    scenarios: Annotated[
        int, Option(metavar="N", help="Training days that stand for them all in a solve.")
    ] = defaults.SCENARIOS,
    radius: Annotated[
        list[float] | None, Option(metavar="SHARE", help=f"Wasserstein radii to try. Default: {defaults.RADII}.")
    ] = None,
    coverage: Annotated[
        list[float] | None, Option(metavar="SHARE", help=f"Budget sets to try. Default: {defaults.COVERAGES}.")
    ] = None,
    shedding_price: Annotated[
        float, Option(metavar="PRICE", help="With --forecasts: for each MWh unserved.")
    ] = defaults.SHEDDING_PRICE,
    reserve_price: Annotated[
        float, Option(metavar="PRICE", help="With --forecasts: for each MWh of reserve not held.")
    ] = defaults.RESERVE_PRICE,
    capacity: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=MW",
            help="Caps an uncertain renewable, by name or pattern; may be repeated. Default: its highest forecast in "
            "the case or, with --forecasts, its highest value there or in the files.",
        ),
    ] = None,
    ignore_unknown_fields: Annotated[
        bool, Option("--ignore-unknown-fields", help="Skip fields of the case that the model does not use.")
    ] = False,
    json_output: Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the solution, schedules and plots there.")] = None,
) -> None:
    """Compare nominal, static, affine and exact unit commitment under uncertain demand and wind; or, from past
    forecasts and actuals, sample-average, Wasserstein and budget commitments on days that none of them saw.

    The time limit, or Ctrl-C, keeps the best verified solution and its gap.
    """
    # These are slow to load, and --help needs none.
    from robustopt.cli import uc_report as report
    from robustopt.power.data_driven import POLICIES as HISTORY_POLICIES
    from robustopt.power.files import write_sweep
    from robustopt.power.run import DEFAULT_POLICIES, prepared_case

    from_history = forecasts is not None or actuals is not None
    policies = [name.lower() for name in policy or (HISTORY_POLICIES if from_history else DEFAULT_POLICIES)]
    shared: dict[str, Any] = {name: context.params[name] for name in ("hours", "gap", "time_limit", "seed")}
    shared |= {"network": network, "buses": buses, "renewables": renewable}
    shared["progress"] = not json_output or sys.stderr.isatty()
    try:
        _refuse_strays(context, from_history)
        if out is not None:
            prepare_directory(out)
        shared["capacities"] = _read_capacities(capacity or [])
        options = shared | {name: context.params[name] for name in _FOR_SETS if name != "sweep"}
        case_data = power.read_case(case, ignore_unknown_fields=ignore_unknown_fields)
        if from_history:
            if forecasts is None or actuals is None:
                raise ModelError("--forecasts and --actuals go together; give both.")
            shared |= {name: context.params[name] for name in _FOR_HISTORY[2:]}
            shared |= {"radii": radius or defaults.RADII, "coverages": coverage or defaults.COVERAGES}
            comparison = power.compare_on_history(case_data, power.read_history(forecasts, actuals), policies, **shared)
            _show((report.comparison_as_json if json_output else report.comparison_as_text)(comparison, case))
            written = [] if out is None else comparison.save(out)
        elif sweep is None:
            study = power.unit_commitment(case_data, policies, **options)
            _show((report.as_json if json_output else report.as_text)(study, case))
            written = [] if out is None else study.save(out)
        else:
            over, values = _read_sweep(sweep)
            del options[over]
            table = power.budget_sweep(case_data, values, policies, over=over, **options)
            solved_case = prepared_case(case_data, hours, None, None)
            _show((report.sweep_as_json if json_output else report.sweep_as_text)(table, solved_case, case))
            written = [] if out is None else write_sweep(table, out)
        if written and not json_output:
            typer.echo(f"Wrote {', '.join(path.name for path in written)} to {out}.")
    except RobustOptError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def _show(shown: str | dict[str, Any]) -> None:
    typer.echo(shown if isinstance(shown, str) else json.dumps(shown, allow_nan=False))


def _read_sweep(given: str) -> tuple[str, list[Any]]:
    from robustopt.power.sweep import BUDGETS

    name, _, values = given.partition("=")
    if (over := name.strip().lower().replace("-", "_")) not in BUDGETS or not values:
        raise ModelError(f"--sweep is {given!r}; write it like total-budget=0,6,12 or budget=0,1,2.")
    return over, [value.strip() for value in values.split(",")]


def _refuse_strays(context: typer.Context, from_history: bool) -> None:
    for name in _FOR_SETS if from_history else _FOR_HISTORY:
        source = context.get_parameter_source(name)
        if source is not None and source.name == "COMMANDLINE":
            remedy = (
                "has no effect with --forecasts; leave it out" if from_history else "needs --forecasts and --actuals"
            )
            raise ModelError(f"--{name.replace('_', '-')} {remedy}.")


def _read_capacities(given: list[str]) -> dict[str, str]:
    for entry in (entry for entry in given if "=" not in entry):
        raise ModelError(f"--capacity is {entry!r}; write it like 309_WIND_1=148.3.")
    return {name.strip(): value.strip() for name, _, value in (entry.rpartition("=") for entry in given)}
