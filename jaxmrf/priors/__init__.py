"""Priors on parameters and on edges. Each is a pytree whose leaves are its hyperparameters."""

from jaxmrf.priors.edges import Bernoulli, BetaBernoulli, StochasticBlock
from jaxmrf.priors.parameters import (
    BetaPrime,
    Cauchy,
    Dirichlet,
    Exponential,
    Gamma,
    Normal,
    Standardized,
    StudentT,
)

__all__ = [
    "Bernoulli",
    "BetaBernoulli",
    "BetaPrime",
    "Cauchy",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "Normal",
    "Standardized",
    "StochasticBlock",
    "StudentT",
]
