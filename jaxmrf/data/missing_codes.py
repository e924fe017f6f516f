"""Heuristics that detect numeric missing-value codes in surveys, such as 99, -9, or 8 and 9."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxmrf.data.columns import MAX_INFERRED_CATEGORIES

# A category next to one with this many rows is unlikely to be empty by chance.
_MIN_FREQUENT_CATEGORY_ROWS = 10
_MAX_NONCONSECUTIVE_CODES = 4
_MAX_CODES_PER_TAIL = 8
# The codes that survey software uses.
_COMMON_CODE = re.compile(r"-[1789]|-?(9+[5-9]|9+0[1-9]|88+|77+|(\d)\2\2+)(\.9+)?|-(\d)\4")
# Less common codes, which a valid value would often equal by chance.
_RARE_CODE = re.compile(r"-[2-6]|-?9+\d|55|66")
_MIN_ROWS_PER_CODE = 3
# `find_shared_scale` reads at most this many rows.
_MAX_SCALE_ROWS = 10_000
# Values on the scale of other columns are valid, unless over this fraction of rows have them.
_MAX_RARE_RESPONSE_FRACTION = 0.03


class _CodeMatches(NamedTuple):
    """For each value, whether it is a common code, and whether it is a common or a rare one."""

    is_common: list[bool]
    is_code: list[bool]


def find_missing_codes(observed: np.ndarray) -> np.ndarray:
    """Find the likely missing-value codes of a rating scale.

    Args:
        observed: The integer value of each row, without NaN.

    Returns:
        The sorted distinct values that are likely codes, rather than points of the scale.
    """
    values, counts = np.unique(observed, return_counts=True)
    if len(values) < 3:
        return values[:0]
    spacings = np.diff(values)
    is_suspected = _mark_off_scale_values(values, spacings)
    if is_suspected.any():
        is_suspected &= _are_likely_missing_codes(values[is_suspected], values[~is_suspected])
    is_bipolar = np.array_equal(values, -values[::-1])
    for split_index in np.flatnonzero(spacings > spacings.min()) + 1:
        below, above = values[:split_index], values[split_index:]
        if len(below) > 1 and above[0] >= 7 and above[-1] <= 9:
            is_suspected[split_index:] |= _are_single_digit_codes(values, counts, int(split_index))
        if len(above) > 1 and below[-1] < 0 <= above[0] and not is_bipolar:
            is_scale_start_frequent = counts[split_index] >= _MIN_FREQUENT_CATEGORY_ROWS
            is_suspected[:split_index] |= is_scale_start_frequent or len(above) > 3
    return values[is_suspected]


def find_continuous_missing_codes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Find the likely missing-value codes of a continuous column, such as 999 or -9.

    The values in each tail are tested as a set, so that one code cannot mask another.

    Args:
        values: The sorted distinct values.
        counts: The number of rows with each value.

    Returns:
        The elements of `values` that are likely codes.
    """
    tail_size = min(_MAX_CODES_PER_TAIL, (len(values) - 3) // 2)
    if tail_size < 1:
        return values[:0]
    extremes = values[[0, -1]]
    if not (np.any(extremes == extremes.round()) or any(_match_code_patterns(extremes).is_code)):
        return values[:0]
    lower_spacings = np.diff(values[: tail_size + 1])
    upper_spacings = np.diff(values[-tail_size - 1 :])[::-1]
    # The range of the valid values excludes everything beyond the widest spacing of each tail.
    valid_minimum = values[lower_spacings.argmax() + 1]
    valid_maximum = values[-upper_spacings.argmax() - 2]
    lower_count = _count_tail_codes(values, counts, lower_spacings, valid_maximum)
    upper_count = _count_tail_codes(values[::-1], counts[::-1], upper_spacings, valid_minimum)
    return np.concatenate([values[:lower_count], values[len(values) - upper_count :]])


def find_shared_scale(columns: Iterable[np.ndarray]) -> range:
    """Return the rating scale that most `columns` use in full, or an empty range if under 2 do."""
    scale_counts: Counter[range] = Counter()
    for column in columns:
        values = column[:_MAX_SCALE_ROWS]
        minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
        if -5 <= minimum < maximum <= 10 and minimum.is_integer():
            scale = range(int(minimum), int(maximum) + 1)
            scale_counts[scale] += np.array_equal(np.unique(values[~np.isnan(values)]), scale)
    return next((scale for scale, count in scale_counts.most_common(1) if count >= 2), range(0))


def are_rare_responses(candidates: np.ndarray, observed: np.ndarray, shared_scale: range) -> bool:
    """Return whether `candidates` are rare in `observed`, which lies entirely on `shared_scale`.

    Such values are valid responses that unused categories separate from the rest.
    """
    return bool(
        np.isin(observed, shared_scale).all()
        and np.isin(observed, candidates).mean() <= _MAX_RARE_RESPONSE_FRACTION
    )


def select_common_codes(values: np.ndarray) -> np.ndarray:
    """Return the `values` that survey software commonly uses as missing-value codes."""
    return values[_match_code_patterns(values).is_common]


def is_plausible_code_set(candidates: np.ndarray) -> bool:
    """Return whether `candidates` are few, or all in code ranges such as -9 to -1 and 90 to 99.

    Many scattered values are more likely to be measurements.
    """
    is_negative_digit = (candidates < 0) & (candidates > -10)
    is_in_code_range = is_negative_digit | np.isin(candidates // 10, [9, 99, 999])
    return len(candidates) <= _MAX_NONCONSECUTIVE_CODES or bool(is_in_code_range.all())


def _mark_off_scale_values(values: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Mark the `values` that are farther from the scale than its own width.

    The scale is the run of closely spaced values nearest 0. Values from -5 to 10 are never marked,
    because they could belong to it.
    """
    runs = np.split(values, np.flatnonzero(spacings >= 3 * spacings.min()) + 1)
    scale = min(runs, key=lambda run: (len(run) == 1, np.abs(run).min()))
    distances = np.maximum(scale[0] - values, values - scale[-1])
    return (distances > np.ptp(scale) + spacings.min()) & ((values > 10) | (values < -5))


def _are_likely_missing_codes(outliers: np.ndarray, scale: np.ndarray) -> bool:
    """Return whether `outliers` match code patterns, or are one or two values off a rating scale.

    Otherwise they are the tail of a count, or the levels of a design factor such as a dose.
    """
    is_common, is_code = _match_code_patterns(outliers)
    is_rating_scale = scale[0] <= 2 and scale[-1] <= 10 and np.all(np.diff(scale) == 1)
    return any(is_common) or all(is_code) or bool(is_rating_scale and len(outliers) <= 2)


def _match_code_patterns(values: np.ndarray) -> _CodeMatches:
    texts = [f"{value:.10g}" for value in values.tolist()]
    is_common = [bool(_COMMON_CODE.fullmatch(text)) for text in texts]
    is_rare = [bool(_RARE_CODE.fullmatch(text)) for text in texts]
    is_code = [common or rare for common, rare in zip(is_common, is_rare, strict=True)]
    return _CodeMatches(is_common=is_common, is_code=is_code)


def _are_single_digit_codes(values: np.ndarray, counts: np.ndarray, split_index: int) -> bool:
    """Return whether `values[split_index:]`, from 7 to 9, are codes above the preceding scale."""
    scale_minimum, scale_maximum = values[0], values[split_index - 1]
    first_code = values[split_index]
    if not -5 <= scale_minimum <= 2:
        return False
    if counts[split_index - 1] >= _MIN_FREQUENT_CATEGORY_ROWS or first_code == 9:
        return True
    is_consecutive = scale_maximum - scale_minimum == split_index - 1
    is_rating_scale = split_index >= 4 and scale_minimum in (0, 1) and is_consecutive
    return bool(is_rating_scale and first_code - scale_maximum >= 3)


def _count_tail_codes(
    values: np.ndarray, counts: np.ndarray, spacings: np.ndarray, opposite_bound: float
) -> int:
    """Return how many of the leading `values`, which run from one extreme inwards, are codes.

    Args:
        values: The distinct values, ascending or descending.
        counts: The number of rows with each value.
        spacings: The distances between consecutive leading values.
        opposite_bound: The last valid value in the other tail.
    """
    is_common, is_code = _match_code_patterns(values[: len(spacings)])
    if not any(is_code) and counts[0] < _MIN_ROWS_PER_CODE:
        return 0
    for code_count in range(len(spacings), 0, -1):
        candidates, nearest_valid = values[:code_count], values[code_count]
        row_count, spacing = counts[:code_count].sum(), spacings[code_count - 1]
        # The distance from the candidates to the valid values, relative to the valid range.
        relative_distance = spacing / abs(opposite_bound - nearest_valid)
        has_common_code = any(is_common[:code_count])
        if not all(is_code[:code_count]):
            are_repeated_integers = (
                counts[:code_count].min() >= _MIN_ROWS_PER_CODE
                and np.all((candidates != 0) & (candidates == candidates.round()))
                and len(values) - code_count > MAX_INFERRED_CATEGORIES
            )
            are_codes = (relative_distance > 3 and are_repeated_integers) or (
                relative_distance > 2 and has_common_code
            )
        elif candidates[0] < -2 and candidates[-1] < 0 <= nearest_valid:
            # The only negative values are codes, unless they continue the distribution below 0.
            is_valid_tail = (
                counts[0] < _MIN_ROWS_PER_CODE
                and spacing <= -candidates[0] / 2
                and not all(is_common[:code_count])
            )
            is_separated = spacing > 1 and row_count >= _MIN_ROWS_PER_CODE
            are_codes = relative_distance > 1 or (
                not is_valid_tail and (is_common[0] or is_separated)
            )
        elif has_common_code and nearest_valid >= 0:
            are_codes = relative_distance * min(row_count, _MIN_ROWS_PER_CODE) > 0.5
        else:
            are_codes = relative_distance > 1
        if are_codes:
            return code_count
    return 0
