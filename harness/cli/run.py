from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli import options
from harness.cli.output import exit_with_verdicts, show_progress


def _build_count_option(name: str, help: str) -> Any:
    return typer.Option(name, metavar="N", help=f"{help} Default: adaptive.")


def command(
    sources: Annotated[list[Path] | None, typer.Argument(metavar="SUITE.toml | MODEL...")] = None,
    on: options.On = None,
    model: options.Models = None,
    devices: options.Inventory = None,
    ssh_config: options.SshConfig = None,
    runtime: Annotated[
        list[str] | None,
        typer.Option("--runtime", metavar="SPEC", help="Such as tflite-runtime==2.14.0, or system. Repeatable."),
    ] = None,
    threads: options.Threads = None,
    backend: options.Backends = None,
    allow_emulation: options.AllowEmulation = False,
    cores: options.Cores = None,
    governor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Set this CPU governor during the run, such as performance.")
    ] = None,
    shape: options.Shapes = None,
    range: Annotated[
        list[str] | None, typer.Option(metavar="[INPUT=]LOW,HIGH", help="The range of random inputs. Repeatable.")
    ] = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="[INPUT=]FILE", help="Time on this file's values. Repeatable.")
    ] = None,
    signature: options.Signature = None,
    trials: Annotated[int | None, _build_count_option("--trials", "Fresh processes per case.")] = None,
    warmup: Annotated[int | None, _build_count_option("--warmup", "Untimed inferences per trial.")] = None,
    runs: Annotated[int | None, _build_count_option("--runs", "Timed inferences per trial.")] = None,
    max_time: options.MaxTime = None,
    sustain: Annotated[
        str | None, typer.Option(metavar="10m", help="Also run each case this long, and record how it slows.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="PER_SECOND", help="Also pace inferences, and count missed deadlines.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also store the time per operator.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Also store each FP32 model's audit.")] = False,
    require_full_delegation: Annotated[
        bool, typer.Option("--require-full-delegation", help="Fail a case that leaves any operator undelegated.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Then compare the run with its baselines.")] = False,
    threshold: options.Threshold = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cases and estimate the time.")] = False,
    deadline: Annotated[
        str | None, typer.Option(metavar="6h | 06:30", help="Stop cleanly after this long, or at this time.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the latest run, with its own options.")] = False,
    wait: options.Wait = None,
    branch: options.Branch = None,
    label: options.Labels = None,
    store: options.StoreLocation = None,
    verbose: options.Verbose = False,
    json: options.Json = False,
) -> None:
    """Measure every case and store the run."""
    keywords = options.to_api_keywords(locals(), "sources")
    from harness.api.run import run
    from harness.command_result import CommandInterrupt

    with show_progress() as progress:
        try:
            result = run(sources or [], **keywords, progress=progress)
        except CommandInterrupt as interrupt:
            result = interrupt.result
    from harness.reporting.terminal.run_summary import show_plan, show_run

    exit_with_verdicts(result, json, show_plan if dry_run else partial(show_run, verbose=verbose))
