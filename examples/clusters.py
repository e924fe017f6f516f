"""Let the edge prior learn how dense a network is, and which of its variables cluster.

The table is simulated: three questionnaires of five items, each driven by a trait of its own.
"""

import numpy as np
import pandas as pd

import jaxmrf
from jaxmrf.priors import BetaBernoulli, StochasticBlock

rng = np.random.default_rng(0)
items = {}
for scale in ("mood", "sleep", "pain"):
    trait = rng.normal(size=1000)
    for number in range(1, 6):
        items[f"{scale}{number}"] = np.digitize(trait + rng.normal(size=1000), [-1, 0, 1])
table = pd.DataFrame(items)

fit = jaxmrf.fit(table, edge_prior=BetaBernoulli(1, 1))
print(f"Fraction of the edges included: {fit.draws['indicators'].mean():.2f}\n")

fit = jaxmrf.fit(table, edge_prior=StochasticBlock())
print(fit.summary(), end="\n\n")
print(fit.blocks.coclustering.round(2).to_string())
