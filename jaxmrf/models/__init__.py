"""Graphical models as pytrees: each is a log density with its own updates.

`build` and `simulate` work on arrays, and run under `jit`, `vmap` and `scan`. So does
`jaxmrf.sample_network`, which runs a model's chains.

To write a model, implement `GraphModel`. To write a likelihood for discrete variables, subclass
`DiscreteLikelihood`.
"""

from jaxmrf.models.building import NetworkModel, build
from jaxmrf.models.discrete.curvature import HessianMetric
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.flips import EdgeUpdate
from jaxmrf.models.gaussian import GaussianModel
from jaxmrf.models.groups.model import GroupModel
from jaxmrf.models.likelihoods import (
    CalibratedPseudolikelihood,
    Calibration,
    DiscreteLikelihood,
    EnumeratedLikelihood,
    PilotFit,
    PostprocessedDraws,
    Pseudolikelihood,
)
from jaxmrf.models.mixed.model import MixedMRF
from jaxmrf.models.ordinal import OrdinalMRF
from jaxmrf.models.protocols import Graph, GraphModel
from jaxmrf.models.simulation import simulate

__all__ = [
    "CalibratedPseudolikelihood",
    "Calibration",
    "DiscreteDensity",
    "DiscreteLikelihood",
    "EdgeUpdate",
    "EnumeratedLikelihood",
    "GaussianModel",
    "Graph",
    "GraphModel",
    "GroupModel",
    "HessianMetric",
    "MixedMRF",
    "NetworkModel",
    "OrdinalMRF",
    "PairwiseDistribution",
    "PilotFit",
    "PostprocessedDraws",
    "Pseudolikelihood",
    "build",
    "simulate",
]
