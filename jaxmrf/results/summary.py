"""The sections of the summary of a fit or a comparison, and their rendering as text and HTML."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd

from jaxmrf.data import ContinuousVariable, Table, Variable
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.results.blocks import Blocks
from jaxmrf.results.frames import mark_borderline_edges
from jaxmrf.results.inclusion import BAYES_FACTOR_THRESHOLD
from jaxmrf.results.settings import SettingsView

_MAX_ROWS = 10
# A table in the summary keeps those of these columns that it has.
_LABEL_COLUMNS = [
    "node1",
    "node2",
    "upper_category1",
    "upper_category2",
    "variable",
    "threshold",
    "group1",
    "group2",
]
_NUMERIC_COLUMNS = [
    "weight",
    "difference",
    "lower",
    "upper",
    "unit_free_weight",
    "unit_free_difference",
    "inclusion_probability",
]

# The lines of text and the tables under one title.
type Section = Sequence[str | pd.DataFrame]


class Summary(str):
    """A string that an interpreter prints without quotes, and that a notebook renders as HTML.

    Attributes:
        sections: The lines of text and the tables under each title.
    """

    sections: Mapping[str, Section]

    @classmethod
    def from_sections(cls, sections: Mapping[str, Section]) -> Self:
        """Render `sections` as indented text under their titles."""
        paragraphs = (
            f"{title}\n" + textwrap.indent("\n".join(map(_render_text, section)), "  ")
            for title, section in sections.items()
        )
        summary = cls("\n\n".join(paragraphs))
        summary.sections = sections
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        body = "".join(
            f"<h4>{title}</h4>{''.join(map(_render_html, section))}"
            for title, section in self.sections.items()
        )
        # The classes keep MathJax from typesetting a name such as $x_1$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def describe_data(table: Table) -> list[str]:
    """Return a line on the rows used, and a line for each variable."""
    return [table.describe(), *map(_describe_variable, table.variables)]


def describe_model(table: Table, settings: SettingsView) -> list[str]:
    """Return the lines on the likelihood and on the priors of the parameters."""
    lines = [*_describe_likelihood(table, settings), f"Weights: {settings.interaction_prior}"]
    centering = "centred" if settings.center else "uncentred"
    if table.discrete:
        lines.append(f"Thresholds: {settings.threshold_prior}, {centering}")
    if table.discrete and table.continuous:
        lines.append(f"Means: {settings.means_prior}, {centering}")
    if table.continuous:
        tilt = settings.determinant_tilt
        lines.append(f"Precision: {settings.diagonal_prior}, determinant tilt {tilt:.3g}")
    return lines


def describe_edge_prior(prior: EdgePrior) -> str:
    """Return `prior` as text, without listing a matrix of probabilities."""
    is_matrix = np.ndim(getattr(prior, "probability", 0)) > 0
    return "Bernoulli, each with its own probability" if is_matrix else str(prior)


def describe_edge_selection(table: Table, settings: SettingsView) -> str:
    """Return the line on a fit's prior over graphs."""
    line = f"Edges: {_describe_inclusion_prior(settings)}"
    if table.continuous and settings.has_selection:
        line += f", {settings.graph_prior}"
    return line


def describe_difference_selection(settings: SettingsView) -> str:
    """Return the line on a comparison's prior over differences."""
    slab = str(settings.difference_slab)
    if settings.difference_scale is not None:
        slab += f" with scale {settings.difference_scale:g}"
    threshold_status = "selected" if settings.main_difference_selection else "always included"
    return (
        f"Differences: {_describe_inclusion_prior(settings)}; {slab}; "
        f"those of thresholds are {threshold_status}"
    )


def describe_sample_size_caveat(table: Table, max_bayes_factor: float, noun: str) -> list[str]:
    """Return a caveat if the table has too few rows for a verdict of "absent", or no lines.

    Args:
        table: The fitted rows.
        max_bayes_factor: The largest attainable Bayes factor against a typical effect, or NaN.
        noun: "edge" or "difference".
    """
    if np.isnan(max_bayes_factor) or max_bayes_factor >= BAYES_FACTOR_THRESHOLD:
        return []
    row_count = len(table.values)
    # The maximum grows with the square root of the number of rows.
    required_row_count = row_count * (BAYES_FACTOR_THRESHOLD / max_bayes_factor) ** 2
    rounded_row_count = float(f"{required_row_count:.2g}")
    return [
        f"These {row_count} rows are too few to show absence: a typical {noun} estimated at "
        f"exactly 0 would have a Bayes factor of {max_bayes_factor:.2g} against it, and "
        f"{BAYES_FACTOR_THRESHOLD} takes about {rounded_row_count:,.0f} rows. "
        f"Do not report an undecided {noun} as absent."
    ]


