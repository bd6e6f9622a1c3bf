"""`boardbench fp16`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def command(
    size: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="N", help="Values per array. Repeatable. Default: 1k, 100k, 1M and 16M."),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option("--data", metavar="KIND", help="normal (default), relu, patterns or subnormal. Repeatable."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="Your own values: .npy, or raw FP16.")
    ] = None,
    byte_order: Annotated[
        str | None, typer.Option("--byte-order", metavar="ORDER", help="Byte order of a raw file: little or big.")
    ] = None,
    alignment: Annotated[
        str | None, typer.Option("--alignment", metavar="aligned,misaligned", help="Default: aligned, to 64 bytes.")
    ] = None,
    threads: Annotated[
        str | None, typer.Option("--threads", metavar="1,4", help="Or all, for 1 up to the device's cores. Default: 1.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Every kind of data, alignment and thread count.")] = False,
    workload: Annotated[
        str | None, typer.Option("--workload", metavar="yolov5", help="Time a detector's whole post-processing.")
    ] = None,
    candidates: Annotated[
        str | None,
        typer.Option("--candidates", metavar="20,300", help="Boxes above the confidence threshold. Default: 20."),
    ] = None,
    on: options.On = None,
    devices: options.Inventory = None,
    ssh_config: options.SshConfig = None,
    wait: options.Wait = None,
    store: options.StoreLocation = None,
    branch: options.Branch = None,
    label: options.Labels = None,
    json: options.Json = False,
) -> None:
    """Verify and time the FP16 conversion methods, and name the fastest exact one."""
    keywords = options.to_api_keywords(locals())
    from harness.api.fp16 import fp16
    from harness.reporting.conversions import show_fp16

    with show_progress() as progress:
        result = fp16(**keywords, progress=progress)
    exit_with_result(result, json, show_fp16)
