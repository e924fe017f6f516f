"""Axes, legends and labels. A new figure is resized so that all its text is inside it."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxmrf.plotting.style import FONT_SIZE, MIN_FONT_SIZE

type AxesLike = Axes | Sequence[Axes] | np.ndarray
type LegendEntries = list[tuple[Artist, str]]

# In inches.
_LINE_HEIGHT = 0.18
_PANEL_SPACING = 0.45
_FIGURE_MARGIN = 0.12
# In characters.
_LABEL_WIDTH = 64
_LEGEND_LABEL_WIDTH = 32
_TITLE_WIDTH = 56
# Fonts have no glyphs for these, and XML forbids most of them. A line feed starts a new line.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Canvas:
    """The axes of one plot: those that the caller supplied, or else those of a new figure.

    The figure is created on demand, so an option that is rejected earlier leaves none open.
    """

    def __init__(self, user_axes: AxesLike | None) -> None:
        self._user_axes = user_axes
        self.axes: list[Axes] = []
        if user_axes is None:
            # This loads the backend. Inside `rc_context`, a notebook's backend would lose its
            # settings, and show no later figure.
            pyplot.draw_if_interactive()

    def prepare_axes(self, width: float, height: float) -> Axes:
        """Return the axes of a plot with one panel. See `prepare_panels`."""
        return self.prepare_panels(panel_count=1, column_count=1, width=width, height=height)[0]

    def prepare_panels(
        self, panel_count: int, column_count: int, width: float, height: float
    ) -> list[Axes]:
        """Return the caller's axes, or create a figure with a grid of them.

        Args:
            panel_count: The number of axes.
            column_count: The number of columns of a new grid, which is filled row by row.
            width: The width in inches of each new panel, without its labels.
            height: Its height, likewise.

        Raises:
            ValueError: If the caller supplied anything but `panel_count` matplotlib axes.
        """
        if self._user_axes is not None:
            self.axes = list(np.asarray(self._user_axes).ravel())
            if len(self.axes) != panel_count or not all(isinstance(ax, Axes) for ax in self.axes):
                raise ValueError(
                    f"This plot needs {panel_count} matplotlib axes as ax; got {self._user_axes}."
                )
            return self.axes

        row_count = math.ceil(panel_count / column_count)
        panel_size = np.array([width, height])
        cell_size = panel_size + _PANEL_SPACING
        figure_size = cell_size * [column_count, row_count]
        figure = pyplot.figure(figsize=tuple(figure_size), layout="none")
        for index in range(panel_count):
            row, column = divmod(index, column_count)
            origin = cell_size * [column, row_count - 1 - row]
            bounds: Any = np.array([origin, panel_size]) / figure_size
            self.axes.append(figure.add_axes(tuple(bounds.ravel())))
        return self.axes

    def finalize_layout(self) -> Axes | np.ndarray:
        """Resize a new figure to its contents. Return the axes, as an array if there are many."""
        if self._user_axes is None:
            figure: Any = self.axes[0].figure
            # Text is a little wider at some resolutions than at others.
            content_box = figure.get_tightbbox().expanded(1.03, 1).padded(_FIGURE_MARGIN)
            figure_size = figure.get_size_inches()
            for ax in self.axes:
                bounds = np.reshape(ax.get_position(original=True).bounds, (2, 2))
                origin, panel_size = bounds * figure_size
                bounds = np.array([origin - content_box.min, panel_size]) / content_box.size
                ax.set_position(tuple(bounds.ravel()))
            figure.set_size_inches(content_box.size)
        return self.axes[0] if len(self.axes) == 1 else np.array(self.axes)


def add_legend(ax: Axes, entries: LegendEntries, title: str | None = None) -> None:
    """Add a legend to the right of `ax`."""
    handles, labels = zip(*entries, strict=True)
    ax.legend(
        handles,
        [wrap_text(escape_unprintable(label), _LEGEND_LABEL_WIDTH) for label in labels],
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        alignment="left",
        handlelength=2.6,
    )


def set_title(ax: Axes, *lines: str) -> None:
    """Set the title of `ax` to these lines, wrapped and as literal text."""
    title = "\n".join(wrap_text(escape_unprintable(line), _TITLE_WIDTH) for line in lines)
    # The caller's axes were created without `RC_PARAMS`.
    ax.set_title(title, parse_math=False)


def get_size_inches(ax: Axes) -> np.ndarray:
    """Return the width and height of `ax` in inches, shape (2,)."""
    return np.array(ax.get_window_extent().size) / ax.figure.dpi


def escape_unprintable(text: str) -> str:
    """Return `text` with each control character or surrogate as its Python escape sequence."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def wrap_text(text: str, width: int = _LABEL_WIDTH) -> str:
    """Break `text` into lines of at most `width` characters. Shorter text is unchanged."""
    return text if len(text) <= width else textwrap.fill(text, width, break_on_hyphens=False)


def compute_row_height(labels: Sequence[str]) -> float:
    """Return the row height in inches that fits each of `labels`."""
    return 0.02 + _LINE_HEIGHT * max((label.count("\n") + 1 for label in labels), default=1)


def set_row_labels(ax: Axes, labels: Sequence[str]) -> float:
    """Label the rows from the top down, and return the font size, which shrinks on short axes."""
    row_count = max(len(labels), 1)
    font_scale = get_size_inches(ax)[1] / row_count / (0.8 * compute_row_height(labels))
    font_size = float(np.clip(FONT_SIZE * font_scale, MIN_FONT_SIZE, FONT_SIZE))
    ax.set_yticks(range(len(labels)), labels, fontsize=font_size, parse_math=False)
    ax.set_ylim(row_count - 0.5, -0.5)
    return font_size
