"""A Gibbs block written outside the package: it learns the prior probability of an edge."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

import jaxmrf
from jaxmrf.blocks import GibbsBlock
from jaxmrf.priors import BetaBernoulli
from tests.support import assert_mean, assert_same_mean, simulate_measurements

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EdgeProbabilityBlock(GibbsBlock):
    alpha: float
    beta: float

    def init(self, model):
        return jnp.array(0.5, float)

    def step(self, key, model, state, shared):
        included, excluded = shared.indicators.sum(), (~shared.indicators).sum()
        probability = jax.random.beta(key, self.alpha + included, self.beta + excluded)
        log_odds = jnp.full_like(shared.log_prior_odds, jax.scipy.special.logit(probability))
        return probability, shared._replace(log_prior_odds=log_odds)

    def record(self, state):
        return {"edge_probability": state}


def test_custom_block_matches_the_beta_bernoulli_prior():
    network = jaxmrf.models.build(values=simulate_measurements(40, 4).to_numpy())
    options = {"update_method": "gibbs", "num_samples": 5000}
    custom = jaxmrf.sample_network(network, blocks=[EdgeProbabilityBlock(1.0, 8.0)], **options)
    expected = jaxmrf.sample_network(network, edge_prior=BetaBernoulli(1.0, 8.0), seed=1, **options)

    indicators = expected.draws["weights"] != 0
    assert_same_mean(custom.draws["weights"] != 0, indicators)
    conditional_mean = (1 + (custom.draws["weights"] != 0).sum(axis=2)) / (1 + 8 + 6)
    assert_mean((custom.draws["edge_probability"] - conditional_mean)[..., None], 0)
