"""Plots with a cell for each pair of variables, or for each edge and prior."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from jaxmrf._internal import validation
from jaxmrf.data.communities import CommunitiesLike, read_communities
from jaxmrf.plotting import style
from jaxmrf.plotting.canvas import (
    Canvas,
    LegendEntries,
    add_legend,
    compute_row_height,
    get_size_inches,
    set_row_labels,
    set_title,
    wrap_text,
)
from jaxmrf.plotting.plot_data import LabelsLike, PlotData

# In inches.
_MIN_MATRIX_SIZE = 3.6
_COLORBAR_HEIGHT = 2.4
_COLORBAR_WIDTH = 0.15
_PRIOR_COLUMN_WIDTH = 0.95
# If a label has more characters, the columns are numbered.
_MAX_COLUMN_LABEL_LENGTH = 20


def plot_matrix(
    plot_data: PlotData,
    canvas: Canvas,
    *,
    max_weight: float | None = None,
    communities: CommunitiesLike | None = None,
    labels: LabelsLike | None = None,
) -> None:
    """Draw the inclusion probabilities above the diagonal, and the unit-free weights below it.

    Args:
        plot_data: The result.
        canvas: The axes to draw on.
        max_weight: The absolute weight of the darkest color. By default it is the largest.
        communities: The communities by which the variables are sorted and outlined.
        labels: Replacements for the variables' names.
    """
    node_count = len(plot_data.variables)
    weights = plot_data.mean_weights
    weight_limit = (np.abs(weights).max() or 1) if max_weight is None else max_weight
    validation.check_positive("max_weight", weight_limit)
    community_indices = np.zeros(node_count, int)
    if communities is not None:
        community_indices, _ = read_communities(communities, plot_data.variables)

    node_labels = plot_data.format_node_labels(labels)
    ax, order = _prepare_matrix_axes(canvas, node_labels, community_indices)
    rows, columns = np.sort(np.argsort(order)[np.array(plot_data.endpoints)], axis=0)
    upper_triangle, lower_triangle = np.full((2, node_count, node_count), np.nan)
    upper_triangle[rows, columns] = plot_data.inclusion_probabilities
    lower_triangle[columns, rows] = weights
    _add_heatmap(ax, upper_triangle, "Greys", limits=(0, 1), label="Above: inclusion probability")
    _add_heatmap(
        ax,
        lower_triangle,
        "RdBu",
        limits=(-weight_limit, weight_limit),
        label=f"Below: {plot_data.quantity_label.lower()}",
        colorbar_index=1,
    )

    title_lines = [plot_data.contrast_label] if plot_data.is_comparison else []
    if communities is not None:
        title_lines.append("Outlined: the communities")
    set_title(ax, *title_lines)


def plot_blocks(plot_data: PlotData, canvas: Canvas, *, labels: LabelsLike | None = None) -> None:
    """Draw the co-clustering matrix, sorted and outlined by the estimated partition.

    Args:
        plot_data: The result.
        canvas: The axes to draw on.
        labels: Replacements for the variables' names.

    Raises:
        ValueError: If the edges were not selected under a `StochasticBlock` prior.
    """
    if "blocks" not in plot_data.result.draws:
        raise ValueError("There are no blocks to plot. Fit with a StochasticBlock prior.")
    blocks = plot_data.result.blocks
    node_labels = plot_data.format_node_labels(labels)
    ax, order = _prepare_matrix_axes(canvas, node_labels, blocks.partition.to_numpy())
    coclustering = blocks.coclustering.to_numpy()[np.ix_(order, order)]
    _add_heatmap(ax, coclustering, "Blues", limits=(0, 1), label="Probability of sharing a block")
    ax.set_title("Outlined: the blocks of the partition")


def plot_sensitivity(
    plot_data: PlotData, canvas: Canvas, *, max_edges: int = 40, labels: LabelsLike | None = None
) -> None:
    """Draw the verdicts, under each prior, of the edges whose verdict depends on the prior.

    Args:
        plot_data: The result. If it has no sensitivity table, `prior_sensitivity` is run first.
        canvas: The axes to draw on.
        max_edges: The maximum number of rows.
        labels: Replacements for the variables' names.
    """
    max_edges = validation.check_integer("max_edges", max_edges, 1)
    table = plot_data.sensitivity
    if table is None:
        table = plot_data.result.prior_sensitivity()
    edge_count = len(plot_data.endpoints[0])
    # Each has shape (prior, edge).
    verdicts, is_changed, is_borderline = (
        table[column].to_numpy().reshape(-1, edge_count)
        for column in ("verdict", "changed", "borderline")
    )
    # Edges that are present under some prior come first, as those are the ones reported.
    ranking = np.lexsort((-is_changed.sum(axis=0), ~np.any(verdicts == "present", axis=0)))
    changed_edges = ranking[is_changed.any(axis=0)[ranking]]
    edges = changed_edges[:max_edges]
    row_labels = plot_data.format_edge_labels(edges, labels)
    column_labels = _format_prior_labels(table.iloc[::edge_count], is_changed.sum(axis=1))

    ax = canvas.prepare_axes(
        width=_PRIOR_COLUMN_WIDTH * len(column_labels),
        height=max(len(row_labels) * compute_row_height(row_labels), 1.2),
    )
    is_hollow = is_changed & is_borderline
    _add_verdict_markers(
        ax, verdicts[:, edges], is_hollow[:, edges], plot_data.format_verdict_labels()
    )
    set_row_labels(ax, row_labels)
    ax.set_xticks(range(len(column_labels)), column_labels, fontsize=8)
    ax.set_xlim(-0.5, len(column_labels) - 0.5)
    ax.axvspan(-0.5, 0.5, color="0.95", linewidth=0, zorder=0)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.grid(axis="y", color="0.9")
    suffix = f"; {len(edges)} are shown" if len(edges) < len(changed_edges) else ""
    ax.set_xlabel(f"{len(changed_edges)} of {edge_count} verdicts change under some prior{suffix}")


def _add_verdict_markers(
    ax: Axes, verdicts: np.ndarray, is_hollow: np.ndarray, verdict_labels: dict[str, str]
) -> None:
    """Draw a marker for each cell of `verdicts`, of shape (column, row), and add their legend."""
    entries: LegendEntries = []
    for verdict, label in verdict_labels.items():
        marker_style: dict[str, Any] = {
            "color": style.VERDICT_COLORS[verdict],
            "marker": style.VERDICT_MARKERS[verdict],
            "markersize": 8,
            "linestyle": "none",
        }
        ax.plot(*np.nonzero((verdicts == verdict) & ~is_hollow), fillstyle="full", **marker_style)
        ax.plot(*np.nonzero((verdicts == verdict) & is_hollow), fillstyle="none", **marker_style)
        entries.append((Line2D([], [], **marker_style), label))
    handle = Line2D([], [], color="0.3", marker="o", fillstyle="none", ls="none", markersize=8)
    add_legend(ax, [*entries, (handle, "Hollow: a change within Monte Carlo error")])


def _format_prior_labels(priors: pd.DataFrame, change_counts: np.ndarray) -> list[str]:
    """Return a column label for each row of `priors`. The first row is the fitted prior."""
    fitted, *alternatives = priors.to_dict("records")
    labels = [f"As fitted\nscale {fitted['scale']:.3g}"]
    for prior, change_count in zip(alternatives, change_counts[1:], strict=True):
        if prior["varied"] == "scale":
            label = f"Scale\n{prior['scale']:.3g}"
        else:
            label = prior["edge_prior"].replace("probability=", "").replace("(", " ").rstrip(")")
            label = wrap_text(label, 12)
        labels.append(f"{label}\n{change_count} change")
    return labels


def _prepare_matrix_axes(
    canvas: Canvas, node_labels: list[str], community_indices: np.ndarray
) -> tuple[Axes, np.ndarray]:
    """Return square axes with each community outlined, and the variable index of each row."""
    order = np.argsort(community_indices, kind="stable")
    row_labels = column_labels = [wrap_text(node_labels[node]) for node in order]
    is_numbered = max(map(len, node_labels)) > _MAX_COLUMN_LABEL_LENGTH
    if is_numbered:
        column_labels = [str(node + 1) for node in order]
        # U+2007 is a space with the width of a digit.
        row_labels = [
            f"{label}  {number:\u2007>2}"
            for label, number in zip(row_labels, column_labels, strict=True)
        ]

    size = max(len(order) * compute_row_height(row_labels), _MIN_MATRIX_SIZE)
    ax = canvas.prepare_axes(size, size)
    font_size = set_row_labels(ax, row_labels)
    ax.set_xticks(
        range(len(order)),
        column_labels,
        fontsize=font_size - 1.5 if is_numbered else font_size,
        rotation=0 if is_numbered and len(order) <= 99 else 90,
        parse_math=False,
    )
    ax.tick_params(length=0)
    counts = np.bincount(community_indices)
    for start, count in zip(np.cumsum(counts) - counts - 0.5, counts.tolist(), strict=True):
        ax.add_patch(Rectangle((start, start), count, count, fill=False, linewidth=1.2, zorder=2))
    return ax, order


def _add_heatmap(
    ax: Axes,
    values: np.ndarray,
    colormap: str,
    *,
    limits: tuple[float, float],
    label: str,
    colorbar_index: int = 0,
) -> None:
    """Draw `values` with a colorbar. `colorbar_index` counts rightwards from the axes."""
    image = ax.imshow(values, colormap, vmin=limits[0], vmax=limits[1], aspect="auto")
    image.set_interpolation("nearest")
    width, height = get_size_inches(ax)
    left = 1 + (0.2 + 0.9 * colorbar_index) / width
    relative_height = min(_COLORBAR_HEIGHT / height, 1)
    bounds = left, 1 - relative_height, _COLORBAR_WIDTH / width, relative_height
    ax.figure.colorbar(image, cax=ax.inset_axes(bounds), label=label)
