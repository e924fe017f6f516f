"""`simulate`: draw a table from given parameters."""

import jax
import pandas as pd

from jaxmrf._internal import validation
from jaxmrf.data.parameters import read_parameters
from jaxmrf.results.predictive import check_simulation_memory, create_rng, sample_table


def simulate(
    n: int,
    weights: object = None,
    thresholds: object = None,
    means: object = None,
    precision: object = None,
    seed: int | jax.Array | None = None,
    *,
    categories: object = None,
    baseline_category: object = None,
) -> pd.DataFrame:
    """Draw a table from a network with these parameters, as for a power analysis.

    They have the forms that a `Fit` gives, and are matched by their labels. If the variables are
    all discrete or all continuous, plain arrays do too. Thresholds hold where the other variables
    are 0, so changing a weight also changes how often its variables take each category.

    Args:
        n: the number of rows.
        weights: symmetric, over all variables. With no discrete ones it may be left out.
        thresholds: a row for each discrete variable, with a value for each category after the
            first and NaN beyond; or, for Blume-Capel, the columns "linear" and "quadratic".
        means: of the continuous variables, where every score is 0. By default 0.
        precision: K, of the continuous variables. Their weights must be -K / 2.
        seed: an int or a JAX key. Without one, each call gives a new table.
        categories: the values that a discrete variable takes, in order; one list for all, or a
            partial dict. By default those of the fit that gave `thresholds`, or else 0, 1, ...
        baseline_category: of the Blume-Capel variables; as in `jaxmrf.fit`. By default the fit's.

    Returns:
        A table of `n` rows, with a column for each variable.

    Raises:
        ValueError: if the parameters do not define one network, or the table would not fit in
            memory.
    """
    n = validation.check_integer("n", n, 1)
    parameters = read_parameters(
        weights, thresholds, means, precision, categories, baseline_category
    )
    check_simulation_memory(n, len(parameters.column_names))
    return sample_table(create_rng(seed), parameters, n)
