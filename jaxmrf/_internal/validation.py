"""Checks of single arguments. Each error names the argument and says what is valid."""

import inspect
import numbers
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxmrf._internal.memory import get_available_memory


def coalesce(*values: object) -> Any:
    """Return the first value that is not None, or else None."""
    return next((value for value in values if value is not None), None)


def get_signature_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    # A user's annotations may name types that are imported only for a type checker.
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def check_choice(name: str, value: object, valid: Collection[str]) -> None:
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}; got {value!r}.")


def check_option_names(function_name: str, names: Collection[str], valid: Collection[str]) -> None:
    if unknown := [name for name in names if name not in valid]:
        raise TypeError(
            f"{function_name} has no option {unknown[0]!r}. Its options are {', '.join(valid)}."
        )


def check_bool(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")


def check_integer(name: str, value: Any, minimum: int, maximum: int = 2**31 - 1) -> int:
    """Return `value` as an int. Whole floats such as `1e4` pass."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and minimum <= value <= maximum and value == int(value)):
        raise ValueError(
            f"{name} must be a whole number from {minimum} to {maximum}; got {value!r}."
        )
    return int(value)


def check_positive(name: str, value: object, *, scalar: bool = True) -> None:
    _check_range(name, value, np.inf, "a positive, finite number", scalar)


def check_non_negative(name: str, value: object) -> None:
    _check_range(name, value, np.inf, "a finite number, 0 or more", True, "[)")


def check_probability(name: str, value: object, *, scalar: bool = True) -> None:
    _check_range(name, value, 1.0, "a number strictly between 0 and 1", scalar)


def check_fraction(name: str, value: object, interval: str) -> None:
    """`interval` is "[0, 1]", "[0, 1)" or "(0, 1]"."""
    _check_range(name, value, 1.0, f"a number in {interval}", True, interval)


def check_float_dtype(value: object) -> np.dtype:
    for dtype in (np.float32, np.float64):
        if value in (dtype, dtype.__name__):
            return np.dtype(dtype)
    raise ValueError(f"dtype must be 'float32' or 'float64'; got {value!r}.")


def check_instance(name: str, value: object, classes: tuple[type, ...]) -> None:
    if not isinstance(value, classes):
        valid = ", ".join(f"{cls.__name__}(...)" for cls in classes)
        raise TypeError(f"{name} must be one of {valid}; got {value!r}.")


def _check_range(
    name: str, value: object, upper: float, description: str, scalar: bool, interval: str = "()"
) -> None:
    if isinstance(value, jax.core.Tracer):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or (scalar and values.ndim):
        raise TypeError(f"{name} must be {description}; got {value!r}.")
    above = values >= 0 if interval[0] == "[" else values > 0
    below = values <= upper if interval[-1] == "]" else values < upper
    invalid = values[~(above & below)]
    if invalid.size:
        raise ValueError(f"{name} must be {description}; got {invalid[0]}.")


def require_memory(num_bytes: int, subject: str, suggestion: str) -> None:
    """Raise a `ValueError` that gives both sizes if `num_bytes` exceeds the available memory.

    Args:
        subject: what needs the memory. It starts the message.
        suggestion: how to need less. It ends the message.
    """
    available_bytes, constraint = get_available_memory()
    if num_bytes > available_bytes:
        raise ValueError(
            f"{subject} would need {num_bytes / 1e9:,.2f} GB of memory, and "
            f"{max(available_bytes, 0) / 1e9:,.2f} GB are free {constraint}. {suggestion}"
        )
