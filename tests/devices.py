"""Runs for processes that have several CPU devices, which JAX allows only before it starts."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import jaxmrf
from tests import fits

COVARIANCE = np.array([[1.0, 0.6], [0.6, 4.0]])


def worker(num_devices, address=None, index=None):
    """A process with these devices; one of two under `jax.distributed`, given an address."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _start, (num_devices, address, index))


def _start(num_devices, address, index):
    jax.config.update("jax_num_cpu_devices", num_devices)
    warnings.simplefilter("error", jaxmrf.ConvergenceWarning)
    if address:
        jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)


def gaussian(x):
    return -x @ jnp.asarray(np.linalg.inv(COVARIANCE), x.dtype) @ x / 2


def sample(**options):
    return jaxmrf.sample(gaussian, jnp.zeros(2), progress=False, **options)


def refit(path, **changes):
    return jaxmrf.load(path).refit(**changes)


def fit(**options):
    table = fits.simulate_measurements(80, 6, 0.5)
    return jaxmrf.fit(table, update_method="gibbs", progress=False, **options)


def placement(num_chains):
    """The devices that hold the state of a parallel run, and the chains on each."""
    seen, advance = [], jaxmrf.runner.run.Run.advance

    def record_shards(run, index):
        advance(run, index)
        seen.append({x.device.id: len(x.data) for x in run.groups[0].leaves[0].addressable_shards})

    jaxmrf.runner.run.Run.advance = record_shards
    try:
        trace = sample(num_chains=num_chains, chain_method="parallel", num_samples=4000)
    finally:
        jaxmrf.runner.run.Run.advance = advance
    return trace, seen[-1]
