"""The objects that `fit`, `compare` and `sample` return."""

from jaxmrf.diagnostics.convergence import ConvergenceWarning
from jaxmrf.results.comparison import Comparison
from jaxmrf.results.fit import Fit
from jaxmrf.results.trace import Trace

__all__ = ["Comparison", "ConvergenceWarning", "Fit", "Trace"]
