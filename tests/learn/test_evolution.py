"""The `evolve` stage."""

import numpy as np
from helpers import load_sample_table, measure_accuracy

from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.pipeline import fit_chain, run_stages


def compute_relative_widths(variable):
    """Return (u + v) / d for each pair of adjacent Beta terms, which determines their overlap."""
    peaks, half_widths = np.array([term.parameters for term in variable.terms]).T
    return (half_widths[1:] + half_widths[:-1]) / np.diff(peaks)


def test_evolve_records_pareto_front_and_respects_condition_limit():
    table = load_sample_table("heart")
    chain = compile_chain("readable -> evolve(conditions=5, generations=8)")
    fitted_chain = fit_chain(chain, table, [0])
    front = fitted_chain.stage_results[-1].trace.menu
    condition_counts = [point.conditions for point in front]
    errors = [point.error for point in front]
    assert condition_counts == sorted(condition_counts, reverse=True)
    assert errors == sorted(errors)
    assert 3 <= fitted_chain.model.condition_count <= 5 < max(condition_counts)
    assert measure_accuracy(fitted_chain.model, table) > 0.8


def test_evolve_preserves_overlap():
    chain = compile_chain("discretize -> membership -> tune -> sugeno -> evolve(generations=5)")
    *_, initial, evolved = run_stages(chain, load_sample_table("wine"), [0]).stage_results
    assert initial.value.variables != evolved.value.variables
    for initial_variable, evolved_variable in zip(
        initial.value.variables, evolved.value.variables, strict=True
    ):
        expected = compute_relative_widths(initial_variable)
        np.testing.assert_allclose(compute_relative_widths(evolved_variable), expected, rtol=0.05)
