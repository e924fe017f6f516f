"""Fit one network to a vote, two rating scales and two measurements.

The data are from the 1996 American National Election Study. They are in the public domain and ship
with statsmodels (the `examples` extra).
"""

from statsmodels.datasets import anes96

import jaxmrf

table = anes96.load_pandas().data[["vote", "age", "selfLR", "income", "educ"]]

# Age has 71 values and income 24, so they count as continuous.
fit = jaxmrf.fit(table)
print(fit.summary(), end="\n\n")
print(fit.edges().to_string(index=False, float_format="{:.3g}".format))
