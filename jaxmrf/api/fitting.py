"""`fit` and `compare`, as users call them. `pipeline` does the work."""

import inspect
from typing import Any, Literal

import jax
from jax.typing import DTypeLike

from jaxmrf._internal import validation
from jaxmrf._internal.atomic import FilePath
from jaxmrf.adaptation.metrics import MetricStructure
from jaxmrf.api.config import AnalysisConfig, DataConfig, build_from_arguments
from jaxmrf.api.pipeline import run_analysis
from jaxmrf.data import NaAction
from jaxmrf.models.config import DifferenceConfig, GraphPriorName, ModelConfig, ParameterizationName
from jaxmrf.models.likelihoods import DiscreteLikelihood, LikelihoodName
from jaxmrf.priors import Bernoulli, Dirichlet, Normal, Standardized
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.priors.parameters import (
    DEFAULT_INTERACTION_PRIOR,
    DiagonalPrior,
    InteractionPrior,
    Slab,
    ThresholdPrior,
)
from jaxmrf.protocols import Adapter
from jaxmrf.results import Comparison, Fit
from jaxmrf.runner.config import ChainMethod, RunConfig
from jaxmrf.samplers.config import AdaptationName, SamplerConfig
from jaxmrf.samplers.update_methods import UpdateMethod, UpdateMethodName


