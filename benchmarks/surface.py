"""Time every public call, cold and warm, on a small input and a large one.

    python -m benchmarks.surface [--only REGEX] [--sizes small large] [--draws 100]

Each case has a new process. Cold is its first call, with any compilation, and warm its second.
A run has 2 chains, and as many warmup iterations as draws. A full run takes about half an hour.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxmrf
from benchmarks import datasets
from benchmarks.processes import run_in_subprocess
from jaxmrf import priors
from jaxmrf.samplers.update_methods import UPDATE_METHODS

# The numbers of variables and rows.
SIZES = {"small": (8, 200), "large": (40, 1000)}
MODELS = {
    "ordinal": datasets.simulate_ordinal,
    "gaussian": datasets.simulate_gaussian,
    "mixed": datasets.simulate_mixed,
}
VARIANTS = {
    "beta-bernoulli": {"edge_prior": priors.BetaBernoulli()},
    "stochastic-block": {"edge_prior": priors.StochasticBlock()},
    "impute": {"na_action": "impute"},
    "cauchy": {"interaction_prior": priors.Cauchy()},
    "pseudo": {"likelihood": "pseudo"},
    "exact": {"likelihood": "exact"},
    "joint": {"graph_prior": "joint"},
    "cholesky": {"parameterization": "cholesky"},
}
UNSUPPORTED = {
    "ordinal": {"gibbs", "joint", "cholesky"},
    "gaussian": {"pseudo", "exact"},
    "mixed": {"gibbs"},
}
# On the large input, "exact" has too many response patterns and "cholesky" takes hours.
SMALL_ONLY = ("exact", "cholesky")
PLOTS = ["network", "evidence", "weights", "centrality", "matrix", "blocks", "edge_count"]
RESULT_CALLS: dict[str, Callable[[jaxmrf.Fit, Path], object]] = {
    "load": lambda fit, path: jaxmrf.load(path),
    "save": lambda fit, path: fit.save(path.with_name("copy.nc")),
    "predict": lambda fit, path: fit.predict(
        datasets.simulate_ordinal(len(fit.variables), 100, seed=1)
    ),
    "simulate": lambda fit, path: fit.simulate(1000),
    "sensitivity": lambda fit, path: fit.refit(num_samples=100).prior_sensitivity(0.5, []),
    **{
        name: lambda fit, path, name=name: getattr(fit, name)()
        for name in ("edges", "summary", "centrality", "predictability", "to_arviz")
    },
    **{
        f"plot-{kind}": lambda fit, path, kind=kind: fit.plot(kind).figure.savefig(f"{path}.png")
        for kind in (*PLOTS, "predictive")
    },
}
IMPORT_SCRIPT = """
import time, jax, pandas
start = time.perf_counter()
import jaxmrf
print(time.perf_counter() - start)
"""


def list_cases(size: str) -> Iterator[tuple[str, str]]:
    for model, unsupported in UNSUPPORTED.items():
        for name in (*UPDATE_METHODS, *VARIANTS):
            if name not in unsupported and (size == "small" or name not in SMALL_ONLY):
                yield model, name
    yield "compare", "nuts"
    yield from (("sample", name) for name in UPDATE_METHODS if name != "gibbs")
    yield from (("result", name) for name in RESULT_CALLS)


def autoregression_logdensity(x: jax.Array) -> jax.Array:
    return -0.5 * (x[0] ** 2 + jnp.sum((x[1:] - 0.9 * x[:-1]) ** 2))


def build_call(kind: str, name: str, size: str, draws: int, path: Path) -> Callable[[], object]:
    """Build the inputs of one case, and return the call to time."""
    if kind == "result":
        fit = jaxmrf.load(path) if name != "load" else None
        return lambda: RESULT_CALLS[name](fit, path)
    options = VARIANTS.get(name, {"update_method": name}) | {"progress": False, "num_chains": 2}
    options |= {"num_warmup": draws, "num_samples": draws}
    if kind == "sample":
        return lambda: jaxmrf.sample(
            autoregression_logdensity, np.zeros(SIZES[size][0] ** 2), **options
        )
    table = MODELS.get(kind, datasets.simulate_ordinal)(*SIZES[size])
    if name == "impute":
        table = table.mask(np.random.default_rng(0).random(table.shape) < 0.05)
    if kind == "compare":
        return lambda: jaxmrf.compare(table, table.index % 2, **options)
    return lambda: jaxmrf.fit(table, **options)


def measure_call(kind: str, name: str, size: str, draws: int, path: Path) -> list[float]:
    """Return the seconds of the first and of the second call."""
    warnings.simplefilter("ignore")
    seconds = []
    for _ in ("cold", "warm"):
        # The inputs are rebuilt, since a result caches its tables.
        call = build_call(kind, name, size, draws, path)
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def save_fit(size: str, path: Path) -> None:
    """Save a fit with the default 8,000 draws to `path`."""
    table = datasets.simulate_ordinal(*SIZES[size])
    jaxmrf.fit(table, edge_prior=priors.StochasticBlock(), progress=False).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="for example 'ordinal|result edges'")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--draws", type=int, default=100)
    arguments = parser.parse_args()
    import_seconds = [
        float(subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT])) for _ in range(5)
    ]
    print(f"The import adds {np.median(import_seconds):.2f} s to those of jax and pandas.")
    with tempfile.TemporaryDirectory() as directory:
        for size in arguments.sizes:
            path = Path(directory, f"{size}.nc")
            for kind, name in list_cases(size):
                if not re.search(arguments.only, f"{kind} {name}"):
                    continue
                if kind == "result" and not path.exists():
                    run_in_subprocess(save_fit, size, path)
                cold, warm = run_in_subprocess(
                    measure_call, kind, name, size, arguments.draws, path
                )
                print(
                    f"{size:7}{kind:10}{name:21}cold {cold:6.2f} s, warm {warm:6.2f} s", flush=True
                )


if __name__ == "__main__":
    main()
