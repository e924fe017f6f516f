"""Node-link diagrams of the weights and of the evidence for the edges."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from jaxmrf._internal import validation
from jaxmrf.data.communities import CommunitiesLike
from jaxmrf.plotting import style
from jaxmrf.plotting.canvas import Canvas, LegendEntries, add_legend, set_title
from jaxmrf.plotting.layout import LayoutLike
from jaxmrf.plotting.nodes import NodeRenderer
from jaxmrf.plotting.plot_data import LabelsLike, PlotData
from jaxmrf.results.inclusion import BAYES_FACTOR_THRESHOLD

type Verdict = Literal["present", "undecided", "absent"]

_MIN_LINE_WIDTH = 0.3
_MAX_LINE_WIDTH = 6.0
_POSITIVE_STYLE: dict[str, Any] = {"color": style.BLUE, "linestyle": "solid"}
_NEGATIVE_STYLE: dict[str, Any] = {"color": style.VERMILION, "linestyle": (0, (3, 1))}
# In drawing order, so that present edges are on top.
_VERDICT_STYLES: dict[str, dict[str, Any]] = {
    "absent": {"linestyle": (0, (4, 2)), "linewidth": 0.8},
    "undecided": {"linestyle": "solid", "linewidth": 1.1},
    "present": {"linestyle": "solid", "linewidth": 2.4},
}
# The alpha of absent or undecided edges decreases as their number exceeds this, so that they do
# not obscure the others.
_MAX_EDGES_AT_DEFAULT_ALPHA = 100


def plot_network(
    plot_data: PlotData,
    canvas: Canvas,
    *,
    min_inclusion: float = 0.5,
    communities: CommunitiesLike | None = None,
    labels: LabelsLike | None = None,
    layout: LayoutLike | None = None,
    max_weight: float | None = None,
) -> None:
    """Draw the unit-free weights as line widths. A comparison also gets a panel for each group.

    Args:
        plot_data: The result.
        canvas: The axes to draw on.
        min_inclusion: Edges with a lower inclusion probability are omitted.
        communities: The communities by which the nodes are colored.
        labels: Replacements for the variables' names.
        layout: "spring", "circle", or the coordinates of the nodes.
        max_weight: The absolute weight of the widest line. By default it is the largest drawn.
    """
    nodes = NodeRenderer(plot_data, communities, labels, layout)
    is_included = plot_data.compute_inclusion_mask(min_inclusion)
    included_weights = np.where(is_included, plot_data.mean_weights, 0)
    if plot_data.is_comparison:
        titles = [*map(str, plot_data.group_labels), plot_data.contrast_label]
        panel_weights = [*(network.mean for network in plot_data.networks), included_weights]
        legend_title = (
            "Unit-free weights, paler if weak,\nand their differences with\n"
            f"probability ≥ {min_inclusion:g}"
        )
    else:
        titles = [""]
        panel_weights = [included_weights]
        legend_title = f"Unit-free weights with\ninclusion probability ≥ {min_inclusion:g}"
    weight_limit = (np.abs(panel_weights).max() or 1) if max_weight is None else max_weight
    validation.check_positive("max_weight", weight_limit)

    panel_count = len(titles)
    column_count = panel_count if panel_count <= 3 else math.ceil(math.sqrt(panel_count))
    axes = canvas.prepare_panels(panel_count, column_count, nodes.panel_size, nodes.panel_size)
    segments = _compute_segments(plot_data, nodes)
    for ax, title, weights in zip(axes, titles, panel_weights, strict=True):
        for is_drawn, line_style in (weights > 0, _POSITIVE_STYLE), (weights < 0, _NEGATIVE_STYLE):
            line_widths = _compute_line_widths(weights[is_drawn], weight_limit)
            # The panel of a group has every edge, so the weak ones are made transparent.
            alpha = 0.85 if ax is axes[-1] else np.clip(line_widths / 2, 0.05, 0.85)
            _add_edges(ax, segments[is_drawn], linewidth=line_widths, alpha=alpha, **line_style)
        set_title(ax, title)
    bottom_left_ax = axes[(panel_count - 1) // column_count * column_count]
    nodes.draw_nodes(axes, bottom_left_ax, column_count)

    entries = _build_weight_legend(weight_limit, is_clipped=max_weight is not None)
    add_legend(axes[column_count - 1], entries + nodes.legend_entries, legend_title)


def plot_evidence(
    plot_data: PlotData,
    canvas: Canvas,
    *,
    threshold: float = BAYES_FACTOR_THRESHOLD,
    verdicts: Verdict | Iterable[Verdict] = ("present", "undecided", "absent"),
    communities: CommunitiesLike | None = None,
    labels: LabelsLike | None = None,
    layout: LayoutLike | None = None,
) -> None:
    """Draw each edge in the line style of its verdict.

    Args:
        plot_data: The result.
        canvas: The axes to draw on.
        threshold: The Bayes factor that a verdict of "present" or "absent" requires.
        verdicts: The verdicts whose edges are drawn.
        communities: The communities by which the nodes are colored.
        labels: Replacements for the variables' names.
        layout: "spring", "circle", or the coordinates of the nodes.

    Raises:
        ValueError: If `verdicts` is empty or invalid, or the result has no edge selection.
    """
    requested_verdicts = [verdicts] if isinstance(verdicts, str) else list(verdicts)
    for requested in requested_verdicts or (None,):
        validation.check_choice("Each of verdicts", requested, _VERDICT_STYLES)
    edge_verdicts = plot_data.get_verdicts(threshold)
    if edge_verdicts is None:
        raise ValueError("There is no evidence to plot, as no edges were selected.")

    nodes = NodeRenderer(plot_data, communities, labels, layout)
    ax = canvas.prepare_axes(nodes.panel_size, nodes.panel_size)
    segments = _compute_segments(plot_data, nodes)
    verdict_labels = plot_data.format_verdict_labels(threshold)
    entries: LegendEntries = []
    for verdict in _VERDICT_STYLES:
        if verdict not in requested_verdicts:
            continue
        edges = np.flatnonzero(edge_verdicts == verdict)
        line_style = dict(_VERDICT_STYLES[verdict])
        line_style["color"] = style.VERDICT_COLORS[verdict]
        reduced_alpha = (0.6 * min(_MAX_EDGES_AT_DEFAULT_ALPHA / (len(edges) + 1), 1)) ** 0.6
        alpha = 0.9 if verdict == "present" else reduced_alpha
        _add_edges(ax, segments[edges], alpha=alpha, **line_style)
        label = f"{verdict_labels[verdict]} ({len(edges)})"
        entries.insert(0, (Line2D([], [], **line_style), label))
    nodes.draw_nodes([ax], ax)
    add_legend(ax, entries + nodes.legend_entries, "Evidence (number of edges)")


def _build_weight_legend(weight_limit: float, is_clipped: bool) -> LegendEntries:
    entries: LegendEntries = [
        (Line2D([], [], linewidth=2, **_POSITIVE_STYLE), "Positive"),
        (Line2D([], [], linewidth=2, **_NEGATIVE_STYLE), "Negative"),
    ]
    weights = weight_limit * np.array([1, 0.5, 0.2])
    for weight, width in zip(weights, _compute_line_widths(weights, weight_limit), strict=True):
        handle = Line2D([], [], color="0.3", linewidth=width, solid_capstyle="butt")
        suffix = " or more" if is_clipped and weight == weight_limit else ""
        entries.append((handle, f"Size {weight:.2g}{suffix}"))
    return entries


def _compute_line_widths(weights: np.ndarray, weight_limit: float) -> np.ndarray:
    line_widths = _MAX_LINE_WIDTH * np.abs(weights) / weight_limit
    return np.clip(line_widths, _MIN_LINE_WIDTH, _MAX_LINE_WIDTH)


def _compute_segments(plot_data: PlotData, nodes: NodeRenderer) -> np.ndarray:
    """Return the coordinates of the edges, of shape (edge, endpoint, 2)."""
    return nodes.points[np.column_stack(plot_data.endpoints)]


def _add_edges(ax: Axes, segments: np.ndarray, **line_style: Any) -> None:
    if segments.size:
        ax.add_collection(LineCollection(list(segments), **line_style))
