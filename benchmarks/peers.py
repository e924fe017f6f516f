"""Each library's sampler at its defaults, as a function from a seed to draws (chain, draw, d).

BlackJAX and NumPyro run in their fastest form: a whole chain is one compiled function, and
chains run on threads on a CPU and under `vmap` on an accelerator.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax

from benchmarks.densities import Target

NUM_WARMUP, NUM_SAMPLES = 1000, 2000
type SampleFn = Callable[[int], np.ndarray]


class ChainConfig(NamedTuple):
    """The size of a run. With `vectorized`, chains run under `vmap` on a CPU too."""

    num_chains: int
    num_samples: int = NUM_SAMPLES
    vectorized: bool = False


def build_jaxmrf_sampler(
    target: Target, config: ChainConfig, update_method: str = "nuts"
) -> SampleFn:
    import jaxmrf

    sample = partial(
        jaxmrf.sample,
        target.logdensity,
        np.zeros(target.size),
        update_method=update_method,
        num_chains=config.num_chains,
        num_samples=config.num_samples,
        chain_method="vectorized" if config.vectorized else "auto",
        progress=False,
    )
    return lambda seed: sample(seed=seed).draws


def build_jaxmrf_sampler_with_jit(target: Target, config: ChainConfig) -> SampleFn:
    """Wrap the density in `jax.jit`, so that, as in the peers, later calls do not trace it."""
    return build_jaxmrf_sampler(target._replace(logdensity=jax.jit(target.logdensity)), config)


def build_blackjax_nuts(target: Target, config: ChainConfig, low_rank: bool = False) -> SampleFn:
    import blackjax
    from blackjax.mcmc.hmc import HMCState

    adapt = blackjax.window_adaptation_low_rank if low_rank else blackjax.window_adaptation

    def run_chain(warmup_key: Array, keys: Array, position: Array) -> Array:
        (state, parameters), _ = adapt(blackjax.nuts, target.logdensity).run(
            warmup_key, position, NUM_WARMUP
        )
        kernel = blackjax.nuts(target.logdensity, **parameters)

        def step(state: HMCState, key: Array) -> tuple[HMCState, Array]:
            state = kernel.step(key, state)[0]
            return state, state.position

        return lax.scan(step, state, keys)[1]

    return _map_over_chains(run_chain, target, config)


def build_blackjax_chees(target: Target, config: ChainConfig, **options: object) -> SampleFn:
    """Use the learning rate of the ChEES paper. The chains are always vectorised."""
    import blackjax
    import optax
    from blackjax.mcmc.dynamic_hmc import DynamicHMCState

    def run_chains(seed: Array) -> Array:
        start_key, warmup_key, key = jax.random.split(jax.random.key(seed), 3)
        starts = jax.random.normal(start_key, (config.num_chains, target.size))
        warmup = blackjax.chees_adaptation(target.logdensity, config.num_chains, **options)
        optimiser = optax.adam(0.025, b1=0, b2=0.95)
        (states, parameters), _ = warmup.run(warmup_key, starts, 0.1, optimiser, NUM_WARMUP)
        step_all = jax.vmap(blackjax.dhmc(target.logdensity, **parameters).step)

        def step(states: DynamicHMCState, key: Array) -> tuple[DynamicHMCState, Array]:
            states = step_all(jax.random.split(key, config.num_chains), states)[0]
            return states, states.position

        return lax.scan(step, states, jax.random.split(key, config.num_samples))[1]

    compiled = jax.jit(run_chains).lower(0).compile()
    return lambda seed: np.asarray(compiled(seed)).swapaxes(0, 1)


def build_numpyro_nuts(target: Target, config: ChainConfig) -> SampleFn:
    from numpyro.infer import NUTS
    from numpyro.infer.hmc import HMCState

    def run_chain(warmup_key: Array, keys: Array, position: Array) -> Array:
        kernel = NUTS(potential_fn=lambda x: -target.logdensity(x))

        def step(state: HMCState, _: None) -> tuple[HMCState, Array]:
            state = kernel.sample(state, (), {})
            return state, state.z

        state = kernel.init(warmup_key, NUM_WARMUP, position, (), {})
        return lax.scan(step, state, length=NUM_WARMUP + len(keys))[1][NUM_WARMUP:]

    return _map_over_chains(run_chain, target, config)


def build_numpyro_mcmc(target: Target, config: ChainConfig) -> SampleFn:
    """Call NumPyro through `MCMC`, as its users do."""
    from numpyro.infer import MCMC, NUTS

    num_chains = config.num_chains
    mcmc = MCMC(
        NUTS(potential_fn=lambda x: -target.logdensity(x)),
        num_warmup=NUM_WARMUP,
        num_samples=config.num_samples,
        num_chains=num_chains,
        chain_method="sequential",
        progress_bar=False,
    )

    def sample(seed: int) -> np.ndarray:
        starts = np.random.default_rng(seed).normal(size=(num_chains, target.size))
        mcmc.run(jax.random.key(seed), init_params=starts if num_chains > 1 else starts[0])
        return np.asarray(mcmc.get_samples(group_by_chain=True))

    return sample


def build_nutpie_nuts(target: Target, config: ChainConfig) -> SampleFn:
    """nutpie calls the compiled gradient through Python, as it does for any JAX model."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    compiled = jax.jit(jax.value_and_grad(target.logdensity))

    def value_and_grad(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compiled(x)
        return float(value), np.asarray(gradient)

    model = from_pyfunc(
        target.size,
        lambda: value_and_grad,
        lambda *seeds: lambda x: {"x": x},
        [np.dtype(float)],
        [(target.size,)],
        ["x"],
    )
    options = {"draws": config.num_samples, "chains": config.num_chains, "progress_bar": False}
    return lambda seed: nutpie.sample(model, seed=seed, **options).posterior["x"].to_numpy()


def _map_over_chains(
    run_chain: Callable[..., Array], target: Target, config: ChainConfig
) -> SampleFn:
    @jax.jit
    def run_chain_from_seed(seed: Array) -> Array:
        keys = jax.random.split(jax.random.key(seed), config.num_samples + 2)
        return run_chain(keys[0], keys[2:], jax.random.normal(keys[1], (target.size,)))

    num_chains = config.num_chains
    vectorized = None
    if config.vectorized or jax.default_backend() != "cpu":
        vectorized = jax.jit(jax.vmap(run_chain_from_seed)).lower(np.arange(num_chains)).compile()

    def sample(seed: int) -> np.ndarray:
        seeds = range(seed * num_chains, (seed + 1) * num_chains)
        if vectorized is not None:
            return np.asarray(vectorized(np.array(seeds)))
        with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
            return np.stack(
                list(pool.map(lambda seed: np.asarray(run_chain_from_seed(seed)), seeds))
            )

    return sample


LIBRARIES: dict[str, Callable[[Target, ChainConfig], SampleFn]] = {
    "jaxmrf": build_jaxmrf_sampler,
    "jaxmrf-jit": build_jaxmrf_sampler_with_jit,
    "blackjax": build_blackjax_nuts,
    "numpyro": build_numpyro_nuts,
    "blackjax-low-rank": partial(build_blackjax_nuts, low_rank=True),
    "nutpie": build_nutpie_nuts,
    "numpyro-mcmc": build_numpyro_mcmc,
}
