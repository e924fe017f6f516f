"""The result of `compare`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxmrf.data.communities import CommunitiesLike
from jaxmrf.results import prediction
from jaxmrf.results.base import Result
from jaxmrf.results.draws import Draws, NamedDraws
from jaxmrf.results.effects import EffectPosterior
from jaxmrf.results.frames import build_edge_frame, build_edge_matrix, build_threshold_frame
from jaxmrf.results.inclusion import BAYES_FACTOR_THRESHOLD, InclusionPosterior
from jaxmrf.results.monitoring import iterate_group_parameters
from jaxmrf.results.predictive import simulate_tables
from jaxmrf.results.summary import (
    Section,
    describe_difference_selection,
    describe_threshold_differences,
)


class _Contrast(NamedTuple):
    """For each parameter, the difference between the two groups whose means differ most.

    Attributes:
        group_indices: The two groups in ascending order, shape (2, parameter).
        differences: The posterior of the first group's value minus the second group's.
    """

    group_indices: np.ndarray
    differences: EffectPosterior


class Comparison(Result):
    """The posterior of several groups' networks of p variables, and of their differences.

    `jaxmrf.compare` and `jaxmrf.load` create it. An included edge, in every accessor that it
    shares with `Fit`, is one whose weight differs between the groups.

    Attributes:
        variables: The column names, in the data's order.
        num_observations: The number of rows used, over all groups.
        incomplete: Whether Ctrl-C ended the run early.
        settings: The resolved options, and the versions of the software.
        sample_stats: The sampler's diagnostics under ArviZ's names, each of shape (chain, draw).
    """

    _selection_key = "difference_selection"
    _inclusion_prior_key = "difference_prior"
    _effect_column = "difference"
    _effect_noun = "difference"
    _effect_section_title = "Differences"

    def __repr__(self) -> str:
        status = "Incomplete " if self.incomplete else ""
        return (
            f"<{status}Comparison of {len(self.groups)} groups on {len(self.variables)} variables "
            f"and {self.num_observations} rows; see .edges() and .summary()>"
        )

    @cached_property
    def draws(self) -> Mapping[str, np.ndarray]:
        """The posterior draws, as a mapping with the keys that apply to the model.

        - "weights" and "unit_free_weights": shape (chain, draw, group, edge), with the edges in
          the order of `np.triu_indices(p, 1)`.
        - "indicators": shape (chain, draw, edge), 1 where the edge differs.
        - "thresholds" and "centred_thresholds": μ and τ, shape (chain, draw, group, threshold).
        - "threshold_indicators": shape (chain, draw, p), with `main_difference_selection`.
        - "blocks": shape (chain, draw, p), under a `StochasticBlock` prior.
        """
        unit_free_weights = np.stack([network.stack_draws() for network in self._networks], axis=2)
        return self._fit_data.draws | {"unit_free_weights": unit_free_weights}

    @property
    def groups(self) -> list[Hashable]:
        """The groups' labels, sorted or in the order of a categorical."""
        assert self._table.groups is not None
        return list(self._table.groups.labels)

    @property
    def group_weights(self) -> dict[Hashable, pd.DataFrame]:
        """Each group's posterior mean weights by its label, p × p with a zero diagonal."""
        means = self._compute_posterior_mean("weights")
        return {
            label: build_edge_matrix(self._table, weights)
            for label, weights in zip(self.groups, means, strict=True)
        }

    @property
    def group_thresholds(self) -> dict[Hashable, pd.DataFrame]:
        """Each group's posterior mean thresholds μ by its label, laid out as `Fit.thresholds`."""
        means = self._compute_posterior_mean("thresholds")
        baseline_category = self._settings_view.baseline_category
        return {
            label: build_threshold_frame(self._table, thresholds, baseline_category)
            for label, thresholds in zip(self.groups, means, strict=True)
        }

    def difference(self, a: Hashable, b: Hashable) -> pd.DataFrame:
        """Return the difference between two groups' posterior mean weights.

        Args:
            a: The label of the first group.
            b: The label of the group to subtract.

        Returns:
            `group_weights[a] - group_weights[b]`, p × p.

        Raises:
            ValueError: If `a` or `b` is not in `groups`.
        """
        means = self._compute_posterior_mean("weights")
        difference = means[self._get_group_index(a)] - means[self._get_group_index(b)]
        return build_edge_matrix(self._table, difference)

    def edges(self, threshold: float = BAYES_FACTOR_THRESHOLD) -> pd.DataFrame:
        """Return each edge's difference between the groups, and the evidence that it differs.

        Args:
            threshold: The Bayes factor of a verdict, at least 1. The default is 10.

        Returns:
            A row for each edge, with the columns of `Fit.edges`, except for these:

            - `group1` and `group2`: the two groups whose posterior mean weights differ most.
            - `difference`, `unit_free_difference` and `difference_given_inclusion` replace the
              columns of the weight. They hold the weight in `group1` minus that in `group2`.
            - `verdict`: "present" means that the edge differs. It is always "undecided" for an
              edge of a variable that is constant or empty in some group, and `note` says so.

        Raises:
            TypeError: If `threshold` is not a number.
            ValueError: If `threshold` is below 1 or is not finite.
        """
        contrast = self._edge_contrast

        def compute_unit_free_differences(edges: slice) -> np.ndarray:
            by_group = np.stack([network.compute_draws(edges) for network in self._networks])
            first, second = np.take_along_axis(
                by_group, contrast.group_indices[:, None, edges], axis=0
            )
            return first - second

        columns = contrast.differences.build_columns(
            self._effect_column, threshold, compute_unit_free_differences
        )
        frame = build_edge_frame(self._table, self._build_group_columns(contrast) | columns)
        if self._edge_inclusion is not None:
            frame["verdict"] = self._compute_verdicts(threshold)
            frame.loc[self._is_unidentified, "note"] = "constant or empty in a group"
        return frame

    def threshold_differences(self, threshold: float = BAYES_FACTOR_THRESHOLD) -> pd.DataFrame:
        """Return the difference between the groups in each centred threshold τ.

        τ is the threshold of a respondent who has the pooled mean on every other variable.

        Args:
            threshold: The Bayes factor of a verdict, at least 1. The default is 10.

        Returns:
            A row for each free threshold, with these columns:

            - `variable` and `threshold`: the row and the column of `Fit.thresholds`.
            - `group1`, `group2`, `difference`, `sd`, `lower`, `upper` and the diagnostics: as in
              `edges`.
            - With `main_difference_selection`, `difference_given_inclusion` and the evidence, as in
              `edges`. The thresholds of a variable share one indicator.

        Raises:
            TypeError: If `threshold` is not a number.
            ValueError: If `threshold` is below 1 or is not finite.
        """
        table = self._table
        variable_indices = table.threshold_column_indices
        inclusion = None
        if self._fit_data.inclusion is not None and "threshold_indicators" in self.draws:
            inclusion = self._fit_data.inclusion.select(self._edge_count + variable_indices)
        contrast = self._build_contrast("centred_thresholds", inclusion)
        return pd.DataFrame(
            {
                "variable": pd.Index(self.variables)[variable_indices],
                "threshold": table.threshold_labels,
                **self._build_group_columns(contrast),
                **contrast.differences.build_columns("difference", threshold),
            }
        )

    def centrality(
        self, communities: CommunitiesLike | None = None, group: Hashable = None
    ) -> pd.DataFrame:
        """Estimate each variable's centralities, in one group or in all.

        The groups' unit-free weights share one scale, so their centralities differ only through
        the weights.

        Args:
            communities: The community of each variable, as in `Fit.centrality`.
            group: The label of one group. The default is all groups.

        Returns:
            The columns of `Fit.centrality`. Without `group`, the index has the levels `group` and
            `variable`.

        Raises:
            TypeError: If `communities` is not a collection.
            ValueError: If `group` is not in `groups`, or if `communities` does not assign each
                variable to exactly one community.
        """
        if group is not None:
            return self._networks[self._get_group_index(group)].compute_centrality(communities)
        frames = [network.compute_centrality(communities) for network in self._networks]
        group_level = pd.Index(self.groups, tupleize_cols=False, name="group")
        variable_level = pd.Index(self.variables).to_flat_index().rename("variable")
        return pd.concat(frames).set_axis(pd.MultiIndex.from_product([group_level, variable_level]))

    def predict(
        self,
        new: object,
        variables: Hashable | Iterable[Hashable] | None = None,
        num_draws: int | None = None,
        *,
        group: Hashable,
    ) -> dict[Hashable, pd.DataFrame]:
        """Predict each variable from all the others, under one group's network.

        Args:
            new: A table in the data's coding, or one row as a dict, as in `Fit.predict`.
            variables: The name of a variable to predict, or a list of names. The default is all.
            num_draws: The number of evenly spaced draws to use, to save time. The default is all.
            group: The label of the group to which the rows belong.

        Returns:
            A table for each variable, with the index of `new` and a column for the probability of
            each category.

        Raises:
            ValueError: If `group` is not in `groups`, and as in `Fit.predict`.
        """
        conditionals = self._get_group_draws(group).conditionals
        return prediction.predict_variables(conditionals, new, variables, num_draws)

    def predictability(self, new: object = None, *, group: Hashable) -> pd.DataFrame:
        """Score how well the other variables predict each one, under one group's network.

        Args:
            new: A table in the data's coding, whose complete rows are scored. The default is the
                group's fitted rows, on which the scores are optimistic.
            group: The label of the group.

        Returns:
            A row for each variable, with the columns of `Fit.predictability`.

        Raises:
            ValueError: If `group` is not in `groups`, and as in `Fit.predictability`.
        """
        return prediction.compute_predictability(self._get_group_draws(group).conditionals, new)

    def simulate(
        self,
        n: int,
        num_datasets: int | None = None,
        seed: int | jax.Array | None = None,
        *,
        group: Hashable,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Simulate data from one group's posterior predictive distribution.

        Args:
            n: The number of rows of each table. They share one posterior draw.
            num_datasets: The number of tables, each from its own posterior draw.
            seed: An integer or a JAX key. Without one, each call returns different tables.
            group: The label of the group.

        Returns:
            A table of shape (n, p) with the data's names and coding, or a list of such tables if
            `num_datasets` is given.

        Raises:
            ValueError: If `group` is not in `groups`, and as in `Fit.simulate`.
        """
        return simulate_tables(self._get_group_draws(group), n, num_datasets, seed)

    @property
    def _slab_key(self) -> str:
        return "difference_scale" if self._settings_view.difference_scale else "difference_slab"

    @property
    def _group_draws(self) -> list[Draws]:
        stored_draws = self._fit_data.draws
        return [
            Draws(
                self._table.select_group(index),
                {
                    "weights": stored_draws["weights"][:, :, index],
                    "standardised_thresholds": stored_draws["thresholds"][:, :, index],
                },
            )
            for index in range(len(self.groups))
        ]

    @property
    def _edge_effects(self) -> EffectPosterior:
        return self._edge_contrast.differences

    def _iterate_monitored_parameters(self) -> Iterator[NamedDraws]:
        return iterate_group_parameters(self._table, self.draws)

    def _describe_selection_prior(self) -> str:
        return describe_difference_selection(self._settings_view)

    def _describe_thresholds(self) -> Section:
        return describe_threshold_differences(self.threshold_differences())

    def _compute_verdicts(self, threshold: float) -> np.ndarray | None:
        verdicts = super()._compute_verdicts(threshold)
        return None if verdicts is None else np.where(self._is_unidentified, "undecided", verdicts)

    @property
    def _is_unidentified(self) -> np.ndarray:
        """Whether only the prior determines each edge's weight in some group, shape (E,)."""
        is_constant = self._table.count_categories_by_group().min(axis=0) < 2
        first_nodes, second_nodes = self._table.edge_endpoints
        return is_constant[first_nodes] | is_constant[second_nodes]

    @cached_property
    def _edge_contrast(self) -> _Contrast:
        return self._build_contrast("weights", self._edge_inclusion)

    def _build_contrast(self, name: str, inclusion: InclusionPosterior | None) -> _Contrast:
        """Contrast the groups with the lowest and the highest posterior mean of `draws[name]`."""
        order = np.argsort(self._compute_posterior_mean(name), axis=0, kind="stable")
        group_indices = np.sort(order[[0, -1]], axis=0)
        first_groups, second_groups = group_indices
        draws, parameters = self.draws[name], np.arange(len(first_groups))
        differences = draws[:, :, first_groups, parameters] - draws[:, :, second_groups, parameters]
        num_superchains = self._settings_view.num_superchains
        return _Contrast(group_indices, EffectPosterior(differences, inclusion, num_superchains))

    def _build_group_columns(self, contrast: _Contrast) -> dict[str, Any]:
        labels = pd.Index(self.groups, tupleize_cols=False)
        first_groups, second_groups = contrast.group_indices
        return {"group1": labels[first_groups], "group2": labels[second_groups]}

    def _get_group_index(self, group: Hashable) -> int:
        assert self._table.groups is not None
        return self._table.groups.get_index(group)

    def _get_group_draws(self, group: Hashable) -> Draws:
        return self._group_draws[self._get_group_index(group)]
