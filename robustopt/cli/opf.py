"""``robustopt opf``: optimal power flow."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from robustopt import ModelError, RobustOptError
from robustopt.interrupts import keeping
from robustopt.output import prepare_directory, text_writer, write_files

_FLOWS = "dc", "ac", "gaussian", "moments", "wasserstein"
_FOR_CHANCE = "source", "errors", "demand_std", "risk", "variance_price", "samples", "seed"


def opf(
    context: typer.Context,
    case: Annotated[Path, typer.Argument(metavar="CASE.m", help="A MATPOWER file.")],
    flow: Annotated[
        list[str] | None,
        Option(metavar="F", help="dc (the default), ac, gaussian, moments or wasserstein. May be repeated."),
    ] = None,
    susceptance: Annotated[str, Option(metavar="NAME", help="matpower, or powermodels as in PGLib.")] = "matpower",
    source: Annotated[
        list[str] | None, Option(metavar="BUS=MW,STD", help="An uncertain source; may be repeated. Default: the loads.")
    ] = None,
    errors: Annotated[
        Path | None, Option(metavar="CSV", help="Past errors in MW, a column for each bus; --source is then BUS=MW.")
    ] = None,
    radius: Annotated[float | None, Option(min=0, metavar="MW", help="Of the Wasserstein ball.")] = None,
    demand_std: Annotated[float, Option(min=0, metavar="SHARE", help="Of each load, if there is no --source.")] = 0.02,
    risk: Annotated[float, Option(metavar="P", help="For each side of each limit.")] = 0.01,
    variance_price: Annotated[float, Option(min=0, metavar="PRICE", help="For each MW² of the flows' variance.")] = 0,
    samples: Annotated[int, Option(min=0, metavar="N", help="Gaussian draws for the overload rate.")] = 10_000,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the draws.")] = 0,
    json_output: Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the tables and plots there.")] = None,
) -> None:
    """Solve a case's DC, AC or chance-constrained optimal power flow."""
    # These are slow to load, and --help needs none.
    from robustopt.cli.opf_flows import COLUMNS, as_table, solved
    from robustopt.cli.opf_sources import sources
    from robustopt.opf import read_system
    from robustopt.tables import as_columns, as_records

    try:
        kinds = list(dict.fromkeys(name.lower() for name in flow or ["dc"]))
        for name in sorted(set(kinds) - set(_FLOWS)):
            raise ModelError(f"--flow is {name!r}; use {', '.join(_FLOWS)}.")
        given = [
            name for name in _FOR_CHANCE if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
        ]
        if given and not set(kinds) & set(_FLOWS[2:]):
            raise ModelError(f"--{given[0].replace('_', '-')} needs --flow gaussian, moments or wasserstein.")
        if (source or errors) and "demand_std" in given:
            raise ModelError("--demand-std has no effect with --source or --errors; leave it out.")
        if ("wasserstein" in kinds) != (radius is not None) or (radius is not None and errors is None):
            raise ModelError("--flow wasserstein goes with --radius, and needs --errors; give all three.")
        if out is not None:
            prepare_directory(out)
        system, chance = read_system(case), {"risk": risk, "variance_price": variance_price}
        options = {"susceptance": susceptance.lower()}
        chance |= sources(system, source or [], demand_std, errors)
        flows: list[Any] = []
        with keeping(flows, "flows"):
            flows.extend(solved(kind, system, options["susceptance"], chance, radius or 0.0) for kind in kinds)
        if len(failed := [own.message for own in flows if own.status == "error"]) == len(flows):
            typer.echo("\n".join(failed), err=True)
            raise typer.Exit(1)
        table = as_table(flows, samples, seed)
        record = json.dumps({"results": as_records(table), "case": str(case), **options}, allow_nan=False)
        notes = [own.message for own in flows] + ["Only the chance-constrained flows have the sources."] * bool(
            source or errors
        )
        typer.echo(
            record if json_output else "\n".join([f"{case}: {system}", "", as_columns(table, COLUMNS), "", *notes])
        )
        if out is not None:
            written = write_files(out, {"results.csv": table.to_csv, "results.json": text_writer(record)})
            written += [path for own in flows if own.has_solution for path in own.save(out)]
            typer.echo(f"Wrote {', '.join(path.name for path in written)} to {out}.", err=json_output)
        if failed:
            raise typer.Exit(1)
    except RobustOptError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
