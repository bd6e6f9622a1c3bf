"""The colors, axes, layout and text escaping that every chart uses."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from harness.reporting.abbreviation import abbreviate_names, truncate_name
from harness.reporting.formatting import sanitize_text
from harness.reporting.report.labels import FilterScope, Label

type PlotlySpec = dict[str, Any]  # a figure, trace, axis or shape in plotly's JSON schema

# The Okabe-Ito palette, which stays distinguishable with the common color vision deficiencies.
PRECISION_COLORS = {
    "fp32": "#0072B2",
    "fp16": "#56B4E9",
    "dynamic": "#E69F00",
    "int8": "#009E73",
    "uint8": "#000000",
    "int16": "#D55E00",
    "int4": "#F0E442",
    "mixed": "#CC79A7",
}
# For series that are not precisions, from Paul Tol's muted palette.
SERIES_COLORS = ("#332288", "#999933", "#AA4499", "#777777", "#882255", "#CC6677")
SERIES_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down")
TEXT_COLOR, MUTED_COLOR, GRID_COLOR, ALERT_COLOR = "#1c2430", "#667085", "#e9ecf1", "#b42318"
FONT_FAMILY = "Inter, system-ui, -apple-system, Segoe UI, Roboto, Helvetica Neue, Arial, sans-serif"


@dataclass
class Chart:
    """A plotly figure. The page filters it by `scope`, and its traces by the precision in their `meta`."""

    name: str  # the kind of chart, as passed to `figures()`
    title: str
    scope: FilterScope
    figure: PlotlySpec = field(repr=False)
    wide: bool = False
    qualifier: str = ""  # distinguishes charts with the same name and title

    @property
    def scopes(self) -> list[FilterScope]:
        """One scope for each precision that has a trace."""
        precisions = dict.fromkeys(trace["meta"] for trace in self.figure["data"] if trace.get("meta"))
        return [self.scope._replace(precision=precision) for precision in precisions] or [self.scope]


def escape_chart_text(text: str, max_length: int = 200) -> str:
    """Truncate and escape `text`, in which plotly would otherwise interpret tags, links and TeX."""
    text = truncate_name(sanitize_text(text), max_length)
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def escape_chart_labels(labels: Sequence[str], max_length: int) -> list[str]:
    """Abbreviate and escape `labels`. Different labels stay different."""
    abbreviations = abbreviate_names(labels, max_length)
    return [escape_chart_text(abbreviations[label]) for label in labels]


def get_precision_color(label: Label) -> str:
    return PRECISION_COLORS.get(label.scope.precision or "", MUTED_COLOR)


def round_values(values: Iterable[float | None]) -> list[float | None]:
    """Round to five significant digits, which is more than a chart resolves and a third of the bytes."""
    return [None if value is None else float(f"{value:.5g}") for value in values]


def create_line_traces(labels: Sequence[Label]) -> list[PlotlySpec]:
    """Create a trace without data for each label: its precision's color, and a dash that is its own in that color."""
    dashes = {label.scope.precision: cycle(("solid", "dot", "dash", "dashdot", "longdash")) for label in labels}
    names = escape_chart_labels([label.configuration for label in labels], 40)
    return [
        {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "meta": label.scope.precision,
            "line": {"color": get_precision_color(label), "dash": next(dashes[label.scope.precision]), "width": 1.8},
        }
        for label, name in zip(labels, names, strict=True)
    ]


def create_error_bars(intervals: Iterable[tuple[float | None, float | None, float | None]]) -> PlotlySpec:
    """Create error bars from (low, value, high) triples. A triple that contains None has no bar."""
    below: list[float | None] = []
    above: list[float | None] = []
    for low, value, high in intervals:
        below.append(None if low is None or value is None else abs(value - low))
        above.append(None if high is None or value is None else abs(high - value))
    distances = {"array": round_values(above), "arrayminus": round_values(below)}
    return {"visible": any(above), **distances, "thickness": 1, "width": 3}


