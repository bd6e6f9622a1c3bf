"""`boardbench audit`."""

from functools import partial
from typing import Annotated

import typer

from harness.cli import data_options as data
from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def command(
    source: data.Source,
    calibration: data.Calibration = None,
    all: Annotated[bool, typer.Option("--all", help="List every layer, not only the worst.")] = False,
    scale: data.Scale = None,
    mean: data.Mean = None,
    std: data.Std = None,
    resize: data.Resize = None,
    crop: data.Crop = None,
    letterbox: data.Letterbox = None,
    channels: data.Channels = None,
    model: options.Models = None,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    json: options.Json = False,
) -> None:
    """Per layer: is FP16 safe, and what does INT8 cost? Exits 1 if a layer is unsafe."""
    keywords = options.to_api_keywords(locals(), "all")
    from harness.api.audit import audit
    from harness.reporting.terminal.layers import show_layers

    with show_progress() as progress:
        result = audit(**keywords, progress=progress)
    exit_with_result(result, json, partial(show_layers, show_all=all))
