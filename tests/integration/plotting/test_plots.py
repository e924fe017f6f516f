"""The values that the plots draw, and the legibility of their text."""

import functools
import io
import itertools
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import jaxmrf
from jaxmrf.data.new_rows import read_new_rows
from jaxmrf.plotting import PLOT_FUNCTIONS
from jaxmrf.priors import StochasticBlock
from jaxmrf.results.predictive import simulate_replicates
from tests import fits
from tests.fits import GROUPS, NAMES
from tests.support import assert_same_mean, simulate_measurements, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("figures")]
KINDS_WITH_NODE_LABELS = [
    kind for kind in PLOT_FUNCTIONS if kind not in ("edge_count", "predictive")
]


@functools.cache
def fit_long_named_columns(variable_count):
    names = [
        f"{i} How often have you had trouble falling asleep"[: 20 + i]
        for i in range(variable_count)
    ]
    table = simulate_measurements(150, variable_count, 0.5).set_axis(names, axis=1)
    with warnings.catch_warnings(action="ignore"):  # short runs cause convergence warnings
        result = jaxmrf.fit(
            table,
            update_method="gibbs",
            edge_prior=StochasticBlock(),
            num_samples=300,
            progress=False,
        )
        result.prior_sensitivity(0.1, [])
    return result


def record_drawn_texts(figure, monkeypatch):
    """Return each rendered text with its box. Ticks beyond the limits are never drawn."""
    drawn, draw = [], Text.draw

    def record_draw(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append((text, text.get_window_extent(renderer)))
        draw(text, renderer)

    monkeypatch.setattr(Text, "draw", record_draw)
    figure.canvas.draw()
    return drawn


def assert_readable(figure, monkeypatch):
    drawn = record_drawn_texts(figure, monkeypatch)
    assert drawn
    for text, box in drawn:
        assert text.get_size() >= 7, text
        assert figure.bbox.contains(*box.min), text
        assert figure.bbox.contains(*box.max), text
    for (a, box), (b, other_box) in itertools.combinations(drawn, 2):
        assert not box.padded(-0.5).overlaps(other_box), (a, b)


@pytest.mark.parametrize("kind", PLOT_FUNCTIONS)
@pytest.mark.parametrize("variable_count", [5, 17, 50])
def test_text_is_not_clipped_or_overlapped(variable_count, kind, monkeypatch):
    communities = [f"A community with a long name {i % 11}" for i in range(variable_count)]
    ax = fit_long_named_columns(variable_count).plot(kind, communities=communities)
    assert_readable(ax.figure, monkeypatch)


@pytest.mark.parametrize(
    "kind", [kind for kind in PLOT_FUNCTIONS if kind not in ("blocks", "sensitivity")]
)
def test_comparison_plots_are_readable(kind, monkeypatch):
    axes = np.ravel(fits.comparison().plot(kind, group=GROUPS[1]))
    assert_readable(axes[0].figure, monkeypatch)
    if kind == "network":
        assert [ax.get_title() for ax in axes] == [*GROUPS, "Highest group minus lowest"]
        assert len(get_line_styles(axes[0])) == 15
        assert (
            len(get_line_styles(axes[3]))
            == (fits.comparison().edges()["inclusion_probability"] > 0.5).sum()
        )


@pytest.mark.parametrize("kind", KINDS_WITH_NODE_LABELS)
def test_variable_names_render_as_literal_text(kind):
    """The axes are the caller's. In an SVG, mathtext would be split into single glyphs."""
    result, (figure, ax) = fits.gaussian(), pyplot.subplots()
    if kind == "sensitivity":  # it names only the edges whose verdict changes
        result.prior_sensitivity(scales=50, edge_priors=[])
    assert result.plot(kind, min_inclusion=0, ax=ax) is ax
    texts = get_svg_texts(figure)
    assert set(NAMES) <= {part for text in texts for part in text.split(" — ")}
    assert pyplot.get_fignums() == [figure.number]


def test_group_labels_render_as_literal_text_on_user_axes():
    figure, axes = pyplot.subplots(1, 5)
    fits.comparison().plot(ax=axes[:4])
    fits.comparison().plot("predictive", group=GROUPS[0], ax=axes[4])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file := io.StringIO(), format="svg")
    assert file.getvalue().count(f">{GROUPS[0]}</text>") == 2


