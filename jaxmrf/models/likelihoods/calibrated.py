"""The pseudolikelihood with an estimated weight before sampling, and corrected thresholds after."""

import dataclasses
from collections.abc import Mapping
from operator import itemgetter

import jax
import numpy as np

from jaxmrf._internal.compilation import jit_cached
from jaxmrf._internal.numerics import get_context_array_module
from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.discrete.calibration import DEFAULT_LIKELIHOOD_WEIGHT, estimate_likelihood_weight
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.discrete.distribution import AnyArray
from jaxmrf.models.discrete.thresholds import ThresholdDraws, compute_threshold_correction
from jaxmrf.models.groups.model import GroupModel
from jaxmrf.models.likelihoods.protocol import Calibration, PilotFn, PostprocessedDraws
from jaxmrf.models.likelihoods.pseudo import Pseudolikelihood
from jaxmrf.models.protocols import GraphModel

_compute_threshold_priors = jit_cached(GroupModel.compute_threshold_priors)


@pytree
class CalibratedPseudolikelihood(Pseudolikelihood):
    """The pseudolikelihood, matched to the full likelihood; `likelihood="calibrated"` selects it.

    It specializes to a plain `Pseudolikelihood`, so the two share their compiled programs.

    Attributes:
        marginal_densities: After `calibrate`, the density of each group's discrete variables under
            the estimated weight, with any continuous variables integrated out.
    """

    marginal_densities: tuple[DiscreteDensity, ...] = ()

    name = "calibrated"

    def get_initial_weight(self, num_variables: int) -> float:
        return DEFAULT_LIKELIHOOD_WEIGHT if num_variables > 1 else 1.0

    def calibrate(
        self, fit_pilot: PilotFn, num_variables: int, group_sizes: np.ndarray | None
    ) -> Calibration:
        """Estimate the weight in each group, and average the estimates by `group_sizes`."""
        if num_variables <= 1:  # The pseudolikelihood of a single variable is its likelihood.
            return Calibration(Pseudolikelihood(), 1.0)
        xp = get_context_array_module()
        pilots = fit_pilot(self, DEFAULT_LIKELIHOOD_WEIGHT)
        estimates = xp.array(
            [estimate_likelihood_weight(pilot.density, pilot.distribution) for pilot in pilots]
        )
        group_weights = xp.nan_to_num(estimates, nan=DEFAULT_LIKELIHOOD_WEIGHT)
        weight = xp.average(group_weights, weights=group_sizes)
        # The recorded marginal weights already include the induced ones.
        marginal_densities = tuple(
            dataclasses.replace(
                pilot.density,
                likelihood_weight=xp.asarray(weight, pilot.density.dtype),
                induced_weights=None,
            )
            for pilot in pilots
        )
        return Calibration(
            likelihood=dataclasses.replace(self, marginal_densities=marginal_densities),
            weight=weight,
            weight_estimated=xp.isfinite(estimates).any(),
        )

    def postprocess_draws(
        self, model: GraphModel, draws: Mapping[str, AnyArray]
    ) -> PostprocessedDraws:
        """Map the thresholds onto their posterior under the full likelihood, if that succeeds."""
        threshold_draws = ThresholdDraws(
            centered=draws["centred"],
            weights=draws.get("marginal_weights", draws["weights"]),
            count_changes=draws.get("count_changes"),
        )
        try:
            correction = self._compute_correction(model, threshold_draws)
        except np.linalg.LinAlgError:  # The uncorrected draws are still usable.
            correction = None
        if correction is None:
            return PostprocessedDraws(dict(draws))
        xp = get_context_array_module()
        is_finite = xp.isfinite(correction).all()
        offset = xp.where(is_finite, correction, 0).astype(draws["thresholds"].dtype)
        corrected = {name: draws[name] + offset for name in ("thresholds", "centred")}
        return PostprocessedDraws({**draws, **corrected}, is_finite)

    def _compute_correction(self, model: GraphModel, draws: ThresholdDraws) -> np.ndarray | None:
        if not isinstance(model, GroupModel):
            return compute_threshold_correction(self.marginal_densities[0], draws, None)
        if (
            model.density.selects_main_differences
        ):  # A correction would separate thresholds that are equal.
            return None
        priors = jax.device_get(_compute_threshold_priors(model, *draws.compute_means()))
        corrections = []
        for group_index, marginal in enumerate(self.marginal_densities):
            group_draws = jax.tree.map(itemgetter(np.s_[:, :, group_index]), draws)
            prior = jax.tree.map(itemgetter(group_index), priors)
            correction = compute_threshold_correction(marginal, group_draws, prior)
            if correction is None:
                return None
            corrections.append(correction)
        return np.stack(corrections, axis=2)
