"""Agreement with results computed outside the project, where those are present."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import jaxmrf
from benchmarks.densities import POSTERIORDB, load_posteriordb_target
from benchmarks.enumeration import Enumeration
from benchmarks.measure import (
    EdgeEstimates,
    compute_discrepancy,
    compute_max_moment_error,
    estimate_edges,
)
from benchmarks.versus_exact import compare_with_exact, encode_categories
from jaxmrf.adaptation import adam_scale, dual_averaging, robbins_monro
from jaxmrf.priors import BetaBernoulli, Cauchy, Normal, StochasticBlock
from tests.paths import ROOT
from tests.support import Z_LIMIT, assert_near_exact, assert_same_mean

SHARED_DIRECTORY = ROOT.parent / "shared"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.extended,
    pytest.mark.skipif(
        not (SHARED_DIRECTORY / "reference").is_dir(),
        reason="the reference results in ../shared are absent",
    ),
]
# The exact references have this slab, and the runs of bgms its joint graph prior.
REFERENCE_SLAB = {"interaction_prior": Normal(1.0), "na_action": "listwise"}
BGMS_OPTIONS = jaxmrf.get_preset("bgms") | {"graph_prior": "joint", "num_samples": 8000}


def load_reference(name):
    """Return the table of a reference analysis, and its estimates."""
    reference = json.loads((SHARED_DIRECTORY / "reference" / f"{name}.json").read_text())
    table = pd.read_csv(SHARED_DIRECTORY / "data" / reference["data"])[reference["columns"]]
    num_edges = len(reference["weight_mean"])
    reference = {"inclusion": np.ones(num_edges), "inclusion_mcse": np.zeros(num_edges)} | reference
    return table, EdgeEstimates(*(np.array(reference[field]) for field in EdgeEstimates._fields))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bgms_wenchuan", {}),
        ("bgms_wenchuan_cauchy", {"interaction_prior": Cauchy(1.0)}),
        ("bgms_adhd", {}),
        ("bgms_boredom", {}),
        ("bgms_blume_capel", {"variable_type": "blume-capel", "baseline_category": 2}),
        ("bgms_no_selection", {"edge_selection": False}),
        ("bgms_impute", {"na_action": "impute", "num_samples": 40_000}),
        ("bgms_beta_bernoulli", {"edge_prior": BetaBernoulli()}),
        ("bgms_stochastic_block", {"edge_prior": StochasticBlock()}),
        ("bgms_adhd", {"update_method": "adaptive-metropolis", "thin": 3}),
        ("bgms_adhd", {"adaptation": "windowed"}),
        ("bgms_wine", {}),
        ("bgms_gaussian20", {}),
        ("bgms_gaussian50", {}),
        ("bgms_mixed", {}),
        ("bgms_wine", {"parameterization": "cholesky", "num_samples": 2500}),
        ("bgms_mixed", {"parameterization": "cholesky", "num_samples": 2500}),
        ("bgms_wine", {"update_method": "adaptive-metropolis"}),
        ("bgms_mixed", {"update_method": "adaptive-metropolis", "thin": 3}),
        ("bgms_wine", {"update_method": "gibbs"}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*floor or ceiling effect")
def test_agrees_with_bgms(name, options, record_property):
    table, reference = load_reference(name)
    result = jaxmrf.fit(table, progress=False, **BGMS_OPTIONS | options)
    estimates = estimate_edges(result.draws["weights"], result.draws["indicators"])
    record_property("disagreement", compute_discrepancy(estimates, reference))
    assert np.median(estimates.weight_mcse) <= np.median(reference.weight_mcse)
    has_mcse = reference.inclusion_mcse > 0
    if has_mcse.any():
        assert np.median(estimates.inclusion_mcse[has_mcse]) <= np.median(
            reference.inclusion_mcse[has_mcse]
        )
    assert compute_discrepancy(estimates, reference) < 1


@pytest.mark.parametrize("graph_prior", ["joint", "hierarchical"])
@pytest.mark.parametrize("update_method", ["nuts", "gibbs"])
@pytest.mark.filterwarnings("ignore:.*divergent transition")
def test_both_graph_priors_match_exact_wine_posterior(graph_prior, update_method, record_property):
    exact = json.loads((SHARED_DIRECTORY / "reference" / "exact_wine5.json").read_text())
    table = pd.read_csv(SHARED_DIRECTORY / "data" / exact["data"])
    result = jaxmrf.fit(
        table,
        graph_prior=graph_prior,
        update_method=update_method,
        num_samples=50_000,
        **REFERENCE_SLAB,
        progress=False,
    )
    error = np.abs(
        result.edges()["inclusion_probability"] - exact[f"inclusion_{graph_prior}"]
    ).max()
    record_property("error", error)
    assert error < 0.02
    prior = exact["joint_prior_inclusion"] if graph_prior == "joint" else 0.5
    assert result.prior_inclusion_probability.iloc[0, 1] == pytest.approx(prior, abs=0.005)


@pytest.mark.parametrize("name", ["exact_adhd10", "exact_wenchuan5"])
def test_exact_likelihood_matches_enumeration_and_default_approximates_it(name, record_property):
    table, reference = load_reference(name)
    codes = encode_categories(table)
    exact = jaxmrf.fit(
        codes, likelihood="exact", num_samples=40_000, progress=False, **REFERENCE_SLAB
    )
    estimates = estimate_edges(exact.draws["weights"], exact.draws["indicators"])
    averaged = exact.edges()[["inclusion_probability", "inclusion_mcse"]].to_numpy().T
    disagreements = [
        compute_discrepancy(x, reference)
        for x in (estimates, EdgeEstimates(*estimates[:3], *averaged))
    ]
    record_property("disagreement", max(disagreements))
    assert np.median(estimates.weight_mcse) <= np.median(reference.weight_mcse)
    assert np.median(averaged[1]) <= np.median(reference.inclusion_mcse)
    assert max(disagreements) < 1

    default = jaxmrf.fit(codes, num_samples=8000, progress=False, **REFERENCE_SLAB)
    metrics = compare_with_exact(default, exact, codes)
    metrics["inclusion"] = np.abs(default.edges()["inclusion_probability"] - reference.inclusion)
    assert_near_exact(metrics)
    expected = Enumeration(list(codes.max(axis=0) + 1)).compute_calibration_weight(codes)
    assert default.settings["likelihood_weight"] == pytest.approx(expected, abs=0.02)


def test_disagreement_detects_different_posterior():
    table, reference = load_reference("bgms_wenchuan")
    draws = jaxmrf.fit(table, likelihood="pseudo", progress=False, **REFERENCE_SLAB).draws
    assert compute_discrepancy(estimate_edges(draws["weights"], draws["indicators"]), reference) > 1


def test_inclusion_probabilities_are_invariant_to_reverse_scoring():
    table, _ = load_reference("bgms_wenchuan")
    signs = (-1) ** np.arange(table.shape[1])
    original = jaxmrf.fit(table, progress=False).draws
    reverse_scored = jaxmrf.fit(table * signs, progress=False).draws
    assert_same_mean(original["indicators"], reverse_scored["indicators"], slack=1e-3)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("name", "build_adapter"),
    [
        ("adam", adam_scale),
        ("adam_no_decay", partial(adam_scale, learn_rate_decay=0)),
        ("dual_averaging", dual_averaging),
        ("robbins_monro", robbins_monro),
    ],
)
def test_adapter_matches_rmcmc(name, build_adapter, record_property):
    reference = json.loads((SHARED_DIRECTORY / "reference" / "scale_adapters.json").read_text())
    adapter = build_adapter(reference["initial_scale"], reference["target_accept"])
    state, scales = adapter.init(), []
    for probability in reference["accept_prob"]:
        state = adapter.update(state, probability)
        scales.append(adapter.scale(state))
    expected = [*reference[name]["scale"], reference[name]["final"]]
    max_error = np.abs(np.array([*scales, adapter.finalize(state)]) - expected).max()
    record_property("error", max_error)
    assert max_error < 1e-6


@pytest.mark.usefixtures("x64")
@pytest.mark.filterwarnings("ignore:(. of 4000|[1-3]?. of 16000) draws had a divergent")
@pytest.mark.parametrize("name", POSTERIORDB)
def test_default_sample_matches_posteriordb_moments(name, record_property):
    target = load_posteriordb_target(name, SHARED_DIRECTORY / "reference" / "posteriordb")
    # At the default length its bulk ESS is about 350, under the limit of 400.
    options = {"num_samples": 4000} if name == "gp_pois_regr" else {}
    draws = jaxmrf.sample(target.logdensity, np.zeros(target.size), progress=False, **options).draws
    errors = compute_max_moment_error(draws, target)
    record_property("errors", errors)
    assert errors < Z_LIMIT
