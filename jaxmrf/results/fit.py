"""The result of `fit`."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

import jax
import pandas as pd

from jaxmrf._internal import validation
from jaxmrf.data import Variable
from jaxmrf.data.communities import CommunitiesLike
from jaxmrf.results import prediction
from jaxmrf.results.base import Result
from jaxmrf.results.draws import Draws, NamedDraws
from jaxmrf.results.effects import EffectPosterior
from jaxmrf.results.frames import build_edge_frame, build_edge_matrix, build_threshold_frame
from jaxmrf.results.inclusion import BAYES_FACTOR_THRESHOLD
from jaxmrf.results.monitoring import iterate_fit_parameters
from jaxmrf.results.predictive import simulate_tables
from jaxmrf.results.summary import Section, describe_edge_selection, describe_thresholds


class Fit(Result):
    """The posterior of a network of p variables, of which q are continuous.

    `jaxmrf.fit` and `jaxmrf.load` create it. Its tables are labelled with the data's column names.

    Attributes:
        variables: The column names, in the data's order.
        num_observations: The number of rows used.
        incomplete: Whether Ctrl-C ended the run early.
        settings: The resolved options, and the versions of the software.
        sample_stats: The sampler's diagnostics under ArviZ's names, each of shape (chain, draw).
    """

    _selection_key = "edge_selection"
    _inclusion_prior_key = "edge_prior"
    _effect_column = "weight"
    _effect_noun = "edge"
    _effect_section_title = "Edges"

    def __repr__(self) -> str:
        status = "Incomplete " if self.incomplete else ""
        return (
            f"<{status}Fit of {len(self.variables)} variables and "
            f"{self.num_observations} rows; see .edges() and .summary()>"
        )

    @cached_property
    def draws(self) -> Draws:
        """The posterior draws, as a mapping with the keys that apply to the model.

        - "weights", "unit_free_weights" and "indicators": shape (chain, draw, edge), with the edges
          in the order of `np.triu_indices(p, 1)`.
        - "thresholds": shape (chain, draw, threshold), the discrete variables' free thresholds,
          concatenated.
        - "means": shape (chain, draw, q), in a mixed model.
        - "precision" and "partial_correlations": shape (chain, draw, q, q).
        - "blocks": shape (chain, draw, p), under a `StochasticBlock` prior.
        """
        return Draws(self._table, self._fit_data.draws)

    @property
    def weights(self) -> pd.DataFrame:
        """The posterior mean weights, p × p with a zero diagonal. An excluded edge counts as 0."""
        return build_edge_matrix(self._table, self._compute_posterior_mean("weights"))

    @property
    def unit_free_weights(self) -> pd.DataFrame:
        """The posterior mean of 2 w_ij √(v_i v_j), p × p, which plots and centralities use.

        v_i is the variance of variable i given the others, so between continuous variables this is
        the partial correlation. For a discrete variable, v_i is averaged over the rows, at the
        posterior mean of the parameters.
        """
        return build_edge_matrix(self._table, self._networks[0].mean)

    @property
    def thresholds(self) -> pd.DataFrame:
        """The posterior mean thresholds μ, with a row for each discrete variable.

        Column c is the threshold of category c, counted from 0. A Blume-Capel variable has the
        columns "linear" and "quadratic". Cells that do not apply to a variable are NaN. The table's
        `attrs` hold the categories and the baselines, for `jaxmrf.simulate`.

        Raises:
            AttributeError: If no variable is discrete.
        """
        _check_has_variables(self._table.discrete, kind="discrete", attribute="thresholds")
        thresholds = self._compute_posterior_mean("thresholds")
        return build_threshold_frame(self._table, thresholds, self._settings_view.baseline_category)

    @property
    def means(self) -> pd.Series:
        """The posterior mean of m, the means of the q continuous variables.

        In a mixed model, m is their mean where the score of every discrete variable is 0.

        Raises:
            AttributeError: If no variable is continuous.
        """
        names = self._get_continuous_names("means")
        return pd.Series(self.draws.means.mean(axis=(0, 1)), index=names)

    @property
    def precision(self) -> pd.DataFrame:
        """The posterior mean of the precision matrix K, q × q. Off the diagonal, K_ij = -2 w_ij.

        Raises:
            AttributeError: If no variable is continuous.
        """
        names = self._get_continuous_names("precision")
        return pd.DataFrame(self.draws.compute_mean_precision(), index=names, columns=names)

    @property
    def partial_correlations(self) -> pd.DataFrame:
        """The posterior mean of -K_ij / √(K_ii K_jj), q × q with 1 on the diagonal.

        Raises:
            AttributeError: If no variable is continuous.
        """
        names = self._get_continuous_names("partial_correlations")
        matrix = self.draws.compute_mean_partial_correlations()
        return pd.DataFrame(matrix, index=names, columns=names)

    def edges(self, threshold: float = BAYES_FACTOR_THRESHOLD) -> pd.DataFrame:
        """Return the estimates and the evidence for each pair of variables.

        Args:
            threshold: The Bayes factor of a verdict, at least 1. The default is 10.

        Returns:
            A row for each edge, in the order of `draws`, with these columns:

            - `node1` and `node2`: the variables' names.
            - `upper_category1` and `upper_category2`, only if some variable has two text labels
              with no evident order: the label to which a positive weight refers.
            - `weight`, `sd`, `lower` and `upper`: the posterior mean, SD and 95% equal-tailed
              interval over all draws, including zeros.
            - `unit_free_weight`, with `_lower` and `_upper`: as in `unit_free_weights`.
            - `ess`, `r_hat`, `ess_bulk` and `ess_tail`: the diagnostics of the weight.

            With edge selection, it also has these:

            - `weight_given_inclusion`, with `_lower` and `_upper`: over the draws that include the
              edge, and NaN if there are none.
            - `inclusion_probability` and `log_bayes_factor`, with their Monte Carlo standard errors
              `inclusion_mcse` and `log_bayes_factor_mcse`.
            - `verdict`: "present" if the Bayes factor is at least `threshold`, "absent" if it is at
              most 1 / `threshold`, and otherwise "undecided".
            - `note`: "borderline" if Monte Carlo error could change the verdict, and for example
              "bound: BF > 2000" if the run supports only a bound. `log_bayes_factor_mcse` is then
              NaN.

        Raises:
            TypeError: If `threshold` is not a number.
            ValueError: If `threshold` is below 1 or is not finite.
        """
        columns = self._edge_effects.build_columns(
            self._effect_column, threshold, self._networks[0].compute_draws
        )
        return build_edge_frame(self._table, columns)

    def graph(self, min_inclusion: float = 0.5) -> pd.DataFrame:
        """Return the weights of the probable edges.

        Args:
            min_inclusion: The smallest inclusion probability of an edge that is kept. The default
                gives the median probability graph.

        Returns:
            `weights`, p × p, with 0 for every other edge. `graph() != 0` is the adjacency matrix.

        Raises:
            ValueError: If `min_inclusion` is outside [0, 1].
        """
        validation.check_fraction("min_inclusion", min_inclusion, "[0, 1]")
        return self.weights.where(self.inclusion_probability >= min_inclusion, 0.0)

    def centrality(self, communities: CommunitiesLike | None = None) -> pd.DataFrame:
        """Estimate each variable's centralities, which are sums of its unit-free weights.

        Args:
            communities: A label for each variable, as a list, a dict or a Series such as
                `blocks.partition`; or a dict from each label to a list of its variables.

        Returns:
            A row for each variable. Each of these columns is a posterior mean, and has its 95%
            equal-tailed interval in columns with the suffixes `_lower` and `_upper`:

            - `strength` and `expected_influence`: the sums of the absolute and of the signed
              weights (Robinaugh, Millner and McNally, 2016).
            - `bridge_strength` and `bridge_expected_influence`, only with `communities`: the same
              sums over the edges to other communities (Jones, Ma and McNally, 2021).

        Raises:
            TypeError: If `communities` is not a collection.
            ValueError: If `communities` does not assign each variable to exactly one community.
        """
        return self._networks[0].compute_centrality(communities)

    def predict(
        self,
        new: object,
        variables: Hashable | Iterable[Hashable] | None = None,
        num_draws: int | None = None,
    ) -> dict[Hashable, pd.DataFrame]:
        """Predict each variable from all the others, averaging over the posterior.

        Args:
            new: A table of n rows in the data's coding, or one row as a dict. A variable's own
                value is not used. Where another variable is missing, the prediction is NaN.
            variables: The name of a variable to predict, or a list of names. The default is all.
                If it is a single variable, `new` need not have that column.
            num_draws: The number of evenly spaced draws to use, to save time. The default is all.

        Returns:
            A table for each variable, with the index of `new`. Its columns are the probabilities
            of the categories, or the `mean` and `sd` of a continuous variable.

        Raises:
            ValueError: If `variables` has an unknown name, if `num_draws` is not a positive
                integer, or if `new` lacks a column or has a value outside the data's coding.
        """
        return prediction.predict_variables(self.draws.conditionals, new, variables, num_draws)

    def predictability(self, new: object = None) -> pd.DataFrame:
        """Score how well the other variables predict each one (Haslbeck and Waldorp, 2018).

        Args:
            new: A table in the data's coding, whose complete rows are scored. The default is the
                fitted rows, on which the scores are optimistic.

        Returns:
            A row for each variable, with these columns:

            - `r_squared`: 1 minus the squared error of the predicted score, divided by the squared
              error of the fitted rows' mean.
            - `accuracy`: the fraction of rows in which the most probable category is correct.
            - `baseline_accuracy`: that fraction for the most frequent category of the fitted rows.

            The two accuracies are NaN for a continuous variable.

        Raises:
            ValueError: If `new` has no complete row, or if `predict` would reject it.
        """
        return prediction.compute_predictability(self.draws.conditionals, new)

    def simulate(
        self, n: int, num_datasets: int | None = None, seed: int | jax.Array | None = None
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Simulate data from the posterior predictive distribution.

        Args:
            n: The number of rows of each table. They share one posterior draw.
            num_datasets: The number of tables, each from its own posterior draw.
            seed: An integer or a JAX key. Without one, each call returns different tables.

        Returns:
            A table of shape (n, p) with the data's names and coding, or a list of such tables if
            `num_datasets` is given.

        Raises:
            ValueError: If `n` or `num_datasets` is not a positive integer, or if the tables would
                not fit in memory.
        """
        return simulate_tables(self.draws, n, num_datasets, seed)

    @property
    def _slab_key(self) -> str:
        return "interaction_prior"

    @property
    def _group_draws(self) -> list[Draws]:
        return [self.draws]

    @cached_property
    def _edge_effects(self) -> EffectPosterior:
        num_superchains = self._settings_view.num_superchains
        return EffectPosterior(self.draws["weights"], self._edge_inclusion, num_superchains)

    def _iterate_monitored_parameters(self) -> Iterator[NamedDraws]:
        return iterate_fit_parameters(self.draws)

    def _describe_selection_prior(self) -> str:
        return describe_edge_selection(self._table, self._settings_view)

    def _describe_thresholds(self) -> Section:
        return describe_thresholds(self._table, self.thresholds)

    def _get_continuous_names(self, attribute: str) -> pd.Index:
        """Return the index of `attribute`, or raise if no variable is continuous."""
        variables = self._table.continuous
        _check_has_variables(variables, kind="continuous", attribute=attribute)
        return pd.Index([variable.name for variable in variables])


def _check_has_variables(variables: Sequence[Variable], *, kind: str, attribute: str) -> None:
    if not variables:
        raise AttributeError(f"This fit has no {attribute}, as it has no {kind} variables.")
