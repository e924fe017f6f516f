"""Matplotlib plots of a fit or a comparison."""

from collections.abc import Callable, Mapping

try:
    import matplotlib
    import networkx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Plots need {error.name}. Install jaxmrf with its plot extra, or run: "
        "pip install matplotlib networkx"
    ) from error

import numpy as np
from matplotlib.axes import Axes

from jaxmrf._internal import validation
from jaxmrf.plotting import distributions, intervals, matrices, networks
from jaxmrf.plotting.canvas import AxesLike, Canvas
from jaxmrf.plotting.plot_data import PlotData
from jaxmrf.plotting.style import RC_PARAMS

# Each takes a `PlotData` and a `Canvas`. Its keyword-only parameters are the plot's options.
PLOT_FUNCTIONS: dict[str, Callable[..., None]] = {
    "network": networks.plot_network,
    "evidence": networks.plot_evidence,
    "weights": intervals.plot_weights,
    "centrality": intervals.plot_centrality,
    "matrix": matrices.plot_matrix,
    "blocks": matrices.plot_blocks,
    "edge_count": distributions.plot_edge_count,
    "sensitivity": matrices.plot_sensitivity,
    "predictive": distributions.plot_predictive_check,
}

__all__ = ["PLOT_FUNCTIONS", "AxesLike", "PlotData", "draw_plot"]


def draw_plot(
    plot_data: PlotData, kind: str, ax: AxesLike | None, options: Mapping[str, object]
) -> Axes | np.ndarray:
    """Draw one kind of plot.

    Args:
        plot_data: The result to plot.
        kind: A key of `PLOT_FUNCTIONS`.
        ax: The axes to draw on, one for each panel. None creates a figure.
        options: Keyword arguments of the plot function. Those of other kinds are ignored.

    Returns:
        The axes, or an array of shape (panel,) of them if there are several.

    Raises:
        TypeError: If an option belongs to no kind.
        ValueError: If `kind`, `ax` or the value of an option is invalid.
    """
    validation.check_choice("kind", kind, PLOT_FUNCTIONS)
    names_by_kind = {key: _list_option_names(function) for key, function in PLOT_FUNCTIONS.items()}
    valid_names = dict.fromkeys(name for names in names_by_kind.values() for name in names)
    validation.check_option_names("plot", options, valid_names)
    applicable_options = {name: options[name] for name in names_by_kind[kind] if name in options}

    canvas = Canvas(ax)
    with matplotlib.rc_context(RC_PARAMS):
        PLOT_FUNCTIONS[kind](plot_data, canvas, **applicable_options)
        return canvas.finalize_layout()


def _list_option_names(plot_function: Callable[..., None]) -> list[str]:
    signature = validation.get_signature_parameters(plot_function)
    return [name for name, option in signature.items() if option.kind is option.KEYWORD_ONLY]
