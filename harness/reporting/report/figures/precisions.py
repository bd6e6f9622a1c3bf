"""The precision comparison of one model on one device: a row for each variant and a panel for each metric."""

from dataclasses import dataclass

from harness.grouping import group_by
from harness.reporting.formatting import format_number
from harness.reporting.report.figures.style import (
    TEXT_COLOR,
    Chart,
    PlotlySpec,
    create_axis,
    create_budget_line,
    create_category_axis,
    create_chart,
    create_error_bars,
    escape_chart_text,
    get_category_ids,
    get_precision_color,
    round_values,
)
from harness.reporting.report.labels import Labeled
from harness.reporting.report.results import CaseResult
from harness.reporting.report.tables.columns import (
    describe_sqnr_limit,
    format_latency_cell,
    format_speedup,
)
from harness.reporting.task_metric import format_metric_name, format_task_metric

MAX_BUDGET_RATIO = 4  # a budget above this multiple of the longest bar is named in the axis title, not drawn
PANEL_GAP = 0.03  # as a fraction of the chart's width
PERCENTILE_SYMBOLS = {"p90_ms": "diamond", "p99_ms": "circle"}


@dataclass(frozen=True)
class MetricPanel:
    """A metric's subplot. `column` and `interval_columns` name attributes of `CaseResult`."""

    column: str
    title: str
    interval_columns: tuple[str, str] | None = None
    relative_width: float = 1

    def get_title(self, result: CaseResult) -> str:
        return escape_chart_text(format_metric_name(result), 30) if self.column == "metric" else self.title

    def get_value(self, result: CaseResult) -> float | None:
        """Return the value to plot: None if it was not measured, or is a placeholder for an infinite SQNR."""
        value: float | None = getattr(result, self.column)
        return None if self.column == "sqnr_db" and describe_sqnr_limit(value) else value

    def get_interval(self, result: CaseResult) -> tuple[float | None, float | None, float | None]:
        """Return the lower bound, the value and the upper bound."""
        low, high = (
            (getattr(result, column) for column in self.interval_columns) if self.interval_columns else (None, None)
        )
        return low, self.get_value(result), high


LATENCY_PANEL = MetricPanel("p50_ms", "Median latency (ms)", ("p50_low_ms", "p50_high_ms"), relative_width=2)
COST_PANELS = (
    LATENCY_PANEL,
    MetricPanel("load_ms", "Load (ms)"),
    MetricPanel("peak_mb", "Memory (MB)"),
    MetricPanel("size_mb", "Size (MB)"),
)
LOSS_PANEL = MetricPanel("top1_loss", "Top-1 loss (points)", ("top1_loss_low", "top1_loss_high"), relative_width=1.2)
ACCURACY_PANELS = (
    MetricPanel("top1", "Top-1 (%)"),
    MetricPanel("metric", "Task metric"),
    MetricPanel("sqnr_db", "SQNR (dB)"),
)


def plot_precisions(rows: list[Labeled[CaseResult]]) -> Chart:
    """Plot the cost metrics, the first measured accuracy metric, the task metric, and every metric with a budget."""
    results = [row.record for row in rows]
    budget = results[0].budget
    accuracy_panels = _select_measured((LOSS_PANEL, *ACCURACY_PANELS), results)
    panels = _select_measured(COST_PANELS, results) + accuracy_panels[:1]
    panels += [panel for panel in accuracy_panels[1:] if panel.column in (*budget, "metric")]
    percentiles = [column for column in PERCENTILE_SYMBOLS if column in budget]
    unit_width = (1 - PANEL_GAP * (len(panels) - 1)) / sum(panel.relative_width for panel in panels)
    traces: list[PlotlySpec] = []
    shapes: list[PlotlySpec] = []
    axes: PlotlySpec = {}
    domain_start = 0.0
    for panel_index, panel in enumerate(panels):
        suffix = str(panel_index + 1) if panel_index else ""
        markers = percentiles if panel is LATENCY_PANEL else []
        plotted_values = [_list_plotted_values(panel, result, markers) for result in results]
        all_values = [0, *(value for values in plotted_values for value in values)]
        low, high = (min(all_values) * 1.1, max(all_values)) if any(all_values) else (0, 1)
        title, axis_end, limits, captions = panel.get_title(results[0]), high, [], []
        for column in (column for column in (panel.column, *markers) if column in budget):
            limit = budget[column]
            text = f"{column[:3] + ' ' if panel is LATENCY_PANEL else ''}budget {limit:g}"
            if low - MAX_BUDGET_RATIO * (high - low) <= limit <= MAX_BUDGET_RATIO * high:
                captions.append(text)
                limits.append(limit)
                low, axis_end = min(low, limit * 1.1), max(axis_end, limit)
            else:
                title += f"<br>{text}, off scale"
        label_width = (axis_end - low) / panel.relative_width
        # Separate captions would overlap, so the last line has them all.
        for index, limit in enumerate(limits, start=1):
            caption = ", ".join(captions) if index == len(limits) else ""
            anchor = "left" if limit - low < 0.6 * label_width else "center"  # plotly clips it at the panel's edge
            shapes.append(create_budget_line(limit, caption, f"x{suffix}", anchor=anchor))
        label_offsets = [_avoid_lines(max([0, *values]), label_width, limits) for values in plotted_values]
        for precision, indexes in group_by(range(len(rows)), lambda index: results[index].precision).items():
            series = [results[index] for index in indexes]
            offsets = [label_offsets[index] for index in indexes]
            series_traces = [_create_bars(panel, series, get_precision_color(rows[indexes[0]].label))]
            series_traces += _create_value_labels(panel, series, offsets, markers, _avoid_lines(0, label_width, limits))
            series_traces += [_create_percentile_markers(column, series) for column in markers]
            position = {"y": get_category_ids(indexes), "xaxis": f"x{suffix}", "meta": precision}
            traces += [trace | position for trace in series_traces]
        domain = [domain_start, min(domain_start + unit_width * panel.relative_width, 1)]
        axes[f"xaxis{suffix}"] = create_axis(
            title, domain=domain, range=[low, axis_end + label_width], anchor="y", nticks=5, tickangle=0
        )
        domain_start = domain[1] + PANEL_GAP
    return create_chart(
        "precisions",
        _format_legend(results),
        rows[0].label,
        traces,
        height=160 + (42 if percentiles else 30) * len(rows),
        wide=True,
        showlegend=False,
        barmode="overlay",
        bargap=0.7 if percentiles else 0.35,
        shapes=shapes,
        yaxis=create_category_axis(
            [("★ " if row.record.recommended else "") + row.label.configuration for row in rows]
        ),
        **axes,
    )