def create_axis(title: str = "", **overrides: Any) -> PlotlySpec:
    return {
        "title": {"text": title, "font": {"size": 12, "color": MUTED_COLOR}, "standoff": 8},
        "gridcolor": GRID_COLOR,
        "zerolinecolor": "#c5ccd6",
        "tickfont": {"size": 11, "color": MUTED_COLOR},
        "exponentformat": "none",
        "automargin": True,
    } | overrides


def create_value_axis(title: str, values: Iterable[float | None], **overrides: Any) -> PlotlySpec:
    """Create a linear axis, or a logarithmic one if `values` are positive and span more than a factor of 20."""
    nonzero = [value for value in values if value]
    if nonzero and min(nonzero) > 0 and max(nonzero) > 20 * min(nonzero):
        tick_step = "D2" if max(nonzero) < 1000 * min(nonzero) else 1
        return create_axis(f"{title}, log scale", type="log", dtick=tick_step, tickformat=",~g") | overrides
    return create_axis(title, **overrides)


def create_category_axis(labels: Sequence[str], max_length: int = 36) -> PlotlySpec:
    """Create a top-down axis of `labels`. Traces refer to rows by `get_category_ids`, so equal labels do not merge."""
    aliases = zip(get_category_ids(range(len(labels))), escape_chart_labels(labels, max_length), strict=True)
    return create_axis(
        type="category",
        autorange="reversed",
        labelalias=dict(aliases),
        showgrid=False,
        dtick=1,
        ticklabelstandoff=6,
        tickfont={"size": 12, "color": TEXT_COLOR},
    )


def get_category_ids(indexes: Iterable[int]) -> list[str]:
    return [f"row {index:04}" for index in indexes]  # padded, so that they sort in index order


def create_budget_line(
    value: float, text: str, value_axis: str = "x", cross_axis: str = "y", *, anchor: str = "center"
) -> PlotlySpec:
    """Create a dashed line at `value` on `value_axis` that spans `cross_axis`. `anchor` aligns `text` on an x axis."""
    along, across = value_axis[0], cross_axis[0]
    return {
        "type": "line",
        **{f"{along}ref": value_axis, f"{along}0": value, f"{along}1": value},
        **{f"{across}ref": f"{cross_axis} domain", f"{across}0": 0, f"{across}1": 1},
        "line": {"color": ALERT_COLOR, "width": 1.3, "dash": "dash"},
        "label": {
            "text": text,
            "font": {"size": 11, "color": ALERT_COLOR},
            "textposition": "end",
            "textangle": 0,
            "xanchor": anchor if along == "x" else "right",
            "yanchor": "bottom",
        },
    }


def create_chart(
    name: str,
    subtitle: str,
    label: Label,
    traces: list[PlotlySpec],
    *,
    height: int = 380,
    wide: bool = False,
    qualifier: str = "",
    **layout: Any,
) -> Chart:
    """Create the chart of the device and model in `label`. The title is in the figure, so a download includes it."""
    title = " on ".join(filter(None, (label.subject, label.scope.device)))
    suffix = " (emulated)" * label.emulated
    default_layout = {
        "title": {
            "text": escape_chart_text(title, (110 if wide else 54) - len(suffix)) + suffix,
            "subtitle": {"text": subtitle, "font": {"size": 12, "color": MUTED_COLOR, "weight": 400}},
            "font": {"size": 14, "weight": 700},
            **{"x": 0, "xanchor": "left", "y": 1, "yanchor": "top", "pad": {"l": 16, "t": 14}},
        },
        "height": height,
        "template": {},
        "font": {"family": FONT_FAMILY, "size": 12, "color": TEXT_COLOR},
        "margin": {"l": 64, "r": 28, "t": 78, "b": 52},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        "showlegend": True,
        "legend": {"font": {"size": 11}},
    }
    figure = {"data": traces, "layout": default_layout | layout}
    return Chart(name, title + suffix, label.scope._replace(precision=None), figure, wide, qualifier)
