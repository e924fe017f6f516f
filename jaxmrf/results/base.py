"""The accessors that `Fit` and `Comparison` share."""

# Some annotations name modules that are imported lazily. As strings, they keep
# `inspect.signature` working.
from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxmrf import io
from jaxmrf._internal import validation
from jaxmrf._internal.atomic import FilePath
from jaxmrf.data.communities import CommunitiesLike
from jaxmrf.priors import StochasticBlock
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.results import graphs
from jaxmrf.results.blocks import Blocks, summarize_blocks
from jaxmrf.results.draws import Draws, NamedDraws
from jaxmrf.results.effects import EffectPosterior
from jaxmrf.results.export import add_reached_max_treedepth, build_network_datatree
from jaxmrf.results.fit_data import FitData
from jaxmrf.results.frames import build_edge_matrix
from jaxmrf.results.inclusion import BAYES_FACTOR_THRESHOLD
from jaxmrf.results.monitoring import ConvergenceMonitor, iterate_graph_counts
from jaxmrf.results.network import UnitFreeNetwork, build_unit_free_networks
from jaxmrf.results.sensitivity import FittedPriors, iterate_prior_variants, tabulate_sensitivity
from jaxmrf.results.settings import SettingsView
from jaxmrf.results.summary import (
    Section,
    Summary,
    describe_blocks,
    describe_data,
    describe_edges,
    describe_model,
    describe_sample_size_caveat,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

    from jaxmrf.plotting import PlotData

type PlotKind = Literal[
    "network",
    "evidence",
    "weights",
    "centrality",
    "matrix",
    "blocks",
    "edge_count",
    "sensitivity",
    "predictive",
]
type Layout = Literal["spring", "circle"] | pd.DataFrame | Mapping[Any, ArrayLike] | np.ndarray


class Result(ABC):
    """A posterior over the edges of p variables, labelled with the data's column names.

    In a comparison, an included edge is one whose weight differs between the groups.

    Args:
        fit_data: The observations, draws and settings.
        fit_fn: `jaxmrf.fit` or `jaxmrf.compare`, which `refit` calls.
    """

    # The keys of `settings` that enable selection and that hold the indicators' prior.
    _selection_key: ClassVar[str]
    _inclusion_prior_key: ClassVar[str]
    # The column of `edges()` that holds the posterior mean.
    _effect_column: ClassVar[str]
    # The summary's noun for what an indicator includes, and the title of its section on them.
    _effect_noun: ClassVar[str]
    _effect_section_title: ClassVar[str]

    def __init__(self, fit_data: FitData, fit_fn: Callable[..., Self]) -> None:
        table, inclusion = fit_data.table, fit_data.inclusion
        self.variables: list[Hashable] = table.names
        self.num_observations: int = len(table.values)
        self.settings: dict[str, Any] = fit_data.settings
        self.incomplete: bool = self._settings_view.incomplete
        self.sample_stats: dict[str, np.ndarray] = fit_data.sample_stats
        self._fit_data = fit_data
        self._fit_fn = fit_fn
        self._table = table
        self._edge_count = len(table.edge_endpoints[0])
        self._edge_inclusion = inclusion and inclusion.select(np.arange(self._edge_count))
        self._latest_sensitivity: pd.DataFrame | None = None

    @cached_property
    @abstractmethod
    def draws(self) -> Mapping[str, np.ndarray]:
        """The posterior draws by name, each with leading axes (chain, draw)."""

    @abstractmethod
    def edges(self, threshold: float = BAYES_FACTOR_THRESHOLD) -> pd.DataFrame:
        """Return the estimates and the evidence for each pair of variables."""

    @property
    def inclusion_probability(self) -> pd.DataFrame:
        """The posterior probability of each edge's indicator, p × p with a zero diagonal.

        It is the mean of the edge's conditional inclusion probability, which is more precise than
        the mean of `draws["indicators"]`. Without selection it is 1.
        """
        inclusion = self._edge_inclusion
        return build_edge_matrix(self._table, 1 if inclusion is None else inclusion.probability)

    @property
    def prior_inclusion_probability(self) -> pd.DataFrame:
        """The marginal prior probability of each edge's indicator, p × p with a zero diagonal.

        Under `graph_prior="joint"` it differs from the probability that `edge_prior` states.
        Without selection it is 1.
        """
        inclusion = self._edge_inclusion
        probability = 1 if inclusion is None else inclusion.prior_probability
        return build_edge_matrix(self._table, probability)

    @property
    def log_bayes_factor(self) -> pd.DataFrame:
        """The natural log of posterior over prior odds of inclusion, p × p with a zero diagonal.

        Without selection it is NaN. The `note` column of `edges()` marks the values that are known
        only as a bound.
        """
        inclusion = self._edge_inclusion
        log_bayes_factor = np.nan if inclusion is None else inclusion.log_bayes_factor
        return build_edge_matrix(self._table, log_bayes_factor)

    @cached_property
    def blocks(self) -> Blocks:
        """The clusters of the variables: `num_blocks`, `coclustering` and `partition`.

        Raises:
            AttributeError: Unless the edges were selected under a `StochasticBlock` prior.
        """
        prior = self._settings_view.inclusion_prior
        if "blocks" not in self.draws or not isinstance(prior, StochasticBlock):
            raise AttributeError("There are no blocks, as no StochasticBlock prior selected edges.")
        return summarize_blocks(self.draws["blocks"], prior, pd.Index(self.variables))

    def summary(self) -> Summary:
        """Summarize the data, the model, the strongest edges, the thresholds and the convergence.

        Returns:
            A string, which a notebook renders as HTML.
        """
        table, settings = self._table, self._settings_view
        caveats = []
        if not settings.prior_only:
            max_bayes_factor = self._edge_effects.estimate_max_absence_bayes_factor()
            caveats = describe_sample_size_caveat(table, max_bayes_factor, self._effect_noun)
        sections: dict[str, Section] = {
            "Data": describe_data(table),
            "Model": [*describe_model(table, settings), self._describe_selection_prior()],
            self._effect_section_title: describe_edges(self.edges(), self._effect_column, caveats),
        }
        if table.discrete:
            sections["Thresholds"] = self._describe_thresholds()
        if "blocks" in self.draws:
            sections["Blocks"] = describe_blocks(self.blocks)
        sections["Chains"] = self._build_monitor().describe_chains()
        return Summary.from_sections(sections)

    def most_probable_graphs(self, n: int = 10) -> pd.DataFrame:
        """Return the graphs that the chains visited most often.

        With many uncertain edges, few graphs are visited twice and their ranking is unreliable.

        Args:
            n: The maximum number of graphs.

        Returns:
            A row for each graph, indexed by `rank` from 1, with these columns:

            - `probability` and `visits`: the fraction and the number of draws with this graph.
            - `num_edges` and `edges`: the number of its edges, and their list as pairs of names.
            - `note`: "too few visits to rank" under 10 visits, and otherwise empty.

        Raises:
            ValueError: If `n` is not a positive integer.
        """
        max_count = validation.check_integer("n", n, 1)
        pairs = list(combinations(self.variables, 2))
        return graphs.rank_graphs(self.draws["indicators"], pairs, max_count)

    def edge_count_distribution(self) -> pd.DataFrame:
        """Return the posterior distribution of the number of edges.

        Returns:
            The column `probability`, indexed by `num_edges` from 0 to p (p - 1) / 2.
        """
        return graphs.tabulate_edge_counts(self.draws["indicators"])

    def refit(self, **changes: object) -> Self:
        """Fit again with some arguments changed. This result is not modified.

        The other arguments keep their original values, including `seed` but not `checkpoint`. If
        only numbers change, such as a prior's scale or `num_samples`, nothing is compiled, except
        for `max_tree_depth`, and for `num_chains` on an accelerator.

        Args:
            **changes: Arguments of `jaxmrf.fit`, or of `jaxmrf.compare` for a comparison.

        Returns:
            A new result of the same class.

        Raises:
            TypeError: If a name in `changes` is not an argument of that function.
            ValueError: If `data` changes without the vector of `groups` that it needs, or if
                `groups` changes to a Series without `data`.
        """
        options = self._fit_data.options | {"checkpoint": None}
        validation.check_option_names("refit", changes, options)
        return self._fit_fn(**self._table.source.build_refit_arguments(options, changes))

    def prior_sensitivity(
        self,
        scales: ArrayLike | None = None,
        edge_priors: EdgePrior | float | Iterable[EdgePrior | float] | None = None,
        threshold: float = BAYES_FACTOR_THRESHOLD,
    ) -> pd.DataFrame:
        """Compute each edge's verdict under other priors, varied one at a time.

        Each prior costs one `refit`.

        Args:
            scales: Scales of the slab, or of the slab on a comparison's differences. The defaults
                are ¼, ½, 2 and 4 times the fitted scale. A standardized slab stays standardized. A
                `BetaPrime` slab has no scale, so it is replaced by normal slabs, and its SD is
                the fitted scale.
            edge_priors: Edge priors or inclusion probabilities. The defaults are 0.25, 0.5 and
                0.75, except for the fitted probability.
            threshold: The Bayes factor of a verdict, as in `edges`.

        Returns:
            A row for each prior and edge, starting with the fitted prior, with these columns:

            - `varied`: "nothing", "scale" or "edge_prior".
            - `scale` and `edge_prior`: the slab's scale, and the edge prior as text.
            - `node1`, `node2`, `inclusion_probability`, `log_bayes_factor` and `verdict`: as in
              `edges`, under that prior.
            - `fitted_verdict` and `changed`: this result's verdict, and whether the two differ.
            - `borderline`: whether Monte Carlo error could change either verdict.

        Raises:
            ValueError: If the result has no selection, or if a scale, a probability or `threshold`
                is out of range. The arguments are checked before the first refit.
            TypeError: If an entry of `edge_priors` is neither an edge prior nor a number.
        """
        fitted_edges = self.edges(threshold)
        if self._edge_inclusion is None:
            raise ValueError(
                f"prior_sensitivity needs verdicts, but this result has {self._selection_key}="
                "False, so no edges were selected."
            )

        def refit_edges(changes: Mapping[str, object]) -> pd.DataFrame:
            refitted = self.refit(**changes, progress=False)
            if refitted.incomplete:  # Ctrl-C also cancels the remaining refits.
                raise KeyboardInterrupt
            return refitted.edges(threshold)

        settings = self._settings_view
        fitted_priors = FittedPriors(
            slab_key=self._slab_key,
            slab=self.settings[self._slab_key],
            inclusion_prior_key=self._inclusion_prior_key,
            inclusion_prior=settings.inclusion_prior,
        )
        variants = list(iterate_prior_variants(fitted_priors, scales, edge_priors))
        self._latest_sensitivity = tabulate_sensitivity(
            fitted_edges, variants, refit_edges, progress=settings.progress
        )
        return self._latest_sensitivity.copy()

    def plot(
        self,
        kind: PlotKind = "network",
        min_inclusion: float = 0.5,
        communities: CommunitiesLike | None = None,
        labels: Sequence[object] | Mapping[Any, object] | None = None,
        layout: Layout | None = None,
        max_weight: float | None = None,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        **options: object,
    ) -> Axes | np.ndarray:
        """Plot the result on matplotlib axes. This needs the `plot` extra.

        An option that does not apply to `kind` has no effect. docs/plots.md lists the options of
        each kind.

        Args:
            kind: "network", "evidence", "weights", "centrality", "matrix", "blocks", "edge_count",
                "sensitivity" or "predictive". For a comparison, "network" shows each group beside
                the differences.
            min_inclusion: Edges with a lower inclusion probability are omitted.
            communities: The community of each variable, as in `centrality`.
            labels: Display names for the variables, as a list or a partial dict.
            layout: "spring" (the default), "circle", or an x and a y for each variable, such as
                `layout()` returns.
            max_weight: The unit-free weight that gets the widest line or the deepest colour. The
                default is the largest weight.
            ax: The axes to draw on. The default is a new figure that fits all its labels. A
                comparison's network needs one for each group, and one more for the differences.
            **options: `threshold`, `verdicts`, `max_edges` and `measures`; and for the predictive
                check `statistic`, `replicates`, `seed` and `group`.

        Returns:
            The axes, or an array of them if the plot has several panels.

        Raises:
            ModuleNotFoundError: If matplotlib or networkx is not installed.
            ValueError: If `kind` is unknown or does not apply to this result, or if an option has
                an invalid value.
            TypeError: If no kind of plot takes one of the `options`.
        """
        from jaxmrf import plotting  # matplotlib is optional, and slow to import.

        options |= {
            "min_inclusion": min_inclusion,
            "max_weight": max_weight,
            "communities": communities,
            "labels": labels,
            "layout": layout,
        }
        return plotting.draw_plot(self._build_plot_data(), kind, ax, options)

    def layout(self) -> pd.DataFrame:
        """Compute the spring layout that plots use by default. This needs the `plot` extra.

        Returns:
            The columns `x` and `y`, indexed by variable. It is a valid `layout` for the `plot` of
            any result with the same variables.
        """
        return self._build_plot_data().compute_layout("spring")

    def to_arviz(self) -> DataTree:
        """Export the draws to ArviZ.

        Returns:
            A DataTree whose groups `posterior` and `sample_stats` have the names and shapes of
            `draws` and `sample_stats`. Its coordinates are text, such as "sleep — worry" for an
            `edge` and "sleep: 1" for a `threshold`.
        """
        max_tree_depth = self._settings_view.max_tree_depth
        sample_stats = add_reached_max_treedepth(self.sample_stats, max_tree_depth)
        return build_network_datatree(self._table, self.draws, sample_stats)

    def save(self, path: FilePath) -> None:
        """Write a netCDF file for `jaxmrf.load`. The file includes the rows of the data.

        Args:
            path: The destination. An existing file is replaced only once the new one is complete.

        Raises:
            OSError: If the file cannot be written.
            ValueError: If there is not enough memory to serialize the result.
        """
        io.save_fit_data(path, self._fit_data)

    def problems(self) -> list[str]:
        """Return the convergence warnings of the run.

        Returns:
            A message for each problem, with a suggested remedy. It is empty if none was found.
        """
        return self._build_monitor().get_convergence_warnings()

    @property
    @abstractmethod
    def _slab_key(self) -> str:
        """The key of `settings` that holds the slab, or the scale, of the selected effects."""

    @property
    @abstractmethod
    def _group_draws(self) -> list[Draws]:
        """The draws of each group's network. A fit has one group."""

    @property
    @abstractmethod
    def _edge_effects(self) -> EffectPosterior:
        """What each edge's indicator selects: its weight, or its difference between groups."""

    @abstractmethod
    def _iterate_monitored_parameters(self) -> Iterator[NamedDraws]:
        """Yield the parameters whose convergence is checked."""

    @abstractmethod
    def _describe_selection_prior(self) -> str:
        """Return the last line of the summary's section "Model"."""

    @abstractmethod
    def _describe_thresholds(self) -> Section:
        """Return the summary's section "Thresholds"."""

    @property
    def _settings_view(self) -> SettingsView:
        """A typed view of `settings`. It is not cached, because that dict is mutable."""
        return SettingsView.from_mapping(
            self.settings,
            selection_key=self._selection_key,
            inclusion_prior_key=self._inclusion_prior_key,
        )

    @cached_property
    def _networks(self) -> list[UnitFreeNetwork]:
        return build_unit_free_networks(self._group_draws)

    def _build_plot_data(self) -> PlotData:
        from jaxmrf.plotting import PlotData

        return PlotData(self, self._networks, self._compute_verdicts, self._latest_sensitivity)

    def _build_monitor(self) -> ConvergenceMonitor:
        settings = self._settings_view
        quantities = [
            *iterate_graph_counts(self.draws, settings),
            *self._iterate_monitored_parameters(),
        ]
        return ConvergenceMonitor(quantities, self.sample_stats, settings)

    def _compute_verdicts(self, threshold: float) -> np.ndarray | None:
        """Return the `verdict` column of `edges`, without the cost of the other columns."""
        inclusion = self._edge_inclusion
        return None if inclusion is None else inclusion.compute_verdicts(threshold)

    def _compute_posterior_mean(self, name: str) -> np.ndarray:
        return self.draws[name].mean(axis=(0, 1), dtype=float)
