"""The limits that a run's R-hat, ESS and E-BFMI must meet. docs/diagnostics.md derives them."""

from statistics import NormalDist

import scipy

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
# Nested R-hat can miss chains that are each stuck in a mode. From this length, the ESS shows them.
MIN_LENGTH_TO_DETECT_STUCK = 20
STUCK_ESS_PER_CHAIN = 1.3
_R_HAT_CEILING = 1.04
_FALSE_POSITIVE_RATE = 0.01
_NESTED_FALSE_POSITIVE_RATE = 0.001


def compute_r_hat_limit(
    quantity_count: int, chain_count: int, num_superchains: int | None = None
) -> float:
    """Return the limit for the largest of `quantity_count` R-hats. For one, it is `MAX_R_HAT`.

    In stationary chains, R-hat² - 1 is about proportional to a χ² variable with one degree of
    freedom fewer than there are half chains. The limit grows by the Bonferroni correction of that
    variable, so a mixing rate at which one quantity passes 99% of runs lets all of them pass too.

    With `num_superchains` it is the limit of the nested R-hat, whose square also holds an F
    variable divided by the number of chains in a superchain.

    Args:
        quantity_count: The number of monitored quantities.
        chain_count: The number of chains.
        num_superchains: The number of superchains of the nested R-hat, or None for the split R-hat.
    """
    quantity_count = max(quantity_count, 1)
    if num_superchains:
        superchain_size = chain_count // num_superchains
        degrees_of_freedom = num_superchains - 1, num_superchains * (superchain_size - 1)
        f_quantile = scipy.special.fdtri(
            *degrees_of_freedom, 1 - _NESTED_FALSE_POSITIVE_RATE / quantity_count
        )
        return float(MAX_R_HAT**2 + f_quantile / superchain_size) ** 0.5
    split_degrees = 2 * chain_count - 1
    uncorrected = _approximate_chi_square_quantile(split_degrees, _FALSE_POSITIVE_RATE)
    corrected = _approximate_chi_square_quantile(
        split_degrees, _FALSE_POSITIVE_RATE / quantity_count
    )
    return min((1 + (MAX_R_HAT**2 - 1) * corrected / uncorrected) ** 0.5, _R_HAT_CEILING)


def _approximate_chi_square_quantile(degrees_of_freedom: int, tail_probability: float) -> float:
    """Return Wilson and Hilferty's upper quantile. `scipy.special` is slow to import."""
    variance = 2 / (9 * degrees_of_freedom)
    cube_root = NormalDist(1 - variance, variance**0.5).inv_cdf(1 - tail_probability)
    return degrees_of_freedom * cube_root**3
