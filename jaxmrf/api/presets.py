"""Named sets of options for `fit`."""

from typing import Any, Literal

from jaxmrf._internal import validation
from jaxmrf.priors import BetaPrime, Normal

_PRESETS: dict[str, dict[str, Any]] = {
    "bgms": {
        "na_action": "listwise",
        "likelihood": "pseudo",
        "interaction_prior": Normal(1.0),
        "threshold_prior": BetaPrime(0.5, 0.5),
        "means_prior": Normal(1.0),
        "center": False,
        "graph_prior": "hierarchical",
    }
}


def get_preset(name: Literal["bgms"]) -> dict[str, Any]:
    """Return the options with which `fit` gives the default posterior of another package.

    Call it as `fit(data, **get_preset("bgms"))`. To change an option, merge it in with `|`.

    Args:
        name: "bgms", for `bgm` of bgms 0.2.0.0. That package does not rescale continuous columns,
            so the posteriors are equal where those are z-scores.

    Returns:
        A new dict of keyword arguments.

    Raises:
        ValueError: if there is no preset of that name.
    """
    validation.check_choice("name", name, _PRESETS)
    return dict(_PRESETS[name])
