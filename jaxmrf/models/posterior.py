"""A model together with the steps that its likelihood takes before and after sampling."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxmrf._internal.compilation import jit_cached, minimize_compile_time
from jaxmrf.models.assembly import build_model, select_likelihood
from jaxmrf.models.config import ModelConfig
from jaxmrf.models.discrete.distribution import AnyArray
from jaxmrf.models.groups.model import GroupModel
from jaxmrf.models.likelihoods import (
    Calibration,
    DiscreteLikelihood,
    PilotFit,
    PostprocessedDraws,
    Pseudolikelihood,
)
from jaxmrf.models.mixed.model import MixedMRF
from jaxmrf.models.observations import Observations
from jaxmrf.models.ordinal import OrdinalMRF
from jaxmrf.models.protocols import GraphModel

# The chains record these only for postprocessing.
_INTERMEDIATE_DRAWS = ("count_changes", "total_changes", "marginal_weights")


class Posterior(NamedTuple):
    """A model that is ready to sample.

    Attributes:
        model: The log density with its updates.
        mode: Its mode on the complete graph, shape (d,).
        likelihood: The likelihood of the discrete variables, after calibration.
        likelihood_weight: The power of that likelihood, a scalar.
        likelihood_weight_estimated: Whether calibration estimated the power, a boolean scalar.
    """

    model: GraphModel
    mode: Array
    likelihood: DiscreteLikelihood
    likelihood_weight: Any
    likelihood_weight_estimated: Any

    def postprocess_draws(
        self, draws: Mapping[str, AnyArray], data: Observations | None = None
    ) -> PostprocessedDraws:
        """Convert what the chains recorded into the final draws, without modifying it.

        Args:
            draws: Arrays with leading axes (chain, draw).
            data: The rows of the model. They are needed only if cells were imputed.

        Returns:
            The draws without the intermediate ones, and whether the thresholds were corrected. A
            Gaussian model with imputation also gets "sample_means", shape (chain, draw, q).
        """
        result = self.likelihood.postprocess_draws(self.model, draws)
        final = {name: x for name, x in result.draws.items() if name not in _INTERMEDIATE_DRAWS}
        if "total_changes" in draws and data is not None and not data.codes.size:
            mean_changes = draws["total_changes"] / len(data.z_scores)
            final["sample_means"] = data.z_scores.mean(axis=0) + mean_changes
        return result._replace(draws=final)


def get_initial_weight(data: Observations, config: ModelConfig) -> float:
    """Return the power of the discrete variables' likelihood before any calibration."""
    if config.prior_only:
        return 0.0
    return select_likelihood(data, config).get_initial_weight(data.num_discrete)


def build_posterior(
    data: Observations, config: ModelConfig, is_hamiltonian: bool, dtype: DTypeLike
) -> Posterior:
    """Calibrate the likelihood and build the model. The arguments are those of `build_model`."""

    def fit_pilot(likelihood: DiscreteLikelihood, weight: float) -> list[PilotFit]:
        pilot_config = dataclasses.replace(
            config, likelihood=likelihood, parameterization="precision"
        )
        return _build_pilot_fits(*build_model(data, pilot_config, is_hamiltonian, dtype, weight))

    if config.prior_only or not data.codes.size:
        calibration = Calibration(Pseudolikelihood(), weight=float(not config.prior_only))
    else:
        likelihood = select_likelihood(data, config)
        group_sizes = None if data.groups is None else np.bincount(data.groups)
        calibration = likelihood.calibrate(fit_pilot, data.num_discrete, group_sizes)
        config = dataclasses.replace(config, likelihood=calibration.likelihood)
    model, mode = build_model(data, config, is_hamiltonian, dtype, calibration.weight)
    return Posterior(
        model=model,
        mode=mode,
        likelihood=calibration.likelihood,
        likelihood_weight=calibration.weight,
        likelihood_weight_estimated=calibration.weight_estimated,
    )


@jit_cached
def _build_pilot_fits(model: OrdinalMRF | MixedMRF | GroupModel, mode: Array) -> list[PilotFit]:
    with minimize_compile_time(True):
        return [
            PilotFit(marginal.density, marginal.density.build_distribution(marginal.position))
            for marginal in model.compute_discrete_marginals(mode)
        ]