def get_svg_texts(figure):
    """Parsing fails if the SVG is malformed."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file := io.BytesIO(), format="svg")
    return [x.text or "" for x in ElementTree.fromstring(file.getvalue()).iter() if "text" in x.tag]


@functools.cache
def fit_two_word_columns():
    table = simulate_survey(120, [2, 2, 3, 4, 5]).rename(columns={"item2": "bell\x07"})
    table["item0"] = table["item0"].map({0: "Low\x00", 1: "High"})
    table["item1"] = table["item1"].map({0: "no", 1: "yes"})
    with warnings.catch_warnings(action="ignore"):
        return jaxmrf.fit(table, num_chains=1, num_samples=30, num_warmup=50, progress=False)


@pytest.mark.parametrize("kind", ["network", "weights", "centrality", "matrix"])
def test_signed_plots_show_upper_category_and_escape_control_characters(kind):
    ax = fit_two_word_columns().plot(
        kind, min_inclusion=0, labels={"item3": "a\udc80"}, communities=["x\x1b"] * 3 + ["y"] * 2
    )
    names = {part for text in get_svg_texts(ax.figure) for part in text.split(" — ")}
    assert {r"item0 = Low\x00", "item1", r"bell\x07", r"a\udc80"} <= names


def get_line_styles(ax):
    """Return the width and color of each line, keyed by the coordinates of its endpoints."""
    line_styles = {}
    for collection in ax.collections:
        for segment, width in zip(
            collection.get_segments(), itertools.cycle(collection.get_linewidths())
        ):
            line_styles[tuple(segment.ravel())] = width, tuple(collection.get_colors()[0][:3])
    return line_styles


def get_legend_handles(ax):
    legend = ax.get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    return dict(zip(labels, legend.legend_handles, strict=True))


def test_network_line_widths_and_colors_match_legend():
    result = fits.gaussian()
    layout, edges = result.layout(), result.edges()
    ax = result.plot(min_inclusion=0.05, max_weight=0.8, labels={"a-b": "renamed"})
    included_edges, legend = edges[edges["inclusion_probability"] >= 0.05], get_legend_handles(ax)
    assert 5 < len(included_edges) == len(get_line_styles(ax))
    assert (included_edges["weight"] < 0).any()
    for edge in included_edges.itertuples():
        width, color = get_line_styles(ax)[*layout.loc[edge.node1], *layout.loc[edge.node2]]
        expected = legend["Size 0.4"].get_linewidth() * abs(edge.unit_free_weight) / 0.4
        assert width == pytest.approx(max(expected, 0.3))
        sign = legend["Positive" if edge.weight > 0 else "Negative"]
        assert color == matplotlib.colors.to_rgb(sign.get_color())
    assert [text.get_text() for text in ax.texts] == [*NAMES[:3], "renamed", *NAMES[4:]]


def test_evidence_line_colors_match_verdicts_on_custom_layout():
    result, layout = fits.ordinal(), fits.gaussian().layout()[::-1]
    ax, edges = result.plot("evidence", layout=layout, threshold=3), result.edges(3)
    legend = {text.split()[0].strip(":").lower(): x for text, x in get_legend_handles(ax).items()}
    for edge in edges.itertuples():
        _, color = get_line_styles(ax)[*layout.loc[edge.node1], *layout.loc[edge.node2]]
        assert color == matplotlib.colors.to_rgb(legend[edge.verdict].get_color())
    present_ax = result.plot("evidence", verdicts="present")
    assert len(get_line_styles(present_ax)) == (result.edges()["verdict"] == "present").sum()


def test_plotted_values_match_row_labels():
    result = fits.mixed()
    weights, ax = result.unit_free_weights, result.plot("weights")
    rows = [text.get_text().split(" — ") for text in ax.get_yticklabels()]
    for mean, row in np.vstack([line.get_xydata() for line in ax.lines[1:]]):
        assert mean == weights.loc[*rows[int(row)]]

    ax = result.plot("centrality", measures="expected_influence")
    names = [text.get_text() for text in ax.get_yticklabels()]
    expected = result.centrality().loc[names]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), expected["expected_influence"])
    bounds = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(bounds, expected.filter(regex="influence_"))

    ax = result.plot("matrix", communities=[0, 1, 2, 0, 1, 2])
    names = [text.get_text() for text in ax.get_yticklabels()]
    upper_triangle, lower_triangle = (image.get_array().filled(0) for image in ax.images)
    np.testing.assert_array_equal(
        upper_triangle, np.triu(result.inclusion_probability.loc[names, names])
    )
    np.testing.assert_array_equal(lower_triangle, np.tril(weights.loc[names, names]))


def test_gibbs_replicates_match_simulate_in_mean_and_variance():
    result = fits.mixed()

    def compute_statistics(tables):
        pairs = np.triu_indices(6, 1)
        return np.array([[*x.mean(axis=0), *np.corrcoef(x.T)[pairs]] for x in tables])[None]

    gibbs_statistics = compute_statistics(simulate_replicates(result.draws, 400, 0))
    tables, variables = result.simulate(300, 400, seed=1), result.draws.table.variables
    simulated_statistics = compute_statistics(
        read_new_rows(table, variables)[0] for table in tables
    )
    assert_same_mean(gibbs_statistics, simulated_statistics)
    assert_same_mean(
        (gibbs_statistics - simulated_statistics.mean(axis=1)) ** 2,
        (simulated_statistics - simulated_statistics.mean(axis=1)) ** 2,
    )


def test_predictive_check_flags_misfitted_correlations():
    result = fits.ordinal()
    assert "Data outside the interval: 0" in get_legend_handles(result.plot("predictive"))
    rng = np.random.default_rng(0)
    tables = [
        pd.DataFrame({name: rng.permutation(cells.to_numpy()) for name, cells in table.items()})
        for table in result.simulate(295, 30, seed=0)
    ]
    assert len(result.plot("predictive", replicates=tables).lines[1].get_xdata()) >= 5
    observed = result.plot("predictive", statistic="total").lines[-1]
    codes = fits.answers()[5:].apply(lambda cells: pd.factorize(cells, sort=True)[0])
    assert observed.get_xdata() @ observed.get_ydata() == pytest.approx(codes.sum(axis=1).mean())


def test_weights_plot_without_edges_shows_placeholder_text():
    ax = fits.gaussian().refit(prior_only=True).plot("weights", min_inclusion=1)
    assert [text.get_text() for text in ax.texts] == ["No edges to show."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "netwrok"}, "kind must be one of 'network', "),
        ({"colour": "red"}, "no option 'colour'"),
        ({"min_inclusion": 50}, "min_inclusion must be"),
        ({"max_weight": 0}, "max_weight must be"),
        ({"layout": np.zeros((5, 2))}, "each of the 6"),
        ({"layout": {"=A1": (0, 0)}}, "no position for '<b>'"),
        ({"labels": ["a"]}, "labels has 1 entries"),
        ({"labels": "abcdef"}, "labels must be a list"),
        ({"ax": "left"}, "needs 1 matplotlib axes"),
        ({"kind": "blocks"}, "StochasticBlock"),
        ({"kind": "centrality", "measures": "bridge_strength"}, "needs communities"),
    ],
)
def test_invalid_option_raises_and_leaves_no_open_figure(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fits.ordinal().plot(**options)
    assert pyplot.get_fignums() == []