def fit(
    data: object,
    variable_type: object = None,
    baseline_category: object = None,
    *,
    edge_selection: bool = True,
    na_action: NaAction = "impute",
    likelihood: LikelihoodName | DiscreteLikelihood = "calibrated",
    prior_only: bool = False,
    interaction_prior: InteractionPrior = DEFAULT_INTERACTION_PRIOR,
    threshold_prior: ThresholdPrior = Dirichlet(0.5),
    means_prior: Slab = Normal(1.0),
    diagonal_prior: DiagonalPrior | None = None,
    determinant_tilt: float | None = None,
    edge_prior: EdgePrior = Bernoulli(0.5),
    center: bool = True,
    graph_prior: GraphPriorName = "hierarchical",
    update_method: UpdateMethodName | UpdateMethod = "nuts",
    parameterization: ParameterizationName = "auto",
    adaptation: AdaptationName = "auto",
    metric: MetricStructure = "auto",
    scale_adapter: Adapter | None = None,
    target_accept: float | None = None,
    max_tree_depth: int = 10,
    dtype: DTypeLike | None = None,
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int = 2000,
    thin: int = 1,
    seed: int | jax.Array = 0,
    chain_method: ChainMethod = "auto",
    checkpoint: FilePath | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a network to a table, with edge selection.

    The model is an ordinal Markov random field, a Gaussian graphical model or a mixed MRF, as the
    columns are discrete, continuous or both. Continuous columns are standardised, and the priors
    apply on that scale; results are in the data's units. An option that does not apply to the
    model has no effect.

    Args:
        data: a pandas or Polars DataFrame, an Arrow table or a NumPy array, with a row for each
            respondent and a column for each variable.
        variable_type: "ordinal", "blume-capel" or "continuous"; one for all columns, a list, or a
            partial dict. Undeclared columns are ordinal if they hold whole numbers with at most 12
            values, ordered categories, booleans or two labels. Other numbers are continuous.
        baseline_category: for Blume-Capel columns, in the data's coding; one, a list or a dict.
        edge_selection: False includes every edge.
        na_action: "impute" redraws the missing cells in every iteration, and takes them to be
            missing at random. "listwise" drops the incomplete rows, and counts them.
        likelihood: for the discrete variables. "pseudo" is the pseudolikelihood, which is
            overconfident. "calibrated" raises it to an estimated power near ½, and takes the
            thresholds from the full likelihood. "exact" sums over up to 2²⁴ response patterns.
            It may also be a `models.DiscreteLikelihood` of your own.
        prior_only: sample the prior; the data give only the categories and the centring.
        interaction_prior: the slab of an included weight: `Normal`, `StudentT`, `Cauchy` or
            `BetaPrime`. Inside `Standardized` it is on about the scale of a partial correlation,
            whatever the variables' types; bare, it is on the weight itself.
        threshold_prior: `Dirichlet`, or one of the bare slabs on each free threshold.
        means_prior: a bare slab, on each continuous variable's mean in a mixed model.
        diagonal_prior: `Exponential` or `Gamma`, on half of each diagonal entry of the precision
            matrix K. By default exponential, with mean 1, or the scale of a bare slab.
        determinant_tilt: the prior's power of |K|, 0 or more. By default log(q) / 2, for q
            continuous variables.
        edge_prior: `Bernoulli`, with one probability or a matrix of them; `BetaBernoulli`, which
            learns the density; or `StochasticBlock`, which learns clusters.
        center: put the priors on the thresholds and means of an average respondent. With the
            Dirichlet prior, reverse-scoring an item then changes only the signs of its weights.
        graph_prior: under "hierarchical", `edge_prior` gives the prior inclusion probabilities.
            "joint", as in bgms, shifts those of K, and Bayes factors allow for that.
        update_method: one of those of `jaxmrf.sample` or, if all columns are continuous, "gibbs".
        parameterization: for NUTS, WALNUTS and HMC. "precision", which "auto" takes, moves the
            entries of K. "cholesky" moves its factor by RATTLE, and is far slower.
        adaptation: as in `jaxmrf.sample`; the metric is estimated on the complete graph.
        metric: as in `jaxmrf.sample`. If this and `adaptation` are both "auto", it comes from the
            Hessian at the mode.
        scale_adapter: as in `jaxmrf.sample`.
        target_accept: as in `jaxmrf.sample`, but under the Hessian's metric NUTS aims at 0.7 for
            discrete models and for Gaussian ones with many rows, and at 0.9 if two discrete columns
            are highly correlated.
        max_tree_depth: NUTS takes fewer than `2**max_tree_depth` steps an iteration.
        dtype: float32 or float64, for the discrete variables' arithmetic and for the draws. By
            default float32, up to 100,000 rows. K is always sampled in float64.
        num_chains: how many chains to run.
        num_warmup: by default 250 for Gibbs, and for a Hamiltonian sampler with the Hessian's
            metric; otherwise 1,000.
        num_samples: the draws kept from each chain.
        thin: the iterations for each draw kept.
        seed: an int or a JAX key.
        chain_method: "vectorized" runs the chains under `vmap`, "parallel" shards them over all
            devices, and "sequential" uses one thread. "auto" takes threads on a CPU, unless the
            sampler is "chees", and otherwise all the devices of this process.
        checkpoint: a file to save the run in every few seconds. The same call resumes from it.
        progress: describe the data and show a progress bar, on standard error.

    Returns:
        A `Fit`, with draws of leading shape (num_chains, num_samples). After Ctrl-C it has the
        draws so far and is marked `incomplete`, provided that every chain has some.

    Raises:
        ValueError: if the table is ambiguous or unusable, an option is out of range, the run would
            not fit in memory, or `checkpoint` is that of another run.
        TypeError: if the table or an option has the wrong type.

    Warns:
        ConvergenceWarning: for divergences, chains that disagree and too few effective draws.
    """
    config = AnalysisConfig(
        data=DataConfig(
            variable_type=variable_type,
            baseline_category=baseline_category,
            na_action=na_action,
        ),
        model=ModelConfig(
            edge_selection=edge_selection,
            likelihood=likelihood,
            prior_only=prior_only,
            interaction_prior=interaction_prior,
            threshold_prior=threshold_prior,
            means_prior=means_prior,
            diagonal_prior=diagonal_prior,
            determinant_tilt=determinant_tilt,
            center=center,
            graph_prior=graph_prior,
            parameterization=parameterization,
        ),
        sampler=SamplerConfig(
            update_method=update_method,
            adaptation=adaptation,
            metric=metric,
            scale_adapter=scale_adapter,
            num_warmup=num_warmup,
            target_accept=target_accept,
            max_tree_depth=max_tree_depth,
        ),
        run=RunConfig(
            num_chains=num_chains,
            num_samples=num_samples,
            thin=thin,
            seed=seed,
            chain_method=chain_method,
            progress=progress,
            checkpoint=checkpoint,
        ),
        edge_prior=edge_prior,
        dtype=dtype,
    )
    return run_analysis(Fit, fit, data, config)


def compare(
    data: object,
    groups: object,
    variable_type: object = None,
    baseline_category: object = None,
    *,
    difference_selection: bool = True,
    main_difference_selection: bool = False,
    difference_prior: EdgePrior = Bernoulli(0.5),
    difference_scale: float | None = None,
    difference_slab: Literal["normal", "cauchy"] | Standardized | None = None,
    **options: Any,
) -> Comparison:
    """Compare the networks of two or more groups, on binary, ordinal and Blume-Capel variables.

    Each parameter is a shared one plus differences that sum to zero over the groups. One indicator
    for each edge says whether it differs at all. The shared edges are always included.

    Args:
        data: as in `fit`. A variable has the categories that any group uses.
        groups: the name of a column, or a vector with a label for each row. A row without a label
            is dropped and counted.
        variable_type: as in `fit`.
        baseline_category: as in `fit`.
        difference_selection: False lets every edge and threshold differ.
        main_difference_selection: give each variable an indicator that its thresholds differ, with
            the mean prior probability of the edges'. Otherwise they always differ.
        difference_prior: `Bernoulli`, `BetaBernoulli` or `StochasticBlock`, on which edges differ.
        difference_slab: the prior on the difference in a weight between any two groups:
            `Standardized` around a `Normal`, `StudentT` or `Cauchy`; or "normal" or "cauchy", on
            the weight itself. By default `Standardized(Normal(1.0))`, or "normal" if
            `difference_scale` is given.
        difference_scale: the scale of "normal" or "cauchy"; by default 1.
        **options: those of `fit`, but for `edge_selection` and `edge_prior`. The priors on weights
            and thresholds apply to the shared ones.

    Returns:
        A `Comparison`, with each group's network and the evidence for each difference.

    Raises:
        ValueError: as in `fit`; or if a column is continuous, or there are fewer than two groups.
        TypeError: as in `fit`; or if `options` has an unknown name.
    """
    defaults = {name: x.default for name, x in inspect.signature(fit).parameters.items()}
    del defaults["edge_selection"], defaults["edge_prior"]
    own_names = [name for name in inspect.signature(compare).parameters if name != "options"]
    validation.check_option_names("compare", options, dict.fromkeys([*defaults, *own_names]))
    arguments = defaults | options
    arguments["edge_selection"] = difference_selection
    arguments["differences"] = DifferenceConfig(
        difference_scale=difference_scale,
        difference_slab=difference_slab,
        main_difference_selection=main_difference_selection,
    )
    config = AnalysisConfig(
        data=DataConfig(
            variable_type=variable_type,
            baseline_category=baseline_category,
            groups=groups,
            na_action=arguments["na_action"],
        ),
        model=build_from_arguments(ModelConfig, arguments),
        sampler=build_from_arguments(SamplerConfig, arguments),
        run=build_from_arguments(RunConfig, arguments),
        edge_prior=difference_prior,
        dtype=arguments["dtype"],
    )
    return run_analysis(Comparison, compare, data, config)
