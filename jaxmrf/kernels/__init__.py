"""Markov kernels with fixed parameters, as pure `(init, step)` pairs, and their metrics."""

from jaxmrf.kernels.elementwise import ElementwiseInfo, elementwise_metropolis
from jaxmrf.kernels.hamiltonian import HamiltonianInfo, hmc, nuts, static_hmc, walnuts
from jaxmrf.kernels.metrics import DenseMetric, DiagonalMetric, LowRankMetric
from jaxmrf.kernels.metropolis import (
    MetropolisInfo,
    barker,
    mala,
    metropolis_hastings,
    random_walk,
)
from jaxmrf.kernels.states import DensityState, FlatSpace, GradientState, init_position
from jaxmrf.protocols import (
    Constraints,
    GradientKernelState,
    Kernel,
    KernelInfo,
    KernelState,
    Metric,
)

__all__ = [
    "Constraints",
    "DenseMetric",
    "DensityState",
    "DiagonalMetric",
    "ElementwiseInfo",
    "FlatSpace",
    "GradientKernelState",
    "GradientState",
    "HamiltonianInfo",
    "Kernel",
    "KernelInfo",
    "KernelState",
    "LowRankMetric",
    "Metric",
    "MetropolisInfo",
    "barker",
    "elementwise_metropolis",
    "hmc",
    "init_position",
    "mala",
    "metropolis_hastings",
    "nuts",
    "random_walk",
    "static_hmc",
    "walnuts",
]
