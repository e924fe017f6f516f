"""The nodes of a network plot: labelled if the labels fit, and otherwise numbered, with a key."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.offsetbox import AnchoredOffsetbox, HPacker, TextArea, VPacker
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from scipy.spatial.distance import pdist

from jaxmrf.data.communities import CommunitiesLike, read_communities
from jaxmrf.plotting.canvas import LegendEntries, get_size_inches, wrap_text
from jaxmrf.plotting.layout import LayoutLike
from jaxmrf.plotting.plot_data import LabelsLike, PlotData
from jaxmrf.plotting.style import FONT_SIZE, MIN_FONT_SIZE

# Paul Tol's light scheme, which suits color-blind readers and black text. Hatching extends it.
_FILL_COLORS = "#EEDD88 #44BB99 #FFAABB #99DDFF #BBCC33 #DDDDDD #77AADD #EE8866 #AAAA00".split()  # noqa: SIM905
_HATCHES = None, "....", "////", "\\\\\\\\", "xxxx"
_POINTS_PER_INCH = 72
# In units of the font size.
_NODE_RADIUS = 1.1
_LABEL_PADDING = 0.35
_MIN_NODE_SPACING = 0.8
_MAX_LABEL_LENGTH = 20


class NodeRenderer:
    """Draws the same nodes on each panel of a network plot.

    Attributes:
        labels: The label of each of the p nodes.
        points: Their coordinates, shape (p, 2).
    """

    def __init__(
        self,
        plot_data: PlotData,
        communities: CommunitiesLike | None,
        labels: LabelsLike | None,
        layout: LayoutLike | None,
    ) -> None:
        self.labels = plot_data.format_node_labels(labels)
        self.points = plot_data.compute_layout(layout).to_numpy()
        self._community_indices = np.zeros(len(self.labels), int)
        self._community_labels: list[Hashable] = []
        self._fill_styles: list[dict[str, Any]] = [{"facecolor": "white"}]
        if communities is not None:
            self._community_indices, self._community_labels = read_communities(
                communities, plot_data.variables
            )
            self._fill_styles = list(map(_get_fill_style, range(len(self._community_labels))))

    @property
    def panel_size(self) -> float:
        """The side in inches of a square panel that suits this number of nodes."""
        return 2.6 + 0.85 * math.sqrt(len(self.labels))

    @property
    def legend_entries(self) -> LegendEntries:
        """An entry for each community."""
        return [
            (Patch(edgecolor="0.25", **self._fill_styles[index]), str(label))
            for index, label in enumerate(self._community_labels)
        ]

    def draw_nodes(self, axes: list[Axes], key_ax: Axes, column_count: int = 1) -> None:
        """Draw the nodes on each of `axes`, and set the limits so that the nodes fill them.

        Args:
            axes: The panels.
            key_ax: The panel below which the key starts, if the nodes are numbered.
            column_count: The number of panels in a row. The key spans them and the legend.
        """
        box_sizes = np.array([_measure_text(label) for label in self.labels]) + 2 * _LABEL_PADDING
        labels_fit = max(map(len, self.labels)) <= _MAX_LABEL_LENGTH and all(
            self._are_boxes_separated(ax, box_sizes * FONT_SIZE / _POINTS_PER_INCH) for ax in axes
        )
        if labels_fit:
            texts = self.labels
            max_box_size = box_sizes.max(axis=0)
        else:
            texts = [str(index + 1) for index in range(len(self.labels))]
            max_box_size = np.full(2, 2 * _NODE_RADIUS)
        box_style = f"round,pad={_LABEL_PADDING},rounding_size=0.8" if labels_fit else _build_circle

        for ax in axes:
            font_size = FONT_SIZE if labels_fit else self._compute_number_font_size(ax)
            self._set_limits(ax, max_box_size * font_size / _POINTS_PER_INCH)
            ax.set_axis_off()
            for index, (x, y) in enumerate(self.points):
                fill_style = self._fill_styles[self._community_indices[index]]
                box = {"boxstyle": box_style, "edgecolor": "0.25", **fill_style}
                ax.text(
                    x, y, texts[index], size=font_size, ha="center", va="center", bbox=box, zorder=3
                )
        if not labels_fit:
            self._add_key(key_ax, column_count * get_size_inches(key_ax)[0] + 3)

    def _set_limits(self, ax: Axes, max_box_inches: np.ndarray) -> None:
        half_ranges = get_size_inches(ax) / self._compute_inches_per_unit(ax, max_box_inches) / 2
        center = (self.points.min(axis=0) + self.points.max(axis=0)) / 2
        xlim, ylim = np.column_stack([center - half_ranges, center + half_ranges])
        ax.set(xlim=xlim, ylim=ylim)

    def _compute_inches_per_unit(self, ax: Axes, max_box_inches: np.ndarray) -> np.ndarray:
        """Return the scales of x and y at which the nodes fill `ax` without being clipped."""
        available_inches = np.maximum(get_size_inches(ax) - max_box_inches - 0.1, 0.1)
        ranges = np.ptp(self.points, axis=0)
        return available_inches / np.where(ranges > 0, ranges, 1)

    def _are_boxes_separated(self, ax: Axes, box_inches: np.ndarray) -> bool:
        centers = self.points * self._compute_inches_per_unit(ax, box_inches.max(axis=0))
        spacings = np.abs(centers[:, None] - centers) - (box_inches[:, None] + box_inches) / 2
        min_spacing = spacings.max(axis=2)[np.triu_indices(len(centers), 1)].min()
        return bool(min_spacing > _MIN_NODE_SPACING * FONT_SIZE / _POINTS_PER_INCH)

    def _compute_number_font_size(self, ax: Axes) -> float:
        centers = self.points * self._compute_inches_per_unit(ax, np.full(2, 0.3))
        min_distance = pdist(centers).min() * _POINTS_PER_INCH
        font_size = min_distance / (2 * _NODE_RADIUS + _MIN_NODE_SPACING)
        return float(np.clip(font_size, MIN_FONT_SIZE, FONT_SIZE))

    def _add_key(self, ax: Axes, width_inches: float) -> None:
        labels = [wrap_text(label) for label in self.labels]
        max_label_width = max(_measure_text(label)[0] for label in labels)
        column_inches = (max_label_width + 4) * FONT_SIZE / _POINTS_PER_INCH
        row_count = math.ceil(len(labels) / max(width_inches // column_inches, 1))
        digit_count = len(str(len(labels)))
        entries: list[Artist] = []
        for number, label in enumerate(labels, 1):
            # U+2007 is a space with the width of a digit.
            cells: list[Artist] = [TextArea(f"{number:\u2007>{digit_count}}"), TextArea(label)]
            entries.append(HPacker(pad=0, sep=5, align="top", children=cells))
        columns: list[Artist] = [
            VPacker(pad=0, sep=3, align="left", children=entries[start : start + row_count])
            for start in range(0, len(entries), row_count)
        ]
        key = AnchoredOffsetbox(
            "upper left",
            child=HPacker(pad=0, sep=14, align="top", children=columns),
            frameon=False,
            bbox_to_anchor=(0, 0),
            bbox_transform=ax.transAxes,
        )
        ax.add_artist(key).set_clip_on(False)


def _get_fill_style(community_index: int) -> dict[str, Any]:
    hatch_index, color_index = divmod(community_index, len(_FILL_COLORS))
    hatch = _HATCHES[hatch_index % len(_HATCHES)]
    return {"facecolor": _FILL_COLORS[color_index], "hatch": hatch, "hatchcolor": "w"}


def _measure_text(text: str) -> tuple[float, float]:
    """Return the width and height of `text`, in units of the font size."""
    font = FontProperties(size=FONT_SIZE)
    lines = text.split("\n")
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)
    return max(widths) / FONT_SIZE, 1.2 * len(lines)


def _build_circle(x: float, y: float, width: float, height: float, font_size: float) -> Path:
    """Implement a matplotlib box style whose radius is independent of the number of digits."""
    return Path.circle((x + width / 2, y + height / 2), _NODE_RADIUS * font_size)
