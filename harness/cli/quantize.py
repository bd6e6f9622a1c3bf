"""`boardbench quantize`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli import data_options as data
from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def _make_mixed_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"For mixed: {help}")


def command(
    source: data.Source,
    to: Annotated[
        list[str] | None,
        typer.Option(
            "--to",
            metavar="fp16,int8",
            help="Any of fp16, dynamic, int8, int16 and mixed. Default: the suite's derive, else the first three "
            "(int8 only with data).",
        ),
    ] = None,
    calibration: data.Calibration = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Overwrite existing files with different content.")] = False,
    keep_fp32: Annotated[
        list[str] | None,
        _make_mixed_option("--keep-fp32", "LAYER", "a layer, scope or glob, in place of a search. Repeatable."),
    ] = None,
    top1_loss: Annotated[
        float | None, _make_mixed_option("--top1-loss", "POINTS", "the budget. Default, with labels: 1.")
    ] = None,
    sqnr_db: Annotated[
        float | None, _make_mixed_option("--sqnr-db", "DB", "the budget. Default, without labels: 20.")
    ] = None,
    validation: Annotated[
        Path | None,
        _make_mixed_option("--validation", "DATA", "the data to evaluate on. Default: the calibration data."),
    ] = None,
    classes: Annotated[
        Path | None, _make_mixed_option("--classes", "FILE", "class names, one per line, in the model's order.")
    ] = None,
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
    """Derive FP16, dynamic, INT8, INT16 and mixed files from an FP32 model."""
    keywords = options.to_api_keywords(locals())
    from harness.api.quantize import quantize
    from harness.reporting.terminal.variants import show_variants

    with show_progress() as progress:
        result = quantize(**keywords, progress=progress)
    exit_with_result(result, json, show_variants)
