"""Estimate the power to detect each edge, from 200 simulated surveys in one compiled call."""

import jax
import jax.numpy as jnp
import pandas as pd

import jaxmrf
from jaxmrf import models

# Four items of three categories. The edges are 0-1, 0-2, 0-3, 1-2, 1-3 and 2-3.
WEIGHTS = (0.4, 0.0, 0.0, 0.2, 0.0, -0.1)
THRESHOLDS = ((-0.5, -1.5), (-0.8, -2.2), (0.0, -0.5), (0.3, 0.2))
NUM_ROWS, NUM_DATASETS = 250, 200


def simulate_and_fit(key, weights):
    data_key, fit_key = jax.random.split(key)
    codes, _ = models.simulate(data_key, NUM_ROWS, weights, THRESHOLDS)
    network = models.build(codes, num_categories=3)
    return codes, jaxmrf.sample_network(network, num_chains=1, num_samples=1000, seed=fit_key)


run_study = jax.jit(jax.vmap(simulate_and_fit))

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # a traced network needs it
    keys = jax.random.split(jax.random.key(0), NUM_DATASETS)
    _, fits = run_study(keys, jnp.tile(jnp.array(WEIGHTS), (NUM_DATASETS, 1)))
    log_bayes_factors = fits.log_bayes_factor[~fits.failed]
    print(f"{fits.failed.sum()} of {NUM_DATASETS} fits failed.")
    verdicts = {
        "present": log_bayes_factors >= jnp.log(10),
        "absent": log_bayes_factors <= -jnp.log(10),
    }
    print(
        pd.DataFrame({"weight": WEIGHTS} | {name: x.mean(axis=0) for name, x in verdicts.items()})
    )
