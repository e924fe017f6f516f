"""The quantities and labels that the plots read from a result."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxmrf._internal import validation
from jaxmrf.data import broadcast_to_columns
from jaxmrf.plotting.canvas import escape_unprintable, wrap_text
from jaxmrf.plotting.layout import LayoutLike, resolve_layout
from jaxmrf.results import Comparison
from jaxmrf.results.base import Result
from jaxmrf.results.network import UnitFreeNetwork

# A label for each variable, in order or by name.
type LabelsLike = Sequence[Hashable] | Mapping[Hashable, Hashable] | pd.Series | np.ndarray

_MAX_SINGLE_LINE_LENGTH = 44


class PlotData:
    """A view of a `Fit` or a `Comparison` with p variables and E edges.

    For a comparison, the weight and the inclusion of an edge are those of its group difference.

    Attributes:
        result: The fit or the comparison.
        networks: The network of each group. A fit has one.
        get_verdicts: Maps a Bayes factor threshold to the edges' verdicts, of shape (E,), or to
            None if the result has no edge selection.
        sensitivity: The latest table from `prior_sensitivity`, or None.
        variables: The names of the variables.
        endpoints: The indices of each edge's first and second variable, each of shape (E,).
        group_labels: The labels of a comparison's groups. It is empty for a fit.
    """

    def __init__(
        self,
        result: Result,
        networks: Sequence[UnitFreeNetwork],
        get_verdicts: Callable[[float], np.ndarray | None],
        sensitivity: pd.DataFrame | None,
    ) -> None:
        self.result = result
        self.networks = networks
        self.get_verdicts = get_verdicts
        self.sensitivity = sensitivity
        self.variables: list[Hashable] = result.variables
        self.endpoints = networks[0].table.edge_endpoints
        self.group_labels = list(result.groups) if isinstance(result, Comparison) else []

    @property
    def is_comparison(self) -> bool:
        """Whether the result has several groups."""
        return len(self.networks) > 1

    @property
    def quantity_label(self) -> str:
        """The axis label for `mean_weights`."""
        return f"Unit-free {'difference' if self.is_comparison else 'weight'}"

    @property
    def contrast_label(self) -> str:
        """The title that says which groups a comparison's `mean_weights` subtract."""
        if len(self.networks) > 2:
            return "Highest group minus lowest"
        return " minus ".join(map(str, self.group_labels))

    @property
    def mean_weights(self) -> np.ndarray:
        """The posterior means of the unit-free weights, shape (E,)."""
        means = np.array([network.mean for network in self.networks])
        return self._compute_contrast(means, slice(None))

    @property
    def inclusion_probabilities(self) -> np.ndarray:
        """The posterior inclusion probabilities, shape (E,)."""
        return self.result.inclusion_probability.to_numpy()[self.endpoints]

    def compute_weight_draws(self, edges: np.ndarray) -> np.ndarray:
        """Return the unit-free weights at the indices `edges`, shape (chain × draw, edge)."""
        group_draws = np.array([network.compute_draws(edges) for network in self.networks])
        return self._compute_contrast(group_draws, edges)

    def compute_inclusion_mask(self, min_inclusion: float) -> np.ndarray:
        """Return whether each inclusion probability is at least `min_inclusion`, shape (E,)."""
        validation.check_fraction("min_inclusion", min_inclusion, "[0, 1]")
        return self.inclusion_probabilities >= min_inclusion

    def compute_layout(self, layout: LayoutLike | None) -> pd.DataFrame:
        """Return the `x` and `y` of each variable. All groups share them. See `resolve_layout`."""
        edge_strengths = np.abs([network.mean for network in self.networks]).mean(axis=0)
        return resolve_layout(layout, self.variables, edge_strengths)

    def format_verdict_labels(self, threshold: float | None = None) -> dict[str, str]:
        """Return the legend label of each verdict, with the Bayes factor `threshold` if given."""
        present, absent = ("Differs", "Equal") if self.is_comparison else ("Present", "Absent")
        if threshold is not None:
            present += f": BF ≥ {threshold:g}"
            absent += f": BF ≤ 1/{threshold:g}"
        return {"present": present, "undecided": "Undecided", "absent": absent}

    def format_node_labels(self, labels: LabelsLike | None) -> list[str]:
        """Return each variable's label, with its upper category if the signs depend on it.

        Args:
            labels: Replacements for the variables' names, as a list or a partial dict.

        Raises:
            TypeError: If `labels` is not list-like.
            ValueError: If it has the wrong length or an unknown name.
        """
        if labels is not None and not pd.api.types.is_list_like(labels):
            raise TypeError(f"labels must be a list, or a dict by name; got {labels!r}.")
        overrides = broadcast_to_columns("labels", labels, self.variables)
        upper_categories = self.networks[0].table.upper_categories
        node_labels = []
        for override, name in zip(overrides, self.variables, strict=True):
            label = name if override is None else override
            suffix = f" = {upper_categories[name]}" if name in upper_categories else ""
            node_labels.append(escape_unprintable(f"{label}{suffix}"))
        return node_labels

    def format_edge_labels(self, edges: np.ndarray, labels: LabelsLike | None) -> list[str]:
        """Return "a — b" for each index in `edges`. If one is too long, all take two lines."""
        node_labels = [wrap_text(label) for label in self.format_node_labels(labels)]
        first, second = self.endpoints
        pairs = [(node_labels[first[edge]], node_labels[second[edge]]) for edge in edges]
        is_single_line = all(len(a + b) <= _MAX_SINGLE_LINE_LENGTH for a, b in pairs)
        separator = " — " if is_single_line else "\n— "
        return [separator.join(pair) for pair in pairs]

    def _compute_contrast(self, group_values: np.ndarray, edges: np.ndarray | slice) -> np.ndarray:
        """Reduce `group_values`, of shape (group, ..., edge), over the groups.

        One group is returned unchanged, and two give the first minus the second. With more, each
        edge gets the group with the highest posterior mean minus that with the lowest.
        """
        if len(group_values) <= 2:
            return group_values[0] - group_values[1:].sum(axis=0)
        order = np.argsort([network.mean[edges] for network in self.networks], axis=0)
        extreme_groups = np.expand_dims(order[[-1, 0]], tuple(range(1, group_values.ndim - 1)))
        highest, lowest = np.take_along_axis(group_values, extreme_groups, axis=0)
        return highest - lowest
