"""Draw the network that the README shows, to network.png.

The data are from the 1996 American National Election Study. They are in the public domain and ship
with statsmodels (the `examples` extra).
"""

from statsmodels.datasets import anes96

import jaxmrf

NAMES = {
    "selfLR": "Own position",
    "ClinLR": "Clinton's position",
    "DoleLR": "Dole's position",
    "PID": "Party",
    "vote": "Vote",
    "TVnews": "TV news",
    "educ": "Education",
    "income": "Income",
    "age": "Age",
}

fit = jaxmrf.fit(anes96.load_pandas().data[list(NAMES)])
ax = fit.plot(labels=NAMES, communities=["Politics"] * 5 + ["Background"] * 4)
ax.figure.savefig("network.png", dpi=120)
