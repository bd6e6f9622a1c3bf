"""`boardbench store`."""

from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result, show_progress

command = typer.Typer(help="Merge stores, or drop old samples.", no_args_is_help=True, rich_markup_mode=None)


@command.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A directory or a URL.")],
    target: Annotated[
        str | None, typer.Argument(metavar="[TARGET]", help="Default: $BOARDBENCH_STORE, else results/.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Merge one store into another. Safe to repeat."""
    from harness.api.copy_store import copy_store
    from harness.reporting.store import show_copied

    with show_progress() as progress:
        result = copy_store(source, target, progress=progress)
    exit_with_result(result, json, show_copied)


@command.command()
def prune(
    keep_days: Annotated[float, typer.Option(metavar="DAYS", help="Keep all data of runs newer than this.")] = 90,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report what would be deleted.")] = False,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Drop old raw samples and unneeded files. Summaries and baselines stay."""
    from harness.api.prune_store import prune_store
    from harness.reporting.store import show_pruned

    exit_with_result(prune_store(keep_days=keep_days, dry_run=dry_run, store=store), json, show_pruned)
