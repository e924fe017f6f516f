"""Conversion of one column of any dtype to floats, with category labels where it has them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from jaxmrf.data.messages import format_values

# An undeclared integer column with more distinct values than this is continuous.
MAX_INFERRED_CATEGORIES = 12
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECIMAL_COMMA_PATTERN = r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?"
_DELIMITER_PATTERN = r"[;\t|]|,.*,"
# The results of `pandas.api.types.infer_dtype` for object columns that hold numbers.
_NUMERIC_INFERRED_DTYPES = "integer", "floating", "mixed-integer-float", "decimal"
# Unlike an Arrow string, this dtype can hold a surrogate until `check_unicode` reports it.
_PYTHON_STRING = pd.StringDtype("python")
_R_INTEGER_NA = -(2**31)


class Column(NamedTuple):
    """One input column in numeric form.

    Attributes:
        name: The column name.
        values: Floats of shape (n,), with NaN for missing values.
        labels: The category labels, which `values` index. None for a numeric column.
    """

    name: Hashable
    values: np.ndarray
    labels: tuple[Any, ...] | None = None

    def get_label(self, value: float) -> Any:
        """Return an element of `values` as it appears in the input."""
        if self.labels is not None:
            return self.labels[int(value)]
        return int(value) if value == int(value) else float(value)


class UnorderedColumn(Column):
    """A column of one or two text labels, whose order the input does not specify."""


def read_column(name: Hashable, series: pd.Series) -> Column:
    """Convert a pandas column to a `Column`.

    Args:
        name: The column name.
        series: Numbers, booleans, text or categories.

    Returns:
        The column, which is an `UnorderedColumn` if it holds two labels with no order.

    Raises:
        TypeError: If the values have an unsupported type, such as dates.
        ValueError: If the column is empty, holds an infinity, or holds text that is neither
            numeric nor binary.
    """
    series = normalize_series(series)
    inferred_dtype = types.infer_dtype(series)
    if isinstance(series.dtype, pd.CategoricalDtype):
        column = _read_categorical_column(name, series)
    elif inferred_dtype == "boolean":
        column = Column(name, series.to_numpy(float, na_value=np.nan), labels=(False, True))
    elif types.is_any_real_numeric_dtype(series) or inferred_dtype in _NUMERIC_INFERRED_DTYPES:
        column = Column(name, series.to_numpy(float, na_value=np.nan))
    elif inferred_dtype == "string":
        column = _read_text_column(name, series)
    elif inferred_dtype == "empty" or inferred_dtype.startswith("mixed"):
        column = _read_text_column(name, series.astype(_PYTHON_STRING))
    else:
        raise TypeError(
            f"Column {name!r} holds {inferred_dtype} values ({format_values(series.head(3), 2)}), "
            "but a variable must be numeric, boolean, categorical or text. Drop it, or recode it "
            "as ordered integers. If it identifies groups, use compare."
        )
    if (is_infinite := np.isinf(column.values)).any():
        raise ValueError(
            f"Column {name!r} holds an infinite value, {column.values[is_infinite][0]}, at index "
            f"{format_values(series.index[is_infinite])}. Correct it, or set it to NaN."
        )
    if np.isnan(column.values).all():
        raise ValueError(
            f"Column {name!r} is empty: all {len(series)} values are missing. Drop it. If it "
            "should hold data, the file's rows may end in a separator, which shifts the columns: "
            "pass index_col=False to read_csv."
        )
    return column


def normalize_series(series: pd.Series) -> pd.Series:
    """Return `series` with R's integer NA as a missing value, and in a dtype that pandas supports.

    An Arrow dictionary becomes a categorical, and an Arrow string view becomes a string.
    """
    if needs_arrow_conversion(series.dtype):
        array = series.array.__arrow_array__()
        if str(array.type) == "string_view":
            array = array.cast("large_string")
        return array.to_pandas().set_axis(series.index)
    if series.dtype.kind == "i" and (is_na := series.eq(_R_INTEGER_NA)).any():
        return series.mask(is_na.fillna(False))
    return series


def needs_arrow_conversion(dtype: object) -> bool:
    """Return whether `dtype` is an Arrow type that pandas can store but not compute with."""
    return isinstance(dtype, pd.ArrowDtype) and bool(
        re.match(r"dictionary|string_view", str(dtype.pyarrow_dtype))
    )


def check_unicode(message_prefix: str, values: Iterable[object]) -> None:
    """Raise a ValueError if a string in `values` has a surrogate, which no file or plot accepts."""
    if invalid := [text for text in values if isinstance(text, str) and _SURROGATE.search(text)]:
        raise ValueError(
            f"{message_prefix} {format_values(invalid)}, with a surrogate that is not valid "
            "Unicode. Replace that text, or read the file with the correct encoding."
        )


def reverse_labels(column: Column) -> Column:
    """Return a two-label `column` with its categories swapped."""
    reversed_labels = column.get_label(1), column.get_label(0)
    return column._replace(values=1 - column.values, labels=reversed_labels)


def mask_negative_codes(codes: np.ndarray) -> np.ndarray:
    """Return pandas category `codes` as floats, with NaN for the missing-value sentinel -1."""
    return np.where(codes < 0, np.nan, codes)


def _read_categorical_column(name: Hashable, series: pd.Series) -> Column:
    codes, categories = series.cat.codes.to_numpy(), series.cat.categories.tolist()
    check_unicode(f"Column {name!r} holds", categories)
    if series.cat.ordered:
        return Column(name, mask_negative_codes(codes), labels=tuple(categories))
    used_codes = np.unique(codes[codes >= 0])
    labels = [categories[code] for code in used_codes]
    text_labels = [label for label in labels if isinstance(label, str)]
    if 0 < len(text_labels) < len(labels):
        raise ValueError(
            f"Column {name!r} has labels for only some of its values: "
            f"{format_values(text_labels)}. Read the numeric codes instead: pass "
            "convert_categoricals=False to read_spss or read_stata."
        )
    # An unordered categorical may have two values, which are read like those of any other column.
    label_column = read_column(name, pd.Series(labels, dtype=object))
    observed = label_column.values[~np.isnan(label_column.values)]
    if len(np.unique(observed)) > 2:
        raise _build_unordered_error(name, labels)
    if (
        isinstance(label_column, UnorderedColumn)
        and observed[0] == 1
        and not _is_sorted(name, labels)
    ):
        label_column = reverse_labels(label_column)  # restores the order of the category list
    # The extra last entry maps the missing-value sentinel -1 to NaN.
    values_by_code = np.full(len(categories) + 1, np.nan)
    values_by_code[used_codes] = label_column.values
    return label_column._replace(values=values_by_code[codes])


def _is_sorted(name: Hashable, labels: list[Any]) -> bool:
    try:
        return labels == sorted(labels)
    except TypeError:
        raise TypeError(
            f"Column {name!r} has categories that cannot be sorted together: "
            f"{format_values(labels)}. Convert them to one type."
        ) from None


def _read_text_column(name: Hashable, series: pd.Series) -> Column:
    """Parse each distinct string once, as a number or as one of two case-insensitive labels."""
    # A missing value has the index -1, which selects the NaN appended to the parsed values.
    indices, distinct_texts = pd.factorize(series)
    check_unicode(f"Column {name!r} holds", distinct_texts)
    texts = pd.Series(distinct_texts, dtype="string").str.strip().replace({"": pd.NA})
    is_numeric = pd.to_numeric(texts, errors="coerce").notna()
    non_numeric_texts = texts[texts.notna() & ~is_numeric]
    if non_numeric_texts.empty:
        return Column(name, np.append(texts.to_numpy(float, na_value=np.nan), np.nan)[indices])
    _check_text_labels(name, non_numeric_texts, has_numbers=bool(is_numeric.any()))
    codes, casefolded_labels = pd.factorize(texts.str.casefold(), sort=True)
    if len(casefolded_labels) > 2:
        raise _build_unordered_error(name, non_numeric_texts.unique().tolist())
    labels = tuple(texts[codes == code].iloc[0] for code in range(len(casefolded_labels)))
    return UnorderedColumn(name, np.append(mask_negative_codes(codes), np.nan)[indices], labels)


def _check_text_labels(name: Hashable, texts: pd.Series, *, has_numbers: bool) -> None:
    """Raise a ValueError if the non-numeric `texts` of a column indicate a parsing error."""
    if texts.str.fullmatch(_DECIMAL_COMMA_PATTERN).any():
        raise ValueError(
            f"Column {name!r} holds text such as {format_values(texts, 2)}. If those are decimal "
            "commas, pass decimal=',' to read_csv."
        )
    if len(texts) > 2 and texts.str.contains(_DELIMITER_PATTERN).mean() > 0.5:
        raise ValueError(
            f"Column {name!r} holds text such as {format_values(texts, 2)}, which look like "
            "unsplit rows. Pass the correct sep to read_csv, and skiprows if a title row precedes "
            "the header."
        )
    if has_numbers:
        raise ValueError(
            f"Column {name!r} mixes numbers with text: {format_values(texts)}. If the text labels "
            "points of the scale, replace it with their numbers, or pass "
            "convert_categoricals=False to read_spss. If it marks missing values, pass it to "
            "read_csv as na_values; if it is from a title row or a totals row, skip that row."
        )


def _build_unordered_error(name: Hashable, labels: Sequence[object]) -> ValueError:
    if "NA" in labels:
        return ValueError(
            f"Column {name!r} holds 'NA' among its labels. If that marks a missing value, pass "
            "na_values=['', 'NA'] to read_csv. If it is a category, specify the category order "
            "with pd.Categorical(column, categories=[...], ordered=True)."
        )
    return ValueError(
        f"Column {name!r} has {len(labels)} values with no order: {format_values(labels)}. If they "
        "are ordinal, specify the order with pd.Categorical(column, categories=[...], "
        "ordered=True) or a Polars Enum; for an SPSS file, pass convert_categoricals=False to "
        "read_spss. A nominal variable or an ID cannot be a node: drop it, or pass it to compare "
        "as groups. If these values are unexpected, the file may have a title row above its header "
        "or a totals row at its end."
    )
