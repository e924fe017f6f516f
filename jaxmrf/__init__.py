"""Bayesian graphical models with edge selection, and their MCMC kernels, in JAX."""

from jaxmrf import adaptation, blocks, kernels, models, priors, samplers
from jaxmrf.api.fitting import compare, fit
from jaxmrf.api.loading import load
from jaxmrf.api.network_sampling import NetworkTrace, sample_network
from jaxmrf.api.presets import get_preset
from jaxmrf.api.sampling import sample
from jaxmrf.api.simulation import simulate
from jaxmrf.results import Comparison, ConvergenceWarning, Fit, Trace
from jaxmrf.version import __version__

__all__ = [
    "Comparison",
    "ConvergenceWarning",
    "Fit",
    "NetworkTrace",
    "Trace",
    "__version__",
    "adaptation",
    "blocks",
    "compare",
    "fit",
    "get_preset",
    "kernels",
    "load",
    "models",
    "priors",
    "sample",
    "sample_network",
    "samplers",
    "simulate",
]
