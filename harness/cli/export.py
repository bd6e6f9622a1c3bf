"""`boardbench export`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result


def command(
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: the latest.")] = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .json or .parquet file.")],
    table: Annotated[
        str,
        typer.Option(
            "--table",
            metavar="NAME",
            help="cases, samples (every timed inference), recommendations, comparisons, conversions, operators, "
            "operator_changes or layers.",
        ),
    ] = "cases",
    all: Annotated[bool, typer.Option("--all", help="Every run in the store.")] = False,
    on: options.On = None,
    model: options.Models = None,
    devices: options.Inventory = None,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Write the cases, or their raw samples, as CSV, JSON or Parquet."""
    from harness.api.export import export
    from harness.reporting.output_files import show_files

    result = export(runs, output=output, table=table, all=all, on=on, model=model, devices=devices, store=store)
    exit_with_result(result, json, show_files)
