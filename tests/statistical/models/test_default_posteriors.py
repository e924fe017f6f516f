"""The default posterior of each model with discrete variables, against quadrature.

The other cases of these checks are slow. These three run in every test selection.
"""

import pytest

from tests.statistical.models.test_compare import assert_comparison_matches_quadrature
from tests.statistical.models.test_mixed import assert_mixed_fit_matches_quadrature
from tests.statistical.models.test_posterior import assert_ordinal_fit_matches_quadrature


def test_default_ordinal_fit_matches_quadrature(monkeypatch):
    assert_ordinal_fit_matches_quadrature("defaults", {}, monkeypatch)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*divergent transition")
def test_default_mixed_fit_matches_quadrature(monkeypatch):
    assert_mixed_fit_matches_quadrature("defaults", {}, monkeypatch)


@pytest.mark.slow
def test_default_comparison_matches_quadrature(monkeypatch, record_property):
    assert_comparison_matches_quadrature("defaults", monkeypatch, record_property)
