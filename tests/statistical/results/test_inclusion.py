"""Rao-Blackwellized inclusion probabilities, their Monte Carlo errors, and the verdicts."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxmrf
from jaxmrf.blocks.inclusion_accumulator import NUM_BATCHES
from jaxmrf.priors import Dirichlet, Gamma, Normal
from jaxmrf.results.inclusion import InclusionPosterior
from tests.oracle import ContinuousOracle, DiscreteOracle
from tests.support import Z_LIMIT, simulate_measurements, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.extended]

fit = functools.partial(jaxmrf.fit, progress=False)
TABLE = simulate_survey(300, [2, 4, 5, 3, 5], correlation=0.5)


def build_correlated_pair(kind):
    """Return two variables with a Bayes factor in the millions, fit options, and the oracle."""
    table, slab = simulate_measurements(150, 2, correlation=0.5, seed=1), Normal(1.0)
    discretized = table.apply(pd.qcut, q=3, labels=False)
    if kind == "ordinal":
        return (
            discretized,
            {},
            DiscreteOracle(discretized.to_numpy(), [None] * 2, 1.0, slab, Dirichlet(0.5), True),
        )
    if kind == "mixed":
        codes = discretized.to_numpy()[:, :1]
        mixed = DiscreteOracle(codes, [None], 1.0, slab, Dirichlet(0.5), True), codes, Normal(1.0)
        oracle = ContinuousOracle(table.to_numpy()[:, 1:], slab, 1, 1, 0, True, mixed)
        return table.assign(y0=discretized["y0"]), {}, oracle
    shape = {"gaussian": 1.0, "gamma": 3.0}[kind]
    options = {"diagonal_prior": Gamma(3.0, 1.0), "update_method": "gibbs"} if shape > 1 else {}
    return table, options, ContinuousOracle(table.to_numpy(), slab, shape, 1, np.log(2) / 2, True)


@pytest.mark.parametrize("kind", ["ordinal", "gaussian", "gamma", "mixed"])
def test_always_included_edge_matches_quadrature_bayes_factor(kind):
    table, options, oracle = build_correlated_pair(kind)
    expected = special.logit(oracle.compute_posterior(np.array([0.5]))[0][0])
    result = fit(
        table, likelihood="pseudo", interaction_prior=Normal(1.0), num_samples=10_000, **options
    )
    edge = result.edges().iloc[0]
    assert result.draws["indicators"].all()
    assert edge["verdict"] == "present"
    if edge["note"]:
        assert 7 < np.log(float(edge["note"].removeprefix("bound: BF > "))) < expected
    # A sum that is too heavy-tailed for an error estimate is still accurate to a small factor.
    tolerance = np.nan_to_num(Z_LIMIT * edge["log_bayes_factor_mcse"] + 0.05, nan=1.0)
    assert edge["log_bayes_factor"] == pytest.approx(expected, abs=tolerance)


def test_inclusion_mcse_matches_sd_over_seeds_and_is_below_indicator_mean_sd():
    runs = [fit(TABLE, num_samples=500, seed=seed) for seed in range(30)]
    probabilities, reported_mcse = (
        np.array([run.edges()[name] for run in runs])
        for name in ("inclusion_probability", "inclusion_mcse")
    )
    indicator_means = np.array([run.draws["indicators"].mean(axis=(0, 1)) for run in runs])
    is_switching = indicator_means.std(axis=0) > 0.002
    assert is_switching.sum() >= 4
    empirical_sd = probabilities.std(axis=0, ddof=1)[is_switching]
    assert np.all(empirical_sd < indicator_means.std(axis=0, ddof=1)[is_switching])
    # The log of an SD from 30 runs has the standard error 1 / √58.
    ratios = reported_mcse.mean(axis=0)[is_switching] / empirical_sd
    np.testing.assert_array_less(np.abs(np.log(ratios)), Z_LIMIT / np.sqrt(58))


def build_evidence_table(log_odds, threshold=10, log_prior_odds=0.0):
    """Return the evidence columns for conditional `log_odds` of shape (chain, batch, E)."""
    log_sums = np.log(60) + special.log_expit(np.stack([log_odds, -log_odds], axis=2))
    edge_count = log_odds.shape[2]
    inclusion = InclusionPosterior(log_sums, np.full(edge_count, log_prior_odds))
    return pd.DataFrame(inclusion.build_columns(threshold, np.full(edge_count, 3000.0)))


def test_notes_mark_bounds_and_borderline_verdicts():
    noise = np.random.default_rng(0).normal(size=(4, 32, 1))
    noise -= noise.mean()
    mean_log_odds = np.array([0, np.log(10), -np.log(10), 4, -4, 900, 60, -60])
    log_odds = mean_log_odds + noise * [0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 8, 8]
    table = build_evidence_table(log_odds)
    assert list(table["note"]) == [
        "",
        *["borderline"] * 2,
        "",
        "",
        "",
        "bound: BF > 1000",
        "bound: BF < 0.001",
    ]
    expected_verdicts = ["undecided", "present", "absent", "present", "present", "absent"]
    assert list(table["verdict"].drop([1, 2])) == expected_verdicts
    assert table["log_bayes_factor"][5] == pytest.approx(900, abs=0.1)
    assert list(table["log_bayes_factor_mcse"].isna()) == [False] * 6 + [True] * 2

    stricter = build_evidence_table(log_odds, threshold=100, log_prior_odds=np.log(100))
    assert list(stricter["verdict"][[3, 6]]) == ["undecided", "present"]
    assert stricter["note"][6] == "borderline; bound: BF > 10"


def test_disagreeing_chains_have_large_mcse():
    log_odds = np.array([3, 3, -3, -3.5])[:, None, None] + np.random.default_rng(0).normal(
        0, 0.1, (4, 32, 1)
    )
    assert build_evidence_table(log_odds)["inclusion_mcse"][0] > 0.15


def test_verdicts_follow_threshold_argument():
    result = fit(TABLE)
    for threshold in (1, 3, 1e6):
        edges = result.edges(threshold)
        bayes_factors = np.exp(edges["log_bayes_factor"])
        assert list(edges["verdict"] == "present") == list(bayes_factors >= threshold)
        assert list(edges["verdict"] == "absent") == list(bayes_factors <= 1 / threshold)
    for invalid_threshold in (0.1, "10", np.inf):
        with pytest.raises((ValueError, TypeError), match="threshold"):
            result.edges(invalid_threshold)


@pytest.mark.parametrize(("num_chains", "num_samples"), [(1, 1), (4, 3)])
def test_shortest_runs_have_finite_bayes_factors(num_chains, num_samples):
    with pytest.warns(jaxmrf.ConvergenceWarning):
        edges = fit(TABLE, num_chains=num_chains, num_samples=num_samples).edges()
    assert np.isfinite(edges["log_bayes_factor"]).all()
    assert edges["note"][edges["verdict"] == "present"].str.contains("borderline").any()


def test_uninformative_bound_is_omitted():
    log_sums = np.full((1, NUM_BATCHES, 2, 1), -30.0)
    log_sums[0, :, 0], log_sums[0, 0, 1] = 0, 0
    inclusion = InclusionPosterior(log_sums, np.zeros(1))
    assert inclusion.build_columns(10, np.array([2]))["note"][0].endswith("draws for a bound")
    assert "bound: BF > " in inclusion.build_columns(10, np.array([100]))["note"][0]
