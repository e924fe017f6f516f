"""The likelihoods that the `likelihood` option selects by name."""

from typing import Literal

import jax

from jaxmrf.models.likelihoods.calibrated import CalibratedPseudolikelihood
from jaxmrf.models.likelihoods.enumerated import EnumeratedLikelihood
from jaxmrf.models.likelihoods.protocol import DiscreteLikelihood
from jaxmrf.models.likelihoods.pseudo import Pseudolikelihood

type LikelihoodName = Literal["calibrated", "pseudo", "exact"]

_LIKELIHOOD_BY_NAME: dict[str, DiscreteLikelihood] = {
    likelihood.name: likelihood
    for likelihood in (CalibratedPseudolikelihood(), Pseudolikelihood(), EnumeratedLikelihood())
}


def resolve_likelihood(likelihood: LikelihoodName | DiscreteLikelihood) -> DiscreteLikelihood:
    """Return the likelihood with this name, or validate and return a likelihood object.

    Raises:
        ValueError: If `likelihood` is neither a known name nor a `DiscreteLikelihood`.
        TypeError: If it is a class, or an instance of a class that is not a pytree.
    """
    if isinstance(likelihood, str) and likelihood in _LIKELIHOOD_BY_NAME:
        return _LIKELIHOOD_BY_NAME[likelihood]
    if isinstance(likelihood, str) or not isinstance(likelihood, DiscreteLikelihood):
        names = ", ".join(map(repr, _LIKELIHOOD_BY_NAME))
        raise ValueError(
            f"likelihood must be one of {names}, or a DiscreteLikelihood; got {likelihood!r}."
        )
    if jax.tree_util.all_leaves([likelihood]):
        raise TypeError(
            "likelihood must be an instance of a class that is registered as a pytree, for example "
            f"by jax.tree_util.register_dataclass; got {likelihood!r}."
        )
    return likelihood
