"""`refit` and `prior_sensitivity`."""

import numpy as np
import pandas as pd
import pytest

import jaxmrf
from jaxmrf.priors import Bernoulli, BetaPrime, Dirichlet, Normal, Standardized, StudentT
from jaxmrf.results.sensitivity import FittedPriors, iterate_prior_variants
from tests import fits

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("build_result", fits.RESULTS)
def test_refit_without_changes_reproduces_draws(build_result):
    result, refitted = build_result(), build_result().refit()
    assert refitted.settings == result.settings
    for name, draws in result.draws.items():
        np.testing.assert_array_equal(refitted.draws[name], draws)


@pytest.mark.parametrize("build_result", fits.RESULTS)
def test_refit_with_numeric_changes_does_not_compile(build_result, compilations):
    result = build_result().refit()
    compilations.clear()
    changes = {
        "interaction_prior": Standardized(StudentT(2)),
        "threshold_prior": Dirichlet(1),
        "seed": 5,
    }
    changes |= {"num_samples": 1500, "num_warmup": 300, "target_accept": 0.85}
    if build_result is fits.comparison:
        changes |= {"difference_scale": 0.5, "difference_prior": Bernoulli(0.3)}
    refitted = result.refit(**changes)
    assert compilations == []
    assert changes.items() <= refitted.settings.items()
    assert result.settings["seed"] == 0


def test_refit_keeps_dropped_rows_and_ignores_later_mutation():
    table = fits.mixture()
    first = jaxmrf.fit(table, {"a-b": "blume-capel"}, 2, progress=False, na_action="impute")
    table.iloc[:100, 2] = 0.0
    with pytest.warns(UserWarning, match="Dropped") as caught:
        complete = first.refit(na_action="listwise")
    assert caught[0].filename == __file__
    assert complete.num_observations == len(fits.mixture().dropna())
    restored = complete.refit(na_action="impute")
    np.testing.assert_array_equal(restored.draws["weights"], fits.mixed().draws["weights"])


def test_refit_accepts_new_data_and_rejects_invalid_changes():
    assert fits.ordinal().refit(data=fits.answers(seed=3)).num_observations == 300
    with pytest.raises(TypeError, match=r"no option 'iter'.*num_samples"):
        fits.ordinal().refit(iter=10)
    with pytest.raises(ValueError, match="pass groups with new data"):
        fits.comparison().refit(data=fits.answers())
    with pytest.raises(ValueError, match="cannot match a Series of groups"):
        fits.comparison().refit(groups=pd.Series(np.arange(900) % 2))


def test_comparison_refit_keeps_group_column_name():
    table = fits.grouped()
    by_column_name = fits.comparison().refit(data=table, groups="group")
    for refitted in (
        by_column_name.refit(groups="group"),
        by_column_name.refit().refit(data=table),
    ):
        np.testing.assert_array_equal(refitted.draws["weights"], fits.comparison().draws["weights"])


def test_prior_sensitivity_matches_independent_fits():
    result = fits.ordinal().refit()
    table = result.prior_sensitivity(threshold=5)
    priors = table[["varied", "scale", "edge_prior"]].drop_duplicates()
    assert list(priors["scale"]) == [0.35, 0.0875, 0.175, 0.7, 1.4, 0.35, 0.35]
    assert list(priors["varied"]) == ["nothing", *["scale"] * 4, *["edge_prior"] * 2]
    data = fits.answers()
    data.loc[:4, "Ünï"] = np.nan
    for rows, options in [
        (table["scale"] == 0.0875, {"interaction_prior": Standardized(StudentT(0.0875))}),
        (table["edge_prior"] == str(Bernoulli(0.75)), {"edge_prior": Bernoulli(0.75)}),
    ]:
        actual = table[rows].reset_index(drop=True)
        options |= {"na_action": "listwise", "progress": False}
        edges = jaxmrf.fit(data, {"a-b": "blume-capel"}, 2, **options).edges(5)
        shared_columns = ["node1", "node2", "inclusion_probability", "log_bayes_factor", "verdict"]
        pd.testing.assert_frame_equal(actual[shared_columns], edges[shared_columns])
        assert list(actual["changed"]) == list(edges["verdict"] != result.edges(5)["verdict"])
    assert table["changed"].any()


def test_comparison_sensitivity_varies_difference_slab():
    table = fits.comparison().prior_sensitivity(scales=4, edge_priors=[])
    fitted, wider = table["log_bayes_factor"].to_numpy().reshape(2, 15)
    # Under a diffuse slab on two contrasts, the Bayes factor is proportional to 1 / scale².
    assert np.median((fitted - wider)[fitted < 0]) == pytest.approx(2 * np.log(4), abs=0.5)


def test_beta_prime_slab_is_replaced_by_normals_of_equal_sd():
    fitted = FittedPriors(
        slab_key="interaction_prior",
        slab=BetaPrime(0.5, 0.5),
        inclusion_prior_key="edge_prior",
        inclusion_prior=Bernoulli(0.5),
    )
    variants = list(iterate_prior_variants(fitted, scales=None, edge_priors=[]))
    scales = [variant.changes["interaction_prior"].scale for variant in variants[1:]]
    np.testing.assert_allclose(scales, np.pi * np.array([0.25, 0.5, 2, 4]))


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"scales": [1, -1]}, {"edge_priors": [0.5, 2]}, {"edge_priors": [Normal(1)]}],
)
def test_prior_sensitivity_rejects_invalid_prior_before_refitting(invalid_arguments, monkeypatch):
    result = fits.ordinal()
    monkeypatch.setattr(result, "refit", pytest.fail)
    with pytest.raises((ValueError, TypeError), match="must be"):
        result.prior_sensitivity(**invalid_arguments)
