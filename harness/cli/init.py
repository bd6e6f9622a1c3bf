from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result


def command(
    models: Annotated[list[Path] | None, typer.Argument(metavar="[MODEL...]")] = None,
    on: Annotated[
        list[str] | None, typer.Option("--on", metavar="HOST", help="A board, as user@host:port. Repeatable.")
    ] = None,
    folder: Annotated[Path, typer.Option(metavar="DIR", help="The output directory.")] = Path(),
    json: options.Json = False,
) -> None:
    """Write a first suite and inventory, for your models or a built-in one."""
    from harness.api.init import init

    result = init(models, on=on, folder=folder)
    suite, inventory = (row["path"] for row in result.get_rows("files"))
    exit_with_result(
        result, json, lambda console, _: console.print(f"Wrote {suite} and {inventory}. Next: boardbench run {suite}")
    )
