"""`boardbench demo`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def command(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The report.")] = Path("report.html"),
    on: options.On = None,
    devices: options.Inventory = None,
    ssh_config: options.SshConfig = None,
    runtime: options.Runtime = None,
    threads: options.Threads = None,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Benchmark a built-in model in each precision, and write the report."""
    keywords = options.to_api_keywords(locals())
    from harness.api.demo import demo
    from harness.reporting.terminal.run_summary import show_run

    with show_progress() as progress:
        result = demo(**keywords, progress=progress)
        progress.log("", f"The report is {output}.")
    exit_with_result(result, json, show_run)