def describe_edges(edges: pd.DataFrame, effect_column: str, caveats: Sequence[str]) -> Section:
    """Return the counts of the verdicts, `caveats`, and the edges with the largest effects."""
    lines = []
    if "verdict" in edges:
        verdict_counts = ", ".join(
            f"{(edges['verdict'] == verdict).sum()} {verdict}"
            for verdict in ("present", "absent", "undecided")
        )
        borderline_count = mark_borderline_edges(edges).sum()
        lines.append(
            f"At a Bayes factor of {BAYES_FACTOR_THRESHOLD}: {verdict_counts}; "
            f"borderline: {borderline_count}."
        )
    largest = _select_largest_rows(edges, f"unit_free_{effect_column}")
    caption = f"The {len(largest)} strongest of {len(edges)}, with 95% intervals:"
    return [*lines, *caveats, caption, largest]


def describe_thresholds(table: Table, thresholds: pd.DataFrame) -> Section:
    """Return `Fit.thresholds` with a caption, and with its index as a column."""
    frame = thresholds.reset_index(drop=True)
    frame.insert(0, "variable", [variable.name for variable in table.discrete])
    return ["Posterior means, for each category from 0:", frame]


def describe_threshold_differences(differences: pd.DataFrame) -> Section:
    """Return the largest rows of `Comparison.threshold_differences`, with a caption."""
    largest = _select_largest_rows(differences, "difference")
    return [f"The {len(largest)} largest differences of {len(differences)}, centred:", largest]


def describe_blocks(blocks: Blocks) -> list[str]:
    """Return the most probable numbers of blocks, and the members of each block."""
    block_counts = ", ".join(
        f"{count} ({probability:.2f})"
        for count, probability in blocks.num_blocks.nlargest(3).items()
    )
    members = blocks.partition.groupby(blocks.partition).groups
    return [
        f"Most probable numbers: {block_counts}",
        *(f"Block {block}: {', '.join(map(str, names))}" for block, names in members.items()),
    ]


def _describe_variable(variable: Variable) -> str:
    if isinstance(variable, ContinuousVariable):
        return f"{variable.name}: continuous, mean {variable.mean:.4g}, SD {variable.sd:.4g}"
    order = " < ".join(map(str, variable.categories))
    text = f"{variable.name}: {variable.type}, {len(variable.categories)} categories: {order}"
    if variable.baseline is not None:
        text += f"; baseline {variable.categories[variable.baseline]}"
    return text


def _describe_likelihood(table: Table, settings: SettingsView) -> list[str]:
    """Return a line that names the model and its likelihood, then any caveats on calibration."""
    is_calibrated = settings.likelihood == "calibrated"
    if not table.discrete:
        model, likelihood = "Gaussian graphical model", "exact likelihood"
    else:
        model = "Mixed Markov random field" if table.continuous else "Ordinal Markov random field"
        likelihood = f"{settings.likelihood} likelihood"
        if is_calibrated:
            likelihood += f" with weight {settings.likelihood_weight:.3g}"
    lines = [f"{model}, {'prior only' if settings.prior_only else likelihood}"]
    if is_calibrated and 0 < settings.likelihood_weight < 1:
        if not settings.thresholds_corrected:
            lines.append("The thresholds were not corrected, and are too uncertain.")
        if not settings.likelihood_weight_estimated:
            lines.append("The weight could not be estimated from these data.")
    return lines


def _describe_inclusion_prior(settings: SettingsView) -> str:
    if not settings.has_selection:
        return "no selection"
    return describe_edge_prior(settings.inclusion_prior)


def _select_largest_rows(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the rows with the largest absolute `column`, and only the columns that are shown."""
    largest = frame[column].abs().nlargest(_MAX_ROWS)
    return frame.loc[largest.index].filter(_LABEL_COLUMNS + _NUMERIC_COLUMNS)


def _render_text(item: str | pd.DataFrame) -> str:
    return item if isinstance(item, str) else _format_cells(item).to_string(index=False)


def _render_html(item: str | pd.DataFrame) -> str:
    if isinstance(item, str):
        return f'<div style="white-space: pre-wrap">{html.escape(item)}</div>'
    return _format_cells(item).to_html(index=False, border=0)


def _format_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the cells to strings, rounding all but the labels to three significant digits."""
    labels = frame.filter(_LABEL_COLUMNS)
    values = frame.drop(columns=labels.columns)
    return labels.map(str).join(values.map(lambda value: "" if np.isnan(value) else f"{value:.3g}"))
