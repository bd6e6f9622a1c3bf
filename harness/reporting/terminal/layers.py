"""Print the audit in the terminal."""

import math
from itertools import groupby
from typing import TYPE_CHECKING

from harness.command_result import CommandResult
from harness.models.layers import get_short_name
from harness.records.layer import Layer
from harness.reporting.formatting import MISSING, format_number, sanitize_text
from harness.reporting.terminal.console import build_rich_table

if TYPE_CHECKING:
    from rich.console import Console

DEFAULT_ROW_COUNT = 10

_WEIGHT_COLUMNS = (">rank", "layer", ">min", ">max", ">scale", ">tensor dB", ">channel dB")
_ACTIVATION_COLUMNS = (">rank", "layer", ">alone dB", ">weights dB", ">output dB", ">scale", ">zero", ">clip")


def show_layers(console: Console, result: CommandResult, *, show_all: bool = False) -> None:
    """Print each model's unsafe layers and its most sensitive ones, or every layer with `show_all`."""
    if not result.records["layers"]:
        console.print("No layer has float tensors, so there is nothing to audit.")
    for model, rows in groupby(result.records["layers"], key=lambda layer: layer.model):
        layers = list(rows)
        has_activations = any(layer.output_nan_pct is not None for layer in layers)
        _show_fp16(console, model, layers, has_activations)
        ranked = sorted(layers, key=lambda layer: layer.harm_rank or math.inf)
        shown = ranked if show_all else [layer for layer in ranked[:DEFAULT_ROW_COUNT] if layer.harm_rank]
        if shown:
            _show_int8(console, model, shown, len(layers), has_activations)


def _show_fp16(console: Console, model: str, layers: list[Layer], has_activations: bool) -> None:
    unsafe = [(get_short_name(layer.name), layer.fp16, layer.finding) for layer in layers if layer.is_unsafe_in_fp16]
    if unsafe:
        title = f"{model}: {len(unsafe)} of {len(layers)} layers are unsafe in FP16"
        console.print(build_rich_table(title, ("layer", "fp16", "why"), unsafe))
    else:
        checked = "weights and activations" if has_activations else "weights"
        console.print(sanitize_text(f"{model}: FP16 is safe for the {checked} of every layer."), style="green")
    console.print()


def _show_int8(console: Console, model: str, layers: list[Layer], total: int, has_activations: bool) -> None:
    ranked_by = "the error in the model's outputs" if has_activations else "their weights' error"
    title = f"{model} in INT8: {len(layers)} of {total} layers, by {ranked_by}"
    columns, format_cells = (
        (_ACTIVATION_COLUMNS, _format_activation_cells) if has_activations else (_WEIGHT_COLUMNS, _format_weight_cells)
    )
    rows = [(layer.harm_rank or MISSING, get_short_name(layer.name), *format_cells(layer)) for layer in layers]
    console.print(build_rich_table(title, [name.replace(" dB", "\ndB") for name in columns], rows))
    console.print(
        "alone: the SQNR of the model's outputs with only this layer in INT8 (~: estimated).\n"
        "scale, zero: its output's. clip: clipping's share of its output's error."
        if has_activations
        else "dB: the SQNR with one scale for the tensor, or one for each channel.\n"
        "--calibration adds the activations, and ranks layers by measured output error.",
        style="dim",
    )
    if collapsing := [get_short_name(layer.name) for layer in layers if layer.harm_collapses]:
        console.print(
            sanitize_text(f"In INT8, these layers make output channels constant: {', '.join(collapsing)}"), style="red"
        )
    console.print()


def _format_weight_cells(layer: Layer) -> list[str]:
    return list(
        map(format_number, (layer.min, layer.max, layer.scale, layer.symmetric_sqnr_db, layer.per_channel_sqnr_db))
    )


def _format_activation_cells(layer: Layer) -> list[str]:
    weights = layer.int8_sqnr_db if layer.weights else None
    alone = "~" * bool(layer.harm_estimated) + format_number(layer.harm_sqnr_db)
    figures = (weights, layer.output_int8_sqnr_db, layer.output_scale, layer.output_zero_point)
    clipping, rounding = layer.output_clipping_mse or 0, layer.output_rounding_mse or 0
    return [
        alone,
        *map(format_number, figures),
        f"{clipping / (clipping + rounding):.0%}" if clipping + rounding else MISSING,
    ]
