"""Test which associations between opinions differ between Clinton's and Dole's voters.

The data are from the 1996 American National Election Study. They are in the public domain and ship
with statsmodels (the `examples` extra).
"""

from statsmodels.datasets import anes96

import jaxmrf

survey = anes96.load_pandas().data
voted_for = survey["vote"].map({0: "Clinton", 1: "Dole"})
table = survey[["selfLR", "ClinLR", "DoleLR", "educ", "TVnews"]]

comparison = jaxmrf.compare(table, voted_for)
print(comparison.summary(), end="\n\n")
for group, weights in comparison.group_weights.items():
    print(group, weights.round(2), sep="\n", end="\n\n")
print(comparison.edges().to_string(index=False, float_format="{:.3f}".format))
