"""The public constructor of samplers."""

from collections.abc import Callable

from jax import Array

from jaxmrf.adaptation.metrics import MetricStructure
from jaxmrf.protocols import Adapter, LogDensity, Model, PyTree
from jaxmrf.samplers.base import Sampler
from jaxmrf.samplers.config import AdaptationName, SamplerConfig
from jaxmrf.samplers.density import Density
from jaxmrf.samplers.update_methods import UpdateMethod, UpdateMethodName


def build(
    update_method: UpdateMethodName | UpdateMethod,
    model: Model | LogDensity,
    num_warmup: int | None = None,
    *,
    args: tuple[PyTree, ...] = (),
    constraint_fn: Callable[[PyTree], Array] | None = None,
    adaptation: AdaptationName = "auto",
    metric: MetricStructure = "auto",
    scale_adapter: Adapter | None = None,
    target_accept: float | None = None,
    max_tree_depth: int = 10,
) -> Sampler:
    """Build a sampler for a model or a log density, to run in your own loop.

    `sampler.init(position, key)` returns a state, and `sampler.step(key, state)` returns
    `(state, info)`. ChEES adapts across the chains of a `vmap` once you name its axis with
    `sampler.pooling(axis_name)`.

    Args:
        update_method: A key of `UPDATE_METHODS`, or an `UpdateMethod`.
        model: A `Model`, or a function `logdensity_fn(position, *args)` that returns a scalar.
        num_warmup: The number of initial steps that adapt the kernel; later steps leave it fixed.
            None selects a default, which may end early.
        args: Further arguments of the log density function.
        constraint_fn: Maps a position to m < d values, which are 0 on the manifold to sample.
        adaptation: "auto", or "windowed" for Stan's schedule and regularized variances.
        metric: The structure of the metric: "auto", "diagonal", "dense" or "low-rank".
        scale_adapter: The adapter of the step size, or None for the default of the method.
        target_accept: The target of the mean acceptance probability, or None for the default.
        max_tree_depth: A trajectory has fewer than `2**max_tree_depth` steps.

    Returns:
        The sampler, which is a pytree.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an option is invalid, the update method does not support the model, or `args`
            or `constraint_fn` is passed with a `Model`.
    """
    if not isinstance(model, Model):
        model = Density.from_function(model, args, constraint_fn)
    elif constraint_fn is not None or args:
        raise ValueError(
            "args and constraint_fn are for a log density function. A Model holds its own data "
            "and constraints."
        )
    config = SamplerConfig(
        update_method=update_method,
        adaptation=adaptation,
        metric=metric,
        scale_adapter=scale_adapter,
        num_warmup=num_warmup,
        target_accept=target_accept,
        max_tree_depth=max_tree_depth,
    )
    return config.build(model)
