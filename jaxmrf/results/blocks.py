"""The posterior of the partition under a stochastic block prior."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmrf.priors import StochasticBlock

# `Blocks.num_blocks` ends at the last number of blocks whose probability exceeds this.
_MIN_PROBABILITY = 1e-9


class Blocks(NamedTuple):
    """The clusters of a network of p variables.

    Attributes:
        num_blocks: The posterior probability of each number of blocks B, counting empty blocks.
        coclustering: The posterior probability that two variables are in the same block, p × p.
        partition: Each variable's block, numbered from 0, in the draw that is nearest to
            `coclustering` by least squares (Dahl, 2006, "Model-Based Clustering for Expression
            Data via a Dirichlet Process Mixture Model").
    """

    num_blocks: pd.Series
    coclustering: pd.DataFrame
    partition: pd.Series


def summarize_blocks(draws: np.ndarray, prior: StochasticBlock, names: pd.Index) -> Blocks:
    """Summarize `draws` of shape (chain, draw, p), labelled by `canonicalize_block_labels`."""
    variable_count = len(names)
    partitions, counts = np.unique(draws.reshape(-1, variable_count), axis=0, return_counts=True)

    coclustering = np.zeros((variable_count, variable_count))
    squared_errors = np.zeros(len(partitions))
    for node, node_blocks in enumerate(partitions.T):
        is_same_block = partitions == node_blocks[:, None]
        coclustering[node] = counts @ is_same_block / counts.sum()
        squared_errors += np.sum((is_same_block - coclustering[node]) ** 2, axis=1)

    occupied_count_probabilities = np.bincount(
        partitions.max(axis=1), weights=counts / counts.sum(), minlength=variable_count
    )
    probabilities = occupied_count_probabilities @ prior.compute_block_count_probabilities(
        variable_count
    )
    max_block_count = int(np.flatnonzero(probabilities > _MIN_PROBABILITY)[-1]) + 1
    block_counts = pd.RangeIndex(1, max_block_count + 1, name="num_blocks")
    best_partition = partitions[squared_errors.argmin()]
    return Blocks(
        num_blocks=pd.Series(probabilities[:max_block_count], block_counts, name="probability"),
        coclustering=pd.DataFrame(coclustering, index=names, columns=names),
        partition=pd.Series(best_partition, index=names, dtype=int, name="block"),
    )


def canonicalize_block_labels(blocks: np.ndarray) -> np.ndarray:
    """Number the blocks from 0 in order of first appearance along the last axis.

    Equal partitions then have equal labels.
    """
    variable_count = blocks.shape[-1]
    first_members = np.full(blocks.shape, variable_count)
    for node in reversed(range(variable_count)):
        np.put_along_axis(first_members, blocks[..., [node]], node, axis=-1)
    ranks = first_members.argsort(axis=-1).argsort(axis=-1)
    return np.take_along_axis(ranks, blocks, axis=-1).astype(np.int16)
