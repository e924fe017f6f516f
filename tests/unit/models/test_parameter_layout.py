"""Named parameters within a flat position."""

import numpy as np
import pytest

from jaxmrf.models.layout import ParameterLayout

LAYOUT = ParameterLayout(matrix=(2, 2), vector=(3,), empty=(0,))


@pytest.mark.parametrize("offset", [0, 2])
def test_parameters_are_read_from_end_of_position(offset):
    position = np.arange(-offset, 7)
    expected = {"matrix": [[0, 1], [2, 3]], "vector": [4, 5, 6], "empty": []}
    assert {name: value.tolist() for name, value in LAYOUT.split(position).items()} == expected
    assert {name: LAYOUT.get_parameter(position, name).tolist() for name in expected} == expected
    assert LAYOUT.get_slice(position, "vector") == slice(offset + 4, offset + 7)


def test_join_uses_layout_order():
    joined = LAYOUT.join(empty=np.zeros(0), vector=np.array([4, 5, 6]), matrix=np.eye(2))
    assert joined.tolist() == [1, 0, 0, 1, 4, 5, 6]


def test_replace_parameters_keeps_leading_entries():
    replaced = LAYOUT.replace_parameters(np.arange(1, 10), np.zeros(LAYOUT.size, int))
    assert replaced.tolist() == [1, 2] + [0] * 7
