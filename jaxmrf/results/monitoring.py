"""The quantities that determine whether a fit or a comparison has converged."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxmrf.data import Table
from jaxmrf.diagnostics.convergence import diagnose_run, get_r_hat_limit
from jaxmrf.diagnostics.mixing import RARE_FRACTION, measure_mixing
from jaxmrf.priors import Bernoulli
from jaxmrf.results.draws import Draws, NamedDraws, format_threshold_names
from jaxmrf.results.settings import SettingsView


class ConvergenceMonitor:
    """The convergence diagnostics of a run, over the monitored `quantities`."""

    def __init__(
        self,
        quantities: Sequence[NamedDraws],
        sample_stats: Mapping[str, np.ndarray],
        settings: SettingsView,
    ) -> None:
        self._draws = np.concatenate([quantity.values for quantity in quantities], axis=2)
        self._names = [name for quantity in quantities for name in quantity.names]
        self._sample_stats = sample_stats
        self._settings = settings

    def get_convergence_warnings(self) -> list[str]:
        """Return the message of each of the run's convergence warnings."""
        return diagnose_run(
            self._draws, self._names.__getitem__, self._sample_stats, self._settings.mapping
        )

    def describe_chains(self) -> list[str]:
        """Return the summary's lines on the run's length, worst diagnostics and warnings."""
        settings = self._settings
        mixing = measure_mixing(self._draws, settings.num_superchains, skip_rare_events=True)
        return [
            f"{settings.update_method}: {settings.num_chains} chains, "
            f"{settings.num_warmup} warmup iterations, {settings.num_samples} draws each, "
            f"thin {settings.thin}",
            f"Divergences {self._sample_stats['diverging'].sum()}, "
            f"largest R-hat {np.fmax.reduce(mixing.r_hat):.3f} "
            f"(limit {get_r_hat_limit(self._draws, settings.mapping):.3f}), "
            f"smallest bulk ESS {np.fmin.reduce(mixing.ess_bulk):.0f}, "
            f"smallest tail ESS {np.fmin.reduce(mixing.ess_tail):.0f}",
            *(self.get_convergence_warnings() or ["No problems found."]),
        ]


def iterate_graph_counts(
    draws: Mapping[str, np.ndarray], settings: SettingsView
) -> Iterator[NamedDraws]:
    """Yield the numbers of edges and of blocks under a hyperprior, unless they rarely change.

    A hyperprior couples the edges, so their number can mix more slowly than any single edge.
    """
    if not settings.has_selection or isinstance(settings.inclusion_prior, Bernoulli):
        return
    counts_by_name = {"the number of edges included": draws["indicators"].sum(axis=2)}
    if "blocks" in draws:
        counts_by_name["the number of blocks"] = draws["blocks"].max(axis=2)
    for name, counts in counts_by_name.items():
        if np.mean(counts != np.median(counts)) >= RARE_FRACTION:
            yield NamedDraws(counts[..., None].astype(np.float32), [name])


def iterate_fit_parameters(draws: Draws) -> Iterator[NamedDraws]:
    """Yield a fit's parameters, except for the weights of rarely included edges."""
    edges = np.flatnonzero(draws["indicators"].mean(axis=(0, 1)) >= RARE_FRACTION)
    yield NamedDraws(draws["weights"].take(edges, axis=2), _format_edge_names(draws.table, edges))
    yield from draws.iterate_node_parameters()


def iterate_group_parameters(table: Table, draws: Mapping[str, np.ndarray]) -> Iterator[NamedDraws]:
    """Yield the weights and the thresholds of each group of a comparison."""
    assert table.groups is not None
    names_by_key = {
        "weights": _format_edge_names(table, slice(None)),
        "thresholds": format_threshold_names(table),
    }
    for index, label in enumerate(table.groups.labels):
        for key, names in names_by_key.items():
            group_names = [f"{name} in group {label!r}" for name in names]
            yield NamedDraws(draws[key][:, :, index], group_names)


def _format_edge_names(table: Table, edges: np.ndarray | slice) -> list[str]:
    names = table.names
    first_nodes, second_nodes = table.edge_endpoints
    return [
        f"the edge between {names[first]!r} and {names[second]!r}"
        for first, second in zip(first_nodes[edges], second_nodes[edges], strict=True)
    ]
