"""A stage imports its libraries with its module, and not during a fit.

An import during a fit would count in `fit_seconds`, and its thread pools would escape the limit.
"""

import subprocess
import sys

import pytest

FIT_SCRIPT = """
import sys
from pkgutil import resolve_name

from fuzzyflow.io.loader import load_source
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.options.registry import walk_stages
from fuzzyflow.options.sources import SampleOptions
from fuzzyflow.pipeline import fit_chain

def list_libraries():
    return sorted({"numba", "skfuzzy", "sklearn"} & sys.modules.keys())

chain, table = compile_chain(sys.argv[1]), load_source(SampleOptions("iris")).table
for stage in walk_stages(chain):
    resolve_name(stage.entry_point)
print(*list_libraries())
fit_chain(chain, table, [0])
print(*list_libraries())
"""


@pytest.mark.parametrize(
    ("chain", "expects_numba"),
    [
        ("chi", False),
        ("quantiles -> sugeno", True),
        ("cluster -> membership -> sugeno(method=grid)", True),
    ],
)
def test_libraries_are_imported_before_the_fit(chain, expects_numba):
    output = subprocess.check_output([sys.executable, "-c", FIT_SCRIPT, chain], text=True)
    libraries_before_fit, libraries_after_fit = output.splitlines()
    assert libraries_before_fit == libraries_after_fit
    assert ("numba" in libraries_after_fit) == expects_numba
