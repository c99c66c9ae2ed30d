"""The `tune` stage, against the closed-form solution for one pair of terms."""

import numpy as np
import pytest
from helpers import PAPER_CHAIN, load_sample_table
from scipy.integrate import quad

from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.learn.partitions.overlap import (
    BetaFamily,
    TriangleFamily,
    build_curve_problem,
    optimize_widths,
)
from fuzzyflow.options.genetic import TuneOptions
from fuzzyflow.pipeline import StageContext, run_stages

PEAK_DISTANCE = 10.0
PEAKS = np.array([0.0, PEAK_DISTANCE])
FAMILIES = {"triangle": TriangleFamily(PEAKS), "beta": BetaFamily(PEAKS, 0.001)}


def compute_exact_width(shape, width_ratio, overlap_percent):
    """Return the left term's half-width at which both objectives are 0."""
    if shape == "triangle":
        return PEAK_DISTANCE / (1 + width_ratio - np.sqrt(overlap_percent * (1 + width_ratio) / 50))
    angle = np.arctan(np.sqrt(999)) * (1 - overlap_percent / (50 * (1 + width_ratio)))
    return PEAK_DISTANCE / ((1 + width_ratio) * np.tan(angle))


def tune_widths(problem, rng, **options):
    """Return the tuned widths for `problem`, and their objectives P1 and P2."""
    widths, _ = optimize_widths(TuneOptions(**options), problem, StageContext(rng), "x")
    return widths, problem.compute_objectives(widths[None])[0]


@pytest.mark.parametrize(
    ("width_ratio", "overlap_percent", "expected_widths"),
    [(1, 25, (10, 2.2114)), (2, 25, (5.633, 0.988)), (0.5, 10, (10.5011, 1.6092))],
)
def test_objectives_are_zero_at_closed_form(width_ratio, overlap_percent, expected_widths):
    for (shape, family), width in zip(FAMILIES.items(), expected_widths, strict=True):
        exact_width = compute_exact_width(shape, width_ratio, overlap_percent)
        assert exact_width == pytest.approx(width, abs=1e-4)
        problem = build_curve_problem(family, np.array([1, width_ratio]), overlap_percent / 100)
        objectives = problem.compute_objectives(np.array([[width, width_ratio * width]]))
        np.testing.assert_allclose(objectives, 0, atol=1e-4)


@pytest.mark.parametrize(("left_width", "right_width"), [(3, 4), (8, 9), (30, 5), (2, 25)])
def test_common_area_of_triangles_matches_integral(left_width, right_width):
    def compute_intersection(x):
        return max(0, min(1 - abs(x) / left_width, 1 - abs(x - PEAK_DISTANCE) / right_width))

    expected, _ = quad(compute_intersection, -30, 40, points=PEAKS, limit=200)
    widths = np.array([[left_width, right_width]], float)
    common_areas = TriangleFamily(PEAKS).compute_common_areas(widths, 0)
    assert common_areas[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", FAMILIES)
def test_tune_solves_random_pairs(shape):
    rng = np.random.default_rng(1)
    for _ in range(100):
        width_ratio, overlap_percent = rng.uniform(0.5, 2), rng.uniform(10, 30)
        overlap = overlap_percent / 100
        problem = build_curve_problem(FAMILIES[shape], np.array([1, width_ratio]), overlap)
        widths, objectives = tune_widths(problem, rng, overlap=overlap)
        assert objectives.max() <= 0.02
        exact_width = compute_exact_width(shape, width_ratio, overlap_percent)
        assert widths[0] == pytest.approx(exact_width, rel=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"structure": "workers"},
        {"structure": "islands", "topology": "ring"},
        {"structure": "islands", "topology": "stepping_stone"},
        {"structure": "islands", "topology": "full"},
        {"structure": "cellular"},
        {"structure": "cellular", "dimensions": 1, "neighbours": 8, "walk": 0.1},
        {"representation": "binary"},
        {"objectives": "nondominated", "replacement": "pooled"},
    ],
)
def test_every_population_model_solves_overlap_problem(options):
    rng = np.random.default_rng(0)
    for family in [*FAMILIES.values()] * 5:
        initial_widths = np.array([1, rng.uniform(0.5, 2)])
        problem = build_curve_problem(family, initial_widths, rng.uniform(0.1, 0.3))
        _, objectives = tune_widths(problem, rng, **options)
        assert objectives.max() <= 0.02


def test_tune_preserves_peaks_and_tunes_category_degrees():
    chain = compile_chain(PAPER_CHAIN.replace("tune", "tune(symbols=true)"))
    _, initial, tuned, _ = run_stages(chain, load_sample_table("heart"), [0]).stage_results
    for initial_variable, tuned_variable in zip(initial.value, tuned.value, strict=True):
        for initial_term, tuned_term in zip(
            initial_variable.terms, tuned_variable.terms, strict=True
        ):
            assert initial_term.parameters[:1] == pytest.approx(tuned_term.parameters[:1], rel=1e-3)
    female, male = next(variable for variable in tuned.value if variable.name == "sex").terms
    overlap = (female.default_degree + male.default_degree) / (1 + female.default_degree)
    assert overlap == pytest.approx(0.25, abs=0.021)


def test_pick_selects_extreme_of_pareto_front():
    family = BetaFamily(np.array([0, 10, 14, 30.0]), 0.001)
    problem = build_curve_problem(family, np.array([7, 3, 1, 15.0]), 0.25)
    best_overlap, best_ratio = (
        tune_widths(problem, np.random.default_rng(0), scope="all", pick=pick)[1]
        for pick in ("overlap", "ratio")
    )
    assert best_overlap[0] < best_ratio[0]
    assert best_ratio[1] < best_overlap[1]
