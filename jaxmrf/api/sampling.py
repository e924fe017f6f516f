"""`sample`: draws from a log density."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmrf._internal import validation
from jaxmrf._internal.atomic import FilePath
from jaxmrf._internal.compilation import is_tracing, use_library_settings, with_highest_precision
from jaxmrf._internal.pytrees import get_array_module
from jaxmrf.adaptation.metrics import MetricStructure
from jaxmrf.api.config import get_fields
from jaxmrf.protocols import Adapter, Metric, PyTree
from jaxmrf.results import ConvergenceWarning, Trace
from jaxmrf.results.trace import get_trace_warnings
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.checkpoints import describe_computation, open_checkpoint
from jaxmrf.runner.config import ChainMethod, RunConfig
from jaxmrf.runner.driver import run_chains, scan_chains
from jaxmrf.runner.initial_state import InitialState, resolve_initial_state
from jaxmrf.runner.jitter import DEFAULT_INITIAL_RADIUS
from jaxmrf.runner.memory import check_memory, compute_state_bytes, count_bytes
from jaxmrf.runner.start_checks import find_failed_starts
from jaxmrf.runner.states import ChainRecord, FinalChainState
from jaxmrf.samplers import UpdateMethod
from jaxmrf.samplers.config import AdaptationName, SamplerConfig
from jaxmrf.samplers.density import Density
from jaxmrf.samplers.update_methods import UpdateMethodName


def sample(
    logdensity_fn: Callable[..., Array],
    initial_position: PyTree = None,
    args: tuple[PyTree, ...] = (),
    *,
    initial_positions: PyTree = None,
    initial_state: InitialState | None = None,
    initial_radius: float = DEFAULT_INITIAL_RADIUS,
    constraint_fn: Callable[[PyTree], Array] | None = None,
    step_size: ArrayLike | None = None,
    inverse_mass_matrix: ArrayLike | Metric | None = None,
    postprocess_fn: Callable[..., PyTree] | None = None,
    update_method: UpdateMethodName | UpdateMethod = "nuts",
    adaptation: AdaptationName = "auto",
    metric: MetricStructure = "auto",
    scale_adapter: Adapter | None = None,
    target_accept: float | None = None,
    max_tree_depth: int = 10,
    dtype: DTypeLike | None = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_samples: int = 1000,
    thin: int = 1,
    seed: int | Array = 0,
    chain_method: ChainMethod = "auto",
    checkpoint: FilePath | None = None,
    progress: bool = True,
) -> Trace:
    """Sample a log density over unconstrained real numbers, with warmup and several chains.

    Inside `jit`, `vmap` or `scan` it is one scan over vmapped chains. It then gives no warnings,
    and a start that is not finite sets `failed`.

    Args:
        logdensity_fn: called as `logdensity_fn(position, *args)`. Every call traces it, and
            compiles again only if its operations or the values that it closes over have changed.
        initial_position: any pytree of floats. Chains start at random points around it.
        args: traced, so new data of the same shapes compile nothing.
        initial_positions: in place of that, the exact start of each chain, on a leading axis.
        initial_state: in place of either, the `final_state` of a `Trace`. Its tuning is kept,
            unless you set `num_warmup` or an option that only warmup uses. `args` may be new.
        initial_radius: each coordinate starts uniformly within this distance of
            `initial_position`. It is halved where the density or its gradient is not finite.
        constraint_fn: sample on the manifold `constraint_fn(position) == 0`, by RATTLE. It gives a
            number or an array, and its gradients must be independent there; it is not for bounds.
            The log density is then with respect to the manifold's surface area, and every chain
            starts at the projection of `initial_position`.
        step_size: where its tuning starts. It is kept if `num_warmup` is 0.
        inverse_mass_matrix: likewise, in any form that `kernels.nuts` takes.
        postprocess_fn: maps a position to the pytree to keep. If it has `*args`, or needs more than
            one argument, it also gets `args`.
        update_method: "nuts", "walnuts", "hmc", "chees", "mala", "barker", "random-walk",
            "adaptive-metropolis", or a `samplers.UpdateMethod` with a kernel of your own.
        adaptation: "auto" estimates the metric by Fisher divergence, or from variances where there
            is no gradient. "windowed" uses variances, in Stan's windows.
        metric: "diagonal", "dense" or "low-rank". With "auto", warmup chooses among them; under
            "windowed" or with constraints it takes the diagonal.
        scale_adapter: `adam_scale`, `dual_averaging` or `robbins_monro` from `jaxmrf.adaptation`.
            By default dual averaging, and Robbins-Monro for "adaptive-metropolis".
        target_accept: by default the adapter's, or else the kernel's.
        dtype: float32 or float64. By default, what JAX makes of the start.
        num_chains: by default 4, or as many as there are starts.
        num_warmup: by default 1,000, which Hamiltonian samplers end once the metric converges,
            if the chains agree.
        max_tree_depth: NUTS takes fewer than `2**max_tree_depth` steps an iteration.
        num_samples: the draws kept from each chain.
        thin: the iterations for each draw kept.
        seed: an int or a JAX key.
        chain_method: as in `jaxmrf.fit`.
        checkpoint: a file to save the run in every few seconds. The same call resumes from it.
        progress: show a progress bar, on standard error.

    Returns:
        A `Trace`, whose `draws` are shaped like a position with the leading axes (chain, draw).

    Raises:
        ValueError: if the density or its gradient is not finite at the start, an option is out of
            range, the run would not fit in memory, or `checkpoint` is that of another run.
        TypeError: if the position has a leaf that is not a float, or an option has the wrong type.

    Warns:
        ConvergenceWarning: for divergences, chains that disagree and too few effective draws.
    """
    model = Density.from_function(logdensity_fn, args, constraint_fn, postprocess_fn)
    sampler_config = SamplerConfig(
        update_method=update_method,
        adaptation=adaptation,
        metric=metric,
        scale_adapter=scale_adapter,
        num_warmup=num_warmup,
        target_accept=target_accept,
        max_tree_depth=max_tree_depth,
    )
    if initial_state is not None and num_warmup is None and not sampler_config.overrides_adaptation:
        sampler_config = dataclasses.replace(sampler_config, num_warmup=0)
    settings = sampler_config.resolve_settings(model)
    initial = resolve_initial_state(
        initial_position=initial_position,
        initial_positions=initial_positions,
        initial_state=initial_state,
        step_size=step_size,
        inverse_mass_matrix=inverse_mass_matrix,
        update_method=update_method,
        num_chains=num_chains,
        dtype=dtype,
    )
    cross_chain_adaptation = sampler_config.method.cross_chain_adaptation
    run_config = RunConfig(
        num_chains=initial.num_chains,
        num_samples=num_samples,
        thin=thin,
        seed=seed,
        chain_method=chain_method,
        progress=progress,
        checkpoint=checkpoint,
    ).resolve(cross_chain_adaptation)
    dtype = jax.tree.leaves(initial.position)[0].dtype
    validation.check_non_negative("initial_radius", initial_radius)
    radius = get_array_module(initial_radius).asarray(initial_radius, dtype)

    def build_chain(model: Density) -> Chain:
        return Chain(sampler_config.build(model), np.dtype(dtype), initial_radius=radius)

    if is_tracing():
        return _sample_traced(build_chain(model), initial, run_config, cross_chain_adaptation)
    # The density may be sharded over the caller's mesh, unless the chains have a mesh of their own.
    with (
        jax.enable_x64(jax.enable_x64.value or dtype == np.float64),
        use_library_settings(keep_mesh=run_config.devices is None),
    ):
        position_type = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), initial.position
        )
        model, draw_type = with_highest_precision(model.with_fingerprint)(position_type)
        chain = build_chain(model)
        state_bytes = compute_state_bytes(chain, initial, run_config)
        check_memory(run_config, count_bytes(draw_type), state_bytes)
        opened_checkpoint = open_checkpoint(
            run_config,
            lambda: _describe_run(model, position_type, (initial, radius), sampler_config),
        )
        records, final = run_chains(chain, initial, run_config, opened_checkpoint)
    incomplete = records.sample_stats["diverging"].shape[1] < run_config.num_samples
    failed = np.zeros(run_config.num_chains, bool)
    trace = _build_trace(records, initial, final, failed, incomplete)

    settings["incomplete"] = incomplete
    settings["tuned"] = initial.step_size is not None and sampler_config.num_warmup == 0
    may_be_constant = constraint_fn is not None or postprocess_fn is not None
    for message in get_trace_warnings(trace, settings, may_be_constant):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return trace


def _describe_run(
    model: Density, position_type: PyTree, starts: PyTree, sampler_config: SamplerConfig
) -> dict[str, Any]:
    """Return what a checkpoint must match."""

    def evaluate_functions(model: Density, position: PyTree) -> PyTree:
        return (
            model.logdensity(position),
            model.record(position, None),
            model.manifold and model.manifold.compute_residual(position),
        )

    return get_fields(sampler_config) | {
        "the functions": describe_computation(evaluate_functions, model, position_type),
        "args": model.args,
        "the starts": starts,
    }


@with_highest_precision
def _sample_traced(
    chain: Chain, initial: InitialState, config: RunConfig, cross_chain_adaptation: bool
) -> Trace:
    if config.checkpoint is not None:
        raise ValueError("Inside jit, vmap or scan, sample cannot write a checkpoint.")
    state = chain.init_batch(config.seed_array, jnp.arange(config.num_chains), initial)
    failed = find_failed_starts(state, initial)
    failed |= cross_chain_adaptation & failed.any()  # one would corrupt the tuning of all
    records, final = scan_chains(chain, state, config)
    return _build_trace(records.mask_failed(failed), initial, final, failed, incomplete=False)


def _build_trace(
    records: ChainRecord,
    initial: InitialState,
    final: FinalChainState,
    failed: Array | np.ndarray,
    incomplete: bool,
) -> Trace:
    return Trace(
        draws=records.draws,
        sample_stats=records.sample_stats,
        final_state=initial.continue_from(final),
        num_warmup=final.num_warmup,
        failed=failed,
        incomplete=incomplete,
    )
