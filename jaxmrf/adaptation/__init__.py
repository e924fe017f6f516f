"""The components that adapt a kernel during warmup. Each is a pytree with numeric leaves."""

from jaxmrf.adaptation.metrics import EstimatorState, MetricEstimator
from jaxmrf.adaptation.scales import ScaleState, adam_scale, dual_averaging, robbins_monro
from jaxmrf.adaptation.schedules import (
    Schedule,
    growing_schedule,
    step_size_schedule,
    windowed_schedule,
)
from jaxmrf.adaptation.step_size import StepSizeSearch
from jaxmrf.protocols import Adapter

__all__ = [
    "Adapter",
    "EstimatorState",
    "MetricEstimator",
    "ScaleState",
    "Schedule",
    "StepSizeSearch",
    "adam_scale",
    "dual_averaging",
    "growing_schedule",
    "robbins_monro",
    "step_size_schedule",
    "windowed_schedule",
]
