"""Prior sensitivity analysis: the verdicts under other priors, each from a full refit."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, cast, get_args

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from jaxmrf._internal import validation
from jaxmrf.priors import Bernoulli, BetaPrime, Normal, Standardized
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.priors.parameters import InteractionPrior, Slab, SymmetricSlab
from jaxmrf.results.frames import mark_borderline_edges
from jaxmrf.results.summary import describe_edge_prior

_DEFAULT_SCALE_FACTORS = 0.25, 0.5, 2, 4
_DEFAULT_PROBABILITIES = 0.25, 0.5, 0.75
_EDGE_COLUMNS = ["node1", "node2", "inclusion_probability", "log_bayes_factor", "verdict"]


class FittedPriors(NamedTuple):
    """The two priors that are varied, and the arguments of `refit` that set them.

    `slab` is a number if its argument is a scale, as `difference_scale` is.
    """

    slab_key: str
    slab: InteractionPrior | float
    inclusion_prior_key: str
    inclusion_prior: EdgePrior


class PriorVariant(NamedTuple):
    """One setting of the two priors.

    Attributes:
        varied: Which prior differs from the fitted one.
        scale: The slab's scale.
        edge_prior: The indicators' prior.
        changes: The arguments of `refit` that give this setting. It is empty for the fitted one.
    """

    varied: Literal["nothing", "scale", "edge_prior"]
    scale: float
    edge_prior: EdgePrior
    changes: dict[str, object]


def iterate_prior_variants(
    fitted: FittedPriors,
    scales: ArrayLike | None,
    edge_priors: EdgePrior | float | Iterable[EdgePrior | float] | None,
) -> Iterator[PriorVariant]:
    """Yield the fitted priors, then a variant for each of `scales` and each of `edge_priors`."""
    fitted_scale = _get_slab_scale(fitted.slab)
    yield PriorVariant(
        varied="nothing", scale=fitted_scale, edge_prior=fitted.inclusion_prior, changes={}
    )
    for scale in _resolve_scales(scales, fitted_scale):
        yield PriorVariant(
            varied="scale",
            scale=scale,
            edge_prior=fitted.inclusion_prior,
            changes={fitted.slab_key: _rescale_slab(fitted.slab, scale)},
        )
    for prior in _resolve_edge_priors(edge_priors, fitted.inclusion_prior):
        yield PriorVariant(
            varied="edge_prior",
            scale=fitted_scale,
            edge_prior=prior,
            changes={fitted.inclusion_prior_key: prior},
        )


def tabulate_sensitivity(
    fitted_edges: pd.DataFrame,
    variants: Sequence[PriorVariant],
    refit_edges: Callable[[Mapping[str, object]], pd.DataFrame],
    *,
    progress: bool,
) -> pd.DataFrame:
    """Return the table of `Fit.prior_sensitivity`.

    Args:
        fitted_edges: The result of `edges()` under the fitted priors.
        variants: The priors to evaluate.
        refit_edges: Refits with a variant's `changes`, and returns the result of `edges()`.
        progress: Whether to show a progress bar.
    """
    frames = []
    for variant in tqdm(variants, desc="Refitting", disable=not progress):
        edges = refit_edges(variant.changes) if variant.changes else fitted_edges
        prior_columns = {
            "varied": variant.varied,
            "scale": variant.scale,
            "edge_prior": describe_edge_prior(variant.edge_prior),
        }
        frame = pd.DataFrame(prior_columns, index=edges.index).join(edges[_EDGE_COLUMNS])
        frame["fitted_verdict"] = fitted_edges["verdict"]
        frame["changed"] = edges["verdict"] != fitted_edges["verdict"]
        frame["borderline"] = mark_borderline_edges(edges) | mark_borderline_edges(fitted_edges)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _resolve_scales(scales: ArrayLike | None, fitted_scale: float) -> list[float]:
    values = np.ravel(fitted_scale * np.array(_DEFAULT_SCALE_FACTORS) if scales is None else scales)
    validation.check_positive("Each of scales", values, scalar=False)
    return values.astype(float).tolist()


def _resolve_edge_priors(edge_priors: object, fitted_prior: EdgePrior) -> list[EdgePrior]:
    if edge_priors is None:
        fitted_probability = getattr(fitted_prior, "probability", np.nan)
        return [
            Bernoulli(probability)
            for probability in _DEFAULT_PROBABILITIES
            if not np.array_equal(probability, fitted_probability)
        ]
    entries = edge_priors if pd.api.types.is_list_like(edge_priors) else [edge_priors]
    priors = []
    for entry in cast(Iterable[object], entries):
        prior = Bernoulli(cast(float, entry)) if isinstance(entry, numbers.Real) else entry
        validation.check_instance("Each of edge_priors", prior, get_args(EdgePrior))
        priors.append(cast(EdgePrior, prior))
    return priors


def _get_slab_scale(slab: InteractionPrior | float) -> float:
    """Return the scale of `slab`. A `BetaPrime` has none, so its SD is returned."""
    if isinstance(slab, Standardized):
        return _get_slab_scale(slab.slab)
    if isinstance(slab, BetaPrime):
        return float(np.sqrt(scipy.special.polygamma(1, [slab.a, slab.b]).sum()))
    if isinstance(slab, SymmetricSlab):
        return float(slab.scale)
    return float(slab)


def _rescale_slab(slab: InteractionPrior | float, scale: float) -> InteractionPrior | float:
    """Return `slab` with another scale. A `BetaPrime` has none, so it becomes a `Normal`."""
    if isinstance(slab, Standardized):
        return Standardized(cast(Slab, _rescale_slab(slab.slab, scale)))
    if isinstance(slab, BetaPrime):
        return Normal(scale)
    if isinstance(slab, SymmetricSlab):
        return dataclasses.replace(slab, scale=scale)
    return scale
