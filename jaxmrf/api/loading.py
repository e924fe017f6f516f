"""`load`: read a saved result."""

from jaxmrf import io
from jaxmrf._internal.atomic import FilePath
from jaxmrf.api.fitting import compare, fit
from jaxmrf.protocols import PyTree
from jaxmrf.results import Comparison, Fit, Trace
from jaxmrf.results.fit_data import FitData


def load(path: FilePath, like: PyTree = None) -> Fit | Comparison | Trace:
    """Read what a result's `save` wrote. No code in the file is run, and it is closed on return.

    Args:
        path: the file.
        like: for a `Trace` whose positions hold classes of your own, any position. Without it,
            named tuples come back as new ones with the same fields, and other classes as dicts.

    Returns:
        A result of the type that was saved.

    Raises:
        ValueError: if the file is damaged, was not written by jaxmrf, or has a newer format.
    """
    saved = io.read_result(path, like)
    if not isinstance(saved, FitData):
        return Trace(**saved)
    return Fit(saved, fit) if saved.table.groups is None else Comparison(saved, compare)
