from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result


def command(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: this branch's latest.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="The reason to record in the log.")] = None,
    on: options.On = None,
    model: options.Models = None,
    undo: Annotated[bool, typer.Option("--undo", help="Revert the latest acceptance, or the one named.")] = False,
    log: Annotated[bool, typer.Option("--log", help="Only list the acceptances so far.")] = False,
    branch: options.Branch = None,
    devices: options.Inventory = None,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Make a run's ok cases the baselines, and retire those that it no longer has."""
    from harness.api.accept import accept
    from harness.reporting.gate import show_acceptances

    result = accept(
        run, reason=reason, on=on, model=model, undo=undo, log=log, branch=branch, devices=devices, store=store
    )
    exit_with_result(result, json, show_acceptances)
