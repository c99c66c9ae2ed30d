"""The registry of stages."""

from pkgutil import resolve_name

import pytest

from fuzzyflow.options.registry import STAGES


@pytest.mark.parametrize("stage_name", STAGES)
def test_stage_entry_point_resolves_to_function(stage_name):
    """Neither mypy nor import-linter follows an entry point, because it is a string."""
    assert callable(resolve_name(STAGES[stage_name].entry_point))