def _avoid_lines(offset: float, label_width: float, limits: list[float]) -> float:
    """Return the `offset` of a label, moved to the right of each budget line in `limits` that would cross it."""
    for limit in sorted(limits):
        if 0 <= limit - offset < label_width:
            offset = limit
    return offset


def _format_legend(results: list[CaseResult]) -> str:
    budget, is_group = results[0].budget, results[0].units_ok > 1
    entries = {
        "★ recommended": any(result.recommended for result in results),
        "× speed-up over FP32 at the same setting": any(map(format_speedup, results)),
        "◇ p90": "p90_ms" in budget and any(result.p90_ms for result in results),
        "○ p99": "p99_ms" in budget and any(result.p99_ms for result in results),
        "latency error bars: fastest to slowest unit": is_group,
        "error bars: 95% confidence interval": not is_group and any(result.p50_low_ms for result in results),
    }
    return "\N{EM SPACE}".join(entry for entry, applies in entries.items() if applies)


def _select_measured(panels: tuple[MetricPanel, ...], results: list[CaseResult]) -> list[MetricPanel]:
    return [panel for panel in panels if any(getattr(result, panel.column) is not None for result in results)]


def _list_plotted_values(panel: MetricPanel, result: CaseResult, percentiles: list[str]) -> list[float]:
    values = *panel.get_interval(result), *(getattr(result, column) for column in percentiles)
    return [value for value in values if value is not None]


def _create_bars(panel: MetricPanel, results: list[CaseResult], color: str) -> PlotlySpec:
    bars: PlotlySpec = {
        "type": "bar",
        "orientation": "h",
        "name": escape_chart_text(results[0].precision or ""),
        "x": round_values(map(panel.get_value, results)),
        "marker": {"color": color},
        "hoverinfo": "x+y",
    }
    if panel.interval_columns:
        bars["error_x"] = create_error_bars(map(panel.get_interval, results)) | {"color": TEXT_COLOR}
    return bars


def _create_value_labels(
    panel: MetricPanel, results: list[CaseResult], offsets: list[float], percentiles: list[str], p50_offset: float
) -> list[PlotlySpec]:
    """Label each bar at its offset. With percentile markers, their values go there, and p50 goes above its bar."""
    trace = {
        "type": "scatter",
        "mode": "text",
        "x": round_values(offsets),
        "textposition": "middle right",
        "textfont": {"size": 11},
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    values = [_format_value(panel, result) for result in results]
    if not percentiles:
        return [trace | {"text": [f"  {value}" for value in values]}]
    percentile_texts = [
        "".join(
            f"  {column[:3]} {format_number(value)}" for column in percentiles if (value := getattr(result, column))
        )
        for result in results
    ]
    # plotly offsets text by its marker's radius, so an invisible marker lifts the text above the bar.
    above_bar = {"mode": "markers+text", "marker": {"size": 11, "opacity": 0}, "textposition": "top right"}
    return [
        trace | {"text": percentile_texts},
        trace | above_bar | {"x": [p50_offset] * len(results), "text": [f"p50 {value}" for value in values]},
    ]


def _format_value(panel: MetricPanel, result: CaseResult) -> str:
    value = getattr(result, panel.column)
    if value is None:
        return ""
    if panel is LATENCY_PANEL:
        return f"{format_latency_cell(result).text}  <b>{format_speedup(result)}</b>"
    if panel.get_value(result) is None:
        return describe_sqnr_limit(value)
    if panel.column == "metric":
        return format_task_metric(value)
    return f"{value:z.2f}" if panel.column.startswith("top1") else format_number(value)


def _create_percentile_markers(column: str, results: list[CaseResult]) -> PlotlySpec:
    outline = {"color": TEXT_COLOR, "width": 1}
    return {
        "type": "scatter",
        "mode": "markers",
        "name": column[:3],
        "x": round_values(getattr(result, column) for result in results),
        "marker": {"symbol": PERCENTILE_SYMBOLS[column], "size": 7, "color": "white", "line": outline},
        "hoverinfo": "x+name",
    }
