"""Forest plots: a posterior mean and a 95% interval for each edge or variable."""

from collections.abc import Iterable
from itertools import product
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxmrf._internal import validation
from jaxmrf.data.communities import CommunitiesLike
from jaxmrf.plotting import style
from jaxmrf.plotting.canvas import (
    Canvas,
    LegendEntries,
    add_legend,
    compute_row_height,
    set_row_labels,
    set_title,
    wrap_text,
)
from jaxmrf.plotting.plot_data import LabelsLike, PlotData
from jaxmrf.results.inclusion import BAYES_FACTOR_THRESHOLD
from jaxmrf.results.intervals import INTERVAL_QUANTILES

type CentralityMeasure = Literal[
    "strength", "expected_influence", "bridge_strength", "bridge_expected_influence"
]

# In inches.
_AXES_WIDTH = 4.2
_MIN_AXES_HEIGHT = 1.6
_SERIES_HEIGHT = 0.085
_MARKERS = "osD^vPX"
_XLABEL_SUFFIX = "posterior mean and 95% interval"


def plot_weights(
    plot_data: PlotData,
    canvas: Canvas,
    *,
    min_inclusion: float = 0.5,
    max_edges: int = 40,
    threshold: float = BAYES_FACTOR_THRESHOLD,
    labels: LabelsLike | None = None,
) -> None:
    """Draw the unit-free weights of the strongest edges, marked by verdict.

    Args:
        plot_data: The result.
        canvas: The axes to draw on.
        min_inclusion: Edges with a lower inclusion probability are omitted.
        max_edges: The maximum number of rows.
        threshold: The Bayes factor that a verdict of "present" or "absent" requires.
        labels: Replacements for the variables' names.
    """
    means = plot_data.mean_weights
    included_edges = np.flatnonzero(plot_data.compute_inclusion_mask(min_inclusion))
    max_edges = validation.check_integer("max_edges", max_edges, 1)
    edges = included_edges[np.argsort(-np.abs(means[included_edges]))][:max_edges]
    edges = edges[np.argsort(-means[edges])]
    edge_verdicts = plot_data.get_verdicts(threshold)
    bounds = np.quantile(plot_data.compute_weight_draws(edges), INTERVAL_QUANTILES, axis=0)

    ax = _prepare_row_axes(canvas, plot_data.format_edge_labels(edges, labels), series_count=1)
    if edge_verdicts is None:
        _add_series(ax, np.arange(len(edges)), means[edges], bounds, style.BLUE, "o")
    else:
        entries: LegendEntries = []
        for verdict, label in plot_data.format_verdict_labels(threshold).items():
            rows = np.flatnonzero(edge_verdicts[edges] == verdict)
            color, marker = style.VERDICT_COLORS[verdict], style.VERDICT_MARKERS[verdict]
            handle = _add_series(ax, rows, means[edges[rows]], bounds[:, rows], color, marker)
            entries.append((handle, label))
        add_legend(ax, entries)

    is_truncated = len(edges) < len(included_edges)
    selection = f"The strongest {len(edges)} of {len(included_edges)}" if is_truncated else "All"
    title_lines = [plot_data.contrast_label] if plot_data.is_comparison else []
    set_title(ax, *title_lines, f"{selection} with probability ≥ {min_inclusion:g}")
    ax.set_xlabel(f"{plot_data.quantity_label}: {_XLABEL_SUFFIX}")
    if not edges.size:
        ax.text(0.5, 0.5, "No edges to show.", transform=ax.transAxes, ha="center", va="center")


def plot_centrality(
    plot_data: PlotData,
    canvas: Canvas,
    *,
    measures: CentralityMeasure | Iterable[CentralityMeasure] | None = None,
    communities: CommunitiesLike | None = None,
    labels: LabelsLike | None = None,
) -> None:
    """Draw the centralities of each variable, with a series for each measure and group.

    Args:
        plot_data: The result.
        canvas: The axes to draw on.
        measures: The measures to draw. The rows are sorted by the first. The default is all of
            them for a fit, and the strengths for a comparison.
        communities: The communities, which the bridge measures require.
        labels: Replacements for the variables' names.

    Raises:
        ValueError: If `measures` is empty or invalid, or has a bridge measure but no `communities`.
    """
    tables = [network.compute_centrality(communities) for network in plot_data.networks]
    # Each measure has three columns: its mean and its two bounds.
    valid_measures = list(tables[0].columns[::3])
    if measures is None:
        # Each group needs its own colors, so a comparison has fewer measures.
        selected_measures = valid_measures[::2] if plot_data.is_comparison else valid_measures
    else:
        selected_measures = [measures] if isinstance(measures, str) else list(measures)
    for requested in selected_measures or (None,):
        validation.check_choice(
            "Each of measures (a bridge measure needs communities)", requested, valid_measures
        )
    order = np.argsort(-np.sum([table[selected_measures[0]] for table in tables], axis=0))
    node_labels = plot_data.format_node_labels(labels)

    series_count = len(selected_measures) * len(tables)
    ax = _prepare_row_axes(canvas, [wrap_text(node_labels[node]) for node in order], series_count)
    row_offsets = 0.8 * ((np.arange(series_count) + 0.5) / series_count - 0.5)
    entries: LegendEntries = []
    for index, (measure, group) in enumerate(product(selected_measures, range(len(tables)))):
        table = tables[group].iloc[order]
        handle = _add_series(
            ax,
            rows=np.arange(len(order)) + row_offsets[index],
            means=table[measure].to_numpy(),
            bounds=table[[f"{measure}_lower", f"{measure}_upper"]].to_numpy().T,
            color=style.PALETTE[index % len(style.PALETTE)],
            marker=_MARKERS[index % len(_MARKERS)],
        )
        label = measure.replace("_", " ").capitalize()
        if plot_data.is_comparison:
            label += f": {plot_data.group_labels[group]}"
        entries.append((handle, label))
    add_legend(ax, entries)
    ax.set_xlabel(f"Sum of unit-free weights: {_XLABEL_SUFFIX}")


def _prepare_row_axes(canvas: Canvas, row_labels: list[str], series_count: int) -> Axes:
    row_height = max(compute_row_height(row_labels), _SERIES_HEIGHT * series_count + 0.04)
    ax = canvas.prepare_axes(_AXES_WIDTH, max(len(row_labels) * row_height, _MIN_AXES_HEIGHT))
    for row in range(0, len(row_labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    ax.axvline(0, color="0.4", linewidth=0.8)
    set_row_labels(ax, row_labels)
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "right", "top"]].set_visible(False)
    return ax


def _add_series(
    ax: Axes, rows: np.ndarray, means: np.ndarray, bounds: np.ndarray, color: str, marker: str
) -> Line2D:
    """Draw `means` with their `bounds`, of shape (2, row), and return a legend handle.

    A mean can lie outside its interval if most draws are 0, so `errorbar` does not apply.
    """
    marker_style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 4}
    ax.hlines(rows, bounds[0], bounds[1], color=color, linewidth=1.3)
    ax.plot(means, rows, linestyle="none", **marker_style)
    return Line2D([], [], linewidth=1.3, **marker_style)
