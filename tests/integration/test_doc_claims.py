"""Test the statements of the docs that no code block checks: on peers, limits and compilation."""

import re

import jax
import jax.numpy as jnp
import pytest
from numpyro.infer import MCMC, NUTS

import jaxmrf
from benchmarks.versus_bgms import BASE_OPTIONS
from tests.paths import ROOT
from tests.support import simulate_survey


def read_text(path):
    """Return the file's text, with each run of whitespace as one space."""
    return " ".join((ROOT / path).read_text("utf-8").split())


def test_bgms_recipe_uses_the_hierarchical_graph_prior():
    recipe = re.search(r"jaxmrf\.fit\(answers, \*\*(.*?\))\)", read_text("docs/from-r.md"))[1]
    assert eval(recipe)["graph_prior"] == "hierarchical"


@pytest.mark.parametrize(
    "feature",
    ["verdicts", "extract_inclusion_bf", "extract_centrality", "prior_sensitivity_check", "gibbs"],
)
def test_bgms_features_are_in_the_table_of_calls(feature):
    page = (ROOT / "docs/from-r.md").read_text("utf-8")
    assert any(feature in cell for cell in re.findall(r"^\|(.*?)\|", page, re.M))


def test_bgms_comparison_has_normal_slabs_and_keeps_every_category():
    section = read_text("docs/from-r.md").partition("## `bgmCompare`")[2].partition("##")[0]
    assert section.count("`Normal(1)`") == 2
    assert "Both keep every category" in section


def test_readme_gibbs_ratio_is_that_of_gibbs_in_both_packages():
    row = re.search(r"1,000 × 50 \| Gibbs \|.*?× \| (\d+)×", read_text("docs/benchmarks.md"))
    claim = re.search(r"Gibbs sampler of each, .*? variables is (\d+)", read_text("README.md"))
    assert claim[1] == row[1]


def test_bgms_benchmark_gives_both_packages_the_same_graph_prior():
    prior = re.search(
        r'common\$precision_graph_prior <- "(\w+)"', read_text("benchmarks/run_bgms.R")
    )
    assert prior[1] == BASE_OPTIONS["graph_prior"] == "joint"


def test_numpyro_thinning_keeps_the_documented_number_of_draws():
    assert "`num_samples=n // k, thin=k`" in read_text("docs/migrating.md")
    kernel = NUTS(potential_fn=lambda x: 0.5 * x**2)
    mcmc = MCMC(kernel, num_warmup=0, num_samples=20, thinning=3, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=jnp.zeros(()))
    assert len(mcmc.get_samples()) == 20 // 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_change_to_the_exact_likelihood_compiles(compilations):
    assert 'can compile, as one to `"exact"` does' in read_text("docs/sampling.md")
    first = jaxmrf.fit(simulate_survey(60, [2, 2, 2]), num_samples=10, progress=False)
    compilations.clear()
    first.refit(likelihood="exact")
    assert compilations


def test_readme_limits_require_independent_rows():
    introduction, _, limits = read_text("README.md").partition("## Limits")
    assert "Rows must be independent" in limits
    assert not re.search(r"\bclusters\b(?! of variables)", introduction)
