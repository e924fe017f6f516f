"""The likelihoods of discrete variables, and the protocol for writing another."""

from jaxmrf.models.likelihoods.calibrated import CalibratedPseudolikelihood
from jaxmrf.models.likelihoods.enumerated import EnumeratedLikelihood
from jaxmrf.models.likelihoods.protocol import (
    Calibration,
    DiscreteLikelihood,
    PilotFit,
    PostprocessedDraws,
)
from jaxmrf.models.likelihoods.pseudo import Pseudolikelihood
from jaxmrf.models.likelihoods.registry import LikelihoodName, resolve_likelihood

__all__ = [
    "CalibratedPseudolikelihood",
    "Calibration",
    "DiscreteLikelihood",
    "EnumeratedLikelihood",
    "LikelihoodName",
    "PilotFit",
    "PostprocessedDraws",
    "Pseudolikelihood",
    "resolve_likelihood",
]
