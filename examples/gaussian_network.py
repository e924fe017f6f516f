"""Fit a Gaussian graphical model, and print the partial correlations that the data support.

The data are quarterly changes in the US economy from 1959 to 2009. They are in the public domain
and ship with statsmodels (the `examples` extra).
"""

import numpy as np
from statsmodels.datasets import macrodata

import jaxmrf

levels = macrodata.load_pandas().data
growth = 100 * np.log(levels[["realcons", "realinv", "realgovt", "realdpi", "cpi", "m1"]]).diff()
table = growth.join(levels[["tbilrate", "unemp"]].diff())

fit = jaxmrf.fit(table, update_method="gibbs")
print(fit.summary(), end="\n\n")
supported = fit.log_bayes_factor > np.log(10)
print("Partial correlations with a Bayes factor over 10:")
print(fit.partial_correlations.where(supported).to_string(na_rep=".", float_format="{:.2f}".format))
