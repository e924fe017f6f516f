"""Samplers, which pair a kernel with its warmup, as pure `(init, step)` functions."""

from jaxmrf.protocols import CurvatureMetric, GibbsModel, Model, NearlyNormalModel, SweepModel
from jaxmrf.samplers.base import Sampler, SamplerState
from jaxmrf.samplers.config import SamplerConfig
from jaxmrf.samplers.factory import build
from jaxmrf.samplers.update_methods import UPDATE_METHODS, UpdateMethod

__all__ = [
    "UPDATE_METHODS",
    "CurvatureMetric",
    "GibbsModel",
    "Model",
    "NearlyNormalModel",
    "Sampler",
    "SamplerConfig",
    "SamplerState",
    "SweepModel",
    "UpdateMethod",
    "build",
]
