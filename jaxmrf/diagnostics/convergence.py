"""The convergence warnings of a run, from its draws and its sampler's statistics."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxmrf.diagnostics import limits
from jaxmrf.diagnostics.mixing import (
    SHORT_CHAIN_LENGTH,
    MixingStatistics,
    get_min_chain_length,
    is_varying,
    measure_mixing,
    resolve_superchains,
)
from jaxmrf.diagnostics.screening import screen_convergence

_MIN_WARMUP = 50
_MAX_SATURATED_TREE_FRACTION = 0.25
# A failed RATTLE step biases nothing, and tuning on a flat density relies on some.
_MAX_SOLVER_FAILURE_FRACTION = 0.5
# A larger fraction of divergent draws suggests that the density's support has a boundary.
_BOUNDARY_DIVERGENCE_FRACTION = 0.1
# The number of quantities flagged by `screen_convergence` whose statistics are computed at once.
_MEASUREMENT_BATCH_SIZE = 16
_LOG_DENSITY_NAME = "the log density (lp)"


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


def diagnose_run(
    draws: np.ndarray,
    get_name: Callable[[int], str],
    sample_stats: Mapping[str, np.ndarray],
    settings: Mapping[str, Any],
    may_be_constant: bool = False,
) -> list[str]:
    """Check the sampler statistics, E-BFMI, R-hat and ESS of a run.

    Args:
        draws: The monitored quantities, as floats of shape (chain, draw, quantity).
        get_name: Maps a quantity's index to its name in a message.
        sample_stats: Arrays of shape (chain, draw). "lp" is monitored like a quantity.
        settings: The run's options, as resolved.
        may_be_constant: Whether a healthy run can hold some of the quantities constant.

    Returns:
        A warning message, with a suggestion, for each failed check.
    """
    return [
        *_diagnose_sampler(sample_stats, settings),
        *_diagnose_energy(sample_stats, settings),
        *_diagnose_mixing(draws, get_name, sample_stats.get("lp"), settings, may_be_constant),
    ]


def get_r_hat_limit(draws: np.ndarray, settings: Mapping[str, Any]) -> float:
    """Return the limit that `diagnose_run` applies to the R-hats of `draws`."""
    chain_count, chain_length, quantity_count = draws.shape
    num_superchains = resolve_superchains(chain_length, settings.get("num_superchains"))
    return limits.compute_r_hat_limit(quantity_count, chain_count, num_superchains)


def compute_bfmi(energy: np.ndarray) -> np.ndarray:
    """Compute the E-BFMI as `arviz.bfmi` does, without the cost of importing ArviZ.

    Args:
        energy: The Hamiltonian, of shape (chain, draw).

    Returns:
        The estimated Bayesian fraction of missing information, of shape (chain,).
    """
    with np.errstate(invalid="ignore"):
        scaled = energy.astype(float) / np.abs(energy).max(axis=1, keepdims=True)
        return np.mean(np.diff(scaled) ** 2, axis=1) / scaled.var(axis=1, ddof=1)


def _diagnose_mixing(
    draws: np.ndarray,
    get_name: Callable[[int], str],
    log_density: np.ndarray | None,
    settings: Mapping[str, Any],
    may_be_constant: bool,
) -> Iterator[str]:
    chain_count, chain_length, _ = draws.shape
    num_superchains = resolve_superchains(chain_length, settings.get("num_superchains"))
    if chain_length < get_min_chain_length(num_superchains):
        yield "There are too few effective draws to estimate the ESS. Raise num_samples."
        return
    r_hat_limit = get_r_hat_limit(draws, settings)
    scores = screen_convergence(draws, r_hat_limit, num_superchains)
    flagged_indices = _rank_flagged_quantities(scores)

    is_constant = ~is_varying(draws)[flagged_indices] if flagged_indices.size else np.zeros(0, bool)
    if is_constant.any() and not (may_be_constant and np.any(draws != draws[:, :1])):
        yield (
            f"The chains never moved in {get_name(flagged_indices[is_constant].min())}. Raise "
            "num_warmup; if its SD is tiny relative to its magnitude, pass dtype='float64'."
        )
    flagged_indices = flagged_indices[~is_constant]

    # One failure is enough to reject the run, so the remaining quantities are then not measured.
    columns = [draws[:, :, index] for index in flagged_indices]
    if log_density is not None:
        scores = screen_convergence(log_density[:, :, None], r_hat_limit, num_superchains)
        columns += [log_density] * _rank_flagged_quantities(scores).size
    for start in range(0, len(columns), _MEASUREMENT_BATCH_SIZE):
        batch = slice(start, start + _MEASUREMENT_BATCH_SIZE)
        mixing = measure_mixing(np.dstack(columns[batch]), num_superchains, skip_rare_events=True)
        names = [get_name(index) for index in flagged_indices[batch]]
        # A coordinate tells the user more than the log density, which is the last column.
        for count in (len(names), len(names) + 1):
            leading_statistics = MixingStatistics(*(values[:count] for values in mixing))
            messages = list(
                _check_mixing_limits(
                    leading_statistics,
                    names=[*names, _LOG_DENSITY_NAME],
                    r_hat_limit=r_hat_limit,
                    chain_count=chain_count,
                    chain_length=chain_length,
                    is_nested=bool(num_superchains),
                )
            )
            if messages:
                yield from messages
                return


def _rank_flagged_quantities(scores: np.ndarray) -> np.ndarray:
    """Return the indices that `scores` flags, alternating the worst for R-hat and for ESS."""
    flagged_indices = np.flatnonzero(~(scores < 1).all(axis=0))
    ranks = np.argsort(-scores[:, flagged_indices], axis=1).argsort(axis=1)
    return flagged_indices[ranks.min(axis=0).argsort()]


def _check_mixing_limits(
    mixing: MixingStatistics,
    *,
    names: list[str],
    r_hat_limit: float,
    chain_count: int,
    chain_length: int,
    is_nested: bool,
) -> Iterator[str]:
    if np.any(mixing.r_hat > r_hat_limit):
        worst_index = int(np.nanargmax(mixing.r_hat))
        statistic = "nested R-hat" if is_nested else "R-hat"
        yield (
            f"The chains disagree: {statistic} is {mixing.r_hat[worst_index]:.4g} for "
            f"{names[worst_index]}, and should be under {r_hat_limit:.4g}. "
            "Do not report these results; raise num_warmup and num_samples."
        )
    is_stuck = mixing.ess < limits.STUCK_ESS_PER_CHAIN * chain_count
    if is_nested and chain_length >= limits.MIN_LENGTH_TO_DETECT_STUCK and is_stuck.any():
        yield (
            f"The chains disagree: each stays in its own range of {names[is_stuck.argmax()]}. "
            "They may be stuck in separate modes; raise num_samples, or thin, to find out."
        )
    ess = np.fmin(mixing.ess_bulk, mixing.ess_tail)
    if np.any(ess < limits.MIN_ESS):
        worst_index = int(np.nanargmin(ess))
        ess_kind = "bulk" if ess[worst_index] == mixing.ess_bulk[worst_index] else "tail"
        yield (
            f"There are too few effective draws: the {ess_kind} ESS is "
            f"{np.floor(ess[worst_index]):.0f} for {names[worst_index]}, where {limits.MIN_ESS} "
            "are needed. Raise num_samples, by a factor "
            f"of {np.ceil(2 * limits.MIN_ESS / ess[worst_index]):.0f} to be safe."
        )


def _diagnose_energy(
    sample_stats: Mapping[str, np.ndarray], settings: Mapping[str, Any]
) -> Iterator[str]:
    # E-BFMI describes momentum resampling on one fixed density. Edge moves and imputation change
    # the density, and with it the energy, between trajectories.
    density_changing_settings = ("edge_selection", "difference_selection", "num_imputed_cells")
    is_density_changing = any(settings.get(name) for name in density_changing_settings)
    if "energy" not in sample_stats or is_density_changing:
        return
    if sample_stats["energy"].shape[1] < SHORT_CHAIN_LENGTH:
        return
    bfmi = compute_bfmi(sample_stats["energy"])
    if np.any(bfmi < limits.MIN_BFMI):
        worst_index = int(np.nanargmin(bfmi))
        yield (
            f"E-BFMI is {bfmi[worst_index]:.2g} in chain {worst_index}, and should be at least "
            f"{limits.MIN_BFMI}, so the chains may miss the tails of the posterior. Reparameterise "
            "funnels and heavy tails, for example with a non-centred form."
        )


def _diagnose_sampler(
    sample_stats: Mapping[str, np.ndarray], settings: Mapping[str, Any]
) -> Iterator[str]:
    diverging = sample_stats["diverging"]
    if settings.get("incomplete"):
        yield (
            f"The run was interrupted, so it is incomplete: each chain has {diverging.shape[1]} "
            "draws. Run it again; with a checkpoint, the same call resumes it."
        )
    if settings["num_warmup"] < _MIN_WARMUP and not settings.get("tuned"):
        yield (
            f"num_warmup={settings['num_warmup']} is too short to tune the sampler. Leave it at "
            "its default."
        )
    # A Metropolis kernel only rejects the proposal, which says nothing about the draws.
    is_metropolis = "acceptance_rate" in sample_stats and "energy" not in sample_stats
    if diverging.any() and not is_metropolis:
        suggestion = _suggest_divergence_fix(settings, diverging.mean())
        yield (
            f"{diverging.sum()} of {diverging.size} draws had a divergent transition, so they may "
            f"miss part of the posterior. {suggestion}."
        )
    if "tree_depth" in sample_stats:
        saturated_fraction = np.mean(sample_stats["tree_depth"] == settings["max_tree_depth"])
        if saturated_fraction > _MAX_SATURATED_TREE_FRACTION:
            yield (
                f"{saturated_fraction:.0%} of the draws reached "
                f"max_tree_depth={settings['max_tree_depth']}, so the chains move slowly. "
                "Raise it, or put the parameters on similar scales."
            )
    if "solver_failed" in sample_stats and settings["update_method"] != "walnuts":
        failure_fraction = np.mean(sample_stats["solver_failed"] | sample_stats["non_reversible"])
        if failure_fraction > _MAX_SOLVER_FAILURE_FRACTION:
            yield (
                f"In {failure_fraction:.0%} of the draws a step could not satisfy the "
                "constraints, so the chains move slowly. Raise target_accept, and check that the "
                "manifold is smooth."
            )


def _suggest_divergence_fix(settings: Mapping[str, Any], divergence_fraction: float) -> str:
    # The settings of `sample` have no variable types.
    variable_types = set(settings.get("variable_type", {}).values())
    if variable_types == {"continuous"}:
        return "Use update_method='gibbs'"
    suggestion = "Raise target_accept, to 0.95 or 0.99"
    if not variable_types and divergence_fraction > _BOUNDARY_DIVERGENCE_FRACTION:
        return f"{suggestion}. If a parameter has bounds, transform it so that it has none"
    if settings["update_method"] == "walnuts":
        return suggestion
    return f"{suggestion}, or use update_method='walnuts'"
