"""`boardbench bisect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def _make_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help)


def command(
    suite: Annotated[
        Path | None, typer.Argument(metavar="[SUITE]", help="A suite or a model file. Default: the stored run's.")
    ] = None,
    model: Annotated[str | None, _make_option("--model", "NAME", "The model to bisect.")] = None,
    good: Annotated[
        str | None,
        _make_option("--good", "REF", "A git commit, a stored run, or runtime=SPEC. Default: the alert's baseline."),
    ] = None,
    bad: Annotated[
        str | None, _make_option("--bad", "REF", "As --good. Default: the alert's run, or HEAD after a good commit.")
    ] = None,
    build: Annotated[
        str | None,
        _make_option("--build", "COMMAND", "Makes the model's files, in the root of a temporary worktree."),
    ] = None,
    metric: Annotated[
        str | None,
        _make_option(
            "--metric", "NAME", "latency, load, memory, size, accuracy or failure. Default: the alert's, else latency."
        ),
    ] = None,
    on: options.On = None,
    variant: Annotated[str | None, _make_option("--variant", "NAME", "Only this variant, such as int8.")] = None,
    backend: Annotated[str | None, _make_option("--backend", "NAME", "Only this backend.")] = None,
    threads: Annotated[int | None, _make_option("--threads", "N", "Only this thread count.")] = None,
    runtime: options.Runtime = None,
    shape: options.Shapes = None,
    allow_emulation: options.AllowEmulation = False,
    threshold: Annotated[
        float | None,
        _make_option("--threshold", "PCT", "The smallest change of the metric that matters. Default: the suite's."),
    ] = None,
    max_time: Annotated[
        float | None, _make_option("--max-time", "SECONDS", "The time limit for one paired test.")
    ] = None,
    wait: options.Wait = None,
    devices: options.Inventory = None,
    ssh_config: options.SshConfig = None,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Find the commit, the stored run or the runtime version that made a model worse.

    After an alert of the gate, only --model is needed. Repeating an interrupted command resumes it.
    Exits with 1 if it finds one, with 0 if the bad end is no worse than the good one, and with 3 if it is undetermined.
    """
    keywords = options.to_api_keywords(locals())
    from harness.api.bisect import bisect
    from harness.reporting.bisection import show_bisections

    with show_progress() as progress:
        result = bisect(**keywords, progress=progress)
    exit_with_result(result, json, lambda console, _: show_bisections(console, result.bisections))
