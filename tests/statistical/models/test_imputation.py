"""`na_action="impute"` against the likelihood of the observed cells, and on simulated networks."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxmrf
from benchmarks.gaps import MODELS, evaluate_na_action
from jaxmrf.priors import Dirichlet, Normal
from tests.oracle import (
    DEFAULT_SLAB,
    LOG_ZERO,
    ContinuousOracle,
    DiscreteOracle,
    GraphEnumerationOracle,
    to_symmetric_matrices,
)
from tests.support import (
    Z_LIMIT,
    assert_inclusion,
    assert_mean,
    simulate_measurements,
    simulate_survey,
)

fit_with_imputation = functools.partial(jaxmrf.fit, na_action="impute", progress=False)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.extended,
    pytest.mark.filterwarnings("ignore:.*divergent transition"),
]
QUADRATURE_ERROR = 0.003


class MissingDataOracle(GraphEnumerationOracle):
    """The posterior under the default priors and the joint graph prior, given the observed cells.

    The parameters other than the edge weights are μ, m and the diagonal of K.
    """

    slab = DEFAULT_SLAB
    log2_nodes = 14

    def __init__(self, codes, y):
        self.y = y
        self.num_discrete = p = codes.shape[1]
        self.num_continuous = q = y.shape[1]
        max_codes = np.nanmax(codes, axis=0).astype(int)
        mean_codes = np.nanmean(codes, axis=0)
        self.score_sd = np.append(np.nanstd(codes, axis=0, ddof=1), np.ones(q))
        self.patterns = np.array(list(itertools.product(*map(range, max_codes + 1))))
        is_compatible = ((self.patterns[:, None] == codes) | np.isnan(codes)).all(axis=2)
        self.log_compatibility = np.where(is_compatible, 0, -np.inf)
        self.threshold_design = np.zeros((len(self.patterns), 0))
        self.initial_others = np.concatenate([np.zeros(max_codes.sum() + q), np.ones(q)])
        # With a likelihood weight of 0, or with no rows, the other oracles evaluate the priors.
        mixed = None
        if p:
            self.prior = DiscreteOracle(
                max_codes[None],
                baselines=[None] * p,
                weight=0,
                slab=self.slab,
                threshold_prior=Dirichlet(0.5),
                center=True,
            )
            self.prior.mean_scores = mean_codes
            mixed = self.prior, mean_codes[None], Normal(1.0)
            columns = zip(max_codes, self.patterns.T, strict=True)
            self.threshold_design = np.hstack(
                [np.eye(max_code + 1)[column, 1:] for max_code, column in columns]
            )
        if q:
            # The Gaussian oracle has no degrees of freedom with one row.
            no_data = np.zeros((0 if p else 1, q))
            self.prior = ContinuousOracle(
                no_data,
                self.slab,
                shape=1,
                rate=1,
                tilt=np.log(q) / 2,
                hierarchical=False,
                mixed=mixed,
            )

    def logdensity(self, others, edges):
        p, q = self.num_discrete, self.num_continuous
        weights = to_symmetric_matrices(edges, p + q)
        num_thresholds = self.threshold_design.shape[1]
        thresholds, means, diagonal = np.split(others, [num_thresholds, num_thresholds + q], axis=1)
        total = self.prior.logdensity(others if p else diagonal, edges)
        precision = diagonal[:, :, None] * np.eye(q) - 2 * weights[:, p:, p:]
        precision[total < LOG_ZERO / 10] = np.eye(q)
        covariance = np.linalg.inv(precision)
        linear_terms = 2 * self.patterns @ weights[:, :p, p:]
        shifts = linear_terms @ covariance
        energies = thresholds @ self.threshold_design.T
        energies += np.sum(linear_terms * (means[:, None] + shifts / 2), axis=2)
        energies += np.sum(self.patterns @ weights[:, :p, :p] * self.patterns, axis=2)
        log_probabilities = special.log_softmax(energies, axis=1)
        for is_observed in np.unique(~np.isnan(self.y), axis=0):
            rows = (np.isnan(self.y) != is_observed).all(axis=1)
            block = covariance[:, is_observed][:, :, is_observed]
            conditional_means = (means[:, None] + shifts)[:, :, None, is_observed]
            residuals = self.y[rows][:, is_observed] - conditional_means
            squares = np.sum(residuals @ np.linalg.inv(block)[:, None] * residuals, axis=3)
            terms = log_probabilities[:, :, None] + self.log_compatibility[:, rows] - squares / 2
            total = total + special.logsumexp(terms, axis=1).sum(axis=1)
            total -= rows.sum() * np.linalg.slogdet(block)[1] / 2
        return total


@functools.cache
def simulate_incomplete_table(categories):
    """Return three columns, discrete first. The last is mostly missing where the first is high."""
    rng = np.random.default_rng(1)
    table = simulate_measurements(90, 3, correlation=0.4, seed=5)
    missing_probabilities = np.column_stack(
        [np.full(90, 0.15), np.full(90, 0.3), 0.1 + 0.6 * (table["y0"] > 0)]
    )
    for name, num_categories in zip(table, categories, strict=False):
        table[name] = pd.qcut(table[name], num_categories, labels=False)
    table = table.mask(rng.random(table.shape) < missing_probabilities).dropna(how="all")
    continuous = table.iloc[:, len(categories) :]
    return table.assign(**(continuous - continuous.mean()) / continuous.std())


@functools.cache
def compute_reference(categories):
    values = simulate_incomplete_table(categories).to_numpy()
    codes, z_scores = np.split(values, [len(categories)], axis=1)
    return MissingDataOracle(codes, z_scores).compute_posterior(np.full(3, 0.5))


@pytest.mark.parametrize(
    ("categories", "options"),
    [
        ((2, 3, 3), {"likelihood": "exact"}),
        ((), {}),
        ((), {"update_method": "gibbs", "chain_method": "vectorized"}),
        ((), {"parameterization": "cholesky", "num_samples": 5000}),
        ((3,), {}),
        ((2, 3), {"likelihood": "exact", "update_method": "adaptive-metropolis"}),
    ],
    ids=str,
)
def test_three_variables_match_observed_data_posterior(categories, options):
    options = {"graph_prior": "joint", "num_samples": 20_000} | options
    result = fit_with_imputation(simulate_incomplete_table(categories), **options)
    draws = result.draws
    inclusion, weights, others = compute_reference(categories)
    assert np.sum((inclusion > 0.1) & (inclusion < 0.9)) >= 2
    assert_inclusion(result, inclusion, QUADRATURE_ERROR)
    assert_mean(draws["weights"], weights, QUADRATURE_ERROR)
    other_draws = [draws["thresholds"]] if categories else []
    if "precision" in draws:
        other_draws += [draws.means, draws["precision"].diagonal(axis1=2, axis2=3)]
    assert_mean(np.dstack(other_draws), others, QUADRATURE_ERROR)


def test_calibrated_likelihood_approximates_observed_data_posterior():
    result = fit_with_imputation(simulate_incomplete_table((2, 3, 3)))
    inclusion, weights, thresholds = compute_reference((2, 3, 3))
    edges, threshold_draws = result.edges(), result.draws["thresholds"]
    np.testing.assert_allclose(edges["inclusion_probability"], inclusion, atol=0.05)
    np.testing.assert_array_less(np.abs(edges["weight"] - weights), 0.15 * edges["sd"])
    assert result.settings["thresholds_corrected"]
    shifts = np.abs(threshold_draws.mean(axis=(0, 1)) - thresholds)
    np.testing.assert_array_less(shifts, 0.15 * threshold_draws.std(axis=(0, 1)))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_intervals_cover_true_weights_with_20_percent_missing(model, record_property):
    rng = np.random.default_rng(0)
    study = pd.DataFrame(evaluate_na_action(rng, MODELS[model], "impute") for _ in range(40))
    mean, error = study.mean(), study.sem()
    record_property("coverage", mean["covered"])
    assert mean["missing"] == pytest.approx(0.2, abs=Z_LIMIT * error["missing"])
    assert mean["covered"] == pytest.approx(0.95, abs=Z_LIMIT * error["covered"])
    # Imputing without the other columns would shrink the weights. A small sample inflates them.
    assert 1 - Z_LIMIT * error["slope"] < mean["slope"] < 1.05 + Z_LIMIT * error["slope"]


def test_table_without_complete_rows_uses_every_nonempty_row():
    rng = np.random.default_rng(0)
    complete = simulate_survey(600, [4] * 5, correlation=0.6)
    table = complete.mask(rng.permuted(np.tile(np.arange(5) < 2, (600, 1)), axis=1))
    table.iloc[:10, 1:] = table.iloc[10:13] = np.nan
    with pytest.raises(ValueError, match=r"Only 0 of the 600 rows.*na_action='impute'"):
        jaxmrf.fit(table, na_action="listwise")
    result, used_rows = fit_with_imputation(table), table.dropna(how="all")
    assert result.num_observations == len(used_rows) > 590
    assert result.settings["num_imputed_cells"] == used_rows.isna().sum().sum()
    assert f"Imputed {used_rows.isna().sum().sum()} of {used_rows.size} cells" in result.summary()
    present = result.edges().query("verdict == 'present'")
    assert (list(present["node1"]), list(present["node2"])) == (list(table)[:-1], list(table)[1:])


def test_default_finds_no_edge_where_listwise_deletion_creates_one():
    """The last column is missing where the sum of the first two is highest."""
    table = simulate_measurements(500, 3, correlation=0)
    table.loc[(table["y0"] + table["y1"]).nlargest(49).index, "y2"] = np.nan
    imputed = jaxmrf.fit(table, update_method="gibbs", progress=False)
    dropped = imputed.refit(na_action="listwise")
    assert (imputed.num_observations, dropped.num_observations) == (500, 451)
    assert imputed.log_bayes_factor.iloc[0, 1] < 0 < dropped.log_bayes_factor.iloc[0, 1]
