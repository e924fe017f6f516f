"""One small result of each kind, with awkward names, shared by the tests of what results can do."""

import functools

import numpy as np
import pandas as pd

import jaxmrf
from jaxmrf.priors import StochasticBlock
from tests.support import simulate_measurements, simulate_survey

NAMES = ["=A1", "<b>", "$x_1$", "a-b", "a/b", "Ünï"]
LEVELS = ["never", "$some$", "<often>"]
GROUPS = ["$a$", "<i>", "c/d"]


def answers(num_rows=300, correlation=0.5, seed=0):
    """Two words, ordered words, numbers with an unused code, numbers from 1, and booleans."""
    table = simulate_survey(num_rows, [2, 3, 4, 4, 2, 3], correlation, seed).set_axis(NAMES, axis=1)
    table["=A1"] = table["=A1"].map({0: "no", 1: "yes"})
    table["<b>"] = pd.Categorical.from_codes(table["<b>"], LEVELS, ordered=True)
    table["$x_1$"] = table["$x_1$"].map({0: 1, 1: 2, 2: 4, 3: 5})
    table["a-b"] += 1
    table["a/b"] = table["a/b"] == 1
    return table


def mixture():
    """Continuous columns in their own units among the discrete ones, and a few missing values."""
    table, values = answers(), simulate_measurements(300, 6, 0.5)
    table["$x_1$"], table["Ünï"] = 1000 + 50 * values["y2"], values["y5"] / 100
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.02)


@functools.cache
def ordinal():
    table = answers()
    table.loc[:4, "Ünï"] = np.nan
    return jaxmrf.fit(table, {"a-b": "blume-capel"}, 2, na_action="listwise", progress=False)


@functools.cache
def gaussian():
    table = simulate_measurements(80, 6, 0.5).set_axis(NAMES, axis=1) * [1, 10, 0.1, 1, 5, 2] + 3
    return jaxmrf.fit(table, update_method="gibbs", edge_prior=StochasticBlock(), progress=False)


@functools.cache
def mixed():
    return jaxmrf.fit(mixture(), {"a-b": "blume-capel"}, 2, na_action="impute", progress=False)


def grouped():
    parts = [answers(300, correlation, seed) for seed, correlation in enumerate([0.6, 0.6, 0.1])]
    return pd.concat(parts, ignore_index=True).assign(group=np.repeat(GROUPS, 300))


@functools.cache
def comparison():
    table = grouped()
    return jaxmrf.compare(table[NAMES], table["group"], progress=False)


RESULTS = [ordinal, gaussian, mixed, comparison]
