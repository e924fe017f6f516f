"""Cache keys for what a Python function computes, including all state that it closes over."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from jaxmrf._internal.compilation.cache import MAX_PROGRAMS
from jaxmrf._internal.random import is_typed_key
from jaxmrf.protocols import PyTree

_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
# Unlike `id`, these are never reused.
_jaxpr_ids: WeakKeyDictionary[Jaxpr, int] = WeakKeyDictionary()
_id_counter = itertools.count()


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Equal only for equal operations on equal constants.

    It must keep no jaxpr alive. While one is, JAX reuses its float32 copy of a float64 NumPy array,
    and would not see a mutation of that array.

    Attributes:
        rule_ids: the IDs of the jaxprs that have custom derivative rules. A rule is opaque until
            the function is differentiated, so it is not part of the comparison.
        output: the shapes and dtypes of the function's result.
    """

    digest: bytes
    parameters: tuple[Hashable, ...]
    rule_ids: tuple[int, ...] = dataclasses.field(compare=False)
    output: Any = dataclasses.field(compare=False)

    def __hash__(self) -> int:
        return hash(self.digest)


def compute_fingerprint(function: Callable[..., Any], *args: PyTree) -> Fingerprint:
    """Trace `function` anew. Only the types of `args` count, and not their values."""
    # JAX caches traces by function, so it gets a new one.
    jaxpr, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
    encoder = _JaxprEncoder()
    encoder.add_value(jaxpr)
    encoder.parameters.append(jax.tree.structure(output))
    digest = encoder.hasher.digest()
    return Fingerprint(digest, tuple(encoder.parameters), tuple(encoder.rule_ids), output)


def compute_gradient_fingerprint(
    primal: Fingerprint, function: Callable[..., Any], *args: PyTree
) -> Fingerprint | None:
    """The fingerprint of the custom derivative rules in `primal`, which can read state too.

    `function` is differentiated by its first argument. That is slow, so it is done only for rules
    not seen before. Those inside jitted functions, as in `jax.numpy`, recur between calls.
    """
    if not primal.rule_ids:
        return None
    entry = _get_gradient_entry(primal, primal.rule_ids)
    if not entry:
        try:
            entry.append(compute_fingerprint(jax.value_and_grad(function), *args))
        except Exception:
            # No program can contain this gradient. A kernel that needs it raises the same error.
            return None
    return entry[0]


@lru_cache(MAX_PROGRAMS)
def _get_gradient_entry(primal: Fingerprint, rule_ids: Hashable) -> list[Fingerprint]:
    return []


class _JaxprEncoder:
    """Hashes the data flow and the constants, and collects the objects that only `==` compares."""

    def __init__(self) -> None:
        self.hasher = hashlib.sha256()
        self.parameters: list[Hashable] = []
        self.rule_ids: list[int] = []
        self._jaxpr_indices: dict[Jaxpr, int] = {}

    def add_value(self, value: object) -> None:
        if isinstance(value, Jaxpr):
            self._add_jaxpr(value)
        elif isinstance(value, tuple | list):
            self._add_text(len(value))
            for item in value:
                self.add_value(item)
        elif is_typed_key(value):
            self.add_value(jax.random.key_data(value))
        elif isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex):
            array = np.asarray(value)
            self._add_text((array.dtype.str, array.shape))
            self.hasher.update(array.tobytes())
        else:
            self._add_text(None)
            self.parameters.append(value)

    def _add_jaxpr(self, jaxpr: Jaxpr) -> None:
        is_repeated = jaxpr in self._jaxpr_indices
        self._add_text(self._jaxpr_indices.setdefault(jaxpr, len(self._jaxpr_indices)))
        if is_repeated:
            return
        indices: dict[Any, int] = {}

        self.add_value(jaxpr.consts)
        self._add_variables([*jaxpr.constvars, *jaxpr.invars], indices)
        for equation in jaxpr.eqns:
            self.parameters += [equation.primitive, equation.ctx, *equation.params]
            self._add_variables([*equation.invars, *equation.outvars], indices)
            has_rules = equation.primitive.name in _CUSTOM_DERIVATIVES
            if has_rules:
                primal = equation.params["call_jaxpr"]
                self.rule_ids.append(_jaxpr_ids.setdefault(primal, next(_id_counter)))
            for value in equation.params.values():
                if not has_rules or isinstance(value, Jaxpr | int):
                    self.add_value(value)
        self._add_variables(jaxpr.outvars, indices)

    def _add_variables(self, variables: Sequence[Any], indices: dict[Any, int]) -> None:
        self._add_text(len(variables))
        for variable in variables:
            self.parameters.append(variable.aval)
            if isinstance(variable, Literal):
                self.add_value(variable.val)
            else:
                self._add_text(indices.setdefault(variable, len(indices)))

    def _add_text(self, value: object) -> None:
        self.hasher.update(f"{value};".encode())
