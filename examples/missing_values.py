"""Remove a quarter of a survey's cells, and compare imputation with listwise deletion.

The data are from the 1996 American National Election Study. They are in the public domain and ship
with statsmodels (the `examples` extra).
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

import jaxmrf

complete = anes96.load_pandas().data[["selfLR", "ClinLR", "DoleLR", "PID", "educ", "vote"]]
incomplete = complete.mask(np.random.default_rng(0).random(complete.shape) < 0.25)

fits = {"imputed": jaxmrf.fit(incomplete), "dropped": jaxmrf.fit(incomplete, na_action="listwise")}
print(fits["imputed"].summary(), end="\n\n")
edges = {name: fit.edges().set_index(["node1", "node2"]) for name, fit in fits.items()}
print(pd.concat(edges, axis=1).loc[:, (slice(None), ["weight", "sd", "verdict"])].round(3))
